"""Checks what a user asks to select: patterns for arrays, and a slice for some dimensions."""

from __future__ import annotations

import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuzarr.errors import UsageError
from gpuzarr.messages import Message, Setting, must_be

Patterns = str | Sequence[str] | None
Slices = Mapping[Any, Any] | str | Sequence[str] | None

_INDEX = re.compile(r"[-+]?\d{1,19}")


@dataclass(frozen=True)
class Selection:
    """Says which part of a source a job takes. It is false if that is all of it."""

    only: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    slices: Mapping[str, slice] = field(default_factory=dict)
    """By the name of a dimension, or the number of an axis that has no name."""

    def __bool__(self) -> bool:
        return bool(self.only or self.drop or self.slices)


def check_selection(
    only: Patterns = None, drop: Patterns = None, slices: Slices = None
) -> Selection:
    """Return the arguments of that name as a `Selection`, or raise UsageError."""
    checked: dict[str, slice] = {}
    for name, given in _pairs(slices):
        if name in checked:
            raise UsageError(Message("{} names {} twice", Setting("slices"), name))
        checked[name] = _slice(name, given)
    return Selection(_patterns("only", only), _patterns("drop", drop), checked)


def _patterns(name: str, given: Any) -> tuple[str, ...]:
    if given is None:
        return ()
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    patterns = tuple(given) if is_list else (given,)
    if not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise UsageError(must_be(name, "a pattern such as 'T*', or a list of them", given))
    if name == "only" and not patterns:  # a filter that found nothing must not select everything
        raise UsageError(Message("{} is empty, so nothing is selected", Setting(name)))
    return patterns


def _pairs(slices: Any) -> list[tuple[str, Any]]:
    if slices is None:
        return []
    if isinstance(slices, Mapping):
        return [(str(name), given) for name, given in slices.items()]
    texts = slices if isinstance(slices, list | tuple) else [slices]
    pairs = []
    for text in texts:
        for item in text.split(",") if isinstance(text, str) else [""]:
            name, _, given = item.rpartition("=")
            if not name.strip():
                example = "a dimension and its indices, such as time=0:120, or 0=0:120 for axis 0"
                raise UsageError(must_be("slices", example, text))
            pairs.append((name.strip(), given))
    return pairs


def _slice(name: str, given: Any) -> slice:
    """Return Python's slice for a slice, a range, a tuple, one index, or the text of one."""
    parts: list[Any] = list(given) if isinstance(given, tuple) else [given]
    if isinstance(given, slice | range):
        parts = [given.start, given.stop, given.step]
    elif isinstance(given, str):
        words = [word.strip() for word in given.split(":")]
        parts = [int(word) if _INDEX.fullmatch(word) else word or None for word in words]
    is_whole = (
        not isinstance(n, bool) and isinstance(n, numbers.Integral) for n in parts if n is not None
    )
    if not (1 <= len(parts) <= 3 and all(is_whole)) or parts == [None]:
        raise UsageError(
            f"the slice of {name} must be START:STOP, START:STOP:STEP or one index, in whole "
            f"numbers that count from 0, and not values of its coordinate: {given!r} is not"
        )
    parts = [None if n is None else int(n) for n in parts]
    if len(parts) == 1:
        return slice(parts[0], parts[0] + 1 or None)
    if len(parts) == 3 and parts[2] is not None and parts[2] < 1:
        raise UsageError(f"the step in the slice of {name} must be 1 or more, not {parts[2]}")
    return slice(*parts)
