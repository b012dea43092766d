"""Reads a Parquet file, with the column semantics that its metadata adds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from click import ClickException

from ..._input import Shards
from ..table import UNIT_KEY, Table, is_list_type
from .source import check_column_count, check_unpacked_size, open_seekable


@dataclass
class MappedVectors:
    """The column `name` of several files, which `Shards` keeps out of memory."""

    name: str
    shards: Shards
    columns: dict[str, pa.ChunkedArray]  # by path: views of `shards`


def map_vectors(paths: Sequence[str]) -> MappedVectors | None:
    """The column of float vectors, if the first file has exactly one."""
    try:
        schema = pq.read_schema(paths[0])
    except pa.ArrowException:
        return None  # `read_parquet` reports it
    lists = [field for field in schema if is_list_type(field.type)]
    if len(names := [field.name for field in lists if pa.types.is_floating(field.type.value_type)]) != 1:
        return None
    shards = Shards(paths, column=names[0])
    width = shards.shape[1]
    nonempty_paths = [path for path, count in zip(paths, np.diff(shards.offsets), strict=True) if count]
    columns = {}
    for path, part in zip(nonempty_paths, shards.parts, strict=True):
        # The offsets of a list have 32 bits.
        chunks = np.array_split(part, 1 + (part.size >> 30))
        columns[path] = pa.chunked_array(
            [pa.FixedSizeListArray.from_arrays(c.ravel(), width) for c in chunks]
        )
    return MappedVectors(names[0], shards, columns)


def read_parquet(path: str, vectors: MappedVectors | None = None) -> Table:
    try:
        mapped = {vectors.name: vectors.columns[path]} if vectors and path in vectors.columns else {}
        content = _read_file(path, mapped)
    except pa.ArrowException as error:
        raise ClickException(f"cannot read {path} as Parquet: {error}") from error
    schema = content.schema
    table = Table(content.columns, schema.names, schema=schema)
    pandas_metadata = schema.pandas_metadata or {}
    pandas_columns = {column.get("field_name"): column for column in pandas_metadata.get("columns", [])}
    for index, field in enumerate(schema):
        pandas_column = pandas_columns.get(field.name, {})
        if field.name in pandas_metadata.get("index_columns", []):
            table.logical_types[index] = "identifier"
        elif match := re.match(r"(period|timedelta)\w*\[([^-\]]*)", str(pandas_column.get("numpy_type"))):
            table.logical_types[index] = match[1]
            table.units[index] = match[2]
        elif pandas_column.get("pandas_type") == "categorical" or pa.types.is_dictionary(field.type):
            table.logical_types[index] = "categorical"
        if pa.types.is_dictionary(field.type) and field.type.ordered and len(content):
            levels = content[index].combine_chunks().dictionary.to_pylist()
            table.ordered_levels[index] = [str(level).strip() for level in levels]
        if UNIT_KEY in (field.metadata or {}):
            table.units[index] = field.metadata[UNIT_KEY].decode()
    return table


def _read_file(path: str, mapped: dict[str, pa.ChunkedArray]) -> pa.Table:
    """The columns in `mapped` are not read again."""
    with open_seekable(path) as source:
        # INT96 timestamps have nanosecond precision, but a wider range than 64-bit nanoseconds.
        file = pq.ParquetFile(source, coerce_int96_timestamp_unit="us")
        check_column_count(file.metadata.num_columns)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        # Run-length encoding can store many values in less than a byte.
        value_count = file.metadata.num_rows * file.metadata.num_columns
        check_unpacked_size(
            max(value_count, sum(group.total_byte_size for group in groups)), source.seek(0, 2)
        )
        # Signal handlers run between batches.
        schema = file.schema_arrow
        if mapped:
            others = file.read([name for name in schema.names if name not in mapped])
            columns = [mapped[f.name].cast(f.type) if f.name in mapped else others[f.name] for f in schema]
            content = pa.Table.from_arrays(columns, schema=schema)
        else:
            content = pa.Table.from_batches(file.iter_batches(), schema)
        int96_names = {column.path for column in file.schema if column.physical_type == "INT96"}
        for index, field in enumerate(content.schema):
            if field.name in int96_names:
                precise = pq.ParquetFile(source).read([field.name]).column(0)
                if pc.floor_temporal(precise, unit="microsecond").cast(field.type).equals(content[index]):
                    content = content.set_column(index, field.with_type(precise.type), precise)
    return content
