"""Measures, writes or compares a range of blocks on a worker. No array is in a task or a result."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError, os_errors
from gpuzarr.format.settings import Settings
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import Region
from gpuzarr.pipelines.measures.bounding_boxes import chunk_corners
from gpuzarr.pipelines.measures.masks import Mask, unmasked_extremes
from gpuzarr.pipelines.measures.outliers import sample_of
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.overlap import Step, gpu_for, run_overlapped
from gpuzarr.pipelines.runtime.workspace import Extremes, Stream, Workspace, extremes_of, widest
from gpuzarr.pipelines.writing.block_encoder import BlockEncoder
from gpuzarr.profiling.profile import READ, WRITE
from gpuzarr.storage.protocol import Folder
from gpuzarr.storage.shards import index_bytes, index_fault

Result = TypeVar("Result")


class Found(NamedTuple):
    """Counts the objects that an earlier run has written."""

    whole_blocks: RangeSet
    begun_blocks: RangeSet
    objects: int
    nbytes: int


class Written(NamedTuple):
    """Counts the objects that one task has written."""

    objects: int
    nbytes: int
    backend: str | None
    extremes: Extremes
    """The range of enough values to show that it is above the bound, or else of all."""
    corners: tuple[tuple[int, Array], ...] = ()
    """For particles' positions, each chunk's number and bounding box."""
    changes: Any = None
    """What the target must take over for the objects to count, such as a fork of Icechunk's."""


class Measured(NamedTuple):
    """The range of a block's unmasked values, and its share of the array's sample."""

    block: int
    extremes: Extremes
    samples: list[Array]


def measure(
    settings: Settings, mask: Mask, unit: Shape, block_reader: BlockReader, blocks: RangeSet
) -> list[Measured]:
    """Find the range of each block."""

    def step(workspace: Workspace, block: int) -> Measured:
        find, found, samples = partial(workspace.extremes, unit=unit), [], []
        for region, values in workspace.strips(block_reader, block, unit):
            found.append(unmasked_extremes(find, values, settings, mask))
            samples += sample_of(values, region, block_reader.blocks.shape)
        return Measured(block, widest(found), samples)

    return run_overlapped(step, blocks, block_reader.block_bytes, gpu_for(block_reader))


def enclose(rows: int, block_reader: BlockReader, blocks: RangeSet) -> list[tuple[int, Array]]:
    """Find the bounding box of each chunk of so many positions, in these blocks."""

    def step(workspace: Workspace, block: int) -> list[tuple[int, Array]]:
        strips = workspace.strips(block_reader, block, (rows, 3))
        return [box for at, values in strips for box in chunk_corners(values, at[0].start, rows)]

    return [
        box for found in run_overlapped(step, blocks, block_reader.block_bytes) for box in found
    ]


def _objects(
    encoder: BlockEncoder,
    workspace: Workspace,
    block_reader: BlockReader,
    block: int,
    strips: Callable[[], Iterator[tuple[Region, Array]]],
) -> dict[int, Sequence[Stream]]:
    """Return the parts of a block's objects, from the source's own streams or from its values."""
    if not encoder.copies_streams:
        return encoder.encode(workspace, block, strips())
    with workspace.timed(READ, block_reader.block_bytes):
        return encoder.copy(block_reader, block)


