"""Tests the plots through the artists that they add to the Axes."""

import datetime
import io
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist
from sklearn.metrics import silhouette_samples

from nucleate import BisectingKMeans, KMeans, choose_k, describe, plot

CENTERS = np.array([[0.0, 0], [10, 0], [0, 5]])
LABELS = np.arange(60) % 3
X = CENTERS[LABELS] + np.random.default_rng(0).normal(size=(60, 2))


@pytest.fixture
def ax():
    return Figure().add_subplot()


def get_positions(ax):
    return [np.asarray(collection.get_offsets()) for collection in ax.collections]


def get_texts(labels):
    return [label.get_text() for label in labels]


def test_scores_are_drawn_in_order_with_the_best_marked(ax):
    result = SimpleNamespace(best_k=3, scores={4: 0.5, 2: 0.6, 3: 0.2}, criterion="davies_bouldin")
    assert plot.scores(result, ax) is ax
    curve, best = ax.lines
    assert curve.get_xydata().tolist() == [[2, 0.6], [3, 0.2], [4, 0.5]]
    assert list(best.get_xdata()) == [3, 3]
    assert "lower is better" in ax.get_ylabel()


def test_two_columns_are_drawn_without_projection(ax):
    assert plot.clusters(X, LABELS, CENTERS, ax) is ax
    points, centers = get_positions(ax)
    np.testing.assert_array_equal(points, X)
    np.testing.assert_array_equal(centers, CENTERS)
    colors = ax.collections[0].get_facecolors()[:, :3]
    np.testing.assert_array_equal(colors, ax.collections[1].get_edgecolors()[LABELS, :3])
    assert len(np.unique(colors, axis=0)) == 3
    assert get_texts(ax.texts) == ["0", "1", "2"]


@pytest.mark.parametrize("container", [np.array, scipy.sparse.coo_matrix, scipy.sparse.csc_array])
def test_a_plane_in_five_dimensions_keeps_its_distances(ax, container):
    basis = np.linalg.qr(np.random.default_rng(1).normal(size=(5, 2)))[0].T
    wide = X @ basis + 100
    converted = container(wide)
    plot.clusters(converted, LABELS, CENTERS @ basis + 100, ax)
    np.testing.assert_allclose(pdist(np.vstack(get_positions(ax))), pdist(np.vstack([X, CENTERS])))
    fraction = np.linalg.eigvalsh(np.cov(X.T))[-1] / np.trace(np.cov(X.T))
    assert ax.get_xlabel() == f"principal component 1 ({fraction:.0%} of variance)"
    np.testing.assert_array_equal(scipy.sparse.coo_array(converted).toarray(), wide)


def test_identical_rows_are_drawn_at_the_origin(ax):
    plot.clusters(np.ones((4, 3)), [0] * 4, np.ones((1, 3)), ax)
    np.testing.assert_array_equal(np.vstack(get_positions(ax)), np.zeros((5, 2)))


def test_one_column_gives_a_strip_for_each_cluster(ax):
    plot.clusters(X[:, :1], LABELS, CENTERS[:, :1], ax)
    points, _ = get_positions(ax)
    np.testing.assert_array_equal(points[:, 0], X[:, 0])
    np.testing.assert_array_equal(points[:, 1].round(), LABELS)


def test_a_large_input_is_sampled_without_losing_a_cluster(ax):
    labels = np.r_[np.zeros(200_000, dtype=int), 1, 2]
    plot.clusters(CENTERS[labels], labels, CENTERS, ax)
    points, _ = get_positions(ax)
    assert len(np.unique(points, axis=0)) == 3
    assert ax.get_title("right") == f"sample of {len(points):,} of 200,002 rows"
    assert len(points) <= 20_002


def test_names_from_a_data_frame_are_not_formulas(ax):
    frame = pytest.importorskip("pandas").DataFrame(X, columns=[r"$\oops$", "y"])
    plot.clusters(frame, LABELS, CENTERS, ax).figure.savefig(io.BytesIO())
    assert (ax.get_xlabel(), ax.get_ylabel()) == (r"$\oops$", "y")


@pytest.mark.parametrize(
    ("labels", "centers", "message"),
    [(LABELS[1:], CENTERS, "one for each row"), (LABELS - 1, CENTERS, "0 to 2"), (LABELS, [[1]], "centers")],
)
def test_mismatched_arguments_are_rejected(ax, labels, centers, message):
    with pytest.raises(ValueError, match=message):
        plot.clusters(X, labels, centers, ax)


def test_silhouettes_are_sorted_within_named_clusters(ax):
    names = np.array([r"$\a$", "b", "c"])
    plot.silhouettes(X, names[LABELS], ax).figure.savefig(io.BytesIO())
    expected = silhouette_samples(X, LABELS)
    assert len(ax.patches) == 3
    for i, patch in enumerate(ax.patches):
        np.testing.assert_allclose(patch.get_data().values, -np.sort(-expected[i == LABELS]), atol=1e-6)
    np.testing.assert_allclose(ax.lines[0].get_xdata(), expected.mean(), atol=1e-6)
    assert get_texts(ax.get_yticklabels()) == list(names)


def test_dendrogram_joins_leaves_at_their_inertia(ax):
    linkage = np.array([[0, 2, 4.0, 2], [1, 3, 9.0, 3]])
    plot.dendrogram(SimpleNamespace(linkage=lambda: linkage, sizes=[5, 1200, 7]), ax)
    assert get_texts(ax.get_xticklabels()) == ["1 (1,200)", "0 (5)", "2 (7)"]
    assert [segment.tolist() for segment in ax.collections[0].get_segments()] == [
        [[1, 0], [1, 4], [2, 4], [2, 0]],
        [[0, 0], [0, 9], [1.5, 9], [1.5, 4]],
    ]


