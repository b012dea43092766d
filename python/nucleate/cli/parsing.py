"""Converts a table's columns to numbers, categories or vectors. Only strings are parsed."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from click import ClickException

from .formatting import format_column, remove_formula_guards
from .number_format import MALFORMED, MISSING_LITERALS, NUMBER_PATTERNS, NumberFormat, is_number
from .table import (
    Matrix,
    Numbers,
    Table,
    is_list_type,
    is_number_type,
    is_string_type,
    map_columns,
    map_parts,
)

CONVERTIBLE_TYPES = ("string", "number", "bool")
_SAMPLE_SIZE = 100
_MIN_TEXT_SAMPLE_SIZE = 20  # so many words at the top of a column are not errors
_MIN_NUMBER_FRACTION = 0.1
_MAX_DECIMAL_VOTES = 10_000
_PLAIN_NUMBER = r"^-?\d+(\.\d*)?([eE][-+]?\d+)?$"
_MISSING_CATEGORIES = MISSING_LITERALS - {"none", "-"}  # these two are answers
_VECTOR = re.compile(r"\s*\[([^\[\]]*)\]\s*")


class ColumnParser:
    """`decimal` is the decimal mark, or None to detect it. `missing_values` are those of --missing."""

    def __init__(self, table: Table, decimal: str | None, missing_values: Sequence[str]) -> None:
        self.table = table
        self._decimal = decimal
        self._missing_literals = {text.strip().lower() for text in (*missing_values, *table.missing_literals)}
        self._all_missing_literals = MISSING_LITERALS | self._missing_literals
        self._samples: dict[int, list[str]] = {}
        self._formats: dict[int, NumberFormat] = {}

    def _get_values(self, index: int) -> pa.ChunkedArray:
        """The column without its dictionary or extension type, and with nulls for `stored_numbers`."""
        column = self.table.get_column(index)
        if pa.types.is_dictionary(column.type):
            return column.cast(column.type.value_type)
        if isinstance(column.type, pa.FixedShapeTensorType):
            return column.cast(column.type.storage_type)
        if index in self.table.stored_numbers:
            return pc.if_else(np.isnan(self.table.stored_numbers[index]), column, None)
        return column.cast(pa.string()) if pa.types.is_string_view(column.type) else column

    def get_type_name(self, index: int) -> str:
        """One of `CONVERTIBLE_TYPES`, or the name of a type that cannot be converted to numbers."""
        if (name := self.table.logical_types.get(index)) in ("period", "timedelta"):
            return name
        if self.table.matrix is not None:
            return "number"
        kind = self.table.columns[index].type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if is_string_type(kind) or is_number_type(kind):
            return "string" if is_string_type(kind) else "number"
        return re.split(r"[<\[(]", str(kind))[0]  # without the names of nested fields

    def get_sample(self, index: int) -> list[str]:
        """The first strings of a column that are not missing values."""
        if index not in self._samples:
            is_string = self.get_type_name(index) == "string"
            texts = self._get_values(index).drop_null()[:_SAMPLE_SIZE].to_pylist() if is_string else []
            self._samples[index] = [
                text for text in texts if text.strip().lower() not in self._all_missing_literals
            ]
        return self._samples[index]

    def may_hold_numbers(self, index: int) -> bool:
        """False if the type or the sample shows that the column need not be parsed."""
        sample = self.get_sample(index)
        if len(sample) < _MIN_TEXT_SAMPLE_SIZE or index in self.table.stored_numbers:
            return self.get_type_name(index) in CONVERTIBLE_TYPES
        # Parsing a million hexadecimal identifiers, of which a few are all digits, would be slow.
        has_numbers = is_number(sample[0]) or sum(map(is_number, sample)) > _MIN_NUMBER_FRACTION * len(sample)
        return has_numbers or NumberFormat.from_sample(sample, ".").boolean_literals is not None

    def get_format(self, index: int) -> NumberFormat:
        if (type_name := self.get_type_name(index)) != "string":
            literals = ("false", "true") if type_name == "bool" else None
            return NumberFormat(".", self.table.units.get(index, ""), literals)
        if index not in self._formats:
            found = NumberFormat.from_sample(self.get_sample(index), self.decimal)
            is_mixed = found.boolean_literals and index in self.table.stored_numbers
            self._formats[index] = NumberFormat(self.decimal) if is_mixed else found
        return self._formats[index]

    @cached_property
    def decimal(self) -> str:
        """The mark that most unambiguous fields use: 0.5 and 1,25 count, 1.234 and 1,234 do not."""
        if self._decimal:
            return self._decimal
        indices = list(filter(self.may_hold_numbers, filter(self.get_sample, range(len(self.table.columns)))))
        samples = chain.from_iterable(map(self.get_sample, indices))
        fields = pa.chunked_array([list(islice(samples, _MAX_DECIMAL_VOTES))], pa.string())
        point_count, comma_count, ambiguous = _count_decimal_marks(fields)
        if not (point_count or comma_count):
            chunks = (chunk for j in indices for chunk in self._get_values(j).cast(pa.string()).chunks)
            fields = pa.chunked_array(list(filter(_may_have_decimal_mark, chunks)), pa.string())
            point_count, comma_count, ambiguous = _count_decimal_marks(fields)
        if comma_count > point_count:
            self.table.notes.append("Numbers are read with a decimal comma.")
            return ","
        # In a file that is not comma-separated, 1.234 may well be a thousand and more.
        marks = "[.,]" if self.table.separator in (";", "\t", "|") else ","
        if not point_count and len(ambiguous := ambiguous.filter(pc.match_substring_regex(ambiguous, marks))):
            raise ClickException(
                f"{ambiguous[0].as_py()!r} could be a decimal or a number of thousands, and no other field "
                "shows which. Give the file's decimal mark: --decimal . or --decimal ,"
            )
        return "."

    def parse_numbers(self, indices: Iterable[int]) -> dict[int, Numbers]:
        """The columns as `NumberFormat.parse` encodes them."""
        formats = {index: self.get_format(index) for index in indices}
        return map_columns(
            lambda index: self._parse_column(index, formats[index]), formats, self.table.row_count
        )

    def _parse_column(self, index: int, number_format: NumberFormat) -> Numbers:
        if (type_name := self.get_type_name(index)) not in CONVERTIBLE_TYPES:
            raise ClickException(f"column {self.table.names[index]!r} is of type {type_name}, not a number.")
        values = self._get_values(index)
        if is_string_type(values.type):
            numbers = self._parse_strings(values, number_format)
        else:
            numbers = values.cast(pa.float64(), safe=False).to_numpy()
        if (stored := self.table.stored_numbers.get(index)) is not None:
            # Beside the text 10%, the stored number 0.1 may or may not mean the same.
            stored = np.where(np.abs(stored) > 0, MALFORMED, stored) if number_format.unit == "%" else stored
            numbers = np.where(np.isnan(stored), numbers, stored)
        return self.mask_missing_codes(numbers, number_format)

    def mask_missing_codes(self, numbers: Numbers, number_format: NumberFormat | None = None) -> Numbers:
        """`numbers` with NaN for each numeric value of --missing. It is a copy if there are any."""
        formats = filter(None, [NumberFormat(), number_format])
        codes = [x for entry in formats for x in map(entry.parse, self._missing_literals) if math.isfinite(x)]
        codes += np.array(codes, np.float32).tolist()  # as a float32 column stores them
        return np.where(np.isin(numbers, codes), np.nan, numbers) if codes else numbers

    def _parse_strings(self, strings: pa.ChunkedArray, number_format: NumberFormat) -> Numbers:
        """Arrow converts the plain numbers, and `number_format` each distinct one of the other fields."""
        numbers = np.full(len(strings), np.nan)
        is_other = np.ones(len(strings), np.bool_)
        if not (number_format.unit or number_format.boolean_literals):
            plain = strings
            if number_format.decimal == ",":
                plain = pc.replace_substring(pc.replace_substring(strings, ".", "x"), ",", ".")
            with suppress(pa.ArrowInvalid):
                return np.asarray(plain.cast(pa.float64()).to_numpy())
            plain = pc.ascii_trim_whitespace(plain)
            is_other = ~pc.match_substring_regex(plain, _PLAIN_NUMBER).fill_null(False).to_numpy()
            numbers[~is_other] = plain.filter(~is_other).cast(pa.float64()).to_numpy()
        encoded = strings.filter(is_other).dictionary_encode().combine_chunks()
        texts = encoded.dictionary.to_pylist()
        parsed = [
            math.nan if text.strip().lower() in self._missing_literals else number_format.parse(text)
            for text in texts
        ]
        numbers[is_other] = np.asarray(pa.array(parsed, pa.float64()).take(encoded.indices))
        return numbers

    def parse_categories(self, index: int, known: Sequence[str] = (), rows: Any = None) -> pa.DictionaryArray:
        """The column, or the `rows` of a mask, as text. The dictionary may repeat a value.

        Spellings of one category become the one in `known`, or else the most frequent.
        """
        strings = format_column(self.table, index)
        encoded = (strings if rows is None else strings.filter(rows)).dictionary_encode().combine_chunks()
        texts = pc.utf8_trim_whitespace(remove_formula_guards(encoded.dictionary))
        # pandas writes the integers of a column with missing values as 1.0.
        texts = pc.replace_substring_regex(texts, r"^(-?\d+)\.0$", r"\1")
        is_missing = pc.is_in(pc.utf8_lower(texts), pa.array(_MISSING_CATEGORIES | self._missing_literals))
        by_frequency = np.argsort(-np.bincount(encoded.indices.drop_null().to_numpy()), stable=True)
        spellings = pa.concat_arrays([pa.array(known, pa.string()), texts.take(by_frequency)])
        codes = pc.index_in(_normalize_categories(texts), _normalize_categories(spellings))
        codes = pc.if_else(is_missing, None, codes)
        return pa.DictionaryArray.from_arrays(codes.take(encoded.indices), spellings)

    def get_vector_length(self, index: int) -> int | None:
        """The length, two or more, that most of the column's first lists of numbers have."""
        if self.get_type_name(index) == "number":
            return None
        if index in self.table.vectors:
            return length if (length := self.table.vectors[index].shape[1]) > 1 else None
        if sample := self.get_sample(index):
            lists = (match[1].replace(",", " ").split() for match in map(_VECTOR.fullmatch, sample) if match)
            lengths = [len(items) for items in lists if items and is_number(items[0])]
        elif is_list_type(kind := self._get_values(index).type) and is_number_type(kind.value_type):
            sample = lengths = pc.list_value_length(self._get_values(index)).drop_null().to_pylist()
        else:
            return None
        return next((n for n, count in Counter(lengths).items() if n > 1 and 2 * count > len(sample)), None)

    def parse_vectors(self, index: int, length: int) -> Matrix:
        """The vectors as a matrix, with NaN where a vector or one of its elements is missing."""
        if index in self.table.vectors:
            return map_parts(self.mask_missing_codes, self.table.vectors[index])
        values = self._get_values(index)
        is_string = is_string_type(values.type)
        is_float32 = not is_string and values.type.value_type in (pa.float16(), pa.float32())
        matrix = np.full((len(values), length), np.nan, np.float32 if is_float32 else np.float64)
        start = 0
        for chunk in values.chunks:
            lists = _split_vectors(chunk) if is_string else chunk
            lengths = pc.list_value_length(lists).fill_null(length).to_numpy()
            if len(invalid := np.flatnonzero(lengths != length)):
                field = self.table.describe_field(start + int(invalid[0]), index)
                raise ClickException(f"{field}, which is not a list of {length:,} numbers like the others.")
            elements = pa.chunked_array([lists.flatten()])
            if is_string:
                numbers = self._parse_strings(elements, NumberFormat())
            else:
                numbers = elements.cast(pa.from_numpy_dtype(matrix.dtype), safe=False).to_numpy()
            rows = start + np.flatnonzero(lists.is_valid())
            matrix[rows] = numbers.reshape(-1, length)
            start += len(chunk)
        return self.mask_missing_codes(matrix)


