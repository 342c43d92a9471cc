"""The CPU back end."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array, as_bits, is_on_gpu, to_host
from gpuzarr.backends.plan import check_verdict, extremes_of_ranks
from gpuzarr.errors import DeviceError
from gpuzarr.format.cover import Picks
from gpuzarr.format.header import Header
from gpuzarr.format.native import cpu_module
from gpuzarr.format.tiling import Shape

_MOST_THREADS = 2**31 - 1  # that the compiled module can be asked for


@cache
def instruction_sets() -> tuple[str, ...]:
    """Return the instruction sets that this build has and this processor runs, best first."""
    return tuple(cpu_module().instruction_sets())


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class CpuBackend:
    def __init__(self, threads: int | None = None, instruction_set: str | None = None) -> None:
        self._threads = min(threads or 0, _MOST_THREADS)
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
        """Return the kernel that encodes one array, in C order and native byte order."""
        if header.coding.has_bricks:
            encode, record = cpu_module().encode_stream, header.record
            return lambda array: bytes(encode(record, self.brick_device(array), is_lean))
        return partial(cpu_module().encode, *self._job(header), is_lean, header.both_encodings)

    def decoder(self, header: Header) -> Callable[[bytes, Array], int]:
        """Return the kernel that decodes a whole stream into an array, and gives its verdict."""
        return partial(cpu_module().decode, *self._job(header), len(header.encoded))

    def decode(self, header: Header, bodies: Sequence[Array], outs: Sequence[Array]) -> None:
        for body, out in zip(bodies, outs, strict=True):
            target = _readable(header, out)
            direct = target is out or np.may_share_memory(target, out)
            if not direct:
                target = np.empty(header.shape, header.element.dtype)
            if header.coding.has_bricks:
                device = self.brick_device(target, body)
                cpu_module().decode_archives(header.record, device, [body.size])
            else:
                check_verdict(cpu_module().decode(*self._job(header), 0, body, target))
            if not direct:
                out[...] = target

    def find_tiles(self, header: Header, index: Any, picks: Picks) -> int:
        """Fill in where the picks lie in the body, and return how many bytes that has."""
        if header.coding.has_bricks:
            return int(cpu_module().find_bricks(header.record, index, picks))
        return int(cpu_module().find_tiles(*self._job(header), 0, index, picks))

    def decode_tiles(self, header: Header, stored: Array, picks: Picks, shape: Shape) -> Array:
        cover = np.empty(shape, header.element.dtype)
        if header.coding.has_bricks:
            device = self.brick_device(cover, stored)
            cpu_module().decode_bricks(header.record, device, picks, stored.size, shape)
        else:
            check_verdict(cpu_module().decode_tiles(*self._job(header), 0, stored, picks, cover))
        return cover

    def add(self, header: Header, total: Array, other: Array) -> Sequence[float]:
        return memoryview(cpu_module().add(*self._job(header), 0, total, other)).cast("d")

    def convert(self, header: Header, values: Array, codes: Array, limit_bits: int) -> bool:
        return bool(cpu_module().convert(*self._job(header), limit_bits, values, codes))

    def extremes(self, header: Header, array: Array) -> tuple[float, float] | None:
        header = header.dense if header.coding.has_bricks else header
        ranks = cpu_module().rank_range(*self._job(header), 0, _readable(header, array))
        return extremes_of_ranks(header, *ranks)

    def archive_coder(self, header: Header) -> _BrickEncoder:
        return _BrickEncoder(self, header)

    def brick_device(self, array: Array, body: Array = None) -> tuple[str, int, Array, Array]:
        """Return this back end and an array, as the compiled archive mode takes them."""
        return self.instruction_set, self._threads, array, body

    def _job(self, header: Header) -> tuple[str, bytes, int]:
        return self.instruction_set, header.plan, self._threads


@dataclass(frozen=True)
class _BrickEncoder:
    backend: CpuBackend
    header: Header

    def encode(self, arrays: Sequence[Array], dense_sizes: Sequence[int]) -> list[bytes | None]:
        """See `BrickEncoder.encode`."""
        devices = (self.backend.brick_device(_readable(self.header, array)) for array in arrays)
        return [
            cpu_module().encode_archives(self.header.record, device, [size])[0]
            for device, size in zip(devices, dense_sizes, strict=True)
        ]


def default_threads(tiles: int) -> int:
    """How many threads that many tiles are worth, up to the usable cores."""
    return int(cpu_module().default_threads(tiles))


def _readable(header: Header, array: Array) -> Array:
    """Return an array in a form that the kernels can read, and copy it only if need be.

    That is in native byte order, and either in C order or with the view's four axes.
    """
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return array if array.flags.c_contiguous else as_bits(array).reshape(header.view)
