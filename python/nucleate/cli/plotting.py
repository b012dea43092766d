"""The figure of --plot."""

from types import SimpleNamespace
from typing import BinaryIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import plot
from .result import Result
from .roles import sample_rows

_POINT_AREA_RANGE = (2, 400)  # in square points
_TOTAL_POINT_AREA = 15_000
_MIN_PARALLEL_RADIUS = 0.1  # bounds the aspect ratio of a map near a pole


def write_plot(result: Result, file: BinaryIO, suffix: str) -> None:
    """The clusters and, if k was chosen, the scores beside them."""
    model = result.model
    panel_count = 2 if result.fit and result.fit.selection else 1
    figure = Figure(figsize=(7 * panel_count, 5.5), layout="constrained")
    ax = figure.add_subplot(1, panel_count, 1)
    if model.space.name == "sphere":
        _draw_map(result, ax)
    else:
        note = "" if model.space.name == "none" else " (scaled)"
        names = [name + note for name in model.space.get_axis_names(model.columns)]
        X = result.problem.X
        plot.clusters(X, result.labels, model.centers, ax, feature_names=names, metric=model.metric)
    if (fit := result.fit) and fit.selection:
        choice = SimpleNamespace(
            best_k=len(model.centers),
            scores=fit.selection.scores,
            reason=fit.selection.reason,
            criterion=fit.criterion,
        )
        plot.scores(choice, figure.add_subplot(1, panel_count, 2))
    figure.savefig(file, format=suffix[1:], dpi=150)


def _draw_map(result: Result, ax: Axes) -> None:
    """An equirectangular map with north up, whose scale is true at the middle latitude."""
    rows = np.flatnonzero(sample_rows(len(result.labels)))
    points = np.column_stack([column[rows] for column in result.features.columns.values()][::-1])
    centers = np.column_stack([*result.centers.values()][::-1])
    # The map is cut at the widest gap between longitudes, which need not contain the 180th meridian.
    longitudes = np.sort((points[:, 0] + 180) % 360 - 180)
    gaps = np.diff(longitudes, prepend=longitudes[-1] - 360)
    west = longitudes[gaps.argmax()] - gaps.max() / 2
    for coordinates in (points, centers):
        coordinates[:, 0] = (coordinates[:, 0] - west) % 360 + west
    plot.clusters(points, result.labels[rows], centers, ax, feature_names=result.model.columns[::-1])
    if (weights := result.features.weights) is not None:
        areas = _TOTAL_POINT_AREA * len(weights) / len(rows) * weights[rows] / weights.sum()
        areas *= min(1, _POINT_AREA_RANGE[1] / areas.max(initial=1))
        ax.collections[0].set_sizes(areas.clip(*_POINT_AREA_RANGE))  # type: ignore[attr-defined]
    if len(rows) < len(result.labels):
        ax.set_title(f"a sample of {len(rows):,} of {len(result.labels):,} rows", loc="right", size="small")
    middle_latitude = np.radians(points[:, 1].min() + points[:, 1].max()) / 2
    ax.set_aspect(1 / max(np.cos(middle_latitude), _MIN_PARALLEL_RADIUS), adjustable="datalim")
    ax.xaxis.set_major_formatter(lambda longitude, _position: f"{(longitude + 180) % 360 - 180:.8g}")
