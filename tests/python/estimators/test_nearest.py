"""Tests `assign` with `n_nearest` and `n_probe`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nucleate import assign
from oracle import (
    as_float64,
    compute_squared_distances,
    make_blobs,
    make_column,
    normalize_rows,
    parametrize_dense_and_sparse,
)

exact_and_probed = pytest.mark.parametrize("n_probe", [None, 2])
# Limits `n_rows * k * dim` in the test that repeats each query for several values of `n_probe`.
MAX_PROBED_PRODUCTS = 3_000_000


def assert_nearest(X, centers, n_nearest, **options):
    """Asserts that the labels match the oracle, up to the order of distances equal within 1e-12."""
    labels, distances = assign(X, centers, n_nearest=n_nearest, **options)
    if options.get("metric") == "cosine":
        X, centers = normalize_rows(X), normalize_rows(centers)
    expected = compute_squared_distances(X, centers)
    assert_well_formed(labels, distances, expected)
    assert labels.shape == (len(expected), n_nearest)
    assert_allclose(distances, np.sort(expected, axis=1)[:, :n_nearest], rtol=1e-12)
    return labels


def assert_well_formed(labels, distances, expected):
    assert (labels.dtype, distances.dtype) == (np.int32, np.float64)
    assert_allclose(distances, np.take_along_axis(expected, labels, axis=1), rtol=1e-12)
    assert (np.diff(np.sort(labels, axis=1)) > 0).all()
    assert ((np.diff(distances) > 0) | (np.diff(distances) == 0) & (np.diff(labels) > 0)).all()


def make_problem(seed):
    """Returns random `(X, centers, n_nearest)`. `seed % 6` selects a source of scoring error."""
    rng = np.random.default_rng(seed)
    n, d = rng.choice([1, 17, 70, 300, 600]), rng.choice([1, 2, 5, 13, 40, 130, 200])
    k = rng.choice([2, 3, 7, 66, 255, 257, 700])
    points = make_blobs(n + k, d, k=rng.integers(1, 20), spread=rng.choice([0, 3, 1e4]), seed=seed)
    X, centers = points[:n], points[n:]
    match seed % 6:
        case 1:
            points += 1e6
        case 2:
            points[rng.integers(n + k, size=4)] *= rng.choice([1e6, 1e25])
        case 3:
            centers[:] = centers[rng.integers(1 + k // rng.choice([2, 50]), size=k) % k]
        case 4:
            centers[:] = centers[np.argsort(centers[:, 0])]
        case 5:
            points[rng.random(points.shape) < 0.7] = 0
    dtype = rng.choice([np.float32, np.float64])
    return X.astype(dtype), centers.astype(dtype), min(k, rng.choice([1, 2, 3, 8, 40, 150, 600]))


@parametrize_dense_and_sparse
@pytest.mark.parametrize("seed", range(90))
def test_nearest_centers_match_oracle(seed, form):
    X, centers, n_nearest = make_problem(seed)
    assert_array_equal(assert_nearest(form(X), centers, n_nearest)[:, 0], assign(form(X), centers)[0])


@parametrize_dense_and_sparse
@pytest.mark.parametrize("d", [3, 30, 150])
def test_ties_resolve_to_lowest_index(d, form):
    rng = np.random.default_rng(d)
    X, centers = rng.integers(2, size=(300, d)).astype(float), rng.integers(2, size=(600, d)).astype(float)
    expected = np.argsort(compute_squared_distances(X, centers), axis=1, kind="stable")
    assert_array_equal(assign(form(X), centers, n_nearest=9)[0], expected[:, :9])


def test_many_duplicate_centers_resolve_to_lowest_indices():
    centers = np.vstack([np.ones((5000, 16)), np.zeros((2, 16))])
    assert (assign(np.zeros((260, 16)), centers, n_nearest=4)[0] == [5000, 5001, 0, 1]).all()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i1", "u1", "i2", "u4", "i8", "?"])
def test_nearest_centers_match_oracle_for_every_dtype(dtype, order):
    rng = np.random.default_rng(0)
    assert_nearest(rng.integers(5, size=(300, 20)).astype(dtype, order), 4 * rng.random((90, 20)), 5)


@parametrize_dense_and_sparse
@pytest.mark.parametrize("d", [3, 140])
def test_cosine_nearest_centers_match_oracle(d, form):
    assert_nearest(form(make_blobs(300, d)), make_blobs(200, d, seed=1), 6, metric="cosine")


@parametrize_dense_and_sparse
@exact_and_probed
def test_zero_row_gets_lowest_labels_with_cosine(form, n_probe):
    X, centers = make_blobs(300, 20), normalize_rows(make_blobs(200, 20, seed=1)).astype(np.float32)
    X[7] = 0
    labels, distances = assign(form(X), centers, n_nearest=3, n_probe=n_probe, metric="cosine")
    assert labels[7, 0] == 0 and (n_probe or labels[7].tolist() == [0, 1, 2])
    assert_allclose(distances[7], 1, rtol=1e-6)


def test_distances_with_underflowing_squares_are_ordered():
    centers = make_column([3e-200, 1.0, -2e-200, 5e-324, 4e-200, 2.0])
    assert assign([[0.0]], centers, n_nearest=2)[0].tolist() == [[3, 2]]
    assert assign([[0.0]], centers, n_nearest=5)[0].tolist() == [[3, 2, 0, 4, 1]]


@exact_and_probed
@pytest.mark.parametrize("exponent", [-700, -400, 400])
def test_labels_are_scale_invariant(exponent, n_probe):
    X, centers, scale = make_blobs(300, 14), make_blobs(100, 14, seed=1), 2.0**exponent
    labels, distances = assign(X, centers, n_nearest=4, n_probe=n_probe)
    scaled = assign(X * scale, centers * scale, n_nearest=4, n_probe=n_probe)
    assert_array_equal(scaled[0], labels)
    assert_allclose(scaled[1], distances * scale * scale, rtol=1e-12)


def test_overflow_raises_only_for_requested_distances():
    centers = make_column([1e200, 2.0, 1.0])
    assert assign([[0.0]], centers, n_nearest=2)[0].tolist() == [[2, 1]]
    with pytest.raises(ValueError, match="overflow"):
        assign([[0.0]], centers, n_nearest=3)


@parametrize_dense_and_sparse
@pytest.mark.parametrize("seed", range(48))
def test_probed_distances_are_exact_and_monotonic_in_n_probe(seed, form):
    X, centers, n_nearest = make_problem(seed)
    X = X[: MAX_PROBED_PRODUCTS // centers.size]
    expected, partition_count = (
        compute_squared_distances(X, centers),
        min(int(2 * len(centers) ** 0.5), len(centers)),
    )
    nearest = np.inf
    for n_probe in sorted({1, min(3, partition_count), partition_count - 1, partition_count}):
        assert_well_formed(*assign(form(X), centers, n_nearest=n_nearest, n_probe=n_probe), expected)
        labels, distances = assign(form(X), centers, n_probe=n_probe)
        assert_well_formed(labels[:, None], distances[:, None], expected)
        assert (distances <= nearest).all()
        nearest = distances
    assert_array_equal(labels, assign(form(X), centers)[0])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_recall_is_high_with_few_probes(metric):
    X, centers = np.split(make_blobs(5000, 6, spread=1.0), [3000])
    exact = assign(X, centers, n_nearest=3, metric=metric)[0]
    recalls = [
        (assign(X, centers, n_nearest=3, n_probe=p, metric=metric)[0] == exact).mean() for p in (1, 12)
    ]
    assert recalls[0] < 0.9 and recalls[1] > 0.99


def test_single_probe_finds_query_equal_to_center():
    centers = make_blobs(3000, 70)
    assert_array_equal(assign(centers, centers, n_probe=1)[0], np.arange(3000))


def test_too_few_probed_centers_fall_back_to_full_scan():
    X, centers = make_blobs(100), make_blobs(64, seed=1)
    assert_nearest(X, centers, 60, n_probe=1)


@exact_and_probed
def test_result_is_independent_of_threads_weights_and_other_rows(n_probe):
    X, centers = np.split(make_blobs(12_000, 24, spread=1.0).astype(np.float32), [10_000])
    options = {"n_nearest": 4, "n_probe": n_probe}
    expected = assign(X, centers, n_threads=1, **options)
    for extra_options in ({"n_threads": 2}, {"n_threads": 5}, {"sample_weight": np.arange(len(X))}):
        assert_array_equal(assign(X, centers, **options, **extra_options), expected)
    assert_array_equal(assign(X[5:8], centers, **options), [part[5:8] for part in expected])
    assert_array_equal(
        assign(sparse.csr_array(as_float64(X[:300])), centers, **options)[0], expected[0][:300]
    )


@parametrize_dense_and_sparse
@exact_and_probed
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf])
def test_error_reports_non_finite_element(value, metric, n_probe, form):
    X = make_blobs(400, 20)
    X[333, 4] = value
    with pytest.raises(ValueError, match="at row 333, column 4"):
        assign(form(X), make_blobs(100, 20, seed=1), n_nearest=3, n_probe=n_probe, metric=metric)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_nearest": 4}, "n_nearest=4 should be at most the number of centers, 3"),
        ({"n_nearest": 2**62, "n_probe": 1}, "at most the number of centers"),
        ({"n_nearest": 0}, "n_nearest must be an integer of at least 1"),
        ({"n_nearest": 1.5}, "n_nearest must be an integer"),
        ({"n_probe": -1}, "n_probe must be an integer of at least 1"),
        ({"n_probe": "all"}, "n_probe must be an integer"),
        ({"n_nearest": 2, "size_max": 9}, "n_nearest cannot be combined with size_min or size_max"),
        ({"n_probe": 2, "size_min": 1}, "n_probe cannot be combined with size_min or size_max"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        assign(make_blobs(10), make_blobs(3), **options)
