"""Reads NumPy arrays as columns, including masked arrays and arrays of Python objects."""

import datetime
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import partial
from itertools import chain
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._arguments import Array
from .column import (
    Categories,
    Column,
    ColumnKind,
    NumericColumn,
    VectorChunk,
    VectorColumn,
    factorize_array,
    factorize_by_first_row,
)
from .containers import convert_sequence, is_bfloat16

# The types of None, pandas.NA, pandas.NaT and numpy.ma.masked, by name because pandas is optional.
_NULL_TYPE_NAMES = frozenset({"NoneType", "NAType", "NaTType", "MaskedConstant"})
_TEMPORAL_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
# The types that have a NaN or NaT value.
_NAN_TYPES = (float, np.floating, Decimal, np.datetime64, np.timedelta64)
# `tolist` converts these units to integers, and the others to `datetime` objects.
_SUBMICROSECOND_UNITS = ("ns", "ps", "fs", "as")


def read_array(array: Array) -> Column:
    """Reads a 1-D array, or an array of more dimensions as a column of vectors."""
    if array.ndim > 1:
        return _read_matrix_rows(array)
    null_mask = None
    if hasattr(array, "_mask"):
        # A record is null if all its fields are masked.
        null_mask = np.broadcast_to(array.recordmask, array.shape)  # type: ignore[attr-defined]
    array = np.asarray(array)
    if array.dtype.kind in "biuf" or is_bfloat16(array.dtype):
        return NumericColumn([array], null_mask)
    if array.dtype.kind in "mM":
        null_mask = np.isnat(array) if null_mask is None else np.isnat(array) | null_mask
        factorize = partial(_factorize_temporal, array, null_mask)
        return Column(ColumnKind.TEMPORAL, len(array), null_mask, factorize)
    objects = array.astype(object, copy=False)
    return read_objects(objects if null_mask is None else np.where(null_mask, np.array(None), objects))


def read_objects(objects: Array | Sequence[Any]) -> Column:
    """Reads a 1-D sequence of Python objects. The types of its non-missing values decide the kind."""
    if not isinstance(objects, np.ndarray):
        objects = np.fromiter(objects, object, len(objects))
    types = set(map(type, objects))
    null_mask = _find_missing_objects(objects, types)
    present = objects if null_mask is None else objects[~null_mask]
    if null_mask is not None:
        types = set(map(type, present))
    if len(present) and _is_vector(present[0]):
        factorize = partial(factorize_objects, objects, null_mask)
        return VectorColumn(len(objects), null_mask, factorize, partial(_iter_object_vectors, objects))
    kind = _infer_kind(types)
    if kind in (ColumnKind.NUMERIC, ColumnKind.BOOLEAN):
        numbers = _convert_objects_to_numbers(present, types, kind)
        if null_mask is None:
            return NumericColumn([numbers])
        values = np.zeros(len(objects), numbers.dtype)
        values[~null_mask] = numbers
        return NumericColumn([values], null_mask)
    if kind is ColumnKind.STRING and types != {str}:
        objects = np.fromiter(map(str, objects), object, len(objects))
    factorize = partial(factorize_objects, objects, null_mask, by_string=kind is not ColumnKind.STRING)
    return Column(kind, len(objects), null_mask, factorize)


def factorize_objects(
    objects: Array | Sequence[Any], null_mask: Array | None, by_string: bool = True
) -> Categories:
    """Factorizes in order of first appearance. `by_string` compares `str(value)`, for unhashable values."""
    objects = objects if isinstance(objects, np.ndarray) else np.fromiter(objects, object, len(objects))
    values = objects.tolist() if null_mask is None else np.where(null_mask, np.array(None), objects).tolist()
    keys = [None if value is None else _format_key(value) for value in values] if by_string else values
    first_row_by_key: dict[Any, int] = {}
    first_rows = map(first_row_by_key.setdefault, keys, range(len(keys)), strict=True)
    codes, value_rows = factorize_by_first_row(np.fromiter(first_rows, np.intp, len(keys)), null_mask)
    return Categories(codes, objects[value_rows].tolist())


def _format_key(value: object) -> str:
    # `str` of a long array omits its middle elements.
    return str(value.tolist() if isinstance(value, np.ndarray) else value)


def _is_vector(value: object) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _find_missing_objects(objects: Array, types: set[type]) -> Array | None:
    """Returns a mask of the null and NaN `objects`, whose distinct `types` are given, or None if none is."""
    null_types = {item for item in types if item.__name__ in _NULL_TYPE_NAMES}
    nan_types = {item for item in types if issubclass(item, _NAN_TYPES)}
    if not (null_types or nan_types):
        return None
    flags = (type(value) in null_types or (type(value) in nan_types and value != value) for value in objects)
    mask = np.fromiter(flags, bool, len(objects))
    return mask if mask.any() else None


def _infer_kind(types: set[type]) -> ColumnKind:
    if any(issubclass(item, str) for item in types):
        return ColumnKind.STRING
    # This precedes the test for numbers because timedelta64 is an Integral.
    if any(issubclass(item, _TEMPORAL_TYPES) or item.__name__ == "Period" for item in types):
        return ColumnKind.TEMPORAL
    if types and types <= {bool, np.bool_}:
        return ColumnKind.BOOLEAN
    if all(issubclass(item, Real | Decimal | np.bool_) or item.__name__ == "bfloat16" for item in types):
        return ColumnKind.NUMERIC
    return ColumnKind.OTHER


def _convert_objects_to_numbers(objects: Array, types: set[type], kind: ColumnKind) -> Array:
    if kind is ColumnKind.BOOLEAN:
        return objects.astype(bool)
    is_integer = bool(types) and all(issubclass(item, Integral) for item in types)
    fits_int64 = is_integer and objects.min() >= -(2**63) and objects.max() < 2**63
    return objects.astype(np.int64 if fits_int64 else np.float64)


def _factorize_temporal(array: Array, null_mask: Array) -> Categories:
    codes, values = factorize_array(array, null_mask)
    if np.datetime_data(values.dtype)[0] in _SUBMICROSECOND_UNITS:
        values = values.astype(f"{values.dtype.kind}8[us]")
    return Categories(codes, values.tolist()).order_by_first_row()


def _read_matrix_rows(matrix: Array) -> VectorColumn:
    """Reads an array of shape (n_rows, length, ...) as a column of vectors."""
    row_count, length = matrix.shape[:2]
    elements = partial(read_array, matrix.reshape(row_count * length, *matrix.shape[2:]))
    chunks = [VectorChunk(np.full(row_count, length), elements)] if row_count else []
    return VectorColumn(row_count, None, lambda: factorize_objects(matrix.tolist(), None), chunks.__iter__)


def _iter_object_vectors(vectors: Array) -> Iterator[VectorChunk]:
    """Yields an object array of vectors as one chunk, whose elements are copied in their common dtype."""

    def read_elements() -> Column:
        matrix = convert_sequence(vectors.tolist())
        if matrix.ndim == 1:  # Some elements are sequences themselves.
            return read_objects(list(chain.from_iterable(vectors)))
        return read_array(matrix.reshape(-1, *matrix.shape[2:]))

    lengths = (len(vector) if _is_vector(vector) else -1 for vector in vectors)
    yield VectorChunk(np.fromiter(lengths, np.intp, len(vectors)), read_elements)
