"""Sums up where a job's time went, and names the stage that limits it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from gpuzarr import text
from gpuzarr.backends.cuda.staging import FROM_DEVICE, TO_DEVICE
from gpuzarr.messages import Message, Remedy, Setting
from gpuzarr.profiling.timings import StageStats

READ, MEASURE, ENCODE, WRITE, IDLE = "read", "measure", "encode", "write", "idle"
QUANTISE, SEND, RECEIVE, DECODE, ADD, RESTORE = "quantise send receive decode add restore".split()  # noqa: SIM905
_STAGE_PHRASES = {
    READ: "Reading",
    MEASURE: "Measuring ranges",
    QUANTISE: "Quantising",
    TO_DEVICE: "Copying to the GPUs",
    ENCODE: "Encoding",
    FROM_DEVICE: "Copying from the GPUs",
    WRITE: "Writing",
    SEND: "Sending",
    RECEIVE: "Waiting for other ranks",
    DECODE: "Decoding",
    ADD: "Adding",
    RESTORE: "Restoring values",
    IDLE: "Waiting for tasks",
}
_ALL = "all"
_MOST_WORKERS_SHOWN = 8
_SMALL_OBJECT_BYTES = 1 << 20


@dataclass(frozen=True)
class StageProfile:
    """The calls, bytes and time of one stage, on one worker or on all."""

    worker: str
    """The worker's name, or "all"."""
    stage: str
    """The stage's name."""
    calls: int
    """How many times the stage ran."""
    nbytes: int
    """How many bytes it handled."""
    seconds: float
    """The time in its calls, added up over the threads that overlap."""
    queued_seconds: float
    """The time that threads waited for their turn at this stage."""
    share: float
    """Its share of the worker's time. That time is divided among the stages by where the threads
    work or wait."""
    median_seconds: float
    """The median time of a call."""
    p99_seconds: float
    """The time within which 99% of the calls ended."""
    sizes: dict[int, int]
    """The number of calls of each size. A key is the least power of two that holds a call's
    bytes."""


@dataclass(frozen=True)
class Profile(text.Tabular):
    """Where a job's time went. `str(profile)` is a table, with advice on what limits the job."""

    seconds: float
    """The time that the passes over the values took."""
    stages: tuple[StageProfile, ...]
    """A row for each stage, on each worker and on all together."""
    limiting_stage: str | None
    """The name of the stage that limits the job's speed, if there is one."""
    advice: str
    """A sentence on what would make the job faster."""
    file: str | None = None
    """The file that the trace was written to, if there is one."""

    def __str__(self) -> str:
        workers = {row.worker for row in self.stages} - {_ALL}
        shown = workers if 1 < len(workers) <= _MOST_WORKERS_SHOWN else set()
        rows = [row for row in self.stages if row.worker == _ALL or row.worker in shown]
        cells = [_cells(row) for row in rows]
        for line, above in zip(cells[1:], rows, strict=False):
            line[0] = "" if line[0] == above.worker else line[0]
        heads = "worker stage share calls bytes seconds median 99%".split()  # noqa: SIM905
        table = text.table([*heads, "calls by size, up to"], cells) + "\n\n" if cells else ""
        file = f"{self.file} has each worker's figures, and opens in ui.perfetto.dev"
        return table + text.facts([("limit", self.advice), *[("profile", file)] * bool(self.file)])


def _cells(row: StageProfile) -> list[str]:
    commonest = sorted(sorted(row.sizes, key=lambda size: -row.sizes[size])[:3])
    sizes = [f"{_power_text(size)}:{row.sizes[size]}" for size in commonest]
    return [
        row.worker,
        row.stage,
        f"{row.share:.0%}",
        str(row.calls),
        text.size_text(row.nbytes) if row.nbytes else "-",
        f"{row.seconds:.2f}",
        *(
            f"{1e3 * seconds:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"
            for seconds in (row.median_seconds, row.p99_seconds)
        ),
        " ".join(sizes) + " ..." * (len(row.sizes) > len(sizes)),
    ]


