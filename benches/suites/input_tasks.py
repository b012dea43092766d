"""The timed tasks on data frames, files and Dask arrays. See `tasks` for their signature."""

import logging
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from time import perf_counter
from types import SimpleNamespace as Result
from unittest.mock import patch

import numpy as np

from ..harness import reference
from . import tasks

SHARD_COUNT = 30
SHARD_ITERATIONS = 3
DASK_CHUNK_COUNT = 4
# Like the command, it scales the numbers, encodes the categories and leaves out the identifier.
BASELINE_SCRIPT = """
import sys
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

frame = pd.read_csv(sys.argv[1]).drop(columns="id", errors="ignore")
encoder = make_column_transformer(
    (StandardScaler(), list(frame.select_dtypes("number"))), remainder=OneHotEncoder(sparse_output=False)
)
KMeans(int(sys.argv[2]), random_state=0).fit(encoder.fit_transform(frame))
"""


def prepare_nucleate_pipeline(frame, k):
    from sklearn.pipeline import make_pipeline

    from nucleate import KMeans, TableEncoder

    return lambda seed: make_pipeline(TableEncoder(), KMeans(k, random_state=seed)).fit_predict(frame)


def prepare_sklearn_pipeline(frame, k):
    from sklearn.cluster import KMeans
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
    )
    return lambda seed: make_pipeline(encoder, KMeans(k, random_state=seed)).fit_predict(frame)


def prepare_kprototypes(frame, k):
    from kmodes.kprototypes import KPrototypes

    def run_task(seed):
        numbers = frame.select_dtypes("number")
        scaled = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
        complete = frame.select_dtypes(exclude="number").fillna("missing").join(scaled)
        categorical = list(range(frame.shape[1] - numbers.shape[1]))
        return KPrototypes(k, n_init=1, random_state=seed).fit_predict(complete, categorical=categorical)

    return run_task


def prepare_command(frame, k, library):
    """Times a new process that clusters a CSV file, from start to exit."""
    import pyarrow as pa
    from pyarrow import csv

    directory = tempfile.TemporaryDirectory()
    path = Path(directory.name, "table.csv")
    csv.write_csv(pa.Table.from_pandas(frame, preserve_index=False), path)
    os.sync()
    if library == "nucleate":
        command = [sys.executable, "-m", "nucleate", "fit", path, "-k", str(k)]
    else:
        command = [sys.executable, "-c", BASELINE_SCRIPT, path, str(k)]
    return lambda _: subprocess.run(command, cwd=directory.name, capture_output=True, check=True)


def _write_shards(X, directory, file_format):
    import pyarrow as pa
    from pyarrow import parquet

    for index, rows in enumerate(np.array_split(np.asarray(X), SHARD_COUNT)):
        path = Path(directory, f"part-{index}.{file_format}")
        if file_format == "npy":
            np.save(path, rows)
        else:
            table = pa.table({"vector": pa.FixedSizeListArray.from_arrays(rows.ravel(), X.shape[1])})
            parquet.write_table(table, path, use_dictionary=False)
    # Pages that Arrow retains from writing would hide the peak memory of reading.
    pa.default_memory_pool().release_unused()
    os.sync()


def prepare_sharded_fit(X, k, file_format=None):
    """Opens and fits shards, or the memory map `X` itself. `value` is the milliseconds spent opening."""
    from nucleate import KMeans, Shards

    directory = tempfile.TemporaryDirectory()
    if file_format:
        _write_shards(X, directory.name, file_format)
    else:
        X.max()  # loads the file into the page cache, where the written shards are
    params = {"init": reference.sample_rows(X, k), "max_iter": SHARD_ITERATIONS, "tol": 0}

    def run_task(_):
        start = perf_counter()
        rows = Shards(directory.name) if file_format else X
        open_milliseconds = 1e3 * (perf_counter() - start)
        model = KMeans(k, **params).fit(rows)
        return Result(cluster_centers_=model.cluster_centers_, labels_=model.labels_, value=open_milliseconds)

    return run_task


@cache
def _start_dask_client():
    """Starts one single-threaded Dask worker per core, on the loopback interface, until this process ends."""
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    # Starting workers sets OMP_NUM_THREADS=1 in this process, which would limit the in-memory fits.
    with patch.dict("os.environ"):
        return Client(LocalCluster(n_workers=os.process_cpu_count(), threads_per_worker=1, **options))


def prepare_dask_fit(X, k, effort, is_distributed):
    """Fits `X` in memory, or persisted on the cluster. An `effort` of None runs Lloyd from given centers."""
    params = {"effort": effort} if effort else tasks.make_lloyd_params(X, k)
    if is_distributed:
        import dask.array
        from distributed import wait

        client = _start_dask_client()
        X = client.persist(dask.array.from_array(X, chunks=(-(-len(X) // DASK_CHUNK_COUNT), -1)))
        wait(X)
    return tasks.prepare_fit(X, k, **params)
