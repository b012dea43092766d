"""Missing values and column types have the same meaning in every container."""

import datetime
import subprocess
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import nucleate
from nucleate import KMeans, ProductQuantizer, _input, _table, describe, metrics
from nucleate._table import ColumnKind
from oracle import make_blobs, parametrize_estimator

X = make_blobs(60, 3)
LABELS = np.arange(60) % 3
WEIGHTS = LABELS + 0.5


class ArrowStream:
    """An object with only the Arrow stream interface. Like most streams, it can be consumed only once."""

    def __init__(self, source):
        self.sources = [source]

    def __arrow_c_stream__(self, requested_schema=None):
        return self.sources.pop().__arrow_c_stream__(requested_schema)


def to_chunked_table(columns):
    """Returns a table whose columns have an empty chunk, and chunks that start at a nonzero offset."""
    table = pa.table(columns)
    return pa.concat_tables([table[:0], table[:3], table[3:]])


def to_dictionary_table(columns):
    """Returns a table whose chunks have different dictionaries, one of which contains the null."""
    arrays = {name: pa.array(values) for name, values in columns.items()}
    return pa.table(
        {
            name: pa.chunked_array([array[:3].dictionary_encode("encode"), array[3:].dictionary_encode()])
            for name, array in arrays.items()
        }
    )


def to_object_array(columns):
    return np.array(list(zip(*columns.values(), strict=True)), dtype=object)


def to_masked_array(columns):
    """Returns a masked array whose masked elements hold a valid number."""
    objects = to_object_array(columns)
    mask = np.equal(objects, None)
    return np.ma.array(np.where(mask, 100, objects).astype(float), mask=mask)


def to_structured_array(columns):
    masked = to_masked_array(columns)
    dtype = [(name, float) for name in columns]
    return np.ma.array(list(map(tuple, masked.data)), dtype, mask=list(map(tuple, masked.mask)))


# Each function takes a dict of lists, in which None is a missing value.
TYPED_TABLES = {
    "dict": dict,
    "records": lambda columns: pa.table(columns).to_pylist(),
    "pandas": pd.DataFrame,
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": lambda columns: pd.DataFrame(columns, dtype=object).convert_dtypes(),
    "pandas arrow": lambda columns: to_chunked_table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas to_dict": lambda columns: pd.DataFrame(columns).to_dict(),
    "polars": pl.DataFrame,
    "polars chunked": lambda columns: pl.from_arrow(to_chunked_table(columns), rechunk=False),
    "arrow": to_chunked_table,
    "record batch": pa.record_batch,
    "reader": lambda columns: to_chunked_table(columns).to_reader(),
    "stream": lambda columns: ArrowStream(to_chunked_table(columns)),
    "dataset": lambda columns: xr.Dataset({k: ("row", np.array(v, object)) for k, v in columns.items()}),
    "objects": to_object_array,
    "lists": lambda columns: to_object_array(columns).tolist(),
}
NUMERIC_TABLES = TYPED_TABLES | {
    "masked": to_masked_array,
    "masked rows": lambda columns: list(to_masked_array(columns)),
    "structured": to_structured_array,
    "xarray": lambda columns: xr.DataArray(to_masked_array(columns)),
}
CATEGORICAL_TABLES = {
    "pandas categorical": lambda columns: pd.DataFrame(columns).astype("category"),
    "arrow dictionary": to_dictionary_table,
}
# Each function takes a list.
SERIES = {
    "list": list,
    "dict": lambda values: dict(enumerate(values)),
    "objects": lambda values: np.array(values, object),
    "masked": lambda values: to_masked_array({"a": values})[:, 0],
    "xarray": lambda values: xr.DataArray(np.array(values, float)),
    "pandas": pd.Series,
    "pandas nullable": pd.array,
    "pandas categorical": pd.Categorical,
    "polars": pl.Series,
    "arrow": pa.array,
    "arrow dictionary": lambda values: to_dictionary_table({"a": values})["a"],
    "stream": lambda values: ArrowStream(pa.chunked_array([values])),
}
FRAME_LIBRARIES = [pd.DataFrame, pl.DataFrame, pa.table]


def to_columns(matrix):
    return dict(zip("abc", matrix.T.tolist(), strict=True))


def generate_column(rng, candidates, row_count):
    """Draws from `candidates`, and sets some of the values to None, but never the first."""
    values = [candidates[index] for index in rng.integers(len(candidates), size=row_count)]
    is_missing = rng.random(row_count) < rng.choice([0, 0.2, 0.8])
    return values[:1] + [None if is_missing[row] else values[row] for row in range(1, row_count)]


def decode_column(column):
    categories = column.factorize()
    return [categories.values[code] if code >= 0 else None for code in categories.codes]


CANDIDATES = {
    "integer": (ColumnKind.NUMERIC, [-3, 0, 7, 2**40]),
    "float": (ColumnKind.NUMERIC, [0.1, -2.5, 1e30]),
    "boolean": (ColumnKind.BOOLEAN, [True, False]),
    "string": (ColumnKind.STRING, ["", "b", "a", "nan", "é"]),
    "date": (ColumnKind.TEMPORAL, [datetime.date(2024, 2, 1), datetime.date(1960, 1, 1)]),
    "time": (ColumnKind.TEMPORAL, [datetime.datetime(2024, 2, 1, 3), datetime.datetime(2001, 1, 1)]),
    "duration": (ColumnKind.TEMPORAL, [datetime.timedelta(hours=2), datetime.timedelta(days=-1)]),
}


