"""`Shards` equals the concatenation of its sources, and reports invalid shards by name and row."""

import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import dataset, feather, parquet
from scipy import sparse

import nucleate
from interpreter import run_forked
from nucleate import KMeans, Shards, metrics
from nucleate._input import is_memory_mapped, shard_decoding
from oracle import make_blobs

X = make_blobs(700, 6).astype(np.float32)
# Includes empty shards, a single row, and boundaries inside a tile.
PARTS = np.split(X, [0, 1, 130, 130, 401, 700])
LABELS = np.arange(len(X)) % 3


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_table(rows):
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    return pa.table({"id": np.arange(len(rows)), "vector": vectors})


def write_shard(path, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, rows)
    elif path.suffix == ".arrow":
        feather.write_feather(create_table(rows), path)
    else:
        parquet.write_table(create_table(rows), path, row_group_size=7)
    return path


def write_parts(suffix):
    """Writes `PARTS` under names whose natural order differs from their alphabetical order."""
    return [str(write_shard(f"data/part-{4 * index}.{suffix}", part)) for index, part in enumerate(PARTS)]


SOURCES = {
    "arrays": lambda: PARTS,
    "generator": lambda: iter(PARTS),
    "columns": lambda: [create_table(part)["vector"] for part in PARTS],
    "frames": lambda: list(map(pd.DataFrame, PARTS)),
    "npy": lambda: write_parts("npy"),
    "directory": lambda: write_parts("npy") and Path("data"),
    "pattern": lambda: write_parts("parquet") and "data/*.parquet",
    "parquet dataset": lambda: dataset.dataset(write_parts("parquet")),
    "ipc dataset": lambda: dataset.dataset(write_parts("arrow"), format="ipc"),
    "mixed": lambda: [*write_parts("parquet")[:3], *PARTS[3:5], *write_parts("npy")[5:]],
}


@pytest.mark.parametrize("kind", SOURCES)
def test_fit_equals_fit_on_concatenation(kind):
    shards = Shards(SOURCES[kind]())
    assert (shards.shape, shards.dtype, len(shards.names)) == (X.shape, X.dtype, len(PARTS))
    assert list(map(len, shards.split(LABELS))) == list(map(len, PARTS))
    assert_array_equal(shards, X)
    assert_array_equal(pickle.loads(pickle.dumps(shards)), X)
    model, expected = (KMeans(5, random_state=0).fit(rows) for rows in (shards, X))
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.labels_, expected.labels_)
    assert model.inertia_ == expected.inertia_


CALLS = {
    "cosine": lambda X: KMeans(4, metric="cosine", random_state=0).fit_transform(X),
    "fast": lambda X: KMeans(4, effort="fast", random_state=0).fit(X, sample_weight=LABELS).score(X),
    "callable init": lambda X: KMeans(2, init=lambda X, k, random_state: X[:k], n_init=1).fit_predict(X),
    "minibatch": lambda X: nucleate.MiniBatchKMeans(4, batch_size=50, random_state=0).fit_predict(X),
    "bisecting": lambda X: nucleate.BisectingKMeans(4, random_state=0).fit(X).predict(X),
    "balanced": lambda X: nucleate.BalancedKMeans(4, effort="plain", random_state=0).fit_predict(X),
    "quantizer": lambda X: nucleate.ProductQuantizer(2, n_clusters=8, random_state=0).fit_transform(X),
    "encoder": lambda X: nucleate.TableEncoder().fit_transform(X),
    "batch": lambda X: nucleate.k_means_batch([X, X], 3, random_state=0)[2],
    "plusplus": lambda X: nucleate.kmeans_plusplus(X, 4, random_state=0)[1],
    "parallel": lambda X: nucleate.kmeans_parallel(X, 4, random_state=0),
    "assign": lambda X: nucleate.assign(X, X[:9], n_nearest=2)[1],
    "choose_k": lambda X: nucleate.choose_k(X, [5, 6], random_state=0).model.labels_,
    "silhouette": lambda X: metrics.silhouette_score(X, LABELS, sample_size=99, random_state=0),
    "davies_bouldin": lambda X: metrics.davies_bouldin_score(X, LABELS),
    "describe": lambda X: nucleate.describe(X, LABELS).means,
}


