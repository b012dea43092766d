"""Columns of vectors in Arrow, Polars and pandas, and bfloat16 arrays and tensors."""

import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import nucleate
from nucleate import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans, _input, metrics

BFLOAT16 = ml_dtypes.bfloat16


def generate_vectors(n_rows=600, n_features=20, dtype="f4"):
    rng = np.random.default_rng(0)
    return (
        rng.normal(size=(n_rows, n_features))
        + 3 * rng.normal(size=(6, n_features))[rng.integers(6, size=n_rows)]
    ).astype(dtype)


def to_fixed_size_list(X):
    return pa.FixedSizeListArray.from_arrays(pa.array(X.ravel()), X.shape[1])


def to_list_array(X, kind=pa.ListArray):
    return kind.from_arrays(np.arange(len(X) + 1) * X.shape[1], pa.array(X.ravel()))


def to_chunked_array(column):
    return pa.chunked_array([column[:0], column[:1], column[1:70], column[70:70], column[70:]])


def to_slice(create_column, X):
    """Returns a slice of a longer column, whose other rows are NaN and must not be read."""
    margin = np.full((3, X.shape[1]), np.nan, X.dtype)
    return create_column(np.vstack([margin, X, margin]))[3:-3]


def to_polars(column):
    return pl.from_arrow(column, rechunk=False)


def to_pandas(column):
    return pd.Series(pd.arrays.ArrowExtensionArray(column))


ZERO_COPY_CONTAINERS = {
    "fixed": to_fixed_size_list,
    "list": to_list_array,
    "large list": lambda X: to_list_array(X, pa.LargeListArray),
    "fixed, sliced": lambda X: to_slice(to_fixed_size_list, X),
    "list, sliced": lambda X: to_slice(to_list_array, X),
    "fixed, chunked": lambda X: to_chunked_array(to_fixed_size_list(X)),
    "list, chunked": lambda X: to_chunked_array(to_list_array(X)),
    "tensor array": lambda X: to_chunked_array(pa.FixedShapeTensorArray.from_numpy_ndarray(X)),
    "table": lambda X: pa.table({"vector": to_chunked_array(to_fixed_size_list(X))}),
    "record batch": lambda X: pa.record_batch([to_fixed_size_list(X)], ["vector"]),
    "polars array": pl.Series,
    "polars array, sliced": lambda X: to_slice(pl.Series, X),
    "polars array, chunked": lambda X: pl.Series(X[:70]).append(pl.Series(X[70:])),
    "polars list": lambda X: to_polars(to_list_array(X)),
    "polars list, sliced": lambda X: to_slice(lambda X: to_polars(to_list_array(X)), X),
    "polars list, chunked": lambda X: to_polars(to_chunked_array(to_list_array(X))),
    "polars frame": lambda X: pl.DataFrame({"vector": X}),
    "pandas arrow": lambda X: to_pandas(to_chunked_array(to_list_array(X))),
    "pandas arrow frame": lambda X: to_pandas(to_fixed_size_list(X)).to_frame("vector"),
}
CONTAINERS = ZERO_COPY_CONTAINERS | {
    "pandas arrays": lambda X: pd.Series(list(X), index=np.arange(len(X))[::-1]),
    "pandas frame": lambda X: pd.DataFrame({"vector": list(X)}),
    "objects": lambda X: pd.Series(list(X)).to_numpy(),
}
pytestmark = pytest.mark.filterwarnings("error")


def assert_same_model(model, expected):
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
    assert_array_equal(model.labels_, expected.labels_)
    assert model.n_features_in_ == expected.n_features_in_
    assert not hasattr(model, "feature_names_in_")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("name", CONTAINERS)
def test_vector_column_gives_the_same_fit_as_its_matrix(name, dtype):
    X = generate_vectors(dtype=dtype)
    column = CONTAINERS[name](X)
    model, expected = (KMeans(6, random_state=0).fit(x) for x in (column, X))
    assert_same_model(model, expected)
    assert_array_equal(expected.predict(column), expected.labels_)
    assert_array_equal(model.transform(column), model.transform(X), strict=True)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8", "?"])
