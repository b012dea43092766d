"""Joins the tables of several files into one, after checking that they agree."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
from click import ClickException

from ..._input import Shards
from ..._text import format_list
from ..streams import format_path
from ..table import Table

_MAX_LISTED = 10


def concatenate_tables(tables_by_path: Mapping[str, Table]) -> Table:
    """The rows of all tables, with the columns in the order of the first. Files without rows add nothing."""
    tables = {path: table for path, table in tables_by_path.items() if table.row_count}
    if not tables:
        raise ClickException(f"none of the {len(tables_by_path):,} files has rows of data.")
    first_path, first = next(iter(tables.items()))
    for path, table in tables.items():
        if difference := _describe_difference(table, first):
            raise ClickException(f"{format_path(path)} differs from {format_path(first_path)}: {difference}.")
    notes = dict.fromkeys(note for table in tables.values() for note in table.notes)
    joined = replace(first, columns=[], stored_numbers={}, ordered_levels={}, notes=list(notes))
    joined.rows_by_path = {}
    start = 0
    for path, table in tables_by_path.items():
        joined.rows_by_path[path] = slice(start, start := start + table.row_count)
    if first.matrix is not None:
        joined.matrix = Shards([table.matrix for table in tables.values()])
        return joined
    indices = {path: {name: index for index, name in enumerate(t.names)} for path, t in tables.items()}
    for index, name in enumerate(first.names):
        sources = {path: (table, indices[path][name]) for path, table in tables.items()}
        columns = {path: table.columns[j] for path, (table, j) in sources.items()}
        joined.columns.append(_concatenate_columns(name, columns))
        if any(j in table.stored_numbers for table, j in sources.values()):
            parts = [t.stored_numbers.get(j, np.full(t.row_count, np.nan)) for t, j in sources.values()]
            joined.stored_numbers[index] = np.concatenate(parts)
        if levels := [level for table, j in sources.values() for level in table.ordered_levels.get(j, ())]:
            joined.ordered_levels[index] = list(dict.fromkeys(levels))
    if first.schema is not None:
        pairs = zip(first.schema, joined.columns, strict=True)
        fields = [f.with_type(c.type).with_nullable(f.nullable or c.null_count > 0) for f, c in pairs]
        joined.schema = pa.schema(fields, first.schema.metadata)
    return joined


def _describe_difference(table: Table, first: Table) -> str | None:
    if _describe_format(table) != _describe_format(first):
        return f"it is {_describe_format(table)}, not {_describe_format(first)}"
    if table.matrix is not None and first.matrix is not None:
        found, expected = (f"{m.shape[1]:,} columns of {m.dtype.name}" for m in (table.matrix, first.matrix))
        return None if found == expected else f"it has {found}, not {expected}"
    if names := set(table.names) ^ set(first.names):
        return f"only one of them has the columns {format_list(sorted(names), _MAX_LISTED)}"
    units = [{(t.names[index], unit) for index, unit in t.units.items()} for t in (table, first)]
    return next((f"column {name!r} has another unit" for name, _ in units[0] ^ units[1]), None)


def _describe_format(table: Table) -> str:
    if table.separator:
        return f"separated by {table.separator!r}"
    return "a .npy file" if table.matrix is not None else "JSON" if table.schema is None else "Parquet"


def _concatenate_columns(name: str, columns: Mapping[str, pa.ChunkedArray]) -> pa.ChunkedArray:
    """Promotes numbers to their common type. A column of only nulls takes the type of the others."""
    present = {path: column for path, column in columns.items() if column.null_count < len(column)}
    kind = next(iter((present or columns).values())).type
    for path, column in present.items():
        try:
            schemas = [pa.schema({name: kind}), pa.schema({name: column.type})]
            kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except pa.ArrowException as error:
            found = f"{format_path(path)} has the type {column.type} in column {name!r}"
            raise ClickException(f"{found}, but the files before it have {kind}.") from error
    parts = (
        c.cast(kind).chunks if path in present else [pa.nulls(len(c), kind)] for path, c in columns.items()
    )
    return pa.chunked_array([chunk for part in parts for chunk in part], kind)
