"""Reads the columns of a table: as the source has them, regrouped by a pass, or in sorted order."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gpuzarr.api import decompress
from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region, whole
from gpuzarr.pipelines.sorting.scratch import ScratchFiles
from gpuzarr.sources.core.concat import parts_with
from gpuzarr.sources.core.protocol import Reader, Scratch, carve

BUCKETS = "buckets"
"""A pass's last file. For each bucket, and then the end, it has the first row and first piece."""
PIECES = "pieces"
"""For each piece, in their new order, its first row among the pass's runs and its length."""
EDGES = "edges"
"""The first row of each of a table's last buckets, and then the end."""
_PIECE_BYTES = 16


@dataclass(frozen=True)
class Column:
    """An array with one row for each of a table's, or its key."""

    name: str
    """The name of its files."""
    reader: Reader
    dtype: DType
    row_shape: Shape = ()

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize

    def rows(self, start: int, stop: int) -> Array:
        """Read some whole rows, into a contiguous array on the host."""
        values = self.reader.read((slice(start, stop), *whole(self.row_shape)))
        return np.ascontiguousarray(to_host(values), self.dtype)


@dataclass(frozen=True)
class RegroupedReader:
    """Reads a column after a pass: bucket by bucket, each made of one piece from every run."""

    files: ScratchFiles
    """Those of the pass."""
    run_rows: int
    name: str
    dtype: DType

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        """Read some whole rows."""
        rows, row_shape = region[0], tuple(axis.stop for axis in region[1:])
        values = carve(scratch, (rows.stop - rows.start, *row_shape), self.dtype)
        size, memory = values[:1].nbytes, values.reshape(-1).view(np.uint8).data
        spans: dict[int, list[tuple[int, memoryview]]] = {}
        for first, start, stop in self._pieces(rows):
            run, row = divmod(first, self.run_rows)
            spans.setdefault(run, []).append((row * size, memory[start * size : stop * size]))
        for run, wanted in spans.items():
            self.files.read_into(f"{run}/{self.name}", wanted)
        return values

    def _pieces(self, rows: slice) -> list[list[int]]:
        """Return where each piece's share of the rows is, in the runs and within `rows`."""
        edges, firsts = self.files.load(BUCKETS)
        low = np.searchsorted(edges, rows.start, "right") - 1
        high = np.searchsorted(edges, rows.stop, "left")
        table = np.empty((firsts[high] - firsts[low], 2), "<i8")
        offset = int(firsts[low]) * _PIECE_BYTES
        self.files.read_into(PIECES, [(offset, table.reshape(-1).view(np.uint8).data)])
        origins, lengths = table.T
        ends = np.cumsum(lengths) + (edges[low] - rows.start)
        starts, stops = np.maximum(ends - lengths, 0), np.minimum(ends, rows.stop - rows.start)
        found = np.stack([origins + (starts - (ends - lengths)), starts, stops], axis=1)
        return list(found[starts < stops].tolist())


@dataclass(frozen=True)
class SortedReader:
    """Reads a column in sorted order, once the sort has run. It holds one bucket at a time."""

    files: ScratchFiles
    """Those of the table."""
    regrouped: Column
    """The column with every row in its bucket."""

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        rows, column = region[0], self.regrouped
        values = carve(scratch, (rows.stop - rows.start, *column.row_shape), column.dtype)
        edges = self.files.load(EDGES) if values.size else [0]
        for bucket, own, place in parts_with(edges, rows):
            order = decompress(self.files.read(order_file(bucket)), threads=1)[own]
            unsorted = column.rows(int(edges[bucket]), int(edges[bucket + 1]))
            # Only "clip" writes straight into `out`. The stream's checksum vouches for the order.
            np.take(unsorted, order, axis=0, out=values[place], mode="clip")
        return values[(slice(None), *region[1:])]


def order_file(bucket: int) -> str:
    """Return the name of the file that says in which order a bucket's rows come."""
    return f"order/{bucket}"
