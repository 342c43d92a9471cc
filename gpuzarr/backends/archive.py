"""Encodes and decodes archive streams, on either device, with its pyramid and dense kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuzarr.backends import pyramids
from gpuzarr.backends.arrays import Array, as_bits, as_stream, to_host
from gpuzarr.backends.plan import WRONG_LENGTH, check_verdict
from gpuzarr.backends.protocol import Backend
from gpuzarr.errors import CorruptStreamError
from gpuzarr.format import bricks
from gpuzarr.format.cover import NUMBER, START, WORDS, Picks
from gpuzarr.format.elements import element_of
from gpuzarr.format.header import Header
from gpuzarr.format.tiling import Shape

_Result = TypeVar("_Result")

_LEAST_FOR_TRIAL = 1 << 16
# Where the dense mode takes fewer bits a value, bricks can be several times smaller.
_SMOOTH_BITS = 1.5
# A small brick pays more for its head and its edges than the array would.
_BRICK_OVERHEAD, _TRIAL_MARGIN = 128, 1.02


class _Brick(NamedTuple):
    number: int
    values: Array
    """As bits, with three axes."""
    stored: Array = None


@dataclass(frozen=True)
class ArchiveCoder:
    """The archive mode for one header. Arrays are in the back end's memory, in native byte order.

    Bricks are coded in waves, whose parts go through the dense kernels together.
    """

    backend: Backend
    kernel: pyramids.Kernel
    new_bytes: Callable[[int], Array]
    header: Header
    wave_values: int = 1
    threads: int = 1
    """How many waves are coded at once."""

    def encode(self, arrays: Sequence[Array], dense_sizes: Sequence[int]) -> list[bytes | None]:
        """Each array's stream, or None if that is not found to be shorter than its dense one."""
        header, count = self.header, self.header.tile_count
        hopeful = [n for n, size in enumerate(dense_sizes) if self._may_beat(arrays[n], size)]
        work = [brick for n in hopeful for brick in self._bricks(arrays[n])]
        coded = [brick for wave in self._in_waves(self._encode_wave, work) for brick in wave]
        streams: list[bytes | None] = [None] * len(arrays)
        for place, number in enumerate(hopeful):
            own = coded[place * count : (place + 1) * count]
            start = header.encoded + bricks.pack_index(list(map(len, own)))
            if len(start) + sum(map(len, own)) < dense_sizes[number]:
                streams[number] = b"".join([start, *own])
        return streams

    def decode(self, bodies: Sequence[Array], outs: Sequence[Array]) -> None:
        """Fill each array, which has to take the header's view with no copy."""
        work = []
        for body, out in zip(bodies, outs, strict=True):
            index = to_host(body[: 4 * self.header.index_words]).tobytes()
            starts = bricks.read_index(self.header, index)
            if 4 * starts[-1] != body.size:
                check_verdict(WRONG_LENGTH)
            for number, values, _ in self._bricks(out):
                stored = body[4 * starts[number] : 4 * starts[number + 1]]
                work.append(_Brick(number, values, stored))
        self._in_waves(self._decode_wave, work)

    def decode_tiles(self, stored: Array, picks: Picks, shape: Shape) -> Array:
        """A new cover of that shape, with the bricks that are picked."""
        element, work = self.header.element, []
        cover = self.backend.empty(self.header, shape)
        bits = as_bits(cover).reshape(*shape[:3], -1)
        for number, start, words, offset in picks.tolist():
            corner = tuple(map(int, np.unravel_index(offset // element.part_size, bits.shape)))
            values = _cut(bits, corner, bricks.brick_place(self.header, number)[1])
            work.append(_Brick(number, values, stored[4 * start : 4 * (start + words)]))
        self._in_waves(self._decode_wave, work)
        return cover

    def _may_beat(self, array: Array, dense_size: int) -> bool:
        """Whether bricks are worth trying. A large array that is not very smooth has a trial."""
        header, count = self.header, math.prod(self.header.view)
        if count < _LEAST_FOR_TRIAL or 8 * dense_size <= _SMOOTH_BITS * count:
            return dense_size > header.least_stream_bytes
        sides = list(header.view[:3])
        while math.prod(sides) > min(max(count // 12, 1 << 13), 1 << 18):
            sides[sides.index(max(sides))] = (max(sides) + 1) // 2
        corner = *((n - side) // 2 for n, side in zip(header.view, sides, strict=False)), 0
        sample = _cut(as_bits(array).reshape(header.view), corner, tuple(sides))
        trial = _trial_header(header, tuple(sides))
        [dense] = self.backend.encode(trial.dense, [sample.copy().view(trial.element.dtype)])
        size = len(dense) - len(trial.encoded)
        if not 1 / 2 < size / sample.size / (dense_size / count) < 2:
            return True  # the sample is unlike the rest
        [brick] = self._encode_wave([_Brick(0, sample)])
        return len(brick) - _BRICK_OVERHEAD < _TRIAL_MARGIN * size

    def _bricks(self, array: Array) -> Iterator[_Brick]:
        bits = as_bits(array).reshape(self.header.view)
        for number in range(self.header.tile_count):
            yield _Brick(number, _cut(bits, *bricks.brick_place(self.header, number)))

    def _in_waves(
        self, code: Callable[[list[_Brick]], _Result], work: list[_Brick]
    ) -> list[_Result]:
        size = max(self.wave_values // math.prod(self.header.tiling.tile_shape), 1)
        waves = [work[first : first + size] for first in range(0, len(work), size)]
        if min(self.threads, len(waves)) <= 1:
            return list(map(code, waves))
        from concurrent.futures import ThreadPoolExecutor  # slow to import

        with ThreadPoolExecutor(self.threads, "gpuzarr-bricks") as pool:
            return list(pool.map(code, waves))

    def _encode_wave(self, wave: list[_Brick]) -> list[bytes]:
        plans, arrays = [], []
        for number, values, _ in wave:
            memory = self.new_bytes(pyramids.memory_bytes(values))
            pyramid = pyramids.split(self.kernel, self.header.dense, values, memory)
            parts = bricks.parts_of(values.shape, pyramid, values.itemsize)
            plans.append((number, pyramid, parts))
            arrays += [_array_of(part, memory) for part in parts]
        bodies = {}
        for header, places in _grouped(p.header for *_, parts in plans for p in parts).items():
            streams = self.backend.encode(header, [arrays[place] for place in places])
            for place, stream in zip(places, streams, strict=True):
                bodies[place] = to_host(as_stream(stream))[len(header.encoded) :]
        coded, in_order = [], (bodies[place] for place in range(len(arrays)))
        for number, pyramid, parts in plans:
            own = [next(in_order) for _ in parts]
            head = bricks.pack_head(number, pyramid, parts, [body.size for body in own])
            coded.append(b"".join([head, *own]))
        return coded

    def _decode_wave(self, wave: list[_Brick]) -> None:
        plans, jobs = [], []
        for number, values, stored in wave:
            start = to_host(stored[: bricks.LONGEST_HEAD]).tobytes()
            layout = stored.size, values.shape, values.itemsize
            pyramid, parts = bricks.read_head(number, start, *layout)
            memory = self.new_bytes(pyramids.memory_bytes(values))
            plans.append((pyramid, memory, values))
            jobs += [(p.header, stored[extent], _array_of(p, memory)) for p, extent in parts]
        for header, places in _grouped(job[0] for job in jobs).items():
            _, bodies, outs = zip(*(jobs[place] for place in places), strict=True)
            try:
                self.backend.decode(header, bodies, outs)
            except CorruptStreamError:
                which = f"brick {wave[0].number}" if len(wave) == 1 else "a brick"
                raise CorruptStreamError(f"{which} of the stream is damaged") from None
        for plan in plans:
            pyramids.join(self.kernel, self.header.dense, *plan)


def find_bricks(header: Header, index: Any, picks: Picks) -> int:
    """Fill in where the picked bricks lie in the body, and return how many bytes that has."""
    starts = np.array(bricks.read_index(header, bytes(index)))
    picks[:, START], picks[:, WORDS] = starts[picks[:, NUMBER]], np.diff(starts)[picks[:, NUMBER]]
    return 4 * int(starts[-1])


@lru_cache(maxsize=256)
def _trial_header(header: Header, shape: Shape) -> Header:
    """For a sample of one component."""
    element = header.element
    if element.parts > 1:
        element = element_of(np.dtype(f"f{element.part_size}"))
    return replace(header, element=element, shape=shape, big_endian=False)


def _cut(bits: Array, corner: Shape, shape: Shape) -> Array:
    (z, y, x, component), (slices, rows, columns) = corner, shape
    return bits[z : z + slices, y : y + rows, x : x + columns, component]


def _array_of(part: bricks.Part, memory: Array) -> Array:
    return memory[part.start : part.stop].view(part.header.dtype).reshape(part.header.shape)


def _grouped(headers: Iterable[Header]) -> dict[Header, list[int]]:
    places: dict[Header, list[int]] = {}
    for place, header in enumerate(headers):
        places.setdefault(header, []).append(place)
    return places
