"""Tests the clustering metrics, `choose_k` and `Choice`."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import datasets
from sklearn import metrics as reference
from sklearn.pipeline import make_pipeline

from nucleate import Choice, KMeans, TableEncoder, choose_k, metrics
from oracle import assert_consistent_model, make_blobs, make_column, parametrize_dense_and_sparse

CRITERIA = ["silhouette", "calinski_harabasz", "davies_bouldin", "elbow", "bic", "xmeans", "gap"]


def choose_with_warnings(X, k_values, **options):
    """Returns the choice, and the concatenated messages of its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        choice = choose_k(X, k_values, **options)
    return choice, " ".join(str(warning.message) for warning in caught)


def standardize(X):
    return (X - X.mean(0)) / X.std(0)


def make_labeled_rows(n, d, k):
    X, labels = make_blobs(n, d), np.random.default_rng(1).integers(k, size=n)
    labels[0] = k
    X[5] = 0
    return X + labels[:, None] * (X != 0), labels


@parametrize_dense_and_sparse
@pytest.mark.parametrize("shape", [(30, 1, 2), (2500, 7, 3), (700, 130, 300)])
def test_metrics_equal_scikit_learns(form, shape):
    X, labels = make_labeled_rows(*shape)
    for name in metrics.__all__:
        assert_allclose(
            getattr(metrics, name)(form(X), labels), getattr(reference, name)(X, labels), atol=1e-7
        )


@parametrize_dense_and_sparse
def test_cosine_silhouettes_equal_scikit_learns(form):
    X, labels = make_labeled_rows(400, 6, 4)
    expected = reference.silhouette_samples(X, labels, metric="cosine")
    assert_allclose(metrics.silhouette_samples(form(X), labels, metric="cosine"), expected, atol=1e-9)


@pytest.mark.parametrize("name", metrics.__all__)
def test_metrics_are_invariant_to_offset_scale_and_label_values(name):
    (X, labels), score = make_labeled_rows(300, 3, 4), getattr(metrics, name)
    expected = score(X, labels)
    for data, names in [(X + 1e8, labels - 2), (X * 1e-200, labels * 10**6), (X, labels.astype(str))]:
        assert_allclose(score(data, names), expected, atol=1e-6)
    for invalid, cause in [(labels * 0, "Number of labels is 1"), (labels[1:], "300 rows")]:
        with pytest.raises(ValueError, match=cause):
            score(X, invalid)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(("k", "d"), [(3, 2), (11, 6)])
def test_each_criterion_finds_well_separated_clusters(criterion, k, d):
    X = make_blobs(1500, d, k, spread=25, seed=2)
    choice, messages = choose_with_warnings(X, range(1, 25), criterion=criterion)
    assert choice.has_clusters and not messages
    assert choice.best_k == choice.model.n_clusters == k
    assert_consistent_model(choice.model, X)
    assert choice.inertia[k] == choice.model.inertia_


def test_inertia_is_monotone_in_k():
    choice, _ = choose_with_warnings(
        make_blobs(800, spread=0.3), [40, 2, 3, 3, *range(9, 30)], criterion="elbow"
    )
    assert list(choice.scores) == [2, 3, *range(9, 30), 40]
    assert (np.diff(list(choice.scores.values())) < 0).all()


@pytest.mark.parametrize("criterion", CRITERIA[:3])
def test_scores_are_those_of_the_model(criterion):
    choice = choose_k(make_blobs(), range(2, 9), criterion=criterion)
    expected = getattr(reference, f"{criterion}_score")(make_blobs(), choice.model.labels_)
    assert choice.scores[choice.best_k] == pytest.approx(expected)


def test_bic_is_the_penalized_likelihood():
    X, k = make_blobs(), 6
    choice = choose_k(X, [k], criterion="bic")
    model = choice.model
    deviation = np.sqrt(model.inertia_ / (5 * (600 - k)))
    likelihood = stats.norm.logpdf(X, model.cluster_centers_[model.labels_], deviation).sum()
    likelihood += np.log(model.cluster_sizes_[model.labels_] / 600).sum()
    assert choice.scores[k] == pytest.approx(likelihood - k * 6 / 2 * np.log(600))


