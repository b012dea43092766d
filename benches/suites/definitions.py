"""Defines the suites, each a list of tables, in the order in which they run."""

from . import input_tables as inputs
from . import kmeans_tables as kmeans
from . import vector_tables as vectors

SUITES = {
    "lloyd": [kmeans.LLOYD, kmeans.LLOYD_HELD_OUT],
    "fit": [kmeans.FIT],
    "seed": [kmeans.SEED],
    "predict": [kmeans.PREDICT, kmeans.PREDICT_ROW],
    "small": [kmeans.SMALL_TABLES],
    "batch": [vectors.BATCH],
    "image": [inputs.IMAGE],
    "index": [vectors.INDEX_TRAINING],
    "center-index": [vectors.CENTER_INDEX, vectors.CONCURRENT_SEARCH],
    "quality": [kmeans.SUCCESS_RATES, kmeans.INERTIA_GAPS],
    "dask": [inputs.DASK],
    "shards": [inputs.SHARDS],
    "mixed": [inputs.MIXED_TABLES],
    "command": [inputs.COMMAND],
    "large-k": [vectors.LARGE_K, vectors.LARGE_K_EFFORTS],
    "nearest": [vectors.TOP_K, vectors.PROBES],
    "quantizer": [vectors.QUANTIZER, vectors.QUANTIZER_ROW],
    "balanced": [kmeans.SIZE_LIMITS, vectors.BALANCED_LISTS],
    "other": [kmeans.BISECTING, kmeans.MINI_BATCH, kmeans.ONE_COLUMN],
    "choose": [kmeans.CHOOSING_K],
    "inputs": [inputs.INPUT_TYPES, inputs.THREADS],
}
TABLES = {table.name: table for suite in SUITES.values() for table in suite}
