"""Tests the default fit of many rows for each cluster, whose seeding and search run on a coreset."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nucleate import KMeans
from oracle import (
    assert_centers_are_means,
    assert_consistent_model,
    assert_same_partition,
    make_blobs,
    make_stop_callback,
)

ROW_COUNT = 60_000


@pytest.mark.parametrize("is_weighted", [False, True])
def test_centers_are_means_of_all_rows(is_weighted):
    X = make_blobs(ROW_COUNT, 3)
    weights = np.arange(ROW_COUNT) % 3.0 if is_weighted else np.ones(ROW_COUNT)
    serial, parallel = (
        KMeans(6, tol=0, random_state=0, n_threads=count).fit(X, sample_weight=weights) for count in (1, 3)
    )
    assert_array_equal(serial.cluster_centers_, parallel.cluster_centers_)
    assert_consistent_model(parallel, X, weights)
    assert_centers_are_means(parallel, X, weights)


@pytest.mark.parametrize("effort", ["auto", "fast"])
@pytest.mark.parametrize("seed", range(3))
def test_rare_groups_at_every_scale_get_centers(effort, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=ROW_COUNT)
    labels[rng.choice(ROW_COUNT, 12, replace=False)] = np.arange(4, 10).repeat(2)
    positions = np.array([0, 30, 60, 90, 1e3, -1e3, 1e5, -1e5, 1e8, 1e11])
    X = rng.normal(size=(ROW_COUNT, 2)) + positions[labels, None]
    assert_same_partition(KMeans(10, effort=effort, random_state=seed).fit(X).labels_, labels)


def test_fast_effort_makes_fewer_passes_for_nearly_the_same_inertia():
    X = np.random.default_rng(0).lognormal(sigma=0.5, size=(ROW_COUNT, 3))
    default, fast = (KMeans(16, effort=effort, random_state=0).fit(X) for effort in ("auto", "fast"))
    assert_consistent_model(fast, X)
    assert fast.n_iter_ <= 10
    assert fast.n_passes_ < default.n_passes_
    assert fast.inertia_ < 1.003 * default.inertia_


def test_progress_reports_inertia_of_all_rows():
    reports = []
    model = KMeans(20, random_state=0, callback=reports.append).fit(make_blobs(ROW_COUNT, 3))
    inertias = [report.inertia for report in reports if report.stage == "search"]
    assert_allclose(inertias[0], model.inertia_, rtol=0.1)


@pytest.mark.parametrize("effort", ["auto", "fast"])
def test_stop_during_seeding_gives_consistent_model(effort):
    X = make_blobs(ROW_COUNT, 3)
    assert_consistent_model(KMeans(6, effort=effort, callback=make_stop_callback(1)).fit(X), X)
