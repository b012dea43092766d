"""Typed columns, independent of the library that stores them."""

import datetime
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._arguments import Array

MISSING_CODE = -1


class ColumnKind(Enum):
    NUMERIC = auto()  # Integers, floats and decimals. Also an untyped column of only missing values.
    BOOLEAN = auto()
    CATEGORICAL = auto()  # A declared categorical, enum or dictionary type, with values of any type.
    STRING = auto()  # Also Python objects of which some are strings. The others are converted by `str`.
    TEMPORAL = auto()  # Dates, times, durations and periods.
    VECTOR = auto()  # A list or an array in each row.
    OTHER = auto()  # Binary data, records, complex numbers and any other type.


@dataclass(frozen=True)
class Categories:
    """A factorized column: row i has `values[codes[i]]`, or is missing if its code is `MISSING_CODE`.

    `codes` has shape (n_rows,) and dtype intp. `values` are distinct Python objects.
    """

    codes: Array
    values: list[Any]

    def sort_values(self, key: Callable[[Any], Any] | None = None) -> Categories:
        """Returns the same column, with the values that occur in ascending order."""
        keys = self.values if key is None else list(map(key, self.values))
        counts = np.bincount(self.codes - MISSING_CODE)[1:]
        return self._select_values(sorted(np.flatnonzero(counts).tolist(), key=keys.__getitem__))

    def order_by_first_row(self) -> Categories:
        """Returns the same column, with the values that occur in order of first appearance."""
        row_count = len(self.codes)
        first_rows = np.full(len(self.values) + 1, row_count)  # The last element is for MISSING_CODE.
        np.minimum.at(first_rows, self.codes, np.arange(row_count))
        used_codes = np.flatnonzero(first_rows[:-1] < row_count)
        return self._select_values(used_codes[np.argsort(first_rows[used_codes])].tolist())

    def convert_to_strings(self) -> Categories:
        """Returns the column with its values formatted as strings, and sorted."""
        strings = list(map(_format_value, self.values))
        new_codes = {string: code for code, string in enumerate(sorted(set(strings)))}
        return Categories(remap_codes(self.codes, [new_codes[string] for string in strings]), list(new_codes))

    def _select_values(self, old_codes: list[int]) -> Categories:
        new_codes = np.full(len(self.values), MISSING_CODE)
        new_codes[old_codes] = np.arange(len(old_codes))
        return Categories(remap_codes(self.codes, new_codes), [self.values[code] for code in old_codes])


def remap_codes(codes: Array, new_codes: Array | list[int]) -> Array:
    """Returns `new_codes[codes]`, in which `MISSING_CODE` is preserved."""
    lookup_table = np.append(np.asarray(new_codes, np.intp), MISSING_CODE)
    return np.asarray(lookup_table[codes])


def factorize_by_first_row(first_rows: Array, null_mask: Array | None) -> tuple[Array, Array]:
    """Takes, for each row, the index of the first row with an equal value.

    Returns the codes in order of first appearance, and for each code the index of its first row.
    """
    is_first = first_rows == np.arange(len(first_rows))
    if null_mask is not None:
        is_first &= ~null_mask
    codes = (np.cumsum(is_first) - 1)[first_rows]
    if null_mask is not None:
        codes[null_mask] = MISSING_CODE
    return codes, np.flatnonzero(is_first)


def _format_value(value: object) -> str:
    """`str`, but dates and durations have one format whether they are Python's classes or pandas's."""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        return str(datetime.timedelta(seconds=value.total_seconds()))
    return str(value.tolist() if isinstance(value, np.ndarray) else value)


def factorize_array(values: Array, missing_mask: Array | None = None) -> tuple[Array, Array]:
    """Returns the codes of a 1-D array of a sortable dtype, and its distinct values in ascending order."""
    if missing_mask is not None:
        codes = np.full(len(values), MISSING_CODE, np.intp)
        codes[~missing_mask], distinct_values = factorize_array(values[~missing_mask])
        return codes, distinct_values
    if values.dtype.kind == "b":
        # NumPy sorts booleans by their bytes, and True can be any nonzero byte.
        codes, distinct_values = factorize_array(np.minimum(values.view(np.uint8), 1))
        return codes, distinct_values.astype(bool)
    if values.dtype.kind in "iu" and len(values) and values.min() >= 0 and int(values.max()) <= len(values):
        # For small non-negative integers, counting takes linear time and avoids a sort.
        integers = values.astype(np.intp, copy=False)
        is_used = np.bincount(integers) > 0
        return (np.cumsum(is_used) - 1)[integers], np.flatnonzero(is_used)
    distinct_values, codes = np.unique(values, return_inverse=True)
    return codes, distinct_values


