"""The error of a sum, proved in exact arithmetic from what codecs/common/sum.h measured."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import product
from typing import NamedTuple

from gpuzarr.errors import UsageError
from gpuzarr.format.elements import Element
from gpuzarr.format.header import grid_step

# Covers the rounding of a measure itself, and products of two roundings.
_HAIR = 1 + Fraction(1, 1024)


class Error(NamedTuple):
    """How far an array's values may be from the true ones."""

    stated: float
    inherited: float = 0.0
    """The most that sums have left in any value. It is tighter than what is stated, and what lies
    between the two pays for the rounding of later sums."""


def error_of_sum(
    element: Element, abs_error: float, terms: tuple[Error, Error], measures: Sequence[float]
) -> Error:
    """Return the error of a sum, given its terms' errors and the `abs_error` of their grid."""
    slips, sizes = measures[:4], measures[4:]
    # Each term's error where it may have been rounded, and where it is as it was given.
    a, b = (
        (max(_rounding(element, abs_error, size), inherited), inherited)
        for size, inherited in zip(sizes, (Fraction(t.inherited) for t in terms), strict=True)
    )
    proved = max(
        of_a + of_b + _slip(element, slip)
        for (of_b, of_a), slip in zip(product(b, a), slips, strict=True)
    )
    # As floats, so that the sum of 0.1 and 0.1 states 0.1 + 0.1.
    stated = terms[0].stated + terms[1].stated
    if not math.isfinite(2 * stated):
        raise UsageError(f"a bound of {abs_error:g} is too large to add to another")
    return Error(max(stated, _not_below(proved)), _not_below(proved))


def check_integer_sum(element: Element, measures: Sequence[float]) -> None:
    if measures[element.dtype.kind == "i"]:
        raise UsageError(f"the sum overflows {element.name}: hold the arrays in a wider type")


def _slip(element: Element, measured: float) -> Fraction:
    """Return an upper bound on a rounding error that the kernel has measured.

    The measure is NaN if two values overflow as floats, though the sum of their codes does not. The
    error is then at most the roundings of both terms and their sum, at the top of the type's range.
    """
    if math.isnan(measured):
        return Fraction(4 << (element.stored.overflow - element.stored.digits))
    return Fraction(measured) * _HAIR


def _rounding(element: Element, abs_error: float, size: float) -> Fraction:
    """Return the most that the encoder moved a value, if none decodes to more than `size`.

    That is half a step, and three roundings: of the step's inverse, the code and the grid value.
    """
    step = Fraction(grid_step(abs_error, element))
    if element.stored != element.working:
        return Fraction(abs_error)
    roundings = 3 * (Fraction(size) + step) * _HAIR / 2**element.working.digits
    return min(step / 2 + roundings, Fraction(abs_error))


def _not_below(exact: Fraction) -> float:
    nearest = float(exact)
    return math.nextafter(nearest, math.inf) if nearest < exact else nearest
