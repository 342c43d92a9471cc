"""Tells whether arrays hold the same values for a reader, however each of them is encoded."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region, cut, shape_of
from gpuzarr.sources.joining.encodings import Encoding
from gpuzarr.sources.joining.segments import Piece
from gpuzarr.sources.joining.times import UnfitError, tick_for

_VALUES_AT_ONCE = 1 << 21


def slabs(region: Region) -> Iterator[Region]:
    """Cut a region into parts of a modest size. The cuts depend on its shape alone."""
    piece: Shape = ()
    for length in reversed(shape_of(region)):
        piece = (max(min(length, _VALUES_AT_ONCE // math.prod(piece)), 1), *piece)
    return cut(region, piece)


def fingerprint(piece: Piece, region: Region, base: Encoding) -> bytes:
    """Return a hash of what a reader sees in a region. Times count from the epoch of `base`."""
    digest = hashlib.blake2b(digest_size=16)
    for part in slabs(region):
        digest.update(_content(piece.read(part, piece.encoding), piece.encoding, base))
    return digest.digest()


def _content(values: Array, encoding: Encoding, base: Encoding) -> bytes:
    if values.dtype.kind in "SUTO":
        return repr(values.tolist()).encode()
    if encoding.dtype.kind not in "biuf":
        return bytes(np.asarray(values, encoding.dtype).tobytes())
    masked = encoding.masked(values)
    numbers = encoding.unpack(values[~masked])
    units = ""
    try:
        clock = encoding.clock
        if encoding.calendar:
            numbers = clock.ticks(numbers, base.clock, tick_for([clock, base.clock]))
        else:
            numbers = numbers.astype(np.float64) * (clock.unit / base.clock.unit)
    except UnfitError:  # most values are no times, and the others then agree only in the same units
        units = f"{encoding.units} {encoding.calendar}" * encoding.has_other_clock(base)
    # Only integers that a double cannot tell apart keep their own type.
    if numbers.dtype.kind == "f" or abs(numbers.astype(np.float64)).max(initial=0) < 2**53:
        numbers = numbers.astype(np.float64) + 0.0
    return bytes(masked.tobytes() + numbers.tobytes() + units.encode())
