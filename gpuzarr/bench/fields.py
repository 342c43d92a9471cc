"""Synthetic arrays of a given number of values. The same call always gives the same values."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.cosmology.mock import lognormal_density
from gpuzarr.format.tiling import Shape

RANGE_ERROR = 1e-3
"""The bound of every part that has only one."""

_PERIOD = 128
_BOX = 250.0


def bound_of(values: Array) -> float:
    """Return the absolute bound that is `RANGE_ERROR` of the values' range."""
    return RANGE_ERROR * (float(np.nanmax(values)) - float(np.nanmin(values)))


def box_shape(count: int) -> Shape:
    """Return nearly a cube of about `count` values, with a power of two on the last two axes."""
    side = 1 << round(math.log2(count) / 3)
    return max(count // side**2, 1), side, side


def rough_cube(cells: int) -> Array:
    """Return the logarithm of a synthetic matter density, in float32."""
    return np.log(lognormal_density(cells))


@cache
def _period(cells: int) -> Array:
    return rough_cube(cells)


def rough(shape: Shape) -> Array:
    """Return a periodic `rough_cube`, repeated to any shape.

    No chunk of 128 a side holds a repeat.
    """
    cube = _period(max(min(max(shape), _PERIOD), 8))
    start = cube[tuple(map(slice, shape))]
    return np.pad(start, [(0, n - m) for n, m in zip(shape, start.shape, strict=True)], "wrap")


def smooth(shape: Shape) -> Array:
    """Return a 2-D Gaussian field in float64, with a steep spectrum, like a potential's."""
    noise = np.random.default_rng(0).standard_normal(shape)
    k = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1]))
    field = np.fft.irfft2(np.fft.rfft2(noise) / (k**2 + (4 / max(shape)) ** 2) ** 1.25, shape)
    return np.asarray(field / field.std())


def positions(count: int) -> Array:
    """Return N x 3 float32 positions, in the order of a lattice from which they have drifted."""
    cells = math.ceil(count ** (1 / 3))
    field = rough((cells,) * 3)
    drift = np.stack([np.roll(field, cells // 3, axis) for axis in range(3)], axis=-1)
    lattice = np.moveaxis(np.indices(field.shape, np.float32), 0, -1)
    return np.asarray((lattice + 2 * drift).reshape(-1, 3)[:count] * (_BOX / cells) % _BOX)
