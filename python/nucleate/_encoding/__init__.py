"""Encodes tables as features for clustering. `TableEncoder` and the command use it; it needs no scikit-learn.

    table -> params: options for each column -> fit: roles -> columns: numbers and codes -> core -> features

This package maps names, types and category values to the core's input. All arithmetic is in the core.
"""

from .columns import EncodedColumn
from .encoding import CategoricalSummary, EncodedTable, Encoding, NumericSummary
from .fit import fit_and_transform, fit_encoding
from .params import EncoderParams

__all__ = [
    "CategoricalSummary",
    "EncodedColumn",
    "EncodedTable",
    "EncoderParams",
    "Encoding",
    "NumericSummary",
    "fit_and_transform",
    "fit_encoding",
]
