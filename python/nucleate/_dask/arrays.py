"""Converts Dask collections to arrays whose chunks are whole rows, and aligns weights with them."""

import math
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import get_scheduler, tokenize
from dask.delayed import delayed
from dask.optimization import cull
from dask.task_spec import Alias
from dask.utils import key_split

from .. import _input, _table
from .._arguments import Array, Columns

# The names of the barrier tasks in Dask's disk and P2P shuffles, whose row order is nondeterministic.
_SHUFFLE_BARRIERS = ("barrier", "shuffle-barrier")


class WeightedChunk(NamedTuple):
    """A chunk and its weights. As the result of one task, they are stored, moved and recomputed together."""

    rows: Any
    weights: Any


def is_frame(value: object) -> bool:
    """Returns whether `value` is a Dask data frame or series."""
    return _table.is_dask(value) and hasattr(value, "to_dask_array")


def inspect_collection(X: Any) -> tuple[Any, Array, Columns]:
    """Returns X, an empty array with its dtype and column count, and its column names if it has any."""
    if not is_frame(X):
        X = to_row_chunks(X)
        return X, np.empty((0, X.shape[1]), X.dtype), None
    if (meta := _compute_vector_meta(X)) is not None:
        return X, meta, None
    if X.ndim == 1:
        raise ValueError("Expected a 2D array, but X is a Dask series of scalars. Pass X.to_frame().")
    return X, _input.read_matrix(X._meta, min_rows=0), list(X.columns)


def _compute_vector_meta(frame: Any) -> Array | None:
    """Returns an empty matrix like the vectors in a series or one-column frame, or None if it holds none.

    The dtype does not give the vectors' length, so this computes partitions until one has rows.
    """
    dtypes = [frame.dtype] if frame.ndim == 1 else list(frame.dtypes)
    if len(dtypes) != 1:
        return None
    is_untyped = dtypes[0] in (np.dtype(object), "string")
    if not is_untyped and _table.find_vector_column(frame._meta) is None:
        return None
    for partition in frame.to_delayed():
        row_count, meta = delayed(_inspect_partition)(partition).compute()
        if row_count:
            return meta  # type: ignore[no-any-return]
    raise ValueError("X has no rows.")


def _inspect_partition(partition: Any) -> tuple[int, Array | None]:
    """Returns the row count, and an empty matrix like the partition's vectors if it holds any."""
    if len(partition) == 0:
        return 0, None
    if _table.find_vector_column(partition) is None:
        first_value = partition.head(1).to_numpy().item()
        if isinstance(first_value, str) and first_value.startswith("["):
            raise ValueError(
                f"X holds vectors as text, such as {first_value[:40]!r}. Dask converts objects to text:"
                ' call dask.config.set({"dataframe.convert-string": False}) before creating the frame.'
            )
        return len(partition), None
    return len(partition), _input.read_matrix(partition)[:0].copy()


def to_row_chunks(X: Any, meta: Array | None = None) -> Any:
    """Returns X as a Dask array whose chunks are whole rows. A frame needs `meta`, as in `DaskData`."""
    if meta is not None and is_frame(X):
        X = _convert_frame(X.optimize(), meta)
    if not isinstance(X, da.Array):
        raise TypeError(f"X must be a Dask array or data frame, not {type(X).__name__}.")
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array, but X has shape {X.shape}.")
    if math.isnan(X.shape[1]):
        X = X.copy().compute_chunk_sizes()
    if da.array_expr_enabled():  # Its `map_blocks` requires known chunk sizes.
        [X] = _compute_row_counts(X)
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def align_weights(X: Any, meta: Array, sample_weight: Any) -> tuple[Any, Any]:
    """Returns X and its weights as Dask arrays with the same row chunks."""
    weights = _table.normalize_container(sample_weight, "sample_weight")
    if _table.is_dask(weights) and weights.ndim != 1:
        raise ValueError(f"sample_weight must be 1D or a scalar, but has {weights.ndim} dimensions.")
    # If optimized separately, each would get its own copy of a shuffle, and so its own row order.
    if is_frame(X) and is_frame(weights):
        X = _convert_frame(X, meta)
        weights = _convert_frame(weights, np.empty(0))
    elif is_frame(weights):
        weights = _convert_frame(weights.optimize(), np.empty(0))
    X = to_row_chunks(X, meta)
    if np.isscalar(weights):
        return X, X.map_blocks(_repeat_weight, weights, drop_axis=1, meta=np.empty(0))
    if not _table.is_dask(weights):
        weights = da.from_array(_input.read_weights(weights, 1), chunks=-1)
    X, weights = _compute_row_counts(X, weights)
    if len(weights) != len(X):
        raise ValueError(f"sample_weight has {len(weights)} values, but X has {len(X)} rows.")
    return X, weights.rechunk((X.chunks[0],))


def zip_weights(X: Any, weights: Any) -> Any:
    """Returns one collection of `WeightedChunk`s, so that the tasks that X and `weights` share run once."""
    key_pairs = zip(get_chunk_keys(X), get_chunk_keys(weights), strict=True)
    tasks = [(WeightedChunk, rows_key, weights_key) for rows_key, weights_key in key_pairs]
    zipped = build_array("nucleate-weighted", tasks, [X, weights], X.chunks[:1], np.empty(0, object))
    _check_shared_shuffle(get_graph(zipped), X, weights)
    return zipped


