"""Tests that results are invariant to the data offset, the weight scale and the other rows of a query."""

from functools import cache

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import nucleate
from nucleate import BisectingKMeans, KMeans, MiniBatchKMeans
from oracle import (
    assert_same_partition,
    compute_squared_distances,
    make_blobs,
    make_column,
    parametrize_dense_and_sparse,
    parametrize_effort,
    parametrize_unconstrained_estimator,
)

TIMESTAMP = 1_700_000_000_123_456_789.0
# Exceeds the largest sample of the local search (2**14 rows), so that fits both sample and scan the data.
ROW_COUNT = 17_000

ALGORITHMS = {
    **{effort: (KMeans, {"effort": effort}) for effort in ("plain", "auto", "thorough", "fast")},
    "minibatch": (MiniBatchKMeans, {}),
    "bisecting": (BisectingKMeans, {"init": "k-means++"}),
    "refined": (BisectingKMeans, {"init": "k-means++", "refine": True}),
}
each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)
each_shift = pytest.mark.parametrize("shift", ["timestamp", "timestamp or zero", "offset"])


def make_estimator(algorithm, k, **overrides):
    Estimator, options = ALGORITHMS[algorithm]
    return Estimator(k, random_state=0, **options | overrides)


def to_dask_array(X):
    return da.from_array(X, chunks=(len(X) // 3 + 1, -1))


def compute_inertia(groups, X):
    return sum(X[groups == group].var(axis=0).sum() * (groups == group).sum() for group in np.unique(groups))


@cache
def make_shifted_blobs(shift, rows=ROW_COUNT):
    """Returns five blobs with a large offset, the same blobs without it, and the true labels."""
    rng = np.random.default_rng(0)
    groups = rng.integers(5, size=rows)
    # Multiples of 1/8 stay exactly representable after adding 1e15.
    unshifted = np.rint(8 * (100 * np.eye(5, 4)[groups] + rng.normal(size=(rows, 4)))) / 8
    if shift == "offset":
        return unshifted + 1e15, unshifted, groups
    has_timestamp = groups >= (2 if shift == "timestamp or zero" else 0)
    return np.column_stack([unshifted, has_timestamp * TIMESTAMP]), unshifted, groups


def assert_recovers_blobs(model, shift):
    X, unshifted, groups = make_shifted_blobs(shift)
    assert -model.score(X) == pytest.approx(compute_inertia(groups, unshifted), rel=0.02)
    assert_same_partition(model.predict(X), groups)


@each_algorithm
@each_shift
@parametrize_dense_and_sparse
def test_fit_is_shift_invariant(algorithm, shift, form):
    X, unshifted, groups = make_shifted_blobs(shift)
    model = make_estimator(algorithm, 5).fit(form(X))
    assert model.inertia_ == pytest.approx(compute_inertia(groups, unshifted), rel=0.02)
    assert_recovers_blobs(model, shift)


@each_shift
@parametrize_dense_and_sparse
@pytest.mark.parametrize("batch_size", [500, 10_000])
def test_partial_fit_is_shift_invariant(shift, form, batch_size):
    X, model = make_shifted_blobs(shift, 4 * batch_size)[0], MiniBatchKMeans(5, random_state=0)
    for step in range(4):
        model.partial_fit(form(X[step * batch_size :][:batch_size]))
    assert_recovers_blobs(model, shift)


@parametrize_effort
@each_shift
def test_dask_fit_is_shift_invariant(effort, shift):
    assert_recovers_blobs(make_estimator(effort, 5).fit(to_dask_array(make_shifted_blobs(shift)[0])), shift)


@parametrize_dense_and_sparse
@pytest.mark.parametrize("shift", ["timestamp", "offset"])
@pytest.mark.parametrize(
    ("name", "rows"),
    [("calinski_harabasz_score", ROW_COUNT), ("davies_bouldin_score", ROW_COUNT), ("silhouette_score", 1500)],
)
def test_scores_are_shift_invariant(form, shift, name, rows):
    (X, unshifted, groups), score = make_shifted_blobs(shift, rows), getattr(nucleate.metrics, name)
    # At an offset of 1e15, a mean is rounded to a multiple of 1/8.
    tolerance = 0.01 if shift == "offset" else 1e-6
    assert score(form(X), groups) == pytest.approx(score(unshifted, groups), rel=tolerance)


@parametrize_dense_and_sparse
def test_scores_are_accurate_when_only_some_groups_are_shifted(form):
    X, unshifted, groups = make_shifted_blobs("timestamp or zero")
    between_dispersion = X[:, -1].var() * len(X)
    expected = between_dispersion / 4 / (compute_inertia(groups, unshifted) / (len(X) - 5))
    assert nucleate.metrics.calinski_harabasz_score(form(X), groups) == pytest.approx(expected, rel=1e-6)
    rescaled = np.column_stack([unshifted, X[:, -1] / TIMESTAMP * 1e6])
    expected = nucleate.metrics.davies_bouldin_score(rescaled, groups)
    assert nucleate.metrics.davies_bouldin_score(form(X), groups) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("criterion", ["calinski_harabasz", "davies_bouldin", "bic"])
def test_choose_k_is_shift_invariant(criterion):
    X, unshifted, groups = make_shifted_blobs("timestamp")
    choice = nucleate.choose_k(X, range(3, 7), criterion=criterion)
    assert choice.inertia[5] == pytest.approx(compute_inertia(groups, unshifted), rel=1e-6)
    assert choice.best_k == 5


X_1D = make_column(np.random.default_rng(0).normal(size=5000))


@each_algorithm
@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("weight", [1e-300, 1e-170, 1e154, 1e300])
def test_fit_is_invariant_to_uniform_weight_scale(algorithm, width, weight):
    X = X_1D.reshape(-1, width)
    expected, model = (
        make_estimator(algorithm, 10).fit(X, sample_weight=np.full(len(X), w)) for w in (1, weight)
    )
    assert model.inertia_ / weight == pytest.approx(expected.inertia_, rel=1e-9)
    assert_array_equal(model.labels_, expected.labels_)


def pad_and_shuffle_weights(rng, *weights):
    return rng.permutation(np.concatenate([weights, np.ones(len(X_1D) - len(weights))]))


UNEVEN_WEIGHTS = {
    "one of 1e16": lambda rng: pad_and_shuffle_weights(rng, 1e16),
    "one of 1e100": lambda rng: pad_and_shuffle_weights(rng, 1e100),
    "several of 1e20": lambda rng: pad_and_shuffle_weights(rng, *[1e20] * 4),
    "several of increasing magnitude": lambda rng: pad_and_shuffle_weights(rng, 1e16, 1e32, 1e64, 1e128),
    "log-uniform to 1e20": lambda rng: 10 ** rng.uniform(-20, 20, len(X_1D)),
    "log-uniform to 1e150": lambda rng: 10 ** rng.uniform(-150, 150, len(X_1D)),
}


@pytest.mark.parametrize("weighting", UNEVEN_WEIGHTS)
def test_exact_1d_inertia_is_at_most_plain_inertia(weighting):
    for seed in range(5):
        weights = UNEVEN_WEIGHTS[weighting](np.random.default_rng(seed))
        exact, plain = (
            make_estimator(name, 10).fit(X_1D, sample_weight=weights) for name in ("auto", "plain")
        )
        inertia = weights @ compute_squared_distances(X_1D, exact.cluster_centers_).min(axis=1)
        assert exact.inertia_ == pytest.approx(inertia, rel=1e-9)
        assert exact.inertia_ <= plain.inertia_ * (1 + 1e-9)


@parametrize_unconstrained_estimator
@parametrize_dense_and_sparse
@pytest.mark.parametrize("width", [1, 5, 60])
@pytest.mark.parametrize("large_value", [1.0, 1e100])
def test_large_row_does_not_affect_results_of_tiny_rows(Estimator, form, width, large_value):
    X = make_blobs(600, width) * 1e-170
    model, combined = Estimator(6, random_state=0).fit(X), form(np.vstack([X, np.full(width, large_value)]))
    centers = model.cluster_centers_
    distances = np.sqrt(compute_squared_distances(X * 1e170, centers * 1e170))
    assert_array_equal(model.predict(combined)[:-1], model.labels_)
    assert_array_equal(nucleate.assign(combined, centers)[0][:-1], distances.argmin(axis=1))
    assert_allclose(model.transform(combined)[:-1] * 1e170, distances, rtol=1e-6)
    assert_allclose(model.transform(combined)[-1], large_value * width**0.5, rtol=1e-6)


@each_algorithm
@parametrize_dense_and_sparse
def test_constant_column_does_not_mask_tiny_clusters(algorithm, form):
    _, unshifted, groups = make_shifted_blobs("timestamp", 1500)
    X = form(np.column_stack([unshifted * 1e-170, np.ones(len(unshifted))]))
    model = make_estimator(algorithm, 5).fit(X)
    assert_same_partition(model.labels_, groups)
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("form", [np.asarray, to_dask_array], ids=["in memory", "dask"])
@pytest.mark.parametrize(
    "distances",
    [np.full(10, 1000), np.geomspace(300, 1e7, 10)],
    ids=["equal distances", "geometric distances"],
)
def test_fast_effort_finds_every_rare_group(form, distances):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(20_030, 8))
        rare = rng.choice(len(X), (10, 3), replace=False)
        X[rare] += (np.vstack([np.eye(8), -np.eye(2, 8)]) * distances[:, None])[:, None]
        model = KMeans(12, effort="fast", random_state=seed).fit(form(X))
        assert model.inertia_ < 8 * len(X)
        assert_array_equal(model.cluster_sizes_[model.predict(X)[rare]], 3)


@each_algorithm
@parametrize_dense_and_sparse
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_cosine_fit_converges_with_too_few_distinct_directions(algorithm, form, dtype):
    X = np.tile(np.random.default_rng(0).normal(size=(30, 8)).astype(dtype), (100, 1))
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(30\)"):
        model = make_estimator(algorithm, 40, metric="cosine").fit(form(X))
    assert model.converged_ or algorithm == "fast"
    assert model.n_passes_ < 100
    assert_same_partition(model.labels_, np.arange(len(X)) % 30)


@each_algorithm
@parametrize_dense_and_sparse
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
def test_cosine_fit_converges_when_directions_differ_by_rounding(algorithm, form, dtype):
    rng = np.random.default_rng(0)
    X = (np.tile(rng.normal(size=(30, 8)), (100, 1)) * rng.uniform(0.1, 10, (3000, 1))).astype(dtype)
    model = make_estimator(algorithm, 40, metric="cosine").fit(form(X))
    assert model.converged_ or algorithm == "fast"
    assert model.n_passes_ < 100
    assert model.inertia_ < len(X) * (4 * np.finfo(dtype).eps) ** 2
