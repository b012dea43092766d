"""Reference computations in float64, independent of every benchmarked library."""

import tempfile
import zlib
from pathlib import Path

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

BLOCK_ELEMENTS = 1 << 17  # sized so that temporary arrays fit in the CPU cache
QUERY_COUNT = 1000
NEIGHBOR_COUNT = 10
TARGET_RECALL = 0.9
SAMPLE_ROWS_PER_CENTER = 50
CANDIDATES_PER_CENTER = 4


def to_dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X)


def sample_rows(X, row_count):
    """Returns `row_count` random rows, identical in every process. Integer rows become floats."""
    rows = to_dense(X[np.random.default_rng(0).choice(X.shape[0], row_count, replace=False)])
    return np.ascontiguousarray(rows, np.result_type(rows.dtype, np.float32))


def _iterate_blocks(X, width):
    step = 4096 if sparse.issparse(X) else max(256, BLOCK_ELEMENTS // width)
    for start in range(0, X.shape[0], step):
        rows = slice(start, start + step)
        yield rows, X[rows].astype(np.float64)


def assign_labels(X, centers):
    centers = np.asarray(centers, np.float64)
    half_norms = 0.5 * (centers**2).sum(axis=1)
    transposed_centers = np.ascontiguousarray(centers.T)
    labels = np.empty(X.shape[0], np.intp)
    # Use one thread: idle BLAS threads keep spinning and would slow the next timed call.
    with threadpool_limits(1, "blas"):
        for rows, block in _iterate_blocks(X, max(centers.shape)):
            scores = block @ transposed_centers
            scores -= half_norms
            labels[rows] = scores.argmax(axis=1)
    return labels


def find_nearest_centers(X, centers, n_nearest):
    """Returns each row's `n_nearest` center indices by distance. Allocates an (n_rows, k) matrix."""
    centers = np.asarray(centers, np.float64)
    with threadpool_limits(1, "blas"):
        scores = (centers**2).sum(axis=1) - 2 * X.astype(np.float64) @ centers.T
    return np.argsort(scores, axis=1, kind="stable")[:, :n_nearest]


def compute_inertia(X, centers, labels=None):
    """Returns the inertia of all rows. Uses `labels` if given, so that wrong labels increase it."""
    centers = np.asarray(centers, np.float64)
    labels = assign_labels(X, centers) if labels is None else np.asarray(labels).ravel()
    norms = (centers**2).sum(axis=1)
    total = 0.0
    for rows, block in _iterate_blocks(X, X.shape[1]):
        if sparse.issparse(block):
            center_values = centers[np.repeat(labels[rows], np.diff(block.indptr)), block.indices]
            total += norms[labels[rows]].sum() + (block.data * (block.data - 2 * center_values)).sum()
        else:
            block -= centers[labels[rows]]
            total += np.einsum("ij,ij->", block, block)
    return float(total)


def compute_rows_scanned(X, centers, labels):
    """Returns the mean number of rows that an inverted-file query scans to reach `TARGET_RECALL`.

    Lists are probed in order of center distance. The queries are rows of `X`, each excluded from its own
    neighbors. The result is interpolated between probe counts.
    """
    X = np.asarray(X, np.float64)
    centers = np.asarray(centers, np.float64)
    labels = np.ravel(labels)
    queries = np.random.default_rng(0).choice(len(X), QUERY_COUNT, replace=False)
    with threadpool_limits(1, "blas"):
        row_scores, center_scores = ((Y**2).sum(axis=1) - 2 * X[queries] @ Y.T for Y in (X, centers))
    row_scores[np.arange(QUERY_COUNT), queries] = np.inf
    neighbors = np.argpartition(row_scores, NEIGHBOR_COUNT, axis=1)[:, :NEIGHBOR_COUNT]
    probe_order = np.argsort(center_scores, axis=1)
    neighbor_probe_ranks = np.take_along_axis(np.argsort(probe_order, axis=1), labels[neighbors], axis=1)
    recalls = (
        np.bincount(neighbor_probe_ranks.ravel(), minlength=len(centers)).cumsum() / neighbor_probe_ranks.size
    )
    scanned = np.bincount(labels, minlength=len(centers))[probe_order].mean(axis=0).cumsum()
    return float(np.interp(TARGET_RECALL, recalls, scanned))


def train_centers(X, k):
    """Returns `k` centers that are means, as in a fitted model, from one Lloyd iteration on a sample.

    The workers of a run share the result through their temporary directory.
    """
    initial_centers = _sample_distinct_rows(X, k)
    path = Path(tempfile.gettempdir(), f"centers-{X.shape[0]}-{k}-{zlib.crc32(initial_centers):08x}.npy")
    if not path.exists():
        np.save(
            path, _update_centers(X[:: max(1, X.shape[0] // (SAMPLE_ROWS_PER_CENTER * k))], initial_centers)
        )
    return np.load(path)


def _sample_distinct_rows(X, row_count):
    """Returns `row_count` random rows, with duplicates only if the candidates have too few distinct rows."""
    candidates = sample_rows(X, min(X.shape[0], CANDIDATES_PER_CENTER * row_count))
    distinct_indices = list({row.tobytes(): index for index, row in enumerate(candidates)}.values())
    return candidates[np.resize(distinct_indices, row_count)]


def _update_centers(X, centers):
    labels = assign_labels(X, centers)
    coordinates = labels, np.arange(len(labels))
    membership = sparse.csr_array((np.ones(len(labels)), coordinates), (len(centers), len(labels)))
    # Count each center as a member, so that no cluster is empty.
    means = (to_dense(membership @ X) + centers) / (membership.sum(axis=1) + 1)[:, None]
    return means.astype(centers.dtype)
