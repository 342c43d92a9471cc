"""Plans a portable store, in which lossy arrays are the integers of their grid, with a scale.

A first pass looks at every value. An array is scaled only if integers give all its values back
bit for bit, and any other stays as a plain store has it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import UsageError
from gpuzarr.format.elements import element_of, is_float
from gpuzarr.format.header import grid_step
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import cut
from gpuzarr.messages import Message, Remedy, Setting
from gpuzarr.pipelines.planning.layout import plan_layout
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.pipelines.planning.shuffling import MAX_CHUNK_BYTES, Shuffling
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.overlap import gpu_for, run_overlapped
from gpuzarr.pipelines.runtime.runner import Assignment, Runner
from gpuzarr.pipelines.runtime.survey import survey_arrays
from gpuzarr.pipelines.runtime.workspace import Workspace
from gpuzarr.sources.core.attributes import DECODING, MASKS
from gpuzarr.sources.core.protocol import Source, SourceArray, fill_of
from gpuzarr.sources.views.scaling import (
    MAX_MISSING,
    Scaling,
    declared_missing,
    grid_codes,
    is_value,
    pieces_of,
    scaled,
)

_SAMPLED_CHUNKS = 3


def check_portable(portable: bool, file_format: str) -> None:
    """Refuse a portable target that is no Zarr store."""
    if portable and file_format != "zarr":
        raise UsageError(
            Message("{} is for Zarr stores, not for {} files", Setting("portable"), file_format),
            Remedy("leave it out, or name the target *.zarr"),
        )


@dataclass
class _Census:
    """What some values of an array need, if they are to be integers."""

    least: float = 0.0
    most: float = 0.0
    """The range of the integers, which always takes in zero."""
    missing: set[int] = field(default_factory=set)
    """The indices of the declared missing values that occur."""
    off_grid: int = 0
    example: float = -math.inf
    """The greatest of the values that are off the grid."""

    def merge(self, other: _Census) -> None:
        self.least, self.most = min(self.least, other.least), max(self.most, other.most)
        self.missing |= other.missing
        self.off_grid += other.off_grid
        self.example = max(self.example, other.example)

    def add(self, values: Array, step: float, declared: Sequence[float]) -> None:
        for piece in pieces_of(values):
            codes, is_sound = grid_codes(piece, step)
            counts = is_sound.copy()
            for index, missing in enumerate(declared):
                if (is_missing := is_value(piece, missing)).any():
                    self.missing.add(index)
                    is_sound |= is_missing
                    counts &= ~is_missing
            used, strays = codes if counts.all() else codes[counts], piece[~is_sound]
            ends = float(used.min(initial=0)), float(used.max(initial=0))
            self.merge(_Census(*ends, set(), strays.size, float(strays.max(initial=-math.inf))))


def _take_census(
    step: float, declared: Sequence[float], block_reader: BlockReader, blocks: RangeSet
) -> list[_Census]:
    def count(workspace: Workspace, block: int) -> _Census:
        census = _Census()
        for _, values in workspace.decoded_strips(block_reader, block, block_reader.blocks.piece):
            census.add(values, step, declared)
        return census

    gpu = gpu_for(block_reader) if block_reader.streams else None
    return run_overlapped(count, blocks, block_reader.block_bytes, gpu)


def portable_plan(
    plan: Plan, readable: Source, runner: Runner, plain_plan: Callable[[Source], Plan]
) -> Plan:
    """Return a plain store's plan with its arrays scaled, or with the reason why one is not.

    `readable` has the same values under the same paths, in any order. `plain_plan` plans a source.
    """
    stored = {array.path: array for array in readable.arrays}
    reasons = {array.path: _why_plain(array, stored.get(array.path)) for array in plan.arrays}
    candidates = [stored[path] for path, reason in reasons.items() if not reason]
    scalings, ways = {}, {}
    for array, census, block_reader, blocks in _survey(runner, readable, candidates):
        if reason := _why_off_grid(census, array):
            reasons[array.path] = reason
            continue
        missing = [declared_missing(array)[index] for index in sorted(census.missing)]
        scaling = Scaling.fitting(_step(array), census.least, census.most, missing)
        scalings[array.path] = scaling
        ways[array.path] = Shuffling.best_for(_samples(array, block_reader, blocks, scaling))

    # The plan's own arrays have their bounds among their attributes.
    planned = {array.path: array for array in plan.arrays}
    views = {path: scaled(planned[path].source, scaling) for path, scaling in scalings.items()}
    source = replace(plan.source, arrays=[views.get(a.path, a) for a in plan.source.arrays])
    new = plain_plan(source)
    arrays = [
        replace(array, layout=planned[array.path].layout, shuffling=ways[array.path])
        if array.path in views
        else replace(planned[array.path], plain_because=reasons[array.path])
        for array in new.arrays
    ]
    return replace(new, arrays=arrays)


def _why_plain(array: ArrayPlan, stored: SourceArray | None) -> str | None:
    """Return why an array's metadata rules out integers with a scale, or None if it does not."""
    settings = stored.codec_settings if stored and is_float(array.dtype) else {}
    if settings.get("pointwise_error"):
        return "a pointwise bound has no even grid"
    if not (stored and settings.get("abs_error") and _step(stored)):
        return "exact"
    if settings.get("mode") == "archive":
        return "the archive mode has no grid"
    if array.dtype.name not in ("float32", "float64"):
        return f"readers scale integers to float32 or float64, not to {array.dtype.name}"
    if name := next((n for n in DECODING if n in array.attributes and n not in MASKS), None):
        return f"it has a {name} of its own"
    if math.prod(array.layout.chunks) * array.dtype.itemsize > MAX_CHUNK_BYTES:
        return "its chunks are over Blosc's limit of 2 GiB"
    return None


