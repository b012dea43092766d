"""Tests `TableEncoder`: its features, its parameters, its errors and its scikit-learn interface."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import nucleate
from nucleate import KMeans, TableEncoder

SQRT_2 = np.float32(np.sqrt(2))
SIZES = ["S", "M", "L"]


def generate_frame(row_count=300, missing_fraction=0.1):
    """Returns a frame of three segments, and each row's segment."""
    rng = np.random.default_rng(0)
    segments = rng.integers(3, size=row_count)
    frame = pd.DataFrame(
        {
            "age": (25 + 20 * segments + rng.normal(0, 3, row_count)).round(),
            "income": np.exp(9 + segments + rng.normal(0, 0.2, row_count)),
            "plan": np.array(["plus", "basic", "pro"])[segments],
            "size": np.array(SIZES)[segments],
            "is_member": pd.array(segments > 0, "boolean"),
        }
    )
    return frame.mask(rng.random(frame.shape) < missing_fraction), segments


@pytest.fixture
def frame():
    return generate_frame()[0]


@pytest.mark.filterwarnings("ignore")
@estimator_checks.parametrize_with_checks([TableEncoder()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_set_output_transform_pandas",
        "check_global_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_feature_name_checks(name):
    getattr(estimator_checks, name)("TableEncoder", TableEncoder())


@pytest.mark.parametrize("name", ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "BalancedKMeans"])
def test_pipeline_recovers_segments_despite_missing_values_and_outliers(name):
    frame, segments = generate_frame()
    frame.loc[[3, 7], "income"] = 1e9
    labels = make_pipeline(TableEncoder(), getattr(nucleate, name)(3, random_state=0)).fit_predict(frame)
    assert adjusted_rand_score(segments, labels) > 0.75


def test_complete_rows_match_oracle():
    frame = generate_frame(missing_fraction=0)[0]
    encoder = TableEncoder(ordinal={"size": SIZES}, log=["income"], scaling="standard")
    features = encoder.fit_transform(frame)
    age, income, size = (
        (values - values.mean()) / values.std(ddof=0)
        for values in (frame["age"], np.log1p(frame["income"]), frame["size"].map(SIZES.index))
    )
    plan, member = (pd.get_dummies(frame[name]) * SQRT_2 for name in ("plan", "is_member"))
    assert features.dtype == np.float32
    assert_allclose(features, np.column_stack([age, income, plan, size, member]), atol=1e-6)
    assert encoder.get_feature_names_out().tolist() == (
        ["age", "income", "plan_basic", "plan_plus", "plan_pro", "size", "is_member_False", "is_member_True"]
    )
    assert encoder.feature_slices_["plan"] == slice(2, 5)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.convert_dtypes])
def test_frame_libraries_give_identical_features(frame, convert):
    frame["size"] = pd.Categorical(frame["size"])
    expected = TableEncoder(categorical=["age"]).fit(frame)
    actual = TableEncoder(categorical=["age"])
    assert_array_equal(actual.fit_transform(convert(frame)), expected.transform(frame))
    assert_array_equal(expected.transform(convert(frame)), expected.transform(frame))
    assert_array_equal(actual.get_feature_names_out(), expected.get_feature_names_out())


def test_row_features_do_not_depend_on_other_rows(frame):
    encoder = TableEncoder().fit(frame)
    rows = [encoder.transform(pd.DataFrame([record])) for record in frame[:20].to_dict("records")]
    assert_array_equal(np.vstack(rows), encoder.transform(frame)[:20])


def test_row_order_does_not_change_features(frame):
    assert_allclose(
        TableEncoder().fit(frame[::-1]).transform(frame), TableEncoder().fit_transform(frame), atol=1e-5
    )


@pytest.mark.parametrize("weight_scale", [1, 1e-200, 1e200])
def test_sample_weights_equal_repeated_rows(frame, weight_scale):
    weights = np.arange(len(frame)) % 4
    frame.loc[0, ["income", "plan"]] = [1e300, "only in a row of weight 0"]
    weighted = TableEncoder().fit(frame, sample_weight=weights * weight_scale)
    repeated = TableEncoder().fit(frame.loc[frame.index.repeat(weights)])
    assert_allclose(weighted.transform(frame), repeated.transform(frame), atol=1e-5)


