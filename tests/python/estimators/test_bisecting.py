"""Tests `BisectingKMeans` and its hierarchy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.cluster import hierarchy

from nucleate import BisectingKMeans, bisecting_k_means
from oracle import (
    assert_consistent_model,
    assert_same_partition,
    make_blobs,
    make_column,
    make_documents,
    parametrize_dense_and_sparse,
)

each_strategy = pytest.mark.parametrize(
    "strategy", ["biggest_inertia", "largest_cluster", "size_and_inertia"]
)


@each_strategy
@parametrize_dense_and_sparse
def test_cut_matches_fit_with_same_k(strategy, form):
    X = form(make_blobs(3000, spread=1))
    model = BisectingKMeans(13, bisecting_strategy=strategy, random_state=0).fit(X)
    assert_consistent_model(model, X)
    for k in (1, 2, 7, 13):
        smaller = BisectingKMeans(k, bisecting_strategy=strategy, random_state=0).fit(X)
        assert_array_equal(model.hierarchy_.cut(k), smaller.labels_)
    with pytest.raises(ValueError, match="between 1 and 13"):
        model.hierarchy_.cut(14)


@each_strategy
def test_cut_matches_scipy_cut_tree(strategy):
    _, labels, _, tree = bisecting_k_means(make_blobs(), 12, bisecting_strategy=strategy, random_state=0)
    linkage = tree.linkage()
    assert hierarchy.is_valid_linkage(linkage) and hierarchy.is_monotonic(linkage)
    assert_allclose(linkage[-1, 2:], [make_blobs().var(axis=0).sum() * 600, 12])
    assert_array_equal(tree.sizes, np.bincount(labels))
    for k in range(1, 13):
        assert_same_partition(hierarchy.cut_tree(linkage, k)[labels, 0], tree.cut(k))


@each_strategy
def test_split_order_follows_bisecting_strategy(strategy):
    X = make_blobs(2000) * np.random.default_rng(0).lognormal(size=(2000, 1))
    tree = BisectingKMeans(20, bisecting_strategy=strategy, random_state=0).fit(X).hierarchy_
    inertia, sizes = tree.node_inertia, tree.node_sizes
    score = {"biggest_inertia": inertia, "largest_cluster": sizes, "size_and_inertia": inertia * sizes}[
        strategy
    ]
    for split, parent in enumerate(tree.parents):
        leaves = np.setdiff1d(np.arange(2 * split + 1), tree.parents[:split])
        assert score[parent] == score[leaves].max()


def test_larger_n_init_finds_better_split():
    X = np.array([[0.0, 0], [0, 1], [9, 0], [9, 1]])
    inertia = {
        n: [BisectingKMeans(2, n_init=n, random_state=seed).fit(X).inertia_ for seed in range(20)]
        for n in (1, 15)
    }
    assert max(inertia[1]) == 81
    assert max(inertia[15]) == 1


def test_refine_lowers_inertia_and_predicts_nearest_center():
    X = make_blobs(2000, spread=1)
    plain, refined = (BisectingKMeans(10, refine=refine, random_state=0).fit(X) for refine in (False, True))
    assert refined.inertia_ < plain.inertia_
    assert_consistent_model(refined, X)
    assert_array_equal(refined.hierarchy_.predict(X), plain.labels_)


def test_callable_init_receives_rows_of_each_split():
    sizes = []

    def init(X, n_clusters, random_state):
        sizes.append(len(X))
        return X[[0, -1]]

    BisectingKMeans(3, init=init).fit(make_column([0, 1, 10, 11, 100]))
    assert sizes == [5, 4]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("seed", range(3))
def test_wide_sparse_rows_split_by_topic(metric, seed):
    X, topic = make_documents(topics=2, seed=seed)
    weights = np.arange(len(topic)) % 3
    model = BisectingKMeans(2, metric=metric, random_state=seed).fit(X, sample_weight=weights)
    assert_same_partition(model.labels_, topic)
    if metric == "euclidean":
        assert_consistent_model(model, X, weights)


@pytest.mark.parametrize(
    ("values", "centers"),
    [(1.7e9 + np.array([0, 1, 10, 11]), 1.7e9 + np.array([0.5, 10.5])), ([0] * 2000 + [9] * 3, [0, 9])],
    ids=["large offset", "rare group"],
)
def test_wide_sparse_split_handles_large_offset_and_rare_group(values, centers):
    X = sparse.hstack([sparse.csr_array(make_column(values)), sparse.csr_array((len(values), 5000))], "csr")
    for seed in range(5):
        model = BisectingKMeans(2, random_state=seed).fit(X)
        assert_array_equal(np.sort(model.cluster_centers_[:, 0]), centers)
