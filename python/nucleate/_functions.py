"""The algorithms as functions."""

from collections.abc import Callable
from typing import Any

from . import _dask, _fit, _input, _params
from . import _nucleate_core as core
from ._arguments import Array
from ._hierarchy import Hierarchy
from ._params import (
    Algorithm,
    BisectingStrategy,
    Effort,
    Init,
    Metric,
    NInit,
    RandomState,
    Seeding,
    SizeLimit,
)
from ._progress import Callback


def k_means(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    init: Init = "k-means++",
    n_init: NInit = "auto",
    max_iter: int = _fit.DEFAULT_MAX_ITER,
    verbose: int = False,
    tol: float = _fit.DEFAULT_TOL,
    random_state: RandomState = None,
    copy_x: bool = True,
    algorithm: Algorithm = "lloyd",
    return_n_iter: bool = False,
    effort: Effort = "auto",
    metric: Metric = "euclidean",
    n_threads: int | None = None,
    callback: Callback | None = None,
) -> tuple[Any, ...]:
    """Fits `KMeans` to X, and returns the centers, the labels and the inertia.

    Parameters
    ----------
    X, sample_weight
        As in `KMeans.fit`.
    n_clusters, init, n_init, max_iter, tol, effort, metric
        As in `KMeans`.
    verbose, random_state, copy_x, algorithm, n_threads, callback
        As in `KMeans`.
    return_n_iter : bool
        Whether to return the number of iterations too.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
    labels : ndarray of shape (n_samples,)
    inertia : float
    n_iter : int
        Only with `return_n_iter`.

    Examples
    --------
    >>> centers, labels, inertia = nucleate.k_means([[0.0], [2.0], [10.0], [12.0]], 2)
    >>> centers[labels].tolist(), inertia
    ([[1.0], [1.0], [11.0], [11.0]], 4.0)
    """
    params = _fit.KMeansParams(
        n_clusters=n_clusters,
        init=init,
        n_init=n_init,
        max_iter=max_iter,
        tol=tol,
        effort=effort,
        copy_x=copy_x,
        algorithm=algorithm,
    )
    run = _fit.RunParams(
        metric=metric, random_state=random_state, n_threads=n_threads, verbose=verbose, callback=callback
    )
    fitted = _fit.fit_kmeans(_dask.read_local_or_dask(X), sample_weight, params, run)
    result = fitted["cluster_centers_"], fitted["labels_"], fitted["inertia_"]
    return (*result, fitted["n_iter_"]) if _params.check_bool("return_n_iter", return_n_iter) else result


