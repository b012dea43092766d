"""Identifies containers, and unwraps those that only wrap an array or a table."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._arguments import Array


def is_instance(value: object, module_name: str, *class_names: str) -> bool:
    """`isinstance` for an optional library. It imports nothing: an instance implies an imported module."""
    module = sys.modules.get(module_name)
    return module is not None and any(isinstance(value, getattr(module, name, ())) for name in class_names)


def is_dask(value: object) -> bool:
    # xarray implements Dask's collection protocol for in-memory data too.
    return hasattr(type(value), "__dask_graph__") and not is_instance(
        value, "xarray", "DataArray", "Dataset", "Variable"
    )


def is_bfloat16(dtype: object) -> bool:
    """Returns whether `dtype` is the bfloat16 of ml_dtypes, which JAX and TensorFlow use too."""
    return isinstance(dtype, np.dtype) and dtype.type.__name__ == "bfloat16"


def is_bfloat16_tensor(value: Any) -> bool:
    return is_instance(value, "torch", "Tensor") and value.dtype == sys.modules["torch"].bfloat16


def is_series(value: object) -> bool:
    """Returns whether `value` is a single pandas, Polars or Arrow column."""
    return (
        is_instance(value, "pandas", "Series", "Index")
        or is_instance(value, "pandas.api.extensions", "ExtensionArray")
        or is_instance(value, "polars", "Series")
        or is_instance(value, "pyarrow", "Array", "ChunkedArray")
    )


def is_table(value: object) -> bool:
    """Returns whether a normalized container has named columns: a frame, a mapping or a structured array."""
    if isinstance(value, np.ndarray):
        return value.dtype.names is not None
    if isinstance(value, Mapping):
        return not hasattr(value, "tocsr")  # SciPy's DOK matrix is a dict.
    return not is_series(value) and hasattr(value, "columns")


def normalize_container(value: Any, name: str = "X") -> Any:
    """Returns the array or table that `value` holds. Other values are returned unchanged.

    A list becomes an array, a list of records a dict of columns, an xarray its underlying array, and an Arrow
    stream a pyarrow object. The function is idempotent. `name` is the parameter's name, for error messages.
    """
    if value is None or isinstance(value, np.ndarray):
        return value
    if isinstance(value, list | tuple):
        if value and isinstance(value[0], Mapping) and all(isinstance(row, Mapping) for row in value):
            keys = dict.fromkeys(key for record in value for key in record)
            return {key: [record.get(key) for record in value] for key in keys}
        return convert_sequence(value)
    if is_instance(value, "polars", "LazyFrame"):
        raise TypeError(f"{name} is a Polars LazyFrame. Pass {name}.collect().")
    return load_stream(unwrap_xarray(value), name)


def unwrap_xarray(value: Any) -> Any:
    """Returns the NumPy or Dask array in an xarray DataArray. Other values are returned unchanged."""
    return value.data if is_instance(value, "xarray", "DataArray", "Variable") else value


def load_stream(value: Any, name: str = "X") -> Any:
    """Returns an Arrow stream as a pyarrow object, which can be read twice. Other values are unchanged."""
    return _import_arrow_object(value, name) if _is_foreign_arrow_object(value) else value


def convert_sequence(values: Sequence[Any]) -> Array:
    """`np.asarray` that keeps the masks of masked rows, and uses dtype object for strings and ragged rows."""
    element_types = set(map(type, values))
    if str in element_types:
        return np.fromiter(values, object, len(values))
    has_masks = "numpy.ma" in sys.modules and any(
        issubclass(element_type, np.ma.MaskedArray) for element_type in element_types
    )
    try:
        array = np.ma.stack(values) if has_masks else np.asarray(values)
    except ValueError:
        return np.fromiter(values, object, len(values))
    # If any element is a string, NumPy converts the numbers and NaN to strings too.
    return np.asarray(values, dtype=object) if array.dtype.kind in "SU" and not has_masks else array


def _is_foreign_arrow_object(value: object) -> bool:
    """Returns whether `value` can be read only through the Arrow PyCapsule interface."""
    if not (hasattr(type(value), "__arrow_c_stream__") or hasattr(type(value), "__arrow_c_array__")):
        return False
    # The stream of a pandas-like frame would include its index as a column,
    # and that of an xarray its coordinates.
    return not (
        hasattr(value, "iloc")
        or is_series(value)
        or is_instance(value, "xarray", "DataArray", "Dataset", "Variable")
        or is_instance(value, "polars", "DataFrame")
        or is_instance(value, "pyarrow", "Table", "RecordBatch")
    )


def _import_arrow_object(value: object, name: str) -> Any:
    """Reads an Arrow stream or array, without a copy, as a pyarrow Table or ChunkedArray."""
    try:
        import pyarrow as pa
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{name} is an Arrow object of type {type(value).__name__}, and reading it requires pyarrow."
            " Run pip install pyarrow."
        ) from error
    array = pa.chunked_array(value if hasattr(value, "__arrow_c_stream__") else [pa.array(value)])
    if not pa.types.is_struct(array.type):
        return array
    return pa.Table.from_arrays(array.flatten(), [field.name for field in array.type])
