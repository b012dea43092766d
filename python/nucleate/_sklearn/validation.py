"""Records the features of X at fit time, and checks later inputs against them.

scikit-learn's `validate_data` reads names only from the frames that it recognizes. These functions take the
names that `_table` reads from any container, and keep scikit-learn's messages.
"""

from collections.abc import Callable
from typing import Any, NotRequired, TypedDict

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .. import _input
from .._arguments import Array, Columns
from .._input import Data
from .._warnings import warn_caller

_MAX_LISTED_NAMES = 5


class InputAttributes(TypedDict):
    """The fitted attributes that describe X."""

    n_features_in_: int
    feature_names_in_: NotRequired[Array]


def get_input_attributes(n_features: int, columns: Columns) -> InputAttributes:
    attributes: InputAttributes = {"n_features_in_": n_features}
    if (names := _get_feature_names(columns)) is not None:
        attributes["feature_names_in_"] = np.array(names, dtype=object)
    return attributes


def validate_predict_input(estimator: Any, X: Any, read: Callable[[Any], Data] = _input.read_data) -> Data:
    """Reads X with `read`, and checks that `estimator` was fitted on the same features."""
    attributes = vars(estimator)
    is_native = _input.is_native_array(X) or _input.is_native_csr(X)
    # For a few rows, `check_is_fitted` would take longer than the prediction.
    if is_native and X.shape[1] == attributes.get("n_features_in_") and "feature_names_in_" not in attributes:
        return read(X)
    check_is_fitted(estimator)
    data = read(X)
    check_features(estimator, data.n_features, data.columns)
    return data


def check_features(estimator: Any, n_features: int, columns: Columns) -> None:
    """Checks the count and the names of X's columns against those that `estimator` was fitted on."""
    class_name = type(estimator).__name__
    names = _get_feature_names(columns)
    fitted_names = getattr(estimator, "feature_names_in_", None)
    if fitted_names is None and names is not None:
        warn_caller(f"X has feature names, but {class_name} was fitted without feature names", UserWarning)
    elif fitted_names is not None and names is None:
        warn_caller(
            f"X does not have valid feature names, but {class_name} was fitted with feature names",
            UserWarning,
        )
    elif fitted_names is not None and names is not None and names != list(fitted_names):
        raise ValueError(_format_name_mismatch(set(names), set(fitted_names)))
    expected_count = getattr(estimator, "n_features_in_", n_features)
    if n_features != expected_count:
        raise ValueError(
            f"X has {n_features} features, but {class_name} is expecting {expected_count} features as input."
        )


def _get_feature_names(columns: Columns) -> list[str] | None:
    """Returns the column names if all are strings, and None if none is."""
    if columns is None or not any(type(column) is str for column in columns):
        return None
    type_names = sorted({type(column).__qualname__ for column in columns})
    if len(type_names) > 1:
        raise TypeError(
            "Feature names are only supported if all input features have string names, but the column names"
            f" of X have the types {type_names}. Convert them with X.columns = X.columns.astype(str)."
        )
    return columns


def _format_name_mismatch(names: set[str], fitted_names: set[str]) -> str:
    lines = ["The feature names should match those that were passed during fit."]
    differences = {
        "Feature names unseen at fit time:": sorted(names - fitted_names),
        "Feature names seen at fit time, yet now missing:": sorted(fitted_names - names),
    }
    for heading, differing_names in differences.items():
        if differing_names:
            lines += [heading, *(f"- {name}" for name in differing_names[:_MAX_LISTED_NAMES])]
        if len(differing_names) > _MAX_LISTED_NAMES:
            lines.append("- ...")
    if names == fitted_names:
        lines.append("Feature names must be in the same order as they were in fit.")
    return "\n".join(lines) + "\n"
