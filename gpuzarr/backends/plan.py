"""The numbers that the kernels of both devices take and return, beside a header's `plan`."""

from __future__ import annotations

from gpuzarr.format.header import Header
from gpuzarr.format.native import cpu_module
from gpuzarr.format.rounding import value_of_rank

INTACT = 2**64 - 1
WRONG_LENGTH = 2
"""Two of a decoder's verdicts: see codecs/common/format.h."""
MEASURES = 6
"""How many measures a sum has: see codecs/common/sum.h."""
TO_VALUES = 0


def check_verdict(verdict: int) -> None:
    """Raise CorruptStreamError for the damage that a decoder has found, if it has."""
    if verdict != INTACT:
        cpu_module().raise_damage(verdict)


def extremes_of_ranks(header: Header, least: int, most: int) -> tuple[float, float] | None:
    """Return the values of the least and greatest rank that a kernel found, or None."""
    if least > most:
        return None
    return value_of_rank(least, header.element.stored), value_of_rank(most, header.element.stored)
