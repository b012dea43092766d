"""Defines the workloads, and caches them on disk for the worker processes."""

import os
import pickle
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

# A run at a reduced scale keeps at least this many rows, and this many for each center.
MIN_SCALED_ROWS = 2000
MIN_SCALED_ROWS_PER_CENTER = 2
CATEGORIES = {
    "region": ["north", "south", "east", "west"],
    "plan": ["free", "basic", "pro"],
    "channel": ["web", "store", "phone", "partner", "mail, paper"],
}


@dataclass(frozen=True)
class Workload:
    generate: Callable  # takes the path of `file_name` if that is set, else no arguments
    k: int
    file_name: str | None = None  # relative to the --data directory
    is_memory_mapped: bool = False


def generate_mixture(n, d, n_components, spread, dtype="f4", seed=0):
    """Returns unit-variance Gaussians with centers from N(0, spread^2) and Dirichlet(2) sizes."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(0, spread, (n_components, d)).astype(dtype)
    X = rng.standard_normal((n, d), dtype=dtype)
    X += centers[rng.choice(n_components, n, p=rng.dirichlet(np.full(n_components, 2.0)))]
    return X


def generate_embeddings(n, d):
    """Returns unit vectors with the slowly decaying spectrum of text embeddings."""
    X = generate_mixture(n, d, 5000, 0.7) * (np.arange(d, dtype="f4") + 10) ** -0.5
    X = X @ np.linalg.qr(np.random.default_rng(0).standard_normal((d, d)))[0].astype("f4")
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def generate_uniform(n, d):
    return np.random.default_rng(0).random((n, d), dtype="f4")


def generate_lognormal(n, d, dtype):
    return np.random.default_rng(0).lognormal(size=(n, d)).astype(dtype)


def generate_unit_vectors(n, d):
    """Returns rows without clusters, so that many centers are nearly the nearest."""
    X = np.random.default_rng(0).standard_normal((n, d), dtype="f4")
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def generate_frame(n, d, decimal_count, has_text=False):
    import pandas as pd

    frame = pd.DataFrame(generate_mixture(n, d, 8, 4.0, "f8").round(decimal_count)).add_prefix("x")
    if has_text:
        frame.insert(0, "id", frame.index.map("C{:07}".format))
        rng = np.random.default_rng(0)
        for name, values in CATEGORIES.items():
            frame[name] = rng.choice(values, n)
    return frame


def load_adult(path):
    import pandas as pd

    return pd.read_csv(path).drop(columns="income")


def load_photo(name="china.jpg"):
    from sklearn.datasets import load_sample_image

    return load_sample_image(name)


def enlarge_photo(width, height):
    """Returns the uint8 pixels of the enlarged photo, with Gaussian noise like a camera sensor's."""
    from PIL import Image

    pixels = np.asarray(Image.fromarray(load_photo()).resize((width, height), Image.BICUBIC)).reshape(-1, 3)
    noise = 2 * np.random.default_rng(0).standard_normal(pixels.shape, dtype="f4")
    return np.rint(pixels + noise).clip(0, 255).astype("u1")


def extract_patches(patch_size, n, name="china.jpg"):
    from sklearn.feature_extraction.image import extract_patches_2d

    photo = load_photo(name).astype("f4") / 255
    return extract_patches_2d(photo, (patch_size, patch_size), max_patches=n, random_state=0).reshape(n, -1)


def define_bundled_workload(name, k):
    def load_rows():
        from sklearn import datasets

        return np.ascontiguousarray(getattr(datasets, f"load_{name}")().data)

    return Workload(load_rows, k)


def define_public_workload(stem, k, dtype="f8"):
    return Workload(lambda path: np.ascontiguousarray(np.load(path)["X"], dtype), k, f"{stem}.npz")


def define_sampled_workload(stem, n, k):
    def load_sample(path):
        X = np.load(path)["X"]
        return np.ascontiguousarray(X[np.random.default_rng(0).permutation(len(X))[:n]], "f8")

    return Workload(load_sample, k, f"{stem}.npz")


MAIN = {
    "letter": define_public_workload("letter", 26),
    "pixels": Workload(lambda: load_photo().reshape(-1, 3).astype("f4") / 255, 64),
    "kdd": define_public_workload("kddcup99_10pct", 50),
    "table": Workload(lambda: generate_mixture(1_000_000, 32, 100, 1.0), 100),
    "few": Workload(lambda: generate_mixture(2_000_000, 10, 8, 1.0, "f8"), 8),
    "noise": Workload(lambda: generate_uniform(200_000, 16), 256),
    "mnist10": define_public_workload("mnist", 10, "f4"),
    "mnist256": define_public_workload("mnist", 256, "f4"),
    "tokens": define_public_workload("minilm_tokens", 512, "f4"),
    "news": Workload(sparse.load_npz, 20, "news20_tfidf.npz"),
    "long": Workload(lambda: generate_mixture(25_000, 1280, 200, 0.3, seed=1), 120),
    "wide": Workload(lambda: generate_embeddings(20_000, 1536), 100),
}

# Not to be used for tuning.
HELD_OUT = {
    "orders": Workload(lambda: generate_mixture(60_007, 23, 55, 0.9), 40),
    "readings": Workload(lambda: generate_mixture(150_011, 9, 16, 1.5, "f8"), 21),
    "amounts": Workload(lambda: generate_lognormal(50_021, 57, "f4"), 33),
    "box": Workload(lambda: generate_uniform(100_003, 5), 150),
    "abstracts": Workload(lambda: generate_embeddings(20_011, 320), 140),
    "features": Workload(lambda: generate_mixture(12_007, 1100, 90, 0.25), 64),
    "assays": Workload(lambda: generate_mixture(8009, 530, 25, 0.2, "f8"), 18),
    "petals": Workload(lambda: extract_patches(6, 40_009, "flower.jpg"), 300),
    "sift": define_public_workload("sift10k", 100, "f4"),
    "cities50k": define_sampled_workload("geonames_cities", 50_000, 200),
}

