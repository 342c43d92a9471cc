"""The records that Python and the kernels exchange. They mirror codecs/common/plan.h."""

from __future__ import annotations

import struct
from functools import lru_cache

from gpuzarr.errors import CorruptStreamError
from gpuzarr.format.grid import Grid, make_floored_grid, make_grid, make_rank_grid
from gpuzarr.format.header import Header
from gpuzarr.format.rounding import value_of_rank
from gpuzarr.format.settings import MAX_KEEP

KERNEL_ELEMENTS = (
    *("F16", "B16", "F32", "F64", "PF16", "PB16", "PF32", "PF64"),
    *("I8", "U8", "I16", "U16", "I32", "I64"),
    *("MF16", "MB16", "MF32", "MF64"),
)
INTACT = 2**64 - 1
INDEX_CHECKSUM, WRONG_LENGTH = 1, 2
MEASURES = 6
"""Of a sum: see codecs/common/sum.h."""
TO_VALUES = 0

_PLAN = struct.Struct(f"<8Q6I10dQ{MAX_KEEP}dQ2d2Q")
_NO_STEPS, _SIGNED_STEPS, _UNSIGNED_STEPS = range(3)
_FAULTS = {
    INDEX_CHECKSUM: "the stream's index is damaged: its checksum does not match",
    WRONG_LENGTH: (
        "the stream is truncated or has bytes added: its length is not what its index says"
    ),
    3: "tile {tile} of the stream is damaged: its checksum does not match",
    4: "tile {tile} of the stream is malformed",
}


@lru_cache(maxsize=256)
def pack_plan(header: Header) -> bytes:
    grid = grid_of(header)
    stepping = _UNSIGNED_STEPS if header.element.name.startswith("u") else _SIGNED_STEPS
    return _PLAN.pack(
        *header.view,
        *header.tiling.counts(header.shape)[:3],
        header.tile_count,
        *header.tiling.tile_shape,
        KERNEL_ELEMENTS.index(header.kernel),
        header.element.part_size,
        header.coding.has_spans,
        grid.step,
        grid.prescale,
        grid.inverse,
        grid.bound if header.rounds else min(grid.bound, 0),
        *grid.clear,
        *grid.guarded,
        *grid.allowed,
        len(header.keep),
        *header.keep,
        *[0.0] * (MAX_KEEP - len(header.keep)),
        stepping if header.may_step else _NO_STEPS,
        *grid.floor,
    )


def grid_of(header: Header) -> Grid:
    """Return the numbers by which the kernels quantise a stream's values."""
    rest = header.step, header.keep, header.limits
    if header.floor:
        return make_floored_grid(header.element, header.bound, header.floor, *rest)
    make = make_rank_grid if header.is_pointwise and header.step else make_grid
    return make(header.element, header.bound, *rest)


def check_verdict(verdict: int) -> None:
    if verdict != INTACT:
        raise CorruptStreamError(_FAULTS[verdict & 0xFF].format(tile=verdict >> 8))


def extremes_of_ranks(header: Header, least: int, most: int) -> tuple[float, float] | None:
    """The values of the least and greatest rank that a kernel found, if it found any."""
    if least > most:
        return None
    return value_of_rank(least, header.element.stored), value_of_rank(most, header.element.stored)
