"""Times calls in turn, so that a drift in the machine's speed falls on all of them alike."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from time import perf_counter

Call = Callable[[], object]
Stopwatch = Callable[[Call], float]


def wall_seconds(call: Call) -> float:
    """Return how long a call takes by the wall clock."""
    start = perf_counter()
    result = call()
    seconds = perf_counter() - start
    del result  # freeing it is no part of the work
    return seconds


def median_seconds(
    calls: Sequence[Call], rounds: int, stopwatch: Stopwatch = wall_seconds
) -> list[float]:
    """Return the median time of each call, after one more round that only warms up."""
    _, *timed = ([stopwatch(call) for call in calls] for _ in range(1 + rounds))
    return [statistics.median(seconds) for seconds in zip(*timed, strict=True)]
