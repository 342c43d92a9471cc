"""Measures the halos of a set of particles, and matches them between its two versions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.cosmology.halos.finder import find_groups
from gpuzarr.cosmology.halos.space import Space

FEWEST_MEMBERS = 32
"""A smaller group is no halo."""
FEWEST_MATCHED = 100
"""A smaller halo is not matched, as one particle is over 1% of it."""


class Particles(NamedTuple):
    """One version of some particles. Without velocities, those have no columns."""

    points: Array
    velocities: Array
    masses: Array


class Catalogue(NamedTuple):
    """The halos of some particles, with a row for each halo in all but `halo_of`."""

    halo_of: Array
    """The row of each particle's halo, or -1."""
    members: Array
    mass: Array
    centre: Array
    radius: Array
    """The root mean square distance of the mass from its centre."""
    dispersion: Array


def find_halos(particles: Particles, link: float, space: Space) -> Catalogue:
    """Return the friends-of-friends halos, with their moments weighted by mass."""
    groups = find_groups(particles.points, link, space)
    is_halo = np.bincount(groups) >= FEWEST_MEMBERS
    is_halo &= np.bincount(groups, particles.masses) > 0
    halo_of = np.where(is_halo, np.cumsum(is_halo) - 1, -1)[groups]
    inside = np.flatnonzero(halo_of >= 0)
    halos, weights, points = halo_of[inside], particles.masses[inside], particles.points[inside]
    _, firsts, members = np.unique(halos, return_index=True, return_counts=True)
    mass = np.bincount(halos, weights).astype(float)

    def moments(vectors: Array) -> tuple[Array, Array]:
        """Each halo's mean of the vectors, and their root mean square distance from it."""
        means, squares = np.zeros((len(mass), vectors.shape[1])), np.zeros(len(mass))
        for axis, values in enumerate(vectors.T):
            means[:, axis] = np.bincount(halos, weights * values.astype(float)) / mass
            squares += np.bincount(halos, weights * (values - means[halos, axis]) ** 2) / mass
        return means, np.sqrt(np.abs(squares))

    offset, radius = moments(space.offsets(points, points[firsts][halos]))
    _, dispersion = moments(particles.velocities[inside])
    return Catalogue(halo_of, members, mass, points[firsts] + offset, radius, dispersion)


def changes_of_halos(ours: Catalogue, theirs: Catalogue, space: Space) -> Array:
    """Return a row for each large halo of `ours`: its mass, and how its match in `theirs` differs.

    Its match has over half of its particles. The three changes are of the mass and the velocity
    dispersion as shares of those, and between them, of the centre as a share of the radius. They
    are infinite for a halo with no match.
    """
    in_both = (ours.halo_of >= 0) & (theirs.halo_of >= 0)
    width = max(len(theirs.mass), 1)
    keys = ours.halo_of[in_both] * width + theirs.halo_of[in_both]
    keys, shared = np.unique(keys, return_counts=True)
    rows, matches = np.divmod(keys[2 * shared > ours.members[keys // width]], width)
    shift = np.linalg.norm(space.offsets(theirs.centre[matches], ours.centre[rows]), axis=1)
    differences = np.column_stack(
        [
            theirs.mass[matches] - ours.mass[rows],
            shift,
            theirs.dispersion[matches] - ours.dispersion[rows],
        ]
    )
    sizes = np.column_stack([ours.mass, ours.radius, ours.dispersion])
    changes = np.full(sizes.shape, np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        changes[rows] = np.where(differences == 0, 0, differences / sizes[rows])
    return np.column_stack([ours.mass, changes])[ours.members >= FEWEST_MATCHED]
