"""The records that the core's functions take and return. The bindings access their fields by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from numpy.typing import NDArray

from ._chunks import Chunks
from ._progress import Reporter

Array = NDArray[Any]
Columns = list[Any] | None
# Takes the indices of the candidate rows (None for all), the number of centers and a seed.
Seeder = Callable[[Array | None, int, int], Array]
# Mini-batch state that only the core interprets.
type Subcluster = tuple[int, int, float, float, Array]


@dataclass(slots=True)
class SparseRows:
    """A CSR matrix."""

    starts: Array
    columns: Array
    values: Array
    width: int


Rows = Array | Chunks | SparseRows


@dataclass(slots=True)
class CallContext:
    """The arguments of every core function. `columns` are column names, and `mapped` means memory-mapped."""

    rows: Rows
    columns: Columns
    weights: Array | None
    metric: str
    seed: int
    mapped: bool
    threads: int | None
    observer: Reporter | None


@dataclass(slots=True)
class FitArguments:
    """The parameters that every estimator has, and `max_samples`, which only `KMeans` sets."""

    clusters: int
    start: str | Array | Seeder
    n_init: int | None
    max_iter: int
    tol: float
    max_samples: int | None = None


@dataclass(slots=True)
class SizeLimits:
    """The limits on cluster sizes: one number for all clusters, or an array with one for each."""

    min: float | Array | None
    max: float | Array | None


@dataclass(slots=True)
class BisectingArguments:
    """The parameters specific to bisecting k-means."""

    strategy: str
    refine: bool


@dataclass(slots=True)
class MiniBatchArguments:
    """The parameters specific to mini-batch k-means."""

    batch_size: int
    init_size: int | None
    max_no_improvement: int | None
    reassignment_ratio: float
    compute_labels: bool


@dataclass(slots=True)
class QuantizerArguments:
    """The parameters of a product quantizer."""

    subspaces: int
    clusters: int
    max_samples: int | None
    start: str
    n_init: int | None
    max_iter: int | None
    tol: float
    effort: str | None


@dataclass(slots=True)
class MiniBatchState:
    """The state of a mini-batch model, from which `partial_fit` continues."""

    centers: Array
    weights: Array
    radii: Array
    steps: int
    unchecked: int
    subclusters: Sequence[Subcluster]


@dataclass(slots=True)
class SplitTree:
    """The tree of a `Hierarchy`: the node that each split divides, and the inertia of each node."""

    parents: Array
    inertia: Array


class HierarchyFields(TypedDict):
    """The fields of a `Hierarchy`."""

    parents: Array
    node_centers: Array
    node_inertia: Array
    node_sizes: Array
    labels: Array


class FittedAttributes(TypedDict):
    """The result of a fit, keyed by the estimators' attribute names."""

    cluster_centers_: Array
    inertia_: float
    n_iter_: int
    n_passes_: int
    converged_: bool
    # Absent with `compute_labels=False`.
    labels_: NotRequired[Array]
    cluster_sizes_: NotRequired[Array]
    cluster_inertia_: NotRequired[Array]
    # Only under size limits.
    prices_: NotRequired[Array]
    cluster_weights_: NotRequired[Array]
    _override_hashes: NotRequired[Array]
    _override_labels: NotRequired[Array]
    # Only for bisecting k-means.
    hierarchy_: NotRequired[HierarchyFields]
    # Only for mini-batch k-means. `_history` holds `weights`, `radii` and `unchecked` of `MiniBatchState`.
    n_steps_: NotRequired[int]
    _history: NotRequired[tuple[Array, Array, int]]
    _subclusters: NotRequired[list[Subcluster]]


class SampledSilhouettes(TypedDict):
    """The silhouettes of the sampled `rows`, and the estimate of the mean over all rows."""

    rows: Array
    silhouettes: Array
    score: float


class SelectionFields(TypedDict):
    """The result of the core's `choose_k`. `scores` has (k, score) pairs, in the order of the lists."""

    model: FittedAttributes
    scores: list[tuple[int, float]]
    inertia: list[float]
    smallest_cluster: list[int]
    reason: str
    has_clusters: bool
    sample_size: int
    caveats: list[str]