def _normalize_categories(texts: pa.StringArray) -> pa.StringArray:
    """Ignores the Unicode form, a final period and letter case, except in short codes such as Aa and AA."""
    texts = pc.utf8_rtrim(pc.utf8_normalize(texts, "NFKD"), ".")
    return pc.if_else(pc.greater(pc.utf8_length(texts), 2), pc.utf8_lower(texts), texts)


def _split_vectors(strings: pa.Array) -> pa.Array:
    """Splits `[1, 2]`, and `[1 2]` as NumPy prints it. A missing value becomes null."""
    trimmed = pc.ascii_trim(strings, "[] \t\r\n")
    present = pc.if_else(pc.is_in(pc.ascii_lower(trimmed), pa.array(MISSING_LITERALS)), None, trimmed)
    return pc.ascii_split_whitespace(pc.replace_substring(present, ",", " "))


def _may_have_decimal_mark(strings: pa.StringArray) -> bool:
    """A byte search, which is much faster than a match of each field."""
    data = bytes(strings.buffers()[2] or b"")
    return b"." in data or b"," in data


def _count_decimal_marks(fields: pa.ChunkedArray) -> tuple[int, int, pa.ChunkedArray]:
    """The counts of numbers that need a decimal point and a decimal comma, and the ambiguous numbers."""
    point, comma = (pc.match_substring_regex(fields, f"^{NUMBER_PATTERNS[mark]}$") for mark in ".,")
    either = fields.filter(pc.and_(point, comma))
    return len(point.filter(point)) - len(either), len(comma.filter(comma)) - len(either), either