def get_graph(collection: Any) -> dict[Any, Any]:
    """Returns the tasks of `collection`, without optimizing them."""
    # `from_delayed(verify_meta=False)` stores each alias under a key other than its own `key`. Dask's
    # optimizer then drops the tasks that depend on it.
    return {
        key: Alias(key, task.target) if isinstance(task, Alias) else task
        for key, task in collection.__dask_graph__().items()
    }


def count_rows(chunk: Any) -> int:
    return int((chunk.rows if isinstance(chunk, WeightedChunk) else chunk).shape[0])


def get_chunk_keys(array: Any) -> list[Any]:
    """Returns the task key of each row chunk of a 1-D or 2-D Dask array."""
    return [keys[0] if array.ndim == 2 else keys for keys in array.__dask_keys__()]


def build_array(
    prefix: str, tasks: list[Any], sources: list[Any], chunks: tuple[Any, ...], meta: Array
) -> Any:
    """Returns a Dask array with one row chunk for each task. The graphs of `sources` are not optimized."""
    name = f"{prefix}-{tokenize(tasks)}"
    graph = {key: task for source in sources for key, task in get_graph(source).items()}
    other_axes = (0,) * (len(chunks) - 1)
    keys = [(name, index, *other_axes) for index in range(len(tasks))]
    graph.update(zip(keys, tasks, strict=True))
    if not da.array_expr_enabled():
        return da.Array(graph, name, chunks, meta=meta)
    # Under `array.query-planning`, Dask has no public constructor from a graph.
    from dask.array._array_expr._collection import from_graph

    return from_graph(graph, meta, chunks, keys, prefix)


def _compute_row_counts(*arrays: Any) -> list[Any]:
    """As `compute_chunk_sizes` for the first axis of each array, in one pass over the tasks that they share.

    That method is absent under `array.query-planning`.
    """
    unsized_arrays = [array for array in arrays if math.isnan(array.shape[0])]
    if not unsized_arrays:
        return list(arrays)
    chunk_keys = [key for array in unsized_arrays for key in get_chunk_keys(array)]
    name = f"nucleate-rows-{tokenize(chunk_keys)}"
    tasks = {(name, index): (count_rows, key) for index, key in enumerate(chunk_keys)}
    graph = {key: task for array in unsized_arrays for key, task in get_graph(array).items()}
    results = get_scheduler(collections=unsized_arrays)(graph | tasks, list(tasks))
    row_counts = dict(zip(chunk_keys, results, strict=True))
    return [_set_row_counts(array, row_counts) if math.isnan(array.shape[0]) else array for array in arrays]


def _set_row_counts(array: Any, row_counts: dict[Any, int]) -> Any:
    """Returns `array` with known chunk sizes. `row_counts` is indexed by chunk key."""
    chunk_keys = get_chunk_keys(array)
    chunks = (tuple(row_counts[key] for key in chunk_keys), *array.chunks[1:])
    tasks = [(_get_chunk, key) for key in chunk_keys]
    return build_array("nucleate-sized", tasks, [array], chunks, array._meta)


def _get_chunk(chunk: Any) -> Any:
    return chunk


def _convert_frame(frame: Any, meta: Array) -> Any:
    """Converts a frame to an array like `meta`: 2-D for X, and 1-D for weights.

    Unlike `to_dask_array`, it reads nullable dtypes and vectors, and does not rewrite the graph.
    """
    convert = partial(convert_partition, meta=meta)
    tasks = [(convert, key) for key in frame.__dask_keys__()]
    chunks = ((math.nan,) * len(tasks), *((length,) for length in meta.shape[1:]))
    return build_array("nucleate-values", tasks, [frame], chunks, meta)


def convert_partition(partition: Any, meta: Array) -> Any:
    """Converts a pandas partition to an array like `meta`: 2-D for X, and 1-D for weights."""
    if len(partition) == 0:
        return meta
    return _input.read_matrix(partition) if meta.ndim == 2 else _input.read_weights(partition, len(partition))


def _repeat_weight(chunk: Any, weight: float) -> Array:
    return np.full(chunk.shape[0], weight)


def _check_shared_shuffle(graph: dict[Any, Any], X: Any, weights: Any) -> None:
    """Rejects arrays that Dask derived separately from one shuffled frame: each has its own shuffle."""
    barriers = {key for key in graph if key_split(key) in _SHUFFLE_BARRIERS}
    if len(barriers) < 2:
        return
    row_barriers = barriers.intersection(cull(graph, get_chunk_keys(X))[0])
    weight_barriers = barriers.intersection(cull(graph, get_chunk_keys(weights))[0])
    if row_barriers and weight_barriers and row_barriers.isdisjoint(weight_barriers):
        raise ValueError(
            "X and sample_weight are shuffled separately, so their row orders can differ."
            " Pass both as columns of one Dask frame, not as arrays, or persist that frame first."
        )
