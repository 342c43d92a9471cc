"""Hands out a GPU back end that tests itself on each type and mode before it touches real data."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress

from gpuzarr.backends.archive import ArchiveCoder
from gpuzarr.backends.arrays import Array
from gpuzarr.backends.cuda.compare import Comparer
from gpuzarr.backends.cuda.gpu import Gpu, current_gpu
from gpuzarr.backends.cuda.launch import CudaBackend
from gpuzarr.backends.cuda.modules import COMPARISON, modules_for
from gpuzarr.backends.selftest import find_fault
from gpuzarr.errors import DeviceError
from gpuzarr.format.cover import Picks
from gpuzarr.format.header import Header
from gpuzarr.format.tiling import Shape
from gpuzarr.messages import Remedy, Setting

_lock = threading.Lock()
_backends: dict[int, SelfTestedBackend] = {}


class SelfTestedBackend:
    """A GPU that fails for one type is refused for all, for the life of the process."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._backend = CudaBackend(gpu)
        self.comparer = Comparer(gpu, self._backend.modules)
        """Test it through `require` before use."""
        self._label = f"GPU {gpu.index} ({gpu.name})"
        self._passed: set[tuple[str, str]] = set()
        self._fault: str | None = None
        self._lock = threading.Lock()

    @property
    def name(self) -> str:
        return self._backend.name

    def current(self) -> AbstractContextManager[object]:
        return self.gpu.current()

    def holds(self, array: Array) -> bool:
        return self._backend.holds(array)

    def place(self, array: Array) -> Array:
        return self._backend.place(array)

    def fill(self, out: Array, values: Array) -> None:
        self._backend.fill(out, values)

    def empty(self, header: Header, shape: Shape | None = None) -> Array:
        return self._backend.empty(header, shape)

    def encode(self, header: Header, arrays: Sequence[Array]) -> list[Array]:
        return self.tested_for(header).encode(header, arrays)

    def encode_exact_size(self, header: Header, array: Array) -> Array:
        return self.tested_for(header).encode_exact_size(header, array)

    def decode(self, header: Header, bodies: Sequence[Array], outs: Sequence[Array]) -> None:
        self.tested_for(header).decode(header, bodies, outs)

    def decode_tiles(self, header: Header, stored: Array, picks: Picks, shape: Shape) -> Array:
        return self.tested_for(header).decode_tiles(header, stored, picks, shape)

    def archive_coder(self, header: Header) -> ArchiveCoder:
        """See `Backend.archive_coder`."""
        return self.tested_for(header).archive_coder(header)

    def add(self, header: Header, total: Array, other: Array) -> Sequence[float]:
        return self.tested_for(header).add(header, total, other)

    def convert(self, header: Header, values: Array, codes: Array, limit_bits: int) -> bool:
        return self.tested_for(header).convert(header, values, codes, limit_bits)

    def extremes(self, header: Header, array: Array) -> tuple[float, float] | None:
        return self.tested_for(header).extremes(header, array)

    def prepare(self, headers: Iterable[Header], *, compare: bool = False) -> threading.Thread:
        """Start to compile and test the kernels for these headers, and return at once.

        A call that needs them waits until they are ready. It also raises any error, so there is no
        need to join the thread that is returned. With `compare`, the comparer is compiled too.
        """
        needed = list({(header.kernel, header.mode): header for header in headers}.values())
        names = [name for header in needed for name in modules_for(header.kernel, header.coding)]

        def work() -> None:
            with suppress(Exception):  # CuPy's have no other base in common
                self._backend.modules.load([*names, *[COMPARISON] * compare])
                for header in needed:
                    self.tested_for(header)

        thread = threading.Thread(target=work, name="gpuzarr-prepare")
        thread.start()
        return thread

    def tested_for(self, header: Header) -> CudaBackend:
        """Return the back end once it has passed its self-test for the header's type and mode."""

        def test() -> str | None:
            self._backend.modules.load(modules_for(header.kernel, header.coding))
            grid = header.kernel.removesuffix(header.element.kernel)
            return find_fault(self._backend, header.element, header.mode, grid)

        if header.coding.has_bricks:
            self.tested_for(header.dense)
        self.require((header.kernel, header.mode), test)
        return self._backend

    def require(self, name: tuple[str, str], test: Callable[[], str | None]) -> None:
        """Raise DeviceError unless the GPU passes a self-test, which runs once for each name.

        `test` returns what the GPU gets wrong, or None.
        """
        if name not in self._passed:  # what has passed does not wait for another test
            with self._lock:
                if self._fault is None and name not in self._passed:
                    self._fault = test()
                    self._passed.add(name)
        if self._fault is not None:
            raise DeviceError(
                f"{self._label} failed its self-test and will not be used: {self._fault}",
                Remedy(
                    "give {}, and report this with the output of `gpuzarr doctor`",
                    Setting("device", "cpu"),
                ),
            )


def self_tested_backend(index: int | None = None) -> SelfTestedBackend:
    """Return the back end for the GPU with that number, or for CuPy's current one."""
    if index is None:
        index = current_gpu()
    with _lock:
        if index not in _backends:
            _backends[index] = SelfTestedBackend(Gpu(index))
        return _backends[index]
