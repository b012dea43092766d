"""Measures one case on one input. This code runs in the worker process of the case's library."""

import ctypes
import threading
from collections.abc import Callable
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from statistics import fmean
from time import perf_counter, process_time, sleep

import numpy as np
from threadpoolctl import threadpool_limits

from . import machine, reference

WARM_UP_ROWS = 2000
WARM_UP_K = 8
MIN_ROUND_SECONDS = 0.05  # a round repeats shorter calls, and keeps the best time
IDLE_POLL_SECONDS = 0.01
MAX_IDLE_POLLS = 40  # longer than any thread pool spins
IDLE_CPU_FRACTION = 0.2
MEMORY_POLL_SECONDS = 0.005


@dataclass(frozen=True)
class Case:
    """One library's task, and how to measure it."""

    task: Callable
    max_seeds: int = 1
    seed_seconds: float = 0.5  # no further seed is started after this time
    calls_per_run: int = 1  # the task makes this many calls, and the time of one is reported
    thread_limit: int | None = None  # for BLAS and OpenMP
    convert_input: Callable | None = None  # converts X to the dtype and layout under test
    casts_to_float32: bool = False  # computes in float32 for every input dtype
    measures_memory: bool = False
    needs_warm_up: bool = True


class Measurement:
    """A prepared case, which can be timed in several rounds."""

    def __init__(self, case, X, k):
        self._case = case
        self._X = case.convert_input(X) if case.convert_input else X
        self._results = []
        self._memory = {}
        if case.needs_warm_up:
            sample = self._X[:: max(1, X.shape[0] // WARM_UP_ROWS)].copy()
            case.task(sample, min(k, WARM_UP_K))(0)
        self._run_task = case.task(self._X, k)

    def run_first_round(self):
        """Runs as many seeds as the case allows. Returns the best seconds of each."""
        seconds = []
        memory_tracker = track_peak_memory(self._memory) if self._case.measures_memory else nullcontext()
        with self._limit_threads(), memory_tracker:
            while len(seconds) < self._case.max_seeds and sum(seconds) < self._case.seed_seconds:
                elapsed, result = self._time_seed(len(seconds))
                seconds.append(elapsed)
                self._results.append(result)
            return self._repeat_short_calls(seconds)

    def run_round(self, seed_count):
        """Returns the best seconds of each of the first `seed_count` seeds."""
        with self._limit_threads():
            return self._repeat_short_calls([self._time_seed(seed)[0] for seed in range(seed_count)])

    def evaluate_results(self):
        """Returns the metrics of the first round, other than time."""
        record = {}
        if inertias := [inertia for result in self._results if (inertia := self._get_inertia(result))]:
            record["inertia"] = fmean(inertias)
            if len(inertias) > 1:
                record["inertias"] = inertias
        for name in ("n_passes_", "value"):
            if hasattr(self._results[0], name):
                record[name.rstrip("_")] = np.asarray(getattr(self._results[0], name)).item()
        if self._case.casts_to_float32 and self._X.dtype == np.float64:
            record["cast_to_float32"] = True
        if self._case.measures_memory:
            record |= self._memory | {"limit_mb": compute_memory_limit(self._X) / 1e6}
        self._results.clear()
        return record

    def _get_inertia(self, result):
        if hasattr(result, "cluster_centers_"):
            return reference.compute_inertia(
                self._X, result.cluster_centers_, getattr(result, "labels_", None)
            )
        return getattr(result, "reference_inertia", None)

    def _limit_threads(self):
        return threadpool_limits(self._case.thread_limit) if self._case.thread_limit else nullcontext()

    def _time_seed(self, seed):
        start = perf_counter()
        result = self._run_task(seed)
        return perf_counter() - start, result

    def _repeat_short_calls(self, seconds):
        total_seconds = sum(seconds)
        while total_seconds < MIN_ROUND_SECONDS:
            repeated = [self._time_seed(seed)[0] for seed in range(len(seconds))]
            seconds = [min(pair) for pair in zip(seconds, repeated, strict=True)]
            total_seconds += sum(repeated)
        return seconds


def compute_memory_limit(X):
    """Returns the guaranteed limit on extra memory in bytes, without its O(k d) term."""
    return (0 if isinstance(X, np.memmap) else 0.35 * X.nbytes) + 32 * len(X) + 64e6


def wait_until_idle():
    """Waits until this process's thread pools stop spinning, so that they do not slow another process."""
    for _ in range(MAX_IDLE_POLLS):
        start = process_time()
        sleep(IDLE_POLL_SECONDS)
        if process_time() - start < IDLE_CPU_FRACTION * IDLE_POLL_SECONDS:
            return


@contextmanager
def track_peak_memory(record):
    """Adds `extra_mb` to `record`.

    Samples anonymous memory, because the kernel's high-water mark includes memory-mapped files.
    """

    def read_anonymous_megabytes():
        return int(machine.read_proc_field("self/status", "RssAnon").removesuffix("kB")) * 1024 / 1e6

    def sample_memory():
        while not stop_event.wait(MEMORY_POLL_SECONDS):
            samples.append(read_anonymous_megabytes())

    ctypes.CDLL(None).malloc_trim(0)  # pages retained by the allocator would hide the peak
    samples = [read_anonymous_megabytes()]
    stop_event = threading.Event()
    sampler_thread = threading.Thread(target=sample_memory)
    sampler_thread.start()
    try:
        yield
    finally:
        stop_event.set()
        sampler_thread.join()
    record["extra_mb"] = max(*samples, read_anonymous_megabytes()) - samples[0]
