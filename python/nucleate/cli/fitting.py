"""The fit that the options request, with its clusters numbered by size."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from click import ClickException, UsageError
from numpy.typing import NDArray

from .. import _fit, _input
from .._arguments import FittedAttributes
from .._params import Metric
from .._text import format_list
from .model import Model
from .options import FitOptions
from .spaces import EncodedSpace
from .table import Matrix, Numbers, list_parts

# A cluster is nearly empty below both: a fraction of the rows, and a fraction of the mean cluster size.
_MIN_CLUSTER_FRACTION = 0.01
_MIN_RELATIVE_SIZE = 0.1
_MAX_LISTED = 30


@dataclass
class Fit:
    """What a fit reports beside its model. `attributes` have the core's cluster numbers."""

    attributes: FittedAttributes
    labels: NDArray[Any]
    criterion: str
    selection: _fit.Selection | None = None  # with -k auto
    covers_all_rows: bool = True  # whether `attributes` do
    moved_row_count: int | None = None  # with --init


class Problem:
    """The transformed rows, and the warnings about them."""

    def __init__(self, X: Matrix, weights: Numbers | None, metric: Metric, threads: int | None = None):
        self.X = X
        self.warnings: list[str] = []
        self._data = _input.read_data(X)
        self._weights = weights
        self._settings: dict[str, Any] = {"metric": metric, "n_threads": threads}

    def predict_labels(self, model: Model) -> NDArray[Any]:
        hashes = np.array([int(row_hash, 16) for row_hash in model.overrides], np.uint64)
        overrides = (hashes, np.array([*model.overrides.values()], np.int32))
        return _fit.predict_labels(self._data, model.centers, model.prices, overrides, **self._settings)

    def compute_squared_distances(self, model: Model, labels: NDArray[Any]) -> Numbers:
        """From each row to the center of its own cluster, which under size limits need not be the nearest."""
        own_labels = None if model.prices is None else labels
        return _fit.compute_squared_distances(self._data, model.centers, own_labels, **self._settings)

    def compute_sizes(self, model: Model, labels: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(labels, self._weights, minlength=len(model.centers))

    def fit_model(
        self, model: Model, options: FitOptions, start: Model | None, has_values: NDArray[np.bool_]
    ) -> Fit:
        """Sets the clusters of `model`. With `start`, they begin at its centers and keep their numbers."""
        training = self._select_training_rows(options, has_values)
        fit = training._run_fit(model, options, start)
        model.centers = fit.attributes["cluster_centers_"].astype(np.float64)
        model.prices = fit.attributes.get("prices_")
        if model.prices is not None:
            pairs = zip(fit.attributes["_override_hashes"], fit.attributes["_override_labels"], strict=True)
            model.overrides = {f"{row_hash:016x}": int(label) for row_hash, label in pairs}
        if training is not self:
            fit.covers_all_rows = False
            fit.labels = self.predict_labels(model)
        if start:
            self._compare_with_start(model, fit, start)
        else:
            self._number_by_size(model, fit)
        if not fit.attributes["converged_"] and options.effort != "fast":
            self.warnings.append(f"The fit had not converged after {fit.attributes['n_iter_']} iterations.")
        sizes = self.compute_sizes(model, fit.labels)
        threshold = min(_MIN_CLUSTER_FRACTION * sizes.sum(), _MIN_RELATIVE_SIZE * sizes.mean())
        if not fit.selection and (small := np.flatnonzero((sizes > 0) & (sizes < threshold)).tolist()):
            listed = format_list(small, _MAX_LISTED)
            self.warnings.append(f"These clusters are nearly empty, and may hold outliers: {listed}.")
        if model.prices is not None and (count := np.count_nonzero(self.predict_labels(model) != fit.labels)):
            self.warnings.append(
                "To keep the size limits, equal rows got different labels. "
                f"predict cannot reproduce that, and will label {count:,} of these rows differently."
            )
        return fit

    def _select_training_rows(self, options: FitOptions, has_values: NDArray[np.bool_]) -> Problem:
        """Rows without values are imputed alike, and would form a cluster. Size limits must count them."""
        rows = np.flatnonzero(has_values | options.has_size_limits)
        # `select_n_clusters` has no max_samples.
        if options.max_samples and not (options.k or options.init) and len(rows) > options.max_samples:
            rows = rows if self._weights is None else rows[self._weights[rows] > 0]
            rows = np.sort(np.random.default_rng(options.seed).permutation(rows)[: options.max_samples])
        if len(rows) == len(self.X):
            return self
        weights = None if self._weights is None else self._weights[rows]
        training = Problem(self.X[rows], weights, self._settings["metric"], options.threads)
        training.warnings = self.warnings
        return training

    def _run_fit(self, model: Model, options: FitOptions, start: Model | None) -> Fit:
        verbose = sys.stderr.isatty() if options.progress is None else options.progress
        run = _fit.RunParams(random_state=options.seed, verbose=verbose, **self._settings)
        run.on_warning = self.warnings.append
        k = len(start.centers) if start else options.k
        row_count = len(self.X) if self._weights is None else int(np.count_nonzero(self._weights))
        required = k or max(options.min_k, 2) + 1
        if options.max_samples and options.max_samples < required:
            raise UsageError(f"-k {k or 'auto'} needs --max-samples of at least {required}.")
        if row_count < required:
            kind = "rows" if self._weights is None else "rows with a weight above 0"
            raise ClickException(f"-k {k or 'auto'} needs {required} {kind}, not {row_count}.")
        selection = None
        # With more effort, a refit would relocate centers, and their numbers would lose their meaning.
        params: dict[str, Any] = {"n_clusters": k, "effort": options.effort}
        params |= {"init": start.centers, "effort": "plain"} if start else {}
        if k is None:
            parts = list_parts(self.X)
            first = parts[0][0]
            is_constant = all((first == part[-1]).all() and (first == part).all() for part in parts)
            k_values = range(1 if is_constant else options.min_k, min(options.max_k, row_count - 1) + 1)
            slices = (
                model.space.encoding.feature_slices.values()
                if isinstance(model.space, EncodedSpace)
                else None
            )
            selection = _fit.select_n_clusters(
                self._data, self._weights, k_values, run, criterion=options.criterion, feature_slices=slices
            )
            if options.min_k > 1:  # the report says that the clusters are segments of a continuum
                self.warnings[:] = [text for text in self.warnings if not text.startswith("No clusters")]
            fitted = selection.fitted
        elif options.has_size_limits:
            limits = _fit.BalancedParams(size_min=options.size_min, size_max=options.size_max, **params)
            fitted = _fit.fit_balanced(self._data, self._weights, limits, run)
        else:
            kmeans = _fit.KMeansParams(max_samples=options.max_samples, **params)
            fitted = _fit.fit_kmeans(self._data, self._weights, kmeans, run)
        return Fit(fitted, fitted["labels_"], options.criterion, selection)

    def _number_by_size(self, model: Model, fit: Fit) -> None:
        """Renumbers the clusters, largest first."""
        while (np.diff(sizes := self.compute_sizes(model, fit.labels)) > 0).any():
            order = np.argsort(-sizes, kind="stable")
            model.centers = model.centers[order]
            if model.prices is None:
                # A tie goes to the lower number, so label again, as predict will. Tied rows only ever move
                # to a larger cluster, so the loop ends.
                fit.labels = self.predict_labels(model)
            else:
                # Labeling again would move the rows that tie, and break the limits.
                ranks = np.argsort(order)
                fit.labels = ranks[fit.labels]
                model.overrides = {row_hash: int(ranks[label]) for row_hash, label in model.overrides.items()}
                model.prices = model.prices[order]

    def _compare_with_start(self, model: Model, fit: Fit, start: Model) -> None:
        previous_labels = self.predict_labels(start)
        fit.moved_row_count = int(np.count_nonzero(previous_labels != fit.labels))
        if unused := np.flatnonzero(self.compute_sizes(start, previous_labels) == 0).tolist():
            self.warnings.append(
                "These clusters of the model had no rows here, so their numbers may now mean other groups: "
                f"{format_list(unused, _MAX_LISTED)}."
            )
        if start.prices is not None and model.prices is None:
            self.warnings.append(
                "The model was fitted within size limits, and this fit has none. "
                "To keep them, give --balanced, --size-min or --size-max again."
            )
