"""Plots of a clustering. Each draws on `ax`, or on a new figure, and returns the Axes."""

from __future__ import annotations  # so that inspect.signature needs no Matplotlib

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _input, _table
from . import _nucleate_core as core
from ._describe import Description
from ._describe.content import format_name
from ._describe.heatmap import draw_heatmap
from ._params import Metric
from ._plotting import (
    LETTER_INCHES,
    LINE_INCHES,
    PLAIN_TEXT,
    LineCollection,
    MaxNLocator,
    colormaps,
    get_axes,
)
from ._projection import normalize_rows, project_on_components, shrink_centers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["clusters", "dendrogram", "profiles", "scores", "silhouettes"]

_MAX_POINTS = 20_000  # More points only overlap, and the cost of silhouettes is quadratic.
_MAX_SAMPLE_ELEMENTS = 20_000_000  # Bounds the dense sample of a wide matrix.
_MIN_POINTS = 100
_MIN_RASTERIZED_ROWS = 5_000  # More vector markers make a PDF or SVG file slow to open.
_MAX_LABELS = 40
_MAX_LEAF_LABELS = 100  # For a new figure, which is sized to fit them.
_MAX_SILHOUETTE_LABELS = 25
_SCORE_NAMES = {
    "silhouette": "mean silhouette (higher is better)",
    "calinski_harabasz": "Calinski-Harabasz index (higher is better)",
    "davies_bouldin": "Davies-Bouldin index (lower is better)",
    "elbow": "inertia",
    "bic": "BIC",
    "xmeans": "BIC",
    "gap": "gap statistic",
}


class _Choice(Protocol):
    @property
    def best_k(self) -> int: ...
    @property
    def scores(self) -> Mapping[int, float]: ...
    @property
    def criterion(self) -> str: ...


class _Hierarchy(Protocol):
    @property
    def sizes(self) -> ArrayLike: ...
    def linkage(self) -> NDArray[np.float64]: ...


