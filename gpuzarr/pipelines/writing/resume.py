"""Counts what an earlier run wrote as done, once it is clear that the source is the same.

Stamps show most changes. Where they cannot, or where a failed read gave cause for a repair, the
finished objects are made again and compared.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.pipelines.runtime.calls import Task
from gpuzarr.pipelines.runtime.runner import Assignment, Runner
from gpuzarr.pipelines.runtime.survey import blocks_in
from gpuzarr.pipelines.writing.journal import Journal
from gpuzarr.pipelines.writing.state import ArrayState, measure_ranges
from gpuzarr.sources.core.protocol import Origin
from gpuzarr.storage.record import Record

Earlier = Journal | dict[str, Record]
"""What a job leaves: its journal, or once it has finished, a record for each array."""
UNRECORDED = "unrecorded"
"""The `source` of a record that is made up for a store that keeps none. All values are compared."""

_BLOCKS_A_SEARCH = 256
# How many finished blocks are compared even if nothing hints at a change.
_SPOT_CHECKS = {Origin.STAMPED: 2, Origin.UNSTAMPED: 8, Origin.HELD: 0}


def resume_from(
    runner: Runner,
    arrays: Sequence[ArrayState],
    journal: Journal,
    earlier: Earlier,
    *,
    reads_source: bool = True,
) -> str | None:
    """Mark the blocks that an earlier run finished as done, and update the journal.

    Returns None if the job can resume, or else a phrase that says how the source has changed.
    """
    doubts, journal.read_failed = [], isinstance(earlier, Journal) and earlier.read_failed
    for array in arrays:
        doubtful = _restore_journal(array, journal, earlier)
        if doubtful is None:
            return "its size, time or metadata differs"
        if array.plan.source.origin is Origin.HELD:
            doubtful |= array.needed
        _forget_measures(array, doubtful)
        doubts.append((array, doubtful))

    if not reads_source:
        _find_written(runner, [(array, array.needed) for array in arrays])
        return None
    settled = [a for a, doubtful in doubts if doubtful and a.journal.abs_error is not None]
    measure_ranges(runner, settled)
    if any(array.measured_bound != array.journal.abs_error for array in settled):
        return "its range is not what it was"

    begun = _find_written(runner, [(array, array.needed | doubtful) for array, doubtful in doubts])
    is_unrecorded = isinstance(earlier, dict) and UNRECORDED in (r.source for r in earlier.values())
    if is_unrecorded and any(array.needed - array.done for array in arrays):
        return "the store lacks some of the objects that it gives"
    assignments = []
    for (array, doubtful), blocks in zip(doubts, begun, strict=True):
        compared = blocks & doubtful | blocks.spread(_SPOT_CHECKS[array.plan.source.origin])
        assignments.append(
            Assignment(None, array.writer.first_difference, array.block_reader, compared)
        )
    for _, key in runner.run_blocks("Comparing", assignments, minor=True):
        if key:
            return f"{key} is not what it now gives, or is damaged"
    return None


def _restore_journal(array: ArrayState, journal: Journal, earlier: Earlier) -> RangeSet | None:
    """Take over what an earlier run knew of an array, and compare the source's stamps.

    Returns the blocks that a repair may have changed, or None if nothing excuses a change.
    """
    path, blocks = array.plan.path, array.block_reader.blocks
    if isinstance(earlier, dict):
        array.journal.abs_error = earlier[path].abs_error if array.has_range_error else None
        if earlier[path].source == UNRECORDED:
            return RangeSet.span(0, blocks.count)
        return RangeSet() if earlier[path].source == array.source_digest(journal) else None
    old, new = earlier.arrays[path], array.survey.stamps
    buckets = [
        bucket for bucket in {*new, *old.stamps} if new.get(bucket) != old.stamps.get(bucket)
    ]
    same_files = earlier.files == journal.files
    changed = blocks_in(buckets, blocks) if same_files else RangeSet.span(0, blocks.count)
    array.journal = journal.arrays[path] = replace(old, stamps=new)
    journal.read_failed &= not changed  # the repair has been made
    return changed if earlier.read_failed or not changed else None


def _forget_measures(array: ArrayState, doubtful: RangeSet) -> None:
    if doubtful:
        blocks, journal = array.block_reader.blocks, array.journal
        stale = [bucket for bucket in journal.extremes if blocks_in([bucket], blocks) & doubtful]
        journal.measured -= blocks_in(stale, blocks)
        for bucket in stale:
            del journal.extremes[bucket]


def _find_written(
    runner: Runner, candidates: Sequence[tuple[ArrayState, RangeSet]]
) -> list[RangeSet]:
    """List the target's objects, mark whole blocks as done, and return those with any object."""

    def searches() -> Iterator[Task]:
        for index, (array, blocks) in enumerate(candidates):
            numbers, find = iter(blocks), array.unsettled_writer.find
            is_local = array.block_reader.is_held or blocks.count <= _BLOCKS_A_SEARCH
            while taken := RangeSet.of(itertools.islice(numbers, _BLOCKS_A_SEARCH)):
                yield Task(index, find, (taken,), taken.count, is_local=is_local)

    begun, total = [RangeSet() for _ in candidates], sum(blocks.count for _, blocks in candidates)
    for index, found in runner.run("Checking", searches(), total, minor=True):
        array = candidates[index][0]
        array.done |= found.whole_blocks
        array.found_objects += found.objects
        array.nbytes += found.nbytes
        begun[index] |= found.begun_blocks
    return begun
