"""The grid of a pointwise bound with a floor, written from codecs/FORMAT2.md alone.

It must share no code with gpuzarr.
"""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np


def _down(number: Fraction, working: type[np.floating]) -> Fraction:
    """The greatest number of the working precision that is not above it."""
    nearest = working(float(number))
    is_above = Fraction(float(nearest)) > number
    return Fraction(float(np.nextafter(nearest, working(0)) if is_above else nearest))


def _is_power_of_two(number: Fraction) -> bool:
    return (number.numerator * number.denominator).bit_count() == 1


def even_step(floor: float, working: type[np.floating]) -> Fraction:
    bound = _down(min(Fraction(floor), 2 ** (1020 if working is np.float64 else 124)), working)
    if _is_power_of_two(bound):
        return 2 * bound
    return _down(Fraction(float(2 * bound * Fraction(255, 256))), working)


def seam(floor: float, step: int, dtype: np.dtype) -> tuple[Fraction, int, int]:
    """Return the even step, the seam's code, and its size in steps."""
    is_wide, info = dtype.itemsize == 8, ml_dtypes.finfo(dtype)
    even, two = even_step(floor, np.float64 if is_wide else np.float32), Fraction(2)
    if even < two ** (-1000 if is_wide else -100):
        return even, 0, 0
    power = two ** math.floor(math.log2(even) - 4)
    while step * power / 2**info.nmant < even and 2 * power <= even * 2 ** (49 if is_wide else 20):
        power *= 2
    least_normal = two**info.minexp
    if power < least_normal:
        return even, 0, 0
    size = int(power / least_normal).bit_length() << info.nmant
    unsigned = f"u{dtype.itemsize}"
    steps = min(-(-size // step), int(np.array(info.max, dtype).view(unsigned)) // step)
    value = Fraction(float(np.array(steps * step, unsigned).view(dtype)))
    return even, math.ceil(value / even), steps


def bits_of(codes: np.ndarray, floor: float, step: int, dtype: np.dtype) -> np.ndarray:
    """Return the bits of the values of int64 codes, as uint64."""
    even, seam_code, seam_steps = seam(floor, step, dtype)
    working = np.float64 if dtype.itemsize == 8 else np.float32
    counts = np.abs(codes).view(np.uint64)
    with np.errstate(all="ignore"):
        low = (counts.astype(working) * working(float(even))).astype(dtype)
    high = (counts - np.uint64(seam_code) + np.uint64(seam_steps)) * np.uint64(step)
    sign = np.uint64(2 ** (8 * dtype.itemsize - 1))
    sizes = np.where(counts < seam_code, low.view(f"u{dtype.itemsize}"), high % sign)
    return sizes + (codes < 0) * sign
