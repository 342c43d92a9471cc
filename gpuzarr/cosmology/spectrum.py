"""The power spectrum of what has been summed onto meshes, in shells of one fundamental's width."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.cosmology.meshes import Mesh


class Spectrum(NamedTuple):
    k: Array
    """The mean wavenumber of each shell, in radians to the unit of length."""
    power: Array
    modes: Array


def power_spectrum(
    meshes: Sequence[Mesh], sums: Sequence[Array], total: float, volume: float
) -> Spectrum:
    """`sums` have had their mean taken off, and were `total` before. Shot noise stays in."""
    shells = [_shells(mesh, values) for mesh, values in zip(meshes, sums, strict=True)]
    if len(shells) == 2:
        # Above half its Nyquist frequency, the coarse mesh has many aliases.
        border = max(meshes[0].nyquist / 2, meshes[1].fundamental)
        shells = [shells[0][:, shells[0][0] < border], shells[1][:, shells[1][0] >= border]]
    k, squares, modes = np.concatenate(shells, axis=1)
    return Spectrum(k, squares / total * volume / total, modes)


def _shells(mesh: Mesh, values: Array) -> Array:
    """Rows of mean wavenumber, mean squared amplitude and count, a plane of waves at a time."""
    waves = np.fft.rfft(values, axis=2)
    for axis in (1, 0):
        np.fft.fft(waves, axis=axis, out=waves)
    cycles = [*map(np.fft.fftfreq, mesh.shape[:2]), np.fft.rfftfreq(mesh.shape[2])]
    axes = zip(cycles, mesh.shape, mesh.period, strict=True)
    x, y, z = (2 * np.pi * cycle * cells / length for cycle, cells, length in axes)
    damping = [np.sinc(cycle) ** (2 * mesh.window) for cycle in cycles]
    # The real transform leaves out the mirror images of all but these two planes.
    mirrored = np.where((cycles[2] == 0) | (cycles[2] == 0.5), 1.0, 2.0) * np.ones((len(y), 1))
    count = math.floor(mesh.nyquist / mesh.fundamental + 0.5) + 1
    sums = np.zeros((3, count))
    for plane, k_x, damped in zip(waves, x, damping[0], strict=True):
        k = np.sqrt(k_x**2 + y[:, None] ** 2 + z**2)
        inside = (k > 0) & (k <= mesh.nyquist * (1 + 1e-9))
        squares = (plane.real**2 + plane.imag**2) / (damped * np.outer(*damping[1:]))
        shell = np.clip(np.rint(k[inside] / mesh.fundamental), 1, count - 1).astype(int)
        for row, term in zip(sums, (k * mirrored, squares * mirrored, mirrored), strict=True):
            row += np.bincount(shell, term[inside], count)
    sums = sums[:, sums[2] > 0]
    sums[:2] /= sums[2]
    return sums
