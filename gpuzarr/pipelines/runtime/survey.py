"""Finds out which blocks a source has, and stamps them, so that a change shows."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuzarr.errors import JobError, UnreadableSourceError, os_errors
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import RegularGrid
from gpuzarr.pipelines.runtime.calls import Task
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.sources.core.protocol import Inventory, Origin, Source, SourceArray

# Blocks are stamped and measured in this many buckets at most, so that the journal stays small.
BUCKETS = 512
_MAX_TASKS = 1024
# A list of the stored pieces goes with each task, if it is no longer than this.
_MAX_STORED_EDGES = 8192
_MAX_LINKS = 4096
_BATCH = 1 << 16


@dataclass
class Survey:
    """What a listing of one source array has found: its stored blocks, and their stamps."""

    occupied: RangeSet = field(default_factory=RangeSet)
    """The blocks with anything stored."""
    stored: RangeSet | None = field(default_factory=RangeSet)
    """The source's own pieces. None if they are too scattered to list, or all there."""
    stamps: dict[int, int] = field(default_factory=dict)
    """For each bucket, a sum of its objects' hashes, which no order changes."""
    required_found: int = 0
    nbytes: int = 0
    """The size of the pieces as they are stored, as far as a listing tells."""
    strays: list[str] = field(default_factory=list)
    """The first few objects that are no part of the array."""
    links: set[str] = field(default_factory=set)
    """The folders that symbolic links lead into."""

    def not_carried(self, name: str) -> list[str]:
        """Return a line for the report if the array's folder holds objects that are no chunks."""
        return [
            f"objects of {name} such as {key}: they are none of its chunks"
            for key in self.strays[:1]
        ]

    def merge(self, other: Survey) -> None:
        """Add what the listing of another part of the array has found."""
        self.occupied |= other.occupied
        self.stored = (
            None if self.stored is None or other.stored is None else self.stored | other.stored
        )
        if self.stored and len(self.stored.edges) > _MAX_STORED_EDGES:
            self.stored = None
        for bucket, stamp in other.stamps.items():
            self.stamps[bucket] = (self.stamps.get(bucket, 0) + stamp) % 2**63
        self.required_found += other.required_found
        self.nbytes += other.nbytes
        self.strays = sorted(self.strays + other.strays)[:3]
        self.links |= other.links if len(self.links) < _MAX_LINKS else set()


def bucket_of(block: int, blocks: RegularGrid) -> int:
    """Return the bucket that a block is stamped and measured in."""
    return block // -(-blocks.count // BUCKETS)


def blocks_in(buckets: Sequence[int], blocks: RegularGrid) -> RangeSet:
    """Return the blocks that make up these buckets."""
    size = -(-blocks.count // BUCKETS)
    return RangeSet(tuple(min(edge * size, blocks.count) for edge in RangeSet.of(buckets).edges))


def survey_arrays(
    runner: Runner,
    source: Source,
    arrays: Sequence[tuple[SourceArray, RegularGrid]],
    *,
    strict: bool,
) -> list[Survey]:
    """List the stored objects of each array, which comes with its grid of blocks.

    If `strict`, a store that has lost objects is an error.
    """
    surveys, tasks = [], []
    for index, (array, blocks) in enumerate(arrays):
        if array.inventory is None:
            surveys.append(Survey(RangeSet.span(0, blocks.count), None))
            continue
        surveys.append(Survey())
        label = source.label(array.path)
        with os_errors(f"cannot list {label}"):
            parts = array.inventory.parts()
        is_local = len(parts) == 1 or array.origin is Origin.HELD
        tasks += [
            Task(
                index,
                _list,
                (label, array.inventory, parts[n::_MAX_TASKS], blocks, strict),
                1,
                None,
                is_local,
            )
            for n in range(min(len(parts), _MAX_TASKS))
        ]
    for index, part in runner.run("Listing", tasks, len(tasks), minor=True):
        surveys[index].merge(part)
    for (array, _), survey in zip(arrays, surveys, strict=True):
        if array.inventory:
            if strict:
                _check_complete(source.label(array.path), array.inventory, survey)
            if survey.stored and survey.stored.count == array.inventory.pieces.count:
                survey.stored = None
    return surveys


def _list(
    label: str, inventory: Inventory, parts: Sequence[str], blocks: RegularGrid, strict: bool
) -> Survey:
    total, batch = Survey(), Survey()
    occupied: set[int] = set()
    stored: set[int] = set()

    def flush() -> Survey:
        batch.occupied, batch.stored = RangeSet.of(occupied), RangeSet.of(stored)
        total.merge(batch)
        occupied.clear()
        stored.clear()
        return Survey()

    with os_errors(f"cannot list {label}"):
        for number, entry in (found for part in parts for found in inventory.listing(part)):
            if entry.link and len(batch.links) < _MAX_LINKS:
                batch.links.add(os.path.dirname(entry.link))  # noqa: PTH120 (pathlib is too slow)
            if number is None:
                batch.strays = sorted([*batch.strays, entry.key])[:3]
                continue
            if entry.size == 0 and strict:  # Zarr may take it for one that was never written
                raise UnreadableSourceError(f"cannot read {label}: its object {entry.key} is empty")
            text = f"{number} {entry.stamp}".encode()
            stamp = int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())
            covered = list(blocks.overlapping(inventory.pieces.region(number)))
            for bucket in {bucket_of(block, blocks) for block in covered}:
                batch.stamps[bucket] = batch.stamps.get(bucket, 0) + stamp
            batch.required_found += number in inventory.required
            batch.nbytes += entry.size or 0
            occupied.update(covered)
            stored.add(number)
            if len(stored) + len(occupied) > _BATCH:
                batch = flush()
    flush()
    return total


def _check_complete(label: str, inventory: Inventory, survey: Survey) -> None:
    if missing := inventory.required.count - survey.required_found:
        raise JobError(
            f"{label} has lost {missing} of its objects, which would read as fill: "
            "`gpuzarr verify` names them"
        )
    if not survey.occupied and any(key.lstrip("c/.")[:1].isdigit() for key in survey.strays):
        raise JobError(
            f"{label} has objects such as {survey.strays[0]}, but none under the names that its "
            "metadata gives, so all would read as fill: check its dimension separator"
        )
