"""Converts columns to the numbers that the estimators cluster.

A missing value becomes NaN, which the core reports with its row and column. As in scikit-learn, strings and
categories that represent numbers are converted. Any other column raises `ParameterError`.
"""

from typing import Any

import numpy as np

from .._arguments import Array
from .._params import ParameterError
from .._text import truncate_text
from . import from_pandas, from_polars
from .column import Column, ColumnKind, NumericColumn, VectorColumn
from .containers import is_instance
from .from_numpy import read_objects
from .table import read_table

_MAX_ERROR_LENGTH = 120  # Python's message quotes the whole string that it could not parse.


def convert_to_numbers(column: Column, name: str, subject: str = "it") -> NumericColumn:
    """Converts `column`, which belongs to the parameter `name`. An error message calls it `subject`."""
    if isinstance(column, NumericColumn):
        return column
    prefix = f"{name} must hold real numbers, but {subject}"
    if column.kind is ColumnKind.TEMPORAL:
        raise ParameterError(f"{prefix} holds dates, times or durations. Convert them to numbers.")
    if column.kind is ColumnKind.VECTOR:
        raise ParameterError(f"{prefix} holds vectors, which are accepted only as the single column of X.")
    categories = column.factorize()
    if column.kind is ColumnKind.CATEGORICAL:
        used = categories.order_by_first_row() if column.is_ordered else categories
        categories, numbers = used, convert_to_numbers(read_objects(used.values), name, subject).to_numpy()
    else:
        try:
            numbers = np.fromiter(map(_parse_number, categories.values), np.float64, len(categories.values))
        except (TypeError, ValueError) as error:
            reason = truncate_text(str(error), _MAX_ERROR_LENGTH)
            hint = " To cluster categories, encode X with nucleate.TableEncoder." if name == "X" else ""
            raise ParameterError(
                f"{prefix} holds strings or objects that are not numbers: {reason}.{hint}"
            ) from None
    # The appended element is what missing rows index.
    return NumericColumn([np.append(numbers, np.zeros(1, numbers.dtype))[categories.codes]], column.null_mask)


def _parse_number(value: Any) -> float:
    # `float` would discard the imaginary part of a NumPy complex number.
    if isinstance(value, complex | np.complexfloating):
        raise ValueError("Complex data not supported")
    return float(value)


def convert_table_to_matrix(X: Any, name: str) -> Any:
    """Converts a normalized table to a 2-D array in the columns' common dtype, with at most one copy.

    A pandas frame of sparse columns becomes a CSR matrix.
    """
    matrix = None
    if is_instance(X, "pandas", "DataFrame") and X.shape[1]:
        matrix = from_pandas.convert_numeric_frame(X)
    elif is_instance(X, "polars", "DataFrame") and X.shape[1]:
        matrix = from_polars.convert_numeric_frame(X)
    if matrix is not None:
        return matrix
    table = read_table(X, name)
    columns = [convert_to_numbers(column, name, f"column {column.name!r}") for column in table.columns]
    dtypes = {column.dtype if column.null_mask is None else np.dtype(np.float64) for column in columns}
    matrix = np.empty(table.shape, np.result_type(*dtypes or [np.float64]), order="F")
    for index, column in enumerate(columns):
        np.concatenate(column.chunks, out=matrix[:, index])
        if column.null_mask is not None:
            matrix[column.null_mask, index] = np.nan
    return matrix


def convert_vectors_to_matrices(
    column: VectorColumn, name: str, first_row: int = 0, n_features: int | None = None
) -> list[Array]:
    """Returns a matrix for each chunk of `column`, as a view if its storage allows that.

    If `column` is a later part of `name`, it starts at `first_row`, and row 0 has `n_features` elements.
    """
    if len(column) == 0:
        raise ValueError(f"{name} has no rows.")
    matrices: list[Array] = []
    for lengths, read_elements in column.iter_chunks():
        n_features = n_features or int(lengths[0])
        _check_vector_lengths(lengths, n_features, first_row, name)
        elements = read_elements()
        if elements.null_mask is not None:
            row, position = divmod(int(elements.null_mask.argmax()), n_features)
            raise ValueError(f"{name} has a null in row {first_row + row}, at position {position}.")
        if elements.kind is ColumnKind.VECTOR:
            raise ValueError(
                f"Each row of {name} must be one vector, but row {first_row} is an array of vectors,"
                " not numbers."
            )
        values = convert_to_numbers(elements, name, "a vector").get_values()
        matrices.append(values[: len(lengths) * n_features].reshape(len(lengths), n_features))
        first_row += len(lengths)
    return matrices


def _check_vector_lengths(lengths: Array, n_features: int, first_row: int, name: str) -> None:
    """Checks that the vectors in a chunk, which starts at `first_row`, all have `n_features` elements."""
    is_invalid = (lengths != n_features) | (lengths <= 0)
    if not is_invalid.any():
        return
    index = int(is_invalid.argmax())
    row = first_row + index
    length = lengths[index]
    if length <= 0:
        raise ValueError(f"{name} has {'no' if length else 'an empty'} vector in row {row}. Drop or fill it.")
    raise ValueError(f"{name} is ragged: row {row} has {length} values, but row 0 has {n_features}.")
