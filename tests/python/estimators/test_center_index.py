"""Tests `CenterIndex`, and `assign` on the few rows for which it scores the centers in place."""

import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nucleate import CenterIndex, assign

STORED_PICKLE = Path(__file__).parents[2] / "stored" / "center-index-0.3.pickle"
FLOAT_DTYPES = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ">f4"]
INTEGER_DTYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", bool]

parametrize_metric = pytest.mark.parametrize("metric", ["euclidean", "cosine"])
parametrize_container = pytest.mark.parametrize(
    "container", [np.asarray, sparse.csr_array], ids=["dense", "csr"]
)
# One row at a time, a partial strip, and more than a tile.
parametrize_row_count = pytest.mark.parametrize("row_count", [1, 3, 9, 66])


def search_index(X, centers, n_nearest, metric="euclidean"):
    return CenterIndex(centers, metric=metric).search(X, n_nearest)


def search_once(X, centers, n_nearest, metric="euclidean"):
    return assign(X, centers, n_nearest=n_nearest, metric=metric)


parametrize_search = pytest.mark.parametrize("search", [search_index, search_once])


def generate_rows(row_count, column_count, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, column_count))


def compute_expected_distances(X, centers, metric="euclidean"):
    X, centers = X.astype(np.float64), centers.astype(np.float64)
    if metric == "cosine":
        X, centers = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (X, centers))
    return np.stack([((row - centers) ** 2).sum(axis=1) for row in X])


def assert_matches_oracle(result, expected, atol=0.0):
    """Asserts that `result` holds the smallest of the `expected` distances, with ties in index order."""
    labels, distances = result
    assert (labels.dtype, distances.dtype) == (np.int32, np.float64)
    assert_allclose(distances, np.take_along_axis(expected, labels, axis=1), rtol=1e-12, atol=atol)
    assert_allclose(distances, np.sort(expected, axis=1)[:, : labels.shape[1]], rtol=1e-12, atol=atol)
    assert ((np.diff(distances) > 0) | (np.diff(distances) == 0) & (np.diff(labels) > 0)).all()


def assert_same_result(result, expected):
    assert_array_equal(result[0], expected[0])
    assert_allclose(result[1], expected[1], rtol=1e-12)


