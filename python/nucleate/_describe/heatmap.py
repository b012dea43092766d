"""The plot of a description."""

from typing import TYPE_CHECKING

import numpy as np

from .._plotting import LETTER_INCHES, LINE_INCHES, PLAIN_TEXT, Axes, get_axes
from . import content

if TYPE_CHECKING:
    from .description import Description

_MARGIN_INCHES = 2  # For the axis titles and the color bar.
_MAX_WIDTH_INCHES = 12  # A notebook shrinks a wider figure until its text is unreadable.
# In standard deviations. With a fixed limit, a cluster of outliers does not compress the others' colors.
_COLOR_LIMIT = 2.0
_WHITE_TEXT_DEVIATION = 1.2  # Larger deviations have a dark background.
_ROW_INCHES = 1.3 * LINE_INCHES


def draw_heatmap(description: Description, ax: Axes | None) -> Axes:
    """Implements `plot.profiles` and `Description.plot`."""
    clusters = content.select_clusters(description)
    columns = content.select_columns(description, clusters)
    rows = content.build_profile_rows(description, clusters, columns)
    rows = [row for row in rows if row.deviations is not None]
    if not rows:
        raise ValueError(
            "A profile plot needs a numeric or categorical column, but the description has none."
        )
    deviations = np.array([row.deviations for row in rows])
    row_labels = [f"{row.name} ({row.overall})" for row in rows]
    cluster_labels = [
        f"{content.format_name(description.clusters[cluster])} ({description.sizes[cluster]:,})"
        for cluster in clusters
    ]

    labels_width = LETTER_INCHES * max(map(len, row_labels))
    text_width = (
        len(clusters) * LETTER_INCHES * (2 + max(len(text) for row in rows for text in row.by_cluster))
    )
    if ax is None:
        width = min(text_width, _MAX_WIDTH_INCHES)
        height = _ROW_INCHES * len(rows)
        ax = get_axes(ax, (width + labels_width + _MARGIN_INCHES, height + _MARGIN_INCHES))
        width = max(width, ax.figure.bbox.width / ax.figure.dpi - labels_width - _MARGIN_INCHES)
    else:
        width = ax.bbox.width / ax.figure.dpi - labels_width
        height = ax.bbox.height / ax.figure.dpi
    image = ax.imshow(
        deviations,
        cmap="RdBu_r",
        vmin=-_COLOR_LIMIT,
        vmax=_COLOR_LIMIT,
        aspect="auto",
        interpolation="nearest",
    )
    # If the values do not fit, only the colors are drawn.
    if width >= text_width and height >= LINE_INCHES * len(rows):
        for (y, x), deviation in np.ndenumerate(deviations):
            color = "white" if abs(deviation) > _WHITE_TEXT_DEVIATION else "black"
            ax.text(x, y, rows[y].by_cluster[x], color=color, size="small", ha="center", va="center_baseline")
    rotation = 90 if LETTER_INCHES * max(map(len, cluster_labels)) * len(clusters) > width else 0
    ax.set_xticks(range(len(clusters)), cluster_labels, rotation=rotation, fontsize="small", **PLAIN_TEXT)
    ax.set_yticks(range(len(rows)), row_labels, fontsize="small", **PLAIN_TEXT)
    ax.set(xlabel="cluster (rows)", ylabel="column (overall)")
    ax.figure.colorbar(image, ax=ax, extend="both", label="standard deviations from overall")
    if len(clusters) < len(description.clusters):
        title = f"the {len(clusters)} largest of {len(description.clusters):,} clusters"
        ax.set_title(title, loc="right", fontsize="small")
    return ax
