"""The space that particles lie in, which is a periodic box or is open."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.sources.snapshots.layout import Box


@dataclass(frozen=True)
class Space:
    """Measures distances between points, which are N x 3 doubles counted from the box's corner."""

    box: Box
    is_periodic: bool

    def points(self, positions: Array) -> Array:
        """Return a snapshot's positions as points. Those that are not finite stay so."""
        return self.wrapped(np.subtract(positions, self.box.origin, dtype=float))

    def wrapped(self, points: Array) -> Array:
        """Move points into the periodic box, in place, and return them."""
        if self.is_periodic:
            with np.errstate(invalid="ignore"):
                outside = ((points < 0) | (points >= self.box.sides)).any(axis=1)
                # The remainder of a tiny negative number rounds to the side itself.
                points[outside] = points[outside] % self.box.sides % self.box.sides
        return points

    def offsets(self, points: Array, centres: Array) -> Array:
        """Return the shortest vector from each centre to its point."""
        offsets = points - centres
        if self.is_periodic:
            offsets -= np.rint(offsets / self.box.sides) * self.box.sides
        return offsets

    def tree(self, points: Array) -> Any:
        """Return a k-d tree of points. Any axes after the third are open."""
        from scipy.spatial import KDTree

        sides = [*self.box.sides, *[0.0] * (points.shape[1] - 3)] if self.is_periodic else None
        return KDTree(points, leafsize=16, balanced_tree=False, boxsize=sides)
