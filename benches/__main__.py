"""Benchmark nucleate against baseline libraries, or write the stored results into the pages and charts."""

import argparse
import sys
import tempfile
from contextlib import closing
from math import inf
from pathlib import Path
from time import perf_counter, strftime

from . import report
from .harness import machine
from .harness.results import Results, is_nucleate, select_errors
from .harness.runner import BenchmarkRun, WorkerPool
from .suites import columns, workloads
from .suites.definitions import SUITES, TABLES


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    add_argument = parser.add_argument
    add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"report, or any of {', '.join(SUITES)} (default: all)"
    )
    add_argument("--data", type=Path, metavar="DIR", help="directory of the public data sets")
    add_argument("--workloads", metavar="A,B", help="run only the benchmarks of these workloads")
    add_argument("--resume", action="store_true", help="skip benchmarks that have succeeded at this commit")
    add_argument("--minutes", type=float, default=inf, help="start no benchmark after this time")
    add_argument("--scale", type=float, default=1, help="fraction of the rows, for a smoke run")
    add_argument("--superkmeans-python", type=Path, metavar="FILE", help="interpreter that has superkmeans")
    add_argument("--results", type=Path, default=report.RESULTS_PATH, metavar="FILE", help="results file")
    add_argument(
        "--cache",
        type=Path,
        default=machine.ROOT / "target/bench/cache",
        metavar="DIR",
        help="directory for the generated workloads",
    )
    args = parser.parse_intermixed_args()
    args.workloads = args.workloads.split(",") if args.workloads else list(workloads.WORKLOADS)
    for kind, requested_names, valid_names in (
        ("suite", [] if args.suites == ["report"] else args.suites, SUITES),
        ("workload", args.workloads, workloads.WORKLOADS),
    ):
        for name in requested_names:
            if name not in valid_names:
                parser.error(f"unknown {kind} {name!r}; expected one of {', '.join(valid_names)}")
    if args.data and not args.data.is_dir():
        parser.error(f"--data must be a directory, got {args.data}")
    if not 0 < args.scale <= 1:
        parser.error(f"--scale must be in (0, 1], got {args.scale}")
    if args.superkmeans_python and not args.superkmeans_python.is_file():
        parser.error(f"--superkmeans-python must be a file, got {args.superkmeans_python}")
    if args.suites == ["report"] and not args.results.is_file():
        parser.error(f"--results must be a file, got {args.results}")
    args.cache = args.cache.absolute()
    return args


def print_fields(title, fields):
    print(f"{title}:", " | ".join(f"{heading} {value}" for heading, value in fields.items() if value != ""))


def report_missing_data(title, workload, data_directory):
    """Prints a notice and returns True if the data file of `workload` is missing."""
    if file_name := workloads.find_missing_file(workload, data_directory):
        print(f"{title}: skipped, {file_name} is missing from the --data directory")
    return bool(file_name)


def open_results(path, environment, backup_directory):
    """Returns the stored results. Those of another environment are copied to `backup_directory` instead."""
    if not path.exists():
        return Results(environment)
    results = Results.load(path)
    if results.environment != environment:
        backup_path = backup_directory / f"results-{strftime('%Y%m%d-%H%M%S')}.jsonl"
        results.save(backup_path)
        print(f"{path} is from another machine, scale or set of versions. Its copy is {backup_path}.")
        return Results(environment)
    defined_keys = {
        (name, benchmark.label) for name, table in TABLES.items() for benchmark in table.benchmarks
    }
    return Results(environment, {key: row for key, row in results.rows.items() if key in defined_keys})


class Session:
    """Runs benchmarks, and saves each one's row as soon as it is measured."""

    def __init__(self, args, pool, results):
        self._args = args
        self._pool = pool
        self._results = results
        self._commit = machine.get_library_commit()
        self._deadline = perf_counter() + 60 * args.minutes
        self.errors = []  # (title, case name, message)

    def run_table(self, table):
        for benchmark in table.benchmarks:
            if not self._is_selected(table, benchmark):
                continue
            if perf_counter() > self._deadline:
                print(
                    f"{table.name} {benchmark.label}: skipped, --minutes {self._args.minutes:g} has elapsed"
                )
            else:
                self._run_benchmark(table, benchmark)
        if table.restarts_workers:
            self._pool.close()
        if summary := report.summarize_speedups(report.format_table_lines(self._results, table)):
            print_fields(table.name, summary)

    def _is_selected(self, table, benchmark):
        row = self._results.rows.get((table.name, benchmark.label))
        has_succeeded = row and row["commit"] == self._commit and not select_errors(row["runs"])
        return (
            benchmark.workload in self._args.workloads
            and not (self._args.resume and has_succeeded)
            and not report_missing_data(
                f"{table.name} {benchmark.label}", benchmark.workload, self._args.data
            )
        )

    def _run_benchmark(self, table, benchmark):
        title = f"{table.name} {benchmark.label}"
        workload = workloads.WORKLOADS[benchmark.workload]
        try:
            path = workloads.cache_workload(benchmark.workload, self._args.data, self._args.cache)
        except Exception as error:
            self.errors.append((title, "workload", f"{type(error).__name__}: {error}"))
            return
        k = benchmark.k or workload.k
        source = workloads.WorkloadFile(path, k, self._args.scale, workload.is_memory_mapped)
        shape = source.describe_shape()
        runs = BenchmarkRun(self._pool, table, benchmark.select_cases(shape), source).measure_cases()
        row = self._results.add_row(
            {
                "table": table.name,
                "label": benchmark.label,
                "commit": self._commit,
                "shape": shape,
                "runs": runs,
            }
        )
        self._results.save(self._args.results)
        for line in columns.format_lines(table, row):
            print_fields(title, line | {"Workload": "", columns.SHAPE_HEADING: ""})
        self.errors += [(title, name, message) for name, message in select_errors(runs).items()]


def run_suites(args):
    """Returns the exit status: 1 if a nucleate case failed."""
    interpreters = {"superkmeans": args.superkmeans_python.absolute()} if args.superkmeans_python else {}
    results = open_results(args.results, machine.describe_environment(interpreters, args.scale), args.cache)
    with (
        tempfile.TemporaryDirectory(prefix="nucleate-bench-") as temporary_directory,
        closing(WorkerPool(interpreters, temporary_directory)) as pool,
    ):
        session = Session(args, pool, results)
        for suite in args.suites or SUITES:
            start_time = perf_counter()
            for table in SUITES[suite]:
                session.run_table(table)
            print(f"{suite} took {perf_counter() - start_time:.0f} s\n")
    for title, name, message in session.errors:
        print(f"FAILED {title}, {name}: {message}")
    return int(any(is_nucleate(name) for _, name, _ in session.errors))


def write_report(args):
    """Returns the exit status: a message if the results are not from one clean commit."""
    from . import charts

    results = Results.load(args.results)
    report.rewrite_pages(results)
    charts.plot_speedups(results, charts.SPEED_CHART_PATH)
    for plot, workload, file_name in (
        (charts.plot_quality, "a3", "quality.png"),
        (charts.plot_territories, "cities50k", "territories.png"),
    ):
        if not report_missing_data(file_name, workload, args.data):
            plot(args.data / workloads.WORKLOADS[workload].file_name, charts.IMAGE_DIRECTORY / file_name)
    return results.find_provenance_error()


def main():
    args = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    return write_report(args) if args.suites == ["report"] else run_suites(args)


if __name__ == "__main__":
    sys.exit(main())
