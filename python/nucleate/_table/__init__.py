"""The one conversion from data frames, Arrow objects and other containers to typed columns.

    container -> normalize_container -> read_table or read_column -> Column -> convert_to_numbers

Each `from_*` module maps one library's dtypes to the classes in `column`, so the rules for types and missing
values are the same for all libraries. The package does not import scikit-learn, and it imports pyarrow only
to read an Arrow stream.
"""

from .column import Categories, Column, ColumnKind, NumericColumn, VectorColumn
from .containers import (
    is_bfloat16,
    is_bfloat16_tensor,
    is_dask,
    is_instance,
    is_series,
    is_table,
    load_stream,
    normalize_container,
    unwrap_xarray,
)
from .numeric import convert_table_to_matrix, convert_to_numbers, convert_vectors_to_matrices
from .table import Table, find_vector_column, get_column_names, read_column, read_table

__all__ = [
    "Categories",
    "Column",
    "ColumnKind",
    "NumericColumn",
    "Table",
    "VectorColumn",
    "convert_table_to_matrix",
    "convert_to_numbers",
    "convert_vectors_to_matrices",
    "find_vector_column",
    "get_column_names",
    "is_bfloat16",
    "is_bfloat16_tensor",
    "is_dask",
    "is_instance",
    "is_series",
    "is_table",
    "load_stream",
    "normalize_container",
    "read_column",
    "read_table",
    "unwrap_xarray",
]
