"""Describes clusters: `describe`, and the `Description` that it returns.

`statistics` and `categories` compute a description, `content` selects and formats what it shows, and `layout`
and `heatmap` render that.
"""

from .description import Description
from .statistics import compute_description, describe

__all__ = ["Description", "compute_description", "describe"]
