"""Interprets the values of a column: codes that mean missing, and numbers that are stored as text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .column import MISSING_CODE, Categories, Column, ColumnKind, NumericColumn, remap_codes

MissingValue = str | int | float


def parse_number(value: object) -> float | None:
    """Returns the number that `value` is or spells, or None."""
    if isinstance(value, str) and "_" in value:  # `float` accepts "1_0".
        return None
    try:
        return float(value)  # type: ignore[arg-type]
    except TypeError, ValueError, OverflowError:
        return None


def create_factorized_column(source: Column, categories: Categories) -> Column:
    """Returns a column like `source` that holds `categories`, so that `factorize` takes no time."""
    null_mask = categories.codes == MISSING_CODE
    column = Column(source.kind, len(source), null_mask, lambda: categories, source.is_ordered)
    column.name = source.name
    return column


def create_numeric_column(source: Column, codes: Any, numbers: Sequence[float | None]) -> NumericColumn:
    """Returns the column, named like `source`, whose row i is `numbers[codes[i]]`. None is missing."""
    column = NumericColumn([np.array([*numbers, None], np.float64)[codes]])
    column.name = source.name
    return column


def mask_numbers(column: NumericColumn, missing_values: Sequence[MissingValue]) -> NumericColumn:
    """Returns `column` with nulls in place of `missing_values`. Booleans are never codes."""
    numbers = [number for number in map(parse_number, missing_values) if number is not None]
    if not numbers or column.kind is ColumnKind.BOOLEAN:
        return column
    null_mask = np.zeros(len(column), bool) if column.null_mask is None else column.null_mask.copy()
    with np.errstate(over="ignore"):
        for number in numbers:
            # The comparison rounds `number` to the precision of a float32 column.
            null_mask |= np.concatenate([chunk == number for chunk in column.chunks])
    masked = NumericColumn(column.chunks, null_mask)
    masked.name = column.name
    return masked


def mask_categories(categories: Categories, missing_values: Sequence[MissingValue]) -> Categories:
    """Returns `categories` without blank strings and `missing_values`. -1 and "-1" match each other."""
    numbers = {number for number in map(parse_number, missing_values) if number is not None}
    excluded = set(missing_values)

    def is_missing(value: object) -> bool:
        if isinstance(value, str) and (value in excluded or not value.strip()):
            return True
        return bool(numbers) and not isinstance(value, bool) and parse_number(value) in numbers

    is_kept = ~np.fromiter(map(is_missing, categories.values), bool, len(categories.values))
    if is_kept.all():
        return categories
    codes = remap_codes(categories.codes, np.where(is_kept, np.cumsum(is_kept) - 1, MISSING_CODE))
    return Categories(codes, [categories.values[code] for code in np.flatnonzero(is_kept)])
