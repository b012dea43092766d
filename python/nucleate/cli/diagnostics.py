"""Notes on columns that distort a fit, and the comparison of a new file with a model's columns."""

import math
import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._encoding import CategoricalSummary, NumericSummary
from .._table import read_column
from .._text import escape_unprintable, format_list
from .features import Features
from .roles import sample_rows
from .spaces import EncodedSpace, Space
from .table import Numbers

_DOMINANT_VARIANCE_FRACTION = 0.9
# A column has drifted if, beyond sampling error, this fraction of its values moved, or its mean moved by this
# many standard deviations.
_MIN_DRIFT_FRACTION = 0.25
_MIN_MEAN_SHIFT = 0.5
_MAX_LISTED = 10


def advise_on_columns(space: Space, features: Features) -> Iterator[str]:
    """Notes that each name the option that resolves them."""
    summaries = space.encoding.summaries if isinstance(space, EncodedSpace) else {}
    values = features.values
    categorical = set(features.categorical_names)
    numbers = dict.fromkeys(name for name in features.names if name not in categorical)
    if space.name == "none" and len(numbers) > 1:
        rows = np.flatnonzero(sample_rows(len(features.has_values)))
        columns = (
            [x[rows] for x in values if isinstance(x, np.ndarray)]
            if isinstance(values, list)
            else values[rows].T
        )
        sample = np.ma.masked_invalid(columns).astype(np.float64)
        variances = (sample / np.abs(sample).max()).var(axis=1)
        if variances.max() > _DOMINANT_VARIANCE_FRACTION * variances.sum():
            name = escape_unprintable(list(numbers)[variances.argmax()])
            fraction = f"{_DOMINANT_VARIANCE_FRACTION:.0%}"
            yield f"{name} has over {fraction} of the variance. --standardize gives the columns equal weight."
    names_by_code: dict[str, list[str]] = {}
    skewed = []
    for name, summary in summaries.items():
        if name not in numbers or not isinstance(summary, NumericSummary):
            continue
        if summary.suspected_missing_code is not None:
            names_by_code.setdefault(f"{summary.suspected_missing_code:.15g}", []).append(name)
        elif _is_skewed(summary):
            skewed.append(name)
    for code, names in names_by_code.items():
        listed = format_list(names, _MAX_LISTED)
        yield f"{code} in {listed} is likely a missing-value code: give --missing {code}"
    if skewed:
        argument = escape_unprintable(shlex.quote(",".join(skewed[:_MAX_LISTED])))
        yield f"Some columns are strongly skewed. To compare their values by ratio, give --log {argument}"


def _is_skewed(summary: NumericSummary) -> bool:
    """Whether the tail is longer than that of an exponential distribution, and a logarithm would help."""
    is_long_tailed = summary.skewness > 2 or (summary.skewness > 1 and summary.std > summary.mean)
    return is_long_tailed and summary.min >= 0 and summary.max > 1 and not summary.is_log


def detect_drift(space: Space, features: Features) -> Iterator[str]:
    """Warnings of unseen categories, and of columns whose distribution differs from that in the fit."""
    if not isinstance(space, EncodedSpace):
        return
    encoding = space.encoding
    drifted = []
    for fitted, column in zip(encoding.used_columns, features.columns.values(), strict=True):
        summary = encoding.summaries[fitted.name]
        if fitted.categories:
            categories = read_column(column, fitted.name).factorize()
            counts = dict(zip(categories.values, np.bincount(categories.codes + 1)[1:].tolist(), strict=True))
            known_counts = np.array([counts.pop(value, 0) for value in fitted.categories])
            # Otherwise, the model does not list all the categories that it has seen.
            if counts and not (isinstance(summary, CategoricalSummary) and summary.other_fraction):
                entries = [f"{value!r:.40} ({count:,})" for value, count in counts.items()]
                unseen = format_list(entries, _MAX_LISTED)
                yield f"Column {fitted.name!r} has categories that the model has not seen: {unseen}."
            if isinstance(summary, CategoricalSummary):
                has_drifted = _have_fractions_drifted(summary, np.append(known_counts, sum(counts.values())))
            else:
                ranks = np.arange(len(known_counts)).repeat(known_counts)
                has_drifted = _have_numbers_drifted(summary, ranks)
        else:
            has_drifted = isinstance(summary, NumericSummary) and _have_numbers_drifted(summary, column)
        if has_drifted:
            drifted.append(repr(fitted.name))
    if drifted:
        yield (
            f"Drift in {format_list(drifted, _MAX_LISTED)}: the values are distributed differently from "
            "those in the fit. Check the units, or fit again."
        )


def _have_fractions_drifted(summary: CategoricalSummary, counts: Numbers) -> bool:
    if not (row_count := counts.sum()):
        return False
    total_variation = np.abs(counts / row_count - [*summary.fractions, summary.other_fraction]).sum() / 2
    return bool(total_variation > _MIN_DRIFT_FRACTION + math.sqrt(len(counts) / row_count))


def _have_numbers_drifted(summary: NumericSummary, values: NDArray[Any]) -> bool:
    if not len(values := values[~np.isnan(values)]):
        return False
    standard_error = 1 / math.sqrt(len(values))
    # Clipping keeps a few outliers from moving the mean.
    shift = abs(values.clip(summary.min, summary.max).mean(dtype=np.float64) - summary.mean)
    outside_fraction = np.mean((values < summary.low) | (values > summary.high))
    is_shifted = shift > (_MIN_MEAN_SHIFT + 3 * standard_error) * summary.std > 0
    return bool(is_shifted or outside_fraction > _MIN_DRIFT_FRACTION + standard_error)
