"""Draws ratio against speed: a row for each array, with a panel to encode and one to decode."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import Any

from gpuzarr.bench.peers import COPY, PEERS
from gpuzarr.bench.speeds import Speed, Table, our_name
from gpuzarr.errors import os_errors
from gpuzarr.format.modes import GRID_MODES
from gpuzarr.text import printable

_CONTENDERS = (*map(our_name, GRID_MODES), *(peer.name for peer in PEERS), our_name("archive"))
_COLOURS = ("#d55e00", "#e69f00", "#0072b2", "#009e73", "#cc79a7", "#56b4e9", "0.4", "#882255")
_LOOKS = dict(zip(_CONTENDERS, zip(cycle(_COLOURS), cycle("os^vDP")), strict=False))


def draw(path: str, tables: Sequence[Table], hardware: str) -> None:
    """Draw the codec's tables into an image file."""
    with os_errors(f"cannot write {path}"):
        figure_of(tables, hardware).savefig(path, dpi=100)


def figure_of(tables: Sequence[Table], hardware: str) -> Any:
    """Return the Matplotlib figure for the codec's tables, with `hardware` in its title."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 0.6 + 3.6 * len(tables)), layout="constrained")
    rows = figure.subplots(len(tables), 2, squeeze=False, sharex=True, sharey="row")
    for table, row in zip(tables, rows, strict=True):
        for step, axes in zip(("encode", "decode"), row, strict=True):
            _draw_panel(axes, table.rows, step)
        row[0].set_title(printable(table.title), loc="left", fontsize=10, parse_math=False)
        row[0].title.set_in_layout(False)
        row[0].set_ylabel("ratio")
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    shown = [name for name in _CONTENDERS if name in lines]
    figure.legend([lines[n] for n in shown], shown, loc="outside lower center", ncols=len(shown))
    figure.suptitle(f"{hardware}. Labels are bounds, as shares of the range", fontsize=10)
    return figure


def _draw_panel(axes: Any, rows: Sequence[Speed], step: str) -> None:
    from matplotlib import ticker

    for name, (colour, marker) in _LOOKS.items():
        own = [row for row in rows if row.contender == name]
        points = [(getattr(row, f"{step}_gb_per_second"), row.ratio) for row in own]
        if points and name == COPY:
            axes.axvline(points[0][0], color=colour, linestyle="--", label=name)
        elif points:
            axes.plot(*zip(*points, strict=True), color=colour, marker=marker, label=name)
        for row, point in zip(own, points, strict=True):
            if row.bound:
                label = row.case + " (over)" * ((row.error_share or 0) > 1)
                look = {"textcoords": "offset points", "fontsize": 7, "color": colour}
                axes.annotate(label, point, (6, -2), **look)
    axes.set(xscale="log", yscale="log", xlabel=f"{step}, GB/s")
    axes.tick_params(labelbottom=True)
    axes.grid(alpha=0.3)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(ticker.NullFormatter())
