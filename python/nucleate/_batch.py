"""Many independent problems in one call."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from . import _fit, _input, _params, _table
from . import _nucleate_core as core
from ._arguments import Array
from ._params import Centers, Effort, Metric, NInit, ParameterError, RandomState, Seeding
from ._warnings import warn_convergence


def k_means_batch(
    problems: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    init: Seeding | Centers | Sequence[Centers] = "k-means++",
    n_init: NInit = "auto",
    max_iter: int = _fit.DEFAULT_MAX_ITER,
    tol: float = _fit.DEFAULT_TOL,
    random_state: RandomState = None,
    effort: Effort = "auto",
    metric: Metric = "euclidean",
    n_threads: int | None = None,
) -> tuple[Array, Any, Array]:
    """Clusters many matrices in parallel. Each gets the result that `k_means` would give it alone.

    Parameters
    ----------
    problems : array of shape (n_problems, n_samples, n_features), or a list of matrices
        The matrices. Those in a list can be dense or sparse, and can differ in rows but not in columns.
    n_clusters : int
        The number of clusters, which is the same for every problem.
    sample_weight : array of shape (n_problems, n_samples), a list, or None
        The weights of each problem's rows. In a list, None means equal weights.
    init : "k-means++", "k-means||", "random", "first", "orss" or array
        As in `KMeans`, but not a callable. An array of shape (n_clusters, n_features) initializes every
        problem, and one of shape (n_problems, n_clusters, n_features) initializes each separately.
    n_init, max_iter, tol, metric, n_threads
        As in `KMeans`.
    random_state : int, RandomState, Generator or None
        One seed is taken from it, and every problem uses that.
    effort : "auto", "plain", "thorough" or "fast"
        As in `KMeans`. On small problems "auto" runs many initializations, and "plain" is much faster.

    Returns
    -------
    centers : ndarray of shape (n_problems, n_clusters, n_features)
        Float32 if every problem is, and otherwise float64.
    labels : ndarray of shape (n_problems, n_samples)
        For a list of problems, a list of arrays.
    inertia : ndarray of shape (n_problems,)

    Examples
    --------
    >>> problems = np.array([[[0.0], [1.0], [9.0]], [[0.0], [7.0], [9.0]]])
    >>> centers, labels, inertia = nucleate.k_means_batch(problems, 2)
    >>> labels.tolist(), inertia.tolist()
    ([[0, 0, 1], [0, 1, 1]], [0.5, 2.0])
    """
    problems = _table.unwrap_xarray(problems)
    matrices, row_counts = _read_problems(problems)
    n_problems = len(row_counts)
    if n_problems == 0:
        raise ValueError("problems must contain at least one problem, but is empty.")
    params = _fit.CommonParams(n_clusters=n_clusters, n_init=n_init, max_iter=max_iter, tol=tol)
    common = _fit.build_fit_arguments(
        params, _read_init(init, n_problems, _params.check_int("n_clusters", n_clusters))
    )
    seed = _params.derive_seed(random_state)
    call = _input.build_call(_input.Data(matrices[0]), None, metric, n_threads, seed)
    call = replace(call, weights=_read_batch_weights(sample_weight, row_counts))
    sources: Any
    if isinstance(matrices, np.ndarray):
        sources = matrices
        is_mapped = np.full(n_problems, call.mapped, np.uint8)
    else:
        sources = [_input.to_rows(X) for X in matrices]
        is_mapped = np.array([_input.is_memory_mapped(X) for X in matrices], np.uint8)
    effort_name = _params.check_str("effort", effort)
    centers, labels, inertia, sizes = core.fit_kmeans_batch(call, sources, is_mapped, common, effort_name)
    _warn_empty_clusters(sizes)
    if _is_3d_array(problems):
        return centers, labels.reshape(n_problems, -1), inertia
    return centers, np.split(labels, np.cumsum(row_counts[:-1])), inertia


def _is_3d_array(problems: Any) -> bool:
    return getattr(problems, "ndim", None) == 3


def _read_problems(problems: Any) -> tuple[Any, Array]:
    """Returns the problems as a 3-D array or a list of matrices, and the row count of each."""
    _input.check_in_memory(problems, "problems")
    _input.check_unmasked(problems, "problems")
    if _is_3d_array(problems):
        problems = np.asarray(problems)
        if len(problems) and _input.is_native_array(problems[0]):
            return problems, np.full(len(problems), problems.shape[1])
    elif len(getattr(problems, "shape", ())) > 1:
        raise ValueError(
            f"problems must have three dimensions or be a list of matrices, but has shape {problems.shape}."
            " If each row is a problem of one column, pass problems[:, :, None]."
        )
    elif isinstance(problems, str) or not isinstance(problems, Iterable):
        raise TypeError(f"problems must be an array or a list of matrices, not {type(problems).__name__}.")
    matrices = _map_problems(lambda X: _input.read_data(X).matrix, zip(problems))
    return matrices, np.array([X.shape[0] for X in matrices])


def _map_problems[T](function: Callable[..., T], argument_tuples: Iterable[Sequence[Any]]) -> list[T]:
    """Calls `function` with each problem's arguments, and adds the problem's index to any error."""
    results: list[T] = []
    for arguments in argument_tuples:
        try:
            results.append(function(*arguments))
        except (TypeError, ValueError) as error:
            error_class = next(
                cls for cls in (ParameterError, TypeError, ValueError) if isinstance(error, cls)
            )
            raise error_class(f"Problem {len(results)}: {error}") from error
    return results


def _read_batch_weights(sample_weight: Any, row_counts: Array) -> Array | None:
    """Returns the weights of all problems, concatenated."""
    if sample_weight is None:
        return None
    n_problems = len(row_counts)
    if not isinstance(sample_weight, list | tuple):
        sample_weight = _table.normalize_container(sample_weight, "sample_weight")
    _input.check_in_memory(sample_weight, "sample_weight")
    _input.check_unmasked(sample_weight, "sample_weight")
    if _table.is_table(sample_weight):
        sample_weight = _input.read_matrix(sample_weight, "sample_weight")
    if hasattr(sample_weight, "__array__"):
        sample_weight = np.asarray(sample_weight)
        if sample_weight.shape == (n_problems, row_counts[0]) and (row_counts == row_counts[0]).all():
            return _input.read_weights(sample_weight.reshape(-1), row_counts.sum())
        sample_weight = list(np.atleast_1d(sample_weight))
    if not isinstance(sample_weight, Sequence) or len(sample_weight) != n_problems:
        raise ValueError(f"sample_weight must hold the weights of each of the {n_problems} problems.")
    return np.concatenate(_map_problems(_read_problem_weights, zip(sample_weight, row_counts, strict=True)))


def _read_problem_weights(sample_weight: Any, n_rows: int) -> Array:
    if np.isscalar(sample_weight):
        raise ValueError(f"sample_weight is one number, but X has {n_rows} rows.")
    weights = _input.read_weights(sample_weight, n_rows)
    if weights is None:
        return np.ones(n_rows)
    if len(weights) != n_rows:
        raise ValueError(f"sample_weight has {len(weights)} values, but X has {n_rows} rows.")
    return weights


def _read_init(init: Any, n_problems: int, n_clusters: int) -> str | Array:
    """Returns a method name, the centers shared by all problems, or the centers of each, concatenated."""
    if isinstance(init, str):
        return init
    if callable(init):
        raise ParameterError("init must be a method name or an array: k_means_batch accepts no callable.")
    if isinstance(init, list | tuple) and any(hasattr(centers, "columns") for centers in init):
        init = _map_problems(lambda centers: _input.read_centers(centers, None, "init"), zip(init))
    init = _table.normalize_container(init, "init")
    if _table.is_table(init) or _table.is_series(init):
        init = _input.read_centers(init, None, "init")
    shape = np.shape(init)
    if shape[:-1] not in ((n_clusters,), (n_problems, n_clusters)):
        raise ValueError(
            f"init must have shape ({n_clusters}, n_features) or ({n_problems}, {n_clusters}, n_features),"
            f" not {shape}."
        )
    centers = init if len(shape) == 2 else np.reshape(init, (n_problems * n_clusters, shape[-1]))
    return _input.to_contiguous(_input.read_centers(centers, None, "init"), np.float64)


def _warn_empty_clusters(sizes: Array) -> None:
    """`sizes` has shape (n_problems, n_clusters)."""
    problem_indices = np.flatnonzero(~sizes.all(axis=1))
    if len(problem_indices):
        warn_convergence(
            f"Number of distinct clusters found smaller than n_clusters ({sizes.shape[1]}) in"
            f" {len(problem_indices)} of the problems, first in problem {problem_indices[0]}."
            " Possibly due to duplicate points."
        )
