"""Reads the `Plan` of codecs/common/plan.h that a header gives the kernels."""

import struct
from typing import NamedTuple

KERNEL_ELEMENTS = (
    *("F16", "B16", "F32", "F64", "PF16", "PB16", "PF32", "PF64"),
    *("I8", "U8", "I16", "U16", "I32", "I64"),
    *("MF16", "MB16", "MF32", "MF64"),
)
"""GPUZARR_ELEMENTS of codecs/common/elements.h."""


class Plan(NamedTuple):
    """The fields that tests look at."""

    clear: tuple[float, float]
    floor_step: float
    seam_code: int
    seam_steps: int


def plan_of(header):
    low, high, *floor = struct.unpack("<120x2d304xd8x2Q", header.plan)
    return Plan((low, high), *floor)
