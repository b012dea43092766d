"""Makes a fitted estimator of given centers."""

from copy import deepcopy
from typing import Any

import numpy as np

from . import _input, _table
from ._base import Clusterer
from ._functions import assign
from ._sklearn.validation import get_input_attributes


def set_centers[M: Clusterer](model: M, centers: Any) -> M:
    """Validates `centers`, and makes a copy of them the `cluster_centers_` and the `init` of `model`."""
    centers = _table.load_stream(centers, "centers")
    data = _input.read_center_data(centers, None)
    input_attributes = get_input_attributes(data.n_features, data.columns)
    dtype = np.float32 if data.matrix.dtype.char == "f" else np.float64
    matrix = np.array(data.matrix, dtype=dtype, order="C")
    # One prediction validates the centers and the metric now, instead of at the first use.
    assign(np.ones_like(matrix[:1]), matrix, metric=model.metric)
    # As a table, `init` keeps the column names that a later fit is checked against.
    init = deepcopy(centers if "feature_names_in_" in input_attributes else matrix)
    attributes = {"n_clusters": len(matrix), "init": init, "cluster_centers_": matrix}
    return model._set_fitted_attributes(attributes, input_attributes)