def test_quantized_vectors(dtype):
    X = (generate_vectors() > 0).astype(dtype)
    for column in (to_chunked_array(to_fixed_size_list(X)), pl.Series(X), pd.Series(X.tolist())):
        assert_same_model(KMeans(6, random_state=0).fit(column), KMeans(6, random_state=0).fit(X))


def test_element_dtypes_that_numpy_lacks():
    for element_dtype in (pl.Int128, pl.Decimal(9, 2)):
        assert nucleate.k_means(pl.Series([[0, 0], [0, 1]], dtype=pl.List(element_dtype)), 1)[2] == 0.5


def select_first_rows(X, k, random_state):
    assert type(X) is np.ndarray
    return X[:k]


def create_fit_call(estimator, **parameters):
    return lambda X, _: estimator(6, random_state=0, **parameters).fit(X).cluster_centers_


CALLS = {
    "fast": create_fit_call(KMeans, effort="fast"),
    "cosine": create_fit_call(KMeans, metric="cosine"),
    "callable init": create_fit_call(KMeans, init=select_first_rows, n_init=1),
    "minibatch": create_fit_call(MiniBatchKMeans, batch_size=100),
    "bisecting": create_fit_call(BisectingKMeans),
    "bisecting, callable init": create_fit_call(BisectingKMeans, init=select_first_rows),
    "balanced": create_fit_call(BalancedKMeans),
    "partial_fit": lambda X, _: MiniBatchKMeans(6, random_state=0).partial_fit(X).partial_fit(X).labels_,
    "k_means": lambda X, _: nucleate.k_means(X, 6, random_state=0)[0],
    "kmeans_plusplus": lambda X, _: nucleate.kmeans_plusplus(X, 6, random_state=0)[0],
    "assign, as rows and as centers": lambda X, _: nucleate.assign(X, X)[0],
    "n_nearest": lambda X, _: nucleate.assign(X, generate_vectors(40), n_nearest=3)[0],
    "n_probe": lambda X, _: nucleate.assign(X, generate_vectors(40), n_probe=2)[0],
    "k_means_batch": lambda X, _: nucleate.k_means_batch([X, X], 6, random_state=0)[0],
    "quantizer": lambda X, _: nucleate.ProductQuantizer(5, 16, max_samples=300, random_state=0).fit_transform(
        X
    ),
    "from_centers": lambda X, _: KMeans.from_centers(X).cluster_centers_,
    "choose_k": lambda X, _: nucleate.choose_k(X, range(2, 9), random_state=0).best_k,
    "silhouette": lambda X, labels: metrics.silhouette_score(X, labels, sample_size=200, random_state=0),
    "davies_bouldin": metrics.davies_bouldin_score,
    "describe": lambda X, labels: str(nucleate.describe(X, labels)),
}


@pytest.fixture
def tensor(monkeypatch):
    """Returns a constructor of bfloat16 tensors: PyTorch's if it is installed, and otherwise a mock."""
    try:
        import torch
    except ImportError:
        pass
    else:
        return lambda X: torch.from_numpy(X.view("i2")).view(torch.bfloat16).requires_grad_()

    class Tensor:
        def __init__(self, array):
            self.array, self.dtype = array, array.dtype

        def detach(self):
            return self

        def contiguous(self):
            return Tensor(np.ascontiguousarray(self.array))

        def view(self, dtype):
            return Tensor(self.array.view(dtype))

        def numpy(self):
            assert self.dtype != BFLOAT16
            return self.array

    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, bfloat16=BFLOAT16, int16="i2"))
    return Tensor


