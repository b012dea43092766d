"""Weighted size limits hold or raise, equal loads are close to equal, and `predict` reproduces `labels_`."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from nucleate import BalancedKMeans, assign
from oracle import (
    assert_centers_are_means,
    compute_squared_distances,
    make_column,
    make_stop_callback,
    parametrize_effort,
)

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct clusters")

WEIGHT_DISTRIBUTIONS = {
    "small integers": lambda rng, n: rng.integers(1, 6, n) * 1.0,
    "lognormal": lambda rng, n: rng.lognormal(0, 1.5, n),
    "pareto": lambda rng, n: 1 + rng.pareto(0.8, n),
    "bimodal": lambda rng, n: np.where(rng.random(n) < 0.1, rng.integers(200, 400, n), 1.0),
}


def compute_greedy_loads(weights, k):
    """Returns the loads when each weight, in descending order, goes to the lightest cluster."""
    loads = np.zeros(k)
    for weight in np.sort(weights)[::-1]:
        loads[loads.argmin()] += weight
    return loads


def assert_loads_within(labels, weights, k, size_min=None, size_max=None):
    loads = np.bincount(labels, weights, k)
    assert size_min is None or (loads >= np.multiply(size_min, 1 - 1e-12)).all(), (loads, size_min)
    assert size_max is None or (loads <= np.multiply(size_max, 1 + 1e-12)).all(), (loads, size_max)


def generate_towns(row_count=600, seed=0):
    """Returns integer coordinates, which are exact in every dtype, and heavy-tailed populations."""
    rng = np.random.default_rng(seed)
    cells = rng.choice(120 * 120, row_count, replace=False)
    return np.column_stack(np.divmod(cells, 120)).astype(float), rng.lognormal(8, 1.3, row_count).clip(
        max=3e5
    ).round()


@pytest.mark.parametrize("limits", [{"size_max": 7}, {"size_min": 2}, {"size_max": [7, 6]}], ids=str)
def test_two_heavy_rows_at_one_center_are_separated(limits):
    X, weights = make_column([0, 1, 10]), np.array([4, 4, 1])
    labels, _ = assign(X, make_column([0, 10]), sample_weight=weights, **limits)
    assert_array_equal(labels, [0, 1, 1])
    model = BalancedKMeans(2, **limits, random_state=0).fit(X, sample_weight=weights)
    assert sorted(model.cluster_weights_) == [4, 5]


@parametrize_effort
@pytest.mark.parametrize("max_iter", [1, 300])
def test_tight_limits_hold_at_every_effort(effort, max_iter):
    X, weights = generate_towns()
    size_min, size_max = np.multiply([0.995, 1.005], weights.sum() / 7)
    model = BalancedKMeans(7, size_min, size_max, effort=effort, max_iter=max_iter, random_state=0)
    assert_loads_within(model.fit_predict(X, sample_weight=weights), weights, 7, size_min, size_max)
    assert 1 <= model.n_iter_ <= max_iter


@pytest.mark.parametrize("call_number", [1, 4])
def test_limits_hold_after_a_callback_stops_the_fit(call_number):
    X, weights = generate_towns()
    size_max = 1.005 * weights.sum() / 7
    model = BalancedKMeans(7, size_max=size_max, callback=make_stop_callback(call_number), random_state=0)
    assert_loads_within(model.fit_predict(X, sample_weight=weights), weights, 7, size_max=size_max)


@pytest.mark.parametrize(
    ("weights", "limits", "message"),
    [
        ([1, 9, 1], {"size_max": 8}, "row 1 has sample_weight=9, but size_max is at most 8"),
        ([1, 9, 1], {"size_max": [8.5, 6]}, "row 1 has sample_weight=9, but size_max is at most 8.5"),
        ([4, 4, 4], {"size_max": 7}, "size_max=7 cannot be met.* best load reached is 8,"),
        ([1, 9, 1], {"size_min": 3}, "size_min=3 cannot be met.* best load reached is 2,"),
        ([2**40, 2**40, 2], {"size_max": 2**40 + 1}, f"best load reached is {2**40 + 2},"),
    ],
    ids=str,
)
def test_infeasible_limits_raise(weights, limits, message):
    X = make_column([0, 1, 10])
    with pytest.raises(ValueError, match=message):
        BalancedKMeans(2, **limits).fit(X, sample_weight=weights)
    with pytest.raises(ValueError, match=message):
        assign(X, X[:2], sample_weight=weights, **limits)


@pytest.mark.parametrize(
    ("weights", "limit"), [([0.1] * 6, 0.3), ([0.1, 0.2] * 2, 0.3), ([0.7, 0.1] * 2, 0.8)]
)
def test_rounding_error_of_decimal_weights_is_not_a_violation(weights, limit):
    model = BalancedKMeans(2, limit, limit).fit(make_column(range(len(weights))), sample_weight=weights)
    assert_allclose(model.cluster_weights_, limit, rtol=1e-15)


@pytest.mark.parametrize("seed", range(40))
def test_assign_matches_exhaustive_search_on_few_rows(seed):
    rng = np.random.default_rng(seed)
    X, centers, weights = rng.normal(size=(7, 2)), rng.normal(size=(3, 2)), rng.integers(0, 12, 7)
    size_min, size_max = weights.sum() / 3 * rng.uniform([[0.7], [1]], [[1], [1.3]], (2, 3))
    all_labels = np.array(list(itertools.product(range(3), repeat=7)))
    loads = weights @ np.eye(3)[all_labels]
    feasible_labels = all_labels[((size_min <= loads) & (loads <= size_max)).all(axis=1)]
    limits = {"size_min": size_min, "size_max": size_max, "sample_weight": weights}
    if len(feasible_labels) == 0:
        with pytest.raises(ValueError, match="cannot be met"):
            assign(X, centers, **limits)
        return
    labels, distances = assign(X, centers, **limits)
    assert_loads_within(labels, weights, 3, size_min, size_max)
    min_inertia = (compute_squared_distances(X, centers)[range(7), feasible_labels] @ weights).min()
    assert weights @ distances == pytest.approx(min_inertia)


@pytest.mark.parametrize("seed", range(3))
def test_repair_costs_little_more_than_splitting_rows(seed):
    X, weights = generate_towns(seed=seed)
    centers = BalancedKMeans(6, random_state=0).fit(X, sample_weight=weights).cluster_centers_ + 2
    size_max = 1.002 * weights.sum() / 6
    labels, distances = assign(X, centers, size_max=size_max, sample_weight=weights)
    assert_loads_within(labels, weights, 6, size_max=size_max)
    supplies = LinearConstraint(sparse.kron(sparse.eye_array(len(X)), np.ones((1, 6))), weights, weights)
    loads = LinearConstraint(sparse.kron(np.ones((1, len(X))), sparse.eye_array(6)), 0, size_max)
    fractional_optimum = milp(
        compute_squared_distances(X, centers).ravel(), constraints=[supplies, loads]
    ).fun
    assert fractional_optimum <= weights @ distances < 1.02 * fractional_optimum


@pytest.mark.parametrize("distribution", WEIGHT_DISTRIBUTIONS)
@pytest.mark.parametrize("seed", range(12))
def test_feasible_limits_hold_for_heavy_tailed_and_zero_weights(distribution, seed):
    rng = np.random.default_rng(seed)
    k = int(rng.integers(2, 12))
    row_count = k * int(rng.choice([3, 8, 30]))
    X = rng.normal(size=(row_count, rng.choice([1, 2, 10])))
    weights = WEIGHT_DISTRIBUTIONS[distribution](rng, row_count)
    weights[k:][rng.random(row_count - k) < 0.25] = 0
    greedy_loads = compute_greedy_loads(weights, k)
    random_loads = np.bincount(np.arange(row_count) % k, weights)
    size_min, size_max = [
        (None, greedy_loads.max()),
        (greedy_loads.min(), None),
        (greedy_loads.min(), greedy_loads.max()),
        (0.95 * random_loads, 1.05 * random_loads),
    ][seed % 4]
    model = BalancedKMeans(k, size_min, size_max, random_state=seed).fit(X, sample_weight=weights)
    assert_loads_within(model.labels_, weights, k, size_min, size_max)
    assert_array_equal(model.predict(X), model.labels_)
    assert model.n_iter_ < 100
    labels, _ = assign(X, X[:k], size_min=size_min, size_max=size_max, sample_weight=weights)
    assert_loads_within(labels, weights, k, size_min, size_max)
    # Without limits, the largest load is no worse than the greedy one, beyond the tolerance of 1%.
    equal_loads = BalancedKMeans(k, random_state=seed).fit(X, sample_weight=weights).cluster_weights_
    assert equal_loads.max() <= 1.02 * greedy_loads.max()


@parametrize_effort
def test_light_rows_compensate_for_a_heavy_row_between_two_groups(effort):
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal([-5, 0], 1, (150, 2)), rng.normal([5, 0], 1, (150, 2)), [[0, 0]]])
    weights = np.append(np.full(300, 2), 400)
    model = BalancedKMeans(2, effort=effort, random_state=0).fit(X, sample_weight=weights)
    assert_array_equal(model.cluster_weights_, [500, 500])
    # The prices describe the light rows, so rows next to them get the same labels.
    assert (model.predict(X + 1e-9) != model.labels_).sum() <= 2


@pytest.mark.parametrize("seed", range(3))
def test_equal_loads_of_heavy_tailed_weights_are_within_one_percent(seed):
    X, weights = generate_towns(seed=seed)
    model = BalancedKMeans(12, random_state=0).fit(X, sample_weight=weights)
    assert_allclose(model.cluster_weights_, weights.sum() / 12, rtol=0.01)


@pytest.mark.parametrize("heavy_weight", [1e3, 1e30])
def test_row_heavier_than_the_mean_load_is_alone_and_other_loads_are_equal(heavy_weight):
    X, weights = generate_towns(121)[0], np.append(heavy_weight, np.ones(120))
    model = BalancedKMeans(5, random_state=0).fit(X, sample_weight=weights)
    assert sorted(model.cluster_weights_) == [30, 30, 30, 30, heavy_weight]


@pytest.mark.parametrize("heavy_weight", [1e6, 1e30])
@pytest.mark.parametrize("size_min", [1e-320, 0.5, 30])
def test_size_min_holds_beside_a_dominant_weight(heavy_weight, size_min):
    X, weights = generate_towns(121)[0], np.append(heavy_weight, np.ones(120))
    model = BalancedKMeans(5, size_min, random_state=0).fit(X, sample_weight=weights)
    assert model.cluster_weights_.min() >= size_min


def test_fewer_positive_weights_than_clusters_is_not_an_error():
    model = BalancedKMeans(4, random_state=0).fit(make_column(range(6)), sample_weight=[0, 3, 0, 0, 5, 0])
    assert sorted(model.cluster_weights_) == [0, 0, 3, 5]


def test_fit_stops_if_no_row_fits_into_a_cluster():
    X, weights = generate_towns(50)
    model = BalancedKMeans(3, size_max=[np.inf, np.inf, 1], random_state=0).fit(
        X, sample_weight=weights + 2.3
    )
    assert model.cluster_weights_[2] == 0
    assert model.n_iter_ < 50


@pytest.mark.parametrize("weight_range", [(0, 2), (1, 6)], ids=str)
@pytest.mark.parametrize("seed", range(8))
def test_weighted_fit_converges_to_its_best_iterate(weight_range, seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(600, 2)), rng.integers(*weight_range, 600) * 1.0
    reports = []
    model = BalancedKMeans(20, tol=0, callback=reports.append, random_state=seed).fit(
        X, sample_weight=weights
    )
    assert model.converged_
    assert model.n_iter_ < 100
    assert model.inertia_ <= min(report.inertia for report in reports if report.inertia) * (1 + 1e-6)
    assert_centers_are_means(model, X, weights)
    assert np.ptp(model.cluster_weights_) <= 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("fit_dtype", ["f8", "f4"])
def test_predict_reproduces_labels_for_every_dtype_and_container(metric, fit_dtype):
    X, weights = generate_towns()
    weights[1] = 0.8 * weights.sum() / 6
    model = BalancedKMeans(6, metric=metric, random_state=0).fit(X.astype(fit_dtype), sample_weight=weights)
    model = pickle.loads(pickle.dumps(model))
    negative_zeros = np.where(X == 0, -0.0, X)
    for rows in (X, X.astype("f2"), X.astype("u1"), X.tolist(), sparse.csr_array(X), negative_zeros):
        assert_array_equal(model.predict(rows), model.labels_)
    assert_array_equal(model.predict(X[::-1]), model.labels_[::-1])
    assert 0 < len(model._override_labels) <= 5 * 6


def test_equal_rows_with_different_labels_predict_the_label_with_most_weight():
    X, weights = make_column([0, 0, 0, 9]), [5, 1, 1, 3]
    model = BalancedKMeans(2, random_state=0).fit(X, sample_weight=weights)
    assert model.labels_[0] != model.labels_[1]
    assert_array_equal(model.predict(X), model.labels_[[0, 0, 0, 3]])


def test_row_hash_is_stable_across_releases():
    model = BalancedKMeans(2, size_max=7, init=[[0, 0, 1], [10, 0, 1]], effort="plain")
    model.fit([[0, 0, 1], [1.5, 0, 1], [10, 0, 1]], sample_weight=[4, 4, 1])
    model.cluster_centers_, model.prices_ = np.array([[0.0, 0, 1], [10, 0, 1]]), np.zeros(2)
    model._override_hashes, model._override_labels = np.array([0x5B60B33FDA2E169C], "u8"), np.array([1], "i4")
    assert_array_equal(model.predict([[1.5, 0, 1], [1.5, 1, 0], [1, 0, 1.5]]), [1, 0, 0])
    with pytest.raises(ValueError, match="size limits"):
        model.to_sklearn()
    model.cluster_centers_, model.prices_ = model.cluster_centers_[:1], np.zeros(1)
    with pytest.raises(ValueError, match="less than the number of centers, 1, got 1"):
        model.predict([[1.5, 0, 1]])
