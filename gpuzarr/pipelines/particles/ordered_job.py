"""Compresses a snapshot in the order that the user asks for: checks it, plans for it, and runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from gpuzarr.codecs.configuration import LATTICE
from gpuzarr.codecs.lattice import slab_shape
from gpuzarr.errors import UsageError
from gpuzarr.format.elements import is_float
from gpuzarr.format.settings import check_flag
from gpuzarr.messages import Message, Remedy, Setting, must_be
from gpuzarr.pipelines.particles import lattices, names
from gpuzarr.pipelines.particles.group_order import group_order_evidence
from gpuzarr.pipelines.particles.sorted_snapshot import SortedSnapshot, Sorting, key_field
from gpuzarr.pipelines.planning.layout import plan_layout
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.pipelines.planning.rules import Rules, folded
from gpuzarr.pipelines.sorting.scratch import ScratchSpace
from gpuzarr.pipelines.writing.job import Job
from gpuzarr.pipelines.writing.report import Report
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.snapshots.gadget.swift_cells import CELLS
from gpuzarr.storage.locations import Location, StorageOptions, folder_at
from gpuzarr.storage.protocol import Folder
from gpuzarr.storage.record import SORT_FOLDER, Record

# Along the curve, a chunk is about 1/2000 of the particles, within these many rows.
_CELL_CHUNKS, _FEWEST_ROWS, _MOST_ROWS = 2048, 1 << 13, 1 << 18
_CHUNK_BYTES = 4 << 20
_NEEDS = {names.BY_ID: "IDs that are integers", names.BY_CELL: "positions in three dimensions"}
_KEEP = Setting("keep_order", True)


@dataclass(frozen=True)
class Order:
    """The order that a user has asked for."""

    by: str
    is_kept: bool
    """Whether the store is to have the permutation too."""
    scratch: Folder | None


def check_order(
    order: Any, keep_order: bool, scratch: Location | None, options: StorageOptions
) -> Order | None:
    """Check the arguments of these names, and return the order, or None if it is not to change."""
    check_flag("keep_order", keep_order)
    if order is None:
        for name in ["keep_order"] * keep_order + ["scratch"] * (scratch is not None):
            remedy = Remedy("give {} too", Setting("order", ...))
            raise UsageError(Message("{} is for a job that sorts", Setting(name)), remedy)
        return None
    if not isinstance(order, str) or folded(order) not in names.ORDERS:
        raise UsageError(must_be("order", " or ".join(map(repr, names.ORDERS)), order))
    folder = None if scratch is None else folder_at(scratch, "scratch space", options)
    return Order(folded(order), bool(keep_order), folder)


def space_for(target: Folder, scratch: Folder | None, *, is_file: bool = False) -> ScratchSpace:
    """Return a job's scratch space: the user's, or else on the target's file system, if any."""
    if scratch is not None:
        return ScratchSpace.within(scratch, target.location)
    if target.local_path() is None:
        return ScratchSpace.temporary()
    if is_file:
        return ScratchSpace.within(next(target.parents()), target.location)
    return ScratchSpace(target, SORT_FOLDER)


def run_after_sort(
    snapshot: SortedSnapshot, job: Job, run: Callable[[Job], Report], *, progress: bool
) -> Report:
    """Sort, and then `run` a job on the sorted snapshot, with the lattices that were found.

    What would refuse the job does so before the sort, and a finished job is not sorted again.
    """
    earlier = job.earlier_run()
    if earlier and snapshot.is_stamped:
        sides = _stored_lattices(earlier) if isinstance(earlier, dict) else {}
        unread = job.with_plan(_with_lattices(job.plan, sides), reads_source=False)
        if unread.prepare().is_finished:
            snapshot.space.clear()
            return run(unread)
    snapshot.check_space(job.runner, [job.target.location])
    with snapshot.sorted(job.runner, progress=progress, resumes=True):
        return run(job.with_plan(_with_lattices(job.plan, snapshot.lattices)))


