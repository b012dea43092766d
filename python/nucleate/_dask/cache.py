"""The chunks that one process keeps during a fit, each with its quantized rows, labels, bounds and sums.

Any entry may be lost at any time: a request for a chunk without one is served from the rows alone.
"""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from threading import Event, Lock, Thread
from time import monotonic
from typing import Any

import numpy as np

from .. import _nucleate_core as core
from .._arguments import CallContext

# A fit's entries are dropped after this long without a request, because a killed client cannot release them.
_IDLE_TIMEOUT_SECONDS = 600.0
# The number of ended fits that are remembered, so that a task that is still running cannot add an entry.
_MAX_RELEASED_FITS = 1024


@dataclass(frozen=True)
class CacheScope:
    """A fit, and the size that the entries of all fits in a process may reach while it adds its own."""

    fit_id: str
    max_bytes: int


@dataclass
class Entry:
    """A chunk and its state. Workers can share a process: `worker_address` is the one that serves it."""

    call: CallContext
    state: core.PartitionCache
    index: int
    worker_address: str | None
    size_in_bytes: int


@dataclass
class _Fit:
    scope: CacheScope
    entries: dict[int, Entry] = field(default_factory=dict)
    # The chunks that did not fit. Building their state again in each pass would cost more than it saves.
    rejected_indices: set[int] = field(default_factory=set)
    last_request_time: float = field(default_factory=monotonic)
    dropped: Event = field(default_factory=Event)


_lock = Lock()
_fits: dict[str, _Fit] = {}
_released_fit_ids: deque[str] = deque(maxlen=_MAX_RELEASED_FITS)


def get_used_bytes() -> int:
    """Returns the total size of the entries in this process."""
    with _lock:
        return _sum_entry_bytes()


def get_entries(fit_id: str) -> dict[int, Entry]:
    """Returns the entries of a fit, by chunk index."""
    with _lock:
        return dict(_fits[fit_id].entries) if fit_id in _fits else {}


def get_or_add_entry(
    scope: CacheScope, index: int, call: CallContext, worker_address: str | None
) -> Entry | None:
    """Returns the entry of chunk `index`, whose rows are in `call`, or None if it cannot be cached."""
    size_in_bytes = core.PartitionCache(call).estimate_bytes()
    with _lock:
        if scope.fit_id in _released_fit_ids:
            return None
        if (fit := _fits.get(scope.fit_id)) is None:
            fit = _fits[scope.fit_id] = _Fit(scope)
            Thread(target=_drop_fit_when_idle, args=(fit,), name="nucleate-cache", daemon=True).start()
        is_new = index not in fit.entries and index not in fit.rejected_indices
        if is_new and _sum_entry_bytes() + size_in_bytes <= scope.max_bytes:
            call = _align_rows(call)
            fit.entries[index] = Entry(call, core.PartitionCache(call), index, worker_address, size_in_bytes)
        return fit.entries.get(index)


def serve_entry(fit_id: str, entry: Entry, request: bytes, first_row: int = 0) -> bytes:
    """Returns the response of a cached chunk, and evicts it if its state has grown beyond the budget."""
    response = core.serve_request(entry.call, request, entry.index, first_row, entry.state)
    entry.size_in_bytes = entry.state.estimate_bytes()
    with _lock:
        if fit := _fits.get(fit_id):
            fit.last_request_time = monotonic()
            if _sum_entry_bytes() > fit.scope.max_bytes:
                fit.entries.pop(entry.index, None)
                fit.rejected_indices.add(entry.index)
    return response


async def serve_worker_entries(
    fit_id: str, request: bytes, indices: list[int], dask_worker: Any
) -> list[tuple[int, bytes]]:
    """Returns (index, response) for each of the chunks `indices` that `dask_worker` has cached.

    A chunk that fails is omitted. The task that then serves it raises the error, with its location.
    """
    entries = get_entries(fit_id)
    indices = [i for i in indices if i in entries and entries[i].worker_address == dask_worker.address]
    loop = asyncio.get_running_loop()
    # The worker's own executor could deadlock: the fit itself may be a task that occupies its only thread.
    executor = ThreadPoolExecutor(dask_worker.state.nthreads)
    futures = [loop.run_in_executor(executor, serve_entry, fit_id, entries[i], request) for i in indices]
    executor.shutdown(wait=False)
    results = await asyncio.gather(*futures, return_exceptions=True)
    return [(i, result) for i, result in zip(indices, results, strict=True) if isinstance(result, bytes)]


def release_fit(fit_id: str) -> None:
    """Drops the entries of a fit that has ended, and rejects later ones."""
    with _lock:
        _released_fit_ids.append(fit_id)
        _drop_fit(fit_id)


def _align_rows(call: CallContext) -> CallContext:
    """Copies unaligned rows, which Dask's network buffers often hold. Each pass would have to decode them."""
    is_unaligned = isinstance(call.rows, np.ndarray) and not call.rows.flags.aligned
    return replace(call, rows=np.array(call.rows, order="C")) if is_unaligned else call


def _drop_fit(fit_id: str) -> None:
    if fit := _fits.pop(fit_id, None):
        fit.entries.clear()
        fit.dropped.set()


def _drop_fit_when_idle(fit: _Fit) -> None:
    while not fit.dropped.wait(_IDLE_TIMEOUT_SECONDS):
        with _lock:
            if monotonic() - fit.last_request_time >= _IDLE_TIMEOUT_SECONDS:
                _drop_fit(fit.scope.fit_id)


def _sum_entry_bytes() -> int:
    return sum(entry.size_in_bytes for fit in _fits.values() for entry in fit.entries.values())
