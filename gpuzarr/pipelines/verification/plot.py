"""Draws what `verify` measured: a slice of the source and of the store, and the errors."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.errors import UsageError, import_extra, os_errors
from gpuzarr.format.elements import is_float
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import Region
from gpuzarr.pipelines.measures.comparison import HISTOGRAM_BINS, ErrorStats, as_reals, mask_of
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.storage.locations import Location, check_apart
from gpuzarr.text import printable

LIMIT_LINE = {"color": "crimson", "linestyle": "--"}
_MOST_ARRAYS = 4
_MOST_PIXELS = 1024
_MOST_POINTS = 2000
_SHORTEST_SIDE = 8
_SUFFIXES = (".png", ".pdf", ".svg", ".jpg")


class Picture(NamedTuple):
    """What is needed to draw one array: readers of both its versions, and its measured errors."""

    name: str
    axis_names: Sequence[str | None] | None
    original: BlockReader
    decoded: BlockReader
    blocks: RangeSet
    """Those with values in them."""
    keep: tuple[float, ...]
    stats: ErrorStats


def check_plot(path: Location, places: Iterable[str]) -> None:
    """Refuse a plot that could not be written, before hours go into verifying.

    It may not overlap `places`, which are those of the store and the source.
    """
    import_extra("matplotlib", "plot", "a plot")
    file = Path(path)
    if file.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"the plot {path} must end in one of {', '.join(_SUFFIXES)}")
    if file.is_dir() or not file.parent.is_dir():
        raise UsageError(f"the plot {path} must be a file in an existing folder")
    check_apart(str(file.resolve()), places)
    if not os.access(file if file.exists() else file.parent, os.W_OK):
        raise UsageError(f"the plot {path} may not be written: choose another place")


def draw(
    path: Location, pictures: list[Picture], first_rows: Sequence[Callable[[Any], None]]
) -> list[str]:
    """Draw the plot into an image file, and return any warnings.

    After `first_rows`, it has a row of four axes for each of the largest lossy arrays, or else for
    the largest of all.
    """
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    pictures.sort(key=lambda picture: -math.prod(picture.original.blocks.shape))
    chosen = [picture for picture in pictures if picture.stats.bound][:_MOST_ARRAYS] or pictures[:1]
    rows = list(first_rows[:_MOST_ARRAYS])
    rows += (partial(_draw_row, picture) for picture in chosen)
    if not rows:
        return ["no plot was drawn, as no array of numbers could be compared"]
    with rc_context({"text.parse_math": False, "text.usetex": False, "axes.titlesize": 10}):
        figure = Figure(figsize=(16, 3.8 * len(rows)), layout="constrained")
        for draw_row, axes in zip(rows, figure.subplots(len(rows), 4, squeeze=False), strict=True):
            draw_row(axes)
        with os_errors(f"cannot write {path}"):
            figure.savefig(path, dpi=100)
    return []


def _window(picture: Picture) -> tuple[Region, list[int]]:
    """Return a slice through a block in the middle, and the one or two axes that it spans."""
    blocks = picture.original.blocks
    shape, samples = blocks.shape, list(picture.blocks.spread(3))
    is_dense = picture.blocks.count == blocks.count
    block = blocks.region(samples[len(samples) // 2])
    middle = [n // 2 for n in shape] if is_dense else [(a.start + a.stop) // 2 for a in block]
    if picture.original.stored:  # so that it cuts something
        pieces, stored = picture.original.stored
        inside = next((n for n in pieces.overlapping(block) if n in stored), None)
        if inside is not None:
            middle = [(axis.start + axis.stop) // 2 for axis in pieces.region(inside)]
    spanned = [axis for axis, n in enumerate(shape) if n >= _SHORTEST_SIDE][-2:]
    spanned = spanned or ([shape.index(max(shape))] if shape else [])
    region = []
    for axis, (centre, length) in enumerate(zip(middle, shape, strict=True)):
        most = (_MOST_PIXELS if len(spanned) == 2 else _MOST_POINTS) if axis in spanned else 1
        start = max(min(centre - most // 2, length - most), 0)
        region.append(slice(start, min(start + most, length)))
    return tuple(region), spanned


def _draw_row(picture: Picture, row: Any) -> None:
    region, spanned = _window(picture)
    lengths = [region[axis].stop - region[axis].start for axis in spanned] or [1]
    original, decoded = (
        _masked(to_host(block_reader.read(region)).reshape(lengths), picture.keep)
        for block_reader in (picture.original, picture.decoded)
    )
    index = ", ".join(
        f"{cut.start}:{cut.stop}" if axis in spanned else str(cut.start)
        for axis, cut in enumerate(region)
    )
    names = picture.axis_names or [None] * len(region)
    labels = [f"index along {printable(names[axis] or f'axis {axis}')}" for axis in spanned]
    limit = picture.stats.bound or picture.stats.max_error or 1.0
    ends = np.percentile(original.compressed(), [0.5, 99.5]) if original.count() else (0, 1)
    errors, meaning = decoded - original, "decoded - original"
    if picture.stats.is_pointwise:
        least = picture.stats.floor / limit
        sizes = np.maximum(abs(original), least)
        errors = errors / np.where(sizes == 0, 1, sizes)
        meaning = f"({meaning}) / " + (f"max(|original|, {least:.3g})" if least else "|original|")
    panels = [
        (f"{printable(picture.name)}\n[{index}]: original", original, "viridis", ends),
        ("decoded", decoded, "viridis", ends),
        (meaning, errors, "RdBu_r", (-limit, limit)),
    ]
    for axes, (title, values, colours, (low, high)) in zip(row, panels, strict=False):
        if len(spanned) == 2:
            rows, columns = (region[axis] for axis in spanned)
            extent = (columns.start, columns.stop, rows.start, rows.stop)
            look = {"cmap": colours, "vmin": low, "vmax": high, "interpolation": "nearest"}
            image = axes.imshow(values, origin="lower", aspect="auto", extent=extent, **look)
            axes.figure.colorbar(image, ax=axes)
            axes.set(facecolor="0.75", ylabel=labels[0])
        else:
            start = region[spanned[0]].start if spanned else 0
            axes.plot(start + np.arange(values.size), values, ".", markersize=2)
        axes.set(title=title, xlabel=labels[-1] if labels else "")
        for axis in (axes.xaxis, axes.yaxis)[: len(lengths)]:
            _label_indices(axis)
    if len(spanned) < 2 and picture.stats.bound:
        for edge in (-limit, limit):
            row[2].axhline(edge, **LIMIT_LINE)
    _draw_histogram(picture.stats, limit, row[3])


def _label_indices(axis: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(3 if axis.get_view_interval()[1] > 1e5 else 5, integer=True))
    axis.set_major_formatter("{x:.0f}")


def _masked(values: Array, keep: tuple[float, ...]) -> Any:
    """Return the values as a masked array of floats. Complex numbers give their real parts."""
    if not is_float(values.dtype):
        return np.ma.array(values.astype(float))
    reals = values.real if values.dtype.kind == "c" else as_reals(values)
    return np.ma.array(reals.astype(float), mask=mask_of(reals, keep))


def _draw_histogram(stats: ErrorStats, limit: float, axes: Any) -> None:
    if stats.bound:
        axes.stairs(stats.histogram, np.linspace(-limit, limit, HISTOGRAM_BINS + 1), fill=True)
        for edge in (-limit, limit):
            axes.axvline(edge, **LIMIT_LINE)
        axes.set_xticks([-limit, 0, limit], [f"{-limit:.4g}", "0", f"{limit:.4g}"])
        largest = stats.max_share if stats.is_pointwise else stats.max_error
        title = f"all errors\nlargest {largest:.4g}, bound {limit:.4g}"
    else:
        axes.bar(["exact", "changed"], [stats.counted - stats.over_bound, stats.over_bound])
        title = "all values"
    meaning = "error, as a share of the value" if stats.is_pointwise else "error"
    axes.set(title=title, xlabel=meaning if stats.bound else "", ylabel="number of values")
