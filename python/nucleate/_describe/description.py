"""The result of `describe`. Pickles name this module."""

from __future__ import annotations  # so that inspect.signature needs no Matplotlib

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arguments import Array
from . import content, layout

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Commonest:
    """The most frequent values of one column as (text, fraction) pairs, in descending order of frequency.

    `deviations` has, for each cluster, the z-score of its first value's fraction relative to that value's
    overall fraction, which is comparable with the deviations of numeric columns. It is zero if the value is
    not representative of the cluster.
    """

    by_cluster: list[list[tuple[str, float]]]
    overall: list[tuple[str, float]]
    deviations: list[float]


@dataclass(frozen=True, eq=False, repr=False)
class Description:
    """The result of `describe`. Print it, or leave it as the last line of a notebook's cell.

    Attributes
    ----------
    clusters : list
        The distinct labels, sorted. All per-cluster statistics are in this order.
    sizes : ndarray of shape (n_clusters,)
        The number of rows in each cluster.
    shares : ndarray of shape (n_clusters,)
        Each cluster's fraction of the rows, or of their weight.
    is_weighted : bool
        Whether `sample_weight` was given.
    columns : list
        The column names.
    means : ndarray of shape (n_clusters, n_features)
        Each cluster's mean of each column. It is NaN for a column without numbers, as are `deviations`,
        `overall_mean` and `overall_std`.
    deviations : ndarray of shape (n_clusters, n_features)
        `(means - overall_mean) / overall_std`, and 0 for a constant column.
    overall_mean, overall_std : ndarray of shape (n_features,)
        The mean and the standard deviation of each column, over all rows.
    commonest : dict
        The three most frequent values of each non-numeric column, keyed by column index. An entry's `overall`
        is a list of (text, fraction), and its `by_cluster` has such a list for each cluster.
    missing : dict of int to int
        The number of missing values in each column that has any, keyed by column index.
    fractions : dict
        For each categorical or boolean column, keyed by column index, a dict from each category to its
        fraction in every cluster, an array of shape (n_clusters,). It has the 32 most frequent categories.
    overall_fractions : dict
        As `fractions`, with each category's fraction of all rows.
    omitted : list of int
        The indices of the identifier and free-text columns, which no table, summary or plot shows.

    Examples
    --------
    >>> description = nucleate.describe({"age": [20, 30, 60, 70]}, [0, 0, 1, 1])
    >>> description.means.tolist(), description.overall_mean.tolist()
    ([[25.0], [65.0]], [45.0])
    """

    clusters: list[Any]
    sizes: Array
    shares: Array
    is_weighted: bool
    columns: list[Any]
    means: Array
    deviations: Array
    overall_mean: Array
    overall_std: Array
    commonest: dict[int, Commonest]
    missing: dict[int, int]
    fractions: dict[int, dict[str, Array]]
    overall_fractions: dict[int, dict[str, float]]
    omitted: list[int]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Supplies defaults for the attributes that earlier releases did not store."""
        vars(self).update({"fractions": {}, "overall_fractions": {}, "omitted": []} | state)

    @property
    def summaries(self) -> dict[Any, str]:
        """A dict from each label to a phrase that says what sets its cluster apart."""
        return {label: content.format_summary(self, i) for i, label in enumerate(self.clusters)}

    def __repr__(self) -> str:
        return layout.render_text(content.build_report(self))

    def _repr_html_(self) -> str:
        return layout.render_html(content.build_report(self))

    def to_pandas(self, *, fractions: bool = False) -> Any:
        """Returns a frame with a row for every cluster and a last one, "overall".

        Its columns are "rows", "share", the mean or most frequent value of each column of X that is not
        omitted, and "summary". If X or the labels already have one of these names, the added one ends in an
        underscore.

        Parameters
        ----------
        fractions : bool
            Whether to replace each categorical column with the fractions of its categories, in columns named
            like "plan: free".

        Examples
        --------
        >>> frame = nucleate.describe({"age": [20, 30, 60, 70]}, [0, 0, 1, 1]).to_pandas()
        >>> frame["age"].to_dict()
        {0: 25.0, 1: 65.0, 'overall': 45.0}
        """
        try:
            import pandas as pd
        except ModuleNotFoundError as error:
            raise ImportError("to_pandas needs pandas: run pip install pandas.") from error

        names: list[Any] = []
        values: list[Any] = []
        for column in content.get_visible_columns(self):
            name = self.columns[column]
            if fractions and column in self.fractions:
                for category, by_cluster in self.fractions[column].items():
                    names.append(f"{name}: {category}")
                    values.append([*by_cluster, self.overall_fractions[column][category]])
            elif commonest := self.commonest.get(column):
                names.append(name)
                values.append(
                    [top[0][0] if top else None for top in (*commonest.by_cluster, commonest.overall)]
                )
            else:
                names.append(name)
                values.append(np.append(self.means[:, column], self.overall_mean[column]))
        index = pd.Index([*self.clusters, _make_unique("overall", self.clusters)], name="cluster")
        frame = pd.DataFrame(dict(enumerate(values)), index)
        frame.columns = pd.Index(names, tupleize_cols=False)
        frame.insert(0, _make_unique("rows", names), [*self.sizes, self.sizes.sum()])
        frame.insert(1, _make_unique("share", names), [*self.shares, 1.0])
        frame[_make_unique("summary", names)] = [*self.summaries.values(), ""]
        return frame

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draws each cluster's means and category fractions, colored by their deviations. Returns the Axes.

        Parameters
        ----------
        ax
            As in `plot.profiles`.

        Examples
        --------
        >>> ax = nucleate.describe({"age": [20, 30, 60, 70]}, [0, 0, 1, 1]).plot()
        """
        from .heatmap import draw_heatmap

        return draw_heatmap(self, ax)


def _make_unique(name: str, used_names: list[Any]) -> str:
    while name in used_names:
        name += "_"
    return name
