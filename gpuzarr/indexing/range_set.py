"""Defines `RangeSet`, a set of integers in which a million in a row take no more room than one."""

from __future__ import annotations

import bisect
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class RangeSet:
    """An immutable set of integers, held as sorted ranges. It supports `|`, `&` and `-`."""

    edges: tuple[int, ...] = ()
    """The start and the stop of each run, strictly rising."""

    @classmethod
    def span(cls, start: int, stop: int) -> RangeSet:
        """Return the set of the numbers from `start` up to, but not including, `stop`."""
        return cls((start, stop) if start < stop else ())

    @classmethod
    def of(cls, numbers: Iterable[int]) -> RangeSet:
        """Return the set of the given numbers, which may come in any order and repeat."""
        edges: list[int] = []
        for number in sorted(set(numbers)):
            if edges and edges[-1] == number:
                edges[-1] += 1
            else:
                edges += number, number + 1
        return cls(tuple(edges))

    @property
    def count(self) -> int:
        return sum(self.edges[1::2]) - sum(self.edges[::2])

    def at(self, ranks: Iterable[int]) -> Iterator[int]:
        """Yield the numbers that have these ranks in the set, where the smallest has rank 0."""
        ends = list(itertools.accumulate(map(operator.sub, self.edges[1::2], self.edges[::2])))
        for rank in ranks:
            run = bisect.bisect(ends, rank)
            yield self.edges[2 * run + 1] - ends[run] + rank

    def spread(self, count: int) -> RangeSet:
        """Return at most `count` of the numbers, evenly spaced from the first to the last."""
        last = self.count - 1
        if last < count:
            return self
        return RangeSet.of(self.at(i * last // max(count - 1, 1) for i in range(count)))

    def split(self, count: int) -> Iterator[RangeSet]:
        """Yield the numbers in rising order, in sets of at most `count`."""
        numbers = iter(self)
        while part := RangeSet.of(itertools.islice(numbers, count)):
            yield part

    def __bool__(self) -> bool:
        return bool(self.edges)

    def __contains__(self, number: int) -> bool:
        return bisect.bisect(self.edges, number) % 2 == 1

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(map(range, self.edges[::2], self.edges[1::2]))

    def __or__(self, other: RangeSet) -> RangeSet:
        return self._combined(other, operator.or_) if other else self

    def __sub__(self, other: RangeSet) -> RangeSet:
        return self._combined(other, operator.gt) if other else self

    def __and__(self, other: RangeSet) -> RangeSet:
        return self - (self - other)

    def _combined(self, other: RangeSet, keeps: Callable[[bool, bool], bool]) -> RangeSet:
        """Return the numbers that `keeps` accepts, given whether each of the sets has them.

        Outside the span of `other` nothing changes, so a small one is cheap.
        """
        first = bisect.bisect_left(self.edges, other.edges[0])
        last = bisect.bisect(self.edges, other.edges[-1])
        edges: list[int] = []
        for edge in sorted({*self.edges[first:last], *other.edges}):
            if keeps(edge in self, edge in other) != (first + len(edges)) % 2:
                edges.append(edge)
        return RangeSet((*self.edges[:first], *edges, *self.edges[last:]))
