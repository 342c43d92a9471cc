"""Cuts a snapshot that is too large for memory into sub-boxes, and reads the particles of one.

One pass over the source's positions takes a sample of them, and notes which cells of a coarse grid
each block of rows has particles in. The sample is cut at its quantiles, so sub-boxes hold about
equally many particles, also in a zoom. A sub-box then reads only the blocks that reach into it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.cosmology.halos.catalogue import Particles
from gpuzarr.cosmology.halos.space import Space
from gpuzarr.errors import JobError
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import RegularGrid
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.calls import Task, task_context
from gpuzarr.pipelines.runtime.runner import Runner

MOST_PARTICLES = 1 << 20
"""The most particles in one sub-box."""

_BLOCK_ROWS = 1 << 20
_SURVEY_TASKS = 256
_SAMPLED = 1 << 20
_GRID = 16
# A sub-box is planned to be this full, as its sample may be off.
_FILL = 0.9


class Readers(NamedTuple):
    """Reads one version of a type's particles. Without masses of their own, all have `mass`."""

    positions: BlockReader
    velocities: BlockReader | None
    masses: BlockReader | None
    mass: float

    @property
    def is_held(self) -> bool:
        """Whether any lies in this process's memory, and so cannot go to a worker."""
        readers = (self.positions, self.velocities, self.masses)
        return any(reader and reader.is_held for reader in readers)

    @property
    def blocks(self) -> RegularGrid:
        return RegularGrid(self.positions.blocks.shape, (_BLOCK_ROWS, 3))

    def points(self, block: int, space: Space) -> Array:
        """Read the positions of a block of rows."""
        if task_context.get().is_stopped():
            raise JobError("the job was stopped")
        return space.points(to_host(self.positions.read(self.blocks.region(block))))

    def particles(self, block: int, rows: Array, points: Array) -> Particles:
        """Return some rows of a block, whose `points` have been read."""
        region = self.blocks.region(block)
        velocities, masses = np.empty((len(rows), 0)), np.full(len(rows), self.mass)
        if self.velocities:
            velocities = to_host(self.velocities.read(region))[rows]
        if self.masses:
            masses = to_host(self.masses.read(region[:1]))[rows].astype(float)
        return Particles(points[rows], velocities, masses)


class SubBox(NamedTuple):
    """The points from `lower` up to `upper`, and the blocks of rows that may have any of them."""

    lower: Array
    upper: Array
    blocks: RangeSet

    def holds(self, points: Array) -> Array:
        return np.asarray(((self.lower <= points) & (points < self.upper)).all(axis=1))


def choose_sub_boxes(runner: Runner, readers: Readers, space: Space, most: int) -> list[SubBox]:
    """Return sub-boxes that tile all space, or if that takes more than `most`, so many of them."""
    count, blocks = readers.blocks.shape[0], readers.blocks.count
    everywhere = SubBox(np.full(3, -np.inf), np.full(3, np.inf), RangeSet.span(0, blocks))
    if count <= MOST_PARTICLES:
        return [everywhere]
    survey, step = _Survey(readers, space, min(_SAMPLED / count, 1)), -(-blocks // _SURVEY_TASKS)
    size = readers.blocks.piece[0] * 3 * readers.positions.dtype.itemsize
    ranges = (range(start, min(start + step, blocks)) for start in range(0, blocks, step))
    tasks = (Task(r.start, survey, (r,), len(r) * size, None, readers.is_held) for r in ranges)
    results = dict(runner.run("Sub-boxes", tasks, blocks * size, minor=True))
    found = [block for start in sorted(results) for block in results.pop(start)]
    sample = np.concatenate([points for points, _ in found])

    parts = math.ceil(count / (_FILL * MOST_PARTICLES))
    wanted = np.random.default_rng(0).permutation(parts)[:most]
    chosen = []
    for box in _cut(everywhere, sample, parts, wanted):
        cells = np.zeros((_GRID,) * 3, bool)
        first, last = _cells_of(np.array([box.lower, box.upper]), space)
        cells[tuple(map(slice, first, last + 1))] = True
        bits = np.packbits(cells)
        reaching = RangeSet.of(n for n, (_, filled) in enumerate(found) if (filled & bits).any())
        chosen.append(box._replace(blocks=reaching))
    return chosen


@dataclass(frozen=True)
class _Survey:
    """A task's work: it gives a sample of each block's points, and the cells that they all fill."""

    readers: Readers
    space: Space
    share: float

    def __call__(self, blocks: range) -> list[tuple[Array, Array]]:
        return list(map(self._block, blocks))

    def _block(self, block: int) -> tuple[Array, Array]:
        points = self.readers.points(block, self.space)
        points = points[np.isfinite(points).all(axis=1)]
        filled = np.zeros((_GRID,) * 3, bool)
        filled[tuple(_cells_of(points, self.space).T)] = True
        lots = np.random.default_rng(block).random(len(points), np.float32)
        return points[lots < self.share], np.packbits(filled)


def _cells_of(points: Array, space: Space) -> Array:
    return np.clip(points / space.box.sides * _GRID, 0, _GRID - 1).astype(int)


def _cut(box: SubBox, sample: Array, parts: int, wanted: Array) -> Iterator[SubBox]:
    """Yield the `wanted` ones of a box's parts, which are numbered from 0."""
    if not wanted.size:
        return
    if parts == 1 or len(sample) < 2:
        yield box
        return
    fewer = parts // 2
    low, high = _halves(box, sample, fewer / parts)
    is_low = low.holds(sample)
    yield from _cut(low, sample[is_low], fewer, wanted[wanted < fewer])
    yield from _cut(high, sample[~is_low], parts - fewer, wanted[wanted >= fewer] - fewer)


def _halves(box: SubBox, points: Array, share: float) -> tuple[SubBox, SubBox]:
    """Cut a box across the points' longest extent, with that share of them in the first half."""
    is_cut = np.arange(3) == np.ptp(points, axis=0).argmax()
    middle = np.quantile(points[:, is_cut], share)
    return (
        box._replace(upper=np.where(is_cut, middle, box.upper)),
        box._replace(lower=np.where(is_cut, middle, box.lower)),
    )


def read_sub_box(box: SubBox, source: Readers, store: Readers, space: Space) -> list[Particles]:
    """Return the particles that the source has in a sub-box, and the same ones from the store.

    Those with a value that is not finite are left out. A sub-box that turns out too full shrinks.
    """
    empty = np.empty((0, 3))
    held = [Particles(empty, np.empty((0, 3 * bool(source.velocities)), "f4"), np.empty(0))] * 2
    for block in box.blocks:
        points = source.points(block, space)
        if not (rows := np.flatnonzero(box.holds(points))).size:
            continue
        new = [source.particles(block, rows, points)]
        new.append(store.particles(block, rows, store.points(block, space)))
        finite = [
            np.isfinite(a).reshape(len(rows), -1).all(axis=1) for p in new for a in p if a.size
        ]
        new = _selected(new, np.all(finite, axis=0))
        held = [
            Particles(*map(np.concatenate, zip(earlier, added, strict=True)))
            for earlier, added in zip(held, new, strict=True)
        ]
        while len(held[0].points) > MOST_PARTICLES:
            box, _ = _halves(box, held[0].points, _FILL)
            held = _selected(held, box.holds(held[0].points))
    # Trees are quicker over points whose neighbours lie near them in memory.
    return _selected(held, space.tree(held[0].points).indices)


def _selected(versions: list[Particles], chosen: Array) -> list[Particles]:
    return [Particles(*(values[chosen] for values in particles)) for particles in versions]
