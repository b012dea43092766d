"""Tests searches on data of low intrinsic dimension, which prune by the principal components of the centers.

The shape is large enough for the planner to probe the projection.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nucleate import KMeans, assign
from oracle import compute_squared_distances, normalize_rows

ROW_COUNT = 22_000
DIM = 70
K = 600
# The rows that are compared with the oracle.
CHECKED = slice(None, None, 37)


def make_low_rank(rank=4, noise=0.02, dtype=np.float64):
    """Returns rows near a subspace of dimension `rank`, and centers from the same distribution."""
    rng = np.random.default_rng(rank)
    points = rng.normal(size=(ROW_COUNT + K, rank)) @ rng.normal(size=(rank, DIM))
    points += rng.uniform(-noise, noise, points.shape)
    return points[K:].astype(dtype), points[:K].astype(dtype)


def assert_nearest(labels, distances):
    """Asserts that each column of `labels` has the distance of its rank, to 1e-12."""
    labels = labels.reshape(len(labels), -1)
    expected = np.sort(distances, axis=1)[:, : labels.shape[1]]
    assert_allclose(np.take_along_axis(distances, labels, axis=1), expected, rtol=1e-12)


@pytest.mark.parametrize("n_nearest", [None, 5])
@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [
        ("f4", 0, 1),
        ("f4", 1e4, 1),
        ("f4", 0, 1e-35),
        ("f4", 0, 1e35),
        ("f8", 1e12, 1),
        ("f8", 0, 2.0**-700),
        ("f8", 0, 2.0**450),
    ],
)
def test_labels_match_oracle_at_any_offset_and_scale(dtype, offset, scale, n_nearest):
    X, centers = (((points + offset) * scale).astype(dtype) for points in make_low_rank())
    labels, _ = assign(X, centers, n_nearest=n_nearest)
    unit = scale if dtype == "f8" else 1
    assert_nearest(labels[CHECKED], compute_squared_distances(X[CHECKED] / unit, centers / unit))


@pytest.mark.parametrize("n_nearest", [None, 5])
def test_exact_ties_and_duplicate_centers_go_to_the_lower_index(n_nearest):
    rng = np.random.default_rng(0)
    points = (rng.integers(-4, 5, (ROW_COUNT + K, 3)) @ rng.integers(-2, 3, (3, DIM))).astype("f4")
    X, centers = points[K:], points[:K]
    labels, _ = assign(X, centers, n_nearest=n_nearest)
    expected = compute_squared_distances(X[CHECKED], centers).argsort(axis=1, kind="stable")
    assert_array_equal(labels[CHECKED], expected[:, :n_nearest] if n_nearest else expected[:, 0])


def test_rows_next_to_a_boundary_match_oracle():
    X, centers = make_low_rank()
    neighbors = compute_squared_distances(centers, centers).argsort(axis=1)[:, 1]
    fractions = 0.5 + np.geomspace(1e-11, 1e-3, K)[:, None] * (-1) ** np.arange(K)[:, None]
    X[:K] = centers + fractions * (centers[neighbors] - centers)
    assert_array_equal(assign(X, centers)[0][:K], compute_squared_distances(X[:K], centers).argmin(axis=1))


@pytest.mark.parametrize("n_nearest", [None, 5])
@pytest.mark.parametrize("magnitude", [1e3, 1e9, 1e100])
def test_outlying_rows_and_centers_match_oracle(magnitude, n_nearest):
    X, centers = make_low_rank()
    outliers = magnitude * np.random.default_rng(0).normal(size=(6, DIM))
    X[CHECKED][:6] = outliers
    if magnitude < 1e100:
        centers[[0, 77]] = outliers[:2] + 1
    labels, _ = assign(X, centers, n_nearest=n_nearest)
    assert_nearest(labels[CHECKED], compute_squared_distances(X[CHECKED], centers))


@pytest.mark.parametrize("n_nearest", [None, 5])
def test_cosine_labels_match_oracle_and_zero_row_gets_the_first_centers(n_nearest):
    X, centers = make_low_rank(dtype="f4")
    X[1] = 0
    labels, _ = assign(X, centers, n_nearest=n_nearest, metric="cosine")
    assert_nearest(
        labels[CHECKED], compute_squared_distances(normalize_rows(X[CHECKED]), normalize_rows(centers))
    )
    assert_array_equal(labels[1], np.arange(n_nearest or 1))


@pytest.mark.parametrize("n_nearest", [None, 5])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_value_is_reported(value, n_nearest):
    X, centers = make_low_rank(dtype="f4")
    X[9001, 69] = value
    with pytest.raises(ValueError, match=r"row 9,?001, column 69"):
        assign(X, centers, n_nearest=n_nearest)


def test_result_is_independent_of_layout_threads_and_batch_size():
    X, centers = make_low_rank(dtype="f4")
    expected_labels, expected_distances = assign(X, centers, n_nearest=3, n_threads=1)
    labels, distances = assign(np.asfortranarray(X), centers, n_nearest=3, n_threads=3)
    assert_array_equal(labels, expected_labels)
    assert_array_equal(distances, expected_distances)
    # So few rows do not amortize the projection.
    labels, distances = assign(X[:300], centers, n_nearest=3)
    assert_array_equal(labels, expected_labels[:300])
    assert_array_equal(distances, expected_distances[:300])


@pytest.mark.parametrize("max_iter", [3, 300])
def test_lloyd_labels_match_oracle_before_and_after_the_switch_to_bounds(max_iter):
    X, centers = make_low_rank(dtype="f4")
    model = KMeans(K, init=centers, effort="plain", max_iter=max_iter, tol=0).fit(X)
    assert_nearest(model.labels_[CHECKED], compute_squared_distances(X[CHECKED], model.cluster_centers_))
    assert_array_equal(model.labels_, model.predict(X))
