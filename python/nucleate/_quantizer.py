"""The product quantizer."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.validation import check_is_fitted

from . import _fit, _input, _params, _pickling, _table
from . import _nucleate_core as core
from ._arguments import Array, QuantizerArguments
from ._params import Effort, NInit, RandomState, Seeding
from ._sklearn.validation import get_input_attributes, validate_predict_input


class ProductQuantizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, AutoRequestMixin, BaseEstimator):
    """Compresses each row to `n_subspaces` bytes (Jégou, Douze and Schmid 2011).

    The columns are split into subspaces of equal size, and k-means finds a set of centers, or codebook, for
    each. A row's code in a subspace is the index of its nearest center there.

    Parameters
    ----------
    n_subspaces : int
        The number of subspaces, which must divide the number of columns.
    n_clusters : int
        The number of centers in each codebook, at most 256.
    max_samples : int or None
        Trains on at most this many rows, drawn at random by weight, and reads no others.
        None uses all rows.
    init : "k-means++", "k-means||", "random", "first" or "orss"
        As in `KMeans`, but not an array or a callable.
    n_init, tol, random_state, n_threads
        As in `KMeans`, for each subspace.
    max_iter : int or None
        As in `KMeans`. None is 4 with `effort="fast"`, and otherwise 50. With "fast", values up to 10 give a
        slightly lower inertia.
    effort : "fast", "plain", "auto", "thorough" or None
        As in `KMeans`. None is "fast" from 64 clusters, and "plain" with fewer.

    Attributes
    ----------
    inertia_ : float
        The weighted sum of squared distances from the training rows to their decoded codes.
    n_iter_ : int
        The largest number of iterations of any subspace.
    n_features_in_, feature_names_in_
        As in `KMeans`.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((1000, 32), dtype=np.float32)
    >>> codes = nucleate.ProductQuantizer(4, random_state=0).fit_transform(X)
    >>> X.nbytes, codes.nbytes
    (128000, 4000)
    """

    n_features_in_: int
    inertia_: float
    n_iter_: int

    def __init__(
        self,
        n_subspaces: int,
        n_clusters: int = 256,
        *,
        max_samples: int | None = None,
        init: Seeding = "k-means++",
        n_init: NInit = "auto",
        max_iter: int | None = None,
        tol: float = _fit.DEFAULT_TOL,
        random_state: RandomState = None,
        effort: Effort | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.n_subspaces = n_subspaces
        self.n_clusters = n_clusters
        self.max_samples = max_samples
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.effort = effort
        self.n_threads = n_threads

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Finds the codebooks of X, and returns the estimator.

        Parameters
        ----------
        X, y, sample_weight
            As in `KMeans.fit`.

        Examples
        --------
        >>> nucleate.ProductQuantizer(2, n_clusters=3).fit(np.arange(40).reshape(5, 8)).codebooks_.shape
        (2, 3, 4)
        """
        data = _input.read_data(X)
        input_attributes = get_input_attributes(data.n_features, data.columns)
        call = _input.build_call(
            data, sample_weight, n_threads=self.n_threads, seed=_params.derive_seed(self.random_state)
        )
        packed, self.inertia_, self.n_iter_ = core.fit_quantizer(call, self._build_quantizing())
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(input_attributes)
        self._set_codebooks(packed)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fits the codebooks, and returns the codes of X.

        Parameters
        ----------
        X, y, sample_weight
            As in `KMeans.fit`.

        Examples
        --------
        >>> nucleate.ProductQuantizer(2, n_clusters=2, init="first").fit_transform([[0, 5], [1, 7]]).tolist()
        [[0, 0], [1, 1]]
        """
        X = _table.load_stream(X)
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def _build_quantizing(self) -> QuantizerArguments:
        return QuantizerArguments(
            _params.check_int("n_subspaces", self.n_subspaces),
            _params.check_int("n_clusters", self.n_clusters),
            _params.check_optional_int("max_samples", self.max_samples),
            _params.check_str("init", self.init),
            _params.check_n_init(self.n_init),
            _params.check_optional_int("max_iter", self.max_iter),
            _params.check_non_negative("tol", self.tol),
            None if self.effort is None else _params.check_str("effort", self.effort),
        )

    def transform(self, X: Any) -> Array:
        """Returns the code of each row in each subspace, as uint8 of shape (n_samples, n_subspaces).

        Parameters
        ----------
        X
            As in `KMeans.predict`.

        Examples
        --------
        >>> quantizer = nucleate.ProductQuantizer(2, n_clusters=2, init="first").fit([[0, 5], [1, 7]])
        >>> quantizer.transform([[0.9, 5.2]]).tolist()
        [[1, 0]]
        """
        attributes = self.__dict__
        # For a few rows, the general validation below would take longer than the encoding.
        if type(X) is np.ndarray and "_packed" in attributes and "feature_names_in_" not in attributes:
            codes = self._packed.encode_few(X)
            if codes is not None:
                return codes
        data = validate_predict_input(self, X)
        return self._packed.encode(_input.build_call(data, n_threads=self.n_threads))

    def inverse_transform(self, X: Any) -> Array:
        """Decodes each row of codes to its concatenated centers, of shape (n_samples, n_features).

        Parameters
        ----------
        X : array of shape (n_samples, n_subspaces)
            Codes, as `transform` returns them.

        Examples
        --------
        >>> quantizer = nucleate.ProductQuantizer(2, n_clusters=2, init="first").fit([[0, 5], [1, 7]])
        >>> quantizer.inverse_transform([[1, 0]]).tolist()
        [[1.0, 5.0]]
        """
        check_is_fitted(self)
        return self._packed.decode(_input.build_call(_input.read_data(X), n_threads=self.n_threads))

    @property
    def codebooks_(self) -> Array:
        """The fitted centers, of shape (n_subspaces, n_clusters, n_features // n_subspaces).

        Float32 for float32 data, and otherwise float64. It is C-ordered, as faiss stores its centroids.
        It cannot be edited in place, but another array can be assigned to it.
        """
        check_is_fitted(self)
        return self._centers

    @codebooks_.setter
    def codebooks_(self, codebooks: Any) -> None:
        _input.check_unmasked(codebooks, "codebooks_")
        centers = np.asarray(codebooks)
        if centers.ndim != 3 or centers.dtype.kind not in "fiu":
            raise ValueError(
                "codebooks_ must be real numbers of shape (n_subspaces, n_clusters, subspace_size),"
                f" not {centers.dtype} of shape {centers.shape}."
            )
        packed = core.Codebooks(
            _input.to_contiguous(centers, np.float32 if centers.dtype.char == "f" else np.float64)
        )
        n_features = centers.shape[0] * centers.shape[2]
        if n_features != self.__dict__.get("n_features_in_"):
            self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_ = n_features
        self._set_codebooks(packed)

    def _set_codebooks(self, packed: core.Codebooks) -> None:
        self._packed, self._centers = packed, packed.centers()
        # A write in place would not update the packed copy that the core uses.
        self._centers.flags.writeable = False

    @property
    def _n_features_out(self) -> int:
        return len(self.codebooks_)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if state.pop("_packed", None) is not None:
            state["codebooks_"] = state.pop("_centers")
        return _pickling.add_format_version(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = _pickling.get_parameter_defaults(type(self)) | _pickling.migrate_state(state)
        codebooks = state.pop("codebooks_", None)
        super().__setstate__(state)
        if codebooks is not None:
            self.codebooks_ = codebooks

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = []
        return tags
