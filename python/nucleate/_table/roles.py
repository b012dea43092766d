"""Decides whether a column holds measurements or categories, or must be left out of a clustering."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto

import numpy as np

from .._arguments import Array
from .._text import truncate_text
from .column import MISSING_CODE, Categories, Column, ColumnKind, NumericColumn
from .values import (
    MissingValue,
    create_factorized_column,
    create_numeric_column,
    mask_categories,
    mask_numbers,
    parse_number,
)

# In fewer rows, the values of a measurement or a category can all be distinct by chance.
_MIN_IDENTIFIER_ROWS = 10
# Distinct integers that fill this fraction of their range number the rows.
_MIN_ROW_NUMBER_DENSITY = 0.8
# A column with at most this many distinct values is categorical, unless almost none of them repeats.
_MAX_FEW_VALUES = 32
# Strings are identifiers if the ratio of distinct values to rows exceeds the first limit for few values, or
# the second for many. Most categories would then have a single row.
_MAX_DISTINCT_RATIO_FEW = 0.9
_MAX_DISTINCT_RATIO_MANY = 0.5
# The mean word count from which many distinct strings are free text. Names and job titles have fewer words.
_MIN_TEXT_WORDS = 5
# A column of measurements uses at most this many different words, such as "?" or "n/a", for a missing value.
_MAX_MISSING_WORDS = 3
# Spreadsheet serial dates since 1927, YYMMDD numbers and Unix times are all at least this.
_MIN_DATE_NUMBER = 10_000
# The number of leading values that are matched against a pattern, or tested before a pass over all rows.
_HEAD_LENGTH = 200
_MAX_EXAMPLE_LENGTH = 30

# These patterns match the result of `split_name`.
_IDENTIFIER_NAME = re.compile(r"(?!.* of )((.* )?(id|number|nr|no|zip|#)|.*code)|id .*|row|cluster( \d+)?")
# The names that pandas and R give a row index, also after reading it back without a name.
_INDEX_NAME = re.compile(r"index( level \d+)?|unnamed: 0( \d+)?|level \d+")
# Stricter than `_IDENTIFIER_NAME`, because strings such as country codes are useful categories.
_STRING_IDENTIFIER_NAME = re.compile(r"(.* )?(id|uuid|guid)|id .*")
_DATE_NAME = re.compile(r"(?!.*\bto date\b).*\b(date|datetime|timestamp)\b.*")

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_TEXT = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d? | \d\d?([-/])\d\d?\3(\d\d){{1,2}} | \d\d?\.\d\d?\.\d{{4}}"
    rf" | \d\d?[-\s]{_MONTH}[-\s](\d\d){{1,2}} | {_MONTH}\s\d\d?,?\s\d{{4}})([T\s,].*)?",
    re.IGNORECASE | re.VERBOSE,
)
# An amount with a currency symbol, a percent sign or a separator, whose meaning depends on the locale.
_FORMATTED_NUMBER = re.compile(r"(?=.*[$€£¥%,])[-+$€£¥ ]*\d[\d,. ]*[$€£¥%]?")


class Role(StrEnum):
    NUMERIC = auto()
    BOOLEAN = auto()
    CATEGORICAL = auto()
    ORDINAL = auto()
    IDENTIFIER = auto()
    TEXT = auto()
    DATE = auto()
    CONSTANT = auto()
    EMPTY = auto()
    UNSUPPORTED = auto()
    EXCLUDED = auto()

    @property
    def is_used(self) -> bool:
        return self in (Role.NUMERIC, Role.BOOLEAN, Role.CATEGORICAL, Role.ORDINAL)


@dataclass(frozen=True)
class RoleDecision:
    """A column's role, and the reason for it.

    In `column`, blank strings and `missing_values` are missing, numbers stored as text are parsed, and the
    factorization is cached. `missing_values` has the declared values, and any words among such numbers.
    """

    role: Role
    reason: str
    column: Column
    missing_values: tuple[MissingValue, ...] = ()


def infer_role(
    column: Column, row_mask: Array | None = None, missing_values: Sequence[MissingValue] = ()
) -> RoleDecision:
    """Infers the role of `column` from its type, its name and the rows in `row_mask` (None for all)."""
    missing_values = tuple(missing_values)
    if isinstance(column, NumericColumn):
        column = mask_numbers(column, missing_values)
        return RoleDecision(*_classify_numbers(column, row_mask), column, missing_values)
    if column.kind is ColumnKind.TEMPORAL:
        return RoleDecision(Role.DATE, "dates, times or durations", column)
    if column.kind is ColumnKind.VECTOR:
        return RoleDecision(Role.UNSUPPORTED, "a list or vector in each row", column)
    if column.kind is ColumnKind.OTHER:
        return RoleDecision(Role.UNSUPPORTED, "values that are neither real numbers nor text", column)

    unmasked = column.factorize()
    categories = mask_categories(unmasked, missing_values)
    if column.kind is ColumnKind.STRING:
        has_missing_words = len(categories.values) < len(unmasked.values)
        if decision := _infer_numbers_in_text(column, categories, row_mask, has_missing_words):
            return replace(decision, missing_values=missing_values + decision.missing_values)
    column = create_factorized_column(column, categories)
    return RoleDecision(*_classify_categories(column, row_mask), column, missing_values)


def split_name(name: object) -> str:
    """Returns the lowercase words of a column name: CustomerID and customer_id become "customer id"."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[._-]|(?=#)", " ", unicodedata.normalize("NFKC", str(name)))
    return " ".join(words.casefold().split())


