"""Reads NumPy's .npy files, and writes their header."""

from __future__ import annotations

import io
import math
import threading
from typing import Any, BinaryIO

import numpy as np

from gpuzarr.errors import JobError, UnsupportedTypeError
from gpuzarr.format.capacity import over_limit
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.core.strided import StridedReader
from gpuzarr.storage.locations import File

MAGIC = b"\x93NUMPY"
_ALIGNMENT = 64
# It is parsed as Python, which takes hundreds of times its size.
_MAX_HEADER_BYTES = 1 << 20
# NumPy parses it with `ast`, which Python 3.11 cannot run in several threads at once.
_PARSING = threading.Lock()


def add_npy(source: Source, file: File) -> None:
    """Add a .npy file's one array, after checking that the file has exactly its size."""
    with file.open() as stream:
        try:
            shape, fortran_order, dtype = _read_header(stream)
        except Exception as error:  # NumPy lets its tokenizer's errors through, among others
            raise JobError(f"{source.name} has a damaged .npy header: {error}") from error
        offset = stream.tell()
    if dtype.hasobject:
        raise UnsupportedTypeError(
            f"{source.name} holds pickled Python objects: save it as numbers or text"
        )
    needed, held = math.prod(shape) * dtype.itemsize, file.size - offset
    if held != needed or min(shape, default=0) < 0:
        cause = "is truncated" if held < needed else "has more than one array, or a wrong header"
        raise JobError(
            f"{source.name} {cause}: {dtype} of shape {shape} takes {needed} bytes, not {held}"
        )
    reader = StridedReader.contiguous(file, offset, shape, dtype, fortran_order)
    source.arrays.append(SourceArray("", shape, dtype, reader, fortran_order=fortran_order))


def header_for(shape: Shape, dtype: DType) -> bytes:
    """Return a .npy header of version 2, for an array in C order.

    NumPy's own writer of that version fails on names beyond Latin-1.
    """
    fields = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    start, text = MAGIC + b"\2\0", ascii(fields).encode()
    padding = -(len(start) + len(_sized(text)) + 1) % _ALIGNMENT
    return start + _sized(text + b" " * padding + b"\n")


def _read_header(stream: BinaryIO) -> tuple[Any, ...]:
    """Return the shape, the order and the type from a header of any version.

    It is parsed as version 2, as NumPy has no public reader for 3, and checks a size too late.
    """
    major, _ = np.lib.format.read_magic(stream)
    size = int.from_bytes(stream.read(2 if major == 1 else 4), "little")
    if size > _MAX_HEADER_BYTES:
        raise ValueError(f"it has {over_limit(size, _MAX_HEADER_BYTES)}")
    if len(text := stream.read(size)) < size:
        raise ValueError("the file ends inside it")
    if major == 3:
        text = text.decode().encode("ascii", "backslashreplace")
    with _PARSING:
        return np.lib.format.read_array_header_2_0(io.BytesIO(_sized(text)), len(text))


def _sized(text: bytes) -> bytes:
    return len(text).to_bytes(4, "little") + text
