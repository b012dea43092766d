"""The tables of data frames, files, images, input types, Dask and threads."""

from functools import partial

from ..harness.results import NUCLEATE
from . import columns, input_tasks, tasks
from .table import Benchmark, Table, make_benchmarks, make_case, make_cases, make_variants
from .workloads import CSV_FILES

DASK_EFFORTS = {"Lloyd": None, "default": "auto", "fast": "fast"}
CONVERSIONS = {
    "float32": {"dtype": "f4"},
    "uint8": {"dtype": "u1"},
    "float16": {"dtype": "f2"},
    "float32, Fortran order, plus 0.5": {"dtype": "f4", "order": "F", "shift": 0.5},
}

IMAGE_CASES = make_variants(tasks.prepare_fit, {"default": {}, "fast": {"effort": "fast"}})
IMAGE = Table(
    "image",
    "Images",
    "tables-and-images.md#images",
    [Benchmark(f"photo k={k}", "photo", IMAGE_CASES, k) for k in (16, 256)],
    columns.format_relative,
)
MIXED_TABLES = Table(
    "mixed",
    "Mixed tables",
    "tables-and-images.md#mixed-tables",
    make_benchmarks(
        ["adult"],
        {
            NUCLEATE: make_case(input_tasks.prepare_nucleate_pipeline, max_seeds=3, seed_seconds=2),
            "sklearn pipeline": make_case(input_tasks.prepare_sklearn_pipeline, max_seeds=3, seed_seconds=2),
            "kmodes": make_case(input_tasks.prepare_kprototypes, needs_warm_up=False),
        },
    ),
    columns.format_each_baseline,
)
COMMAND = Table(
    "command",
    "Command line",
    "tables-and-images.md#command-line",
    make_benchmarks(
        CSV_FILES, make_cases(input_tasks.prepare_command, "nucleate sklearn", needs_warm_up=False)
    ),
    repeat_seconds=7,
)
SHARD_FORMATS = {"one memory map": {}, ".npy": {"file_format": "npy"}, "Parquet": {"file_format": "parquet"}}
SHARD_CASES = make_variants(input_tasks.prepare_sharded_fit, SHARD_FORMATS, measures_memory=True)
SHARDS = Table(
    "shards",
    "Shards",
    "inputs-and-scale.md#shards",
    [Benchmark("corpus", "corpus", SHARD_CASES, 128)],
    partial(columns.format_relative, value_heading="Opening, ms", value_format=",.0f"),
    repeat_seconds=45,
)


def make_dask_benchmark(workload, name):
    variants = {
        location: {"effort": DASK_EFFORTS[name], "is_distributed": location == "Dask"}
        for location in ("in memory", "Dask")
    }
    return Benchmark(f"{workload}, {name}", workload, make_variants(input_tasks.prepare_dask_fit, variants))


DASK = Table(
    "dask",
    "Dask",
    "inputs-and-scale.md#dask",
    [make_dask_benchmark(workload, name) for workload in ("table", "blobs") for name in DASK_EFFORTS],
    columns.format_relative,
    repeat_seconds=8,
    restarts_workers=True,
)
INPUT_TYPE_CASES = {
    f"{NUCLEATE} {name}": make_case(
        tasks.prepare_lloyd, convert_input=partial(tasks.quantize_to_bytes, **params), measures_memory=True
    )
    for name, params in CONVERSIONS.items()
}
INPUT_TYPES = Table(
    "input-types",
    "Input types",
    "inputs-and-scale.md#input-types",
    make_benchmarks(["mnist10"], INPUT_TYPE_CASES),
    columns.format_relative,
)
THREADS = Table(
    "threads",
    "Threads",
    "inputs-and-scale.md#threads",
    make_benchmarks(
        ["pixels", "kdd"],
        make_variants(tasks.prepare_fit, {"two threads": {"n_threads": 2}, "one thread": {"n_threads": 1}}),
    ),
    columns.format_relative,
)