@pytest.mark.parametrize("name", CALLS)
def test_entry_point_equals_call_on_concatenation(name):
    np.testing.assert_allclose(CALLS[name](Shards(PARTS)), CALLS[name](X), rtol=1e-12)


@pytest.mark.parametrize("dtype", ["f2", "f8", "u1", "i8"])
@pytest.mark.parametrize("suffix", ["npy", "parquet"])
def test_type_is_preserved(dtype, suffix):
    rows = np.abs(X).astype(dtype)
    shards = Shards([write_shard(f"{index}.{suffix}", part) for index, part in enumerate(np.split(rows, 2))])
    assert_array_equal(np.asarray(shards), rows, strict=True)
    assert_array_equal(nucleate.assign(shards, X[:5])[1], nucleate.assign(rows, X[:5])[1])


def test_directory_is_recursive_and_skips_other_files():
    for name in ("day=10/a.npy", "day=9/b.parquet", "_temporary/c.npy", "day=9/.d.npy"):
        write_shard(f"data/{name}", X[:2])
    Path("data/_SUCCESS").touch()
    expected = [str(Path("data/day=9/b.parquet")), str(Path("data/day=10/a.npy"))]
    assert Shards("data").names == Shards("data/**/*.[np]*").names == Shards("data/*").names == expected


def test_dataset_filter_selects_rows():
    files = dataset.dataset(write_shard("a.parquet", X))
    assert_array_equal(Shards(files.filter(dataset.field("id") >= 600)), X[600:])
    assert_array_equal(Shards(dataset.dataset(create_table(X))), X)


def test_column_selects_among_vector_columns():
    table = create_table(X).append_column("other", create_table(-X)["vector"])
    parquet.write_table(table, "a.parquet")
    assert_array_equal(Shards(["a.parquet", table], column="other"), np.vstack([-X, -X]))
    for column in (None, "id", "absent"):
        with pytest.raises(ValueError, match=rf"of a.parquet, \['vector', 'other'\], not {column!r}"):
            Shards("a.parquet", column=column)


def test_indexing_equals_numpy():
    shards = Shards(PARTS)
    for key in (0, -1, slice(None, None, -7), slice(0), [], [699, 0, -3, 0], LABELS == 1, [[1, 2], [500, 3]]):
        assert_array_equal(shards[key], X[key], strict=True)
    for key in (700, [-701], [0.5], [True], (0, 1)):
        with pytest.raises(IndexError):
            shards[key]
    for row, (shard_index, local_row) in enumerate(zip(*shards.locate(np.arange(len(X))), strict=True)):
        assert PARTS[shard_index][local_row, 0] == X[row, 0]


def test_empty_shard_may_have_any_format():
    parquet.write_table(pa.table({}), "b.parquet")
    assert_array_equal(Shards([write_shard("a.npy", np.array([])), "b.parquet", [], X[:0, :2], X]), X)
    with pytest.raises(ValueError, match="at least one row"):
        Shards(["a.npy", "b.parquet"])


@pytest.mark.parametrize("first", ["a.npy", "a.parquet"])
@pytest.mark.parametrize("second", ["b.npy", "b.parquet"])
def test_other_width_or_type_names_both_files(first, second):
    write_shard(first, X)
    with pytest.raises(ValueError, match=f"{second} has 5 values in row 0, but {first} has 6"):
        Shards([first, write_shard(second, X[:, :5])])
    with pytest.raises(ValueError, match=f"{second} holds float64 from row 0, but {first} holds float32"):
        Shards([first, write_shard(second, X.astype(float))])


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("b.npy", 128 + 24 * 10 + 5, "b.npy is truncated at row 10"),
        ("b.npy", 50, "b.npy is truncated"),
        ("b.npy", 0, "b.npy is truncated"),
        ("b.parquet", 5000, "b.parquet cannot be read as Parquet, and may be truncated"),
        ("b.parquet", 0, "b.parquet cannot be read"),
    ],
)
def test_truncated_file_is_named(name, size, message):
    path = write_shard(name, X)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(ValueError, match=message):
        Shards([X, path])


