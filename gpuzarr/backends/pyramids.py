"""Turns one brick of values into the integers that the archive mode stores, and back.

The kernels measure the brick and choose each pass's stencil. The order and the steps of the passes
are planned here, in integers, and so are the same for every device.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.format.bricks import STENCILS, WIDEST_STEP, Pyramid, pass_count
from gpuzarr.format.header import Header
from gpuzarr.format.tiling import Shape

SURVEY, SPLIT, JOIN = range(3)
"""`BrickStage` of codecs/cpu/pyramid.h."""

Record: TypeAlias = np.ndarray[Any, np.dtype[np.int32]]
"""`Brick` of codecs/common/pyramid.h, in host memory."""

Kernel: TypeAlias = Callable[[Header, int, Record, Array, Array], None]
"""Runs a stage on a brick's values and working memory, and updates the record."""

PASSES = 3
_MAX_PASSES = 24
_OWN, _LEAST, _MOST, _FIRST, _TOP_CLASS, _HAS_PATCHES, _AXES = range(4, 11)
_STEPS, _STENCILS, _ROUGHNESS = (_AXES + n * _MAX_PASSES for n in (1, 2, 3))
_COSTS = _ROUGHNESS + 3 * _MAX_PASSES
_RECORD_WORDS = _COSTS + STENCILS * _MAX_PASSES

# Roughness rises by 64 each time that the usual miss doubles, and is this for a miss of one step.
_ONE_STEP = 7 * 64


def memory_bytes(values: Array) -> int:
    """The size of a brick's working memory."""
    return int(values.size * (9 + values.itemsize) + 8)


def split(kernel: Kernel, header: Header, values: Array, memory: Array) -> Pyramid:
    """Fill the working memory with a brick's parts, and return how they were made."""
    shape, record = tuple(values.shape), _record(values.shape)
    record[_LEAST : _MOST + 1] = 2**31 - 1, -(2**31)
    kernel(header, SURVEY, record, values, memory)
    least, most, first = record[_LEAST : _FIRST + 1].tolist()
    if least > most:  # no value has a code
        least = most = 0
    axes, roughness = _order_passes(shape, record[_ROUGHNESS:_COSTS].tolist())
    own, steps = _own_passes(shape, axes, roughness), _steps(shape, roughness)
    first = first if least <= first else (least + most) // 2
    record[_OWN : _FIRST + 1] = own, least, most, first
    record[_AXES : _AXES + len(axes)], record[_STEPS : _STEPS + len(axes)] = axes, steps
    kernel(header, SPLIT, record, values, memory)
    top_class, has_patches = record[_TOP_CLASS : _HAS_PATCHES + 1].tolist()
    stencils = tuple(record[_STENCILS : _STENCILS + len(axes)].tolist())
    return Pyramid(least, most, first, own, top_class, has_patches, axes, steps, stencils)


def join(kernel: Kernel, header: Header, pyramid: Pyramid, memory: Array, values: Array) -> None:
    """Fill a brick's values from the parts in its working memory."""
    record = _record(values.shape)
    record[_OWN:_AXES] = pyramid.own, *pyramid[:3], pyramid.top_class, pyramid.has_patches
    for start, fields in zip((_AXES, _STEPS, _STENCILS), pyramid[-3:], strict=True):
        record[start : start + len(fields)] = fields
    kernel(header, JOIN, record, values, memory)


def _record(shape: Shape) -> Record:
    record = np.zeros(_RECORD_WORDS, np.int32)
    record[: PASSES + 1] = *shape, pass_count(shape)
    return record


def _order_passes(shape: Shape, measured: list[int]) -> tuple[tuple[int, ...], list[int]]:
    """The axis and the roughness of each pass. The smoothest come first, and have most points."""
    passes = []
    for axis, length in enumerate(shape):
        roughness = 0
        for level in range((length - 1).bit_length()):
            roughness = max(roughness, measured[axis * _MAX_PASSES + level])
            passes.append((roughness, level, axis))
    passes.sort()
    return tuple(axis for _, _, axis in passes), [roughness for roughness, _, _ in passes]


def _steps(shape: Shape, roughness: list[int]) -> tuple[int, ...]:
    """Coarse passes take finer steps, down to half, if that lets later passes miss less often."""
    rank = max(sum(length > 1 for length in shape), 1)
    slope = min(max((_ONE_STEP - 128 - min(roughness, default=0)) // 4, 0), 56)
    divisors = (min(256 + slope * number // rank, 512) for number in range(len(roughness)))
    return tuple(WIDEST_STEP * 256 // divisor | 1 for divisor in divisors)


def _own_passes(shape: Shape, axes: tuple[int, ...], roughness: list[int]) -> int:
    """A part of its own fits a pass better, but costs some hundred bytes."""
    lengths = list(shape)
    for number, axis in enumerate(axes):
        new = math.prod(lengths) // lengths[axis] * (lengths[axis] // 2)
        if new < (1 << 14 if roughness[number] > _ONE_STEP - 5 * 64 else 1 << 17):
            return number
        lengths[axis] -= lengths[axis] // 2
    return len(axes)
