"""Fitting and prediction, from typed parameters to typed results.

The estimators, the functions, the scikit-learn patch and the command all call this module, so they share its
defaults, validation and warnings. It does not import scikit-learn, which takes longer than most fits.
"""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from . import _dask, _input, _params
from . import _nucleate_core as core
from ._arguments import (
    Array,
    BisectingArguments,
    CallContext,
    FitArguments,
    FittedAttributes,
    MiniBatchArguments,
    MiniBatchState,
    Seeder,
)
from ._chunks import Chunks
from ._hierarchy import Hierarchy
from ._input import Data
from ._params import (
    Algorithm,
    BisectingStrategy,
    Criterion,
    Effort,
    Init,
    Metric,
    NInit,
    RandomState,
    SizeLimit,
)
from ._progress import Callback, Reporter
from ._warnings import warn_caller, warn_convergence

# The defaults of scikit-learn's KMeans.
DEFAULT_MAX_ITER = 300
DEFAULT_TOL = 1e-4
# The rows on which `select_n_clusters` computes silhouettes, whose cost is quadratic in the row count.
DEFAULT_SAMPLE_SIZE = 10_000


@dataclass(slots=True, kw_only=True)
class RunParams:
    """The parameters that do not depend on the algorithm.

    If `on_warning` is set, it receives the warnings about the result in place of Python's `warnings`.
    """

    metric: Metric = "euclidean"
    random_state: RandomState = None
    n_threads: int | None = None
    verbose: int = 0
    callback: Callback | None = None
    on_warning: Callable[[str], None] | None = None


@dataclass(slots=True, kw_only=True)
class CommonParams:
    """The parameters that every algorithm has. Here and in the subclasses, they are the estimators'."""

    n_clusters: int
    init: Init = "k-means++"
    n_init: NInit = "auto"
    max_iter: int = DEFAULT_MAX_ITER
    tol: float = DEFAULT_TOL


@dataclass(slots=True, kw_only=True)
class KMeansParams(CommonParams):
    effort: Effort = "auto"
    compute_labels: bool = True
    max_samples: int | None = None
    copy_x: bool = True
    algorithm: Algorithm = "lloyd"


@dataclass(slots=True, kw_only=True)
class BalancedParams(CommonParams):
    effort: Effort = "auto"
    size_min: SizeLimit = None
    size_max: SizeLimit = None


@dataclass(slots=True, kw_only=True)
class BisectingParams(CommonParams):
    bisecting_strategy: BisectingStrategy
    refine: bool = False
    copy_x: bool = True
    algorithm: Algorithm = "lloyd"


@dataclass(slots=True, kw_only=True)
class MiniBatchParams(CommonParams):
    batch_size: int
    init_size: int | None
    max_no_improvement: int | None
    reassignment_ratio: float
    compute_labels: bool


@dataclass(slots=True)
class Selection:
    """The result of `select_n_clusters`: the best fit, why it was selected, and statistics for each k."""

    fitted: FittedAttributes
    scores: dict[int, float]
    inertia: dict[int, float]
    smallest_cluster: dict[int, int]
    reason: str
    has_clusters: bool
    sample_size: int


def fit_kmeans(
    data: Data, sample_weight: ArrayLike | None, params: KMeansParams, run: RunParams
) -> FittedAttributes:
    """Fits k-means to in-memory data, or to a Dask collection, for which `labels_` is a lazy array."""
    compute_labels = _params.check_bool("compute_labels", params.compute_labels)
    effort = _params.check_str("effort", params.effort)
    _check_unused_params(params)
    max_samples = _params.check_optional_int("max_samples", params.max_samples)

    def fit_rows(
        rows: Data,
        weights: ArrayLike | None,
        common: FitArguments,
        transport: Callable[[bytes], list[bytes]] | None,
    ) -> FittedAttributes:
        common.max_samples = max_samples
        return _run_fit(
            rows, weights, run, lambda call: core.fit_kmeans(call, common, effort, compute_labels, transport)
        )

    if isinstance(data, _dask.DaskData):
        partitions = data.create_partitions(sample_weight, run.metric, run.n_threads)
        common = build_fit_arguments(params, _convert_init(Data(partitions.X, data.columns), params.init))
        with closing(partitions.open_transport()) as transport:
            # The core takes only the dtype from these rows, and requests the rest through `transport`.
            fitted = fit_rows(Data(partitions.placeholder), None, common, transport.send_request)
        fitted["n_passes_"] = max(fitted["n_passes_"], transport.count_passes())
        fitted["labels_"] = partitions.predict(fitted["cluster_centers_"])
    else:
        fitted = fit_rows(
            data, sample_weight, build_fit_arguments(params, _convert_init(data, params.init)), None
        )
    return fitted if compute_labels else _remove_labels(fitted)


