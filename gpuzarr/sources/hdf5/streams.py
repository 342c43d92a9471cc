"""Reads a dataset that has the gpuzarr filter, on either device, without that filter.

Each chunk is one stream, as in Zarr. So the chunks are offered as objects, to the same code that
fetches and decodes a store's.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuzarr.api import compress
from gpuzarr.backends.arrays import Array
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.codecs.batched.chunk_layout import ChunkLayout
from gpuzarr.codecs.batched.chunked_array import ChunkedArray, FetchedRegion
from gpuzarr.codecs.batched.fetching import Allocate, Batch, Stream
from gpuzarr.indexing.regular_grid import Region, RegularGrid, overlap, shape_of, whole, within
from gpuzarr.sources.core.attributes import as_text
from gpuzarr.sources.core.coded import CodedReader
from gpuzarr.sources.core.concat import JoinedReader, parts_with
from gpuzarr.sources.core.decoders import undo
from gpuzarr.sources.core.protocol import Scratch, carve, fill_of
from gpuzarr.sources.hdf5.chunks import Hdf5ChunkReader, decoders_for, filters_of, has_true_offsets
from gpuzarr.sources.hdf5.files import opened
from gpuzarr.storage.locations import File
from gpuzarr.storage.ranges import Reply, Span

_SEPARATOR = ","


@dataclass(frozen=True)
class _ChunkObjects:
    """Gives each chunk's stream as an object, whose key is its position, such as "3,0"."""

    chunks: Hdf5ChunkReader
    """Its filters are those that follow gpuzarr's, such as a checksum."""
    is_listed: bool
    """Whether HDF5's list of the chunks can be trusted. If not, HDF5 fetches each one."""

    @property
    def location(self) -> str:
        return f"{self.chunks.file.location}:{as_text(self.chunks.name)}"

    def find(self, spans: Sequence[Span]) -> list[Reply | None]:
        positions = ([*map(int, span.key.split(_SEPARATOR))] for span in spans)
        numbers = list(map(self.chunks.pieces.number, positions))
        stored = self.chunks.stored(numbers) if self.is_listed else self._through_hdf5(numbers)
        found = {number: Reply(self._stream(content, mask)) for number, mask, content in stored}
        return [found.get(number) for number in numbers]

    def _through_hdf5(self, numbers: Sequence[int]) -> Iterator[tuple[int, int, Array]]:
        with opened(self.chunks.file) as root:
            dataset = root[self.chunks.name].id
            for number in numbers:
                corner = tuple(axis.start for axis in self.chunks.pieces.region(number))
                try:
                    mask, content = dataset.read_direct_chunk(corner)
                except RuntimeError as error:
                    if "not allocated" not in str(error):
                        raise
                else:
                    yield number, mask, np.frombuffer(content, np.uint8)

    def _stream(self, content: Array, skipped: int) -> Array:
        """Return a chunk's stream. One is made for a chunk that HDF5 stored without the filter."""
        shape, dtype = self.chunks.pieces.piece, self.chunks.dtype
        nbytes = math.prod(shape) * dtype.itemsize
        applied = [f for n, f in enumerate(self.chunks.filters, 1) if not skipped >> n & 1]
        content = undo(applied[::-1], content, 2 * nbytes)
        if not skipped & 1:
            return content
        if content.size != nbytes:
            raise OSError(f"an unfiltered chunk has {content.size} bytes, not {nbytes}")
        values = np.ndarray(shape, dtype, content)
        return np.frombuffer(compress(values, lossless=True, device="cpu", threads=1), np.uint8)


@dataclass(frozen=True)
class Hdf5StreamReader(CodedReader):
    """Reads a dataset whose chunks are gpuzarr streams."""

    chunked: ChunkedArray
    settings: Mapping[str, Any]

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        layout = self.chunked.layout
        values = carve(scratch, shape_of(region), layout.dtype)
        if values.size:
            self.chunked.fetch(region).decode(CpuBackend(1), values)
        return values


