"""Launches the kernels of codecs/cuda/pyramid.cu on one brick."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuzarr.backends.archive import JOIN, PASSES, SURVEY, Record
from gpuzarr.backends.arrays import Array
from gpuzarr.backends.cuda.gpu import Gpu
from gpuzarr.backends.cuda.modules import PYRAMID, Modules
from gpuzarr.format.header import Header

_THREADS = 128
_POINTS_A_BLOCK = 8 * _THREADS


class PyramidKernel:
    """The GPU's form of `archive.Kernel`. It waits only for a record that has changed."""

    def __init__(self, gpu: Gpu, modules: Modules) -> None:
        self._gpu, self._modules = gpu, modules

    def __call__(
        self, header: Header, stage: int, record: Record, values: Array, memory: Array
    ) -> None:
        """Run a stage on a brick's values and working memory, on the current stream."""
        brick, count = self._gpu.upload(record), values.size
        view = np.array([values.data.ptr, *values.strides, 0], np.int64).tobytes()
        on_values = header.plan, view, brick, memory
        if stage == SURVEY:
            self._launch("find_codes", count, *on_values)
            self._launch("measure_roughness", 1, brick, memory)
        else:
            self._launch("start_passes", 1, brick, memory)
            for number in reversed(range(record[PASSES])):
                arguments, points = (brick, memory, np.uint32(number)), count >> number + 1
                if stage != JOIN:
                    self._launch("try_stencils", 1, *arguments)
                self._launch("join_pass" if stage == JOIN else "split_pass", points, *arguments)
            self._launch("write_values" if stage == JOIN else "find_patches", count, *on_values)
        if stage != JOIN:
            record[:] = self._gpu.download(brick)

    def _launch(self, kernel: str, points: int, *arguments: Any) -> None:
        blocks = points // _POINTS_A_BLOCK + 1, 1
        self._gpu.launch(self._modules[PYRAMID], kernel, blocks, _THREADS, *arguments)
