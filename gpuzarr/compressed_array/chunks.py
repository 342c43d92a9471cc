"""A grid of compressed chunks: reading, rewriting and adding them. Its arguments are checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuzarr.backends.arrays import Array, as_stream, to_host
from gpuzarr.backends.choice import backend_on
from gpuzarr.backends.plan import MEASURES
from gpuzarr.backends.protocol import Backend
from gpuzarr.compressed_array.chunking import Part, Position, parts_of
from gpuzarr.compressed_array.points import Points
from gpuzarr.compressed_array.streams import Stream, Streams, encode, in_batches, read_parts
from gpuzarr.compressed_array.values import broadcast
from gpuzarr.format.elements import Element
from gpuzarr.format.header import Header, make_header
from gpuzarr.format.region import Ranges, as_index, lengths_of, whole_ranges
from gpuzarr.format.settings import Settings
from gpuzarr.format.tiling import Shape


@dataclass(frozen=True)
class Chunks:
    """An immutable grid of compressed chunks.

    A change makes new chunks, which share the streams that it left alone. So one that fails alters
    nothing, and a reader in another thread sees all of it or none.
    """

    shape: Shape
    element: Element
    chunk_shape: Shape
    settings: Settings
    streams: Streams
    gpu: int | None
    threads: int | None
    is_sum: bool = False
    """Its values that are off the grid were not given so, and must not be rounded to it."""

    @property
    def backend(self) -> Backend:
        return backend_on(self.gpu, self.threads)

    def read(self, ranges: Ranges, out: Array) -> None:
        def read(backend: Backend, parts: Sequence[Part]) -> None:
            read_parts(backend, self.streams, [(part, out[part.outer]) for part in parts])

        in_batches(self.backend, self.threads, self._parts(ranges), read)

    def written(self, ranges: Ranges, values: Array, shape: Shape) -> Chunks:
        """Return the chunks with `values` in a region, for an array of that `shape`.

        `shape` may be longer along the first axis, if the region has all that is new.
        """

        def write(backend: Backend, parts: Sequence[Part]) -> dict[Position, Stream]:
            header = self.header(parts[0].shape)
            arrays = [self._rounded(backend, values[part.outer]) for part in parts]
            partial = {
                i: backend.empty(header) for i, part in enumerate(parts) if not part.is_whole
            }
            olds = [(self._all_of(parts[i].position), chunk) for i, chunk in partial.items()]
            read_parts(backend, self.streams, [(old, chunk[old.outer]) for old, chunk in olds])
            for i, chunk in partial.items():
                backend.fill(chunk[as_index(parts[i].inner)], arrays[i])
                arrays[i] = chunk
            return _by_position(parts, encode(backend, header, arrays))

        streams, parts = dict(self.streams), parts_of(ranges, shape, self.chunk_shape)
        for batch in in_batches(self.backend, self.threads, parts, write):
            streams |= batch
        return replace(self, shape=shape, streams=streams)

    def read_points(self, points: Points) -> Array:
        """Decode what an index with arrays selects, from only the chunks that have some of it."""
        header = self.header(self.chunk_shape)
        values = self.backend.empty(header, points.shape)
        if not values.size:
            return values
        with self.backend.current():
            rows = points.rows_of(values)

        def read(backend: Backend, parts: Sequence[Part]) -> None:
            boxes = [(part, backend.empty(header, lengths_of(part.inner))) for part in parts]
            read_parts(backend, self.streams, boxes)
            for part, box in boxes:
                bits, index = points.locate(part, self.chunk_shape, box)
                rows[part.outer] = bits[index]

        in_batches(self.backend, self.threads, points.parts(self.shape, self.chunk_shape), read)
        return values

    def written_points(self, points: Points, values: Array) -> Chunks:
        """Return the chunks with `values`, which broadcast, where an index with arrays selects."""
        if not broadcast(values, points.shape).size:
            return self
        with self.backend.current():
            placed = self._rounded(self.backend, self.backend.place(values))
            rows = points.rows_of(broadcast(placed, points.shape))

        def write(backend: Backend, parts: Sequence[Part]) -> dict[Position, Stream]:
            header = self.header(parts[0].shape)
            olds = [(self._all_of(part.position), backend.empty(header)) for part in parts]
            read_parts(backend, self.streams, olds)
            for part, (_, chunk) in zip(map(points.last_of_each, parts), olds, strict=True):
                bits, index = points.locate(part, self.chunk_shape, chunk[as_index(part.inner)])
                bits[index] = rows[part.outer]
            return _by_position(parts, encode(backend, header, [chunk for _, chunk in olds]))

        streams, parts = dict(self.streams), points.parts(self.shape, self.chunk_shape)
        for batch in in_batches(self.backend, self.threads, parts, write):
            streams |= batch
        return replace(self, streams=streams)

    def added(self, other: Chunks) -> tuple[Chunks, list[float]]:
        """Return the sum, in chunks like these, and the largest of each of its measures."""
        settings = replace(self.settings, keep=(), limits=None)
        total = replace(self, settings=settings, is_sum=True)

        def add(
            backend: Backend, parts: Sequence[Part]
        ) -> tuple[dict[Position, Stream], Sequence[float]]:
            header = total.header(parts[0].shape)
            ours, theirs = (term._stacked(backend, header, parts) for term in (self, other))
            measures = backend.add(header, ours, theirs)
            sums = [ours[i, ...] for i in range(len(parts))]
            return _by_position(parts, encode(backend, header, sums)), measures

        streams: dict[Position, Stream] = {}
        most = [0.0] * MEASURES
        parts = self._parts(whole_ranges(self.shape))
        for batch, measures in in_batches(self.backend, self.threads, parts, add):
            streams |= batch
            most = np.maximum(most, measures).tolist()  # `max` would drop a NaN
        return replace(total, streams=streams), most

    def moved(self, gpu: int | None) -> Chunks:
        backend = backend_on(gpu, None)

        def move(data: Array) -> Array:
            return to_host(data).tobytes() if gpu is None else backend.place(data)

        if gpu == self.gpu:
            return self
        streams = {at: s._replace(data=move(as_stream(s.data))) for at, s in self.streams.items()}
        return replace(self, streams=streams, gpu=gpu)

    def header(self, shape: Shape) -> Header:
        return make_header(shape, self.element.dtype, self.settings, False, not self.is_sum)

    def _parts(self, ranges: Ranges) -> list[Part]:
        return parts_of(ranges, self.shape, self.chunk_shape)

    def _all_of(self, position: Position) -> Part:
        shape = self.streams[position].header.shape
        return Part(position, shape, whole_ranges(shape), as_index(whole_ranges(shape)))

    def _rounded(self, backend: Backend, values: Array) -> Array:
        """Round values that are to be written into a sum, whose chunks are encoded exactly."""
        if not self.is_sum:
            return values
        header = make_header(tuple(values.shape), self.element.dtype, self.settings)
        [stream], rounded = encode(backend, header, [values]), backend.empty(header)
        backend.decode(header, [stream.body], [rounded])
        return rounded

    def _stacked(self, backend: Backend, header: Header, chunks: Sequence[Part]) -> Array:
        """Decode and stack the regions of those chunks, which may be of another grid."""
        stack = backend.empty(header, (len(chunks), *header.shape))
        reads = []
        for i, chunk in enumerate(chunks):
            ranges = tuple(range(axis.start, axis.stop) for axis in chunk.outer[:-1])
            reads += [(part, stack[(i, *part.outer)]) for part in self._parts(ranges)]
        read_parts(backend, self.streams, reads)
        return stack


def _by_position(parts: Sequence[Part], streams: Sequence[Stream]) -> dict[Position, Stream]:
    return {part.position: stream for part, stream in zip(parts, streams, strict=True)}
