"""Adds a few doubles at a time as if they were added exactly and then rounded."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from gpuzarr.backends.arrays import Array


def exact_sums(rows: Array) -> Array:
    """Return each column's sum. NaN has one form, as processors differ on which they would give."""
    with np.errstate(all="ignore"):
        total, lost, doubt = rows[0].copy(), np.zeros(rows.shape[1]), np.zeros(rows.shape[1])
        for row in rows[1:]:
            plain = total + row
            taken = plain - total
            error = (total - (plain - taken)) + (row - taken)
            total, lost, doubt = plain, lost + error, doubt + np.abs(error)
        total += lost
        is_finite = np.isfinite(rows).all(axis=0)
        # Only adding up the errors has lost anything. That matters if the terms nearly cancel.
        is_sure = np.isfinite(total) & (256 * len(rows) * doubt <= np.abs(total))
        total[~is_finite] = np.where(np.isfinite(rows), 0, rows)[:, ~is_finite].sum(axis=0)
    for column in np.flatnonzero(is_finite & ~is_sure):
        total[column] = _rounded(sum(map(Fraction, rows[:, column].tolist()), Fraction()))
    total[np.isnan(total)] = math.nan
    return total


def _rounded(exact: Fraction) -> float:
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
