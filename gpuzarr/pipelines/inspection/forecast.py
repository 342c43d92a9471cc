"""Predicts the size and the time of one job, from samples of its source."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuzarr import text
from gpuzarr.backends.cpu import usable_cores
from gpuzarr.format.settings import check_count
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.pipelines.inspection import sampling
from gpuzarr.pipelines.inspection.fitting import Fitted
from gpuzarr.pipelines.inspection.sampling import Sample
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.pipelines.planning.size_goal import Fit
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.calls import Task
from gpuzarr.pipelines.runtime.overlap import gpu_for, run_overlapped
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.workers import Workers
from gpuzarr.pipelines.runtime.workspace import Workspace
from gpuzarr.pipelines.writing import tasks
from gpuzarr.pipelines.writing.block_encoder import BlockEncoder
from gpuzarr.pipelines.writing.compress import kernel_headers
from gpuzarr.pipelines.writing.report import ArrayReport, planned_array

_TIMED_BYTES, _MOST_TIMED_BLOCKS = 512 << 20, 64


@dataclass(frozen=True)
class Forecast(text.Tabular):
    """The result of `estimate_store` for one job: its predicted size and time.

    `str(forecast)` is a summary.
    """

    source: str
    """The source's path or URL, or a description of it."""
    arrays: tuple[ArrayReport, ...]
    """The arrays, as the job would report them. Under a `range_error`, an array's `abs_error` comes
    from its sampled range."""
    compressed_nbytes: int
    """The size of the whole store, metadata included."""
    size_uncertainty: float
    """The standard error of that size, as a share of it. It is 0 if the sample is everything."""
    seconds: float
    """The time to read, measure and encode, if the target takes objects as fast as they come."""
    workers: int
    """The number of workers that the time is predicted for."""
    backends: tuple[str, ...]
    """The back ends that encoded the samples, such as "cpu (avx2)"."""
    sampled_nbytes: int
    """How much of the source was sampled."""
    warnings: tuple[str, ...]
    """Anything that the user should know about the job."""
    fit: Fit | None = None
    """The bound that was chosen, if the job is to fit a size."""

    @property
    def nbytes(self) -> int:
        """The size of all arrays' values in memory."""
        return sum(array.nbytes for array in self.arrays)

    @property
    def ratio(self) -> float:
        """`nbytes` over `compressed_nbytes`."""
        return self.nbytes / max(self.compressed_nbytes, 1)

    def to_dict(self) -> dict[str, Any]:
        """Return the forecast as `--json` prints it."""
        return dict(text.json_of(self))

    def __str__(self) -> str:
        rows = (
            (
                array.path or "/",
                text.bound_text(array.abs_error, array.pointwise_error),
                array.rule,
                *map(text.size_text, (array.nbytes, array.compressed_nbytes)),
                text.ratio_text(array.ratio),
            )
            for array in self.arrays
        )
        heads = ("array", "bound", "rule", "size", "stored", "ratio")
        spread = f" +- {100 * self.size_uncertainty:.1f}%" if self.size_uncertainty else ""
        on = f" ({', '.join(self.backends)})" if self.backends else ""
        notes = [
            ("source", f"{self.source}, {text.size_text(self.nbytes)}"),
            ("sample", text.size_text(self.sampled_nbytes)),
            *([("fit", str(self.fit))] if self.fit else []),
            (
                "size",
                f"{text.size_text(self.compressed_nbytes)}{spread}, a ratio of {self.ratio:.2f}",
            ),
            (
                "time",
                f"about {_duration_text(self.seconds)} with {text.counted(self.workers, 'worker')}"
                f"{on}, if the storage keeps up",
            ),
            *text.listed("warning", self.warnings),
        ]
        return f"{text.table(heads, rows, ('rule', 'size'))}\n\n{text.facts(notes)}"


def _duration_text(seconds: float) -> str:
    for unit, length in ("h", 3600), ("min", 60):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{max(seconds, 0.1):.1f} s"


