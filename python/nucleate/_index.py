"""`CenterIndex`: centers that are prepared once for many searches."""

from typing import Any

import numpy as np

from . import _input, _params, _pickling
from . import _nucleate_core as core
from ._arguments import Array
from ._params import Metric


class CenterIndex:
    """Centers that are prepared once, to find the nearest ones for one row or a few at a time.

    A search gives the same result as `assign`, which prepares the centers again on every call. The index
    holds its own copy of the centers. It is immutable, can be pickled, and releases the GIL during a search,
    so threads can share it.

    Parameters
    ----------
    centers : array or data frame of shape (n_clusters, n_features)
        The centers, such as a model's `cluster_centers_`.
    metric : "euclidean" or "cosine"
        With "cosine", rows and centers are scaled to unit length. A squared distance is then 2 minus twice
        the cosine similarity.
    n_threads : int or None
        The threads that prepare the centers and search a large X. None uses all cores.
        A search of a few rows runs on the calling thread.

    Examples
    --------
    >>> index = nucleate.CenterIndex([[0.0], [9.0], [4.0]])
    >>> labels, squared_distances = index.search([[8.0]], n_nearest=2)
    >>> labels.tolist(), squared_distances.tolist()
    ([[1, 2]], [[1.0, 16.0]])
    """

    __slots__ = ("__weakref__", "_centers", "_columns", "_core", "_metric", "_n_threads")

    def __init__(self, centers: Any, *, metric: Metric = "euclidean", n_threads: int | None = None) -> None:
        data = _input.read_center_data(centers, None)
        self._prepare(data.matrix, data.columns, metric, n_threads)

    def _prepare(self, centers: Array, columns: Any, metric: Metric, n_threads: int | None) -> None:
        centers = np.array(centers, order="C")
        centers.flags.writeable = False
        self._core = core.CenterIndex(_input.build_call(_input.Data(centers), None, metric, n_threads))
        self._centers = centers
        self._columns = columns
        self._metric = metric
        self._n_threads = _params.check_n_threads(n_threads)

    @property
    def centers(self) -> Array:
        """The centers as they were given, in a read-only array of shape (n_clusters, n_features)."""
        return self._centers.view()

    @property
    def metric(self) -> Metric:
        """The distance metric."""
        return self._metric

    @property
    def n_threads(self) -> int | None:
        """The number of threads, or None for all cores."""
        return self._n_threads

    def search(self, X: Any, n_nearest: int = 1, n_probe: int | None = None) -> tuple[Array, Array]:
        """Finds the nearest centers of each row, nearest first.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to search for. One row has the shape (1, n_features).
        n_nearest : int
            The number of centers for each row, at most n_clusters. Ties go to the lower index.
        n_probe : int or None
            None gives exact labels. Otherwise a row searches only that many groups of centers, as in
            `assign`. The first such search builds the groups, and later ones reuse them.

        Returns
        -------
        labels : ndarray of shape (n_samples, n_nearest)
            The indices of each row's centers.
        squared_distances : ndarray of shape (n_samples, n_nearest)
            The squared distances to those, in float64.

        Examples
        --------
        >>> index = nucleate.CenterIndex([[1.0, 0.0], [0.0, 1.0]], metric="cosine")
        >>> index.search([[1.0, 5.0], [30.0, 2.0]])[0].tolist()
        [[1], [0]]
        """
        if result := self._core.try_search_tile(X, n_nearest, n_probe):
            return result
        n_nearest = _params.check_int("n_nearest", n_nearest)
        n_probe = _params.check_optional_int("n_probe", n_probe)
        data = _input.read_data(X)
        _input.check_feature_names_match(data.columns, self._columns, "centers")
        call = _input.build_call(data, None, self._metric, self._n_threads)
        return self._core.search(call, n_nearest, n_probe)

    def __repr__(self) -> str:
        n_clusters, n_features = self._centers.shape
        return f"<CenterIndex of {n_clusters} centers with {n_features} features, metric={self._metric!r}>"

    def __getstate__(self) -> _pickling.State:
        # The packed centers depend on the instruction set, so they are rebuilt and never stored.
        state = {
            "centers": self._centers,
            "columns": self._columns,
            "metric": self._metric,
            "n_threads": self._n_threads,
        }
        return _pickling.add_format_version(state)

    def __setstate__(self, state: _pickling.State) -> None:
        state = _pickling.migrate_state(state)
        self._prepare(state["centers"], state["columns"], state["metric"], state["n_threads"])
