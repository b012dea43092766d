"""Expands the FILE arguments into the files to read, and names the output file for each."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from urllib.parse import unquote

from click import ClickException, UsageError

from .._input import list_shard_files
from .streams import STANDARD_STREAM, format_path

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TEXT_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass
class InputFile:
    path: str
    suffix: str  # which names the format
    name: PurePath  # relative to the directory argument, if there is one
    partitions: dict[str, str | None] = field(default_factory=dict)  # each key=value in `name`


def list_input_files(arguments: Sequence[str]) -> list[InputFile]:
    files = [file for argument in arguments for file in _expand_argument(argument)]
    if len(files) > 1 and STANDARD_STREAM in arguments:
        raise UsageError("- for standard input must be the only FILE.")
    files_by_path: dict[str, InputFile] = {}
    for file in files:
        if files_by_path.setdefault(os.path.realpath(file.path), file) is not file:
            raise UsageError(f"{format_path(file.path)} is among the inputs twice.")
    return files


def name_output_files(files: Sequence[InputFile], directory: str, allow_npy: bool) -> list[str]:
    """Each output has the name of its input, and its format if that can be written, or else CSV."""
    suffixes = {".tsv": ".tsv", ".npy": ".npy" if allow_npy else ".csv"}
    suffixes |= dict.fromkeys(PARQUET_SUFFIXES, ".parquet")
    files_by_output: dict[str, InputFile] = {}
    for file in files:
        name = PurePath(str(file.name).removesuffix(".gz")).with_suffix(suffixes.get(file.suffix, ".csv"))
        output = os.path.join(directory, name)
        if (other := files_by_output.setdefault(output, file)) is not file:
            both = f"{format_path(other.path)} and {format_path(file.path)}"
            raise UsageError(f"{both} would both be written to {format_path(output)}. Rename one.")
    return list(files_by_output)


def _get_suffix(path: str | Path) -> str:
    return PurePath(str(path).lower().removesuffix(".gz")).suffix


def _expand_argument(argument: str) -> Iterator[InputFile]:
    if argument != STANDARD_STREAM and os.path.isdir(argument):
        yield from _list_directory(Path(argument))
        return
    try:
        is_file = argument == STANDARD_STREAM or os.path.exists(argument)
        paths = [argument] if is_file else list(map(str, list_shard_files(argument)))
    except FileNotFoundError as error:
        raise UsageError(f"{format_path(argument)} does not exist, and matches no file.") from error
    yield from (InputFile(path, _get_suffix(path), PurePath(os.path.basename(path))) for path in paths)


def _list_directory(directory: Path) -> Iterator[InputFile]:
    """Binary shards take precedence over text, which beside them is usually metadata."""
    names = [path.relative_to(directory) for path in directory.rglob("*") if path.is_file()]
    # _SUCCESS, _metadata and checksums
    names = [name for name in names if not any(re.fullmatch("[._][^=]*", part) for part in name.parts)]
    for suffixes in ((*PARQUET_SUFFIXES, ".npy"), (*_TEXT_SUFFIXES, *WORKBOOK_SUFFIXES)):
        if matches := [name for name in names if _get_suffix(name) in suffixes]:
            names = matches
            break
    if not names:
        raise ClickException(f"the directory {format_path(str(directory))} has no files.")
    for name in sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name))):
        pairs = (map(unquote, part.split("=", 1)) for part in name.parts[:-1] if "=" in part)
        partitions = {key: None if value == _NULL_PARTITION else value for key, value in pairs}
        # Hive writes Parquet files without an extension.
        yield InputFile(str(directory / name), _get_suffix(name) or ".parquet", name, partitions)