@pytest.mark.parametrize(
    ("vector", "arrow_type", "message"),
    [
        (None, pa.list_(pa.float64()), "has no vector in row 14"),
        (None, pa.list_(pa.float64(), 2), "has no vector in row 14"),
        ([1.0, None], pa.list_(pa.float64(), 2), "has a null in row 14, at position 1"),
        ([1.0], pa.large_list(pa.float64()), "is ragged: row 14 has 1 values, but row 0 has 2"),
    ],
)
@pytest.mark.parametrize("row_group_size", [7, 10])
def test_invalid_vector_names_file_and_row(vector, arrow_type, message, row_group_size):
    vectors = pa.array([[0.0, 1.0]] * 14 + [vector] * 9, arrow_type)
    parquet.write_table(pa.table({"vector": vectors}), "b.parquet", row_group_size=row_group_size)
    with pytest.raises(ValueError, match=f"b.parquet {message}"):
        Shards([np.ones((3, 2)), "b.parquet"])


@pytest.mark.parametrize(
    ("create_sources", "error", "message"),
    [
        (lambda: "absent/*.npy", FileNotFoundError, "No file matches absent"),
        (lambda: ".", FileNotFoundError, "has no .npy"),
        (lambda: 3, TypeError, "not int"),
        (lambda: [X, sparse.csr_array(X)], TypeError, r"sources\[1\] is sparse"),
        (lambda: [X, X[0]], ValueError, r"sources\[1\] must be a 2D array"),
        (lambda: write_shard("a.npy", X[0]), ValueError, "a.npy must hold a 2D array"),
        (lambda: write_shard("a.npy", X.astype(object)), ValueError, "a.npy must hold real numbers"),
        (lambda: [{"a": [1], "b": [2]}, {"b": [1], "a": [2]}], ValueError, "order differs"),
    ],
)
def test_invalid_source_is_rejected(create_sources, error, message):
    with pytest.raises(error, match=message):
        Shards(create_sources())


@pytest.mark.parametrize(
    "sources", ["data", Path("a.npy"), ["a.npy", "b.npy"], PARTS, [X, X], dataset.dataset(create_table(X))]
)
def test_unwrapped_sources_get_message_that_names_shards(sources):
    for function in (KMeans(2).fit, KMeans.from_centers(X[:2]).predict, lambda X: nucleate.assign(X, [[0]])):
        with pytest.raises(ValueError, match=r"nucleate\.Shards\(X\)"):
            function(sources)


def test_large_parquet_is_mapped_and_leaves_no_file(monkeypatch, tmp_path):
    (tmp_path / "spill").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spill"))
    monkeypatch.setattr(shard_decoding, "MAX_IN_MEMORY_BYTES", X.nbytes - 1)
    shards = Shards(write_parts("parquet"))
    assert is_memory_mapped(shards)
    assert_array_equal(shards, X)
    if sys.platform == "linux":
        assert list(Path("spill").iterdir()) == []
        assert str(tmp_path / "spill") in Path("/proc/self/maps").read_text("utf-8")
        del shards
        assert str(tmp_path / "spill") not in Path("/proc/self/maps").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="requires the resource module")
def test_file_count_may_exceed_descriptor_limit():
    code = """
        import resource
        import pyarrow as pa
        from pyarrow import parquet
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        for index in range(100):
            np.save(f"{index}.npy", [[float(index)]])
            parquet.write_table(pa.table({"vector": [[float(index)]]}), f"{index}.parquet")
        print(nucleate.KMeans(1).fit(nucleate.Shards(["*.npy", "*.parquet"])).cluster_centers_.item())
    """
    assert float(run_forked(code)) == 49.5


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
@pytest.mark.parametrize("name", ["fast", "assign", "minibatch", "describe", "davies_bouldin"])
def test_nan_names_file_and_row(suffix, name):
    rows = X[300:].copy()
    rows[17, 2] = np.nan
    shards = Shards([X[:300], X[:0], write_shard(f"b.{suffix}", rows)])
    with pytest.raises(ValueError, match=f"NaN at row 317, column 2. That is row 17 of b.{suffix}"):
        CALLS[name](shards)


def test_memory_order_and_byte_order_may_differ():
    arrays = [np.asfortranarray(X[:200]), X[200:450].astype(">f4"), X[450:]]
    shards = Shards([write_shard(f"{index}.npy", array) for index, array in enumerate(arrays)])
    assert all(map(is_memory_mapped, shards.parts))
    assert_array_equal(CALLS["cosine"](shards), CALLS["cosine"](X))
