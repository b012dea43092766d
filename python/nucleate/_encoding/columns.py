"""Converts typed columns to the core's input: numbers, ranks or category codes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._arguments import Array
from .._params import ParameterError
from .._table import Categories, Column, ColumnKind, NumericColumn
from .._table.column import MISSING_CODE
from .._table.roles import Role
from .._table.values import MissingValue, create_numeric_column, mask_categories, mask_numbers, parse_number
from .._text import format_list, truncate_text

Category = str | int | float | bool

# The dtypes that the core reads in place.
_CORE_DTYPES = (np.float64, np.float32, np.int64, np.int32)
_BOOLEAN_LITERALS = {"true": True, "false": False}
_MAX_LISTED_CATEGORIES = 5
_MAX_VALUE_LENGTH = 40


@dataclass(frozen=True)
class EncodedColumn:
    """One input column of an encoding.

    `categories` has the value of each indicator, or the levels of an ordinal column in ascending order.
    """

    name: Any
    role: Role
    reason: str
    categories: list[Category] = field(default_factory=list)
    missing_values: tuple[MissingValue, ...] = ()


def normalize_values(values: list[Any]) -> list[Category]:
    """Converts `values` to Python booleans, numbers or strings, which JSON can store.

    Integral floats become integers, because pandas stores an integer column with missing values as floats.
    """
    types = set(map(type, values))
    if types <= {str}:
        return values
    if types <= {bool, np.bool_}:
        return list(map(bool, values))
    if all(issubclass(item, Integral) for item in types):
        return list(map(int, values))
    if all(issubclass(item, Real | Decimal) for item in types) and all(map(math.isfinite, values)):
        return [int(value) if value == int(value) else float(value) for value in values]
    strings = Categories(np.arange(len(values)), values).convert_to_strings()
    return [strings.values[code] for code in strings.codes]


def read_categories(column: Column, missing_values: Sequence[MissingValue]) -> Categories:
    """Factorizes `column` with normalized values."""
    if isinstance(column, NumericColumn):
        categories = _factorize_numbers(mask_numbers(column, missing_values))
    else:
        categories = mask_categories(column.factorize(), missing_values)
    return Categories(categories.codes, normalize_values(categories.values))


def _factorize_numbers(column: NumericColumn) -> Categories:
    categories = column.factorize()
    if (row := find_first_row(categories, list(map(math.isinf, categories.values)))) is not None:
        raise ValueError(f"Input X contains infinity at row {row}, column {column.name!r}.")
    if column.dtype != np.float32:
        return categories
    # The shortest decimal form makes 0.1 the same category in float32 and float64.
    values = [value if value.is_integer() else float(str(np.float32(value))) for value in categories.values]
    return Categories(categories.codes, values)


def read_numbers(column: Column, missing_values: Sequence[MissingValue]) -> list[Array]:
    """Returns the chunks of a numeric column, with NaN for missing values. Text is parsed."""
    if not isinstance(column, NumericColumn):
        column = _parse_numbers(column, missing_values)
    column = mask_numbers(column, missing_values)
    chunks = column.chunks if column.null_mask is None else [column.to_numpy()]
    dtype = chunks[0].dtype
    if dtype not in _CORE_DTYPES:
        dtype = np.dtype(np.float32 if dtype.itemsize <= 2 else np.float64)
    return [np.require(chunk, dtype, "A") for chunk in chunks]


def _parse_numbers(column: Column, missing_values: Sequence[MissingValue]) -> NumericColumn:
    categories = read_categories(column, missing_values)
    is_parsable = column.kind in (ColumnKind.STRING, ColumnKind.CATEGORICAL)
    numbers = [parse_number(value) if is_parsable else None for value in categories.values]
    is_invalid = [number is None for number in numbers]
    if (row := find_first_row(categories, is_invalid)) is not None:
        raise ParameterError(
            f"Column {column.name!r} must hold numbers, but has {format_value(categories, row)} in row {row}."
            " If that means a missing value, list it in missing_values."
        )
    return create_numeric_column(column, categories.codes, numbers)


def match_categories(name: Any, categories: Categories, known_values: list[Category]) -> Array:
    """Returns the index in `known_values` of each of `categories.values`, or `len(known_values)`.

    A reader infers a column's type from its values, so the same category can be 2 in one file and "2" in
    another. Values of a type that cannot match are an error, since all of them would silently be unknown.
    """
    values: list[Any] = categories.values
    keys: list[Any] = known_values
    is_incompatible = [False] * len(values)
    if values and keys and isinstance(values[0], str) != isinstance(keys[0], str):
        values = list(map(_parse_literal, values))
        keys = list(map(_parse_literal, keys))
        is_only_text = all(isinstance(key, str) for key in keys)
        is_incompatible = [is_only_text or isinstance(value, str) for value in values]
    if (row := find_first_row(categories, is_incompatible)) is not None:
        raise ParameterError(
            f"Column {name!r} has {format_value(categories, row)} in row {row}, but its categories are of"
            f" type {type(known_values[0]).__name__}: {format_categories(known_values)}."
            " Convert the column to that type."
        )
    indices = {key: index for index, key in enumerate(keys)}
    loose_indices = {_strip_zero_fraction(key): index for key, index in indices.items()}
    matches = (
        indices.get(value, loose_indices.get(_strip_zero_fraction(value), len(keys))) for value in values
    )
    return np.fromiter(matches, np.intp, len(values))


def _strip_zero_fraction(value: Category) -> Category:
    """Converts "2.0", which is how the float 2 reads in a column that also has text, to "2"."""
    return value.removesuffix(".0") if isinstance(value, str) else value


def _parse_literal(value: Category) -> Category:
    """Returns the integer, float or boolean that a string spells. Any other value is returned unchanged."""
    if not isinstance(value, str):
        return value
    number = parse_number(value)
    if number is None or not math.isfinite(number):
        return _BOOLEAN_LITERALS.get(value.lower(), value)
    return int(value) if value.isdecimal() else number  # A float would round a long integer.


def convert_to_ranks(indices: Array, level_count: int, codes: Array) -> Array:
    """Returns `indices[codes]` as floats, with NaN for a missing value and for the index `level_count`."""
    ranks: Array = np.append(np.where(indices < level_count, indices, np.nan), np.nan)[codes]
    return ranks


def convert_to_core_codes(new_codes: Array, codes: Array) -> Array:
    """Returns `new_codes[codes]` as int32, with `MISSING_CODE` preserved."""
    core_codes: Array = np.append(new_codes, MISSING_CODE).astype(np.int32)[codes]
    return core_codes


def select_rows(categories: Categories, is_selected: Array | list[bool]) -> Array:
    """Returns the indices of the rows whose value is selected. `is_selected` is parallel to the values."""
    if not np.any(is_selected):
        return np.empty(0, np.intp)
    return np.flatnonzero(np.append(is_selected, False)[categories.codes])


def find_first_row(categories: Categories, is_selected: Array | list[bool]) -> int | None:
    rows = select_rows(categories, is_selected)
    return int(rows[0]) if len(rows) else None


def format_value(categories: Categories, row: int) -> str:
    return truncate_text(repr(categories.values[categories.codes[row]]), _MAX_VALUE_LENGTH)


def format_categories(values: list[Category]) -> str:
    return format_list(
        [truncate_text(repr(value), _MAX_VALUE_LENGTH) for value in values], _MAX_LISTED_CATEGORIES
    )
