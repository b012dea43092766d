"""The scikit-learn transformer for tables. Pickles name this module."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any, Literal, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.validation import check_is_fitted

from . import _pickling, _table
from ._arguments import Array
from ._encoding import EncoderParams, Encoding, fit_and_transform, fit_encoding
from ._sklearn.validation import check_features, get_input_attributes
from ._table.roles import Role
from ._warnings import warn_caller

# The function that builds a table from a dict of columns, in each library whose tables are returned.
_TABLE_CONSTRUCTORS = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "table"}


class TableEncoder(TransformerMixin, AutoRequestMixin, BaseEstimator):
    """Encodes a table with categories, missing values and outliers as features for k-means.

    A numeric column becomes one scaled feature, and an ordered categorical column its scaled rank. Any other
    categorical or boolean column becomes an indicator, 0 or √2, for each category. A missing value is
    replaced with its conditional mean, given the row's other columns. Identifiers, free text, dates and
    constant columns are left out; `column_roles_` shows what was decided.

    The parameters refer to a column by its name or by its index.

    Parameters
    ----------
    categorical : "auto", "all" or list of columns
        "auto" treats text and categorical types as categories. A list adds columns to those, such as integer
        codes. "all" takes every column that is not in `ordinal` or `log`.
    ordinal : dict or None
        Maps a column to the list of its values, from lowest to highest. An unlisted value is an error in
        `fit`. In `transform` it is treated as missing, with a warning.
    log : list of columns or None
        Skewed columns, such as amounts of money, to replace with log(1 + x). A negative value is an error.
    missing_values : value, list, dict or None
        Numbers or strings that mean a missing value, such as -999 or "?". A dict gives them for each column.
        NaN, nulls and blank strings are always missing.
    column_weights : dict or None
        Maps a column to a weight, 1 by default. A weight of 2 counts as two copies of the column in a
        distance, and 0 leaves it out. A positive weight keeps a column that was detected as an identifier.
    scaling : "robust", "standard" or "none"
        "standard" subtracts the mean and divides by the standard deviation. "robust" first clips at 3
        standard deviations, measured without the effect of outliers. "none" keeps the values, as float64.
    max_categories : int
        The maximum number of indicators for each column. Less frequent categories have all indicators 0, as
        do categories that `fit` did not see.

    Attributes
    ----------
    column_roles_ : dict
        The role of each column. "numeric", "boolean", "categorical" and "ordinal" columns are used.
        "identifier", "text", "date", "constant", "empty", "unsupported" and "excluded" columns are left out.
    column_reasons_ : dict
        The reason for each column's role, in words.
    categories_ : dict
        For each boolean or categorical column, the value of each indicator. For an ordinal column, its
        values.
    feature_slices_ : dict
        For each used column, the slice of the output columns that encode it.
    n_features_in_, feature_names_in_
        As in `KMeans`.

    Examples
    --------
    >>> table = {"id": [1, 2, 3, 4], "age": [23, None, 61, 64], "plan": ["basic", "basic", "plus", "plus"]}
    >>> encoder = nucleate.TableEncoder()
    >>> nucleate.KMeans(2, init="first").fit_predict(encoder.fit_transform(table)).tolist()
    [0, 0, 1, 1]
    >>> encoder.column_roles_
    {'id': 'identifier', 'age': 'numeric', 'plan': 'categorical'}
    """

    n_features_in_: int
    column_roles_: dict[Any, str]
    column_reasons_: dict[Any, str]
    categories_: dict[Any, list[Any]]
    feature_slices_: dict[Any, slice]

    def __init__(
        self,
        categorical: Literal["auto", "all"] | Iterable[Any] = "auto",
        *,
        ordinal: Mapping[Any, Sequence[Any]] | None = None,
        log: Iterable[Any] | None = None,
        missing_values: Any = None,
        column_weights: Mapping[Any, float] | None = None,
        scaling: Literal["robust", "standard", "none"] | None = "robust",
        max_categories: int = 32,
    ) -> None:
        self.categorical = categorical
        self.ordinal = ordinal
        self.log = log
        self.missing_values = missing_values
        self.column_weights = column_weights
        self.scaling = scaling
        self.max_categories = max_categories

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Decides the role, scale and categories of each column, and returns the estimator.

        Parameters
        ----------
        X : table of shape (n_samples, n_columns)
            A pandas, Polars or Arrow table, a dict of columns, or an array.
        y : None
            Ignored.
        sample_weight : array of shape (n_samples,) or None
            The weight of each row in every statistic. A row of weight 0 is ignored.

        Examples
        --------
        >>> nucleate.TableEncoder().fit({"plan": ["plus", "basic", None, "plus"]}).categories_
        {'plan': ['basic', 'plus']}
        """
        table = _read_table(X)
        self._set_fitted_attributes(X, table, fit_encoding(table, self._build_params(), sample_weight))
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fits the encoder, and returns the features of each row.

        Parameters
        ----------
        X, y, sample_weight
            As in `TableEncoder.fit`.

        Examples
        --------
        >>> nucleate.TableEncoder().fit_transform([[10.0], [30.0], [np.nan]]).tolist()
        [[-1.0], [1.0], [0.0]]
        """
        table = _read_table(X)
        encoding, encoded = fit_and_transform(
            table, self._build_params(), sample_weight, sparse=self._choose_sparse()
        )
        self._set_fitted_attributes(X, table, encoding)
        return encoded.matrix

    def transform(self, X: Any) -> Any:
        """Returns the features of each row, as float32. A row's features do not depend on the other rows.

        The result is a CSR array if there are at least 128 features and that takes a quarter of the memory,
        unless `set_output` asks for a data frame.

        Parameters
        ----------
        X : table of shape (n_samples, n_columns)
            Rows with the columns that were fitted, in any of the containers that `fit` takes.

        Examples
        --------
        >>> encoder = nucleate.TableEncoder().fit({"age": [20, 40, 20, 40], "plan": ["a", "a", "b", "b"]})
        >>> encoder.transform({"age": [40], "plan": ["unseen"]}).tolist()
        [[1.0, 0.0, 0.0]]
        """
        check_is_fitted(self)
        table = _read_table(X)
        check_features(self, len(table.columns), table.names)
        encoded = self._encoding.transform(table, sparse=self._choose_sparse())
        for name, count in encoded.unknown_counts.items():
            if self.column_roles_[name] == Role.ORDINAL:
                message = f"Column {name!r} has {count:,} value(s) that are not among its ordinal values."
                warn_caller(f"{message} They are treated as missing.", UserWarning)
        return encoded.matrix

    def inverse_transform(self, X: Any) -> Any:
        """Converts features, such as cluster centers, to a table in the original units.

        A categorical column gets its most frequent category, or None if all its indicators are 0, and an
        ordinal column its nearest value. The table has the used columns, and the container type that was
        passed to `fit`. After a fit on an array it is an array, with NaN in the columns that were left out.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            Features, as `transform` returns them.

        Examples
        --------
        >>> encoder = nucleate.TableEncoder().fit({"age": [20, 40, 20, 40], "plan": ["a", "a", "b", "b"]})
        >>> encoder.inverse_transform([[0.5, 0.3, 1.1]])
        {'age': [35.0], 'plan': ['b']}
        """
        check_is_fitted(self)
        names = _table.get_column_names(X) or []
        expected_names = self._encoding.get_feature_names()
        if names != expected_names and set(names) == set(expected_names):
            raise ValueError("The columns of X must be in the order of get_feature_names_out().")
        arrays = self._encoding.inverse_transform(X)
        if not self._encoding.has_names:
            absent = np.full(len(next(iter(arrays.values()))), np.nan)
            return np.column_stack([arrays.get(column.name, absent) for column in self._encoding.columns])
        # From a list, each library infers the column's type.
        columns = {name: values.tolist() for name, values in arrays.items()}
        if self._table_library is None:
            return columns
        return getattr(import_module(self._table_library), _TABLE_CONSTRUCTORS[self._table_library])(columns)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Returns the name of each feature: the column's name, followed by the category for an indicator.

        Parameters
        ----------
        input_features : list of str or None
            The names of the input columns. They must equal `feature_names_in_` if that is defined.

        Examples
        --------
        >>> encoder = nucleate.TableEncoder().fit({"age": [20, 40, 20, 40], "plan": ["a", "a", "b", "b"]})
        >>> encoder.get_feature_names_out().tolist()
        ['age', 'plan_a', 'plan_b']
        """
        check_is_fitted(self)
        if input_features is not None:
            input_features = list(map(str, input_features))
            if input_features != list(getattr(self, "feature_names_in_", input_features)):
                raise ValueError(f"input_features is not equal to feature_names_in_: got {input_features}.")
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    f"input_features should have length equal to number of features ({self.n_features_in_}),"
                    f" got {len(input_features)}."
                )
        return np.array(self._encoding.get_feature_names(input_features), object)

    def _build_params(self) -> EncoderParams:
        return EncoderParams(
            self.categorical,
            self.ordinal,
            self.log,
            self.missing_values,
            self.column_weights,
            self.scaling,
            self.max_categories,
        )

    def _choose_sparse(self) -> Literal[False] | None:
        """Returns False if the output becomes a data frame, which must be dense, and otherwise None."""
        output = getattr(self, "_sklearn_output_config", {}).get(
            "transform", get_config()["transform_output"]
        )
        return None if output == "default" else False

    def _set_fitted_attributes(self, X: Any, table: _table.Table, encoding: Encoding) -> None:
        input_attributes = get_input_attributes(len(table.columns), table.names)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(input_attributes)
        self._table_library = _find_table_library(X)
        self._encoding = encoding
        self.column_roles_ = {column.name: str(column.role) for column in encoding.columns}
        self.column_reasons_ = {column.name: column.reason for column in encoding.columns}
        self.categories_ = {
            column.name: list(column.categories)
            for column in encoding.used_columns
            if column.role is not Role.NUMERIC
        }
        self.feature_slices_ = dict(encoding.feature_slices)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_encoding" in state:
            state["_encoding"] = self._encoding.to_dict()
        return _pickling.add_format_version(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = _pickling.get_parameter_defaults(type(self)) | _pickling.migrate_state(state)
        if "_encoding" in state:
            state["_encoding"] = Encoding.from_dict(state["_encoding"])
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _read_table(X: Any) -> _table.Table:
    """Reads X, with scikit-learn's messages for the arrays that its estimator checks pass."""
    if isinstance(X, np.ndarray) and X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: X has dtype {X.dtype}.")
    if isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype.names is None:
        raise ValueError(
            f"X must be 2D, but has shape {X.shape}. Reshape your data: X.reshape(-1, 1) makes one column."
        )
    return _table.read_table(X)


def _find_table_library(X: Any) -> str | None:
    class_names = ("DataFrame", "Table", "RecordBatch")
    return next((name for name in _TABLE_CONSTRUCTORS if _table.is_instance(X, name, *class_names)), None)