SMALL = {name: define_bundled_workload(name, 3) for name in ("iris", "wine", "breast_cancer", "digits")}

# (k, best known inertia) of data sets with ground-truth clusters.
LABELED = {
    "s1": (15, 8.9176e12),
    "s2": (15, 1.3279e13),
    "s3": (15, 1.6890e13),
    "s4": (15, 1.5704e13),
    "a1": (20, 1.2146e10),
    "a2": (35, 2.0287e10),
    "a3": (50, 2.8937e10),
    "unbalance": (8, 2.1449e11),
    "d31": (31, 3393.3),
    "birch1": (100, 9.2773e13),
    "birch2": (100, 4.5672e11),
}

# (k, best observed inertia) of real-world tables.
REAL = {
    "cloud": (50, 1.0539e6),
    "spambase": (50, 5.6919e6),
    "letter": (26, 6.108e5),
    "pendigits": (30, 2.7092e7),
    "shuttle": (20, 1.0253e8),
}
BEST_KNOWN = {name: inertia for name, (_, inertia) in (LABELED | REAL).items()}

CSV_FILES = {
    "tiny": Workload(lambda: generate_frame(60, 4, 2), 8),
    "with text": Workload(lambda: generate_frame(1_000_000, 10, 4, has_text=True), 8),
    "square": Workload(lambda: generate_frame(2000, 2000, 3), 8),
}

WORKLOADS = {
    **MAIN,
    **HELD_OUT,
    **SMALL,
    **CSV_FILES,
    **{name: define_public_workload(name, k) for name, (k, _) in (LABELED | REAL).items()},
    "patches": Workload(lambda: extract_patches(8, 200_000), 2048),
    "mnist900": define_public_workload("mnist", 900, "f4"),
    "embed16k": Workload(lambda: generate_embeddings(200_000, 64), 16_384),
    "photo": Workload(lambda: enlarge_photo(4000, 3000), 16),
    "adult": Workload(load_adult, 8, "tables/adult.csv.gz"),
    "letter4k": define_sampled_workload("letter", 4000, 26),
    "cities4k": define_sampled_workload("geonames_cities", 4000, 50),
    "line": Workload(lambda: generate_lognormal(1_000_000, 1, "f8"), 16),
    "problems": Workload(lambda: generate_mixture(5000 * 200, 8, 4, 2.0), 4),
    "sphere": Workload(lambda: generate_unit_vectors(20_000, 256), 1024),
    "blobs": Workload(lambda: generate_mixture(100_000, 256, 512, 0.5), 512),
    "corpus": Workload(lambda: generate_mixture(2_940_000, 256, 1024, 1.0), 256, is_memory_mapped=True),
}


@dataclass(frozen=True)
class WorkloadFile:
    """The path and parameters from which a worker process loads a workload."""

    path: Path
    k: int
    scale: float = 1
    is_memory_mapped: bool = False

    def load(self):
        X = self._open_scaled()
        return X if self.is_memory_mapped or not isinstance(X, np.ndarray) else np.array(X)

    def describe_shape(self):
        X = self._open_scaled()
        dtype = X.dtype.name if hasattr(X, "dtype") else "frame"
        return {"n": X.shape[0], "d": X.shape[1], "k": self.k, "dtype": dtype, "sparse": sparse.issparse(X)}

    def _open_scaled(self):
        is_array = self.path.suffix == ".npy"
        X = np.load(self.path, mmap_mode="r") if is_array else pickle.loads(self.path.read_bytes())
        row_count = max(int(self.scale * X.shape[0]), MIN_SCALED_ROWS, MIN_SCALED_ROWS_PER_CENTER * self.k)
        # A memory map must stay contiguous.
        return X[:row_count] if self.is_memory_mapped else X[:: max(1, X.shape[0] // row_count)]


def find_missing_file(name, data_directory):
    """Returns the name of the workload's data file if it is missing from `data_directory`, else None."""
    file_name = WORKLOADS[name].file_name
    return file_name if file_name and not (data_directory and (data_directory / file_name).exists()) else None


def cache_workload(name, data_directory, cache_directory):
    """Returns the path of the workload's rows in `cache_directory`. Generates them if missing."""
    workload = WORKLOADS[name]
    sources = [data_directory / workload.file_name] if workload.file_name else []
    # The checksum invalidates the cache when this module or the data file changes.
    modification_times = [source.stat().st_mtime for source in sources]
    stem = f"{name}-{zlib.crc32(Path(__file__).read_bytes() + repr(modification_times).encode()):08x}"
    if path := next(cache_directory.glob(f"{stem}.*"), None):
        return path
    cache_directory.mkdir(parents=True, exist_ok=True)
    for stale_path in cache_directory.glob(f"{name}-{'[0-9a-f]' * 8}.*"):
        stale_path.unlink()
    X = workload.generate(*sources)
    is_array = isinstance(X, np.ndarray)
    temporary_path = cache_directory / f"{name}.tmp"
    with temporary_path.open("wb") as file:
        if is_array:
            np.save(file, X)
        else:
            pickle.dump(X, file)
    os.sync()  # write-back would slow the first case
    return temporary_path.replace(cache_directory / f"{stem}.{'npy' if is_array else 'pickle'}")