@dataclass(frozen=True)
class _PaddedReader:
    """Reads a NetCDF variable that is shorter than its unlimited dimension."""

    stored: Hdf5StreamReader

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        chunked = self.stored.chunked
        values = carve(scratch, shape_of(region), chunked.layout.dtype)
        values[...] = chunked.layout.fill
        if 0 not in shape_of(part := overlap(region, whole(chunked.shape))):
            values[within(part, region)] = self.stored.read(part)
        return values


def stream_reader(
    file: File,
    name: str | bytes,
    home: File,
    dataset: Any,
    shape: Sequence[int],
    fill: Any,
    settings: Mapping[str, Any],
) -> Hdf5StreamReader | _PaddedReader | None:
    """Make the reader for a dataset whose first filter is gpuzarr's, if its others are known."""
    if (later := decoders_for(filters_of(dataset)[1:])) is None:
        return None
    pieces, dtype = RegularGrid(dataset.shape, dataset.chunks), np.dtype(dataset.dtype.str)
    chunks = Hdf5ChunkReader(file, name, home, pieces, dtype, later, fill)
    fill_bytes = fill_of(fill, dtype.newbyteorder("=")).tobytes()
    layout = ChunkLayout(dtype, pieces.piece, None, False, False, fill_bytes, "", _SEPARATOR)
    objects = _ChunkObjects(chunks, has_true_offsets(dataset))
    reader = Hdf5StreamReader(ChunkedArray(objects, layout, pieces.shape), settings)
    return reader if tuple(shape) == pieces.shape else _PaddedReader(reader)


@dataclass(frozen=True)
class _JoinedChunks(ChunkedArray):
    """Fetches from datasets that lie end to end, as one batch for a GPU to decode."""

    parts: tuple[ChunkedArray, ...]
    starts: tuple[int, ...]

    def fetch(self, region: Sequence[slice], pinned: Allocate | None = None) -> FetchedRegion:
        batches = [
            (self.parts[part].fetch((rows, *region[1:])).batch, place.start)
            for part, rows, place in parts_with(self.starts, region[0])
        ]
        nbytes = sum(batch.stored.size for batch, _ in batches)  # each is aligned
        stored = pinned(nbytes)[:nbytes] if pinned and nbytes else np.empty(nbytes, np.uint8)
        parts, streams, offset = [], [], 0
        for batch, row in batches:
            stored[offset : offset + batch.stored.size] = batch.stored
            for part, stream in zip(batch.parts, batch.streams, strict=True):
                rows = slice(row + part.place[0].start, row + part.place[0].stop)
                parts.append(part._replace(place=(rows, *part.place[1:])))
                streams.append(
                    stream and Stream(stream.header, offset + stream.start, offset + stream.stop)
                )
            offset += batch.stored.size
        location = batches[0][0].location
        whole_batch = Batch(self.layout, location, parts, streams, stored, pinned is not None)
        return FetchedRegion(whole_batch, shape_of(tuple(region)))


@dataclass(frozen=True)
class JoinedStreamReader(JoinedReader, CodedReader):
    """Reads a field whose part in each file of a set has the filter, with the same settings."""

    chunked: ChunkedArray
    settings: Mapping[str, Any]

    @property
    def can_be_copied(self) -> bool:
        """False, as each file's chunks are counted from its own first row."""
        return False


def with_streams_offered(reader: JoinedReader) -> JoinedReader:
    """Return a reader of the same values that a GPU can decode for, if every part allows it."""
    parts = [part for part in reader.parts if isinstance(part, Hdf5StreamReader)]
    fills = {part.chunked.layout.fill_bytes for part in parts}
    if len(parts) < len(reader.parts) or len(fills) > 1:
        return reader
    first, arrays = parts[0].chunked, tuple(part.chunked for part in parts)
    shape = (reader.starts[-1], *first.shape[1:])
    chunked = _JoinedChunks(first.objects, first.layout, shape, arrays, reader.starts)
    return JoinedStreamReader(reader.parts, reader.starts, reader.dtype, chunked, parts[0].settings)