def _power_text(size: int) -> str:
    power = min((size.bit_length() - 1) // 10, 3)
    return f"{size >> 10 * power}{'BKMG'[power]}"


def profile_of(
    seconds: float,
    stage_stats: Mapping[str, Mapping[str, StageStats]],
    is_dense: bool,
) -> Profile:
    """Make a profile from the statistics of each worker and stage, which include idle time."""
    totals: dict[str, StageStats] = {}
    for stages in stage_stats.values():
        for stage, stats in stages.items():
            totals.setdefault(stage, StageStats()).add(stats)
    if totals.keys() <= {IDLE}:
        return Profile(seconds, (), None, "No values were read, so there is nothing to time.")

    shares = {worker: _shares(stages, seconds) for worker, stages in stage_stats.items()}
    means = {s: sum(own.get(s, 0) for own in shares.values()) / len(shares) for s in totals}
    rows = [*_rows(_ALL, totals, means)]
    for worker, stages in stage_stats.items():
        rows += _rows(worker, stages, shares[worker])
    limit = max(means, key=lambda stage: means[stage])
    remedy = _remedy(limit, totals, is_dense)
    advice = Message(
        "{} limits this job, with {:.0%} of its time: {}.",
        _STAGE_PHRASES[limit],
        means[limit],
        remedy,
    )
    return Profile(seconds, tuple(rows), limit, advice)


def _shares(stages: Mapping[str, StageStats], seconds: float) -> dict[str, float]:
    """Divide a worker's time among the stages.

    A task's threads pile up at its slowest stage, so their queueing counts against that.
    """
    idle = min(stages[IDLE].seconds / seconds, 1)
    spent = {s: stats.seconds + stats.queued_seconds for s, stats in stages.items() if s != IDLE}
    busy = sum(spent.values()) or 1
    return {stage: (1 - idle) * own / busy for stage, own in spent.items()} | {IDLE: idle}


def _rows(
    worker: str, stages: Mapping[str, StageStats], shares: Mapping[str, float]
) -> list[StageProfile]:
    return [
        StageProfile(
            worker,
            stage,
            stats.calls,
            stats.nbytes,
            stats.seconds,
            stats.queued_seconds,
            shares[stage],
            stats.latency(0.5),
            stats.latency(0.99),
            dict(sorted(stats.sizes.items())),
        )
        for stage in _STAGE_PHRASES
        if (stats := stages.get(stage))
    ]


def _remedy(stage: str, totals: Mapping[str, StageStats], is_dense: bool) -> str:
    if stage in (SEND, RECEIVE):
        return "loosen the bound, or look for a slow link or a rank that comes late"
    if RESTORE in totals:
        return "the network has speed to spare, so use GPUs, or a plain allreduce if that is faster"
    if stage in (READ, MEASURE) and MEASURE in totals:
        faster = ", or put the source on faster storage" * (stage == READ)
        return Remedy(
            "give {} in place of a share of the range, which costs a pass{}",
            Setting("abs_error"),
            faster,
        )
    if stage == READ:
        return "put the source on faster storage, or add workers if it has speed to spare"
    if stage == ENCODE:
        more = "add GPUs" if TO_DEVICE in totals else "add workers or GPUs"
        return Remedy("{}, or use {}", more, Setting("mode", "fast")) if is_dense else more
    if stage == WRITE and totals[WRITE].nbytes < _SMALL_OBJECT_BYTES * totals[WRITE].calls:
        return Remedy(
            "make fewer objects with larger {}, or put the target on faster storage",
            Setting("shards"),
        )
    if stage == WRITE:
        fewer = "a looser bound" if is_dense else Setting("mode", "dense")
        return Remedy("put the target on faster storage, or write fewer bytes with {}", fewer)
    if stage == IDLE:
        return Remedy("use fewer workers, or smaller {} so that each has some", Setting("shards"))
    return "the bus is full, so add GPUs, or CPU workers beside them"
