"""Decodes the vector column of Parquet files and Arrow datasets, once, into one buffer.

Row counts come from the metadata, so each range of row groups has a known offset in the buffer and the ranges
are decoded in parallel. A large buffer is a temporary file without a name. The operating system deletes it
when its memory map is released, even if the process is killed.
"""

import io
import mmap
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import IO, Any

import numpy as np

from .. import _nucleate_core as core
from .. import _table
from .._arguments import Array
from .shard_files import map_file

# These three limits keep the decoded rows and the decoders' buffers within the guaranteed 64 MB. A decoder
# holds about 8 MB of pages and dictionaries.
MAX_IN_MEMORY_BYTES = 16 << 20
_VALUES_PER_BATCH = 1 << 16
_MAX_DECODER_THREADS = 4
# Without a read buffer, pyarrow loads the column of a whole row group.
_READ_BUFFER_BYTES = 1 << 18
# Each segment parses its file's footer again, so a file is divided into few of them.
_MAX_SEGMENTS_PER_FILE = 2 * _MAX_DECODER_THREADS


@dataclass(frozen=True, slots=True)
class RowFormat:
    """The width and the element type of the shard `name`, which all other shards must have too."""

    name: str
    n_features: int
    dtype_name: str

    def check_matches(self, other: RowFormat) -> None:
        if other.n_features != self.n_features:
            raise ValueError(
                f"{other.name} has {other.n_features} values in row 0, but {self.name} has {self.n_features}."
                " All shards must have the same width."
            )
        if other.dtype_name != self.dtype_name:
            raise ValueError(
                f"{other.name} holds {other.dtype_name} from row 0, but {self.name} holds {self.dtype_name}."
                " All shards must have the same type."
            )


@dataclass(slots=True)
class Segment:
    """Consecutive rows of a shard. `read_batches(batch_size=...)` yields record batches of one column."""

    name: str
    first_row: int
    n_rows: int
    read_batches: Callable[..., Iterator[Any]]

    def decode_matrices(self, batch_size: int, n_features: int | None = None) -> Iterator[tuple[int, Array]]:
        """Yields the index in the shard of each batch's first row, and the batch as a matrix."""
        row = self.first_row
        with _convert_read_errors(self.name, lambda: f" from row {row}"):
            for batch in filter(len, self.read_batches(batch_size=batch_size)):
                vectors = _table.read_column(batch.column(0), self.name)
                assert isinstance(vectors, _table.VectorColumn)
                # Row 0 sets the shard's own width, which the caller compares with the other shards.
                (matrix,) = _table.convert_vectors_to_matrices(
                    vectors, self.name, row, n_features if row else None
                )
                yield row, matrix
                row += len(matrix)
        if row != self.first_row + self.n_rows:
            raise ValueError(f"{self.name} ends at row {row}, but its metadata declares another row count.")


@dataclass(slots=True)
class EncodedShard:
    """A shard that is not decoded yet. None of its `segments` is empty."""

    name: str
    segments: list[Segment]

    def __len__(self) -> int:
        return sum(segment.n_rows for segment in self.segments)

    def decode_first_row(self) -> Array:
        return next(self.segments[0].decode_matrices(1))[1]


