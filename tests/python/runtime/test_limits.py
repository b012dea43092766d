"""Tests inputs that could cause an infinite loop, a panic, or excessive memory use or pass counts."""

import numpy as np
import pytest

from interpreter import WATCHDOG, linux_only, run_forked
from nucleate import KMeans

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "weights",
    [
        "np.full(len(X), 1e304)",
        "np.full(len(X), 1.7e308)",
        "np.full(len(X), 5e-324)",
        "np.where(np.arange(len(X)) == 7, 5e-324, 0)",
        "np.where(np.arange(len(X)) == 7, 5e-324, 1)",
    ],
)
def test_seeding_terminates_with_extreme_weights(weights):
    code = f"""
        {WATCHDOG}
        from nucleate import *
        for seed, size in enumerate((0.01, 0.1, 1, 1000)):
            X = np.random.default_rng(0).normal(0, size, (3000, 4))
            weights = {weights}
            options = {{"sample_weight": weights, "random_state": seed}}
            for k in (1, 5):
                for seeding in (
                    lambda: kmeans_parallel(X, k, **options),
                    lambda: kmeans_plusplus(X, k, **options)[0],
                    lambda: k_means(X, k, init="k-means||", **options)[0],
                    lambda: MiniBatchKMeans(k, random_state=seed).fit(X, None, weights).cluster_centers_,
                    lambda: k_means(X, k, init="orss", **options)[0],
                    lambda: bisecting_k_means(X, k, init="k-means||", **options)[0],
                ):
                    try:
                        centers = seeding()
                        print(centers.shape == (k, 4) and np.abs(centers).max() <= np.abs(X).max())
                    except ValueError as error:
                        print("overflow" in str(error) or "weight" in str(error))
    """
    assert run_forked(code).split() == ["True"] * 48


@pytest.mark.parametrize("Estimator", ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "BalancedKMeans"])
@pytest.mark.parametrize(
    ("form", "mutation"),
    [
        ("np.array", "X[:] = np.nan"),
        ("np.array", "X[::7, 0] = np.nan"),
        ("csr_array", "X.data[:] = np.nan"),
        ("csr_array", "X.data[::7] = np.nan"),
        ("csr_array", "X.indices[::7] = 2**31 - 1"),
        ("csr_array", "X.indices[::7] = -1"),
        ("csr_array", "X.indptr[1::7] = 2**31 - 1"),
    ],
)
def test_mutating_x_during_fit_does_not_panic(Estimator, form, mutation):
    # `PanicException` does not derive from `Exception`, so a panic terminates the interpreter.
    code = f"""
        {WATCHDOG}
        import itertools
        from scipy.sparse import csr_array
        rng = np.random.default_rng(0)
        shapes = [rng.random((1500, 6)), rng.random((400, 300)) * (rng.random((400, 300)) < 0.03)]
        inits = ["k-means++", "k-means||", "random", "first", "orss"]
        variants = [{{"effort": "auto"}}, {{"effort": "fast"}}] if {Estimator == "KMeans"} else [{{}}]
        for original, init, options, mutation_call in itertools.product(shapes, inits, variants, (0, 3)):
            X, calls = {form}(original), itertools.count()
            def callback(_):
                if next(calls) == mutation_call:
                    {mutation}
            model = nucleate.{Estimator}(8, init=init, n_init=2, callback=callback, random_state=0, **options)
            try:
                labels = model.fit(X).labels_
            except Exception:
                labels = np.zeros(len(original))
            has_valid_labels = len(labels) == len(original) and 0 <= labels.min() <= labels.max() < 8
            print(next(calls) > mutation_call and has_valid_labels)
    """
    assert set(run_forked(code).split()) == {"True"}


def test_bisecting_seeding_terminates_after_nan_is_written_to_sparse_rows():
    code = f"""
        {WATCHDOG}
        import itertools
        from scipy import sparse
        original = sparse.random(300, 5000, density=0.002, format="csr", random_state=0)
        for mutation_call in range(16):
            X = original.copy()
            calls = itertools.count()
            def callback(_):
                if next(calls) == mutation_call:
                    X.data[::50] = np.nan
            model = nucleate.BisectingKMeans(40, init="k-means||", n_init=2, random_state=0)
            try:
                model.set_params(callback=callback).fit(X)
            except Exception:
                pass
            print(np.isnan(X.data).any())
    """
    assert run_forked(code).split() == ["True"] * 16


