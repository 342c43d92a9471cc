"""Finds friends-of-friends groups exactly, in memory that does not depend on the density.

To list all pairs of friends would take thousands for each particle in a halo's core. So space is
cut into cells whose diagonal is the linking length, within which all particles are friends. Pairs
are listed among the first few of each cell. A further particle matters only where a neighbouring
cell is still in another group, and is then compared with that cell alone.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.cosmology.halos.space import Space

_FIRST_FEW = 3
_CELLS_AT_ONCE = 8192
_QUERIES_AT_ONCE = 1 << 19


class _Cells(NamedTuple):
    """The occupied cells, and their points, which are sorted by cell."""

    points: Array
    starts: Array
    sizes: Array
    centres: Array
    side: float


def find_groups(points: Array, link: float, space: Space) -> Array:
    """Return a group's number for each point. Points within `link` of each other share a group."""
    if not len(points):
        return np.empty(0, int)
    side = link / math.sqrt(3) * (1 - 1e-9)
    places = np.floor(points / side)
    order = np.lexsort(places.T)
    places = places[order]
    is_first = np.r_[True, (places[1:] != places[:-1]).any(axis=1)]
    starts, cell_of = np.flatnonzero(is_first), np.cumsum(is_first, dtype=np.int32) - 1
    centres = space.wrapped((places[starts] + 0.5) * side)
    cells = _Cells(points[order], starts, np.diff(starts, append=len(points)), centres, side)
    del places

    few = np.flatnonzero(np.arange(len(points)) - starts[cell_of] < _FIRST_FEW)
    friends = space.tree(cells.points[few]).query_pairs(link, output_type="ndarray")
    groups = _joined(len(starts), cell_of[few][friends])
    del friends
    links = [groups[pairs] for pairs in _further_friends(cells, groups, link, space)]
    if links:
        groups = _joined(groups.max() + 1, np.concatenate(links))[groups]
    found = np.empty(len(points), int)
    found[order] = groups[cell_of]
    return found


def _joined(count: int, pairs: Array) -> Array:
    """Return the number of the connected component of each node of a graph."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1])


def _further_friends(cells: _Cells, groups: Array, link: float, space: Space) -> Iterator[Array]:
    """Yield the pairs of cells in different groups that a point after the first few joins."""
    crowded = np.flatnonzero(cells.sizes > _FIRST_FEW)
    tree = space.tree(cells.centres) if crowded.size else None
    for first in range(0, len(crowded), _CELLS_AT_ONCE):
        batch = crowded[first : first + _CELLS_AT_ONCE]
        near = space.tree(cells.centres[batch]).sparse_distance_matrix(
            tree, link + cells.side, p=np.inf, output_type="ndarray"
        )
        pairs = np.column_stack([batch[near["i"]], near["j"]])
        pairs = pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]
        rounds = np.cumsum(cells.sizes[pairs[:, 0]]) // _QUERIES_AT_ONCE
        for part in np.split(pairs, np.flatnonzero(np.diff(rounds)) + 1):
            if len(part):
                yield part[_touch(cells, part, link, space)]


def _touch(cells: _Cells, pairs: Array, link: float, space: Space) -> Array:
    """Return the rows of `pairs` in which a further point of one cell has a friend in the other.

    A fourth coordinate sets the cells far apart, so that one tree answers for each of them alone.
    """
    targets, target_of = np.unique(pairs[:, 1], return_inverse=True)
    rows, owners = _runs(cells.starts[targets], cells.sizes[targets])
    tree = space.tree(np.column_stack([cells.points[rows], 4 * link * owners]))
    askers = pairs[:, 0]
    rows, owners = _runs(cells.starts[askers] + _FIRST_FEW, cells.sizes[askers] - _FIRST_FEW)
    queries = np.column_stack([cells.points[rows], 4 * link * target_of[owners]])
    distances, _ = tree.query(queries, distance_upper_bound=1.01 * link)
    return np.unique(owners[distances <= link])


def _runs(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """Return all numbers in these runs, and for each the index of its run."""
    owners = np.repeat(np.arange(len(starts)), lengths)
    return np.arange(len(owners)) + (starts - (np.cumsum(lengths) - lengths))[owners], owners
