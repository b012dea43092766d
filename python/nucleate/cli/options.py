"""The options of `fit` and `predict`. Each field of these classes defines one."""

# The helpers return dataclass fields, not shared default values.
# ruff: noqa: RUF009

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, get_args

import click
from click import BadParameter, Choice, IntRange, UsageError
from click.core import ParameterSource

from .._params import Criterion, Effort, Metric
from .inputs import InputFile, list_input_files, name_output_files
from .streams import STANDARD_STREAM

SCALES = ("auto", "standard", "none")
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".npy")
_MODEL_PATH = click.Path(exists=True, dir_okay=False)
_OUTPUT_PATH = click.Path(dir_okay=False, readable=False, allow_dash=True)


def _parse_k(value: str) -> int | None:
    if value.lower() != "auto" and not (value.isdecimal() and int(value) >= 1):
        raise BadParameter(f"{value!r} is neither a positive integer nor 'auto'.")
    return int(value) if value.isdecimal() else None


def _check_size(value: float) -> float:
    if not value >= 0:  # NaN too
        raise BadParameter(f"{value:g} is not a number of at least 0.")
    return value


def _parse_ordinal(values: Sequence[str]) -> dict[str, list[str]]:
    parts = (value.partition("=") for value in values)
    orders = {name: [level.strip() for level in levels.split(",")] for name, _, levels in parts}
    if not all(1 < len(levels) == len(set(levels)) for levels in orders.values()):
        raise BadParameter(f"expected a name and distinct levels, as in A=low,mid,high, got {list(values)}.")
    return orders


def _parse_separator(value: str) -> str:
    separator = {"tab": "\t", r"\t": "\t", r"\x01": "\x01"}.get(value, value)
    if len(separator) != 1 or separator in '"\r\n':
        raise BadParameter(f"expected one character other than a quote, or 'tab', got {value!r}.")
    return separator


def _check_encoding(value: str) -> str:
    try:
        "a".encode(value)
    except LookupError as error:
        raise BadParameter(f"{value!r} is not a text encoding.") from error
    return value


def _define(names: str, help: str, parse: Callable[[Any], Any] | None = None, **settings: Any) -> Any:
    """The field for an option with the space-separated `names`. Its value, if any, goes through `parse`."""

    def convert_value(_context: click.Context, _option: click.Parameter, value: Any) -> Any:
        return value if parse is None or value is None else parse(value)

    option = click.Option(names.split(), help=help, callback=convert_value, **settings)
    return field(metadata={"parameter": option})


def _define_columns(names: str, help: str) -> Any:
    return _define(names, help, multiple=True, metavar="A,B")


def _define_choice(name: str, help: str, choices: Sequence[str]) -> Any:
    return _define(name, help, type=Choice(choices), default=choices[0])


def _define_output(names: str, help: str, suffixes: Sequence[str] = ()) -> Any:
    def check_path(path: str) -> str:
        if path == STANDARD_STREAM:
            raise BadParameter("give a file. Only --output can go to standard output.")
        if suffixes and PurePath(path).suffix.lower() not in suffixes:
            raise BadParameter(f"the name must end in one of {', '.join(suffixes)}.")
        return path

    return _define(
        names, f"{help} ({', '.join(suffixes)})." if suffixes else help, check_path, type=_OUTPUT_PATH
    )


@dataclass
class Options:
    """Those that both commands have. For reading the file, None requests detection."""

    files: Sequence[str]
    output: str | None = _define(
        "-o --output",
        f"Write the labeled rows to a file ({', '.join(_TABLE_SUFFIXES)}), to standard output (-), "
        "or to a directory if there are several inputs.",
        type=click.Path(readable=False, allow_dash=True),
    )
    keep: Sequence[str] = _define_columns("--keep", "Write only these input columns to --output, or 'none'.")
    distance: bool = _define(
        "--distance", "Add each row's distance from its center to --output.", is_flag=True
    )
    json: bool = _define("--json", "Print the report as JSON.", is_flag=True)
    verbatim: bool = _define(
        "--verbatim",
        "Do not escape text that a spreadsheet would run as a formula, such as =A1.",
        is_flag=True,
    )
    describe: Sequence[str] = _define_columns("--describe", "Columns to describe, but not to cluster.")
    missing: Sequence[str] = _define(
        "--missing", "A value that means missing, such as -999. Repeatable.", multiple=True
    )
    drop_incomplete: bool = _define(
        "--drop-incomplete", "Leave out rows that have a missing value.", is_flag=True
    )
    separator: str | None = _define(
        "--separator", "The field separator: one character, or 'tab'.  [default: detected]", _parse_separator
    )
    decimal: str | None = _define(
        "--decimal", "The decimal mark.  [default: detected]", type=Choice([".", ","])
    )
    header: bool | None = _define(
        "--header/--no-header",
        "Whether the first row holds the column names.  [default: detected]",
        default=None,
    )
    skip: int | None = _define(
        "--skip", "The number of lines above the table, which is detected by default.", type=IntRange(0)
    )
    encoding: str | None = _define(
        "--encoding",
        "The text encoding.  [default: UTF-8, or UTF-16 with a byte order mark]",
        _check_encoding,
    )
    sheet: str | None = _define("--sheet", "The sheet of a workbook.  [default: the first with a table]")

    @classmethod
    def list_parameters(cls) -> list[click.Parameter]:
        """Those of the subclass come first in the help."""
        ordered = sorted(fields(cls)[1:], key=lambda entry: entry.name in Options.__annotations__)
        file = click.Argument(["files"], nargs=-1, required=True, metavar="FILE...", type=click.Path())
        return [file, *(entry.metadata["parameter"] for entry in ordered)]

    @cached_property
    def inputs(self) -> list[InputFile]:
        return list_input_files(self.files)

    @cached_property
    def output_files(self) -> list[str]:
        """One for each input if --output is a directory, and otherwise none."""
        path = self.output
        if (
            path is None
            or path == STANDARD_STREAM
            or (PurePath(path).suffix.lower() in _TABLE_SUFFIXES and not Path(path).is_dir())
        ):
            return []
        if [file.path for file in self.inputs] == [*self.files] == [self.files[0]]:
            endings = ", ".join(_TABLE_SUFFIXES)
            raise UsageError(
                f"with one FILE, --output is not a directory: the name must end in one of {endings}."
            )
        return name_output_files(self.inputs, path, allow_npy=not (self.distance or self.keep))

    def __post_init__(self) -> None:
        if self.output is None or self.output.lower().endswith(".npy"):
            formats = "which must be .csv, .tsv, .parquet, - or a directory"
            if self.distance:
                raise UsageError(f"--distance adds a column to --output, {formats}.")
            if self.keep:
                raise UsageError(f"--keep selects the columns of --output, {formats}.")


