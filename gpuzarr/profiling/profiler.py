"""Gathers the timings of a job's tasks, and makes a profile and a trace of them."""

from __future__ import annotations

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpuzarr.errors import UnsupportedTypeError, UsageError, os_errors
from gpuzarr.profiling.profile import IDLE, Profile, profile_of
from gpuzarr.profiling.timings import Span, StageStats, Timings
from gpuzarr.storage.locations import Location, contains
from gpuzarr.text import json_of

# Some 30 MB of JSON. Beyond that the trace ends, and the counts go on.
_MOST_SPANS = 200_000
_SPANS_A_TASK = 4096


@dataclass
class _Worker:
    stage_stats: dict[str, StageStats] = field(default_factory=dict)
    tasks: list[Span] = field(default_factory=list)
    """Its tasks in the pass that is under way. They may overlap."""
    tracks: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "tallies" in state:  # its name in pickles of version 0.1.0
            state["stage_stats"] = state.pop("tallies")
        vars(self).update(state)

    def end_pass(self, seconds: float) -> list[Span]:
        """Count the worker's idle time in a pass, and return the gaps between its tasks.

        The time before the first and after the last is one call, as clocks may differ.
        """
        idle, gaps = self.stage_stats.setdefault(IDLE, StageStats()), []
        first = end = min((task.start for task in self.tasks), default=0)
        for task in sorted(self.tasks, key=lambda task: task.start):
            if task.start > end:
                gaps.append(Span(IDLE, 0, end, task.start - end, 0))
                idle.count(task.start - end)
            end = max(end, task.start + task.seconds)
        idle.count(max(seconds - (end - first), 0))
        return gaps


def check_profile_file(file: Location, places: Iterable[str]) -> None:
    """Refuse, before any work, a profile's file that cannot be written or lies in `places`.

    Only an earlier profile may be replaced. Any other file may be a source that the flag took.
    """
    path = Path(file).expanduser()
    if "://" in str(file) or path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"the profile {file} must be a file in an existing, local folder")
    whole = os.path.realpath(path)
    if any(contains(place, whole) or f"{whole}/".startswith(f"{place}/") for place in places):
        raise UsageError(f"the profile {file} would lie in the source or the target")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"the profile {file} cannot be written: choose another place")
    if path.is_file():
        with os_errors(f"cannot read {file}"), path.open("rb") as earlier:
            if not b'{"traceEvents"'.startswith(earlier.read(14)):
                raise UsageError(f"{file} exists, and is no profile: give the profile a new name")


class Profiler:
    """Records the calls, bytes and time of each stage. Give it to collectives as `profiler`."""

    _is_dense = False

    def __init__(self) -> None:
        self._workers: dict[str, _Worker] = {}
        self._seconds, self._spans = 0.0, 0

    def profile(self) -> Profile:
        """Return the profile so far. Printed, it is a table and a sentence on what limits work."""
        stage_stats = {name: worker.stage_stats for name, worker in sorted(self._workers.items())}
        return profile_of(self._seconds, stage_stats, self._is_dense)

    def save(self, file: Location) -> Profile:
        """Write a trace that Perfetto opens: JSON, with the profile beside its events."""
        profile = replace(self.profile(), file=os.fspath(file))
        trace = {"traceEvents": list(self._events()), "profile": json_of(profile)}
        with os_errors(f"cannot write {file}"):
            Path(file).expanduser().write_text(json.dumps(trace, separators=(",", ":")) + "\n")
        return profile

    def _events(self) -> Iterator[dict[str, Any]]:
        every = (spans for worker in self._workers.values() for spans in worker.tracks.values())
        zero = min((span.start for spans in every for span in spans), default=0)
        threads = 0
        for process, (name, worker) in enumerate(sorted(self._workers.items()), start=1):
            yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}
            tracks: dict[tuple[str, int], dict[str, int]] = {}
            kinds = worker.tracks
            for kind, span in ((kind, span) for kind, spans in kinds.items() for span in spans):
                if (place := tracks.get((kind, span.track))) is None:
                    threads += 1
                    place = {"pid": process, "tid": len(self._workers) + threads}
                    tracks[kind, span.track] = place
                    yield {"ph": "M", "name": "thread_name", **place, "args": {"name": kind}}
                start, end = (int(1e6 * (span.start - zero + s)) for s in (0, span.seconds))
                times = {"ts": start, "dur": end - start}
                yield {
                    "ph": "X",
                    "name": span.stage,
                    **place,
                    **times,
                    "args": {"bytes": span.nbytes},
                }


def check_profiler(profiler: object) -> None:
    """Raise UnsupportedTypeError unless the argument is a Profiler or None."""
    if not isinstance(profiler, Profiler | None):
        raise UnsupportedTypeError(f"profiler must be a Profiler, not {type(profiler).__name__}")


class DenseProfiler(Profiler):
    """Profiles a job in the dense mode, for which the advice differs."""

    _is_dense = True


class Pass:
    """Tells a profiler of one pass over the blocks, or of one collective.

    Those of the `workers` that get no task are idle throughout.
    """

    def __init__(self, profiler: Profiler, label: str, workers: Iterable[str] = ()) -> None:
        self._profiler, self._label, self._workers = profiler, label, profiler._workers
        for name in workers:
            self._workers.setdefault(name, _Worker())
        self._start = time.perf_counter()

    @property
    def spans_a_task(self) -> int:
        """How many calls the next task may keep for the trace."""
        return min(_SPANS_A_TASK, _MOST_SPANS - self._profiler._spans)

    def add(self, name: str, timings: Timings) -> None:
        """Add the timings of one task, which the worker of that name ran."""
        worker = self._workers.setdefault(name, _Worker())
        for stage, stats in timings.stage_stats.items():
            worker.stage_stats.setdefault(stage, StageStats()).add(stats)
        worker.tasks.append(timings.whole._replace(stage=self._label))
        self._trace(worker, "lane", timings.spans)

    def end(self) -> None:
        """End the pass, and count each worker's idle time in it."""
        seconds = time.perf_counter() - self._start
        self._profiler._seconds += seconds
        for worker in self._workers.values():
            self._trace(worker, IDLE, worker.end_pass(seconds))
            self._trace(worker, "tasks", worker.tasks)
            worker.tasks = []

    def _trace(self, worker: _Worker, kind: str, spans: list[Span]) -> None:
        kept = spans[: _MOST_SPANS - self._profiler._spans]
        worker.tracks[kind] += kept
        self._profiler._spans += len(kept)