def test_pipeline_routes_sample_weight(frame):
    weights = np.arange(len(frame)) % 4
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(TableEncoder(), KMeans(3)).fit(frame, sample_weight=weights)
    assert_array_equal(
        pipeline[0].transform(frame), TableEncoder().fit_transform(frame, sample_weight=weights)
    )


@pytest.mark.parametrize("scaling", ["robust", "standard"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-170, 0), (1e160, 0), (1e305, 0), (1e-312, 0), (1, 1e15)])
def test_features_do_not_depend_on_unit_or_offset(scaling, scale, offset):
    X = np.array([[-900.0, 1], [300, np.nan], [600, 5], [np.nan, 4], [-300, 2], [300, 3]])
    encoder = TableEncoder(scaling=scaling)
    assert_allclose(encoder.fit_transform(X * scale + offset), encoder.fit_transform(X), atol=1e-6)


@pytest.mark.parametrize("row_count", [30, 1000])
def test_outlier_does_not_set_the_scale(row_count):
    values = np.random.default_rng(0).normal(size=(row_count, 1))
    values[0] = 1e12
    features = TableEncoder().fit_transform(values)
    assert features[0] < 3.5
    assert features[1:].std() > 0.8


def test_unscaled_values_are_exact():
    X = 1e9 + np.array([[0.125, 1], [0.25, 2], [np.nan, 3], [0.5, 4]])
    features = TableEncoder(scaling="none").fit_transform(X)
    assert_array_equal(features[~np.isnan(X)], X[~np.isnan(X)])
    assert X[1, 0] < features[2, 0] < X[3, 0]


def test_imputation_uses_correlated_columns_in_every_group():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 150)) + rng.normal(0, 0.1, (200, 150))
    is_missing = rng.random(X.shape) < 0.3
    imputed = TableEncoder(scaling="none").fit_transform(np.where(is_missing, np.nan, X))
    assert np.std((imputed - X)[is_missing]) < 0.3 * X.std()


def test_missing_row_gets_means_and_unseen_category_gets_zeros():
    frame = generate_frame(missing_fraction=0)[0]
    encoder = TableEncoder().fit(frame)
    features = encoder.transform({name: [None, "unseen" if name == "plan" else None] for name in frame})
    assert_allclose(features[0], encoder.transform(frame).mean(axis=0), atol=1e-5)
    assert not features[1, encoder.feature_slices_["plan"]].any()


def test_max_categories_keeps_the_most_frequent():
    encoder = TableEncoder(max_categories=2)
    features = encoder.fit_transform({"letter": list("dbcddcab")})
    assert encoder.categories_ == {"letter": ["b", "d"]}
    assert_array_equal(features[:3], [[0, SQRT_2], [SQRT_2, 0], [0, 0]])


def test_column_weight_equals_copies_of_the_column():
    frame = generate_frame(missing_fraction=0)[0]
    encoder = TableEncoder(column_weights={"age": 2, "plan": 2, "income": 0})
    weighted = encoder.fit_transform(frame)
    copied = TableEncoder().fit_transform(
        frame.drop(columns="income").assign(a=frame["age"], b=frame["plan"])
    )
    assert encoder.column_roles_["income"] == "excluded"
    assert_allclose(*(np.square(X - X[0]).sum(axis=1) for X in (weighted, copied)), rtol=1e-5)


def test_positive_column_weight_keeps_an_identifier():
    table = {"year": np.arange(2000, 2020), "value": np.sqrt(np.arange(20))}
    assert TableEncoder().fit(table).column_roles_["year"] == "identifier"
    assert TableEncoder(column_weights={"year": 1}).fit(table).column_roles_["year"] == "numeric"


