"""Reads any container as a table of typed columns, or as one column."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arguments import Columns
from . import from_arrow, from_numpy, from_pandas, from_polars
from .column import Column, VectorColumn
from .containers import is_dask, is_instance, is_series, is_table, normalize_container


@dataclass(frozen=True)
class Table:
    """Columns of equal length. `names` is None for an array, whose columns are named by their indices."""

    columns: list[Column]
    names: Columns
    n_rows: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, len(self.columns)


def read_table(X: Any, name: str = "X") -> Table:
    """Reads a frame, an Arrow table or stream, a mapping of columns, or a 2-D or structured array.

    The table can be empty. `name` is the parameter's name, for error messages.
    """
    X = normalize_container(X, name)
    if is_dask(X):
        raise TypeError(f"{name} is a Dask collection. To load it into this process, pass {name}.compute().")
    if hasattr(X, "tocsr"):
        raise TypeError(f"{name} must be a dense table, not a sparse {type(X).__name__}.")
    names = get_column_names(X)
    if names is None:
        X = X if is_series(X) or hasattr(X, "_mask") else np.asarray(X)
        shape = (len(X),) if is_series(X) else X.shape
        if len(shape) != 2:
            raise ValueError(f"{name} must be a table with rows and columns, not of shape {shape}.")
        columns = [from_numpy.read_array(values) for values in X.T]
    else:
        columns = [read_column(values, name) for values in _iter_column_values(X, names, name)]
    for index, column in enumerate(columns):
        column.name = index if names is None else names[index]
    lengths = set(map(len, columns))
    if len(lengths) > 1:
        raise ValueError(f"The columns of {name} must be equally long, but have lengths {sorted(lengths)}.")
    return Table(columns, names, lengths.pop() if lengths else len(X))


def read_column(values: Any, name: str) -> Column:
    """Reads a series, an Arrow array or stream, a sequence or an array. A 2-D array is a column of vectors.

    `name` is the parameter's name, for error messages.
    """
    if isinstance(values, Mapping):  # From index to value, as `Series.to_dict` returns.
        values = list(values.values())
    if isinstance(values, list | tuple):
        return from_numpy.read_objects(values)
    values = normalize_container(values, name)
    if is_instance(values, "polars", "Series"):
        return from_polars.read_series(values)
    if is_instance(values, "pyarrow", "Array", "ChunkedArray"):
        return from_arrow.read_array(values)
    if is_series(values):
        return from_pandas.read_series(values)
    if is_dask(values):
        raise TypeError(f"{name} contains a Dask collection. To load it into this process, call compute().")
    array = np.asanyarray(values)
    if array.ndim == 0:
        raise ValueError(f"A column of {name} must be a sequence, not a {type(values).__name__}.")
    return from_numpy.read_array(array)


def get_column_names(X: Any) -> Columns:
    """Returns the column names of a normalized container, or None if it is not a table."""
    if not is_table(X):
        return None
    if isinstance(X, np.ndarray):
        return list(X.dtype.names or ())
    if isinstance(X, Mapping):
        return list(X)
    # The `columns` of an Arrow table are its arrays.
    return list(X.column_names if hasattr(type(X), "column_names") else X.columns)


def find_vector_column(X: Any, name: str = "X") -> VectorColumn | None:
    """Returns the column of vectors that a normalized container consists of, or None if there is none.

    The container can be that column itself, or a table that has no other column.
    """
    if is_series(X) or (isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.kind == "O"):
        column = read_column(X, name)
    elif len(get_column_names(X) or ()) == 1:
        column = read_table(X, name).columns[0]
    else:
        return None
    return column if isinstance(column, VectorColumn) else None


def _iter_column_values(X: Any, names: list[Any], name: str) -> Iterator[Any]:
    """Yields each column of the table `X` in its library's own type. Names can repeat."""
    if isinstance(X, Mapping):
        yield from _align_mappings(list(X.values()))
    elif isinstance(X, np.ndarray):
        if X.ndim != 1:
            raise ValueError(f"{name} is a structured array, so it must be 1D, but has shape {X.shape}.")
        yield from (X[field] for field in names)
    elif is_instance(X, "polars", "DataFrame"):
        yield from X.get_columns()
    elif is_instance(X, "pyarrow", "Table", "RecordBatch"):
        yield from X.columns
    elif hasattr(X, "iloc"):
        yield from (series for _, series in X.items())
    else:
        yield from np.asarray(X).T


def _align_mappings(columns: list[Any]) -> list[Any]:
    """Aligns columns that map an index to values, as in `DataFrame.to_dict`. An absent key is missing."""
    index = dict.fromkeys(key for column in columns if isinstance(column, Mapping) for key in column)
    return [list(map(column.get, index)) if isinstance(column, Mapping) else column for column in columns]
