"""The CPU back end."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array, as_bits, is_on_gpu, to_host
from gpuzarr.backends.native import cpu_module
from gpuzarr.backends.plan import (
    INDEX_CHECKSUM,
    INTACT,
    check_verdict,
    extremes_of_ranks,
    pack_plan,
)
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
            check_verdict(cpu_module().decode(*self._job(header), 0, body, target))
            if not direct:
                out[...] = target

    def find_tiles(self, header: Header, index: Any, picks: Picks) -> int:
        """Fill in where the picks lie in the body, and return how many bytes that has."""
        words: int = cpu_module().find_tiles(*self._job(header, 0), 0, index, picks)
        check_verdict(INTACT if words else INDEX_CHECKSUM)
        return 4 * words

    def decode_tiles(self, header: Header, stored: Array, picks: Picks, shape: Shape) -> Array:
        cover, job = np.empty(shape, header.element.dtype), self._job(header, len(picks))
        check_verdict(cpu_module().decode_tiles(*job, 0, stored, picks, cover))
        return cover

    def add(self, header: Header, total: Array, other: Array) -> Sequence[float]:
        return memoryview(cpu_module().add(*self._job(header, 0), 0, total, other)).cast("d")

    def convert(self, header: Header, values: Array, codes: Array, limit_bits: int) -> bool:
        return bool(cpu_module().convert(*self._job(header, 0), limit_bits, values, codes))

    def extremes(self, header: Header, array: Array) -> tuple[float, float] | None:
        ranks = cpu_module().rank_range(*self._job(header), 0, _readable(header, array))
        return extremes_of_ranks(header, *ranks)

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
