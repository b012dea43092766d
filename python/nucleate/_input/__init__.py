"""Converts array arguments to the forms that the core reads. `_table` does so for frames and series.

Rows and centers are read in place, in any memory layout. Every other array passes through `to_contiguous`.
"""

from .call import build_call, is_memory_mapped, to_rows
from .matrix import (
    Data,
    check_feature_names_match,
    check_in_memory,
    check_unmasked,
    is_native_array,
    is_native_csr,
    is_sharded,
    read_center_data,
    read_centers,
    read_data,
    read_matrix,
    to_contiguous,
)
from .shard_files import list_shard_files
from .shards import Shards
from .vectors import factorize_labels, read_labels, read_size_limits, read_weights

__all__ = [
    "Data",
    "Shards",
    "build_call",
    "check_feature_names_match",
    "check_in_memory",
    "check_unmasked",
    "factorize_labels",
    "is_memory_mapped",
    "is_native_array",
    "is_native_csr",
    "is_sharded",
    "list_shard_files",
    "read_center_data",
    "read_centers",
    "read_data",
    "read_labels",
    "read_matrix",
    "read_size_limits",
    "read_weights",
    "to_contiguous",
    "to_rows",
]
