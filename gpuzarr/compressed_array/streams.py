"""The streams that hold a CompressedArray's chunks, and work on batches of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from gpuzarr.backends.arrays import Array, as_stream
from gpuzarr.backends.cpu import CpuBackend, default_threads
from gpuzarr.backends.protocol import Backend
from gpuzarr.backends.regions import read_region
from gpuzarr.compressed_array.chunking import Part, Position
from gpuzarr.format.header import Header
from gpuzarr.format.region import as_index
from gpuzarr.format.tiling import TILE_SLOTS, Shape

# Enough to fill a GPU, and little beside its memory.
_GPU_BATCH_VALUES = 1 << 25

T = TypeVar("T")


class Stream(NamedTuple):
    """The stream of one chunk. It is never altered, so arrays can share it."""

    header: Header
    data: Any
    """Bytes, or a CuPy array of them."""

    @property
    def body(self) -> Array:
        return as_stream(self.data)[len(self.header.encoded) :]


Streams = Mapping[Position, Stream]


def in_batches(
    backend: Backend,
    threads: int | None,
    parts: Sequence[Part],
    work: Callable[[Backend, Sequence[Part]], T],
) -> list[T]:
    """Call `work` on batches of the parts, and return the results.

    A batch's chunks have one shape. On the CPU each batch is one chunk, and threads share them.
    """
    if not isinstance(backend, CpuBackend):
        with backend.current():
            return [work(backend, batch) for batch in _gpu_batches(parts)]
    tiles = sum(math.prod(map(len, part.inner)) for part in parts) // TILE_SLOTS
    wanted = threads or default_threads(tiles)
    workers = max(min(wanted, len(parts)), 1)
    each = CpuBackend(max(wanted // workers, 1))
    if workers == 1:
        return [work(each, [part]) for part in parts]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(lambda part: work(each, [part]), parts))


def encode(backend: Backend, header: Header, arrays: Sequence[Array]) -> list[Stream]:
    """Encode each array into a stream that has its own memory.

    A GPU's batch is one allocation, which would last as long as any stream in it.
    """
    streams = backend.encode(header, [backend.place(array) for array in arrays])
    is_shared = len(streams) > 1 and not isinstance(streams[0], bytes)
    return [Stream(header, data.copy() if is_shared else data) for data in streams]


def read_parts(backend: Backend, streams: Streams, reads: Sequence[tuple[Part, Array]]) -> None:
    """Fill each part's array. The CPU decodes the tiles it needs, and a GPU whole chunks."""
    if isinstance(backend, CpuBackend):
        for part, out in reads:
            stream = streams[part.position]
            read_region(backend, stream.header, stream.body, part.inner, out)
        return
    by_header: dict[Header, list[tuple[Part, Array]]] = {}
    for part, out in reads:
        by_header.setdefault(streams[part.position].header, []).append((part, out))
    for header, alike in by_header.items():
        for batch in _cut(alike, header.shape):
            bodies = [backend.place(streams[part.position].body) for part, _ in batch]
            chunks = [out if part.is_whole else backend.empty(header) for part, out in batch]
            backend.decode(header, bodies, chunks)
            for (part, out), chunk in zip(batch, chunks, strict=True):
                if chunk is not out:
                    backend.fill(out, chunk[as_index(part.inner)])


def _gpu_batches(parts: Sequence[Part]) -> Iterator[Sequence[Part]]:
    by_shape: dict[Shape, list[Part]] = {}
    for part in parts:
        by_shape.setdefault(part.shape, []).append(part)
    for shape, alike in by_shape.items():
        yield from _cut(alike, shape)


def _cut(chunks: Sequence[T], shape: Shape) -> Iterator[Sequence[T]]:
    """Cut a list of chunks of that shape into batches for a GPU."""
    count = max(_GPU_BATCH_VALUES // math.prod(shape), 1)
    return (chunks[first : first + count] for first in range(0, len(chunks), count))
