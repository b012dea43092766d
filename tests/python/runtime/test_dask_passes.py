"""The passes of a Dask fit on local schedulers: their count, their messages and the quality of batches."""

from collections import Counter
from uuid import uuid4

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nucleate import KMeans
from nucleate._dask import cache, transport
from oracle import make_blobs

WIDE = make_blobs(6000, 40, k=32, spread=1)


@pytest.mark.parametrize("effort", ["auto", "fast", "plain"])
def test_losing_the_cache_in_any_stage_does_not_change_the_result(effort, monkeypatch):
    def fit(cache_size):
        with dask.config.set({"scheduler": "synchronous", "nucleate.cache-size": cache_size}):
            return KMeans(32, effort=effort, random_state=0).fit(da.from_array(WIDE, chunks=2000))

    def drop_random_entry(self, request):
        if fit_cache := cache._fits.get(self.fit_id):
            fit_cache.entries.pop(rng.integers(3), None)
        return send_request(self, request)

    rng = np.random.default_rng(0)
    expected = fit(0)
    models = [fit("1GB"), fit("1MB")]
    send_request = transport.Transport.send_request
    monkeypatch.setattr(transport.Transport, "send_request", drop_random_entry)
    for model in [*models, fit("1GB")]:
        assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-10)
        assert_array_equal(model.cluster_sizes_, expected.cluster_sizes_)


def fit_and_count_computations(data, chunk_count, cache_size, **params):
    """Returns the model, and the largest number of times that one chunk was computed."""
    counts = Counter()

    def count_chunk(chunk, block_id):
        counts[block_id] += 1
        return chunk

    chunks = da.from_array(data, chunks=(len(data) // chunk_count, -1))
    chunks = chunks.map_blocks(count_chunk, meta=data[:0], name=f"counted-{uuid4().hex}")
    with dask.config.set({"scheduler": "synchronous", "nucleate.cache-size": cache_size}):
        model = KMeans(32, random_state=0, **params).fit(chunks)
    return model, max(counts.values())


@pytest.mark.parametrize(
    "params", [{}, {"effort": "fast"}, {"effort": "thorough"}, {"init": "random", "n_init": 4}], ids=str
)
def test_n_passes_bounds_the_computations_of_a_chunk(params):
    model, count = fit_and_count_computations(WIDE, 3, 0, max_iter=4, **params)
    assert count == model.n_passes_
    assert fit_and_count_computations(WIDE, 3, None, max_iter=4, **params)[1] == 2


@pytest.mark.parametrize("chunk_count", [3, 40])
def test_fast_effort_on_sorted_rows(chunk_count):
    data = WIDE[np.argsort(KMeans(32, random_state=0).fit_predict(WIDE), kind="stable")]
    model, count = fit_and_count_computations(data, chunk_count, 0, effort="fast")
    assert model.inertia_ < 1.02 * KMeans(32, effort="fast", random_state=0).fit(data).inertia_
    assert count <= 80


def test_batches_are_whole_chunks_only_if_the_chunks_are_similar():
    data = make_blobs(32_000, 3, k=32, spread=20)
    data = np.random.default_rng(0).permutation(data)
    model, count = fit_and_count_computations(data, 32, 0, effort="fast", max_iter=2)
    assert count == model.n_passes_ <= 8
    sorted_data = data[np.argsort(model.predict(data), kind="stable")]
    model, count = fit_and_count_computations(sorted_data, 32, 0, effort="fast", max_iter=2)
    assert count == model.n_passes_ >= 16


@pytest.mark.parametrize("effort", ["auto", "fast", "plain", "thorough"])
@pytest.mark.parametrize("scheduler", ["synchronous", "threads"])
def test_n_passes_bounds_the_computations_of_a_weighted_frame(scheduler, effort):
    first_rows = []

    def record_partition(partition):
        first_rows.append(partition.index[0])
        return partition

    frame = pd.DataFrame(WIDE[:600, :3], columns=list("abc")).assign(weight=np.arange(600) % 3.0)
    with dask.config.set({"scheduler": scheduler, "nucleate.cache-size": 0}):
        data = dd.from_pandas(frame, npartitions=2).map_partitions(record_partition, meta=frame[:0])
        model = KMeans(4, effort=effort, max_iter=3, random_state=0)
        model.fit(data[list("abc")], sample_weight=data.weight)
    assert 0 < max(Counter(first_rows).values()) <= model.n_passes_ + 2


def fit_fast(data, k, **params):
    with dask.config.set(scheduler="synchronous"):
        chunks = da.from_array(data, chunks=(len(data) // 2, -1))
        return KMeans(k, effort="fast", **{"random_state": 0} | params).fit(chunks)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e10), (1e-100, 0), (1e100, 1e105)])
def test_batches_are_precise_at_any_scale_and_offset(scale, offset):
    # The only pass has one batch, so the centers must be the means of the initial clusters.
    data = make_blobs(200, 5, k=4, spread=50)
    data[0] += 1000  # Its half-cluster has one row.
    init = KMeans(5, random_state=0).fit(data).cluster_centers_
    model = fit_fast(data * scale + offset, 5, init=(init + 0.5) * scale + offset, max_iter=1)
    assert_allclose((model.cluster_centers_ - offset) / scale, init, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("dtype", "request_bytes"), [("f4", 8), ("f8", 12)])
def test_batch_messages_are_float32(dtype, request_bytes, monkeypatch):
    sizes = []

    def record_sizes(self, request):
        responses = send_request(self, request)
        sizes.append((len(request), len(responses[0])))
        return responses

    send_request = transport.Transport.send_request
    monkeypatch.setattr(transport.Transport, "send_request", record_sizes)
    data = make_blobs(1200, 128, k=100, spread=1).astype(dtype)
    fit_fast(data, 100, init=data[:100], max_iter=2)
    assert_allclose(np.median(sizes, axis=0) / data[:100].size, [request_bytes, 8], rtol=0.3)


def test_cache_aligns_rows():
    rows = np.ndarray(WIDE.shape, WIDE.dtype, bytearray(WIDE.nbytes + 1), offset=1)
    rows[:] = WIDE
    alignments = []

    def record_alignment(_):
        entries = [entry for fit in cache._fits.values() for entry in fit.entries.values()]
        alignments.extend(entry.call.rows.flags.aligned for entry in entries)

    chunks = da.from_delayed(dask.delayed(lambda: rows)(), rows.shape, rows.dtype)
    with dask.config.set(scheduler="synchronous"):
        model = KMeans(8, init=WIDE[:8], max_iter=2, callback=record_alignment).fit(chunks)
    assert set(alignments) == {True}
    expected = KMeans(8, init=WIDE[:8], max_iter=2).fit(WIDE)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-10)
