"""Chooses the back end that does the work: the CPU, or one of the GPUs."""

from __future__ import annotations

from gpuzarr.backends.arrays import Array, is_on_gpu
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.backends.cuda.gpu import current_gpu
from gpuzarr.backends.protocol import Backend
from gpuzarr.errors import UsageError
from gpuzarr.format.settings import check_count
from gpuzarr.messages import must_be

DEVICES = ("cpu", "cuda")


def check_device(device: str | None) -> str | None:
    """Return `device` if it is "cpu", "cuda" or None, and refuse anything else."""
    if device is not None and (not isinstance(device, str) or device not in DEVICES):
        raise UsageError(must_be("device", "'cpu' or 'cuda'", device))
    return device


def choose_gpu(device: str | None, *data: Array) -> int | None:
    """Return the number of the GPU to use, or None for the CPU.

    It is the one where the data is, or else the current one if `device` is "cuda".
    """
    on_gpu = next(filter(is_on_gpu, data), None)
    if check_device(device) == "cpu" or (device is None and on_gpu is None):
        return None
    return current_gpu() if on_gpu is None else int(on_gpu.device.id)


def backend_on(gpu: int | None, threads: int | None) -> Backend:
    """Return the back end for the GPU with that number, or for the CPU if it is None."""
    if gpu is None:
        return CpuBackend(threads)

    from gpuzarr.backends.cuda.self_tested import self_tested_backend

    return self_tested_backend(gpu)


def choose_backend(device: str | None, threads: int | None, *data: Array) -> Backend:
    """Return the back end for `device`, or by default the one where the data is."""
    threads = check_count("threads", threads)
    return backend_on(choose_gpu(device, *data), threads)
