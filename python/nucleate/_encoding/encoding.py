"""A fitted encoding: its transforms, its column statistics and its stored state."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _input, _table
from .. import _nucleate_core as core
from .._arguments import Array, CallContext
from .._table import Column, Table
from .._table.roles import Role
from .._text import format_list
from .columns import (
    EncodedColumn,
    convert_to_core_codes,
    convert_to_ranks,
    match_categories,
    read_categories,
    read_numbers,
    select_rows,
)

# Incremented whenever an older release would misread the result of `Encoding.to_dict`.
_STATE_VERSION = 1
_MAX_LISTED_NAMES = 10


@dataclass(frozen=True)
class NumericSummary:
    """A weighted distribution, before any logarithm. `low` and `high` are the 1% and 99% quantiles."""

    missing_fraction: float
    mean: float
    std: float
    skewness: float
    min: float
    max: float
    low: float
    high: float
    suspected_missing_code: float | None
    is_log: bool


@dataclass(frozen=True)
class CategoricalSummary:
    """`fractions` and `other_fraction` divide the non-missing weight among indicators and other values."""

    missing_fraction: float
    fractions: list[float]
    other_fraction: float


@dataclass(frozen=True)
class EncodedTable:
    """The features, and the nonzero counts, by column, of rows whose category has no indicator or rank."""

    matrix: Any
    unknown_counts: dict[Any, int]


def read_table(X: Any) -> Table:
    """Reads X, and checks that its column names are distinct."""
    table = X if isinstance(X, Table) else _table.read_table(X)
    if duplicates := [name for name, count in Counter(table.names or ()).items() if count > 1]:
        listed_names = format_list(duplicates, _MAX_LISTED_NAMES)
        raise ValueError(f"The column names of X must be distinct, but these repeat: {listed_names}.")
    return table


def build_call(shape: tuple[int, int], weights: Array | None, n_threads: int | None) -> CallContext:
    """Returns the call for a table of `shape`. Its rows are a placeholder for the separate columns."""
    return _input.build_call(_input.Data(np.broadcast_to(0.0, shape)), weights, n_threads=n_threads)


class Encoding:
    """A fitted encoding of `columns`. `model` encodes those that are used, in order."""

    def __init__(
        self, columns: list[EncodedColumn], has_names: bool, is_scaled: bool, model: core.TableEncoding
    ) -> None:
        self.columns = columns
        self.used_columns = [column for column in columns if column.role.is_used]
        self.has_names = has_names
        self.prefers_sparse = model.prefers_sparse()
        self._is_scaled = is_scaled
        self._model = model
        self._category_codes = model.get_category_codes()
        self.feature_slices: dict[Any, slice] = {}
        self.n_features = 0
        for column, codes in zip(self.used_columns, self._category_codes, strict=True):
            start = self.n_features
            self.n_features += 1 if codes is None else len(codes)
            self.feature_slices[column.name] = slice(start, self.n_features)

    def transform(
        self,
        X: Any,
        dtype: DTypeLike | None = None,
        sparse: bool | None = False,
        n_threads: int | None = None,
    ) -> EncodedTable:
        """Encodes the rows of X.

        `dtype` is float32 or float64. By default it is float32, or float64 for unscaled values, which can
        have any offset. `sparse=None` follows `prefers_sparse`.
        """
        table = read_table(X)
        inputs = []
        unknown_counts = {}
        for column, codes, values in zip(
            self.used_columns, self._category_codes, self._select_columns(table), strict=True
        ):
            chunks, unknown_count = _convert_column(column, codes, values)
            inputs.append(chunks)
            if unknown_count:
                unknown_counts[column.name] = unknown_count
        call = build_call((table.n_rows, len(inputs)), None, n_threads)
        is_f32 = self._is_scaled if dtype is None else np.dtype(dtype) == np.float32
        if not (self.prefers_sparse if sparse is None else sparse):
            return EncodedTable(self._model.transform(call, inputs, is_f32), unknown_counts)
        from scipy.sparse import csr_array

        arrays = tuple(self._model.transform_sparse(call, inputs, is_f32))
        return EncodedTable(csr_array(arrays, shape=(table.n_rows, self.n_features)), unknown_counts)

    def _select_columns(self, table: Table) -> list[Column]:
        """Returns the used columns: by name if `table` and the training data have names, else by index."""
        if self.has_names and table.names is not None:
            columns = dict(zip(table.names, table.columns, strict=True))
            if absent := [repr(column.name) for column in self.used_columns if column.name not in columns]:
                raise ValueError(
                    f"X lacks columns that were fitted: {format_list(absent, _MAX_LISTED_NAMES)}."
                )
            return [columns[column.name] for column in self.used_columns]
        if len(table.columns) != len(self.columns):
            raise ValueError(
                f"X has {len(table.columns)} columns, but the encoder was fitted on {len(self.columns)}."
            )
        return [
            values for values, column in zip(table.columns, self.columns, strict=True) if column.role.is_used
        ]

    def inverse_transform(self, X: Any, n_threads: int | None = None) -> dict[Any, Array]:
        """Decodes features, such as centers, to an array of floats or categories for each used column."""
        decoded = self._model.inverse_transform(_input.build_call(_input.read_data(X), n_threads=n_threads))
        arrays = {}
        for column, codes, values in zip(self.used_columns, self._category_codes, decoded.T, strict=True):
            if column.role is Role.NUMERIC:
                arrays[column.name] = values
                continue
            # NaN sorts after every code, and so selects None.
            indices = (
                values.clip(0, len(column.categories) - 1).astype(np.intp)
                if codes is None
                else np.searchsorted(codes, values)
            )
            arrays[column.name] = np.array([*column.categories, None], object)[indices]
        return arrays

    def get_feature_names(self, input_names: Sequence[str] | None = None) -> list[str]:
        """Returns a distinct name for each feature. `input_names` replace the names of all input columns."""
        if input_names is None:
            input_names = [
                str(column.name) if self.has_names else f"x{column.name}" for column in self.columns
            ]
        names: dict[str, None] = {}
        for input_name, column in zip(input_names, self.columns, strict=True):
            if not column.role.is_used:
                continue
            suffixes = (
                [""]
                if column.role in (Role.NUMERIC, Role.ORDINAL)
                else [f"_{value}" for value in column.categories]
            )
            for suffix in suffixes:
                name = input_name + suffix
                while name in names:
                    name += "_"
                names[name] = None
        return list(names)

    @cached_property
    def summaries(self) -> dict[Any, NumericSummary | CategoricalSummary]:
        """The distribution of each used column in the training data. An ordinal column's is of its ranks."""
        models = json.loads(self._model.to_json())["columns"]
        return {
            column.name: _create_summary(model)
            for column, model in zip(self.used_columns, models, strict=True)
        }

    def to_dict(self) -> dict[str, Any]:
        """Returns the stored state. JSON can store it if the column names are strings or integers."""
        return {
            "version": _STATE_VERSION,
            "has_names": self.has_names,
            "is_scaled": self._is_scaled,
            "columns": [
                asdict(column) | {"role": str(column.role), "missing_values": list(column.missing_values)}
                for column in self.columns
            ],
            "model": json.loads(self._model.to_json()),
        }

    @classmethod
    def from_dict(cls, state: Mapping[str, Any]) -> Encoding:
        """The inverse of `to_dict`. Raises ValueError for a damaged or newer state."""
        try:
            if state["version"] != _STATE_VERSION:
                raise ValueError(
                    f"The encoder is stored in format {state['version']!r}, but this version of nucleate"
                    f" reads format {_STATE_VERSION}. Upgrade nucleate to open it."
                )
            columns = list(map(_restore_column, state["columns"]))
            model = core.TableEncoding.from_json(json.dumps(state["model"]))
            _check_columns_match(columns, model)
            return cls(columns, bool(state["has_names"]), bool(state["is_scaled"]), model)
        except (KeyError, TypeError) as error:
            raise ValueError(f"Invalid encoder state: {type(error).__name__}: {error}") from error


