"""The CPU back end."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache

import numpy as np

from gpuzarr.backends.arrays import Array, as_bits, is_on_gpu, to_host
from gpuzarr.backends.native import cpu_module
from gpuzarr.backends.plan import check_verdict, extremes_of_ranks, pack_plan
from gpuzarr.errors import DeviceError
from gpuzarr.format.header import Header

# A thread has to earn its start, so by default each gets a few MiB.
_TILES_A_THREAD = 256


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

    def holds(self, array: Array) -> bool:
        return not is_on_gpu(array)

    def place(self, array: Array) -> Array:
        return to_host(array)

    def fill(self, out: Array, values: Array) -> None:
        out[...] = to_host(values)

    def empty(self, header: Header) -> Array:
        return np.empty(header.shape, header.dtype)

    def encode(self, header: Header, arrays: Sequence[Array]) -> list[bytes]:
        encode = cpu_module().encode
        return [encode(*self._job(header, _native(array)), header.encoded) for array in arrays]

    def decode(self, header: Header, bodies: Sequence[Array], outs: Sequence[Array]) -> None:
        for body, out in zip(bodies, outs, strict=True):
            direct = (
                out.dtype.isnative and out.flags.c_contiguous and not np.may_share_memory(out, body)
            )
            target = out if direct else np.empty(header.shape, header.element.dtype)
            check_verdict(cpu_module().decode(*self._job(header, target), body))
            if not direct:
                out[...] = target

    def extremes(self, header: Header, array: Array) -> tuple[float, float] | None:
        ranks = cpu_module().rank_range(*self._job(header, _native(array)))
        return extremes_of_ranks(header, *ranks)

    def _job(self, header: Header, array: Array) -> tuple[str, bytes, Array, int]:
        wanted = header.tile_count // _TILES_A_THREAD
        threads = self._threads or (min(wanted, usable_cores()) if wanted > 1 else 1)
        return (
            self.instruction_set,
            pack_plan(header),
            as_bits(array).reshape(header.view),
            min(threads, 1024),
        )


def _native(array: Array) -> Array:
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