@dataclass(frozen=True)
class ArrayWriter:
    """Writes the objects of one array, and finds those that an earlier run has written."""

    encoder: BlockEncoder
    target: Folder
    permit: str = ""
    is_resuming: bool = False
    mask: Mask = field(default_factory=Mask)
    finds_boxes: bool = False

    def _run(self, step: Step[Result], block_reader: BlockReader, blocks: RangeSet) -> list[Result]:
        """Run a step for each block. A GPU takes part if there are streams to encode or decode."""
        codes = (self.encoder.settings or block_reader.streams) and not self.encoder.copies_streams
        gpu = gpu_for(block_reader) if codes else None
        return run_overlapped(step, blocks, block_reader.block_bytes, gpu)

    def _strips(
        self, workspace: Workspace, block_reader: BlockReader, block: int
    ) -> Iterator[tuple[Region, Array]]:
        read = workspace.strips if self.encoder.settings else workspace.decoded_strips
        return read(block_reader, block, self.encoder.layout.chunks)

    def find(self, blocks: RangeSet) -> Found:
        """Look in the target for the whole objects of these blocks."""
        whole_blocks, begun_blocks = [], []
        sizes: list[int] = []
        with os_errors(f"cannot read {self.target.location}"):
            for block in blocks:
                found = [self._size_if_whole(n) for n in self.encoder.objects_in(block)]
                sizes += filter(None, found)
                whole_blocks += [block] * all(found)
                begun_blocks += [block] * any(found)
        return Found(RangeSet.of(whole_blocks), RangeSet.of(begun_blocks), len(sizes), sum(sizes))

    def first_difference(self, block_reader: BlockReader, blocks: RangeSet) -> str | None:
        """Return the key of an object that is not what the source gives now. Writes nothing."""

        def differing(encoder: BlockEncoder, workspace: Workspace, block: int) -> list[str]:
            strips = partial(self._strips, workspace, block_reader, block)
            return [
                encoder.key(number)
                for number, parts in _objects(
                    encoder, workspace, block_reader, block, strips
                ).items()
                if self._size_if_whole(number)
                and self.target.read(encoder.key(number)) != b"".join(parts)
            ]

        def step(workspace: Workspace, block: int) -> str | None:
            keys = differing(self.encoder, workspace, block)
            if keys:  # version 0.1.0, which knew no steps or padding, may have written them
                earlier = replace(self.encoder, may_step=False, shard_padding=0)
                again = differing(earlier, workspace, block)
                keys = [key for key in keys if key in again]
            return next(iter(keys), None)

        with os_errors(f"cannot read {self.target.location}"):
            return next(filter(None, self._run(step, block_reader, blocks)), None)

    def write(self, block_reader: BlockReader, blocks: RangeSet) -> Written:
        """Encode and write these blocks. A resumed job leaves their whole objects as they are."""
        seen: list[Extremes] = []
        corners: list[tuple[int, Array]] = []
        is_coded = bool(self.encoder.settings or block_reader.streams)

        def watched(workspace: Workspace, block: int) -> Iterator[tuple[Region, Array]]:
            for region, values in self._strips(workspace, block_reader, block):
                seen.append(self._enough_extremes(values, widest(seen[-1:])))
                if self.finds_boxes:
                    corners.extend(
                        chunk_corners(values, region[0].start, self.encoder.layout.chunks[0])
                    )
                yield region, values

        def step(workspace: Workspace, block: int) -> tuple[int, int, str | None]:
            sizes = []
            strips = partial(watched, workspace, block)
            objects = _objects(self.encoder, workspace, block_reader, block, strips)
            for number, parts in objects.items():
                if not (self.is_resuming and self._size_if_whole(number)):
                    sizes.append(sum(map(len, parts)))
                    with workspace.timed(WRITE, sizes[-1]):
                        self.store(number, parts)
            return len(sizes), sum(sizes), workspace.backend_name if is_coded else None

        with os_errors(f"cannot write {self.target.location}"):
            try:
                objects, nbytes, names = zip(*self._run(step, block_reader, blocks), strict=True)
                return Written(sum(objects), sum(nbytes), names[0], widest(seen), tuple(corners))
            except FileNotFoundError:
                if self.target.stat(self.permit):
                    raise
        raise JobError(
            f"a worker cannot see this job's lock in {self.target.location}: "
            "use storage that all workers share, and run one job at a time"
        )

    def store(self, number: int, parts: Sequence[Stream]) -> None:
        """Put one object into the target."""
        self.target.write(self.encoder.key(number), parts, self.permit)

    def _size_if_whole(self, number: int) -> int | None:
        key, chunks = self.encoder.key(number), self.encoder.shard_chunks
        entry = self.target.stat(key)
        if not entry or not entry.size:
            return None
        if chunks:
            tail = self.target.read(key, last=index_bytes(chunks.count)) or b""
            if index_fault(tail, chunks.count, entry.size):
                return None
        return entry.size

    def _enough_extremes(self, values: Array, seen: Extremes) -> Extremes:
        settings = self.encoder.settings
        if not settings or not settings.abs_error:
            return None
        corner = values[(*map(slice, self.encoder.layout.chunks), ...)]
        for part in (corner, values):
            if seen and seen[1] - seen[0] > settings.abs_error:
                break
            seen = widest([seen, unmasked_extremes(extremes_of, part, settings, self.mask)])
        return seen
