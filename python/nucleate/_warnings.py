"""Issues warnings that point to the caller's code."""

import os
import warnings

_PACKAGE_PREFIX = os.path.dirname(__file__) + os.sep


def warn_caller(message: str, category: type[Warning] = RuntimeWarning) -> None:
    """Issues a warning at the first stack frame outside this package."""
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=(_PACKAGE_PREFIX,))


def warn_convergence(message: str) -> None:
    """Issues scikit-learn's `ConvergenceWarning`, so that existing warning filters apply."""
    from sklearn.exceptions import ConvergenceWarning

    warn_caller(message, ConvergenceWarning)