def forecast(
    plan: Plan,
    fitted: Fitted | None = None,
    *,
    device: str | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Forecast:
    """Predict what a plan would give, on that many workers like one core or GPU of this machine."""
    count = check_count("workers", workers)
    team = Workers([plan.source], device=device, headers=kernel_headers(plan))
    team.choose_gpus(alone=True)
    with Runner(team, progress=progress) as runner:
        samples = sampling.draw_samples(
            runner, plan, sampling.chunk_counts(plan, sampling.SAMPLE_BYTES)
        )
        trials = [(sample, [sample.settled(sample.array.settings)]) for sample in samples]
        sizes = [size for [size] in sampling.sizes_of(runner, "Estimating", trials)]
        settled = [replace(sample.array, settings=settings) for sample, [settings] in trials]
        for sample in samples:
            sample.held.clear()
        count = count or (1 if team.has_gpu_workers else usable_cores())
        seconds, backends = _time(runner, plan, samples, settled, count)
    arrays, warnings = [], [*plan.warnings, *(fitted.warnings if fitted else ())]
    for sample, array, size in zip(samples, settled, sizes, strict=True):
        report, share = planned_array(array), planned_array(sample.array).range_error
        stored = round(size.nbytes) + sampling.index_nbytes(sample)
        arrays.append(replace(report, range_error=share, compressed_nbytes=stored))
        warnings += sample.warnings(report.abs_error) if share else ()
    if any(s.array.settings and s.array.settings.range_error and not s.is_whole for s in samples):
        warnings.append("a true range may be wider than the sample's, and the store then smaller")
    total = sampling.metadata_nbytes(plan, samples) + sum(a.compressed_nbytes for a in arrays)
    return Forecast(
        source=plan.source.name,
        arrays=tuple(arrays),
        compressed_nbytes=total,
        size_uncertainty=math.sqrt(sampling.total_of(sizes).variance) / total,
        seconds=seconds,
        workers=count,
        backends=backends,
        sampled_nbytes=sum(sample.nbytes for sample in samples),
        warnings=tuple(dict.fromkeys((*warnings, *team.warnings))),
        fit=fitted.fit if fitted else None,
    )


def _time(
    runner: Runner, plan: Plan, samples: Sequence[Sample], settled: Sequence[ArrayPlan], count: int
) -> tuple[float, tuple[str, ...]]:
    """Take whole blocks through the job's own steps, and scale their time to all blocks.

    The largest arrays go first. Any that are left over count at the mean speed of the others.
    """
    total = sum(sample.stored_share * sample.array.source.nbytes for sample in samples)
    work = longest = covered = timed = 0.0
    backends: set[str] = set()
    pairs = sorted(zip(samples, settled, strict=True), key=lambda pair: -pair[1].source.nbytes)
    for sample, array in pairs:
        if timed > _TIMED_BYTES or not (sample.numbers and array.source.nbytes):
            continue
        grid = array.layout.blocks
        reader = replace(sample.chunk_reader, blocks=grid)
        regions = map(sample.chunk_reader.blocks.region, sample.numbers)
        stored = RangeSet.of(block for region in regions for block in grid.overlapping(region))
        nbytes = sample.stored_share * array.source.nbytes
        wanted = math.ceil(_TIMED_BYTES * nbytes / total / reader.block_bytes)
        blocks = stored.spread(min(wanted, _MOST_TIMED_BLOCKS))
        arguments = sample.array, BlockEncoder.of(array, plan.zarr_format), reader, blocks
        task = Task(None, _rehearse, arguments, 1, is_local=True)
        [(_, (seconds, names))] = runner.run("Timing", [task], 1, minor=True)
        read = sum(math.prod(a.stop - a.start for a in grid.region(block)) for block in blocks)
        read *= array.source.dtype.itemsize
        work += seconds * max(nbytes / read, 1)
        longest = max(longest, seconds / blocks.count)  # no block is shared out
        covered, timed, backends = covered + nbytes, timed + read, backends | names
    return max(work * total / max(covered, 1) / count, longest), tuple(sorted(backends))


def _rehearse(
    array: ArrayPlan, encoder: BlockEncoder, reader: BlockReader, blocks: RangeSet
) -> tuple[float, set[str]]:
    """Do all that a worker does with these blocks but write. Returns its time, and its back end."""

    def step(workspace: Workspace, block: int) -> str:
        read = workspace.strips if array.settings else workspace.decoded_strips
        encoder.encode(workspace, block, read(reader, block, array.layout.chunks))
        return workspace.backend_name

    gpu = gpu_for(reader) if array.settings or reader.streams else None
    start, cpu_start = time.perf_counter(), time.process_time()
    if array.settings and array.settings.range_error:
        tasks.measure(array.settings, array.mask, array.layout.chunks, reader, blocks)
    names = set(run_overlapped(step, blocks, reader.block_bytes, gpu))
    seconds = time.perf_counter() - start
    # Here a task's threads may have several cores, and in a job each worker has one.
    return seconds if gpu else max(
        seconds, time.process_time() - cpu_start
    ), names if array.settings else set()
