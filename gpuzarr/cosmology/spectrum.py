"""Takes the power spectrum of filled meshes, in shells as wide as the fundamental wavenumber."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.cosmology.devices import CpuArrays
from gpuzarr.cosmology.meshes import Mesh, slabs
from gpuzarr.indexing.regular_grid import Region, whole


class Spectrum(NamedTuple):
    """The power in each shell, and how many waves it has."""

    k: Array
    """The mean wavenumber of each shell, in radians to the unit of length."""
    power: Array
    modes: Array


def power_spectrum(
    meshes: Sequence[Mesh], sums: Sequence[Array], total: float, volume: float, arrays: CpuArrays
) -> Spectrum:
    """Transform meshes from host memory, one at a time, and average their power in shells.

    `sums` have had their mean taken off, and were `total` before. Shot noise stays in.
    """
    shells = [_shells(arrays, mesh, values) for mesh, values in zip(meshes, sums, strict=True)]
    if len(shells) == 2:
        # Above half its Nyquist frequency, the coarse mesh has many aliases.
        border = max(meshes[0].nyquist / 2, meshes[1].fundamental)
        shells = [shells[0][:, shells[0][0] < border], shells[1][:, shells[1][0] >= border]]
    k, squares, modes = np.concatenate(shells, axis=1)
    return Spectrum(k, squares / total * volume / total, modes)


def _shells(arrays: CpuArrays, mesh: Mesh, values: Array) -> Array:
    """Return three rows: each shell's mean wavenumber, mean squared amplitude and count."""
    xp, waves = arrays.xp, arrays.transform(values)
    cycles = [*map(np.fft.fftfreq, mesh.shape[:2]), np.fft.rfftfreq(mesh.shape[2])]
    axes = zip(cycles, mesh.shape, mesh.period, strict=True)
    squared = [arrays.place((2 * np.pi * cycle * n / length) ** 2) for cycle, n, length in axes]
    damping = [arrays.place(np.sinc(cycle) ** (2 * mesh.window)) for cycle in cycles]
    # The real transform leaves out the mirror images of all but these two planes.
    mirrored = arrays.place(np.where((cycles[2] == 0) | (cycles[2] == 0.5), 1.0, 2.0))
    count = math.floor(mesh.nyquist / mesh.fundamental + 0.5) + 1
    sums = xp.zeros((3, count))
    for slab in slabs(whole(waves.shape), arrays.slab_values):
        x, y, z = _along_axes(squared, slab)
        k = xp.sqrt(x + y + z)
        inside = (k > 0) & (k <= mesh.nyquist * (1 + 1e-9))
        x, y, z = _along_axes(damping, slab)
        real, imaginary = waves[slab].real, waves[slab].imag
        squares = ((real * real + imaginary * imaginary) / (x * (y * z)))[inside]
        k, modes = k[inside], xp.broadcast_to(mirrored[slab[2]], inside.shape)[inside]
        if not k.size:  # which CuPy 13's bincount refuses
            continue
        shell = xp.clip(xp.rint(k / mesh.fundamental), 1, count - 1).astype(int)
        for row, term in enumerate((k * modes, squares * modes, modes)):
            sums[row] += xp.bincount(shell, term, count)
    sums = to_host(sums)
    sums = sums[:, sums[2] > 0]
    sums[:2] /= sums[2]
    return sums


def _along_axes(vectors: Sequence[Array], slab: Region) -> tuple[Array, Array, Array]:
    """The slab's part of a vector for each axis, shaped to broadcast."""
    x, y, z = (vector[span] for vector, span in zip(vectors, slab, strict=True))
    return x[:, None, None], y[:, None], z
