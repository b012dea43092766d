"""The bisecting estimator."""

from collections.abc import Callable
from typing import Any, Self

from . import _fit
from ._arguments import Array
from ._base import Clusterer
from ._hierarchy import Hierarchy
from ._params import Algorithm, BisectingStrategy, Metric, RandomState, Seeding
from ._progress import Callback


class BisectingKMeans(Clusterer):
    """Divisive k-means: starts from one cluster, and splits a cluster in two until there are `n_clusters`.

    Parameters
    ----------
    n_clusters, random_state, verbose, copy_x, algorithm, metric, n_threads
        As in `KMeans`.
    init : "random", "k-means++", "k-means||", "first", "orss" or callable
        As in `KMeans`, for the two centers of each split. It cannot be an array.
    n_init : int
        The number of initializations for each split. The one with the lowest inertia is kept.
    max_iter : int
        The maximum number of iterations of each split, and of the refinement.
    tol : float
        A split stops when the sum of the squared distances that its centers moved in one iteration is at most
        `tol` times the mean squared distance from the cluster's rows to its center.
    bisecting_strategy : "biggest_inertia", "largest_cluster" or "size_and_inertia"
        Which cluster is split next: the one with the largest inertia, row count, or product of both.
    refine : bool
        Whether to end with Lloyd's algorithm on all clusters, so that each label is the nearest center.
    callback : callable or None
        As in `KMeans`. If it ends the fit, the remaining clusters are empty.

    Attributes
    ----------
    cluster_centers_, inertia_, cluster_sizes_, cluster_inertia_, n_passes_, n_features_in_, feature_names_in_
        As in `KMeans`.
    labels_ : ndarray of shape (n_samples,)
        The cluster of each fitted row. Without `refine`, that need not be its nearest center.
    hierarchy_ : Hierarchy
        The splits, as they were before any refinement.
    n_iter_ : int
        The number of iterations of the longest split. With `refine`, that of the refinement.
    converged_ : bool
        Whether every split converged. With `refine`, whether the refinement converged.

    Examples
    --------
    >>> model = nucleate.BisectingKMeans(3, random_state=0).fit([[0.0], [2.0], [10.0], [12.0], [100.0]])
    >>> sorted(model.cluster_centers_.tolist())
    [[1.0], [11.0], [100.0]]
    """

    hierarchy_: Hierarchy
    _descends: bool

    def __init__(
        self,
        n_clusters: int = 8,
        *,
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
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.tol = tol
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bisecting_strategy = bisecting_strategy
        self.refine = refine
        self.metric = metric
        self.n_threads = n_threads
        self.callback = callback

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Builds the tree of splits, and returns the estimator.

        Parameters
        ----------
        X, y, sample_weight
            As in `KMeans.fit`.

        Examples
        --------
        >>> nucleate.BisectingKMeans(2).fit([[0.0], [1.0], [9.0]]).hierarchy_
        Hierarchy(2 leaves, 3 rows)
        """
        data, input_attributes = self._validate_fit_input(X)
        params = _fit.BisectingParams(
            n_clusters=self.n_clusters,
            init=self.init,
            n_init=self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            bisecting_strategy=self.bisecting_strategy,
            refine=self.refine,
            copy_x=self.copy_x,
            algorithm=self.algorithm,
        )
        fitted, hierarchy = _fit.fit_bisecting(data, sample_weight, params, self._get_run_params())
        tree_attributes = {"hierarchy_": hierarchy, "_descends": not self.refine}
        return self._set_fitted_attributes(fitted, input_attributes, tree_attributes)

    def predict(self, X: Any) -> Array:
        """Returns the leaf that each row reaches by descending the tree, or with `refine` its nearest center.

        Parameters
        ----------
        X
            As in `KMeans.predict`.

        Examples
        --------
        >>> model = nucleate.BisectingKMeans(2, init="first").fit([[0.0], [10.0]])
        >>> model.predict([[1.0], [8.0]]).tolist()
        [0, 1]
        """
        if not self.__dict__.get("_descends"):
            return super().predict(X)
        return self.hierarchy_._predict_leaves(self._validate_predict_input(X), self.metric, self.n_threads)
