"""Replaces scikit-learn's k-means with nucleate's, and restores it.

The patch replaces methods, not classes. So it also applies to earlier imports and to subclasses, and pickles
name the same classes with and without it.
"""

from typing import Any

# The original of each replaced function, keyed by its class or module and its name.
_originals: dict[tuple[Any, str], Any] = {}


def patch_sklearn() -> None:
    """Makes scikit-learn's k-means run on nucleate, for every caller in this process.

    It patches `KMeans`, `MiniBatchKMeans`, `BisectingKMeans`, `k_means` and `kmeans_plusplus`. This also
    affects code that calls them, such as `GaussianMixture`, `SpectralClustering` and `KBinsDiscretizer`, even
    if it was imported earlier. The models keep scikit-learn's classes, and their pickles open without
    nucleate. A second call does nothing, and `unpatch_sklearn` undoes the patch.

    Notes
    -----
    A seed gives different draws than in scikit-learn. Newly spawned worker processes, such as those of
    `n_jobs`, are not patched. A subclass that overrides a private method, such as `_init_centroids`, runs
    scikit-learn's code.

    Examples
    --------
    >>> import nucleate
    >>> from sklearn.mixture import GaussianMixture
    >>> nucleate.patch_sklearn()
    >>> mixture = GaussianMixture(2, random_state=0).fit([[0.0], [1.0], [10.0], [11.0]])
    >>> sorted(mixture.means_.round(1).ravel().tolist())
    [0.5, 10.5]
    >>> nucleate.unpatch_sklearn()
    """
    from .replacements import iter_replacements, wrap_with_fallback

    for owner, name, replacement in iter_replacements():
        original = _originals.setdefault((owner, name), getattr(owner, name))
        setattr(owner, name, wrap_with_fallback(replacement, original))


def unpatch_sklearn() -> None:
    """Restores scikit-learn's own k-means after `patch_sklearn`. Without a patch, it does nothing.

    Models that were fitted under the patch remain usable.

    Examples
    --------
    >>> import nucleate
    >>> from sklearn.cluster import KMeans
    >>> nucleate.patch_sklearn()
    >>> model = KMeans(2, init=[[0.0], [9.0]]).fit([[0.0], [1.0], [9.0]])
    >>> nucleate.unpatch_sklearn()
    >>> model.predict([[2.0], [8.0]]).tolist()
    [0, 1]
    """
    while _originals:
        (owner, name), original = _originals.popitem()
        setattr(owner, name, original)