def fit_balanced(
    data: Data, sample_weight: ArrayLike | None, params: BalancedParams, run: RunParams
) -> FittedAttributes:
    """Fits k-means under size limits."""
    common = build_fit_arguments(params, _convert_init(data, params.init))
    effort = _params.check_str("effort", params.effort)
    sizes = _input.read_size_limits(params.size_min, params.size_max)
    return _run_fit(data, sample_weight, run, lambda call: core.fit_balanced(call, common, effort, sizes))


def fit_bisecting(
    data: Data, sample_weight: ArrayLike | None, params: BisectingParams, run: RunParams
) -> tuple[FittedAttributes, Hierarchy]:
    """Fits bisecting k-means. Also returns the tree of splits."""
    _check_unused_params(params)
    common = build_fit_arguments(params, _convert_init(data, params.init))
    splitting = BisectingArguments(
        _params.check_str("bisecting_strategy", params.bisecting_strategy),
        _params.check_bool("refine", params.refine),
    )
    fitted = _run_fit(data, sample_weight, run, lambda call: core.fit_bisecting(call, common, splitting))
    return fitted, Hierarchy(**fitted.pop("hierarchy_"), columns=data.columns)


def fit_minibatch(
    data: Data, sample_weight: ArrayLike | None, params: MiniBatchParams, run: RunParams
) -> FittedAttributes:
    """Fits mini-batch k-means."""
    common = build_fit_arguments(params, _convert_init(data, params.init))
    batching = _build_minibatch_arguments(params)
    _warn_small_init_size(common, batching)
    fitted = _run_fit(data, sample_weight, run, lambda call: core.fit_minibatch(call, common, batching))
    return fitted if batching.compute_labels else _remove_labels(fitted)


def fit_minibatch_step(
    data: Data,
    sample_weight: ArrayLike | None,
    params: MiniBatchParams,
    run: RunParams,
    previous: MiniBatchState | None,
) -> FittedAttributes:
    """Updates the model `previous` with `data` as one batch. If it is None, initializes the centers first."""
    # With a previous model, `init` is unused and is not validated.
    common = build_fit_arguments(params, _convert_init(data, params.init) if previous is None else "first")
    batching = _build_minibatch_arguments(params)
    if previous is None:
        _warn_small_init_size(common, batching)
    fitted, _ = _run_with_progress(
        data, sample_weight, run, lambda call: core.fit_minibatch_step(call, common, batching, previous)
    )
    return fitted if batching.compute_labels else _remove_labels(fitted)


def select_n_clusters(
    data: Data,
    sample_weight: ArrayLike | None,
    k_values: Iterable[int],
    run: RunParams,
    *,
    criterion: Criterion = "silhouette",
    sample_size: int = DEFAULT_SAMPLE_SIZE,
    feature_slices: Iterable[slice] | None = None,
) -> Selection:
    """Fits each of `k_values`, and selects the best by `criterion`.

    `feature_slices` declares `data` an encoded table, and holds the features of each of its columns.
    """
    if not isinstance(k_values, Iterable):
        raise TypeError(f"k_values must be an iterable of integers, such as range(2, 11), not {k_values!r}.")
    candidates = [_params.check_int("Each of k_values", k, maximum=data.n_rows) for k in k_values]
    _params.check_str("criterion", criterion)
    sample_size = _params.check_int("sample_size", sample_size)
    columns = None if feature_slices is None else [(item.start, item.stop) for item in feature_slices]
    result, _ = _run_with_progress(
        data,
        sample_weight,
        run,
        lambda call: core.choose_k(call, candidates, criterion, sample_size, columns),
    )
    for message in result["caveats"]:
        if run.on_warning is None:
            warn_caller(message, UserWarning)
        else:
            run.on_warning(message)
    scores = dict(result["scores"])
    return Selection(
        fitted=result["model"],
        scores=scores,
        inertia=dict(zip(scores, result["inertia"], strict=True)),
        smallest_cluster=dict(zip(scores, result["smallest_cluster"], strict=True)),
        reason=result["reason"],
        has_clusters=result["has_clusters"],
        sample_size=result["sample_size"],
    )


def predict_labels(
    data: Data,
    centers: Array,
    prices: Array | None = None,
    overrides: tuple[Array, Array] | None = None,
    *,
    metric: Metric = "euclidean",
    n_threads: int | None = None,
) -> Array:
    """Returns the index of the center that minimizes each row's squared distance, plus its price if given.

    `centers` has shape (n_clusters, n_features), and `prices` has shape (n_clusters,). `overrides` is the
    `_override_hashes` and `_override_labels` of the fit that returned `prices`: a row with one of those
    hashes gets the corresponding label.
    """
    call = _input.build_call(data, None, metric, n_threads)
    if prices is None:
        return core.predict(call, centers)
    if overrides is not None:
        overrides = (
            _input.to_contiguous(overrides[0], np.uint64),
            _input.to_contiguous(overrides[1], np.int32),
        )
    return core.predict_priced(call, centers, _input.to_contiguous(prices, np.float64), overrides)


