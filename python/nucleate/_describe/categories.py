"""Counts the values of a non-numeric column in each cluster."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._arguments import Array
from .._table import Categories
from .._table.column import MISSING_CODE, factorize_array
from .content import compute_z_scores
from .description import Commonest

_MAX_COMMONEST_VALUES = 3
# Bounds `Description.fractions`, and equals the default number of categories that `TableEncoder` encodes.
_MAX_CATEGORIES = 32
# A value represents a cluster only if the column is observed in more than the first fraction of the cluster's
# weight, and the value has at least the second fraction of the observed weight.
_MIN_OBSERVED_FRACTION = 0.5
_MIN_REPRESENTATIVE_FRACTION = 0.25


@dataclass
class Grouping:
    """Each row's cluster index, from 0 to `cluster_count - 1`, and its weight (None if all are 1)."""

    labels: Array
    cluster_count: int
    weights: Array | None

    @cached_property
    def scaled_weights(self) -> Array | None:
        """The weights divided by their maximum, so that their sum cannot overflow. They must be valid."""
        return None if self.weights is None else np.asarray(self.weights / self.weights.max())

    @cached_property
    def cluster_weights(self) -> Array:
        """Each cluster's sum of `scaled_weights`."""
        return np.bincount(self.labels, self.scaled_weights)


class ContingencyTable:
    """The weight of each (cluster, value) pair that occurs in a column. Missing values are excluded.

    It is sparse, because a column of dates or names can have as many values as rows.
    """

    def __init__(self, column: Categories, grouping: Grouping) -> None:
        self._values = column.values
        self._grouping = grouping
        code_count = len(column.values) - MISSING_CODE
        keys = grouping.labels * np.int64(code_count) + (column.codes - MISSING_CODE)
        weights = grouping.scaled_weights
        if weights is not None:
            keys = keys[weights > 0]
            weights = weights[weights > 0]
        pair_indices, pair_keys = factorize_array(keys)
        pair_row_counts = np.bincount(pair_indices)
        pair_weights = pair_row_counts if weights is None else np.bincount(pair_indices, weights)

        codes = pair_keys % code_count + MISSING_CODE
        is_observed = codes != MISSING_CODE
        self._clusters = pair_keys[is_observed] // code_count
        self._codes = codes[is_observed]
        self._weights = pair_weights[is_observed]
        self._row_counts = np.bincount(self._codes, pair_row_counts[is_observed])
        self._observed_weights = np.bincount(self._clusters, self._weights, grouping.cluster_count)
        value_weights = np.bincount(self._codes, self._weights)
        self._overall_fractions = value_weights / value_weights.sum()

    @property
    def is_empty(self) -> bool:
        return len(self._codes) == 0

    def find_commonest(self) -> Commonest:
        starts = np.searchsorted(self._clusters, np.arange(1, self._grouping.cluster_count))
        fractions = self._weights / self._observed_weights[self._clusters]
        by_cluster = list(
            map(_select_top, np.split(self._codes, starts), np.split(fractions, starts), strict=True)
        )
        overall = _select_top(np.arange(len(self._overall_fractions)), self._overall_fractions)
        return Commonest(
            by_cluster=[self._replace_codes(top) for top in by_cluster],
            overall=self._replace_codes(overall),
            deviations=[
                self._compute_deviation(i, *top[0]) if top else 0.0 for i, top in enumerate(by_cluster)
            ],
        )

    def compute_fractions(self, is_ordered: bool) -> tuple[dict[str, Array], dict[str, float]]:
        """Returns the most frequent categories' fractions in each cluster, and overall.

        They are in the column's own order if `is_ordered`, and otherwise in descending order of frequency.
        """
        codes = np.argsort(-self._overall_fractions, kind="stable")[:_MAX_CATEGORIES]
        by_cluster: dict[str, Array] = {}
        overall: dict[str, float] = {}
        divisors = np.where(self._observed_weights > 0, self._observed_weights, np.nan)
        for code in np.sort(codes) if is_ordered else codes:
            if self._row_counts[code]:
                is_match = self._codes == code
                weights = np.bincount(self._clusters[is_match], self._weights[is_match], len(divisors))
                by_cluster[self._values[code]] = weights / divisors
                overall[self._values[code]] = float(self._overall_fractions[code])
        return by_cluster, overall

    def _replace_codes(self, top: list[tuple[int, float]]) -> list[tuple[str, float]]:
        return [(self._values[code], fraction) for code, fraction in top]

    def _compute_deviation(self, cluster: int, code: int, fraction: float) -> float:
        observed_fraction = self._observed_weights[cluster] / self._grouping.cluster_weights[cluster]
        is_representative = (
            observed_fraction > _MIN_OBSERVED_FRACTION
            and fraction >= _MIN_REPRESENTATIVE_FRACTION
            # A value that occurs once identifies a row, not a cluster.
            and self._row_counts[code] > 1
        )
        return float(compute_z_scores(fraction, self._overall_fractions[code])) if is_representative else 0.0


def _select_top(codes: Array, fractions: Array) -> list[tuple[int, float]]:
    """Returns (code, fraction) for the largest nonzero `fractions`. Ties go to the first."""
    order = np.argsort(-fractions, kind="stable")[:_MAX_COMMONEST_VALUES]
    return [(codes[index], float(fractions[index])) for index in order if fractions[index]]
