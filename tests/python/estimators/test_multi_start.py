"""The default search on small tables, which ranks its starts on a float32 copy of the rows."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from nucleate import BalancedKMeans, KMeans

WINE = scale(load_wine().data)


def compute_best_inertia(X, k, weights=None):
    return KMeans(k, effort="plain", n_init=200, random_state=0).fit(X, sample_weight=weights).inertia_


@pytest.mark.parametrize("k", [4, 7, 10])
@pytest.mark.parametrize("convert", [np.float32, sparse.csr_array])
def test_default_fit_matches_best_of_many_restarts(convert, k):
    inertias = [KMeans(k, random_state=seed).fit(convert(WINE)).inertia_ for seed in range(10)]
    assert np.mean(inertias) < 1.005 * compute_best_inertia(WINE, k)


def test_weighted_default_fit_matches_best_of_many_restarts():
    weights = np.random.default_rng(0).lognormal(0, 2, len(WINE))
    X = WINE.copy()
    X[::7], weights[::7] = 1e30, 0
    inertias = [KMeans(8, random_state=seed).fit(X, sample_weight=weights).inertia_ for seed in range(10)]
    assert np.mean(inertias) < 1.005 * compute_best_inertia(X, 8, weights)


@pytest.mark.parametrize("offset", [1e9, 1e40])
def test_search_is_not_limited_by_float32_precision(offset):
    X = np.vstack([WINE, np.full(WINE.shape[1], offset)])
    inertias = [KMeans(8, random_state=seed).fit(X).inertia_ for seed in range(5)]
    assert np.mean(inertias) < 1.01 * compute_best_inertia(WINE, 7)


@pytest.mark.parametrize("repeat_count", [1, 30])
def test_balanced_fit_with_loose_limits_matches_best_unconstrained_fit(repeat_count):
    X = np.tile(WINE, (repeat_count, 1))
    models = [BalancedKMeans(8, size_max=len(X) // 2, random_state=seed).fit(X) for seed in range(5)]
    assert np.mean([model.inertia_ for model in models]) < 1.01 * repeat_count * compute_best_inertia(WINE, 8)


@pytest.mark.parametrize("limits", [{}, {"size_min": 20}, {"size_max": [20, 20, 30, 30, 50, 50]}])
def test_balanced_fit_matches_best_of_many_restarts(limits):
    best = BalancedKMeans(6, effort="plain", n_init=20, random_state=0, **limits).fit(WINE)
    inertias = [BalancedKMeans(6, random_state=seed, **limits).fit(WINE).inertia_ for seed in range(5)]
    assert np.mean(inertias) < 1.01 * best.inertia_
