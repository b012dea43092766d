"""`partial_fit` on streams whose batches are too small to show a new group."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from nucleate import KMeans, MiniBatchKMeans

GROUP_COUNT = 10


def make_sorted_groups(spread=10, group_size=100, width=8, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(0, spread, (GROUP_COUNT, width)).repeat(group_size, axis=0)
    return X + rng.normal(size=X.shape)


def fit_stream(X, batch_size, weights=None, convert=np.asarray, model=None, **options):
    """Fits the first `GROUP_COUNT` rows at once, as seeding requires, then `batch_size` rows at a time."""
    model = model or MiniBatchKMeans(GROUP_COUNT, random_state=0, n_threads=1, **options)
    for rows in np.split(np.arange(len(X)), range(GROUP_COUNT, len(X), batch_size)):
        model.partial_fit(convert(X[rows]), sample_weight=None if weights is None else weights[rows])
    return model


def compute_inertia_ratio(model, X, weights=None):
    full_fit = KMeans(GROUP_COUNT, metric=model.metric, random_state=0).fit(X, sample_weight=weights)
    return -model.score(X, sample_weight=weights) / full_fit.inertia_


@pytest.mark.parametrize("spread", [3, 10, 1000])
@pytest.mark.parametrize("batch_size", [1, 2, 3])
def test_sorted_stream_is_close_to_full_fit(batch_size, spread):
    X = make_sorted_groups(spread)
    assert compute_inertia_ratio(fit_stream(X, batch_size), X) < 1.2


@pytest.mark.parametrize("batch_size", [4, 7, 23, 91])
def test_batch_with_first_rows_of_distant_group_does_not_shift_old_center(batch_size):
    X = make_sorted_groups(spread=1000)
    assert compute_inertia_ratio(fit_stream(X, batch_size), X) < 1.2


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("convert", [np.float32, sparse.csr_array])
def test_weighted_sorted_stream_is_close_to_full_fit(convert, metric, batch_size):
    X = make_sorted_groups(group_size=40)
    weights = np.random.default_rng(0).lognormal(size=len(X))
    weights[GROUP_COUNT::5] = 0
    model = fit_stream(X, batch_size, weights, convert, metric=metric)
    assert compute_inertia_ratio(model, X, weights) < 1.5


@pytest.mark.parametrize("batch_size", [1, 3])
def test_heavy_rows_of_tight_cosine_groups_do_not_shift_old_centers(batch_size):
    X = make_sorted_groups(spread=300)
    weights = np.random.default_rng(0).lognormal(0, 2, len(X))
    assert compute_inertia_ratio(fit_stream(X, batch_size, weights, metric="cosine"), X, weights) < 2


def test_interleaved_groups_after_sorted_groups_are_found():
    X = make_sorted_groups()
    np.random.default_rng(0).shuffle(X[len(X) // 2 :])
    assert compute_inertia_ratio(fit_stream(X, 1), X) < 1.5


def test_outlier_does_not_displace_useful_center():
    X = make_sorted_groups()
    model = fit_stream(X, 50)
    labels = model.predict(X)
    model.partial_fit(X[:1] + 10)
    assert_array_equal(model.predict(X), labels)


def test_pickling_between_batches_does_not_change_result():
    X = make_sorted_groups(spread=3, group_size=30)
    model = MiniBatchKMeans(GROUP_COUNT, random_state=0).partial_fit(X[:GROUP_COUNT])
    for row in X[GROUP_COUNT:]:
        model = pickle.loads(pickle.dumps(model)).partial_fit([row])
    assert_array_equal(model.cluster_centers_, fit_stream(X, 1).cluster_centers_)
