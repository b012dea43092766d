"""Reads pandas series as columns."""

import sys
from functools import partial
from typing import Any

import numpy as np

from . import from_arrow, from_numpy
from .column import Categories, Column, ColumnKind, NumericColumn, create_categorical_column


def read_series(series: Any) -> Column:
    """Reads a Series, an Index or an extension array."""
    pd = sys.modules["pandas"]
    dtype = series.dtype
    if isinstance(dtype, np.dtype | pd.SparseDtype):
        return from_numpy.read_array(np.asarray(series))
    array = getattr(series, "array", series)
    if isinstance(array, pd.arrays.NumpyExtensionArray) and not isinstance(dtype, pd.StringDtype):
        return from_numpy.read_array(np.asarray(array))
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return from_arrow.read_array(array.__arrow_array__())
    if isinstance(dtype, pd.CategoricalDtype):
        return create_categorical_column(array.codes, read_series(dtype.categories), bool(dtype.ordered))
    null_mask = np.asarray(array.isna())
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        fill_value = dtype.numpy_dtype.type(0)
        return NumericColumn([array.to_numpy(dtype.numpy_dtype, na_value=fill_value)], null_mask)
    if isinstance(dtype, pd.StringDtype):
        return Column(ColumnKind.STRING, len(array), null_mask, partial(_factorize_array, array))
    if isinstance(dtype, pd.DatetimeTZDtype | pd.PeriodDtype):
        return Column(ColumnKind.TEMPORAL, len(array), null_mask, partial(_factorize_array, array))
    return from_numpy.read_objects(list(array))


def convert_numeric_frame(frame: Any) -> Any:
    """Converts a frame in one call if its dtypes allow that, and otherwise returns None.

    A frame of one block becomes a view, and a frame of sparse columns a CSR matrix.
    """
    pd = sys.modules["pandas"]
    dtypes = set(frame.dtypes)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return frame.to_numpy(np.result_type(*dtypes))
    if all(isinstance(dtype, pd.SparseDtype) and _is_zero_filled(dtype) for dtype in dtypes):
        return frame.sparse.to_coo().tocsr()
    return None


def _is_zero_filled(sparse_dtype: Any) -> bool:
    is_numeric = sparse_dtype.subtype.kind in "biuf"
    return (
        is_numeric and not sys.modules["pandas"].isna(sparse_dtype.fill_value) and not sparse_dtype.fill_value
    )


def _factorize_array(array: Any) -> Categories:
    codes, values = array.factorize()
    return Categories(codes, list(values))
