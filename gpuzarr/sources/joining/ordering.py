"""Puts the steps of the sources in order, by their coordinate, and finds overlaps and gaps."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError
from gpuzarr.sources.joining.encodings import Encoding
from gpuzarr.sources.joining.patterns import natural_order
from gpuzarr.sources.joining.scanning import Member, unfit
from gpuzarr.sources.joining.times import UnfitError, tick_for
from gpuzarr.text import counted

# Months differ by less than this factor, and one missing step makes more.
_GAP = 1.5
_MOST_GAPS = 5


@dataclass(frozen=True)
class Order:
    """Says where the steps of each source lie along the joined dimension."""

    length: int
    positions: list[Array]
    """For each source, the position of each of its steps."""
    warnings: list[str]

    def rank(self, member: int) -> tuple[int, int]:
        """Return a key that sorts the sources by their first step. Those with none come last."""
        return int(next(iter(self.positions[member]), self.length)), member


def order_of(members: Sequence[Member], dimension: str) -> Order:
    """Order the steps by their coordinate, or else as the sources were given."""
    filled = {index: member for index, member in enumerate(members) if member.length}
    known = [member for member in filled.values() if member.steps is not None]
    unknown = [member for member in filled.values() if member.steps is None]
    if known and unknown:
        raise JobError(
            f"{known[0].name} has the coordinate {dimension}, but {unknown[0].name} has none, "
            "so their order is not known"
        )
    order = _by_coordinate if len(known) > 1 else _as_given
    length, positions, warnings = order(filled, dimension)
    none = np.empty(0, np.int64)
    return Order(length, [positions.get(index, none) for index in range(len(members))], warnings)


def _as_given(
    members: dict[int, Member], dimension: str
) -> tuple[int, dict[int, Array], list[str]]:
    positions = {}
    ends: dict[int, int] = {}
    names: dict[int, list[str]] = {}
    for index, member in members.items():
        start = ends.get(member.kind, 0)
        positions[index] = np.arange(start, start + member.length)
        ends[member.kind] = start + member.length
        names.setdefault(member.kind, []).append(member.name)
    for one, other in itertools.pairwise(ends):
        if ends[one] != ends[other]:
            raise JobError(
                f"the variables of {names[one][0]} have {counted(ends[one], 'step')} in all, but "
                f"those of {names[other][0]} have {ends[other]}, and there is no coordinate "
                f"{dimension} to align them by"
            )
    warnings = [
        f"the sources have no coordinate {dimension}, so they are joined as they were given, with "
        f"{early} before {late}: to order them by their numbers, give a pattern in quotes"
        for given in names.values()
        if given == sorted(given)
        for early, late in itertools.pairwise(given)
        if natural_order(early) > natural_order(late)
    ]
    return max(ends.values(), default=0), positions, warnings[:1]


def _by_coordinate(
    members: dict[int, Member], dimension: str
) -> tuple[int, dict[int, Array], list[str]]:
    keys = keys_of(list(members.values()), dimension)
    values, inverse = np.unique(np.concatenate(keys), return_inverse=True)
    parts = np.split(inverse, np.cumsum([len(own) for own in keys])[:-1])
    ranks = dict(zip(members, parts, strict=True))
    if _is_falling(members, ranks, dimension):
        values, ranks = values[::-1], {i: len(values) - 1 - own for i, own in ranks.items()}
    series: dict[int, list[int]] = {}
    for index in sorted(members, key=lambda index: ranks[index][0]):
        series.setdefault(members[index].kind, []).append(index)
    joints = [pair for indices in series.values() for pair in itertools.pairwise(indices)]
    for early, late in joints:
        if ranks[late][0] <= ranks[early][-1]:
            raise JobError(
                f"{members[early].name} and {members[late].name} overlap in {dimension}: "
                f"the one ends at {step_text(members[early], -1)}, and the other begins at "
                f"{step_text(members[late], 0)}"
            )
    starting = {int(own[0]): members[index] for index, own in ranks.items()}
    adjacent = {
        int(own[-1]): (members[index], starting[own[-1] + 1])
        for index, own in ranks.items()
        if own[-1] + 1 in starting
    }
    warnings = gap_warnings(values, adjacent, dimension)
    if all(np.diff(own).all() for own in ranks.values()):
        return len(values), ranks, warnings
    # A file repeats a step, so only series with the very same steps can be aligned.
    first, *others = (np.concatenate([ranks[i] for i in indices]) for indices in series.values())
    repeating = next(members[index] for index, own in ranks.items() if not np.diff(own).all())
    if not all(np.array_equal(first, other) for other in others):
        raise JobError(
            f"{repeating.name} has the same {dimension} twice, so it cannot be aligned with the "
            "sources that hold other variables"
        )
    in_order = {index: members[index] for indices in series.values() for index in indices}
    return *_as_given(in_order, dimension)[:2], warnings


def keys_of(members: Sequence[Member], dimension: str) -> list[Array]:
    """Return the steps of each source as values that can be compared with those of the others."""
    encodings = [member.encoding or Encoding(np.dtype("f8")) for member in members]
    is_retimed = any(encodings[0].has_other_clock(other) for other in encodings)
    clocks = []
    for member, encoding in zip(members, encodings, strict=True) if is_retimed else ():
        with _naming(members, member, dimension):
            clocks.append(encoding.clock)
    keys, tick = [], tick_for(clocks)
    for index, (member, encoding) in enumerate(zip(members, encodings, strict=True)):
        steps: Any = member.steps
        if encoding.dtype.kind in "iufmM" and encoding.masked(steps).any():
            raise JobError(f"{dimension} has missing values in {member.name}")
        steps = encoding.unpack(steps) if encoding.dtype.kind in "iuf" else steps
        with _naming(members, member, dimension):
            keys.append(clocks[index].ticks(steps, clocks[0], tick) if is_retimed else steps)
    return keys


@contextlib.contextmanager
def _naming(members: Sequence[Member], member: Member, dimension: str) -> Iterator[None]:
    """Turn a failure to convert a source's times into an error that names it, and one other."""
    try:
        yield
    except UnfitError as error:
        other = members[-1 if member is members[0] else 0]
        raise unfit(dimension, other.name, member.name, error) from error


