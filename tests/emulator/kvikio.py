"""Stands in for the parts of KvikIO 26.10 that gpuzarr uses, on the emulated GPU.

As in KvikIO, a read is done by the time its future is waited for and no sooner, it is not ordered
after work on any stream, its future must not outlive the file, and failures are RuntimeError.
"""

import enum
import os
from types import SimpleNamespace

import numpy as np

from tests.emulator import cupy


class CompatMode(enum.IntEnum):
    OFF, ON, AUTO = range(3)


def new_module(compat_mode=CompatMode.ON, has_gds=False):
    """It lists the (file offset, address, size) of each read in `reads`."""
    is_compatible = compat_mode == CompatMode.ON or (compat_mode == CompatMode.AUTO and not has_gds)
    defaults = SimpleNamespace(
        get={"compat_mode": compat_mode}.__getitem__, is_compat_mode_preferred=lambda: is_compatible
    )
    module = SimpleNamespace(CompatMode=CompatMode, defaults=defaults, reads=[])
    module.CuFile = lambda file, flags="r": _CuFile(file, flags, module.reads)
    return module


class _CuFile:
    def __init__(self, file, flags, reads):
        assert flags == "r"
        try:
            self._descriptor = os.open(file, os.O_RDONLY)
        except OSError as error:
            raise RuntimeError(f"Unable to open file: {error.strerror}") from None
        self._reads, self._pending = reads, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._descriptor)
        assert not self._pending, "a read outlives its file"

    def pread(self, buf, size=None, file_offset=0, task_size=None):
        assert buf.device.id not in cupy.machine.busy, "queued work may still use this memory"
        memory = buf.__cuda_array_interface__["emulated"]._values
        if not memory.flags.c_contiguous:
            raise ValueError("Array must be contiguous")
        if size > memory.nbytes:
            raise ValueError("Size is greater than the size of the buffer")
        self._reads.append((file_offset, buf.data.ptr, size))
        self._pending += 1

        def get():
            self._pending -= 1
            content = os.pread(self._descriptor, size, file_offset)
            if len(content) < size:
                raise RuntimeError("POSIX error on pread: EOF")
            memory[:size] = np.frombuffer(content, "u1")
            return size

        return SimpleNamespace(get=get)
