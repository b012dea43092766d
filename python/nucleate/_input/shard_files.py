"""Finds the files of `Shards`, and maps those in NumPy's format."""

import glob
import math
import mmap
import os
import re
import sys
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from .._arguments import Array

SHARD_SUFFIXES = (".npy", ".parquet", ".pq")
# Writers such as Spark give these prefixes to checksums, markers and unfinished output.
_IGNORED_PREFIXES = (".", "_")


def list_shard_files(source: str | os.PathLike[str]) -> list[Path]:
    """Returns the file `source`, the shards under that directory, or the matches of that glob pattern."""
    path = Path(source).expanduser()
    if not os.fspath(source):
        raise FileNotFoundError("sources must not contain an empty path.")
    if path.is_dir():
        files = _list_directory(path)
        if not files:
            raise FileNotFoundError(f"The directory {path} has no {' or '.join(SHARD_SUFFIXES)} files.")
    elif path.exists():
        return [path]
    else:
        matches = [Path(match) for match in glob.iglob(str(path), recursive=True)]
        files = [file for match in matches for file in _expand_match(match, path)]
        if not files:
            raise FileNotFoundError(f"No file matches {path}.")
    return sorted(set(files), key=_get_natural_key)


def _list_directory(directory: Path) -> list[Path]:
    return [
        path
        for path in directory.rglob("*", recurse_symlinks=True)
        if path.suffix.lower() in SHARD_SUFFIXES
        and not any(part.startswith(_IGNORED_PREFIXES) for part in path.relative_to(directory).parts)
        and not path.is_dir()
    ]


def _expand_match(match: Path, pattern: Path) -> list[Path]:
    """Returns the files of a glob match, unless it has an ignored name that `pattern` does not request."""
    ignored_names = [part for part in match.parts if part.startswith(_IGNORED_PREFIXES)]
    requested_names = [part for part in pattern.parts if part.startswith(_IGNORED_PREFIXES)]
    if len(ignored_names) > len(requested_names):
        return []
    return _list_directory(match) if match.is_dir() else [match]


def _get_natural_key(path: Path) -> tuple[list[list[str | int]], Path]:
    """Returns a sort key that compares runs of digits as numbers, so that part-2 precedes part-10."""
    tokenized_parts = (re.split(r"(\d+)", part) for part in path.parts)
    return [[int(text) if text.isdecimal() else text for text in part] for part in tokenized_parts], path


def is_npy_file(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() == ".npy" or file.read(6) == npy_format.MAGIC_PREFIX


def map_file(file: IO[bytes]) -> mmap.mmap:
    """Maps all of `file`, read-only. Unlike `np.memmap`, the map does not keep a file descriptor open."""
    if sys.platform == "win32":  # Windows maps hold a handle, which the descriptor limit does not count.
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    else:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)


def map_npy_file(path: Path) -> Array:
    """Returns a read-only view of the array in `path`, which must be a matrix or have no rows."""
    with path.open("rb") as file:
        try:
            is_version_1 = npy_format.read_magic(file) == (1, 0)
            read_header = (
                npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
            )
            shape, is_fortran_order, dtype = read_header(file)
        except ValueError as error:
            raise ValueError(f"{path} is truncated, or is not a .npy file: {error}") from None
        if shape[:1] == (0,):
            return np.empty(0)
        if len(shape) != 2 or min(shape) <= 0:
            raise ValueError(f"{path} must hold a 2D array with columns, but has shape {shape}.")
        if dtype.kind not in "biuf" or dtype.itemsize > np.dtype(np.float64).itemsize:
            raise ValueError(f"{path} must hold real numbers of at most 64 bits, not {dtype}.")
        value_count = (os.fstat(file.fileno()).st_size - file.tell()) // dtype.itemsize
        if (missing_count := math.prod(shape) - value_count) > 0:
            row = max(shape[0] - missing_count, 0) if is_fortran_order else value_count // shape[1]
            raise ValueError(f"{path} is truncated at row {row}: its header declares {shape[0]} rows.")
        return np.ndarray(shape, dtype, map_file(file), file.tell(), order="F" if is_fortran_order else "C")
