"""Matplotlib imports and helpers shared by the plots."""

from typing import Any

import numpy as np

try:
    from matplotlib import colormaps
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection
    from matplotlib.ticker import MaxNLocator
except ModuleNotFoundError as error:
    raise ImportError('plots need matplotlib: run pip install ".[plot]" in a clone.') from error

__all__ = [
    "LETTER_INCHES",
    "LINE_INCHES",
    "PLAIN_TEXT",
    "Axes",
    "LineCollection",
    "MaxNLocator",
    "colormaps",
    "get_axes",
]

# The line height and the character width of small text.
LINE_INCHES = 0.17
LETTER_INCHES = 0.075
# Text options that keep a column name such as "$ in, $ out" from being parsed as a formula.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def get_axes(ax: Axes | None, min_inches: tuple[float, float] = (0, 0)) -> Axes:
    """Returns `ax`, or if it is None the Axes of a new figure of at least this width and height."""
    if ax is not None:
        return ax
    # Importing pyplot selects a display backend, which a caller who passes `ax` may not want.
    from matplotlib import pyplot

    width, height = np.maximum(pyplot.rcParams["figure.figsize"], min_inches)
    return pyplot.figure(figsize=(width, height), layout="constrained").add_subplot()
