"""Tests the hierarchical fit at large k, `compute_labels=False`, and the centers that a callback receives."""

import pickle
import time
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from nucleate import KMeans, MiniBatchKMeans, assign
from oracle import as_float64, make_blobs, normalize_rows, parametrize_dense_and_sparse, parametrize_effort

K = 4096


def make_fast(k=K, **options):
    return KMeans(k, **{"effort": "fast", "random_state": 0, "max_iter": 3} | options)


def assert_exact_model(model, X, weights=None):
    """Asserts consistent attributes and no empty cluster. Every 97th label is checked by the oracle."""
    rows = normalize_rows(X) if model.metric == "cosine" else as_float64(X)
    weights = np.ones(len(rows)) if weights is None else weights
    centers, labels = as_float64(model.cluster_centers_), model.labels_
    squared_distances = ((rows - centers[labels]) ** 2).sum(axis=1)
    for row in range(0, len(rows), 97):
        assert squared_distances[row] <= ((rows[row] - centers) ** 2).sum(axis=1).min() * (1 + 1e-9) + 1e-20
    assert_array_equal(labels, model.predict(X))
    assert_array_equal(model.cluster_sizes_, np.bincount(labels, minlength=len(centers)))
    assert_allclose(model.inertia_, squared_distances @ weights, rtol=1e-6)
    assert np.bincount(labels, weights, len(centers)).all()


@pytest.mark.slow
@parametrize_dense_and_sparse
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("dim", "dtype", "max_iter"), [(4, "f8", 3), (50, "f4", 1), (50, "f4", 3)])
def test_hierarchical_fit_is_independent_of_thread_count(form, metric, dim, dtype, max_iter):
    X = form(make_blobs(7000, dim, k=50).astype(dtype))
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 7], 7000)
    serial, parallel = (
        make_fast(metric=metric, max_iter=max_iter, n_threads=n).fit(X, sample_weight=weights) for n in (1, 3)
    )
    assert_exact_model(serial, X, weights)
    assert_array_equal(serial.cluster_centers_, parallel.cluster_centers_)
    assert (serial.inertia_, serial.n_iter_, serial.converged_) == (parallel.inertia_, max_iter, False)


@pytest.mark.slow
def test_two_level_hierarchy_gives_exact_labels():
    X = make_blobs(40_000, 2).astype("f4")
    serial, parallel = (make_fast(33_000, n_threads=n).fit(X) for n in (1, 3))
    assert_exact_model(serial, X)
    assert_array_equal(serial.cluster_centers_, parallel.cluster_centers_)


@pytest.mark.slow
@pytest.mark.parametrize("dim", [2, 8, 48])
def test_more_passes_lower_inertia_to_that_of_flat_fit(dim):
    X = make_blobs(16_000, dim, k=300, spread=2).astype("f4")
    inertia = [make_fast(max_iter=passes).fit(X).inertia_ for passes in (1, 3, 10)]
    assert inertia[0] > inertia[1] > inertia[2]
    assert inertia[2] < 1.05 * make_fast(K - 1, max_iter=10).fit(X).inertia_


def make_tight_groups(group_count, dim, row_count):
    """Returns rows from well-separated groups, and the inertia of one cluster for each group."""
    rng = np.random.default_rng(0)
    groups = rng.integers(group_count, size=row_count)
    X = rng.normal(0, 10, (group_count, dim))[groups] + rng.normal(0, 0.3, (row_count, dim))
    return X.astype("f4"), 0.3**2 * dim * (row_count - len(np.unique(groups)))


