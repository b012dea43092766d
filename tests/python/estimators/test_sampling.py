"""Samples of the rows respect the weights and cover every label."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nucleate import MiniBatchKMeans, ProductQuantizer, metrics


def test_quantizer_samples_only_rows_of_positive_weight():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 4))
    weights = np.zeros(len(X))
    weights[rng.choice(len(X), 600, replace=False)] = rng.uniform(1, 2, 600)
    quantizer = ProductQuantizer(1, max_samples=2000, random_state=0).fit(X, sample_weight=weights)
    assert len(np.unique(quantizer.codebooks_[0], axis=0)) == 256
    errors = ((quantizer.inverse_transform(quantizer.transform(X)) - X) ** 2).sum(axis=1)
    assert quantizer.inertia_ == pytest.approx(weights @ errors)


def test_quantizer_sample_includes_heavy_rows():
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    weights = np.ones(len(X))
    heavy_rows = np.arange(4) * 5000
    X[heavy_rows] *= 10
    weights[heavy_rows] = 1e6
    quantizer = ProductQuantizer(1, n_clusters=8, max_samples=200, random_state=0)
    codes = quantizer.fit(X, sample_weight=weights).transform(X[heavy_rows])
    assert_allclose(quantizer.inverse_transform(codes), X[heavy_rows], atol=0.05)


def test_quantizer_sample_accepts_fewer_weighted_rows_than_clusters():
    X = np.random.default_rng(0).normal(size=(5000, 2))
    weights = np.arange(len(X)) < 3
    quantizer = ProductQuantizer(1, n_clusters=8, max_samples=50, random_state=0).fit(
        X, sample_weight=weights
    )
    assert_allclose(quantizer.inverse_transform(quantizer.transform(X[:3])), X[:3])


def test_init_sample_keeps_weights_of_heavy_rows():
    X = np.random.default_rng(0).normal(size=(5000, 2))
    weights = np.ones(len(X))
    weights[:8] = 1e8
    model = MiniBatchKMeans(8, init_size=500, reassignment_ratio=0, random_state=0)
    model.partial_fit(X, sample_weight=weights)
    assert len(set(model.labels_[:8])) == 8


def test_sampled_silhouette_covers_rare_label():
    X = np.random.default_rng(0).normal(size=(100_003, 2))
    labels = np.arange(len(X)) >= 100_000
    X[labels] += 100
    score = metrics.silhouette_score(X, labels, sample_size=1000, random_state=0)
    # The mean distance between two standard normal points in the plane is the square root of pi.
    assert score == pytest.approx(1 - np.sqrt(np.pi) / np.hypot(100, 100), abs=1e-3)


def test_sampled_silhouette_is_not_biased_toward_rare_labels():
    rng = np.random.default_rng(0)
    # Two overlapping clusters with silhouettes near 0, and 20 rare ones with silhouettes near 1.
    labels = np.concatenate([rng.integers(2, size=2000), np.arange(2, 22).repeat(5)])
    X = rng.normal(size=(len(labels), 2)) + 100 * np.maximum(labels - 1, 0)[:, None]
    scores = [metrics.silhouette_score(X, labels, sample_size=100, random_state=seed) for seed in range(10)]
    assert np.mean(scores) == pytest.approx(metrics.silhouette_score(X, labels), abs=0.015)
