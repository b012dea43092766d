"""Selects the clusters and columns that a description shows, and formats its phrases and numbers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arguments import Array
from .._text import format_list, truncate_text

if TYPE_CHECKING:
    from .description import Description

# In standard deviations from the overall mean. 0.2 and 0.5 are Cohen's small and medium effect sizes, and 1.5
# exceeds nine in ten rows of a normal column.
_SMALL_DEVIATION = 0.2
_MEDIUM_DEVIATION = 0.5
_LARGE_DEVIATION = 1.5
_MAX_SUMMARY_COLUMNS = 3  # About one line of text.
_MAX_SUMMARY_COLUMNS_WIDE = 5  # Each of many columns, such as a word count, is less informative.
_MAX_COLUMNS = 40  # About one screen.
_MAX_CLUSTERS = 40
_MAX_CATEGORY_ROWS = 160  # Divided among the categorical columns, so each gets at least four.
_MAX_NAMES_IN_NOTE = 10
_MAX_NAME_LENGTH = 40
_MAX_VALUE_LENGTH = 20  # A line has one value for each cluster.
_SIGNIFICANT_DIGITS = 3  # Relative to a column's standard deviation.
_MAX_DECIMALS = 8  # Smaller numbers are easier to read with an exponent.
_FLOAT_DIGITS = 15


@dataclass
class Report:
    """The text of a description. Each table is a list of rows, with the header first."""

    title: str
    cluster_table: list[list[str]]
    profile_table: list[list[str]]
    notes: list[str]


@dataclass
class ProfileRow:
    """One numeric column or one category, over all rows and in each shown cluster.

    `deviations` is None for a row of most frequent values, which are not comparable between clusters.
    """

    name: str
    overall: str
    by_cluster: list[str]
    deviations: Array | None


def format_name(name: Any) -> str:
    return truncate_text(str(name), _MAX_NAME_LENGTH)


def compute_z_scores(fractions: Array | float, overall_fraction: float) -> Array:
    """Returns the deviations of a category's `fractions`, as for a column of zeros and ones."""
    variance = overall_fraction * (1 - overall_fraction)
    return np.asarray((fractions - overall_fraction) / (math.sqrt(variance) if variance > 0 else math.inf))


def format_summary(description: Description, cluster: int) -> str:
    """Returns the phrases for the columns that distinguish the cluster at index `cluster`."""
    if not description.shares[cluster]:
        return "no weight"
    columns = _rank_columns(description, cluster)
    # The phrase for a category contains a comma.
    separator = "; " if description.commonest.keys() & columns else ", "
    phrases = (_format_phrase(description, cluster, column) for column in columns)
    return separator.join(phrases) or "nothing stands out"


def _rank_columns(description: Description, cluster: int) -> list[int]:
    """Returns the indices of the columns that a cluster's summary names, by descending deviation."""
    magnitudes = np.nan_to_num(np.abs(description.deviations[cluster]))
    for column, commonest in description.commonest.items():
        magnitudes[column] = commonest.deviations[cluster]
    magnitudes[description.omitted] = 0
    columns = np.flatnonzero(magnitudes >= _SMALL_DEVIATION)
    max_count = _MAX_SUMMARY_COLUMNS if len(magnitudes) <= _MAX_COLUMNS else _MAX_SUMMARY_COLUMNS_WIDE
    return [int(column) for column in columns[np.argsort(-magnitudes[columns], kind="stable")[:max_count]]]


def _format_phrase(description: Description, cluster: int, column: int) -> str:
    name = format_name(description.columns[column])
    if column in description.commonest:
        value, fraction = description.commonest[column].by_cluster[cluster][0]
        return f"{name}: {format_name(value)}, {_format_percent(fraction)}"
    deviation = description.deviations[cluster, column]
    direction = "high" if deviation > 0 else "low"
    if abs(deviation) >= _LARGE_DEVIATION:
        return f"very {direction} {name}"
    return f"{direction} {name}" if abs(deviation) >= _MEDIUM_DEVIATION else f"slightly {direction} {name}"


def get_visible_columns(description: Description) -> list[int]:
    """Returns the indices of the columns that are not omitted."""
    omitted = set(description.omitted)
    return [column for column in range(len(description.columns)) if column not in omitted]


def select_clusters(description: Description) -> list[int]:
    """Returns the indices of the clusters to show: all, or the largest of many."""
    return sorted(np.argsort(-description.shares, kind="stable")[:_MAX_CLUSTERS].tolist())


def select_columns(description: Description, clusters: list[int]) -> list[int]:
    """Returns the indices of the columns to show: all, or of many those that distinguish `clusters`."""
    if len(description.columns) - len(description.omitted) <= _MAX_COLUMNS:
        return get_visible_columns(description)
    rankings = [_rank_columns(description, cluster) for cluster in clusters]
    # Each cluster's first column takes precedence over any cluster's second.
    by_rank = dict.fromkeys(
        column for rank in zip_longest(*rankings) for column in rank if column is not None
    )
    selected = set(list(by_rank)[:_MAX_COLUMNS])
    if selected:
        return list(dict.fromkeys(column for ranking in rankings for column in ranking if column in selected))
    magnitudes = np.nan_to_num(np.abs(description.deviations[clusters])).max(axis=0)
    magnitudes[description.omitted] = -1
    return list(map(int, np.argsort(-magnitudes, kind="stable")[:_MAX_SUMMARY_COLUMNS_WIDE]))


