"""Tests `max_samples`, `select_exemplars` and `MiniBatchKMeans.from_centers`."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nucleate import KMeans, MiniBatchKMeans, Shards, select_exemplars
from oracle import assert_consistent_model, compute_squared_distances, make_blobs, normalize_rows

X = make_blobs(3000, 8)
CONTAINERS = {
    "array": np.asarray,
    "fortran": np.asfortranarray,
    "sparse": sparse.csr_array,
    "shards": lambda rows: Shards(np.array_split(rows, 7)),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("effort", ["plain", "auto", "fast"])
def test_sampled_fit_describes_all_rows(container, effort):
    weights = np.arange(len(X)) % 3 if effort == "plain" else np.ones(len(X))
    model = KMeans(6, max_samples=300, effort=effort, n_init=5, random_state=0)
    model.fit(CONTAINERS[container](X), sample_weight=weights)
    assert_consistent_model(model, X, weights)
    assert model.inertia_ < 1.1 * KMeans(6, random_state=0).fit(X, sample_weight=weights).inertia_
    assert model.n_passes_ <= 3


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sampled_fit_equals_fit_on_rows_that_init_receives(metric):
    samples = []

    def record_sample(rows, n_clusters, random_state):
        samples.append(rows)
        return X[:n_clusters]

    model = KMeans(6, init=record_sample, n_init=1, tol=0, max_samples=500, metric=metric).fit(X)
    (sample,) = samples
    assert len(np.unique(sample, axis=0)) == 500
    expected = KMeans(6, init=X[:6], tol=0, metric=metric).fit(sample)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-12)
    assert_array_equal(model.labels_, expected.predict(X))


def test_sample_follows_weights():
    rows = np.repeat([[0.0], [1.0], [1e6]], [1, 1000, 9000], axis=0)
    weights = np.repeat([3000.0, 1.0, 0.0], [1, 1000, 9000])
    model = KMeans(1, max_samples=400, random_state=0).fit(rows, sample_weight=weights)
    assert model.cluster_centers_.item() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(("max_samples", "weights"), [(3000, None), (1500, np.arange(3000) % 2)])
def test_sample_of_all_rows_equals_full_fit(max_samples, weights):
    models = [KMeans(6, max_samples=size, random_state=0) for size in (max_samples, None)]
    assert_array_equal(*(model.fit(X, sample_weight=weights).cluster_centers_ for model in models))


def test_sampled_fit_does_not_depend_on_threads_or_labels():
    rows = make_blobs(20_000, 16)
    model = KMeans(6, max_samples=5000, random_state=0, n_threads=1).fit(rows)
    unlabeled = KMeans(6, max_samples=5000, random_state=0, n_threads=3, compute_labels=False).fit(rows)
    assert_array_equal(model.cluster_centers_, unlabeled.cluster_centers_)
    assert unlabeled.inertia_ == pytest.approx(model.inertia_, rel=0.05)


def test_rows_outside_sample_fill_empty_clusters():
    rows = np.zeros((5000, 2))
    rows[[10, 20]] = [[1, 1], [2, 2]]
    assert sorted(KMeans(3, max_samples=3, random_state=0).fit(rows).cluster_sizes_) == [1, 1, 4998]


@pytest.mark.parametrize("scale", [1e-200, 1e100])
def test_sampled_fit_does_not_depend_on_scale(scale):
    model = KMeans(6, max_samples=300, effort="plain", random_state=0)
    assert_array_equal(model.fit_predict(X * scale), model.fit_predict(X))


def test_invalid_sampled_fit_is_rejected():
    for max_samples in (0, 5, 0.5):
        with pytest.raises(ValueError, match="max_samples"):
            KMeans(6, max_samples=max_samples).fit(X)
    with pytest.raises(ValueError, match="NaN at row 3000"):
        KMeans(6, max_samples=10).fit(np.vstack([X, np.full(8, np.nan)]))
    with pytest.raises(ValueError, match="distributed fit does not support max_samples"):
        KMeans(6, max_samples=10).fit(da.from_array(X))


def test_state_without_max_samples_gets_default():
    state = KMeans(2).__getstate__()
    del state["max_samples"]
    model = KMeans.__new__(KMeans)
    model.__setstate__(state)
    assert model.get_params()["max_samples"] is None


def select_expected_exemplars(rows, centers, count):
    distances = compute_squared_distances(rows, centers)
    labels = distances.argmin(axis=1)
    order = np.argsort(distances.min(axis=1), kind="stable")
    return [order[labels[order] == cluster][:count].tolist() for cluster in range(len(centers))]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("count", [1, 40, 2**62])
def test_exemplars_equal_oracle_with_ties(container, count):
    rows = np.random.default_rng(0).integers(4, size=(20_000, 5)).astype(np.float32)
    centers = np.vstack([rows[:9], np.full(5, 99)])
    exemplars = select_exemplars(CONTAINERS[container](rows), centers, count)
    assert [indices.tolist() for indices in exemplars] == select_expected_exemplars(rows, centers, count)


def test_cosine_exemplars_equal_oracle_and_omit_zero_rows():
    exemplars = select_exemplars(np.vstack([X, np.zeros((3, 8))]), X[:4], len(X), metric="cosine")
    expected = select_expected_exemplars(normalize_rows(X), normalize_rows(X[:4]), len(X))
    assert [indices.tolist() for indices in exemplars] == expected


def test_invalid_exemplar_request_is_rejected():
    with pytest.raises(ValueError, match="n_exemplars"):
        select_exemplars(X, X[:2], 0)
    with pytest.raises(ValueError, match="8 features, but the centers have 3"):
        select_exemplars(X, X[:2, :3], 1)


def test_continued_centers_are_means_of_old_and_new_rows():
    old = KMeans(6, tol=0, random_state=0).fit(X[:2000])
    model = MiniBatchKMeans.from_centers(old.cluster_centers_, old.cluster_sizes_)
    assert_array_equal(model.predict(X[:2000]), old.labels_)
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[2000:])
    labels = old.predict(X)
    assert_allclose(model.cluster_centers_, [X[labels == cluster].mean(axis=0) for cluster in range(6)])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("batch_size", [5, 100])
def test_continued_model_keeps_old_labels(metric, batch_size):
    old = KMeans(20, metric=metric, random_state=0).fit(X[:2700])
    model = MiniBatchKMeans.from_centers(old.cluster_centers_, old.cluster_sizes_, metric=metric)
    for batch in X[2700:].reshape(-1, batch_size, 8):
        model.partial_fit(batch)
    assert np.mean(model.predict(X[:2700]) != old.labels_) < 0.05


def test_continued_model_keeps_column_names():
    centers = pd.DataFrame({"a": [0.0, 9.0], "b": [0.0, 9.0]})
    model = MiniBatchKMeans.from_centers(centers, [1, 1]).partial_fit(centers)
    assert model.feature_names_in_.tolist() == ["a", "b"]


@pytest.mark.parametrize("weights", [[1], [1, -1], [1, np.nan], [[1, 1]], ["a", "b"], None])
def test_invalid_cluster_weights_are_rejected(weights):
    with pytest.raises((ValueError, TypeError), match="cluster_weights"):
        MiniBatchKMeans.from_centers(X[:2], weights)