def open_parquet_file(path: str, column: str | None, filesystem: Any = None) -> EncodedShard:
    """Reads the footer of the Parquet file `path`."""
    try:
        from pyarrow import parquet, system_memory_pool
    except ModuleNotFoundError as error:
        raise ImportError(f"Reading {path} requires pyarrow. Run pip install pyarrow.") from error
    open_file = partial(
        parquet.ParquetFile,
        path,
        filesystem=filesystem,
        buffer_size=_READ_BUFFER_BYTES,
        pre_buffer=False,
        # The default pool retains about 20 MB for each thread.
        memory_pool=system_memory_pool(),
    )
    with _convert_read_errors(path, lambda: " as Parquet, and may be truncated"), open_file() as file:
        row_counts = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
        schema = file.schema_arrow
    if not any(row_counts):
        return EncodedShard(path, [])
    columns = [_select_vector_column(schema, column, path)]

    def read_batches(row_groups: range, batch_size: int) -> Iterator[Any]:
        with open_file() as file:
            # One call for all row groups would retain their buffers until it ends.
            for row_group in row_groups:
                yield from file.iter_batches(batch_size, [row_group], columns, use_threads=False)

    first_rows = list(accumulate(row_counts, initial=0))
    groups_per_segment = -(-len(row_counts) // _MAX_SEGMENTS_PER_FILE)
    segments = [
        Segment(path, first_rows[start], sum(row_counts[start:end]), partial(read_batches, range(start, end)))
        for start, end in pairwise([*range(0, len(row_counts), groups_per_segment), len(row_counts)])
    ]
    return EncodedShard(path, [segment for segment in segments if segment.n_rows])


def open_dataset(dataset: Any, column: str | None, name: str) -> list[EncodedShard]:
    """Returns a shard for each file of a pyarrow dataset, or one if it is filtered or in memory."""
    try:
        fragments = list(dataset.get_fragments()) if hasattr(dataset, "files") else None
    except ValueError:  # pyarrow does not list the fragments of a filtered dataset.
        fragments = None
    if fragments is None:
        return [_open_scanner(dataset, dataset.schema, column, name)]
    return [
        open_parquet_file(fragment.path, column, fragment.filesystem)
        if _is_whole_parquet_file(fragment)
        else _open_scanner(fragment, dataset.schema, column, fragment.path)
        for fragment in fragments
    ]


def _is_whole_parquet_file(fragment: Any) -> bool:
    if (
        not _table.is_instance(fragment, "pyarrow.dataset", "ParquetFileFragment")
        or fragment.buffer is not None
    ):
        return False
    with _convert_read_errors(fragment.path, lambda: " as Parquet, and may be truncated"):
        return bool(fragment.num_row_groups == fragment.metadata.num_row_groups)


def _open_scanner(source: Any, schema: Any, column: str | None, name: str) -> EncodedShard:
    """Opens a dataset or a fragment, which pyarrow's scanner then reads as one segment."""
    columns = [_select_vector_column(schema, column, name)]
    with _convert_read_errors(name, lambda: ""):
        n_rows = source.count_rows()
    read_batches = partial(source.to_batches, columns=columns, batch_readahead=1, fragment_readahead=1)
    return EncodedShard(name, [Segment(name, 0, n_rows, read_batches)] if n_rows else [])


def _select_vector_column(schema: Any, column: str | None, name: str) -> str:
    """Returns `column` if `schema` has vectors in it, or the only such column if it is None."""
    import pyarrow as pa

    candidates: list[str] = [
        field.name
        for field in schema
        if isinstance(_table.read_column(pa.nulls(0, field.type), name), _table.VectorColumn)
    ]
    matches = [candidate for candidate in candidates if column in (None, candidate)]
    if len(matches) == 1:
        return matches[0]
    if not candidates:
        raise ValueError(f"{name} has no column of vectors. Its columns are {schema.names}.")
    raise ValueError(f"column must name one of the vector columns of {name}, {candidates}, not {column!r}.")


@contextmanager
def _convert_read_errors(name: str, get_context: Callable[[], str]) -> Iterator[None]:
    """Adds the shard's `name` to pyarrow's errors for invalid data, such as an OSError without errno."""
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        if getattr(error, "errno", None) is not None:
            raise
        raise ValueError(f"{name} cannot be read{get_context()}: {error}") from error


def decode_shards(shards: Sequence[EncodedShard], row_format: RowFormat) -> list[Array]:
    """Returns a read-only matrix for each of `shards`, which must have rows of `row_format`."""
    import pyarrow as pa

    dtype = shards[0].decode_first_row().dtype
    row_offsets = list(accumulate(map(len, shards), initial=0))
    shape = row_offsets[-1], row_format.n_features
    row_bytes = shape[1] * dtype.itemsize
    segments = [segment for shard in shards for segment in shard.segments]
    buffer: bytes | mmap.mmap
    if shape[0] * row_bytes <= MAX_IN_MEMORY_BYTES:
        output = io.BytesIO()
        _write_segments(segments, row_format, row_bytes, output)
        buffer = output.getvalue()
    else:
        with tempfile.TemporaryFile(prefix="nucleate-") as file:
            _write_segments(segments, row_format, row_bytes, file)
            buffer = map_file(file)
    pa.system_memory_pool().release_unused()
    pa.default_memory_pool().release_unused()
    return np.split(np.ndarray(shape, dtype, buffer), row_offsets[1:-1])


def _write_segments(
    segments: list[Segment], row_format: RowFormat, row_bytes: int, output: IO[bytes]
) -> None:
    """Decodes `segments` in parallel into `output`, and raises the error of the first invalid one.

    It writes to the file instead of a memory map, because a full disk would then end the process with SIGBUS.
    """
    output_lock = threading.Lock()
    cancelled = threading.Event()
    batch_size = max(_VALUES_PER_BATCH // row_format.n_features, 1)

    def write_segment(segment: Segment, output_row: int) -> None:
        for row, matrix in segment.decode_matrices(batch_size, row_format.n_features):
            if cancelled.is_set():
                return
            row_format.check_matches(RowFormat(segment.name, matrix.shape[1], matrix.dtype.name))
            with output_lock:
                try:
                    output.seek((output_row + row - segment.first_row) * row_bytes)
                    output.write(matrix.data)
                    output.flush()
                except OSError as error:
                    error.add_note(f"Shards decodes into {tempfile.gettempdir()}. Set TMPDIR to change that.")
                    raise

    output_rows = accumulate((segment.n_rows for segment in segments), initial=0)
    executor = ThreadPoolExecutor(min(core.get_default_threads(), _MAX_DECODER_THREADS))
    try:
        list(executor.map(write_segment, segments, output_rows))
    finally:
        cancelled.set()
        executor.shutdown(cancel_futures=True)
