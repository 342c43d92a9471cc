"""Chooses how an array is cut into chunks, shards and blocks.

The choice depends on the source and the settings alone, never on the machine.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

from gpuzarr.errors import UsageError
from gpuzarr.format.capacity import MAX_PIECE_BYTES, over_limit
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import RegularGrid
from gpuzarr.messages import Message, Remedy, Setting, must_be
from gpuzarr.sources.core.protocol import SourceArray

# A chunk is what a reader decodes at least: large enough to hide Zarr's cost for each one.
_CHUNK_BYTES = 4 << 20
_SHARD_BYTES = 64 << 20
# A shard or block may be this large if that spares decoding the source's chunks more than once.
_ALIGNED_BYTES = 128 << 20
# Zarr holds several times as much while it decodes.
_PORTION_BYTES = 16 << 20
_MAX_SHARD_CHUNKS = 4096
_TEXT_BYTES = 256
# Rows up to this long stay whole, so that a chunk is read in long runs.
_WHOLE_ROW = 2048
# An uncompressed chunk is cut into slabs, each of them one run, unless tiles would be too flat.
_THINNEST_SLAB = 16
# An axis that can only be cut into more parts than this is the last to be cut.
_GENTLE_CUT = 7

OpenShape = tuple[int | None, ...]
"""A shape with None for each length that the user has left open."""


@dataclass(frozen=True)
class Layout:
    """Holds the shapes of an array and of its chunks, shards and blocks."""

    shape: Shape
    chunks: Shape
    shards: Shape | None
    block: Shape
    """What a worker reads at once: whole objects, so that each object has one writer."""
    has_given_chunks: bool = field(default=False, kw_only=True, compare=False)
    """Whether the chunks were asked for, and not chosen by default."""

    @cached_property
    def objects(self) -> RegularGrid:
        """The grid of stored files: the shards, or the chunks if there are no shards."""
        return RegularGrid(self.shape, self.shards or self.chunks)

    @cached_property
    def blocks(self) -> RegularGrid:
        return RegularGrid(self.shape, self.block)

    def objects_in(self, blocks: RangeSet) -> RangeSet:
        """Return the numbers of the objects that make up these blocks."""
        if blocks.count == self.blocks.count:
            return RangeSet.span(0, self.objects.count)
        if self.block == self.objects.piece:
            return blocks
        objects = RangeSet()
        for block in blocks:
            objects |= RangeSet.of(self.objects.overlapping(self.blocks.region(block)))
        return objects


def check_lengths(name: str, lengths: Sequence[int] | None) -> Shape | None:
    """Return a user's chunk or shard shape as a tuple, or raise UsageError if it is not one."""
    if lengths is None:
        return None
    given = tuple(lengths) if isinstance(lengths, Iterable) else (lengths,)
    if not all(isinstance(n, numbers.Integral) and type(n) is not bool and n > 0 for n in given):
        raise UsageError(must_be(name, "one positive whole number for each axis", lengths))
    return tuple(map(int, given))


