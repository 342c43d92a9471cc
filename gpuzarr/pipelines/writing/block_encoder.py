"""Turns a block of values into stored objects, in the bytes that Zarr would read."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.codecs.lattice import foldings
from gpuzarr.format.elements import DType
from gpuzarr.format.header import Header, make_header
from gpuzarr.format.settings import Settings
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region, RegularGrid
from gpuzarr.pipelines.measures.bounding_boxes import has_boxes
from gpuzarr.pipelines.planning.layout import Layout
from gpuzarr.pipelines.planning.plan import ArrayPlan
from gpuzarr.pipelines.planning.shuffling import Shuffling
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.workspace import Stream, Workspace, chunks_of
from gpuzarr.profiling.profile import ENCODE
from gpuzarr.sources.core.protocol import fill_of
from gpuzarr.sources.zarr.arrays import Keys
from gpuzarr.sources.zarr.fingerprints import SHARD_PADDING
from gpuzarr.storage.protocol import join
from gpuzarr.storage.shards import shard_parts

ZSTD: dict[str, Any] = {"level": 1, "checksum": True}
# A chunk of nothing but fill is coded in less than this share of its size, plus a header.
_EMPTY_SHARE, _EMPTY_HEADER = 16, 2048


@dataclass(frozen=True)
class BlockEncoder:
    """Encodes the blocks of one array, and assembles their chunks into objects."""

    path: str
    keys: Keys
    layout: Layout
    dtype: DType
    settings: Settings | None
    fill_value: Any
    may_step: bool = True
    """If not, data that was rounded before gets the bytes that version 0.1.0 gave it."""
    rounds: bool = field(default=True, kw_only=True)
    shuffling: Shuffling | None = field(default=None, kw_only=True)
    copies_streams: bool = field(default=False, kw_only=True)
    """These are as in the array's plan."""
    lattice: int | None = field(default=None, kw_only=True)
    shard_padding: int = field(default=0, kw_only=True)

    @classmethod
    def of(cls, array: ArrayPlan, zarr_format: int) -> BlockEncoder:
        """Make the encoder for an array of a plan."""
        keys = Keys(array.layout.objects, "c" if zarr_format == 3 else "", "/")
        return cls(
            array.path,
            keys,
            array.layout,
            array.dtype,
            array.settings,
            array.fill_value,
            rounds=array.rounds,
            shuffling=array.shuffling,
            lattice=array.lattice,
            copies_streams=array.copies_streams,
            shard_padding=SHARD_PADDING * has_boxes(array.source, array.layout.chunks),
        )

    @cached_property
    def shard_chunks(self) -> RegularGrid | None:
        """The grid of chunks within one shard, or None if there are no shards."""
        return RegularGrid(self.layout.shards, self.layout.chunks) if self.layout.shards else None

    def objects_in(self, block: int) -> Iterator[int]:
        """Yield the numbers of the objects that make up a block."""
        return self.layout.objects.overlapping(self.layout.blocks.region(block))

    def key(self, number: int) -> str:
        """Return an object's key in the store."""
        return join(self.path, self.keys.key(number))

    def encode(
        self, workspace: Workspace, block: int, strips: Iterable[tuple[Region, Array]]
    ) -> dict[int, Sequence[Stream]]:
        """Encode one block. Returns the parts of each object in it, by the object's number."""
        streams: dict[Shape, Stream] = {}
        for region, values in strips:
            streams |= self.chunk_streams(workspace, region, values)
        return {number: self.object_parts(number, streams) for number in self.objects_in(block)}

    def chunk_streams(
        self, workspace: Workspace, region: Region, values: Array
    ) -> dict[Shape, Stream]:
        """Encode a region of whole chunks. Returns each one's stream, by its position."""
        fill = fill_of(self.fill_value, self.dtype)
        if self.lattice:
            chunks = chunks_of(to_host(values), self.layout.chunks, fill)
            coded = [self._slab(workspace, chunk, fill) for chunk in chunks]
        elif self.settings:
            coded = workspace.encode(self._header, values, fill)
        else:
            with workspace.coding(ENCODE, values):
                coded = [self._zstd(c) for c in chunks_of(values, self.layout.chunks, fill)]
        return dict(zip(self._chunk_positions(region), coded, strict=True))

    def copy(self, block_reader: BlockReader, block: int) -> dict[int, Sequence[Stream]]:
        """Take one block's streams from the source, and return what `encode` would."""
        assert block_reader.streams
        region = self.layout.blocks.region(block)
        with block_reader.reading(region):
            found = block_reader.streams.checked_streams(region)
        absent = b""
        if None in found.values():
            absent = replace(self, fill_value=block_reader.fill_value)._empty
        streams: dict[Shape, Stream] = {at: stream or absent for at, stream in found.items()}
        return {number: self.object_parts(number, streams) for number in self.objects_in(block)}

    def _slab(self, workspace: Workspace, chunk: Array, fill: Array) -> Stream:
        """Encode one chunk as a slab of the lattice. It is folded and unwrapped on the host."""
        assert self.settings
        assert self.lattice
        settings = self.settings.with_fill_value(self.fill_value)
        with workspace.coding(ENCODE, chunk[:0]):
            slabs = list(foldings(chunk, self.lattice, settings, rounds=self.rounds))
        streams = (
            workspace.encode(
                make_header(slab.shape, self.dtype, own, rounds=self.rounds), slab, fill
            )
            for slab, own in slabs
        )
        return min((stream for [stream] in streams), key=len)

    def _chunk_positions(self, region: Region) -> Iterator[Shape]:
        axes = zip(region, self.layout.chunks, strict=True)
        return itertools.product(*(range(a.start // step, -(-a.stop // step)) for a, step in axes))

    def object_parts(self, number: int, streams: dict[Shape, Stream]) -> Sequence[Stream]:
        """Return the parts of an object, given the streams of its chunks."""
        position = self.layout.objects.position(number)
        if self.layout.shards is None:
            return [streams[position]]
        axes = zip(position, self.layout.shards, strict=True)
        shard = tuple(slice(index * step, (index + 1) * step) for index, step in axes)
        chunks = map(streams.get, self._chunk_positions(shard))  # none lies beyond the edge
        kept = [c if c and not self._is_empty(c) else None for c in chunks]
        return shard_parts(kept, self.shard_padding)

    def _is_empty(self, stream: Stream) -> bool:
        """Return whether a stream decodes to nothing but fill, so it can be left out of a shard."""
        nbytes = math.prod(self.layout.chunks) * self.dtype.itemsize
        return len(stream) < nbytes // _EMPTY_SHARE + _EMPTY_HEADER and stream == self._empty

    @cached_property
    def _empty(self) -> bytes:
        chunk = np.broadcast_to(fill_of(self.fill_value, self.dtype), self.layout.chunks)
        return (
            CpuBackend(1).encode(self._header, [chunk])[0] if self.settings else self._zstd(chunk)
        )

    @property
    def _header(self) -> Header:
        assert self.settings
        settings = self.settings.with_fill_value(self.fill_value)
        return make_header(
            self.layout.chunks,
            self.dtype,
            settings,
            rounds=self.rounds or self.copies_streams,
            may_step=self.may_step,
        )

    def _zstd(self, chunk: Array) -> bytes:
        import numcodecs

        chunk = to_host(chunk)
        if self.shuffling:
            return self.shuffling.compress(chunk, has_checksum=bool(self.keys.prefix))  # format 3
        if self.dtype.hasobject:
            codec = numcodecs.VLenUTF8() if self.dtype.kind == "T" else numcodecs.VLenBytes()
            content = codec.encode(chunk.astype(object).reshape(-1))
        else:
            content = np.ascontiguousarray(chunk, self.dtype).reshape(-1).view(np.uint8)
        return bytes(numcodecs.Zstd(**ZSTD).encode(content))