def generate_problem(seed):
    """Returns random `(X, centers, n_nearest)`. `seed % 7` selects a source of scoring error."""
    rng = np.random.default_rng(seed)
    row_count = rng.choice([1, 1, 2, 4, 8, 18, 67])
    column_count = rng.choice([1, 3, 12, 33, 64, 130, 260])
    k = rng.choice([1, 2, 7, 17, 65, 255, 600])
    means = rng.normal(0, rng.choice([0, 3, 1e4]), (rng.integers(1, 9), column_count))
    points = rng.choice(means, row_count + k) + rng.normal(size=(row_count + k, column_count))
    X, centers = points[:row_count], points[row_count:]
    match seed % 7:
        case 1:
            points += rng.choice([1e4, 1e9])
        case 2:
            points[rng.integers(len(points), size=3)] *= rng.choice([1e-25, 1e6, 1e25])
        case 3:
            centers[:] = centers[rng.integers(1 + k // rng.choice([2, 50]), size=k) % k]
        case 4:
            X[:] = rng.choice(centers, row_count) + rng.choice([0, 1e-6]) * X
        case 5:
            points[:, 1:] *= rng.random(points[:, 1:].shape) < 0.2
        case 6:
            X *= rng.choice([1e-9, 1e3, 1e18])
    row_dtype, center_dtype = rng.choice([np.float32, np.float64], 2)
    return X.astype(row_dtype), centers.astype(center_dtype), min(k, rng.choice([1, 1, 2, 8, 40, 600]))


@parametrize_search
@parametrize_container
@pytest.mark.parametrize("seed", range(98))
def test_euclidean_search_matches_oracle(seed, container, search):
    X, centers, n_nearest = generate_problem(seed)
    result = search(container(X), centers, n_nearest)
    assert result[0].shape == result[1].shape == (len(X), n_nearest)
    assert_matches_oracle(result, compute_expected_distances(X, centers))


@parametrize_search
@parametrize_container
@pytest.mark.parametrize("seed", range(100, 135))
def test_cosine_search_matches_oracle(seed, container, search):
    X, centers, n_nearest = generate_problem(seed)
    result = search(container(X), centers, n_nearest, "cosine")
    assert_matches_oracle(result, compute_expected_distances(X, centers, "cosine"), atol=1e-14)


@parametrize_search
@parametrize_container
@parametrize_row_count
@pytest.mark.parametrize("column_count", [2, 20])
def test_ties_go_to_the_lower_index(column_count, row_count, container, search):
    points = generate_rows(row_count + 150, column_count).round().astype(np.float32)
    X, centers = points[:row_count], np.tile(points[row_count:], (2, 1))
    expected = np.argsort(compute_expected_distances(X, centers), kind="stable")
    for n_nearest in (1, 9):
        assert_array_equal(search(container(X), centers, n_nearest)[0], expected[:, :n_nearest])


@parametrize_search
@parametrize_container
@pytest.mark.parametrize("row_count", [1, 9])
@pytest.mark.parametrize(
    ("dtype", "exponent"),
    [("f4", -140), ("f4", -100), ("f4", 120), ("f8", -1060), ("f8", -530), ("f8", -300), ("f8", 490)],
)
def test_labels_are_independent_of_scale(dtype, exponent, row_count, container, search):
    points = (8 * generate_rows(row_count + 70, 16)).round()
    expected = compute_expected_distances(points[:row_count], points[row_count:])
    scaled = np.ldexp(points, exponent).astype(dtype)
    labels, distances = search(container(scaled[:row_count]), scaled[row_count:], 3)
    assert_array_equal(labels, np.argsort(expected, kind="stable")[:, :3])
    assert_allclose(distances, np.ldexp(np.sort(expected)[:, :3], 2 * exponent), rtol=1e-12)


@parametrize_search
def test_overflow_is_an_error_only_for_a_returned_center(search):
    centers = [[1e200], [1.0]]
    assert search([[0.0]], centers, 1)[0].tolist() == [[1]]
    with pytest.raises(ValueError, match="overflow"):
        search([[0.0]], centers, 2)


@parametrize_search
@parametrize_container
@parametrize_row_count
def test_zero_row_ties_with_every_center_under_cosine(row_count, container, search):
    centers = generate_rows(100, 20)
    centers = (centers / np.linalg.norm(centers, axis=1, keepdims=True)).astype(np.float32)
    for n_nearest in (1, 3):
        labels, distances = search(container(np.zeros((row_count, 20))), centers, n_nearest, "cosine")
        assert_array_equal(labels, [range(n_nearest)] * row_count)
        assert_allclose(distances, 1, rtol=1e-6)


@parametrize_metric
@pytest.mark.parametrize("dtype", FLOAT_DTYPES + INTEGER_DTYPES)
def test_every_dtype_matches_oracle(dtype, metric):
    points = np.random.default_rng(0).integers(0, 4, (80, 24)).astype(dtype)
    X, centers = points[:3], points[3:]
    expected = compute_expected_distances(X, centers, metric)
    for index in (CenterIndex(centers, metric=metric), CenterIndex(centers.astype("f4"), metric=metric)):
        for rows in (X, np.asfortranarray(X), X.astype("f4")):
            assert_matches_oracle(index.search(rows, 4), expected, atol=1e-14)


@parametrize_metric
@parametrize_container
@pytest.mark.parametrize("n_probe", [None, 1, 3, 1000])
def test_result_equals_assign_for_any_batch(n_probe, container, metric):
    X, centers = container(generate_rows(2100, 14, seed=1)), generate_rows(200, 14)
    index = CenterIndex(centers, metric=metric)
    labels, distances = assign(X, centers, n_nearest=2, n_probe=n_probe, metric=metric)
    for rows in (slice(1), slice(5, 8), slice(100), slice(None)):
        assert_same_result(index.search(X[rows], 2, n_probe), (labels[rows], distances[rows]))


@pytest.mark.parametrize("n_probe", [None, 2])
def test_threads_share_an_index(n_probe):
    X, centers = generate_rows(200, 32, seed=1), generate_rows(300, 32).astype(np.float32)
    index = CenterIndex(centers)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda row: index.search(row[None], 3, n_probe), X)
    result = tuple(map(np.concatenate, zip(*results, strict=True)))
    assert_same_result(result, assign(X, centers, n_nearest=3, n_probe=n_probe))


def test_search_of_one_row_releases_the_gil():
    index, row = CenterIndex(generate_rows(4096, 64)), generate_rows(1, 64)
    may_run, has_run = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: may_run.wait() and has_run.set())
    switch_interval = sys.getswitchinterval()
    # With this interval, the other thread runs only if a search releases the GIL.
    sys.setswitchinterval(1000)
    try:
        thread.start()
        may_run.set()
        was_released = any(index.search(row) and has_run.is_set() for _ in range(20_000))
    finally:
        sys.setswitchinterval(switch_interval)
    thread.join()
    assert was_released


