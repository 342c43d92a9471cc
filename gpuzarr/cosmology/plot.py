"""Draws a row of `verify`'s plot: the density of the source and the store, and their spectra."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuzarr.cosmology.evidence import Evidence
from gpuzarr.pipelines.verification.plot import LIMIT_LINE
from gpuzarr.pipelines.verification.verdict import SpectrumVerdict
from gpuzarr.text import percent_text, printable

ORIGINAL = {"color": "0.6", "linewidth": 4, "label": "original"}
DECODED = {"color": "k", "linestyle": "--", "linewidth": 1, "label": "decoded"}


def draw_evidence(evidence: Evidence, length_unit: str | None, row: Any) -> None:
    """Fill a row of four axes: both projected densities, both spectra, and their ratio."""
    from matplotlib.colors import LogNorm, Normalize

    verdict, box, projections, _ = evidence
    wavenumber, power, length = _unit_labels(length_unit)
    least, most = np.percentile(projections[0], [0, 100])
    scale = Normalize(least, most)
    if least >= 0 and most > 10:
        scale = LogNorm(max(least, most / 1e4, 0.1), most, clip=True)
    extent = (box.origin[0], box.ends[0], box.origin[1], box.ends[1])
    titles = f"{printable(verdict.path or 'source')}\noriginal", "decoded"
    for axes, title, density in zip(row, titles, projections, strict=False):
        shown = np.maximum(density.T, scale.vmin or 0)
        image = axes.imshow(shown, "magma", scale, aspect="auto", origin="lower", extent=extent)
        bar = axes.figure.colorbar(image, ax=axes, label="projected density / mean")
        label_plainly(bar.ax)
        axes.set(title=title, xlabel=f"x{length}", ylabel=f"y{length}")
        axes.locator_params(nbins=5)

    row[2].plot(verdict.k, verdict.source_power, **ORIGINAL)
    row[2].plot(verdict.k, verdict.store_power, **DECODED)
    row[2].set(title="power spectrum", xlabel=wavenumber, ylabel=power, xscale="log")
    row[2].set_yscale("log" if max(verdict.source_power, default=0) > 0 else "linear")
    row[2].legend()

    _draw_deviation(verdict, row[3])
    row[3].set(xlabel=wavenumber, xscale="log")
    for axes in row[2:]:
        label_plainly(axes)


def _unit_labels(length: str | None) -> tuple[str, str, str]:
    """Return the labels of k and P(k), and the suffix for the label of a length."""
    if length is None:
        return "k (1 / the file's unit of length)", "P(k)", ""
    name, over_h, _ = length.partition("/h")
    inverse = f"{'h' if over_h else 1}/{name if name.isalpha() else f'({name})'}"
    return f"k ({inverse})", f"P(k), in ({length})³", f" ({length})"


def _draw_deviation(verdict: SpectrumVerdict, axes: Any) -> None:
    """Scale the axis to the deviation. The tolerance shows only if the deviation comes near it."""
    deviation, allowed = 100 * np.array(verdict.deviation), 100 * verdict.tolerance
    axes.axhspan(-allowed, allowed, color="0.92")
    for edge in (-allowed, allowed):
        axes.axhline(edge, **LIMIT_LINE)
    axes.axhline(0, color="0.6", linewidth=1)
    axes.plot(verdict.k, deviation, ".-")
    reach = 1.3 * (np.abs(deviation[np.isfinite(deviation)]).max(initial=0) or allowed)
    largest, tolerance = map(percent_text, (verdict.max_deviation, verdict.tolerance))
    title = f"decoded / original - 1\nlargest {largest}, allowed {tolerance}"
    axes.set(title=title, ylabel="change of P(k) (%)", ylim=(-reach, reach))
    axes.yaxis.set_major_formatter("{x:.3g}")


def label_plainly(axes: Any) -> None:
    """Label logarithmic axes with plain numbers.

    Logarithmic ticks are typeset as mathematics, which is off, as names may look like it.
    """
    from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "log":
            low, high = axis.get_view_interval()
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
            axis.set_major_formatter(FormatStrFormatter("%g"))
            axis.set_minor_formatter(NullFormatter())
