"""Validates the encoder's parameters, and resolves the columns that they name."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._params import ParameterError, check_non_negative
from .._table.roles import Role
from .._table.values import MissingValue
from .._text import format_list
from .columns import Category, normalize_values

_MAX_LISTED_NAMES = 10


@dataclass(frozen=True)
class EncoderParams:
    """The parameters of `TableEncoder`, and `roles`, which maps columns to roles that are not inferred."""

    categorical: Any = "auto"
    ordinal: Any = None
    log: Any = None
    missing_values: Any = None
    column_weights: Any = None
    scaling: str | None = "robust"
    max_categories: int = 32
    roles: Mapping[Any, Role] | None = None


@dataclass
class ColumnOptions:
    """What the parameters declare for one column. `parameter` is the name of the one that set `role`."""

    role: Role | None = None
    parameter: str = ""
    levels: list[Category] | None = None
    is_log: bool = False
    missing_values: tuple[MissingValue, ...] = ()
    weight: float | None = None


def resolve_column_options(params: EncoderParams, names: list[Any]) -> list[ColumnOptions]:
    """Returns the options of each of the columns `names`, which are distinct."""
    options = [ColumnOptions() for _ in names]
    resolver = _ColumnResolver(names)

    def declare_role(index: int, role: Role, parameter: str) -> ColumnOptions:
        column = options[index]
        if column.parameter not in ("", parameter):
            raise ParameterError(
                f"Column {names[index]!r} cannot be in both {column.parameter} and {parameter}."
            )
        column.role = role
        column.parameter = parameter
        return column

    for index, levels in resolver.resolve_mapping("ordinal", params.ordinal):
        declare_role(index, Role.ORDINAL, "ordinal").levels = _check_levels(names[index], levels)
    for index in resolver.resolve_list("log", params.log):
        declare_role(index, Role.NUMERIC, "log").is_log = True
    keyword = params.categorical if isinstance(params.categorical, str) else None
    if keyword == "all":
        categorical_indices = [index for index, column in enumerate(options) if column.role is None]
    else:
        categorical_indices = resolver.resolve_list(
            "categorical", None if keyword == "auto" else params.categorical
        )
    for index in categorical_indices:
        declare_role(index, Role.CATEGORICAL, "categorical")
    for index, role in resolver.resolve_mapping("roles", params.roles):
        if options[index].role is None:
            declare_role(index, Role(role), "roles")

    for index, weight in resolver.resolve_mapping("column_weights", params.column_weights):
        options[index].weight = check_non_negative(f"column_weights[{names[index]!r}]", weight)
    if isinstance(params.missing_values, Mapping):
        for index, values in resolver.resolve_mapping("missing_values", params.missing_values):
            options[index].missing_values = _check_missing_values(values)
    else:
        missing_values = _check_missing_values(params.missing_values)
        for column in options:
            column.missing_values = missing_values
    return options


class _ColumnResolver:
    """Converts column names, or else integer positions, to indices."""

    def __init__(self, names: list[Any]) -> None:
        self.names = names
        self.indices = {name: index for index, name in enumerate(names)}

    def resolve_list(self, parameter: str, keys: Any) -> list[int]:
        if isinstance(keys, Mapping):
            raise ParameterError(f"{parameter} must be a list of columns, not {keys!r}.")
        return [self._resolve_key(parameter, key) for key in _convert_to_list(keys)]

    def resolve_mapping(self, parameter: str, mapping: Any) -> Iterator[tuple[int, Any]]:
        if mapping is None:
            return
        if not hasattr(mapping, "items"):
            raise ParameterError(f"{parameter} must be a dict whose keys are columns, not {mapping!r}.")
        for key, value in mapping.items():
            yield self._resolve_key(parameter, key), value

    def _resolve_key(self, parameter: str, key: Any) -> int:
        # A boolean equals 0 or 1, so a mask would otherwise select the first two columns.
        if isinstance(key, bool | np.bool_) or type(key).__hash__ is None:
            raise ParameterError(f"{parameter} must identify columns by name or position, not by {key!r}.")
        if key in self.indices:
            return self.indices[key]
        if isinstance(key, Integral) and -len(self.names) <= int(key) < len(self.names):
            return int(key) % len(self.names)
        matches = difflib.get_close_matches(str(key), list(map(str, self.names)), n=1)
        hint = (
            f"Did you mean {matches[0]!r}?"
            if matches
            else f"Its columns are {format_list(self.names, _MAX_LISTED_NAMES)}."
        )
        raise ParameterError(f"{parameter} names the column {key!r}, which X does not have. {hint}")


def _convert_to_list(values: Any) -> list[Any]:
    """Returns the items of a collection, no items for None, and otherwise the single value."""
    if values is None:
        return []
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def _check_levels(name: Any, levels: Any) -> list[Category]:
    values = (
        [] if isinstance(levels, str | AbstractSet | Mapping) else normalize_values(_convert_to_list(levels))
    )
    if len(values) < 2 or len(set(values)) < len(values):
        raise ParameterError(
            f"ordinal[{name!r}] must be a list of at least 2 distinct values, lowest first, not {levels!r}."
        )
    return values


def _check_missing_values(values: Any) -> tuple[MissingValue, ...]:
    """Returns the codes as strings, which JSON can store even for infinity. None is always missing."""
    codes = [value for value in _convert_to_list(values) if value is not None]
    for code in codes:
        if not isinstance(code, str | Real) or isinstance(code, bool):
            raise ParameterError(f"missing_values must consist of strings and numbers, not {code!r}.")
    return tuple(map(str, codes))