@pytest.mark.parametrize("k", [1, 2000])
def test_dendrogram_of_any_depth(ax, k):
    chain = np.array([[i + 1, k + i - 1 if i else 0, i + 1, i + 2] for i in range(k - 1)], dtype=float)
    plot.dendrogram(SimpleNamespace(linkage=lambda: chain, sizes=np.ones(k, dtype=int)), ax)
    assert len(ax.collections[0].get_segments()) == k - 1
    assert 1 <= len(ax.get_xticks()) <= 40


def test_each_call_without_axes_gets_its_own_figure():
    pyplot.switch_backend("agg")
    first, second = (plot.clusters(X, LABELS, CENTERS) for _ in range(2))
    pyplot.close("all")
    assert first.figure is not second.figure


@pytest.fixture(scope="module")
def documents():
    """Counts of words from 30 topics, in documents of very different lengths."""
    rng = np.random.default_rng(0)
    topics = 0.02 + 0.2 * (rng.random((30, 600)) < 0.03)
    return scipy.sparse.csr_matrix(rng.poisson(topics[np.arange(600) % 30]) * rng.uniform(1, 500, (600, 1)))


def test_cosine_centers_are_at_the_mean_of_their_rows(ax, documents):
    model = KMeans(4, metric="cosine", tol=0, random_state=0).fit(documents)
    plot.clusters(documents, model.labels_, model.cluster_centers_, ax, metric="cosine")
    points, centers = get_positions(ax)
    np.testing.assert_allclose(
        centers, [points[model.labels_ == i].mean(axis=0) for i in range(4)], atol=1e-9
    )


def test_two_cosine_columns_are_drawn_on_the_unit_circle(ax):
    rows = np.array([[3e-200, 4e-200], [0, 7e200], [0, 0]])
    plot.clusters(rows, [0, 1, 0], [[6, 8], [0, 1]], ax, metric="cosine")
    np.testing.assert_allclose(np.vstack(get_positions(ax)), [[0.6, 0.8], [0, 1], [0, 0], [0.6, 0.8], [0, 1]])


def test_cosine_silhouettes(ax, documents):
    labels = np.arange(600) % 30
    plot.silhouettes(documents, labels, ax, metric="cosine")
    expected = silhouette_samples(documents, labels, metric="cosine")
    np.testing.assert_allclose(ax.patches[0].get_data().values, -np.sort(-expected[labels == 0]), atol=1e-6)
    assert expected.max() < ax.get_xlim()[1] < 2 * expected.max()


def test_unknown_metric_is_rejected(ax):
    with pytest.raises(ValueError, match="metric must be one of"):
        plot.clusters(X, LABELS, CENTERS, ax, metric="manhattan")
    with pytest.raises(ValueError, match="metric must be one of"):
        plot.silhouettes(X, LABELS, ax, metric="manhattan")


def test_a_dendrogram_of_text_fills_its_axes_and_names_every_leaf(documents):
    pyplot.switch_backend("agg")
    tree = BisectingKMeans(60, metric="cosine", random_state=0).fit(documents).hierarchy_
    ax = plot.dendrogram(tree, leaf_names=[rf"$\topic{i}$" for i in range(60)])
    ax.figure.savefig(io.BytesIO())
    pyplot.close("all")
    assert np.ptp(tree.linkage()[:, 2]) > 0.8 * np.ptp(ax.get_ylim())
    assert get_texts(ax.get_xticklabels()) == [rf"$\topic{i}$ ({size})" for i, size in enumerate(tree.sizes)]
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert all(left.x1 <= right.x0 for left, right in pairwise(boxes))
    with pytest.raises(ValueError, match="1 names, but the hierarchy has 60"):
        plot.dendrogram(tree, leaf_names=["one"])


def test_profiles_color_means_and_fractions_and_keep_names_as_text(ax):
    names = np.array([r"$\a$", "b", "c"])
    is_small = X[:, 1] < 0
    sizes = np.where(is_small, r"$\small$", "large")
    assert describe({r"$\oops$": X[:, 0], "size": sizes, "y": X[:, 1]}, names[LABELS]).plot(ax) is ax
    ax.figure.savefig(io.BytesIO())
    features = np.c_[X[:, 0], ~is_small, is_small, X[:, 1]]
    means = np.array([features[i == LABELS].mean(axis=0) for i in range(3)])
    np.testing.assert_allclose(ax.images[0].get_array(), ((means - features.mean(0)) / features.std(0)).T)
    values = [float(text.replace("%", "e-2")) for text in get_texts(ax.texts)]
    np.testing.assert_allclose(values, means.T.ravel(), atol=0.006)
    row_names = [text.rsplit(maxsplit=1)[0] for text in get_texts(ax.get_yticklabels())]
    assert row_names == [r"$\oops$", "size: large", r"size: $\small$", "y"]
    assert get_texts(ax.get_xticklabels()) == [f"{name} (20)" for name in names]


def test_profiles_of_only_dates_are_rejected(ax):
    with pytest.raises(ValueError, match="needs a numeric or categorical column"):
        describe({"day": [datetime.date(2024, 1, 1)] * 2}, [0, 1]).plot(ax)


def test_scores_title_states_the_reason(ax):
    assert choose_k(X, range(2, 6)).plot(ax).get_title("left") == "k = 3 has the highest silhouette."
