"""KMeans on a real cluster of worker processes, on loopback."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import nullcontext

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import nucleate
from nucleate import BisectingKMeans, KMeans, MiniBatchKMeans
from nucleate._dask import cache, transport
from oracle import make_blobs

X = make_blobs(2000, 6, k=8, spread=2)
WEIGHTS = np.random.default_rng(0).integers(0, 4, 2000).astype(float)
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(params=["broadcast", "tasks"])
def route(request, monkeypatch):
    """Runs a test with each way in which a request reaches the cached chunks of a cluster."""
    if request.param == "tasks":
        monkeypatch.setattr(transport, "_MAX_BROADCAST_BYTES", 0)


def get_cache_sizes(client):
    """Returns the cached bytes of this process and of each worker."""
    return [cache.get_used_bytes(), *client.run(cache.get_used_bytes).values()]


def assert_same_fit(data, expected_data=X, weights=None, expected_weights=None, **options):
    options = {"init": expected_data[:8], **options}
    model = KMeans(8, **options).fit(data, sample_weight=weights)
    expected = KMeans(8, **options | {"callback": None}).fit(expected_data, sample_weight=expected_weights)
    assert model.cluster_centers_.dtype == expected.cluster_centers_.dtype
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-10)
    assert (model.n_iter_, model.inertia_) == (expected.n_iter_, pytest.approx(expected.inertia_))
    assert_array_equal(model.cluster_sizes_, expected.cluster_sizes_)
    assert isinstance(model.labels_, da.Array)
    assert_array_equal(model.labels_.compute(), expected.labels_)
    return model, expected


@pytest.mark.parametrize("chunks", [(2000, 6), (97, 6), ((0, 1, 1500, 0, 499), (2, 4))])
def test_any_chunking_matches_the_in_memory_fit(chunks):
    data = da.from_array(X, chunks=chunks)
    model, expected = assert_same_fit(data)
    assert_array_equal(model.predict(data).compute(), expected.labels_)
    stored = pickle.dumps(model)
    assert len(stored) < X.nbytes / 10
    assert_array_equal(pickle.loads(stored).predict(X), expected.labels_)
    assert_allclose(model.transform(data).compute(), expected.transform(X))
    assert model.score(data, sample_weight=WEIGHTS) == pytest.approx(expected.score(X, sample_weight=WEIGHTS))


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
def test_local_schedulers(scheduler):
    with dask.config.set(scheduler=scheduler):
        assert_same_fit(da.from_array(X.astype("f4"), chunks=700), X.astype("f4"))


@pytest.mark.parametrize(
    "weights", [WEIGHTS, da.from_array(WEIGHTS, chunks=333), 2.0], ids=["numpy", "dask", "scalar"]
)
def test_weights_cosine_and_empty_clusters(weights):
    init = np.vstack([X[:6], X[:2]])
    expected_weights = weights if np.isscalar(weights) else WEIGHTS
    assert_same_fit(
        da.from_array(X, chunks=600), X, weights, expected_weights, metric="cosine", init=init, max_iter=6
    )


def test_filtered_frame_with_unknown_sizes_and_empty_partitions():
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(weight=WEIGHTS, row=np.arange(2000))
    dask_frame, filtered = dd.from_pandas(frame, npartitions=5), frame[frame.row > 900]
    dask_frame = dask_frame[dask_frame.row > 900]
    columns = list("abcdef")
    model, expected = assert_same_fit(
        dask_frame[columns], filtered[columns], dask_frame.weight, filtered.weight
    )
    assert list(model.feature_names_in_) == columns
    assert_array_equal(model.predict(dask_frame[columns]).compute(), expected.labels_)
    assert_same_fit(dask_frame[columns], filtered[columns], init="first", effort="plain")


@pytest.mark.parametrize("options", [{}, {"effort": "fast"}, {"effort": "plain", "n_init": 2}])
def test_distributed_seeding_is_close_to_the_in_memory_inertia(options):
    data = make_blobs(20_000, 4, k=25, spread=12)
    model = KMeans(25, random_state=0, **options).fit(da.from_array(data, chunks=6000))
    assert model.inertia_ < (1.01 if not options else 2) * KMeans(25, random_state=0).fit(data).inertia_


def create_worker_killer(client):
    """Returns a callback that kills the worker with the largest cache, and a list of its address."""
    killed_addresses = []

    def kill_worker(progress):
        # A step is reported again if the next one is slow.
        if progress.stage != "seeding" and progress.step == 2 and not killed_addresses:
            cache_sizes = client.run(cache.get_used_bytes)
            address = max(cache_sizes, key=cache_sizes.get)
            assert cache_sizes[address] > 0
            os.kill(client.run(os.getpid)[address], getattr(signal, "SIGKILL", signal.SIGTERM))
            killed_addresses.append(address)

    return kill_worker, killed_addresses


def wait_for_replacement(client, killed_addresses):
    client.wait_for_workers(2)
    assert len(killed_addresses) == 1
    assert killed_addresses[0] not in client.nthreads()


@pytest.mark.usefixtures("route")
def test_killed_worker_does_not_change_the_result(client):
    kill_worker, killed_addresses = create_worker_killer(client)
    model, _ = assert_same_fit(da.from_array(X, chunks=250), callback=kill_worker, tol=0)
    wait_for_replacement(client, killed_addresses)
    assert model.n_iter_ > 3


def test_worker_killed_between_batches_does_not_change_the_result(client):
    data = da.from_array(X, chunks=500)
    kill_worker, killed_addresses = create_worker_killer(client)
    model = KMeans(8, effort="fast", max_iter=3, random_state=0, callback=kill_worker).fit(data)
    wait_for_replacement(client, killed_addresses)
    with dask.config.set(scheduler="synchronous"):
        expected = KMeans(8, effort="fast", max_iter=3, random_state=0).fit(data)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-10)
    assert_array_equal(model.cluster_sizes_, expected.cluster_sizes_)


@pytest.mark.parametrize("settings", [{"scheduler": "threads"}, {}], ids=["threads", "cluster"])
@pytest.mark.parametrize("error", [None, ZeroDivisionError, KeyboardInterrupt])
def test_cache_stays_within_its_budget_and_is_released(client, settings, error):
    peak_sizes = []

    def record_sizes(progress):
        peak_sizes.append(max(get_cache_sizes(client)))
        if error and progress.step == 2:
            raise error

    model = KMeans(8, init=X[:8], max_iter=3, tol=0, callback=record_sizes)
    expectation = pytest.raises(error) if error else nullcontext()
    with dask.config.set(settings | {"nucleate.cache-size": "60kB"}), expectation:
        model.fit(da.from_array(X, chunks=250))
    assert 0 < max(peak_sizes) <= 60_000
    assert get_cache_sizes(client) == [0, 0, 0]


@pytest.mark.skipif(sys.platform == "win32", reason="os.kill cannot send SIGINT")
def test_cache_is_released_after_sigint_during_a_request(client, monkeypatch, request):
    # A background job inherits an ignored SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    client_pid = os.getpid()

    def interrupt_client():
        os.kill(client_pid, signal.SIGINT)

    def send_interrupting_request(self, request, indices):
        if max(get_cache_sizes(client)) > 0:
            client.run(interrupt_client, workers=[min(client.nthreads())])
        return broadcast_request(self, request, indices)

    broadcast_request = transport.Transport._broadcast_request
    monkeypatch.setattr(transport.Transport, "_broadcast_request", send_interrupting_request)
    with pytest.raises(KeyboardInterrupt):
        KMeans(8, init=X[:8], tol=0).fit(da.from_array(X, chunks=500))
    assert get_cache_sizes(client) == [0, 0, 0]


def test_cache_rejects_late_tasks_and_drops_idle_fits(monkeypatch):
    monkeypatch.setattr(cache, "_IDLE_TIMEOUT_SECONDS", 0.05)
    call = nucleate._input.build_call(nucleate._input.read_data(X))
    cache.release_fit("ended")
    assert cache.get_or_add_entry(cache.CacheScope("ended", 10**9), 0, call, None) is None
    assert cache.get_or_add_entry(cache.CacheScope("abandoned", 10**9), 0, call, None)
    fit_cache = cache._fits.get("abandoned")
    assert fit_cache is None or fit_cache.dropped.wait(timeout=10)
    assert cache.get_used_bytes() == 0


@pytest.mark.parametrize("value", ["large", -1, [1]])
def test_invalid_cache_size_is_rejected(value):
    with dask.config.set({"nucleate.cache-size": value}), pytest.raises(ValueError, match="cache-size"):
        KMeans(2).fit(da.from_array(X))


def test_cached_chunks_need_no_tasks(client, monkeypatch):
    task_counts = []

    def count_tasks(self, tasks, keys):
        task_counts.append(len(tasks))
        return run_tasks(self, tasks, keys)

    run_tasks = transport.Transport._run_tasks
    monkeypatch.setattr(transport.Transport, "_run_tasks", count_tasks)
    model, _ = assert_same_fit(da.from_array(X, chunks=500), tol=0)
    assert model.n_iter_ > 3
    assert len(task_counts) == 2  # The summary, and the request that fills the cache.


@pytest.mark.parametrize("options", [{}, {"n_nearest": 3}, {"n_probe": 2}, {"metric": "cosine"}], ids=str)
def test_assign_is_lazy(options):
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=3)
    for data in (da.from_array(X, chunks=((700, 0, 1300), (2, 4))), frame):
        results = nucleate.assign(data, X[:30], **options)
        assert all(isinstance(result, da.Array) for result in results)
        expected_results = nucleate.assign(X, X[:30], **options)
        for lazy, result, expected in zip(results, dask.compute(*results), expected_results, strict=True):
            assert lazy.dtype == result.dtype == expected.dtype
            assert_allclose(result, expected, atol=1e-12)


def test_assign_reports_invalid_arguments_immediately():
    data = da.from_array(X, chunks=700)
    with pytest.raises(ValueError, match="6 features"):
        nucleate.assign(data, X[:3, :2])
    with pytest.raises(ValueError, match="n_nearest"):
        nucleate.assign(data, X[:3], n_nearest=4)
    with pytest.raises(TypeError, match="size_max"):
        nucleate.assign(data, X[:3], size_max=1000)


def test_nan_error_reports_the_global_row_index():
    invalid = X.copy()
    invalid[1234, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 1234, column 3"):
        KMeans(8).fit(da.from_array(invalid, chunks=500))


def test_in_memory_functions_reject_a_dask_collection():
    data = da.from_array(X, chunks=500)
    for call in (
        MiniBatchKMeans().fit,
        MiniBatchKMeans().partial_fit,
        BisectingKMeans().fit,
        BisectingKMeans().fit(X).predict,
        lambda data: KMeans().fit(X, sample_weight=data[:, 0]),
        lambda data: nucleate.kmeans_plusplus(data, 2),
        lambda data: nucleate.choose_k(data, [2, 3]),
        lambda data: nucleate.metrics.silhouette_score(data, np.arange(2000) % 2),
    ):
        with pytest.raises(TypeError, match="Dask collection"):
            call(data)


on_threads_and_cluster = pytest.mark.parametrize(
    "settings", [{"scheduler": "threads", "dataframe.shuffle.method": "disk"}, {}], ids=["threads", "cluster"]
)


def generate_weighted_frame(rows=4000):
    rng = np.random.default_rng(0)
    is_heavy = rng.random(rows) < 0.2
    return pd.DataFrame({"a": is_heavy * 1.0, "b": rng.random(rows), "w": 1 + 15.0 * is_heavy}).assign(
        g=rng.integers(50, size=rows)
    )


@on_threads_and_cluster
@pytest.mark.parametrize("step", ["set_index", "merge", "shuffle"])
def test_weights_stay_aligned_through_a_shuffle(settings, step):
    frame = generate_weighted_frame()
    mean = np.average(frame[["a", "b"]], weights=frame.w, axis=0)
    with dask.config.set(settings):
        dask_frame = dd.from_pandas(frame, npartitions=8)
        groups = dd.from_pandas(pd.DataFrame({"g": range(50), "other": 0}), npartitions=4)
        dask_frame = (
            dask_frame.merge(groups, on="g", broadcast=False)
            if step == "merge"
            else getattr(dask_frame, step)("g")
        )
        model = KMeans(1, init="first").fit(dask_frame[["a", "b"]], sample_weight=dask_frame.w)
        score = model.score(dask_frame[["a", "b"]], sample_weight=dask_frame.w)
    assert_allclose(model.cluster_centers_, [mean])
    assert score == pytest.approx(model.score(frame[["a", "b"]], sample_weight=frame.w))


@on_threads_and_cluster
def test_separately_shuffled_arrays_are_rejected_unless_persisted(settings):
    frame = generate_weighted_frame()
    with dask.config.set(settings):
        dask_frame = dd.from_pandas(frame, npartitions=8).set_index("g")
        with pytest.raises(ValueError, match="shuffled separately"):
            KMeans(1).fit(dask_frame[["a"]].values, sample_weight=dask_frame.w.values)
        dask_frame = dask_frame.persist()
        model = KMeans(1, init="first").fit(dask_frame[["a"]], sample_weight=dask_frame.w.values)
    assert model.cluster_centers_.item() == pytest.approx(np.average(frame.a, weights=frame.w))


def test_rows_that_change_between_passes_are_an_error():
    lengths = iter(range(10, 1000))  # Dask pickles it, which itertools.count does not allow
    dask_frame = dd.from_pandas(generate_weighted_frame(), npartitions=2)
    dask_frame = dask_frame.map_partitions(lambda part: part[: next(lengths)], meta=dask_frame._meta)
    with dask.config.set(scheduler="synchronous"), pytest.raises(ValueError, match="rows, and now has"):
        KMeans(2).fit(dask_frame)


def test_nullable_frames_and_their_missing_values():
    frame = pd.DataFrame(X, columns=list("abcdef")).astype("Float64")
    assert_same_fit(dd.from_pandas(frame, npartitions=3), frame)
    frame.loc[5, "c"] = pd.NA
    with pytest.raises(ValueError, match=r"NaN at row 5, column 2.*'c'"):
        KMeans(2).fit(dd.from_pandas(frame, npartitions=3))


def test_centers_with_different_column_names_are_rejected():
    frame = generate_weighted_frame()
    with pytest.raises(ValueError, match="same order"):
        KMeans(2, init=frame[["b", "a"]][:2]).fit(dd.from_pandas(frame[["a", "b"]], npartitions=2))


@pytest.mark.parametrize("is_frame", [False, True])
def test_pandas_output_stays_lazy(is_frame):
    local = pd.DataFrame(X, index=np.arange(2000) * 2, columns=list("abcdef")) if is_frame else X
    data = dd.from_pandas(local, npartitions=3) if is_frame else da.from_array(X, chunks=700)
    model = KMeans(3, init=X[:3], max_iter=2).set_output(transform="pandas")
    for distances in (model.fit_transform(data), model.transform(data)):
        assert isinstance(distances, dd.DataFrame)
        pd.testing.assert_frame_equal(distances.compute(), model.transform(local))


def test_scheduler_can_be_a_bound_method():
    class Scheduler:
        def get(self, graph, keys, **options):
            return dask.get(graph, keys, **options)

    with dask.config.set(scheduler=Scheduler().get):
        assert_same_fit(da.from_array(X, chunks=700), max_iter=2)


@on_threads_and_cluster
def test_frame_from_delayed_without_meta_verification(settings):
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(weight=WEIGHTS)
    partitions = [dask.delayed(lambda start: frame[start : start + 1000])(start) for start in (0, 1000)]
    with dask.config.set(settings):
        dask_frame = dd.from_delayed(partitions, meta=frame[:0], verify_meta=False)
        assert_same_fit(dask_frame, frame, max_iter=2)
        assert_same_fit(dask_frame, frame, dask_frame.weight, WEIGHTS, max_iter=2)


@pytest.mark.parametrize("dtype", [object, pd.ArrowDtype(pa.list_(pa.float64()))], ids=["objects", "arrow"])
@pytest.mark.parametrize("as_frame", [False, True])
def test_series_of_vectors(dtype, as_frame):
    frame = pd.DataFrame({"vector": pd.Series(list(X), dtype=dtype), "weight": WEIGHTS, "row": range(2000)})
    with dask.config.set({"dataframe.convert-string": False, "scheduler": "synchronous"}):
        dask_frame = dd.from_pandas(frame, npartitions=4)
        dask_frame = dask_frame[dask_frame.row >= 700]  # The first partition becomes empty.
        vectors = dask_frame[["vector"] if as_frame else "vector"]
        model, expected = assert_same_fit(vectors, X[700:], dask_frame.weight, WEIGHTS[700:], max_iter=2)
        assert model.n_features_in_ == 6 and not hasattr(model, "feature_names_in_")
        distances = model.set_output(transform="pandas").transform(vectors).compute()
    assert_allclose(distances, expected.transform(X[700:]))


def test_parquet_vector_column(tmp_path):
    pd.DataFrame({"vector": list(X)}).to_parquet(tmp_path / "rows.parquet", row_group_size=700)
    vectors = dd.read_parquet(tmp_path / "rows.parquet", split_row_groups=True).vector
    model, expected = assert_same_fit(vectors, max_iter=2)
    assert_array_equal(nucleate.assign(vectors, model.cluster_centers_)[0].compute(), expected.labels_)


def test_vectors_that_dask_converted_to_text_are_rejected():
    frame = dd.from_pandas(pd.DataFrame({"vector": list(X[:20])}), npartitions=2)
    for data in (frame, frame.vector):
        with pytest.raises(ValueError, match="convert-string"):
            KMeans(2).fit(data)


def test_series_of_scalars_is_rejected():
    with pytest.raises(ValueError, match="series of scalars"):
        KMeans(2).fit(dd.from_pandas(pd.Series(WEIGHTS), npartitions=2))


def test_xarray_backed_by_dask_stays_lazy():
    array = xr.DataArray(da.from_array(X, chunks=700))
    model, _ = assert_same_fit(array, X, xr.DataArray(WEIGHTS), WEIGHTS, max_iter=2)
    assert isinstance(model.transform(array), da.Array)


@pytest.mark.parametrize(
    "weights",
    [np.ma.masked_equal(WEIGHTS, 3), da.ma.masked_equal(da.from_array(WEIGHTS), 3)],
    ids=["numpy", "dask"],
)
def test_masked_weights_are_rejected(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        KMeans(2).fit(da.from_array(X, chunks=700), sample_weight=weights)


def test_weights_and_frames_under_array_query_planning():
    code = """
import dask
dask.config.set({"array.query-planning": True})
import dask.array as da, dask.dataframe as dd, numpy as np, pandas as pd, nucleate
X = np.random.default_rng(0).random((200, 3))
array, frame = da.from_array(X, chunks=70), dd.from_pandas(pd.DataFrame(X), npartitions=3)
expected = nucleate.KMeans(2, init=X[:2], max_iter=2).fit(X, sample_weight=X[:, 0])
for data, weights in ((array, X[:, 0]), (array, array[:, 0]), (frame, frame[0])):
    model = nucleate.KMeans(2, init=X[:2], max_iter=2).fit(data, sample_weight=weights)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_array_equal(model.predict(data).compute(), expected.labels_)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
