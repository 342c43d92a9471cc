"""The user's settings, checked once."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuzarr.errors import UnsupportedTypeError, UsageError
from gpuzarr.format.elements import Element
from gpuzarr.format.modes import MODE_BY_NAME
from gpuzarr.format.native import cpu_module
from gpuzarr.messages import Message, Remedy, Setting, all_of, must_be

MODES = tuple(MODE_BY_NAME)
BOUNDS = ("abs_error", "range_error", "pointwise_error", "lossless")
ANY_BOUND = "abs_error, range_error, pointwise_error or lossless=True"
MAX_KEEP = 32

Keep = float | Iterable[float] | None
Limits = Iterable[float | None] | None


@dataclass(frozen=True)
class Settings:
    """How an array is to be compressed. Build one with `check_settings`.

    At most one of the four bounds is set, except that `abs_error` may be the floor of a
    `pointwise_error`.
    """

    abs_error: float | None = None
    range_error: float | None = None
    pointwise_error: float | None = None
    lossless: bool = False
    mode: str = "fast"
    keep: tuple[float, ...] = ()
    """Finite, sorted and distinct."""
    limits: tuple[float, float] | None = None

    @property
    def is_lossy(self) -> bool:
        return bool(self.abs_error or self.range_error or self.pointwise_error)

    @property
    def has_bound(self) -> bool:
        return self.is_lossy or self.lossless

    def require_bound(self, element: Element, offered: str) -> None:
        """Raise UsageError if floats have no bound. `offered` lists the ways to give one."""
        if element.is_float and not self.has_bound:
            raise UsageError(f"{element.name} data needs an error bound: give {offered}")

    def with_fill_value(self, fill_value: Any) -> Settings:
        """Keep a store's fill value. Zero is on the grid: to keep it would bar rounding to it."""
        if not fill_value:
            return self
        number = complex(fill_value)
        parts = (part for part in (number.real, number.imag) if part and math.isfinite(part))
        return replace(self, keep=tuple(sorted({*self.keep, *parts})))

    def for_range(self, extremes: tuple[float, float] | None) -> Settings:
        """Turn `range_error` into `abs_error`, given the least and greatest value, if any."""
        bound = cpu_module().share_of_range(self.range_error or 0.0, *(extremes or (0.0, 0.0)))
        return replace(self, range_error=None, abs_error=bound or None, lossless=not bound)


def check_settings(
    *,
    abs_error: float | None = None,
    range_error: float | None = None,
    pointwise_error: float | None = None,
    lossless: bool = False,
    mode: str = "fast",
    keep: Keep = (),
    limits: Limits = None,
) -> Settings:
    check_flag("lossless", lossless)
    given = abs_error, range_error, pointwise_error, lossless or None
    names = [name for name, value in zip(BOUNDS, given, strict=True) if value is not None]
    has_floor = names == ["abs_error", "pointwise_error"]
    if len(names) > 1 and not has_floor:
        raise UsageError(Message("give only one bound, not {}", all_of(names)))
    if mode not in MODES:
        raise UsageError(must_be("mode", " or ".join(map(repr, MODES)), mode))
    share = _check_bound("pointwise_error", pointwise_error)
    if share and share >= 1:
        raise UsageError(
            Message(
                "{} is a share of each value, so must be under 1, not {}",
                Setting("pointwise_error"),
                pointwise_error,
            )
        )
    return Settings(
        pointwise_error=share,
        abs_error=_check_bound("abs_error", abs_error),
        range_error=_check_bound("range_error", range_error),
        lossless=bool(lossless),
        mode=mode,
        keep=_check_keep(keep),
        limits=_check_limits(limits),
    )


def check_positive(name: str, value: float) -> float:
    number = _number(name, value)
    if not 0 < number < math.inf:
        raise UsageError(f"{name} must be a positive, finite number, not {number}")
    return float(number)


def check_flag(name: str, flag: bool) -> None:
    if not isinstance(flag, bool | np.bool_):
        raise UnsupportedTypeError(f"{name} must be True or False, not {flag!r}")


def check_count(name: str, count: int | None) -> int | None:
    """Check and return a number of threads or workers, which is None for the default."""
    if count is None:
        return None
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or count < 1:
        raise UsageError(must_be(name, "a whole number, 1 or more", count))
    return int(count)


def _number(name: str, value: Any) -> Any:
    if type(value) is float:
        return value
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bool | complex) or not isinstance(value, numbers.Number):
        raise UnsupportedTypeError(f"{name} must be a real number, not {value!r}")
    return value


def _double_not_above(value: Any) -> float:
    if value > sys.float_info.max:
        return sys.float_info.max
    double = float(value)
    return math.nextafter(double, -math.inf) if double > value else double


def _check_bound(name: str, value: float | None) -> float | None:
    if value is None:
        return None
    number = _number(name, value)
    if number != number or not 0 < number < math.inf or _double_not_above(number) == 0:
        remedy = Remedy("to keep every bit, give {} instead", Setting("lossless", True))
        raise UsageError(
            Message("{} must be a positive, finite number, not {}", Setting(name), number),
            remedy if number == 0 else None,
        )
    return _double_not_above(number)


def _parts(value: Any) -> tuple[float, ...]:
    if isinstance(value, complex | np.complexfloating):
        return float(value.real), float(value.imag)
    return (float(_number("each keep value", value)),)


def _check_keep(keep: Any) -> tuple[float, ...]:
    if keep is None:
        return ()
    if isinstance(keep, str) or not isinstance(keep, Iterable) or getattr(keep, "ndim", 1) == 0:
        keep = [keep]
    values = [part for value in keep for part in _parts(value)]
    # NaN and infinities are always kept. Adding zero turns -0.0 into 0.0, which equals it.
    finite = sorted({value + 0.0 for value in values if math.isfinite(value)})
    if len(finite) > MAX_KEEP:
        raise UsageError(
            f"at most {MAX_KEEP} values can be kept, not {len(finite)}",
            Remedy("for data with more that must be exact, give {}", Setting("lossless", True)),
        )
    return tuple(finite)


def _check_limits(limits: Any) -> tuple[float, float] | None:
    if limits is None:
        return None
    try:
        low, high = limits
    except (TypeError, ValueError):
        raise UsageError(f"limits must be a pair (low, high), not {limits!r}") from None
    low = -math.inf if low is None else float(_number("the low limit", low))
    high = math.inf if high is None else float(_number("the high limit", high))
    if not low < high:
        raise UsageError(f"limits must be (low, high) with low < high, not ({low}, {high})")
    return low + 0.0, high + 0.0
