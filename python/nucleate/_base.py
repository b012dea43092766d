"""The base class of the clustering estimators."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.metadata_routing import AutoRequestMixin

from . import _fit, _input, _pickling, _table
from . import _nucleate_core as core
from ._arguments import Array
from ._dask import DaskData
from ._input import Data
from ._params import Metric, RandomState
from ._progress import Callback
from ._sklearn.validation import InputAttributes, get_input_attributes, validate_predict_input

# The attributes that a fit does not always set, and that must not remain from an earlier fit.
_OPTIONAL_ATTRIBUTES = ("labels_", "cluster_sizes_", "cluster_inertia_", "feature_names_in_", "_subclusters")


class Clusterer(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, AutoRequestMixin, BaseEstimator
):
    random_state: RandomState
    verbose: int
    callback: Callback | None
    metric: Metric
    n_threads: int | None
    cluster_centers_: Array
    labels_: Array
    inertia_: float
    cluster_sizes_: Array
    cluster_inertia_: Array
    n_iter_: int
    n_passes_: int
    converged_: bool
    n_features_in_: int

    def _read_data(self, X: Any) -> Data:
        return _input.read_data(X)

    def _validate_fit_input(self, X: Any) -> tuple[Data, InputAttributes]:
        """Reads X, and returns its attributes without setting them: a failed fit must change nothing."""
        data = self._read_data(X)
        return data, get_input_attributes(data.n_features, data.columns)

    def _validate_predict_input(self, X: Any) -> Data:
        return validate_predict_input(self, X, self._read_data)

    def _get_run_params(self) -> _fit.RunParams:
        return _fit.RunParams(
            metric=self.metric,
            random_state=self.random_state,
            n_threads=self.n_threads,
            verbose=self.verbose,
            callback=self.callback,
        )

    def _set_fitted_attributes(self, *attribute_groups: Mapping[str, object]) -> Self:
        for name in _OPTIONAL_ATTRIBUTES:
            self.__dict__.pop(name, None)
        for attributes in attribute_groups:
            for name, value in attributes.items():
                setattr(self, name, value)
        return self

    def _read_centers(self, data: Data) -> Array:
        """Reads `cluster_centers_` on every call, because users can modify or replace it."""
        return _input.read_centers(self.cluster_centers_, data.columns, "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def predict(self, X: Any) -> Array:
        """Returns the index of each row's nearest center.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            Rows with the features seen in `fit`. `KMeans` also takes a Dask collection.

        Examples
        --------
        >>> model = nucleate.KMeans.from_centers([[0.0], [10.0]])
        >>> model.predict([[1.0], [8.0]]).tolist()
        [0, 1]
        """
        attributes = self.__dict__
        # For a few rows, the general validation below would take longer than the prediction.
        if type(X) is np.ndarray and "feature_names_in_" not in attributes:
            labels = core.predict_few(X, attributes.get("cluster_centers_"), self.metric)
            if labels is not None:
                return labels
        data = self._validate_predict_input(X)
        centers = self._read_centers(data)
        if isinstance(data, DaskData):
            partitions = data.create_partitions(None, self.metric, self.n_threads)
            return partitions.predict(centers)  # type: ignore[no-any-return]
        return _fit.predict_labels(data, centers, metric=self.metric, n_threads=self.n_threads)

    def transform(self, X: Any) -> Array:
        """Returns the distance from each row to each center, of shape (n_samples, n_clusters).

        Parameters
        ----------
        X
            As in `KMeans.predict`.

        Examples
        --------
        >>> nucleate.KMeans.from_centers([[0.0], [10.0]]).transform([[1.0]]).tolist()
        [[1.0, 9.0]]
        """
        data = self._validate_predict_input(X)
        return core.transform(
            _input.build_call(data, None, self.metric, self.n_threads), self._read_centers(data)
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Returns the negative inertia: minus the weighted sum of squared distances to the nearest centers.

        Parameters
        ----------
        X
            As in `KMeans.predict`.
        y, sample_weight
            As in `KMeans.fit`.

        Examples
        --------
        >>> nucleate.KMeans.from_centers([[0.0], [10.0]]).score([[1.0], [8.0]])
        -5.0
        """
        data = self._validate_predict_input(X)
        if isinstance(data, DaskData):
            partitions = data.create_partitions(sample_weight, self.metric, self.n_threads)
            return -partitions.compute_inertia(self._read_centers(data))
        call = _input.build_call(data, sample_weight, self.metric, self.n_threads)
        return -core.compute_inertia(call, self._read_centers(data))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fits the model, and returns the label of each row.

        Parameters
        ----------
        X, y, sample_weight
            As in `KMeans.fit`.

        Examples
        --------
        >>> nucleate.KMeans(2, init=[[0.0], [10.0]]).fit_predict([[1.0], [2.0], [9.0]]).tolist()
        [0, 0, 1]
        """
        X = _table.load_stream(X)
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fits the model, and returns the distance from each row to each center.

        Parameters
        ----------
        X, y, sample_weight
            As in `KMeans.fit`.

        Examples
        --------
        >>> nucleate.KMeans(1).fit_transform([[0.0], [4.0]]).tolist()
        [[2.0], [2.0]]
        """
        X = _table.load_stream(X)
        return self.fit(X, sample_weight=sample_weight).transform(X)  # type: ignore[no-any-return]

    def to_sklearn(self) -> Any:
        """Returns a fitted `sklearn.cluster.KMeans` with the same centers.

        Use it for ONNX export, or on machines without nucleate. It raises ValueError if the exported model
        would predict different labels: with the cosine metric, after bisecting without `refine`, if size
        limits change which center a row is assigned to, or if the centers are so far from the origin that
        scikit-learn's rounding errors change labels. The message gives a workaround.

        Examples
        --------
        >>> exported = nucleate.KMeans.from_centers([[0.0], [10.0]]).to_sklearn()
        >>> exported.predict([[1.0], [8.0]]).tolist()
        [0, 1]
        """
        from ._sklearn.export import export_kmeans

        return export_kmeans(self)

    def __getstate__(self) -> dict[str, Any]:
        # Lazy Dask labels would put the data, or references to a Dask cluster, in the pickle.
        state = {name: value for name, value in super().__getstate__().items() if not _table.is_dask(value)}
        # A fitted model does not need its callback. An unfitted one that is sent to a worker does.
        if state.get("callback") is not None and hasattr(self, "cluster_centers_"):
            state["callback"] = _pickling.wrap_if_unpicklable(state["callback"], self)
        return _pickling.add_format_version(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_pickling.get_parameter_defaults(type(self)) | _pickling.migrate_state(state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class DaskTransformMixin:
    """Transforms a Dask collection lazily. It must precede `Clusterer` among the base classes.

    It is not an estimator, because scikit-learn wraps an estimator's `transform` in code that computes the
    result.
    """

    def transform(self: Any, X: Any) -> Any:
        """Returns the distance from each row to each center, of shape (n_samples, n_clusters).

        For a Dask collection, the result is lazy.

        Parameters
        ----------
        X
            As in `KMeans.predict`.

        Examples
        --------
        >>> nucleate.KMeans.from_centers([[0.0], [10.0]]).transform([[1.0]]).tolist()
        [[1.0, 9.0]]
        """
        if not _table.is_dask(_table.unwrap_xarray(X)):
            return super().transform(X)  # type: ignore[misc]
        data = self._validate_predict_input(X)
        partitions = data.create_partitions(None, self.metric, self.n_threads)
        centers = self._read_centers(data)
        output_config = getattr(self, "_sklearn_output_config", {})
        if output_config.get("transform", get_config()["transform_output"]) == "pandas":
            return partitions.transform_to_frame(centers, self.get_feature_names_out())
        return partitions.transform(centers)

    def fit_transform(self: Any, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fits the model, and returns the distance from each row to each center. The result is lazy for Dask.

        Parameters
        ----------
        X, y, sample_weight
            As in `KMeans.fit`.

        Examples
        --------
        >>> nucleate.KMeans(1).fit_transform([[0.0], [4.0]]).tolist()
        [[2.0], [2.0]]
        """
        if not _table.is_dask(_table.unwrap_xarray(X)):
            return super().fit_transform(X, y, sample_weight)  # type: ignore[misc]
        return self.fit(X, sample_weight=sample_weight).transform(X)