def test_index_is_immutable():
    centers = np.array([[0.0], [9.0]])
    index = CenterIndex(centers)
    centers[0] = 100
    assert index.search([[1.0]])[0].tolist() == [[0]]
    with pytest.raises(ValueError, match="read-only"):
        index.centers[0] = 100
    for name in ("centers", "metric", "n_threads"):
        with pytest.raises(AttributeError):
            setattr(index, name, None)


@parametrize_metric
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copy_gives_the_same_result(duplicate, metric):
    X = generate_rows(5, 16, seed=1)
    index = CenterIndex(generate_rows(90, 16).astype(np.float32), metric=metric, n_threads=1)
    restored = duplicate(index)
    assert (restored.metric, restored.n_threads, restored.centers.dtype) == (metric, 1, np.float32)
    for n_probe in (None, 2):
        assert_array_equal(restored.search(X, 3, n_probe), index.search(X, 3, n_probe))


def test_stored_pickle_opens():
    index = pickle.loads(STORED_PICKLE.read_bytes())
    assert (index.metric, index.n_threads) == ("cosine", 2)
    assert_array_equal(index.centers, [[3, 0], [0, 2], [-1, 0]])
    assert_same_result(index.search([[0.0, 7.0]], 2), ([[1, 0]], [[0, 2]]))
    with pytest.raises(ValueError, match="feature names"):
        index.search(pd.DataFrame({"b": [0.0], "a": [7.0]}))


def test_newer_pickle_format_is_rejected():
    state = CenterIndex([[0.0]]).__getstate__()
    state["_nucleate_format"] += 1
    with pytest.raises(pickle.UnpicklingError, match="Upgrade nucleate"):
        CenterIndex.__new__(CenterIndex).__setstate__(state)


@parametrize_search
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n_nearest", [1, 2])
@pytest.mark.parametrize(
    ("metric", "value", "message"),
    [
        ("euclidean", np.nan, "Center 40 contains NaN or infinity"),
        ("euclidean", np.inf, "Center 40 contains NaN or infinity"),
        ("cosine", np.nan, "Center 40 contains NaN or infinity"),
        ("cosine", -np.inf, "Center 40 contains NaN or infinity"),
        ("cosine", 0, "Center 40 is all zeros"),
    ],
)
def test_invalid_center_is_named(metric, value, message, n_nearest, dtype, search):
    centers = generate_rows(50, 16).astype(dtype)
    centers[40] = value
    with pytest.raises(ValueError, match=message):
        search(centers[:1], centers, n_nearest, metric)


@parametrize_search
@parametrize_metric
@parametrize_container
@parametrize_row_count
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_row_is_named(value, row_count, container, metric, search):
    X = generate_rows(row_count, 16).astype(np.float32)
    X[-1, 5] = value
    with pytest.raises(ValueError, match=rf"row {row_count - 1}, column 5"):
        search(container(X), generate_rows(50, 16), 1, metric)


@pytest.mark.parametrize(
    ("X", "arguments", "message"),
    [
        (np.zeros((1, 3)), {}, "X has 3 features, but the centers have 2"),
        (np.zeros(2), {}, "2D|2-D|two-dimensional"),
        (np.zeros((1, 2)), {"n_nearest": 0}, "n_nearest must be"),
        (np.zeros((1, 2)), {"n_nearest": 1.5}, "n_nearest must be"),
        (np.zeros((1, 2)), {"n_nearest": 3}, "n_nearest=3 should be at most"),
        (np.zeros((1, 2)), {"n_nearest": 2**63}, "n_nearest must be"),
        (np.zeros((1, 2)), {"n_probe": 0}, "n_probe must be"),
        (np.zeros((1, 2)), {"n_probe": -1}, "n_probe must be"),
        (np.zeros((0, 2)), {}, "0 sample"),
        (np.ma.masked_equal([[0.0, 1.0]], 1), {}, "masked|NaN"),
    ],
)
def test_invalid_search_argument_is_named(X, arguments, message):
    with pytest.raises(ValueError, match=message):
        CenterIndex(np.eye(2)).search(X, **arguments)


@pytest.mark.parametrize(("name", "value"), [("metric", "manhattan"), ("n_threads", 0)])
def test_invalid_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        CenterIndex(np.eye(2), **{name: value})
