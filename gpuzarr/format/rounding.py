"""Directed rounding to a narrower float, in double arithmetic alone.

A cast would round to nearest, and would lose float32 denormals in a process where some library
has switched on flush-to-zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple


class Precision(NamedTuple):
    digits: int
    """Significant bits."""
    least_exponent: int
    """That of the least denormal."""
    overflow: int
    """The exponent of the least power of two that is too large."""


FLOAT16 = Precision(11, -24, 16)
BFLOAT16 = Precision(8, -133, 128)
FLOAT32 = Precision(24, -149, 128)
FLOAT64 = Precision(53, -1074, 1024)


def _rounded(value: float, precision: Precision, to_integer: Callable[[float], int]) -> float:
    """Round as if exponents had no upper limit."""
    if precision is FLOAT64 or not math.isfinite(value):
        return value
    digits, least_exponent, overflow = precision
    value = min(max(value, -(2.0**overflow)), 2.0**overflow)
    exponent = max(math.frexp(value)[1] - digits, least_exponent)
    return math.ldexp(to_integer(math.ldexp(value, -exponent)), exponent)


def largest(precision: Precision) -> float:
    digits, _, overflow = precision
    return math.ldexp(1 - 2.0**-digits, overflow)


def round_down(value: float, precision: Precision) -> float:
    rounded = _rounded(value, precision, math.floor)
    if rounded < -largest(precision):
        return -math.inf
    return rounded if value == math.inf else min(rounded, largest(precision))


def round_up(value: float, precision: Precision) -> float:
    return -round_down(-value, precision)


def round_nearest(value: float, precision: Precision) -> float:
    rounded = _rounded(value, precision, round)
    return rounded if abs(rounded) <= largest(precision) else math.copysign(math.inf, value)


def value_of_rank(rank: int, precision: Precision) -> float:
    """The finite float that lies `rank` representable values above +0, with -1 for -0."""
    digits, least_exponent, _ = precision
    exponent, fraction = divmod(rank if rank >= 0 else ~rank, 1 << (digits - 1))
    significand = fraction + (1 << (digits - 1) if exponent else 0)
    size = math.ldexp(significand, least_exponent + max(exponent - 1, 0))
    return size if rank >= 0 else -size
