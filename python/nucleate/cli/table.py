"""The typed table that every reader returns, and the lookup of its columns by name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from click import ClickException
from numpy.typing import NDArray

from .._chunks import Chunks
from .streams import format_path

type Numbers = NDArray[np.float64]
type Matrix = NDArray[Any] | Chunks  # `Chunks` has a part for each file

UNIT_KEY = b"nucleate:unit"  # the Parquet field metadata that keeps a percent or currency sign
_MAX_LISTED_NAMES = 40
_MIN_PARALLEL_ROW_COUNT = 10_000  # on shorter columns, threads mostly contend for the GIL


def is_string_type(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_number_type(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind))


def is_list_type(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def map_columns[T](function: Callable[[int], T], indices: Collection[int], row_count: int) -> dict[int, T]:
    """Calls `function` in parallel on long columns, since Arrow and NumPy release the GIL."""
    if row_count < _MIN_PARALLEL_ROW_COUNT:
        return {index: function(index) for index in indices}
    with ThreadPoolExecutor(pa.cpu_count()) as executor:
        return dict(zip(indices, executor.map(function, indices), strict=True))


def list_parts(matrix: Matrix) -> list[NDArray[Any]]:
    return matrix.parts if isinstance(matrix, Chunks) else [matrix]


def map_parts(function: Callable[[NDArray[Any]], NDArray[Any]], matrix: Matrix) -> Matrix:
    return Chunks(list(map(function, matrix.parts))) if isinstance(matrix, Chunks) else function(matrix)


def normalize_name(name: str) -> str:
    """`name` in lower case, with spaces for underscores, and without the apostrophe of a formula guard."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().removeprefix("'").casefold()


def make_unique_names(names: Sequence[str]) -> list[str]:
    """Names blank columns by position, and numbers the duplicates, ignoring case."""
    unique: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for position, given in enumerate(names, 1):
        name = stem = given.strip() or f"column{position}"
        while name.lower() in unique:
            counts[stem.lower()] += 1
            name = f"{stem}_{counts[stem.lower()] + 1}"
        unique[name.lower()] = name
    return list(unique.values())


@dataclass
class Table:
    """Every field of the input, in file order: in Arrow `columns`, or in the `matrix` of a .npy file."""

    columns: list[pa.ChunkedArray]
    header: list[str] | None = None  # as written in the file
    matrix: Matrix | None = None
    separator: str | None = None  # of a text file or sheet
    schema: pa.Schema | None = None  # of a Parquet file
    is_embedding: bool = False  # whether the format implies that all numeric columns have one scale
    # For a string column in which some values were stored as numbers: those numbers, and NaN elsewhere.
    stored_numbers: dict[int, Numbers] = field(default_factory=dict)
    # What the file's metadata says of a column, where its Arrow type does not: "identifier", "period", ...
    logical_types: dict[int, str] = field(default_factory=dict)
    ordered_levels: dict[int, list[str]] = field(default_factory=dict)  # of ordered categorical columns
    units: dict[int, str] = field(default_factory=dict)  # a percent or currency sign, or a unit of time
    missing_literals: Sequence[str] = ()  # in addition to those of every format
    notes: list[str] = field(default_factory=list)
    rows_by_path: dict[str, slice] = field(default_factory=dict)  # if there are several files
    vectors: dict[int, Chunks] = field(default_factory=dict)  # the memory maps behind columns of vectors

    @cached_property
    def names(self) -> list[str]:
        column_count = len(self.columns) if self.matrix is None else self.matrix.shape[1]
        return make_unique_names(self.header or [""] * column_count)

    @property
    def row_count(self) -> int:
        if self.matrix is not None:
            return len(self.matrix)
        return len(self.columns[0]) if self.columns else 0

    def get_column(self, index: int, rows: slice = slice(None)) -> pa.ChunkedArray:
        if self.matrix is None:
            return self.columns[index][rows]
        start, stop, _ = rows.indices(len(self.matrix))
        chunks = []
        for part in list_parts(self.matrix):
            chunks.append(part[max(start, 0) : max(stop, 0), index].astype(part.dtype.newbyteorder("=")))
            start -= len(part)
            stop -= len(part)
        return pa.chunked_array(chunks)

    def select(self, indices: Sequence[int], rows: slice) -> Table:
        """Those columns and rows, with the metadata that formats them."""

        def reindex[T](values: dict[int, T]) -> dict[int, T]:
            return {position: values[index] for position, index in enumerate(indices) if index in values}

        return Table(
            [self.get_column(index, rows) for index in indices],
            stored_numbers={index: numbers[rows] for index, numbers in reindex(self.stored_numbers).items()},
            logical_types=reindex(self.logical_types),
            units=reindex(self.units),
        )

    def get_text(self, row: int, column: int) -> str:
        """One field of a column of strings, numbers or lists."""
        value = self.get_column(column, slice(row, row + 1))[0].as_py()
        return "" if value is None else str(value)

    def describe_field(self, row: int, column: int, count: int = 1) -> str:
        """Locates the first of `count` invalid fields."""
        text = self.get_text(row, column)[:60]
        others = f" (and {count - 1:,} more such fields)" if count > 1 else ""
        return f"row {self.locate_row(row)}, column {self.names[column]!r} holds {text!r}{others}"

    def locate_row(self, row: int) -> str:
        """The number of the row in its file, and that file if there are several."""
        for path, rows in self.rows_by_path.items():
            if row < rows.stop:
                return f"{row - rows.start + 1} of {format_path(path)}"
        return str(row + 1)

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            indices.setdefault(normalize_name(name), []).append(index)
        return indices

    def _match_name(self, name: str) -> list[int]:
        matches = self._indices_by_name.get(normalize_name(name), [])
        return [index for index in matches if self.names[index] == name] or matches

    def find_column(self, name: str, *, allow_position: bool = True) -> int:
        """The index of the column `name`, ignoring case, spaces and underscores unless that is ambiguous."""
        matches = self._match_name(name)
        if len(matches) == 1:
            return matches[0]
        if allow_position and not matches and name.strip().isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        known = ", ".join(map(repr, self.names[:_MAX_LISTED_NAMES]))
        raise ClickException(f"{len(matches) or 'no'} columns are named {name!r}. The file has {known}.")

    def find_columns(self, lists: Sequence[str]) -> list[int]:
        """The indices for comma-separated `lists` of names or positions. A whole name may contain commas."""
        names = [name for text in lists for name in ([text] if self._match_name(text) else text.split(","))]
        return list(dict.fromkeys(self.find_column(name) for name in names))
