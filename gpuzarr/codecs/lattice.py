"""Codes a chunk of particles, whose rows number a cubic lattice, as a slab of that lattice.

A particle's neighbours along all three axes then predict it. The chunk is still one ordinary
stream, and the number of its axes says what was done:

    (rows, ...)              nothing, as when Zarr has written the chunk
    (z, y, side, ...)        the rows are folded into a slab
    (1, z, y, side, k)       they are folded, and unwrapped from the periodic box

Unwrapping moves a position that has crossed a face of the box back beside its neighbours, by a
whole number of steps of the bound's grid. It changes the bytes and never a decoded value, so every
guarantee of the plain codec holds. docs/particle-order.md has the rule and the proof.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpuzarr.api import compress, decompress
from gpuzarr.backends.arrays import Array, as_bits
from gpuzarr.codecs.write_once import is_write_once
from gpuzarr.errors import CorruptStreamError
from gpuzarr.format.elements import DType
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import Settings
from gpuzarr.format.tiling import Shape

_SLAB_AXES, _UNWRAPPED_AXES = 3, 5
# The period exceeds the box by this many steps, so that what was moved lies clearly outside it.
_SPARE_STEPS = 3
# Within these, no product of a code and a step overflows or is a denormal, which GPUs flush.
_LEAST_STEP, _MOST_EXTENT = 1e-20, 1e20
# If more than this share seems to lie over a box away, neighbouring rows are no neighbours.
_MOST_STRAYS = 1 / 16


def slab_shape(chunks: Shape, side: int) -> Shape | None:
    """Return the shape of a folded chunk, or None if the chunk is not made of whole lines."""
    if len(chunks) not in (1, 2) or chunks[0] % side:
        return None
    lines = chunks[0] // side
    return (*((1, lines) if lines % side else (lines // side, side)), side, *chunks[1:])


def unfolded_shape(shape: Shape) -> Shape:
    """Return the shape of the chunk that a stream of this shape holds."""
    axes = _SLAB_AXES + (len(shape) == _UNWRAPPED_AXES)
    return (math.prod(shape[:axes]), *shape[axes:]) if len(shape) >= _SLAB_AXES else shape


def foldings(
    chunk: Array, side: int, settings: Settings, *, rounds: bool = True
) -> Iterator[tuple[Array, Settings]]:
    """Yield each array that may stand for a chunk on the host, with the settings to code it by.

    The shortest of their streams is to be stored. Only the archive mode has more than one, because
    its values lie on no grid, and so cannot be unwrapped. Unless the encoder `rounds`, every value
    is to come back as it is.
    """
    slab = chunk.reshape(slab_shape(chunk.shape, side) or chunk.shape)
    is_absolute = slab.ndim == _UNWRAPPED_AXES - 1 and not settings.pointwise_error
    period = _Period.of(slab.dtype, settings.abs_error, settings.limits) if is_absolute else None
    unwrapped = period.unwrapped(slab, settings, rounds) if period else None
    if unwrapped is None or is_write_once(settings):
        yield slab, settings
    if unwrapped is not None:
        yield (
            unwrapped[None],
            replace(settings, mode="dense") if is_write_once(settings) else settings,
        )


def unfolded(values: Array, abs_error: float | None, limits: tuple[float, float] | None) -> Array:
    """Turn a stream's decoded values into its chunk, in place and on either device.

    `abs_error` and `limits` are those in the stream's header.
    """
    if values.ndim == _UNWRAPPED_AXES:
        if (period := _Period.of(values.dtype, abs_error, limits)) is None:
            raise CorruptStreamError("it is shaped as an unwrapped slab, but has no periodic box")
        period.wrap(values)
    return values.reshape(unfolded_shape(tuple(values.shape)))


@dataclass(frozen=True)
class _Period:
    """A periodic box from `low` to `high`, on the grid of one absolute bound."""

    dtype: DType
    low: float
    high: float
    step: float

    @classmethod
    def of(
        cls, dtype: DType, abs_error: float | None, limits: tuple[float, float] | None
    ) -> _Period | None:
        """Return the period of an array with these settings, or None if it can have none."""
        dtype = dtype.newbyteorder("=")
        if dtype.name not in ("float32", "float64") or not (abs_error and limits):
            return None
        step = make_header((1,), dtype, Settings(abs_error=abs_error)).step
        if step < _LEAST_STEP or max(step, *map(abs, limits)) > _MOST_EXTENT:
            return None
        low, high = (float(dtype.type(end)) for end in limits)
        return cls(dtype, low, high, step) if low < high else None

    def wrap(self, values: Array) -> None:
        """Move each value that lies outside the box back into it."""
        below, above = self._outside(values)
        values[below] = self._moved(values[below], 1)
        values[above] = self._moved(values[above], -1)

    def unwrapped(self, slab: Array, settings: Settings, rounds: bool) -> Array | None:
        """Return a copy of a slab whose positions lie beside their neighbours', if that is of use.

        A value is moved only after the very steps of decoding and wrapping have been tried on it,
        and have given the bits that the plain codec gives.
        """
        values = slab.astype(self.dtype, order="C")
        flat = values.reshape(-1)
        # A position that is outside the box already could not be told from one that was moved.
        if not self.low <= float(np.fmin.reduce(flat)) <= float(np.fmax.reduce(flat)) <= self.high:
            return None
        turns = self._turns(values).reshape(-1)
        places = np.flatnonzero(turns != 0)
        turns = turns[places]
        if not places.size or np.count_nonzero(np.abs(turns) > 1) > _MOST_STRAYS * flat.size:
            return None
        plain = _round_trip(flat[places], settings) if rounds else flat[places]
        moved = self._moved(plain, np.sign(turns))
        restored = _round_trip(moved, settings)
        self.wrap(restored)
        is_same = as_bits(restored) == as_bits(plain)
        flat[places[is_same]] = moved[is_same]
        return values

    def _outside(self, values: Array) -> tuple[Array, Array]:
        """Tell the values that were moved down, and up. Rounding moves none by a whole step."""
        number = self.dtype.type
        return values < number(self.low - self.step), values > number(self.high + self.step)

    def _moved(self, values: Array, turns: Array | int) -> Array:
        """Return the points of the grid that lie so many periods away, as a decoder gives them."""
        period = float(math.ceil((self.high - self.low) / self.step) + _SPARE_STEPS)
        codes = np.rint(values.astype(np.float64) / self.step) + turns * period
        return codes.astype(self.dtype) * self.dtype.type(self.step)

    def _turns(self, slab: Array) -> Array:
        """Count the periods that bring each position within half a box of the one before it."""
        half = self.dtype.type((self.high - self.low) / 2)

        def crossings(before: Array, after: Array) -> Array:
            gaps = before - after
            return (gaps > half).view(np.int8) - (gaps < -half).view(np.int8)

        # A slab with more planes than a line has rows is of several tiles, which lie apart.
        planes, side = len(slab), slab.shape[2]
        depth = planes if planes <= side else 1 if planes % side else side
        tiles = slab.reshape(-1, depth, *slab.shape[1:])
        turns = np.zeros(tiles.shape, np.int8)
        face, first = tiles[:, 0], turns[:, 0]
        first[:, 0, 1:] = np.cumsum(crossings(face[:, 0, :-1], face[:, 0, 1:]), 1, np.int8)
        first[:, 1:] = first[:, :1] + np.cumsum(crossings(face[:, :-1], face[:, 1:]), 1, np.int8)
        # The first particle may itself have crossed, so the plane's majority is left in place.
        first -= np.rint(first[:, ::4, ::4].mean(axis=(1, 2), keepdims=True)).astype(np.int8)
        for plane in range(1, depth):
            turns[:, plane] = turns[:, plane - 1] + crossings(tiles[:, plane - 1], tiles[:, plane])
        return turns


def _round_trip(values: Array, settings: Settings) -> Array:
    """Return what values decode to, which in the fast and dense modes depends on each alone."""
    bounds = {"abs_error": settings.abs_error, "keep": settings.keep, "limits": settings.limits}
    return decompress(compress(values, **bounds, threads=1), threads=1)  # type: ignore[arg-type]
