"""Reads several arrays as one: end to end, side by side, or as the bytes of wider numbers."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region, shape_of
from gpuzarr.sources.core.protocol import Reader, RunReader, Scratch, SourceArray, carve


def parts_with(starts: Any, rows: slice) -> Iterator[tuple[int, slice, slice]]:
    """Yield each part that has some of the rows, and their places in it and among `rows`.

    `starts` has each part's first row, and then the end.
    """
    for part in range(bisect.bisect_right(starts, rows.start) - 1, len(starts) - 1):
        first = int(starts[part])
        start, stop = max(rows.start, first), min(rows.stop, int(starts[part + 1]))
        if first >= rows.stop:
            return
        if start < stop:
            yield (
                part,
                slice(start - first, stop - first),
                slice(start - rows.start, stop - rows.start),
            )


def _run_bytes(reader: Reader, shape: Shape) -> int:
    return reader.run_bytes(shape) if isinstance(reader, RunReader) else 0


@dataclass(frozen=True)
class JoinedReader:
    """Reads arrays as one, joined along the first axis. Each part's values are cast to `dtype`."""

    parts: tuple[Reader, ...]
    starts: tuple[int, ...]
    dtype: DType

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        needed = list(parts_with(self.starts, region[0]))
        if len(needed) == 1:
            part, rows, _ = needed[0]
            values = self.parts[part].read((rows, *region[1:]), scratch)
            return values.astype(self.dtype, copy=False)
        values = carve(scratch, shape_of(region), self.dtype)
        for part, rows, place in needed:
            values[place] = self.parts[part].read((rows, *region[1:]))
        return values

    def run_bytes(self, shape: Shape) -> int:
        return _run_bytes(self.parts[0], shape)


@dataclass(frozen=True)
class ColumnsReader:
    """Reads arrays of one axis as the columns of one array."""

    columns: tuple[Reader, ...]
    dtype: DType

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        values = carve(scratch, shape_of(region), self.dtype)
        for index, column in enumerate(self.columns[region[1]]):
            values[:, index] = column.read(region[:1])
        return values

    def run_bytes(self, shape: Shape) -> int:
        return _run_bytes(self.columns[0], shape[:1])


@dataclass(frozen=True)
class WidenedReader:
    """Reads unsigned integers of a width that NumPy lacks as 64-bit ones, from their bytes."""

    bytes_reader: Reader
    width: int
    order: str

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        """Return a region's values as 64-bit integers."""
        narrow = self.bytes_reader.read((*region, slice(0, self.width)))
        wide = np.zeros((*narrow.shape[:-1], 8), np.uint8)
        wide[..., : self.width] = narrow if self.order == "<" else narrow[..., ::-1]
        return wide.view("<u8")[..., 0]


def joined(parts: Sequence[SourceArray]) -> SourceArray:
    """Join arrays along the first axis. The first that has rows gives the type and attributes."""
    parts = [part for part in parts if part.shape[0]] or parts[:1]
    first = parts[0]
    if len(parts) == 1:
        return first
    starts = (0, *itertools.accumulate(part.shape[0] for part in parts))
    return replace(
        first,
        shape=(starts[-1], *first.shape[1:]),
        reader=JoinedReader(tuple(part.reader for part in parts), starts, first.dtype),
        chunks=None,
        inventory=None,
        lossy_step=next((part.lossy_step for part in parts if part.lossy_step), None),
    )
