"""A saved model on another file: finds its columns there, and checks the options and units against it."""

import numpy as np
from click import ClickException, UsageError

from .._text import format_list
from .features import Features, Selection, make_vector_names, select_features
from .model import Model, read_model
from .options import FitOptions, Options, is_given
from .parsing import ColumnParser
from .streams import get_input_name

OPTIONS_BY_REASON = {"excluded": "--exclude", "weights": "--weights", "described": "--describe"}
_MAX_LISTED = 30


def read_start_model(options: FitOptions) -> Model:
    """The model of --init. Other options may repeat what it says, but not contradict it."""
    model = read_model(str(options.init))
    subject = "the model of --init"
    if is_given("k") and options.k != (k := len(model.centers)):
        raise UsageError(f"{subject} has {k} clusters, so leave out -k {options.k or 'auto'}.")
    if is_given("metric") and options.metric != model.metric:
        raise UsageError(f"{subject} is {model.metric}, so leave out --metric {options.metric}.")
    if options.standardize and model.space.name != "standard":
        raise UsageError(f"{subject} is not standardized, so leave out --standardize.")
    if options.scale not in ("auto", model.space.name):
        raise UsageError(f"{subject} has the scale {model.space.name}, so leave out --scale {options.scale}.")
    return model


def select_model_features(model: Model, parser: ColumnParser, options: Options, given: Selection) -> Features:
    """The model's columns, in its order and under its names. `given` must agree with them."""
    names = parser.table.names
    if parser.table.header is None and model.width not in (None, len(names)):
        found = f"{get_input_name(options.inputs[0].path)} has {len(names)}"
        raise ClickException(f"the model was fitted on a file of {model.width} columns, and {found}.")
    indices = _find_columns(model, parser)
    if given.chosen and set(given.chosen) - set(given.left_out) != set(indices):
        raise UsageError(f"{_describe_columns(model)}, and --columns names others. Leave it out with --init.")
    for index in set(indices) & set(given.left_out):
        option = OPTIONS_BY_REASON[given.left_out[index]]
        raise UsageError(f"the model uses the column {names[index]!r}, so {option} cannot name it.")
    categorical = {indices[position]: known for position, known in model.space.get_categories().items()}
    selection = Selection(indices, given.left_out, categorical, weights=given.weights)
    selection.drop_incomplete = options.drop_incomplete or model.drop_incomplete or not model.space.can_impute
    features = select_features(parser, selection)
    features.names = model.columns
    for name, unit in get_units(parser, features).items():
        # $5 and 5 are the same amount, but 5% and 5 need not be.
        if unit != (fitted := model.units.get(name, unit)) and ("%" in (unit, fitted) or (unit and fitted)):
            raise ClickException(
                f"column {name!r} has {unit or 'no unit'} here, but had {fitted or 'no unit'} in the fit. "
                "Save both files in one format: a workbook stores 5% as 0.05."
            )
    return features


def get_units(parser: ColumnParser, features: Features) -> dict[str, str]:
    """The percent or currency sign, or "", of each numeric column that has a value other than 0."""
    columns = (
        zip(features.indices, features.columns.items(), strict=True)
        if isinstance(features.values, list)
        else ()
    )
    numeric = ((j, name, column) for j, (name, column) in columns if isinstance(column, np.ndarray))
    return {
        name: parser.get_format(j).unit for j, name, column in numeric if ((column < 0) | (column > 0)).any()
    }


def _find_columns(model: Model, parser: ColumnParser) -> list[int]:
    table = parser.table
    name = model.columns[0].removesuffix("[0]")
    if model.columns == make_vector_names(name, len(model.columns)) and model.columns[0] not in table.names:
        index = table.find_column(name)
        if (length := parser.get_vector_length(index)) != len(model.columns):
            found = f"column {name!r} holds {f'vectors of {length:,}' if length else 'none'}"
            raise ClickException(f"the model uses vectors of {len(model.columns):,} numbers, but {found}.")
        return [index]
    try:
        indices = [table.find_column(name, allow_position=False) for name in model.columns]
    except ClickException as error:
        raise ClickException(f"{_describe_columns(model)}, but {error.message}") from error
    for index in filter(parser.get_vector_length, indices):
        raise ClickException(f"{_describe_columns(model)}, but {table.names[index]!r} holds vectors here.")
    if len(set(indices)) < len(indices):
        shared = table.names[max(indices, key=indices.count)]
        raise ClickException(f"{_describe_columns(model)}, but the file has only {shared!r} for two of them.")
    return indices


def _describe_columns(model: Model) -> str:
    return f"the model uses the columns {format_list(model.columns, _MAX_LISTED)}"
