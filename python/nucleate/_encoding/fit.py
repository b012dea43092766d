"""Fits an encoding: decides each column's role, and passes the used columns to the core."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _input, _params
from .. import _nucleate_core as core
from .._arguments import Array
from .._table import Column, ColumnKind, NumericColumn, Table
from .._table.roles import Role, RoleDecision, infer_role
from .._table.values import create_factorized_column
from .._text import format_list
from .columns import (
    Category,
    EncodedColumn,
    convert_to_ranks,
    find_first_row,
    format_categories,
    format_value,
    match_categories,
    read_categories,
    read_numbers,
)
from .encoding import EncodedTable, Encoding, build_call, read_table
from .params import ColumnOptions, EncoderParams, resolve_column_options

_MAX_LISTED_COLUMNS = 10


def fit_encoding(
    X: Any, params: EncoderParams, sample_weight: Any = None, n_threads: int | None = None
) -> Encoding:
    """Fits the encoding of the table X."""
    return _fit_table(read_table(X), params, sample_weight, n_threads)[0]


def fit_and_transform(
    X: Any,
    params: EncoderParams,
    sample_weight: Any = None,
    dtype: DTypeLike | None = None,
    sparse: bool | None = False,
    n_threads: int | None = None,
) -> tuple[Encoding, EncodedTable]:
    """`fit_encoding` followed by `Encoding.transform`, with each column factorized or parsed only once."""
    encoding, table = _fit_table(read_table(X), params, sample_weight, n_threads)
    return encoding, encoding.transform(table, dtype, sparse, n_threads)


def _fit_table(
    table: Table, params: EncoderParams, sample_weight: Any, n_threads: int | None
) -> tuple[Encoding, Table]:
    """Returns the encoding, and `table` with the factorizations that the fit computed."""
    scaling = "none" if params.scaling is None else _params.check_str("scaling", params.scaling)
    max_categories = _params.check_int("max_categories", params.max_categories)
    for count, noun in zip(table.shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise ValueError(f"X has 0 {noun}(s) (shape={table.shape}) while a minimum of 1 is required.")
    weights = _input.read_weights(sample_weight, table.n_rows)
    # Invalid weights stay in the mask, so that the core reports them.
    row_mask = None if weights is None else weights != 0
    if row_mask is not None and not row_mask.any():
        raise ValueError("Every sample weight is zero.")

    names = list(range(len(table.columns))) if table.names is None else table.names
    options = resolve_column_options(params, names)
    decisions = [_decide_role(*pair, row_mask) for pair in zip(table.columns, options, strict=True)]
    columns = [
        EncodedColumn(name, decision.role, decision.reason, [], decision.missing_values)
        for name, decision in zip(names, decisions, strict=True)
    ]
    used_indices = [index for index, column in enumerate(columns) if column.role.is_used]
    if not used_indices:
        reasons = format_list(
            [f"{column.name!r} ({column.reason})" for column in columns], _MAX_LISTED_COLUMNS
        )
        raise ValueError(
            f"X has no column to cluster on (n_samples={table.n_rows}). These are left out: {reasons}."
        )

    inputs, category_lists = zip(
        *(_convert_column(decisions[index], options[index].levels) for index in used_indices), strict=True
    )
    specs = [_create_spec(columns[index], options[index]) for index in used_indices]
    call = build_call((table.n_rows, len(inputs)), weights, n_threads)
    model = core.TableEncoding.fit(call, inputs, specs, scaling, max_categories)
    for index, categories, codes in zip(
        used_indices, category_lists, model.get_category_codes(), strict=True
    ):
        columns[index] = _select_categories(columns[index], categories, codes, max_categories)
    encoding = Encoding(columns, table.names is not None, scaling != "none", model)
    return encoding, replace(table, columns=[decision.column for decision in decisions])


def _decide_role(column: Column, options: ColumnOptions, row_mask: Array | None) -> RoleDecision:
    if options.weight == 0:
        return RoleDecision(Role.EXCLUDED, "weight 0 in column_weights", column)
    if options.role is not None:
        if options.role.is_used and options.role is not Role.NUMERIC:
            column = create_factorized_column(column, read_categories(column, options.missing_values))
        if options.parameter == "roles":
            return RoleDecision(options.role, "declared", column, options.missing_values)
        if column.missing_mask is not None and column.missing_mask.all():
            return RoleDecision(Role.EMPTY, "all values are missing", column)
        return RoleDecision(options.role, f"listed in {options.parameter}", column, options.missing_values)
    decision = infer_role(column, row_mask, options.missing_values)
    # A positive weight overrides the rules that only guess from a name or a pattern.
    is_guess = (
        decision.role in (Role.IDENTIFIER, Role.TEXT, Role.DATE) and column.kind is not ColumnKind.TEMPORAL
    )
    if options.weight is not None and is_guess:
        role = Role.NUMERIC if isinstance(decision.column, NumericColumn) else Role.CATEGORICAL
        return replace(decision, role=role, reason="listed in column_weights")
    return decision


def _convert_column(
    decision: RoleDecision, levels: list[Category] | None
) -> tuple[list[Array], list[Category]]:
    """Returns the core's input for a used column, and the value of each code or rank."""
    column = decision.column
    if decision.role is Role.NUMERIC:
        return read_numbers(column, decision.missing_values), []
    categories = read_categories(column, decision.missing_values)
    if decision.role is not Role.ORDINAL:
        # Sorting makes the features independent of the row order.
        categories = categories.sort_values()
        return [categories.codes.astype(np.int32)], categories.values
    levels = levels or categories.values
    indices = match_categories(column.name, categories, levels)
    if (row := find_first_row(categories, indices == len(levels))) is not None:
        raise ValueError(
            f"Column {column.name!r} has {format_value(categories, row)} in row {row}, which is not among its"
            f" ordinal values: {format_categories(levels)}. Add it to ordinal or to missing_values."
        )
    return [convert_to_ranks(indices, len(levels), categories.codes)], levels


def _create_spec(column: EncodedColumn, options: ColumnOptions) -> tuple[str, str, float]:
    """Returns the name, kind and weight by which the core knows a used column."""
    kind = "log" if options.is_log else "categorical" if column.role is Role.BOOLEAN else str(column.role)
    return repr(str(column.name))[1:-1], kind, options.weight or 1.0


def _select_categories(
    column: EncodedColumn, categories: list[Category], codes: list[int] | None, max_categories: int
) -> EncodedColumn:
    """Returns `column` with those of `categories` that have an indicator, or with all if `codes` is None."""
    if codes is None:
        return replace(column, categories=categories)
    is_truncated = len(codes) == max_categories < len(categories)
    suffix = f"; the {max_categories:,} most frequent have indicators" if is_truncated else ""
    return replace(column, categories=[categories[code] for code in codes], reason=column.reason + suffix)
