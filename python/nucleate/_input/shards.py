"""Many files or arrays, read as one X."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import _params, _table
from .._arguments import Array, Columns
from .._chunks import Chunks
from .matrix import check_feature_names_match, is_arrow_dataset, read_data
from .shard_decoding import EncodedShard, RowFormat, decode_shards, open_dataset, open_parquet_file
from .shard_files import is_npy_file, list_shard_files, map_npy_file


@dataclass(slots=True)
class _ArrayShard:
    """A shard that is read in place. `matrix` is None if it has no rows."""

    name: str
    matrix: Chunks | None
    columns: Columns = None

    def __len__(self) -> int:
        return 0 if self.matrix is None else len(self.matrix)


class Shards(Chunks):
    """The rows of many files or arrays as one X, for every estimator and function. They are not concatenated.

    Arrays are read in place, and .npy files are memory-mapped. The constructor decodes Parquet data once.
    If that is over 16 MB, it goes to a temporary file in TMPDIR, which is deleted with this object. No file
    stays open.

    `len`, `shape` and `dtype` are those of the concatenation. Indexing by an integer, a slice, an array of
    indices or a boolean mask copies those rows. A pickle stores the paths of files, not their rows.

    Parameters
    ----------
    sources : path, array, Arrow dataset, or an iterable of those
        The shards, in order. A path is a .npy file, a Parquet file, a directory or a glob pattern.
        A directory selects the .npy, .parquet and .pq files at any depth in it. Directories and patterns skip
        names that start with "." or "_", and list files in natural order: part-2 precedes part-10.
        All shards that have rows must have the same width and type.
    column : str or None
        The column of vectors in Parquet files, datasets and tables. None takes a file's only such column.

    Examples
    --------
    >>> X = nucleate.Shards([np.array([[0.0], [2.0]]), np.array([[10.0], [12.0], [14.0]])])
    >>> X
    Shards(2 shards, 5 rows, 1 columns, float64)
    >>> nucleate.KMeans(2, init=X[[0, 4]]).fit(X).cluster_centers_.tolist()
    [[1.0], [12.0]]
    """

    def __init__(self, sources: Any, *, column: str | None = None) -> None:
        self._column = None if column is None else _params.check_str("column", column)
        sources = list(_expand_sources(sources))
        shards = [shard for name, source in sources for shard in _open_source(source, column, name)]
        nonempty_shards = list(filter(len, shards))
        if not nonempty_shards:
            raise ValueError(f"sources must have at least one row, but its {len(shards)} shards have none.")
        matrices = _load_matrices(nonempty_shards)
        super().__init__([part for matrix in matrices for part in matrix.parts], matrices[0].bfloat16)
        self._sources = [source.absolute() if isinstance(source, Path) else source for _, source in sources]
        self._names = [shard.name for shard in shards]
        self._offsets = np.cumsum([0, *map(len, shards)])

    @property
    def names(self) -> list[str]:
        """The path of each shard, or "sources[i]" for an array. Empty shards are included."""
        return list(self._names)

    @property
    def offsets(self) -> Array:
        """The index of each shard's first row, followed by the total number of rows."""
        return self._offsets.copy()

    def split(self, values: Any) -> list[Array]:
        """Divides an array with one entry for each row into one array for each shard.

        Parameters
        ----------
        values : array of shape (n_samples, ...)
            The values, such as labels or distances.

        Examples
        --------
        >>> X = nucleate.Shards([np.zeros((2, 3)), np.ones((1, 3))])
        >>> [part.tolist() for part in X.split([7, 8, 9])]
        [[7, 8], [9]]
        """
        array = np.asarray(values)
        if array.shape[:1] != (len(self),):
            raise ValueError(
                f"values must have one entry for each of {len(self)} rows, got shape {array.shape}."
            )
        return np.split(array, self._offsets[1:-1])

    def locate(self, indices: Any) -> tuple[Array, Array]:
        """Returns the index in `names` of the shard that holds each row, and the row's index in that shard.

        Parameters
        ----------
        indices : int or array of int
            Row indices of the concatenation.

        Examples
        --------
        >>> shard_indices, rows = nucleate.Shards([np.zeros((2, 3)), np.ones((4, 3))]).locate([1, 5])
        >>> shard_indices.tolist(), rows.tolist()
        ([0, 1], [1, 3])
        """
        rows = self._convert_indices(indices)
        shard_indices = np.searchsorted(self._offsets, rows, side="right") - 1
        return shard_indices, rows - self._offsets[shard_indices]

    def __getitem__(self, indices: Any) -> Array:
        rows = self._convert_indices(indices)
        return super().__getitem__(rows.ravel()).reshape(*rows.shape, self.shape[1])

    def __repr__(self) -> str:
        return f"Shards({len(self._names)} shards, {len(self)} rows, {self.shape[1]} columns, {self.dtype})"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Shards, column=self._column), (self._sources,)

    def _convert_indices(self, indices: Any) -> Array:
        """Returns an integer, a slice, an array of indices or a mask as non-negative row indices."""
        if isinstance(indices, slice):
            return np.arange(*indices.indices(len(self)))
        if isinstance(indices, tuple):
            raise IndexError(
                "Shards takes only row indices. Select the rows first, as in X[rows][:, columns]."
            )
        rows = np.asarray(indices)
        if rows.dtype == bool and rows.shape == (len(self),):
            return np.flatnonzero(rows)
        if rows.size and rows.dtype.kind not in "iu":
            raise IndexError(
                f"Row indices must be integers or {len(self)} booleans, got {rows.shape} {rows.dtype}."
            )
        if (is_invalid := (rows < -len(self)) | (rows >= len(self))).any():
            raise IndexError(f"Row index {rows[is_invalid][0]} is out of range for {len(self)} rows.")
        return np.asarray(rows.astype(np.intp) % len(self))

    def _describe_row(self, row: int) -> str:
        """The core calls this to report a non-finite value."""
        shard_index, local_row = self.locate(row)
        return f"row {local_row} of {self._names[shard_index]}"