def make_sparse_setup_code(rows, width):
    entries = f"rng.random({25 * rows}), rng.integers({width}, size={25 * rows}), 25 * np.arange({rows + 1})"
    return f"X = csr_array(({entries}), ({rows}, {width}))"


def measure_memory_bound_fraction(setup, job, k, tile_rows=64):
    code = f"""
        from scipy.sparse import csr_array
        from nucleate import *
        rng, options = np.random.default_rng(0), {{"n_threads": 2, "random_state": 0}}
        {setup}
        open("/proc/self/clear_refs", "w").write("5")
        before = read_status_bytes("VmRSS")
        {job}
        extra = read_status_bytes("VmHWM") - before
        size = 0 if isinstance(X, np.memmap) else X.data.nbytes + X.indices.nbytes
        rows, width = X.shape
        centers, tile = 32 * {k} * width, {tile_rows} * 8 * width
        print(extra / (0.35 * size + 32 * rows + 64e6 + 2 * (centers + tile)))
    """
    return float(run_forked(code))


@linux_only
@pytest.mark.parametrize(
    "job",
    [
        "KMeans(2, effort='fast', **options).fit(X)",
        "KMeans(2, effort='fast', metric='cosine', **options).fit(X)",
        "KMeans(2, init='k-means||', **options).fit(X)",
        "MiniBatchKMeans(2, max_iter=1, **options).fit(X)",
    ],
)
def test_sampling_does_not_densify_sparse_rows(job):
    assert measure_memory_bound_fraction(make_sparse_setup_code(10_000, 100_000), job, 2) < 1


@linux_only
def test_choose_k_does_not_densify_sparse_rows():
    # At this width, the allowance for dense tiles would hide a dense copy of the sample.
    job = "choose_k(X, [2, 3], **options)"
    assert measure_memory_bound_fraction(make_sparse_setup_code(300, 1_000_000), job, 3, tile_rows=0) < 1


@pytest.fixture(scope="module")
def wide_memmap_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("wide") / "X.npy"
    X = np.lib.format.open_memmap(path, "w+", "f4", (2**30 // (4 * 12_800) + 1, 12_800))
    # Only 4 columns are written, so the file is sparse on disk.
    X[:, :4] = np.random.default_rng(0).normal(size=(len(X), 4)) + 50 * (np.arange(len(X)) % 2)[:, None]
    del X
    yield path
    path.unlink()


@linux_only
@pytest.mark.parametrize("effort", ["auto", "fast"])
def test_sampling_wide_memmap_is_within_memory_bound(wide_memmap_path, effort):
    # Reading the file first excludes its mapped pages from the measurement.
    setup = f"X = np.load({str(wide_memmap_path)!r}, mmap_mode='r'); X[:, ::512].max()"
    job = f"KMeans(2, effort={effort!r}, max_iter=2, **options).fit(X)"
    assert measure_memory_bound_fraction(setup, job, 2) < 1


@pytest.fixture(scope="module")
def sorted_grid_file(tmp_path_factory):
    """Yields the path of a file of 100 overlapping Gaussians sorted by cluster, and its distinct rows."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("sorted") / "X.bin"
    plane = 4 * np.indices((10, 10)).reshape(2, 100, 1).transpose(1, 2, 0) + rng.normal(size=(100, 1000, 2))
    distinct = plane @ np.linalg.qr(rng.normal(size=(128, 2)))[0].T
    # 11 repeats exceed 1 GiB, the smallest memory map that is streamed.
    with path.open("wb") as file:
        file.writelines(cluster_rows for cluster_rows in distinct for _ in range(11))
    yield path, distinct
    path.unlink()


@linux_only
@pytest.mark.parametrize("effort", ["auto", "fast"])
def test_sorted_memmap_inertia_matches_in_memory_fit(sorted_grid_file, effort):
    path, distinct = sorted_grid_file
    reference = KMeans(100, init=distinct.mean(axis=1, dtype="f8")).fit(distinct.reshape(-1, 128))
    X = np.memmap(path, "f8", "r").reshape(-1, 128)
    model = KMeans(100, effort=effort, random_state=0).fit(X)
    assert model.inertia_ / len(X) < 1.01 * reference.inertia_ / len(reference.labels_)
    assert model.n_passes_ < 25
