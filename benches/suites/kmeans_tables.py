"""The tables of the estimators on arrays."""

from functools import partial
from math import inf

from ..harness.results import NUCLEATE
from . import columns, tasks
from .table import Benchmark, Table, make_benchmarks, make_case, make_cases, make_variants
from .workloads import HELD_OUT, LABELED, MAIN, REAL, SMALL

MAX_SEEDS = 10
QUALITY_SEEDS = 100
SMALL_K_VALUES = range(2, 11)
# The baselines' k-means++ would take minutes on mnist256.
SEEDED_WORKLOADS = [name for name in MAIN if name != "mnist256"]
WIDE_WORKLOADS = {"tokens", "long", "wide"}  # fastkmeanspp is usually the slowest on these

LLOYD_CASES = {
    **make_cases(tasks.prepare_lloyd, "nucleate sklearn intelex"),
    "faiss": make_case(tasks.prepare_faiss_lloyd, casts_to_float32=True),
    "sklearn elkan": make_case(tasks.prepare_lloyd, {"library": "sklearn", "algorithm": "elkan"}),
}
# Each baseline takes about half a minute, so only one exhaustive and one pruning baseline are run.
PATCHES_CASES = {name: LLOYD_CASES[name] for name in (NUCLEATE, "faiss", "sklearn elkan")}
LLOYD = Table(
    "lloyd",
    "Lloyd's algorithm",
    "kmeans.md#lloyd",
    [*make_benchmarks(MAIN, LLOYD_CASES), Benchmark("patches", "patches", PATCHES_CASES)],
    columns.format_deterministic,
    repeat_seconds=8,
    stops_slow_baselines=True,
)
LLOYD_HELD_OUT = Table(
    "lloyd-held-out",
    "Lloyd's algorithm, held-out shapes",
    "kmeans.md#held-out-shapes",
    make_benchmarks(HELD_OUT, LLOYD_CASES),
    columns.format_deterministic,
    repeat_seconds=3,
    stops_slow_baselines=True,
)


def make_fit_benchmark(workload):
    baselines = (
        "intelex sklearn fastkmeanspp" if workload in WIDE_WORKLOADS else "fastkmeanspp intelex sklearn"
    )
    cases = make_cases(tasks.prepare_fit, f"nucleate {baselines}", max_seeds=MAX_SEEDS)
    return Benchmark(workload, workload, cases)


FIT = Table(
    "fit",
    "Default fit",
    "kmeans.md#default-fit",
    [make_fit_benchmark(workload) for workload in SEEDED_WORKLOADS],
    repeat_seconds=7,
    stops_slow_baselines=True,
)
SEED = Table(
    "seed",
    "Seeding",
    "kmeans.md#seeding",
    make_benchmarks(
        SEEDED_WORKLOADS, make_cases(tasks.prepare_seeding, "nucleate sklearn", max_seeds=MAX_SEEDS)
    ),
)


def make_predict_cases(**params):
    return {
        **make_cases(tasks.prepare_predict, "nucleate sklearn intelex", params),
        **make_cases(tasks.prepare_predict, "faiss fastkmeanspp", params, casts_to_float32=True),
    }


PREDICT = Table(
    "predict",
    "Prediction",
    "kmeans.md#prediction",
    make_benchmarks([*MAIN, "mnist900", "patches"], make_predict_cases()),
    columns.format_deterministic,
    repeat_seconds=4,
    stops_slow_baselines=True,
)
PREDICT_ROW = Table(
    "predict-row",
    "Prediction of one row",
    "kmeans.md#prediction",
    make_benchmarks(["letter", "tokens", "news"], make_predict_cases(one_row=True)),
    partial(columns.format_fastest, unit="µs"),
)
SMALL_TABLE_CASES = make_cases(tasks.prepare_fit, "nucleate sklearn", max_seeds=MAX_SEEDS)
SMALL_TABLES = Table(
    "small",
    "Default fit of small tables",
    "tables-and-images.md#small-tables",
    [Benchmark(f"{name} k={k}", name, SMALL_TABLE_CASES, k) for name in SMALL for k in SMALL_K_VALUES],
    repeat_seconds=0.6,
)

QUALITY_BASELINES = {
    **make_cases(tasks.prepare_fit, "sklearn", max_seeds=QUALITY_SEEDS),
    **make_cases(tasks.prepare_fit, "bkmeans", {"estimator": "BKMeans"}, max_seeds=QUALITY_SEEDS),
}
SUCCESS_RATES = Table(
    "quality-labeled",
    "Sets with known clusters",
    "quality.md#sets-with-known-clusters",
    make_benchmarks(
        LABELED,
        {
            NUCLEATE: make_case(tasks.prepare_fit, max_seeds=QUALITY_SEEDS, seed_seconds=inf),
            **QUALITY_BASELINES,
        },
    ),
    columns.format_success_rates,
    repeat_seconds=0,
)
EFFORT_CASES = make_variants(
    tasks.prepare_fit, {"": {}, "thorough": {"effort": "thorough"}}, max_seeds=QUALITY_SEEDS
)
INERTIA_GAPS = Table(
    "quality-real",
    "Real tables",
    "quality.md#real-tables",
    make_benchmarks(REAL, EFFORT_CASES | QUALITY_BASELINES),
    columns.format_inertia_gaps,
    repeat_seconds=0,
)
CHOOSING_K = Table(
    "choose",
    "Choosing k",
    "quality.md#choosing-k",
    [
        Benchmark("choose_k, a1", "a1", make_cases(tasks.prepare_choose_k, "nucleate sklearn")),
        Benchmark(
            "silhouette_score, pendigits",
            "pendigits",
            make_cases(tasks.prepare_silhouette, "nucleate sklearn"),
        ),
    ],
    partial(columns.format_fastest, value_heading="Result, nucleate / baseline", value_format=".6g"),
)


def make_estimator_table(name, title, estimator):
    cases = make_cases(tasks.prepare_fit, "nucleate sklearn", {"estimator": estimator}, max_seeds=MAX_SEEDS)
    benchmarks = make_benchmarks(["pixels", "mnist256", "news"], cases)
    return Table(name, title, f"other-algorithms.md#{name}", benchmarks, repeat_seconds=3)


BISECTING = make_estimator_table("bisecting", "Bisecting", "BisectingKMeans")
MINI_BATCH = make_estimator_table("mini-batch", "Mini-batch", "MiniBatchKMeans")
ONE_COLUMN = Table(
    "one-column",
    "One column",
    "other-algorithms.md#one-column",
    make_benchmarks(
        ["line"], {NUCLEATE: make_case(tasks.prepare_fit), "ckmeans": make_case(tasks.prepare_ckmeans)}
    ),
    repeat_seconds=3,
)


def make_size_limit_benchmark(workload, tolerance_percent):
    params = {"tolerance_percent": tolerance_percent}
    cases = {
        **make_cases(tasks.prepare_size_limited_fit, NUCLEATE, params, max_seeds=MAX_SEEDS),
        **make_cases(
            tasks.prepare_size_limited_fit, "k-means-constrained", params | {"n_init": 1}, max_seeds=MAX_SEEDS
        ),
    }
    sizes = f"±{tolerance_percent}%" if tolerance_percent else "equal"
    return Benchmark(f"{workload}, {sizes}", workload, cases)


SIZE_LIMITS = Table(
    "size-limits",
    "Size limits",
    "other-algorithms.md#size-limits",
    [
        make_size_limit_benchmark("s1", 0),
        make_size_limit_benchmark("letter4k", 0),
        make_size_limit_benchmark("cities4k", 20),
    ],
    repeat_seconds=3,
)
