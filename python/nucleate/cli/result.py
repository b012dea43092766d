"""What a command found, for the report and the output files."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .._describe import Description, compute_description
from .features import Column, Features
from .fitting import Fit, Problem
from .model import Model
from .parsing import ColumnParser
from .spaces import convert_to_square_kilometers
from .table import Numbers


@dataclass
class Result:
    parser: ColumnParser
    features: Features
    described: dict[str, Column]  # the columns that are described but not clustered
    problem: Problem
    model: Model
    labels: NDArray[Any]  # of the rows in use
    fit: Fit | None = None  # None for predict

    @cached_property
    def squared_distances(self) -> Numbers:
        squares = self.problem.compute_squared_distances(self.model, self.labels)
        return convert_to_square_kilometers(squares) if self.model.space.name == "sphere" else squares

    @cached_property
    def inertia(self) -> float:
        if self.fit and self.fit.covers_all_rows and self.model.space.name != "sphere":
            return self.fit.attributes["inertia_"]
        weights = 1 if self.features.weights is None else self.features.weights
        return float(np.sum(weights * self.squared_distances))

    @cached_property
    def centers(self) -> dict[str, NDArray[Any]]:
        """By column, in the file's units. Cosine centers are directions in the clustered space."""
        model = self.model
        if model.metric == "cosine" and model.space.name != "sphere":
            return dict(zip(model.space.get_axis_names(model.columns), model.centers.T, strict=True))
        return dict(zip(model.columns, model.space.invert(model.centers), strict=True))

    @cached_property
    def label_column(self) -> pa.Array:
        return self._expand_rows(self.labels.astype(np.int32))

    @cached_property
    def distance_column(self) -> pa.Array:
        return self._expand_rows(np.sqrt(self.squared_distances))

    def _expand_rows(self, values: NDArray[Any]) -> pa.Array:
        """One value for each row of the table, with null for those that were left out."""
        is_used = self.features.is_row_used
        return pa.array(values).take(pa.array(is_used.cumsum() - 1, mask=~is_used))

    @cached_property
    def description(self) -> Description:
        """Of the columns in use, in the file's units, and of `described`, which replaces any vectors."""
        features = self.features
        if not (isinstance(features.values, list) or self.described):
            return self.describe_matrix()
        columns = self.described if features.is_vector_column else features.columns | self.described
        return compute_description(columns, self.labels, features.weights, list(columns))

    def describe_matrix(self) -> Description:
        return compute_description(
            self.features.values, self.labels, self.features.weights, self.features.names
        )
