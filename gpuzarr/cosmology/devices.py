"""Holds the array operations in which a power spectrum differs between NumPy and CuPy.

`on_best_device` chooses between the two for one task.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.backends.cuda.gpu import Gpu, import_cupy
from gpuzarr.errors import DeviceError, cuda_install_hint
from gpuzarr.messages import Remedy, Setting
from gpuzarr.pipelines.runtime.overlap import gpu_for

# Each task has meshes of its own, so this bounds the memory that a process takes on its GPU.
_gpu_turns = threading.Semaphore(8)


class CpuArrays:
    """The array operations of a power spectrum, in host memory."""

    is_gpu = False
    slab_values = 1 << 14
    """How many particles, cells or waves to work on at once. Their temporaries fit the cache."""
    xp: Any = np

    def place(self, values: Array) -> Array:
        """Bring a host array to this device."""
        return values

    def doubles(self, values: Array) -> Array:
        """Return a new float64 array in C order, from real numbers on this device."""
        return values.astype(float, order="C")

    def transform(self, values: Array) -> Array:
        """Return the real Fourier transform of a mesh in host memory, along all three axes."""
        waves = np.fft.rfft(values, axis=2)
        for axis in (1, 0):
            np.fft.fft(waves, axis=axis, out=waves)
        return waves


class GpuArrays(CpuArrays):
    """The array operations of a power spectrum, on one GPU, which must be the current one."""

    is_gpu = True
    slab_values = 1 << 19  # enough to outweigh the cost of a launch

    def __init__(self, gpu: Gpu) -> None:
        self.xp, self.gpu = import_cupy(), gpu

    def place(self, values: Array) -> Array:
        return self.gpu.upload(values.astype(values.dtype.newbyteorder("="), copy=False))

    def doubles(self, values: Array) -> Array:
        if values.dtype.name == "bfloat16":
            values = (values.view("u2").astype("u4") << 16).view("f4")
        wide = values.astype(float, order="C")
        if values.dtype == np.float32:  # whose denormals CuPy has just turned into zeros
            bits = values.view("i4")
            tiny = (bits & 0x7FFFFF).astype(float) * 2.0**-149
            is_tiny = (bits & 0x7F800000) == 0
            self.xp.copyto(wide, self.xp.where(bits < 0, -tiny, tiny), where=is_tiny)
        return wide

    def transform(self, values: Array) -> Array:
        if self.xp.__version__.startswith("13."):
            _load_cufft()
        try:
            return self.xp.fft.rfftn(self.place(values))
        except ImportError as error:
            raise _GpuUnableError(f"it lacks cuFFT ({error}): {cuda_install_hint()}") from error
        except RuntimeError as error:
            if str(error) == "CUFFT_ALLOC_FAILED":
                raise _GpuUnableError("cuFFT ran out of memory") from error
            raise
        finally:
            with contextlib.suppress(ImportError):
                self.xp.fft.config.get_plan_cache().clear()  # a plan holds on to its work area


def _load_cufft() -> None:
    """Load cuFFT, as CuPy 13 finds pip's copy only if that is loaded already."""
    with contextlib.suppress(ImportError, RuntimeError):  # CuPy will say what is missing
        from cuda.pathfinder import load_nvidia_dynamic_lib

        load_nvidia_dynamic_lib("cufft")


class _GpuUnableError(Exception):
    """Says why the GPU cannot do a piece of work that the CPU can."""


class Done(NamedTuple):
    """What a piece of work returned, and where it ran."""

    result: Any
    on_gpu: bool = False
    obstacle: str | None = None
    """Why a task that has a GPU used the CPU."""


def on_best_device(work: Callable[[CpuArrays], Any], device: str | None) -> Done:
    """Do the work on the running task's GPU, if it has one and `device` is not "cpu".

    Work that the GPU has no room for starts again on the CPU, unless `device` is "cuda".
    """
    if device == "cpu" or (backend := gpu_for(None)) is None:
        return Done(work(CpuArrays()))
    arrays = GpuArrays(backend.gpu)
    with _gpu_turns, backend.current():
        try:
            return Done(work(arrays), on_gpu=True)
        except arrays.xp.cuda.memory.OutOfMemoryError:
            obstacle = "the mesh does not fit in its free memory"
        except _GpuUnableError as error:
            obstacle = str(error)
        backend.gpu.release_memory()
    if device == "cuda":
        raise DeviceError(
            f"the GPU cannot take the power spectrum, as {obstacle}",
            Remedy("give {}, which has the same verdict", Setting("device", "cpu")),
        )
    return Done(work(CpuArrays()), obstacle=obstacle)