def _classify_numbers(column: NumericColumn, row_mask: Array | None) -> tuple[Role, str]:
    name = split_name(column.name)
    has_identifier_name = bool(_IDENTIFIER_NAME.fullmatch(name) or _INDEX_NAME.fullmatch(name))
    has_date_name = bool(_DATE_NAME.fullmatch(name))
    is_boolean = column.kind is ColumnKind.BOOLEAN
    default = (Role.BOOLEAN, "true or false") if is_boolean else (Role.NUMERIC, "numbers")

    # The first rows usually rule out a constant and row numbers, which saves several passes.
    head = _select_observed(column, column.chunks[0][:_HEAD_LENGTH], row_mask)
    is_varying = len(head) > 0 and head.min() < head.max()
    if is_varying and not (has_identifier_name or has_date_name or _are_distinct_integers(head)):
        return default

    numbers = _select_observed(column, column.get_values(), row_mask)
    if len(numbers) == 0:
        return Role.EMPTY, "all values are missing"
    low, high = numbers.min().item(), numbers.max().item()
    if is_boolean or not np.isfinite([low, high]).all():  # The encoder reports infinity with its row.
        return (Role.CONSTANT, f"always {low}") if is_boolean and low == high else default
    if low == high:
        return Role.CONSTANT, f"always {low:.15g}"
    if has_date_name and low >= _MIN_DATE_NUMBER:
        return Role.DATE, "large numbers under the name of a date"
    is_flag = name.endswith(" no") and (low, high) == (0, 1)  # An indicator such as smoker_no.
    if has_identifier_name and not is_flag and _are_integers(numbers):
        return Role.IDENTIFIER, "integers under the name of an identifier or code"
    is_dense = len(numbers) >= max(_MIN_IDENTIFIER_ROWS, _MIN_ROW_NUMBER_DENSITY * (high - low + 1))
    if is_dense and _are_distinct_integers(numbers):
        return Role.IDENTIFIER, "distinct, nearly consecutive integers"
    return default


def _select_observed(column: NumericColumn, values: Array, row_mask: Array | None) -> Array:
    """Returns those of `values`, the first rows of `column`, that are in `row_mask` and not missing."""
    is_selected = values == values
    if column.null_mask is not None:
        is_selected &= ~column.null_mask[: len(values)]
    if row_mask is not None:
        is_selected &= row_mask[: len(values)]
    return np.asarray(values[is_selected], np.float64 if values.dtype.kind == "V" else None)


def _are_integers(numbers: Array) -> bool:
    return numbers.dtype.kind != "f" or bool((np.floor(numbers) == numbers).all())


