"""Tracks a job's progress with each array, and runs the passes that measure and write arrays."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from gpuzarr.backends.arrays import Array
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.pipelines.measures.bounding_boxes import gathered, has_boxes
from gpuzarr.pipelines.measures.masks import unmasked_extremes, with_mask_kept
from gpuzarr.pipelines.measures.outliers import fill_warnings, outlier_warnings
from gpuzarr.pipelines.planning.plan import ArrayPlan, digest
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.runner import Assignment, Runner
from gpuzarr.pipelines.runtime.survey import Survey, bucket_of
from gpuzarr.pipelines.runtime.workspace import Extremes, extremes_of, widest
from gpuzarr.pipelines.writing import tasks
from gpuzarr.pipelines.writing.journal import ArrayJournal, Journal
from gpuzarr.pipelines.writing.tasks import ArrayWriter, Written
from gpuzarr.sources.core.protocol import fill_of
from gpuzarr.sources.zarr.fingerprints import fingerprints_of
from gpuzarr.storage.boxes import BoundingBoxes
from gpuzarr.storage.record import Record

_CHECKPOINT_SECONDS = 5


@dataclass
class ArrayState:
    """Holds one array's plan, its reader and writer, and what has been measured and written."""

    plan: ArrayPlan
    survey: Survey
    block_reader: BlockReader
    unsettled_writer: ArrayWriter
    journal: ArrayJournal
    done: RangeSet = field(default_factory=RangeSet)
    found_objects: int = 0
    written_objects: int = 0
    nbytes: int = 0
    seen: Extremes = None
    samples: list[Array] = field(default_factory=list)
    """A few values of the blocks that this run has measured."""
    backends: set[str] = field(default_factory=set)
    corners: dict[int, Array] = field(default_factory=dict)
    """The bounding box of each chunk that this run has seen, if it holds particles' positions."""

    @property
    def has_boxes(self) -> bool:
        return has_boxes(self.plan.source, self.plan.layout.chunks)

    @property
    def needed(self) -> RangeSet:
        """The blocks that the target will have."""
        every = RangeSet.span(0, self.block_reader.blocks.count)
        return self.survey.occupied if self.plan.omits_unstored else every

    @property
    def has_range_error(self) -> bool:
        return bool(self.plan.settings and self.plan.settings.range_error)

    @property
    def unstored_extremes(self) -> Extremes:
        """The range of the blocks that are not read: their fill value, if that counts."""
        if not self.plan.settings or self.needed.count == self.block_reader.blocks.count:
            return None
        fill = fill_of(self.block_reader.fill_value, self.plan.dtype)
        return unmasked_extremes(extremes_of, fill, self.plan.settings, self.plan.mask)

    @property
    def extremes(self) -> Extremes:
        """The array's range, as far as it has been measured."""
        return widest([*self.journal.extremes.values(), self.unstored_extremes])

    @property
    def measured_bound(self) -> float:
        """The absolute bound that `range_error` gives for that range. Zero means exact."""
        assert self.plan.settings
        return self.plan.settings.for_range(self.extremes).abs_error or 0.0

    @property
    def settled(self) -> ArrayPlan:
        """The plan, with its `range_error` replaced by the absolute bound that it came to."""
        return settled_at(self.plan, self.journal.abs_error)

    @property
    def writer(self) -> ArrayWriter:
        """The writer that encodes with the settled bound."""
        encoder = replace(self.unsettled_writer.encoder, settings=self.settled.settings)
        return replace(
            self.unsettled_writer,
            encoder=encoder,
            mask=self.plan.mask,
            finds_boxes=self.has_boxes,
            is_resuming=self.found_objects > 0,
        )

    def count(self, written: Written) -> None:
        """Take in what a task has written."""
        self.written_objects += written.objects
        self.nbytes += written.nbytes
        self.seen = widest([self.seen, written.extremes])
        self.backends.update(filter(None, [written.backend]))
        self.corners.update(written.corners)

    def source_digest(self, journal: Journal) -> str:
        """Return a hash of the source's metadata and stamps, for the array's record."""
        return digest(journal.source, journal.files, self.survey.stamps)

    def record(self, journal: Journal) -> Record:
        """Return the record that is stored beside the finished array."""
        layout = self.plan.layout
        digests = self.source_digest(journal), journal.settings
        objects = layout.objects_in(self.needed)
        boxes = self._boxes() if self.has_boxes else None
        return Record(layout.objects.counts, objects, self.journal.abs_error, *digests, boxes=boxes)

    def _boxes(self) -> BoundingBoxes:
        layout, writer = self.plan.layout, self.unsettled_writer
        keys = map(writer.encoder.key, range(layout.objects.count))
        fingerprints = fingerprints_of(writer.target, keys, are_shards=bool(layout.shards))
        return gathered(self.plan.source, layout.chunks[0], self.corners, fingerprints)


