"""Reads pyarrow arrays as columns.

Numbers and masks are read from the Arrow buffers, because `to_numpy` imports pandas if it is installed.
"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from .._arguments import Array
from .column import (
    MISSING_CODE,
    Categories,
    Column,
    ColumnKind,
    NumericColumn,
    VectorChunk,
    VectorColumn,
    create_categorical_column,
)
from .from_numpy import factorize_objects

_LIST_TYPES = ("FixedSizeListType", "ListType", "LargeListType", "ListViewType", "LargeListViewType")


def read_array(array: Any) -> Column:
    """Reads a pyarrow Array or ChunkedArray."""
    pa = sys.modules["pyarrow"]
    types, arrow_type = pa.types, array.type
    chunks = [chunk for chunk in getattr(array, "chunks", [array]) if len(chunk)] or [pa.nulls(0, arrow_type)]
    array = pa.chunked_array(chunks, arrow_type)
    if types.is_integer(arrow_type) or types.is_floating(arrow_type) or types.is_boolean(arrow_type):
        return NumericColumn(list(map(_view_values, chunks)), _get_null_mask(array))
    if types.is_null(arrow_type):
        return NumericColumn([np.full(len(array), np.nan)], np.ones(len(array), bool))
    if types.is_decimal(arrow_type):
        # Parsing the digits rounds correctly, as `float(Decimal)` does. The direct cast does not.
        return read_array(array.cast(pa.large_string()).cast(pa.float64()))
    if types.is_dictionary(arrow_type):
        return _read_dictionary(array)
    if types.is_run_end_encoded(arrow_type):
        from pyarrow import compute

        return read_array(compute.run_end_decode(array))
    if isinstance(arrow_type, pa.Bool8Type):
        return read_array(_get_storage(array).cast(pa.bool_()))
    if isinstance(arrow_type, pa.FixedShapeTensorType) and len(arrow_type.shape) == 1:
        return read_array(_get_storage(array))

    null_mask = _get_null_mask(array)
    if types.is_string(arrow_type) or types.is_large_string(arrow_type) or types.is_string_view(arrow_type):
        return Column(ColumnKind.STRING, len(array), null_mask, partial(_factorize_array, array))
    if types.is_temporal(arrow_type):
        return Column(ColumnKind.TEMPORAL, len(array), null_mask, partial(_factorize_array, array))

    def factorize() -> Categories:
        return factorize_objects(array.to_pylist(), null_mask)

    if type(arrow_type).__name__ in _LIST_TYPES:
        return VectorColumn(len(array), null_mask, factorize, partial(_iter_vector_chunks, array))
    is_period = getattr(arrow_type, "extension_name", None) == "pandas.period"
    return Column(ColumnKind.TEMPORAL if is_period else ColumnKind.OTHER, len(array), null_mask, factorize)


def _get_storage(array: Any) -> Any:
    """Returns the storage of a ChunkedArray of an extension type."""
    return sys.modules["pyarrow"].chunked_array([chunk.storage for chunk in array.chunks])


def _unpack_bits(bitmap: Any, chunk: Any) -> Array:
    """Returns the part of `bitmap`, one of the buffers of `chunk`, that `chunk` covers, as booleans."""
    first_byte, first_bit = divmod(chunk.offset, 8)
    packed = np.frombuffer(bitmap, np.uint8, offset=first_byte)
    return np.unpackbits(packed, count=first_bit + len(chunk), bitorder="little")[first_bit:].view(bool)


def _view_values(chunk: Any) -> Array:
    """Returns the values of a numeric or boolean Array, which are arbitrary in null rows."""
    types = sys.modules["pyarrow"].types
    if types.is_boolean(chunk.type):
        return _unpack_bits(chunk.buffers()[1], chunk) if len(chunk) else np.empty(0, bool)
    kind = "f" if types.is_floating(chunk.type) else "i" if types.is_signed_integer(chunk.type) else "u"
    dtype = np.dtype(f"{kind}{chunk.type.byte_width}")
    if len(chunk) == 0:
        return np.empty(0, dtype)
    values = np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)
    values.flags.writeable = False
    return values


def _get_null_mask(array: Any) -> Array | None:
    """Returns the null mask of an Array or a ChunkedArray, or None if it has no nulls."""
    if array.null_count == 0:
        return None
    return np.concatenate([_view_values(chunk.is_null()) for chunk in getattr(array, "chunks", [array])])


def _read_indices(integers: Any, offset: int = 0) -> Array:
    """Returns an integer Array plus `offset` as intp, with `MISSING_CODE` for nulls."""
    indices = _view_values(integers).astype(np.intp)
    indices += offset
    if (null_mask := _get_null_mask(integers)) is not None:
        indices[null_mask] = MISSING_CODE
    return indices


def _read_dictionary(array: Any) -> Column:
    """Reads a ChunkedArray of a dictionary type. Each chunk can have its own dictionary."""
    dictionaries: list[Any] = []
    indices = []
    offset = 0
    for chunk in array.chunks:
        if not dictionaries or not chunk.dictionary.equals(dictionaries[-1]):
            offset += len(dictionaries[-1]) if dictionaries else 0
            dictionaries.append(chunk.dictionary)
        indices.append(_read_indices(chunk.indices, offset))
    dictionary = read_array(sys.modules["pyarrow"].chunked_array(dictionaries))
    return create_categorical_column(np.concatenate(indices), dictionary, array.type.ordered)


def _factorize_array(array: Any) -> Categories:
    if array.null_count == len(array):
        return Categories(np.full(len(array), MISSING_CODE, np.intp), [])
    # The encoded chunks share one dictionary, which is in order of first appearance.
    chunks = array.dictionary_encode().chunks
    codes = np.concatenate([_read_indices(chunk.indices) for chunk in chunks])
    return Categories(codes, chunks[-1].dictionary.to_pylist())


def _iter_vector_chunks(array: Any) -> Iterator[VectorChunk]:
    for chunk in filter(len, array.chunks):
        # Unlike `values`, `flatten` omits the elements outside a slice.
        yield VectorChunk(_read_indices(chunk.value_lengths()), partial(read_array, chunk.flatten()))
