"""Finds the rows of a text file or sheet that hold no data: units, a repeated header, totals and notes."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from .number_format import TEXT
from .roles import MIN_EVIDENCE_ROWS
from .table import Numbers, Table

_DIGITS = re.compile(r"\d+")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_TOTAL_TOLERANCE = 1e-3  # relative, since the summands may have been rounded
_UNIT = re.compile(r"([(\[].*[)\]]|(in )?[^\s_#]{1,7}([/ ][^\s_]{1,7})?)?")  # (kg), years, mg/dl
_NO_NAME = re.compile(r"\W*(units?)?\W*|[(\[].*", re.IGNORECASE)  # a row of units, in a column of text


def find_non_data_rows(table: Table, parsed: Mapping[int, Numbers]) -> dict[int, str]:
    """The index of each such row, with what it holds. Each file may have its own."""
    found: dict[int, str] = {}
    for rows in (table.rows_by_path.values() or [slice(0, None)]) if table.separator else ():
        part = replace(table, columns=[column[rows] for column in table.columns])
        contents = _search_file(part, {index: column[rows] for index, column in parsed.items()})
        found |= {rows.start + row: content for row, content in contents.items()}
    return found


def _search_file(table: Table, parsed: Mapping[int, Numbers]) -> dict[int, str]:
    numbers = {j: x for j, x in parsed.items() if np.isfinite(x[:100]).sum() > (x[:100] == TEXT).sum()}
    if table.row_count < 3 or not numbers:
        return {}
    header = [name.strip() for name in table.header or ()]
    # As in concatenated files. In the first row, it is a second header, which --skip resolves.
    suspects = np.flatnonzero(next(iter(numbers.values())) == TEXT)[:1000].tolist()
    rows = {row: "the header again" for row in suspects if row and _get_fields(table, row) == header}
    if header and _starts_with_units(table, numbers, header):
        rows[0] = "units, not numbers"
    last = table.row_count - 1
    while last > 2 and not any(np.isfinite(column[last]) for column in numbers.values()):
        first, *others = _get_fields(table, last)
        # A category that other rows have too is data, and so is an identifier like that of the first row.
        is_unique = table.columns[0].index(table.columns[0][last]).as_py() == last
        is_identifier = _DIGITS.sub("0", first) == _DIGITS.sub("0", table.get_text(0, 0).strip())
        if first and others and not any(others) and is_unique and not is_identifier:
            rows[last] = "a note"
        last -= 1
    if _holds_totals(table, numbers, last):
        rows[last] = "the totals of the others"
    return rows


def find_empty_rows(table: Table, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """Those of `rows` in which every field is null, NaN or blank."""
    for index in range(len(table.names)):
        if not len(rows):
            break
        column = table.get_column(index)
        is_empty = column.is_null(nan_is_null=True)
        if column.type == "string":
            is_empty = pc.or_kleene(is_empty, pc.equal(pc.utf8_trim_whitespace(column), ""))
        rows = rows[is_empty.to_numpy()[rows]]
    return rows


def _get_fields(table: Table, row: int) -> list[str]:
    return [table.get_text(row, index).strip() for index in range(len(table.names))]


def _starts_with_units(table: Table, numbers: Mapping[int, Numbers], header: list[str]) -> bool:
    """Whether the first row has short words instead of numbers, below a header that names each column."""
    first = [column[0] for column in numbers.values()]
    if np.isfinite(first).any() or TEXT not in first:
        return False
    fields = _get_fields(table, 0)
    if fields == header or len({header[index] for index in numbers} - {""}) < len(numbers):
        return False
    return all((_UNIT if index in numbers else _NO_NAME).fullmatch(text) for index, text in enumerate(fields))


def _holds_totals(table: Table, numbers: Mapping[int, Numbers], row: int) -> bool:
    """Whether `row` sums the rows above it, which would give it a cluster of its own."""
    present = [column for column in numbers.values() if np.isfinite(column[row])]

    def is_sum(column: Numbers) -> bool:
        with np.errstate(over="ignore", invalid="ignore"):
            total = column[:row].sum(where=np.isfinite(column[:row]))
            return bool(abs(total - column[row]) < _TOTAL_TOLERANCE * abs(column[row]))

    if any(map(_TOTAL.fullmatch, _get_fields(table, row))):
        return len(present) < len(numbers) or any(map(is_sum, present))
    return row + 1 >= MIN_EVIDENCE_ROWS and len(present) > 1 and all(map(is_sum, present))
