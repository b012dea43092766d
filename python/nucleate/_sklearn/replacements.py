"""The functions that `patch_sklearn` installs.

A replacement returns `NotImplemented` for a call that it cannot honor, and scikit-learn's original then runs.
That covers an overridden private method, and a parameter or private name that this module does not know.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import wraps
from typing import Any, get_args

import numpy as np
from sklearn import cluster
from sklearn.utils.validation import check_is_fitted, validate_data

from .. import _fit, _input
from .._arguments import Array
from .._functions import assign, kmeans_plusplus
from .._params import Algorithm, BisectingStrategy, Seeding
from .._progress import Progress
from .export import copy_fitted_attributes

Function = Callable[..., Any]

_SUPPORTED_STRINGS = {
    "init": get_args(Seeding),
    "n_init": ("auto",),
    "algorithm": get_args(Algorithm),
    "bisecting_strategy": get_args(BisectingStrategy),
}
# The constructor parameters that go into `RunParams`.
_RUN_PARAMETERS = frozenset({"verbose", "random_state"})


def iter_replacements() -> Iterator[tuple[Any, str, Function]]:
    """Yields each class or module to patch, the name of its function, and the replacement."""
    yield cluster.KMeans, "fit", _fit_kmeans
    yield cluster.MiniBatchKMeans, "fit", _fit_minibatch
    yield cluster.BisectingKMeans, "fit", _fit_bisecting
    # MiniBatchKMeans inherits `predict` from the same base class.
    yield next(base for base in cluster.KMeans.__mro__ if "predict" in vars(base)), "predict", _predict
    # The public function looks this name up on each call, so the patch also reaches earlier imports of it.
    module = inspect.getmodule(cluster.KMeans)
    if hasattr(module, "_kmeans_plusplus"):
        yield module, "_kmeans_plusplus", _kmeans_plusplus


def wrap_with_fallback(replacement: Function, original: Function) -> Function:
    """Returns a function that calls `replacement` if it supports the arguments, and else `original`."""
    original_signature = inspect.signature(original)
    supported_parameters = inspect.signature(replacement).parameters
    required_names = {name for name, item in supported_parameters.items() if item.default is item.empty}

    @wraps(original)  # Metadata routing reads the signature, and `help` reads the docstring.
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        arguments = original_signature.bind(*args, **kwargs).arguments
        is_supported = required_names <= arguments.keys() <= supported_parameters.keys()
        result = replacement(**arguments) if is_supported else NotImplemented
        return original(*args, **kwargs) if result is NotImplemented else result

    return dispatch


def _overrides_private_method(estimator: Any) -> bool:
    """Returns whether a private method of scikit-learn's k-means classes is overridden for `estimator`."""
    return any(
        not _is_from_sklearn_cluster(getattr(estimator, name))
        for base in filter(_is_from_sklearn_cluster, type(estimator).__mro__)
        for name, member in vars(base).items()
        if name.startswith("_") and not name.startswith("__") and inspect.isfunction(member)
    )


def _is_from_sklearn_cluster(definition: object) -> bool:
    # `functools.wraps` copies `__module__` to a wrapper, but not the function's globals.
    namespace = getattr(definition, "__globals__", {"__name__": getattr(definition, "__module__", "")})
    return str(namespace.get("__name__")).startswith("sklearn.cluster.")


def _read_params[P: _fit.CommonParams](estimator: Any, base: type, params_class: type[P]) -> P | None:
    """Returns the parameters of `estimator`, an instance of `base`, or None if they cannot be honored."""
    if _overrides_private_method(estimator):
        return None
    if validate_params := getattr(estimator, "_validate_params", None):
        validate_params()
    supported_names = {field.name for field in fields(params_class)}
    values = {}
    # A subclass can have other parameters, so `get_params` would not list those of `base`.
    for name, parameter in inspect.signature(base).parameters.items():
        value = getattr(estimator, name)
        if name in supported_names:
            if isinstance(value, str) and value not in _SUPPORTED_STRINGS.get(name, ()):
                return None
            values[name] = value
        elif name not in _RUN_PARAMETERS and value is not parameter.default:
            return None
    return params_class(**values)


