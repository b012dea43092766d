"""Formats the scores of each k as a text table, for `Choice` and the command."""

import math
from collections.abc import Mapping

_COLUMN_SEPARATOR = "  "
_SIGNIFICANT_DIGITS = 4


def format_choice_table(
    criterion: str,
    best_k: int,
    scores: Mapping[int, float],
    inertia: Mapping[int, float],
    smallest_cluster: Mapping[int, int],
    stability: Mapping[int, float] | None = None,
) -> list[str]:
    """Returns a header and one line for each k in `scores`. An empty mapping gets no column."""
    columns = {"k": [str(k) for k in scores]}
    # The scores of the elbow criterion are the inertia.
    if criterion != "elbow":
        columns[criterion] = _format_numbers([scores[k] for k in scores])
    columns["inertia"] = _format_numbers([inertia[k] for k in scores])
    if smallest_cluster:
        columns["smallest cluster"] = [f"{smallest_cluster[k]:,}" for k in scores]
    if stability:
        columns["stability"] = ["-" if math.isnan(stability[k]) else f"{stability[k]:.2f}" for k in scores]
    widths = [max(map(len, [name, *fields])) for name, fields in columns.items()]
    rows = [tuple(columns), *zip(*columns.values(), strict=True)]
    lines = [_COLUMN_SEPARATOR.join(map(str.rjust, row, widths, strict=True)) for row in rows]
    lines[1 + list(scores).index(best_k)] += f"{_COLUMN_SEPARATOR}<- chosen"
    return lines


def _format_numbers(values: list[float]) -> list[str]:
    """Formats `values` with equal decimals, or with exponents if they are extreme, and NaN as "-"."""
    magnitude = max((abs(value) for value in values if math.isfinite(value)), default=0.0) or 1.0
    # Scores below 1 get the same three decimals as those just above it.
    decimals = _SIGNIFICANT_DIGITS - 1 - max(math.floor(math.log10(magnitude)), 0)
    is_extreme = not 0.01 <= magnitude < 1e12
    spec = f".{_SIGNIFICANT_DIGITS - 1}e" if is_extreme else f",.{max(decimals, 0)}f"
    return ["-" if math.isnan(value) else format(value, spec) for value in values]
