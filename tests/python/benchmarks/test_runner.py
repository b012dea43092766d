"""Tests that a benchmark run records failures and timeouts, and continues."""

import os
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from benches.harness import runner
from benches.harness.measure import Case
from benches.suites.table import Table
from benches.suites.workloads import WorkloadFile

from interpreter import linux_only


def prepare_call(X, k, function, argument):
    return lambda _: function(argument)


def make_case(function, argument):
    task = partial(prepare_call, function=function, argument=argument)
    return Case(task, seed_seconds=0.1, needs_warm_up=False)


@pytest.mark.slow
@linux_only
def test_run_continues_after_exception_crash_and_timeout(tmp_path, monkeypatch):
    directories = [Path(__file__).parent, Path(__file__).parents[1]]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, directories)))
    monkeypatch.setattr(runner, "MIN_BASELINE_TIMEOUT", 0.2)
    np.save(tmp_path / "rows.npy", np.zeros((4, 2)))
    cases = {
        "baseline invalid": make_case(int, "text"),
        "baseline crashing": make_case(os._exit, 3),
        "baseline quick": make_case(time.sleep, 0.01),
        "baseline slow": make_case(time.sleep, 60),
    }
    table = Table("test", "Test", "", [], stops_slow_baselines=True)
    with closing(runner.WorkerPool({}, tmp_path)) as pool:
        runs = runner.BenchmarkRun(pool, table, cases, WorkloadFile(tmp_path / "rows.npy", 2)).measure_cases()
    assert runs["baseline quick"]["rounds"] == runner.MAX_ROUND_COUNT
    assert runs["baseline quick"]["ms"] >= 10
    assert runs["baseline invalid"]["error"].startswith("ValueError")
    assert runs["baseline crashing"] == {"error": "the worker process ended with status 3"}
    assert list(runs["baseline slow"]) == ["timeout_ms"]
