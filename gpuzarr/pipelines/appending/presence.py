"""Finds which steps of a source a store has already, and checks that the others follow its end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.errors import JobError
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import Region, cut, overlap, shape_of, whole
from gpuzarr.messages import Remedy, Setting
from gpuzarr.pipelines.appending.matching import Match
from gpuzarr.pipelines.measures.masks import add_to_stats
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.runner import Assignment, Runner
from gpuzarr.pipelines.verification.pairing import make_pair
from gpuzarr.pipelines.verification.tasks import Checker
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.joining.details import Span, name_digest
from gpuzarr.sources.joining.join import Joined
from gpuzarr.sources.joining.ordering import gap_warnings, keys_of, step_text
from gpuzarr.sources.joining.placing import (
    coordinate_steps,
    parts_of,
    placed,
    positions_by_coordinate,
    positions_by_name,
)
from gpuzarr.sources.joining.scanning import Member, coordinate_of
from gpuzarr.sources.joining.segments import along, segments_of


@dataclass(frozen=True)
class Presence:
    """Says which steps of a source are new to a store."""

    is_new: Array
    skipped: list[str]
    """The names of the sources that the store holds already."""
    parts: list[Span]
    """What the store is to record of its parts, if it has no coordinate."""
    warnings: list[str]


def find_presence(
    runner: Runner, store: Source, length: int, joined: Joined, matches: list[Match]
) -> Presence:
    """Compare the source with a store of that length. Steps that both have must agree."""
    source, dimension = joined.source, joined.dimension
    stored, given = coordinate_steps(store, dimension), coordinate_steps(source, dimension)
    warnings = []
    if stored and given:
        keys = keys_of([stored, given], dimension)
        positions = positions_by_coordinate(*keys)
        warnings = _check_order(joined, stored, given, keys, positions)
    else:
        positions = positions_by_name(store, joined)
    coordinate = coordinate_of(store, dimension)
    compared = [m for m in matches if m.stored is not coordinate]
    differing = _differences(runner, store, length, joined, compared, positions)
    for number, path in sorted(differing.items()):
        if number < 0:
            raise JobError(
                f"{store.name} and {source.name} differ in {path}, which has no {dimension}: "
                "they are on different grids, or of different runs"
            )
        name, start, stop = joined.spans[number]
        if stored and given:
            raise JobError(
                f"{store.name} and {name} overlap in {dimension}, from {step_text(given, start)} "
                f"on, and have different values of {path} there"
            )
        positions[start:stop] = -1  # it only has the name of an earlier file
    is_new, parts = positions < 0, [] if stored else parts_of(store, dimension)
    ends = length + np.cumsum(is_new)
    for name, start, stop in joined.spans if parts else ():
        if is_new[start]:
            parts.append(Span(name_digest(name), int(ends[start]) - 1, int(ends[stop - 1])))
    skipped = [name for name, start, _ in joined.spans if not is_new[start]]
    return Presence(is_new, skipped, parts, warnings)


def _check_order(
    joined: Joined, stored: Member, given: Member, keys: Sequence[Array], positions: Array
) -> list[str]:
    """Refuse new steps that do not follow the store's last. Returns a warning for each gap."""
    dimension, (old, new) = joined.dimension, keys
    is_new = positions < 0
    if not (len(old) and is_new.any()):
        return []
    series = np.concatenate([old, new[is_new]])
    lead = old if old[0] != old[-1] else new[is_new]
    follows = np.less if lead[-1] < lead[0] else np.greater
    is_early = is_new & ~follows(new, old[-1:])
    for name, start, stop in joined.spans:
        own = is_new[start:stop]
        if is_early[start:stop].any() or own.any() != own.all():
            raise JobError(
                f"{stored.name} and {name} overlap in {dimension}, or are out of order: the one "
                f"ends at {step_text(stored, -1)}, and the other begins at "
                f"{step_text(given, start)}",
                Remedy(
                    "append only later steps, or write a new store with {}",
                    Setting("join", dimension),
                ),
            )
    if follows(series[len(old)], series[-1]):
        raise JobError(f"{dimension} runs one way in {stored.name}, and the other in {given.name}")
    assert given.steps is not None
    early, counts = stored, np.cumsum(is_new)
    joints: dict[int, tuple[Member, Member]] = {}
    for name, start, stop in (span for span in joined.spans if is_new[span.start]):
        late = given._replace(name=name, steps=given.steps[start:stop])
        joints.setdefault(len(old) + int(counts[start]) - 2, (early, late))
        early = late
    return gap_warnings(series, joints, dimension)


def _differences(
    runner: Runner,
    store: Source,
    length: int,
    joined: Joined,
    matches: list[Match],
    positions: Array,
) -> dict[int, str]:
    """Return an array that differs for each source that has one, by the number of its span.

    An array without the dimension has the number -1.
    """
    assignments = []
    for match in matches:
        own, every = match.given, whole(match.stored.shape)
        regions = [(-1, every)]
        if (axis := match.axis) is not None:
            own = placed(own, "", axis, positions, length)
            regions = [
                (number, along(every, axis, start, stop))
                for number, span in enumerate(joined.spans)
                for start, stop, *_ in segments_of(positions[span.start : span.stop], 0)
            ]
        pair = make_pair(store, match.stored, joined.source, own, False)
        grid = pair.block_reader.blocks
        blocks = RangeSet.of(block for _, region in regions for block in grid.overlapping(region))
        work = partial(_differing_regions, pair.checker, regions)
        assignments.append(Assignment(own.path or "the array", work, pair.block_reader, blocks))
    results = runner.run_blocks("Comparing", assignments, minor=True)
    return {number: path for (path, _), numbers in results for number in numbers}


def _differing_regions(
    checker: Checker, regions: list[tuple[int, Region]], source: BlockReader, blocks: RangeSet
) -> set[int]:
    """Return the numbers of the regions in which the store differs by more than its bound."""
    differing = set()
    for block in blocks:
        for number, region in regions:
            shared = overlap(region, source.blocks.region(block))
            for part in cut(shared, checker.portion) if all(shape_of(shared)) else ():
                stats = checker.new_findings().stats
                ours, theirs = to_host(source.read(part)), checker.decoded.read(part)
                add_to_stats(stats, ours, theirs, checker.keep, checker.mask)
                if stats.faults:
                    differing.add(number)
                    break
    return differing
