"""The mini-batch estimator."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from . import _fit, _input
from . import _nucleate_core as core
from ._arguments import Array, MiniBatchState, Subcluster
from ._base import Clusterer
from ._from_centers import set_centers
from ._params import Init, Metric, NInit, RandomState
from ._progress import Callback


class MiniBatchKMeans(Clusterer):
    """K-means that moves the centers after each small batch of rows, and can learn from a stream.

    Parameters
    ----------
    n_clusters, init, verbose, random_state, metric, n_threads, callback
        As in `KMeans`.
    max_iter : int
        `fit` stops once it has processed `max_iter * n_samples` rows.
    batch_size : int
        The number of rows in each batch of `fit`.
    compute_labels : bool
        Whether to label all rows at the end. False omits `labels_`, `cluster_sizes_` and
        `cluster_inertia_`, and makes `inertia_` an estimate.
    tol : float
        As in `KMeans`, for the movement of the centers in one batch. 0 disables this criterion.
    max_no_improvement : int or None
        Stops after this many consecutive batches that do not improve the smoothed inertia. None disables
        this criterion.
    init_size : int or None
        The number of rows sampled for the initialization. None is `3 * batch_size`. If that is less than
        `n_clusters`, `3 * n_clusters` is used.
    n_init : int or "auto"
        The number of initializations on that sample. "auto" is 3 for "random" and callables, otherwise 1.
    reassignment_ratio : float
        If a cluster's weight is under this fraction of the largest weight, its center is moved to split
        another cluster, if that is likely to lower the inertia. 0 disables reassignment.

    Attributes
    ----------
    cluster_centers_, n_passes_, n_features_in_, feature_names_in_
        As in `KMeans`.
    labels_, inertia_, cluster_sizes_, cluster_inertia_
        As in `KMeans`. After `partial_fit` they describe only the last batch.
    n_steps_ : int
        The number of batches processed.
    n_iter_ : int
        The number of rows that `fit` processed, divided by n_samples and rounded up. It is 0 if only
        `partial_fit` was called.
    converged_ : bool
        Whether `tol` or `max_no_improvement` ended the fit.

    Examples
    --------
    >>> X = np.repeat([[0.0], [10.0]], 500, axis=0)
    >>> nucleate.MiniBatchKMeans(2, batch_size=100, random_state=0).fit(X).cluster_sizes_.tolist()
    [500, 500]
    """

    n_steps_: int
    # The weight and the radius of each center, and the row count since the last check for small clusters.
    _history: tuple[Array, Array, int]
    # Recent rows of some clusters, which may become clusters of their own. Older pickles have none.
    _subclusters: Sequence[Subcluster] = ()

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Init = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: RandomState = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: NInit = "auto",
        reassignment_ratio: float = 0.01,
        metric: Metric = "euclidean",
        n_threads: int | None = None,
        callback: Callback | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.n_threads = n_threads
        self.callback = callback

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Clusters the rows of X in random batches, from a new initialization, and returns the estimator.

        Parameters
        ----------
        X, y, sample_weight
            As in `KMeans.fit`.

        Examples
        --------
        >>> nucleate.MiniBatchKMeans(2, random_state=0).fit([[0.0], [0.0], [9.0]]).inertia_
        0.0
        """
        data, input_attributes = self._validate_fit_input(X)
        fitted = _fit.fit_minibatch(data, sample_weight, self._get_fit_params(), self._get_run_params())
        return self._set_fitted_attributes(fitted, input_attributes)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Updates the centers with X as one batch, and returns the estimator.

        The first call also initializes the centers from X, so it needs at least `n_clusters` rows.

        Parameters
        ----------
        X, y, sample_weight
            As in `KMeans.fit`.

        Examples
        --------
        >>> model = nucleate.MiniBatchKMeans(2, init="first")
        >>> for batch in [[0.0], [10.0]], [[2.0], [12.0]]:
        ...     model = model.partial_fit(batch)
        >>> model.cluster_centers_.tolist()
        [[1.0], [11.0]]
        """
        params = self._get_fit_params()
        run = self._get_run_params()
        if not hasattr(self, "cluster_centers_"):
            data, input_attributes = self._validate_fit_input(X)
            fitted = _fit.fit_minibatch_step(data, sample_weight, params, run, None)
            return self._set_fitted_attributes(fitted, input_attributes)
        data = self._validate_predict_input(X)
        fitted = _fit.fit_minibatch_step(data, sample_weight, params, run, self._get_previous_state(data))
        preserved = {
            name: getattr(self, name) for name in ("feature_names_in_", "n_iter_") if hasattr(self, name)
        }
        return self._set_fitted_attributes(fitted, preserved)

    @classmethod
    def from_centers(cls, centers: Any, cluster_weights: Any, **parameters: Any) -> Self:
        """Returns a model that continues from fitted centers, so that `partial_fit` can add new rows to them.

        Each center becomes the weighted mean of its old and new rows. Two nearby clusters may be merged to
        free a center for a new group of rows; `reassignment_ratio=0` prevents that. Unlike `partial_fit`,
        `fit` discards `cluster_weights`, and uses the centers only as `init`.

        Parameters
        ----------
        centers
            As in `KMeans.from_centers`.
        cluster_weights : array of shape (n_clusters,)
            The total weight of each center's rows: `cluster_sizes_` if the fit had no weights. Smaller values
            let the centers adapt faster.
        **parameters
            Other parameters of `MiniBatchKMeans`, such as `metric`.

        Examples
        --------
        >>> old = nucleate.KMeans(2, init="first").fit([[0.0], [90.0], [0.0], [0.0]])
        >>> model = nucleate.MiniBatchKMeans.from_centers(old.cluster_centers_, old.cluster_sizes_)
        >>> model.partial_fit([[4.0]]).cluster_centers_.tolist()
        [[1.0], [90.0]]
        """
        model = set_centers(cls(**parameters), centers)
        weights = _input.read_weights(cluster_weights, model.n_clusters, "cluster_weights")
        if weights is None:
            raise TypeError("cluster_weights must hold one number for each center, not None.")
        model._history = core.create_history(weights, model.n_clusters)
        model.n_steps_ = model.n_iter_ = 0
        return model

    def _get_fit_params(self) -> _fit.MiniBatchParams:
        return _fit.MiniBatchParams(
            n_clusters=self.n_clusters,
            init=self.init,
            n_init=self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            batch_size=self.batch_size,
            init_size=self.init_size,
            max_no_improvement=self.max_no_improvement,
            reassignment_ratio=self.reassignment_ratio,
            compute_labels=self.compute_labels,
        )

    def _get_previous_state(self, data: _input.Data) -> MiniBatchState:
        weights, radii, unchecked_row_count = self._history
        return MiniBatchState(
            self._read_centers(data),
            _input.to_contiguous(weights, np.float64),
            _input.to_contiguous(radii, np.float64),
            self.n_steps_,
            unchecked_row_count,
            self._subclusters,
        )
