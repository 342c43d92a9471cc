"""Numbers the cells of a cube along a Hilbert curve, on which each cell touches the one before.

The curve is the one in Hamilton's report "Compact Hilbert Indices" (2006). Its state at each level
is the corner at which it enters a cube and the axis along which it leaves, which makes 24 states.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from gpuzarr.backends.arrays import Array

LEVELS = 16
_LEVELS_A_STEP = 4
_STEP_BITS = 3 * _LEVELS_A_STEP
# For each octant along the curve, the corner at which the curve enters it, and how its axes turn.
_ENTRIES, _TURNS = (0, 0, 0, 3, 3, 6, 6, 5), (0, 1, 1, 2, 2, 1, 1, 0)
_FROM_GRAY_CODE = (0, 1, 3, 2, 7, 6, 4, 5)


def hilbert_keys(cells: Sequence[Array]) -> Array:
    """Return each cell's place on the curve, given its three indices as arrays of uint16.

    The leading `3 * n` of a key's 48 bits are the place of the cell of level `n` that holds it.
    """
    table, mask = _table(), (1 << _LEVELS_A_STEP) - 1
    keys, state = np.zeros(len(cells[0]), np.uint64), np.zeros(len(cells[0]), np.uint32)
    for shift in range(LEVELS - _LEVELS_A_STEP, -1, -_LEVELS_A_STEP):
        x, y, z = (axis >> shift & mask for axis in cells)
        found = table.take(state | (x << 2 * _LEVELS_A_STEP | y << _LEVELS_A_STEP | z))
        digits = found & (1 << _STEP_BITS) - 1
        keys <<= np.uint64(_STEP_BITS)
        keys |= digits
        state = found ^ digits
    return keys


@cache
def _table() -> Array:
    """Map a state and four bits of each index to the next state and twelve bits of the key."""
    side = 1 << _LEVELS_A_STEP
    axis, corner, x, y, z = np.indices((3, 8, side, side, side)).reshape(5, -1)
    digits = np.zeros_like(x)
    for bit in reversed(range(_LEVELS_A_STEP)):
        octant = (x >> bit & 1) << 2 | (y >> bit & 1) << 1 | z >> bit & 1
        place = np.take(_FROM_GRAY_CODE, _rotated_right(octant ^ corner, (axis + 1) % 3))
        corner = corner ^ _rotated_right(np.take(_ENTRIES, place), (2 - axis) % 3)
        axis = (axis + np.take(_TURNS, place) + 1) % 3
        digits = digits << 3 | place
    return ((axis * 8 + corner) << _STEP_BITS | digits).astype(np.uint32)


def _rotated_right(bits: Array, count: Array) -> Array:
    return (bits >> count | bits << 3 - count) & 7
