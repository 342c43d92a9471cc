"""Reads an array that lies uncompressed in a file, as several formats have it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region, shape_of
from gpuzarr.sources.core.protocol import Scratch, aligned_bytes, carve
from gpuzarr.storage.locations import File

# What is read with its gaps, and then copied into place, is read this many requests' worth at once.
_BUFFERED_REQUESTS = 16


def c_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class StridedReader:
    """Reads an array whose values lie in a file at an offset, with a fixed stride for each axis."""

    file: File
    offset: int
    dtype: DType
    strides: Shape
    """In bytes, and falling. In Fortran order, they are those of the transposed array."""
    fortran_order: bool = False

    @classmethod
    def contiguous(
        cls, file: File, offset: int, shape: Shape, dtype: DType, fortran_order: bool = False
    ) -> StridedReader:
        """Make the reader of an array that has no gaps between its values."""
        strides = c_strides(shape[::-1] if fortran_order else shape, dtype.itemsize)
        return cls(file, offset, dtype, strides, fortran_order)

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        shape = shape_of(region)
        if self.fortran_order:
            values = carve(scratch, shape[::-1], self.dtype).T
        else:
            values = carve(scratch, shape, self.dtype)
        self.read_into(region, values)
        return values

    def run_bytes(self, shape: Shape) -> int:
        if self.fortran_order or self.file.local_path is None:
            return 0
        run = self.dtype.itemsize
        for length, stride in zip(shape[::-1], self.strides[::-1], strict=True):
            if run != stride:
                break
            run *= length
        return run

    def read_into(self, region: Region, out: Array) -> None:
        """Read a region into `out`, which need not be contiguous."""
        if self.fortran_order:
            region, out = region[::-1], out.T
        if out.size == 0:
            return
        start = self.offset + sum(a.start * s for a, s in zip(region, self.strides, strict=True))
        direct = []
        for offset, part, extent in self._requests(start, out):
            if extent == part.nbytes and part.flags.c_contiguous:
                direct.append((offset, part.reshape(-1).view(np.uint8).data))
                continue
            buffer = aligned_bytes(extent)
            self.file.folder.read_into(self.file.name, [(offset, buffer.data)])
            part[...] = np.ndarray(part.shape, self.dtype, buffer, 0, self.strides[-part.ndim :])
        if direct:
            self.file.folder.read_into(self.file.name, direct)

    def _requests(self, offset: int, out: Array) -> Iterator[tuple[int, Array, int]]:
        """Cut `out` into parts that are best read at once, each with its offset and extent."""
        strides = self.strides[len(self.strides) - out.ndim :]
        spans = [(length - 1) * stride for length, stride in zip(out.shape, strides, strict=True)]
        extent, row_extent = sum(spans) + out.itemsize, sum(spans[1:]) + out.itemsize
        if extent == out.nbytes and out.flags.c_contiguous:
            yield offset, out, extent
            return
        request_bytes = self.file.folder.request_bytes
        rows = _BUFFERED_REQUESTS * request_bytes // max(strides[0], 1)
        if rows < 2 or strides[0] - row_extent > request_bytes:
            for row in range(len(out)):
                yield from self._requests(offset + row * strides[0], out[row, ...])
            return
        for row in range(0, len(out), rows):
            part = out[row : row + rows]
            yield offset + row * strides[0], part, (len(part) - 1) * strides[0] + row_extent
