"""How an array is cut into chunks and shards."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpuzarr.errors import UsageError
from gpuzarr.format.tiling import Shape
from gpuzarr.sources.protocol import Region, Source

# A chunk is what a reader decodes at least: large enough to hide Zarr's cost for each one.
_CHUNK_BYTES = 4 << 20
# A shard is what a worker holds at once, and one file.
_SHARD_BYTES = 64 << 20
_MAX_PIECE_VALUES = 1 << 40


@dataclass(frozen=True)
class Layout:
    shape: Shape
    chunks: Shape
    shards: Shape

    @property
    def shard_grid(self) -> Shape:
        return _pieces(self.shape, self.shards)

    @property
    def shard_count(self) -> int:
        return math.prod(self.shard_grid)

    def shard_position(self, number: int) -> Shape:
        position: Shape = ()
        for length in reversed(self.shard_grid):
            number, index = divmod(number, length)
            position = (index, *position)
        return position

    def shard_region(self, number: int) -> Region:
        corners = zip(self.shard_position(number), self.shards, self.shape, strict=True)
        return tuple(slice(i * step, min((i + 1) * step, end)) for i, step, end in corners)

    def chunk_regions(self) -> Iterator[Region]:
        """Within one shard, in the order of its index."""
        axes = zip(self.shards, self.chunks, strict=True)
        return itertools.product(
            *([slice(i, i + step) for i in range(0, end, step)] for end, step in axes)
        )


def plan_layout(
    source: Source, chunks: Sequence[int] | None, shards: Sequence[int] | None
) -> Layout:
    """Fill in what the user left open. The result depends on the source alone, not the machine."""
    chunks, shards = (
        _checked("chunks", chunks, source.shape),
        _checked("shards", shards, source.shape),
    )
    itemsize = source.dtype.itemsize
    if chunks is None:
        chunks = _default_chunks(
            shards or source.shape, _CHUNK_BYTES // itemsize, exact=bool(shards)
        )
    if shards is None:
        shards = _default_shards(source, chunks, _SHARD_BYTES // itemsize)
    if any(shard % chunk for shard, chunk in zip(shards, chunks, strict=True)):
        raise UsageError(f"shards {shards} must be whole multiples of chunks {chunks}")
    return Layout(source.shape, chunks, shards)


def _checked(name: str, lengths: Sequence[int] | None, shape: Shape) -> Shape | None:
    if lengths is None:
        return None
    given = tuple(lengths) if isinstance(lengths, Iterable) else (lengths,)
    if len(given) != len(shape) or not all(
        isinstance(n, numbers.Integral) and n > 0 for n in given
    ):
        raise UsageError(
            f"{name} must be one positive whole number for each axis of {shape}, not {lengths}"
        )
    if math.prod(map(int, given)) > _MAX_PIECE_VALUES:
        raise UsageError(
            f"{name} of {lengths} are too large for a worker to hold: use smaller ones"
        )
    return tuple(map(int, given))


def _default_chunks(shape: Shape, most: int, *, exact: bool) -> Shape:
    """Halve the longest axis until it fits, or with `exact`, cut it to its largest divisor."""
    chunks = [max(length, 1) for length in shape]
    while math.prod(chunks) > most:
        length = max(chunks)
        parts = (
            next((n for n in range(2, math.isqrt(length) + 1) if length % n == 0), 1)
            if exact
            else 2
        )
        if parts == 1:
            break
        chunks[chunks.index(length)] = -(-length // parts)
    return tuple(chunks)


def _default_shards(source: Source, chunks: Shape, most: int) -> Shape:
    """Grow along the axes that lie closest in the source first, so that reads are long."""
    shards = list(chunks)
    axes = range(len(chunks))
    for axis in axes if source.fortran_order else reversed(axes):
        needed = max(-(-source.shape[axis] // chunks[axis]), 1)
        pieces = -(-needed // max(most // math.prod(shards), 1))
        shards[axis] *= -(-needed // pieces)
    return tuple(shards)


def _pieces(shape: Shape, piece: Shape) -> Shape:
    return tuple(-(-length // step) for length, step in zip(shape, piece, strict=True))
