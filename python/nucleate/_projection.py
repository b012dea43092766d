"""Maps rows and centers to the plane, for `plot.clusters`."""

import numpy as np

from ._arguments import Array


def normalize_rows(rows: Array) -> Array:
    """Returns `rows` scaled to unit length. Rows of zeros are unchanged."""
    from sklearn.preprocessing import normalize

    # Dividing by the largest element first keeps the squares from overflowing or underflowing.
    magnitudes = np.abs(rows).max(axis=1, keepdims=True)
    return np.asarray(normalize(rows / np.where(magnitudes > 0, magnitudes, 1), copy=False))


def shrink_centers(centers: Array, points: Array, labels: Array) -> Array:
    """Scales each unit center by the mean cosine similarity of its `points`.

    In many dimensions, rows are at large angles to their center, so a unit center projects far outside them.
    """
    labels = labels.astype(np.intp)
    cosines = np.einsum("ij,ij->i", points, centers[labels])
    sums = np.bincount(labels, cosines, len(centers))
    counts = np.bincount(labels, points.any(axis=1), len(centers))
    lengths = np.where(counts > 0, sums / np.maximum(counts, 1), 1)
    return np.asarray(centers * lengths[:, None])


def project_on_components(points: Array, centers: Array) -> tuple[Array, Array, Array]:
    """Returns `points` and `centers` on the first two principal components, and their variance fractions.

    `points` is centered in place.
    """
    mean = points.mean(axis=0)
    points -= mean
    sum_of_squares = np.vdot(points, points)
    if not sum_of_squares:
        return points[:, :2], (centers - mean)[:, :2], np.zeros(2)

    from sklearn.utils.extmath import randomized_svd

    _, singular_values, components = randomized_svd(points, 2, random_state=0)
    return points @ components.T, (centers - mean) @ components.T, singular_values**2 / sum_of_squares
