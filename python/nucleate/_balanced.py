"""The estimator with size limits."""

from typing import Any, Self

import numpy as np

from . import _fit
from ._arguments import Array
from ._base import Clusterer
from ._params import Effort, Init, Metric, NInit, RandomState, SizeLimit
from ._progress import Callback


class BalancedKMeans(Clusterer):
    """K-means with limits on the cluster sizes. Without limits, the sizes are as equal as possible.

    With `sample_weight`, a size is a total weight. `transform` and `score` ignore the limits.

    Parameters
    ----------
    n_clusters, init, max_iter, tol, verbose, random_state, metric, n_threads
        As in `KMeans`.
    size_min, size_max : number, array of shape (n_clusters,) or None
        The minimum and the maximum size, for all clusters or for each. Either can be given alone. If no
        assignment within them is found, `fit` raises ValueError.
    n_init : int or "auto"
        The number of complete fits, of which the best is kept. "auto" is 1.
    effort : "auto", "plain", "thorough" or "fast"
        The search effort for the centers. "plain" runs Lloyd's algorithm from one start. "auto" first
        evaluates several starts on a sample, and "thorough" evaluates more. "fast" makes a few stochastic
        passes, then one iteration within the limits. The limits hold at every effort.
    callback : callable or None
        As in `KMeans`. The limits also hold if it stops the fit.

    Attributes
    ----------
    cluster_centers_, inertia_, cluster_sizes_, cluster_inertia_, n_features_in_, feature_names_in_
        As in `KMeans`.
    n_iter_, n_passes_, converged_
        As in `KMeans`.
    labels_ : ndarray of shape (n_samples,)
        The cluster of each fitted row, which is not always its nearest center. The labels have the minimum
        inertia that the limits allow for `cluster_centers_`, or close to it with `sample_weight`.
    prices_ : ndarray of shape (n_clusters,)
        A penalty on each center, high where its cluster would otherwise be too large. `predict` adds it to
        the squared distance.
    cluster_weights_ : ndarray of shape (n_clusters,)
        The total weight of each cluster, or its row count without `sample_weight`.

    Examples
    --------
    >>> X = [[0.0], [1.0], [2.0], [3.0], [4.0], [50.0]]
    >>> nucleate.BalancedKMeans(2, random_state=0).fit(X).cluster_sizes_.tolist()
    [3, 3]
    >>> sorted(nucleate.BalancedKMeans(2, size_max=4, random_state=0).fit(X).cluster_sizes_.tolist())
    [2, 4]
    """

    prices_: Array
    cluster_weights_: Array
    # The row hashes and the labels of the fitted rows whose label `prices_` does not determine.
    _override_hashes: Array
    _override_labels: Array

    def __init__(
        self,
        n_clusters: int = 8,
        size_min: SizeLimit = None,
        size_max: SizeLimit = None,
        *,
        init: Init = "k-means++",
        n_init: NInit = "auto",
        max_iter: int = _fit.DEFAULT_MAX_ITER,
        tol: float = _fit.DEFAULT_TOL,
        verbose: int = 0,
        random_state: RandomState = None,
        effort: Effort = "auto",
        metric: Metric = "euclidean",
        n_threads: int | None = None,
        callback: Callback | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.size_min = size_min
        self.size_max = size_max
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.effort = effort
        self.metric = metric
        self.n_threads = n_threads
        self.callback = callback

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Clusters the rows of X within the size limits, and returns the estimator.

        Parameters
        ----------
        X, y
            As in `KMeans.fit`.
        sample_weight : array of shape (n_samples,) or None
            The weight of each row in its cluster's center and in its cluster's size.

        Examples
        --------
        >>> X = [[0.0], [1.0], [2.0], [3.0]]
        >>> nucleate.BalancedKMeans(2).fit(X, sample_weight=[3, 1, 1, 1]).cluster_weights_.tolist()
        [3.0, 3.0]
        """
        data, input_attributes = self._validate_fit_input(X)
        params = _fit.BalancedParams(
            n_clusters=self.n_clusters,
            init=self.init,
            n_init=self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            effort=self.effort,
            size_min=self.size_min,
            size_max=self.size_max,
        )
        fitted = _fit.fit_balanced(data, sample_weight, params, self._get_run_params())
        return self._set_fitted_attributes(fitted, input_attributes)

    def predict(self, X: Any) -> Array:
        """Returns the center that minimizes each row's squared distance plus the price in `prices_`.

        A fitted row gets its entry in `labels_`, unless the limits divided equal rows among clusters. Rows
        are labeled independently, so new rows from the same distribution fill the clusters in about the
        fitted proportions. To enforce limits on a batch, use `assign`.

        Parameters
        ----------
        X
            As in `KMeans.predict`.

        Examples
        --------
        >>> model = nucleate.BalancedKMeans(2, init=[[0.0], [50.0]]).fit([[0.0], [1.0], [2.0], [50.0]])
        >>> model.predict([[0.5], [5.0]]).tolist()
        [0, 1]
        """
        data = self._validate_predict_input(X)
        centers = self._read_centers(data)
        overrides = self._override_hashes, self._override_labels
        return _fit.predict_labels(
            data, centers, self.prices_, overrides, metric=self.metric, n_threads=self.n_threads
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A model that was fitted by version 0.2 has no overrides.
        if "prices_" in state:
            state = {
                "_override_hashes": np.empty(0, np.uint64),
                "_override_labels": np.empty(0, np.int32),
            } | state
        super().__setstate__(state)
