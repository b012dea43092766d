"""Array arguments give the same result in any memory layout, and column names are always checked."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal
from scipy import sparse

import nucleate
from nucleate import BisectingKMeans, KMeans, MiniBatchKMeans, metrics
from oracle import make_blobs, parametrize_dense_and_sparse, parametrize_estimator

X = make_blobs(300, 3)
LABELS = np.arange(300, dtype=np.uint32) % 3
SCORES = [metrics.silhouette_score, metrics.calinski_harabasz_score, metrics.davies_bouldin_score]


def to_record_field(values):
    records = np.zeros(values.shape, [("pad", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


def to_unaligned(values):
    return np.frombuffer(b"\0" + values.tobytes(), values.dtype, offset=1).reshape(values.shape)


def to_byte_swapped(values):
    return values.astype(values.dtype.newbyteorder())


def to_negative_stride(values):
    return values[::-1].copy()[::-1]


each_layout = pytest.mark.parametrize(
    "convert_layout", [to_record_field, to_unaligned, to_byte_swapped, to_negative_stride]
)
each_library = pytest.mark.parametrize("library", [pd, pl])


def fit_centers(model, data=X, **arguments):
    return model.set_params(random_state=0).fit(data, **arguments).cluster_centers_


@each_layout
@parametrize_estimator
def test_init_and_weights_in_any_layout(Estimator, convert_layout):
    def iter_fitted_centers(form):
        yield fit_centers(Estimator(2, init=lambda *_, **__: form(X[:2])))
        yield fit_centers(Estimator(2), sample_weight=form(LABELS + 0.5))
        if Estimator is not BisectingKMeans:
            yield fit_centers(Estimator(2, init=form(X[:2])))

    assert_array_equal(list(iter_fitted_centers(convert_layout)), list(iter_fitted_centers(np.copy)))


@each_layout
def test_labels_centers_and_csr_arrays_in_any_layout(convert_layout):
    for score in SCORES:
        assert score(X, convert_layout(LABELS)) == score(X, LABELS)
    assert_array_equal(nucleate.assign(X, convert_layout(X[:4])), nucleate.assign(X, X[:4]))
    reference, changed = sparse.csr_array(X), sparse.csr_array(X)
    changed.data, changed.indices, changed.indptr = (
        convert_layout(reference.data),
        convert_layout(reference.indices),
        convert_layout(reference.indptr),
    )
    assert_array_equal(nucleate.assign(changed, X[:4]), nucleate.assign(reference, X[:4]))


@each_layout
def test_fitted_attributes_in_any_layout(convert_layout):
    reference, edited = (MiniBatchKMeans(3, random_state=0).fit(X) for _ in range(2))
    weights, radii, unchecked_row_count = reference._history
    edited.cluster_centers_, edited._history = (
        convert_layout(reference.cluster_centers_),
        (convert_layout(weights), convert_layout(radii), unchecked_row_count),
    )
    assert_array_equal(edited.partial_fit(X).cluster_centers_, reference.partial_fit(X).cluster_centers_)

    tree = BisectingKMeans(5, random_state=0).fit(X).hierarchy_
    other = replace(
        tree, **{name: convert_layout(value) for name, value in vars(tree).items() if name != "columns"}
    )
    assert_array_equal(other.predict(X), tree.labels)
    assert_array_equal(other.linkage(), tree.linkage())
    assert_array_equal(other.cut(3), tree.cut(3))


def vary_true_bytes(booleans):
    """Returns the same booleans, with True stored as the bytes 255, 1 and 2."""
    bytes_ = np.resize(np.array([255, 1, 2], np.uint8), booleans.shape)
    return (bytes_ * booleans).view(bool)


@parametrize_estimator
def test_any_nonzero_byte_is_true_in_rows_and_weights(Estimator):
    booleans = X > 0
    expected = fit_centers(Estimator(3), booleans)
    assert_array_equal(fit_centers(Estimator(3), vary_true_bytes(booleans)), expected)
    assert_array_equal(fit_centers(Estimator(3), np.asfortranarray(vary_true_bytes(booleans))), expected)
    reference, changed = sparse.csr_array(booleans), sparse.csr_array(booleans)
    changed.data = vary_true_bytes(reference.data)
    assert_array_equal(fit_centers(Estimator(3), changed), fit_centers(Estimator(3), reference))
    weighted = [
        fit_centers(Estimator(3), sample_weight=form(booleans[:, 0])) for form in (vary_true_bytes, np.copy)
    ]
    assert_array_equal(*weighted)


def test_any_nonzero_byte_is_true_in_centers_and_labels():
    booleans = X > 0
    assert_array_equal(nucleate.assign(X, vary_true_bytes(booleans[:5])), nucleate.assign(X, booleans[:5]))
    for score in SCORES:
        assert score(X, vary_true_bytes(booleans[:, 0])) == score(X, booleans[:, 0])
    ax = nucleate.plot.silhouettes(X, vary_true_bytes(booleans[:, 0]), Figure().add_subplot())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["False", "True"]


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("edit", [lambda p: p[:-1], lambda p: np.append(p, p[-1]), lambda p: p.clip(1)])
def test_indptr_inconsistent_with_shape_is_rejected(form, edit):
    invalid = form(X)
    invalid.indptr = edit(invalid.indptr)
    for call in (KMeans(2).fit, KMeans(2).fit(X).predict, lambda centers: nucleate.assign(X, centers)):
        with pytest.raises(ValueError, match="indptr"):
            call(invalid)


def create_frame(library, values, names="abc"):
    return library.DataFrame(dict(zip(names, values.T, strict=True)))


@each_library
@pytest.mark.parametrize("names", ["bac", "abz"])
def test_centers_with_different_column_names_are_rejected(library, names):
    frame, centers = create_frame(library, X), create_frame(library, X[:2], names)
    for call in (
        lambda: nucleate.assign(frame, centers),
        lambda: nucleate.k_means(frame, 2, init=centers),
        lambda: KMeans(2, init=centers).fit(frame),
        lambda: KMeans.from_centers(centers).fit(frame),
        lambda: MiniBatchKMeans(2, init=centers).partial_fit(frame),
        lambda: BisectingKMeans(2, init=lambda *_, **__: centers).fit(frame),
        lambda: nucleate.bisecting_k_means(centers, 2)[3].predict(frame),
        lambda: nucleate.plot.clusters(frame, LABELS % 2, centers),
    ):
        with pytest.raises(ValueError, match="same order"):
            call()
    assert_array_equal(nucleate.assign(frame, create_frame(library, X[:2]))[0], nucleate.assign(X, X[:2])[0])


@each_library
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, "many"])
def test_errors_about_a_frame_name_the_column(library, invalid_value):
    valid = create_frame(library, X)
    values = [str(value) if isinstance(invalid_value, str) else value for value in X[:, 1]]
    invalid = library.DataFrame({"a": X[:, 0], "b": [invalid_value, *values[1:]], "c": X[:, 2]})
    for call in (
        KMeans(2).fit,
        KMeans(2).fit(valid).transform,
        KMeans.from_centers,
        BisectingKMeans(2).fit(valid).predict,
        MiniBatchKMeans(2).partial_fit,
        lambda frame: nucleate.kmeans_plusplus(frame, 2),
        lambda frame: nucleate.choose_k(frame, [2, 3]),
        lambda frame: metrics.silhouette_score(frame, LABELS),
    ):
        with pytest.raises(ValueError, match="column 'b'"):
            call(invalid)


def test_error_names_the_date_column():
    with pytest.raises((TypeError, ValueError), match="column 'when'"):
        KMeans(2).fit(create_frame(pd, X).assign(when=pd.Timestamp("2020-01-01")))


@parametrize_dense_and_sparse
@pytest.mark.parametrize("row_count", [1, 5])
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
def test_non_finite_edited_center_is_rejected_for_any_row_count(form, row_count, invalid_value):
    centers = np.random.default_rng(0).random((512, 256), "f4")
    model = KMeans.from_centers(centers)
    model.cluster_centers_[300, -1] = invalid_value
    with pytest.raises(ValueError, match="Center 300 contains NaN"):
        model.predict(form(centers[:row_count]))
