"""The tables of vector indexes."""

from functools import partial
from itertools import product

from ..harness.results import NUCLEATE, select_baselines
from . import columns, tasks, vector_tasks
from .table import Benchmark, Table, make_benchmarks, make_case, make_cases, make_variants

MAX_ITER_VALUES = (1, 2, 3, 4, 5, 6, 8, 10)


def has_reached_all_baselines(runs):
    baselines = select_baselines(runs)
    return bool(baselines) and all(columns.find_fastest_at_inertia(runs, name) for name in baselines)


def select_reported_cases(runs):
    """Returns the baselines, and the nucleate cases that are compared with them."""
    baselines = list(select_baselines(runs))
    matches = {columns.find_fastest_at_inertia(runs, name) for name in baselines} - {None}
    return [baselines + sorted(matches)]


def make_training_table(name, title, workloads, baselines):
    variants = {str(count): {"effort": "fast", "max_iter": count} for count in MAX_ITER_VALUES}
    return Table(
        name,
        title,
        f"vector-index.md#{name}",
        make_benchmarks(workloads, baselines | make_variants(tasks.prepare_fit, variants)),
        columns.format_time_to_inertia,
        repeat_seconds=10,
        select_repeated_cases=select_reported_cases,
        is_complete=has_reached_all_baselines,
    )


HIERARCHICAL = {
    "superkmeans hierarchical": make_case(vector_tasks.prepare_superkmeans, {"hierarchical": True})
}
INDEX_TRAINING = make_training_table(
    "index-training",
    "Index training",
    ["tokens", "patches"],
    {
        "faiss e-means": make_case(vector_tasks.prepare_faiss_emeans),
        "superkmeans flat": make_case(vector_tasks.prepare_superkmeans, {"hierarchical": False}),
        **HIERARCHICAL,
    },
)
LARGE_K = make_training_table("large-k", "Index training at large k", ["embed16k"], HIERARCHICAL)
LARGE_K_EFFORTS = Table(
    "large-k-efforts",
    "Efforts at large k",
    "vector-index.md#large-k",
    make_benchmarks(
        ["embed16k"],
        {
            **make_variants(tasks.prepare_fit, {"fast": {"effort": "fast"}, "default": {}}),
            f"{NUCLEATE} fast, without labels": make_case(vector_tasks.prepare_unlabeled_training),
        },
    ),
    columns.format_relative,
)


def make_list_case(prepare_training, **params):
    return make_case(
        vector_tasks.prepare_list_training, {"prepare_training": partial(prepare_training, **params)}
    )


BALANCED_LISTS = Table(
    "balanced-lists",
    "Lists of equal length",
    "other-algorithms.md#size-limits",
    make_benchmarks(
        ["tokens"],
        {
            NUCLEATE: make_list_case(tasks.prepare_fit, estimator="BalancedKMeans", effort="fast"),
            "faiss balanced e-means": make_list_case(vector_tasks.prepare_faiss_emeans, is_balanced=True),
        },
    ),
    partial(columns.format_fastest, value_heading="Rows scanned, nucleate / baseline", value_format=",.0f"),
)


def make_quantizer_benchmark(action, task, n_subspaces, codebook_size, **params):
    params |= {"n_subspaces": n_subspaces, "codebook_size": codebook_size}
    label = f"{action}, {n_subspaces} x {codebook_size}"
    return Benchmark(label, "tokens", make_cases(task, "nucleate faiss", params), codebook_size)


QUANTIZER = Table(
    "quantizer",
    "Product quantization",
    "vector-index.md#product-quantization",
    [
        make_quantizer_benchmark("train", vector_tasks.prepare_quantizer_training, 48, 256),
        make_quantizer_benchmark("encode", vector_tasks.prepare_quantizer_encoding, 48, 256),
    ],
    repeat_seconds=3,
)
QUANTIZER_ROW = Table(
    "quantizer-row",
    "Product quantization of one row",
    "vector-index.md#product-quantization",
    [
        make_quantizer_benchmark("encode", vector_tasks.prepare_quantizer_encoding, *codebooks, n_rows=1)
        for codebooks in [(48, 256), (96, 16)]
    ],
    partial(columns.format_fastest, unit="µs"),
    shows_shape=False,
)
BATCH = Table(
    "batch",
    "Many small problems",
    "vector-index.md#many-small-problems",
    make_benchmarks(
        ["problems"],
        {
            **make_variants(vector_tasks.prepare_batch, {"default": {}, "plain": {"effort": "plain"}}),
            "faiss loop, one thread": make_case(vector_tasks.prepare_faiss_loop, thread_limit=1),
            "faiss loop": make_case(vector_tasks.prepare_faiss_loop),
        },
    ),
    repeat_seconds=8,
    stops_slow_baselines=True,
)
TOP_K = Table(
    "nearest",
    "The eight nearest centers",
    "vector-index.md#nearest-centers",
    [
        Benchmark(
            "tokens",
            "tokens",
            make_cases(vector_tasks.prepare_top_k, "nucleate faiss", {"n_nearest": 8}),
            2048,
        )
    ],
    partial(columns.format_fastest, value_heading="Correct rows, nucleate / baseline", value_format=".2%"),
    repeat_seconds=3,
)
PROBE_CASES = make_variants(
    vector_tasks.prepare_probe,
    {"exact": {"n_probe": None}, "n_probe=2": {"n_probe": 2}, "n_probe=8": {"n_probe": 8}},
    needs_warm_up=False,  # training the centers is one
)
PROBES = Table(
    "probes",
    "Approximate labels",
    "vector-index.md#nearest-centers",
    [Benchmark("patches", "patches", PROBE_CASES, 8192)],
    partial(columns.format_relative, value_heading="Exact labels", value_format=".2%"),
)


def make_search_benchmark(k, metric, row_count, n_nearest):
    params = {"metric": metric, "row_count": row_count, "n_nearest": n_nearest}
    options = {"calls_per_run": vector_tasks.QUERY_COUNT, "thread_limit": 1, "needs_warm_up": False}
    cases = make_cases(vector_tasks.prepare_index_search, "nucleate faiss", params, **options)
    return Benchmark(f"k={k} {metric} rows={row_count} top-{n_nearest}", "sphere", cases, k)


def make_concurrent_benchmark(row_count):
    variants = {
        name: {"row_count": row_count, "thread_count": thread_count}
        for name, thread_count in {"two threads": 2, "one thread": 1}.items()
    }
    options = {"calls_per_run": vector_tasks.CONCURRENT_SEARCH_COUNT, "needs_warm_up": False}
    cases = make_variants(vector_tasks.prepare_concurrent_search, variants, **options)
    return Benchmark(f"k=1024 rows={row_count}", "sphere", cases, 1024)


CENTER_INDEX = Table(
    "center-index",
    "`CenterIndex`",
    "vector-index.md#one-query-at-a-time",
    [
        make_search_benchmark(*params)
        for params in product([256, 1024, 16_384], ["euclidean", "cosine"], [1, 8], [1, 8])
    ],
    partial(columns.format_fastest, unit="µs"),
    shows_shape=False,
    repeat_seconds=1,
)
CONCURRENT_SEARCH = Table(
    "center-index-threads",
    "`CenterIndex` on two threads",
    "vector-index.md#one-query-at-a-time",
    [make_concurrent_benchmark(row_count) for row_count in (1, 8)],
    partial(columns.format_relative, unit="µs"),
    shows_shape=False,
)
