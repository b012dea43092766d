"""Reads the input files into one `Table`, by the format that their extensions name."""

import gzip
import re
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from click import ClickException, UsageError
from numpy.typing import NDArray

from ..._input.shard_files import map_npy_file
from ..._text import escape_unprintable
from .. import require_extra
from ..inputs import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, InputFile
from ..options import Options
from ..streams import get_input_name
from ..table import Table
from .concatenation import concatenate_tables
from .delimited import read_delimited
from .records import read_json
from .source import check_column_count, decode_chunks, is_plain_file, open_seekable, read_blocks

if TYPE_CHECKING:
    from .parquet import MappedVectors

_ARCHIVE_SUFFIXES = (".zip", ".zst", ".npz", ".bz2", ".xz", ".tar", ".tgz", ".7z")
_JSON_RECORD_START = re.compile(rb'\s*(\[\s*)?\{\s*"')


def read_table(options: Options) -> Table:
    files = options.inputs
    if len(files) == 1:
        if not (table := _read_file(files[0], options)).row_count:
            raise ClickException(f"{get_input_name(files[0].path)} has no rows of data.")
        return _add_partitions(table, files[0])
    tables = {}
    vectors = None
    notes = [f"Files read: {len(files):,}"]
    if all(file.suffix in PARQUET_SUFFIXES and is_plain_file(file.path) for file in files):
        from .parquet import map_vectors

        try:
            vectors = map_vectors([file.path for file in files])
        except ValueError as error:  # such as a null vector, whose row is then left out
            notes.append(f"The vectors are held in memory: {escape_unprintable(str(error))}")
    for file in files:
        try:
            tables[file.path] = _add_partitions(_read_file(file, options, vectors), file)
        except (ClickException, ValueError) as error:
            name = get_input_name(file.path)
            raise ClickException(str(error) if name in str(error) else f"{name}: {error}") from error
    table = concatenate_tables(tables)
    table.notes[:0] = notes
    if vectors:
        table.vectors[table.names.index(vectors.name)] = vectors.shards
    return table


def _add_partitions(table: Table, file: InputFile) -> Table:
    """Adds a column of strings to a Parquet table for each `key=value` in its path."""
    for key, value in file.partitions.items():
        if table.schema is not None and key not in table.schema.names:
            table.logical_types[len(table.columns)] = "partition"
            table.columns.append(
                pa.chunked_array([pa.repeat(pa.scalar(value, pa.string()), table.row_count)])
            )
            table.schema = table.schema.append(pa.field(key, pa.string()))
            table.header = table.schema.names
    return table


def _read_file(file: InputFile, options: Options, vectors: MappedVectors | None = None) -> Table:
    name = get_input_name(file.path)
    try:
        return _read_by_suffix(file.path, file.suffix, options, vectors)
    except UnicodeError as error:
        raise ClickException(
            f"{name} is not {options.encoding or 'UTF-8'} text. Name its encoding: "
            "spreadsheets on Windows often write --encoding cp1252."
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ClickException(f"cannot unpack {name}: {error}") from error


def _read_by_suffix(path: str, suffix: str, options: Options, vectors: MappedVectors | None) -> Table:
    if suffix in WORKBOOK_SUFFIXES:
        require_extra("cli", "python_calamine", "openpyxl")
        from .workbook import read_workbook

        return read_workbook(path, options)
    if options.sheet is not None:
        raise UsageError("--sheet is for a workbook, such as an .xlsx file.")
    if suffix in _ARCHIVE_SUFFIXES:
        raise ClickException(f"a {suffix} file is an archive: unpack it first.")
    if suffix in PARQUET_SUFFIXES:
        from .parquet import read_parquet

        return read_parquet(path, vectors)
    if suffix == ".npy":
        return _read_npy(path, len(options.inputs) > 1)
    if suffix == ".json":  # often a single line, so the row limit does not apply
        return read_json("".join(decode_chunks(path, options.encoding)))
    blocks = read_blocks(path, options.encoding)
    if suffix in (".jsonl", ".ndjson") or _JSON_RECORD_START.match(blocks[0]):
        return read_json(b"".join(blocks).decode())
    return read_delimited(blocks, options)


def _read_npy(path: str, is_shard: bool) -> Table:
    array: NDArray[Any]
    if is_shard and is_plain_file(path):
        array = map_npy_file(Path(path))  # which keeps no file descriptor open
    elif is_plain_file(path):
        array = np.lib.format.open_memmap(path, mode="r")
    else:
        array = np.lib.format.read_array(open_seekable(path))
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise ClickException(f"expected a matrix of numbers, not {array.dtype} of shape {array.shape}.")
    matrix = array[:, None] if array.ndim == 1 else array
    check_column_count(matrix.shape[1])
    return Table([], matrix=matrix, is_embedding=True)
