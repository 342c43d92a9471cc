"""Draws a row of `verify`'s plot: the mass function, the matched halos and the pair counts."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.cosmology.halos import verdict as judging
from gpuzarr.cosmology.halos.comparison import HaloEvidence
from gpuzarr.cosmology.halos.verdict import HaloVerdict
from gpuzarr.cosmology.plot import DECODED, ORIGINAL, label_plainly
from gpuzarr.pipelines.verification.plot import LIMIT_LINE
from gpuzarr.text import printable

_MOST_POINTS = 2000
_UNKNOWN_UNIT = "units of the file"


def draw_halos(
    evidence: HaloEvidence, length_unit: str | None, mass_unit: str | None, row: Any
) -> None:
    """Fill a row of four axes: the mass function, matched halos, the pairs, and their change."""
    mass = f"halo mass ({mass_unit or _UNKNOWN_UNIT})"
    separation = f"separation ({length_unit or _UNKNOWN_UNIT})"
    _draw_mass_function(evidence.verdict, row[0])
    _draw_matched(evidence.matched, evidence.verdict.tolerance, row[1])
    _draw_pairs(evidence.verdict, evidence.pairs, row[2], row[3])
    for axes, label in zip(row, (mass, mass, separation, separation), strict=True):
        if axes.has_data():
            axes.set(xlabel=label, xscale="log")
            axes.legend(fontsize="small")
            label_plainly(axes)
        else:
            axes.text(0.5, 0.5, "none", ha="center", va="center")
            axes.set(xticks=[], yticks=[], ylabel="")


def _draw_mass_function(verdict: HaloVerdict, axes: Any) -> None:
    axes.set_title(f"{printable(verdict.path or 'source')}\nhalo mass function")
    ours, theirs = np.array(verdict.source_halos), np.array(verdict.store_halos)
    if ours.any() or theirs.any():
        slack = judging.allowed_for_halos(ours, verdict.tolerance) * np.maximum(ours, 1)
        band = np.maximum(ours - slack, 0.5), ours + slack
        axes.fill_between(verdict.masses, *band, color="mistyrose", label="allowed")
        axes.plot(verdict.masses, _shown(ours), marker="o", **ORIGINAL)
        axes.plot(verdict.masses, _shown(theirs), marker=".", **DECODED)
        axes.set(ylabel="halos above that mass", yscale="log")


def _draw_matched(matched: Array, tolerance: float, axes: Any) -> None:
    lost = np.count_nonzero(~np.isfinite(matched[:, 1]))
    axes.set_title(
        f"matched halos: {len(matched) - lost:,}" + f"\nnot matched: {lost:,}" * bool(lost)
    )
    if not len(matched):
        return
    # All of the heaviest, which are few, and an even spread of the rest.
    ranks = np.unique(np.geomspace(1, len(matched), _MOST_POINTS).astype(int)) - 1
    shown = matched if len(matched) <= _MOST_POINTS else matched[np.argsort(-matched[:, 0])[ranks]]
    for measure, changes in zip(judging.MATCHED_MEASURES, shown.T[1:], strict=False):
        axes.plot(shown[:, 0], 100 * changes, ".", markersize=4, alpha=0.6, label=measure)
    median = 100 * judging.allowed_for_medians(len(matched), tolerance)
    axes.axhspan(-median, median, color="0.92", zorder=0, label="allowed to the median")
    outlier = 100 * judging.OUTLIER_CHANGE * tolerance
    axes.axhline(outlier, label="outliers", **LIMIT_LINE)
    axes.axhline(-outlier, **LIMIT_LINE)
    axes.set_yscale("symlog", linthresh=100 * tolerance)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_ylabel("change (%; centre: of the radius)")


def _draw_pairs(verdict: HaloVerdict, whole: Array, counts: Any, changes: Any) -> None:
    counts.set_title("pair counts")
    changes.set_title("pair counts\ndecoded / original - 1")
    ours, theirs = np.array(verdict.source_pairs), np.array(verdict.store_pairs)
    if not (ours.any() or theirs.any()):
        return
    edges = np.array(verdict.separations)
    middles, weights = np.sqrt(edges[1:] * edges[:-1]), np.maximum(whole, 1) / np.maximum(ours, 1)
    counts.plot(middles, _shown(ours * weights), marker="o", **ORIGINAL)
    counts.plot(middles, _shown(theirs * weights), marker=".", **DECODED)
    counts.set(ylabel="pairs in the shell", yscale="log")

    allowed = 100 * judging.allowed_for_pairs(ours, verdict.tolerance)
    changed = 100 * judging.count_changes(ours, theirs)
    changes.stairs(allowed, edges, baseline=None, label="allowed", **LIMIT_LINE)
    changes.stairs(-allowed, edges, baseline=None, **LIMIT_LINE)
    changes.plot(middles, changed, ".-")
    reach = 1.2 * max(np.abs(changed).max(), min(allowed.max(), 3 * allowed.min()))
    changes.set(ylabel="change (%)", ylim=(-reach, reach))
    for axes in (counts, changes):
        axes.axvline(verdict.softening, color="0.3", linestyle=":", label="softening")


def _shown(counts: Array) -> Array:
    """The counts for a logarithmic axis, which has no place for 0."""
    return np.where(counts > 0, counts, np.nan)