class OrderedJob:
    """The part of a job that puts a snapshot in order. Plan for its `source`, and `run` that."""

    def __init__(self, original: Source, order: Order, target: Folder) -> None:
        self._original, self._order = original, order
        warnings: list[str] = []
        self._sortings = _sortings(original, order, warnings)
        space = space_for(target, order.scratch)
        self._snapshot = SortedSnapshot(original, self._sortings, space)
        self.source = self._snapshot.source
        self.source.warnings += warnings

    def arranged(self, plan: Plan, rules: Rules) -> Plan:
        """Return the plan with chunks that suit the order, where the rules give none."""
        arrays = [self._with_chunks(array, rules) for array in plan.arrays]
        return replace(plan, arrays=arrays, order=self._order.by)

    def run(
        self, job: Job, run: Callable[[Job], Report], *, dry_run: bool, progress: bool
    ) -> Report:
        """Sort, `run` the job, and return its report with what there is to say of the order."""
        if dry_run:
            report = run(job)
            self._snapshot.check_space(job.runner, [job.target.location])
        else:
            report = run_after_sort(self._snapshot, job, run, progress=progress)
        return replace(
            report,
            order=self._order.by,
            scratch_nbytes=self._snapshot.scratch_bytes,
            seconds=report.seconds + self._snapshot.seconds,
            warnings=(*self._warnings(report, dry_run), *report.warnings),
        )

    def _warnings(self, report: Report, dry_run: bool) -> list[str]:
        found: list[str] = []
        if evidence := group_order_evidence(self._original, reads_values=not dry_run):
            template = (
                "the snapshot seems to be in group order, as {}, and a halo catalogue's offsets "
                "do not fit the store: "
            )
            found.append(
                Message(template + "decompress restores the order that they do fit", evidence)
                if self._order.is_kept
                else Message(
                    template + "to be able to restore that order, give {}", evidence, _KEEP
                )
            )
        folded_groups = {array.path.partition("/")[0] for array in report.arrays if array.lattice}
        found += [
            Message(
                "the IDs of {} number a lattice, but its {} are not whole lines of {} rows, "
                "so the store is larger than it could be",
                group,
                Setting("chunks"),
                side,
            )
            for group, side in self._snapshot.lattices.items()
            if group not in folded_groups
        ]
        return found

    def _with_chunks(self, array: ArrayPlan, rules: Rules) -> ArrayPlan:
        group, shape = array.path.partition("/")[0], array.layout.shape
        is_sorted = group in self._sortings and shape[:1] == (self._snapshot.rows[group],)
        if not is_sorted or {"chunks", "shards"} & rules.for_field(array.path).keys():
            return array
        row_bytes = max(math.prod(shape[1:]) * array.dtype.itemsize, 1)
        if self._order.by == names.BY_CELL:
            rows = min(
                max(1 << (shape[0] // _CELL_CHUNKS).bit_length() >> 1, _FEWEST_ROWS), _MOST_ROWS
            )
            rows = max(min(rows, shape[0], _CHUNK_BYTES // row_bytes), 1)
        elif (side := lattices.cube_side(shape[0])) and _may_fold(array):
            rows = lattices.slab_rows(side, row_bytes)
        else:
            return array
        chunks, sharded = (rows, *(max(n, 1) for n in shape[1:])), array.layout.shards is not None
        return replace(array, layout=plan_layout(array.source, chunks, None, sharded=sharded))


def _sortings(source: Source, order: Order, warnings: list[str]) -> dict[str, Sorting]:
    """Decide which types are sorted, and refuse an order that would lose something."""
    asked = Setting("order", order.by)
    rows = {group: count for group, count in names.particle_rows(source).items() if count}
    if not rows or layout.HEADER not in source.groups:
        raise UsageError(
            Message("{} is for a snapshot's particles, and {} has none", asked, source.name)
        )
    groups = [group for group in rows if key_field(source, group, order.by)]
    if not groups:
        what = "what is selected of " * bool(source.unselected) + source.name
        raise UsageError(Message("{} needs {}, which {} lacks", asked, _NEEDS[order.by], what))
    warnings += [
        f"{group} keeps its order, as it has no {_NEEDS[order.by]}"
        for group in rows
        if group not in groups
    ]
    has_rows = {g for g in groups if names.array_at(source, g, names.ORIGINAL_ROW)}
    if taken := next((g for g in has_rows if not names.orders_of(source, g)), None):
        raise UsageError(f"{taken}/{names.ORIGINAL_ROW} has the name that a sorted store needs")
    if loose := names.loose_arrays(source):
        fault = f"{loose[0].path} {names.why_loose(loose[0])}, so it cannot be sorted with them"
        if not order.is_kept:
            raise UsageError(fault, Remedy("give {} or {}", _KEEP, Setting("drop", loose[0].path)))
        warnings.append(f"{fault}: it fits them once decompress has restored their order")
    if CELLS in source.groups and not order.is_kept:
        template = "SWIFT's Cells fit only the old order, so exports lack them unless you give {}"
        warnings.append(Message(template, _KEEP))
    return {g: Sorting(order.by, order.is_kept and g not in has_rows) for g in groups}


def _may_fold(array: ArrayPlan) -> bool:
    """Return whether an array can be coded as a lattice. Integers gain nothing from that."""
    return bool(array.settings) and is_float(array.dtype) and len(array.layout.shape) <= 2


def _with_lattices(plan: Plan, sides: Mapping[str, int]) -> Plan:
    """Return the plan with the floats of these types coded as lattices, if their chunks allow."""

    def folded_array(array: ArrayPlan) -> ArrayPlan:
        side = sides.get(array.path.partition("/")[0])
        fits = side and _may_fold(array) and slab_shape(array.layout.chunks, side)
        return replace(array, lattice=side) if fits else array

    return replace(plan, arrays=list(map(folded_array, plan.arrays)))


def _stored_lattices(records: Mapping[str, Record]) -> dict[str, int]:
    """Return the side of each type's lattice, from the metadata that a finished job recorded."""

    def side_in(value: Any) -> Any:
        if isinstance(value, dict) and LATTICE in value:
            return value[LATTICE]
        inner = (
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        )
        return next(filter(None, map(side_in, inner)), None)

    sides = ((path.partition("/")[0], side_in(record.metadata)) for path, record in records.items())
    return {group: side for group, side in sides if side}
