"""Plans and runs the sort of one table, which is a sample sort in as few passes as suit its size.

    pass      sort each run of rows -> choose splitters from samples -> cut the runs into pieces
    finish    find the order of the rows within each bucket

A bucket is the pieces of all runs between two splitters. Each pass writes the table once, and
leaves smaller buckets. The last step moves no rows: a `SortedReader` gathers a bucket's pieces and
puts them in order whenever they are read. A table that fits in one bucket needs no pass.

The result is that of a stable sort, whatever the sizes, the workers or the interruptions. Every
file appears whole, so a later run does only what is missing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.pipelines.runtime.calls import Task
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.sorting import steps
from gpuzarr.pipelines.sorting.columns import (
    BUCKETS,
    EDGES,
    PIECES,
    Column,
    RegroupedReader,
    SortedReader,
)
from gpuzarr.pipelines.sorting.scratch import ScratchFiles

# A worker holds a run's keys and their order, and three copies of one of its columns.
RUN_ROWS, _RUN_BYTES = 1 << 22, 96 << 20
_BUCKETS_A_RUN = 8
# A pass cuts a run into no more pieces than this, so that each is still worth a request.
MOST_PIECES = 2048
_ORDER_BYTES = 4


@dataclass(frozen=True)
class TableSort:
    """The sort of one table's columns by the first of them, which holds integers."""

    files: ScratchFiles
    rows: int
    run_rows: int
    bucket_counts: tuple[int, ...]
    """How many buckets there are after each pass."""
    is_local: bool
    """Whether only this process can read the columns."""

    @classmethod
    def of(cls, files: ScratchFiles, rows: int, widest_row: int, *, is_local: bool) -> TableSort:
        """Plan the sort of so many rows, given the most bytes that any column has in one."""
        run_rows = max(min(RUN_ROWS, _RUN_BYTES // widest_row), _BUCKETS_A_RUN)
        buckets = -(-rows // (run_rows // _BUCKETS_A_RUN))
        passes = next(count for count in range(64) if MOST_PIECES**count >= buckets)
        counts = [math.ceil(buckets ** (n / passes)) for n in range(1, passes + 1)]
        return cls(files, rows, run_rows, tuple(counts), is_local)

    def scratch_bytes(self, row_bytes: int) -> int:
        """Return the most space that it takes, given the bytes of all columns in one row."""
        return self.rows * (row_bytes * min(len(self.bucket_counts), 2) + _ORDER_BYTES)

    def reader(self, column: Column) -> SortedReader:
        """Return what reads a column in sorted order, after `run`."""
        return SortedReader(self.files, self._after(len(self.bucket_counts), column))

    def run(
        self,
        runner: Runner,
        columns: Sequence[Column],
        summarise: Callable[[Array], Array],
    ) -> list[Array]:
        """Sort, and return what `summarise` makes of each bucket's sorted keys, in their order."""
        if not self.rows:
            return []
        passes = len(self.bucket_counts)
        done = max((n for n in range(1, passes + 1) if self._pass(n).has(BUCKETS)), default=0)
        for number in range(done + 1, passes + 1):
            self.files.delete(f"pass{number - 2}")
            self._run_pass(runner, number, [self._after(number - 1, c) for c in columns])
        self.files.delete(f"pass{passes - 1}")
        edges = self.files.remembered(
            EDGES,
            lambda: self._pass(passes).load(BUCKETS)[0] if passes else np.array([0, self.rows]),
        ).tolist()
        key = self._after(passes, columns[0])
        groups = [
            (self.files, key, first, edges[first : first + _BUCKETS_A_RUN + 1], summarise)
            for first in range(0, len(edges) - 1, _BUCKETS_A_RUN)
        ]
        found = self._map(runner, "Merging", steps.order_buckets, groups)
        return [summary for summaries in found for summary in summaries]

    def _pass(self, number: int) -> ScratchFiles:
        return self.files.below(f"pass{number}")

    def _after(self, passes: int, column: Column) -> Column:
        """Return a column with its rows as they lie after so many passes."""
        if not passes:
            return column
        reader = RegroupedReader(self._pass(passes), self.run_rows, column.name, column.dtype)
        return replace(column, reader=reader)

    def _run_pass(self, runner: Runner, number: int, columns: Sequence[Column]) -> None:
        files, count = self._pass(number), self.bucket_counts[number - 1]
        starts = enumerate(range(0, self.rows, self.run_rows))
        runs = [(run, start, min(start + self.run_rows, self.rows)) for run, start in starts]
        row_bytes = sum(column.row_bytes for column in columns)
        samples = self._map(
            runner,
            "Sorting",
            steps.sort_run,
            [(files, columns, *run) for run in runs],
            [(stop - start) * row_bytes for _, start, stop in runs],
        )
        keys, rows = (np.concatenate(part) for part in zip(*samples, strict=True))
        ranks = np.unique(np.arange(count) * len(keys) // count)[1:]
        chosen = np.argsort(keys, kind="stable")[ranks]
        files.save(steps.SPLITTER_KEYS, keys[chosen])
        files.save(steps.SPLITTER_ROWS, rows[chosen])

        cuts = [(files, columns[0], *run) for run in runs]
        pieces = np.concatenate(self._map(runner, "Splitting", steps.cut_run, cuts))
        pieces = pieces[np.argsort(pieces[:, 0], kind="stable")]
        firsts = np.searchsorted(pieces[:, 0], np.arange(len(chosen) + 2))
        edges = np.concatenate([[0], np.cumsum(pieces[:, 2])])[firsts]
        files.write(PIECES, np.ascontiguousarray(pieces[:, 1:], "<i8"))
        self.files.settle(f"pass{number}")
        files.save(BUCKETS, np.stack([edges, firsts]))
        self.files.settle(f"pass{number}")

    def _map(
        self,
        runner: Runner,
        label: str,
        work: Callable[..., Any],
        calls: Sequence[tuple[Any, ...]],
        nbytes: Sequence[int] | None = None,
    ) -> list[Any]:
        """Make the calls on the workers. With the `nbytes` of each, progress shows their sum."""
        weights = nbytes or [1] * len(calls)
        tasks: Iterable[Task] = (
            Task(index, work, arguments, weights[index], is_local=self.is_local)
            for index, arguments in enumerate(calls)
        )
        results = dict(runner.run(label, tasks, sum(weights), minor=nbytes is None))
        return [results[index] for index in range(len(calls))]