@pytest.mark.parametrize("container", TYPED_TABLES)
@pytest.mark.parametrize("seed", range(4))
def test_random_columns_keep_their_kind_values_and_nulls(container, seed):
    rng = np.random.default_rng(seed)
    row_count = rng.integers(4, 40)
    columns = {name: generate_column(rng, values, row_count) for name, (_, values) in CANDIDATES.items()}
    table = _table.read_table(TYPED_TABLES[container](columns))
    reference = _table.read_table(columns)
    assert table.shape == (row_count, len(columns))
    for name, column, reference_column in zip(columns, table.columns, reference.columns, strict=True):
        assert column.kind is CANDIDATES[name][0]
        assert decode_column(column) == columns[name]
        missing_rows = [] if column.missing_mask is None else np.flatnonzero(column.missing_mask).tolist()
        assert missing_rows == [row for row, value in enumerate(columns[name]) if value is None]
        assert_array_equal(column.factorize().codes, reference_column.factorize().codes)


@pytest.mark.parametrize("container", NUMERIC_TABLES)
@pytest.mark.parametrize("seed", range(3))
def test_describe_omits_random_nulls(container, seed):
    rng = np.random.default_rng(seed)
    columns = {name: generate_column(rng, [1.0, 2.5, 40.0], 30) for name in "abc"}
    values = np.array(list(columns.values()), float).T
    description = describe(NUMERIC_TABLES[container](columns), np.zeros(30, int))
    assert_allclose(description.overall_mean, np.nanmean(values, axis=0))
    assert [description.missing.get(index, 0) for index in range(3)] == np.isnan(values).sum(axis=0).tolist()


@pytest.mark.parametrize("container", NUMERIC_TABLES | CATEGORICAL_TABLES)
@pytest.mark.parametrize("row", [1, 41])
def test_null_in_rows_or_centers_is_an_error(container, row):
    columns = to_columns(X)
    columns["b"][row] = None
    create_table = (NUMERIC_TABLES | CATEGORICAL_TABLES)[container]
    for function in (
        lambda table: nucleate.k_means(table, 2),
        lambda table: nucleate.k_means(X, 60, init=table),
        lambda table: nucleate.assign(X, table),
        lambda table: nucleate.k_means_batch([X], 60, init=table),
        lambda table: metrics.davies_bouldin_score(table, LABELS),
    ):
        with pytest.raises(ValueError, match=rf"(row |Center |index \(){row}\b|initial centers contain NaN"):
            function(create_table(columns))


@pytest.mark.parametrize("container", NUMERIC_TABLES | CATEGORICAL_TABLES)
def test_table_without_nulls_is_read_as_its_matrix(container):
    create_table = (NUMERIC_TABLES | CATEGORICAL_TABLES)[container]
    expected = KMeans(3, init=X[:3]).fit(X)
    model = KMeans(3, init=create_table(to_columns(X[:3]))).fit(create_table(to_columns(X)))
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.predict(create_table(to_columns(X))), expected.labels_)
    assert_array_equal(KMeans.from_centers(create_table(to_columns(X))).cluster_centers_, X)


@pytest.mark.parametrize("container", SERIES)
def test_weights_and_labels_in_any_container(container):
    create_series = SERIES[container]
    expected = nucleate.k_means(X, 3, sample_weight=WEIGHTS, random_state=0)[2]
    assert (
        nucleate.k_means(X, 3, sample_weight=create_series(WEIGHTS.tolist()), random_state=0)[2] == expected
    )
    assert metrics.silhouette_score(X, create_series(LABELS.tolist())) == metrics.silhouette_score(X, LABELS)
    assert describe(X, create_series(LABELS.tolist())).clusters == [0, 1, 2]


@pytest.mark.parametrize("container", SERIES)
def test_null_in_weights_or_labels_is_an_error(container):
    values = [1, None, 100] + [1, 100, 100] * 19
    with pytest.raises(ValueError, match="sample_weight"):
        nucleate.k_means(X, 3, sample_weight=SERIES[container](values))
    for function in (describe, metrics.silhouette_score, nucleate.plot.silhouettes):
        with pytest.raises(ValueError, match="labels contains NaN or a null at row 1"):
            function(X, SERIES[container](values))


@pytest.mark.parametrize(
    "value",
    [
        datetime.date(2024, 1, 1),
        datetime.datetime(2024, 1, 1),
        datetime.timedelta(1),
        datetime.time(1),
        "text",
    ],
    ids=repr,
)
def test_type_error_is_the_same_for_every_frame_library(value):
    messages = set()
    for create_frame in [*FRAME_LIBRARIES, dict]:
        with pytest.raises(TypeError, match="column 'b'") as error:
            nucleate.k_means(create_frame({"a": [1.0, 2.0], "b": [value, value]}), 1)
        assert isinstance(error.value, ValueError)
        messages.add(str(error.value))
    assert len(messages) == 1


