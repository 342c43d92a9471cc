"""Counts pairs of particles in shells of separation, in a source and in its store.

A shell with very many pairs is counted among a random share of the particles, which is the same
for both. That bounds the time, however dense the halos are.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.cosmology.halos.space import Space

_ENOUGH_PAIRS = 1 << 20
_TRIAL_PARTICLES = 1 << 15
# The widest separation, in mean spacings. It stops short of the sharp peak that a lattice has at 1.
_REACH = 0.8
_SHELL_RATIO = 1.6


class PairCounts(NamedTuple):
    """The pairs that were counted in each shell."""

    source: Array
    store: Array
    whole: Array
    """How many of the source's pairs those stand for."""


def shell_edges(softening: float, spacing: float) -> Array:
    """Return separations, evenly spread in the logarithm, from the softening length outwards."""
    reach = max(_REACH * spacing, _SHELL_RATIO * softening)
    shells = max(round(math.log(reach / softening, _SHELL_RATIO)), 1)
    return np.geomspace(softening, reach, shells + 1)


def count_pairs(ours: Array, theirs: Array, edges: Array, space: Space) -> PairCounts:
    """Count the pairs between the edges in two versions of the same points."""
    lots = np.random.default_rng(0).random(len(ours), np.float32)
    share = _TRIAL_PARTICLES / max(len(ours), _TRIAL_PARTICLES)
    expected = np.cumsum(_count(ours[lots < share], edges, space)) / share**2
    halvings = np.ceil(np.log2(np.maximum(expected / _ENOUGH_PAIRS, 1)) / 2)
    counts = np.zeros((2, len(edges) - 1), int)
    for level in np.unique(halvings):
        first, last = np.flatnonzero(halvings == level)[[0, -1]]
        for row, points in zip(counts, (ours, theirs), strict=True):
            chosen = points[lots < 0.5**level]
            row[first : last + 1] = _count(chosen, edges[first : last + 2], space)
    return PairCounts(counts[0], counts[1], counts[0] * 4**halvings)


def _count(points: Array, edges: Array, space: Space) -> Array:
    tree = space.tree(points)
    # The first bin has all that is closer than the first edge, and each pair counts both ways.
    return np.asarray(tree.count_neighbors(tree, edges, cumulative=False)[1:] // 2)
