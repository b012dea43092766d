"""The k-means estimator."""

from typing import Any, Self

from . import _dask, _fit, _input
from ._base import Clusterer, DaskTransformMixin
from ._from_centers import set_centers
from ._params import Algorithm, Effort, Init, Metric, NInit, RandomState
from ._progress import Callback


class KMeans(DaskTransformMixin, Clusterer):
    """K-means: initializes the centers, improves them by local search, and runs Lloyd's algorithm.

    Parameters
    ----------
    n_clusters : int
        The number of clusters.
    init : "k-means++", "k-means||", "random", "first", "orss", array or callable
        The initialization method. "k-means++" samples rows in proportion to their squared distance from
        those already chosen. "k-means||" does so in a few passes over X, and "orss" starts from a distant
        pair. "random" samples rows uniformly, and "first" takes the first rows. An array of shape
        (n_clusters, n_features) holds the centers. A callable receives `(X, n_clusters, random_state=...)`
        and returns such an array.
    n_init : int or "auto"
        The number of initializations. The run with the lowest inertia is kept. "auto" is 10 for
        "random" and callables, unless `effort` is "fast", and otherwise 1. An array or "first" runs once.
    max_iter : int
        The maximum number of iterations in each run of Lloyd's algorithm.
    tol : float
        The convergence tolerance. A run stops when the sum of the squared distances that the centers moved in
        one iteration is at most `tol` times the mean variance of the columns.
    verbose : int
        A value above 0 shows a progress bar for each stage, on standard error or in a notebook.
    random_state : int, RandomState, Generator or None
        Seeds the random draws. An integer gives the same result every time, on any number of threads.
        None follows `numpy.random.seed`.
    copy_x : bool
        Accepted for compatibility with scikit-learn. It has no effect, because X is never modified.
    algorithm : "lloyd" or "elkan"
        Accepted for compatibility with scikit-learn. It has no effect.
    effort : "auto", "plain", "thorough" or "fast"
        The amount of optimization. "plain" is scikit-learn's procedure: initialization, then Lloyd's
        algorithm. "auto" adds a short local search, unless `init` is an array or a callable,
        and "thorough" adds a long one. "fast" is for training vector indexes: it makes at most ten passes,
        and does not converge. From 4,096 clusters, its passes compare a row only with nearby centers.
    compute_labels : bool
        Whether to set `labels_`, `cluster_sizes_` and `cluster_inertia_`. If False, `effort="fast"` can skip
        its final assignment, and `inertia_` is then an estimate. The other efforts save no time.
    max_samples : int or None
        Trains on a random sample of at most this many rows, and then labels every row, so `labels_`,
        `inertia_` and the sizes cover all of X. Rows of greater weight are more likely to be sampled.
        `init`, `n_iter_` and `converged_` refer to the sample. If `compute_labels` is False, `inertia_` is
        estimated from the sample. `max_samples` must be at least `n_clusters`. None uses all rows, and is the
        only value that a Dask collection supports.
    metric : "euclidean" or "cosine"
        With "cosine", rows and centers are normalized to unit length (spherical k-means). A squared distance
        is then 2 minus twice the cosine similarity.
    n_threads : int or None
        The maximum number of threads. None follows threadpoolctl, then RAYON_NUM_THREADS, then
        OMP_NUM_THREADS, and otherwise uses all cores.
    callback : callable or None
        Receives a `Progress` after each step. Returning True ends the fit early, with a valid model.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centers: float32 for float32 data, and otherwise float64.
    labels_ : ndarray of shape (n_samples,)
        The nearest center of each fitted row. For a Dask collection it is a lazy Dask array.
    inertia_ : float
        The weighted sum of squared distances from rows to their centers.
    cluster_sizes_ : ndarray of shape (n_clusters,)
        The number of rows in each cluster, regardless of their weights.
    cluster_inertia_ : ndarray of shape (n_clusters,)
        Each cluster's contribution to `inertia_`.
    n_iter_ : int
        The number of iterations in the last run of Lloyd's algorithm, excluding the local search. With
        `effort="fast"`, it is the number of passes over X.
    n_passes_ : int
        The total number of passes over X, excluding those over the sample of `max_samples`.
    converged_ : bool
        Whether the fit converged, rather than being stopped by `max_iter` or the callback.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names. Defined only if X was a data frame whose names are all strings.

    Examples
    --------
    >>> X = [[0.0], [2.0], [10.0], [12.0]]
    >>> model = nucleate.KMeans(2, random_state=0).fit(X)
    >>> model.cluster_centers_[model.labels_].tolist()
    [[1.0], [1.0], [11.0], [11.0]]
    >>> model.inertia_
    4.0
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Init = "k-means++",
        n_init: NInit = "auto",
        max_iter: int = _fit.DEFAULT_MAX_ITER,
        tol: float = _fit.DEFAULT_TOL,
        verbose: int = 0,
        random_state: RandomState = None,
        copy_x: bool = True,
        algorithm: Algorithm = "lloyd",
        effort: Effort = "auto",
        compute_labels: bool = True,
        max_samples: int | None = None,
        metric: Metric = "euclidean",
        n_threads: int | None = None,
        callback: Callback | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.effort = effort
        self.compute_labels = compute_labels
        self.max_samples = max_samples
        self.metric = metric
        self.n_threads = n_threads
        self.callback = callback

    def _read_data(self, X: Any) -> _input.Data:
        return _dask.read_local_or_dask(X)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Clusters the rows of X, and returns the estimator.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to cluster, a column of vectors, or `Shards`. `KMeans` and `k_means` also take a Dask
            collection.
        y : ignored
            Accepted for compatibility with scikit-learn pipelines.
        sample_weight : array of shape (n_samples,) or None
            The non-negative weight of each row. None gives each row the weight 1.

        Examples
        --------
        >>> nucleate.KMeans(1).fit([[0.0], [4.0]], sample_weight=[3, 1]).cluster_centers_.tolist()
        [[1.0]]
        """
        data, input_attributes = self._validate_fit_input(X)
        params = _fit.KMeansParams(
            n_clusters=self.n_clusters,
            init=self.init,
            n_init=self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            effort=self.effort,
            compute_labels=self.compute_labels,
            max_samples=self.max_samples,
            copy_x=self.copy_x,
            algorithm=self.algorithm,
        )
        fitted = _fit.fit_kmeans(data, sample_weight, params, self._get_run_params())
        return self._set_fitted_attributes(fitted, input_attributes)

    @classmethod
    def from_centers(cls, centers: Any, **parameters: Any) -> Self:
        """Returns a model that predicts with `centers`, without a fit. It has no `labels_` or `inertia_`.

        Parameters
        ----------
        centers : array or data frame of shape (n_clusters, n_features)
            The centers, which are copied. They also become `init`, so a later `fit` starts from them.
        **parameters
            Other parameters of `KMeans`, such as `metric`.

        Examples
        --------
        >>> nucleate.KMeans.from_centers([[0.0], [10.0]]).predict([[1.0], [8.0]]).tolist()
        [0, 1]
        """
        return set_centers(cls(**parameters), centers)