def _convert_column(
    column: EncodedColumn, core_codes: list[int] | None, values: Column
) -> tuple[list[Array], int]:
    """Returns the core's input for `values`, and the count of rows with an unknown category."""
    if column.role is Role.NUMERIC:
        return read_numbers(values, column.missing_values), 0
    categories = read_categories(values, column.missing_values)
    indices = match_categories(column.name, categories, column.categories)
    unknown_count = len(select_rows(categories, indices == len(column.categories)))
    if core_codes is None:
        return [convert_to_ranks(indices, len(column.categories), categories.codes)], unknown_count
    unknown_code = min(set(range(len(core_codes) + 1)).difference(core_codes))
    return [
        convert_to_core_codes(np.array([*core_codes, unknown_code])[indices], categories.codes)
    ], unknown_count


def _create_summary(model: Mapping[str, Any]) -> NumericSummary | CategoricalSummary:
    if numeric := model["distribution"].get("numeric"):
        return NumericSummary(**numeric["summary"], is_log=model["spec"]["kind"] == "log")
    summary = model["distribution"]["categorical"]
    return CategoricalSummary(summary["missing_fraction"], summary["fractions"], summary["other_fraction"])


def _restore_column(state: Mapping[str, Any]) -> EncodedColumn:
    column = EncodedColumn(
        state["name"],
        Role(state["role"]),
        str(state["reason"]),
        list(state["categories"]),
        tuple(state["missing_values"]),
    )
    if not all(
        isinstance(value, str | int | float) for value in (*column.categories, *column.missing_values)
    ):
        raise TypeError(
            f"the categories and missing values of column {column.name!r} must be strings or numbers."
        )
    return column


def _check_columns_match(columns: list[EncodedColumn], model: core.TableEncoding) -> None:
    """Checks that stored `columns` have distinct names, and the roles and category counts of `model`."""

    def is_match(column: EncodedColumn, codes: list[int] | None) -> bool:
        if column.role in (Role.NUMERIC, Role.ORDINAL):
            return codes is None and bool(column.categories) == (column.role is Role.ORDINAL)
        return codes is not None and len(codes) == len(column.categories)

    used_columns = [column for column in columns if column.role.is_used]
    category_codes = model.get_category_codes()
    has_distinct_names = len({column.name for column in columns}) == len(columns)
    if not (
        has_distinct_names
        and len(used_columns) == len(category_codes)
        and all(map(is_match, used_columns, category_codes, strict=True))
    ):
        raise ValueError("Invalid encoder state: its columns do not match its model.")
