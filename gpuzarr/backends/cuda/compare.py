"""Launches the kernels of codecs/cuda/compare.cu, which compare two arrays on a GPU."""

from __future__ import annotations

import math
import struct
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.backends.cuda.gpu import Gpu
from gpuzarr.backends.cuda.modules import COMPARISON, Modules
from gpuzarr.format.elements import Element, element_of, is_element

HISTOGRAM_BINS = 64

_THREADS = 256
_WARP_THREADS = 32
_MOST_AXES = 64
_FEWEST_BLOCK_VALUES = 8192
_MOST_BLOCKS = 2048
# The values of the source's `Number` and `Bound`.
_INTEGERS = {"b": 0, "i": 1, "u": 2}
_FLOATS = {"F16": 3, "B16": 4, "F32": 5, "F64": 6}
_LOSSLESS, _ABSOLUTE, _POINTWISE = range(3)


class Rule(NamedTuple):
    """What decoded values are held to. With no bound, they must keep every bit."""

    bound: float | None
    is_pointwise: bool
    with_histogram: bool
    keep: Sequence[float]
    floor: float = 0.0
    """The error that a pointwise bound allows to any value, however small."""

    @property
    def least_size(self) -> float:
        """The size under which the floor is the larger bound. Shares are of at least this."""
        return min(self.floor / (self.bound or 1.0), sys.float_info.max)


class Measures(NamedTuple):
    """What a comparison found, with the meanings that the pipeline's `ErrorStats` gives them."""

    counted: int
    over_bound: int
    masked: int
    mask_changes: int
    squares: float
    max_error: float
    max_share: float
    least: float
    most: float
    histogram: Array


_SCALAR_FIELDS = len(Measures._fields) - 1
_FIELDS = _SCALAR_FIELDS + HISTOGRAM_BINS


def is_comparable(original: Array, decoded: Array) -> bool:
    """Whether the kernel can read both: they have one of the codec's types, in native byte order,
    and those on a GPU are aligned to it."""
    dtype = decoded.dtype
    if original.dtype != dtype or not dtype.isnative or not is_element(dtype):
        return False
    return all(
        math.gcd(array.data.ptr, *array.strides) % element_of(dtype).part_size == 0
        for array in (original, decoded)
        if not isinstance(array, np.ndarray)
    )


class Comparer:
    """Compares arrays on one GPU. Threads may share it."""

    def __init__(self, gpu: Gpu, modules: Modules | None = None) -> None:
        self.gpu = gpu
        self._modules = modules or Modules(gpu)

    def measure(self, original: Array, decoded: Array, rule: Rule) -> Measures:
        """Compare two arrays of one shape in one pass, on the current stream, and wait for it.

        Both must be on this GPU and `is_comparable`, with any strides. It takes at most 1.2 MB of
        the GPU's memory, and downloads 584 bytes.
        """
        gpu, element = self.gpu, element_of(decoded.dtype)
        count = decoded.size * element.parts
        block_values = max(-(-count // (_MOST_BLOCKS * _THREADS)) * _THREADS, _FEWEST_BLOCK_VALUES)
        blocks = max(-(-count // block_values), 1)
        kept = _kept_values(element, rule.keep)
        with gpu.current():
            of_blocks, totals = gpu.empty(_FIELDS * blocks, "f8"), gpu.empty(_FIELDS, "f8")
            keep = gpu.upload(kept) if kept.size else totals  # which is then not read
            inputs = _pack_rule(element, rule, kept.size), _pack_operands(original, decoded)
            arguments = *inputs, np.uint32(block_values), keep, of_blocks
            gpu.launch(
                self._modules[COMPARISON], "compare_values", (blocks, 1), _THREADS, *arguments
            )
            columns = of_blocks, np.uint32(blocks), totals
            gpu.launch(
                self._modules[COMPARISON], "combine_blocks", (_FIELDS, 1), _WARP_THREADS, *columns
            )
            return _unpack(gpu.download(totals))


def _kept_values(element: Element, keep: Sequence[float]) -> Array:
    """Return the kept values as doubles, rounded to the type in which the CPU looks for them."""
    if not element.is_float:
        return np.empty(0)
    dtype = "f4" if element.name == "bfloat16" else f"f{element.part_size}"
    with np.errstate(over="ignore"):
        return np.array(keep, float).astype(dtype).astype(float)


def _pack_rule(element: Element, rule: Rule, keep_count: int) -> bytes:
    number = _FLOATS[element.kernel] if element.is_float else _INTEGERS[element.dtype.kind]
    kind = _LOSSLESS if rule.bound is None else _POINTWISE if rule.is_pointwise else _ABSOLUTE
    fields = number, element.part_size, kind, rule.with_histogram, keep_count
    return struct.pack("=3d4IQ", rule.bound or 0.0, rule.floor, rule.least_size, *fields)


def _pack_operands(original: Array, decoded: Array) -> bytes:
    """Return the bytes of the struct that gives the kernel both arrays' addresses and axes.

    The axes go in the order of the decoded array's memory, and are merged where both allow.
    """
    element = element_of(decoded.dtype)
    axes = [
        (element.parts, element.part_size, element.part_size),
        *zip(decoded.shape, original.strides, decoded.strides, strict=True),
    ]
    merged: list[tuple[int, int, int]] = []
    for length, ours, theirs in sorted((a for a in axes if a[0] > 1), key=lambda a: abs(a[2])):
        inner = merged[-1] if merged else None
        if inner and (ours, theirs) == (inner[0] * inner[1], inner[0] * inner[2]):
            merged[-1] = inner[0] * length, inner[1], inner[2]
        else:
            merged.append((length, ours, theirs))
    merged = merged or [(1, 0, 0)]
    count = decoded.size * element.parts
    head = struct.pack("=4Q", original.data.ptr, decoded.data.ptr, count, len(merged))
    records = b"".join(struct.pack("=Qqq", *axis) for axis in merged)
    return head + records.ljust(struct.calcsize("=Qqq") * _MOST_AXES, b"\0")


def _unpack(totals: Array) -> Measures:
    counted, over_bound, masked, mask_changes = map(int, totals[:4])
    squares, max_error, max_share, minus_least, most = totals[4:_SCALAR_FIELDS].tolist()
    counts, errors = (counted, over_bound, masked, mask_changes), (squares, max_error, max_share)
    histogram = totals[_SCALAR_FIELDS:].astype(np.int64)
    return Measures(*counts, *errors, -minus_least, most, histogram)
