"""Reads X without loading it, if it is a Dask collection."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .. import _input, _table
from .._arguments import Array

if TYPE_CHECKING:
    from .partitions import Partitions


@dataclass(slots=True, kw_only=True)
class DaskData(_input.Data):
    """X as a Dask array, frame or series. `meta` is an array of no rows with its dtype and column count.

    A frame is converted to an array later, together with any weights, so that both share one shuffle.
    """

    meta: Array

    @property
    def n_features(self) -> int:
        return int(self.meta.shape[1])

    def create_partitions(self, sample_weight: Any, metric: str, n_threads: int | None) -> Partitions:
        from .partitions import Partitions

        return Partitions(self.matrix, self.meta, self.columns, sample_weight, metric, n_threads)


def read_local_or_dask(X: Any) -> _input.Data:
    """As `_input.read_data`, but returns a Dask collection as `DaskData`."""
    X = _table.unwrap_xarray(X)
    if not _table.is_dask(X):
        return _input.read_data(X)
    from .arrays import inspect_collection

    collection, meta, columns = inspect_collection(X)
    return DaskData(collection, columns, meta=meta)
