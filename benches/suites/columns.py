"""Formats a row of results as table lines, for both the terminal and the pages.

Each formatter takes a row and returns a list of `{heading: field}`. A metric of a case that did not finish is
NaN, and is shown as a dash.
"""

from math import isnan, nan

from ..harness.results import (
    NUCLEATE,
    find_fastest_baseline,
    find_fastest_float32_cast,
    is_nucleate,
    select_baselines,
    select_errors,
    select_finished,
)
from .workloads import BEST_KNOWN

# Relative; covers rounding differences between exact Lloyd runs, but not another algorithm.
INERTIA_TOLERANCE = 1e-3
SUCCESS_TOLERANCE = 2e-3  # relative excess over the best known inertia
SHAPE_HEADING = "n x d, k"
SPEEDUP_HEADING = "Speedup"
INERTIA_HEADING = "Inertia"
BASELINE_HEADING = "Baseline"
MILLISECONDS_PER_UNIT = {"ms": 1, "µs": 1e-3}


class Ratio(float):
    def __str__(self):
        return "-" if isnan(self) else f"{format_number(self)}x"


class Difference(float):
    """A relative difference."""

    def __str__(self):
        return "-" if isnan(self) else f"{self:+z.2%}"


def format_number(value):
    return "-" if isnan(value) else f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def get_metric(row, name, metric="ms"):
    return row["runs"].get(name, {}).get(metric, nan)


def format_shape(row):
    shape = row["shape"]
    suffix = " CSR" if shape["sparse"] else ""
    return f"{shape['n']:,} x {shape['d']:,}, {shape['k']}, {shape['dtype']}{suffix}"


def _format_time(row, name, unit="ms"):
    return format_number(get_metric(row, name) / MILLISECONDS_PER_UNIT[unit])


def _format_inertia(row, name, reference_inertia):
    """Returns an empty field if the benchmark has no inertia."""
    difference = Difference(get_metric(row, name, "inertia") / reference_inertia - 1)
    return "" if isnan(difference) else difference


def _format_value(row, name, format_spec):
    value = get_metric(row, name, "value")
    return "-" if isnan(value) else format(value, format_spec)


def _compare_cases(row, name, baseline, unit="ms"):
    return {
        f"nucleate, {unit}": _format_time(row, name, unit),
        BASELINE_HEADING: baseline or "-",
        f"Baseline, {unit}": _format_time(row, baseline, unit),
        SPEEDUP_HEADING: Ratio(get_metric(row, baseline) / get_metric(row, name)),
        INERTIA_HEADING: _format_inertia(row, name, get_metric(row, baseline, "inertia")),
    }


def format_fastest(row, unit="ms", value_heading=None, value_format=""):
    """Compares each nucleate case with the time of the fastest baseline and the inertia of the best."""
    runs = row["runs"]
    baseline = find_fastest_baseline(runs)
    cast_name = find_fastest_float32_cast(runs)
    best_inertia = min((run.get("inertia", nan) for run in select_baselines(runs).values()), default=nan)
    lines = []
    for name in filter(is_nucleate, runs):
        line = {"Options": name.removeprefix(NUCLEATE).strip(), **_compare_cases(row, name, baseline, unit)}
        line[INERTIA_HEADING] = _format_inertia(row, name, best_inertia)
        if value_heading:
            line[value_heading] = " / ".join(
                _format_value(row, case, value_format) for case in (name, baseline)
            )
        if cast_name:
            line[f"Cast to float32, {unit}"] = f"{cast_name} {_format_time(row, cast_name, unit)}"
        lines.append(line)
    return lines


def format_deterministic(row):
    """Like `format_fastest`, and lists the baselines that do not reach nucleate's inertia."""
    differences = {
        name: Difference(run["inertia"] / get_metric(row, NUCLEATE, "inertia") - 1)
        for name, run in select_finished(row["runs"]).items()
    }
    mismatches = [f"{name} {value}" for name, value in differences.items() if abs(value) > INERTIA_TOLERANCE]
    return [line | {"Inertia mismatches": ", ".join(mismatches)} for line in format_fastest(row)]


def format_each_baseline(row):
    return [_compare_cases(row, NUCLEATE, name) for name in select_baselines(row["runs"])]


def find_fastest_at_inertia(runs, baseline):
    """Returns the name of the fastest nucleate run with at most the inertia of `baseline`, or None."""
    reached = [
        name
        for name, run in select_finished(runs).items()
        if is_nucleate(name) and run["inertia"] <= runs[baseline]["inertia"]
    ]
    return min(reached, key=lambda name: runs[name]["ms"], default=None)


def format_time_to_inertia(row):
    """Returns one line per baseline, with the fastest `max_iter` that reaches its inertia."""
    runs = row["runs"]
    nucleate_names = filter(is_nucleate, select_finished(runs))
    best_name = min(nucleate_names, key=lambda name: runs[name]["inertia"], default=None)
    lines = []
    for baseline in select_baselines(runs):
        if name := find_fastest_at_inertia(runs, baseline):
            lines.append({"max_iter": name.split()[-1], **_compare_cases(row, name, baseline)})
        else:
            fields = _compare_cases(row, best_name, baseline) | {SPEEDUP_HEADING: Ratio(nan)}
            lines.append({"max_iter": "not reached", **fields})
    return lines


def format_relative(row, unit="ms", value_heading=None, value_format=""):
    """Compares nucleate's cases with the first one."""
    first_name = next(iter(row["runs"]))
    lines = []
    for name, run in select_finished(row["runs"]).items():
        line = {
            "Case": name.removeprefix(f"{NUCLEATE} "),
            f"Time, {unit}": _format_time(row, name, unit),
            "Relative time": Ratio(run["ms"] / get_metric(row, first_name)),
            INERTIA_HEADING: _format_inertia(row, name, get_metric(row, first_name, "inertia")),
        }
        if value_heading:
            line[value_heading] = _format_value(row, name, value_format)
        if "extra_mb" in run:
            line |= {"Extra MB": format_number(run["extra_mb"]), "Limit MB": format_number(run["limit_mb"])}
        lines.append(line)
    return lines


def count_successes(row, name):
    """Returns how many seeds of case `name` reach the best known inertia, and how many were run."""
    run = row["runs"].get(name, {})
    inertias = run.get("inertias", [run["inertia"]] if "inertia" in run else [])
    max_inertia = BEST_KNOWN[row["label"]] * (1 + SUCCESS_TOLERANCE)
    return sum(inertia <= max_inertia for inertia in inertias), len(inertias)


def format_success_rates(row):
    fields = {
        name: "{}/{}, {} ms".format(*count_successes(row, name), _format_time(row, name))
        for name in select_finished(row["runs"])
    }
    return [fields]


def format_inertia_gaps(row):
    fields = {
        name: f"{_format_inertia(row, name, BEST_KNOWN[row['label']])}, {_format_time(row, name)} ms"
        for name in select_finished(row["runs"])
    }
    return [fields]


def format_lines(table, row):
    """Returns the lines of `row`, each with the label, the shape and the cases that failed."""
    prefix = {"Workload": row["label"], SHAPE_HEADING: format_shape(row) if table.shows_shape else ""}
    failed_names = ", ".join(select_errors(row["runs"]))
    return [prefix | line | {"Failed": failed_names} for line in table.format_row(row) or [{}]]