def _expand_sources(sources: Any) -> Iterator[tuple[str, Any]]:
    """Yields the name and the value of each source. A directory or a pattern yields each `Path`."""
    is_single = (
        isinstance(sources, str | os.PathLike)
        or is_arrow_dataset(sources)
        or _table.is_table(sources)
        or _table.is_series(sources)
        or getattr(sources, "ndim", None) == 2
    )
    if not is_single and (isinstance(sources, bytes | set) or not isinstance(sources, Iterable)):
        raise TypeError(
            f"sources must be a path, an array, an Arrow dataset or a list of those,"
            f" not {type(sources).__name__}."
        )
    for index, source in enumerate([sources] if is_single else sources):
        if isinstance(source, str | os.PathLike):
            yield from ((str(path), path) for path in list_shard_files(source))
        else:
            yield f"sources[{index}]", source


def _open_source(source: Any, column: str | None, name: str) -> Iterable[_ArrayShard | EncodedShard]:
    if is_arrow_dataset(source):
        return open_dataset(source, column, name)
    if not isinstance(source, Path):
        return [_read_array_shard(source, column, name)]
    if is_npy_file(source):
        return [_read_array_shard(map_npy_file(source), None, name)]
    return [open_parquet_file(name, column)]


def _read_array_shard(source: Any, column: str | None, name: str) -> _ArrayShard:
    if hasattr(source, "tocsr"):
        raise TypeError(f"{name} is sparse, but shards must be dense. Join them with scipy.sparse.vstack.")
    source = _table.normalize_container(source, name)
    column_names = _table.get_column_names(source)
    if column is not None and column_names is not None:
        if column not in column_names:
            raise ValueError(
                f"column must name one of the columns of {name}, {column_names}, not {column!r}."
            )
        source = source[column]
    if getattr(source, "shape", ())[:1] == (0,) or (_table.is_series(source) and len(source) == 0):
        return _ArrayShard(name, None)
    if isinstance(source, np.ndarray) and source.ndim != 2 and source.dtype.kind not in "OV":
        raise ValueError(f"{name} must be a 2D array, but has shape {source.shape}.")
    data = read_data(source, name)
    matrix = data.matrix if isinstance(data.matrix, Chunks) else Chunks([data.matrix])
    return _ArrayShard(name, matrix, data.columns)


def _load_matrices(shards: list[_ArrayShard | EncodedShard]) -> list[Chunks]:
    """Checks that the nonempty `shards` have one format, decodes those that need it, and returns all."""
    row_format = _read_row_format(shards[0])
    array_shards = [shard for shard in shards if isinstance(shard, _ArrayShard)]
    encoded_shards = [shard for shard in shards if isinstance(shard, EncodedShard)]
    # The other encoded shards are checked while they are decoded.
    for shard in shards:
        if isinstance(shard, _ArrayShard) or shard is encoded_shards[0]:
            row_format.check_matches(_read_row_format(shard))
    frames = [shard for shard in array_shards if shard.columns is not None]
    for frame in frames:
        check_feature_names_match(frames[0].columns, frame.columns, frame.name)
    decoded = iter(decode_shards(encoded_shards, row_format) if encoded_shards else [])
    return [getattr(shard, "matrix", None) or Chunks([next(decoded)]) for shard in shards]


def _read_row_format(shard: _ArrayShard | EncodedShard) -> RowFormat:
    matrix = shard.matrix if isinstance(shard, _ArrayShard) else Chunks([shard.decode_first_row()])
    assert matrix is not None
    return RowFormat(shard.name, matrix.shape[1], "torch.bfloat16" if matrix.bfloat16 else matrix.dtype.name)
