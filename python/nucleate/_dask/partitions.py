"""The operations on a Dask collection: the transport of a fit, and lazy results."""

from functools import partial
from operator import getitem
from typing import Any
from uuid import uuid4

import numpy as np
from dask.base import get_scheduler

from .. import _nucleate_core as core
from .. import _params
from .._arguments import Array, Columns
from .arrays import (
    align_weights,
    build_array,
    get_chunk_keys,
    get_graph,
    is_frame,
    to_row_chunks,
    zip_weights,
)
from .chunks import ChunkProcessor, RowFunction
from .transport import Transport


class Partitions:
    """The row chunks of a Dask collection, with their weights. See `DaskData` for the arguments."""

    def __init__(
        self,
        collection: Any,
        meta: Array,
        columns: Columns,
        sample_weight: Any,
        metric: str,
        n_threads: int | None,
    ) -> None:
        self.collection = collection
        if sample_weight is None:
            self.X = self.chunks = to_row_chunks(collection, meta)
        else:
            self.X, weights = align_weights(collection, meta, sample_weight)
            self.chunks = zip_weights(self.X, weights)
        # The default is one thread, because Dask already runs one task on each of a worker's threads.
        n_threads = _params.check_n_threads(n_threads) or 1
        self.processor = ChunkProcessor(columns, _params.check_str("metric", metric), n_threads)
        # A matrix with the dtype of the centers.
        self.placeholder = np.ones((1, 1), np.float32 if self.X.dtype.char == "f" else np.float64)

    def open_transport(self) -> Transport:
        return Transport(self.X, self.chunks, self.processor)

    def assign(self, centers: Array, n_nearest: int | None, n_probe: int | None) -> tuple[Any, Any]:
        """Returns the labels and squared distances as lazy arrays, which share one task for each chunk."""
        assign_rows = partial(
            self.processor.assign_rows, centers=centers.copy(), n_nearest=n_nearest, n_probe=n_probe
        )
        # One row reports invalid arguments now, instead of when the result is computed.
        examples = assign_rows(np.ones((1, self.X.shape[1])))
        row_chunks = self.X.chunks[0]
        tasks = [(assign_rows, key) for key in get_chunk_keys(self.X)]
        pairs = build_array("nucleate-assign", tasks, [self.X], (row_chunks,), np.empty(0, object))
        chunks = (row_chunks,) if n_nearest is None else (row_chunks, (n_nearest,))

        def select_result(index: int) -> Any:
            tasks = [(getitem, key, index) for key in get_chunk_keys(pairs)]
            return build_array("nucleate-assigned", tasks, [pairs], chunks, examples[index][:0])

        return select_result(0), select_result(1)

    def predict(self, centers: Array) -> Any:
        """Returns the labels as a lazy array."""
        return self._map_chunks(core.predict, centers, np.empty(0, np.int32), drop_axis=1)

    def transform(self, centers: Array) -> Any:
        """Returns the distances to `centers` as a lazy array."""
        chunks = self.X.chunks[0], (len(centers),)
        return self._map_chunks(core.transform, centers, self._create_distance_meta(centers), chunks=chunks)

    def transform_to_frame(self, centers: Array, names: Array) -> Any:
        """Returns the distances as a Dask frame with the columns `names`, and X's index if it has one."""
        import dask.dataframe as dd
        import pandas as pd

        if not is_frame(self.collection):
            return dd.from_dask_array(self.transform(centers), columns=list(names))
        meta = pd.DataFrame(self._create_distance_meta(centers), self.collection._meta.index, names)
        compute = partial(self.processor.compute_distance_frame, centers=centers.copy(), empty_frame=meta)
        return self.collection.map_partitions(compute, meta=meta)

    def compute_inertia(self, centers: Array) -> float:
        name = f"nucleate-{uuid4().hex}"
        schedule = get_scheduler(collections=[self.X])
        compute = partial(self.processor.compute_inertia, centers=centers)
        tasks = {(name, index): (compute, key) for index, key in enumerate(get_chunk_keys(self.chunks))}
        return float(sum(schedule(get_graph(self.chunks) | tasks, list(tasks))))

    def _map_chunks(self, function: RowFunction, centers: Array, meta: Array, **options: Any) -> Any:
        apply = self.processor.apply_function
        return self.X.map_blocks(apply, function, centers.copy(), meta, meta=meta, **options)

    def _create_distance_meta(self, centers: Array) -> Array:
        is_float32 = self.X.dtype.char == centers.dtype.char == "f"
        return np.empty((0, len(centers)), np.float32 if is_float32 else np.float64)