@pytest.mark.parametrize(
    ("dim", "form", "metric"),
    [(32, np.asarray, "euclidean"), (64, np.asarray, "cosine"), (24, sparse.csr_array, "euclidean")],
)
def test_each_tight_group_gets_a_center_across_partitions(dim, form, metric):
    X, true_inertia = make_tight_groups(4000, dim, 16_000)
    model = make_fast(max_iter=10, metric=metric).fit(form(X))
    means = np.array([np.bincount(model.labels_, values) for values in X.T]).T / model.cluster_sizes_[:, None]
    assert ((X - means[model.labels_]) ** 2).sum() < 1.1 * true_inertia


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_inertia_is_continuous_at_hierarchical_threshold(seed):
    rng = np.random.default_rng(seed)
    X, _ = make_tight_groups(rng.integers(3500, 4500), rng.integers(8, 33), 16_000)
    weights = [None, rng.lognormal(0, 2, len(X)), rng.pareto(1, len(X)) * rng.integers(0, 4, len(X))][seed]
    flat, hierarchical = (make_fast(k, max_iter=10).fit(X, sample_weight=weights) for k in (K - 1, K))
    assert hierarchical.inertia_ < 1.1 * flat.inertia_


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dim", "form", "metric"),
    [(4, np.asarray, "euclidean"), (50, np.asarray, "euclidean"), (50, sparse.csr_array, "cosine")],
)
def test_default_effort_converges_below_fast_inertia(dim, form, metric):
    X = form(make_blobs(9000, dim, k=50, spread=1))
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 7], 9000)
    stages = set()
    model = KMeans(
        K, metric=metric, random_state=0, tol=0, callback=lambda progress: stages.add(progress.stage)
    )
    model.fit(X, sample_weight=weights)
    assert_exact_model(model, X, weights)
    assert (model.converged_, stages) == (True, {"seeding", "search", "lloyd"})
    assert model.inertia_ < make_fast(max_iter=10, metric=metric).fit(X, sample_weight=weights).inertia_
    # Flat k-means++ alone reads the rows more often than this.
    assert model.n_passes_ < 100
    refit = KMeans(K, metric=metric, init=model.cluster_centers_, max_iter=1).fit(X, sample_weight=weights)
    assert_allclose(refit.cluster_centers_, model.cluster_centers_, atol=1e-9)


def test_row_order_does_not_affect_inertia():
    X = make_blobs(20_000, 4)
    assert make_fast().fit(X[X[:, 0].argsort()]).inertia_ == pytest.approx(
        make_fast().fit(X).inertia_, rel=0.03
    )