def bisecting_k_means(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    init: Seeding | Callable[..., Any] = "random",
    n_init: int = 1,
    random_state: RandomState = None,
    max_iter: int = _fit.DEFAULT_MAX_ITER,
    verbose: int = 0,
    tol: float = _fit.DEFAULT_TOL,
    copy_x: bool = True,
    algorithm: Algorithm = "lloyd",
    bisecting_strategy: BisectingStrategy = "biggest_inertia",
    refine: bool = False,
    metric: Metric = "euclidean",
    n_threads: int | None = None,
    callback: Callback | None = None,
) -> tuple[Array, Array, float, Hierarchy]:
    """Fits `BisectingKMeans` to X, and returns the centers, the labels, the inertia and the hierarchy.

    Parameters
    ----------
    X, sample_weight
        As in `KMeans.fit`.
    n_clusters, init, n_init, max_iter, tol, bisecting_strategy, refine, metric
        As in `BisectingKMeans`.
    verbose, random_state, copy_x, algorithm, n_threads, callback
        As in `BisectingKMeans`.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
    labels : ndarray of shape (n_samples,)
    inertia : float
    hierarchy : Hierarchy

    Examples
    --------
    >>> centers, labels, inertia, tree = nucleate.bisecting_k_means([[0.0], [2.0], [50.0]], 2)
    >>> centers[labels].tolist(), tree
    ([[1.0], [1.0], [50.0]], Hierarchy(2 leaves, 3 rows))
    """
    params = _fit.BisectingParams(
        n_clusters=n_clusters,
        init=init,
        n_init=n_init,
        max_iter=max_iter,
        tol=tol,
        bisecting_strategy=bisecting_strategy,
        refine=refine,
        copy_x=copy_x,
        algorithm=algorithm,
    )
    run = _fit.RunParams(
        metric=metric, random_state=random_state, n_threads=n_threads, verbose=verbose, callback=callback
    )
    fitted, hierarchy = _fit.fit_bisecting(_input.read_data(X), sample_weight, params, run)
    return fitted["cluster_centers_"], fitted["labels_"], fitted["inertia_"], hierarchy


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: RandomState = None,
    n_local_trials: int | None = None,
    metric: Metric = "euclidean",
    n_threads: int | None = None,
) -> tuple[Array, Array]:
    """Initializes centers by k-means++, which prefers rows far from those already chosen.

    Parameters
    ----------
    X, sample_weight
        As in `KMeans.fit`.
    n_clusters, random_state, metric, n_threads
        As in `KMeans`.
    x_squared_norms : array of shape (n_samples,) or None
        Accepted for compatibility with scikit-learn. It has no effect.
    n_local_trials : int or None
        Each center is the best of this many candidates. None is `2 + int(log(n_clusters))`. With 1 this is
        the algorithm of Arthur and Vassilvitskii (2007) exactly.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
        The chosen rows, at unit length with "cosine".
    indices : ndarray of shape (n_clusters,)
        Their row indices in X.

    Examples
    --------
    >>> centers, indices = nucleate.kmeans_plusplus([[0.0], [0.0], [0.0], [5.0]], 2, random_state=0)
    >>> sorted(centers.tolist())
    [[0.0], [5.0]]
    """
    data = _input.read_data(X)
    if x_squared_norms is not None and len(x_squared_norms) != data.n_rows:
        raise ValueError(
            f"The length of x_squared_norms {len(x_squared_norms)} should be equal to the length of"
            f" n_samples {data.n_rows}."
        )
    n_local_trials = _params.check_optional_int("n_local_trials", n_local_trials)
    call = _input.build_call(data, sample_weight, metric, n_threads, _params.derive_seed(random_state))
    return core.kmeans_plusplus(call, _params.check_int("n_clusters", n_clusters), n_local_trials)


def kmeans_parallel(
    X: Any,
    n_clusters: int,
    *,
    oversampling: float = 2.0,
    rounds: int = 5,
    sample_weight: Any = None,
    random_state: RandomState = None,
    metric: Metric = "euclidean",
    n_threads: int | None = None,
) -> Array:
    """Initializes centers by k-means|| (Bahmani et al. 2012), which makes few passes over X.

    Each pass draws candidate rows, and weighted k-means++ then chooses among those.

    Parameters
    ----------
    X, sample_weight
        As in `KMeans.fit`.
    n_clusters, random_state, metric, n_threads
        As in `KMeans`.
    oversampling : float
        Each pass draws about `oversampling * n_clusters` candidates.
    rounds : int
        The number of such passes. More are made if they find too few candidates.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)

    Examples
    --------
    >>> sorted(nucleate.kmeans_parallel([[0.0], [0.0], [0.0], [5.0]], 2, random_state=0).tolist())
    [[0.0], [5.0]]
    """
    call = _input.build_call(
        _input.read_data(X), sample_weight, metric, n_threads, _params.derive_seed(random_state)
    )
    return core.kmeans_parallel(
        call,
        _params.check_int("n_clusters", n_clusters),
        _params.check_non_negative("oversampling", oversampling),
        _params.check_int("rounds", rounds),
    )


