"""Reads Polars series as columns, without pyarrow."""

import json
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
    factorize_by_first_row,
)
from .from_numpy import factorize_objects, read_objects


def read_series(series: Any) -> Column:
    pl = sys.modules["polars"]
    dtype = series.dtype
    if isinstance(dtype, pl.BaseExtension):
        return _read_extension(series)
    if dtype == pl.Object:
        return read_objects(series.to_list())
    if dtype.is_decimal():
        # Parsing the digits rounds correctly, as `float(Decimal)` does.
        return read_series(series.cast(pl.String).cast(pl.Float64))
    if dtype in (pl.Null, pl.Int128, pl.UInt128):  # NumPy has no equivalent dtypes.
        return read_series(series.cast(pl.Float64))

    null_mask = _get_null_mask(series)
    if dtype.is_numeric() or dtype == pl.Boolean:
        filled = series if null_mask is None else series.fill_null(strategy="zero")
        return NumericColumn([chunk.to_numpy() for chunk in filled.get_chunks() or [filled]], null_mask)
    if dtype == pl.Enum:
        factorize_enum = partial(_factorize_enum, series)
        return Column(ColumnKind.CATEGORICAL, len(series), null_mask, factorize_enum, is_ordered=True)
    if dtype in (pl.String, pl.Categorical):
        kind = ColumnKind.STRING if dtype == pl.String else ColumnKind.CATEGORICAL
        return Column(kind, len(series), null_mask, partial(_factorize_series, series))
    if dtype.is_temporal():
        return Column(ColumnKind.TEMPORAL, len(series), null_mask, partial(_factorize_series, series))
    if dtype in (pl.Array, pl.List):
        factorize = partial(_factorize_any, series)
        return VectorColumn(len(series), null_mask, factorize, partial(_iter_vector_chunks, series))
    return Column(ColumnKind.OTHER, len(series), null_mask, partial(_factorize_any, series))


def convert_numeric_frame(frame: Any) -> Array | None:
    """Converts a frame of one numeric dtype in one call, to a view if possible. Otherwise returns None."""
    pl = sys.modules["polars"]
    dtypes = set(frame.dtypes)
    if len(dtypes) > 1:
        return None
    dtype = dtypes.pop()
    is_native = dtype.is_float() or (dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128))
    return np.asarray(frame.to_numpy()) if is_native else None  # Nulls become NaN.


def _read_extension(series: Any) -> Column:
    """Reads an Arrow extension type. Its storage is meaningful only for the types named here."""
    extension_name = series.dtype.ext_name()
    storage = series.ext.storage()
    if extension_name == "arrow.bool8":
        return read_series(storage != 0)
    is_tensor = extension_name == "arrow.fixed_shape_tensor"
    if is_tensor and len(json.loads(series.dtype.ext_metadata())["shape"]) == 1:
        return read_series(storage)
    kind = ColumnKind.TEMPORAL if extension_name == "pandas.period" else ColumnKind.OTHER
    return Column(kind, len(storage), _get_null_mask(storage), partial(_factorize_any, storage))


def _get_null_mask(series: Any) -> Array | None:
    return np.asarray(series.is_null().to_numpy()) if series.has_nulls() else None


def _read_indices(integers: Any) -> Array:
    """Returns an integer series as intp, with `MISSING_CODE` for nulls."""
    return np.asarray(integers.cast(int).fill_null(MISSING_CODE).to_numpy(), np.intp)


def _factorize_enum(series: Any) -> Categories:
    return Categories(_read_indices(series.to_physical()), series.dtype.categories.to_list())


def _factorize_series(series: Any) -> Categories:
    """Factorizes strings, categories or dates with one hash aggregation."""
    pl = sys.modules["polars"]
    frame = series.to_frame("value").with_row_index("row")
    first_rows = frame.select(pl.col("row").first().over("value")).to_series().to_numpy()
    codes, value_rows = factorize_by_first_row(first_rows, _get_null_mask(series))
    return Categories(codes, series.gather(value_rows).to_list())


def _factorize_any(series: Any) -> Categories:
    return factorize_objects(series.to_list(), _get_null_mask(series))


def _iter_vector_chunks(series: Any) -> Iterator[VectorChunk]:
    for chunk in filter(len, series.get_chunks()):
        vectors = chunk.arr if chunk.dtype == sys.modules["polars"].Array else chunk.list
        yield VectorChunk(_read_indices(vectors.len()), partial(read_series, chunk.explode()))
