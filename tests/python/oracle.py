"""Naive float64 reference implementations, assertions and small datasets for the tests."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial import distance

from nucleate import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans

UNCONSTRAINED_ESTIMATORS = [KMeans, MiniBatchKMeans, BisectingKMeans]
parametrize_estimator = pytest.mark.parametrize("Estimator", [*UNCONSTRAINED_ESTIMATORS, BalancedKMeans])
# For properties that size limits violate, such as a rare group getting its own cluster.
parametrize_unconstrained_estimator = pytest.mark.parametrize("Estimator", UNCONSTRAINED_ESTIMATORS)
parametrize_effort = pytest.mark.parametrize("effort", ["plain", "auto", "thorough", "fast"])
parametrize_dense_and_sparse = pytest.mark.parametrize(
    "form", [np.asarray, sparse.csr_array], ids=["dense", "csr"]
)


def make_column(values, dtype=np.float64):
    return np.array(values, dtype=dtype).reshape(-1, 1)


def make_blobs(n=600, d=5, k=6, spread=4.0, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(0, spread, (k, d))[rng.integers(k, size=n)] + rng.normal(size=(n, d))


def as_float64(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)


def normalize_rows(X):
    X = as_float64(X)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def compute_squared_distances(X, centers):
    return distance.cdist(as_float64(X), as_float64(centers), "sqeuclidean")


def get_sorted_centers(model):
    return np.sort(model.cluster_centers_.ravel())


def assert_same_partition(labels, expected):
    labels, expected = np.asarray(labels).tolist(), np.asarray(expected).tolist()
    assert len(set(zip(labels, expected, strict=True))) == len(set(labels)) == len(set(expected))


def assert_consistent_model(model, X, weights=1.0):
    """Asserts that the labels, cluster sizes and inertia are consistent with `cluster_centers_`."""
    distances, k = compute_squared_distances(X, model.cluster_centers_), model.n_clusters
    assigned_distances = distances[np.arange(len(distances)), model.labels_]
    if not isinstance(model, BisectingKMeans) or model.refine:
        assert (assigned_distances <= distances.min(axis=1) * (1 + 1e-12)).all()
    assert_array_equal(model.labels_, model.predict(X))
    assert_array_equal(model.cluster_sizes_, np.bincount(model.labels_, minlength=k))
    assert_allclose(
        model.cluster_inertia_, np.bincount(model.labels_, assigned_distances * weights, k), rtol=1e-10
    )
    assert_allclose(model.inertia_, (assigned_distances * weights).sum(), rtol=1e-10)


def assert_consistent_model_at_any_scale(model, X, weights):
    """Like `assert_one_model`, with tolerances for unit-vector rounding and for underflow in products."""
    rows, centers, labels, k = as_float64(X), model.cluster_centers_, model.labels_, model.n_clusters
    tolerance, underflow = 0, len(rows) * np.finfo(float).smallest_subnormal
    if model.metric == "cosine":
        rows, tolerance = normalize_rows(rows), 8 * float(np.finfo(centers.dtype).eps)
        assert_allclose(np.linalg.norm(as_float64(centers), axis=1), 1, rtol=tolerance)
    distances = np.sqrt(compute_squared_distances(rows, centers))
    assigned_distances = distances[np.arange(len(rows)), labels]
    if not isinstance(model, BisectingKMeans) or model.refine:
        assert (assigned_distances <= distances.min(axis=1) * (1 + 1e-12) + tolerance).all()
    assert_array_equal(labels, model.predict(X))
    assert_array_equal(model.cluster_sizes_, np.bincount(labels, minlength=k))
    lower_bound, upper_bound = (
        np.bincount(labels, (assigned_distances + error).clip(0) ** 2 * weights, k)
        for error in (-tolerance, tolerance)
    )
    assert (model.cluster_inertia_ >= lower_bound * (1 - 1e-10) - underflow).all()
    assert (model.cluster_inertia_ <= upper_bound * (1 + 1e-10) + underflow).all()
    assert_allclose(model.inertia_, model.cluster_inertia_.sum(), rtol=1e-10, atol=underflow)


def compute_weighted_mean(rows, weights):
    """Returns the mean, computed relative to the maximum-weight row to avoid cancellation and overflow."""
    anchor, relative_weights = rows[weights.argmax()], weights / weights.max()
    return anchor + relative_weights @ (rows - anchor) / relative_weights.sum()


def assert_centers_are_means(model, X, weights):
    cosine = model.metric == "cosine"
    rows = normalize_rows(X) if cosine else as_float64(X)
    for label in np.unique(model.labels_[weights > 0]):
        members, center = (model.labels_ == label) & (weights > 0), model.cluster_centers_[label]
        mean = compute_weighted_mean(rows[members], weights[members])
        radius = np.linalg.norm(rows[members] - mean, axis=1).max()
        ulp = np.finfo(center.dtype).eps if cosine else np.spacing(np.abs(center))
        expected_length = np.linalg.norm(mean) if cosine else 1
        excess = np.abs(as_float64(center) * expected_length - mean) - (1e-8 * radius + 4 * as_float64(ulp))
        assert excess.max() <= 0, f"center {label}: expected the mean {mean}, got {center}"


def make_documents(n=900, words=3000, topics=4, seed=0):
    """Returns a low-density CSR matrix of word counts, and each row's topic."""
    rng = np.random.default_rng(seed)
    topic = rng.integers(topics, size=n)
    topic_words = topic[:, None] * 40 + rng.integers(40, size=(n, 20))
    columns = np.hstack([topic_words, rng.integers(words, size=(n, 10))]).ravel()
    counts = sparse.coo_array((np.ones(len(columns)), (np.repeat(np.arange(n), 30), columns)), (n, words))
    return counts.tocsr(), topic


def make_stop_callback(call_number):
    """Returns a callback that stops the fit on its `call_number`-th invocation."""
    calls = iter(range(1, call_number + 1))
    return lambda _: next(calls) == call_number


# scikit-learn expects its own k-means to fail these two checks, for the same reason.
EXPECTED_FAILED_CHECKS = {
    f"check_sample_weight_equivalence_on_{form}_data": "shuffling the rows changes the initial centers"
    for form in ("dense", "sparse")
}
