"""Tests `MiniBatchKMeans`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nucleate import KMeans, MiniBatchKMeans, kmeans_plusplus
from oracle import (
    assert_consistent_model,
    compute_squared_distances,
    make_blobs,
    make_documents,
    parametrize_dense_and_sparse,
)


@parametrize_dense_and_sparse
def test_inertia_is_close_to_full_batch_fit(form):
    X, weights = form(make_blobs(8000)), np.random.default_rng(0).uniform(0, 2, 8000)
    model = MiniBatchKMeans(6, n_init=3, random_state=0).fit(X, sample_weight=weights)
    assert_consistent_model(model, X, weights)
    assert model.inertia_ < 1.01 * KMeans(6, random_state=0).fit(X, sample_weight=weights).inertia_


@parametrize_dense_and_sparse
@pytest.mark.parametrize("width", [5, 3000])
def test_partial_fit_computes_running_means(form, width):
    X = (
        make_blobs(900)
        if width == 5
        else make_documents()[0].toarray() * np.random.default_rng(0).random((900, 1))
    )
    weights = np.random.default_rng(0).uniform(0.5, 2, 900)
    centers, totals, weight_sums = X[:4].copy(), np.zeros((4, width)), np.zeros(4)
    model = MiniBatchKMeans(4, init=X[:4], reassignment_ratio=0)
    for rows in np.array_split(np.arange(900), 9):
        labels = compute_squared_distances(X[rows], centers).argmin(axis=1)
        np.add.at(totals, labels, X[rows] * weights[rows, None])
        np.add.at(weight_sums, labels, weights[rows])
        centers = totals / weight_sums[:, None]
        model = pickle.loads(pickle.dumps(model)).partial_fit(form(X[rows]), sample_weight=weights[rows])
        assert_allclose(model.cluster_centers_, centers, atol=1e-12)
    assert model.n_steps_ == 9
    assert_consistent_model(model, X[rows], weights[rows])


def test_first_partial_fit_beats_single_step_from_seeding():
    X = make_blobs(1000, k=30, spread=1)
    single_step_inertias, default_inertias = [], []
    for seed in range(8):
        seeding = kmeans_plusplus(X, 12, random_state=seed)[0]
        single_step_inertias.append(MiniBatchKMeans(12, init=seeding).partial_fit(X).inertia_)
        default_inertias.append(MiniBatchKMeans(12, random_state=seed).partial_fit(X).inertia_)
    assert np.mean(default_inertias) < 0.97 * np.mean(single_step_inertias)


def test_empty_center_is_reassigned():
    X = make_blobs(k=3, spread=20)
    model = MiniBatchKMeans(3, init=np.vstack([X[:2], np.full(5, 1e4)]))
    for _ in range(30):
        model.partial_fit(X)
    assert model.cluster_sizes_.all()


def test_inertia_is_estimated_without_compute_labels():
    X = make_blobs(5000)
    model = MiniBatchKMeans(6, random_state=0).fit(X)
    labels = model.labels_
    model.set_params(compute_labels=False).fit(X)
    assert not hasattr(model, "labels_")
    assert model.inertia_ == pytest.approx(-model.score(X), rel=0.1)
    assert_array_equal(model.fit_predict(X), labels)


def test_pass_count_is_independent_of_max_iter():
    passes = [
        MiniBatchKMeans(6, max_iter=n, max_no_improvement=None, random_state=0)
        .fit(make_blobs(9000))
        .n_passes_
        for n in (1, 20)
    ]
    assert passes[0] == passes[1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_partial_fit_matches_dense(dtype, metric):
    X = make_documents(words=3001)[0].toarray() * np.random.default_rng(0).uniform(1, 2, (900, 3001))
    # All rows share one word, because a row orthogonal to every center would tie.
    X[:, 2999] = np.linspace(1, 2, 900)
    X[::50], X[1::50] = 0, X[1]
    X = X.astype(dtype)
    distant_center = np.eye(1, 3001, 3000) * 1e3
    # With the cosine metric, such rows would also tie between the two centers of a split.
    options = {"metric": metric, "reassignment_ratio": 0.01 * (metric == "euclidean")}
    dense_model, sparse_model = (
        MiniBatchKMeans(11, init=np.vstack([X[1:11], distant_center]), **options) for _ in "ab"
    )
    for rows in np.array_split(np.arange(900), 6):
        dense_model.partial_fit(X[rows])
        sparse_model.partial_fit(sparse.csr_array(X[rows]))
        assert_array_equal(sparse_model.labels_, dense_model.labels_)
        assert_allclose(sparse_model.cluster_centers_, dense_model.cluster_centers_, rtol=1e-5, atol=1e-7)
        assert_allclose(sparse_model.cluster_inertia_, dense_model.cluster_inertia_, rtol=1e-5, atol=1e-9)
    assert sparse_model.cluster_centers_.dtype == dtype
    assert sparse_model.cluster_centers_.max() < 100


@pytest.mark.parametrize("batch_size", [20, 100])
def test_sparse_fit_matches_dense(batch_size):
    X = sparse.csr_array(make_documents()[0].toarray() * np.random.default_rng(0).uniform(1, 2, (900, 3000)))
    model = MiniBatchKMeans(9, init=X[:9].toarray(), batch_size=batch_size, max_iter=2, random_state=0)
    expected = model.fit(X.toarray()).cluster_centers_
    assert_allclose(model.fit(X).cluster_centers_, expected, atol=1e-12)
    assert_consistent_model(model, X)


def test_sparse_partial_fit_reports_non_finite_values():
    X = make_documents(n=100)[0]
    model = MiniBatchKMeans(5, random_state=0).partial_fit(X)
    X_with_nan = X.copy()
    X_with_nan.data[X.indptr[7]] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*row 7"):
        model.partial_fit(X_with_nan)
    model.cluster_centers_[3, -1] = np.inf
    with pytest.raises(ValueError, match="Center 3"):
        model.partial_fit(X)


def make_sorted_classes(width=10):
    rng = np.random.default_rng(0)
    X = rng.normal(0, 5, (20, width)).repeat(500, axis=0)
    return X + rng.normal(size=X.shape)


def fit_stream(batches, **options):
    model = MiniBatchKMeans(20, random_state=0, **options)
    for batch in batches:
        model.partial_fit(batch)
    return model


@parametrize_dense_and_sparse
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_batches", [7, 20, 130])
def test_stream_sorted_by_class_is_close_to_full_batch_fit(form, metric, n_batches):
    X = make_sorted_classes()
    model = fit_stream(map(form, np.array_split(X, n_batches)), metric=metric)
    assert -model.score(X) < 1.1 * KMeans(20, metric=metric, random_state=0).fit(X).inertia_


def test_reassignment_recovers_from_single_class_first_batch():
    X = make_sorted_classes()
    batches = [X[:500], *np.array_split(np.random.default_rng(0).permutation(X), 20)]
    full_batch_inertia = KMeans(20, random_state=0).fit(X).inertia_
    assert -fit_stream(batches).score(X) < 1.5 * full_batch_inertia
    assert -fit_stream(batches, reassignment_ratio=0).score(X) > 3 * full_batch_inertia


def test_fit_recovers_from_init_that_misses_a_blob():
    true_centers = np.array([[0.0, 0], [20, 0], [0, 20], [20, 20], [40, 10]])
    X = true_centers.repeat(1000, axis=0) + np.random.default_rng(0).normal(size=(5000, 2))
    model = MiniBatchKMeans(5, init=X[[0, 1, 1000, 2000, 3000]], random_state=0).fit(X)
    assert model.cluster_sizes_.tolist() == [1000] * 5
