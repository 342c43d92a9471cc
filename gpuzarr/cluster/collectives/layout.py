"""Cuts the arrays of an allreduce into pieces, and joins small ones into one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.backends.outs import may_overlap
from gpuzarr.backends.protocol import Backend
from gpuzarr.format.elements import element_of
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import Settings
from gpuzarr.format.tiling import Shape

_SMALL_VALUES = 1 << 15
# A piece's integers stay in the cache between stages. Ranks cut alike, whatever their device.
_MOST_VALUES = 1 << 18
_PIECES_A_RANK = 4
_TILE_DEPTH = 8


class Layout:
    """Holds the results of an allreduce, and divides its arrays into the pieces that travel."""

    def __init__(
        self, backend: Backend, arrays: Sequence[Array], outs: Sequence[Array] | None, ranks: int
    ) -> None:
        self._backend, self._ranks = backend, ranks
        self._wholes: list[tuple[Array, Array]] = []
        self.sums: list[Array] = [None] * len(arrays)
        """They are filled through the pieces."""
        small: dict[str, list[int]] = {}
        for number, array in enumerate(arrays):
            if array.size < _SMALL_VALUES and len(arrays) > 1:
                small.setdefault(array.dtype.name, []).append(number)
            else:
                is_direct = outs and self._can_fill(outs[number], array, arrays)
                self.sums[number] = (
                    outs[number] if outs and is_direct else self._empty(array, array.shape)
                )
                self._wholes.append((self._plain(array), self.sums[number]))
        for numbers in small.values():
            self._fuse(arrays, numbers)

    def pieces(self) -> Iterator[tuple[Array, Array]]:
        """Yield each piece's values, and where their sum goes. Both are real, and in C order."""
        for whole in self._wholes:
            if whole[0].size:
                values, out = map(_real, whole)
                shape, rows = _slabs(values.shape, self._ranks)
                values, out = values.reshape(shape), out.reshape(shape)
                for first in range(0, shape[0], rows):
                    yield values[first : first + rows], out[first : first + rows]

    def _fuse(self, arrays: Sequence[Array], numbers: Sequence[int]) -> None:
        ends = list(accumulate(arrays[number].size for number in numbers))
        values, out = (self._empty(arrays[numbers[0]], (ends[-1],)) for _ in range(2))
        for number, end in zip(numbers, ends, strict=True):
            array = arrays[number]
            self._backend.fill(
                values[end - array.size : end].reshape(array.shape), self._plain(array)
            )
            self.sums[number] = out[end - array.size : end].reshape(array.shape)
        self._wholes.append((values, out))

    def _can_fill(self, out: Array, own: Array, arrays: Sequence[Array]) -> bool:
        """Return whether sums can go straight into `out`.

        A piece is read before its own sum is written, but perhaps after another's is.
        """
        overlaps = [array for array in arrays if may_overlap(array, out)]
        return self._is_plain(out) and (not overlaps or (len(overlaps) == 1 and out is own))

    def _is_plain(self, array: Array) -> bool:
        return bool(
            self._backend.holds(array) and array.flags.c_contiguous and array.dtype.isnative
        )

    def _plain(self, array: Array) -> Array:
        if self._is_plain(array):
            return array
        plain = self._empty(array, array.shape)
        self._backend.fill(plain, array)
        return plain

    def _empty(self, like: Array, shape: Shape) -> Array:
        return self._backend.empty(make_header((), element_of(like.dtype).dtype, Settings()), shape)


def _real(array: Array) -> Array:
    if array.dtype.kind == "c":
        return array[..., None].view(np.dtype(f"f{array.itemsize // 2}"))
    return array if array.ndim else array[None]


def _slabs(shape: Shape, ranks: int) -> tuple[Shape, int]:
    """Return a shape with its first axes merged, and how many rows of that make a piece."""
    most = min(max(math.prod(shape) // (_PIECES_A_RANK * ranks), _SMALL_VALUES), _MOST_VALUES)
    axis = next(axis for axis in range(1, len(shape) + 1) if math.prod(shape[axis:]) <= most)
    rows = most // math.prod(shape[axis:])
    return (math.prod(shape[:axis]), *shape[axis:]), rows - rows % _TILE_DEPTH or rows
