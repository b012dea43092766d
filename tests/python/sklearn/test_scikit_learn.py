"""The estimators and functions are drop-in replacements for scikit-learn's."""

import copy
import inspect
import pickle
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import nucleate
from nucleate import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans, ProductQuantizer
from oracle import (
    EXPECTED_FAILED_CHECKS,
    compute_squared_distances,
    make_blobs,
    make_column,
    parametrize_estimator,
    parametrize_unconstrained_estimator,
)

DROP_IN_NAMES = ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "k_means", "kmeans_plusplus"]


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [KMeans(), MiniBatchKMeans(), BisectingKMeans(), BalancedKMeans()],
    expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS,
)
def test_estimator_checks(estimator, check):
    check(estimator)


# These read private names or the log format, or expect 64-bit sparse indices to be rejected.
EXPECTED_FAILED_TESTS = {
    "test_kmeans_blas_limited_in_openmp_loop",
    "test_kmeans_init_auto_with_initial_centroids",
    "test_kmeans_plusplus_sparse_int64_indices",
    "test_kmeans_tol_scaled_by_mean_feature_variance",
    "test_kmeans_verbose",
    "test_minibatch_declared_convergence",
    "test_minibatch_kmeans_init_size",
    "test_n_init_auto",
    "test_sample_weight_init",
    "test_sample_weight_zero",
}


@pytest.mark.slow
def test_sklearn_test_suite_passes_with_nucleate_classes(tmp_path):
    plugin = f"""
import nucleate, sklearn.cluster
for name in {DROP_IN_NAMES}:
    setattr(sklearn.cluster, name, getattr(nucleate, name))
"""
    (tmp_path / "swap.py").write_text(plugin)
    files = [f"sklearn.cluster.tests.test_{name}" for name in ("k_means", "bisect_k_means")]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "swap",
        "-p",
        "no:cacheprovider",
        "--junitxml=out.xml",
    ]
    run = subprocess.run([*command, "--pyargs", *files], cwd=tmp_path, capture_output=True, text=True)
    cases = list(ElementTree.parse(tmp_path / "out.xml").iter("testcase"))
    failed = {
        case.get("name").split("[")[0]
        for case in cases
        if {child.tag for child in case} & {"failure", "error"}
    }
    assert len(cases) > 200
    # At least one expected failure must occur, which shows that the classes were replaced.
    assert failed and failed <= EXPECTED_FAILED_TESTS, run.stdout[-6000:]


@pytest.mark.parametrize("init", [[0.5, 1.5, 2.5], [9, 0, 3], [0, 3, 9]])
def test_center_of_an_empty_cluster_duplicates_another_center(init):
    rows = np.array([[0.0]] * 4 + [[3.0]] * 2)
    with pytest.warns(UserWarning, match="distinct clusters"):
        model = KMeans(3, init=np.array(init)[:, None]).fit(rows)
    assert sorted(model.cluster_centers_.ravel()) == [0, 0, 3]
    assert model.labels_.tolist() == model.predict(rows).tolist()


@pytest.mark.parametrize("name", DROP_IN_NAMES)
def test_every_parameter_has_the_same_default(name):
    actual, reference = (
        inspect.signature(getattr(module, name)).parameters for module in (nucleate, cluster)
    )
    assert [(p.name, p.default, p.kind) for p in reference.values()] == [
        (p.name, p.default, p.kind) for p in actual.values()
    ][: len(reference)]


@parametrize_unconstrained_estimator
def test_every_public_sklearn_attribute_exists(Estimator):
    actual, reference = (
        Estimator().fit(make_blobs()),
        getattr(cluster, Estimator.__name__)().fit(make_blobs()),
    )
    assert {name for name in dir(reference) if not name.startswith("_")} <= set(dir(actual))
    with pytest.raises(NotFittedError):
        Estimator().predict(make_blobs())


