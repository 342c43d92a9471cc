"""NumPy's .npy files."""

from __future__ import annotations

import math

import numpy as np

from gpuzarr.errors import JobError, UnsupportedTypeError
from gpuzarr.sources.protocol import Source, SourceArray
from gpuzarr.sources.strided import StridedReader
from gpuzarr.storage.locations import File

MAGIC = b"\x93NUMPY"


def add_npy(source: Source, file: File) -> None:
    with file.open() as stream:
        try:
            old = np.lib.format.read_magic(stream) == (1, 0)
            read_header = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            shape, fortran_order, dtype = read_header(stream)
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
