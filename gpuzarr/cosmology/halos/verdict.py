"""Judges how far the halos and pair counts of a store are from its source's.

Friends-of-friends is chaotic: the least change can cut a bridge of one particle between two halos.
So no single halo or pair decides. Each tolerance grows where there are few to count.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gpuzarr import text
from gpuzarr.backends.arrays import Array

TOLERANCE = 0.01
OUTLIER_CHANGE = 10
"""A halo that changes by more is an outlier. This and the next two count tolerances."""
_OUTLIER_SHARE, _PAIR_CHANGE = 5, 2
MATCHED_MEASURES = ("mass", "centre", "velocity dispersion")


@dataclass(frozen=True)
class HaloCheck:
    """One measure of halos or pairs. If it has several bins, this is the one that fares worst."""

    measure: str
    """What was measured, in words."""
    count: int
    """How many of the source's halos or pairs it rests on."""
    change: float
    """How far the measure has moved, as a share, such as 0.01."""
    allowed: float
    """How far it may move, also as a share."""

    @property
    def ok(self) -> bool:
        """Whether the change is within what is allowed."""
        return abs(self.change) <= self.allowed

    @property
    def share_used(self) -> float:
        """The size of the change, over what is allowed."""
        return abs(self.change) / self.allowed if self.change == self.change else math.inf


@dataclass(frozen=True)
class HaloVerdict:
    """The halos and pair counts of a source and its store, for one type of particle.

    Lengths and masses are in the source's units.
    """

    path: str
    """The path of the particles."""
    tolerance: float
    """The share by which the median halo may change."""
    particles: int
    """How many particles of this type the snapshot has."""
    compared_particles: int
    """How many of them lie in the sub-boxes that were compared."""
    sub_boxes: int
    """How many sub-boxes were compared."""
    linking_length: float
    """The distance within which two particles are friends."""
    softening: float
    """The least separation at which pairs were counted."""
    checks: tuple[HaloCheck, ...]
    """A result for each measure."""
    masses: tuple[float, ...]
    """The thresholds of mass at which halos were counted."""
    source_halos: tuple[int, ...]
    """How many of the source's halos are above each of `masses`."""
    store_halos: tuple[int, ...]
    """How many of the store's halos are above each of `masses`."""
    separations: tuple[float, ...]
    """The edges of the bins in which pairs were counted."""
    source_pairs: tuple[int, ...]
    """How many of the source's pairs lie between each of `separations` and the next."""
    store_pairs: tuple[int, ...]
    """How many of the store's pairs lie between each of `separations` and the next."""

    @property
    def ok(self) -> bool:
        """Whether every check passes."""
        return all(check.ok for check in self.checks)

    @property
    def share_used(self) -> float:
        """The largest share of its tolerance that any check uses."""
        return max((check.share_used for check in self.checks), default=0.0)

    def problem(self) -> str | None:
        """Return the words that say why the halos fail, or None if they pass."""
        failures = [
            f"{c.measure}, {_change_text(c)} where {text.percent_text(c.allowed)} is allowed"
            for c in self.checks
            if not c.ok
        ]
        return f"the halos of /{self.path} change: {'; '.join(failures)}" if failures else None

    def _table_row(self) -> list[dict[str, str]]:
        """Return the cells of the checks' rows in the printed table."""
        return [
            {
                "halos": self.path or "/",
                "measure": check.measure,
                "of": f"{check.count:,}",
                "change": _change_text(check),
                "allowed": text.percent_text(check.allowed),
                "result": "ok" if check.ok else "FAILED",
            }
            for check in self.checks
        ]


def _change_text(check: HaloCheck) -> str:
    return text.percent_text(check.change) if math.isfinite(check.change) else "no match"


def count_changes(source: Array, store: Array) -> Array:
    """Return the change of each count, as a share of the source's, or of 1 if that is 0."""
    return np.asarray((store - source) / np.maximum(source, 1))


def allowed_for_halos(counts: Array, tolerance: float) -> Array:
    """Return the share by which counts of halos may change: the tolerance, and Poisson's error."""
    return np.asarray(tolerance + 1 / np.sqrt(np.maximum(counts, 1)))


def allowed_for_pairs(counts: Array, tolerance: float) -> Array:
    """Return the share by which counts of pairs may change."""
    return np.asarray(_PAIR_CHANGE * tolerance + 2 / np.sqrt(np.maximum(counts, 1)))


def allowed_for_medians(halos: int, tolerance: float) -> float:
    """Return the share by which the median of so many matched halos may change."""
    return tolerance * (1 + 2 / math.sqrt(halos))


def check_counts(
    measures: list[str], source: Array, store: Array, allowed: Array
) -> list[HaloCheck]:
    """Return the check of the bin that uses most of its allowance, unless all bins are empty."""
    if not (source.any() or store.any()):
        return []
    changes = count_changes(source, store)
    worst = int(np.where(source + store > 0, np.abs(changes) / allowed, -1).argmax())
    found = float(changes[worst]), float(allowed[worst])
    return [HaloCheck(measures[worst], int(source[worst]), *found)]


def check_matched(changes: Array, tolerance: float) -> list[HaloCheck]:
    """Judge matched halos, given a column of changes for each measure that they have."""
    count, sizes = len(changes), np.abs(changes)
    if not count:
        return []
    allowed = allowed_for_medians(count, tolerance)
    medians = np.quantile(sizes, 0.5, axis=0, method="lower").tolist()
    checks = [
        HaloCheck(f"{measure}, median", count, median, allowed)
        for measure, median in zip(MATCHED_MEASURES, medians, strict=False)
    ]
    limit, share = OUTLIER_CHANGE * tolerance, _OUTLIER_SHARE * tolerance
    outliers = float((~(sizes <= limit)).any(axis=1).mean())
    measure = f"halos off by over {text.percent_text(limit)}"
    return [*checks, HaloCheck(measure, count, outliers, share + 2 * math.sqrt(share / count))]
