"""The transforms from a file's units to the space that is clustered, and back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._encoding import Encoding
from .._table.roles import Role
from .features import Features
from .table import Matrix, Numbers

_EARTH_RADIUS_KM = 6371.0088  # the mean radius of the WGS 84 ellipsoid


class Space:
    """The identity, and the interface of the other transforms."""

    name = "none"
    can_impute = False

    def transform(self, features: Features) -> Matrix:
        values = features.values
        return np.column_stack(values) if isinstance(values, list) else values

    def invert(self, centers: Numbers) -> list[NDArray[Any]]:
        """The centers in the file's units, column by column."""
        return list(centers.T)

    def get_axis_names(self, columns: Sequence[str]) -> list[str]:
        return list(columns)

    def get_categories(self) -> dict[int, list[Any]]:
        """Those of each column of text, by its position."""
        return {}


@dataclass
class EncodedSpace(Space):
    """The features of `TableEncoder`. `name` is the value of --scale."""

    encoding: Encoding
    name: str
    can_impute = True

    def transform(self, features: Features) -> NDArray[Any]:
        dtype = np.float32 if self.name == "auto" else np.float64
        return np.asarray(self.encoding.transform(features.columns, dtype).matrix)

    def invert(self, centers: Numbers) -> list[NDArray[Any]]:
        return [np.array(column.tolist()) for column in self.encoding.inverse_transform(centers).values()]

    def get_axis_names(self, columns: Sequence[str]) -> list[str]:
        return self.encoding.get_feature_names()

    def get_categories(self) -> dict[int, list[Any]]:
        columns = enumerate(self.encoding.used_columns)
        return {
            j: column.categories for j, column in columns if column.role in (Role.CATEGORICAL, Role.ORDINAL)
        }


@dataclass
class StandardizedSpace(Space):
    """The scaling that the models of versions 1 and 2 store."""

    mean: Numbers
    scale: Numbers
    name = "standard"

    def transform(self, features: Features) -> Numbers:
        X: Numbers = np.subtract(super().transform(features), self.mean, order="C")
        X /= self.scale
        return X

    def invert(self, centers: Numbers) -> list[NDArray[Any]]:
        return super().invert(centers * self.scale + self.mean)


class Sphere(Space):
    """A latitude and a longitude as a unit vector. The cosine metric then orders great-circle distances."""

    name = "sphere"

    def transform(self, features: Features) -> Numbers:
        latitude, longitude = np.radians(super().transform(features)).T
        if np.abs(latitude).max() > np.pi / 2:
            raise ValueError(f"column {features.names[0]!r} has a latitude outside -90 to 90.")
        radius = np.cos(latitude)
        return np.column_stack([radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)])

    def invert(self, centers: Numbers) -> list[NDArray[Any]]:
        x, y, z = centers.T
        return [np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))]

    def get_axis_names(self, columns: Sequence[str]) -> list[str]:
        return ["x", "y", "z"]


def convert_to_square_kilometers(squared_chords: Numbers) -> Numbers:
    """The squared great-circle distances for squared straight distances between unit vectors."""
    return np.square(2 * _EARTH_RADIUS_KM * np.arcsin(np.minimum(np.sqrt(squared_chords) / 2, 1)))
