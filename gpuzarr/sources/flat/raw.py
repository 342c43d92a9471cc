"""Reads files with no header, whose shape and type the user gives. The values are in C order."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuzarr.errors import JobError, UsageError
from gpuzarr.format.elements import DType, is_element, named_dtype
from gpuzarr.format.tiling import Shape
from gpuzarr.messages import Message, Setting, must_be
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.core.strided import StridedReader
from gpuzarr.storage.locations import File


def check_raw(shape: Any, dtype: Any) -> tuple[Shape, DType] | None:
    """Return the user's shape and dtype in checked form, or None if neither is given."""
    if shape is None and dtype is None:
        return None
    if shape is None or dtype is None:
        raise UsageError(
            Message("a raw file needs both its {} and its {}", Setting("shape"), Setting("dtype"))
        )
    lengths = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if not all(isinstance(n, numbers.Integral) and int(n) >= 0 for n in lengths):
        raise UsageError(must_be("shape", "whole numbers, none negative", shape))
    try:
        parsed = named_dtype(dtype) if isinstance(dtype, str) else np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        parsed = None
    if parsed is None or not is_element(parsed):
        raise UsageError(must_be("dtype", "a type of number such as f4, >f8 or uint16", dtype))
    return tuple(map(int, lengths)), parsed


def add_raw(source: Source, file: File, shape: Shape, dtype: DType) -> None:
    """Add a raw file's one array, after checking that the file has exactly its size."""
    count, held = math.prod(shape), file.size
    if held != count * dtype.itemsize:
        remedy = "check both, and that the file is whole and has no header"
        if count and held / count in (1, 2, 4, 8):
            remedy = f"a type of {held // count} bytes would fit"
        raise JobError(
            f"{source.name} has the wrong size: {dtype} of shape {shape} takes "
            f"{count * dtype.itemsize} bytes, not {held}; {remedy}"
        )
    reader = StridedReader.contiguous(file, 0, shape, dtype)
    source.arrays.append(SourceArray("", shape, dtype, reader))
