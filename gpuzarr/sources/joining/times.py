"""Converts CF's times and durations between units, by way of whole ticks, so that none moves.

A tick is a microsecond, to which cftime also rounds, or a nanosecond where some units need that.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.format.elements import DType

_SECOND, _MICROSECOND = 10**9, 1000
_DAY = 86400 * _SECOND
NANOSECONDS = {
    "days": _DAY,
    "hours": 3600 * _SECOND,
    "minutes": 60 * _SECOND,
    "seconds": _SECOND,
    "milliseconds": 10**6,
    "microseconds": _MICROSECOND,
    "nanoseconds": 1,
}
"""The length of each unit, from the longest to the shortest."""
_SHORT_NAMES = {
    "d": "days",
    **dict.fromkeys(("h", "hr", "hrs"), "hours"),
    **dict.fromkeys(("min", "mins"), "minutes"),
    **dict.fromkeys(("s", "sec", "secs"), "seconds"),
    **dict.fromkeys(("ms", "msec", "msecs"), "milliseconds"),
    **dict.fromkeys(("us", "usec", "usecs"), "microseconds"),
    "ns": "nanoseconds",
}
_CALENDAR_UNITS = {("months", "360_day"): 30 * _DAY, ("common_years", "noleap"): 365 * _DAY}
_CALENDARS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
GREGORIAN = {"standard", "proleptic_gregorian"}
"""These two calendars have the same dates from 15 October 1582 on."""
_REFORM = 2299161 * _DAY  # that day, as a Julian day
_SINCE = re.compile(r"\s*(\w+)\s+since\s+(.*?)\s*", re.IGNORECASE)
_REFERENCE = re.compile(
    r"(?P<date>[+-]?\d+-\d+-\d+)"
    r"(?:(?:\s+|[T_])(?P<hour>\d\d?)(?::(?P<minute>\d\d?)"
    r"(?::(?P<second>\d\d?)(?:\.(?P<fraction>\d*))?)?)?)?"
    r"\s*(?:Z|UTC|GMT)?\s*(?:(?P<sign>[+-]?)(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?)?",
    re.IGNORECASE,
)


class UnfitError(ValueError):
    """Values cannot be converted without a change. The text is a clause that says why."""


def calendar_of(units: str | None, calendar: Any) -> str | None:
    """Return the usual name of a variable's calendar, or None if its units are no dates."""
    if not (units and _SINCE.fullmatch(units)):
        return None
    name = str(calendar or "standard").strip().lower()
    return _CALENDARS.get(name, name)


def unit_length(units: str, calendar: str | None = None) -> int | None:
    """Return how many nanoseconds a unit such as "hours" has, or None if that is not fixed."""
    word = units.strip().lower()
    word = _SHORT_NAMES.get(word) or word.removesuffix("s") + "s"
    return NANOSECONDS.get(word) or _CALENDAR_UNITS.get((word, calendar or ""))


@dataclass(frozen=True)
class Clock:
    """The meaning of units such as "days since 2000-01-01", or of a duration's, in nanoseconds."""

    unit: int
    epoch: int = 0
    """Since the day that the calendar's ordinals count from."""
    since: str = field(default="", compare=False)
    """The end of the units, such as " since 2000-01-01"."""
    calendar: str | None = None

    def ticks(self, values: Array, base: Clock, tick: int) -> Array:
        """Return finite values as whole ticks since the epoch of `base`."""
        per_unit, shift = self.unit // tick, (self.epoch - base.epoch) // tick
        if not values.size:
            return np.zeros(values.shape, np.int64)
        ends = float(values.min()) * per_unit, float(values.max()) * per_unit
        if not max(abs(shift), *(abs(end + s) for end in ends for s in (0, shift))) < 2**63 - 2**40:
            raise UnfitError("its times lie too far from the other times' reference date")
        if self.calendar != base.calendar and self.epoch + ends[0] * tick < _REFORM:
            raise UnfitError(
                f"the calendars {self.calendar} and {base.calendar} differ before October 1582"
            )
        if values.dtype.kind != "f":
            return values.astype(np.int64) * per_unit + shift
        whole = np.floor(values.astype(np.float64))
        rest = (values - whole) * per_unit
        if self.unit >= _SECOND:  # as in cftime, what is this near to a whole second stands for it
            seconds = np.rint(rest / (_SECOND // tick)) * (_SECOND // tick)
            rest = np.where(abs(rest - seconds) * tick < _MICROSECOND, seconds, rest)
        return whole.astype(np.int64) * per_unit + np.rint(rest).astype(np.int64) + shift

    def numbers(self, ticks: Array, tick: int, dtype: DType) -> Array | None:
        """Return ticks since this clock's epoch in its units, or None if the type changes any."""
        per_unit = self.unit // tick
        # In lowest terms the quotient is rounded only once, and readers get whole hours back.
        common = np.gcd(ticks, per_unit)
        exact = (ticks // common) / (per_unit // common) if dtype.kind == "f" else ticks // per_unit
        with np.errstate(over="ignore"):
            numbers: Array = exact.astype(dtype)
        is_same = np.isfinite(numbers).all() and (self.ticks(numbers, self, tick) == ticks).all()
        return numbers if is_same else None

    def date(self, value: float) -> str:
        """Spell one of this clock's times for a message."""
        import cftime

        days = value * self.unit / _DAY
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return str(cftime.num2date(days, f"days{self.since}", str(self.calendar)))
        except (ValueError, OverflowError):
            return f"{value:g}"


def tick_for(clocks: Iterable[Clock]) -> int:
    """Return the length of a tick, in nanoseconds, that suits all of these clocks."""
    return 1 if any(c.unit % _MICROSECOND or c.epoch % _MICROSECOND for c in clocks) else 1000


@lru_cache(maxsize=64)
def clock_of(units: str, calendar: str | None) -> Clock:
    """Parse the units of a time, which has a calendar, or of a duration, which has none."""
    found = _SINCE.fullmatch(units) if calendar else None
    if (unit := unit_length(found[1] if found else units, calendar)) is None:
        raise UnfitError(f"the units {units!r} have no fixed length")
    if not (found and calendar):
        return Clock(unit)
    try:
        return Clock(unit, _epoch(found[2], calendar), f" since {found[2]}", calendar)
    except (ValueError, TypeError, OverflowError) as error:
        raise UnfitError(f"the units {units!r} cannot be read ({error})") from error


def _epoch(reference: str, calendar: str) -> int:
    """Return a reference time in nanoseconds, or raise ValueError if readers disagree on it.

    cftime skips what it does not understand, such as an hour without minutes, which pandas reads.
    """
    if found := _REFERENCE.fullmatch(reference):
        part = found.groupdict("0")
        zone = (60 * int(part["zone_hour"]) + int(part["zone_minute"])) * int(f"{part['sign']}1")
        time = 60 * (60 * int(part["hour"]) + int(part["minute"]) - zone) + int(part["second"])
        seconds = _whole_seconds(part["date"], calendar) + time
        if seconds == _whole_seconds(reference, calendar):
            return seconds * _SECOND + int(part["fraction"][:9].ljust(9, "0"))
    raise ValueError("readers differ on a time that is not written like 2000-01-31 12:00:00 +01:00")


def _whole_seconds(reference: str, calendar: str) -> int:
    import cftime

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of years before 1, which CF leaves undefined
        date: Any = cftime.num2date(0, f"days since {reference}", calendar)
        return int(86400 * date.toordinal() + 3600 * date.hour + 60 * date.minute + date.second)
