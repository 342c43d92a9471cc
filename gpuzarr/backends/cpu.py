"""The CPU back end."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np

from gpuzarr.backends.archive import ArchiveCoder, find_bricks
from gpuzarr.backends.arrays import Array, as_bits, is_on_gpu, to_host
from gpuzarr.backends.native import cpu_module
from gpuzarr.backends.plan import (
    INDEX_CHECKSUM,
    INTACT,
    check_verdict,
    extremes_of_ranks,
    pack_plan,
)
from gpuzarr.backends.pyramids import Record
from gpuzarr.errors import DeviceError
from gpuzarr.format.cover import Picks
from gpuzarr.format.header import Header
from gpuzarr.format.tiling import Shape

# A thread has to earn its start, so by default each gets a few MiB.
_TILES_A_THREAD = 256
_MOST_THREADS = 1024


@cache
def instruction_sets() -> tuple[str, ...]:
    """Those that this build has and this processor runs, best first."""
    return tuple(cpu_module().instruction_sets())


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class CpuBackend:
    def __init__(self, threads: int | None = None, instruction_set: str | None = None) -> None:
        self._threads = threads
        self.instruction_set = (
            instruction_set or os.environ.get("GPUZARR_CPU") or instruction_sets()[0]
        )
        if self.instruction_set not in instruction_sets():
            raise DeviceError(
                f"GPUZARR_CPU is {self.instruction_set!r}, which this machine lacks: "
                f"unset it, or choose from {', '.join(instruction_sets())}"
            )

    @property
    def name(self) -> str:
        return f"cpu ({self.instruction_set})"

    def current(self) -> AbstractContextManager[object]:
        return nullcontext()

    def holds(self, array: Array) -> bool:
        return not is_on_gpu(array)

    def place(self, array: Array) -> Array:
        return to_host(array)

    def fill(self, out: Array, values: Array) -> None:
        out[...] = to_host(values)

    def empty(self, header: Header, shape: Shape | None = None) -> Array:
        return np.empty(header.shape if shape is None else shape, header.dtype)

    def encode(self, header: Header, arrays: Sequence[Array]) -> list[bytes]:
        encode = self.encoder(header)
        return [encode(_readable(header, array)) for array in arrays]

    def encode_exact_size(self, header: Header, array: Array) -> bytes:
        return self.encoder(header, is_lean=True)(_readable(header, array))

    def encoder(self, header: Header, is_lean: bool = False) -> Callable[[Array], bytes]:
        """The kernel itself, for arrays in C order and native byte order."""
        if header.coding.has_bricks:
            return partial(self._encode_archive, header, is_lean)
        return partial(cpu_module().encode, *self._job(header), is_lean, header.both_encodings)

    def decoder(self, header: Header) -> Callable[[bytes, Array], int]:
        """The same for whole streams. It returns the verdict."""
        return partial(cpu_module().decode, *self._job(header), len(header.encoded))

    def decode(self, header: Header, bodies: Sequence[Array], outs: Sequence[Array]) -> None:
        for body, out in zip(bodies, outs, strict=True):
            target = _readable(header, out)
            direct = target is out or np.may_share_memory(target, out)
            if not direct:
                target = np.empty(header.shape, header.element.dtype)
            if header.coding.has_bricks:
                self.archive_coder(header).decode([body], [target])
            else:
                check_verdict(cpu_module().decode(*self._job(header), 0, body, target))
            if not direct:
                out[...] = target

    def find_tiles(self, header: Header, index: Any, picks: Picks) -> int:
        """Fill in where the picks lie in the body, and return how many bytes that has."""
        if header.coding.has_bricks:
            return find_bricks(header, index, picks)
        words: int = cpu_module().find_tiles(*self._job(header, 0), 0, index, picks)
        check_verdict(INTACT if words else INDEX_CHECKSUM)
        return 4 * words

    def decode_tiles(self, header: Header, stored: Array, picks: Picks, shape: Shape) -> Array:
        if header.coding.has_bricks:
            return self.archive_coder(header).decode_tiles(stored, picks, shape)
        cover, job = np.empty(shape, header.element.dtype), self._job(header, len(picks))
        check_verdict(cpu_module().decode_tiles(*job, 0, stored, picks, cover))
        return cover

    def add(self, header: Header, total: Array, other: Array) -> Sequence[float]:
        return memoryview(cpu_module().add(*self._job(header, 0), 0, total, other)).cast("d")

    def convert(self, header: Header, values: Array, codes: Array, limit_bits: int) -> bool:
        return bool(cpu_module().convert(*self._job(header, 0), limit_bits, values, codes))

    def extremes(self, header: Header, array: Array) -> tuple[float, float] | None:
        header = header.dense if header.coding.has_bricks else header
        ranks = cpu_module().rank_range(*self._job(header), 0, _readable(header, array))
        return extremes_of_ranks(header, *ranks)

    def _encode_archive(self, header: Header, is_lean: bool, array: Array) -> bytes:
        """The shorter of the archive stream and the dense one. Lean, it never holds both."""
        encode_dense = self.encoder(header.dense, is_lean)
        dense = encode_dense(array)
        size, dense = len(dense), b"" if is_lean else dense
        [stream] = self.archive_coder(header, is_lean).encode([array], [size])
        return stream or dense or encode_dense(array)

    def archive_coder(self, header: Header, is_lean: bool = False) -> ArchiveCoder:
        """Threads take a brick each, or else the tiles of the only one."""
        threads = 1 if is_lean or header.tile_count == 1 else self._job(header.dense)[2]
        backend = self if threads == 1 else CpuBackend(1, self.instruction_set)
        new_bytes = partial(np.empty, dtype=np.uint8)
        return ArchiveCoder(backend, self._work_on_brick, new_bytes, header, threads=threads)

    def _work_on_brick(
        self, header: Header, stage: int, record: Record, values: Array, memory: Array
    ) -> None:
        cpu_module().pyramid(*self._job(header, 0), stage, record, values, memory)

    def _job(self, header: Header, tiles: int | None = None) -> tuple[str, bytes, int]:
        threads = self._threads or default_threads(header.tile_count if tiles is None else tiles)
        return self.instruction_set, pack_plan(header), min(threads, _MOST_THREADS)


def default_threads(tiles: int) -> int:
    wanted = tiles // _TILES_A_THREAD
    return min(wanted, usable_cores()) if wanted > 1 else 1


def _readable(header: Header, array: Array) -> Array:
    """In native byte order, and in C order or with the view's four axes. A copy only if need be."""
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return array if array.flags.c_contiguous else as_bits(array).reshape(header.view)
