"""Choosing the number of clusters."""

from __future__ import annotations  # so that inspect.signature needs no Matplotlib

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, InitVar, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _fit, _input, _params
from . import _nucleate_core as core
from ._arguments import Array
from ._choice_table import format_choice_table
from ._params import Criterion, Metric, RandomState
from ._progress import Callback

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ._encoder import TableEncoder
    from ._kmeans import KMeans

# The limit on the copy of X that a `Choice` holds for its stability: half of the 64 MB that a call may use
# whatever the size of X.
_MAX_SNAPSHOT_BYTES = 32 * 10**6
_VERDICTS = {
    True: "The rows form clusters.",
    False: "The rows form no separate clusters: these are segments of a continuum.",
}


@dataclass(frozen=True)
class _Snapshot:
    """A private copy of the clustered rows, with their weights and their labels at the best k."""

    data: _input.Data
    weights: Array | None
    labels: Array
    metric: Metric
    n_threads: int | None
    seed: int

    def fit_labels(self, k: int) -> Array:
        run = _fit.RunParams(metric=self.metric, random_state=self.seed, n_threads=self.n_threads)
        return _fit.fit_kmeans(self.data, self.weights, _fit.KMeansParams(n_clusters=k), run)["labels_"]

    def compute_stability(self, labels: Array) -> float:
        call = _input.build_call(self.data, self.weights, self.metric, self.n_threads, self.seed)
        return core.compute_stability(call, _input.read_labels(labels, self.data.n_rows))