def _why_off_grid(census: _Census, array: SourceArray) -> str | None:
    if census.off_grid:
        example = array.dtype.type(census.example)
        return f"it has values off its grid, which were stored exactly, such as {example!s}"
    if len(census.missing) > MAX_MISSING:
        return f"it has more than {MAX_MISSING} different missing values"
    return None


def _step(array: SourceArray) -> float:
    return grid_step(array.codec_settings["abs_error"], element_of(array.dtype))


def _survey(
    runner: Runner, source: Source, arrays: Sequence[SourceArray]
) -> list[tuple[SourceArray, _Census, BlockReader, RangeSet]]:
    """Look at every value. Returns each array with its census, its reader and its stored blocks."""
    grids = [(array, plan_layout(array, None, None, sharded=False).blocks) for array in arrays]
    found, assignments = [], []
    for (array, blocks), survey in zip(
        grids, survey_arrays(runner, source, grids, strict=True), strict=True
    ):
        census, step, declared = _Census(), _step(array), declared_missing(array)
        if survey.occupied.count < blocks.count:
            census.add(fill_of(array.fill_value, array.dtype), step, declared)
        block_reader = BlockReader.of(source.label(array.path), array, blocks, survey.stored)
        work = partial(_take_census, step, declared)
        assignments.append(Assignment(census, work, block_reader, survey.occupied))
        found.append((array, census, block_reader, survey.occupied))
    for (census, _), parts in runner.run_blocks("Scanning", assignments):
        for part in parts:
            census.merge(part)
    return found


def _samples(
    array: SourceArray, block_reader: BlockReader, blocks: RangeSet, scaling: Scaling
) -> list[Array]:
    """Return the integers of the middle chunks of a few blocks, which are the same in any run."""
    chunks, samples = plan_layout(array, None, None, sharded=False).chunks, []
    for block in blocks.spread(_SAMPLED_CHUNKS):
        regions = list(cut(block_reader.blocks.region(block), chunks))
        samples.append(scaling.scale(np.asarray(block_reader.read(regions[len(regions) // 2]))))
    return samples
