"""Sums particles or the cells of a grid onto meshes small enough for memory, a piece at a time.

A mesh finer than that is stood in for by two. One spans the box, and has the long waves. On the
other the box is folded over itself, which keeps every n-th wave along each axis exactly, out to
the fine mesh's Nyquist frequency.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.format.tiling import Shape
from gpuzarr.sources.snapshots.layout import Box
from gpuzarr.storage.pieces import Region

WHOLE_CELLS = 256
PAIRED_CELLS = 128
_SLAB_PARTICLES = 1 << 14  # so that the temporaries stay in the cache


class Mesh(NamedTuple):
    shape: Shape
    period: tuple[float, ...]
    """The length after which it repeats, along each axis."""
    window: int
    """The power of the sinc by which summing onto it damps a wave: 2 for cloud-in-cell."""

    @property
    def nyquist(self) -> float:
        axes = zip(self.shape, self.period, strict=True)
        return min(math.pi * cells / length for cells, length in axes)

    @property
    def fundamental(self) -> float:
        return 2 * math.pi / min(self.period)


@dataclass(frozen=True)
class ParticleMeshes:
    box: Box
    cells: int
    """Along each axis."""

    @property
    def _folds(self) -> list[int]:
        return [1] if self.cells <= WHOLE_CELLS else [1, -(-self.cells // PAIRED_CELLS)]

    @property
    def meshes(self) -> list[Mesh]:
        shape = (-(-self.cells // self._folds[-1]),) * 3
        return [Mesh(shape, tuple(s / fold for s in self.box.sides), 2) for fold in self._folds]

    def empty(self) -> list[Array]:
        """With one more cell along each axis, so that a cloud's corners need no wrapping."""
        return [np.zeros([cells + 1 for cells in mesh.shape]) for mesh in self.meshes]

    def add(self, sums: list[Array], positions: Array, masses: Array | None) -> None:
        """By cloud-in-cell. A particle with no finite place or mass is left out."""
        for start in range(0, len(positions), _SLAB_PARTICLES):
            rows = slice(start, start + _SLAB_PARTICLES)
            places = np.subtract(positions[rows].T, np.c_[list(self.box.origin)], order="C")
            weights = np.ones(places.shape[1]) if masses is None else masses[rows].astype(float)
            with np.errstate(over="ignore", invalid="ignore"):
                places /= np.c_[list(self.box.sides)]
                places -= np.floor(places)
                if not (is_finite := np.isfinite(places.sum(axis=0) + weights)).all():
                    places, weights = places[:, is_finite], weights[is_finite]
            for fold, padded in zip(self._folds, sums, strict=True):
                _add_clouds(padded, places * (fold * (len(padded) - 1)), weights)

    def finished(self, sums: list[Array]) -> list[Array]:
        for padded, axis in itertools.product(sums, range(3)):
            planes = np.moveaxis(padded, axis, 0)
            planes[0] += planes[-1]
        return [padded[:-1, :-1, :-1] for padded in sums]

    def subtract_mean(self, sums: list[Array], total: float) -> None:
        for mesh in sums:
            mesh -= total / mesh.size


def _add_clouds(padded: Array, places: Array, weights: Array) -> None:
    side, flat = len(padded), padded.reshape(-1)
    cells = places.astype(np.int32)
    upper = places - cells
    shares = np.stack([1 - upper, upper], axis=1)
    cells -= cells // (side - 1) * (side - 1)
    index = ((cells[0] * side + cells[1]) * side + cells[2]).astype(np.intp)
    for x, y in itertools.product((0, 1), repeat=2):
        column = weights * shares[0, x] * shares[1, y]
        for z in (0, 1):
            np.add.at(flat[(x * side + y) * side + z :], index, column * shares[2, z])


@dataclass(frozen=True)
class GridMeshes:
    """A side that the meshes do not divide is, in effect, padded with the mean."""

    box: Box
    shape: Shape

    @property
    def _is_whole(self) -> bool:
        return math.prod(self.shape) <= WHOLE_CELLS**3

    @property
    def _merged(self) -> list[int]:
        """How many cells make one of the coarse mesh, along each axis."""
        return [1 if self._is_whole else -(-n // PAIRED_CELLS) for n in self.shape]

    @property
    def meshes(self) -> list[Mesh]:
        if self._is_whole:
            return [Mesh(self.shape, self.box.sides, 0)]
        shape = tuple(-(-n // step) for n, step in zip(self.shape, self._merged, strict=True))
        folded = np.array(self.box.sides) / self.shape * shape
        return [
            Mesh(shape, tuple((folded * self._merged).tolist()), 1),
            Mesh(shape, tuple(folded.tolist()), 0),
        ]

    def empty(self) -> list[Array]:
        return [np.zeros(mesh.shape) for mesh in self.meshes]

    def add(self, sums: list[Array], region: Region, values: Array) -> None:
        folded = sums[-1]
        for cuts in itertools.product(*map(_periods, region, folded.shape)):
            own, place = zip(*cuts, strict=True)
            folded[place] += values[own]
        if self._is_whole:
            return
        for axis, (cut, step) in enumerate(zip(region, self._merged, strict=True)):
            firsts = np.arange(cut.start // step * step, cut.stop, step) - cut.start
            values = np.add.reduceat(values, np.maximum(firsts, 0), axis, dtype=float)
        axes = zip(region, self._merged, strict=True)
        sums[0][tuple(slice(cut.start // n, -(-cut.stop // n)) for cut, n in axes)] += values

    def finished(self, sums: list[Array]) -> list[Array]:
        return sums

    def subtract_mean(self, sums: list[Array], total: float) -> None:
        """Near the ends, fewer of the grid's cells fall on one of a mesh's."""
        axes = list(zip(self.shape, self._merged, sums[0].shape, strict=True))
        coarse = [np.bincount(np.arange(n) // step) for n, step, _ in axes]
        folded = [np.bincount(np.arange(n) % cells) for n, _, cells in axes]
        for mesh, (x, y, z) in zip(sums, (coarse, folded), strict=False):
            for plane, count in zip(mesh, x, strict=True):
                plane -= total / math.prod(self.shape) * count * np.outer(y, z)


def _periods(cut: slice, cells: int) -> Iterator[tuple[slice, slice]]:
    """Each part that lies in one period: where among the values, and where on the mesh."""
    for first in range(cut.start // cells * cells, cut.stop, cells):
        start, stop = max(first, cut.start), min(first + cells, cut.stop)
        yield slice(start - cut.start, stop - cut.start), slice(start - first, stop - first)
