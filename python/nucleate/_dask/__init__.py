"""Fits and predicts on Dask collections. Dask is imported only when such a collection is passed."""

from .data import DaskData, read_local_or_dask

__all__ = ["DaskData", "read_local_or_dask"]
