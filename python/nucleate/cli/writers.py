"""Writes the labeled rows and the centers, in the format that an extension names."""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .formatting import escape_fields, format_column
from .options import Options
from .result import Result
from .table import UNIT_KEY, Table, make_unique_names

# Signal handlers run between batches.
_BATCH_FIELD_COUNT = 100_000
_MIN_BATCH_ROW_COUNT = 256  # amortizes the cost for each column of a wide table
_ROW_GROUP_SIZE = 1 << 16


def find_kept_columns(table: Table, options: Options) -> list[int]:
    if options.keep:
        return (
            []
            if [*options.keep] == ["none"] and "none" not in table.names
            else table.find_columns(options.keep)
        )
    # In a directory, the path of each file holds its partition values.
    omitted = table.logical_types if options.output_files else {}
    return [index for index in range(len(table.names)) if omitted.get(index) != "partition"]


def write_rows(result: Result, options: Options, rows: slice, file: BinaryIO, suffix: str) -> None:
    """`rows` of the table with their labels, which are empty (-1 in .npy) for those that were left out."""
    table = result.parser.table
    added = {"cluster": result.label_column[rows]}
    if suffix == ".npy":
        _write_npy(file, added["cluster"].fill_null(-1).to_numpy())
        return
    if options.distance:
        added["distance"] = result.distance_column[rows]
    kept = find_kept_columns(table, options)
    added_names = make_unique_names([*(table.names[index] for index in kept), *added])[len(kept) :]
    added_columns = {name: pa.chunked_array([x]) for name, x in zip(added_names, added.values(), strict=True)}
    if suffix == ".parquet":
        content = _build_parquet_table(result, kept, rows)
        arrays = [*content.columns, *added_columns.values()]
        fields = [*content.schema, *(pa.field(name, column.type) for name, column in added_columns.items())]
        _write_parquet(file, pa.Table.from_arrays(arrays, schema=pa.schema(fields, content.schema.metadata)))
        return
    labeled = table.select(kept, rows)
    labeled.columns += added_columns.values()
    # A text file without a header stays without one.
    names = [(table.header or table.names)[index] for index in kept]
    labeled.header = None if table.separator and not table.header else [*names, *added_names]
    # Standard output has no extension, and follows the input. A spreadsheet expects its semicolon back.
    separator = ";" if table.separator == ";" else ","
    if suffix == ".tsv" or (not suffix and table.separator == "\t"):
        separator = "\t"
    _write_text(file, labeled, separator, result.parser.decimal if table.separator else ".", options.verbatim)


def _build_parquet_table(result: Result, kept: Sequence[int], rows: slice) -> pa.Table:
    table = result.parser.table
    columns = {index: table.get_column(index, rows) for index in kept}
    if table.schema is not None:
        schema = pa.schema(map(table.schema.field, kept), table.schema.metadata)
        return pa.Table.from_arrays([*columns.values()], schema=schema)
    # Readers of Parquet need a name for each column, and no name twice.
    first_indices = {name: index for index, name in reversed(list(enumerate(table.header or []))) if name}
    names = dict(enumerate(table.names)) | {index: name for name, index in first_indices.items()}
    fields = {index: pa.field(names[index], column.type) for index, column in columns.items()}
    features = result.features
    used = zip(features.indices, features.values, strict=True) if isinstance(features.values, list) else ()
    numeric = (index for index, column in used if isinstance(column, np.ndarray) and index in columns)
    strings = [index for index in numeric if columns[index].type == pa.string()]
    for index, numbers in result.parser.parse_numbers(strings).items():
        columns[index] = pa.chunked_array([pa.array(numbers, mask=~np.isfinite(numbers))[rows]])
        unit = result.parser.get_format(index).unit
        fields[index] = pa.field(names[index], pa.float64(), metadata={UNIT_KEY: unit} if unit else None)
    return pa.Table.from_arrays([*columns.values()], schema=pa.schema(fields.values()))


def write_centers(result: Result, options: Options, file: BinaryIO, suffix: str) -> None:
    centers = result.centers
    if suffix == ".npy":
        if any(column.dtype.kind not in "iuf" for column in centers.values()):
            raise OSError("the centers have categories, so write .csv, .tsv or .parquet")
        _write_npy(file, np.column_stack([*centers.values()]))
        return
    header = [make_unique_names([*centers, "cluster"])[-1], *centers]
    columns = [pa.chunked_array([values]) for values in (range(len(result.model.centers)), *centers.values())]
    if suffix == ".parquet":
        _write_parquet(file, pa.Table.from_arrays(columns, header))
    else:
        _write_text(file, Table(columns, header), "\t" if suffix == ".tsv" else ",", ".", options.verbatim)


def _write_npy(file: BinaryIO, array: NDArray[Any]) -> None:
    # Given a real file, NumPy writes through a C buffer, and ignores an error when that is flushed.
    content = io.BytesIO()
    np.save(content, array)
    file.write(content.getbuffer())


def _write_parquet(file: BinaryIO, content: pa.Table) -> None:
    import pyarrow.parquet as pq

    # Floats seldom repeat, and trying a dictionary on them doubles the time.
    repeating = [field.name for field in content.schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(file, content.schema, use_dictionary=repeating) as writer:
        for start in range(0, len(content), _ROW_GROUP_SIZE):
            writer.write_table(content.slice(start, _ROW_GROUP_SIZE))


def _write_text(file: BinaryIO, table: Table, separator: str, decimal: str, verbatim: bool) -> None:
    def format_lines(chunks: Sequence[pa.StringArray]) -> pa.Buffer:
        """`chunks` hold the fields column by column. One array for all keeps wide tables fast."""
        fields = escape_fields(pa.concat_arrays(chunks).fill_null(""), separator, not verbatim)
        row_count = len(fields) // len(table.columns)
        columns = [fields.slice(start, row_count) for start in range(0, len(fields), row_count)]
        columns[-1] = pc.binary_join_element_wise(columns[-1], "", "\n")
        lines = pc.binary_join_element_wise(*columns, separator)
        return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]

    def format_batch(start: int) -> pa.Buffer:
        rows = slice(start, start + batch_size)
        columns = (format_column(table, index, rows, decimal) for index in range(len(table.columns)))
        return format_lines([chunk for column in columns for chunk in column.chunks])

    if table.header:
        file.write(format_lines([pa.array(table.header, pa.string())]))
    batch_size = max(_MIN_BATCH_ROW_COUNT, _BATCH_FIELD_COUNT // len(table.columns))
    with ThreadPoolExecutor(pa.cpu_count()) as executor:
        starts = range(0, table.row_count, batch_size)
        file.writelines(executor.map(format_batch, starts, buffersize=pa.cpu_count()))
