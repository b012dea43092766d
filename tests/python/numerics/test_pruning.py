"""Tests that distance bounds do not change the labels of Lloyd's algorithm."""

import numpy as np
import pytest

from nucleate import KMeans
from oracle import assert_consistent_model, compute_squared_distances, make_blobs, normalize_rows


def add_outlier(X):
    X[7, 3] = 1e25
    return X


TRANSFORMS = {
    "float32": lambda X: X.astype("f4"),
    "float16": lambda X: X.astype("f2"),
    "fortran": np.asfortranarray,
    "offset": lambda X: X + 1e5,
    "tiny": lambda X: X * 1e-100,
    "ties": lambda X: (X.round() % 4).astype("u1"),
    "duplicates": lambda X: X[np.arange(len(X)) % 700],
    "uneven_norms": lambda X: X * np.geomspace(1e-3, 1e3, len(X))[:, None],
    "dominant_column": lambda X: X * np.r_[1e4, np.ones(X.shape[1] - 1)],
    "outlier": add_outlier,
}


def fit_from_first_rows(X, k, max_iter, **params):
    return KMeans(k, init=X[:k], effort="plain", max_iter=max_iter, tol=0, **params).fit(X)


# The first two shapes keep one lower bound for each row, and the others one for each row and center.
@pytest.mark.parametrize("dim, k", [(5, 60), (70, 30), (515, 3), (515, 40), (203, 200)])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_labels_are_nearest_centers_after_pruned_passes(transform, dim, k):
    X = TRANSFORMS[transform](make_blobs(2100, dim, 30, spread=0.3))
    assert_consistent_model(fit_from_first_rows(X, k, max_iter=12), X)


def test_cosine_labels_are_nearest_directions_with_zero_rows():
    X = make_blobs(2100, 520, 30, spread=0.3)
    X[100::50] = 0
    model = fit_from_first_rows(X, 20, max_iter=7, metric="cosine")
    is_zero = ~X.any(axis=1)
    distances = compute_squared_distances(normalize_rows(X[~is_zero]), model.cluster_centers_)
    assert (model.labels_[~is_zero] == distances.argmin(axis=1)).all()
    assert (model.labels_[is_zero] == 0).all()
