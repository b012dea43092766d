"""Tests that `k_means_batch` matches a separate `k_means` call for each problem."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from interpreter import linux_only, run_forked
from nucleate import k_means, k_means_batch
from oracle import make_blobs, parametrize_effort


def make_problems(count=9, n=120, d=5, dtype=np.float32):
    return np.stack([make_blobs(n, d, seed=seed) for seed in range(count)]).astype(dtype)


def assert_matches_separate_fits(problems, k, sample_weight=None, init="k-means++", **options):
    batch = k_means_batch(problems, k, sample_weight=sample_weight, init=init, random_state=3, **options)
    assert [len(part) for part in batch] == [len(problems)] * 3
    for i, X in enumerate(problems):
        weights = None if sample_weight is None else sample_weight[i]
        problem_init = init[i] if np.ndim(init) == 3 else init
        separate_fit = k_means(X, k, sample_weight=weights, init=problem_init, random_state=3, **options)
        for batch_output, expected in zip(batch, separate_fit, strict=True):
            assert_array_equal(batch_output[i], expected)
    return batch


@parametrize_effort
@pytest.mark.parametrize("d", [1, 5])
@pytest.mark.parametrize("n_threads", [1, 3])
def test_array_batch_matches_separate_fits(effort, d, n_threads):
    centers, labels, inertia = assert_matches_separate_fits(
        make_problems(14, d=d), 7, effort=effort, n_threads=n_threads
    )
    assert (centers.shape, labels.shape, inertia.shape) == ((14, 7, d), (14, 120), (14,))
    assert (centers.dtype, labels.dtype, inertia.dtype) == (np.float32, np.int32, np.float64)


@pytest.mark.parametrize(
    "options",
    [{"metric": "cosine"}, {"init": "random", "n_init": 3}, {"max_iter": 2}, {"tol": 0.5, "effort": "plain"}],
    ids=str,
)
def test_options_apply_to_every_problem(options):
    assert_matches_separate_fits(make_problems(), 4, **options)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda X: X[::-2, ::2, 1:],
        lambda X: X.astype(">f8"),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(np.int8),
        lambda X: X.astype(np.longdouble),
    ],
)
def test_batch_accepts_any_layout_and_dtype(form):
    assert isinstance(assert_matches_separate_fits(form(make_problems()), 3)[1], np.ndarray)


def test_list_batch_accepts_mixed_types_and_sizes():
    problems = [
        make_blobs(30_000),
        make_blobs(50).astype(np.float32),
        sparse.csr_array(make_blobs(200)),
        pd.DataFrame(make_blobs(70)),
        make_blobs(3).tolist(),
    ]
    centers, labels, _ = assert_matches_separate_fits(problems, 3, n_threads=2)
    assert centers.dtype == np.float64
    assert isinstance(labels, list)


def test_batch_accepts_memmap(tmp_path):
    np.save(tmp_path / "problems.npy", make_problems())
    problems = np.load(tmp_path / "problems.npy", mmap_mode="r")
    assert_matches_separate_fits(problems, 3)
    assert_matches_separate_fits([make_blobs(), problems[0]], 3)


def test_weighted_batch_matches_separate_fits():
    weights = np.random.default_rng(0).integers(4, size=(9, 120))
    assert_matches_separate_fits(make_problems(), 4, weights)
    assert_matches_separate_fits(list(make_problems()), 4, weights)
    assert_matches_separate_fits(
        [make_blobs(120), make_blobs(40), make_blobs(60)], 4, [weights[0] * 1e30, None, list(weights[1, :60])]
    )


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
def test_init_is_shared_or_per_problem():
    problems = make_problems()
    assert_matches_separate_fits(problems, 4, init=problems[0, :4], max_iter=1)
    assert_matches_separate_fits(problems, 4, init=problems[:, :4], max_iter=1)


@pytest.mark.parametrize("n_threads", [1, 4])
def test_error_reports_first_invalid_problem(n_threads):
    problems = make_problems(200)
    problems[[99, 100, 150], 7, 2] = np.nan
    with pytest.raises(ValueError, match=r"Problem 99: .* NaN at row 7, column 2"):
        k_means_batch(problems, 3, effort="plain", n_threads=n_threads)


@pytest.mark.parametrize(
    ("problems", "options", "message"),
    [
        ([], {}, "at least one problem"),
        (np.zeros((0, 5, 2)), {}, "at least one problem"),
        (np.zeros((2, 5, 0)), {}, "Problem 0"),
        (np.eye(4), {}, "three dimensions"),
        (7, {}, "not int"),
        ([make_blobs(), make_blobs(d=2)], {}, "Problem 1 has 2 columns, but problem 0 has 5"),
        ([make_blobs(), make_blobs(2)], {}, "Problem 1: n_samples=2 should be >= n_clusters=3"),
        ([make_blobs(), [["a"]]], {}, "Problem 1: .*not numbers"),
        ([make_blobs(), make_blobs() * 1e200], {}, "Problem 1: .*overflow"),
        (np.ma.masked_less(make_problems(), 0), {}, "masked"),
        (make_problems(2), {"sample_weight": np.ones(120)}, "each of the 2 problems"),
        (make_problems(2), {"sample_weight": np.ones(2)}, "Problem 0: .*one number"),
        (make_problems(2), {"sample_weight": np.ones((120, 2))}, "each of the 2 problems"),
        (make_problems(2), {"sample_weight": [np.ones(121), np.ones(119)]}, "Problem 0: .*121 values"),
        (make_problems(2), {"sample_weight": [None, -np.ones(120)]}, "Problem 1: .*negative"),
        (make_problems(2), {"init": np.ones((6, 5))}, "init must have shape"),
        (make_problems(2), {"init": np.ones((2, 3, 4))}, "Problem 0"),
        (make_problems(2), {"init": print}, "no callable"),
        (make_problems(2), {"effort": "none"}, "effort must be one of"),
    ],
)
def test_invalid_input_is_rejected(problems, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        k_means_batch(problems, 3, **options)


def test_too_few_distinct_rows_warns_once():
    problems = make_problems()
    problems[[4, 6]] = 1
    with pytest.warns(ConvergenceWarning, match="in 2 of the problems, first in problem 4") as caught:
        assert k_means_batch(problems, 3)[2][4] == 0
    assert len(caught) == 1


def iterate_optimal_inertias(values, weights):
    """Yields the optimal 1-D inertia for k = 1, 2, ..., computed by the quadratic recurrence."""
    order = np.argsort(values)
    x, w, n = values[order], weights[order], len(values)
    costs = np.full((n + 1, n + 1), np.inf)
    for start in range(n):
        offsets = x[start:] - x[start]
        total, moment, squares = (np.cumsum(w[start:] * offsets**power) for power in range(3))
        costs[start, start + 1 :] = squares - moment**2 / total
    best = costs[0]
    while True:
        yield best[n]
        best = (best[:, None] + costs).min(axis=0)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_1d_problems_reach_optimal_inertia(is_weighted):
    rng, n = np.random.default_rng(0), 300
    values = np.stack(
        [
            rng.normal(size=n),
            rng.lognormal(0, 2, n),
            rng.standard_cauchy(n),
            rng.normal(size=n) + 100 * rng.integers(12, size=n),
            rng.random(n).round(2),
            # Even spacing gives many values of k the same marginal inertia reduction.
            np.arange(n),
        ]
    )
    weights = rng.lognormal(size=values.shape) if is_weighted else np.ones(values.shape)
    optima = zip(*map(iterate_optimal_inertias, values, weights, strict=True), strict=True)
    for k, expected in zip(range(1, 80), optima, strict=False):
        inertia = k_means_batch(values[:, :, None], k, sample_weight=weights, random_state=k)[2]
        assert_allclose(inertia, expected, rtol=1e-6)


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("n_threads", [1, 2])
def test_sigint_interrupts_batch_and_quantizer(n_threads):
    code = f"""
        import signal, threading
        from nucleate import ProductQuantizer
        X, options = np.random.rand(2000, 50, 4), {{"n_threads": {n_threads}, "n_init": 10**9}}
        for job in (
            lambda: nucleate.k_means_batch(X, 3, **options),
            lambda: ProductQuantizer(50, **options).fit(X.reshape(2000, -1)),
        ):
            try:
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
                job()
            except KeyboardInterrupt:
                print(nucleate.k_means_batch([np.eye(2)], 2)[2][0])
    """
    assert run_forked(code).split() == ["0.0"] * 2
