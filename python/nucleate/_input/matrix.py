"""Reads the 2-D arguments: X and centers. The core checks their values."""

import os
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _table
from .._arguments import Array, Columns
from .._chunks import Chunks
from .._params import ParameterError
from .shard_files import SHARD_SUFFIXES

# The `dtype.char` values that the core reads without conversion.
_NATIVE_TYPE_CODES = frozenset("fdebBhHiIlLqQ?")
# The `dtype.kind` values of objects and strings, which `_table` converts.
_OBJECT_KINDS = frozenset("OSUT")


@dataclass(slots=True)
class Data:
    """X as a 2-D array, `Chunks` or a CSR matrix, and its column names if it was a table."""

    matrix: Any
    columns: Columns = None

    @property
    def n_rows(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def n_features(self) -> int:
        return int(self.matrix.shape[1])


def _is_native_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.char in _NATIVE_TYPE_CODES or _table.is_bfloat16(dtype)


def is_native_array(X: object) -> bool:
    """Returns whether X is a nonempty 2-D NumPy array that the core reads without conversion."""
    return (
        (type(X) is np.ndarray or type(X) is np.memmap)
        and X.ndim == 2
        and X.size > 0
        and _is_native_dtype(X.dtype)
    )


def _get_sparse_format(X: object) -> str | None:
    sparse_format = getattr(X, "format", None)
    return sparse_format if isinstance(sparse_format, str) else None


def is_native_csr(X: Any) -> bool:
    """Returns whether X is a nonempty CSR matrix that the core reads without conversion."""
    is_csr = _get_sparse_format(X) == "csr"
    return is_csr and X.ndim == 2 and 0 not in X.shape and X.dtype.char in _NATIVE_TYPE_CODES


def is_arrow_dataset(value: object) -> bool:
    return _table.is_instance(value, "pyarrow.dataset", "Dataset")


def _describe_shard_sources(X: object) -> str | None:
    """Returns a phrase for X if it is not a matrix, but is something that `Shards` takes."""
    if isinstance(X, str | os.PathLike):
        return "a path" if isinstance(X, os.PathLike) else "a string"
    if is_arrow_dataset(X):
        return "an Arrow dataset"
    first = X[0] if isinstance(X, list | tuple) and X else None
    if isinstance(first, os.PathLike) or (isinstance(first, str) and first.endswith(SHARD_SUFFIXES)):
        return "a list of paths"
    return "a list of matrices" if getattr(first, "ndim", None) == 2 else None


def is_sharded(X: object) -> bool:
    """Returns whether X is `Shards`, or is something that `read_data` asks to wrap in it."""
    return isinstance(X, Chunks) or _describe_shard_sources(X) is not None


def read_data(X: Any, name: str = "X", min_rows: int = 1) -> Data:
    """Reads an in-memory matrix, table or column of vectors. `name` is the parameter's name."""
    if is_native_array(X) or isinstance(X, Chunks):
        return Data(X)
    if name == "X" and (description := _describe_shard_sources(X)):
        raise ParameterError(
            f"X must be one matrix, not {description}. To read .npy files, Parquet files or several arrays"
            " as one, pass nucleate.Shards(X)."
        )
    if _get_sparse_format(X) is not None:
        return Data(_convert_matrix(X, name, min_rows))
    X = _table.normalize_container(X, name)
    check_in_memory(X, name)
    if (vectors := _table.find_vector_column(X, name)) is not None:
        matrices = _table.convert_vectors_to_matrices(vectors, name)
        if len(matrices) > 1 and is_native_array(matrices[0]):
            dtype = np.result_type(*{matrix.dtype for matrix in matrices})
            return Data(Chunks([to_contiguous(matrix, dtype) for matrix in matrices]))
        return Data(_convert_matrix(matrices[0] if len(matrices) == 1 else np.concatenate(matrices), name))
    if _table.is_bfloat16_tensor(X):
        return Data(_view_bfloat16_tensor(X, name))
    names = _table.get_column_names(X)
    if names is not None or (isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in _OBJECT_KINDS):
        X = _table.convert_table_to_matrix(X, name)
    return Data(_convert_matrix(X, name, min_rows), names)


def read_matrix(X: Any, name: str = "X", min_rows: int = 1) -> Any:
    """As `read_data`, but returns only the matrix, and concatenates `Chunks` into one array."""
    matrix = read_data(X, name, min_rows).matrix
    return np.asarray(matrix) if isinstance(matrix, Chunks) else matrix


def read_centers(centers: Any, columns: Columns, name: str = "centers") -> Array:
    """Returns `centers` as a dense 2-D array. A table's names must equal `columns`, those of X."""
    if is_native_array(centers):
        return centers  # type: ignore[no-any-return]
    return read_center_data(centers, columns, name).matrix  # type: ignore[no-any-return]


def read_center_data(centers: Any, columns: Columns, name: str = "centers") -> Data:
    """As `read_centers`, but also returns the column names of `centers`."""
    data = read_data(centers, name)
    check_feature_names_match(columns, data.columns, name)
    matrix = data.matrix
    if not isinstance(matrix, np.ndarray | Chunks):
        # `toarray` would write out of bounds for an invalid index. `check_format` can modify the matrix.
        matrix = matrix.copy()
        matrix.check_format(full_check=True)
        matrix = matrix.toarray()
    array = np.asarray(matrix)
    if data.columns is not None:
        _check_finite_centers(array, data.columns, name)
    return Data(array, data.columns)


def check_in_memory(value: object, name: str) -> None:
    """Rejects a Dask collection, which NumPy would load into this process implicitly."""
    if _table.is_dask(value):
        raise TypeError(
            f"{name} is a Dask collection, which only KMeans, k_means and assign accept,"
            f" and only if X is one. To load it into this process, pass {name}.compute()."
        )


def check_unmasked(value: object, name: str) -> None:
    """Rejects an array with masked values, whose mask `np.asarray` would discard."""
    # The attribute test avoids importing `numpy.ma`.
    if hasattr(value, "_mask") and isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        index = tuple(np.argwhere(value.mask)[0].tolist())
        raise ValueError(f"{name} has masked values, first at index {index}. Fill them, or drop their rows.")


def check_feature_names_match(columns: Columns, other_columns: Columns, name: str) -> None:
    """Checks that the argument `name` has X's column names. As in scikit-learn, only strings are names."""
    if columns is None or other_columns is None or columns == other_columns:
        return
    all_names = columns + other_columns
    if not all(isinstance(column, str) for column in all_names):
        return
    unshared_names = set(columns) ^ set(other_columns)
    first_unshared = next((column for column in all_names if column in unshared_names), None)
    cause = "the order differs" if first_unshared is None else f"only one of them has {first_unshared!r}"
    raise ValueError(f"X and {name} must have the same feature names in the same order, but {cause}.")


def to_contiguous(values: Any, dtype: DTypeLike) -> Array:
    """Returns `values` as a C-contiguous, aligned array of `dtype`. It copies them only if necessary."""
    array = np.asarray(values, dtype, order="C")
    return array if array.flags.aligned else array.copy()


def _convert_matrix(X: Any, name: str, min_rows: int = 1) -> Any:
    """Converts an array-like or a sparse matrix of numbers to a 2-D array or a CSR matrix."""
    if is_native_array(X):
        return X
    _check_index_pointers(X, name)
    if is_native_csr(X):
        return X
    check_unmasked(X, name)
    # scikit-learn converts the remaining containers, and its errors for invalid shapes are part of its API.
    from sklearn.utils import check_array

    # It does not count bfloat16 as numeric.
    dtype = None if _table.is_bfloat16(getattr(X, "dtype", None)) else "numeric"
    X = check_array(
        X, "csr", dtype=dtype, ensure_all_finite=False, ensure_min_samples=min_rows, input_name=name
    )
    if _is_native_dtype(X.dtype):
        return X
    if X.dtype.kind != "f" and X.dtype.kind not in _OBJECT_KINDS:
        raise TypeError(f"{name} must hold real numbers, not {X.dtype}.")
    return X.astype(np.float64)


def _view_bfloat16_tensor(tensor: Any, name: str) -> Chunks:
    """Returns a view of a PyTorch bfloat16 tensor, which does not support conversion to NumPy."""
    bits = tensor.detach().contiguous().view(sys.modules["torch"].int16).numpy()
    if bits.ndim != 2 or bits.size == 0:
        raise ValueError(f"{name} must be a 2D tensor with rows and columns, but has shape {bits.shape}.")
    return Chunks([bits.view(np.uint16)], bfloat16=True)


def _check_index_pointers(X: Any, name: str) -> None:
    """Validates `indptr`. SciPy does so on construction, but the attribute can be replaced afterward."""
    sparse_format = _get_sparse_format(X)
    if sparse_format not in ("csr", "csc") or X.ndim != 2:
        return
    expected_length = X.shape[0 if sparse_format == "csr" else 1] + 1
    if np.shape(X.indptr) != (expected_length,):
        raise ValueError(
            f"{name} has shape {X.shape}, so its indptr must have {expected_length} values,"
            f" not {np.size(X.indptr)}."
        )
    entry_count = min(len(X.indices), len(X.data))
    if X.indptr[0] != 0 or X.indptr[-1] > entry_count:
        raise ValueError(
            f"{name} has a row pointer out of range: indptr must run from 0 to at most {entry_count},"
            f" not from {X.indptr[0]} to {X.indptr[-1]}."
        )


def _check_finite_centers(centers: Array, columns: list[Any], name: str) -> None:
    """Reports a non-finite value by its column name, which the core does not receive for centers."""
    invalid_indices = np.argwhere(~np.isfinite(centers))
    if len(invalid_indices):
        row, column = invalid_indices[0]
        raise ValueError(
            f"Center {row} contains NaN or infinity, in the column {columns[column]!r} of {name}."
        )