def _are_distinct_integers(numbers: Array) -> bool:
    if not _are_integers(numbers):
        return False
    ordered = np.sort(numbers)
    return bool((ordered[1:] != ordered[:-1]).all())


def _infer_numbers_in_text(
    column: Column, categories: Categories, row_mask: Array | None, has_missing_words: bool
) -> RoleDecision | None:
    """Returns the decision for a string column that holds measurements, and None for any other.

    `has_missing_words` says that strings were masked, which explains why a reader kept the numbers as text.
    """
    numbers: list[float | None] = []
    words: list[str] = []
    for text in categories.values:
        numbers.append(parse_number(text))
        if numbers[-1] is None:
            words.append(text)
            if len(words) > _MAX_MISSING_WORDS or re.search(r"\d", text):  # "5+" is not a missing value.
                return None
        elif text[0] == "0" and text[1:2].isdigit():  # Leading zeros mark a code.
            return None
    number_count = len(numbers) - len(words)
    has_fractions = any(number % 1 > 0 for number in numbers if number is not None)
    if words:
        is_measurement = has_fractions and number_count >= _MIN_IDENTIFIER_ROWS
    else:
        is_measurement = has_fractions or has_missing_words
    if not (is_measurement or number_count > _MAX_FEW_VALUES):
        return None
    parsed = create_numeric_column(column, categories.codes, numbers)
    role, reason = _classify_numbers(parsed, row_mask)
    if role is Role.NUMERIC:
        reason = "numbers stored as text" + "".join(
            f"; {_format_example(word)} is missing" for word in sorted(words)
        )
    return RoleDecision(role, reason, parsed, tuple(sorted(words)))


def _classify_categories(column: Column, row_mask: Array | None) -> tuple[Role, str]:
    categories = column.factorize()
    codes = categories.codes if row_mask is None else categories.codes[row_mask]
    counts = np.bincount(codes - MISSING_CODE)[1:]
    used_codes = np.flatnonzero(counts)
    distinct_count = len(used_codes)
    if distinct_count == 0:
        return Role.EMPTY, "all values are missing"
    head = [str(categories.values[code]) for code in used_codes[:_HEAD_LENGTH]]
    example = _format_example(head[0])
    if distinct_count == 1:
        return Role.CONSTANT, f"always {example}"
    if column.is_ordered:
        return Role.ORDINAL, f"{len(categories.values):,} ordered categories"
    if column.kind is ColumnKind.STRING and _is_majority_match(_DATE_TEXT, head):
        return Role.DATE, "dates stored as text"

    row_count = int(counts.sum())
    has_many_values = distinct_count > _MAX_FEW_VALUES
    max_ratio = _MAX_DISTINCT_RATIO_MANY if has_many_values else _MAX_DISTINCT_RATIO_FEW
    is_mostly_distinct = row_count >= _MIN_IDENTIFIER_ROWS and distinct_count > max_ratio * row_count
    is_long = sum(len(text.split()) for text in head) >= _MIN_TEXT_WORDS * len(head)
    if is_long and (has_many_values or is_mostly_distinct):
        return Role.TEXT, f"free text, such as {example}"
    if (has_many_values or is_mostly_distinct) and _is_majority_match(_FORMATTED_NUMBER, head):
        return Role.TEXT, f"formatted numbers, such as {example}; convert them to use them"
    if is_mostly_distinct:
        return Role.IDENTIFIER, f"{distinct_count:,} distinct values in {row_count:,} rows, such as {example}"
    if (has_many_values or distinct_count == row_count) and _STRING_IDENTIFIER_NAME.fullmatch(
        split_name(column.name)
    ):
        return Role.IDENTIFIER, f"{distinct_count:,} distinct values under the name of an identifier"
    return Role.CATEGORICAL, f"{distinct_count:,} categories"


def _is_majority_match(pattern: re.Pattern[str], texts: list[str]) -> bool:
    """A majority suffices, because a column of dates or amounts can also have words such as "never"."""
    return 2 * sum(bool(pattern.fullmatch(text)) for text in texts) > len(texts)


def _format_example(text: str) -> str:
    return f"'{truncate_text(text, _MAX_EXAMPLE_LENGTH)}'"