def test_silhouette_sample_is_reported_and_seeded():
    X = pd.DataFrame(make_blobs(3000), columns=list("abcde"))
    first, second = (choose_k(X, range(2, 9), sample_size=200) for _ in range(2))
    assert (first.sample_size, first.scores) == (200, second.scores)
    assert first.scores != choose_k(X, range(2, 9)).scores
    assert_array_equal(first.model.feature_names_in_, X.columns)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_no_more_clusters_are_chosen_than_there_are_distinct_rows(criterion):
    assert choose_k(make_column([0, 5, 20] * 9), range(2, 8), criterion=criterion).best_k == 3


@pytest.mark.parametrize(
    ("k_values", "cause"),
    [([], "at least one"), ([1], "not defined"), ([0, 2], "at least 1"), ([601], "at most 600")],
)
def test_invalid_k_values_are_rejected(k_values, cause):
    with pytest.raises(ValueError, match=cause):
        choose_k(make_blobs(), k_values)


@pytest.mark.parametrize("d", [2, 3, 10, 100])
@pytest.mark.parametrize("n", [40, 1200])
def test_structureless_data_has_no_clusters(n, d):
    rng = np.random.default_rng(n + d)
    sets = [draw(size=(n, d)) for draw in (rng.uniform, rng.normal) for _ in range(5)]
    sets += [X @ rng.normal(size=(d, d)) for X in sets]
    verdicts = [choose_with_warnings(X, range(2, 9), criterion="elbow")[0].has_clusters for X in sets]
    assert sum(verdicts) <= 1


@parametrize_dense_and_sparse
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("d", [2, 3, 60])
def test_clusters_are_distinguished_from_noise_in_every_format(form, metric, d):
    rng = np.random.default_rng(d)
    noise = rng.normal(size=(500, d))
    X = noise + 9 * np.r_[np.eye(2, d), -np.eye(1, d)][rng.integers(3, size=500)]
    best_k_values = [
        choose_with_warnings(form(data), range(1, 7), metric=metric)[0].best_k for data in (noise, X)
    ]
    assert best_k_values == [1, 3]


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine])
def test_real_tables_have_clusters(load):
    X = standardize(load().data)
    assert all(choose_k(X, range(1, 9), random_state=seed).has_clusters for seed in range(5))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_no_clusters_warns_and_selects_one_if_in_range(criterion):
    X = np.random.default_rng(0).random((400, 3))
    with pytest.warns(UserWarning, match="No clusters were found.*k = 1 was chosen") as caught:
        choice = choose_k(X, range(1, 8), criterion=criterion)
    assert (choice.best_k, choice.has_clusters, caught[0].filename) == (1, False, __file__)
    assert_consistent_model(choice.model, X)
    choice, messages = choose_with_warnings(X, range(2, 8), criterion=criterion)
    assert f"the {choice.best_k} groups chosen may be arbitrary" in messages


def test_equal_rows_are_one_cluster():
    assert choose_with_warnings(np.full((20, 3), 0.1), range(1, 5))[0].best_k == 1


def test_best_k_at_upper_limit_warns():
    X = make_blobs(600, 8, 6, spread=25)
    assert "5, is the largest that was tried" in choose_with_warnings(X, range(2, 6))[1]
    assert not choose_with_warnings(X, range(2, 8))[1]
    assert not choose_with_warnings(X, [6])[1]


@pytest.mark.parametrize("criterion", ["silhouette", "gap"])
def test_sample_covers_three_outliers_and_warning_counts_them(criterion):
    X = np.random.default_rng(0).normal(size=(100_003, 2))
    X[:3] += 1000
    choice, messages = choose_with_warnings(X, range(1, 6), criterion=criterion, sample_size=1000)
    assert choice.best_k == 2
    assert "one cluster has only 3 rows, compared with 100000" in messages


def test_a_small_cluster_is_near_empty_by_its_weight():
    X = np.r_[make_blobs(300, 2, 1), [[500, 0]], [[0, 500], [0, 501]]]
    assert "2 clusters have only 1 and 2 rows, compared with 300" in choose_with_warnings(X, [3])[1]
    assert not choose_with_warnings(X, [3], sample_weight=[1] * 300 + [50] * 3)[1]


def test_sampled_silhouette_approximates_exact_one():
    X, weights = make_blobs(3000), np.random.default_rng(0).exponential(size=3000)
    exact, sampled = (choose_k(X, range(2, 9), sample_weight=weights, sample_size=n) for n in (3000, 500))
    assert sampled.scores == pytest.approx(exact.scores, abs=0.02)


