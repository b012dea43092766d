"""A result does not change when the caller later writes to the arguments."""

import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import nucleate
from nucleate import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans, ProductQuantizer, _choose


def generate_groups():
    """Returns 300 rows in three separate groups."""
    return np.random.default_rng(0).normal(size=(300, 2)) + np.repeat([[0, 0], [0, 30], [30, 0]], 100, axis=0)


def shuffle_in_place(array):
    np.random.default_rng(0).shuffle(array)


@pytest.mark.parametrize(
    "container", [np.asarray, lambda X: pd.DataFrame(X, copy=False)], ids=["array", "frame"]
)
def test_stability_is_unchanged_by_later_writes(container):
    X = generate_groups()
    weights = np.ones(len(X))
    choice = nucleate.choose_k(container(X), range(2, 6), sample_weight=weights)
    shuffle_in_place(X)
    shuffle_in_place(choice.model.labels_)
    weights[:] = 0
    assert choice.stability == pytest.approx(1)


def test_stability_of_sparse_rows_is_unchanged_by_later_writes():
    X = sparse.csr_array(generate_groups())
    choice = nucleate.choose_k(X, range(2, 6))
    shuffle_in_place(X.data)
    assert choice.stability == pytest.approx(1)


def test_stability_sample_respects_weights_and_covers_every_cluster(monkeypatch):
    monkeypatch.setattr(_choose, "_MAX_SNAPSHOT_BYTES", 1)
    weights = np.arange(300) % 2
    labels = np.where(np.arange(300) == 7, 1, 0)
    rows = _choose._select_snapshot_rows(nucleate._input.Data(generate_groups()), weights, labels, 20, 0)
    assert len(rows) <= 21 and 7 in rows and weights[rows].all()
    choice = nucleate.choose_k(generate_groups(), [3], sample_weight=weights, sample_size=60)
    assert choice.stability == pytest.approx(1)


@pytest.mark.parametrize(
    "compute",
    [
        lambda X, weights: KMeans(3).fit(X, sample_weight=weights),
        lambda X, weights: MiniBatchKMeans(3).partial_fit(X, sample_weight=weights),
        lambda X, weights: BisectingKMeans(3).fit(X, sample_weight=weights),
        lambda X, weights: BalancedKMeans(3).fit(X, sample_weight=weights),
        lambda X, weights: ProductQuantizer(2, 4).fit(X, sample_weight=weights),
        lambda X, weights: KMeans.from_centers(X),
        lambda X, weights: nucleate.k_means(X, 3, init=X[:3], sample_weight=weights),
        lambda X, weights: nucleate.kmeans_plusplus(X, 3, sample_weight=weights),
        lambda X, weights: nucleate.choose_k(X, [2, 3, 4], sample_weight=weights),
        lambda X, weights: nucleate.describe(X, weights, sample_weight=weights),
    ],
)
def test_result_holds_no_reference_to_the_arguments(compute):
    arguments = [generate_groups(), np.ones(300)]
    references = [weakref.ref(argument) for argument in arguments]
    result = compute(*arguments)
    arguments.clear()
    assert [reference() for reference in references] == [None, None]
    assert pickle.dumps(result)
