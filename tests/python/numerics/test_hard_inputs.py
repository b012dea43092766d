"""Tests small inputs that are known failure modes of k-means implementations."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import nucleate
from nucleate import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans
from oracle import (
    assert_consistent_model,
    assert_same_partition,
    get_sorted_centers,
    make_blobs,
    make_column,
    parametrize_dense_and_sparse,
    parametrize_effort,
    parametrize_estimator,
    parametrize_unconstrained_estimator,
)

# `width=1` uses the exact 1-D solver, so each input is also tested with a second, constant column.
each_width = pytest.mark.parametrize("width", [1, 2])


def pad_columns(X, width):
    return np.pad(X, [(0, 0), (0, width - 1)])


@parametrize_estimator
@each_width
@parametrize_dense_and_sparse
@pytest.mark.parametrize(("offset", "dtype"), [(1.7e9, "f8"), (1e5, "f4")])
def test_large_offset_preserves_partition(Estimator, width, form, offset, dtype):
    X = form(pad_columns(make_column(offset + np.array([0, 1, 10, 11]), dtype), width))
    model = Estimator(2, random_state=0).fit(X)
    assert_same_partition(model.labels_, [0, 0, 1, 1])
    assert_array_equal(model.predict(X), model.labels_)
    assert_allclose(
        np.sort(model.transform(X)[0]), [0.5, 10.5], atol=0.3 if Estimator is MiniBatchKMeans else 0
    )


def test_outlier_does_not_reduce_precision():
    model = KMeans(3, init=make_column([0, 1, 1e6])).fit(make_column([0, 0.1, 1, 1.1, 1e6], "f4"))
    assert_array_equal(model.labels_, [0, 0, 1, 1, 2])
    assert model.inertia_ == pytest.approx(0.01, rel=1e-5)


@parametrize_estimator
@each_width
def test_long_float32_sums_are_exact(Estimator, width):
    # Over 2**20 rows span several accumulation windows. The size-limited fit costs much more per row.
    pair_count = 50_000 if Estimator is BalancedKMeans else 550_000
    X = pad_columns(make_column(np.tile([0.1, 10.3], pair_count), "f4"), width)
    centers = Estimator(2, random_state=0).fit(X).cluster_centers_
    assert_array_equal(np.sort(centers[:, 0]), np.float32([0.1, 10.3]))


@pytest.mark.parametrize("Estimator", [KMeans, BisectingKMeans])
@each_width
@parametrize_dense_and_sparse
def test_inertia_has_no_cancellation_error(Estimator, width, form):
    X = form(pad_columns(make_column([-300.01, -299.99, 299.99, 300.01], "f4"), width))
    model = Estimator(2, random_state=0).fit(X)
    assert model.inertia_ == -model.score(X) == pytest.approx(4.008e-4, rel=1e-4)


@parametrize_estimator
@each_width
@parametrize_dense_and_sparse
@pytest.mark.parametrize(
    ("magnitude", "dtype"), [(1e20, "f4"), (1e-25, "f4"), (1e150, "f8"), (1e-170, "f8"), (1e-300, "f8")]
)
def test_extreme_magnitude_preserves_partition(Estimator, width, form, magnitude, dtype):
    X = form(pad_columns(make_column(np.array([1, 1.1, 5, 5.1]) * magnitude, dtype), width))
    model = Estimator(2, random_state=0).fit(X)
    assert_same_partition(model.labels_, [0, 0, 1, 1])
    assert_array_equal(model.predict(X), model.labels_)
    assert_allclose(np.sort(model.cluster_centers_[:, 0]) / magnitude, [1.05, 5.05], rtol=0.03)
    assert_allclose(np.sort(model.transform(X)[0]) / magnitude, [0.05, 4.05], atol=0.03)


@parametrize_estimator
def test_overflow_raises_value_error(Estimator):
    X = make_column([1, 1.1, 5, 5.1])
    with pytest.raises(ValueError, match="overflow"):
        Estimator(2).fit(X * 1e160)
    with pytest.raises(ValueError, match="overflow"):
        Estimator(2).fit(X).predict(X * 1e160)


@parametrize_dense_and_sparse
def test_empty_cluster_is_relocated(form):
    X = form(make_column([3, 5, 3, 7, 7]))
    model = KMeans(3, init=make_column([9, 5, 10])).fit(X)
    assert_array_equal(get_sorted_centers(model), [3, 5, 7])
    assert model.inertia_ == 0
    assert_consistent_model(model, X)


@parametrize_unconstrained_estimator
@each_width
@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random", "first", "orss"])
@pytest.mark.parametrize("values", [[2, 2, 2, 7, 7], [0.1] * 7 + [0.7] * 11])
def test_too_few_distinct_rows_warns_and_converges(Estimator, width, init, values):
    X = pad_columns(make_column(values), width)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        model = Estimator(3, init=init, random_state=0).fit(X)
    assert model.inertia_ == 0
    assert model.converged_
    assert model.cluster_centers_.shape == (3, width)
    assert_consistent_model(model, X)


def test_zero_weight_row_does_not_move_center():
    model = KMeans(2, init=make_column([2, -50])).fit(make_column([0, 4, 900]), sample_weight=[1, 1, 0])
    assert_array_equal(get_sorted_centers(model), [0, 4])


@parametrize_estimator
@each_width
@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random", "first", "orss"])
def test_zero_weight_row_is_never_a_center(Estimator, width, init):
    X = pad_columns(make_column([900, 0, -700, 4]), width)
    for seed in range(5):
        model = Estimator(2, init=init, random_state=seed).fit(X, sample_weight=[0, 1, 0, 1])
        assert_array_equal(np.sort(model.cluster_centers_[:, 0]), [0, 4])


@pytest.mark.parametrize("Estimator", [KMeans, BisectingKMeans])
def test_inertia_scales_with_weights(Estimator):
    assert Estimator(1).fit(make_column([0, 2]), sample_weight=[5, 5]).inertia_ == 10


@parametrize_estimator
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], "-1 at row 1"),
        ([1, 1, np.nan], "NaN at row 2"),
        ([0, 0, 0], "zero"),
        ([1, 1], "2 values"),
    ],
)
def test_invalid_weights_raise_value_error(Estimator, weights, message):
    with pytest.raises(ValueError, match=message):
        Estimator(2).fit(make_column([0, 1, 2]), sample_weight=weights)


@parametrize_estimator
@pytest.mark.parametrize(("fit_dtype", "predict_dtype"), [("f4", "f8"), ("f8", "f4")])
def test_predict_accepts_other_float_dtype(Estimator, fit_dtype, predict_dtype):
    X = make_blobs().astype("f4")
    model = Estimator(6, random_state=0).fit(X.astype(fit_dtype))
    assert model.cluster_centers_.dtype == fit_dtype
    assert_array_equal(model.predict(X.astype(predict_dtype)), model.labels_)


@parametrize_dense_and_sparse
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("invalid_value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize(("rows", "row"), [(3, 1), (12_000, 7001)])
def test_error_reports_first_non_finite_element(form, metric, invalid_value, name, rows, row):
    finite_data = make_blobs(rows, 20)
    X = finite_data.copy()
    X[row, [7, 9]] = X[-1, 0] = invalid_value
    X, options = form(X), {"metric": metric}
    fitted = [
        Estimator(2, max_iter=1, **options).fit(finite_data)
        for Estimator in (KMeans, MiniBatchKMeans, BisectingKMeans)
    ]
    calls = [
        getattr(model, method) for model in fitted for method in ("fit", "predict", "transform", "score")
    ]
    calls += [
        fitted[1].partial_fit,
        lambda X: KMeans(2, **options).fit(X, sample_weight=np.arange(rows) != row),
        lambda X: nucleate.assign(X, finite_data[:100], **options),
        lambda X: nucleate.kmeans_plusplus(X, 2, **options),
        lambda X: nucleate.kmeans_parallel(X, 2, **options),
        lambda X: nucleate.choose_k(X, [2], **options),
        lambda X: nucleate.metrics.silhouette_score(X, np.arange(rows) % 2, **options),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=f"{name} at row {row}, column 7"):
            call(X)


def make_read_only(X, _):
    X = X.copy()
    X.flags.writeable = False
    return X


def make_memmap(X, directory):
    np.save(directory / "X.npy", X)
    return np.load(directory / "X.npy", mmap_mode="r")


def make_unaligned(X, _):
    return np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


def make_record_field(X, _):
    records = np.zeros(X.shape, [("flag", "u1"), ("value", X.dtype)])
    records["value"] = X
    return records["value"]


LAYOUTS = {
    "read-only": make_read_only,
    "memmap": make_memmap,
    "Fortran": lambda X, _: np.asfortranarray(X),
    "sliced": lambda X, _: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "column slice": lambda X, _: np.hstack([X, X])[:, : X.shape[1]],
    "negative strides": lambda X, _: X[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": make_unaligned,
    "record field": make_record_field,
    "big-endian": lambda X, _: X.astype(X.dtype.newbyteorder(">")),
    "pandas": lambda X, _: pd.DataFrame(X),
    "polars": lambda X, _: pl.DataFrame(X),
}


@parametrize_estimator
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "width"), [("f4", 3), ("f4", 53), ("f8", 21), ("i2", 37)])
def test_fit_is_independent_of_memory_layout(Estimator, layout, dtype, width, tmp_path):
    X = (make_blobs(2101, width, spread=1) * 10).astype(dtype)
    other = LAYOUTS[layout](X, tmp_path)
    expected, model = (Estimator(5, max_iter=3, random_state=0).fit(data) for data in (X, other))
    assert model.cluster_centers_.dtype == expected.cluster_centers_.dtype
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.predict(other), expected.labels_)
    assert_array_equal(np.asarray(other), X)


@parametrize_estimator
@pytest.mark.parametrize(
    ("dtype", "shape", "metric"),
    [
        ("f4", (2101, 203), "euclidean"),
        ("f8", (5001, 29), "euclidean"),
        ("f8", (2101, 200), "euclidean"),
        ("f2", (8001, 9), "cosine"),
    ],
)
def test_large_fortran_array_fit_is_bitwise_identical(Estimator, dtype, shape, metric):
    X = make_blobs(*shape, k=30, spread=0.2).astype(dtype)
    expected, model = (
        Estimator(20, metric=metric, max_iter=3, random_state=0).fit(x) for x in (X, np.asfortranarray(X))
    )
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.labels_, expected.labels_)


@parametrize_estimator
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("last_value", [255, 256, -1, 1.5])
def test_fortran_pixel_fit_is_bitwise_identical_in_and_out_of_uint8_range(Estimator, dtype, last_value):
    X = np.rint(make_blobs(701, 203, k=30, spread=0.2) * 20 + 128).clip(0, 255).astype(dtype)
    X[-1, -1] = last_value
    expected, model = (
        Estimator(6, max_iter=3, random_state=0).fit(data) for data in (X, np.asfortranarray(X))
    )
    assert model.cluster_centers_.dtype == expected.cluster_centers_.dtype
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.labels_, expected.labels_)
    assert model.inertia_ == expected.inertia_


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f4"])
def test_fortran_fit_is_bitwise_identical_at_every_width(dtype):
    for width in range(2, 36):
        X = make_blobs(333, width, spread=1).astype(dtype)
        expected, model = (
            KMeans(5, max_iter=3, random_state=0).fit(data) for data in (X, np.asfortranarray(X))
        )
        assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
        assert_array_equal(model.transform(np.asfortranarray(X)), expected.transform(X))


@pytest.mark.parametrize("effort", ["auto", "fast"])
@pytest.mark.parametrize(("dtype", "k"), [("f4", 40), ("f8", 300)])
def test_stochastic_fortran_fit_is_bitwise_identical(effort, dtype, k):
    X, weights = make_blobs(5001, 53, k=30, spread=0.2).astype(dtype), np.arange(5001) % 3
    expected, model = (
        KMeans(k, effort=effort, random_state=0).fit(data, sample_weight=weights)
        for data in (X, np.asfortranarray(X))
    )
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.labels_, expected.labels_)


def test_error_reports_nan_in_fortran_pixels():
    X = np.ones((6001, 203), "f4", order="F")
    X[5000, 7] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*5000.*7"):
        KMeans(3).fit(X)


@pytest.mark.slow
def test_uncopied_fortran_memmap_fit_is_bitwise_identical(tmp_path):
    X = np.random.default_rng(0).random((170_001, 128), "f4")
    np.save(tmp_path / "X.npy", np.asfortranarray(X))
    forms = X, np.load(tmp_path / "X.npy", mmap_mode="r")
    expected, model = (KMeans(9, init=X[:9], max_iter=2).fit(data) for data in forms)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert_array_equal(model.labels_, expected.labels_)
    assert model.inertia_ == expected.inertia_


@parametrize_estimator
@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i4", "u4", "i8", "u8", "f2", "g", "O", list])
def test_other_dtypes_are_read_as_float64(Estimator, dtype):
    X = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 100, (200, 9))
    expected = Estimator(4, random_state=0).fit(X.astype("f8"))
    model = Estimator(4, random_state=0).fit(X.tolist() if dtype is list else X.astype(dtype))
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


@parametrize_estimator
def test_narrow_dtypes_do_not_overflow(Estimator):
    assert_array_equal(
        get_sorted_centers(Estimator(2).fit(make_column([900, 2000] * 100, "f2"))), [900, 2000]
    )
    centers, _ = nucleate.kmeans_plusplus(make_column([0, 255] * 50, "u1").repeat(300, axis=1), 2)
    assert_array_equal(np.sort(centers[:, 0]), [0, 255])


@pytest.mark.parametrize("Estimator", [KMeans, BisectingKMeans])
@pytest.mark.parametrize("index_dtype", ["i4", "i8"])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_non_canonical_csr_is_accepted_and_invalid_indices_are_rejected(Estimator, index_dtype, dtype):
    # The rows are 0, 1, 5 + 5 and 11 in the first column, and the third has its columns out of order.
    X = sparse.csr_array((4, 2), dtype=dtype)
    X.data = np.array([1, 0, 5, 5, 0, 11], dtype)
    X.indices, X.indptr = np.array([0, 1, 0, 0, 1, 0], index_dtype), np.array([0, 0, 1, 4, 6], index_dtype)
    model = Estimator(2, random_state=0).fit(X)
    assert model.inertia_ == 1
    assert_same_partition(model.predict(X), [0, 0, 1, 1])
    assert X.nnz == 6
    for position, invalid_index in [(0, 2), (3, -1), (4, 2**31 - 1)]:
        corrupted = X.copy()
        corrupted.indices[position] = invalid_index
        for call in (Estimator(2).fit, model.predict, model.transform):
            with pytest.raises(ValueError, match="column index out of range"):
                call(corrupted)


@pytest.mark.parametrize("name", ["csc", "coo", "lil", "dok", "bsr"])
def test_other_sparse_formats_match_csr(name):
    X = sparse.random(80, 9, density=0.3, format="csr", random_state=0)
    expected = KMeans(4, random_state=0).fit(X).cluster_centers_
    assert_allclose(KMeans(4, random_state=0).fit(X.asformat(name)).cluster_centers_, expected, atol=1e-12)


def make_rare_group(noise):
    X = np.vstack([np.zeros((20_000, 2)), np.full((10, 2), 1000.0)])
    return X + np.random.default_rng(0).normal(0, noise, X.shape)


@parametrize_effort
@pytest.mark.parametrize("noise", [0, 0.1])
def test_every_effort_finds_rare_group(effort, noise):
    for seed in range(5):
        model = KMeans(2, effort=effort, random_state=seed).fit(make_rare_group(noise))
        assert sorted(model.cluster_sizes_) == [10, 20_000]


@parametrize_unconstrained_estimator
@pytest.mark.parametrize("noise", [0, 0.1])
def test_every_estimator_finds_rare_group(Estimator, noise):
    for seed in range(20):
        assert sorted(Estimator(2, random_state=seed).fit(make_rare_group(noise)).cluster_sizes_) == [
            10,
            20_000,
        ]


def test_seeding_returns_k_centers_when_candidates_are_exhausted():
    for seed in range(10):
        centers, rows = nucleate.kmeans_plusplus(make_column([3, 3, 3, 8]), 3, random_state=seed)
        assert sorted(centers.ravel()) == [3, 3, 8]
        assert len(set(rows)) == 3
        assert set(nucleate.kmeans_parallel(make_column([3, 3, 3, 8]), 3, random_state=seed).ravel()) == {
            3,
            8,
        }
        centers = nucleate.kmeans_parallel(make_column(range(10)), 9, oversampling=0.1, random_state=seed)
        assert len(set(centers.ravel())) == 9


@pytest.mark.parametrize("duplicates", [[5] * 4, [0.1] * 7, [0.7] * 3000])
def test_bisecting_skips_unsplittable_leaf(duplicates):
    for seed in range(10):
        model = BisectingKMeans(3, bisecting_strategy="largest_cluster", random_state=seed)
        assert_allclose(
            get_sorted_centers(model.fit(make_column([*duplicates, 50, 60]))),
            [duplicates[0], 50, 60],
            rtol=1e-12,
        )


@parametrize_estimator
@pytest.mark.parametrize(("dtype", "width", "k"), [("f4", 1, 7), ("f8", 4, 9), ("f4", 60, 40)])
def test_labels_are_scale_invariant(Estimator, dtype, width, k):
    X = make_blobs(3000, width, spread=1).astype(dtype)
    labels = [Estimator(k, random_state=3).fit(X * scale).labels_ for scale in (1, 2**-14)]
    assert_array_equal(*labels)


@pytest.mark.parametrize("batch_size", [4, 1024])
def test_minibatch_leaves_no_empty_cluster(batch_size):
    for seed in range(10):
        assert (
            MiniBatchKMeans(15, batch_size=batch_size, random_state=seed)
            .fit(make_column(range(20)))
            .cluster_sizes_.all()
        )


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.arange(4.0), ValueError, "2D array"),
        (np.zeros((0, 2)), ValueError, "0 sample"),
        (np.zeros((4, 0)), ValueError, "0 feature"),
        (np.zeros((4, 2, 2)), ValueError, "dim 3"),
        (np.zeros((4, 2), complex), ValueError, "Complex"),
        (np.zeros((4, 2), "M8[s]"), TypeError, "numbers"),
        ([["a", "b"]] * 4, ValueError, "not numbers"),
        ([[1, None]] * 4, ValueError, "NaN"),
        (np.ma.masked_equal(np.eye(4), 1), ValueError, "masked"),
        (np.broadcast_to(np.float32(1), (2**32, 1)), ValueError, "maximum for one array"),
    ],
)
def test_invalid_data_is_rejected(X, error, message):
    with pytest.raises(error, match=message):
        KMeans(2).fit(X)


@parametrize_estimator
@pytest.mark.parametrize(
    "parameter",
    [
        {"n_clusters": 0},
        {"n_clusters": 2.5},
        {"n_clusters": 10**30},
        {"init": "best"},
        {"n_init": 0},
        {"max_iter": -1},
        {"tol": np.nan},
        {"metric": "manhattan"},
        {"n_threads": 0},
        {"random_state": "seed"},
        {"callback": 3},
        {"verbose": "yes"},
    ],
    ids=str,
)
def test_invalid_parameter_is_reported_and_preserves_model(Estimator, parameter):
    model = Estimator(3).fit(make_blobs())
    centers = model.cluster_centers_
    with pytest.raises((ValueError, TypeError), match=next(iter(parameter))):
        model.set_params(**parameter).fit(make_blobs(d=2))
    assert model.cluster_centers_ is centers
    assert model.n_features_in_ == 5