def test_center_count_of_region_grows_with_its_weight():
    X = np.random.default_rng(0).random((40_000, 8)) + np.repeat([0, 10, 20, 30], 10_000)[:, None]
    model = make_fast(max_iter=1).fit(X, sample_weight=np.repeat([1, 1, 4, 0], 10_000))
    light, other_light, heavy, weightless = np.bincount(
        (model.cluster_centers_[:, 0] // 10).astype(int), minlength=4
    )
    assert light == pytest.approx(other_light, rel=0.2)
    assert (2 * light < heavy < 5 * light, weightless) == (True, 0)


@pytest.mark.parametrize(("scale", "offset"), [(1e-170, 0), (1e140, 0), (1, 1e9)])
def test_inertia_is_invariant_to_scale_and_offset(scale, offset):
    X = make_blobs(12_000, 4)
    centers = (make_fast().fit(X * scale + offset).cluster_centers_ - offset) / scale
    assert assign(X, centers)[1].sum() == pytest.approx(make_fast().fit(X).inertia_, rel=0.04)


def test_outliers_and_duplicate_rows_get_no_excess_centers():
    X = make_blobs(16_000, 4)
    outliers = np.random.default_rng(0).normal(0, 1e8, (60, 4))
    mixed = np.vstack([np.zeros((30_000, 4)), X, outliers])
    model = make_fast(max_iter=10).fit(mixed)
    assert_exact_model(model, mixed)
    assert model.inertia_ < 1.1 * make_fast(max_iter=10).fit(X).inertia_


@pytest.mark.parametrize("max_iter", [1, 4])
@pytest.mark.parametrize("distinct", [1, 40, 3000])
def test_fewer_distinct_rows_than_clusters_give_zero_inertia(distinct, max_iter):
    X = np.resize(make_blobs(distinct, 3), (9000, 3))
    with pytest.warns(ConvergenceWarning, match=f"{distinct}"):
        assert make_fast(max_iter=max_iter).fit(X).inertia_ == 0
    assert make_fast(max_iter=10, compute_labels=False).fit(X).inertia_ == pytest.approx(0, abs=1e-20)


def test_k_at_least_weighted_row_count_gives_zero_inertia():
    X = make_blobs(K, 3)
    assert make_fast().fit(X).inertia_ == 0
    with pytest.warns(ConvergenceWarning):
        assert make_fast().fit(X, sample_weight=np.arange(K) % 2).inertia_ == 0


def test_memory_map_matches_array(tmp_path):
    X = make_blobs(10_000, 20).astype("f2")
    np.save(tmp_path / "x.npy", X)
    mapped = make_fast().fit(np.load(tmp_path / "x.npy", mmap_mode="r"))
    assert_array_equal(mapped.cluster_centers_, make_fast().fit(X).cluster_centers_)


@pytest.mark.parametrize(("stage", "step"), [("seeding", 0), ("lloyd", 2), ("labelling", 0)])
def test_callback_stops_hierarchical_fit(stage, step):
    X = make_blobs(10_000, 4)
    model = make_fast(callback=lambda progress: (progress.stage, progress.step) == (stage, step)).fit(X)
    assert_exact_model(model, X)
    assert model.n_iter_ == {"seeding": 1, "lloyd": 2, "labelling": 3}[stage]


@pytest.mark.parametrize(("k", "max_iter"), [(K, 3), (30, 1), (30, 10)])
def test_fast_without_labels_skips_a_pass_and_estimates_the_inertia(k, max_iter):
    # With fewer columns, the last passes are Lloyd iterations, which label the rows in any case.
    X = make_blobs(20_000, 10)
    labeled, unlabeled = (
        make_fast(k, max_iter=max_iter, compute_labels=flag).fit(X) for flag in (True, False)
    )
    assert (unlabeled.cluster_centers_ == labeled.cluster_centers_).all(axis=1).mean() > 0.99
    assert unlabeled.n_passes_ < labeled.n_passes_
    assert unlabeled.n_iter_ == labeled.n_iter_
    assert unlabeled.inertia_ == pytest.approx(labeled.inertia_, rel=0.1)


@parametrize_effort
def test_refit_without_labels_removes_label_attributes(effort):
    X = make_blobs()
    model = KMeans(6, effort=effort, random_state=0).fit(X)
    labels = model.labels_
    assert_array_equal(model.set_params(compute_labels=False).fit_predict(X), labels)
    assert not {"labels_", "cluster_sizes_", "cluster_inertia_"} & set(vars(model))


def test_pickle_without_compute_labels_defaults_to_true():
    model = KMeans(3).fit(make_blobs())
    del model.compute_labels
    assert pickle.loads(pickle.dumps(model)).get_params()["compute_labels"] is True


@pytest.mark.parametrize("scale", [np.float32(1), np.float64(1e-170)])
@pytest.mark.parametrize(
    "model", [KMeans(9), KMeans(9, effort="plain"), make_fast(9), make_fast(), MiniBatchKMeans(9)], ids=str
)
def test_callback_receives_current_centers(model, scale):
    X, reported_centers = make_blobs(6000, 3).astype(scale.dtype) * scale, []
    model.set_params(callback=lambda progress: reported_centers.append(progress.centers)).fit(X)
    centers = [copy for copy in reported_centers if copy is not None]
    assert len(centers) > 1
    assert centers[-1].dtype == X.dtype
    assert_allclose(centers[-1] / scale, model.cluster_centers_ / scale, atol=0.1)


def test_retained_progress_holds_no_unread_centers():
    reports = []
    KMeans(9, effort="plain", callback=reports.append).fit(make_blobs())
    assert reports[-1].centers is None
    assert pickle.loads(pickle.dumps(reports)) == reports


def test_long_step_repeats_its_report_and_can_be_interrupted():
    X, reports = np.random.default_rng(0).random((400_000, 64), "f4"), []

    def callback(progress):
        reports.append((time.monotonic(), progress))
        if len(reports) == 2:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        KMeans(100_000, init="first", effort="plain", n_threads=1, callback=callback).fit(X)
    assert [progress.stage for _, progress in reports] == ["seeding"] * 2
    assert all(later - earlier > 0.4 for (earlier, _), (later, _) in pairwise(reports))


@pytest.mark.parametrize(("n", "k"), [(300, 100), (20_000, 16), (20_000, 300)])
def test_fast_solves_one_column_exactly_where_that_is_faster(n, k):
    X = make_blobs(n, 1)
    assert_array_equal(make_fast(k, max_iter=10).fit(X).cluster_centers_, KMeans(k).fit(X).cluster_centers_)