@dataclass
class PredictOptions(Options):
    model: str = _define(
        "--model", "A model file written by 'nucleate fit'.", required=True, type=_MODEL_PATH
    )


@dataclass
class FitOptions(Options):
    k: int | None = _define(
        "-k", "The number of clusters, or 'auto' to choose it.", _parse_k, default="auto", metavar="N|auto"
    )
    min_k: int = _define("--min-k", "The smallest k that -k auto tries.", default=2, type=IntRange(1))
    max_k: int = _define("--max-k", "The largest k that -k auto tries.", default=20, type=IntRange(2))
    criterion: Criterion = _define_choice(
        "--criterion", "The score by which -k auto chooses k.", get_args(Criterion)
    )
    init: str | None = _define(
        "--init", "Start from a saved model, and keep its cluster numbers.", type=_MODEL_PATH
    )
    columns: Sequence[str] = _define_columns("-c --columns", "Columns to use, by name or position.")
    exclude: Sequence[str] = _define_columns("-x --exclude", "Columns to leave out.")
    scale: str = _define_choice(
        "--scale",
        "The scaling of numeric columns. 'auto' clips outliers and standardizes, except for vectors.",
        SCALES,
    )
    standardize: bool = _define("-s --standardize", "The same as --scale standard.", is_flag=True)
    categorical: Sequence[str] = _define_columns(
        "--categorical", "Additional categorical columns, or 'none' to leave out the detected ones."
    )
    ordinal: dict[str, list[str]] = _define(
        "--ordinal",
        "A column and its ordered categories. Repeatable.",
        _parse_ordinal,
        multiple=True,
        metavar="A=LOW,HIGH",
    )
    log: Sequence[str] = _define_columns("--log", "Columns to transform by log(1 + x).")
    weights: str | None = _define("--weights", "The column of row weights.", metavar="COLUMN")
    balanced: bool = _define("--balanced", "Make the clusters' sizes equal.", is_flag=True)
    size_min: float | None = _define("--size-min", "The minimum size of a cluster.", _check_size, type=float)
    size_max: float | None = _define("--size-max", "The maximum size of a cluster.", _check_size, type=float)
    metric: Metric = _define_choice("--metric", "The distance metric.", get_args(Metric))
    effort: Effort = _define_choice(
        "--effort", "The amount of optimization. Requires -k N.", get_args(Effort)
    )
    max_samples: int | None = _define(
        "--max-samples", "Train on a sample of this many rows, then label all rows.", type=IntRange(1)
    )
    seed: int = _define("--seed", "The random seed.", default=0, type=IntRange(0, 2**32 - 1))
    threads: int | None = _define(
        "--threads", "The number of threads for the fit. All cores by default.", type=IntRange(1)
    )
    progress: bool | None = _define(
        "--progress/--no-progress", "Show progress bars.  [default: only on a terminal]", default=None
    )
    centers: str | None = _define_output("--centers", "Write the centers to a file", _TABLE_SUFFIXES)
    model: str | None = _define_output("--model", "Write the model as JSON, for nucleate predict.")
    plot: str | None = _define_output("--plot", "Plot the clusters to a file", (".png", ".svg", ".pdf"))

    @property
    def has_size_limits(self) -> bool:
        return self.balanced or self.size_min is not None or self.size_max is not None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.standardize and is_given("scale") and self.scale != "standard":
            raise UsageError(f"--standardize contradicts --scale {self.scale}.")
        self.scale = "standard" if self.standardize else self.scale
        if self.has_size_limits and self.max_samples:
            raise UsageError("--max-samples cannot be combined with size limits, which count every row.")
        if self.init:
            _reject_options(
                ["min_k", "max_k", "criterion", "effort", "categorical", "ordinal", "log"], "--init"
            )
            return
        _reject_options(["min_k", "max_k", "criterion"] if self.k else ["effort"], f"-k {self.k or 'auto'}")
        if self.min_k > self.max_k:
            raise UsageError(f"--min-k {self.min_k} is greater than --max-k {self.max_k}.")
        if self.has_size_limits and not self.k:
            raise UsageError("--balanced, --size-min and --size-max need a number of clusters: give -k N.")


def is_given(name: str) -> bool:
    """Whether the user gave the option, even if with its default value."""
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def _reject_options(names: Sequence[str], cause: str) -> None:
    for name in filter(is_given, names):
        raise UsageError(f"--{name.replace('_', '-')} has no effect with {cause}.")
