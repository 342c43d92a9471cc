"""The fixed grid: the step that a bound gives, and the constants that test a value against it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from gpuzarr.format.elements import Element
from gpuzarr.format.rounding import largest, round_down, round_nearest, round_up, value_of_rank

Interval = tuple[float, float]
_EMPTY = (math.inf, -math.inf)
_NEGATIVES = (-math.inf, 0.0)

# A step this much under twice the bound leaves room for rounding, so that few values need a
# patch. It costs 0.006 bits a value.
_SHRINK = 255 / 256


class FloorGrid(NamedTuple):
    """The even part of the grid of a pointwise bound with a floor, which ends at the seam."""

    step: float = 0.0
    inverse: float = 0.0
    seam_code: int = 0
    seam_steps: int = 0
    """The seam's bits, over the step of the grid of ranks."""


class Grid(NamedTuple):
    """Each number is exact in the working precision. See `Plan` in codecs/common/plan.h."""

    step: float = 0.0
    prescale: float = 1.0
    inverse: float = 0.0
    bound: float = -1.0
    clear: Interval = _EMPTY
    guarded: Interval = _EMPTY
    allowed: Interval = _EMPTY
    floor: FloorGrid = FloorGrid()


def _working_bound(abs_error: float, element: Element) -> float:
    """Never above the user's bound, and small enough that the step's inverse is a normal number."""
    cap = 2.0**1020 if element.part_size == 8 else 2.0**124
    return round_down(min(abs_error, cap), element.working)


def grid_step(abs_error: float, element: Element) -> float:
    """The distance between grid points, or 0 if the bound is below every float."""
    bound = _working_bound(abs_error, element)
    if math.frexp(bound)[0] == 0.5:
        return 2 * bound  # arithmetic with a power of two is exact, and needs no room
    return round_down(2 * bound * _SHRINK, element.working)


def rank_step(pointwise_error: float, element: Element) -> float:
    """The same for a pointwise bound, in representable values. 0 if not even one may be skipped."""
    reach = math.floor(math.ldexp(pointwise_error, element.stored.digits - 1))
    # A power of two keeps round numbers as they are, and costs next to nothing if it is large.
    is_round = reach >= 16 and reach & (reach - 1) == 0
    return float(reach and 2 * reach + (not is_round))


def make_grid(
    element: Element,
    abs_error: float,
    step: float,
    keep: tuple[float, ...],
    limits: Interval | None,
) -> Grid:
    if step == 0:
        return Grid()
    bound = _working_bound(abs_error, element)
    tiny, served_steps = (2.0**-1000, 2.0**51) if element.part_size == 8 else (2.0**-100, 2.0**22)
    prescale = 2.0**64 if step < tiny else 1.0
    inverse = round_nearest(1 / (step * prescale), element.working)
    reach = min(step * served_steps * _SHRINK, largest(element.stored))
    intervals = _intervals(element, reach, keep, limits, lambda _: 2 * bound)
    return Grid(step, prescale, inverse, bound, *intervals)


def make_rank_grid(
    element: Element,
    pointwise_error: float,
    step: float,
    keep: tuple[float, ...],
    limits: Interval | None,
) -> Grid:
    return make_floored_grid(element, pointwise_error, 0.0, step, keep, limits)


def make_floored_grid(
    element: Element,
    pointwise_error: float,
    floor: float,
    step: float,
    keep: tuple[float, ...],
    limits: Interval | None,
) -> Grid:
    """Return the grid of a pointwise bound that is never tighter than `floor`."""
    bound = _working_bound(floor, element)

    def margin(value: float) -> float:
        """From any farther, the error falls short of the value."""
        share = min(2 * pointwise_error / (1 - pointwise_error), 2.0**60)
        return max(abs(value) * share, 2 * bound)

    intervals = _intervals(element, largest(element.stored), keep, limits, margin)
    inverse = round_nearest(1 / step, element.working)
    return Grid(step, 1.0, inverse, bound, *intervals, _floor_grid(element, floor, int(step)))


def _floor_grid(element: Element, floor: float, ranks: int) -> FloorGrid:
    """Put the seam where a grid of every `ranks`th value gets as coarse as the floor's."""
    step, stored = grid_step(floor, element), element.stored
    tiny, most_doublings = (2.0**-1000, 49) if element.part_size == 8 else (2.0**-100, 20)
    if step < tiny:
        return FloorGrid()
    from fractions import Fraction  # slow to import, and rarely needed

    fraction_bits, exponent_bias = stored.digits - 1, stored.overflow - 1
    below_step = math.frexp(step)[1] - 1
    powers = range(below_step - 1, below_step + most_doublings + 1)
    coarse = (p for p in powers if ranks * Fraction(2) ** (p - fraction_bits) >= step)
    exponent_field = next(coarse, powers[-1]) + exponent_bias
    if exponent_field < 1:
        return FloorGrid()
    largest_size = ((stored.overflow + exponent_bias) << fraction_bits) - 1
    seam_steps = min(-(-(exponent_field << fraction_bits) // ranks), largest_size // ranks)
    seam_code = math.ceil(Fraction(value_of_rank(seam_steps * ranks, stored)) / Fraction(step))
    return FloorGrid(step, round_nearest(1 / step, element.working), seam_code, seam_steps)


def _intervals(
    element: Element,
    reach: float,
    keep: tuple[float, ...],
    limits: Interval | None,
    margin: Callable[[float], float],
) -> tuple[Interval, Interval, Interval]:
    """`clear` is a stretch that is on the grid and far from every special value.

    Values in it are encoded faster, to the same bytes. So it lies where most are likely to: around
    zero, or just inside the limits.
    """
    low, high, stored = -reach, reach, element.stored
    centre = 0.0
    if limits is not None and not limits[0] < 0 < limits[1] and limits != _NEGATIVES:
        centre = limits[0] + margin(limits[0]) if limits[0] >= 0 else limits[1] - margin(limits[1])
    for value in keep:
        if value > centre:
            high = min(high, math.nextafter(value - margin(value), -math.inf))
        else:
            low = max(low, math.nextafter(value + margin(value), math.inf))
    guarded = allowed = _EMPTY
    if limits is not None:
        # Rounding outwards and inwards keeps the promise whether a user compares with the limits
        # as given, or as NumPy does, with them rounded to the array's type.
        guarded = round_down(limits[0], stored), round_up(limits[1], stored)
        least, most = allowed = round_up(limits[0], stored), round_down(limits[1], stored)
        # No positive value decodes to a negative one, so a limit of zero needs no margin.
        if least > -math.inf:
            low = max(low, least and math.nextafter(least + margin(least), math.inf))
        if limits == _NEGATIVES:  # the pipeline's limits for a field that is valid from zero up
            low = max(low, 0.0)
        elif most < math.inf:
            high = min(high, math.nextafter(most - margin(most), -math.inf))
    return (round_up(low, element.working), round_down(high, element.working)), guarded, allowed