def plan_layout(
    array: SourceArray,
    chunks: Shape | None,
    shards: Shape | None,
    *,
    sharded: bool,
    chunk_bytes: int = _CHUNK_BYTES,
) -> Layout:
    """Return an array's layout, with defaults for the chunks and shards that are not given."""
    shape, native = tuple(max(n, 1) for n in array.shape), _native_chunks(array)
    for name, lengths in ("chunks", chunks), ("shards", shards):
        if lengths and (nbytes := math.prod(lengths) * array.dtype.itemsize) > MAX_PIECE_BYTES:
            raise UsageError(
                Message(
                    "{} of {} are too large for a worker to hold, at {}",
                    Setting(name),
                    lengths,
                    over_limit(nbytes, MAX_PIECE_BYTES),
                ),
                Remedy("use smaller ones"),
            )
    is_given = chunks is not None
    if chunks is None:
        chunks = _default_chunks(array, shards, chunk_bytes)
    if shards and any(shard % chunk for shard, chunk in zip(shards, chunks, strict=True)):
        raise UsageError(
            Message(
                "{} {} must be whole multiples of {} {}",
                Setting("shards"),
                shards,
                Setting("chunks"),
                chunks,
            )
        )
    batch = shards or default_block(array, chunks)
    # One source chunk has to fit in memory anyway.
    most = max(_values(array, _ALIGNED_BYTES), math.prod(native) * 9 // 8)
    block = _aligned(batch, native, shape, most)
    return Layout(array.shape, chunks, batch if sharded else None, block, has_given_chunks=is_given)


def completed(
    array: SourceArray, chunks: OpenShape | None, shards: OpenShape | None
) -> tuple[Shape | None, Shape | None]:
    """Choose the lengths that are left open: each axis whole, as far as the default sizes allow."""
    if None not in (*(chunks or ()), *(shards or ())):
        return cast(tuple[Shape | None, Shape | None], (chunks, shards))
    shape, blank = tuple(max(n, 1) for n in array.shape), (None,) * len(array.shape)
    given, outer = chunks or blank, shards or blank
    room = _values(array, _CHUNK_BYTES) // math.prod(filter(None, given))
    spans = tuple(1 if c else s or n for c, s, n in zip(given, outer, shape, strict=True))
    chosen = _split(spans, max(room, 1), [shard is not None for shard in outer])
    unit = tuple(length or own for length, own in zip(given, chosen, strict=True))
    if shards is None:
        return unit, None
    block = [length or step for length, step in zip(shards, unit, strict=True)]
    most = min(_values(array, _SHARD_BYTES), _MAX_SHARD_CHUNKS * math.prod(unit))
    for axis in (axis for axis in reversed(range(len(shape))) if shards[axis] is None):
        block[axis] *= _even_share(-(-shape[axis] // block[axis]), max(most // math.prod(block), 1))
    return unit, tuple(block)


def default_block(array: SourceArray, unit: Shape) -> Shape:
    """Return a block of whole units that suit the source's chunks and lie close together in it."""
    shape, limit = tuple(max(n, 1) for n in array.shape), _MAX_SHARD_CHUNKS * math.prod(unit)
    aligned = _aligned(
        unit, _native_chunks(array), shape, min(_values(array, _ALIGNED_BYTES), limit)
    )
    block, most = list(aligned), min(_values(array, _SHARD_BYTES), limit)
    axes = range(len(shape))
    for axis in axes if array.fortran_order else reversed(axes):
        block[axis] *= _even_share(-(-shape[axis] // block[axis]), max(most // math.prod(block), 1))
    return tuple(block)


def portion(array: SourceArray, chunks: Shape, block: Shape) -> Shape:
    """Return the shape of as many whole chunks of a block as Zarr should decode at once."""
    lengths = list(chunks)
    for axis in reversed(range(len(lengths))):
        room = max(_values(array, _PORTION_BYTES) // math.prod(lengths), 1)
        lengths[axis] *= min(-(-block[axis] // lengths[axis]), room)
    return tuple(lengths)


def rereads(array: SourceArray, block: Shape) -> float:
    """Return how often each value is decoded, on average, if it is read in those blocks."""
    return 1.0 if array.splits_chunks else _rereads(block, _native_chunks(array), array.shape)


def _values(array: SourceArray, nbytes: int) -> int:
    return max(nbytes // (_TEXT_BYTES if array.dtype.hasobject else array.dtype.itemsize or 1), 1)


def _native_chunks(array: SourceArray) -> Shape:
    native = tuple(map(min, array.chunks or (), (max(n, 1) for n in array.shape)))
    is_moot = array.splits_chunks and math.prod(native) > _values(array, _SHARD_BYTES)
    return (1,) * len(array.shape) if is_moot or not native else native


def _default_chunks(array: SourceArray, shards: Shape | None, chunk_bytes: int) -> Shape:
    shape, most = tuple(max(n, 1) for n in array.shape), _values(array, chunk_bytes)
    native = _native_chunks(array)
    if shards:
        return _split(shards, most, [True] * len(shape))
    if math.prod(native) == 1:
        return _split(shape, most, [False] * len(shape))
    if math.prod(native) <= most:
        return _merged(native, shape, most)
    dividing = _split(
        native, most, [a < b for a, b in zip(native, shape, strict=True)], array.splits_chunks
    )
    return (
        dividing if math.prod(dividing) <= 2 * most else _split(native, most, [False] * len(shape))
    )


def _split(piece: Shape, most: int, exact: Sequence[bool], in_slabs: bool = False) -> Shape:
    """Halve the longest axis until it fits. One that is `exact` is cut to its largest divisor."""
    lengths = list(piece)
    while math.prod(lengths) > most:
        parts = [_least_factor(n) if e else min(n, 2) for n, e in zip(lengths, exact, strict=True)]
        axes = [a for a, count in enumerate(parts) if 1 < count <= math.prod(lengths) * 16 // most]
        if not axes:
            break
        axes = [a for a in axes if parts[a] <= _GENTLE_CUT] or axes
        axis = max(axes, key=lambda a: lengths[a] * (a < len(piece) - 1 or piece[a] > _WHOLE_ROW))
        if in_slabs and lengths[axes[0]] // parts[axes[0]] >= _THINNEST_SLAB:
            axis = axes[0]
        lengths[axis] = -(-lengths[axis] // parts[axis])
    return tuple(lengths)


def _least_factor(length: int) -> int:
    return next((n for n in range(2, math.isqrt(length) + 1) if length % n == 0), length)


def _merged(native: Shape, shape: Shape, most: int) -> Shape:
    """Double the shortest axis while it fits, as prediction gains most there."""
    lengths = list(native)
    while fitting := [
        (length, -axis)
        for axis, length in enumerate(lengths)
        if length < shape[axis]
        and math.prod(lengths) // length * min(2 * length, shape[axis]) <= most
    ]:
        axis = -min(fitting)[1]
        lengths[axis] = min(2 * lengths[axis], shape[axis])
    return tuple(
        end if length == end else step * _even_share(-(-end // step), length // step)
        for length, step, end in zip(lengths, native, shape, strict=True)
    )


def _aligned(unit: Shape, native: Shape, shape: Shape, most: int) -> Shape:
    """Grow a shape by whole units, up to `most` values, so that it cuts few source chunks."""
    piece = unit
    while True:
        cost, options = _rereads(piece, native, shape), []
        for axis, length in enumerate(piece):
            to_the_end = -(-shape[axis] // length)
            to_a_boundary = native[axis] // math.gcd(length, native[axis])
            divides = native[axis] % length == 0  # then it should go on doing so
            steps = (_least_factor(to_a_boundary),) if divides else (2, 3, 5)
            for factor in {min(n, to_the_end) for n in (*steps, to_a_boundary)} - {1}:
                grown = (*piece[:axis], length * factor, *piece[axis + 1 :])
                gain = cost / _rereads(grown, native, shape)
                if math.prod(grown) <= most and gain > 1.02:
                    options.append((math.log(gain) / math.log(factor), grown))
        if not options:
            return piece
        piece = max(options)[1]


def _rereads(piece: Shape, native: Shape, shape: Shape) -> float:
    product = 1.0
    for length, step, end in zip(piece, native, shape, strict=True):
        if length < end:  # each cut inside a chunk means that the chunk is decoded once more
            cuts = (end - 1) // length - (end - 1) // math.lcm(length, step)
            product *= 1 + cuts / -(-end // step)
    return product


def _even_share(count: int, most: int) -> int:
    """Return the least share that covers `count` in as few parts as `most` would."""
    return -(-count // -(-count // most))