@parametrize_dense_and_sparse
@pytest.mark.parametrize("criterion", CRITERIA[:-1])
def test_integer_weights_equal_repeated_rows(form, criterion):
    X, weights = make_blobs(300, 4, 4, spread=25), np.random.default_rng(0).integers(4, size=300)
    weighted = choose_k(form(X), range(2, 8), sample_weight=weights, criterion=criterion)
    repeated = choose_k(X.repeat(weights, 0), range(2, 8), criterion=criterion)
    assert weighted.best_k == repeated.best_k == 4
    assert weighted.scores[4] == pytest.approx(repeated.scores[4])


def test_weights_decide_whether_there_are_clusters():
    rng = np.random.default_rng(0)
    X = rng.random((3000, 2))
    peaks = np.exp(-200 * (np.abs(X - 0.5) - 0.3) ** 2).prod(1)
    assert choose_k(X, range(1, 8), sample_weight=peaks).best_k == 4
    assert choose_with_warnings(X, range(1, 8), sample_weight=rng.exponential(size=3000))[0].best_k == 1


@pytest.mark.parametrize("scale", [1, 1e-200])
def test_elbow_is_independent_of_k_range(scale):
    X = standardize(datasets.load_wine().data) * scale
    ranges = [range(first, last) for first in (1, 2) for last in (7, 11, 31, 100)]
    assert {choose_k(X, k_values, criterion="elbow").best_k for k_values in ranges} == {3}


@parametrize_dense_and_sparse
@pytest.mark.parametrize("criterion", ["bic", "xmeans"])
def test_constant_and_duplicate_columns_do_not_change_bic(form, criterion):
    X = make_blobs(600, 2, 3, spread=25, seed=2)
    X = np.round(X - X[0], 1)
    plain = choose_k(X, range(1, 41), criterion=criterion)
    for extra in [np.full((600, 1), 0.1), np.zeros((600, 9)), X[:, [0] * 5], np.c_[X, X, np.ones(600)]]:
        choice = choose_k(form(np.c_[X, extra]), range(1, 41), criterion=criterion)
        assert choice.best_k == 3
        assert choice.scores[3] == pytest.approx(plain.scores[3])


@parametrize_dense_and_sparse
@pytest.mark.parametrize("d", [1, 5])
def test_true_clusters_are_stable(form, d):
    X = make_blobs(600, d, 1) + 30 * (np.arange(600) % 3)[:, None]
    assert choose_k(form(X), range(2, 7)).stability == pytest.approx(1)


def test_arbitrary_partition_is_unstable():
    assert 0 < choose_with_warnings(make_blobs(600, 10, 1), [4])[0].stability < 0.4


def test_stability_ignores_zero_weight_rows():
    noise = 100 * np.random.default_rng(0).normal(size=(600, 5))
    X, weights = np.r_[make_blobs(300, 5, 3, spread=25), noise], [1] * 300 + [0] * 600
    assert choose_k(X, [3], sample_weight=weights).stability == pytest.approx(1)


@pytest.mark.parametrize("criterion", ["silhouette", "xmeans", "gap"])
def test_choice_is_independent_of_thread_count(criterion):
    X = sparse.csr_array(make_blobs(3000, 20, spread=0.7))
    one, many = (choose_k(X, range(2, 10), criterion=criterion, n_threads=n) for n in (1, 3))
    assert (one.scores, one.stability) == (many.scores, many.stability)


def test_pickle_stores_stability_instead_of_data():
    X = make_blobs(600, 200)
    stored = pickle.dumps(choose_k(X, range(2, 9)))
    assert len(stored) < X.nbytes / 10
    choice = pickle.loads(stored)
    assert (choice.has_clusters, choice.stability) == (True, choose_k(X, range(2, 9)).stability)


def test_pickle_without_has_clusters_loads(monkeypatch):
    old = ["best_k", "criterion", "sample_size", "model", "scores", "inertia"]
    monkeypatch.setattr(Choice, "__getstate__", lambda self: {name: vars(self)[name] for name in old})
    choice = pickle.loads(pickle.dumps(choose_k(make_blobs(), [6])))
    assert "best_k=6" in repr(choice)
    assert choice.has_clusters is None and np.isnan(choice.stability)
    assert "<- chosen" in str(choice)
    assert choice.to_pandas(stability=True)[["smallest_cluster", "stability"]].isna().all(axis=None)


