"""Tells whether sorted IDs number a cubic lattice, and cuts a lattice into chunks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from gpuzarr.api import compress
from gpuzarr.backends.arrays import Array
from gpuzarr.codecs.lattice import foldings
from gpuzarr.format.settings import Settings
from gpuzarr.pipelines.sorting.columns import Column

# The codec takes a shorter line for the components of a vector.
_SHORTEST_SIDE = 16
_CHUNK_BYTES, _LARGEST_PLANE_BYTES = 4 << 20, 16 << 20
_TRIAL_ERROR = 1e-5


def cube_side(rows: int) -> int | None:
    """Return the side of a lattice of so many particles, or None if there is none worth using."""
    side = round(rows ** (1 / 3))
    return side if side >= _SHORTEST_SIDE and side**3 == rows else None


def slab_rows(side: int, row_bytes: int) -> int:
    """Return the rows of a chunk: some whole planes, or some lines if one plane is too large."""
    unit = side**2 if side**2 * row_bytes <= _LARGEST_PLANE_BYTES else side
    most = max(_CHUNK_BYTES // (unit * row_bytes), 1)
    return unit * -(-side // -(-side // most))


def spacing_of(ids: Array) -> Array:
    """Return the first and last of some sorted IDs, and their least and greatest gap, if any."""
    ids = ids.astype(np.uint64, copy=False)
    gaps = np.diff(ids)
    return np.array([ids[0], ids[-1], *((gaps.min(), gaps.max()) if gaps.size else ())])


def side_of(rows: int, spacings: Sequence[Array], positions: Column) -> int:
    """Return the side of the lattice that a type's sorted IDs number, or 0 if they number none.

    The IDs must rise in equal steps, which need not be 1. They may count through the whole box,
    or through one cubic tile after another as in N-GenIC, or along a space-filling curve. So one
    chunk of the positions is coded in each way, and the side is that of the tile that does best.
    """
    ends = [own[:2].tolist() for own in spacings]
    gaps = {gap for own in spacings for gap in own[2:].tolist()}
    gaps |= {(after[0] - before[1]) % 2**64 for before, after in itertools.pairwise(ends)}
    side = cube_side(rows)
    if side is None or len(gaps) > 1 or 0 in gaps or positions.dtype.kind != "f":
        return 0
    values = positions.rows(0, slab_rows(side, positions.row_bytes))
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if not 0 < _TRIAL_ERROR * (high - low) < math.inf:
        return 0
    trial = Settings(abs_error=_TRIAL_ERROR * (high - low), limits=(low, high))

    def size_as(tile: int) -> int:
        slab = next(foldings(values, tile, trial))[0] if tile else values
        return len(compress(slab, abs_error=trial.abs_error, threads=1))

    return min([0, *(n for n in range(side, _SHORTEST_SIDE - 1, -1) if side % n == 0)], key=size_as)
