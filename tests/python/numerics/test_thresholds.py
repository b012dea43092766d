"""Tests that results are valid, and their quality continuous, where `n_clusters` selects another algorithm.

The threshold of the hierarchical fit is tested in test_large_k.py.
"""

import numpy as np
import pytest

from nucleate import KMeans
from oracle import assert_consistent_model

# The smallest k of: the penalty solver for one column and the float32 copy (6); fewer starts (11); one start
# and int16 prediction (16); the transposed scorer for long rows (25); stochastic passes (32); int8 scores
# (40, 64); several spans of centers (257); spatial bounds (384); the end of int16 scores (129, 385, 1025);
# and grouped merge targets (2048).
THRESHOLDS = [6, 11, 16, 25, 32, 40, 64, 129, 257, 384, 385, 1025, 2048]


@pytest.mark.parametrize("effort", ["auto", "fast"])
@pytest.mark.parametrize("k", THRESHOLDS)
def test_fits_on_both_sides_of_threshold_are_valid_and_similar(k, effort):
    rng = np.random.default_rng([k, len(effort)])
    dim = rng.choice([1, 3, 20, 60, 200] if k < 200 else [1, 3, 20] if k < 1000 else [2, 3])
    row_count = max(2100, 2 * k)
    group_centers = rng.normal(0, 2, (2 * k, dim))
    X = group_centers[rng.integers(2 * k, size=row_count)] + rng.normal(size=(row_count, dim))
    X = X.astype(rng.choice(["f4", "f8"]))
    weights = rng.lognormal(0, rng.choice([0, 1]), row_count) * (rng.random(row_count) > 0.1)

    below, above = (
        KMeans(n_clusters, effort=effort, random_state=0).fit(X, sample_weight=weights)
        for n_clusters in (k - 1, k)
    )
    assert_consistent_model(below, X, weights)
    assert_consistent_model(above, X, weights)
    assert above.inertia_ < 1.1 * below.inertia_
    # In one dimension, the inertia of k clusters is about ((k - 1) / k)² that of k - 1. It falls slower in
    # more.
    assert below.inertia_ * ((k - 1) / k) ** 2 < 1.1 * above.inertia_