def make_customers(row_count=300):
    """Returns a table of three groups, with an identifier, categories and missing values, and the groups."""
    rng = np.random.default_rng(0)
    groups = np.arange(row_count) % 3
    table = pd.DataFrame(
        {
            "customer_id": np.arange(row_count),
            "plan": np.array(["free", "basic", "pro"])[groups],
            "visits": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(10 * groups, 1)),
            "fee": rng.normal(2000, 500, row_count),
        }
    )
    return table, groups


@pytest.mark.parametrize("weights", [None, np.arange(300) % 4])
def test_encoder_is_cloned_and_fitted_on_the_table(weights):
    table, groups = make_customers()
    encoder = TableEncoder(scaling="standard")
    choice = choose_k(table, range(2, 8), encoder=encoder, sample_weight=weights)
    assert (choice.best_k, choice.has_clusters) == (3, True)
    assert reference.adjusted_rand_score(groups, choice.model.labels_) == 1
    assert not hasattr(encoder, "column_roles_")
    assert_array_equal(choice.encoder.transform(table), encoder.fit_transform(table, sample_weight=weights))
    restored = pickle.loads(pickle.dumps(choice))
    assert_array_equal(make_pipeline(restored.encoder, restored.model).predict(table), choice.model.labels_)


def test_encoder_of_another_type_is_rejected():
    with pytest.raises(TypeError, match="encoder must be a TableEncoder instance or None, not True"):
        choose_k(make_blobs(), [2], encoder=True)


def test_table_gets_smallest_k_that_is_nearly_as_good():
    groups = np.arange(240) % 3
    table = pd.DataFrame({name: np.array(list("abc"))[groups] for name in ("x", "y")})
    table["z"] = np.random.default_rng(0).normal(size=240)
    choice = choose_k(table, [3, 9], encoder=TableEncoder(column_weights={"z": 2}))
    assert choice.scores[3] < choice.scores[9] < 1.08 ** np.log2(3) * choice.scores[3]
    assert choice.best_k == 3
    assert "nearly as good as k = 9" in choice.reason


def test_table_avoids_k_with_near_empty_cluster():
    X = np.r_[make_blobs(600, 2, 1) + 40 * (np.arange(600) % 2)[:, None], [[300, -300], [301, -300]]]
    assert choose_with_warnings(X, range(2, 5))[0].best_k == 3
    choice = choose_k(X, range(2, 5), encoder=TableEncoder(scaling="none"))
    assert (choice.best_k, choice.smallest_cluster[3]) == (2, 2)
    assert "nearly empty cluster" in choice.reason


def test_table_without_clusters_gets_few_segments():
    flags = np.random.default_rng(0).random((400, 5)) < 0.5
    choice, _ = choose_with_warnings(pd.DataFrame(flags), range(2, 21), encoder=TableEncoder())
    assert not choice.has_clusters
    assert choice.best_k <= 4 < max(choice.scores, key=choice.scores.get)
    assert "segments of a continuum" in str(choice)


def test_frame_and_printed_form_have_one_row_for_each_k():
    X = make_blobs(300, 4, 3, spread=25)
    choice = choose_k(X, range(2, 6))
    assert choice.stability == 1
    assert list(choice.to_pandas()) == ["score", "inertia", "smallest_cluster"]
    frame = choice.to_pandas(stability=True)
    assert frame["score"].to_dict() == choice.scores
    assert frame["inertia"].to_dict() == choice.inertia
    assert frame.loc[3, "smallest_cluster"] == KMeans(3, random_state=0).fit(X).cluster_sizes_.min()
    assert frame.loc[5, "stability"] < frame.loc[3, "stability"] == 1
    lines = choice.to_string(stability=True).splitlines()
    printed = [[float(field.replace(",", "")) for field in line.split()[:5]] for line in lines[1:5]]
    assert_allclose(printed, frame.reset_index(), rtol=0.01)
    assert [line.endswith("<- chosen") for line in lines[1:5]] == [False, True, False, False]
    assert "k = 3 has the highest silhouette." in lines
    assert pickle.loads(pickle.dumps(choice)).to_pandas(stability=True).equals(frame)