@pytest.mark.parametrize("form", ["table", "polars frame", "pandas frame", "bfloat16", "tensor"])
@pytest.mark.parametrize("call", CALLS)
def test_every_function_accepts_vector_containers(call, form, tensor):
    # Multiples of 0.25, which float16 and bfloat16 both represent exactly.
    X = np.round(4 * generate_vectors()) / 4
    if form in CONTAINERS:
        stored = CONTAINERS[form](X)
    else:
        X, stored = X.astype("f2"), X.astype(BFLOAT16)
        stored = tensor(stored) if form == "tensor" else stored
    labels = np.arange(len(X)) % 3
    assert_array_equal(CALLS[call](stored, labels), CALLS[call](X, labels))


def test_plots_accept_vector_containers():
    from matplotlib.figure import Figure

    from nucleate import plot

    X = np.round(generate_vectors())
    model = KMeans(6, random_state=0).fit(X)

    def get_plotted_points(x):
        ax = plot.clusters(x, model.labels_, model.cluster_centers_, ax=Figure().subplots())
        return ax.collections[0].get_offsets()

    for stored in (CONTAINERS["table"](X), X.astype(BFLOAT16)):
        assert_array_equal(get_plotted_points(stored), get_plotted_points(X))


@pytest.mark.parametrize("name", ZERO_COPY_CONTAINERS)
def test_vector_column_is_not_copied(name):
    column = ZERO_COPY_CONTAINERS[name](generate_vectors())
    first, second = (_input.read_data(column).matrix for _ in range(2))
    # Two live copies would not share memory.
    for part, second_part in zip(*(getattr(x, "parts", [x]) for x in (first, second)), strict=True):
        assert np.shares_memory(part, second_part)


def test_fit_does_not_copy_the_input(tensor):
    X = generate_vectors(5000, 256)
    for stored in (to_chunked_array(to_fixed_size_list(X)), X.astype(BFLOAT16), tensor(X.astype(BFLOAT16))):
        KMeans(2, max_iter=1).fit(stored)  # so that imports are not counted
        tracemalloc.start()
        KMeans(2, max_iter=1).fit(stored).predict(stored)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < X.nbytes / 10


def test_every_bfloat16_is_read_exactly():
    values = np.arange(2**16, dtype="u2").view(BFLOAT16)
    X = values[np.isfinite(values.astype("f4"))].reshape(-1, 1)
    assert_array_equal(nucleate.assign(X, [[0.0]])[1], X.astype("f8").ravel() ** 2)


def test_bfloat16_in_any_layout_and_argument():
    X = generate_vectors(dtype=BFLOAT16)
    expected = KMeans(6, init=X[:6].astype("f8"), tol=0).fit(X.astype("f8"), sample_weight=np.full(600, 2))
    for stored in (X, np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2], list(X), pd.Series(list(X))):
        model = KMeans(6, init=X[:6], tol=0).fit(stored, sample_weight=np.full(600, 2, BFLOAT16))
        np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, 1e-12)
        assert model.cluster_centers_.dtype == expected.cluster_centers_.dtype
    assert_array_equal(model.predict(X[:1]), expected.labels_[:1])
    with pytest.raises(ValueError, match="2D array"):
        model.predict(X[0])
    with pytest.raises((TypeError, ValueError)):
        model.predict(X[:1].view("V2"))
    X[17, 3] = np.nan
    with pytest.raises(ValueError, match="row 17, column 3"):
        KMeans(6).fit(X)


def create_arrow_column(rows, *size):
    return to_chunked_array(pa.array(rows, pa.list_(pa.float32(), *size)))


VARIABLE_LENGTH = {
    "arrow": create_arrow_column,
    "polars": lambda rows: to_polars(create_arrow_column(rows)),
    "pandas arrow": lambda rows: to_pandas(create_arrow_column(rows)),
    "pandas objects": lambda rows: pd.DataFrame({"vector": rows}),
}
FIXED_LENGTH = {
    "arrow fixed": lambda rows: create_arrow_column(rows, 2),
    "polars array": lambda rows: to_polars(create_arrow_column(rows)).cast(pl.Array(pl.Float32, 2)),
}


