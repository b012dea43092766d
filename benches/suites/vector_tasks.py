"""The timed tasks of vector indexes. See `tasks` for their signature."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace as Result

import numpy as np

from ..harness import reference

FAISS_ROWS_PER_CENTER = 256  # faiss's sample size for training a product quantizer
CHECKED_ROWS = 2000
PROBLEM_ROWS = 200
QUERY_COUNT = 16
CONCURRENT_SEARCH_COUNT = 8000


class LazyResult:
    """A result whose attributes are computed on first access, outside the timed region."""

    def __init__(self, **factories):
        self._factories = {name: cache(factory) for name, factory in factories.items()}

    def __getattr__(self, name):
        if name not in self._factories:
            raise AttributeError(name)
        return self._factories[name]()


def prepare_faiss_emeans(X, k, epochs=5, is_balanced=False):
    from faiss.contrib.e_means import NumpyEmeans, NumpyEmeansBalanced

    def run_task(seed):
        model = (NumpyEmeansBalanced if is_balanced else NumpyEmeans)(
            X.shape[1], k, nepochs=epochs, seed=seed
        )
        centers, _ = model.train(X)  # the returned labels precede the last center update
        return Result(cluster_centers_=centers, labels_=model.assign(X)[1])

    return run_task


def prepare_superkmeans(X, k, hierarchical):
    from superkmeans import SuperKMeans

    def run_task(seed):
        # Train on all rows: by default, superkmeans samples 30%.
        sampling_params = {"sampling_fraction": 1.0, "max_points_per_cluster": len(X)}
        model = SuperKMeans(k, X.shape[1], hierarchical=hierarchical, seed=seed, **sampling_params)
        centers = model.train(X)
        return Result(cluster_centers_=centers, labels_=model.assign_training_points(X, centers))

    return run_task


def prepare_unlabeled_training(X, k):
    """Returns no centers from the task, because their float64 labels would take minutes at large k."""
    import nucleate

    def run_task(seed):
        nucleate.KMeans(k, effort="fast", compute_labels=False, random_state=seed).fit(X)

    return run_task


def prepare_list_training(X, k, prepare_training):
    """`value` is the mean number of rows that a query scans in the trained lists."""
    train = prepare_training(X, k)

    def run_task(seed):
        model = train(seed)
        return LazyResult(
            value=lambda: reference.compute_rows_scanned(X, model.cluster_centers_, model.labels_)
        )

    return run_task


def _compute_distortion(X, codebooks, codes=None):
    subspaces = np.split(X, len(codebooks), axis=1)
    labels = [None] * len(codebooks) if codes is None else codes.T
    return sum(map(reference.compute_inertia, subspaces, codebooks, labels, strict=True))


def _make_faiss_quantizer(X, n_subspaces, codebook_size):
    import faiss

    quantizer = faiss.ProductQuantizer(X.shape[1], n_subspaces, codebook_size.bit_length() - 1)
    quantizer.cp.min_points_per_centroid = 1  # suppresses one warm-up warning per subspace
    return quantizer


def prepare_quantizer_training(X, _, library, n_subspaces, codebook_size):
    """Trains on the same number of rows as faiss samples."""

    def train_nucleate(seed):
        import nucleate

        n_rows = FAISS_ROWS_PER_CENTER * codebook_size
        return (
            nucleate.ProductQuantizer(n_subspaces, codebook_size, max_samples=n_rows, random_state=seed)
            .fit(X)
            .codebooks_
        )

    def train_faiss(_):
        import faiss

        quantizer = _make_faiss_quantizer(X, n_subspaces, codebook_size)
        quantizer.train(X)
        return faiss.vector_to_array(quantizer.centroids).reshape(n_subspaces, codebook_size, -1)

    def run_task(seed):
        codebooks = (train_faiss if library == "faiss" else train_nucleate)(seed)
        return LazyResult(reference_inertia=lambda: _compute_distortion(X, codebooks))

    return run_task


def _make_encoder(X, codebooks, library):
    """Returns the `(encode, unpack)` functions of `library` for exactly `codebooks`."""
    n_subspaces, codebook_size, _ = codebooks.shape
    if library == "faiss":
        import faiss

        quantizer = _make_faiss_quantizer(X, n_subspaces, codebook_size)
        faiss.copy_array_to_vector(codebooks.ravel(), quantizer.centroids)
        return quantizer.compute_codes, lambda codes: faiss.unpack_bitstrings(
            codes, n_subspaces, quantizer.nbits
        )
    import nucleate

    quantizer = nucleate.ProductQuantizer(n_subspaces, codebook_size).fit(X[:codebook_size])
    quantizer.codebooks_ = codebooks
    return quantizer.transform, np.asarray


def prepare_quantizer_encoding(X, _, library, n_subspaces, codebook_size, n_rows=None):
    """Encodes the first `n_rows` rows, with the same codebooks in every library."""
    codebooks = np.stack(
        [reference.train_centers(subspace, codebook_size) for subspace in np.split(X, n_subspaces, axis=1)]
    )
    encode, unpack = _make_encoder(X, codebooks, library)
    X = X[:n_rows]

    def run_task(_):
        codes = encode(X)
        return LazyResult(reference_inertia=lambda: _compute_distortion(X, codebooks, unpack(codes)))

    return run_task


def _split_into_problems(X):
    return X[: len(X) // PROBLEM_ROWS * PROBLEM_ROWS].reshape(-1, PROBLEM_ROWS, X.shape[1])


def _score_lazily(problems, centers, labels):
    return LazyResult(
        reference_inertia=lambda: sum(map(reference.compute_inertia, problems, centers, labels, strict=True))
    )


def prepare_batch(X, k, **params):
    import nucleate

    def run_task(seed):
        centers, labels, _ = nucleate.k_means_batch(problems, k, random_state=seed, **params)
        return _score_lazily(problems, centers, labels)

    problems = _split_into_problems(X)
    return run_task


def prepare_faiss_loop(X, k):
    import faiss

    def fit_problem(problem, seed):
        model = faiss.Kmeans(X.shape[1], k, seed=seed, min_points_per_centroid=1)
        model.train(problem)
        return model.centroids, model.assign(problem)[1]

    def run_task(seed):
        return _score_lazily(
            problems, *zip(*(fit_problem(problem, seed) for problem in problems), strict=True)
        )

    problems = _split_into_problems(X)
    return run_task


def prepare_top_k(X, k, library, n_nearest):
    """`value` is the fraction of the first `CHECKED_ROWS` rows whose ranking matches float64."""
    centers = reference.train_centers(X, k)

    def search_top_k():
        if library == "faiss":
            import faiss

            return faiss.knn(X, centers, n_nearest)[1]
        import nucleate

        return nucleate.assign(X, centers, n_nearest=n_nearest)[0]

    def run_task(_):
        nearest_indices = search_top_k()[:CHECKED_ROWS]
        return LazyResult(
            value=lambda: (
                (nearest_indices == reference.find_nearest_centers(X[:CHECKED_ROWS], centers, n_nearest))
                .all(1)
                .mean()
            )
        )

    return run_task


def prepare_probe(X, k, n_probe):
    """`value` is the fraction of exact labels among every tenth row. The time includes grouping centers."""
    import nucleate

    model = nucleate.KMeans(k, effort="fast", max_iter=2, compute_labels=False, random_state=0)
    centers = model.fit(X).cluster_centers_

    def run_task(_):
        labels = nucleate.assign(X, centers, n_probe=n_probe)[0]
        return LazyResult(value=lambda: np.mean(labels[::10] == nucleate.assign(X[::10], centers)[0]))

    return run_task


def _make_center_index(centers, library, metric):
    """For cosine, faiss gets unit rows and does not normalize them."""
    if library == "faiss":
        import faiss

        index = (faiss.IndexFlatL2 if metric == "euclidean" else faiss.IndexFlatIP)(centers.shape[1])
        index.add(centers)
        return index
    import nucleate

    return nucleate.CenterIndex(centers, metric=metric, n_threads=1)


def _split_queries(X, row_count):
    return np.split(X[-QUERY_COUNT * row_count :], QUERY_COUNT)


def prepare_index_search(X, k, library, metric, row_count, n_nearest):
    """Makes `QUERY_COUNT` searches of `row_count` rows each. The centers are the first `k` rows."""
    index = _make_center_index(X[:k], library, metric)
    queries = _split_queries(X, row_count)
    index.search(queries[0], n_nearest)
    return lambda _: [index.search(query, n_nearest) for query in queries]


def prepare_concurrent_search(X, k, row_count, thread_count):
    """Divides `CONCURRENT_SEARCH_COUNT` searches among `thread_count` threads that share one index."""
    index = _make_center_index(X[:k], "nucleate", "euclidean")
    queries = _split_queries(X, row_count)

    def run_searches(_):
        for query in queries * (CONCURRENT_SEARCH_COUNT // QUERY_COUNT // thread_count):
            index.search(query)

    def run_task(_):
        with ThreadPoolExecutor(thread_count) as pool:
            return list(pool.map(run_searches, range(thread_count)))

    return run_task
