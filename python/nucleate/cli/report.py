"""What the command prints: what it read, what it left out and what it found."""

from collections.abc import Iterable, Iterator

import numpy as np

from .._choice_table import format_choice_table
from .._fit import Selection
from .._text import escape_unprintable, format_list, wrap_text
from .features import Features
from .json_report import format_json
from .outputs import Outputs
from .result import Result
from .streams import format_path, print_lines
from .table import Table

_MAX_NAMES = 30
_MAX_ROWS = 10
_INERTIA_UNITS = {"auto": " (scaled units)", "standard": " (standardized units)", "sphere": " (square km)"}


class Report:
    """Prints text while the command works, or JSON at its end."""

    def __init__(self, is_json: bool, outputs: Outputs) -> None:
        self._is_json = is_json
        self._outputs = outputs
        self._notes: list[str] = []
        self._json = ""

    def show_input(self, table: Table, features: Features) -> None:
        self._print_text(_describe_input(table, features))

    def show_notes(self, notes: Iterable[str]) -> None:
        self._notes = list(notes)
        self._print_text(wrap_text(f"Note: {note}") for note in self._notes)

    def show_result(self, result: Result) -> None:
        self._print_text(_describe_result(result))
        if self._is_json:
            # Formatted now, so that a failure leaves the output files as they were.
            self._json = format_json(result, self._notes, self._outputs.paths)

    def finish(self) -> None:
        """Call once the output files are in place."""
        self._print_text(f"Wrote {format_path(path)}" for path in self._outputs.paths.values())
        if self._is_json:
            print_lines([self._json], to_stderr=self._outputs.uses_stdout)

    def _print_text(self, lines: Iterable[str]) -> None:
        if not self._is_json:
            print_lines(lines, to_stderr=self._outputs.uses_stdout)


def _describe_input(table: Table, features: Features) -> Iterator[str]:
    yield from table.notes
    names = features.names
    listed = format_list(names, _MAX_NAMES)
    if features.is_vector_column:
        listed = f"{escape_unprintable(names[0])} to {escape_unprintable(names[-1])}"
    yield wrap_text(f"Columns used ({len(names):,}): {listed}")
    if categorical := features.categorical_names:
        yield wrap_text(f"As categories: {format_list(categorical, _MAX_NAMES)}")
    names_by_reason: dict[str, list[str]] = {}
    for index, reason in sorted(features.left_out.items()):
        names_by_reason.setdefault(reason, []).append(table.names[index])
    for reason, names in names_by_reason.items():
        yield wrap_text(f"Left out, {reason}: {format_list(names, _MAX_NAMES)}")

    yield f"Rows used: {np.count_nonzero(features.is_row_used):,} of {table.row_count:,}"
    unused = np.setdiff1d(np.flatnonzero(~features.is_row_used), list(features.non_data_rows)) + 1
    if len(unused):
        yield f"Rows left out for missing values: {format_list(unused.tolist(), _MAX_ROWS)}"
    if features.incomplete_row_count:
        yield f"Rows whose missing values were estimated: {features.incomplete_row_count:,}"
    if features.missing_counts:
        counts = sorted(features.missing_counts.items(), key=lambda entry: -entry[1])
        entries = [f"{table.names[index]} ({count:,})" for index, count in counts]
        yield wrap_text(f"Values missing in: {format_list(entries, _MAX_NAMES)}")
    for row, content in sorted(features.non_data_rows.items())[-_MAX_ROWS:]:
        yield f"Row {table.locate_row(row)} is left out: it holds {content}."


def _describe_result(result: Result) -> Iterator[str]:
    fit = result.fit
    row_count = len(result.labels)
    if fit and fit.selection:
        yield from _describe_selection(fit.selection, fit.criterion, len(result.model.centers))
    for warning in result.problem.warnings:
        yield wrap_text(f"Warning: {warning}")
    if fit and fit.moved_row_count is not None:
        yield f"Rows that the refit moved to another cluster: {fit.moved_row_count:,} of {row_count:,}"
    sizes = np.bincount(result.labels, minlength=len(result.model.centers))
    if result.features.is_vector_column and not result.described:  # its dimensions mean nothing by themselves
        yield f"\n{np.count_nonzero(sizes):,} clusters of {row_count:,} rows\n"
        yield from _format_totals("rows", sizes)
    else:
        yield f"\n{result.description}\n"
    for index in (index for index, reason in result.features.left_out.items() if reason == "weights"):
        heading = f"total {escape_unprintable(result.parser.table.names[index])}"
        yield from _format_totals(heading, result.problem.compute_sizes(result.model, result.labels))
    if empty := np.flatnonzero(sizes == 0).tolist():
        yield wrap_text(f"Clusters without rows: {format_list(empty, _MAX_NAMES)}")
    yield f"Inertia: {result.inertia:.6g}{_INERTIA_UNITS.get(result.model.space.name, '')}"


def _format_totals(heading: str, totals: Iterable[float]) -> Iterator[str]:
    texts = [f"{total:,.12g}" for total in totals]
    width = max(map(len, [heading, *texts]))
    yield from (f"{key:>7}  {text:>{width}}" for key, text in [("cluster", heading), *enumerate(texts)])
    yield ""


def _describe_selection(selection: Selection, criterion: str, k: int) -> Iterator[str]:
    scores = selection.scores
    yield ""
    yield from format_choice_table(criterion, k, scores, selection.inertia, selection.smallest_cluster)
    yield f"\nChose k = {k} from {min(scores)} to {max(scores)} by {criterion}."
    yield wrap_text(selection.reason)
    if selection.has_clusters:
        yield f"The rows form {k} separate clusters."
    elif k > 1:
        yield f"The rows form no separate clusters: these are {k} segments of a continuum."
    else:
        yield "Note: -k N divides the rows all the same, and a larger --max-k looks for smaller clusters."
