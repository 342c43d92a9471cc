"""Counts the calls, bytes and time of each stage of a job, in memory that does not grow with it."""

from __future__ import annotations

import math
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

# So a percentile is within 2.2%.
_BINS_AN_OCTAVE = 16


@dataclass
class StageStats:
    """Holds the totals of one stage, and histograms of its calls' sizes and times."""

    calls: int = 0
    nbytes: int = 0
    seconds: float = 0.0
    queued_seconds: float = 0.0
    """The time spent waiting for a turn at the stage."""
    sizes: Counter[int] = field(default_factory=Counter)
    """The calls, by the least power of two that holds their bytes."""
    latencies: Counter[int] = field(default_factory=Counter)

    def count(self, seconds: float, nbytes: int = 0, queued_seconds: float = 0.0) -> None:
        """Count one call."""
        self.calls += 1
        self.nbytes += nbytes
        self.seconds += seconds
        self.queued_seconds += queued_seconds
        self.latencies[round(_BINS_AN_OCTAVE * math.log2(max(seconds, 1e-9)))] += 1
        if nbytes:
            self.sizes[1 << (nbytes - 1).bit_length()] += 1

    def add(self, other: StageStats) -> None:
        """Add the counts of another thread, task or worker."""
        self.calls += other.calls
        self.nbytes += other.nbytes
        self.seconds += other.seconds
        self.queued_seconds += other.queued_seconds
        self.sizes.update(other.sizes)
        self.latencies.update(other.latencies)

    def latency(self, share: float) -> float:
        """Return the time within which that share of the calls ended."""
        wanted = share * self.calls
        for latency, calls in sorted(self.latencies.items()):
            if (wanted := wanted - calls) <= 0:
                return float(2 ** (latency / _BINS_AN_OCTAVE))
        return 0.0


class Span(NamedTuple):
    """One call of a stage, as a trace shows it."""

    stage: str
    track: int
    """Spans of one track never overlap."""
    start: float
    """In seconds since the epoch, by its own machine's clock."""
    seconds: float
    nbytes: int


class Timings(NamedTuple):
    """What one task or collective has recorded."""

    whole: Span
    """From the recorder's start to its end."""
    stage_stats: dict[str, StageStats]
    spans: list[Span]


class Recorder:
    """Counts every call, from any thread, and keeps the first ones whole for a trace."""

    def __init__(self, most_spans: int) -> None:
        self._most_spans = most_spans
        self._stage_stats: dict[str, StageStats] = {}
        self._spans: list[Span] = []
        self._lock = threading.Lock()
        self._start = time.perf_counter()
        self._epoch = time.time() - self._start

    def record(
        self,
        stage: str,
        track: int,
        nbytes: int,
        asked: float,
        start: float,
        end: float | None = None,
    ) -> None:
        """Count a call, which by default ends now. The times are those of `time.perf_counter`."""
        seconds = (time.perf_counter() if end is None else end) - start
        with self._lock:
            if stage not in self._stage_stats:
                self._stage_stats[stage] = StageStats()
            self._stage_stats[stage].count(seconds, nbytes, start - asked)
            if len(self._spans) < self._most_spans:
                self._spans.append(Span(stage, track, self._epoch + start, seconds, nbytes))

    def finish(self, name: str, nbytes: int) -> Timings:
        """Return what was recorded, with one span of that name for the whole time."""
        seconds = time.perf_counter() - self._start
        whole = Span(name, threading.get_ident(), self._epoch + self._start, seconds, nbytes)
        return Timings(whole, self._stage_stats, self._spans)
