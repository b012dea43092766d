"""The ways to split lines into fields, and the detection of the one that suits a file's first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..number_format import is_number

type Row = list[str]

_DETECTED_SEPARATORS = ("\x01", "\t", ";", "|", ",")  # in order of preference


@dataclass(frozen=True)
class Dialect:
    separator: str
    is_quoted: bool = True  # whether " encloses a field, or is ordinary text
    pattern: str | None = None  # matches the separator, unless that is one ASCII character

    @property
    def delimiter(self) -> str:
        """The separator in the result of `normalize_lines`."""
        return "\x1f" if self.pattern else self.separator

    def normalize_lines(self, lines: Iterable[str]) -> Iterable[str]:
        """Replaces each match of `pattern` outside quotes with `delimiter`, for a CSV parser."""
        if not self.pattern:
            return lines
        pattern = re.compile(self.pattern)

        def normalize_line(line: str) -> str:
            line = line.strip(" \t\r\n" if self.separator.isspace() else "\r\n")
            pieces = line.split('"') if self.is_quoted else [line]
            pieces[::2] = [pattern.sub(self.delimiter, unquoted) for unquoted in pieces[::2]]
            return '"'.join(pieces) + "\n"

        return map(normalize_line, lines)

    def create_reader(self, lines: Iterable[str]) -> Any:
        """A `csv.reader` of normalized `lines`."""
        csv.field_size_limit(2**31 - 1)
        quoting: Any = csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE
        return csv.reader(
            lines, delimiter=self.delimiter, quoting=quoting, skipinitialspace=self.delimiter != " "
        )


WORD2VEC_DIALECT = Dialect(" ", is_quoted=False, pattern=" ")
_ALIGNED_DIALECTS = [Dialect(" ", pattern=r"[ \t]+"), Dialect(" ", pattern=r"[ \t]{2,}|\t")]


def _list_dialects(separator: str) -> list[Dialect]:
    """The candidates for `separator`, in order of preference."""
    if separator == "\t":
        return [Dialect("\t"), Dialect("\t", is_quoted=False), Dialect("\t", pattern=r"\t+")]
    if separator == " ":
        return [Dialect(" "), *_ALIGNED_DIALECTS]
    return [Dialect(separator, pattern=None if separator.isascii() else re.escape(separator))]


def detect_dialect(lines: Sequence[str], separator: str | None) -> Dialect:
    """The dialect with the best score on `lines`, among those of `separator` if it is given."""

    def find_best(dialects: Iterable[Dialect]) -> tuple[Dialect, tuple[int, int]]:
        scores = ((dialect, _score_dialect(dialect, lines)) for dialect in dialects)
        return max(scores, key=lambda entry: entry[1], default=(Dialect(","), (0, 0)))

    if separator:
        return find_best(_list_dialects(separator))[0]
    present = [candidate for candidate in _DETECTED_SEPARATORS if any(candidate in line for line in lines)]
    best, score = find_best(dialect for candidate in present for dialect in _list_dialects(candidate))
    # Spaces occur in any text, so they separate only where nothing else finds numbers, or all are numbers.
    is_all_numbers = all(map(is_number, " ".join(lines[len(lines) // 2 :]).split()))
    is_all_vectors = all(line.startswith("[") for line in lines[1:] if line.strip())
    if (is_all_numbers or not score[0]) and not is_all_vectors:
        spaced, spaced_score = find_best([*_ALIGNED_DIALECTS, Dialect(" ")])
        # Categories such as "level 2" hold numbers too. A separator that splits every line wins.
        splits_every_line = score[1] == sum(1 for line in lines if line.strip()) > spaced_score[1]
        if spaced_score[0] > score[0] and not splits_every_line:
            return spaced
    return best if any(score) else Dialect(",")


def _score_dialect(dialect: Dialect, lines: Sequence[str]) -> tuple[int, int]:
    """The count of characters read as numbers in the rows of the commonest width, and of those rows.

    A count of fields would not do: commas split `1,5;2,5` into more fields than the semicolon does.
    """
    rows = [row for row in dialect.create_reader(dialect.normalize_lines(lines)) if not is_blank(row)]
    width = find_commonest_width(rows)
    regular_rows = [row for row in rows if len(row) == width > 1]
    numbers = (text.strip().rstrip(",") for row in regular_rows for text in row if is_number(text))
    return sum(map(len, numbers)), len(regular_rows)


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def find_commonest_width(rows: Sequence[Row]) -> int:
    """The commonest field count. A tie goes to the later rows, since titles come first."""
    widths = Counter(map(len, reversed(rows)))
    return max(widths, key=widths.__getitem__, default=0)
