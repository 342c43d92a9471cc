"""NumPy's .npy files."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError
from gpuzarr.format.elements import element_of
from gpuzarr.sources.protocol import Region, Source

MAGIC = b"\x93NUMPY"


@dataclass(frozen=True)
class NpyReader:
    path: Path

    def read(self, region: Region) -> Array:
        # Mapped anew each time, so that the pages of finished regions leave the process.
        return np.asarray(np.load(self.path, mmap_mode="r")[(*region, ...)])


def open_npy(path: Path) -> Source:
    with path.open("rb") as file:
        try:
            old = np.lib.format.read_magic(file) == (1, 0)
            read_header = (
                np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            )
            shape, fortran_order, dtype = read_header(file)
        except Exception as error:  # NumPy lets its tokenizer's errors through, among others
            raise JobError(f"{path} has a damaged .npy header: {error}") from error
        held = path.stat().st_size - file.tell()
    element_of(dtype)
    needed = math.prod(shape) * dtype.itemsize
    if held != needed or min(shape, default=0) < 0:
        cause = "is truncated" if held < needed else "has more than one array, or a wrong header"
        raise JobError(f"{path} {cause}: {dtype} of shape {shape} takes {needed} bytes, not {held}")
    return Source(str(path), path, shape, dtype, NpyReader(path.resolve()), fortran_order)
