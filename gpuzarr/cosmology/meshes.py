"""Sums particles or the cells of a grid onto meshes small enough for memory, a piece at a time.

A mesh finer than that is stood in for by two. One spans the box, and has the long waves. On the
other the box is folded over itself, which keeps every n-th wave along each axis exactly, out to
the fine mesh's Nyquist frequency.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.cosmology.devices import CpuArrays
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region, cut, shape_of, within
from gpuzarr.pipelines.measures.comparison import mask_of
from gpuzarr.sources.snapshots.layout import Box

WHOLE_CELLS = 256
PAIRED_CELLS = 128


class Mesh(NamedTuple):
    """The geometry of one periodic mesh."""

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
    """The meshes on which the particles of a box are deposited."""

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

    def empty(self, arrays: CpuArrays) -> list[Array]:
        """Return zeroed meshes with one more cell a side, so that no cloud needs wrapping."""
        return [arrays.xp.zeros(tuple(cells + 1 for cells in mesh.shape)) for mesh in self.meshes]

    def add(
        self, arrays: CpuArrays, sums: list[Array], positions: Array, masses: Array | None
    ) -> None:
        """Deposit particles from host memory by cloud-in-cell.

        One with no finite place or mass is left out.
        """
        xp = arrays.xp
        origin, sides = (
            arrays.place(np.array(v, float)[:, None]) for v in (self.box.origin, self.box.sides)
        )
        for start in range(0, len(positions), arrays.slab_values):
            rows = slice(start, start + arrays.slab_values)
            places = arrays.doubles(arrays.place(positions[rows]).T)
            if masses is None:
                weights = xp.ones(places.shape[1])
            else:
                weights = arrays.doubles(arrays.place(masses[rows]))
            with np.errstate(over="ignore", invalid="ignore"):
                places -= origin
                places /= sides
                places -= xp.floor(places)
                if not (is_finite := xp.isfinite(places.sum(axis=0) + weights)).all():
                    places, weights = (xp.where(is_finite, v, 0.0) for v in (places, weights))
            for fold, padded in zip(self._folds, sums, strict=True):
                _add_clouds(xp, padded, places * (fold * (len(padded) - 1)), weights)

    def finished(self, sums: list[Array]) -> list[Array]:
        """Return the meshes with the extra cells of `empty` wrapped around onto the first."""
        for padded, axis in itertools.product(sums, range(3)):
            planes = np.moveaxis(padded, axis, 0)
            planes[0] += planes[-1]
        return [padded[:-1, :-1, :-1] for padded in sums]

    def subtract_mean(self, sums: list[Array], total: float) -> None:
        """Take the mean off finished meshes, in place, given what each sums to."""
        for mesh in sums:
            mesh -= total / mesh.size


def _add_clouds(xp: Any, padded: Array, places: Array, weights: Array) -> None:
    side, flat = len(padded), padded.reshape(-1)
    cells = places.astype(np.int32)
    upper = places - cells
    shares = xp.stack([1 - upper, upper], axis=1)
    cells -= cells // (side - 1) * (side - 1)
    index = ((cells[0] * side + cells[1]) * side + cells[2]).astype(np.intp)
    for x, y in itertools.product((0, 1), repeat=2):
        column = weights * shares[0, x] * shares[1, y]
        for z in (0, 1):
            xp.add.at(flat[(x * side + y) * side + z :], index, column * shares[2, z])


@dataclass(frozen=True)
class GridMeshes:
    """The meshes onto which the cells of a 3-D grid are summed.

    A side that the meshes do not divide is, in effect, padded with the mean.
    """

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

    def empty(self, arrays: CpuArrays) -> list[Array]:
        """Return zeroed meshes on that device."""
        return [arrays.xp.zeros(mesh.shape) for mesh in self.meshes]

    def add(
        self,
        arrays: CpuArrays,
        sums: list[Array],
        region: Region,
        values: Array,
        keep: Sequence[float],
    ) -> None:
        """Add a region's values from host memory. Masked ones count as 0."""
        if not arrays.is_gpu:
            self._add_slices(sums, region, _unmasked(np, values, keep))
            return
        for slab in slabs(region, arrays.slab_values):
            wide = arrays.doubles(arrays.place(values[within(slab, region)]))
            wide = wide if values.dtype.kind in "iu" else _unmasked(arrays.xp, wide, keep)
            self._scatter(arrays.xp, sums, slab, wide)

    def _scatter(self, xp: Any, sums: list[Array], region: Region, values: Array) -> None:
        """Add values by their indices, on a GPU.

        There a launch for each period would be slow, and `reduceat` loses digits.
        """
        if self._is_whole:
            sums[0][region] += values
            return
        cells = [xp.arange(axis.start, axis.stop) for axis in region]
        coarse = [index // step for index, step in zip(cells, self._merged, strict=True)]
        folded = [index % n for index, n in zip(cells, sums[1].shape, strict=True)]
        for mesh, (x, y, z) in zip(sums, (coarse, folded), strict=True):
            index = (x[:, None, None] * mesh.shape[1] + y[:, None]) * mesh.shape[2] + z
            xp.add.at(mesh.reshape(-1), index, values)

    def _add_slices(self, sums: list[Array], region: Region, values: Array) -> None:
        folded = sums[-1]
        for cuts in itertools.product(*map(_periods, region, folded.shape)):
            own, place = zip(*cuts, strict=True)
            folded[place] += values[own]
        if self._is_whole:
            return
        for axis, (span, step) in enumerate(zip(region, self._merged, strict=True)):
            firsts = np.arange(span.start // step * step, span.stop, step) - span.start
            values = np.add.reduceat(values, np.maximum(firsts, 0), axis, dtype=float)
        axes = zip(region, self._merged, strict=True)
        sums[0][tuple(slice(span.start // n, -(-span.stop // n)) for span, n in axes)] += values

    def finished(self, sums: list[Array]) -> list[Array]:
        """Return the meshes as they are, since a grid's have no extra cells."""
        return sums

    def subtract_mean(self, sums: list[Array], total: float) -> None:
        """Take the grid's mean off the meshes, in place, given what each sums to.

        Near the ends, fewer of the grid's cells fall on one of a mesh's.
        """
        axes = list(zip(self.shape, self._merged, sums[0].shape, strict=True))
        coarse = [np.bincount(np.arange(n) // step) for n, step, _ in axes]
        folded = [np.bincount(np.arange(n) % cells) for n, _, cells in axes]
        for mesh, (x, y, z) in zip(sums, (coarse, folded), strict=False):
            for plane, count in zip(mesh, x, strict=True):
                plane -= total / math.prod(self.shape) * count * np.outer(y, z)


def slabs(region: Region, most_values: int) -> Iterator[Region]:
    """Cut a region into parts of at most that many values, keeping the last axes whole."""
    piece: Shape = ()
    for length in reversed(shape_of(region)):
        piece = (max(min(length, most_values // math.prod(piece)), 1), *piece)
    return cut(region, piece)


def _unmasked(xp: Any, values: Array, keep: Sequence[float]) -> Array:
    if values.dtype.kind not in "iu" and (masked := mask_of(values, keep)).any():
        return xp.where(masked, 0, values)
    return values


def _periods(span: slice, cells: int) -> Iterator[tuple[slice, slice]]:
    """Yield each part of a span that lies in one period: its slice of the values and the mesh."""
    for first in range(span.start // cells * cells, span.stop, cells):
        start, stop = max(first, span.start), min(first + cells, span.stop)
        yield slice(start - span.start, stop - span.start), slice(start - first, stop - first)
