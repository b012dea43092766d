"""`patch_sklearn` and `to_sklearn`, which put nucleate's results in scikit-learn's classes."""

import pickle
import re
import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster
from sklearn.cluster import k_means, kmeans_plusplus
from sklearn.exceptions import NotFittedError
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, Normalizer, StandardScaler

import nucleate
from nucleate import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans, patch_sklearn, unpatch_sklearn
from oracle import compute_squared_distances, make_blobs

# The clusters overlap, so that each algorithm and seed has its own result.
X = make_blobs(spread=1)
each_class = pytest.mark.parametrize("name", ["KMeans", "MiniBatchKMeans", "BisectingKMeans"])


@pytest.fixture(autouse=True)
def unpatch_after_test():
    yield
    unpatch_sklearn()


def predict_without_nucleate(model, rows):
    code = (
        "import pickle, sys; sys.modules['nucleate'] = None; model, rows = pickle.load(sys.stdin.buffer);"
        "print(*model.predict(rows))"
    )
    run = subprocess.run([sys.executable, "-c", code], input=pickle.dumps((model, rows)), capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    return [int(label) for label in run.stdout.split()]


def predict_with_onnx(model, rows):
    onnxruntime = pytest.importorskip("onnxruntime")  # It has no build for Intel macOS.
    skl2onnx = pytest.importorskip("skl2onnx")
    session = onnxruntime.InferenceSession(skl2onnx.to_onnx(model, rows[:1]).SerializeToString())
    return session.run(["label"], {"X": rows})[0]


@each_class
@pytest.mark.parametrize("container", [np.asarray, np.float32, sparse.csr_array, pd.DataFrame, da.from_array])
def test_patched_fit_matches_nucleate_and_works_after_unpatching(name, container):
    weights = np.arange(600) % 3
    patch_sklearn()
    sklearn_model = getattr(cluster, name)(7, random_state=0).fit(container(X), sample_weight=weights)
    rows = X if container is da.from_array else container(X)
    nucleate_model = getattr(nucleate, name)(7, random_state=0).fit(rows, sample_weight=weights)
    assert_array_equal(sklearn_model.cluster_centers_, nucleate_model.cluster_centers_, strict=True)
    assert type(sklearn_model.labels_) is np.ndarray
    assert_array_equal(sklearn_model.predict(rows), nucleate_model.labels_, strict=True)
    unpatch_sklearn()
    assert_array_equal(sklearn_model.predict(rows), nucleate_model.labels_)
    assert_allclose(sklearn_model.transform(rows), nucleate_model.transform(rows), rtol=1e-3)
    assert sklearn_model.score(rows) == pytest.approx(nucleate_model.score(rows), rel=1e-5)
    assert len(sklearn_model.get_feature_names_out()) == 7


def test_functions_imported_before_the_patch_are_patched():
    patch_sklearn()
    assert_array_equal(k_means(X, 7, random_state=0)[0], nucleate.k_means(X, 7, random_state=0)[0])
    assert_array_equal(
        kmeans_plusplus(X, 7, random_state=0)[1], nucleate.kmeans_plusplus(X, 7, random_state=0)[1]
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("caller", "core_function"),
    [
        (GaussianMixture(3), "fit_kmeans"),
        (GaussianMixture(3, init_params="k-means++"), "kmeans_plusplus"),
        (cluster.SpectralClustering(3), "fit_kmeans"),
        (cluster.SpectralCoclustering(2, mini_batch=True), "fit_minibatch"),
        (KBinsDiscretizer(3, strategy="kmeans"), "fit_kmeans"),
    ],
)
def test_sklearn_callers_use_the_core_only_when_patched(caller, core_function, monkeypatch):
    calls = []
    original = getattr(nucleate._nucleate_core, core_function)
    monkeypatch.setattr(
        nucleate._nucleate_core, core_function, lambda *args: calls.append(core_function) or original(*args)
    )
    caller.fit(abs(X[:100]))
    assert not calls
    patch_sklearn()
    caller.fit(abs(X[:100]))
    assert calls


# A pytest plugin that applies the patch, and records each test that calls the core.
PLUGIN = """
import os, nucleate
from nucleate import _nucleate_core as core
def record_call(*arguments, fit=core.fit_kmeans):
    with open("callers.txt", "a") as file:
        print(os.environ["PYTEST_CURRENT_TEST"], file=file)
    return fit(*arguments)
core.fit_kmeans = record_call
nucleate.patch_sklearn()
"""


@pytest.mark.parametrize(
    "module",
    [
        "mixture.tests.test_gaussian_mixture",
        "cluster.tests.test_spectral",
        "preprocessing.tests.test_discretization",
    ],
)
@pytest.mark.slow
def test_sklearn_test_suite_of_callers_passes_when_patched(module, tmp_path):
    (tmp_path / "patched.py").write_text(PLUGIN)
    options = ["-q", "-p", "patched", "--pyargs", f"sklearn.{module}"]
    run = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stdout.decode()[-6000:]
    assert len(set((tmp_path / "callers.txt").read_text().splitlines())) >= 10


def test_patched_fit_logs_in_sklearn_format(capsys):
    patch_sklearn()
    cluster.KMeans(7, init=X[:7]).fit(X)
    assert not capsys.readouterr().out
    model = cluster.KMeans(7, init=X[:7], verbose=1).fit(X)
    first_line, *other_lines = capsys.readouterr().out.splitlines()
    steps = [re.fullmatch(r"Iteration (\d+), inertia (.*)\.", line).groups() for line in other_lines]
    assert first_line == "Initialization complete"
    assert {int(step) for step, _ in steps} == set(range(model.n_iter_))
    assert float(steps[-1][1]) == pytest.approx(model.inertia_)


def test_subclass_with_different_parameters_is_patched():
    class TwoMeans(cluster.KMeans):
        def __init__(self, seed=0):
            super().__init__(2, random_state=seed)
            self.seed = seed

    patch_sklearn()
    assert TwoMeans(5).fit(X).inertia_ == KMeans(2, random_state=5).fit(X).inertia_


@each_class
def test_overridden_private_method_runs_when_patched(name):
    calls = []

    class Subclass(getattr(cluster, name)):
        def _init_centroids(self, *args, **kwargs):
            calls.append(name)
            return super()._init_centroids(*args, **kwargs)

    expected = Subclass(3, init="random", random_state=0).fit(X)
    calls.clear()
    patch_sklearn()
    model = Subclass(3, init="random", random_state=0).fit(X)
    assert calls
    assert_allclose(model.cluster_centers_, expected.cluster_centers_)


def test_overridden_input_check_runs_in_patched_predict():
    class Shifted(cluster.KMeans):
        def _check_test_data(self, X):
            return super()._check_test_data(X) + 5

    patch_sklearn()
    model = Shifted(7, random_state=0).fit(X)
    assert_array_equal(model.predict(X), nucleate.assign(X + 5, model.cluster_centers_)[0])


def test_unknown_keyword_of_kmeans_plusplus_runs_sklearn_code(monkeypatch):
    def new_version(X, n_clusters, x_squared_norms, sample_weight, random_state, *, new_option=None):
        return new_option

    monkeypatch.setattr(cluster._kmeans, "_kmeans_plusplus", new_version)
    patch_sklearn()
    assert cluster._kmeans._kmeans_plusplus(X, 3, None, None, 0, new_option="value") == "value"
    assert cluster._kmeans._kmeans_plusplus(X, 3, None, None, 0)[0].shape == (3, 5)
    unpatch_sklearn()  # Before monkeypatch restores the real function.


@pytest.mark.slow
def test_renamed_private_names_affect_neither_export_nor_patch():
    code = """
import inspect, numpy as np, nucleate
from sklearn import cluster
module = cluster._bisect_k_means
exec(inspect.getsource(module).replace("_BisectingTree", "_RenamedTree"), vars(module))
cluster.BisectingKMeans = module.BisectingKMeans
del module._BisectingTree, cluster._kmeans._kmeans_plusplus
X = np.array([[0.0], [1.0], [9.0]])
assert nucleate.KMeans.from_centers([[0.0], [9.0]]).to_sklearn().predict(X).tolist() == [0, 0, 1]
nucleate.patch_sklearn()
assert cluster.BisectingKMeans(2, random_state=0).fit(X).inertia_ == 0.5
assert cluster.KMeans(2).fit(X).inertia_ == 0.5
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_one_unpatch_reverts_repeated_patches():
    module = cluster._kmeans
    owners = [module, module._BaseKMeans, cluster.KMeans, cluster.MiniBatchKMeans, cluster.BisectingKMeans]
    before = [dict(vars(owner)) for owner in owners]
    for step in (unpatch_sklearn, patch_sklearn, patch_sklearn):
        step()
    assert all(dict(vars(owner)) != names for owner, names in zip(owners, before, strict=True))
    unpatch_sklearn()
    assert [dict(vars(owner)) for owner in owners] == before


@each_class
@pytest.mark.slow
def test_pickles_load_with_and_without_the_patch(name):
    frame = pd.DataFrame(X + 50, columns=list("abcde"))
    sklearn_model = getattr(cluster, name)(7, random_state=0).fit(frame)
    stored = pickle.dumps(sklearn_model)
    patch_sklearn()
    restored = pickle.loads(stored)
    assert_array_equal(restored.predict(frame), sklearn_model.labels_)
    with pytest.raises(ValueError, match="same order"):
        restored.predict(frame[list("bacde")])
    assert predict_without_nucleate(restored.fit(frame), frame) == restored.labels_.tolist()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_partial_fit_continues_from_a_patched_fit(dtype):
    patch_sklearn()
    model = cluster.MiniBatchKMeans(6, random_state=0).fit(make_blobs().astype(dtype))
    centers, steps = model.cluster_centers_.copy(), model.n_steps_
    model.partial_fit(make_blobs()[:20].astype(dtype))
    assert model.n_steps_ == steps + 1
    assert 0 < abs(model.cluster_centers_ - centers).max() < 0.1


def test_patched_labels_are_exact_under_a_large_offset():
    patch_sklearn()
    model = cluster.KMeans(7, random_state=0).fit(X + 1e9)
    assert_array_equal(
        model.predict(X + 1e9), compute_squared_distances(X + 1e9, model.cluster_centers_).argmin(1)
    )


def test_weights_are_routed_to_a_patched_fit():
    patch_sklearn()
    weights = np.arange(600) % 3
    with sklearn.config_context(enable_metadata_routing=True):
        model = cluster.KMeans(7, random_state=0).set_fit_request(sample_weight=True)
        make_pipeline(model).fit(X, sample_weight=weights)
    assert model.inertia_ == KMeans(7, random_state=0).fit(X, sample_weight=weights).inertia_


def test_invalid_input_is_rejected_when_patched():
    patch_sklearn()
    with pytest.raises(ValueError, match="NaN"):
        cluster.KMeans(1).fit([[np.nan]])
    with pytest.raises(ValueError, match="'init' parameter"):
        cluster.KMeans(1, init="first").fit(X)
    with pytest.raises(NotFittedError):
        cluster.KMeans().predict(X)


@pytest.mark.parametrize("patched", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "fit",
    [
        lambda rows: KMeans(7, random_state=0).fit(rows),
        lambda rows: KMeans(7, random_state=0, compute_labels=False).fit(rows),
        lambda rows: MiniBatchKMeans(7, random_state=0).partial_fit(rows),
        lambda rows: BisectingKMeans(7, random_state=0, refine=True).fit(rows),
        lambda rows: BalancedKMeans(7, size_max=600, random_state=0).fit(rows),
        lambda rows: KMeans.from_centers(rows[:7]),
    ],
)
def test_to_sklearn_preserves_labels_and_exports_to_onnx(fit, dtype, patched):
    rows = X.astype(dtype)
    nucleate_model = fit(rows)
    if patched:
        patch_sklearn()
    sklearn_model = nucleate_model.to_sklearn()
    assert type(sklearn_model) is cluster.KMeans
    assert_array_equal(sklearn_model.predict(rows), nucleate_model.predict(rows))
    assert_array_equal(predict_with_onnx(sklearn_model, rows), nucleate_model.predict(rows))


@pytest.mark.slow
def test_to_sklearn_pickles_without_nucleate():
    frame = pd.DataFrame(X, columns=list("abcde"))
    nucleate_model = KMeans(7, init=lambda rows, k, random_state: rows[:k], callback=lambda _: False).fit(
        frame
    )
    patch_sklearn()
    sklearn_model = nucleate_model.to_sklearn()
    assert predict_without_nucleate(sklearn_model, frame) == nucleate_model.labels_.tolist()
    assert (sklearn_model.inertia_, sklearn_model.n_clusters, list(sklearn_model.feature_names_in_)) == (
        nucleate_model.inertia_,
        7,
        [*"abcde"],
    )
    assert not np.shares_memory(sklearn_model.cluster_centers_, nucleate_model.cluster_centers_)


def test_to_sklearn_omits_lazy_labels():
    assert not hasattr(KMeans(3).fit(da.from_array(X, chunks=200)).to_sklearn(), "labels_")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (KMeans(7, metric="cosine"), "metric='cosine'"),
        (BalancedKMeans(7), "size limits"),
        (BisectingKMeans(7), "refine=True"),
    ],
)
def test_to_sklearn_rejects_models_that_do_not_predict_the_nearest_center(model, cause):
    with pytest.raises(NotFittedError):
        model.to_sklearn()
    with pytest.raises(ValueError, match=cause):
        model.fit(X).to_sklearn()


def test_cosine_model_exports_with_a_normalizer():
    rows = X.astype("f4")
    nucleate_model = KMeans(7, metric="cosine", random_state=0).fit(rows)
    pipeline = make_pipeline(Normalizer(), KMeans.from_centers(nucleate_model.cluster_centers_).to_sklearn())
    assert_array_equal(pipeline.predict(rows), nucleate_model.labels_)
    assert_array_equal(predict_with_onnx(pipeline, rows), nucleate_model.labels_)


def generate_coordinates(offset_scale, dtype):
    """Returns rows without gaps between clusters, at `offset_scale` times the coordinates of New York."""
    noise = np.random.default_rng(0).normal(0, 0.02, (2000, 2))
    return (noise + offset_scale * np.array([40.7, -74])).astype(dtype)


@pytest.mark.parametrize(("offset_scale", "dtype"), [(1, "f4"), (1e5, "f8")])
def test_to_sklearn_rejects_centers_far_from_the_origin_until_centered(offset_scale, dtype):
    rows = generate_coordinates(offset_scale, dtype)
    model = KMeans(8, effort="plain", random_state=0)
    with pytest.raises(ValueError, match="Center the data"):
        model.fit(rows).to_sklearn()
    pipeline = make_pipeline(StandardScaler(with_std=False), model).fit(rows)
    exported = make_pipeline(pipeline[0], model.to_sklearn())
    assert np.mean(exported.predict(rows) != model.labels_) < 0.001


@pytest.mark.parametrize("offset_scale", [0, 0.01, 0.03, 0.06])
def test_to_sklearn_changes_under_one_percent_of_labels_when_it_succeeds(offset_scale):
    rows = generate_coordinates(offset_scale, "f4")
    model = KMeans(8, effort="plain", random_state=0).fit(rows)
    assert np.mean(model.to_sklearn().predict(rows) != model.labels_) < 0.01


@pytest.mark.parametrize(
    "centers", [[[5.0]], [[0.0], [0.0], [3.0]], [[0.0], [1e-200]], [[0.0], [1.0], [1e150]]]
)
def test_to_sklearn_accepts_single_duplicate_and_extreme_centers(centers):
    assert_array_equal(KMeans.from_centers(centers).to_sklearn().cluster_centers_, centers)