def _is_falling(members: dict[int, Member], ranks: dict[int, Array], dimension: str) -> bool:
    rising, falling = (
        next((members[i].name for i, own in ranks.items() if (sign * np.diff(own) > 0).any()), None)
        for sign in (1, -1)
    )
    if rising and rising == falling:
        raise JobError(f"{dimension} both rises and falls in {rising}, so it gives no order")
    if rising and falling:
        raise JobError(f"{dimension} rises in {rising}, but falls in {falling}")
    return bool(falling)


def gap_warnings(
    keys: Array, joints: dict[int, tuple[Member, Member]], dimension: str
) -> list[str]:
    """Return warnings of gaps. `joints` has two sources by the position of the first one's end.

    Steps that are no times, such as pressure levels, have gaps only if most are evenly spaced.
    """
    if keys.dtype.kind not in "iufmM" or len(keys) < 3:
        return []
    steps = abs(np.diff(keys.astype(np.float64)))
    usual, warnings = np.sort(steps)[(len(steps) - 1) // 2], []
    is_even = np.isclose(steps, usual, rtol=1e-3, atol=0).mean() > 0.5
    for joint, (early, late) in sorted(joints.items()):
        is_time = bool(early.encoding and early.encoding.calendar) or dimension.lower() == "time"
        # Where the output becomes less frequent, the steps on one side are as long.
        beside = [steps[near] for near in (joint - 1, joint + 1) if 0 <= near < len(steps)]
        if (is_time or is_even) and steps[joint] > _GAP * max(usual, min(beside)):
            warnings.append(
                f"{dimension} has a gap between {early.name}, which ends at "
                f"{step_text(early, -1)}, and {late.name}, which begins at {step_text(late, 0)}"
            )
    more = [f"{dimension} has {counted(len(warnings) - _MOST_GAPS, 'more gap')}"]
    return warnings[:_MOST_GAPS] + more * (len(warnings) > _MOST_GAPS)


def step_text(member: Member, index: int) -> str:
    """Spell one step of a source's coordinate for a message."""
    assert member.steps is not None
    assert member.encoding
    if member.encoding.dtype.kind not in "iuf":
        return str(member.steps[index])
    value = member.encoding.unpack(member.steps[[index]])[0]
    try:
        return member.encoding.clock.date(float(value)) if member.encoding.calendar else str(value)
    except UnfitError:
        return f"{value} {member.encoding.units}"
