"""Directed rounding to a narrower float, in double arithmetic alone.

A cast would round to nearest, and would lose float32 denormals in a process where some library
has switched on flush-to-zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from gpuzarr.format.elements import DType

# Item size: significant bits, and the exponents of the least denormal and of overflow.
_FORMATS = {2: (11, -24, 16), 4: (24, -149, 128), 8: (53, -1074, 1024)}


def _rounded(value: float, dtype: DType, to_integer: Callable[[float], int]) -> float:
    """Round as if exponents had no upper limit."""
    if dtype.itemsize == 8 or not math.isfinite(value):
        return value
    digits, least_exponent, overflow = _FORMATS[dtype.itemsize]
    value = min(max(value, -(2.0**overflow)), 2.0**overflow)
    exponent = max(math.frexp(value)[1] - digits, least_exponent)
    return math.ldexp(to_integer(math.ldexp(value, -exponent)), exponent)


def largest(dtype: DType) -> float:
    digits, _, overflow = _FORMATS[dtype.itemsize]
    return math.ldexp(1 - 2.0**-digits, overflow)


def round_down(value: float, dtype: DType) -> float:
    rounded = _rounded(value, dtype, math.floor)
    if rounded < -largest(dtype):
        return -math.inf
    return rounded if value == math.inf else min(rounded, largest(dtype))


def round_up(value: float, dtype: DType) -> float:
    return -round_down(-value, dtype)


def round_nearest(value: float, dtype: DType) -> float:
    rounded = _rounded(value, dtype, round)
    return rounded if abs(rounded) <= largest(dtype) else math.copysign(math.inf, value)


def value_of_rank(rank: int, dtype: DType) -> float:
    """The finite float that lies `rank` representable values above +0, with -1 for -0."""
    digits, least_exponent, _ = _FORMATS[dtype.itemsize]
    exponent, fraction = divmod(rank if rank >= 0 else ~rank, 1 << (digits - 1))
    significand = fraction + (1 << (digits - 1) if exponent else 0)
    size = math.ldexp(significand, least_exponent + max(exponent - 1, 0))
    return size if rank >= 0 else -size
