"""Runs the cases of a benchmark in alternating rounds, with one worker process per library."""

import sys
from contextlib import suppress
from statistics import fmean

from .measure import MIN_ROUND_SECONDS
from .results import get_library, is_nucleate, select_baselines, select_finished
from .worker import Worker, WorkerError

MAX_ROUND_COUNT = 4
REQUEST_TIMEOUT = 150  # seconds; several times the slowest case on two cores, so it only ends a hang
MIN_BASELINE_TIMEOUT = 3  # seconds; restarting a worker costs more than a shorter wait
BASELINE_TIMEOUT_FACTOR = 1.5  # covers the timing noise of a shared machine
MAX_BASELINE_TIMEOUT_MARGIN = 4  # seconds; noise averages out over a long call
MAX_REPEATED_SLOWDOWN = 2  # noise cannot explain a baseline that is this much slower than the fastest


class WorkerPool:
    """One worker per library, reused across benchmarks because imports take longer than most tasks."""

    def __init__(self, interpreters, temporary_directory):
        self._interpreters = interpreters
        self._temporary_directory = temporary_directory
        self._workers = {}

    def get_worker(self, case_name):
        library = get_library(case_name)
        if library not in self._workers:
            python = self._interpreters.get(library, sys.executable)
            self._workers[library] = Worker(python, self._temporary_directory)
        return self._workers[library]

    def release_cases(self):
        for worker in self._workers.values():
            if worker.is_running:
                with suppress(WorkerError, TimeoutError):  # the next call restarts the worker
                    worker.call("release_cases", timeout=REQUEST_TIMEOUT)

    def close(self):
        for worker in self._workers.values():
            worker.stop()


def compute_baseline_timeout(runs):
    """Returns the seconds after which a call cannot be the fastest baseline, or None if none has finished."""
    if not (baselines := select_baselines(runs)):
        return None
    best_seconds = min(run["ms"] for run in baselines.values()) / 1e3
    timeout = min(BASELINE_TIMEOUT_FACTOR * best_seconds, best_seconds + MAX_BASELINE_TIMEOUT_MARGIN)
    return max(MIN_BASELINE_TIMEOUT, timeout)


def select_repeated_cases(runs):
    """Returns lists of case names to repeat, by preference: with all close baselines, then the fastest."""
    baselines = select_baselines(runs)
    names = sorted(baselines, key=lambda name: baselines[name]["ms"])
    close_names = [name for name in names if runs[name]["ms"] <= MAX_REPEATED_SLOWDOWN * runs[names[0]]["ms"]]
    nucleate_names = list(filter(is_nucleate, select_finished(runs)))
    return [close_names + nucleate_names, names[:1] + nucleate_names]


class BenchmarkRun:
    """Measures `cases` on `source`. A case that fails or times out is recorded, and the others continue."""

    def __init__(self, pool, table, cases, source):
        self._pool = pool
        self._table = table
        self._cases = cases
        self._source = source
        self._runs = {}
        self._best_seconds = {}  # for each case, the best time of each seed

    def measure_cases(self):
        """Returns the record of each case."""
        for name in sorted(self._cases, key=is_nucleate):
            if not (is_nucleate(name) and self._table.is_complete(self._runs)):
                self._record_errors(self._run_first_round, name)
        remaining_seconds = self._table.repeat_seconds * self._source.scale
        for _ in range(1, MAX_ROUND_COUNT):
            candidates = self._table.select_repeated_cases(self._runs)
            names = next((names for names in candidates if self._sum_seconds(names) <= remaining_seconds), [])
            remaining_seconds -= self._sum_seconds(names)
            for name in names:
                self._record_errors(self._repeat_round, name)
        self._pool.release_cases()
        return self._runs

    def _sum_seconds(self, names):
        return sum(max(MIN_ROUND_SECONDS, sum(self._best_seconds[name])) for name in names)

    def _record_errors(self, run_round, name):
        worker = self._pool.get_worker(name)
        try:
            worker.call("prepare_case", name, self._cases[name], self._source, timeout=REQUEST_TIMEOUT)
            run_round(worker, name)
        except (WorkerError, TimeoutError) as error:
            self._runs[name] = {"error": str(error)}

    def _run_first_round(self, worker, name):
        case = self._cases[name]
        can_time_out = self._table.stops_slow_baselines and not is_nucleate(name)
        timeout = compute_baseline_timeout(self._runs) if can_time_out else None
        try:
            seconds = worker.call(
                "run_first_round", name, timeout=timeout + case.seed_seconds if timeout else REQUEST_TIMEOUT
            )
        except TimeoutError:
            if not timeout:
                raise
            self._runs[name] = {"timeout_ms": 1e3 * timeout}
            return
        self._runs[name] = worker.call("evaluate_results", name, timeout=REQUEST_TIMEOUT)
        self._store_seconds(name, seconds)

    def _repeat_round(self, worker, name):
        best_seconds = self._best_seconds[name]
        seconds = worker.call("run_round", name, len(best_seconds), timeout=REQUEST_TIMEOUT)
        self._store_seconds(name, list(map(min, best_seconds, seconds, strict=True)))

    def _store_seconds(self, name, seconds):
        self._best_seconds[name] = seconds
        run = self._runs[name]
        run["ms"] = 1e3 * fmean(seconds) / self._cases[name].calls_per_run
        run["rounds"] = run.get("rounds", 0) + 1
