"""Selects the columns and rows of a table that are clustered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from click import ClickException
from numpy.typing import NDArray

from .._chunks import Chunks
from .._table.roles import Role
from .._text import format_list
from . import roles
from .number_format import TEXT
from .parsing import CONVERTIBLE_TYPES, ColumnParser
from .rows import find_empty_rows, find_non_data_rows
from .table import Matrix, Numbers, Table, list_parts, map_columns, map_parts

type Column = Numbers | pa.DictionaryArray

_MAX_LISTED = 20


@dataclass
class Selection:
    """What the options or a model require of the columns, which are given by index."""

    chosen: Sequence[int] = ()  # if empty, the columns are detected
    left_out: Mapping[int, str] = field(default_factory=dict)  # with the reason
    categorical: Mapping[int, Sequence[str]] = field(default_factory=dict)  # with the known categories
    logged: Sequence[int] = ()
    weights: int | None = None
    detect_categories: bool = False
    detect_coordinates: bool = False
    drop_incomplete: bool = False


@dataclass
class Features:
    """The values to cluster, in the file's units, and their origin in the table."""

    values: list[Column] | Matrix  # a matrix holds vectors, or the columns of a .npy file
    indices: list[int]  # of the table's columns: one for each name, or a single one of vectors
    names: list[str]
    left_out: dict[int, str]  # columns, with the reason
    is_geographic: bool = False  # whether the columns are a latitude and a longitude
    non_data_rows: dict[int, str] = field(default_factory=dict)  # with what they hold
    weights: Numbers | None = None
    is_row_used: NDArray[np.bool_] = field(init=False)  # for each row of the table
    missing_counts: dict[int, int] = field(default_factory=dict)  # by column of the table
    incomplete_row_count: int = 0  # of the rows in use
    has_values: NDArray[np.bool_] = field(init=False)  # for each row in use: whether any value is present

    @property
    def is_vector_column(self) -> bool:
        return len(self.indices) < len(self.names)

    @property
    def columns(self) -> dict[str, Column]:
        columns = self.values if isinstance(self.values, list) else np.asarray(self.values).T
        return dict(zip(self.names, columns, strict=True))

    @property
    def categorical_names(self) -> list[str]:
        columns = self.columns if isinstance(self.values, list) else {}
        return [name for name, column in columns.items() if isinstance(column, pa.Array)]


def make_vector_names(name: str, length: int) -> list[str]:
    return [f"{name}[{index}]" for index in range(length)]


def select_features(parser: ColumnParser, selection: Selection) -> Features:
    table = parser.table
    left_out = dict(selection.left_out)
    indices = [index for index in selection.chosen or range(len(table.names)) if index not in left_out]
    if table.matrix is not None and indices and not (selection.categorical or selection.logged):
        subset = slice(None) if indices == list(range(len(table.names))) else indices
        matrix = map_parts(lambda part: parser.mask_missing_codes(part[:, subset]), table.matrix)
        names = [table.names[index] for index in indices]
        features = Features(matrix, indices, names, left_out)
    elif lengths := {index: length for index in indices if (length := parser.get_vector_length(index))}:
        # An embedding is clustered alone, since no other column is on its scale.
        listed = " and ".join(repr(table.names[index]) for index in lengths)
        if len(lengths) > 1:
            raise ClickException(f"columns {listed} each hold vectors. Choose one with --columns.")
        if selection.chosen and len(indices) > 1:
            raise ClickException(f"column {listed} holds vectors, so it must be the only one in --columns.")
        ((index, length),) = lengths.items()
        left_out |= {other: "beside a column of vectors" for other in indices if other != index}
        names = make_vector_names(table.names[index], length)
        features = Features(parser.parse_vectors(index, length), [index], names, left_out)
    else:
        features = _select_columns(parser, indices, selection)
    _select_rows(parser, features, selection)
    return features