def _read_data(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Converts X as scikit-learn does, which callers rely on: a Dask array must give NumPy labels."""
    # The core detects NaN without a separate pass.
    return validate_data(
        estimator,
        X,
        reset=reset,
        accept_sparse="csr",
        dtype=[np.float64, np.float32],
        ensure_all_finite=False,
    )


class _IterationLogger:
    """A callback that prints the iterations in scikit-learn's format, for programs that parse its log."""

    def __init__(self) -> None:
        self._previous: Progress | None = None

    def __call__(self, progress: Progress) -> None:
        previous, self._previous = self._previous, progress
        if progress.stage != "lloyd" or progress.inertia is None or progress == previous:
            return
        if previous is None or previous.stage != "lloyd" or previous.inertia is None:
            print("Initialization complete")
        print(f"Iteration {progress.step - 1}, inertia {progress.inertia}.")


def _fit_kmeans(self: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
    params = _read_params(self, cluster.KMeans, _fit.KMeansParams)
    if params is None:
        return NotImplemented
    data = _input.read_data(_read_data(self, X, reset=True))
    logger = _IterationLogger() if self.verbose else None
    run = _fit.RunParams(random_state=self.random_state, callback=logger)
    copy_fitted_attributes(_fit.fit_kmeans(data, sample_weight, params, run), self)
    return self


def _fit_minibatch(self: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
    params = _read_params(self, cluster.MiniBatchKMeans, _fit.MiniBatchParams)
    if params is None:
        return NotImplemented
    data = _input.read_data(_read_data(self, X, reset=True))
    run = _fit.RunParams(random_state=self.random_state, verbose=self.verbose)
    fitted = _fit.fit_minibatch(data, sample_weight, params, run)
    copy_fitted_attributes(fitted, self)
    # scikit-learn's `partial_fit` continues from these attributes.
    cluster_weights, _, _ = fitted["_history"]
    self.n_steps_ = fitted["n_steps_"]
    self._counts = cluster_weights.astype(self.cluster_centers_.dtype)
    self._batch_size = params.batch_size
    self._n_since_last_reassign = 0
    return self


def _fit_bisecting(self: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
    node_class = _find_tree_node_class()
    params = _read_params(self, cluster.BisectingKMeans, _fit.BisectingParams)
    if params is None or node_class is None:
        return NotImplemented
    data = _input.read_data(_read_data(self, X, reset=True))
    run = _fit.RunParams(random_state=self.random_state, verbose=self.verbose)
    fitted, hierarchy = _fit.fit_bisecting(data, sample_weight, params, run)
    copy_fitted_attributes(fitted, self)
    # scikit-learn's `predict` descends this tree.
    node_centers = hierarchy.node_centers.astype(self.cluster_centers_.dtype)
    nodes = [node_class(center=center, indices=None, score=0) for center in node_centers]
    for split, parent in enumerate(hierarchy.parents):
        nodes[parent].left = nodes[2 * split + 1]
        nodes[parent].right = nodes[2 * split + 2]
    for label, leaf in enumerate(nodes[0].iter_leaves()):
        leaf.label = label
    self._bisecting_tree = nodes[0]
    # An earlier fit by scikit-learn leaves this offset, which `predict` would add to the centers.
    vars(self).pop("_X_mean", None)
    return self


def _find_tree_node_class() -> Any:
    """Returns scikit-learn's private tree node class, or None if its name or interface has changed."""
    node_class = getattr(inspect.getmodule(cluster.BisectingKMeans), "_BisectingTree", None)
    if node_class is None or not hasattr(node_class, "iter_leaves"):
        return None
    return (
        node_class
        if set(inspect.signature(node_class).parameters) == {"center", "indices", "score"}
        else None
    )


def _predict(self: Any, X: Any) -> Any:
    if _overrides_private_method(self):
        return NotImplemented
    check_is_fitted(self)
    return assign(_read_data(self, X, reset=False), self.cluster_centers_)[0]


def _kmeans_plusplus(
    X: Any,
    n_clusters: int,
    x_squared_norms: Any,
    sample_weight: Any,
    random_state: Any,
    n_local_trials: int | None = None,
    n_threads: int = 1,  # Unused: the core follows the same limits, from threadpoolctl and OMP_NUM_THREADS.
) -> tuple[Array, Array]:
    return kmeans_plusplus(
        X, n_clusters, sample_weight=sample_weight, random_state=random_state, n_local_trials=n_local_trials
    )
