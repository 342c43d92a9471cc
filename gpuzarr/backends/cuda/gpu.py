"""One GPU's memory, streams, events and modules, through CuPy. Work goes on the current stream."""

from __future__ import annotations

from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any

import numpy as np

from gpuzarr.errors import DeviceError, cuda_install_hint
from gpuzarr.format.elements import DType
from gpuzarr.messages import Remedy, Setting

# `cupy.asarray` does not wait, as it first makes a pinned copy. But its pool keeps that memory.
_MOST_STAGED_BYTES = 16 << 20


class NoGpuError(DeviceError):
    """CuPy or a GPU is missing. `repair` says how to get one; the remedy offers the CPU too."""

    def __init__(self, message: str, repair: str) -> None:
        super().__init__(
            message,
            Remedy("{}, or give {}, which makes the same bytes", repair, Setting("device", "cpu")),
        )
        self.repair = repair


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise NoGpuError(f"CUDA needs CuPy and a GPU ({reason})", cuda_install_hint()) from error
    if cupy.__version__.startswith("13."):
        _load_nvrtc()
    return cupy


@cache
def _load_nvrtc() -> None:
    """Load NVRTC, as CuPy 13 finds pip's copy only if that is loaded already."""
    with suppress(ImportError, RuntimeError):  # compiling ours will say what is missing
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()


def gpu_count() -> int:
    """Return the number of GPUs. Raises DeviceError if there is none."""
    cupy = import_cupy()
    try:
        count, reason = int(cupy.cuda.runtime.getDeviceCount()), "none is visible"
    except RuntimeError as error:
        count, reason = 0, str(error)
    if count == 0:
        raise NoGpuError(f"no CUDA GPU was found ({reason})", "check the NVIDIA driver")
    return count


def current_gpu() -> int:
    gpu_count()
    return int(import_cupy().cuda.runtime.getDevice())


def as_movable(array: Any) -> Any:
    """View an array in a type that CuPy can allocate and copy. CuPy 13 lacks bfloat16."""
    return array.view("u2") if array.itemsize == 2 else array


class Gpu:
    """One device. Call the other methods inside `with gpu.current():`."""

    def __init__(self, index: int) -> None:
        self._cupy = import_cupy()
        self.index = index
        properties = self._cupy.cuda.runtime.getDeviceProperties(index)
        self.name = str(properties["name"].decode())
        self.arch = f"sm_{properties['major']}{properties['minor']}"
        self._own_streams: set[int] = set()

    def current(self) -> AbstractContextManager[object]:
        device: AbstractContextManager[object] = self._cupy.cuda.Device(self.index)
        return device

    def empty(self, shape: int | tuple[int, ...], dtype: DType | str) -> Any:
        """Allocate an array from CuPy's memory pool."""
        if np.dtype(dtype).itemsize == 2:  # see `as_movable`
            return self._cupy.empty(shape, "u2").view(dtype)
        return self._cupy.empty(shape, dtype)

    def upload(self, array: Any) -> Any:
        """Copy a host array, which is in native byte order, to the GPU."""
        if array.ndim == 0:  # CuPy would use `fill`, which turns -0.0 into 0.0
            return self.upload(array.reshape(1)).reshape(())
        if array.nbytes <= _MOST_STAGED_BYTES:
            return self._cupy.asarray(as_movable(array), order="C").view(array.dtype)
        placed = self.empty(array.shape, array.dtype)
        placed.set(array)
        self._cupy.cuda.get_current_stream().synchronize()  # it may be pinned, and still be read
        return placed

    def pinned(self, nbytes: int) -> Any:
        """Allocate bytes of host memory that the GPU can copy to and from at full speed."""
        return np.ndarray(nbytes, np.uint8, self._cupy.cuda.alloc_pinned_memory(nbytes))

    def new_stream(self) -> Any:
        """Return a new CUDA stream, which does not wait for others. Use it in a `with` block."""
        stream = self._cupy.cuda.Stream(non_blocking=True)
        self._own_streams.add(stream.ptr)
        return stream

    def mark(self, is_timed: bool = False) -> Any:
        """Record an event on the current stream. A thread that waits for it sleeps."""
        event = self._cupy.cuda.Event(block=True, disable_timing=not is_timed)
        event.record()
        return event

    def seconds_between(self, start: Any, end: Any) -> float:
        """Return the time between two timed events that have both been reached."""
        return float(self._cupy.cuda.get_elapsed_time(start, end)) / 1e3

    def download(self, array: Any) -> Any:
        """Copy a small result to the host, once the current stream has made it.

        CUDA spins while it waits, which is quickest. On a stream from `new_stream` the thread
        sleeps instead, because other threads then have use for its core.
        """
        if self._cupy.cuda.get_current_stream().ptr in self._own_streams:
            self.mark().synchronize()
        return array.get()

    def release_memory(self) -> None:
        """Free the idle memory in CuPy's pool, which otherwise serves only its own stream."""
        self._cupy.get_default_memory_pool().free_all_blocks()

    def release_pinned(self) -> None:
        """Free the idle pinned memory in CuPy's pool, which the system cannot page out."""
        self._cupy.get_default_pinned_memory_pool().free_all_blocks()

    def load(self, cubin: bytes) -> Any:
        module = self._cupy.cuda.Module()
        module.load(cubin)
        return module

    def launch(
        self, module: Any, kernel: str, blocks: tuple[int, int], threads: int, *args: Any
    ) -> None:
        """Queue a kernel of a module on the current stream.

        Each argument is a device array, a NumPy scalar, or the bytes of a struct.
        """
        if 0 not in blocks:  # CuPy would round an empty grid up to one block
            values = [np.frombuffer(a, f"V{len(a)}") if isinstance(a, bytes) else a for a in args]
            module.get_function(kernel)(blocks, (threads,), tuple(values))
