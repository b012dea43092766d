"""Tests `Choice.has_clusters` on skewed, discrete and categorical columns, and on grids of clusters."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from nucleate import TableEncoder, choose_k

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SHAPE = (300, 4)
INDEPENDENT_COLUMNS = {
    "lognormal": lambda rng: rng.lognormal(size=SHAPE),
    "zero_inflated": lambda rng: rng.exponential(size=SHAPE) * (rng.random(SHAPE) < 0.5),
    "counts": lambda rng: rng.poisson(1.5, SHAPE),
    "ratings": lambda rng: rng.choice([1, 2, 3, 4, 5], SHAPE, p=[0.35, 0.1, 0.05, 0.1, 0.4]),
    "flags": lambda rng: (rng.random(SHAPE) < 0.3).astype(int),
    "one_hot": lambda rng: np.hstack(np.eye(3)[rng.integers(3, size=SHAPE[::-1])]),
}
with_and_without_encoder = pytest.mark.parametrize(
    "encoder", [None, TableEncoder()], ids=["plain", "encoded"]
)


def detect_clusters(X, k_values=(2, 3, 4), **options):
    return choose_k(X, k_values, criterion="elbow", **options).has_clusters


@pytest.mark.parametrize("name", INDEPENDENT_COLUMNS)
def test_independent_columns_have_no_clusters(name):
    X = INDEPENDENT_COLUMNS[name](np.random.default_rng(0))
    assert not detect_clusters(X)
    assert not detect_clusters(sparse.csr_array(X))


@pytest.mark.parametrize("name", ["lognormal", "counts", "flags"])
def test_independent_encoded_columns_have_no_clusters(name):
    assert not detect_clusters(INDEPENDENT_COLUMNS[name](np.random.default_rng(1)), encoder=TableEncoder())


def test_correlated_skewed_columns_have_no_clusters():
    rng = np.random.default_rng(0)
    assert not detect_clusters(np.exp(0.6 * (rng.normal(size=SHAPE) + rng.normal(size=(SHAPE[0], 1)))))


def test_dependent_categories_have_clusters_until_shuffled():
    rng = np.random.default_rng(0)
    groups = rng.integers(3, size=(SHAPE[0], 1))
    codes = np.where(rng.random(SHAPE) < 0.6, groups, rng.integers(3, size=SHAPE))
    values = np.where(rng.random(SHAPE) < 0.2, None, np.array(["a", "b", "c"])[codes])
    assert detect_clusters(pd.DataFrame(values), encoder=TableEncoder())
    assert not detect_clusters(pd.DataFrame(rng.permuted(values, axis=0)), encoder=TableEncoder())


def test_weights_determine_whether_flags_are_dependent():
    flags = np.random.default_rng(0).integers(2, size=(600, 3))
    assert detect_clusters(flags, sample_weight=np.where(np.ptp(flags, axis=1) == 0, 10, 1))
    assert not detect_clusters(flags, sample_weight=np.where(flags[:, 0] == 1, 10, 1))


@with_and_without_encoder
@pytest.mark.parametrize("mode_count", [2, 3])
def test_clusters_within_one_column_are_detected(encoder, mode_count):
    rng = np.random.default_rng(0)
    X = rng.exponential(size=SHAPE)
    X[:, 0] = rng.normal(8 * rng.integers(mode_count, size=len(X)))
    assert detect_clusters(X, encoder=encoder)


def test_separated_modes_in_one_of_ten_standardized_columns_are_detected():
    X = np.random.default_rng(0).normal(size=(200, 10))
    X[::2, 0] += 8
    assert detect_clusters(X, encoder=TableEncoder())


def test_modes_in_a_column_of_negligible_variance_are_ignored():
    rng = np.random.default_rng(0)
    X = rng.normal(scale=1000, size=SHAPE)
    X[:, 0] = rng.normal(8 * rng.integers(2, size=len(X)))
    assert not detect_clusters(X)


def test_values_of_a_single_discrete_column_are_clusters():
    assert choose_k(np.tile([[0], [5], [20]], (9, 1)), range(1, 6)).best_k == 3


@pytest.mark.parametrize("angle", [0, 0.6])
def test_grid_of_49_clusters_is_detected_with_k_up_to_20(angle):
    centers = 10 * np.indices((7, 7)).reshape(2, -1).T
    rotation = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    X = np.random.default_rng(0).normal(centers.repeat(12, axis=0)) @ rotation
    assert detect_clusters(X, [2, 10, 20])
