"""The syntax of numbers, booleans and missing values in text fields. Patterns suit both `re` and RE2."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

# The results of `NumberFormat.parse` for an invalid field. With NaN for a missing value, one float64 array
# describes a whole column.
TEXT = math.inf
MALFORMED = -math.inf  # a number with another decimal mark or unit than its column

MISSING_LITERALS = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "."])
_BOOLEAN_LITERALS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"))
_SPACES = " \u00a0\u202f"
_UNIT = "%|[A-Z]{0,2}[$\u00a2-\u00a5\u20a0-\u20c0]"  # a currency sign may have a country, as in R$
_SIGNS = {"": 1, "+": 1, "-": -1, "\u2212": -1, "()": -1}  # accountants write -5 as (5) or 5-
_GROUP_SEPARATORS = {".": f",{_SPACES}\u2019", ",": f".{_SPACES}\u2019"}
_TO_FLOAT_SYNTAX = {mark: str.maketrans(mark, ".", groups) for mark, groups in _GROUP_SEPARATORS.items()}


def _build_pattern(decimal: str) -> str:
    """Its groups: sign, unit, sign, digits, closing sign, unit, closing parenthesis."""
    integer = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{_GROUP_SEPARATORS[decimal]}][0-9]{{3}})+)"
    digits = f"(?:{integer}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    sign = "([-+(\u2212]?)"
    padding = f"[{_SPACES}\t]*"
    prefix = f"(?:({_UNIT}){padding}{sign})?"
    return f"{padding}{sign}{prefix}({digits})([-)]?)(?:{padding}({_UNIT}))?([)]?){padding}"


NUMBER_PATTERNS = {mark: _build_pattern(mark) for mark in ".,"}
_NUMBERS = {mark: re.compile(pattern) for mark, pattern in NUMBER_PATTERNS.items()}


def _match_number(text: str) -> re.Match[str] | None:
    return _NUMBERS["."].fullmatch(text) or _NUMBERS[","].fullmatch(text)


def is_number(text: str) -> bool:
    """Whether `text` is a number with either decimal mark, and optionally a percent or currency sign."""
    return _match_number(text) is not None


def is_missing(text: str) -> bool:
    return text.strip().lower() in MISSING_LITERALS


def get_unit(text: str) -> str:
    """The percent or currency sign of a number, or the empty string."""
    match = _match_number(text)
    return (match[2] or match[6] or "") if match else ""


def detect_boolean_literals(texts: Sequence[str]) -> tuple[str, str] | None:
    """The pair of literals, such as no and yes, that most of `texts` are."""
    counts = Counter(text.strip().lower() for text in texts)
    pairs = (pair for pair in _BOOLEAN_LITERALS if 2 * (counts[pair[0]] + counts[pair[1]]) > len(texts))
    return next(pairs, None)


@dataclass(frozen=True)
class NumberFormat:
    """How one column writes its numbers."""

    decimal: str = "."
    unit: str = ""
    boolean_literals: tuple[str, str] | None = None  # for 0 and 1

    @classmethod
    def from_sample(cls, sample: Sequence[str], decimal: str) -> NumberFormat:
        """The format of a column whose first fields, without missing values, are `sample`."""
        if literals := detect_boolean_literals(sample):
            return cls(decimal, boolean_literals=literals)
        if not re.search(_UNIT, "".join(sample)):
            return cls(decimal)
        units = Counter(map(get_unit, filter(is_number, sample)))
        if not units["%"]:
            del units[""]  # $5 and 5 are the same amount, but 5% and 5 need not be
        return cls(decimal, max(units, key=units.__getitem__, default=""))

    def parse(self, text: str) -> float:
        """The field's number, NaN if it is missing, `TEXT` or `MALFORMED`."""
        if is_missing(text):
            return math.nan
        if self.boolean_literals:
            values = {self.boolean_literals[0]: 0, "0": 0, self.boolean_literals[1]: 1, "1": 1}
            return values.get(text.strip().lower(), TEXT)
        match = _NUMBERS[self.decimal].fullmatch(text.strip())
        if match is None:
            return MALFORMED if is_number(text) else TEXT
        sign, prefix, inner_sign, digits, closing_sign, suffix, parenthesis = match.groups("")
        signs = sign + inner_sign + closing_sign + parenthesis
        magnitude = float(digits.translate(_TO_FLOAT_SYNTAX[self.decimal]))
        unit = prefix + suffix
        is_unit_valid = unit == self.unit or (not unit and (self.unit != "%" or magnitude == 0))
        is_footnote = signs == "()" and len(digits) == 1 and not self.unit
        if signs not in _SIGNS or is_footnote or not is_unit_valid:
            return MALFORMED
        return _SIGNS[signs] * magnitude
