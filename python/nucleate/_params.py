"""The types of the public parameters, and their validation.

The checks are plain functions because scikit-learn's `validate_params` takes longer than a small fit.
"""

from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

Algorithm = Literal["lloyd", "elkan"]
BisectingStrategy = Literal["biggest_inertia", "largest_cluster", "size_and_inertia"]
Criterion = Literal["silhouette", "calinski_harabasz", "davies_bouldin", "elbow", "bic", "xmeans", "gap"]
Effort = Literal["auto", "plain", "thorough", "fast"]
Metric = Literal["euclidean", "cosine"]
Seeding = Literal["k-means++", "k-means||", "random", "first", "orss"]
SimdLevel = Literal["avx512", "avxvnni", "avx512vnni", "avx512bw", "avx2", "neon", "portable"]
Stage = Literal["seeding", "lloyd", "search", "batches", "bisecting", "choosing", "labelling"]


class _HasShape(Protocol):
    @property
    def shape(self) -> Any: ...


# NumPy's ArrayLike includes str, so a type checker would accept a misspelled `init`.
Centers = _HasShape | Sequence[_HasShape | Sequence[float]]
Init = Seeding | Centers | Callable[..., Any]
NInit = int | Literal["auto"]
RandomState = int | np.random.RandomState | np.random.Generator | None
SizeLimit = ArrayLike | None

_MAX_THREADS = 4096
# The multiplier in the Mersenne Twister's seeding recurrence (Matsumoto and Nishimura, 2002 revision).
_MT19937_SEED_MULTIPLIER = 1812433253


class ParameterError(ValueError, TypeError):
    """An invalid argument. Like scikit-learn's `InvalidParameterError`, it is caught as either base class."""


def check_int(name: str, value: Any, minimum: int = 1, maximum: int = 2**63 - 1) -> int:
    """Returns the parameter `name` as an int from `minimum` to `maximum`, or raises `ParameterError`."""
    if not (type(value) is int or isinstance(value, Integral)) or int(value) < minimum:
        raise ParameterError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    if int(value) > maximum:
        raise ParameterError(f"{name} must be at most {maximum}, not {value!r}.")
    return int(value)


def check_optional_int(name: str, value: Any, minimum: int = 1) -> int | None:
    return None if value is None else check_int(name, value, minimum)


def check_non_negative(name: str, value: Any) -> float:
    if not (type(value) is float or isinstance(value, Real)) or not 0 <= float(value) < np.inf:
        raise ParameterError(f"{name} must be a finite number of at least 0, not {value!r}.")
    return float(value)


def check_bool(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ParameterError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_str(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise ParameterError(f"{name} must be a string, not {value!r}.")
    return value


def check_verbose(verbose: object) -> bool:
    if verbose is False or verbose is np.False_ or verbose is np.True_:
        return bool(verbose)
    return check_int("verbose", verbose, 0) > 0


def check_n_init(n_init: object) -> int | None:
    """Returns `n_init` as an int, or None for "auto"."""
    return None if isinstance(n_init, str) and n_init == "auto" else check_int("n_init", n_init)


def check_n_threads(n_threads: object) -> int | None:
    return None if n_threads is None else check_int("n_threads", n_threads, maximum=_MAX_THREADS)


def derive_seed(random_state: object) -> int:
    """Returns the core's seed: an integer `random_state` itself, and otherwise one draw from it.

    None draws from NumPy's global generator, and so follows `numpy.random.seed`.
    """
    if random_state is None or random_state is np.random:
        return int(np.random.random_sample() * 2**53)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**53))
    if isinstance(random_state, np.random.RandomState):
        initial_seed = _recover_initial_seed(random_state)
        drawn_seed = int(random_state.random_sample() * 2**53)
        return drawn_seed if initial_seed is None else initial_seed
    return check_int("random_state", random_state, 0, 2**64 - 1)


def _recover_initial_seed(random_state: np.random.RandomState) -> int | None:
    """Returns `seed` for an unused `RandomState(seed)`, so that both give the same fit, as in scikit-learn.

    Constructing a RandomState from every integer seed instead would take longer than a small fit.
    """
    state: Any = random_state.get_state(legacy=False)
    if state["bit_generator"] != "MT19937" or state["state"]["pos"] != len(state["state"]["key"]):
        return None
    # The Mersenne Twister stores the seed as its first word, and derives the second word from it.
    first, second = map(int, state["state"]["key"][:2])
    return first if second == (_MT19937_SEED_MULTIPLIER * (first ^ first >> 30) + 1) % 2**32 else None
