"""The tree of splits of a bisecting fit."""

from __future__ import annotations  # so that inspect.signature needs no Matplotlib

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _input, _params, _pickling
from . import _nucleate_core as core
from ._arguments import Array, Columns, SplitTree
from ._params import Metric

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Hierarchy:
    """The tree of splits that `BisectingKMeans` and `bisecting_k_means` make. Its leaves are the clusters.

    Node 0 is the root, and split i makes nodes 2i + 1 and 2i + 2. At every depth, clusters are numbered from
    left to right.

    Attributes
    ----------
    parents : ndarray of shape (n_clusters - 1,)
        The node that each split divides.
    node_centers : ndarray of shape (2 * n_clusters - 1, n_features)
        The center of each node.
    node_inertia : ndarray of shape (2 * n_clusters - 1,)
        The weighted sum of squared distances from each node's rows to its center.
    node_sizes : ndarray of shape (2 * n_clusters - 1,)
        The number of rows in each node.
    labels : ndarray of shape (n_samples,)
        The leaf of each fitted row.
    columns : list or None
        The column names of X, if it was a data frame.

    Examples
    --------
    >>> tree = nucleate.BisectingKMeans(3, init="first").fit([[0.0], [2.0], [50.0]]).hierarchy_
    >>> tree.parents.tolist(), tree.node_sizes.tolist()
    ([0, 1], [3, 2, 1, 1, 1])
    """

    parents: Array
    node_centers: Array
    node_inertia: Array
    node_sizes: Array
    labels: Array
    columns: Columns = None

    def __getstate__(self) -> _pickling.State:
        return _pickling.add_format_version(self.__dict__)

    def __setstate__(self, state: _pickling.State) -> None:
        self.__dict__.update(_pickling.migrate_state(state))

    def __repr__(self) -> str:
        return f"Hierarchy({len(self.parents) + 1} leaves, {len(self.labels)} rows)"

    def _build_splits(self) -> SplitTree:
        return SplitTree(
            _input.to_contiguous(self.parents, np.int64), _input.to_contiguous(self.node_inertia, np.float64)
        )

    @property
    def sizes(self) -> Array:
        """The number of rows in each leaf."""
        return self.node_sizes[core.compute_linkage(self._build_splits())[1]]

    def cut(self, k: int) -> Array:
        """Returns the labels of the fitted rows after the first k - 1 splits.

        Parameters
        ----------
        k : int
            The number of clusters, from 1 to the number of leaves.

        Examples
        --------
        >>> tree = nucleate.BisectingKMeans(3, init="first").fit([[0.0], [2.0], [50.0]]).hierarchy_
        >>> tree.cut(2).tolist()
        [0, 0, 1]
        """
        return np.take(core.cut_hierarchy(self._build_splits(), _params.check_int("k", k)), self.labels)

    def linkage(self) -> Array:
        """Returns a SciPy linkage matrix of the leaves. A split's height is the total inertia before it.

        Examples
        --------
        >>> tree = nucleate.BisectingKMeans(2).fit([[0.0], [4.0]]).hierarchy_
        >>> tree.linkage().tolist()
        [[0.0, 1.0, 8.0, 2.0]]
        """
        return np.array(core.compute_linkage(self._build_splits())[0], dtype=np.float64).reshape(-1, 4)

    def predict(self, X: Any, *, metric: Metric = "euclidean", n_threads: int | None = None) -> Array:
        """Returns the leaf that each row reaches by descending to the nearer center at every split.

        Parameters
        ----------
        X
            As in `KMeans.predict`.
        metric : "euclidean" or "cosine"
            The metric of the fit, which the tree does not store.
        n_threads
            As in `KMeans`.

        Examples
        --------
        >>> tree = nucleate.BisectingKMeans(2, init="first").fit([[0.0], [10.0]]).hierarchy_
        >>> tree.predict([[1.0], [8.0]]).tolist()
        [0, 1]
        """
        return self._predict_leaves(_input.read_data(X), metric, n_threads)

    def _predict_leaves(self, data: _input.Data, metric: Metric, n_threads: int | None) -> Array:
        _input.check_feature_names_match(data.columns, self.columns, "the fitted frame")
        centers = _input.to_contiguous(_input.read_centers(self.node_centers, data.columns), np.float64)
        return core.predict_by_tree(
            _input.build_call(data, None, metric, n_threads), self._build_splits(), centers
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draws the dendrogram, and returns the Axes.

        Parameters
        ----------
        ax
            As in `plot.dendrogram`.

        Examples
        --------
        >>> ax = nucleate.BisectingKMeans(3).fit([[0.0], [2.0], [50.0]]).hierarchy_.plot()
        """
        from .plot import dendrogram

        return dendrogram(self, ax)
