"""Tests the encoder's core, which needs no scikit-learn, and its stored formats."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from nucleate._encoding import EncoderParams, Encoding, fit_and_transform, fit_encoding
from nucleate._table.roles import Role

STORED_DIRECTORY = Path(__file__).parents[2] / "stored"
TABLE = {"x": [1.5, None, 4.0, 9.0], "plan": ["a", "b", None, "a"], "id": [1, 2, 3, 4]}


def test_core_imports_neither_scikit_learn_nor_pandas():
    code = (
        "import sys; from nucleate._encoding import *;"
        f"fit_and_transform({TABLE}, EncoderParams()); assert not {{'sklearn', 'pandas'}} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int64", "uint64", "int8"])
def test_features_do_not_depend_on_threads_chunks_or_dtype(dtype):
    X = np.random.default_rng(0).integers(100, size=(40_000, 3))
    table = pa.table({f"x{index}": values.astype(dtype) for index, values in enumerate(X.T)})
    chunked = pa.Table.from_batches(table.to_batches(777))
    params = EncoderParams(categorical=[2], missing_values=7)
    expected = fit_and_transform(X, params, dtype=np.float64, n_threads=1)[1]
    actual = fit_and_transform(chunked, params, dtype=np.float64, n_threads=3)[1]
    assert_array_equal(actual.matrix, expected.matrix)


def test_columns_are_matched_by_name_and_unknown_categories_are_counted():
    encoding = fit_encoding(TABLE, EncoderParams())
    encoded = encoding.transform({"extra": [0, 0, 0], "plan": ["c", "a", "d"], "x": [1.5, 1.5, 1.5]})
    assert_array_equal(encoded.matrix[1], encoding.transform(TABLE).matrix[0])
    assert encoded.unknown_counts == {"plan": 2}
    with pytest.raises(ValueError, match=r"lacks columns.*'plan'"):
        encoding.transform({"x": [1.0]})


def test_declared_roles_keep_constant_and_empty_columns():
    table = {"id": [1, 3], "constant": [5, 5], "empty": [None, None]}
    params = EncoderParams(roles=dict.fromkeys(table, Role.NUMERIC))
    assert_array_equal(fit_and_transform(table, params)[1].matrix, [[-1, 0, 0], [1, 0, 0]])


def test_summaries_match_oracle():
    summaries = fit_encoding(TABLE, EncoderParams(log=["x"])).summaries
    values = [1.5, 4, 9]
    numeric, categorical = summaries["x"], summaries["plan"]
    assert (numeric.is_log, numeric.missing_fraction, numeric.min, numeric.max) == (True, 0.25, 1.5, 9)
    assert_allclose(
        [numeric.mean, numeric.std, numeric.skewness], [np.mean(values), np.std(values), stats.skew(values)]
    )
    assert_allclose(categorical.fractions, [2 / 3, 1 / 3])
    assert (categorical.missing_fraction, categorical.other_fraction) == (0.25, 0)


@pytest.mark.parametrize(
    ("extreme", "expected"), [(-1, -1), (-999, -999), (9999, 9999), (99, None), (5000, None)]
)
def test_missing_value_code_is_suspected(extreme, expected):
    encoding = fit_encoding({"age": [extreme, extreme, *range(18, 90)]}, EncoderParams())
    assert encoding.summaries["age"].suspected_missing_code == expected


def test_state_round_trips_through_json():
    encoding = fit_encoding(TABLE, EncoderParams(missing_values=np.inf))
    restored = Encoding.from_dict(json.loads(json.dumps(encoding.to_dict(), allow_nan=False)))
    assert restored.columns == encoding.columns
    assert_array_equal(
        restored.transform(TABLE, np.float64).matrix, encoding.transform(TABLE, np.float64).matrix
    )


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda state: state.update(version=2),
        lambda state: state.pop("model"),
        lambda state: state["columns"].pop(0),
        lambda state: state["columns"][0].update(name=[]),
        lambda state: state["columns"][0].update(role="ordinal"),
        lambda state: state["columns"][1].update(categories=["a"]),
        lambda state: state["columns"][1].update(categories=[[], []]),
        lambda state: state["model"]["groups"][0].update(rank=99),
    ],
)
def test_invalid_state_is_rejected(corrupt):
    state = fit_encoding(TABLE, EncoderParams()).to_dict()
    corrupt(state)
    with pytest.raises(ValueError, match=r"Invalid encoder state|stored in format 2"):
        Encoding.from_dict(state)


def test_stored_encoder_gives_its_stored_features():
    stored = pickle.loads((STORED_DIRECTORY / "table-encoder-0.3.pickle").read_bytes())
    encoder = stored["encoder"]
    assert_allclose(encoder.transform(stored["table"]), stored["features"], atol=1e-6)
    assert encoder.inverse_transform(stored["features"])["size"] == ["S", "M", "L", "L", "S", "M"]
    assert encoder.get_feature_names_out().tolist() == ["age", "income", "size", "plan_basic", "plan_plus"]
    assert encoder.column_roles_["id"] == "identifier"
