"""Lends a GPU's kernels and memory to the archive mode's coder, which is codecs/stream/archive.cpp.

That coder makes every decision, for both devices. It calls `DeviceBricks` and `Wave`, whose
methods are those of the classes `BrickDevice` and `Wave` in codecs/stream/archive.h.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gpuzarr.backends.arrays import Array, as_bits, as_stream, to_host
from gpuzarr.backends.protocol import Backend
from gpuzarr.errors import CorruptStreamError
from gpuzarr.format.cover import Picks
from gpuzarr.format.header import Header, parse_header
from gpuzarr.format.native import cpu_module
from gpuzarr.format.tiling import Shape

SURVEY, SPLIT, JOIN = range(3)
"""`BrickStage` of codecs/cpu/pyramid.h."""

Record: TypeAlias = np.ndarray[Any, np.dtype[np.int32]]
"""`Brick` of codecs/common/pyramid.h, in host memory."""
PASSES = 3
"""The place in a record of its number of passes."""

Kernel: TypeAlias = Callable[[Header, int, Record, Array, Array], None]
"""Runs a stage on a brick's values and working memory, and updates the record."""

_Box: TypeAlias = tuple[int, Shape, Shape]
"""The number of an array, a corner on the four axes of its view, and a shape on the first three."""
_Run: TypeAlias = tuple[int, int, int]
"""The number of a body, a start in it, and a count of bytes."""
_Place: TypeAlias = tuple[int, int]
"""The number of a brick in its wave, and a start in its working memory."""


@dataclass(frozen=True)
class ArchiveCoder:
    """The archive mode for one header. Arrays are in the back end's memory, in native byte order.

    Bricks are coded in waves of about `wave_values`.
    """

    backend: Backend
    kernel: Kernel
    new_bytes: Callable[[int], Array]
    header: Header
    wave_values: int

    def encode(self, arrays: Sequence[Array], dense_sizes: Sequence[int]) -> list[bytes | None]:
        """Return each array's stream, or None where that is no shorter than its dense one."""
        device = DeviceBricks(self, self._viewed(arrays))
        return list(cpu_module().encode_archives(self.header.record, device, dense_sizes))

    def decode(self, bodies: Sequence[Array], outs: Sequence[Array]) -> None:
        """Fill each array, which has to take the header's view with no copy."""
        device = DeviceBricks(self, self._viewed(outs), bodies)
        cpu_module().decode_archives(self.header.record, device, [body.size for body in bodies])

    def decode_tiles(self, stored: Array, picks: Picks, shape: Shape) -> Array:
        """Decode the picked bricks into a new array of that shape."""
        cover = self.backend.empty(self.header, shape)
        device = DeviceBricks(self, [as_bits(cover).reshape(*shape[:3], -1)], [stored])
        cpu_module().decode_bricks(self.header.record, device, picks, stored.size, shape)
        return cover

    def _viewed(self, arrays: Sequence[Array]) -> list[Array]:
        return [as_bits(array).reshape(self.header.view) for array in arrays]


@dataclass(frozen=True)
class DeviceBricks:
    """A batch of arrays, as bits with four axes, and the bodies that they are decoded from."""

    coder: ArchiveCoder
    arrays: Sequence[Array]
    bodies: Sequence[Array] = ()

    @property
    def wave_values(self) -> int:
        return self.coder.wave_values

    def start(self, boxes: Sequence[_Box], sizes: Sequence[int]) -> Wave:
        """Return a wave of these bricks, each with working memory of that size."""
        memories = list(map(self.coder.new_bytes, sizes))
        return Wave(self.coder, self.bodies, list(map(self._cut, boxes)), memories)

    def dense_body_bytes(self, encoded: bytes, box: _Box) -> int:
        """Return the length of the body that a copy of these values has under that header."""
        header = parse_header(encoded, self.coder.header.rounds)
        [stream] = self.coder.backend.encode(header, [self._cut(box).copy().view(header.dtype)])
        return len(stream) - len(encoded)

    def read(self, run: _Run) -> Array:
        """Return stored bytes in host memory."""
        return to_host(_stored(self.bodies, run))

    def _cut(self, box: _Box) -> Array:
        array, (z, y, x, component), (slices, rows, columns) = box
        return self.arrays[array][z : z + slices, y : y + rows, x : x + columns, component]


@dataclass(frozen=True)
class Wave:
    """Some bricks' values, and the working memory of each."""

    coder: ArchiveCoder
    bodies: Sequence[Array]
    values: Sequence[Array]
    memories: Sequence[Array]

    def run(self, stage: int, brick: int, before: bytes) -> Record:
        """Run a stage of the pyramid kernels on one brick, and return its record afterwards."""
        record, dense = np.frombuffer(before, np.int32).copy(), self.coder.header.dense
        self.coder.kernel(dense, stage, record, self.values[brick], self.memories[brick])
        return record

    def encode(self, encoded: bytes, places: Sequence[_Place]) -> list[Array]:
        """Encode parts that share that header, and return their bodies in host memory."""
        header = parse_header(encoded)
        streams = self.coder.backend.encode(header, self._parts(header, places))
        return [to_host(as_stream(stream))[len(encoded) :] for stream in streams]

    def decode(self, encoded: bytes, runs: Sequence[_Run], places: Sequence[_Place]) -> bool:
        """Decode bodies into parts that share that header, and return whether all are intact."""
        header, bodies = parse_header(encoded), [_stored(self.bodies, run) for run in runs]
        try:
            self.coder.backend.decode(header, bodies, self._parts(header, places))
        except CorruptStreamError:
            return False
        return True

    def _parts(self, header: Header, places: Sequence[_Place]) -> list[Array]:
        pieces = (self.memories[brick][start : start + header.nbytes] for brick, start in places)
        return [piece.view(header.dtype).reshape(header.shape) for piece in pieces]


def _stored(bodies: Sequence[Array], run: _Run) -> Array:
    body, start, count = run
    return bodies[body][start : start + count]
