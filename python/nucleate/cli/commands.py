"""`nucleate fit` and `nucleate predict`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import click
import numpy as np
import pyarrow as pa

from .. import __version__
from .._encoding import EncoderParams, fit_encoding
from .._table.roles import Role
from .._text import truncate_text
from . import diagnostics, require_extra, reuse, writers
from .features import Features, Selection, select_described, select_features
from .fitting import Problem
from .model import Model, read_model
from .options import FitOptions, Options, PredictOptions, is_given
from .outputs import Outputs
from .parsing import ColumnParser
from .readers import read_table
from .report import Report
from .result import Result
from .spaces import EncodedSpace, Space, Sphere
from .table import Table

_MAX_MESSAGE_LENGTH = 500


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def cli() -> None:
    """Cluster the rows of a table with k-means."""


@cli.command(params=FitOptions.list_parameters(), context_settings={"show_default": True})
def fit(**arguments: Any) -> None:
    """Cluster the rows of a table, and describe the clusters.

    FILE is a file, a directory, a glob pattern, or - for standard input. Several are read as one table.
    """
    options = FitOptions(**arguments)
    if options.plot:
        require_extra("plot", "matplotlib")
    outputs = Outputs(
        {name: arguments[name] for name in ("output", "centers", "model", "plot")}, options.output_files
    )
    report = Report(options.json, outputs)
    with _convert_errors(), outputs.stage(_list_input_paths(options, options.init)):
        result = _fit_file(options, report)
        report.show_result(result)
        outputs.write("centers", partial(writers.write_centers, result, options))
        outputs.write("model", lambda file, _suffix: result.model.write(file))
        if options.plot:
            from .plotting import write_plot

            outputs.write("plot", partial(write_plot, result))
        _write_output(outputs, result, options)
    report.finish()


@cli.command(params=PredictOptions.list_parameters())
def predict(**arguments: Any) -> None:
    """Label the rows of a table with a saved model.

    FILE is a file, a directory, a glob pattern, or - for standard input. Several are read as one table.
    """
    options = PredictOptions(**arguments)
    outputs = Outputs({"output": options.output}, options.output_files)
    report = Report(options.json, outputs)
    with _convert_errors(), outputs.stage(_list_input_paths(options, options.model)):
        model = read_model(options.model)
        table = read_table(options)
        parser = ColumnParser(table, options.decimal, [*model.missing_values, *options.missing])
        features = reuse.select_model_features(model, parser, options, Selection())
        described = select_described(parser, features, table.find_columns(options.describe))
        report.show_input(table, features)
        problem = Problem(model.space.transform(features), None, model.metric)
        problem.warnings += diagnostics.detect_drift(model.space, features)
        result = Result(parser, features, described, problem, model, problem.predict_labels(model))
        report.show_result(result)
        _write_output(outputs, result, options)
    report.finish()


def _list_input_paths(options: Options, model: str | None) -> list[str]:
    return [*options.files, *(file.path for file in options.inputs), *filter(None, [model])]


def _write_output(outputs: Outputs, result: Result, options: Options) -> None:
    ranges = result.parser.table.rows_by_path.values() if options.output_files else ()
    for index, rows in enumerate(ranges or [slice(None)]):
        outputs.write("output", partial(writers.write_rows, result, options, rows), index)


def _fit_file(options: FitOptions, report: Report) -> Result:
    start = reuse.read_start_model(options) if options.init else None
    missing_values = list(dict.fromkeys([*(start.missing_values if start else ()), *options.missing]))
    table = read_table(options)
    writers.find_kept_columns(table, options)  # fails before the fit
    parser = ColumnParser(table, options.decimal, missing_values)
    selection = _build_selection(table, options)
    if start:
        features = reuse.select_model_features(start, parser, options, selection)
    else:
        features = select_features(parser, selection)
        _check_declared_columns(table, features, selection)
    described = select_described(parser, features, table.find_columns(options.describe))
    report.show_input(table, features)

    space = start.space if start else _fit_space(parser, features, options)
    if not start:
        report.show_notes(diagnostics.advise_on_columns(space, features))
    model = Model(
        columns=features.names,
        width=len(table.names) if table.header is None else None,
        metric=start.metric if start else "cosine" if features.is_geographic else options.metric,
        space=space,
        units=reuse.get_units(parser, features),
        missing_values=missing_values,
        drop_incomplete=options.drop_incomplete or bool(start and start.drop_incomplete),
    )
    if not options.output:  # the text of the fields takes more memory than their numbers
        table.columns = [pa.chunked_array([pa.nulls(table.row_count)])] * len(table.columns)
        pa.default_memory_pool().release_unused()
    problem = Problem(space.transform(features), features.weights, model.metric, options.threads)
    fit = problem.fit_model(model, options, start, features.has_values)
    return Result(parser, features, described, problem, model, fit.labels, fit)


def _build_selection(table: Table, options: FitOptions) -> Selection:
    detect_categories = "none" not in options.categorical or "none" in table.names
    declared = [text for text in options.categorical if detect_categories or text != "none"]
    ordinal = {table.find_column(name): levels for name, levels in options.ordinal.items()}
    overrides_sphere = is_given("metric") or declared or ordinal or options.log
    selection = Selection(
        chosen=table.find_columns(options.columns),
        left_out=dict.fromkeys(table.find_columns(options.exclude), "excluded"),
        categorical=dict.fromkeys(table.find_columns(declared), ()) | ordinal,
        logged=table.find_columns(options.log),
        weights=None if options.weights is None else table.find_column(options.weights),
        detect_categories=detect_categories,
        detect_coordinates=options.scale == "auto" and not overrides_sphere,
        drop_incomplete=options.drop_incomplete,
    )
    reasons = dict.fromkeys(table.find_columns(options.describe), "described")
    if selection.weights is not None:
        reasons[selection.weights] = "weights"
    for index in set(selection.chosen) & set(reasons):
        found = f"column {table.names[index]!r} is in {reuse.OPTIONS_BY_REASON[reasons[index]]}"
        raise click.ClickException(f"{found}, so it cannot be in --columns too.")
    selection.left_out = {**selection.left_out, **reasons}
    return selection


def _check_declared_columns(table: Table, features: Features, selection: Selection) -> None:
    """Checks the columns of --log, --categorical and --ordinal. The encoder would number the rows from 0."""
    for index in (*selection.logged, *selection.categorical):
        if (column := features.columns.get(name := table.names[index])) is None:
            raise click.ClickException(f"an option declares {name!r}, which is not among the columns used.")
        if index in selection.logged and index in selection.categorical:
            raise click.UsageError(f"column {name!r} cannot be in --log and hold categories.")
        if isinstance(column, np.ndarray):
            is_invalid = column < 0
            rule = "--log needs values of at least 0"
        else:
            # The levels come first in the dictionary.
            level_count = len(selection.categorical[index]) or len(column.dictionary)
            is_invalid = np.asarray(column.indices.fill_null(0)) >= level_count
            rule = "that is not among the levels of --ordinal"
        if rows := np.flatnonzero(features.is_row_used)[is_invalid].tolist():
            raise click.ClickException(f"{table.describe_field(rows[0], index, len(rows))}, but {rule}.")


def _fit_space(parser: ColumnParser, features: Features, options: FitOptions) -> Space:
    table = parser.table
    logged = [table.names[index] for index in table.find_columns(options.log)]
    ordinal = {table.names[table.find_column(name)]: levels for name, levels in options.ordinal.items()}
    if features.is_geographic:
        return Sphere()
    is_embedding = table.is_embedding or features.is_vector_column
    scale = "none" if is_embedding and options.scale == "auto" else options.scale
    if scale == "none" and not isinstance(features.values, list):
        return Space()
    roles = dict.fromkeys(features.names, Role.NUMERIC)
    if scale == "auto":
        booleans = (index for index in features.indices if parser.get_format(index).boolean_literals)
        roles |= {table.names[index]: Role.BOOLEAN for index in booleans}
    roles |= dict.fromkeys(features.categorical_names, Role.CATEGORICAL)
    declared = {table.names[index]: levels for index, levels in table.ordered_levels.items()}
    ordinal = {name: declared[name] for name in features.categorical_names if name in declared} | ordinal
    params = EncoderParams(ordinal=ordinal, log=logged, scaling=scale.replace("auto", "robust"), roles=roles)
    return EncodedSpace(fit_encoding(features.columns, params, features.weights, options.threads), scale)


@contextmanager
def _convert_errors() -> Iterator[None]:
    """Turns the failures that a file can cause into one-line messages."""
    try:
        yield
    except (OSError, ValueError, OverflowError, MemoryError, pa.ArrowException) as error:
        message = "out of memory." if isinstance(error, MemoryError) else str(error)
        raise click.ClickException(truncate_text(message, _MAX_MESSAGE_LENGTH)) from error
