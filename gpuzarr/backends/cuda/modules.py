"""Names the CUDA modules, and loads those that a job needs.

A module is one file of codecs/cuda, compiled for one element type: "encoder-F32" is encoder.cu for
float32. The fast mode has three files, so that three cores can share its compilation.
"""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gpuzarr.backends.cpu import usable_cores
from gpuzarr.backends.cuda.compile import cached_cubin
from gpuzarr.backends.cuda.gpu import Gpu
from gpuzarr.format.modes import DENSE, Mode

FAST_SOURCES = {
    "encoder": ("encode_tiles", "measure_index", "gather_tiles"),
    "decoder": ("check_index", "decode_tiles"),
    "values": ("find_range", "add_values", "convert"),
}
"""The kernels in each of the files that both modes need."""
COMPARISON = "compare"
"""A module that serves every element type."""
PYRAMID = "pyramid"
"""The archive mode's module, which serves every type of float."""
_SOURCE_OF = {kernel: source for source, kernels in FAST_SOURCES.items() for kernel in kernels}
# NVRTC takes some hundreds of MiB for each build.
_MOST_BUILDS = 8


def module_of(kernel: str, element: str) -> str:
    """Return the name of the module that has a kernel for an element type such as "F32"."""
    return f"{_SOURCE_OF.get(kernel, 'dense')}-{element}"


def modules_for(element: str, mode: Mode) -> list[str]:
    """Return the modules that an element type needs in a mode, the slowest to compile first."""
    if mode.has_bricks:
        types = element, "I32", "U8", f"I{element[-2:]}"  # and residuals, classes and patches
        return [*dict.fromkeys(name for t in types for name in modules_for(t, DENSE)), PYRAMID]
    return [f"{source}-{element}" for source in (*["dense"] * mode.has_spans, *FAST_SOURCES)]


class Modules:
    """The modules that are loaded on one GPU. Each is compiled when it is first asked for."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._loaded: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._loaded:
            self.load([name])
        return self._loaded[name]

    def load(self, names: Iterable[str]) -> None:
        """Compile those that are not loaded yet side by side, and load them."""
        missing = [name for name in dict.fromkeys(names) if name not in self._loaded]
        with ThreadPoolExecutor(min(usable_cores(), _MOST_BUILDS), "gpuzarr-nvrtc") as pool:
            cubins = list(pool.map(lambda name: cached_cubin(name, self._gpu.arch), missing))
        with self._gpu.current():
            for name, cubin in zip(missing, cubins, strict=True):
                # A module that another thread loaded meanwhile may be running, and so must stay.
                self._loaded.setdefault(name, self._gpu.load(cubin))
