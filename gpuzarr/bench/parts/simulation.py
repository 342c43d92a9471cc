"""Simulates a GPU worker: its host side runs for real, against a stand-in device."""

from __future__ import annotations

import json
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpuzarr
from gpuzarr import text
from gpuzarr.backends.cpu import usable_cores
from gpuzarr.bench.mock_file import MockFile, in_threads
from gpuzarr.bench.request import Request
from gpuzarr.bench.scratch import clearing, scratch_folder
from gpuzarr.bench.stand_in import Speeds, StandInGpu
from gpuzarr.bench.throughput import Throughput, ThroughputTable
from gpuzarr.bench.timing import median_seconds
from gpuzarr.errors import JobError
from gpuzarr.pipelines.planning.planner import make_plan
from gpuzarr.pipelines.planning.rules import gather_rules
from gpuzarr.pipelines.runtime.overlap import gpu_threads
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.workers import Workers
from gpuzarr.pipelines.writing.compress import kernel_headers, run_job
from gpuzarr.pipelines.writing.job import Job
from gpuzarr.pipelines.writing.target import Target
from gpuzarr.profiling.profile import IDLE
from gpuzarr.profiling.profiler import Profiler
from gpuzarr.sources.core.protocol import aligned_bytes
from gpuzarr.sources.opening import open_source
from gpuzarr.storage.locations import folder_at
from gpuzarr.storage.protocol import Folder

_DEFAULT_BYTES = 4 << 30
# PCIe 5 x16, and the aim for the fast kernels on an H100.
_LIKE_AN_H100 = Speeds(bus=50e9, kernels=700e9, latency=10e-6)
_SLOW_LATENCY = 1e-3


def measure(request: Request) -> Iterator[ThroughputTable]:
    """Time a device that outruns the host, and then one that the host outruns."""
    nbytes = request.nbytes or _DEFAULT_BYTES
    with scratch_folder(request.scratch, 2 * nbytes) as folder:
        simulation = _Simulation(MockFile.written(folder / "mock.npy", nbytes), request)
        fast = simulation.table("like an H100", _LIKE_AN_H100)
        yield fast
        host = min(row.nbytes / row.seconds for row in fast.rows[:-2])
        yield simulation.table("slower than the host", Speeds(host / 2, host / 2, _SLOW_LATENCY))


@dataclass(frozen=True)
class _Simulation:
    mock: MockFile
    request: Request

    def table(self, kind: str, speeds: Speeds) -> ThroughputTable:
        mock, folder = self.mock, self.mock.path.parent
        store, loose, trace = folder / "mock.zarr", folder / "loose", folder / "trace.json"
        streams = [gpuzarr.compress(chunk, abs_error=mock.bound) for chunk in mock.chunks_of_block]
        gpu, jobs = StandInGpu(speeds, streams), list[Profiler]()
        buffers = [aligned_bytes(mock.block.nbytes) for _ in range(usable_cores())]
        read = partial(mock.read_all, buffers)
        write = partial(_write_alone, folder_at(loose, "target"), streams, mock.blocks)

        def run() -> None:
            jobs.append(self._compress(gpu, store))

        stopwatch = clearing({write: loose, run: store})
        reading, writing, job = median_seconds([read, write, run], self.request.rounds, stopwatch)
        pipeline = statistics.median(profiler.profile().seconds for profiler in jobs[1:])
        jobs[-1].save(trace := Path(self.request.trace or trace))
        if not gpuzarr.verify_store(store, mock.path, device="cpu").ok:
            raise JobError("the simulation wrote a store that does not hold its source")

        def on_device(nbytes: int, speed: float) -> float:
            return mock.blocks * (speeds.latency + nbytes / speed)

        seconds = {
            "reading alone": reading,
            "uploads alone, as set": on_device(mock.block.nbytes, speeds.bus),
            "kernels alone, as set": on_device(mock.block.nbytes, speeds.kernels)
            + on_device(0, speeds.kernels),
            "downloads alone, as set": on_device(gpu.streams.size, speeds.bus),
            "writing alone": writing,
        }
        slowest = max(seconds.values())
        seconds |= {"pipeline": pipeline, "with the job's start and end": job}
        rows = tuple(
            Throughput(what, mock.nbytes, own, slowest / own) for what, own in seconds.items()
        )
        notes = (
            f"no GPU took part: the stand-in has a bus of {speeds.bus / 1e9:.3g} GB/s, kernels of "
            f"{speeds.kernels / 1e9:.3g} GB/s and a latency of {speeds.latency * 1e6:.0f} us",
            f"the source is a synthetic file of {text.size_text(mock.nbytes)} in {folder.parent}",
            f"in the trace, two or more stages are at work for {overlap_in(trace):.0%} of the time",
        )
        return ThroughputTable(
            f"SIMULATION of a device {kind}, as shares of the slowest stage", rows, notes
        )

    def _compress(self, gpu: Any, store: Path) -> Profiler:
        """Run the job that `compress_store` would, and return its profiler."""
        source, profiler = open_source(self.mock.path), Profiler()
        plan = make_plan(source, gather_rules(self.mock.settings, None, None), 3)
        workers = Workers([source], device="cuda", headers=kernel_headers(plan))
        workers.use_gpu(lambda: gpu)
        with Runner(workers, profiler=profiler) as runner:
            job = Job(plan, Target(folder_at(store, "target")), runner, overwrite=False)
            run_job(job, str(store), "Compressing")
        return profiler


def _write_alone(folder: Folder, streams: list[bytes], count: int) -> None:
    """Write as many shards as the job does, on as many threads."""
    folder.create("permit/own", b"")
    threads = gpu_threads(usable_cores())
    in_threads(
        lambda _, shard: folder.write(f"c/{shard}/0/0", streams, "permit/own"), count, threads
    )


def overlap_in(trace: Path) -> float:
    """Return the share of a trace's time in which two or more different stages are under way."""
    events = json.loads(trace.read_text())["traceEvents"]
    threads = {e["tid"] for e in events if e["ph"] == "M" and e["args"]["name"] == "lane"}
    spans = [e for e in events if e["ph"] == "X" and e["tid"] in threads and e["name"] != IDLE]
    edges = np.unique([[span["ts"], span["ts"] + span["dur"]] for span in spans])
    busy = {span["name"]: np.zeros(len(edges) - 1, bool) for span in spans}
    for span in spans:
        start, end = np.searchsorted(edges, [span["ts"], span["ts"] + span["dur"]])
        busy[span["name"]][start:end] = True
    lengths = np.diff(edges)
    return float(lengths[np.sum(list(busy.values()), axis=0) > 1].sum() / lengths.sum())
