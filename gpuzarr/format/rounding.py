"""The precisions of floats, and the codec's own rounding to them, from codecs/stream/rounding.h.

A cast would lose float32 denormals in a process where some library has switched on flush-to-zero.
"""

from __future__ import annotations

from typing import NamedTuple

from gpuzarr.format.native import cpu_module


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


def round_nearest(value: float, precision: Precision) -> float:
    """Return the nearest float of that precision, and of two the even one."""
    return float(cpu_module().round_nearest(value, precision))


def value_of_rank(rank: int, precision: Precision) -> float:
    """Return the finite float that lies `rank` representable values above +0. -1 gives -0."""
    return float(cpu_module().value_of_rank(rank, precision))