def create_rows_with(row, vector):
    return [vector if index == row else [float(index), 1.0] for index in range(100)]


@pytest.mark.parametrize("row", [0, 5, 99])
@pytest.mark.parametrize("name", VARIABLE_LENGTH | FIXED_LENGTH)
def test_error_names_the_null_row(name, row):
    create_column = (VARIABLE_LENGTH | FIXED_LENGTH)[name]
    with pytest.raises(ValueError, match=f"no vector in row {row}\\."):
        KMeans(2).fit(create_column(create_rows_with(row, None)))
    with pytest.raises(ValueError, match=f"null in row {row}, at position 1"):
        KMeans(2).fit(create_column(create_rows_with(row, [1.0, None])))
    with pytest.raises(ValueError, match=f"row {row}, column 1"):
        KMeans(2).fit(create_column(create_rows_with(row, [1.0, np.nan])))


@pytest.mark.parametrize("name", VARIABLE_LENGTH)
def test_error_names_the_ragged_row(name):
    # The two wrong lengths add up to the expected element count.
    rows = create_rows_with(80, [1.0, 2.0, 3.0])
    rows[90] = [1.0]
    with pytest.raises(ValueError, match="row 80 has 3 values, but row 0 has 2"):
        KMeans(2).fit(VARIABLE_LENGTH[name](rows))
    with pytest.raises(ValueError, match="empty vector in row 70"):
        KMeans(2).fit(VARIABLE_LENGTH[name](create_rows_with(70, [])))


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (to_fixed_size_list(generate_vectors())[:0], "no rows"),
        (pa.array([["a", "b"]] * 3), "not numbers"),
        (pa.array([[[1.0, 2.0]]] * 3), "not numbers"),
        (pl.Series(np.ones((3, 2, 2))), "one vector"),
        (pd.Series([np.ones((2, 2))] * 3), "row 0 is an array"),
        (pd.DataFrame({"id": range(3), "vector": [np.ones(2)] * 3}), "'vector' holds vectors"),
        (pl.DataFrame({"id": range(3), "vector": np.ones((3, 2))}), "'vector' holds vectors"),
        (pa.table({"id": range(3), "vector": to_fixed_size_list(np.ones((3, 2)))}), "'vector' holds vectors"),
    ],
)
def test_invalid_vector_columns_are_rejected(X, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        KMeans(2).fit(X)


def test_vector_length_is_checked_against_n_features_in():
    model = KMeans(2).fit(CONTAINERS["table"](generate_vectors()))
    with pytest.raises(ValueError, match="X has 19 features"):
        model.predict(CONTAINERS["table"](generate_vectors(n_features=19)))


def test_dask_bfloat16_array_and_vector_frame():
    da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
    X = generate_vectors(dtype=BFLOAT16)
    model, expected = (KMeans(6, init=X[:6], tol=0).fit(x) for x in (da.from_array(X, (100, -1)), X))
    assert_array_equal(model.labels_.compute(), expected.labels_)
    X = generate_vectors()
    frame = dd.from_pandas(CONTAINERS["pandas arrow frame"](X), 2)
    model, expected = (KMeans(6, init=X[:6], tol=0).fit(x) for x in (frame, X))
    assert_array_equal(model.labels_.compute(), expected.labels_)


@pytest.mark.slow
def test_optional_libraries_are_not_required():
    program = """
import sys
class BlockingFinder:
    def find_spec(self, name, *_):
        if name in ("pandas", "polars", "pyarrow", "ml_dtypes", "torch"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, BlockingFinder())
import numpy as np, nucleate
assert nucleate.k_means(np.fromiter([[0, 0], [0, 1]], object), 1)[2] == 0.5
"""
    subprocess.run([sys.executable, "-c", program], check=True)