def scores(result: _Choice, ax: Axes | None = None) -> Axes:
    """Draws the score of each k, marks the best, and says in the title why it was chosen.

    Parameters
    ----------
    result : Choice
        The result of `choose_k`.
    ax : matplotlib Axes or None
        The Axes to draw on. None creates a new figure.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> nucleate.plot.scores(nucleate.choose_k(load_iris().data, range(2, 8))).get_ylabel()
    'mean silhouette (higher is better)'
    """
    ax = get_axes(ax)
    k_values = sorted(result.scores)
    ax.plot(k_values, [result.scores[k] for k in k_values], marker="o", markersize=4)
    ax.axvline(result.best_k, color="C3", linestyle="--", linewidth=1, label=f"best k = {result.best_k}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="number of clusters, k", ylabel=_SCORE_NAMES[result.criterion])
    ax.legend()
    if reason := getattr(result, "reason", ""):
        line_length = max(int(ax.bbox.width / ax.figure.dpi / LETTER_INCHES), 1)
        ax.set_title(textwrap.fill(reason, line_length), loc="left", fontsize="small")
    return ax


def clusters(
    X: Any,
    labels: ArrayLike,
    centers: ArrayLike,
    ax: Axes | None = None,
    *,
    feature_names: Sequence[str] | None = None,
    metric: Metric = "euclidean",
) -> Axes:
    """Draws the rows of X in the colors of their clusters, with the numbered centers.

    More than two columns are shown by their first two principal components, and one column as a strip
    for each cluster. A large X is sampled, and the title gives the sample size.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
        The rows that were clustered.
    labels : array of shape (n_samples,)
        The cluster of each row, from 0 to n_clusters - 1.
    centers : array of shape (n_clusters, n_features)
        The model's centers.
    ax : matplotlib Axes or None
        The Axes to draw on. None creates a new figure.
    feature_names : sequence of str or None
        Names for the axes, if X has one or two columns. None takes those of a data frame.
    metric : "euclidean" or "cosine"
        The model's metric. With "cosine", rows are drawn at unit length.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((200, 2))
    >>> model = nucleate.KMeans(3, random_state=0).fit(X)
    >>> ax = nucleate.plot.clusters(X, model.labels_, model.cluster_centers_)
    """
    if metric not in get_args(Metric):
        raise ValueError(f"metric must be one of 'euclidean', 'cosine', not {metric!r}.")
    X, columns, categories = _read_rows(X, labels)
    names = columns if feature_names is None else feature_names
    row_count, feature_count = X.shape
    center_points = _read_centers(centers, columns, feature_count)
    k = len(center_points)
    if not all(type(label) is int and 0 <= label < k for label in categories.values):
        raise ValueError(f"labels must be integers from 0 to {k - 1}, one for each center.")
    row_labels = np.take(categories.values, categories.codes)

    ax = get_axes(ax)
    max_points = min(_MAX_POINTS, max(_MAX_SAMPLE_ELEMENTS // feature_count, _MIN_POINTS))
    rows = _sample_rows(row_labels, max_points)
    _set_sample_title(ax, len(rows), row_count)
    row_labels = row_labels[rows]
    points = X[rows].astype(np.float64)
    if hasattr(points, "toarray"):
        points = points.toarray()
    titles = (
        [f"feature {index}" for index in range(feature_count)] if names is None else list(map(str, names))
    )
    if metric == "cosine":
        points = normalize_rows(points)
        center_points = normalize_rows(center_points)
        titles = [f"{title} (rows at unit length)" for title in titles]
        if feature_count > 2:
            center_points = shrink_centers(center_points, points, row_labels)
    if feature_count > 2:
        points, center_points, fractions = project_on_components(points, center_points)
        titles = [f"principal component {i + 1} ({fractions[i]:.0%} of variance)" for i in range(2)]
    elif feature_count == 1:
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(rows))
        points = np.column_stack([points, row_labels + jitter])
        center_points = np.column_stack([center_points, np.arange(k)])
        titles.append("cluster")
        ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

    colors = _get_cluster_colors(k)
    marker_area = np.clip(_MAX_POINTS / len(rows), 3, 24)
    is_rasterized = row_count > _MIN_RASTERIZED_ROWS
    x, y = points.T
    ax.scatter(x, y, s=marker_area, c=colors[row_labels], alpha=0.7, linewidths=0, rasterized=is_rasterized)
    _draw_centers(ax, center_points, colors)
    ax.set_xlabel(titles[0], **PLAIN_TEXT)
    ax.set_ylabel(titles[1], **PLAIN_TEXT)
    return ax


def silhouettes(X: Any, labels: ArrayLike, ax: Axes | None = None, *, metric: Metric = "euclidean") -> Axes:
    """Draws every row's silhouette, sorted within its cluster, and their mean.

    A large X is sampled, and the title gives the sample size.

    Parameters
    ----------
    X, labels, metric
        As in `metrics.silhouette_samples`. Pass the model's metric.
    ax : matplotlib Axes or None
        The Axes to draw on. None creates a new figure.

    Examples
    --------
    >>> ax = nucleate.plot.silhouettes([[0], [2], [10], [12]], [0, 0, 1, 1])
    """
    X, columns, categories = _read_rows(X, labels)
    names = categories.values
    ax = get_axes(ax)
    call = _input.build_call(_input.Data(X, columns), None, metric)
    sample = core.sample_silhouettes(call, _input.to_contiguous(categories.codes, np.uint32), _MAX_POINTS, 0)
    rows = sample["rows"]
    values = sample["silhouettes"]
    mean = sample["score"]
    _set_sample_title(ax, len(rows), X.shape[0])
    row_labels = categories.codes[rows]

    spacing = 0.15 * len(rows) / len(names)
    offset = 0.0
    tick_positions = []
    for cluster, color in enumerate(_get_cluster_colors(len(names))):
        bars = np.sort(values[row_labels == cluster])[::-1]
        edges = offset + np.arange(len(bars) + 1)
        ax.stairs(bars, edges, orientation="horizontal", fill=True, color=color)
        tick_positions.append(edges.mean())
        offset = edges[-1] + spacing
    ax.axvline(mean, color="black", linestyle="--", linewidth=1, label=f"mean {mean:.2f}")
    step = math.ceil(len(names) / _MAX_SILHOUETTE_LABELS)
    ax.set_yticks(tick_positions[::step], [str(name) for name in names[::step]], **PLAIN_TEXT)
    # Silhouettes of text data are a few hundredths, which an axis up to 1 would hide.
    low = min(values.min(), 0)
    high = max(values.max(), 0)
    margin = 0.05 * (high - low or 1)
    ax.set(xlim=(low - margin, high + margin), ylim=(offset, -spacing))
    ax.set(xlabel="silhouette (cosine)" if metric == "cosine" else "silhouette", ylabel="cluster")
    # The legend is above the Axes, so that it covers no bar.
    ax.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        borderaxespad=0.2,
        borderpad=0,
        frameon=False,
        fontsize="small",
    )
    return ax


def dendrogram(
    hierarchy: _Hierarchy, ax: Axes | None = None, *, leaf_names: Sequence[str] | None = None
) -> Axes:
    """Draws the splits of a bisecting fit, each at the total inertia just before it.

    The axis spans the splits and need not start at zero.

    Parameters
    ----------
    hierarchy : Hierarchy
        The `hierarchy_` of a `BisectingKMeans`.
    ax : matplotlib Axes or None
        The Axes to draw on. None creates a new figure.
    leaf_names : sequence of str or None
        A name for each cluster, such as its most frequent words, instead of its number.

    Examples
    --------
    >>> tree = nucleate.BisectingKMeans(3, init="first").fit([[0.0], [2.0], [50.0]]).hierarchy_
    >>> ax = nucleate.plot.dendrogram(tree, leaf_names=["none", "few", "many"])
    """
    sizes = np.asarray(hierarchy.sizes)
    k = len(sizes)
    names = [format_name(name) for name in (range(k) if leaf_names is None else leaf_names)]
    if len(names) != k:
        raise ValueError(f"leaf_names has {len(names)} names, but the hierarchy has {k} leaves.")
    merges = [(int(left), int(right), height) for left, right, height, _ in hierarchy.linkage()]

    # Iterative, unlike SciPy's dendrogram, because splitting off outliers makes a tree of depth k.
    leaves = []
    stack = [2 * k - 2]
    while stack:
        node = stack.pop()
        if node < k:
            leaves.append(node)
        else:
            stack += reversed(merges[node - k][:2])
    positions = [(float(x), 0.0) for x in np.argsort(leaves)]
    brackets = []
    for left, right, height in merges:
        left_x = positions[left][0]
        right_x = positions[right][0]
        brackets.append([positions[left], (left_x, height), (right_x, height), positions[right]])
        positions.append(((left_x + right_x) / 2, height))

    step = math.ceil(k / (_MAX_LEAF_LABELS if ax is None else _MAX_LABELS))
    ticks = [f"{names[leaf]} ({sizes[leaf]:,})" for leaf in leaves[::step]]
    ax = get_axes(ax, (1 + LINE_INCHES * len(ticks), 4 + LETTER_INCHES * max(map(len, ticks))))
    ax.add_collection(LineCollection(brackets, colors="C0", linewidths=1.2))
    rotation = 90 if k > 6 or leaf_names is not None else 0
    ax.set_xticks(range(0, k, step), ticks, rotation=rotation, fontsize="small", **PLAIN_TEXT)
    # A split of text data lowers the inertia by about 1%, so on an axis from zero all splits would overlap.
    heights = [height for _, _, height in merges] or [0.0]
    low = min(heights)
    high = max(heights)
    margin = 0.05 * (high - low or high or 1.0)
    ax.set(xlim=(-0.5, k - 0.5), ylim=(max(low - margin, 0), high + margin))
    ax.set(xlabel="cluster (rows)", ylabel="total inertia before the split")
    return ax


def profiles(description: Description, ax: Axes | None = None) -> Axes:
    """Draws each cluster's means and category fractions, colored by their deviation from the overall ones.

    It shows the same clusters, numeric columns and categories as the printed description.

    Parameters
    ----------
    description : Description
        The result of `describe`.
    ax : matplotlib Axes or None
        The Axes to draw on. None creates a new figure.

    Examples
    --------
    >>> ax = nucleate.plot.profiles(nucleate.describe({"age": [20, 30, 60, 70]}, [0, 0, 1, 1]))
    """
    return draw_heatmap(description, ax)


def _read_rows(X: Any, labels: ArrayLike) -> tuple[Any, list[Any] | None, _table.Categories]:
    """Returns X as a matrix that supports row indexing, its column names, and its factorized labels."""
    if not _input.is_sharded(X):
        X = _table.normalize_container(X)
    shape = getattr(X, "shape", None)
    if (
        shape is not None
        and _table.find_vector_column(X) is None
        and (0 in shape or (len(shape) != 2 and not _table.is_table(X)))
    ):
        raise ValueError(f"X must be a matrix with rows and columns, not of shape {shape}.")
    data = _input.read_data(X)
    return data.matrix, data.columns, _input.factorize_labels(labels, data.n_rows)


def _read_centers(centers: ArrayLike, columns: list[Any] | None, feature_count: int) -> NDArray[np.float64]:
    centers = _table.normalize_container(centers, "centers")
    if _table.is_table(centers) or _table.is_series(centers):
        centers = _input.read_centers(centers, columns)
    if np.shape(centers)[1:] != (feature_count,):
        raise ValueError(f"centers must have shape (k, {feature_count}), not {np.shape(centers)}.")
    return _input.to_contiguous(_input.read_centers(centers, columns), np.float64)


def _sample_rows(labels: NDArray[Any], sample_size: int) -> NDArray[np.intp]:
    """Returns the sorted indices of `sample_size` random rows, plus one of each cluster that they miss."""
    if len(labels) <= sample_size:
        return np.arange(len(labels))
    rows = np.random.default_rng(0).choice(len(labels), sample_size, replace=False)
    unsampled = np.flatnonzero(~np.isin(labels, labels[rows]))
    return np.union1d(rows, unsampled[np.unique(labels[unsampled], return_index=True)[1]])


def _set_sample_title(ax: Axes, sample_size: int, row_count: int) -> None:
    if sample_size < row_count:
        ax.set_title(f"sample of {sample_size:,} of {row_count:,} rows", loc="right", fontsize="small")


def _draw_centers(ax: Axes, centers: NDArray[Any], colors: NDArray[Any]) -> None:
    """Draws `centers`, of shape (k, 2), as numbered circles, or as crosses if there are many."""
    x, y = centers.T
    if len(centers) > _MAX_LABELS:
        ax.scatter(x, y, s=14, c="black", marker="x", linewidths=0.8, zorder=3)
        return
    ax.scatter(x, y, s=190, c="white", edgecolors=colors.tolist(), linewidths=2, zorder=3)
    for i in range(len(centers)):
        ax.text(x[i], y[i], str(i), color="black", size=8, ha="center", va="center_baseline", zorder=4)


def _get_cluster_colors(k: int) -> NDArray[np.float64]:
    """Returns an RGBA color for each cluster, the same in every plot."""
    if k <= 20:
        # tab20 alternates saturated and pale colors. The saturated ones are used first.
        return np.asarray(colormaps["tab20"](np.r_[0:20:2, 1:20:2][:k]))
    golden_ratio = 0.618  # Gives consecutive clusters distant hues.
    return np.asarray(colormaps["turbo"](0.05 + 0.9 * (np.arange(k) * golden_ratio % 1)))
