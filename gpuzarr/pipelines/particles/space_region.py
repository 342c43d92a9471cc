"""Defines a rectangular region of space, which may reach across the faces of a periodic box."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import UsageError
from gpuzarr.sources.snapshots.layout import Box

Interval = tuple[float, float]


@dataclass(frozen=True)
class SpaceRegion:
    """The positions that lie, along each axis, in one of its half-open intervals."""

    intervals: tuple[tuple[Interval, ...], ...]
    """For each axis, the region's own interval and its periodic images."""
    box: Box | None
    """The images cover this box and its neighbours. A position beyond those is wrapped into it."""

    @classmethod
    def of(cls, lower: Any, upper: Any, box: Box | None) -> SpaceRegion:
        """Check a user's corners, and return the region from `lower` up to but without `upper`."""
        axes = zip("xyz", _corner("lower", lower), _corner("upper", upper), strict=True)
        periods = zip(box.origin, box.sides, strict=True) if box else [None] * 3
        pairs = zip(axes, periods, strict=True)
        return cls(tuple(_images(*axis, period) for axis, period in pairs), box)

    def contains(self, positions: Array) -> Array:
        """Tell which positions lie in the region, in exact arithmetic, on either device."""
        x, y, z = (self._inside(axis, positions[:, axis].astype(np.float64)) for axis in range(3))
        return x & y & z

    def meets(self, axis: int, low: Array, high: Array) -> Array:
        """Tell which closed ranges along an axis share a point with the region."""
        found = [(low < stop) & (high >= start) for start, stop in self.intervals[axis]]
        if period := self._period(axis):
            found += [_is_far(low, *period), _is_far(high, *period)]
        return np.any(found, axis=0)

    def _period(self, axis: int) -> Interval | None:
        """Return the box's origin and side along an axis, if the region has images along it."""
        if self.box is None or len(self.intervals[axis]) == 1:
            return None
        return self.box.origin[axis], self.box.sides[axis]

    def _inside(self, axis: int, values: Array) -> Array:
        if (period := self._period(axis)) and (is_far := _is_far(values, *period)).any():
            origin, side = period
            with np.errstate(invalid="ignore"):
                values[is_far] = origin + (values[is_far] - origin) % side
        first, *others = (
            (values >= start) & (values < stop) for start, stop in self.intervals[axis]
        )
        for other in others:
            first |= other
        return first


def _is_far(values: Array, origin: float, side: float) -> Array:
    """Tell which values lie a whole box or more outside the box, as unwrapped positions may."""
    return (values <= origin - side) | (values >= origin + 2 * side)


def _corner(name: str, given: Any) -> list[float]:
    try:
        corner = np.broadcast_to(np.asarray(given, np.float64), (3,))
    except (TypeError, ValueError):
        corner = np.full(3, np.nan)
    if np.isnan(corner).any() or isinstance(given, str):
        raise UsageError(f"the {name} corner must be three numbers, or one for all, not {given!r}")
    return list(corner.tolist())


def _images(name: str, low: float, high: float, period: Interval | None) -> tuple[Interval, ...]:
    """Return an interval's images in and next to the box. One that falls runs across its face."""
    is_periodic = period is not None and math.isfinite(low) and math.isfinite(high)
    origin, side = period if period and is_periodic else (0.0, 0.0)
    if low > high and low - high >= side:
        reason = (
            "by a whole box or more" if is_periodic else "and there is no periodic box to cross"
        )
        raise UsageError(f"the region's {name} falls from {low:g} to {high:g}, {reason}")
    if not is_periodic:
        return ((low, high),)
    if high - low >= side:
        return ((-math.inf, math.inf),)
    turns = math.floor((low - origin) / side)
    return tuple(
        (low - n * side, high - (n - (low > high)) * side) for n in range(turns - 1, turns + 3)
    )
