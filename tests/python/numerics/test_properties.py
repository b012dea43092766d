"""Property tests: every combination of algorithm, data and options gives a consistent model."""

import warnings
from types import SimpleNamespace

import hypothesis
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from nucleate import BisectingKMeans, KMeans, MiniBatchKMeans, assign
from oracle import (
    assert_centers_are_means,
    assert_consistent_model,
    assert_consistent_model_at_any_scale,
    compute_squared_distances,
)

# The examples must not depend on source code. Hypothesis derives the seed of `derandomize=True` from the
# test's source, and mixes constants from imported modules into `st.integers`.
SEEDS = st.sampled_from(range(1000))
ALGORITHMS = [
    *((KMeans, {"effort": effort}) for effort in ("plain", "auto", "thorough", "fast")),
    (MiniBatchKMeans, {"batch_size": 16}),
    (BisectingKMeans, {"bisecting_strategy": "largest_cluster"}),
    (BisectingKMeans, {"refine": True}),
]
DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "few values": lambda rng, shape: rng.integers(0, 2, shape) * 0.1,
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "large offset": lambda rng, shape: 1e6 + rng.random(shape),
    "constant": lambda rng, shape: np.full(shape, 0.3),
}


@pytest.mark.slow
@hypothesis.seed(0)
@settings(max_examples=150, deadline=None, database=None)
@given(
    algorithm=st.sampled_from(ALGORITHMS),
    init=st.sampled_from(["k-means++", "k-means||", "random", "first", "orss"]),
    distribution=st.sampled_from(list(DISTRIBUTIONS)),
    shape=st.tuples(st.sampled_from([1, 2, 17, 65, 300, 2100]), st.sampled_from([1, 2, 7, 16, 49])),
    k=st.sampled_from([1, 2, 5, 17, 65]),
    dtype=st.sampled_from(["f4", "f8"]),
    form=st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array]),
    weighting=st.sampled_from([None, "some zero", "uneven"]),
    max_iter=st.sampled_from([1, 20]),
    seed=SEEDS,
)
def test_fitted_model_is_consistent(
    algorithm, init, distribution, shape, k, dtype, form, weighting, max_iter, seed
):
    (Estimator, options), rng, rows = algorithm, np.random.default_rng(seed), shape[0]
    X = form(DISTRIBUTIONS[distribution](rng, shape).astype(dtype))
    weights = {"some zero": np.arange(rows) % 3 == 0, "uneven": rng.lognormal(0, 8, rows)}.get(weighting)
    model = Estimator(min(k, rows), init=init, max_iter=max_iter, random_state=seed, **options)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Number of distinct clusters")
        model.fit(X, sample_weight=weights)
    assert_consistent_model(model, X, 1.0 if weights is None else weights)
    if max_iter > 1 and weights is None and distribution == "normal":
        assert model.cluster_sizes_.all()


@hypothesis.seed(0)
@settings(max_examples=40, deadline=None, database=None)
@given(
    distribution=st.sampled_from(list(DISTRIBUTIONS)),
    rows=st.sampled_from([5, 40, 300]),
    nonzeros_per_row=st.sampled_from([1, 9, 40]),
    k=st.sampled_from([1, 3, 8, 19]),
    dtype=st.sampled_from(["f4", "f8"]),
    seed=SEEDS,
)
def test_low_density_sparse_rows_get_nearest_centers(distribution, rows, nonzeros_per_row, k, dtype, seed):
    rng, X = np.random.default_rng(seed), np.zeros((rows, 2051), dtype)
    X[np.arange(rows)[:, None], rng.integers(2000, 2051, (rows, nonzeros_per_row))] = DISTRIBUTIONS[
        distribution
    ](rng, (rows, nonzeros_per_row))
    centers = X[rng.integers(rows, size=k)] * rng.choice([1, 1, 0.5], (k, 1)).astype(dtype)
    expected = compute_squared_distances(X, centers)
    labels, distances = assign(sparse.csr_array(X), centers)
    assert_allclose(distances, expected.min(axis=1), rtol=1e-12)
    assert_allclose(distances, expected[np.arange(rows), labels], rtol=1e-12)
    assert all((centers[:label] != centers[label]).any(axis=1).all() for label in labels)