def _select_columns(parser: ColumnParser, indices: Sequence[int], selection: Selection) -> Features:
    table = parser.table
    parsed = parser.parse_numbers(index for index in indices if parser.may_hold_numbers(index))
    if non_data_rows := find_non_data_rows(table, parsed):
        is_data = ~np.isin(np.arange(table.row_count), list(non_data_rows))
        parsed = {index: np.where(is_data, column, np.nan) for index, column in parsed.items()}
    converted = map_columns(
        lambda j: _convert_column(parser, j, parsed.get(j), selection), indices, table.row_count
    )
    columns = {index: column for index, column in converted.items() if not isinstance(column, str)}
    numbers = {index: column for index, column in columns.items() if isinstance(column, np.ndarray)}
    left_out = {index: reason for index, reason in converted.items() if isinstance(reason, str)}
    if not selection.chosen:
        guesses = roles.find_codes(parser, numbers) | _find_sparse_columns(table, columns, selection)
        declared = {*selection.logged, *selection.categorical}
        left_out |= {index: reason for index, reason in guesses.items() if index not in declared}
    numbers = {index: column for index, column in numbers.items() if index not in left_out}
    coordinates = roles.find_coordinates(table, numbers) if selection.detect_coordinates else []
    if coordinates and not selection.chosen:
        left_out = {index: "text beside coordinates" for index in columns if index not in numbers} | left_out
    left_out |= selection.left_out
    if not (used := [index for index in columns if index not in left_out]):
        reasons = format_list([f"{table.names[j][:60]!r}: {why}" for j, why in left_out.items()], _MAX_LISTED)
        raise ClickException(f"found no column of numbers or categories ({reasons}). See --columns.")
    if is_geographic := len(coordinates) == len(used):
        used = coordinates
    names = [table.names[index] for index in used]
    return Features([columns[index] for index in used], used, names, left_out, is_geographic, non_data_rows)


def _convert_column(
    parser: ColumnParser, index: int, numbers: Numbers | None, selection: Selection
) -> Column | str:
    """The column's values, or the reason to leave it out. `numbers` is None if it was not parsed."""
    if index in selection.categorical:
        return parser.parse_categories(index, selection.categorical[index])
    is_required = bool(selection.chosen) or index in selection.logged
    if not is_required and roles.is_row_index(parser.table, index):
        return "identifier"
    if not is_required and (type_name := parser.get_type_name(index)) not in CONVERTIBLE_TYPES:
        return type_name
    is_text = parser.get_type_name(index) in CONVERTIBLE_TYPES and roles.is_text(parser, index, numbers)
    is_candidate = is_text and selection.detect_categories and index not in selection.logged
    role = roles.infer_text_role(parser, index) if is_candidate else Role.TEXT
    if role.is_used or (role is Role.CONSTANT and is_required):
        return parser.parse_categories(index)
    if is_required:
        return parser.parse_numbers([index])[index] if numbers is None else numbers
    if is_text or numbers is None:
        return "constant" if role is Role.CONSTANT else roles.describe_text(parser, index)
    return roles.explain_unused_numbers(parser, index, numbers) or numbers


def _find_sparse_columns(table: Table, columns: Mapping[int, Column], selection: Selection) -> dict[int, str]:
    """Mostly empty columns that would cost most rows, or that are unnamed notes beside the table."""
    candidates = [j for j in columns if selection.drop_incomplete or (table.header and not table.header[j])]
    counts = {j: np.count_nonzero(~_find_missing(column)) for j, column in columns.items() if candidates}
    max_count = max(counts.values(), default=0)
    return {index: "mostly empty" for index in candidates if 2 * counts[index] < max_count}


def _find_missing(column: Column) -> NDArray[np.bool_]:
    return np.isnan(column) if isinstance(column, np.ndarray) else np.asarray(column.is_null())


def _select_rows(parser: ColumnParser, features: Features, selection: Selection) -> None:
    """Checks the values, reads the weights, and removes the rows that cannot be used from `features`."""
    table = parser.table
    is_data = np.ones(table.row_count, np.bool_)
    is_data[list(features.non_data_rows)] = False
    columns = _list_columns_to_check(features)
    _check_numbers(table, columns)
    missing = {index: mask for index, column in columns.items() if (mask := _find_missing(column)).any()}
    missing_per_row = sum(missing.values(), np.zeros(table.row_count, np.int32))
    can_impute = isinstance(features.values, list) and not features.is_geographic
    if can_impute and not selection.drop_incomplete:
        is_used = is_data.copy()
        is_used[find_empty_rows(table, np.flatnonzero(missing_per_row == len(columns)))] = False
    else:
        is_used = is_data & (missing_per_row == 0)
    if selection.weights is not None:
        weights = _read_weights(parser, selection.weights, is_used)
        missing[selection.weights] = np.isnan(weights)
        is_used &= ~np.isnan(weights)
        features.weights = weights[is_used]
    counts = {index: int(np.count_nonzero(mask & is_data)) for index, mask in missing.items()}
    if not is_used.any():
        emptiest = table.names[max(counts, key=counts.__getitem__)]
        raise ClickException(f"every row has a missing value, most often in column {emptiest!r}.")
    if features.weights is not None and not features.weights.any():
        raise ClickException("every row in use has a weight of 0. See --weights.")
    features.is_row_used = is_used
    features.missing_counts = {index: count for index, count in counts.items() if count}
    features.incomplete_row_count = int(np.count_nonzero(missing_per_row[is_used]))
    features.has_values = (missing_per_row < len(features.names))[is_used]
    features.values = _filter_rows(features.values, is_used)


