"""Computes a description: the means of numeric columns in the core, and the counts of other values."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import _input, _table
from .. import _nucleate_core as core
from .._arguments import Array
from .._table import Categories, ColumnKind, NumericColumn
from .._table.roles import Role, infer_role
from .categories import ContingencyTable, Grouping
from .description import Description

# The core sums squares, which can overflow above this magnitude. Such a column is scaled by a power of two.
_MAX_UNSCALED_MAGNITUDE = 1e100
_CATEGORICAL_KINDS = (ColumnKind.BOOLEAN, ColumnKind.CATEGORICAL, ColumnKind.STRING)


def describe(
    X: Any, labels: Any, *, sample_weight: Any = None, feature_names: Iterable[Any] | None = None
) -> Description:
    """Returns each cluster's size, its means and category fractions, and the columns that set it apart.

    Identifiers and free text are omitted, by the rules of `TableEncoder`. Missing values are excluded, column
    by column.

    Parameters
    ----------
    X : array, sparse matrix, data frame, Arrow table or dict of columns
        The table to describe. It need not be what was clustered: pass the table as it was before encoding,
        with any other columns of interest.
    labels : array of shape (n_samples,)
        The cluster of each row, as a number or a name, in the order of the rows.
    sample_weight : array of shape (n_samples,) or None
        Weights for the means and the fractions. Sizes still count rows.
    feature_names : iterable or None
        Names for the columns, which replace those of a frame.

    Returns
    -------
    description : Description

    Examples
    --------
    >>> table = {"age": [20, 30, 60, 70], "plan": ["free", "free", "paid", "paid"]}
    >>> nucleate.describe(table, [0, 0, 1, 1]).summaries
    {0: 'plan: free, 100%; low age', 1: 'plan: paid, 100%; high age'}
    """
    return compute_description(X, labels, sample_weight, feature_names, infers_roles=True)


def compute_description(
    X: Any,
    labels: Any,
    sample_weight: Any = None,
    feature_names: Iterable[Any] | None = None,
    *,
    infers_roles: bool = False,
) -> Description:
    """Implements `describe`. Unless `infers_roles`, every column is described according to its type."""
    source = _read_source(X)
    row_count, column_count = source.shape if isinstance(source, _table.Table) else source.matrix.shape
    names = source.names if isinstance(source, _table.Table) else None
    if feature_names is not None:
        names = list(feature_names)
    if names is None:
        names = [f"feature {index}" for index in range(column_count)]
    if len(names) != column_count:
        raise ValueError(f"feature_names has {len(names)} names, but X has {column_count} columns.")
    clusters = _input.factorize_labels(labels, row_count)
    weights = _input.read_weights(sample_weight, row_count)
    grouping = Grouping(_input.to_contiguous(clusters.codes, np.uint32), len(clusters.values), weights)

    statistics: dict[str, Any] = {"commonest": {}, "missing": {}, "fractions": {}, "overall_fractions": {}}
    statistics["omitted"] = []
    if isinstance(source, _input.Data):
        statistics |= _compute_profiles(_input.Data(source.matrix, names), grouping, weights)
    else:
        columns = source.columns
        if infers_roles:
            columns, statistics["omitted"] = _apply_roles(source)
        _add_column_statistics(statistics, columns, names, grouping)
    return Description(
        clusters=clusters.values,
        sizes=np.bincount(clusters.codes),
        shares=grouping.cluster_weights / grouping.cluster_weights.sum(),
        is_weighted=weights is not None,
        columns=names,
        **statistics,
    )


def _read_source(X: Any) -> _input.Data | _table.Table:
    """Returns X as one matrix if the core can read all of it, and otherwise as typed columns."""
    if _input.is_sharded(X):
        return _input.read_data(X)
    X = _table.normalize_container(X)
    _input.check_in_memory(X, "X")
    is_matrix = (
        hasattr(X, "tocsr")
        or _table.is_bfloat16_tensor(X)
        or (
            _input.is_native_array(X) and X.dtype.kind != "b" and _get_magnitude(X) <= _MAX_UNSCALED_MAGNITUDE
        )
        or _table.find_vector_column(X) is not None
    )
    if is_matrix:
        return _input.read_data(X)
    table = _table.read_table(X)
    if 0 in table.shape:
        raise ValueError(f"X must be a table with rows and columns, not of shape {table.shape}.")
    return table


def _get_magnitude(values: Array) -> float:
    """Returns the largest absolute value, or NaN if there is one, without a temporary array."""
    return max(-float(values.min()), float(values.max()))


def _apply_roles(table: _table.Table) -> tuple[list[_table.Column], list[int]]:
    """Returns the columns as `TableEncoder` reads them, and the indices of those to omit."""
    decisions = [infer_role(column) for column in table.columns]
    omitted = [
        index
        for index, decision in enumerate(decisions)
        if decision.role in (Role.IDENTIFIER, Role.TEXT)
        # A numeric array is described in full, whether or not it has NaN.
        and (table.names is not None or decision.column.kind is not ColumnKind.NUMERIC)
    ]
    return [decision.column for decision in decisions], omitted if len(omitted) < len(decisions) else []


def _add_column_statistics(
    statistics: dict[str, Any], columns: list[_table.Column], names: list[Any], grouping: Grouping
) -> None:
    """Fills `statistics` one column at a time, so that the table is never copied into one matrix."""
    if grouping.weights is not None:
        # The core validates the weights here, before missing values can mask an invalid one.
        _compute_profiles(_input.Data(np.zeros((len(grouping.labels), 1))), grouping, grouping.weights)
    for field in ("means", "deviations"):
        statistics[field] = np.full((grouping.cluster_count, len(columns)), np.nan)
    for field in ("overall_mean", "overall_std"):
        statistics[field] = np.full(len(columns), np.nan)

    for index, column in enumerate(columns):
        if column.missing_mask is not None:
            statistics["missing"][index] = int(column.missing_mask.sum())
        if isinstance(column, NumericColumn) and column.kind is ColumnKind.NUMERIC:
            for field, values in _compute_column_profiles(column, names[index], grouping).items():
                statistics[field][..., index] = values[..., 0]
        elif index not in statistics["omitted"]:
            table = ContingencyTable(_convert_to_strings(column), grouping)
            if table.is_empty:
                continue
            statistics["commonest"][index] = table.find_commonest()
            if column.kind in _CATEGORICAL_KINDS:
                is_ordered = column.is_ordered or column.kind is ColumnKind.BOOLEAN
                by_cluster, overall = table.compute_fractions(is_ordered)
                statistics["fractions"][index] = by_cluster
                statistics["overall_fractions"][index] = overall


def _convert_to_strings(column: _table.Column) -> Categories:
    """Factorizes `column` with strings as values: in their declared order, or else sorted."""
    categories = column.factorize()
    if all(isinstance(value, bool) for value in categories.values):
        return Categories(categories.codes, ["yes" if value else "no" for value in categories.values])
    strings = list(map(str, categories.values)) if column.is_ordered else []
    if strings and len(set(strings)) == len(strings):
        return Categories(categories.codes, strings)
    return categories.convert_to_strings()


def _compute_profiles(data: _input.Data, grouping: Grouping, weights: Array | None) -> dict[str, Array]:
    return core.compute_profiles(_input.build_call(data, weights), grouping.labels, grouping.cluster_count)


def _compute_column_profiles(column: NumericColumn, name: Any, grouping: Grouping) -> dict[str, Array]:
    """Returns the profiles of one column, or an empty dict if no row of positive weight has a value."""
    values = _input.to_contiguous(column.get_values(), np.float64)
    weights = grouping.weights
    if column.missing_mask is not None:
        values = np.where(column.missing_mask, 0.0, values)
        weights = np.where(column.missing_mask, 0.0, 1.0 if weights is None else weights)
        if not weights.any():
            return {}
    magnitude = _get_magnitude(values)
    if math.isinf(magnitude):
        raise ValueError(f"X contains infinity at row {np.isinf(values).argmax()} of column {name!r}.")
    if magnitude <= _MAX_UNSCALED_MAGNITUDE:
        return _compute_profiles(_input.Data(values[:, None]), grouping, weights)
    _, exponent = math.frexp(magnitude)
    profiles = _compute_profiles(_input.Data(np.ldexp(values, -exponent)[:, None]), grouping, weights)
    return {
        field: scaled if field == "deviations" else np.ldexp(scaled, exponent)
        for field, scaled in profiles.items()
    }
