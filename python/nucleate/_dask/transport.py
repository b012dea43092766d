"""Sends the requests of one fit to the chunks of a Dask collection. The rows stay on the workers."""

from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import accumulate, batched
from typing import Any
from uuid import uuid4

import dask
import dask.local
import dask.threaded
from dask.base import get_scheduler
from dask.utils import parse_bytes

from .. import _nucleate_core as core
from .. import _table
from . import cache
from .arrays import count_rows, get_chunk_keys, get_graph
from .chunks import CacheSettings, ChunkInfo, ChunkProcessor

_CACHE_SIZE_KEY = "nucleate.cache-size"
# The number of responses that one task merges.
_FAN_IN = 8
# Above this total size, a request is a task of its own. It then reaches each worker once instead of once for
# each chunk, at the cost of one more scheduling step.
_MAX_INLINE_REQUEST_BYTES = 2**22
# Up to this total size, cached chunks are served by a broadcast, which has far less latency than tasks.
# Its responses, each about as large as the request, all pass through the scheduler without being merged.
_MAX_BROADCAST_BYTES = 2**26

# (name, level in the reduction tree, index).
ResponseKey = tuple[str, int, int]


class Transport:
    """The connection of one fit to `chunks`, the row chunks of `X` with their weights. It must be closed."""

    def __init__(self, X: Any, chunks: Any, processor: ChunkProcessor) -> None:
        self.processor = processor
        self.schedule = get_scheduler(collections=[X])
        owner = getattr(self.schedule, "__self__", None)
        self.client: Any = owner if _table.is_instance(owner, "distributed", "Client") else None
        self.fit_id = uuid4().hex
        max_bytes = _read_cache_size()
        # The processes of any other scheduler cannot be reached to release their caches.
        is_reachable = self.client is not None or self.schedule in (dask.threaded.get, dask.local.get_sync)
        self.settings = CacheSettings(self.fit_id, max_bytes) if is_reachable and max_bytes != 0 else None
        self.worker_count = 0
        if self.client is not None:
            # A cluster keeps the chunks between passes and spills to disk. A local scheduler cannot spill.
            chunks = self.client.persist(chunks)
            self.worker_count = len(self.client.nthreads())
        self.graph = get_graph(chunks)
        self.chunk_keys = get_chunk_keys(chunks)
        self.first_rows = list(accumulate(X.chunks[0], initial=0))
        self.row_counts: list[int] = []  # Of each chunk, recorded by the first request.
        self.computation_counts: Counter[int] = Counter()  # By chunk index, on a local scheduler.

    def close(self) -> None:
        """Releases the cached and the persisted chunks, which a stored traceback would otherwise keep."""
        self.graph = {}
        cache.release_fit(self.fit_id)
        if self.client is not None and self.settings and self.client.status == "running":
            # An error here would hide the fit's own. Unreachable workers drop their entries after a timeout.
            with suppress(OSError):
                self.client.run(cache.release_fit, self.fit_id, on_error="ignore")

    def count_passes(self) -> int:
        """Returns the largest number of times that a local scheduler has computed one chunk."""
        return max(self.computation_counts.values(), default=0)

    def send_request(self, request: bytes) -> list[bytes]:
        """Sends `request` to the chunks that it reads, and returns the responses to merge, in order."""
        if not self.row_counts:
            return self._send_first_request(request)
        indices = core.select_partitions(request, len(self.chunk_keys))
        total_bytes = len(request) * max(len(indices), self.worker_count)
        if self.client is not None and self.settings and total_bytes <= _MAX_BROADCAST_BYTES:
            return self._broadcast_request(request, indices)
        tasks, keys = self._build_tasks(request, indices)
        return self._run_tasks(tasks, _add_merge_tasks(tasks, keys))

    def _send_first_request(self, request: bytes) -> list[bytes]:
        """Also records the row counts, against which each later computation of a chunk is checked."""
        tasks, keys = self._build_tasks(request, list(range(len(self.chunk_keys))))
        keys = _add_merge_tasks(tasks, keys)
        name = f"nucleate-rows-{self.fit_id}"
        count_tasks = {(name, index): (count_rows, key) for index, key in enumerate(self.chunk_keys)}
        results = self._run_tasks(tasks | count_tasks, [*keys, *count_tasks])
        self.row_counts = results[len(keys) :]
        return results[: len(keys)]

    def _broadcast_request(self, request: bytes, indices: list[int]) -> list[bytes]:
        """Collects the responses of the cached chunks from all workers, and runs tasks for the others."""
        by_worker = self.client.run(
            cache.serve_worker_entries, self.fit_id, request, indices, on_error="ignore"
        )
        responses = {
            index: response for address in sorted(by_worker) for index, response in by_worker[address]
        }
        if missed_indices := [index for index in indices if index not in responses]:
            results = self._run_tasks(*self._build_tasks(request, missed_indices))
            responses.update(zip(missed_indices, results, strict=True))
        return [responses[index] for index in indices]

    def _build_tasks(self, request: bytes, indices: list[int]) -> tuple[dict[Any, Any], list[ResponseKey]]:
        """Returns a task for each of the chunks `indices`, and the keys of their responses."""
        name = f"nucleate-{uuid4().hex}"
        is_inline = len(request) * len(indices) <= _MAX_INLINE_REQUEST_BYTES
        tasks: dict[Any, Any] = {} if is_inline else {name: request}
        request_argument = request if is_inline else name
        local_entries = cache.get_entries(self.fit_id) if self.client is None else {}
        # The first request builds no state.
        settings = self.settings if self.row_counts else None
        keys = [(name, 0, index) for index in indices]
        for index, key in zip(indices, keys, strict=True):
            if index in local_entries:
                tasks[key] = (partial(cache.serve_entry, self.fit_id, local_entries[index]), request_argument)
                continue
            info = ChunkInfo(
                index, self.first_rows[index], self.row_counts[index] if self.row_counts else None
            )
            handle_request = partial(self.processor.handle_request, info, settings)
            tasks[key] = (handle_request, self.chunk_keys[index], request_argument)
            if self.client is None:
                self.computation_counts[index] += 1
        return tasks, keys

    def _run_tasks(self, tasks: dict[Any, Any], keys: list[Any]) -> list[Any]:
        return list(self.schedule(self.graph | tasks, keys))


def _read_cache_size() -> int | None:
    """Returns the cache size in Dask's configuration, in bytes, or None for the default."""
    value = dask.config.get(_CACHE_SIZE_KEY, None)
    if value is None:
        return None
    with suppress(AttributeError, OverflowError, ValueError):
        if (size := parse_bytes(value)) >= 0:
            return size
    raise ValueError(
        f'The Dask setting "{_CACHE_SIZE_KEY}" must be a size such as "2GB" or 0, got {value!r}.'
    )


def _add_merge_tasks(tasks: dict[Any, Any], keys: list[ResponseKey]) -> list[ResponseKey]:
    """Adds a reduction tree over `keys`, and returns at most `_FAN_IN` roots."""
    while len(keys) > _FAN_IN:
        name, level, _ = keys[0]
        groups = list(batched(keys, _FAN_IN, strict=False))
        keys = [(name, level + 1, index) for index in range(len(groups))]
        tasks.update(
            (key, (core.merge_replies, list(group))) for key, group in zip(keys, groups, strict=True)
        )
    return keys
