"""Locates the table in the first rows of a text file or sheet: its titles, its header and its width."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from click import ClickException

from ..number_format import detect_boolean_literals, get_unit, is_missing, is_number
from .dialect import Row, find_commonest_width

HEAD_ROW_COUNT = 100
_MIN_PROGRESSION_LENGTH = 6  # so many measurements hardly ever increase in equal steps
_MIN_FILLED_FRACTION = 0.25  # of the rows, for a column to be part of the table and not a margin note


@dataclass
class Layout:
    width: int
    header: Row | None
    start: int  # the count of non-blank rows above the data
    notes: list[str]


def detect_layout(rows: Sequence[Row], has_header: bool | None, allow_titles: bool) -> Layout:
    """The layout of the first non-blank `rows`. If `has_header` is None, their fields decide."""
    if not rows:
        raise ClickException("the file is empty.")
    width = find_commonest_width(rows)
    top = _find_first_table_row(rows, width) if allow_titles else 0
    header = None
    if has_header is not False:
        for index in range(max(top - 1, 0), top + 1):
            if _lacks_row_name_field(rows[index], rows[index + 1 :], width):
                header = ["", *rows[index]]
                top = index
                break
        else:
            # numpy.savetxt writes the header as a comment.
            first = rows[top][1:] if rows[top][0] == "#" and len(rows[top]) == width + 1 else rows[top]
            header = first if has_header or _is_header(first, rows[top + 1 :]) else None
    if header is None:
        return Layout(width, None, 0, ["The first row is data, so columns are named by position."])
    overflow = [*header[width:], *(text for row in rows[top + 1 :] for text in row[len(header) :])]
    if "".join(overflow).strip():
        width = len(header)  # the rows are invalid, not the header
    notes = [f"Skipped the text above the header, from {rows[0][0][:60]!r}."] if top else []
    return Layout(width, (header + [""] * width)[:width], top + 1, notes)


def _find_first_table_row(rows: Sequence[Row], width: int) -> int:
    """A title fills few columns, or has another width than the header. The first column is ignored."""
    filled = [{index for index, text in enumerate(row[:width]) if index and text.strip()} for row in rows]
    counts = Counter(index for columns in filled for index in columns)
    threshold = _MIN_FILLED_FRACTION * max(counts.values(), default=0)
    in_table = {index for index, count in counts.items() if count > threshold}
    full = [index for index, columns in enumerate(filled) if 2 * len(columns & in_table) > len(in_table)]
    top = full[0] if full else 0
    regular = next((index for index in full if len(rows[index]) == width), top)
    return regular if _is_all_words(rows[regular]) else top


def _is_all_words(row: Row) -> bool:
    present = [text for text in row if not is_missing(text)]
    return len(present) > 1 and not any(map(is_number, present)) and not detect_boolean_literals(present)


def _lacks_row_name_field(header: Row, below: Sequence[Row], width: int) -> bool:
    """Whether `header` is one field short, as R and pandas write it above row names."""
    if len(header) != width - 1 or not below or any(len(row) != width for row in below[:2]):
        return False
    if any(map(is_number, header)) or _is_all_words(below[0]) or not any(row[-1] for row in below):
        return False
    names = [row[0] for row in below]
    if len(set(names)) < len(names):
        return False
    if not any(map(is_number, names)):
        return True
    # One name above 1,5 and 2,5 is more likely a column with decimal commas.
    has_decimal_commas = width == 2 and all(row[-1].isdecimal() for row in below)
    return all(name.isdecimal() for name in names) and not has_decimal_commas


def _is_header(first: Row, below: Sequence[Row]) -> bool:
    """A header has words or a progression above the numeric columns. An ambiguous row is an error."""
    examples: dict[int, str] = {}
    for row in below:
        examples |= {
            index: text for index, text in enumerate(row) if index not in examples and is_number(text)
        }
    if below and not examples:
        # Among categories, a row is data if most of its values recur in their columns.
        recurring = {
            index for row in below for index, text in enumerate(first[: len(row)]) if row[index] == text
        }
        return 2 * len(recurring) <= len(first) and not detect_boolean_literals(first)
    candidates = [
        index for index, text in enumerate(first) if (index in examples or not below) and not is_missing(text)
    ]
    # 25% above plain numbers is a name.
    numeric = [
        index
        for index in candidates
        if is_number(first[index]) and (get_unit(first[index]) != "%" or "%" in examples.get(index, ""))
    ]
    has_words = len(numeric) < len(candidates)
    if not numeric:
        return has_words or not below
    are_names = _are_names(first, below[0] if below else [], numeric)
    if are_names is None or (has_words and below and not are_names):
        raise ClickException(
            f"cannot determine whether the row that starts {', '.join(first)[:60]!r} names the columns. "
            "Give --header or --no-header, or drop lines above the header with --skip."
        )
    return are_names


def _are_names(first: Row, second: Row, columns: Sequence[int]) -> bool | None:
    """Whether the numbers of `first` in `columns` are years, positions or the like. None if ambiguous."""
    numbers = [first[index].strip() for index in columns]
    next_numbers = [second[index].strip() for index in columns if index < len(second)]
    if len(numbers) < 2:
        return False
    if len(numbers) >= _MIN_PROGRESSION_LENGTH and _is_progression(numbers):
        return not _is_progression(next_numbers) or None
    if _are_years(numbers):
        is_conclusive = len(numbers) > 2 or int(numbers[1]) == int(numbers[0]) + 1
        return (is_conclusive and not _are_years(next_numbers)) or None
    if numbers == list(map(str, range(len(numbers)))):  # the default names of pandas
        is_above_fractions = len(numbers) > 2 and any("." in text for text in next_numbers)
        return not first[0].strip() or is_above_fractions or None
    return False


def _are_years(numbers: Sequence[str]) -> bool:
    is_ordered = list(numbers) in (sorted(set(numbers)), sorted(set(numbers), reverse=True))
    return is_ordered and all(re.fullmatch(r"(18|19|20)\d\d", number) for number in numbers)


def _is_progression(numbers: Sequence[str]) -> bool:
    if not all(number.isdecimal() for number in numbers):
        return False
    steps = {after - before for before, after in pairwise(map(int, numbers))}
    return len(steps) == 1 and steps.pop() > 0
