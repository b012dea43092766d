"""Reads a sheet of a workbook. Its layout is detected as in a text file, and its values keep their types."""

import re
import zipfile
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, BinaryIO

import python_calamine as calamine
from click import ClickException

from ..._text import format_list
from ..number_format import is_number
from ..options import Options
from ..table import Table
from .layout import HEAD_ROW_COUNT, detect_layout
from .records import build_table, format_value
from .source import check_unpacked_size, open_seekable

type Rows = dict[int, list[Any]]  # equally long, by their index in the sheet
type Range = tuple[tuple[int, int], tuple[int, int]]  # its first and last (row, column)

_MIN_TABLE_ROWS = 3
_MAX_LISTED_SHEETS = 10
_MAX_SPARSE_AREA = 1_000_000  # cells in a mostly empty sheet that calamine may allocate, at 32 bytes each
_ERROR_LITERALS = ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
_DIMENSION = re.compile(rb'dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')


def read_workbook(path: str, options: Options) -> Table:
    """The sheet that `options` names, or else the first visible one with a table."""
    try:
        with open_seekable(path) as file:
            is_sparse = _check_archive(file)
            file.seek(0)
            book = calamine.CalamineWorkbook.from_filelike(file)  # detects the format from the content
            names = _list_candidate_sheets(book, options.sheet)
            sheets = (
                (name, _read_sparse_sheet(file, name) if is_sparse else _read_dense_sheet(book, name))
                for name in names
            )
            first = next(sheets)
            name, rows = next((sheet for sheet in chain([first], sheets) if _has_table(sheet[1])), first)
    except (calamine.CalamineError, zipfile.BadZipFile, SyntaxError) as error:
        raise ClickException(f"cannot read the workbook: {error}") from error
    table = _convert_rows([row for index, row in rows.items() if index >= (options.skip or 0)], options)
    if len(names) > 1:
        others = format_list([other for other in names if other != name], _MAX_LISTED_SHEETS)
        table.notes.insert(0, f"Read the sheet {name!r}. --sheet chooses another: {others}.")
    return table


def _check_archive(file: BinaryIO) -> bool:
    """Checks the unpacked size. Returns whether an xlsx sheet spans far more cells than it stores."""
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        check_unpacked_size(sum(member.file_size for member in archive.infolist()), file.seek(0, 2))
        for member in archive.infolist():
            with archive.open(member) as content:
                if match := _DIMENSION.search(content.read(4096)):
                    width = sum((code - 64) * 26**power for power, code in enumerate(match[1][::-1]))
                    if width * int(match[2]) > max(_MAX_SPARSE_AREA, member.file_size):
                        return True
    return False


def _list_candidate_sheets(book: calamine.CalamineWorkbook, requested: str | None) -> list[str]:
    if requested is None:
        names = [s.name for s in book.sheets_metadata if s.visible == calamine.SheetVisibleEnum.Visible]
    else:
        names = [name for name in book.sheet_names if name.lower() == requested.lower()][:1]
    if not names:
        known = format_list(book.sheet_names, _MAX_LISTED_SHEETS)
        raise ClickException(f"no sheet is named {requested!r}. The workbook has {known}.")
    return names


def _read_dense_sheet(book: calamine.CalamineWorkbook, name: str) -> Rows:
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:  # ODS
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        merged = []
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    return _fill_merged_ranges(dict(enumerate(rows)), merged)


def _read_sparse_sheet(file: BinaryIO, name: str) -> Rows:
    """openpyxl is much slower than calamine, but its memory does not depend on the position of a cell."""
    import openpyxl

    sheet = openpyxl.load_workbook(file, data_only=True)[name]
    # The public iterators create every cell of the bounding box.
    cells = sorted(getattr(sheet, "_cells", {}).items())
    indices = {column: index for index, column in enumerate(sorted({column for (_, column), _ in cells}))}
    rows: Rows = {}
    for (row, column), cell in cells:
        rows.setdefault(row - 1, [None] * len(indices))[indices[column]] = cell.value
    merged = [
        ((area.min_row - 1, indices[area.min_col]), (area.max_row - 1, indices[area.max_col]))
        for area in (sheet.merged_cells.ranges if cells else [])
    ]
    return _fill_merged_ranges(rows, merged)


def _fill_merged_ranges(rows: Rows, merged: Sequence[Range]) -> Rows:
    """A merged number fills its range. Merged text fills only its first column, since it may be a title."""
    for (top, left), (bottom, right) in merged:
        if left < len(rows.get(top, [])):
            value = rows[top][left]
            end = min(right + 1, len(rows[top])) if type(value) in (int, float) else left + 1
            for index in filter(rows.__contains__, range(top, bottom + 1)):
                rows[index][left:end] = [value] * (end - left)
    return rows


def _has_table(rows: Rows) -> bool:
    """A cover sheet has hardly a row with a number."""
    numeric_rows = (row for row in rows.values() if any(is_number(str(value)) for value in row))
    return len(list(islice(numeric_rows, _MIN_TABLE_ROWS))) == _MIN_TABLE_ROWS


def _is_filled(value: Any) -> bool:
    return value is not None and not (isinstance(value, str) and not value.strip())


def _convert_rows(rows: Sequence[list[Any]], options: Options) -> Table:
    """The table in `rows`, without empty columns, and without empty rows above and below the data."""
    filled_indices = [index for index, row in enumerate(rows) if any(map(_is_filled, row))]
    filled_columns = (column for column in zip(*rows, strict=True) if any(map(_is_filled, column)))
    columns = [list(map(_normalize_value, column)) for column in filled_columns]
    head = [
        ["" if column[index] is None else format_value(column[index]) for column in columns]
        for index in filled_indices[:HEAD_ROW_COUNT]
    ]
    layout = detect_layout(head, options.header, allow_titles=options.skip is None)
    data_indices = filled_indices[layout.start :]
    body = slice(data_indices[0], data_indices[-1] + 1) if data_indices else slice(0)
    table = build_table((column[body] for column in columns), layout.header)
    table.separator = ","
    table.missing_literals = _ERROR_LITERALS
    table.notes = layout.notes
    return table


def _normalize_value(value: Any) -> Any:
    """A workbook stores every number as a float, years and identifiers too. An error keeps its text."""
    if type(value) is float:
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    return value.value if type(value) is calamine.CellError else value
