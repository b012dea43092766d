"""Reads JSON and JSON Lines records, and builds typed columns from Python values."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from click import ClickException

from ..table import Table
from .source import check_column_count

_WHITESPACE = re.compile(r"\s*")


def read_json(text: str) -> Table:
    """A row for each record. Nested objects become columns named `outer.inner`."""
    columns: dict[str, list[Any]] = {}
    row_count = 0
    try:
        for record in _parse_records(text):
            if not isinstance(record, dict):
                raise ClickException(f"record {row_count + 1}: expected a JSON object, got {record!r:.60}.")
            for name, value in _flatten_record(record):
                values = columns.setdefault(name, [])
                if len(values) > row_count:
                    raise ClickException(f"record {row_count + 1} has two fields named {name!r}.")
                values += [None] * (row_count - len(values))
                values.append(value)
            row_count += 1
            check_column_count(len(columns))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ClickException(f"invalid JSON: {error}.") from error
    return build_table(
        (values + [None] * (row_count - len(values)) for values in columns.values()), [*columns]
    )


def _parse_records(text: str) -> Iterator[Any]:
    """The top-level values, or the elements of top-level arrays."""
    decoder = json.JSONDecoder()
    text = text.rstrip()
    end = 0
    while end < len(text):
        is_first = end == 0
        value, end = decoder.raw_decode(text, match.end() if (match := _WHITESPACE.match(text, end)) else end)
        if is_first and end == len(text) and isinstance(value, dict):
            value = _unwrap_records(value)
        yield from value if isinstance(value, list) else [value]


def _unwrap_records(document: dict[str, Any]) -> Any:
    """The records in {"data": [...]}, or in the columns that pandas writes. Else `document` is one record."""
    values = list(document.values())
    if values and all(isinstance(value, dict) and all(map(str.isdecimal, value)) for value in values):
        return [{name: column.get(row) for name, column in document.items()} for row in values[0]]
    arrays = [value for value in values if isinstance(value, list) and value]
    return arrays[0] if len(arrays) == 1 and isinstance(arrays[0][0], dict) else document


def _flatten_record(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def build_table(columns: Iterable[Sequence[Any]], header: list[str] | None) -> Table:
    """A column of numbers, booleans or lists of numbers keeps its type. Any other becomes strings."""
    table = Table([], header)
    for index, values in enumerate(columns):
        types = set(map(type, values)) - {type(None)}
        array = _build_typed_array(values, types)
        if array is None:
            array = pa.array(
                [None if value is None else format_value(value) for value in values], pa.string()
            )
            if types & {int, float}:
                numbers = [value if type(value) in (int, float) else np.nan for value in values]
                table.stored_numbers[index] = np.array(numbers, np.float64)
        table.columns.append(pa.chunked_array(array if isinstance(array, pa.ChunkedArray) else [array]))
    return table


def _build_typed_array(values: Sequence[Any], types: set[type]) -> pa.Array | None:
    if types == {list}:
        types = {type(item) for value in values if value for item in value} - {type(None)}
    if not types or not (types <= {int, float} or types == {bool}):
        return None
    try:
        return pa.array(values)
    except OverflowError, pa.ArrowInvalid:  # an integer that the column's type would round
        return None


def format_value(value: Any) -> str:
    if isinstance(value, list | bool):
        return json.dumps(value, ensure_ascii=False)
    return str(value)
