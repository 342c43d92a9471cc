"""Takes the power spectrum of one array: tasks fill the meshes, and one more transforms them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.cosmology.devices import CpuArrays, Done, on_best_device
from gpuzarr.cosmology.meshes import GridMeshes, ParticleMeshes
from gpuzarr.cosmology.spectrum import Spectrum, power_spectrum
from gpuzarr.errors import JobError
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.calls import Task, task_context
from gpuzarr.pipelines.runtime.runner import Runner

# Each task returns meshes, so there are only this many, unless each would take over these bytes.
_TASKS, _TASK_BYTES = 8, 4 << 30
# How far two devices may differ in a wave's amplitude, as a share of the mesh's Euclidean norm. A
# sum of n terms in another order moves by about 1e-16 sqrt(n), so this allows 1e10 to a cell.
_ROUNDING = 1e-11


class Measurement(NamedTuple):
    """The spectrum of one array, and what else its meshes showed."""

    spectrum: Spectrum
    norm: float
    """The total that the meshes were divided by."""
    projection: Array
    """The mean along the last axis, over the mean that `norm` stands for."""
    filled: int
    """How many cells of the finest mesh are not empty."""
    rounding: Array
    """By how much the power of each shell may differ between devices."""


@dataclass
class Measurer:
    """Measures arrays on one set of meshes, and notes which devices did the work."""

    runner: Runner
    meshes: ParticleMeshes | GridMeshes
    keep: tuple[float, ...]
    device: str | None
    used_gpu: bool = False
    obstacles: set[str] = field(default_factory=set)
    """Why tasks that had a GPU used the CPU."""

    def measure(
        self, block_reader: BlockReader, masses: BlockReader | None, norm: float | None
    ) -> Measurement:
        """Take the spectrum of a grid or of positions. By default, `norm` is their total."""
        sums, volume = self._summed(block_reader, masses), math.prod(self.meshes.box.sides)
        total, filled = float(sums[0].sum()), int(np.count_nonzero(sums[-1]))
        norm = norm or total or 1.0
        projection = sums[0].mean(axis=2) * (sums[0].size / norm)
        squares = max(float(np.einsum("ijk,ijk", mesh, mesh)) for mesh in sums)
        self.meshes.subtract_mean(sums, total)

        work = partial(power_spectrum, self.meshes.meshes, sums, norm, volume)
        task = Task(None, on_best_device, (work, self.device), 0, None, not self._has_remote_gpus)
        [(_, done)] = self.runner.run("Transform", [task], 0)
        spectrum: Spectrum = self._result(done)
        noise = _ROUNDING**2 * (squares / norm * volume / norm)
        with np.errstate(over="ignore", invalid="ignore"):
            rounding = 2 * np.sqrt(spectrum.power) * math.sqrt(noise) + noise
        return Measurement(spectrum, norm, projection, filled, rounding)

    @property
    def _has_remote_gpus(self) -> bool:
        """Whether it is worth sending to a cluster what this process could do itself."""
        workers = self.runner.workers
        has_gpus = any(worker.uses_gpu for worker in workers.known.values())
        return self.device != "cpu" and workers.client is not None and has_gpus

    def _result(self, done: Done) -> Any:
        self.used_gpu |= done.on_gpu
        if done.obstacle:
            self.obstacles.add(done.obstacle)
        return done.result

    def _summed(self, block_reader: BlockReader, masses: BlockReader | None) -> list[Array]:
        if isinstance(self.meshes, ParticleMeshes):  # a store may keep each axis in its own shards
            block_reader = replace(
                block_reader,
                blocks=replace(block_reader.blocks, piece=(block_reader.blocks.piece[0], 3)),
            )
        count, size = block_reader.blocks.count, block_reader.block_bytes
        step = max(min(-(-count // _TASKS), _TASK_BYTES // size), 1)
        if self.meshes.meshes[1:] == [] and count * size < _TASK_BYTES:
            step = count  # its one mesh may be as large as all its values
        ranges = (RangeSet.span(start, min(start + step, count)) for start in range(0, count, step))
        is_held = block_reader.is_held or bool(masses and masses.is_held)
        is_local = is_held or (step == count and not self._has_remote_gpus)
        summer = _Summer(self.meshes, masses, self.keep, self.device)
        tasks = (Task(None, summer, (r,), r.count * size, block_reader, is_local) for r in ranges)
        outcomes = self.runner.run("Spectrum", tasks, count * size, minor=True)
        results = (self._result(done) for _, done in outcomes)
        totals = next(results)
        for sums in results:
            for total, part in zip(totals, sums, strict=True):
                total += part
        return self.meshes.finished(totals)


@dataclass(frozen=True)
class _Summer:
    """A task's work: it sums some blocks onto new meshes, and returns those in host memory."""

    meshes: ParticleMeshes | GridMeshes
    masses: BlockReader | None
    keep: tuple[float, ...]
    device: str | None

    def __call__(self, block_reader: BlockReader, blocks: RangeSet) -> Done:
        return on_best_device(partial(self._sum, block_reader, blocks), self.device)

    def _sum(self, block_reader: BlockReader, blocks: RangeSet, arrays: CpuArrays) -> list[Array]:
        sums = self.meshes.empty(arrays)
        for region in map(block_reader.blocks.region, blocks):
            if task_context.get().is_stopped():
                raise JobError("the job was stopped")
            values = to_host(block_reader.read(region))
            if isinstance(self.meshes, ParticleMeshes):
                masses = self.masses and to_host(self.masses.read(region[:1]))
                self.meshes.add(arrays, sums, values, masses)
            else:
                self.meshes.add(arrays, sums, region, values, self.keep)
        return list(map(to_host, sums))
