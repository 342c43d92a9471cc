"""Reads a small part of a large chunk, by fetching only its header, its index and some tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.backends.protocol import Backend
from gpuzarr.backends.regions import TileRead
from gpuzarr.codecs.batched.chunk_layout import ChunkLayout, Part
from gpuzarr.codecs.batched.fetching import chunk_spans
from gpuzarr.errors import CorruptStreamError
from gpuzarr.format.header import USUAL_HEADER_BYTES, peek_header
from gpuzarr.storage.ranges import Objects, Span

_MOST_REQUESTS = 16
_MOST_COVER_BYTES = 64 << 20
# An index has two bytes for each tile, and nearly every tile has over 2,048 values.
_VALUES_AN_INDEX_BYTE = 1024


def read_tiles(
    objects: Objects, layout: ChunkLayout, backend: Backend, part: Part, target: Array
) -> bool:
    """Fill the target from some tiles of a chunk, and return whether that was possible.

    If not, the caller has to read the whole chunk. That happens if the part needs over half of the
    tiles, or if the chunk is missing, damaged or a slab of a lattice.
    """
    [span] = chunk_spans(objects, layout, [part])
    try:
        return span is not None and _read(objects, layout, backend, span, part, target)
    except CorruptStreamError:
        return False


def _read(
    objects: Objects, layout: ChunkLayout, backend: Backend, span: Span, part: Part, target: Array
) -> bool:
    def fetch(runs: Sequence[tuple[int, int]]) -> Array:
        spans = [Span(span.key, span.start + start, stop - start) for start, stop in runs]
        return np.concatenate([np.empty(0, "u1"), *(f.read() for f in objects.find(spans) if f)])

    start = fetch([(0, USUAL_HEADER_BYTES + math.prod(layout.chunks) // _VALUES_AN_INDEX_BYTE)])
    header = peek_header(lambda count: start[:count].tobytes())
    layout.check_header(header)
    if layout.is_slab(header):
        return False
    ranges, target = (part.ranges[::-1], target.T) if header.transposed else (part.ranges, target)
    read = TileRead(header, ranges)
    cover_bytes = math.prod(read.cover.shape) * header.element.itemsize
    if cover_bytes > min(header.nbytes // 2, _MOST_COVER_BYTES):
        return False
    body = len(header.encoded)
    end = body + 4 * header.index_words
    size = body + read.locate(start[body:end] if end <= start.size else fetch([(body, end)]))
    if span.size not in (None, size):
        return False
    stored = fetch([(body + first, body + stop) for first, stop in read.gather(_MOST_REQUESTS)])
    backend.fill(target, read.decode(backend, backend.place(stored)))
    return True