@pytest.mark.parametrize("missing_values", [[-999, "?"], {"age": -999, "income": "?", "plan": ["?", "-999"]}])
def test_missing_value_codes_equal_nulls(frame, missing_values):
    income_text = frame["income"].map(repr).replace("nan", "?")
    coded = frame.assign(
        age=frame["age"].fillna(-999).astype(int), income=income_text, plan=frame["plan"].fillna("?")
    )
    encoder = TableEncoder(missing_values=missing_values)
    assert_array_equal(encoder.fit_transform(coded), TableEncoder().fit_transform(frame))
    assert_array_equal(encoder.transform(coded), encoder.transform(frame))


@pytest.mark.parametrize(
    ("fit_values", "transform_values"),
    [
        (["2", "4", "5+"], [2, 4]),
        (["2", "4", "5+"], [2.0, 4.0]),
        ([2.0, 4.0, "5+"], ["2", "4"]),
        (np.float32([0.1, 0.2, 0.3]), [0.1, 0.2]),
        ([2, 4, 6], ["2", "4.0"]),
        ([False, True, True], [0.0, 1.0]),
        ([False, True, True], ["false", "True"]),
        ([2**60 + 1, 2**60 + 2, 0], [str(2**60 + 1), str(2**60 + 2)]),
    ],
)
def test_categories_match_across_types(fit_values, transform_values):
    encoder = TableEncoder("all").fit({"x": fit_values})
    assert_array_equal(encoder.transform({"x": transform_values}), encoder.transform({"x": fit_values[:2]}))


def test_intervals_and_ordered_categories_become_ranks():
    frame = pd.DataFrame({"band": pd.cut([5, 15, 25, 15], [0, 10, 20, 30])})
    encoder = TableEncoder(scaling="none")
    assert_array_equal(encoder.fit_transform(frame), [[0], [1], [2], [1]])
    assert encoder.categories_ == {"band": ["(0, 10]", "(10, 20]", "(20, 30]"]}
    with pytest.warns(UserWarning, match="'band' has 1 value"):
        assert_array_equal(encoder.transform({"band": ["(20, 30]", "unseen"]}), [[2], [1]])


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_inverse_transform_gives_centers_in_original_units(frame, convert):
    table = convert(frame.assign(row_id=range(len(frame))))
    encoder = TableEncoder(ordinal={"size": SIZES}, log=["income"], column_weights={"age": 3})
    centers = encoder.inverse_transform(
        KMeans(3, random_state=0).fit(encoder.fit_transform(table)).cluster_centers_
    )
    assert type(centers) is type(table)
    centers = pl.DataFrame(centers).sort("age")
    assert centers.columns == list(frame)
    assert_allclose(centers["age"], [25, 45, 65], atol=2)
    assert_allclose(centers["income"], np.exp([9, 10, 11]), rtol=0.1)
    assert centers.drop("age", "income").rows() == [
        ("plus", "S", False),
        ("basic", "M", True),
        ("pro", "L", True),
    ]


def test_inverse_transform_keeps_array_positions():
    X = np.array([[1.0, 7, 10], [2, 7, 30], [4, 7, 20]])
    encoder = TableEncoder()
    assert_allclose(encoder.inverse_transform(encoder.fit_transform(X)), X * [1, np.nan, 1], rtol=1e-6)


def test_many_categories_give_sparse_output_unless_a_frame_is_requested():
    frame = pd.DataFrame(np.random.default_rng(0).integers(30, size=(400, 5))).add_prefix("x")
    frame = frame.mask(np.eye(*frame.shape, dtype=bool))
    encoder = TableEncoder("all")
    features = encoder.fit_transform(frame)
    assert sparse.issparse(features) and features.dtype == np.float32
    assert_array_equal(encoder.inverse_transform(features)[5:], frame[5:])
    assert len(KMeans(2).fit_predict(features)) == len(frame)
    assert_array_equal(encoder.set_output(transform="pandas").transform(frame), features.toarray())


def test_inverse_transform_rejects_reordered_features(frame):
    encoder = TableEncoder().set_output(transform="pandas")
    with pytest.raises(ValueError, match="order of get_feature_names_out"):
        encoder.inverse_transform(encoder.fit_transform(frame).iloc[:, ::-1])


