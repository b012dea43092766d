"""Tests that each seeding method samples from its published distribution."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse, stats
from sklearn import cluster

from nucleate import KMeans, assign, kmeans_parallel, kmeans_plusplus
from oracle import compute_squared_distances, make_blobs

POINTS = np.array([[0.0, 0], [1, 0], [0, 2], [3, 3], [4, 3], [7, 0], [50, 50]])
WEIGHTS = np.array([1.0, 2, 0.5, 3, 1, 0.25, 0])
SQUARED_DISTANCES = compute_squared_distances(POINTS, POINTS)


def compute_exact_probabilities(count, trials):
    """Returns the probability of each sequence of row indices, by enumerating all draws."""
    probabilities = {(row,): weight / WEIGHTS.sum() for row, weight in enumerate(WEIGHTS) if weight}
    for _ in range(count - 1):
        extended = Counter()
        for rows, probability in probabilities.items():
            nearest = SQUARED_DISTANCES[list(rows)].min(axis=0)
            draw_probabilities = WEIGHTS * nearest / (WEIGHTS @ nearest)
            remaining_potential = np.minimum(SQUARED_DISTANCES, nearest) @ WEIGHTS
            for drawn in product(np.flatnonzero(draw_probabilities), repeat=trials):
                extended[(*rows, min(drawn, key=remaining_potential.__getitem__))] += (
                    probability * draw_probabilities[list(drawn)].prod()
                )
        probabilities = extended
    return probabilities


def assert_matches_distribution(draws, probabilities):
    counts = Counter(draws)
    assert set(counts) <= set(probabilities)
    observed, expected = np.array(
        [(counts[key], probability * len(draws)) for key, probability in probabilities.items()]
    ).T
    rare = expected < 5
    if rare.any():
        observed, expected = (np.append(part[~rare], part[rare].sum()) for part in (observed, expected))
    assert stats.chisquare(observed, expected).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(("count", "trials"), [(2, 1), (5, 1), (5, 2)])
def test_plusplus_samples_by_weighted_squared_distance(count, trials):
    options = {"sample_weight": WEIGHTS, "n_local_trials": trials}
    draws = [tuple(kmeans_plusplus(POINTS, count, random_state=seed, **options)[1]) for seed in range(10_000)]
    assert_matches_distribution(draws, compute_exact_probabilities(count, trials))


@pytest.mark.slow
def test_filtered_passes_sample_by_weighted_squared_distance():
    # The pivot filter excludes the rows of zero weight, so it applies to every pass.
    X = np.pad(POINTS, ((0, 2048), (0, 512))).astype(np.float32)
    options = {"sample_weight": np.pad(WEIGHTS, (0, 2048)), "n_local_trials": 2}
    draws = [tuple(kmeans_plusplus(X, 4, random_state=seed, **options)[1]) for seed in range(400)]
    assert_matches_distribution(draws, compute_exact_probabilities(4, 2))


@pytest.mark.parametrize("trials", [1, None])
def test_seeding_selects_every_distinct_row_of_heavy_tailed_data(trials):
    rng = np.random.default_rng(0)
    distinct_rows = rng.normal(size=(30, 32)) * 2.0 ** np.arange(30)[:, None]
    X = distinct_rows[np.minimum(rng.geometric(0.2, 40_001) - 1, 29)]
    centers, _ = kmeans_plusplus(X, 30, n_local_trials=trials, random_state=0)
    assert_array_equal(np.unique(centers, axis=0), np.unique(distinct_rows, axis=0))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wide_sparse_rows_give_same_seeds_as_dense_rows(dtype, metric):
    rng = np.random.default_rng(0)
    X = (rng.random((150, 2000)) * (rng.random((150, 2000)) < 2 / np.arange(1, 2001))).astype(dtype)
    X = X[rng.integers(150, size=300)]
    for seed in range(3):
        expected = kmeans_plusplus(X, 25, metric=metric, random_state=seed)[1]
        assert_array_equal(
            kmeans_plusplus(sparse.csr_array(X), 25, metric=metric, random_state=seed)[1], expected
        )


def get_initial_indices(init, seed):
    """Returns the row indices of the initial centers, by stopping the fit at the first callback."""
    model = KMeans(2, init=init, effort="plain", random_state=seed, callback=lambda _: True)
    return tuple(assign(model.fit(POINTS, sample_weight=WEIGHTS).cluster_centers_, POINTS)[0])


def test_orss_samples_first_pair_by_squared_distance():
    pairs = np.outer(WEIGHTS, WEIGHTS) * SQUARED_DISTANCES
    probabilities = {
        pair: probability / pairs.sum() for pair, probability in np.ndenumerate(pairs) if probability
    }
    assert_matches_distribution([get_initial_indices("orss", seed) for seed in range(4000)], probabilities)


@pytest.mark.parametrize("weights", [None, np.arange(1.0, 5)])
def test_random_init_samples_by_weight_without_replacement(weights):
    X, fractions = np.eye(4), np.full(4, 0.25) if weights is None else weights / weights.sum()
    models = (KMeans(4, init="random", n_init=1, effort="plain", random_state=seed) for seed in range(2000))
    draws = [
        tuple(model.fit(X, sample_weight=weights).cluster_centers_.argmax(axis=1)[:2]) for model in models
    ]
    assert_matches_distribution(
        draws,
        {
            (a, b): fractions[a] * fractions[b] / (1 - fractions[a])
            for a in range(4)
            for b in range(4)
            if a != b
        },
    )


@pytest.mark.slow
@pytest.mark.parametrize(("width", "trials"), [(2, 1), (2, None), (64, None)])
def test_batched_seeding_potential_matches_scikit_learn(width, trials):
    X = make_blobs(1500, width, k=150, spread=3) * np.random.default_rng(1).lognormal(0, 0.5, (1500, 1))

    def compute_potentials(seeder, data):
        runs = (seeder(data, 130, n_local_trials=trials, random_state=seed)[0] for seed in range(25))
        return [assign(X, centers)[1].sum() for centers in runs]

    expected = compute_potentials(cluster.kmeans_plusplus, X)
    for data in (X, sparse.csr_array(X)):
        assert stats.ttest_ind(compute_potentials(kmeans_plusplus, data), expected).pvalue > 1e-3


def test_seeding_pass_count_is_far_below_n_clusters():
    assert KMeans(500, effort="plain", max_iter=1, random_state=0).fit(make_blobs(20_000, 40)).n_passes_ < 50


def test_seeding_resolves_differences_below_float32_precision():
    X = np.array([[0.0], [1e12], [1e12 + 1], [1e12 + 2], [1]]).repeat(20, axis=0)
    assert len(np.unique(kmeans_plusplus(X, 5, random_state=0)[0])) == 5


def test_plusplus_avoids_local_optimum_of_rectangle():
    X = np.array([[0.0, 0], [0, 1], [100, 0], [100, 1]])
    assert KMeans(2, init=[[50, 0], [50, 1]]).fit(X).inertia_ == 10_000
    for seed in range(50):
        centers, _ = kmeans_plusplus(X, 2, n_local_trials=1, random_state=seed)
        assert KMeans(2, init=centers).fit(X).inertia_ == 1


def test_parallel_seeding_selects_rows_and_beats_random_init():
    X = make_blobs(2000, 4, k=30, spread=30)
    centers = kmeans_parallel(X, 30, random_state=0)
    assert_array_equal(assign(centers, X)[1], 0)
    assert assign(X, centers)[1].sum() < 0.1 * assign(X, X[:30])[1].sum()


def test_callable_init_receives_data_and_random_state():
    X, received_x = make_blobs(), []

    def init(data, n_clusters, random_state):
        received_x.append(data is X)
        return data[random_state.choice(len(data), n_clusters, replace=False)]

    first, second = (KMeans(6, init=init, n_init=3, random_state=1).fit(X) for _ in range(2))
    assert received_x == [True] * 6
    assert_array_equal(first.cluster_centers_, second.cluster_centers_)
