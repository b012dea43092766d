"""Decides which columns are clustered, as numbers or as categories, and why the others are left out.

`_table.roles` has the rules that `TableEncoder` shares. This module adds those that depend on the file.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .._table import read_column
from .._table.roles import Role, infer_role, split_name
from .number_format import TEXT, is_number
from .parsing import ColumnParser
from .table import Numbers, Table

MIN_EVIDENCE_ROWS = 10  # in fewer rows, a sequence or a sum may be chance

_SAMPLE_SIZE = 10_000
# Text among numbers is a level, such as 5+, if there are few values and it is not rare. Else it is an error.
_MAX_MIXED_LEVELS = 16
_MIN_TEXT_FRACTION = 0.01
_CODE_NAME = re.compile(r"((?<!a)(?<!ac|lu|qu|ol|ip|um)id|no|num|key)$")  # but not paid, acid or fluid
_LONGITUDE_NAMES = {"lon", "lng", "long", "longitude"}
_MAX_SCALE_LEVELS = 32  # so few values that repeat form a scale, as in education_num
_MIN_CODE_DIGITS = 7  # amounts seldom all have the same number of digits
_MIN_KEY_DIGITS = 5  # in a first column without duplicates
_SERIAL_DATE_RANGE = (32_874, 51_136)  # 1990 to 2040, in days since 1900


@lru_cache(maxsize=1)
def sample_rows(row_count: int) -> NDArray[np.bool_]:
    """The mask of a fixed random sample."""
    mask = np.zeros(row_count, np.bool_)
    mask[np.random.default_rng(0).choice(row_count, min(row_count, _SAMPLE_SIZE), replace=False)] = True
    return mask


def _infer_role(name: str, values: Numbers | pa.Array) -> Role:
    column = read_column(values, name)
    column.name = name
    return infer_role(column).role


def is_row_index(table: Table, index: int) -> bool:
    """Whether the metadata says so, or this column and those before it have blank names."""
    is_unnamed = table.header is not None and not any(map(str.strip, islice(table.header, index + 1)))
    return is_unnamed or table.logical_types.get(index) == "identifier"


def is_text(parser: ColumnParser, index: int, numbers: Numbers | None) -> bool:
    """Whether a column is not one of numbers. `numbers` is its parsed form, if it was parsed."""
    if numbers is None or parser.table.logical_types.get(index) == "categorical":
        return True
    if parser.get_type_name(index) != "string":
        return False
    text_count = np.count_nonzero(numbers == TEXT)
    present_count = np.count_nonzero(~np.isnan(numbers))
    if parser.get_format(index).boolean_literals:
        # A third answer is a category. So is none, if it takes the place of no.
        return bool(text_count or np.count_nonzero(numbers == 1) == present_count < len(numbers))
    if 2 * text_count > present_count:
        return True
    is_frequent = text_count >= max(2, _MIN_TEXT_FRACTION * present_count)
    return bool(is_frequent and len(np.unique(numbers)) <= min(_MAX_MIXED_LEVELS, present_count / 2))


def sample_repeating_text(parser: ColumnParser, index: int) -> pa.Array | None:
    """A sample of the column as text, if its values occur at least twice on average. Names do not."""
    rows = sample_rows(parser.table.row_count)
    sample = parser.parse_categories(index, rows=rows).dictionary_decode().drop_null()
    return sample if 0 < 2 * len(sample.unique()) <= len(sample) else None


def infer_text_role(parser: ColumnParser, index: int) -> Role:
    """Whether a column of text holds categories, one value, or dates, identifiers or sentences."""
    sample = sample_repeating_text(parser, index)
    return Role.TEXT if sample is None else _infer_role(parser.table.names[index], sample)


def describe_text(parser: ColumnParser, index: int) -> str:
    """The reason to leave out a column of text. An example shows why units and dates are not numbers."""
    example = next((text for text in parser.get_sample(index) if not is_number(text)), "")
    return f"text such as {example[:20]!r}" if re.match(r"\W*\d", example) else "text"


def explain_unused_numbers(parser: ColumnParser, index: int, numbers: Numbers) -> str | None:
    """The reason to leave out a column of numbers, if there is one."""
    names = parser.table.names
    if re.fullmatch(r"cluster(_\d+)? distance(_\d+)?", f"{names[index - 1]} {names[index]}"):
        return "added by --distance"
    # Invalid fields are reported only if the column is used.
    valid = np.where(is_invalid, np.nan, numbers) if (is_invalid := np.isinf(numbers)).any() else numbers
    role = _infer_role(names[index], valid)
    if role is Role.CONSTANT:  # a second value shows whether the name marks an identifier or a date
        role = _infer_role(names[index], np.nanmax(valid) + np.array([0.0, 2.0]))
    is_unused = role in (Role.EMPTY, Role.DATE) or (
        role is Role.IDENTIFIER and not parser.get_format(index).unit
    )
    return str(role) if is_unused else None


def find_codes(parser: ColumnParser, numbers: Mapping[int, Numbers]) -> dict[int, str]:
    """The columns that may be codes, with the reason. If all may, that is how the table writes numbers."""
    reasons = {index: _find_code_evidence(parser, index, column) for index, column in numbers.items()}
    codes = {index: f"may be a code, since {reason}" for index, reason in reasons.items() if reason}
    return codes if len(codes) < len(numbers) else {}


def _find_code_evidence(parser: ColumnParser, index: int, numbers: Numbers) -> str | None:
    # Most columns have a fraction in their first rows, which avoids the full pass.
    if parser.get_format(index).unit or any(
        (np.floor(part) < part).any() for part in (numbers[:100], numbers)
    ):
        return None
    numbers = numbers[np.isfinite(numbers)]
    if len(numbers) < MIN_EVIDENCE_ROWS:
        return None
    distinct = np.unique(sample := numbers[sample_rows(len(numbers))])
    if any(re.fullmatch(r"\s*0\d+\s*", text) for text in parser.get_sample(index)):
        return "its numbers have leading zeros"
    is_scale = len(distinct) <= min(_MAX_SCALE_LEVELS, len(sample) / 2)
    if _CODE_NAME.search(split_name(parser.table.names[index])) and not is_scale:
        return "its name ends like that of an identifier"
    if (np.diff(numbers) > 0).all():
        return "its integers rise in every row"
    if not (distinct % 10).any():
        return None  # round amounts
    if _SERIAL_DATE_RANGE[0] <= distinct[0] and distinct[-1] <= _SERIAL_DATE_RANGE[1]:
        return "its numbers could be a spreadsheet's dates"
    digit_count = len(f"{distinct[-1]:.0f}")
    min_digits = _MIN_KEY_DIGITS if index == 0 and len(distinct) == len(sample) else _MIN_CODE_DIGITS
    if digit_count >= min_digits and distinct[0] >= 10 ** (digit_count - 1):
        return f"all its numbers have {digit_count} digits"
    return None


def find_coordinates(table: Table, numbers: Mapping[int, Numbers]) -> list[int]:
    """The latitude and the longitude, if those are the only columns in `numbers`."""

    def is_axis(index: int, names: set[str], minimum: float, maximum: float) -> bool:
        words = re.findall("[a-z]+", split_name(table.names[index]))
        return (
            bool(names & set(words)) and not ((numbers[index] < minimum) | (numbers[index] > maximum)).any()
        )

    for pair in ([*numbers], [*numbers][::-1]) if len(numbers) == 2 else ():
        if is_axis(pair[0], {"lat", "latitude"}, -90, 90) and is_axis(pair[1], _LONGITUDE_NAMES, -180, 360):
            return pair
    return []