def settled_at(plan: ArrayPlan, bound: float | None) -> ArrayPlan:
    """Return an array's plan with this absolute bound in place of any `range_error`. 0 is exact."""
    if not (plan.settings and plan.settings.range_error):
        return plan
    settings = replace(plan.settings, range_error=None, abs_error=bound or None, lossless=not bound)
    return replace(plan, settings=with_mask_kept(settings, plan.mask, plan.dtype))


def measure_ranges(
    runner: Runner, arrays: Sequence[ArrayState], checkpoint: Callable[[], None] | None = None
) -> None:
    """Measure the blocks that have not been measured yet, and call `checkpoint` now and then."""
    assignments = [
        Assignment(
            a,
            partial(tasks.measure, settings, a.plan.mask, a.plan.layout.chunks),
            a.block_reader,
            a.needed - a.journal.measured,
        )
        for a in arrays
        if (settings := a.plan.settings)
    ]
    saved = time.monotonic()
    for (array, blocks), results in runner.run_blocks("Measuring", assignments):
        extremes = array.journal.extremes
        for block, ends, samples in results:
            array.samples += samples
            bucket = bucket_of(block, array.block_reader.blocks)
            extremes[bucket] = widest([extremes.get(bucket), ends])
        array.journal.measured |= blocks
        if checkpoint and time.monotonic() > saved + _CHECKPOINT_SECONDS:
            checkpoint()
            saved = time.monotonic()


def complete_boxes(runner: Runner, arrays: Sequence[ArrayState]) -> None:
    """Find the bounding boxes that writing did not: an earlier run's, or copied streams'."""
    assignments = []
    for array in (array for array in arrays if array.has_boxes):
        rows, blocks = array.plan.layout.chunks[0], array.block_reader.blocks
        unseen = (b for b in array.needed if blocks.region(b)[0].start // rows not in array.corners)
        work = partial(tasks.enclose, rows)
        assignments.append(Assignment(array, work, array.block_reader, RangeSet.of(unseen)))
    if any(assignment.blocks for assignment in assignments):
        for (array, _), corners in runner.run_blocks("Indexing", assignments, minor=True):
            array.corners.update(corners)


def write_blocks(
    runner: Runner,
    arrays: Sequence[ArrayState],
    label: str,
    collect: Callable[[Any], None] | None = None,
) -> None:
    """Encode and write the blocks that are not done yet. `collect` gets each task's changes."""
    assignments = [Assignment(a, a.writer.write, a.block_reader, a.needed - a.done) for a in arrays]
    for (array, _), written in runner.run_blocks(label, assignments):
        if collect:
            collect(written.changes)
        array.count(written)


def warnings_from_values(name: str, state: ArrayState) -> Iterator[str]:
    """Yield warnings if an array's values show that its bound is too loose."""
    settings = state.plan.settings
    if state.has_range_error:
        yield from fill_warnings(name, state.extremes)
        keep, bound = settings.keep if settings else (), state.journal.abs_error
        yield from outlier_warnings(
            name, state.samples, state.extremes, bound, keep, state.plan.mask
        )
    elif settings and settings.abs_error and state.seen and not state.found_objects:
        least, most = widest([state.seen, state.unstored_extremes]) or state.seen
        if most - least <= settings.abs_error and (least or most):
            yield (
                f"the bound {settings.abs_error:g} on {name} is as large as its range, "
                f"{most - least:.6g}, so little of it is left"
            )
