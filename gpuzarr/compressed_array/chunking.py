"""How a CompressedArray is cut into chunks, and which part of each a region has."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuzarr.errors import UsageError
from gpuzarr.format.region import Ranges, lengths_of
from gpuzarr.format.settings import check_count
from gpuzarr.format.tiling import GROUP_SLOTS, Shape

# Two dense spans. Fewer would compress worse, and more would make small writes slow.
_MOST_VALUES = 1 << 18
_LEAST_VALUES = 1 << 16

Position = tuple[int, ...]


class Part(NamedTuple):
    """What a region has of one chunk."""

    position: Position
    shape: Shape
    """Of the chunk, which is smaller at the array's edge."""
    inner: Ranges
    """Where the part is in the chunk."""
    outer: tuple[Any, ...]
    """Its index in an array of the region."""

    @property
    def is_whole(self) -> bool:
        return lengths_of(self.inner) == self.shape


def choose_chunks(shape: Shape) -> Shape:
    """Return the default shape of a chunk, which is near to a cube.

    Chunks reach past the end of the first axis only if they would otherwise be small. So appending
    a large step leaves the earlier ones alone.
    """
    if not shape:
        return ()
    others = [max(length, 1) for length in shape[1:]]
    lengths = [max(shape[0], -(-_LEAST_VALUES // math.prod(others))), *others]
    chunk, pieces = lengths.copy(), [1] * len(shape)
    while math.prod(chunk) > _MOST_VALUES:
        axis = chunk.index(max(chunk))
        pieces[axis] *= 2
        share = -(-lengths[axis] // pieces[axis])
        chunk[axis] = share + (-share % GROUP_SLOTS if share > 4 * GROUP_SLOTS else 0)
    return tuple(chunk)


def check_chunks(chunks: Any, shape: Shape) -> Shape:
    if chunks is None:
        return choose_chunks(shape)
    if not isinstance(chunks, tuple | list) or len(chunks) != len(shape) or None in chunks:
        raise UsageError(f"chunks must have a length for each of {len(shape)} axes, not {chunks!r}")
    return tuple(check_count("each length in chunks", length) or 1 for length in chunks)


def parts_of(ranges: Ranges, shape: Shape, chunks: Shape) -> list[Part]:
    """Return the part of each chunk that a region touches, in C order."""
    axes = [list(_cut(*axis)) for axis in zip(ranges, shape, chunks, strict=True)]
    parts = []
    for pieces in itertools.product(*axes):
        position, lengths, inner, outer = zip(*pieces, strict=True) if pieces else [()] * 4
        parts.append(Part(position, lengths, inner, (*outer, ...)))
    return parts


def _cut(positions: range, length: int, chunk: int) -> Iterator[tuple[int, int, range, slice]]:
    done = 0
    while done < len(positions):
        number, first = divmod(positions[done], chunk)
        inner = range(first, chunk, positions.step)[: len(positions) - done]
        yield number, min(chunk, length - number * chunk), inner, slice(done, done + len(inner))
        done += len(inner)
