"""Takes a shard apart and builds one, with its chunks in the order that Zarr gives them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache

import google_crc32c
import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.codecs.batched.chunk_layout import ChunkLayout, Part
from gpuzarr.codecs.batched.fetching import ABSENT, chunk_spans, damaged_shard
from gpuzarr.format.tiling import Shape
from gpuzarr.storage.ranges import HeldObjects
from gpuzarr.storage.shards import index_bytes


def stored_chunks(objects: HeldObjects, layout: ChunkLayout, key: str) -> dict[int, Array | None]:
    """Return the streams in a shard by their numbers. A shard that is absent has none."""
    if (content := objects.contents.get(key)) is None:
        return {}
    parts = [Part(key, number, (), ()) for number in range(math.prod(layout.shard_grid))]
    chunks: dict[int, Array | None] = {}
    for number, span in enumerate(chunk_spans(objects, layout, parts)):
        if span:
            chunks[number] = stream = content[span.start :][: span.size]
            if stream.size != span.size:
                raise damaged_shard(objects.location, key, "it is shorter than its index says")
    return chunks


def build_shard(
    layout: ChunkLayout, chunks: Mapping[int, Array | None], order: str
) -> bytes | None:
    """Return the shard that holds those streams, or None if there are none."""
    count = math.prod(layout.shard_grid)
    entries = np.full((count, 2), ABSENT, "<u8")
    offset, streams = index_bytes(count) if layout.index_is_first else 0, []
    for number in _chunk_order(layout.shard_grid, order):
        if (stream := chunks.get(number)) is not None:
            entries[number] = offset, stream.size
            offset += stream.size
            streams.append(stream)
    index = entries.tobytes() + google_crc32c.value(entries.tobytes()).to_bytes(4, "little")
    pieces = [index, *streams] if layout.index_is_first else [*streams, index]
    return b"".join(pieces) if streams else None


@lru_cache(maxsize=16)
def _chunk_order(grid: Shape, order: str) -> list[int]:
    """Return the chunks' numbers in the order that Zarr's `subchunk_write_order` names."""
    numbers = np.arange(math.prod(grid)).reshape(grid)
    if order == "morton" and numbers.size > 1:
        axes = np.indices(grid).reshape(len(grid), -1)
        bits = [axis >> bit & 1 for bit in range(max(grid).bit_length()) for axis in axes]
        return list(np.lexsort(bits).tolist())
    return list(numbers.ravel("F" if order == "colexicographic" else "C").tolist())
