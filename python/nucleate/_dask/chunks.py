"""The task functions that run on one chunk."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _input
from .. import _nucleate_core as core
from .._arguments import Array, CallContext, Columns
from . import cache
from .arrays import WeightedChunk, convert_partition, count_rows

# The default cache size of a worker, as a fraction of its memory limit. Dask starts to spill at 0.6, and
# cannot spill a cached chunk.
_CACHE_MEMORY_FRACTION = 0.25
# The default cache size of a process without a memory limit.
_DEFAULT_CACHE_BYTES = 10**9

# `core.predict` or `core.transform`.
RowFunction = Callable[[CallContext, Array], Array]


@dataclass(frozen=True)
class ChunkInfo:
    """`first_row` is the chunk's offset in X, or NaN if unknown. `row_count` is None in the first pass."""

    index: int
    first_row: float
    row_count: int | None


@dataclass(frozen=True)
class CacheSettings:
    """The fit that may cache its chunks. `max_bytes` is None for the default of the process."""

    fit_id: str
    max_bytes: int | None


@dataclass(frozen=True)
class ChunkProcessor:
    """The task functions, with the settings that all chunks share."""

    columns: Columns
    metric: str
    n_threads: int

    def build_call(self, chunk: Any) -> CallContext:
        rows, weights = chunk if isinstance(chunk, WeightedChunk) else (chunk, None)
        data = _input.Data(_input.read_matrix(rows, min_rows=0), self.columns)
        return _input.build_call(data, weights, self.metric, self.n_threads)

    def handle_request(
        self, info: ChunkInfo, settings: CacheSettings | None, chunk: Any, request: bytes
    ) -> bytes:
        """Returns the response of a chunk, and caches the chunk if `settings` allow it."""
        if info.row_count not in (None, count_rows(chunk)):
            raise ValueError(
                f"Partition {info.index} had {info.row_count} rows, and now has {count_rows(chunk)}."
                " X must be the same each time it is computed: persist it, or seed its random operations."
            )
        has_offset = not math.isnan(info.first_row)
        first_row = int(info.first_row) if has_offset else 0
        try:
            call = self.build_call(chunk)
            if settings and (entry := _cache_chunk(settings, info.index, call)):
                return cache.serve_entry(settings.fit_id, entry, request, first_row)
            return core.serve_request(call, request, info.index, first_row, None)
        except ValueError as error:
            has_global_index = has_offset and "sample_weight" not in str(error)
            note = "" if has_global_index else ", whose rows are counted from 0"
            raise ValueError(f"{error} (In partition {info.index}{note}.)") from None

    def apply_function(self, chunk: Any, function: RowFunction, centers: Array, meta: Array) -> Array:
        """Returns the result of `function` in the dtype of `meta`, the result for an empty chunk."""
        if count_rows(chunk) == 0:
            return meta
        return function(self.build_call(chunk), centers).astype(meta.dtype, copy=False)

    def assign_rows(
        self, chunk: Any, centers: Array, n_nearest: int | None, n_probe: int | None
    ) -> tuple[Array, Array]:
        """Returns the labels and squared distances, as `nucleate.assign` does."""
        if count_rows(chunk) == 0:
            labels, distances = np.empty(0, np.int32), np.empty(0)
        else:
            labels, distances = core.assign(self.build_call(chunk), centers, n_nearest, n_probe)
        shape = (-1,) if n_nearest is None else (-1, n_nearest)
        return labels.reshape(shape), distances.reshape(shape)

    def compute_inertia(self, chunk: Any, centers: Array) -> float:
        return core.compute_inertia(self.build_call(chunk), centers) if count_rows(chunk) else 0.0

    def compute_distance_frame(self, partition: Any, centers: Array, empty_frame: Any) -> Any:
        rows = convert_partition(partition, centers[:0])
        distances = self.apply_function(rows, core.transform, centers, empty_frame.to_numpy())
        return type(empty_frame)(distances, index=partition.index, columns=empty_frame.columns)


def _cache_chunk(settings: CacheSettings, index: int, call: CallContext) -> cache.Entry | None:
    """Returns the cache entry of chunk `index` in this process, or None if it does not fit."""
    worker = _find_worker()
    max_bytes = settings.max_bytes
    if max_bytes is None:
        memory_limit = worker.memory_manager.memory_limit if worker else None
        max_bytes = int(_CACHE_MEMORY_FRACTION * memory_limit) if memory_limit else _DEFAULT_CACHE_BYTES
    scope = cache.CacheScope(settings.fit_id, max_bytes)
    return cache.get_or_add_entry(scope, index, call, worker.address if worker else None)


def _find_worker() -> Any:
    """Returns the worker that runs this task, or None on a local scheduler, which needs no `distributed`."""
    try:
        return sys.modules["distributed"].get_worker()
    except KeyError, ValueError:
        return None
