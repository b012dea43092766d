"""The processor's instruction sets."""

from . import _nucleate_core as core
from ._params import SimdLevel


def simd_level() -> SimdLevel:
    """The instruction set in use: the fastest, or the one that the environment variable NUCLEATE_SIMD names.

    Returns
    -------
    level : "avx512", "avxvnni", "avx512vnni", "avx512bw", "avx2", "neon" or "portable"

    Examples
    --------
    >>> nucleate.simd_level() in nucleate.simd_levels()
    True
    """
    return core.simd_level()


def simd_levels() -> list[SimdLevel]:
    """The instruction sets that this processor can run, fastest first.

    Examples
    --------
    >>> nucleate.simd_levels()[-1]
    'portable'
    """
    return core.simd_levels()