@parametrize_estimator
@pytest.mark.slow
def test_grid_search_over_a_pipeline_with_routed_weights_in_workers(Estimator):
    X, weights = make_blobs(300), np.arange(300.0) % 3
    with sklearn.config_context(enable_metadata_routing=True):
        model = (
            Estimator(random_state=0)
            .set_fit_request(sample_weight=True)
            .set_score_request(sample_weight=True)
        )
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)
        grid = {f"{Estimator.__name__.lower()}__n_clusters": [2, 6]}
        search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(
            X, sample_weight=weights
        )
    expected = Estimator(6, random_state=0).fit(StandardScaler().fit_transform(X), sample_weight=weights)
    assert search.best_estimator_[-1].inertia_ == expected.inertia_


@pytest.mark.parametrize(
    "Estimator", [KMeans, MiniBatchKMeans, BisectingKMeans, BalancedKMeans, ProductQuantizer]
)
def test_pipeline_routes_weights_without_an_explicit_request(Estimator):
    X, weights = make_blobs(300), np.arange(300.0) % 3
    model = Estimator(5, random_state=0).set_params(n_clusters=4)
    expected = clone(model).fit(X, sample_weight=weights)
    with sklearn.config_context(enable_metadata_routing=True):
        make_pipeline(model).fit(X, sample_weight=weights)
        assert model.inertia_ == expected.inertia_
        make_pipeline(model, "passthrough").fit_transform(X, sample_weight=weights)
        assert model.inertia_ == expected.inertia_


@parametrize_unconstrained_estimator
def test_default_metadata_requests_match_sklearn(Estimator):
    with sklearn.config_context(enable_metadata_routing=True):
        actual = Estimator().get_metadata_routing()
        reference = getattr(cluster, Estimator.__name__)().get_metadata_routing()
        for method in ("fit", "partial_fit", "score", "fit_predict", "fit_transform"):
            assert actual.consumes(method, ["sample_weight"]) == reference.consumes(method, ["sample_weight"])


@parametrize_estimator
@pytest.mark.parametrize("library", [pd, pl])
def test_feature_names_are_stored_and_checked(Estimator, library):
    X = library.DataFrame(dict(zip("abcde", make_blobs().T, strict=True)))
    model = Estimator(3).set_output(transform=library.__name__)
    distances = model.fit_transform(X)
    assert list(distances.columns) == [f"{Estimator.__name__.lower()}{i}" for i in range(3)]
    assert_allclose(
        distances.to_numpy() ** 2, compute_squared_distances(make_blobs(), model.cluster_centers_)
    )
    assert list(model.feature_names_in_) == list("abcde")
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[list("bacde")])
    assert not hasattr(model.fit(make_blobs()), "feature_names_in_")


@parametrize_estimator
def test_feature_name_errors_match_sklearn(Estimator):
    check_dataframe_column_names_consistency(Estimator.__name__, Estimator(2))


def test_warnings_point_to_the_caller():
    with pytest.warns(RuntimeWarning, match="only one init") as records:
        KMeans(2, init=make_blobs()[:2], n_init=2).fit(make_blobs())
    assert records[0].filename == __file__


def test_from_centers():
    fitted = KMeans(6, metric="cosine").fit(make_blobs().astype("f4"))
    model = pickle.loads(pickle.dumps(KMeans.from_centers(fitted.cluster_centers_, metric="cosine")))
    assert_array_equal(model.predict(make_blobs().astype("f4")), fitted.labels_)
    assert (model.n_clusters, model.cluster_centers_.dtype) == (6, "f4")
    with pytest.raises(ValueError, match="Center 1 contains NaN"):
        KMeans.from_centers([[0], [np.nan]])


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("stored/estimators-*.pickle")), ids=lambda path: path.name
)
def test_stored_models_load_with_all_attributes(path):
    X = make_column([0, 1, 10, 11, 100])
    kmeans, minibatch, bisecting = pickle.loads(path.read_bytes())
    for model in (kmeans, minibatch, bisecting):
        assert_array_equal(model.predict(X), model.labels_)
        assert set(vars(type(model)(3).fit(X))) <= set(vars(model))
    assert_array_equal(bisecting.hierarchy_.predict(X), bisecting.labels_)
    assert bisecting.hierarchy_.linkage().shape == (2, 4)
    assert minibatch.n_steps_ + 1 == minibatch.partial_fit(X).n_steps_


