"""Indexing by one boolean mask that selects much of an array, a slab of chunks at a time.

That spares the coordinates that `points` sorts, which would cost far more than the decoding.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array, as_bits
from gpuzarr.compressed_array.chunks import Chunks
from gpuzarr.compressed_array.points import on_host
from gpuzarr.compressed_array.values import broadcast
from gpuzarr.format.region import Ranges, lengths_of, whole_ranges

_SPARSEST = 64
"""A mask counts as dense if it selects one value in this many."""


def dense_mask(index: Any, chunks: Chunks) -> Array | None:
    """Return the index in host memory if it is a dense mask of all axes, and otherwise None."""
    if not chunks.shape or tuple(getattr(index, "shape", ())) != chunks.shape:
        return None
    mask = on_host(index)
    return mask if mask.dtype == bool and np.count_nonzero(mask) * _SPARSEST > mask.size else None


def read_masked(chunks: Chunks, mask: Array) -> Array:
    """Decode the values that a mask selects."""
    backend = chunks.backend
    values = backend.empty(chunks.header(chunks.chunk_shape), (int(np.count_nonzero(mask)),))
    with backend.current():
        for _, slab, own, place in _slabs(chunks, mask):
            as_bits(values)[place] = as_bits(slab)[own]
    return values


def written_masked(chunks: Chunks, mask: Array, values: Array) -> Chunks:
    """Return the chunks with `values` where a mask is true. They must not be those of a sum."""
    backend, written = chunks.backend, chunks
    with backend.current():
        bits = as_bits(broadcast(backend.place(values), (int(np.count_nonzero(mask)),)))
        for ranges, slab, own, place in _slabs(chunks, mask):
            as_bits(slab)[own] = bits[place]
            written = written.written(ranges, slab, chunks.shape)
    return written


def _slabs(chunks: Chunks, mask: Array) -> Iterator[tuple[Ranges, Array, Array, slice]]:
    """Yield each slab that has selected values: where it is, its values, its mask, their places."""
    header, done = chunks.header(chunks.chunk_shape), 0
    for first in range(0, len(mask), chunks.chunk_shape[0]):
        own = mask[first : first + chunks.chunk_shape[0]]
        if count := int(np.count_nonzero(own)):
            ranges = (range(first, first + len(own)), *whole_ranges(chunks.shape[1:]))
            slab = chunks.backend.empty(header, lengths_of(ranges))
            chunks.read(ranges, slab)
            yield ranges, slab, own, slice(done, done + count)
            done += count
