"""Scores of a clustering that need no true labels. They accept the same inputs as the estimators."""

from typing import Any

from . import _input, _params
from . import _nucleate_core as core
from ._arguments import Array
from ._params import Metric, RandomState

__all__ = ["calinski_harabasz_score", "davies_bouldin_score", "silhouette_samples", "silhouette_score"]


def silhouette_samples(
    X: Any, labels: Any, *, metric: Metric = "euclidean", n_threads: int | None = None
) -> Array:
    """Returns how much nearer each row is to its own cluster than to the nearest other, from -1 to 1.

    The result is exact, and takes O(n_samples²) time and O(n_samples) memory.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
        The rows that were clustered.
    labels : array of shape (n_samples,)
        The cluster of each row, as a number or a name. There must be from 2 to n_samples - 1 clusters.
    metric : "euclidean" or "cosine"
        The distance between two rows. With "cosine" it is one minus their cosine similarity.
    n_threads
        As in `KMeans`.

    Returns
    -------
    silhouettes : ndarray of shape (n_samples,)

    Examples
    --------
    >>> nucleate.metrics.silhouette_samples([[0], [2], [10], [12]], [0, 0, 1, 1]).round(2).tolist()
    [0.82, 0.78, 0.78, 0.82]
    """
    return _compute_silhouettes(_input.read_data(X), labels, metric, n_threads)


def _compute_silhouettes(data: _input.Data, labels: Any, metric: Metric, n_threads: int | None) -> Array:
    call = _input.build_call(data, None, metric, n_threads)
    return core.compute_silhouettes(call, _input.read_labels(labels, data.n_rows))


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: Metric = "euclidean",
    sample_size: int | None = None,
    random_state: RandomState = None,
    n_threads: int | None = None,
) -> float:
    """Returns the mean of the rows' silhouettes, from -1 to 1. Higher is better.

    Parameters
    ----------
    X, labels, metric, n_threads
        As in `silhouette_samples`.
    sample_size : int or None
        Estimates the score from this many random rows, plus up to ten of each cluster that they miss. None
        uses all rows.
    random_state : int, RandomState, Generator or None
        The seed of that sample.

    Examples
    --------
    >>> round(nucleate.metrics.silhouette_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 2)
    0.8
    """
    data = _input.read_data(X)
    if sample_size is not None and _params.check_int("sample_size", sample_size) < data.n_rows:
        call = _input.build_call(data, None, metric, n_threads)
        codes = _input.read_labels(labels, data.n_rows)
        return core.sample_silhouettes(call, codes, sample_size, _params.derive_seed(random_state))["score"]
    return float(_compute_silhouettes(data, labels, metric, n_threads).mean())


def _compute_score(name: str, X: Any, labels: Any, n_threads: int | None) -> float:
    data = _input.read_data(X)
    call = _input.build_call(data, n_threads=n_threads)
    return core.compute_score(call, _input.read_labels(labels, data.n_rows), name)


def calinski_harabasz_score(X: Any, labels: Any, *, n_threads: int | None = None) -> float:
    """Returns the ratio of between-cluster variance to within-cluster variance. Higher is better.

    Parameters
    ----------
    X, labels, n_threads
        As in `silhouette_samples`.

    Examples
    --------
    >>> round(nucleate.metrics.calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 2)
    50.0
    """
    return _compute_score("calinski_harabasz", X, labels, n_threads)


def davies_bouldin_score(X: Any, labels: Any, *, n_threads: int | None = None) -> float:
    """Returns the mean similarity of each cluster to its most similar cluster. Lower is better.

    The similarity of two clusters is the sum of their mean radii divided by the distance between their
    centers.

    Parameters
    ----------
    X, labels, n_threads
        As in `silhouette_samples`.

    Examples
    --------
    >>> round(nucleate.metrics.davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 2)
    0.2
    """
    return _compute_score("davies_bouldin", X, labels, n_threads)
