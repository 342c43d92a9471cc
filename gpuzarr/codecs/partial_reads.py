"""Reads part of a Zarr chunk: its header and index, and then the tiles that it needs."""

from __future__ import annotations

import asyncio
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from zarr.abc.store import RangeByteRequest

from gpuzarr.backends.arrays import Array, as_stream, to_host, wait_for
from gpuzarr.backends.choice import choose_backend
from gpuzarr.backends.regions import TileRead
from gpuzarr.errors import CorruptStreamError, RegionError
from gpuzarr.format.cover import Cover
from gpuzarr.format.header import USUAL_HEADER_BYTES, Header, peek_header
from gpuzarr.format.region import Region, check_region

if TYPE_CHECKING:
    from zarr.abc.buffer import BufferPrototype, NDBuffer
    from zarr.abc.store import ByteGetter

# Each request has a cost of its own, above all on an object store.
_MOST_REQUESTS = 16


def small_region(selection: Any, header: Header) -> Region | None:
    """Return the selection as a region if it pays to read only its tiles, or else None.

    It pays if it is of integers and slices, and needs under half of the chunk's tiles.
    """
    try:
        region = check_region(selection, header.shape)
    except RegionError:
        return None
    if not 0 < 2 * math.prod(region.shape) < math.prod(header.shape):
        return None
    cover = Cover(header, region.ranges)
    tiles = len(cover.picks()) if header.coding.has_spans else cover.tile_count
    return region if 2 * tiles <= header.tile_count else None


async def read_part(
    source: ByteGetter, region: Region, expected: Header, prototype: BufferPrototype
) -> NDBuffer | None:
    """Fetch and decode one region of a stored chunk. Return None if there is no such chunk.

    CorruptStreamError does not prove damage, as the chunk may be replaced between two requests.
    """

    async def fetch(start: int, stop: int) -> Array | None:
        found = await source.get(prototype, RangeByteRequest(start, stop))
        if found is None:
            return None
        wait_for(found.as_array_like())
        return to_host(as_stream(found.as_array_like()))

    async def fetch_more(start: int, stop: int) -> Array:
        found = await fetch(start, stop)
        if found is None or found.size != stop - start:
            raise CorruptStreamError("the chunk is shorter than its index says")
        return found

    start = await fetch(
        0, max(len(expected.encoded) + 4 * expected.index_words, USUAL_HEADER_BYTES)
    )
    if start is None:
        return None
    header = peek_header(lambda count: start[:count].tobytes())
    if (header.shape, header.element) != (expected.shape, expected.element) or header.transposed:
        raise CorruptStreamError("the chunk is not of the array's shape and type")
    body, read = len(header.encoded), TileRead(header, region.ranges)
    index = slice(body, body + 4 * header.index_words)
    read.locate(start[index] if index.stop <= start.size else await fetch_more(body, index.stop))
    runs = await asyncio.gather(
        *(fetch_more(body + first, body + end) for first, end in read.gather(_MOST_REQUESTS))
    )

    def decode() -> NDBuffer:
        part = prototype.nd_buffer.empty(shape=region.shape, dtype=expected.element.dtype)
        out: Any = part.as_ndarray_like()
        backend = choose_backend(None, None, out)
        backend.fill(
            out[region.alignment], read.decode(backend, backend.place(np.concatenate(runs)))
        )
        wait_for(out)
        return part

    return await asyncio.to_thread(decode)
