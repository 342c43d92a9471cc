"""The bricks of an archive stream: their index, and the head that says how each is coded.

codecs/ARCHIVE.md gives the layout.
"""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from gpuzarr.errors import CorruptStreamError
from gpuzarr.format.elements import Element, element_of, named_dtype
from gpuzarr.format.header import Header
from gpuzarr.format.modes import DENSE
from gpuzarr.format.tiling import Shape, Tiling, choose_tiling

LONGEST_HEAD = 512
STENCILS = 6
WIDEST_STEP = 63

_START = struct.Struct("<3i4B")
_PASS = struct.Struct("<4B")
_PART = struct.Struct("<I3HH")
_CHECKSUM_BYTES = 4


class Pyramid(NamedTuple):
    """How a brick's codes are interpolated. Each list has an entry for each pass, finest first."""

    least: int
    most: int
    first: int
    """The code at the brick's corner."""
    own: int
    """How many of the finest passes have a part of their own."""
    top_class: int
    """The highest class of its values. With 0, no classes are stored."""
    has_patches: int
    axes: tuple[int, ...]
    steps: tuple[int, ...]
    stencils: tuple[int, ...]


class Part(NamedTuple):
    """An array of integers, which is stored as the body of a lossless dense stream."""

    header: Header
    start: int
    """Where it lies in the brick's working memory, in bytes: see `Layers` in pyramid.h."""

    @property
    def stop(self) -> int:
        """Where it ends there."""
        return self.start + self.header.nbytes


def pass_count(shape: Shape) -> int:
    """How many halvings take a brick down to one point."""
    return sum((length - 1).bit_length() for length in shape)


def parts_of(shape: Shape, pyramid: Pyramid, part_size: int) -> tuple[Part, ...]:
    """The parts that a brick stores, in order, with the tiles that an encoder gives them."""
    own_axes = pyramid.axes[: pyramid.own]
    return _parts(shape, own_axes, pyramid.top_class > 0, pyramid.has_patches * part_size)


@lru_cache(maxsize=256)
def _parts(
    shape: Shape, own_axes: tuple[int, ...], has_classes: bool, patch_size: int
) -> tuple[Part, ...]:
    count, known, residuals = math.prod(shape), list(shape), []
    for axis in own_axes:
        new = (*known[:axis], known[axis] // 2, *known[axis + 1 :])
        known[axis] -= new[axis]
        residuals.append(("int32", new, 4 * (count + math.prod(known))))
    arrays = [("int32", tuple(known), 4 * count), *residuals[::-1]]
    arrays += [("uint8", shape, 8 * count)] * has_classes
    arrays += [(f"int{8 * patch_size}", shape, 8 * (count + -(-count // 8)))] * (patch_size > 0)
    return tuple(
        Part(_part_header(element_of(named_dtype(name)), lengths, choose_tiling(lengths)), start)
        for name, lengths, start in arrays
    )


@lru_cache(maxsize=1024)
def _part_header(element: Element, shape: Shape, tiling: Tiling) -> Header:
    return Header(
        element=element,
        shape=shape,
        tiling=tiling,
        coding=DENSE,
        bound=0.0,
        is_pointwise=False,
        step=0.0,
        keep=(),
        limits=None,
        big_endian=False,
        transposed=False,
        version=DENSE.version,
    )


def pack_head(number: int, pyramid: Pyramid, parts: Sequence[Part], sizes: Sequence[int]) -> bytes:
    """The head of a brick whose parts have that many bytes."""
    passes = zip(pyramid.axes, pyramid.steps, pyramid.stencils, strict=True)
    pieces = [_START.pack(*pyramid[:6], 0), *(_PASS.pack(*fields, 0) for fields in passes)]
    for part, size in zip(parts, sizes, strict=True):
        (rows, columns, components), tile_shape = part.header.tiling
        pieces.append(_PART.pack(size // 4, *tile_shape, rows | columns << 4 | components << 8))
    return _sealed(b"".join(pieces), number)


def read_head(
    number: int, start: bytes, nbytes: int, shape: Shape, part_size: int
) -> tuple[Pyramid, list[tuple[Part, slice]]]:
    """Parse a brick of `nbytes` from its first bytes. Each part comes with its place in it."""
    passes_end = _START.size + _PASS.size * pass_count(shape)
    start = start.ljust(_START.size)
    least, most, first, own, top_class, has_patches, spare = _START.unpack_from(start)
    end = passes_end + _PART.size * (1 + own + (top_class > 0) + has_patches)
    if start[: end + _CHECKSUM_BYTES] != _sealed(start[:end], number) or end >= len(start):
        raise CorruptStreamError(
            f"brick {number} of the stream is damaged: its checksum does not match"
        )
    malformed = CorruptStreamError(f"brick {number} of the stream is malformed")
    axes, steps, stencils, spares = (
        tuple(start[_START.size + field : passes_end : _PASS.size]) for field in range(4)
    )
    if (
        any(axes.count(axis) != (n - 1).bit_length() for axis, n in enumerate(shape))
        or not all(0 < step <= WIDEST_STEP for step in steps)
        or max(stencils, default=0) >= STENCILS
        or any((spare, *spares, own > len(axes), has_patches > 1))
        or not least <= first <= most
    ):
        raise malformed
    pyramid = Pyramid(least, most, first, own, top_class, has_patches, axes, steps, stencils)

    placed, position = [], end + _CHECKSUM_BYTES
    records = _PART.iter_unpack(start[passes_end:end])
    for part, record in zip(parts_of(shape, pyramid, part_size), records, strict=True):
        words, slices, rows, columns, merged = record
        tiling = Tiling((merged & 15, merged >> 4 & 15, merged >> 8), (slices, rows, columns))
        header = _part_header(part.header.element, part.header.shape, tiling)
        if not tiling.is_valid(3) or 4 * words + len(header.encoded) < header.least_stream_bytes:
            raise malformed
        placed.append((Part(header, part.start), slice(position, position + 4 * words)))
        position += 4 * words
    if position != nbytes:
        raise malformed
    return pyramid, placed


def pack_index(sizes: Sequence[int]) -> bytes:
    """The index of bricks that have that many bytes each."""
    return _sealed(struct.pack(f"<{len(sizes)}I", *(size // 4 for size in sizes)), 0)


def read_index(header: Header, index: bytes) -> list[int]:
    """Where each brick starts in the body, and where the last ends, in words."""
    if len(index) != 4 * header.index_words or index != _sealed(index[:-_CHECKSUM_BYTES], 0):
        raise CorruptStreamError("the stream's index is damaged: its checksum does not match")
    words = struct.unpack_from(f"<{header.tile_count}I", index)
    return list(accumulate(words, initial=header.index_words))


def brick_place(header: Header, number: int) -> tuple[Shape, Shape]:
    """A brick's corner on the four axes of the header's view, and its shape on the first three."""
    number, component = divmod(number, header.view[3])
    corner, shape = [component], []
    for length, side in zip(header.view[2::-1], header.tiling.tile_shape[::-1], strict=True):
        number, position = divmod(number, -(-length // side))
        corner.append(position * side)
        shape.append(min(side, length - position * side))
    return tuple(corner[::-1]), tuple(shape[::-1])


def _sealed(content: bytes, seed: int) -> bytes:
    return content + zlib.crc32(content, seed).to_bytes(_CHECKSUM_BYTES, "little")