def assign(
    X: Any,
    centers: Any,
    *,
    n_nearest: int | None = None,
    n_probe: int | None = None,
    size_min: SizeLimit = None,
    size_max: SizeLimit = None,
    sample_weight: Any = None,
    metric: Metric = "euclidean",
    n_threads: int | None = None,
) -> tuple[Array, Array]:
    """Assigns rows to given centers: each to its nearest, or within size limits at the minimum inertia.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
        The rows to label. For a Dask collection both results are lazy, and size limits are not supported.
    centers : array of shape (n_clusters, n_features)
        The centers, such as a model's `cluster_centers_`.
    n_nearest : int or None
        Returns this many centers for each row, nearest first. They are exact, and ties go to the lower index.
        At most n_clusters.
    n_probe : int or None
        The number of groups of centers that each row searches, for approximate labels. This is faster if
        there are thousands of centers, and X is dense and has more rows than there are centers. Each call
        clusters the centers into `min(n_clusters, int(2 * sqrt(n_clusters)))` groups. A row searches the
        `n_probe` groups with the nearest means, or all groups if those hold fewer than `n_nearest` centers.
        The accuracy depends on the data, so start with 8 and compare a sample with the exact labels. The
        returned distances are exact, and a row's label does not depend on the other rows or on `n_threads`.
        None, or a value of at least the number of groups, gives exact labels.
    size_min, size_max : number, array of shape (n_clusters,) or None
        The minimum and the maximum size, of every cluster or of each. Either can be given alone.
        Limits that cannot be met raise ValueError, as do limits with `n_nearest` or `n_probe`.
    sample_weight : array of shape (n_samples,) or None
        The weight of each row. The limits then apply to each cluster's total weight, and the inertia is close
        to the minimum. If no assignment within the limits is found, a ValueError reports the closest total
        weight reached. Without limits, weights have no effect.
    metric, n_threads
        As in `KMeans`.

    Returns
    -------
    labels : ndarray of shape (n_samples,) or (n_samples, n_nearest)
        Each row's center, or with `n_nearest` its centers.
    squared_distances : ndarray of the same shape
        The squared distances to those, in float64.

    Examples
    --------
    >>> X, centers = [[0.0], [1.0], [2.0], [9.0]], [[0.0], [9.0]]
    >>> labels, squared_distances = nucleate.assign(X, centers)
    >>> labels.tolist(), squared_distances.tolist()
    ([0, 0, 0, 1], [0.0, 1.0, 4.0, 0.0])
    >>> nucleate.assign(X, centers, size_max=2)[0].tolist()
    [0, 0, 1, 1]
    >>> centers = np.arange(1000.0).reshape(-1, 1)
    >>> nucleate.assign([[20.2], [700.9]], centers, n_nearest=2)[0].tolist()
    [[20, 21], [701, 700]]
    >>> nucleate.assign([[20.2], [700.9]], centers, n_probe=2)[0].tolist()
    [20, 701]
    """
    data = _dask.read_local_or_dask(X)
    centers = _input.read_centers(centers, data.columns)
    n_nearest = _params.check_optional_int("n_nearest", n_nearest)
    n_probe = _params.check_optional_int("n_probe", n_probe)
    if isinstance(data, _dask.DaskData):
        if size_min is not None or size_max is not None:
            raise TypeError(
                "X is a Dask collection, but size_min and size_max need all rows: pass X.compute()."
            )
        return data.create_partitions(None, metric, n_threads).assign(centers, n_nearest, n_probe)
    call = _input.build_call(data, sample_weight, metric, n_threads)
    if size_min is None and size_max is None:
        labels, distances = core.assign(call, centers, n_nearest, n_probe)
        if n_nearest is None:
            return labels, distances
        return labels.reshape(-1, n_nearest), distances.reshape(-1, n_nearest)
    if n_nearest is not None or n_probe is not None:
        name = "n_probe" if n_nearest is None else "n_nearest"
        raise ValueError(f"{name} cannot be combined with size_min or size_max.")
    return core.assign_within(call, centers, _input.read_size_limits(size_min, size_max))


def select_exemplars(X: Any, centers: Any, n_exemplars: int, *, metric: Metric = "euclidean") -> list[Array]:
    """Selects the rows of each cluster that are nearest to its center, exactly and in one pass over X.

    Parameters
    ----------
    X, centers
        As in `assign`. A row belongs to the cluster of its nearest center.
    n_exemplars : int
        The maximum number of rows for each cluster.
    metric
        As in `KMeans`. With "cosine", a row of zeros is never an exemplar.

    Returns
    -------
    exemplars : list of n_clusters ndarrays
        The row indices for each center, nearest first. Ties go to the lower index. A cluster of fewer than
        `n_exemplars` rows gives all of them, so an empty cluster gives an empty array.

    Examples
    --------
    >>> exemplars = nucleate.select_exemplars([[3.0], [1.0], [-1.0], [9.0]], [[0.0], [10.0]], 2)
    >>> [rows.tolist() for rows in exemplars]
    [[1, 2], [3]]
    """
    n_exemplars = _params.check_int("n_exemplars", n_exemplars)
    data = _input.read_data(X)
    call = _input.build_call(data, None, metric)
    return core.select_exemplars(call, _input.read_centers(centers, data.columns), n_exemplars)
