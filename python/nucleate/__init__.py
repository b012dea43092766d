"""Fast, exact k-means. Change the import, and scikit-learn's k-means code runs on it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import _nucleate_core, _threadpool, metrics
from ._batch import k_means_batch
from ._choose import Choice, choose_k
from ._describe import Description, describe
from ._functions import assign, bisecting_k_means, k_means, kmeans_parallel, kmeans_plusplus, select_exemplars
from ._hierarchy import Hierarchy
from ._index import CenterIndex
from ._input import Shards
from ._progress import Progress
from ._simd import simd_level, simd_levels
from ._sklearn.patch import patch_sklearn, unpatch_sklearn

if TYPE_CHECKING:
    from ._balanced import BalancedKMeans
    from ._bisecting import BisectingKMeans
    from ._encoder import TableEncoder
    from ._kmeans import KMeans
    from ._minibatch import MiniBatchKMeans
    from ._quantizer import ProductQuantizer

__version__ = _nucleate_core.VERSION
__all__ = [
    "BalancedKMeans",
    "BisectingKMeans",
    "CenterIndex",
    "Choice",
    "Description",
    "Hierarchy",
    "KMeans",
    "MiniBatchKMeans",
    "ProductQuantizer",
    "Progress",
    "Shards",
    "TableEncoder",
    "assign",
    "bisecting_k_means",
    "choose_k",
    "describe",
    "k_means",
    "k_means_batch",
    "kmeans_parallel",
    "kmeans_plusplus",
    "metrics",
    "patch_sklearn",
    "select_exemplars",
    "simd_level",
    "simd_levels",
    "unpatch_sklearn",
]

# Importing scikit-learn takes longer than most fits, so the estimators are imported on first access.
_ESTIMATOR_MODULES = {
    "KMeans": "._kmeans",
    "MiniBatchKMeans": "._minibatch",
    "BisectingKMeans": "._bisecting",
    "BalancedKMeans": "._balanced",
    "ProductQuantizer": "._quantizer",
    "TableEncoder": "._encoder",
}

_threadpool.register_controller()

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "plot":
            return import_module(".plot", __name__)
        if name not in _ESTIMATOR_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(_ESTIMATOR_MODULES[name], __name__), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