def compute_squared_distances(
    data: Data,
    centers: Array,
    labels: Array | None = None,
    *,
    metric: Metric = "euclidean",
    n_threads: int | None = None,
) -> Array:
    """Returns each row's squared distance to its nearest center, or to `centers[labels]`, in float64."""
    if labels is None:
        return core.assign(_input.build_call(data, None, metric, n_threads), centers)[1]
    distances = np.empty(data.n_rows)
    rows_by_cluster = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])
    for cluster, row_indices in enumerate(rows_by_cluster):
        if len(row_indices):
            call = _input.build_call(Data(data.matrix[row_indices], data.columns), None, metric, n_threads)
            distances[row_indices] = core.assign(call, centers[[cluster]])[1]
    return distances


def build_fit_arguments(params: CommonParams, init: str | Array | Seeder) -> FitArguments:
    """Validates `params`. `init` is `params.init`, converted to a form that the core accepts."""
    n_init = _params.check_n_init(params.n_init)
    if isinstance(init, np.ndarray) and n_init not in (None, 1):
        warn_caller(
            f"Explicit initial center position passed: performing only one init instead of n_init={n_init}."
        )
    return FitArguments(
        _params.check_int("n_clusters", params.n_clusters),
        init,
        n_init,
        _params.check_int("max_iter", params.max_iter),
        _params.check_non_negative("tol", params.tol),
    )


def _convert_init(data: Data, init: Init) -> str | Array | Seeder:
    """Returns `init` as a method name, a float64 array of centers, or a function that the core calls."""
    if isinstance(init, str):
        return init
    if not callable(init):
        return _input.to_contiguous(_input.read_centers(init, data.columns, "init"), np.float64)

    def compute_initial_centers(row_indices: Array | None, n_clusters: int, seed: int) -> Array:
        X = data.matrix if row_indices is None else data.matrix[row_indices]
        X = np.asarray(X) if isinstance(X, Chunks) else X
        centers = init(X, n_clusters, random_state=np.random.RandomState(seed % 2**32))
        centers = _input.read_centers(centers, data.columns, "the result of init")
        return _input.to_contiguous(centers, np.float64)

    return compute_initial_centers


def _build_minibatch_arguments(params: MiniBatchParams) -> MiniBatchArguments:
    return MiniBatchArguments(
        _params.check_int("batch_size", params.batch_size),
        _params.check_optional_int("init_size", params.init_size),
        _params.check_optional_int("max_no_improvement", params.max_no_improvement, 0),
        _params.check_non_negative("reassignment_ratio", params.reassignment_ratio),
        _params.check_bool("compute_labels", params.compute_labels),
    )


def _check_unused_params(params: KMeansParams | BisectingParams) -> None:
    """Validates `copy_x` and `algorithm`, which exist only for compatibility with scikit-learn."""
    _params.check_bool("copy_x", params.copy_x)
    if _params.check_str("algorithm", params.algorithm) not in get_args(Algorithm):
        raise _params.ParameterError(f"algorithm must be 'lloyd' or 'elkan', not {params.algorithm!r}.")
    if params.algorithm == "elkan" and params.n_clusters == 1:
        warn_caller("algorithm='elkan' doesn't make sense for a single cluster. Using 'lloyd' instead.")


def _warn_small_init_size(common: FitArguments, batching: MiniBatchArguments) -> None:
    if batching.init_size is not None and batching.init_size < common.clusters:
        warn_caller(
            f"init_size={batching.init_size} should be larger than n_clusters={common.clusters}."
            " Using 3 * n_clusters."
        )


def _run_with_progress[T](
    data: Data, sample_weight: ArrayLike | None, run: RunParams, function: Callable[[CallContext], T]
) -> tuple[T, bool]:
    """Calls a core `function` with progress reporting. Also returns whether the callback stopped it."""
    verbose = _params.check_verbose(run.verbose)
    reporter = Reporter(run.callback, verbose) if verbose or run.callback is not None else None
    seed = _params.derive_seed(run.random_state)
    try:
        result = function(_input.build_call(data, sample_weight, run.metric, run.n_threads, seed, reporter))
    finally:
        if reporter:
            reporter.close()
    return result, reporter is not None and reporter.stopped


def _run_fit(
    data: Data,
    sample_weight: ArrayLike | None,
    run: RunParams,
    fit: Callable[[CallContext], FittedAttributes],
) -> FittedAttributes:
    """Calls a core `fit` function, and warns about empty clusters unless the callback stopped it."""
    fitted, stopped = _run_with_progress(data, sample_weight, run, fit)
    sizes = fitted["cluster_sizes_"]
    nonempty_count = np.count_nonzero(sizes)
    if 0 < nonempty_count < len(sizes) and not stopped:
        (run.on_warning or warn_convergence)(
            f"Number of distinct clusters ({nonempty_count}) found smaller than n_clusters ({len(sizes)})."
            " Possibly due to duplicate points in X."
        )
    return fitted


def _remove_labels(fitted: FittedAttributes) -> FittedAttributes:
    del fitted["labels_"], fitted["cluster_sizes_"], fitted["cluster_inertia_"]
    return fitted
