"""Compares the halos and pairs of one type of particle, with a task for each sub-box."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.cosmology.halos import verdict as judging
from gpuzarr.cosmology.halos.catalogue import FEWEST_MEMBERS, changes_of_halos, find_halos
from gpuzarr.cosmology.halos.pair_counts import PairCounts, count_pairs, shell_edges
from gpuzarr.cosmology.halos.space import Space
from gpuzarr.cosmology.halos.sub_boxes import Readers, SubBox, choose_sub_boxes, read_sub_box
from gpuzarr.cosmology.halos.verdict import HaloVerdict
from gpuzarr.pipelines.runtime.calls import Task
from gpuzarr.pipelines.runtime.runner import Runner

LINKING_LENGTH = 0.2
"""In mean spacings."""


class HaloEvidence(NamedTuple):
    """A verdict, with what a plot of it needs."""

    verdict: HaloVerdict
    matched: Array
    """A row for each matched halo: its mass, and then its change in each measure."""
    pairs: Array
    """How many pairs the source has in each shell, counted or not."""


class _Findings(NamedTuple):
    """What one sub-box shows."""

    particles: int
    particle_mass: float
    """The mean in the halo of the lightest particles."""
    source_masses: Array
    store_masses: Array
    matched: Array
    pairs: PairCounts


@dataclass(frozen=True)
class Comparison:
    """The two versions of a type's particles, and the lengths by which they are measured."""

    source: Readers
    store: Readers
    space: Space
    spacing: float
    softening: float

    def run(self, runner: Runner, path: str, tolerance: float, most_boxes: int) -> HaloEvidence:
        """Measure up to `most_boxes` sub-boxes on the workers, and judge them together."""
        boxes = choose_sub_boxes(runner, self.source, self.space, most_boxes)
        is_local = self.source.is_held or self.store.is_held
        count = self.source.blocks.shape[0]
        size = 3 * self.source.positions.dtype.itemsize * (count // len(boxes))
        tasks = (Task(n, self.measure, (box,), size, None, is_local) for n, box in enumerate(boxes))
        results = dict(runner.run("Halos", tasks, size * len(boxes), minor=True))
        return self._judged([results[n] for n in range(len(boxes))], path, tolerance)

    def measure(self, box: SubBox) -> _Findings:
        """Read and measure one sub-box. This is a task's work."""
        ours, theirs = read_sub_box(box, self.source, self.store, self.space)
        link = LINKING_LENGTH * self.spacing
        before, after = (find_halos(version, link, self.space) for version in (ours, theirs))
        matched = changes_of_halos(before, after, self.space)
        return _Findings(
            len(ours.points),
            min(float((c.mass / c.members).min(initial=math.inf)) for c in (before, after)),
            before.mass,
            after.mass,
            matched if self.source.velocities else matched[:, :-1],
            count_pairs(ours.points, theirs.points, self._edges, self.space),
        )

    @property
    def _edges(self) -> Array:
        return shell_edges(self.softening, self.spacing)

    def _judged(self, parts: list[_Findings], path: str, tolerance: float) -> HaloEvidence:
        ours = np.concatenate([part.source_masses for part in parts])
        theirs = np.concatenate([part.store_masses for part in parts])
        masses = _thresholds(min(part.particle_mass for part in parts), np.r_[ours, theirs])
        halos = [(found > masses[:, None]).sum(axis=1) for found in (ours, theirs)]
        pairs = PairCounts(*map(sum, zip(*(part.pairs for part in parts), strict=True)))
        matched = np.concatenate([part.matched for part in parts])
        checks = (
            *judging.check_counts(
                [f"mass function above {mass:.3g}" for mass in masses],
                halos[0],
                halos[1],
                judging.allowed_for_halos(halos[0], tolerance),
            ),
            *judging.check_matched(matched[:, 1:], tolerance),
            *judging.check_counts(
                [f"pairs at {a:.3g} to {b:.3g}" for a, b in itertools.pairwise(self._edges)],
                pairs.source,
                pairs.store,
                judging.allowed_for_pairs(pairs.source, tolerance),
            ),
        )
        verdict = HaloVerdict(
            path,
            tolerance,
            self.source.blocks.shape[0],
            sum(part.particles for part in parts),
            len(parts),
            LINKING_LENGTH * self.spacing,
            self.softening,
            checks,
            *(tuple(a.tolist()) for a in (masses, *halos, self._edges, pairs.source, pairs.store)),
        )
        return HaloEvidence(verdict, matched, pairs.whole)


def _thresholds(particle_mass: float, halos: Array) -> Array:
    """Masses that double from that of the smallest halo. None is a whole number of particles."""
    if not halos.size:
        return np.empty(0)
    doublings = max(math.floor(math.log2(halos.max() / (FEWEST_MEMBERS * particle_mass)) + 1e-6), 0)
    return (FEWEST_MEMBERS * 2.0 ** np.arange(doublings + 1) - 0.5) * particle_mass
