"""Draws a row of `verify`'s plot: the density of the source and the store, and their spectra."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuzarr.cosmology.evidence import Evidence
from gpuzarr.pipelines.verification.plot import LIMIT_LINE
from gpuzarr.text import percent_text, printable

_WAVENUMBER = "k (radians per unit of length)"


def draw_evidence(evidence: Evidence, row: Any) -> None:
    """Fill a row of four axes: both projected densities, both spectra, and their ratio."""
    from matplotlib.colors import LogNorm, Normalize

    verdict, box, projections, _ = evidence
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
        _label_plainly(bar.ax)
        axes.set(title=title, xlabel="x", ylabel="y")
        axes.locator_params(nbins=5)

    row[2].plot(verdict.k, verdict.source_power, color="0.6", linewidth=4, label="original")
    row[2].plot(verdict.k, verdict.store_power, "k--", linewidth=1, label="decoded")
    row[2].set(title="power spectrum", xlabel=_WAVENUMBER, ylabel="P(k)", xscale="log")
    row[2].set_yscale("log" if max(verdict.source_power, default=0) > 0 else "linear")
    row[2].legend()

    row[3].axhspan(1 - verdict.tolerance, 1 + verdict.tolerance, color="0.92")
    for sign in (-1, 1):
        row[3].axhline(1 + sign * verdict.tolerance, **LIMIT_LINE)
    row[3].plot(verdict.k, 1 + np.array(verdict.deviation), ".-")
    title = f"decoded / original\nlargest deviation {percent_text(verdict.max_deviation)}"
    row[3].set(title=title, xlabel=_WAVENUMBER, ylabel="ratio of P(k)", xscale="log")
    row[3].ticklabel_format(axis="y", useOffset=False)
    for axes in row[2:]:
        _label_plainly(axes)


def _label_plainly(axes: Any) -> None:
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