def build_profile_rows(description: Description, clusters: list[int], columns: list[int]) -> list[ProfileRow]:
    """Returns a row for each category of a categorical column, and one for any other of `columns`."""
    max_categories = _MAX_CATEGORY_ROWS // max(len(description.fractions.keys() & columns), 1)
    rows: list[ProfileRow] = []
    for column in columns:
        name = format_name(description.columns[column])
        if column in description.fractions:
            rows += _iter_category_rows(description, column, clusters, max_categories)
        elif commonest := description.commonest.get(column):
            by_cluster = [_format_commonest(commonest.by_cluster[cluster]) for cluster in clusters]
            rows.append(ProfileRow(name, _format_commonest(commonest.overall), by_cluster, None))
        else:
            means = [float(description.overall_mean[column]), *description.means[clusters, column].tolist()]
            overall, *by_cluster = _format_means(means, float(description.overall_std[column]))
            rows.append(ProfileRow(name, overall, by_cluster, description.deviations[clusters, column]))
    return rows


def _iter_category_rows(
    description: Description, column: int, clusters: list[int], max_categories: int
) -> Iterator[ProfileRow]:
    """Yields a row for each of the most frequent categories of `column`, and one for all the others."""

    def build_row(label: str, fractions: Array, overall_fraction: float) -> ProfileRow:
        return ProfileRow(
            name=f"{format_name(description.columns[column])}: {label}",
            overall=_format_percent(overall_fraction),
            by_cluster=list(map(_format_percent, fractions)),
            deviations=compute_z_scores(fractions, overall_fraction),
        )

    overall = description.overall_fractions[column]
    shown = set(sorted(overall, key=overall.__getitem__, reverse=True)[:max_categories])
    remainders = np.ones(1 + len(clusters))
    for category, fractions in description.fractions[column].items():
        if category in shown:
            yield build_row(format_name(category), fractions[clusters], overall[category])
            remainders -= np.append(overall[category], fractions[clusters])
    remainders = np.abs(remainders.round(_MAX_DECIMALS))
    if remainders[0] > 0:
        yield build_row("(other)", remainders[1:], remainders[0])


def _format_commonest(top: list[tuple[str, float]]) -> str:
    if not top:
        return "-"
    value, fraction = top[0]
    return f"{truncate_text(value, _MAX_VALUE_LENGTH)} {_format_percent(fraction)}"


def _format_means(means: list[float], std: float) -> list[str]:
    spec = _choose_format_spec(means, std)
    # The z option prints a negative zero without its sign.
    return ["-" if math.isnan(mean) else format(mean, f"z{spec}") for mean in means]


def _choose_format_spec(means: list[float], std: float) -> str:
    """Returns one format for a column, with enough digits to distinguish its means at any offset."""
    magnitudes = [abs(mean) for mean in means if abs(mean) > 0]
    if not (std > 0 and magnitudes):
        return f".{_FLOAT_DIGITS}g"
    # With outliers or sparsity, `std` far exceeds a typical mean, which must keep its digits too. The lower
    # limit is for centered columns, whose mean is rounding error.
    scale = np.clip(np.median(magnitudes), std / 10**_SIGNIFICANT_DIGITS, std)
    decimals = _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(scale))
    if decimals <= _MAX_DECIMALS and max(magnitudes) < 10**_FLOAT_DIGITS:
        return f".{max(decimals, 0)}f"
    exponent = math.floor(math.log10(max(magnitudes)))
    return f".{np.clip(exponent + decimals, _SIGNIFICANT_DIGITS - 1, _FLOAT_DIGITS)}e"


def _format_percent(fraction: float, decimals: int = 0) -> str:
    """Formats `fraction` as a percentage that is 0% or 100% only if it is exactly that."""
    resolution = 10.0 ** -(decimals + 2)
    if math.isnan(fraction):
        return "-"
    if 0 < fraction < resolution:
        return f"<{resolution:.{decimals}%}"
    return f">{1 - resolution:.{decimals}%}" if 1 - resolution < fraction < 1 else f"{fraction:.{decimals}%}"


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def build_report(description: Description) -> Report:
    clusters = select_clusters(description)
    columns = select_columns(description, clusters)
    labels = [format_name(description.clusters[cluster]) for cluster in clusters]
    cluster_table = [["cluster", "rows", "share", "what sets it apart"]]
    for cluster, label in zip(clusters, labels, strict=True):
        size = f"{description.sizes[cluster]:,}"
        percentage = _format_percent(description.shares[cluster], decimals=1)
        cluster_table.append([label, size, percentage, format_summary(description, cluster)])
    heading = "mean or share" if description.commonest.keys() & columns else "mean"
    rows = build_profile_rows(description, clusters, columns)
    cluster_count = _format_count(len(description.clusters), "cluster")
    return Report(
        title=f"{cluster_count} of {_format_count(description.sizes.sum(), 'row')}",
        cluster_table=cluster_table,
        profile_table=[
            [heading, "overall", *labels],
            *([row.name, row.overall, *row.by_cluster] for row in rows),
        ],
        notes=list(_iter_notes(description, len(clusters), len(columns))),
    )


def _iter_notes(description: Description, shown_cluster_count: int, shown_column_count: int) -> Iterator[str]:
    if description.is_weighted:
        yield "Shares and means are weighted."
    missing = [
        f"{format_name(description.columns[column])} ({count:,})"
        for column, count in description.missing.items()
        if column not in description.omitted
    ]
    if missing:
        yield f"Missing values are left out: {format_list(missing, _MAX_NAMES_IN_NOTE)}."
    if omitted := [format_name(description.columns[column]) for column in description.omitted]:
        yield f"Identifiers and free text are omitted: {format_list(omitted, _MAX_NAMES_IN_NOTE)}."
    if shown_cluster_count < len(description.clusters):
        yield f"Showing the {shown_cluster_count} largest of {len(description.clusters):,} clusters."
    if shown_column_count < len(description.columns) - len(omitted):
        yield f"Showing the {shown_column_count} most distinctive of {len(description.columns):,} columns."
