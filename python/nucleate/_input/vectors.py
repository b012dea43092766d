"""Reads the 1-D arguments: weights, labels and size limits."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _table
from .._arguments import Array, SizeLimits
from .._params import ParameterError, SizeLimit
from .._table import Categories, Column, ColumnKind, NumericColumn
from .matrix import check_in_memory, to_contiguous


def read_weights(sample_weight: Any, n_rows: int, name: str = "sample_weight") -> Array | None:
    """Returns the weights as float64, and repeats a scalar `n_rows` times.

    The core checks their count and their values. A missing weight is NaN.
    """
    if sample_weight is None:
        return None
    weights = sample_weight
    if not (type(weights) is np.ndarray and weights.ndim == 1 and weights.dtype.kind in "biuf"):
        weights = _table.normalize_container(weights, name)
        check_in_memory(weights, name)
        shape = _get_shape(weights, name)
        if len(shape) > 1:
            raise ValueError(f"{name} must be 1D or a scalar, but has shape {shape}.")
        column = _table.read_column(weights if shape else np.atleast_1d(weights), name)
        weights = _table.convert_to_numbers(column, name).to_numpy()
        if not shape:
            weights = np.repeat(weights, n_rows)
    return to_contiguous(weights, np.float64)


def read_labels(labels: Any, n_rows: int) -> Array:
    """Returns labels of any type as uint32 of shape (n_rows,). The mapping preserves their order."""
    column = _read_label_column(labels, n_rows)
    if isinstance(column, NumericColumn) and column.dtype.kind in "iu":
        values = column.get_values()
        if values.min() >= 0 and int(values.max()) < 2**32:
            return to_contiguous(values, np.uint32)
    return to_contiguous(_sort_labels(column).codes, np.uint32)


def factorize_labels(labels: Any, n_rows: int) -> Categories:
    """Returns the distinct labels in ascending order, and the index of each row's label among them."""
    return _sort_labels(_read_label_column(labels, n_rows))


def read_size_limits(size_min: SizeLimit, size_max: SizeLimit) -> SizeLimits:
    """Returns each limit as None, a float or a float64 array. The core checks their values."""
    return SizeLimits(_read_size_limit(size_min, "size_min"), _read_size_limit(size_max, "size_max"))


def _get_shape(values: Any, name: str) -> tuple[int, ...]:
    """Returns the shape of a normalized container. A mapping of scalars is a series."""
    if _table.is_series(values) or (isinstance(values, Mapping) and all(map(_is_scalar, values.values()))):
        return (len(values),)
    return _table.read_table(values, name).shape if _table.is_table(values) else np.asanyarray(values).shape


def _is_scalar(value: object) -> bool:
    return isinstance(value, str) or not hasattr(value, "__len__")


def _read_label_column(labels: Any, n_rows: int) -> Column:
    """Reads labels of shape (n_rows,) or (n_rows, 1), and checks that none is missing or infinite."""
    labels = _table.normalize_container(labels, "labels")
    if _table.is_dask(labels):  # The lazy `labels_` of a fit to a Dask collection.
        labels = labels.compute()
    shape = _get_shape(labels, "labels")
    if shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"labels has shape {shape}, but X has {n_rows} rows. Pass one for each row.")
    if len(shape) == 1:
        column = _table.read_column(labels, "labels")
    else:
        column = _table.read_table(labels, "labels").columns[0]
    if column.missing_mask is not None:
        raise ValueError(
            f"labels contains NaN or a null at row {column.missing_mask.argmax()}."
            " Labels must be numbers or strings, with none missing."
        )
    if isinstance(column, NumericColumn) and (is_infinite := np.isinf(column.get_values())).any():
        raise ValueError(f"labels contains NaN or infinity at row {is_infinite.argmax()}.")
    return column


def _sort_labels(column: Column) -> Categories:
    categories = column.factorize()
    if isinstance(column, NumericColumn):
        return categories
    try:
        return categories.sort_values()
    except TypeError as error:
        raise ParameterError(f"labels must be sortable, such as numbers or strings: {error}") from None


def _read_size_limit(limit: Any, name: str) -> float | Array | None:
    if limit is None:
        return None
    sizes = _table.normalize_container(limit, name)
    check_in_memory(sizes, name)
    shape = _get_shape(sizes, name)
    if len(shape) <= 1 and not isinstance(sizes, Mapping):
        column = _table.read_column(sizes if shape else np.atleast_1d(sizes), name)
        if (
            isinstance(column, NumericColumn)
            and column.kind is ColumnKind.NUMERIC
            and column.null_mask is None
        ):
            values = to_contiguous(column.get_values(), np.float64)
            return values if shape else float(values[0])
    raise ParameterError(
        f"{name} must be a number, one number for each cluster, or None, not {reprlib.repr(limit)}."
    )