def make_record_field(values):
    records = np.zeros(values.shape, [("flag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


def make_rare_groups(rng, shape):
    X = rng.normal(size=shape)
    X[-6:] += rng.normal(size=(2, shape[1])).repeat(3, axis=0) * np.repeat([1e3, 1e7], 3)[:, None]
    return X


STRIDES = {
    "contiguous": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "every third": lambda values: values.repeat(3, axis=-1)[..., ::3],
    "negative strides": lambda values: np.flip(np.flip(values).copy()),
    "unaligned": lambda values: np.ndarray(values.shape, values.dtype, b"." + values.tobytes(), 1),
    "record field": make_record_field,
}
GROUPS = {
    "blobs": lambda rng, shape: (
        rng.normal(0, 9, (5, shape[1]))[rng.integers(5, size=shape[0])] + rng.normal(size=shape)
    ),
    "rare groups": make_rare_groups,
    "heavy tails": DISTRIBUTIONS["heavy tails"],
    "few values": lambda rng, shape: rng.integers(1, 3, shape) * 0.1,
}
SHIFTS = {
    "none": lambda X, size: X,
    "offset": lambda X, size: X + size,
    "constant column": lambda X, size: np.column_stack([X, np.full(len(X), size)]),
    "partially zero column": lambda X, size: np.column_stack([X, (X[:, 0] > 0) * size]),
}
WEIGHTS = {
    "none": lambda rng, rows: None,
    "some zero": lambda rng, rows: np.arange(rows) % 3 * 1.0,
    "subnormal": lambda rng, rows: rng.integers(1, 9, rows) * 5e-324,
    "tiny": lambda rng, rows: rng.uniform(1, 2, rows) * 1e-170,
    "huge": lambda rng, rows: rng.uniform(1, 2, rows) * 1e154,
    "near overflow": lambda rng, rows: rng.uniform(1, 2, rows) * 1e304,
    "few large": lambda rng, rows: np.where(rng.random(rows) < 3 / rows, 1e16, 1),
    "log-uniform": lambda rng, rows: 10 ** rng.uniform(-100, 100, rows),
    "full range": lambda rng, rows: 10 ** rng.uniform(-300, 290, rows),
}


def sample_from(*values):
    return st.sampled_from(values)


cases = st.builds(
    SimpleNamespace,
    groups=sample_from(*GROUPS),
    shape=st.tuples(sample_from(17, 300, 2100), sample_from(1, 2, 7, 49)),
    shift=sample_from(*SHIFTS),
    size=sample_from(2020.1, 1.7e9, 1e15 / 3, -1e18 / 0.9),
    is_sorted=st.booleans(),
    dtype=sample_from("f4", "f8"),
    form=sample_from("csr", *STRIDES),
    weights=sample_from(*WEIGHTS),
    weight_strides=sample_from(*STRIDES),
    init=sample_from("k-means++", "k-means||", "random", "first", "orss", "given"),
    init_strides=sample_from(*STRIDES),
    k=sample_from(1, 2, 5, 17),
    seed=SEEDS,
)


def make_fit_arguments(case):
    rng = np.random.default_rng(case.seed)
    X = GROUPS[case.groups](rng, case.shape)
    if case.is_sorted:
        X = X[X[:, 0].argsort()]
    return SHIFTS[case.shift](X, case.size).astype(case.dtype), WEIGHTS[case.weights](rng, len(X))


def make_init(case, Estimator, X, strides):
    if case.init != "given":
        return case.init
    if Estimator is BisectingKMeans:
        return lambda *_, **__: strides(X[[0, -1]])
    return strides(X[np.linspace(0, len(X) - 1, case.k).astype(int)])


def assert_inertia_overflows(model, X, weights):
    scale = 2.0**-600
    assert clone(model).fit(X, sample_weight=weights * scale).inertia_ > np.finfo(float).max * scale


def assert_labels_ignore_other_rows(model, X, form):
    subset = slice(None, None, len(X) // 3)
    assert_array_equal(model.predict(form(X[subset])), model.labels_[subset])
    for size in (1e-30, 1, 1e30):
        assert_array_equal(model.predict(form(np.vstack([X, np.full_like(X[0], size)])))[:-1], model.labels_)


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("Estimator", "options"), ALGORITHMS, ids=lambda part: getattr(part, "__name__", str(part))
)
@hypothesis.seed(0)
@settings(max_examples=30, deadline=None, database=None)
@given(case=cases)
def test_guarantees_hold_for_any_offset_weights_and_strides(Estimator, options, metric, case):
    X, weights = make_fit_arguments(case)
    form = STRIDES.get(case.form, sparse.csr_array)
    options = options | {"metric": metric, "tol": 0, "max_iter": 3 if Estimator is MiniBatchKMeans else 100}
    model, expected = (
        Estimator(
            case.k, init=make_init(case, Estimator, X, strides), n_init=1, random_state=case.seed, **options
        )
        for strides in (STRIDES[case.init_strides], np.ascontiguousarray)
    )
    try:
        model.fit(form(X), sample_weight=None if weights is None else STRIDES[case.weight_strides](weights))
    except ValueError as error:
        if "overflow" not in str(error) or weights is None:
            raise
        # Weights spanning over 500 orders of magnitude can overflow in seeding even if the inertia is finite.
        if np.ptp(np.log10(weights[weights > 0])) <= 500:
            assert_inertia_overflows(expected, form(X), weights)
        return
    expected.fit(form(X) if case.form == "csr" else X, sample_weight=weights)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)

    weights = np.ones(len(X)) if weights is None else weights
    assert_consistent_model_at_any_scale(model, form(X), weights)
    assert_labels_ignore_other_rows(model, X, form)
    if model.converged_ and Estimator is not MiniBatchKMeans:
        assert_centers_are_means(model, X, weights)