@dataclass(frozen=True)
class Choice:
    """The result of `choose_k`. Print it for a table with one row for each k.

    Attributes
    ----------
    best_k : int
        The chosen number of clusters.
    criterion : str
        The criterion that chose it.
    sample_size : int
        The number of rows on which the scores were computed.
    has_clusters : bool
        Whether the rows form separate groups. If False, the clusters divide one continuous distribution.
    model : KMeans
        The fitted model with `best_k` clusters. With an encoder, it takes encoded rows, and
        `make_pipeline(choice.encoder, choice.model)` takes a table.
    scores : dict of int to float
        The criterion's score for each fitted k, and NaN where it is not defined.
    inertia : dict of int to float
        The inertia for each fitted k.
    smallest_cluster : dict of int to int
        The number of rows in the smallest cluster, for each fitted k.
    reason : str
        A sentence that says why `best_k` was chosen.
    encoder : TableEncoder or None
        The fitted copy of the `encoder` argument.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(300, centers=[[0, 0], [0, 20], [20, 0]], random_state=0)
    >>> choice = nucleate.choose_k(X, range(2, 6))
    >>> choice.model.cluster_sizes_.tolist(), choice.has_clusters, round(choice.stability, 2)
    ([100, 100, 100], True, 1.0)
    """

    best_k: int
    criterion: Criterion
    sample_size: int
    has_clusters: bool
    model: KMeans = field(repr=False)
    scores: dict[int, float] = field(repr=False)
    inertia: dict[int, float] = field(repr=False)
    _snapshot: InitVar[_Snapshot | None] = None
    _: KW_ONLY
    smallest_cluster: dict[int, int] = field(default_factory=dict, repr=False)
    reason: str = field(default="", repr=False)
    encoder: TableEncoder | None = field(default=None, repr=False)

    def __post_init__(self, snapshot: _Snapshot | None) -> None:
        # These are not fields, so that `asdict` and comparisons ignore them.
        vars(self).update(_snapshot=snapshot, _stability_by_k={})

    @cached_property
    def stability(self) -> float:
        """The agreement between `model` and refits on resampled rows, from about 0 (chance) to 1.

        It is the mean adjusted Rand index of ten fits, each on a random half of the rows, and is computed
        when it is first read or the `Choice` is pickled. The `Choice` keeps a copy of X for this purpose,
        which is not pickled. If X is over 32 MB, the copy is a random sample of 32 MB that has at least
        `sample_size` rows and a row of each cluster.
        """
        snapshot: _Snapshot | None = vars(self)["_snapshot"]
        return math.nan if snapshot is None else snapshot.compute_stability(snapshot.labels)

    def _compute_stability_by_k(self) -> dict[int, float]:
        """Returns the stability of each k. After unpickling, those not computed before are NaN."""
        snapshot: _Snapshot | None = vars(self)["_snapshot"]
        cache: dict[int, float] = vars(self)["_stability_by_k"]
        cache[self.best_k] = self.stability
        for k in self.scores:
            # An empty cluster means that k exceeds the number of distinct rows.
            if snapshot is not None and k not in cache and self.smallest_cluster[k] > 0:
                cache[k] = snapshot.compute_stability(snapshot.fit_labels(k))
        return {k: cache.get(k, math.nan) for k in self.scores}

    def __getstate__(self) -> dict[str, Any]:
        """Stores the stability instead of the snapshot."""
        return {"stability": self.stability} | vars(self) | {"_snapshot": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Supplies defaults for the attributes that earlier releases did not store."""
        defaults: dict[str, Any] = {
            "has_clusters": None,
            "smallest_cluster": {},
            "reason": "",
            "encoder": None,
            "_snapshot": None,
            "_stability_by_k": {},
        }
        vars(self).update(defaults | state)

    def __str__(self) -> str:
        return self.to_string()

    def to_string(self, *, stability: bool = False) -> str:
        """Returns the printed form: one row for each k, the reason, and whether there are clusters.

        Parameters
        ----------
        stability
            As in `Choice.to_pandas`.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> print(nucleate.choose_k(load_iris().data, [2, 3]).to_string())
        k  silhouette  inertia  smallest cluster
        2       0.681    152.3                53  <- chosen
        3       0.553     78.9                38
        <BLANKLINE>
        k = 2 has the highest silhouette.
        The rows form clusters.
        """
        stability_by_k = (
            self._compute_stability_by_k() if _params.check_bool("stability", stability) else None
        )
        table = format_choice_table(
            self.criterion, self.best_k, self.scores, self.inertia, self.smallest_cluster, stability_by_k
        )
        notes = filter(None, [self.reason, _VERDICTS.get(self.has_clusters)])
        return "\n".join([*table, "", *notes]).rstrip()

    def to_pandas(self, *, stability: bool = False) -> Any:
        """Returns a frame indexed by k, with the columns "score", "inertia" and "smallest_cluster".

        Parameters
        ----------
        stability : bool
            Whether to add the column "stability", which costs about six fits for each k. In a choice that was
            pickled, it is NaN where it had not been computed.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> nucleate.choose_k(load_iris().data, [2, 3]).to_pandas()["smallest_cluster"].to_dict()
        {2: 53, 3: 38}
        """
        try:
            import pandas as pd
        except ModuleNotFoundError as error:
            raise ImportError("to_pandas needs pandas: run pip install pandas.") from error

        columns = {"score": self.scores, "inertia": self.inertia, "smallest_cluster": self.smallest_cluster}
        if _params.check_bool("stability", stability):
            columns["stability"] = self._compute_stability_by_k()
        return pd.DataFrame(columns, index=pd.Index(list(self.scores), name="k"))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draws the scores against k, with the reason for the choice. Returns the Axes.

        Parameters
        ----------
        ax
            As in `plot.scores`.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> ax = nucleate.choose_k(load_iris().data, range(2, 8)).plot()
        """
        from .plot import scores

        return scores(self, ax)


def choose_k(
    X: Any,
    k_values: Iterable[int],
    *,
    encoder: TableEncoder | None = None,
    sample_weight: Any = None,
    criterion: Criterion = "silhouette",
    sample_size: int = _fit.DEFAULT_SAMPLE_SIZE,
    random_state: RandomState = 0,
    metric: Metric = "euclidean",
    n_threads: int | None = None,
    verbose: int = 0,
    callback: Callback | None = None,
) -> Choice:
    """Fits each number of clusters, starting from the previous fit, and selects the best.

    It warns if the data has no clusters, and then selects 1 if that is among `k_values`. It also warns if the
    best k is the largest tried, and if a cluster has so few rows that they may be outliers.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
        The rows to cluster. With an encoder, a table that can have categories and missing values.
    k_values : iterable of int
        The numbers of clusters to try, such as `range(2, 11)`.
    encoder : TableEncoder or None
        Encodes X first. A copy is fitted, and becomes `Choice.encoder`. A value of k is then skipped if one
        of its clusters has under 1% of the rows, and the silhouette selects the smallest k that scores nearly
        as well as the best.
    sample_weight : array of shape (n_samples,) or None
        The weight of each row. Integers count as repeated rows, and other weights are relative.
    criterion : "silhouette", "calinski_harabasz", "davies_bouldin", "elbow", "bic", "xmeans" or "gap"
        The score that selects k. The first three are those of `nucleate.metrics`. "elbow" finds the bend in
        the inertia, and "bic" the highest Bayesian information criterion. "xmeans" does that too, but
        determines which k to fit, between the minimum and the maximum of `k_values`. "gap" compares the
        inertia with that of uniform data, on a separate sample.
    sample_size : int
        Silhouettes are computed on a sample of at most this many rows, plus up to ten of each
        underrepresented cluster. The fits use every row.
    random_state, metric, n_threads, verbose, callback
        As in `KMeans`.

    Returns
    -------
    choice : Choice
        The best k, its fitted model, and the scores of every k.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(300, centers=[[0, 0], [0, 20], [20, 0]], random_state=0)
    >>> nucleate.choose_k(X, range(2, 8)).best_k
    3
    """
    from ._kmeans import KMeans
    from ._sklearn.validation import get_input_attributes

    model = KMeans(random_state=random_state, metric=metric, n_threads=n_threads)
    feature_slices = None
    if encoder is not None:
        encoder = _clone_encoder(encoder)
        X = encoder.fit_transform(X, sample_weight=sample_weight)
        feature_slices = encoder.feature_slices_.values()
    data = _input.read_data(X)
    input_attributes = get_input_attributes(data.n_features, data.columns)
    weights = _input.read_weights(sample_weight, data.n_rows)
    run = _fit.RunParams(
        metric=metric, random_state=random_state, n_threads=n_threads, verbose=verbose, callback=callback
    )
    selection = _fit.select_n_clusters(
        data,
        weights,
        k_values,
        run,
        criterion=criterion,
        sample_size=sample_size,
        feature_slices=feature_slices,
    )
    model.n_clusters = len(selection.fitted["cluster_centers_"])

    seed = _params.derive_seed(random_state)
    labels = selection.fitted["labels_"]
    rows = _select_snapshot_rows(data, weights, labels, max(sample_size, *selection.scores), seed)
    # Indexing with an array copies, so later writes to X, the weights or the labels have no effect.
    snapshot = _Snapshot(
        data=_input.Data(data.matrix[rows], data.columns),
        weights=None if weights is None else weights[rows],
        labels=labels[rows],
        metric=metric,
        n_threads=n_threads,
        seed=seed,
    )
    return Choice(
        best_k=model.n_clusters,
        criterion=criterion,
        sample_size=selection.sample_size,
        has_clusters=selection.has_clusters,
        model=model._set_fitted_attributes(selection.fitted, input_attributes),
        scores=selection.scores,
        inertia=selection.inertia,
        smallest_cluster=selection.smallest_cluster,
        reason=selection.reason,
        encoder=encoder,
        _snapshot=snapshot,
    )


def _clone_encoder(encoder: object) -> TableEncoder:
    from sklearn.base import clone

    from ._encoder import TableEncoder

    if not isinstance(encoder, TableEncoder):
        raise TypeError(f"encoder must be a TableEncoder instance or None, not {encoder!r}.")
    copy: TableEncoder = clone(encoder)
    return copy


def _select_snapshot_rows(
    data: _input.Data, weights: Array | None, labels: Array, min_rows: int, seed: int
) -> Array:
    """Returns the sorted indices of the rows to compute the stability on: all, if they fit the limit."""
    matrix = data.matrix
    values_per_row = matrix.nnz / data.n_rows if hasattr(matrix, "nnz") else data.n_features
    # A sparse value also has a column index, and each row has a label and a weight.
    bytes_per_value = matrix.dtype.itemsize + (matrix.indices.itemsize if hasattr(matrix, "nnz") else 0)
    row_bytes = values_per_row * bytes_per_value + labels.itemsize + np.dtype(np.float64).itemsize
    max_rows = max(int(_MAX_SNAPSHOT_BYTES / row_bytes), min_rows)
    if data.n_rows <= max_rows:
        return np.arange(data.n_rows)
    candidates = np.arange(data.n_rows) if weights is None else np.flatnonzero(weights)
    if len(candidates) <= max_rows:
        return candidates
    sample = np.random.default_rng(seed).choice(candidates, max_rows, replace=False, shuffle=False)
    unsampled = candidates[~np.isin(labels[candidates], labels[sample])]
    return np.union1d(sample, unsampled[np.unique(labels[unsampled], return_index=True)[1]])
