"""Chooses the units of joined times, such that none of them changes."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.indexing.regular_grid import whole
from gpuzarr.sources.hdf5.netcdf4 import DEFAULT_FILLS
from gpuzarr.sources.joining.agreement import slabs
from gpuzarr.sources.joining.encodings import Encoding
from gpuzarr.sources.joining.scanning import Scan, unfit
from gpuzarr.sources.joining.times import NANOSECONDS, UnfitError, tick_for


def in_common_units(
    scan: Scan, family: dict[str, Encoding], warnings: list[str]
) -> dict[str, Encoding]:
    """Return encodings for an array and its bounds, given those of the earliest source, by path.

    They stay as they are if they hold every time exactly. Or else they count whole units, of the
    longest kind that will do, from the same date.
    """
    if not any(
        encoding.has_other_clock(piece.encoding)
        for path, encoding in family.items()
        if encoding.units
        for piece in scan.variables[path].pieces
    ):
        return family
    fits, divisor, largest = True, 0, 0
    for path, encoding in family.items():
        for ticks, tick in _ticks(scan, path, encoding):
            clock = encoding.clock
            step = math.gcd(int(np.gcd.reduce(ticks)) * tick, clock.unit)
            # Only binary fractions of a unit are decoded to the very same time by every reader.
            fits = fits and (clock.unit // step).bit_count() == 1 and not encoding.packing
            fits = fits and clock.numbers(ticks, tick, encoding.numbers) is not None
            divisor = math.gcd(divisor, step)
            largest = max(largest, int(abs(ticks).max(initial=0)) * tick)
    if fits:
        return family
    name, unit = next(item for item in NANOSECONDS.items() if divisor % item[1] == 0)
    chosen = {}
    for path, old in family.items():
        is_float = old.dtype.kind == "f" and largest // unit < 2**53
        fills = (DEFAULT_FILLS["i8"],) * (not is_float and old.missing is not None)
        dtype, units = np.dtype("f8" if is_float else "i8"), name + old.clock.since
        chosen[path] = Encoding(dtype, fills=fills, units=units, calendar=old.calendar)
        warnings.append(
            f"{path} is stored as {dtype} {units}, because the first source's "
            f"{old.dtype} {old.units} would change the times of another"
        )
    return chosen


def _ticks(scan: Scan, path: str, base: Encoding) -> Iterator[tuple[Array, int]]:
    """Yield each part of an array as ticks since the epoch of `base`, with a tick's length."""
    variable = scan.variables[path]
    for member, piece in zip(variable.members, variable.pieces, strict=True):
        for part in slabs(whole(variable.shape_with(scan.members[member].length))):
            values = piece.read(part, encoding := piece.encoding)
            times = encoding.unpack(values[~encoding.masked(values)])
            try:
                tick = tick_for([encoding.clock, base.clock])
                yield encoding.clock.ticks(times, base.clock, tick), tick
            except UnfitError as error:
                other = scan.members[variable.members[0 if member else -1]].name
                raise unfit(path, other, piece.name, error) from error
