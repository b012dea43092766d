"""Builds the `CallContext` record, which is the first argument of the core's functions."""

import mmap
from typing import Any

import numpy as np

from .. import _params
from .._arguments import CallContext, Rows, SparseRows
from .._chunks import Chunks
from .._progress import Reporter
from .matrix import Data, to_contiguous
from .vectors import read_weights


def build_call(
    data: Data,
    sample_weight: Any = None,
    metric: str = "euclidean",
    n_threads: int | None = None,
    seed: int = 0,
    reporter: Reporter | None = None,
) -> CallContext:
    """Validates `sample_weight`, `metric` and `n_threads`, and combines them with `data`."""
    X = data.matrix
    weights = read_weights(sample_weight, X.shape[0])
    metric = _params.check_str("metric", metric)
    n_threads = _params.check_n_threads(n_threads)
    return CallContext(
        to_rows(X), data.columns, weights, metric, seed, is_memory_mapped(X), n_threads, reporter
    )


def to_rows(matrix: Any) -> Rows:
    """Returns a `Data.matrix` in the core's form, in which a CSR matrix is a record of its arrays."""
    if isinstance(matrix, np.ndarray | Chunks):
        return matrix
    index_dtype = np.int32 if matrix.indptr.dtype == matrix.indices.dtype == np.int32 else np.int64
    return SparseRows(
        to_contiguous(matrix.indptr, index_dtype),
        to_contiguous(matrix.indices, index_dtype),
        to_contiguous(matrix.data, matrix.dtype.newbyteorder("=")),
        matrix.shape[1],
    )


def is_memory_mapped(matrix: Any) -> bool:
    """Returns whether `matrix` is a view of a memory-mapped file, or has a chunk that is."""
    if isinstance(matrix, Chunks):
        return any(map(is_memory_mapped, matrix.parts))
    base = matrix
    while isinstance(base, np.ndarray):
        base = base.base
    return isinstance(base.obj if isinstance(base, memoryview) else base, mmap.mmap)