class Column:
    """One column of a table.

    Attributes
    ----------
    name
        The column's name in its table, or its index if the table has no names.
    kind : ColumnKind
    null_mask : ndarray of shape (n_rows,) or None
        True where the container marks a value as null or masked. None if there is no such row.
    is_ordered : bool
        Whether a categorical column declares an order.
    """

    def __init__(
        self,
        kind: ColumnKind,
        row_count: int,
        null_mask: Array | None,
        factorize: Callable[[], Categories],
        is_ordered: bool = False,
    ) -> None:
        self.name: Any = None
        self.kind = kind
        self.null_mask = null_mask if null_mask is not None and null_mask.any() else None
        self.is_ordered = is_ordered
        self._row_count = row_count
        self._factorize = factorize

    def __len__(self) -> int:
        return self._row_count

    @cached_property
    def missing_mask(self) -> Array | None:
        """As `null_mask`, and also True for NaN."""
        return self.null_mask

    def factorize(self) -> Categories:
        """Returns integer codes and the distinct values. The result is not cached.

        An ordered categorical column has all its declared values, in their order. Other columns have only the
        values that occur: numbers and booleans in ascending order, and the rest in order of first appearance.
        """
        return self._factorize()


class NumericColumn(Column):
    """A column of numbers or booleans, stored as 1-D `chunks` of one dtype. There is at least one chunk."""

    def __init__(self, chunks: list[Array], null_mask: Array | None = None) -> None:
        self.chunks = chunks
        self.dtype = chunks[0].dtype
        kind = ColumnKind.BOOLEAN if self.dtype.kind == "b" else ColumnKind.NUMERIC
        # `factorize` is overridden: a bound method here would be a reference cycle that keeps the data alive.
        super().__init__(kind, sum(map(len, chunks)), null_mask, NotImplemented)

    @cached_property
    def missing_mask(self) -> Array | None:
        if self.dtype.kind in "biu":
            return self.null_mask
        mask = np.concatenate([np.isnan(chunk) for chunk in self.chunks])
        if self.null_mask is not None:
            mask |= self.null_mask
        return mask if mask.any() else None

    def get_values(self) -> Array:
        """Returns the values in their dtype: a view if there is one chunk. Null rows are arbitrary."""
        return self.chunks[0] if len(self.chunks) == 1 else np.concatenate(self.chunks)

    def to_numpy(self) -> Array:
        """As `get_values`, but a column with nulls is copied to floats with NaN in those rows."""
        if self.null_mask is None:
            return self.get_values()
        values = np.concatenate(self.chunks, dtype=self.dtype if self.dtype.kind == "f" else np.float64)
        values[self.null_mask] = np.nan
        return values

    def factorize(self) -> Categories:
        codes, distinct_values = factorize_array(self.get_values(), self.missing_mask)
        return Categories(codes, distinct_values.tolist())


class VectorChunk(NamedTuple):
    """Consecutive rows of a `VectorColumn`."""

    lengths: Array  # The length of each row's vector, or -1 for a null row.
    read_elements: Callable[[], Column]  # Returns the elements of all rows, concatenated.


class VectorColumn(Column):
    """A column with a list or an array in each row. `iter_chunks` yields only nonempty chunks."""

    def __init__(
        self,
        row_count: int,
        null_mask: Array | None,
        factorize: Callable[[], Categories],
        iter_chunks: Callable[[], Iterator[VectorChunk]],
    ) -> None:
        super().__init__(ColumnKind.VECTOR, row_count, null_mask, factorize)
        self.iter_chunks = iter_chunks


def create_categorical_column(indices: Array, dictionary: Column, is_ordered: bool) -> Column:
    """Returns the column whose row i is `dictionary[indices[i]]`, or missing for `MISSING_CODE`.

    `dictionary` can contain duplicates and missing values.
    """
    null_mask = indices == MISSING_CODE
    if dictionary.missing_mask is not None:
        null_mask |= dictionary.missing_mask[indices]

    def factorize() -> Categories:
        declared = dictionary.factorize().order_by_first_row()
        categories = Categories(remap_codes(indices, declared.codes), declared.values)
        return categories if is_ordered else categories.order_by_first_row()

    return Column(ColumnKind.CATEGORICAL, len(indices), null_mask, factorize, is_ordered)
