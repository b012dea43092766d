"""Size limits hold, and without weights the labels have the minimum inertia within them."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linprog

from interpreter import WATCHDOG, linux_only, run_python
from nucleate import BalancedKMeans, KMeans, assign
from oracle import (
    as_float64,
    assert_centers_are_means,
    compute_squared_distances,
    make_blobs,
    make_column,
    make_stop_callback,
    normalize_rows,
    parametrize_dense_and_sparse,
    parametrize_effort,
)

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct clusters")

DATA = {
    "blobs": lambda rng, shape: make_blobs(*shape, k=3, seed=rng),
    "sorted": lambda rng, shape: np.sort(rng.lognormal(size=shape), axis=0),
    "ties": lambda rng, shape: rng.integers(1, 4, shape) * 1.0,
    "duplicates": lambda rng, shape: rng.normal(size=(4, shape[1]))[rng.geometric(0.5, shape[0]) % 4],
    "constant": lambda rng, shape: np.full(shape, 0.3),
    "large offset": lambda rng, shape: 1.7e9 + rng.normal(size=shape),
}
FORMS = {
    "float64": np.asarray,
    "float32": lambda X: X.astype("f4"),
    "float16": lambda X: X.astype("f2"),
    "integers": lambda X: np.ceil(10 * np.abs(X)).astype("i4"),
    "csr": sparse.csr_array,
    "Fortran": np.asfortranarray,
}


def draw_sizes(rng, total, k):
    """Returns `k` integer sizes of at least 1 that sum to `total`."""
    return 1 + rng.multinomial(total - k, rng.dirichlet(np.ones(k)))


def draw_bounds(sizes, rng):
    return sizes - rng.integers(sizes + 1), sizes + rng.integers(4, size=len(sizes))


LIMITS = {
    "equal": lambda rng, n, k: (None, None),
    "min": lambda rng, n, k: (int(0.8 * n / k), None),
    "max": lambda rng, n, k: (None, int(1.2 * n / k) + 1),
    "both": lambda rng, n, k: (int(0.8 * n / k), int(1.2 * n / k) + 1),
    "exact for each": lambda rng, n, k: (draw_sizes(rng, n, k),) * 2,
    "range for each": lambda rng, n, k: draw_bounds(draw_sizes(rng, n, k), rng),
    "one cluster": lambda rng, n, k: (np.eye(k)[0] * (n // 2), np.full(k, np.inf)),
}
WEIGHTS = {
    "integer": lambda rng, n: rng.integers(1, 6, n) * 1.0,
    "lognormal": lambda rng, n: rng.lognormal(0, 1.5, n) + 1,
    "some zero": lambda rng, n: np.arange(n) % 3 * 2.5,
    "one dominant": lambda rng, n: np.where(np.arange(n) == n // 2, 10.0 * n, 1),
}
each_kind = pytest.mark.parametrize("kind", DATA)
each_limit = pytest.mark.parametrize("limits", LIMITS)


def resolve_bounds(limits, total, k, counts_rows=True):
    """Returns the minimum and the maximum size of each cluster."""
    lower, upper = limits
    if lower is None and upper is None:
        lower, upper = (total // k, -(-total // k)) if counts_rows else (total / k, total / k)
    lower, upper = 0 if lower is None else lower, total if upper is None else upper
    return np.broadcast_to(lower, k), np.broadcast_to(np.minimum(upper, total), k)


def solve_linear_program(costs, lower, upper, weights):
    """Returns the minimum cost if rows may be split. Without weights, an optimum splits no row."""
    (n, k), unit = costs.shape, costs.max() or 1
    rows = sparse.kron(sparse.eye_array(n), np.ones((1, k)))
    loads = sparse.kron(np.ones((1, n)), sparse.eye_array(k))
    tolerances = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    within, sizes = sparse.vstack([loads, -loads]), np.concatenate([upper, -lower])
    result = linprog(costs.ravel() / unit, within, sizes, rows, weights, options=tolerances)
    assert result.success, result.message
    return result.fun * unit


def compute_dual_bound(costs, prices, lower, upper, weights):
    """Returns the lower bound that `prices` give on the cost of any assignment within the limits."""
    descending = np.argsort(-prices)
    ranges = (upper - lower)[descending]
    extra = (weights.sum() - lower.sum() - (ranges.cumsum() - ranges)).clip(0, ranges)
    return weights @ (costs + prices).min(axis=1) - prices @ lower - prices[descending] @ extra


def select_costs(costs, labels):
    return costs[np.arange(len(costs)), labels]


def assert_sizes_hold(labels, limits, k, weights=None):
    loads = np.bincount(labels, weights, k)
    lower, upper = resolve_bounds(limits, loads.sum(), k, weights is None)
    slack = 0
    if weights is not None:
        # Equal loads are not always attainable. test_weighted_limits.py has stricter bounds for them.
        slack = weights.max() if all(limit is None for limit in limits) else 1e-12 * loads.sum()
    assert (lower - slack <= loads).all() and (loads <= upper + slack).all(), (loads, lower, upper)


def assert_optimal(labels, costs, limits, rounding=1e-9):
    n, k = costs.shape
    assert_sizes_hold(labels, limits, k)
    expected = solve_linear_program(costs, *resolve_bounds(limits, n, k), np.ones(n))
    assert select_costs(costs, labels).sum() == pytest.approx(expected, abs=rounding * costs.max() * n)


def compute_costs(model, X):
    return compute_squared_distances(
        normalize_rows(X) if model.metric == "cosine" else X, model.cluster_centers_
    )


def assert_predicts_labels(model, X):
    """`predict` reproduces `labels_` on every group of equal rows that has one label."""
    _, first_rows, groups = np.unique(as_float64(X), axis=0, return_index=True, return_inverse=True)
    is_split_group = np.bincount(groups, model.labels_ != model.labels_[first_rows][groups]) > 0
    assert_array_equal(model.predict(X)[~is_split_group[groups]], model.labels_[~is_split_group[groups]])


def assert_consistent_model(model, X, weights=None, rounding=1e-9):
    """The limits hold, the totals match the labels, and unweighted labels minimize the priced cost."""
    costs, labels, k = compute_costs(model, X), model.labels_, model.n_clusters
    assert_sizes_hold(labels, (model.size_min, model.size_max), k, weights)
    priced, slack = costs + model.prices_, rounding * (costs.max() + np.abs(model.prices_).max())
    if weights is None:
        for chosen in (labels, model.predict(X)):
            assert (select_costs(priced, chosen) <= priced.min(axis=1) + slack).all()
    assert_predicts_labels(model, X)
    weights = np.ones(len(labels)) if weights is None else weights
    assert_array_equal(model.cluster_sizes_, np.bincount(labels, minlength=k))
    assert_allclose(model.cluster_weights_, np.bincount(labels, weights, k), rtol=1e-12)
    expected = np.bincount(labels, select_costs(costs, labels) * weights, k)
    assert_allclose(model.cluster_inertia_, expected, rtol=rounding, atol=slack * weights.sum())
    assert model.inertia_ == pytest.approx(model.cluster_inertia_.sum())


def assert_optimal_model(model, X, rounding=1e-9):
    assert_consistent_model(model, X, rounding=rounding)
    assert_optimal(model.labels_, compute_costs(model, X), (model.size_min, model.size_max), rounding)


@each_kind
@each_limit
def test_assign_matches_linear_program(kind, limits):
    rng = np.random.default_rng(0)
    for n, d, k in [(9, 1, 9), (61, 2, 5), (100, 20, 18)]:
        X = DATA[kind](rng, (n, d))
        centers, sizes = X[rng.integers(n, size=k)], LIMITS[limits](rng, n, k)
        lower, upper = resolve_bounds(sizes, n, k) if limits == "equal" else sizes
        labels, distances = assign(X, centers, size_min=lower, size_max=upper)
        assert_optimal(labels, compute_squared_distances(X, centers), sizes)
        assert_allclose(distances, select_costs(compute_squared_distances(X, centers), labels), rtol=1e-12)


@each_kind
@each_limit
@parametrize_effort
def test_fit_matches_linear_program(kind, limits, effort):
    rng = np.random.default_rng(1)
    X, sizes = DATA[kind](rng, (83, 3)), LIMITS[limits](rng, 83, 6)
    assert_optimal_model(BalancedKMeans(6, *sizes, effort=effort, random_state=0).fit(X), X)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("width", [2, 70])
def test_every_input_type_and_metric(form, metric, width):
    X = FORMS[form](make_blobs(150, width, k=4))
    model = BalancedKMeans(7, 15, 25, metric=metric, random_state=0).fit(X)
    # Directions are rounded to the type of the centers.
    rounding = 1e-6 if metric == "cosine" else 1e-9
    assert model.cluster_centers_.dtype == ("f4" if form == "float32" else "f8")
    assert_optimal_model(model, X, rounding=rounding)
    labels, _ = assign(X, model.cluster_centers_, size_max=22, metric=metric)
    assert_optimal(labels, compute_costs(model, X), (None, 22), rounding=rounding)


@parametrize_effort
@parametrize_dense_and_sparse
def test_cosine_zero_row_counts_toward_size_and_moves_no_center(effort, form):
    X = form(np.array([[0.0, 0], [3, 0], [0, 0], [0, 2], [5, 0], [0, 0]]))
    model = BalancedKMeans(2, metric="cosine", effort=effort, random_state=0).fit(X)
    assert sorted(model.cluster_centers_.tolist()) == [[0, 1], [1, 0]]
    assert_array_equal(model.cluster_sizes_, 3)
    assert model.inertia_ == 0


@parametrize_effort
@pytest.mark.parametrize("k", [1, 39, 40])
def test_minimum_and_maximum_n_clusters(effort, k):
    X = make_blobs(40)
    model = BalancedKMeans(k, effort=effort, random_state=0).fit(X)
    assert_optimal_model(model, X)
    assert_centers_are_means(model, X, np.ones(40))


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random", "first", "orss", "given", "callable"])
@pytest.mark.parametrize("max_iter", [1, 300])
def test_every_init_with_few_or_many_iterations(init, max_iter):
    X = make_blobs(120)
    init = {"given": X[:5], "callable": lambda X, k, random_state: X[-k:]}.get(init, init)
    model = BalancedKMeans(5, init=init, max_iter=max_iter, tol=0, random_state=0).fit(X)
    assert_optimal_model(model, X)
    assert 1 <= model.n_iter_ <= max_iter
    if max_iter > 1:
        assert model.converged_
        assert_centers_are_means(model, X, np.ones(120))


def test_n_init_auto_is_one_run_and_more_runs_lower_inertia():
    X = make_blobs(400, 2, k=30)
    auto, one, many = (
        BalancedKMeans(12, init="random", n_init=n_init, effort="plain", random_state=0).fit(X).inertia_
        for n_init in ("auto", 1, 20)
    )
    assert auto == one > many


def test_inactive_limits_give_the_nearest_centers():
    X = make_blobs()
    model = BalancedKMeans(6, 0, init=X[:6], tol=0).fit(X)
    assert_array_equal(model.labels_, KMeans(6, init=X[:6], tol=0).fit(X).labels_)
    assert np.ptp(model.prices_) == 0
    assert_array_equal(assign(X, X[:6], size_max=600), assign(X, X[:6]))
    assert_array_equal(assign(X, X[:6], sample_weight=np.arange(600)), assign(X, X[:6]))


def test_assign_accepts_fewer_rows_than_centers_and_zero_capacity():
    labels, distances = assign(make_column([0, 1]), make_column([0, 5, 9, 20]), size_max=[0, 1, 1, 1])
    assert_array_equal(labels, [1, 2])
    assert_array_equal(distances, [25, 64])


@pytest.mark.parametrize("weighting", WEIGHTS)
@pytest.mark.parametrize("kind", ["blobs", "sorted", "ties", "duplicates"])
@pytest.mark.parametrize("limits", ["equal", "min", "max", "both", "range for each"])
def test_weighted_limits_hold_for_each_kind_of_data(weighting, kind, limits):
    rng = np.random.default_rng(2)
    X, weights = DATA[kind](rng, (90, 2)), WEIGHTS[weighting](rng, 90)
    # The loads of one random assignment, so that the limits can be met.
    loads = np.bincount(rng.integers(5, size=90), weights)
    size_min, size_max = {
        "equal": (None, None),
        "min": (loads.min(), None),
        "max": (None, loads.max()),
        "both": (loads.min(), loads.max()),
        "range for each": (0.98 * loads, 1.02 * loads),
    }[limits]
    model = BalancedKMeans(5, size_min, size_max, random_state=0).fit(X, sample_weight=weights)
    assert_consistent_model(model, X, weights)
    labels, _ = assign(X, X[:5], size_min=size_min, size_max=size_max, sample_weight=weights)
    if limits != "equal":
        assert_sizes_hold(labels, (size_min, size_max), 5, weights)


@pytest.mark.parametrize("unit", [2.0**-900, 0.25, 2.0**900])
def test_result_is_invariant_to_weight_scale(unit):
    X, weights = make_blobs(), np.arange(600.0) % 7
    expected, model = (
        BalancedKMeans(4, 400 * scale, 500 * scale, random_state=0).fit(X, sample_weight=weights * scale)
        for scale in (1, unit)
    )
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.cluster_weights_, expected.cluster_weights_ * unit)


@parametrize_dense_and_sparse
@pytest.mark.parametrize("kind", ["blobs", "sorted", "ties", "duplicates", "large offset"])
@pytest.mark.parametrize("limits", ["equal", "both"])
def test_duality_gap_of_large_fit_is_within_rounding_error(form, kind, limits):
    rng, n, k = np.random.default_rng(3), 10_003, 24
    X, sizes = DATA[kind](rng, (n, 4)), LIMITS[limits](rng, n, k)
    model = BalancedKMeans(k, *sizes, max_iter=5, random_state=0).fit(form(X))
    assert_consistent_model(model, form(X))
    bound = compute_dual_bound(
        compute_costs(model, X), model.prices_, *resolve_bounds(sizes, n, k), np.ones(n)
    )
    assert model.inertia_ == pytest.approx(bound, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_duplicates_beyond_edge_budget_are_assigned_at_minimum_cost(is_weighted):
    rng, n, k = np.random.default_rng(4), 200_000, 12
    X, weights = (
        rng.integers(3, size=(n, 2)).astype(float),
        rng.integers(1, 1 + 8 * is_weighted, n, endpoint=True),
    )
    model = BalancedKMeans(k, max_iter=2, random_state=0).fit(X, sample_weight=weights)
    assert_consistent_model(model, X, weights)
    costs, limits = (
        compute_costs(model, X),
        resolve_bounds((None, None), weights.sum(), k, counts_rows=not is_weighted),
    )
    rounding = is_weighted * k * weights.max() * costs.max()
    expected = compute_dual_bound(costs, model.prices_, *limits, weights)
    assert model.inertia_ == pytest.approx(expected, 1e-9, rounding)


@pytest.mark.parametrize("effort", ["plain", "auto", "thorough"])
def test_fit_terminates_when_costs_span_many_orders_of_magnitude(effort):
    code = f"""
        {WATCHDOG}
        for seed, k in enumerate([5, 17, 40] * 4):
            X = np.random.default_rng(seed).standard_cauchy((130, 40)) ** 3
            model = nucleate.BalancedKMeans(k, effort={effort!r}, max_iter=3, random_state=seed).fit(X)
            print(np.ptp(model.cluster_sizes_) <= 1)
    """
    assert run_python(code).split() == ["True"] * 12


@pytest.mark.parametrize("kind", ["blobs", "ties"])
@pytest.mark.parametrize("weighting", [None, "lognormal"])
def test_result_is_independent_of_thread_count(kind, weighting):
    rng = np.random.default_rng(4)
    X = DATA[kind](rng, (20_000, 6)).astype("f4")
    weights = WEIGHTS[weighting](rng, len(X)) if weighting else None

    def compute_result_bytes(n_threads):
        model = BalancedKMeans(24, max_iter=4, n_threads=n_threads, random_state=0).fit(
            X, sample_weight=weights
        )
        size_max = model.cluster_weights_.mean() * 1.1
        labels, _ = assign(X, X[:24], size_max=size_max, sample_weight=weights, n_threads=n_threads)
        results = model.cluster_centers_, model.labels_, model.prices_, model.cluster_weights_, labels
        return model.inertia_, *(result.tobytes() for result in results)

    assert compute_result_bytes(1) == compute_result_bytes(2) == compute_result_bytes(5)


def test_low_rank_fit_is_independent_of_thread_count():
    """With this many clusters, the assignment prunes by principal components."""
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(16_000, 5)) @ rng.normal(size=(5, 200))).astype("f4")
    first, second = (
        BalancedKMeans(400, max_iter=2, n_threads=n_threads, random_state=0).fit(X) for n_threads in (1, 40)
    )
    assert_array_equal(first.labels_, second.labels_)
    assert_array_equal(first.prices_, second.prices_)
    assert set(first.cluster_sizes_) == {40}
    rows = slice(0, None, 50)
    costs = compute_squared_distances(X[rows], first.cluster_centers_) + first.prices_
    assert_allclose(costs[np.arange(len(costs)), first.labels_[rows]], costs.min(axis=1), rtol=1e-9)


def test_predict_uses_prices_but_transform_and_score_do_not():
    X, new = np.split(np.random.default_rng(0).lognormal(size=(8000, 2)), 2)
    model = BalancedKMeans(5, random_state=0)
    assert model.fit_predict(X) is model.labels_
    assert_array_equal(model.predict(X), model.labels_)
    costs = compute_squared_distances(new, model.cluster_centers_)
    labels = pickle.loads(pickle.dumps(model)).predict(new)
    assert_array_equal(labels, (costs + model.prices_).argmin(axis=1))
    assert_allclose(np.bincount(labels), 800, rtol=0.15)
    moved = np.flatnonzero(labels != costs.argmin(axis=1))[:1]
    assert model.predict(new[moved]).item() == labels[moved].item()
    assert_allclose(model.transform(new) ** 2, costs)
    assert model.score(new) == pytest.approx(-costs.min(axis=1).sum())


@pytest.mark.parametrize(("prices", "cause"), [([0, 0], "expected 3, got 2"), ([0, np.nan, 0], "NaN")])
def test_edited_prices_are_checked(prices, cause):
    model = BalancedKMeans(3).fit(make_blobs())
    model.prices_ = prices
    with pytest.raises(ValueError, match=cause):
        model.predict(make_blobs())


@pytest.mark.parametrize(
    ("limits", "weight", "cause"),
    [
        ({"size_min": 34}, None, "size_min.* 102 .* 100 rows"),
        ({"size_max": 33}, None, "size_max.* 99 .* 100 rows"),
        ({"size_max": [10, 20, 30]}, None, "size_max.* 60 .* 100 rows"),
        ({"size_max": 80}, 2.5, "size_max.* 240 .* 250"),
        ({"size_min": 90}, 2.5, "size_min.* 270 .* 250"),
        ({"size_min": 30, "size_max": [50, 20, 50]}, None, "size_min=30 and size_max=20 of cluster 1"),
        ({"size_min": 33.2, "size_max": 33.8}, None, "whole number.*33.2.*33.8"),
        ({"size_min": [1, 2]}, None, "size_min has 2 values.* 3 clusters"),
        ({"size_max": [100]}, None, "size_max has 1 values.* 3 clusters"),
        ({"size_min": -1}, None, "size_min.*-1"),
        ({"size_max": np.nan}, None, "size_max.*NaN"),
        ({"size_min": np.inf}, None, "size_min.*inf"),
        *(
            ({"size_max": invalid}, None, "size_max must be a number")
            for invalid in ("40", True, 1j, [[40] * 3])
        ),
        *(
            ({"size_min": invalid}, None, "size_min must be a number")
            for invalid in ([1, None, 1], [1, [2], 3])
        ),
    ],
    ids=str,
)
def test_invalid_limits_raise_and_preserve_the_fitted_model(limits, weight, cause):
    X = make_blobs(100)
    model = BalancedKMeans(3).fit(X)
    prices = model.prices_
    with pytest.raises(ValueError, match=cause):
        model.set_params(**limits).fit(X, sample_weight=weight)
    assert model.prices_ is prices
    with pytest.raises(ValueError, match=cause):
        assign(X, X[:3], sample_weight=weight, **limits)


@pytest.mark.parametrize("form", [list, tuple, lambda sizes: np.array(sizes[::-1], ">u2")[::-1]])
def test_limits_in_any_form(form):
    assert BalancedKMeans(3, form([10, 20, 70])).fit(make_blobs(100)).cluster_sizes_.tolist() == [10, 20, 70]


def test_underflow_of_active_prices_is_rejected():
    with pytest.raises(ValueError, match="too small for float64"):
        BalancedKMeans(2, random_state=0).fit(np.array([[1.0], [2.0], [3.0], [90.0]]) * 1e-200)


def test_dask_is_rejected():
    X = da.from_array(make_blobs())
    model = BalancedKMeans(3).fit(make_blobs())
    for call in (model.fit, model.predict, model.transform, lambda X: assign(X, make_blobs(3), size_max=300)):
        with pytest.raises(TypeError, match=r"Dask.*X\.compute"):
            call(X)


@parametrize_effort
@pytest.mark.parametrize("call", [1, 2, 9])
def test_stopped_fit_satisfies_the_limits(effort, call):
    X = make_blobs(3000, spread=0.5)
    model = BalancedKMeans(
        20, effort=effort, n_init=3, callback=make_stop_callback(call), random_state=0
    ).fit(X)
    assert not model.converged_
    assert_consistent_model(model, X)


@linux_only
@pytest.mark.parametrize(
    ("data", "k"),
    [
        ("rng.random((2_000_000, 2), 'f4')", 20),
        ("rng.random((100_000, 128), 'f4')", 256),
        ("rng.random((30_000, 2), 'f4')", 6000),
        ("rng.integers(3, size=(1_000_000, 2), dtype='u1')", 30),
    ],
)
def test_peak_memory_is_within_documented_bound(data, k):
    code = f"""
        rng = np.random.default_rng(0)
        X, model = {data}, nucleate.BalancedKMeans({k}, max_iter=2, n_threads=2, random_state=0)
        open("/proc/self/clear_refs", "w").write("5")
        before = read_status_bytes("VmRSS")
        model.fit(X)
        extra = read_status_bytes("VmHWM") - before
        print(extra / (0.35 * X.nbytes + 32 * len(X) + 64e6 + 2 * 32 * model.cluster_centers_.size))
    """
    assert 0 < float(run_python(code)) < 1
