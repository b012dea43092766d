"""The timed tasks.

Each `prepare_*` function takes `(X, k, **options)`, does the untimed setup and returns `run_task(seed)`. The
result of `run_task` is read by scikit-learn's attribute names; `reference_inertia` holds the float64 error of
a result that is not one clustering, and `value` any other result. Libraries are imported lazily, so that each
process loads only the library that it measures.
"""

from importlib import import_module
from types import SimpleNamespace as Result

import numpy as np

from ..harness import reference

MODULES = {
    "nucleate": "nucleate",
    "sklearn": "sklearn.cluster",
    "intelex": "sklearnex.cluster",
    "fastkmeanspp": "fastkmeanspp",
    "bkmeans": "bkmeans",
    "k-means-constrained": "k_means_constrained",
}
LLOYD_ITERATIONS = 20


def _import_attribute(library, name):
    return getattr(import_module(MODULES[library]), name)


def prepare_fit(X, k, library="nucleate", estimator="KMeans", **params):
    Estimator = _import_attribute(library, estimator)
    return lambda seed: Estimator(n_clusters=k, random_state=seed, **params).fit(X)


def make_lloyd_params(X, k):
    return {"init": reference.sample_rows(X, k), "n_init": 1, "max_iter": LLOYD_ITERATIONS, "tol": 0}


def prepare_lloyd(X, k, library="nucleate", **params):
    return prepare_fit(X, k, library, **make_lloyd_params(X, k), **params)


def prepare_size_limited_fit(X, k, library, tolerance_percent, **params):
    """Limits cluster sizes to within `tolerance_percent` of the mean, rounded outward to integers."""
    size_min = len(X) * (100 - tolerance_percent) // (100 * k)
    size_max = -(-len(X) * (100 + tolerance_percent) // (100 * k))
    estimator = "BalancedKMeans" if library == "nucleate" else "KMeansConstrained"
    return prepare_fit(X, k, library, estimator, size_min=size_min, size_max=size_max, **params)


def prepare_seeding(X, k, library):
    kmeans_plusplus = _import_attribute(library, "kmeans_plusplus")
    return lambda seed: Result(cluster_centers_=kmeans_plusplus(X, k, random_state=seed)[0])


def _make_predictor(centers, library):
    """Returns the predict function of `library` for exactly `centers`."""
    if library == "faiss":
        import faiss

        index = faiss.IndexFlatL2(centers.shape[1])
        index.add(centers)
        return lambda X: index.search(X, 1)[1].ravel()
    KMeans = _import_attribute(library, "KMeans")
    if library == "nucleate":
        return KMeans.from_centers(centers).predict
    # The other libraries predict only after a fit.
    if library == "fastkmeanspp":  # accepts no initial centers, and fails on too few distinct rows
        rows = np.random.default_rng(0).standard_normal((2 * len(centers), centers.shape[1]), centers.dtype)
        model = KMeans(len(centers), n_iter=1, n_local_trials=1).fit(rows)
        model.cluster_centers_ = centers
        return model.predict
    # `centers` is a fixed point of Lloyd on two copies of itself.
    return KMeans(len(centers), init=centers, n_init=1, max_iter=1).fit(np.vstack([centers, centers])).predict


def prepare_predict(X, k, library, one_row=False):
    centers = reference.train_centers(X, k)
    predict = _make_predictor(centers, library)
    if one_row:
        row = X[:1]
        return lambda _: Result(value=predict(row)[0])
    return lambda _: Result(cluster_centers_=centers, labels_=predict(X))


def prepare_faiss_lloyd(X, k):
    import faiss

    initial_centers = reference.sample_rows(X, k).astype(np.float32)

    def run_task(_):
        # Train on all rows: by default, faiss samples 256 rows per center.
        sampling_params = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
        model = faiss.Kmeans(X.shape[1], k, niter=LLOYD_ITERATIONS, **sampling_params)
        rows = np.ascontiguousarray(X, np.float32)  # convert once for train and assign
        model.train(rows, init_centroids=initial_centers)
        return Result(cluster_centers_=model.centroids, labels_=model.assign(rows)[1])

    return run_task


def prepare_ckmeans(X, k):
    from ckmeans import ckmeans

    values = X.ravel()
    return lambda _: Result(cluster_centers_=[[group.mean()] for group in ckmeans(values, k)])


def prepare_silhouette(X, k, library):
    silhouette_score = import_module(f"{library}.metrics").silhouette_score
    labels = reference.assign_labels(X, reference.train_centers(X, k))
    return lambda _: Result(value=silhouette_score(X, labels))


def prepare_choose_k(X, k, library):
    k_values = range(2, 2 * k + 1)
    if library == "nucleate":
        choose_k = _import_attribute(library, "choose_k")
        return lambda seed: Result(value=choose_k(X, k_values, random_state=seed).best_k)
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    def compute_score(k, seed):
        return silhouette_score(X, KMeans(k, random_state=seed).fit_predict(X))

    return lambda seed: Result(value=max(k_values, key=lambda k: compute_score(k, seed)))


def quantize_to_bytes(X, dtype, order="C", shift=0):
    """Rescales `X` to integers in [0, 255], which every tested dtype represents exactly, and adds `shift`."""
    levels = X - X.min()
    levels *= 255 / levels.max()
    return (np.rint(levels) + shift).astype(dtype, order=order)
