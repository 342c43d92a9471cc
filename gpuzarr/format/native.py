"""Finds the compiled codec and the CUDA sources, which are installed beside this package."""

from __future__ import annotations

import os
from functools import cache
from importlib import import_module
from typing import Any

from gpuzarr.errors import DeviceError

INTERFACE_VERSION = 106
_REBUILD = "run `pip install .` in gpuzarr's source folder, which needs a C++ compiler"


@cache
def cpu_module() -> Any:
    try:
        module = import_module("_gpuzarr_native.cpu")
    except ImportError as error:
        raise DeviceError(f"gpuzarr's kernels are not built ({error}): {_REBUILD}") from error
    if module.INTERFACE_VERSION != INTERFACE_VERSION:
        raise DeviceError(f"gpuzarr's kernels were built for another version: {_REBUILD}")
    return module


def source_folder() -> str:
    """Holds the folders `common` and `cuda` that the CPU kernels were built with."""
    return os.path.dirname(str(cpu_module().__file__))  # noqa: PTH120 (pathlib is slow to import)
