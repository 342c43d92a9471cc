"""Checks the size that a user asks a store to fit, and describes the bound fitted to it."""

from __future__ import annotations

import math
import numbers
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from gpuzarr import text
from gpuzarr.errors import UsageError
from gpuzarr.messages import Message, Remedy, Setting, all_of, must_be
from gpuzarr.pipelines.planning.rules import folded

KINDS = ("range", "pointwise")
TOLERANCE = 0.1
"""How far from its target a store may land without a warning."""

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)(e\+?\d{1,2})?\s*(?:([kmgtpe])(i?))?b?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class SizeGoal:
    """Asks for the tightest bound under which a store has a ratio, or is no larger than a size."""

    target_ratio: float | None
    max_size: int | None
    is_pointwise: bool
    """Whether that bound is a share of each value, and not of each array's range."""

    @property
    def setting(self) -> Setting:
        return Setting("max_size" if self.max_size else "target_ratio")

    def nbytes_for(self, source_nbytes: int) -> int:
        """Return the size that the store may have."""
        return self.max_size or max(int(source_nbytes / (self.target_ratio or 1)), 1)


@dataclass(frozen=True)
class Fit:
    """The bound that was chosen for a `target_ratio` or a `max_size`, and what came of it."""

    target_ratio: float | None
    """The ratio that was asked for, or None."""
    max_size: int | None
    """The most bytes that were allowed, or None."""
    target_nbytes: int
    """The size of store that the request amounts to."""
    range_error: float | None
    """The chosen bound, as a share of each array's sampled range. It is None for a pointwise fit,
    and if no value had to change."""
    pointwise_error: float | None
    """The chosen bound of a pointwise fit, or None."""
    estimated_nbytes: int
    """The store's size under that bound, as the samples predict it."""
    is_met: bool | None = None
    """Whether the store is within `max_size`, or at most 10% short of the ratio. It is None in a
    plan."""

    def __str__(self) -> str:
        bound = text.bound_text(None, self.pointwise_error)
        if self.range_error:
            bound = f"{self.range_error:g} of each array's range"
        goal = f"a ratio of {self.target_ratio:g}" if self.target_ratio else None
        goal = goal or f"at most {text.size_text(self.target_nbytes)}"
        estimate = text.size_text(self.estimated_nbytes)
        return f"{bound}, for {goal}; the samples gave {estimate}"


def check_goal(
    target_ratio: Any, max_size: Any, fit: Any, general: dict[str, Any]
) -> SizeGoal | None:
    """Return the arguments of those names as a goal, or None. `general` has the other bounds."""
    if target_ratio is None and max_size is None:
        if fit is not None:
            either = Setting("target_ratio", ...), Setting("max_size", ...)
            raise UsageError(
                Message("{} needs a size to fit", Setting("fit")), Remedy("give {} or {}", *either)
            )
        return None
    if target_ratio is not None and max_size is not None:
        raise UsageError(Message("give only one of {}", all_of(["target_ratio", "max_size"])))
    if (kind := folded("range" if fit is None else fit)) not in KINDS:
        raise UsageError(must_be("fit", " or ".join(map(repr, KINDS)), fit))
    if max_size is not None:
        goal = SizeGoal(None, _size(max_size), kind == "pointwise")
    elif isinstance(target_ratio, numbers.Real) and 1 < float(target_ratio) < math.inf:
        goal = SizeGoal(float(target_ratio), None, kind == "pointwise")
    else:
        raise UsageError(must_be("target_ratio", "a number above 1, such as 10", target_ratio))
    if given := [
        name for name, value in general.items() if value is not None and value is not False
    ]:
        raise UsageError(
            Message("{} chooses the general bound, so give no {}", goal.setting, Setting(given[0])),
            Remedy("to fix the bound of some arrays, name them with {}", Setting("fields")),
        )
    return goal


def _size(given: Any) -> int:
    nbytes = 0
    if isinstance(given, str) and (found := _SIZE.fullmatch(given)):
        digits, exponent, prefix, is_binary = found.groups(default="")
        power = "kmgtpe".index(prefix.lower()) + 1 if prefix else 0
        nbytes = int(Decimal(digits + exponent) * (1024 if is_binary else 1000) ** power)
    elif isinstance(given, numbers.Real) and math.isfinite(given):
        nbytes = int(float(given))
    if nbytes < 1:
        raise UsageError(must_be("max_size", "a size such as 2TB, 500GiB or 1000000", given))
    return nbytes