def _filter_rows(values: Any, is_used: NDArray[np.bool_]) -> Any:
    if isinstance(values, list):
        return [_filter_rows(column, is_used) for column in values]
    if is_used.all():
        return values
    if isinstance(values, Chunks):
        masks = np.split(is_used, values.row_offsets[1:-1])
        return Chunks(
            [_filter_rows(*pair) for pair in zip(values.parts, masks, strict=True) if pair[1].any()]
        )
    return values[is_used] if isinstance(values, np.ndarray) else values.filter(is_used)


def _list_columns_to_check(features: Features) -> dict[int, Column]:
    """The columns by their index in the table. A matrix gives none if all its values are finite."""
    if not isinstance(features.values, list):
        parts = list_parts(features.values)
        # The extremes show NaN and infinity without a temporary array of the size of the matrix.
        if np.isfinite([(part.min(), part.max()) for part in parts]).all():
            return {}
        if features.is_vector_column:
            maxima = [np.where(np.isinf(part).any(axis=1), TEXT, part.max(axis=1)) for part in parts]
            return {features.indices[0]: np.concatenate(maxima)}
    return dict(zip(features.indices, features.columns.values(), strict=True))


def _check_numbers(table: Table, columns: Mapping[int, Column]) -> None:
    """Raises one error that names every column with an invalid field, and the options that resolve it."""
    numeric = ((index, column) for index, column in columns.items() if isinstance(column, np.ndarray))
    invalid = {j: rows for j, column in numeric if (rows := np.flatnonzero(np.isinf(column)).tolist())}
    if not invalid:
        return
    texts = dict.fromkeys(table.get_text(row, index) for index, rows in invalid.items() for row in rows[:100])
    options = " ".join(f"--missing {text[:60]!r}" for text in list(texts)[:_MAX_LISTED])
    advice = f"Fix the fields, give {options}, or name the columns in --exclude or --categorical."
    if table.separator and sum(rows[0] == 0 for rows in invalid.values()) >= min(2, len(columns)):
        advice += " If row 1 is a second header, give --skip with the number of lines above it."
    fields = [table.describe_field(rows[0], index, len(rows)) for index, rows in invalid.items()]
    raise ClickException(f"expected numbers, but {format_list(fields, _MAX_LISTED)}. {advice}")


def _read_weights(parser: ColumnParser, index: int, is_used: NDArray[np.bool_]) -> Numbers:
    """Each row's weight, or NaN if it is missing."""
    weights = parser.parse_numbers([index])[index]
    if invalid := np.flatnonzero(is_used & (np.isinf(weights) | (weights < 0))).tolist():
        found = parser.table.describe_field(invalid[0], index, len(invalid))
        raise ClickException(f"{found}, but a weight must be a finite number of at least 0.")
    return weights


def select_described(parser: ColumnParser, features: Features, requested: Sequence[int]) -> dict[str, Column]:
    """The text that was left out, if it repeats, and the `requested` columns, for the rows in use."""
    texts = [j for j, why in features.left_out.items() if why.startswith(("text", parser.get_type_name(j)))]
    columns = {j: parser.parse_categories(j) for j in texts if roles.sample_repeating_text(parser, j)}
    numbers = parser.parse_numbers(filter(parser.may_hold_numbers, requested))
    for index in requested:
        is_numeric = index in numbers and not np.isinf(numbers[index][features.is_row_used]).any()
        columns[index] = numbers[index] if is_numeric else parser.parse_categories(index)
    names = parser.table.names
    return {names[index]: _filter_rows(column, features.is_row_used) for index, column in columns.items()}