@pytest.mark.parametrize("create_series", [pd.Series, pl.Series, pa.array])
def test_dates_are_rejected_as_weights_and_as_vector_elements(create_series):
    dates = [datetime.date(2024, 1, 1)] * 2
    with pytest.raises(TypeError, match="dates"):
        nucleate.k_means(X[:2], 1, sample_weight=create_series(dates))
    with pytest.raises(TypeError, match="dates"):
        nucleate.k_means(create_series([dates, dates]), 1)


@pytest.mark.parametrize("create_frame", FRAME_LIBRARIES)
def test_decimals_are_rounded_correctly(create_frame):
    decimals = [
        Decimal(int(digits)).scaleb(-9) for digits in np.random.default_rng(0).integers(2**62, size=50)
    ]
    assert _input.read_matrix(create_frame({"a": decimals})).ravel().tolist() == list(map(float, decimals))


@pytest.mark.parametrize(
    "series",
    [
        pd.Categorical(["high", None, "low"], ["low", "mid", "high"], ordered=True),
        pl.Series(["high", None, "low"], dtype=pl.Enum(["low", "mid", "high"])),
        pa.DictionaryArray.from_arrays([2, None, 0], ["low", "mid", "high"], ordered=True),
    ],
    ids=["pandas", "polars", "arrow"],
)
def test_ordered_categories_keep_their_declared_order(series):
    column = _table.read_column(series, "X")
    categories = column.factorize()
    assert (column.kind, column.is_ordered) == (ColumnKind.CATEGORICAL, True)
    assert (categories.codes.tolist(), categories.values) == ([2, -1, 0], ["low", "mid", "high"])


def test_columns_that_map_an_index_to_values_are_aligned():
    description = describe({"a": {10: 1.0, 20: 3.0}, "b": {20: 5.0, 10: 7.0}, "c": {20: 9.0}}, [0, 1])
    assert_array_equal(description.means, [[1, 7, np.nan], [3, 5, 9]])


@parametrize_estimator
def test_stream_is_consumed_once(Estimator):
    model = Estimator(3, random_state=0)
    assert_array_equal(model.fit_transform(ArrowStream(pa.table(to_columns(X)))), model.fit_transform(X))
    assert_array_equal(model.fit_predict(ArrowStream(pa.table(to_columns(X)))), model.labels_)
    assert list(model.feature_names_in_) == ["a", "b", "c"]


@parametrize_estimator
def test_xarray_in_methods_that_read_their_input_twice(Estimator):
    model = Estimator(3, random_state=0)
    array = xr.DataArray(X, coords={"row": np.arange(60), "feature": list("abc")})
    assert_array_equal(model.fit_transform(array, sample_weight=array[:, 0] ** 2), model.transform(X))
    assert_array_equal(model.fit_predict(array), model.fit_predict(X))


def test_quantizer_consumes_a_stream_once():
    model = ProductQuantizer(3, 4, random_state=0)
    assert_array_equal(model.fit_transform(ArrowStream(pa.table(to_columns(X)))), model.fit_transform(X))


def test_polars_frame_of_one_tensor_column():
    frame = pl.from_arrow(pa.table({"vector": pa.FixedShapeTensorArray.from_numpy_ndarray(X)}))
    assert_array_equal(nucleate.assign(frame, X[:3]), nucleate.assign(X, X[:3]))
    assert_array_equal(describe(frame, LABELS).means, describe(X, LABELS).means)


@pytest.mark.parametrize("create_frame", FRAME_LIBRARIES)
def test_frame_of_mixed_dtypes_is_copied_once(create_frame):
    dtypes = ["f4", "i1", "?"] * 10
    frame = create_frame({f"x{index}": np.ones(20_000, dtype) for index, dtype in enumerate(dtypes)})
    tracemalloc.start()
    matrix = _input.read_matrix(frame)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert matrix.dtype == np.float32
    assert peak_bytes < 1.3 * matrix.nbytes


def test_single_block_containers_are_not_copied():
    for container in (pd.DataFrame(X, copy=False), xr.DataArray(X), np.ma.array(X)):
        assert np.shares_memory(_input.read_matrix(container), X)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "constructor", "unneeded"),
    [("polars", "DataFrame", "pyarrow"), ("pyarrow", "table", "polars")],
)
def test_frame_is_read_without_other_libraries(library, constructor, unneeded):
    code = f"""
import sys
class BlockingFinder:
    def find_spec(self, name, *_):
        if name in ("sklearn", "pandas", "{unneeded}"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, BlockingFinder())
import nucleate, {library}
frame = {library}.{constructor}({{"a": [1, None, 3], "b": ["x", "y", None], "c": [1, 2, 3], "d": [0.0] * 3}})
assert nucleate.describe(frame, [0, 0, 0]).missing == {{0: 1, 1: 1}}
assert nucleate.k_means(frame.select(["c", "d"]), 1)[2] == 2
"""
    subprocess.run([sys.executable, "-c", code], check=True)
