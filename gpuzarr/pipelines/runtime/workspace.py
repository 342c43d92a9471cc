"""Holds the buffers of one block in flight, and takes the block through its stages on a CPU."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gpuzarr.api import find_extremes
from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.backends.choice import choose_backend
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.format.header import Header
from gpuzarr.format.settings import Settings
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region, RegularGrid, cut, shape_of, whole
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.profiling.profile import ENCODE, MEASURE, READ
from gpuzarr.profiling.timings import Recorder
from gpuzarr.sources.core.protocol import aligned_bytes, carve

Extremes = tuple[float, float] | None
"""The least and greatest of some values, if any of them counts towards a range."""
Stream = bytes | memoryview

_CACHE_BYTES = 8 << 20
ANY_TIME = contextlib.nullcontext()


class Workspace:
    """Reads, measures and encodes one block at a time on a CPU, in buffers that it keeps.

    A task runs a few side by side. It has one core, so they take turns at reading and at coding.
    """

    def __init__(self) -> None:
        self._buffer = self._chunk = np.empty(0, np.uint8)
        self.begin(ANY_TIME, ANY_TIME, None)

    def begin(self, reading: Any, coding: Any, recorder: Recorder | None) -> None:
        """Join a task. `reading` and `coding` are the locks that its workspaces share."""
        self._reading, self._coding, self._recorder = reading, coding, recorder

    @property
    def backend_name(self) -> str:
        return CpuBackend(1).name

    @contextlib.contextmanager
    def timed(self, stage: str, nbytes: int, turn: Any = ANY_TIME) -> Iterator[None]:
        """Wait for a turn, and record the time that the block takes for the profile."""
        asked = time.perf_counter()
        with turn:
            start = time.perf_counter()
            yield
            self._record(stage, nbytes, asked, start, time.perf_counter())

    def _record(self, stage: str, nbytes: int, asked: float, start: float, end: float) -> None:
        if self._recorder:
            self._recorder.record(stage, threading.get_ident(), nbytes, asked, start, end)

    def coding(self, stage: str, values: Array) -> contextlib.AbstractContextManager[None]:
        """Wait for a turn at work that keeps a core busy."""
        return self.timed(stage, values.nbytes, self._coding)

    def drop_buffers(self) -> None:
        """Give up the buffers, to which a failed read may still write."""
        self._buffer = self._chunk = np.empty(0, np.uint8)

    def read(self, block_reader: BlockReader, region: Region) -> Array:
        """Read a region. The values last until the next call."""
        nbytes = math.prod(shape_of(region)) * block_reader.dtype.itemsize
        try:
            with self.timed(READ, nbytes, self._reading):
                return block_reader.read(
                    region, None if block_reader.is_held else self._scratch(nbytes)
                )
        except BaseException:
            self.drop_buffers()
            raise

    def strips(
        self, block_reader: BlockReader, block: int, unit: Shape
    ) -> Iterator[tuple[Region, Array]]:
        """Read a block in parts of whole units, each small enough to stay in the cache."""
        for region in cut(block_reader.blocks.region(block), block_reader.strip(unit)):
            yield region, self.read(block_reader, region)

    def decoded_strips(
        self, block_reader: BlockReader, block: int, unit: Shape
    ) -> Iterator[tuple[Region, Array]]:
        """Read a block in parts of whole units, on the host. A GPU decodes them if it can."""
        return self.strips(block_reader, block, unit)

    def _scratch(self, nbytes: int) -> Any:
        if self._buffer.size < nbytes:
            self._buffer = aligned_bytes(nbytes)
        return self._buffer

    def extremes(self, values: Array, settings: Settings, unit: Shape) -> Extremes:
        """Find the ends of the values' range. If they must be divided, it is into whole units."""
        with self.coding(MEASURE, values):
            return extremes_of(to_host(values), settings)

    def encode(self, header: Header, values: Array, fill: Array) -> list[Stream]:
        """Encode each chunk of the values, in C order, with `fill` beyond their edges."""
        backend, chunks = CpuBackend(1), chunks_of(to_host(values), header.shape, fill)
        with self.coding(ENCODE, values):
            if values.nbytes > _CACHE_BYTES:
                chunks = map(self._gathered, chunks)
            return [backend.encode(header, [chunk])[0] for chunk in chunks]

    def _gathered(self, chunk: Array) -> Array:
        """Copy a chunk into the cache. Tiles would fetch it in short pieces, which is slower."""
        if chunk.nbytes > _CACHE_BYTES or chunk.strides[-1:] != (chunk.itemsize,):
            return chunk
        if self._chunk.size < chunk.nbytes:
            self._chunk = aligned_bytes(chunk.nbytes)
        gathered = carve(self._chunk, chunk.shape, chunk.dtype.newbyteorder("="))
        gathered[...] = chunk
        return gathered


def extremes_of(values: Array, settings: Settings) -> Extremes:
    """Find the ends of the values' range, on the device that holds them."""
    ordered = values.T if values.flags.f_contiguous else values
    return find_extremes(ordered, settings, choose_backend(None, 1, values))


def widest(ranges: Iterable[Extremes]) -> Extremes:
    """Return the range that covers all of these."""
    ends = [end for extremes in ranges for end in extremes or ()]
    return (min(ends), max(ends)) if ends else None


def chunks_of(values: Array, shape: Shape, fill: Array) -> Iterator[Array]:
    """Cut values into chunks, in C order. Those at the edge are padded, as Zarr pads them."""
    for region in RegularGrid(values.shape, shape).regions():
        piece = values[(*region, ...)]
        if piece.shape != shape:
            piece, part = np.full(shape, fill, fill.dtype), to_host(piece)
            piece[whole(part.shape)] = part
        yield piece
