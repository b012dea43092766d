"""Tests threading, signal handling, memory use and callbacks."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import nucleate
from interpreter import linux_only, run_forked, run_python
from nucleate import BisectingKMeans, KMeans, MiniBatchKMeans
from oracle import (
    assert_consistent_model,
    make_blobs,
    make_stop_callback,
    parametrize_effort,
    parametrize_estimator,
    parametrize_unconstrained_estimator,
)


@parametrize_unconstrained_estimator
@pytest.mark.parametrize("dataset", ["1d", "narrow", "wide", "sparse"])
def test_fit_is_bitwise_identical_across_thread_counts(Estimator, dataset):
    X = {
        "1d": lambda: make_blobs(40_000, 1),
        "narrow": lambda: make_blobs(40_000, 3, spread=1),
        "wide": lambda: make_blobs(4000, 100, spread=0.3).astype("f4"),
        "sparse": lambda: sparse.random(5000, 3000, density=0.01, format="csr", rng=0),
    }[dataset]()
    weights = np.random.default_rng(0).random(X.shape[0])
    models = [
        Estimator(100 if dataset == "wide" else 17, max_iter=8, n_threads=n, random_state=0).fit(
            X, sample_weight=weights
        )
        for n in (1, 2, 7)
    ]
    assert (
        len({(m.cluster_centers_.tobytes(), m.labels_.tobytes(), m.inertia_, m.n_iter_) for m in models}) == 1
    )


@pytest.mark.slow
def test_labels_are_identical_across_simd_levels():
    code = """
        import zlib
        X = np.random.default_rng(0).standard_t(3, (5000, 99)).astype("f4")
        print(nucleate.simd_level(), zlib.crc32(nucleate.k_means(X, 100, init=X[:100], max_iter=9)[1]))
    """
    levels, checksums = zip(
        *(run_python(code, NUCLEATE_SIMD=level).split() for level in nucleate.simd_levels()), strict=True
    )
    assert list(levels) == nucleate.simd_levels()
    assert len(set(checksums)) == 1


@pytest.mark.slow
def test_unknown_simd_level_raises_value_error():
    code = "try: nucleate.assign([[1]], [[1]])\nexcept ValueError as error: print(error)"
    assert "NUCLEATE_SIMD=mmx" in run_python(code, NUCLEATE_SIMD="mmx")


@pytest.mark.slow
def test_import_and_k_means_load_no_optional_library():
    code = """
        nucleate.k_means(np.eye(3), 2)
        optional = {"sklearn", "scipy", "pandas", "tqdm", "dask", "matplotlib"}
        print(optional & set(sys.modules))
    """
    assert run_python(code) == "set()"


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(
    ("limit", "environment", "expected"),
    [
        (5, {"RAYON_NUM_THREADS": "4"}, 5),
        (None, {"RAYON_NUM_THREADS": "4", "OMP_NUM_THREADS": "3"}, 4),
        (None, {"OMP_NUM_THREADS": "3"}, 3),
        (1, {}, 0),
    ],
)
def test_thread_count_follows_threadpoolctl_then_environment(limit, environment, expected):
    code = f"""
        import glob, threadpoolctl
        os.environ["OMP_NUM_THREADS"] = "1"  # Starting a Dask cluster also sets this.
        with threadpoolctl.threadpool_limits({limit}):
            nucleate.k_means(np.random.rand(50_000, 8), 8, max_iter=5)
        print(sum(open(name).read().startswith("nucleate-") for name in glob.glob("/proc/self/task/*/comm")))
    """
    assert int(run_python(code, **environment)) == expected


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("n_threads", [1, 2])
def test_sigint_interrupts_long_running_calls(n_threads):
    code = f"""
        import signal, threading
        from nucleate import BalancedKMeans
        X, options = np.random.rand(400_000, 30), {{"n_threads": {n_threads}}}
        for job in (
            lambda: nucleate.k_means(X, 20_000, n_init=1000, **options),
            lambda: nucleate.k_means(X[:50], 3, n_init=10**12, **options),
            lambda: nucleate.k_means(X[:, :1], 100_000, **options),
            lambda: nucleate.bisecting_k_means(X, 1000, n_init=10**6, **options),
            lambda: BalancedKMeans(20_000, n_init=1000, **options).fit(X),
            lambda: BalancedKMeans(3, n_init=10**12, **options).fit(X[:50]),
            lambda: nucleate.assign(X, X[:200_000], size_max=2, **options),
            lambda: nucleate.metrics.silhouette_score(X.reshape(-1, 3), np.arange(4_000_000) % 2, **options),
        ):
            try:
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
                job()
            except KeyboardInterrupt:
                print(nucleate.k_means(np.eye(2), 2)[2])
    """
    assert run_forked(code).split() == ["0.0"] * 8


@pytest.mark.slow
@linux_only
def test_forked_child_can_fit():
    code = """
        X = np.random.rand(50_000, 8)
        fit = lambda: nucleate.k_means(X, 8, n_threads=2, random_state=0)[2]
        before = fit()
        if os.fork() == 0:
            os._exit(0 if fit() == before else 1)
        print(os.wait()[1], fit() == before)
    """
    assert run_forked(code) == "0 True"


def test_predict_is_thread_safe():
    X = make_blobs(40_000, 20)
    model = KMeans(30, max_iter=3).fit(X)
    with ThreadPoolExecutor(6) as pool:
        for labels in pool.map(model.predict, [X] * 24):
            assert_array_equal(labels, model.labels_)


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(
    ("data", "job"),
    [
        ("rng.random((150_000, 256), 'f4')", "KMeans(130, max_iter=2)"),
        ("rng.random((300_000, 128), 'f4')", "KMeans(100, metric='cosine', effort='fast', max_iter=1)"),
        ("rng.random((300_000, 128), 'f4')", "BisectingKMeans(8, max_iter=3)"),
        ("rng.random((128, 300_000), 'f4').T", "MiniBatchKMeans(100, max_iter=1)"),
        ("rng.random((400, 100_000), 'f4').T", "KMeans(40, max_iter=5)"),
        ("rng.random((128, 500_000), 'f4').T", "KMeans(20, max_iter=3)"),
        ("rng.random((300, 100_000), 'f4').T", "KMeans(130, effort='fast', max_iter=3, n_init=2)"),
        ("rng.integers(0, 255, (300, 100_000), 'u1').astype('f4').T", "KMeans(40, max_iter=3)"),
        ("rng.random((128, 300_000), 'f4').T", "BisectingKMeans(16, max_iter=3)"),
        ("rng.random((100, 200_000)).T", "BisectingKMeans(8, max_iter=3)"),
        ("rng.integers(0, 255, (150_000, 256), 'u1')", "KMeans(40, max_iter=2, effort='plain')"),
        ("rng.random((4_000_000, 2), 'f4')", "KMeans(20, max_iter=2, n_init=2)"),
        ("rng.random((4_000_000, 1))", "KMeans(4)"),
        pytest.param(
            "rng.integers(140, size=(5_000_000, 3), dtype='u1')", "KMeans(64, max_iter=5)", id="duplicates"
        ),
        (
            "rng.random((70_000, 2), 'f4')",
            "KMeans(32_768, init='random', n_init=1, max_iter=2, effort='plain')",
        ),
        (
            "csr((np.ones(4_000_000), rng.integers(0, 50_000, 4_000_000), np.arange(0, 4_000_001, 20)))",
            "KMeans(5, max_iter=2)",
        ),
        pytest.param(
            "rng.integers(100, size=(1_780_000, 16), dtype='u1')",
            "KMeans(60, max_iter=3)",
            id="largest color grid",
        ),
    ],
)
def test_peak_memory_is_within_documented_bound(data, job):
    code = f"""
        from scipy.sparse import csr_array as csr
        from nucleate import *
        rng = np.random.default_rng(0)
        X, model = {data}, {job}.set_params(n_threads=2, random_state=0)
        open("/proc/self/clear_refs", "w").write("5")
        before = read_status_bytes("VmRSS")
        model.fit(X)
        extra = read_status_bytes("VmHWM") - before
        size = X.nbytes if isinstance(X, np.ndarray) else X.data.nbytes + X.indices.nbytes
        copy = size if isinstance(X, np.ndarray) and not X.flags.c_contiguous else 0
        print(extra / (copy + 0.35 * size + 32 * X.shape[0] + 64e6 + 2 * 32 * model.cluster_centers_.size))
        assert (model.predict(X) == model.labels_).all()
    """
    assert 0 < float(run_forked(code)) < 1


def test_oversized_allocation_raises_memory_error():
    X = np.broadcast_to(np.float64(1), (2**31, 1))
    with pytest.raises(MemoryError):
        KMeans.from_centers(np.arange(2.0**20)[:, None]).transform(X)
    with pytest.raises(MemoryError):
        KMeans(100_000).fit(sparse.csr_array((100_000, 2**30)))


@parametrize_estimator
@pytest.mark.parametrize("n_rows", [300, 30_000])
def test_callback_runs_on_calling_thread_and_does_not_change_result(Estimator, n_rows):
    X, events = make_blobs(n_rows), []
    model = Estimator(
        6, random_state=0, callback=lambda step: events.append((threading.get_ident(), step))
    ).fit(X)
    assert {thread for thread, _ in events} == {threading.get_ident()}
    assert events[-1][1].inertia == pytest.approx(
        model.inertia_, rel=0.1 if Estimator is MiniBatchKMeans else 1e-9
    )
    assert_array_equal(model.cluster_centers_, Estimator(6, random_state=0).fit(X).cluster_centers_)


@parametrize_effort
@pytest.mark.parametrize("call_number", [1, 2, 9])
def test_stopped_kmeans_is_consistent(effort, call_number):
    X = make_blobs(5000, spread=0.5)
    model = KMeans(20, effort=effort, n_init=3, callback=make_stop_callback(call_number), random_state=0).fit(
        X
    )
    assert not model.converged_
    assert_consistent_model(model, X)


@pytest.mark.parametrize("Estimator", [MiniBatchKMeans, BisectingKMeans])
@pytest.mark.parametrize("call_number", [1, 9])
def test_stopped_minibatch_and_bisecting_are_consistent(Estimator, call_number):
    X = make_blobs(5000, spread=0.5)
    model = Estimator(20, callback=make_stop_callback(call_number), random_state=0).fit(X)
    assert not model.converged_
    assert_consistent_model(model, X)


@pytest.mark.parametrize("n_rows", [300, 30_000])
@pytest.mark.parametrize("name", ["callback", "init"])
def test_exception_in_hook_propagates(n_rows, name):
    with pytest.raises(ZeroDivisionError):
        KMeans(3, **{name: lambda *args, **kwargs: 1 / 0}).fit(make_blobs(n_rows))


@pytest.mark.parametrize("is_terminal", [False, True])
def test_verbose_prints_progress_bars_to_stderr(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    KMeans(6, verbose=1).fit(make_blobs())
    stdout, stderr = capsys.readouterr()
    assert "seeding" in stderr and "lloyd" in stderr and "inertia" in stderr
    assert "%|" in stderr
    assert not stdout


@pytest.mark.slow
@linux_only
def test_large_memmap_fit_bounds_passes_and_memory():
    code = """
        rng = np.random.default_rng(0)
        rows = rng.normal(0, 3, (64, 256)).repeat(64, axis=0) + rng.normal(size=(4096, 256))
        # 1 GiB is the smallest memory map that is streamed.
        with open("X.bin", "wb") as file:
            file.writelines([rows] * 128)
        X = np.memmap("X.bin", "f8", "r", shape=(128 * 4096, 256))
        rss_samples = []
        record_rss = lambda _: rss_samples.append(read_status_bytes("RssAnon"))
        model = nucleate.KMeans(64, random_state=0, callback=record_rss)
        before = read_status_bytes("RssAnon")
        model.fit(X)
        is_within_bound = max(rss_samples) - before < 32 * len(X) + 64e6
        print(model.n_passes_, is_within_bound, set(model.cluster_sizes_.tolist()))
    """
    passes, is_within_bound, sizes = run_forked(code).split(maxsplit=2)
    assert int(passes) < 32
    assert (is_within_bound, sizes) == ("True", "{8192}")


def test_callback_can_run_nested_parallel_fit():
    X, nested_inertias = np.random.default_rng(0).random((100_000, 8)), []

    def callback(progress):
        nested_inertias.append(KMeans(3, max_iter=2, n_threads=2, random_state=0).fit(X).inertia_)
        return True

    KMeans(3, n_threads=2, callback=callback).fit(X)
    assert nested_inertias == [KMeans(3, max_iter=2, n_threads=1, random_state=0).fit(X).inertia_]


@pytest.mark.slow
@pytest.mark.parametrize("Estimator", ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "BalancedKMeans"])
@pytest.mark.parametrize("hook", ["callback", "init"])
def test_more_nested_fits_than_threads_do_not_deadlock(Estimator, hook):
    code = f"""
        import faulthandler, threading
        from concurrent.futures import ThreadPoolExecutor
        faulthandler.dump_traceback_later(60, exit=True)
        X, barrier = np.random.default_rng(0).random((30_000, 8)), threading.Barrier(4)

        def fit(depth):
            pending_depths = [depth] if depth else []
            def run_nested_fit():
                if pending_depths:
                    barrier.wait()
                    fit(pending_depths.pop() - 1)
            def init(X, count, random_state):
                run_nested_fit()
                return X[:count]
            hooks = {{"callback": lambda _: run_nested_fit(), "init": init}}
            options = {{"n_threads": 2, "n_init": 1, "max_iter": 2, "random_state": 0}}
            return nucleate.{Estimator}(4, {hook}=hooks["{hook}"], **options).fit(X).inertia_

        expected = fit(0)
        print(list(ThreadPoolExecutor(4).map(fit, [3] * 4)) == [expected] * 4)
    """
    assert run_forked(code) == "True"


@pytest.mark.slow
def test_thread_limit_is_thread_local():
    code = """
        import threading, threadpoolctl
        def get_thread_count():
            controller = threadpoolctl.ThreadpoolController().select(internal_api="nucleate")
            return controller.info()[0]["num_threads"]
        entered, exited = threading.Event(), threading.Event()
        def set_overlapping_limit():
            print(get_thread_count())
            with threadpoolctl.threadpool_limits(1):
                entered.set()
                exited.wait()
                print(get_thread_count())
        other = threading.Thread(target=set_overlapping_limit)
        with threadpoolctl.threadpool_limits(1):
            other.start()
            entered.wait()
        exited.set()
        other.join()
        print(get_thread_count())
    """
    assert run_python(code, RAYON_NUM_THREADS="3").split() == ["3", "1", "3"]


@pytest.mark.slow
def test_threadpoolctl_loader_is_preserved():
    code = """
        from importlib.util import find_spec
        print("def register" in find_spec("threadpoolctl").loader.get_source("threadpoolctl"))
    """
    assert run_forked(code) == "True"


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(
    ("Estimator", "pool", "n_rows"),
    [
        *product(
            ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "BalancedKMeans"],
            ["none", "new", "running"],
            [400_000],
        ),
        # Allocations over 16 MiB fail immediately. Smaller ones are retried after releasing the reserve.
        ("KMeans", "new", 2_200_000),
    ],
)
def test_address_space_limit_gives_fit_or_memory_error(Estimator, pool, n_rows):
    code = f"""
        import resource
        X = np.random.default_rng(0).integers(0, 255, ({n_rows}, 3), "u1")
        model = nucleate.{Estimator}(8, max_iter=2, n_threads={1 if pool == "none" else 2}, random_state=0)
        # The first call in a process reserves 32 MiB of address space.
        reserve = {0 if pool == "running" else 32 << 20}
        fit_headrooms = [reserve + bytes_per_row * len(X) for bytes_per_row in (1, 8, 14, 29)]
        for headroom in (0, 10 << 20, *fit_headrooms, 400 << 20):
            if os.fork() == 0:
                if {pool == "running"}:
                    model.fit(X[:30_000])
                unlimited = resource.getrlimit(resource.RLIMIT_AS)
                limit = read_status_bytes("VmSize") + headroom
                resource.setrlimit(resource.RLIMIT_AS, (limit, unlimited[1]))
                try:
                    model.fit(X)
                except MemoryError:
                    resource.setrlimit(resource.RLIMIT_AS, unlimited)
                    model.fit(X[:1000])
                    os._exit(10)
                os._exit(0)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    exit_codes = run_forked(code).split()
    assert set(exit_codes) <= {"0", "10"}, exit_codes
    assert exit_codes[-1] == "0"


@pytest.mark.slow
@linux_only
def test_small_allocation_failure_raises_memory_error():
    code = """
        import resource
        from scipy import sparse
        X, centers = sparse.eye_array(8_000_000, 2, format="csr"), np.eye(2)
        unlimited = resource.getrlimit(resource.RLIMIT_AS)
        for _ in range(3):
            resource.setrlimit(resource.RLIMIT_AS, (read_status_bytes("VmSize"), unlimited[1]))
            try:
                nucleate.assign(X, centers)
            except MemoryError:
                resource.setrlimit(resource.RLIMIT_AS, unlimited)
                print(nucleate.assign(X[:9], centers)[0].sum())
    """
    assert run_forked(code).split() == ["1"] * 3


@pytest.mark.parametrize("n_threads", [1, 2])
def test_indices_corrupted_during_fit_raise_exception(n_threads):
    X = sparse.random(20_000, 300, density=0.05, format="csr", rng=0)
    with pytest.raises((ValueError, RuntimeError)):
        KMeans(8, n_threads=n_threads, callback=lambda _: X.indices.fill(2**30)).fit(X)
