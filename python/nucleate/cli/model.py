"""The model file: all that `predict` needs, as plain JSON."""

import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, get_args

import numpy as np
from click import ClickException

from .._encoding import Encoding
from .._params import Metric
from .._text import escape_unprintable
from .options import SCALES
from .spaces import EncodedSpace, Space, Sphere, StandardizedSpace
from .streams import format_path
from .table import Numbers

FORMAT = "nucleate-model"
VERSION = 3  # version 2 added `prices`, and version 3 the encoder and the fields after `prices`
METRICS = get_args(Metric)


@dataclass
class Model:
    columns: list[str]
    width: int | None  # of a file without column names, the only check on its successors
    metric: Metric
    space: Space
    centers: Numbers = field(init=False)  # in `space`
    prices: Numbers | None = None  # of a fit with size limits: each is added to a squared distance
    # The labels of the fitted rows that the prices do not determine, by the hexadecimal hash of the row.
    overrides: dict[str, int] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)  # by column, where they are known
    missing_values: list[str] = field(default_factory=list)
    drop_incomplete: bool = False

    def write(self, file: BinaryIO) -> None:
        content: dict[str, Any] = {"format": FORMAT, "version": VERSION} | vars(self)
        space = content.pop("space")
        content["scale"] = space.name
        content["standardize"] = asdict(space) if isinstance(space, StandardizedSpace) else None
        content["encoder"] = space.encoding.to_dict() if isinstance(space, EncodedSpace) else None
        file.write(json.dumps(content, indent=1, allow_nan=False, default=np.ndarray.tolist).encode() + b"\n")


def read_model(path: str) -> Model:
    try:
        return _parse_model(json.loads(Path(path).read_bytes()))
    except (KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
        cause = escape_unprintable(f"it has no {error}" if isinstance(error, KeyError) else str(error))
        raise ClickException(
            f"{format_path(path)} is not a model from nucleate fit --model: {cause}."
        ) from error


def _parse_model(content: Any) -> Model:
    version = content["version"]
    if content["format"] != FORMAT or version not in range(1, VERSION + 1):
        found = f"{content['format']!r} version {version!r}"
        raise ValueError(f"it is {found}, and this nucleate reads {FORMAT!r} up to version {VERSION}")
    columns = _parse_strings(content, "columns")
    if content["metric"] not in METRICS:
        raise ValueError(f"'metric' is not one of {METRICS}")
    space = _parse_space(content, columns)
    model = Model(columns, content["width"], content["metric"], space)
    k = len(content["centers"])
    model.centers = _parse_numbers(content, "centers", (k, len(space.get_axis_names(columns))))
    if version == 2 or (version > 2 and content["prices"] is not None):
        model.prices = _parse_numbers(content, "prices", (k,))
    if version > 2:
        model.overrides = dict(content["overrides"])
        for row_hash, label in model.overrides.items():
            if not re.fullmatch("[0-9a-f]{16}", row_hash) or label not in range(k):
                raise ValueError("'overrides' does not map hashes to clusters")
        model.units = {name: str(unit) for name, unit in dict(content["units"]).items()}
        model.missing_values = _parse_strings(content, "missing_values")
        model.drop_incomplete = bool(content["drop_incomplete"])
    return model


def _parse_space(content: Any, columns: list[str]) -> Space:
    if content["version"] > 2 and content["encoder"] is not None:
        encoding = Encoding.from_dict(content["encoder"])
        if list(encoding.feature_slices) != columns or content["scale"] not in SCALES:
            raise ValueError("'encoder' does not match 'columns' and 'scale'")
        return EncodedSpace(encoding, content["scale"])
    if content.get("scale") == "sphere":
        return Sphere()
    if (constants := content["standardize"]) is None:
        return Space()
    space = StandardizedSpace(*(_parse_numbers(constants, key, (len(columns),)) for key in ("mean", "scale")))
    if (space.scale <= 0).any():
        raise ValueError("'scale' is not positive")
    return space


def _parse_strings(content: Any, key: str) -> list[str]:
    strings = content[key]
    if not (isinstance(strings, list) and all(isinstance(text, str) for text in strings)):
        raise ValueError(f"{key!r} is not a list of strings")
    return strings


def _parse_numbers(content: Any, key: str, shape: tuple[int, ...]) -> Numbers:
    array = np.array(content[key], dtype=np.float64)
    if array.shape != shape or not array.size or not np.isfinite(array).all():
        raise ValueError(f"{key!r} is not an array of finite numbers of shape {shape}")
    return array
