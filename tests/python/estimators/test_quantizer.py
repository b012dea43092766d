"""Tests `ProductQuantizer`: codebooks are per-subspace k-means fits, and codes index the nearest centers."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from nucleate import ProductQuantizer, k_means
from oracle import EXPECTED_FAILED_CHECKS, as_float64, compute_squared_distances, make_blobs


def fit_quantizer(X, n_subspaces=3, n_clusters=8, **options):
    return ProductQuantizer(n_subspaces, n_clusters, random_state=0, **options).fit(X)


def make_quantizer(codebooks):
    quantizer = ProductQuantizer(*codebooks.shape[:2])
    quantizer.codebooks_ = codebooks
    return quantizer


def assert_nearest(quantizer, X):
    codes, parts = quantizer.transform(X), np.split(as_float64(X), quantizer.n_subspaces, axis=1)
    assert (codes.dtype, codes.shape) == (np.uint8, (X.shape[0], quantizer.n_subspaces))
    for part, centers, subspace_codes in zip(parts, quantizer.codebooks_, codes.T, strict=True):
        distances = compute_squared_distances(part, centers)
        assert (
            distances[np.arange(len(subspace_codes)), subspace_codes] <= distances.min(axis=1) * (1 + 1e-12)
        ).all()
    assert_array_equal(quantizer.transform(X[-1:]), codes[-1:])
    return codes


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([ProductQuantizer(1, 2)], expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8])
@pytest.mark.parametrize("effort", ["fast", "auto"])
def test_codebook_matches_k_means_of_subspace(dtype, effort):
    X, weights = make_blobs(700, 12).astype(dtype), np.random.default_rng(0).random(700)
    options = {"effort": effort, "max_iter": 7, "random_state": 1}
    quantizer = ProductQuantizer(3, 10, **options).fit(X, sample_weight=weights)
    subspace_fits = [
        k_means(part.copy(), 10, sample_weight=weights, **options) for part in np.split(X, 3, axis=1)
    ]
    assert_array_equal(quantizer.codebooks_, np.stack([fit[0] for fit in subspace_fits]), strict=True)
    assert quantizer.codebooks_.flags.c_contiguous
    codes = quantizer.transform(X)
    assert_array_equal(codes.T, [fit[1] for fit in subspace_fits])
    decoded = quantizer.inverse_transform(codes)
    assert_array_equal(decoded, np.hstack([fit[0][fit[1]] for fit in subspace_fits]), strict=True)
    assert_allclose(quantizer.inertia_, weights @ ((as_float64(X) - decoded) ** 2).sum(axis=1), rtol=1e-10)


@pytest.mark.parametrize(
    ("dim", "k"), [(1, 256), (2, 1), (2, 17), (3, 100), (4, 16), (8, 256), (16, 5), (40, 256)]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_codes_index_nearest_centers(dim, k, dtype):
    rng = np.random.default_rng(dim)
    codebooks = rng.normal(size=(3, k, dim))
    # Half of the rows lie midway between two centers, to within rounding.
    midpoints = codebooks[:, rng.integers(k, size=(2, 600))].mean(axis=1)
    X = np.vstack([np.hstack(list(midpoints)), rng.normal(size=(500, 3 * dim))])
    for scale, offset in [(1, 0), (1, 1e4), (1e-25, 0), (1e25, 0)]:
        quantizer = make_quantizer((codebooks * scale + offset).astype(dtype))
        for query_dtype in (np.float32, np.float64):
            assert_nearest(quantizer, (X * scale + offset).astype(query_dtype))


@pytest.mark.parametrize("scale", [1e-200, 1e-60, 1e100])
def test_codes_are_invariant_to_scales_outside_float32_range(scale):
    quantizer, X = fit_quantizer(make_blobs(d=6)), make_blobs(d=6, seed=1)
    codes = make_quantizer(quantizer.codebooks_ * scale).transform(X * scale)
    assert_array_equal(codes, quantizer.transform(X))


def test_ties_resolve_to_lowest_code():
    rng = np.random.default_rng(0)
    codebooks, X = rng.integers(4, size=(2, 40, 3)), rng.integers(5, size=(300, 6))
    expected = [
        compute_squared_distances(X[:, 3 * i : 3 * i + 3], codebooks[i]).argmin(axis=1) for i in range(2)
    ]
    assert_array_equal(make_quantizer(codebooks).transform(X).T, expected)


@pytest.mark.parametrize("form", [np.asfortranarray, sparse.csr_array, lambda X: X.astype(">f8")])
def test_fit_is_independent_of_storage_and_thread_count(form):
    X = make_blobs(3000, 12).clip(0)
    expected, actual = fit_quantizer(X, 6, 64, n_threads=1), fit_quantizer(form(X), 6, 64, n_threads=3)
    assert_array_equal(actual.codebooks_, expected.codebooks_)
    assert_array_equal(assert_nearest(actual, form(X)), expected.transform(X))


def test_uncopied_large_input_matches_k_means():
    X = make_blobs(450_000, 4).astype(np.float32)
    quantizer = fit_quantizer(X, 2, 3, max_iter=2)
    assert_array_equal(
        quantizer.codebooks_[1], k_means(X[:, 2:], 3, effort="plain", max_iter=2, random_state=0)[0]
    )


def test_fit_uses_all_rows_unless_max_samples_is_set():
    X = np.arange(4000.0).reshape(-1, 2) ** 2
    assert_allclose(fit_quantizer(X, 2, 1).codebooks_.ravel(), X.mean(axis=0))
    assert_array_equal(fit_quantizer(X, 2, max_samples=10**9).codebooks_, fit_quantizer(X, 2).codebooks_)
    # With `n_clusters == max_samples`, the codebooks equal the sampled rows.
    sample = np.sort(fit_quantizer(X, 2, 50, max_samples=50).codebooks_[:, :, 0]).T
    rows = np.searchsorted(X[:, 0], sample[:, 0])
    assert_array_equal(sample, X[rows])
    assert len(set(rows)) == 50
    assert np.ptp(rows) > 1000
    weights = np.arange(2000.0) * np.isin(np.arange(2000), rows)
    weighted = ProductQuantizer(2, 1, max_samples=50, random_state=0).fit(X, sample_weight=weights)
    assert_allclose(weighted.codebooks_.ravel(), np.average(X[rows], axis=0, weights=weights[rows]))


def test_codebooks_and_codes_are_faiss_compatible():
    faiss = pytest.importorskip("faiss")
    X = make_blobs(1000, 12).astype(np.float32)
    quantizer, faiss_quantizer = fit_quantizer(X, 3, 256), faiss.ProductQuantizer(12, 3, 8)
    faiss.copy_array_to_vector(quantizer.codebooks_.ravel(), faiss_quantizer.centroids)
    codes = quantizer.transform(X)
    assert_array_equal(faiss_quantizer.decode(codes), quantizer.inverse_transform(codes))


def test_dataframe_output_survives_pickle_and_copy():
    X = pd.DataFrame(make_blobs(d=6), columns=list("abcdef"))
    quantizer = fit_quantizer(X).set_output(transform="pandas")
    codes = quantizer.transform(X)
    assert list(codes) == ["productquantizer0", "productquantizer1", "productquantizer2"]
    for restored in (pickle.loads(pickle.dumps(quantizer)), copy.deepcopy(quantizer), copy.copy(quantizer)):
        assert restored.transform(X).equals(codes)
        assert_array_equal(restored.inverse_transform(codes), quantizer.inverse_transform(codes.to_numpy()))
        with pytest.raises(ValueError, match="feature names"):
            restored.transform(X[list("fedcba")])


def test_codebooks_are_read_only_but_assignable():
    X = make_blobs(d=6)
    quantizer = fit_quantizer(X)
    codes = quantizer.transform(X)
    with pytest.raises(ValueError, match="read-only"):
        quantizer.codebooks_[0] = 0
    for invalid_codebooks in (
        np.ones((3, 257, 2)),
        np.ones((3, 0, 2)),
        np.ones((8, 6)),
        np.full((3, 8, 2), np.nan),
    ):
        with pytest.raises(ValueError, match="odebooks"):
            quantizer.codebooks_ = invalid_codebooks
    quantizer.codebooks_ = quantizer.codebooks_[:, ::-1]
    assert_array_equal(quantizer.transform(X), 7 - codes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_subspaces": 4}, "n_subspaces=4 must divide .* n_features=6"),
        ({"n_subspaces": 0}, "n_subspaces"),
        ({"n_clusters": 257}, "at most 256"),
        ({"n_clusters": 200}, "n_samples=100"),
        ({"max_samples": 7}, "max_samples=7"),
        ({"init": np.ones((8, 2))}, "init must be a string"),
        ({"effort": "none"}, "effort must be one of"),
    ],
)
def test_invalid_parameter_preserves_model(options, message):
    X = make_blobs(100, 6)
    quantizer = fit_quantizer(X)
    codes = quantizer.transform(X)
    with pytest.raises(ValueError, match=message):
        quantizer.set_params(**options).fit(X)
    assert_array_equal(quantizer.transform(X), codes)


@pytest.mark.parametrize(("dim", "k"), [(2, 1), (4, 16), (32, 256)])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_error_reports_row_and_column_of_non_finite_element(dim, k, value, name):
    X = make_blobs(1100, 3 * dim).astype(np.float32)
    quantizer = fit_quantizer(X, 3, k, max_iter=1)
    X[1050, 2 * dim + 1] = value
    for method in (quantizer.fit, quantizer.transform):
        with pytest.raises(ValueError, match=f"{name} at row 1050, column {2 * dim + 1}"):
            method(X)
    with pytest.raises(ValueError, match=f"{name} at row 0"):
        quantizer.transform(X[1050:1051])


@pytest.mark.parametrize("code", [8, -1, 256, 0.5, np.nan])
def test_inverse_transform_rejects_invalid_codes(code):
    quantizer = fit_quantizer(make_blobs(d=6))
    with pytest.raises(ValueError, match=r"from 0 to 7, .* row 1, column 2"):
        quantizer.inverse_transform([[0, 0, 0], [0, 0, code]])
    with pytest.raises(ValueError, match="3 subspaces"):
        quantizer.inverse_transform([[0, 0]])


def test_unfitted_quantizer_raises_not_fitted_error():
    quantizer = ProductQuantizer(2)
    assert not hasattr(quantizer, "codebooks_")
    for method in (quantizer.transform, quantizer.inverse_transform):
        with pytest.raises(NotFittedError):
            method(np.eye(2))
