"""Encodes the blocks of an append, whose first objects already hold earlier steps.

Chunks of earlier steps alone keep their bytes. The chunk that the old end cuts through is coded
again, and decoded once more to prove that its earlier values are the very same.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuzarr.api import decompress
from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.codecs.write_once import is_write_once
from gpuzarr.errors import JobError
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import Settings
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import Region, shape_of, whole, within
from gpuzarr.pipelines.runtime.workspace import Stream, Workspace, chunks_of
from gpuzarr.pipelines.writing.block_encoder import BlockEncoder
from gpuzarr.sources.core.protocol import fill_of
from gpuzarr.sources.joining.segments import along
from gpuzarr.storage.protocol import Folder, join
from gpuzarr.storage.shards import index_bytes, index_fault


@dataclass(frozen=True, kw_only=True)
class EdgeEncoder(BlockEncoder):
    """Encodes an array that has grown along one axis. Its blocks are read from `kept` on."""

    axis: int
    length: int
    """How many steps the array had."""
    folder: Folder
    required: RangeSet
    """The objects that are known to have been written, as the grown array numbers them."""

    @property
    def kept(self) -> int:
        """How many steps lie in chunks that stay as they are."""
        return self.length - self.length % self.layout.chunks[self.axis]

    def objects_in(self, block: int) -> Iterator[int]:
        """Yield the numbers of those objects of a block that get new steps."""
        ends = (self.layout.objects.region(n)[self.axis].stop for n in super().objects_in(block))
        return itertools.compress(super().objects_in(block), (end > self.length for end in ends))

    def chunk_streams(
        self, workspace: Workspace, region: Region, values: Array
    ) -> dict[Shape, Stream]:
        steps, step, end = (
            region[self.axis],
            self.layout.chunks[self.axis],
            self.layout.shape[self.axis],
        )
        # A chunk that is not full will be coded again, which only values on the grid can bear.
        on_grid = self
        if self.settings and is_write_once(self.settings):
            on_grid = replace(self, settings=replace(self.settings, mode="dense"))
        begun = min(-(-self.length // step) * step, end)
        full = max(end - end % step, begun)
        streams: dict[Shape, Stream] = {}
        for encoder, start, stop in (
            (on_grid, self.kept, begun),
            (self, begun, full),
            (on_grid, full, end),
        ):
            band = along(region, self.axis, max(start, steps.start), min(stop, steps.stop))
            if shape_of(band)[self.axis] > 0:
                part = values[within(band, region)]
                coded = BlockEncoder.chunk_streams(encoder, workspace, band, part)
                streams |= self._with_earlier_values(coded, part) if start < self.length else coded
        return streams

    def _with_earlier_values(
        self, streams: dict[Shape, Stream], values: Array
    ) -> dict[Shape, Stream]:
        """Code without loss each chunk whose earlier values would move, as in the archive mode."""
        if not (self.settings and self.settings.is_lossy):
            return streams
        shape, fill = self.layout.chunks, fill_of(self.fill_value, self.dtype)
        earlier = along(whole(shape), self.axis, 0, self.length - self.kept)
        exact = make_header(shape, self.dtype, Settings(lossless=True, mode=self.settings.mode))
        chunks = chunks_of(to_host(values), shape, fill)
        for (position, stream), chunk in zip(list(streams.items()), chunks, strict=True):
            decoded = decompress(stream, device="cpu", threads=1)
            if decoded[earlier].tobytes() != chunk[earlier].tobytes():
                streams[position] = CpuBackend(1).encode(exact, [chunk])[0]
        return streams

    def object_parts(self, number: int, streams: dict[Shape, Stream]) -> Sequence[Stream]:
        start = self.layout.objects.region(number)[self.axis].start
        if start < self.length:
            key = self.key(number)
            if number in self.required and not self.folder.stat(key):
                raise self._damaged(key, "it is missing")
            if start < self.kept:
                streams = streams | dict(self._kept_chunks(number, key))
        return super().object_parts(number, streams)

    def _kept_chunks(self, number: int, key: str) -> Iterator[tuple[Shape, Stream]]:
        """Yield the position and the bytes of each chunk of a shard that has only earlier steps."""
        content, inner = self.folder.read(key), self.shard_chunks
        assert inner
        if content is None:
            return
        index = content[-index_bytes(inner.count) :]
        if fault := index_fault(index, inner.count, len(content)):
            raise self._damaged(key, fault)
        corner = np.multiply(self.layout.objects.position(number), inner.counts)
        for place, (offset, size) in enumerate(
            np.frombuffer(index[:-4], "<u8").reshape(-1, 2).tolist()
        ):
            position = tuple((corner + inner.position(place)).tolist())
            is_kept = position[self.axis] * self.layout.chunks[self.axis] < self.kept
            if is_kept and offset < len(content):  # an absent chunk has the greatest offset
                yield position, content[offset : offset + size]

    def _damaged(self, key: str, cause: str) -> JobError:
        return JobError(
            f"cannot append to {join(self.folder.location, key)}, as {cause}: restore it first"
        )
