"""The halo finder, the halos' moments and the pair counts, against brute force."""

import numpy as np
import pytest

from gpuzarr.cosmology.halos import finder, pair_counts
from gpuzarr.cosmology.halos.catalogue import Particles, changes_of_halos, find_halos
from gpuzarr.cosmology.halos.space import Space
from gpuzarr.sources.snapshots.layout import Box

SIDES = (3.0, 4.0, 5.05)


def space_of(is_periodic=True):
    return Space(Box((0.0,) * 3, SIDES), is_periodic)


def distances(points, is_periodic):
    offsets = np.abs(points[:, None] - points)
    return np.linalg.norm(np.minimum(offsets, SIDES - offsets) if is_periodic else offsets, axis=2)


def flooded(friends):
    """Labels each point with the first of its group."""
    labels = np.full(len(friends), -1)
    for first in range(len(friends)):
        front = [first] if labels[first] < 0 else []
        while len(front):
            labels[front] = first
            front = np.flatnonzero(friends[front].any(axis=0) & (labels < 0))
    return labels


def clumps(seed):
    """Tight clumps about a linking length apart, which only their outermost points join."""
    chance = np.random.default_rng(seed)
    centres = np.repeat(chance.uniform(-0.6, 0.6, (50, 3)), 15, axis=0)
    points = np.r_[centres + chance.normal(0, 0.02, centres.shape), chance.random((150, 3)) * SIDES]
    return np.r_[points, points[:20]] % SIDES


@pytest.mark.parametrize("is_periodic", [True, False])
@pytest.mark.parametrize(("seed", "link"), [(0, 0.2), (1, 0.15), (2, 0.04), (3, 2.9)])
def test_groups_are_those_of_brute_force(seed, link, is_periodic, monkeypatch):
    monkeypatch.setattr(finder, "_CELLS_AT_ONCE", 16)
    monkeypatch.setattr(finder, "_QUERIES_AT_ONCE", 100)
    points = clumps(seed)
    groups = finder.find_groups(points, link, space_of(is_periodic))
    _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(firsts[numbers], flooded(distances(points, is_periodic) <= link))


def test_pairs_are_those_of_brute_force_or_a_fair_share_of_them(monkeypatch):
    points, edges = clumps(0), pair_counts.shell_edges(0.02, 1.0)
    moved = np.round(points, 1) % SIDES
    ours, theirs = (np.histogram(distances(p, True), edges)[0] // 2 for p in (points, moved))
    assert edges[0] == 0.02
    counted = pair_counts.count_pairs(points, moved, edges[:-1], space_of())
    assert np.array(counted).tolist() == np.array([ours, theirs, ours])[:, :-1].tolist()
    monkeypatch.setattr(pair_counts, "_ENOUGH_PAIRS", 20_000)
    thinned = pair_counts.count_pairs(points, points, edges, space_of())
    assert thinned.source[-1] < ours[-1] / 3
    assert thinned.source.tolist() == thinned.store.tolist()
    np.testing.assert_allclose(thinned.whole, ours, rtol=0.3)


def test_a_halo_across_the_edge_has_its_moments_and_its_changes():
    chance, space = np.random.default_rng(0), space_of()
    offsets, speeds = chance.normal(0, 0.05, (200, 3)), chance.normal(900, 70, (200, 3))
    masses = chance.uniform(1, 3, 200)
    ours = find_halos(Particles(offsets % SIDES, speeds, masses), 0.5, space)
    centre = np.average(offsets, 0, masses)
    radius = np.sqrt(np.trace(np.cov(offsets.T, aweights=masses, ddof=0)))
    np.testing.assert_allclose((ours.centre[0] + 1) % SIDES, centre + 1)
    assert ours.dispersion[0] ** 2 == pytest.approx(
        np.cov(speeds.T, aweights=masses, ddof=0).trace()
    )

    changed = Particles((offsets + [0.01, 0, 0]) % SIDES, 1.2 * speeds, 0.9 * masses)  # noqa: RUF005
    changes = changes_of_halos(ours, find_halos(changed, 0.5, space), space)
    np.testing.assert_allclose(changes, [[masses.sum(), -0.1, 0.01 / radius, 0.2]])
    dissolved = find_halos(changed, 1e-4, space)
    assert changes_of_halos(ours, dissolved, space)[0, 1:].tolist() == [np.inf] * 3