@parametrize_estimator
@pytest.mark.parametrize("seed", [0, 3, 2**32 - 1])
def test_seed_and_unused_random_state_give_the_same_fit(Estimator, seed):
    X, state = make_blobs(spread=0), np.random.RandomState(seed)
    by_seed, by_state, by_used_state = (
        Estimator(random_state=s).fit(X).inertia_ for s in (seed, state, state)
    )
    assert by_seed == by_state != by_used_state


def test_partial_fit_preserves_n_iter():
    model = MiniBatchKMeans(3, random_state=0).fit(make_blobs())
    assert 0 < model.n_iter_ == model.partial_fit(make_blobs()).n_iter_


def test_later_batch_with_zero_weights_leaves_centers_unchanged():
    model = MiniBatchKMeans(3, random_state=0).partial_fit(make_blobs())
    before = model.cluster_centers_
    assert_allclose(model.partial_fit(make_blobs(), sample_weight=np.zeros(600)).cluster_centers_, before)


@parametrize_estimator
def test_parameter_can_be_a_property(Estimator):
    class Subclass(Estimator):
        n_clusters = property(lambda self: self._k, lambda self, k: setattr(self, "_k", k))

    assert len(Subclass(3).fit(make_blobs()).cluster_centers_) == 3


@parametrize_estimator
@pytest.mark.parametrize("verbose", [np.False_, np.True_])
def test_verbose_can_be_a_numpy_boolean(Estimator, verbose, capsys):
    Estimator(3, verbose=verbose).fit(make_blobs())
    assert bool(capsys.readouterr().err) == verbose


@pytest.mark.parametrize("fit_dtype", ["f4", "f8"])
@pytest.mark.parametrize("predict_dtype", ["f2", "f4", "f8", "i8"])
def test_transform_dtype_matches_sklearn(fit_dtype, predict_dtype):
    actual, reference = (m.KMeans(2).fit(make_blobs().astype(fit_dtype)) for m in (nucleate, cluster))
    assert (
        actual.transform(make_blobs().astype(predict_dtype)).dtype
        == reference.transform(make_blobs().astype(predict_dtype)).dtype
    )


@parametrize_estimator
@pytest.mark.parametrize("container", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_numeric_strings_are_parsed(Estimator, container):
    X, weights = make_blobs(), np.arange(600.0)
    model = Estimator(3, random_state=0).fit(container(X.astype(str)), sample_weight=weights.astype(str))
    assert model.inertia_ == pytest.approx(
        Estimator(3, random_state=0).fit(X, sample_weight=weights).inertia_
    )


def test_callable_init_receives_a_frame_as_an_array():
    arguments = []
    KMeans(2, n_init=1, init=lambda X, k, random_state: arguments.append(X) or X[:k]).fit(
        pd.DataFrame(make_blobs())
    )
    assert type(arguments[0]) is np.ndarray
    assert_array_equal(arguments[0], make_blobs())


class PicklableCallback:
    def __call__(self, progress):
        return False


@parametrize_estimator
def test_pickle_omits_only_an_unpicklable_callback(Estimator):
    model = Estimator(3, callback=lambda _: False).fit(make_blobs())
    restored = pickle.loads(pickle.dumps(model))
    assert restored.callback is None
    assert_array_equal(restored.predict(make_blobs()), model.labels_)
    assert copy.copy(model).callback is copy.deepcopy(model).callback is model.callback is not None

    model.callback = PicklableCallback()
    model.callback.model = model
    restored = pickle.loads(pickle.dumps(model))
    assert restored.callback.model is restored


def test_pickle_of_a_newer_format_is_rejected(monkeypatch):
    model = BisectingKMeans(3).fit(make_blobs())
    with monkeypatch.context() as patch:
        patch.setattr(nucleate._pickling, "FORMAT_VERSION", nucleate._pickling.FORMAT_VERSION + 1)
        pickles = [pickle.dumps(stored) for stored in (KMeans(), model, model.hierarchy_)]
    for stored in pickles:
        with pytest.raises(pickle.UnpicklingError, match="Upgrade nucleate"):
            pickle.loads(stored)