def test_listed_column_without_values_is_left_out(frame):
    encoder = TableEncoder(["plan"], ordinal={"size": SIZES}, log=["income"])
    encoder.fit(frame.assign(plan=None, size=None, income=np.nan))
    assert list(encoder.feature_slices_) == ["age", "is_member"]


def test_feature_names_are_distinct():
    encoder = TableEncoder().fit({"a": ["b", "c", "b"], "a_b": [1.5, 2, 3]})
    assert encoder.get_feature_names_out().tolist() == ["a_b", "a_c", "a_b_"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copy_gives_identical_features(frame, duplicate):
    encoder = TableEncoder(ordinal={"size": SIZES}).fit(frame)
    assert_array_equal(duplicate(encoder).transform(frame), encoder.transform(frame))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"log": ["incme"]}, "log names the column 'incme'.*Did you mean 'income'"),
        ({"categorical": [9]}, "categorical names the column 9"),
        ({"categorical": [True, False]}, "by name or position"),
        ({"missing_values": {"x": 1}}, "missing_values names the column 'x'"),
        ({"missing_values": [{}]}, "strings and numbers"),
        ({"column_weights": {"age": -1}}, r"column_weights\['age'\]"),
        ({"column_weights": [1, 2]}, "must be a dict"),
        ({"ordinal": {"size": ["S", "M"]}}, r"'size' has 'L' in row \d+"),
        ({"ordinal": {"size": "SML"}}, "list of at least 2 distinct"),
        ({"ordinal": {"size": SIZES}, "categorical": ["size"]}, "both ordinal and categorical"),
        ({"log": ["plan"]}, "'plan' must hold numbers"),
        ({"scaling": "minmax"}, "scaling must be one of"),
        ({"max_categories": 0}, "max_categories"),
    ],
)
def test_invalid_parameter_is_rejected_and_leaves_the_fit(frame, params, message):
    encoder = TableEncoder().fit(frame)
    expected = encoder.transform(frame)
    with pytest.raises(ValueError, match=message):
        encoder.set_params(**params).fit(frame)
    assert_array_equal(encoder.transform(frame), expected)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("age", [1.0, np.inf], "infinity at row 1, column 'age'"),
        ("age", [1.0, 1e300], "1e300 at row 1, column 'age'"),
        ("age", ["1", "old"], "'age' must hold numbers, but has 'old' in row 1"),
        ("age", pd.to_datetime(["2020-01-01"] * 2), "'age' must hold numbers"),
        ("income", [1.0, -2.0], "-2.0 at row 1, column 'income'.*log"),
        ("is_member", [0, np.inf], "infinity at row 1, column 'is_member'"),
        ("plan", [0, 1], "'plan' has 0 in row 0.*type str"),
        ("is_member", ["yes", "no"], "'is_member' has 'yes' in row 0.*type bool"),
    ],
)
def test_invalid_value_is_rejected_with_its_column_and_row(frame, name, values, message):
    encoder = TableEncoder(log=["income"], scaling="standard").fit(frame)
    with pytest.raises(ValueError, match=message):
        encoder.transform(frame[:2].assign(**{name: values}))


@pytest.mark.parametrize(
    ("X", "sample_weight", "message"),
    [
        ({"x": [np.inf, np.inf]}, None, "infinity at row 0"),
        ({"id": [1, 2], "x": [3, 3]}, None, r"no column to cluster on.*'x' \(always 3\)"),
        (pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]), None, "must be distinct"),
        ([[1.5], [2.5]], [0, 0], "weight is zero"),
        ([[1.5], [2.5]], [1, -1], "not negative"),
    ],
)
def test_invalid_table_is_rejected(X, sample_weight, message):
    with pytest.raises(ValueError, match=message):
        TableEncoder().fit(X, sample_weight=sample_weight)


@pytest.mark.parametrize(
    "X", [[[1.0], [np.nan]], pd.DataFrame({"x": [1, None]}), pd.DataFrame({"x": ["a", "b"]})]
)
def test_kmeans_names_the_encoder_for_missing_values_and_text(X):
    with pytest.raises(ValueError, match="TableEncoder"):
        KMeans(1).fit(X)
