"""The types from which suites are defined."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..harness import runner
from ..harness.measure import Case
from ..harness.results import NUCLEATE, get_library
from . import columns

SPARSE_LIBRARIES = {NUCLEATE, "sklearn", "intelex"}


@dataclass(frozen=True)
class Benchmark:
    """Cases that are compared on one input. The first word of a case name is its library."""

    label: str
    workload: str
    cases: dict[str, Case]
    k: int | None = None  # overrides the workload's

    def select_cases(self, shape):
        """Returns the cases that support an input of `shape`."""
        return {
            name: case
            for name, case in self.cases.items()
            if not shape["sparse"] or get_library(name) in SPARSE_LIBRARIES
        }


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    section: str  # the page in tables/ and the anchor
    benchmarks: list[Benchmark]
    format_row: Callable = columns.format_fastest
    shows_shape: bool = True
    repeat_seconds: float = 5  # the time for all rounds of a benchmark after its first
    # Set if only the fastest baseline is reported. List first the baseline that is usually the fastest.
    stops_slow_baselines: bool = False
    select_repeated_cases: Callable = runner.select_repeated_cases
    is_complete: Callable = lambda runs: False  # whether the remaining nucleate cases can be skipped
    restarts_workers: bool = False  # set if the cases leave processes running


def make_benchmarks(workloads, cases):
    return [Benchmark(workload, workload, cases) for workload in workloads]


def make_case(task, params=None, **options):
    return Case(partial(task, **(params or {})), **options)


def make_cases(task, libraries, params=None, **options):
    """Returns one case of `task` for each of the space-separated `libraries`."""
    return {
        library: make_case(task, {"library": library, **(params or {})}, **options)
        for library in libraries.split()
    }


def make_variants(task, variants, **options):
    """Returns one nucleate case of `task` for each entry of `variants`, which maps a name to parameters."""
    return {
        f"{NUCLEATE} {name}".strip(): make_case(task, params, **options) for name, params in variants.items()
    }
