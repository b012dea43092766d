"""Tests fits of data that consists mostly of duplicate rows, which are merged into weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning

from nucleate import KMeans
from oracle import (
    assert_centers_are_means,
    assert_consistent_model,
    assert_consistent_model_at_any_scale,
    compute_squared_distances,
    make_blobs,
    parametrize_effort,
)

ROW_COUNT = 40_000


def make_duplicates(distinct_count=3000, dim=4, seed=0):
    """Returns rows whose frequencies differ by orders of magnitude. About 1% of the elements are zero."""
    rng = np.random.default_rng(seed)
    distinct = make_blobs(distinct_count, dim, seed=seed) * (rng.random((distinct_count, dim)) > 0.01)
    return distinct[(distinct_count * rng.random(ROW_COUNT) ** 3).astype(int)]


def make_weights():
    rng = np.random.default_rng(1)
    return rng.random(ROW_COUNT) * (rng.random(ROW_COUNT) < 0.7)


def run_naive_lloyd(X, centers, weights, iteration_count):
    """Runs Lloyd's algorithm. Each empty cluster takes one of the farthest rows, the later row on a tie."""
    centers = centers.copy()
    for _ in range(iteration_count):
        distances = compute_squared_distances(X, centers)
        labels = distances.argmin(axis=1)
        empty = np.flatnonzero(np.bincount(labels, weights, len(centers)) == 0)
        farthest = np.argsort(distances.min(axis=1) * (weights > 0), kind="stable")[::-1]
        labels[farthest[: len(empty)]] = empty
        for label in np.unique(labels[weights > 0]):
            centers[label] = np.average(X[labels == label], axis=0, weights=weights[labels == label])
    return centers


@parametrize_effort
@pytest.mark.parametrize("is_weighted", [False, True])
def test_model_describes_original_rows(effort, is_weighted):
    X, weights = make_duplicates(), make_weights() if is_weighted else np.ones(ROW_COUNT)
    model = KMeans(9, effort=effort, tol=0, random_state=0).fit(X, sample_weight=weights)
    assert_consistent_model(model, X, weights)
    if effort != "fast":
        assert_centers_are_means(model, X, weights)


def test_fit_equals_fit_of_distinct_rows_with_counts():
    X = make_duplicates()
    _, first_rows, counts = np.unique(X, axis=0, return_index=True, return_counts=True)
    order = np.argsort(first_rows)
    options = {"effort": "plain", "tol": 0, "random_state": 0}
    expected = KMeans(20, **options).fit(X[first_rows[order]], sample_weight=counts[order])
    assert_allclose(KMeans(20, **options).fit(X).cluster_centers_, expected.cluster_centers_, rtol=1e-9)


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
def test_lloyd_matches_scikit_learn(tol):
    X = make_duplicates()
    options = {"init": make_blobs(12, 4), "n_init": 1, "tol": tol}
    model, expected = KMeans(12, **options).fit(X), cluster.KMeans(12, **options).fit(X)
    assert_array_equal(model.labels_, expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-9)
    assert model.n_iter_ == expected.n_iter_


@pytest.mark.parametrize("is_weighted", [False, True])
def test_empty_clusters_take_one_copy_of_a_row_each(is_weighted):
    X, weights = make_duplicates(), make_weights() if is_weighted else np.ones(ROW_COUNT)
    X[:50] = 30.0
    init = np.vstack([make_blobs(61, 4), np.full((3, 4), -1000.0)])
    model = KMeans(64, init=init, max_iter=8, tol=0).fit(X, sample_weight=weights)
    expected = run_naive_lloyd(X, init, weights, 8)
    assert_allclose(np.sort(model.cluster_centers_, axis=0), np.sort(expected, axis=0), rtol=1e-9)


def test_cluster_of_one_distinct_row_moves_to_it_after_losing_a_copy():
    X = make_duplicates()
    X[:50] = 30.0
    init = np.vstack([make_blobs(126, 4), np.full(4, 50.0), np.full(4, -1000.0)])
    model = KMeans(128, init=init, max_iter=3, tol=0).fit(X)
    expected = run_naive_lloyd(X, init, np.ones(ROW_COUNT), 3)
    assert_allclose(model.cluster_centers_, expected, atol=1e-9)


def test_first_rows_include_duplicates():
    X = make_duplicates()
    X[1] = X[0]
    expected = KMeans(8, init=X[:8]).fit(X)
    assert_array_equal(KMeans(8, init="first", effort="plain").fit(X).labels_, expected.labels_)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        sparse.csr_array,
        lambda X: X.astype("i2"),
        lambda X: np.where((X == 0) & (np.arange(len(X))[:, None] % 2 == 0), -0.0, X),
    ],
    ids=["fortran", "csr", "int16", "negative_zero"],
)
def test_labels_do_not_depend_on_storage(convert):
    X = (10 * make_duplicates()).round() + 0.0
    options = {"init": "random", "n_init": 1, "effort": "plain", "random_state": 0}
    expected = KMeans(16, **options).fit(X)
    assert_array_equal(KMeans(16, **options).fit(convert(X)).labels_, expected.labels_)


@pytest.mark.parametrize("options", [{}, {"init": "random", "n_init": 4}, {"max_samples": 30_000}])
def test_result_does_not_depend_on_thread_count(options):
    X, weights = make_duplicates(), make_weights()
    serial, parallel = (
        KMeans(12, random_state=0, n_threads=count, **options).fit(X, sample_weight=weights)
        for count in (1, 3)
    )
    assert_array_equal(serial.cluster_centers_, parallel.cluster_centers_)
    assert_consistent_model(parallel, X, weights)


def test_cosine_and_tiny_values():
    X, weights = make_duplicates(), np.ones(ROW_COUNT)
    for rows, metric in [(X.astype("f4"), "cosine"), (X * 1e-120, "euclidean")]:
        model = KMeans(7, metric=metric, tol=0, random_state=0).fit(rows)
        assert_consistent_model_at_any_scale(model, rows, weights)
        assert_centers_are_means(model, rows, weights)


@parametrize_effort
def test_as_many_clusters_as_distinct_rows_or_more(effort):
    X = make_duplicates(distinct_count=10)
    assert KMeans(10, effort=effort, random_state=0).fit(X).inertia_ == 0
    with pytest.warns(ConvergenceWarning):
        model = KMeans(12, effort=effort, random_state=0).fit(X)
    assert model.inertia_ == 0
    assert model.cluster_sizes_.sum() == ROW_COUNT


def test_fit_without_labels_estimates_inertia_of_original_rows():
    X = make_duplicates()
    model = KMeans(9, effort="fast", compute_labels=False, random_state=0).fit(X)
    assert_allclose(model.inertia_, -model.score(X), rtol=0.05)
