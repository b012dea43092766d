"""Copies a fitted model into a `sklearn.cluster.KMeans`. It imports only public names from scikit-learn."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
from sklearn import cluster
from sklearn.utils.validation import check_is_fitted

from .. import _input, _table
from .. import _nucleate_core as core
from .._arguments import Array

_SHARED_ATTRIBUTES = ("labels_", "inertia_", "n_iter_", "n_features_in_", "feature_names_in_")
_EXPORT_CENTERS_CODE = "nucleate.KMeans.from_centers(model.cluster_centers_).to_sklearn()"
# The limit on `_estimate_rounding_ratio`. On data without gaps between clusters, the fraction of labels that
# differ is up to 0.3 times the ratio (1 to 768 features, 8 to 100 clusters), so this keeps it under 1%.
_MAX_ROUNDING_RATIO = 0.02


def export_kmeans(estimator: Any) -> Any:
    """Returns a fitted `sklearn.cluster.KMeans` that predicts as `estimator` does and shares no arrays."""
    check_is_fitted(estimator)
    _check_predicts_nearest_center(estimator)
    exported = cluster.KMeans()
    copy_fitted_attributes(vars(estimator), exported)
    centers = exported.cluster_centers_
    _check_rounding_error(centers, getattr(estimator, "cluster_sizes_", None))
    return exported.set_params(n_clusters=len(centers), init=centers.copy())


def copy_fitted_attributes(attributes: Mapping[str, Any], target: Any) -> None:
    """Sets the attributes that the scikit-learn estimator `target` needs to predict, transform and score."""
    for name in _SHARED_ATTRIBUTES:
        # Lazy Dask labels would make `target` depend on nucleate and on the data.
        if name in attributes and not _table.is_dask(attributes[name]):
            setattr(target, name, copy(attributes[name]))
    centers = _input.read_centers(attributes["cluster_centers_"], None, "cluster_centers_")
    dtype = np.float32 if centers.dtype.char == "f" else np.float64
    target.cluster_centers_ = np.array(centers, dtype=dtype, order="C")
    target._n_features_out = len(centers)
    target._n_threads = core.get_default_threads()


def _check_predicts_nearest_center(estimator: Any) -> None:
    if estimator.metric != "euclidean":
        cause = f"this model has metric={estimator.metric!r}"
        remedy = f"Put sklearn.preprocessing.Normalizer() in a pipeline before {_EXPORT_CENTERS_CODE}."
    elif np.ptp(getattr(estimator, "prices_", 0)) > 0 or len(getattr(estimator, "_override_labels", ())):
        cause = "this model adds prices_ to enforce its size limits"
        remedy = f"To drop the limits, use {_EXPORT_CENTERS_CODE}."
    elif getattr(estimator, "_descends", False):
        cause = "this model predicts by descending its tree"
        remedy = "Fit it with refine=True."
    else:
        return
    raise ValueError(
        "scikit-learn's KMeans would predict different labels: it selects the nearest center by Euclidean"
        f" distance, and {cause}. {remedy}"
    )


def _check_rounding_error(centers: Array, cluster_sizes: Array | None) -> None:
    if _estimate_rounding_ratio(centers, cluster_sizes) <= _MAX_ROUNDING_RATIO:
        return
    alternative = " Or fit and predict on float64 data." if centers.dtype == np.float32 else ""
    raise ValueError(
        "scikit-learn's KMeans would predict different labels: cluster_centers_ are so far from the origin,"
        f" relative to the distances between them, that its {centers.dtype} rounding error would decide the"
        " nearest center. Center the data: fit make_pipeline(StandardScaler(with_std=False), model), and"
        f" replace the last step with its to_sklearn().{alternative}"
    )


def _estimate_rounding_ratio(centers: Array, cluster_sizes: Array | None) -> float:
    """Returns the mean ratio of a center's rounding error to its squared distance from the nearest other one.

    scikit-learn and ONNX compare |c|² - 2 x·c in the dtype of the centers, with an error of about eps |c|².
    Each ratio is capped at 1, and weighted by `cluster_sizes` if those are known.
    """
    # Equal centers tie exactly in both libraries, and the lower index wins in both.
    distinct_centers, distinct_indices = np.unique(centers, axis=0, return_inverse=True)
    if len(distinct_centers) == 1:
        return 0.0
    scaled = distinct_centers.astype(np.float64) / np.abs(distinct_centers).max()  # Prevents overflow.
    _, squared_distances = core.assign(_input.build_call(_input.Data(scaled)), scaled, 2)
    # The error of a sum of n_features terms grows with the square root of their count.
    errors = np.finfo(centers.dtype).eps * np.sqrt(centers.shape[1]) * np.square(scaled).sum(axis=1)
    separations = np.maximum(squared_distances.reshape(-1, 2)[:, 1], np.finfo(np.float64).tiny)
    ratios = errors / np.maximum(separations, errors)
    has_sizes = cluster_sizes is not None and len(cluster_sizes) == len(centers)
    return float(np.average(ratios[distinct_indices], weights=cluster_sizes if has_sizes else None))
