"""Tests the solution quality of each `effort` level, the exact 1-D solver and the cosine metric."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster

from nucleate import KMeans, assign, k_means
from oracle import (
    assert_consistent_model,
    make_blobs,
    make_column,
    parametrize_dense_and_sparse,
    parametrize_effort,
    parametrize_unconstrained_estimator,
)


def make_grid(side=7):
    true_centers = np.array([(i, j) for i in range(side) for j in range(side)], float)
    return true_centers.repeat(60, axis=0) + np.random.default_rng(0).normal(
        0, 0.15, (60 * side**2, 2)
    ), true_centers


@pytest.mark.slow
@parametrize_dense_and_sparse
def test_default_effort_recovers_grid_clusters_more_often_than_plain(form):
    X, true_centers = make_grid()
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    best = KMeans(49, init=true_centers).fit(X, sample_weight=weights).inertia_

    def count_successes(effort):
        models = (KMeans(49, effort=effort, random_state=seed) for seed in range(20))
        return sum(model.fit(form(X), sample_weight=weights).inertia_ < 1.002 * best for model in models)

    assert count_successes("auto") == count_successes("thorough") == 20
    assert count_successes("plain") < 12


def make_skewed_data(rows):
    """Returns correlated log-normal data, which has many poor local optima."""
    rng = np.random.default_rng(3)
    X = np.exp(
        0.7 * rng.normal(size=(rows, 2)) @ rng.normal(size=(2, 6)) / 2 + 0.8 * rng.normal(size=(rows, 6))
    )
    return (X - X.mean(axis=0)) / X.std(axis=0)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "k"), [(400, 2), (400, 4), (400, 8), (9000, 5)])
def test_default_effort_is_within_one_percent_of_best_restart(rows, k):
    X = make_skewed_data(rows)
    best = KMeans(k, effort="plain", n_init=100, random_state=0).fit(X).inertia_

    def count_failures(effort):
        models = (KMeans(k, effort=effort, random_state=seed) for seed in range(25))
        return sum(model.fit(X).inertia_ > 1.01 * best for model in models)

    assert count_failures("auto") <= 1 < count_failures("plain")


@pytest.mark.slow
@parametrize_dense_and_sparse
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("k", "width", "spread"), [(40, 24, 2.5), (25, 200, 0.8)])
def test_default_effort_finds_small_clusters_among_large_ones(form, metric, k, width, spread):
    rng = np.random.default_rng(0)
    true_centers = rng.normal(0, spread, (k, width))
    X = true_centers.repeat(rng.choice([20, 100, 400], k), axis=0)
    X = form(X + rng.normal(size=X.shape))
    best = KMeans(k, init=true_centers, metric=metric).fit(X).inertia_
    for seed in range(3):
        assert KMeans(k, metric=metric, random_state=seed).fit(X).inertia_ < 1.002 * best


@pytest.mark.parametrize(("rows", "width", "k"), [(300, 6, 7), (2100, 50, 33)])
def test_thorough_inertia_is_at_most_default_inertia(rows, width, k):
    X = np.random.default_rng(0).lognormal(size=(rows, width))
    for seed in range(10 if rows < 1000 else 3):
        default, thorough = (KMeans(k, effort=effort, random_state=seed) for effort in ("auto", "thorough"))
        assert thorough.fit(X).inertia_ <= default.fit(X).inertia_


def test_default_effort_is_bitwise_identical_across_thread_counts():
    for X in (make_skewed_data(500), make_skewed_data(30_000)):
        serial, parallel = (KMeans(6, n_threads=threads, random_state=0).fit(X) for threads in (1, 3))
        assert_array_equal(serial.cluster_centers_, parallel.cluster_centers_)


@parametrize_effort
@pytest.mark.parametrize("n_rows", [600, 19_000])
def test_parallel_restarts_are_bitwise_identical_to_serial(effort, n_rows):
    X = make_blobs(n_rows, 3, spread=2.0)
    serial, *parallel_models = (
        KMeans(9, effort=effort, init="random", n_init=7, max_iter=2, n_threads=threads, random_state=0).fit(
            X
        )
        for threads in (1, 2, 5)
    )
    for parallel in parallel_models:
        assert_array_equal(serial.cluster_centers_, parallel.cluster_centers_)
        assert_array_equal(serial.labels_, parallel.labels_)
        assert (serial.inertia_, serial.n_iter_) == (parallel.inertia_, parallel.n_iter_)


@parametrize_effort
@pytest.mark.parametrize("width", [3, 64])
def test_every_effort_gives_consistent_model(effort, width):
    X, weights = make_blobs(2500, width, spread=0.5), np.random.default_rng(0).integers(0, 4, 2500)
    model = KMeans(33, effort=effort, tol=0, random_state=0).fit(X, sample_weight=weights)
    assert_consistent_model(model, X, weights)
    assert model.converged_ == (effort != "fast")
    if model.converged_:
        refitted = KMeans(33, init=model.cluster_centers_, tol=0).fit(X, sample_weight=weights)
        assert_allclose(refitted.cluster_centers_, model.cluster_centers_, atol=1e-12)


def test_stochastic_passes_beat_converged_lloyd_in_high_dimensions():
    X = make_blobs(4000, 200, k=400, spread=0.5).astype("f4")
    inertia = {
        effort: KMeans(100, effort=effort, random_state=0).fit(X).inertia_
        for effort in ("plain", "fast", "auto")
    }
    assert max(inertia["auto"], inertia["fast"]) < 0.995 * inertia["plain"]


@pytest.mark.parametrize(("max_iter", "passes"), [(1, 1), (4, 4), (300, 10)])
def test_fast_effort_makes_at_most_ten_passes(max_iter, passes):
    assert KMeans(9, effort="fast", max_iter=max_iter).fit(make_blobs(spread=0.1)).n_iter_ == passes


@parametrize_dense_and_sparse
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_explicit_init_matches_scikit_learn(form, dtype):
    X, weights = make_blobs(3001, 7, spread=1).astype(dtype), np.random.default_rng(0).uniform(0.1, 3, 3001)
    options = {"init": X[:11], "sample_weight": weights, "return_n_iter": True}
    actual, expected = k_means(form(X), 11, **options), cluster.k_means(X.astype("f8"), 11, **options)
    assert_allclose(actual[0], expected[0], atol=1e-5)
    assert_array_equal(actual[1], expected[1])
    assert actual[2:] == pytest.approx(expected[2:])


def test_restarts_keep_lowest_inertia():
    models = (KMeans(49, init="random", n_init=n, effort="plain", random_state=0) for n in (1, 3, 30))
    inertia = [model.fit(make_grid()[0]).inertia_ for model in models]
    assert inertia[0] >= inertia[1] >= inertia[2]
    assert inertia[0] > inertia[2]


def compute_segment_cost(values, weights):
    values = values - values[0]
    return weights @ (values - np.average(values, weights=weights)) ** 2


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    points=st.dictionaries(st.integers(-60, 60), st.sampled_from([0.01, 1, 1, 7]), min_size=5, max_size=11),
    k=st.integers(1, 5),
    offset=st.sampled_from([0, 1e6, 1e13]),
)
def test_1d_solver_matches_brute_force(points, k, offset):
    values, weights = np.array(sorted(points.items())).T
    values = values + offset * (values > 20)
    segmentations = ([0, *cuts, len(values)] for cuts in combinations(range(1, len(values)), k - 1))
    best = min(
        sum(compute_segment_cost(values[a:b], weights[a:b]) for a, b in pairwise(cuts))
        for cuts in segmentations
    )
    model = KMeans(k).fit(make_column(values[::-1]), sample_weight=weights[::-1])
    assert model.inertia_ == pytest.approx(best, rel=1e-9, abs=1e-4 * (offset > 1e12))


def test_1d_solver_matches_quadratic_recurrence():
    values = np.sort(np.random.default_rng(0).lognormal(size=20_000).round(2))
    distinct, counts = np.unique(values, return_counts=True)
    w, s, q = (np.append(0, np.cumsum(counts * distinct**power)) for power in range(3))
    with np.errstate(invalid="ignore"):
        cost = np.where(w[:, None] < w, q - q[:, None] - (s - s[:, None]) ** 2 / (w - w[:, None]), np.inf)
    best = cost[0]
    for _ in range(22):
        best = (best[:, None] + cost).min(axis=0)
    assert KMeans(23).fit(make_column(values)).inertia_ == pytest.approx(best[-1], rel=1e-9)


@pytest.mark.slow
def test_large_1d_inertia_is_at_most_best_restart():
    # Over 2**20 distinct values are solved in several batches.
    X = make_column(np.random.default_rng(0).lognormal(size=1_060_000))
    best_restart = KMeans(5, effort="plain", n_init=3, tol=0, max_iter=500, random_state=0).fit(X[::20])
    baseline = KMeans(5, init=best_restart.cluster_centers_, tol=0, max_iter=500).fit(X)
    assert KMeans(5).fit(X).inertia_ <= baseline.inertia_ * (1 + 1e-12)


@parametrize_unconstrained_estimator
@parametrize_dense_and_sparse
def test_cosine_fit_is_invariant_to_row_norms(Estimator, form):
    X = np.maximum(make_blobs(), 0) + np.eye(5)[0]
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    scaled = form(X * 2.0 ** np.random.default_rng(0).integers(-600, 600, (len(X), 1)))
    model = Estimator(6, metric="cosine", random_state=0).fit(scaled)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    assert_consistent_model(model, unit)
    assert_allclose(
        model.cluster_centers_,
        Estimator(6, metric="cosine", random_state=0).fit(unit).cluster_centers_,
        atol=1e-9,
    )


@parametrize_unconstrained_estimator
@parametrize_dense_and_sparse
def test_zero_row_gets_label_and_does_not_move_centers(Estimator, form):
    X = form(np.array([[0.0, 0], [3, 0], [0, 0], [0, 2], [5, 0], [0, 0]]))
    model = Estimator(2, metric="cosine", random_state=0).fit(X)
    assert sorted(model.cluster_centers_.tolist()) == [[0, 1], [1, 0]]
    assert_array_equal(model.labels_[[0, 2, 5]], 0)
    assert_array_equal(model.predict(X), model.labels_)
    assert model.inertia_ == model.score(X) == 0


def test_cosine_labels_maximize_similarity():
    X, centers = sparse.random(500, 40, density=0.3, format="csr", random_state=0), make_blobs(9, 40) * 7
    similarity = X @ (centers / np.linalg.norm(centers, axis=1, keepdims=True)).T
    assert_array_equal(assign(X, centers, metric="cosine")[0], similarity.argmax(axis=1))


def test_local_search_labels_match_in_float32_and_float64():
    X = make_blobs(100, 5, k=3).astype("f4")
    for seed in range(50):
        single, double = (KMeans(8, random_state=seed).fit(X.astype(dtype)) for dtype in ("f4", "f8"))
        assert_array_equal(single.labels_, double.labels_)


def test_ten_iterations_give_lower_inertia_than_one():
    X = np.random.default_rng(0).normal(size=(100, 10))
    for seed in range(50):
        after_one, after_ten = (
            KMeans(8, max_iter=max_iter, random_state=seed).fit(X) for max_iter in (1, 10)
        )
        assert after_ten.inertia_ < after_one.inertia_


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_momentum_converges_with_zero_tolerance(dtype):
    X = np.random.default_rng(0).random((20_000, 3)).astype(dtype)
    model = KMeans(6, tol=0, max_iter=1000, random_state=0).fit(X)
    assert model.converged_
    assert model.n_passes_ < 300


def test_low_rank_restarts_are_independent_of_thread_count():
    """These passes prune by principal components. With many threads, the restarts run in parallel."""
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(16_000, 5)) @ rng.normal(size=(5, 100))).astype("f4")
    serial, parallel = (
        KMeans(400, effort="fast", n_init=3, max_iter=4, n_threads=count, random_state=0).fit(X)
        for count in (1, 40)
    )
    assert_array_equal(serial.cluster_centers_, parallel.cluster_centers_)
    assert_consistent_model(parallel, X)
    assert parallel.inertia_ < 1.02 * KMeans(400, effort="plain", random_state=0).fit(X).inertia_
