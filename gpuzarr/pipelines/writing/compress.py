"""Carries out a job that writes a Zarr store, and reports on it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gpuzarr.errors import JobError
from gpuzarr.format.header import Header, make_header
from gpuzarr.pipelines.planning.plan import Plan, field_name
from gpuzarr.pipelines.runtime.devices import distinct_headers
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.source_size import growth_warnings, size_on_disk
from gpuzarr.pipelines.runtime.workers import Workers
from gpuzarr.pipelines.writing.job import Job
from gpuzarr.pipelines.writing.report import Report, finished_array, planned
from gpuzarr.pipelines.writing.state import warnings_from_values
from gpuzarr.pipelines.writing.target_names import name_warnings
from gpuzarr.profiling.profiler import DenseProfiler, Profiler, check_profile_file
from gpuzarr.sources.core.protocol import Source
from gpuzarr.storage.locations import Location
from gpuzarr.storage.targets import is_in_store


def run_job(job: Job, target: str, label: str, *, dry_run: bool = False) -> Report:
    """Run a job and return its report. A `dry_run` only checks the target, and reports the plan."""
    plan = job.plan
    report, warnings = planned(plan, target), [*plan.warnings, *job.limits]
    warnings += [] if is_in_store(job.target) else name_warnings(target)
    if dry_run:
        job.earlier_run()  # which refuses what the real run would
        on_disk = size_on_disk(plan.source, None)
        return replace(report, warnings=tuple(warnings), source_nbytes_on_disk=on_disk)

    start = time.perf_counter()
    work, status = job.run(label)
    not_carried = list(plan.not_carried)
    for array in work.arrays:
        name = field_name(plan.source, array.plan.source)
        warnings += warnings_from_values(name, array)
        not_carried += array.survey.not_carried(name)
    on_disk = size_on_disk(plan.source, [array.survey for array in work.arrays])
    stored = work.metadata_bytes + sum(array.nbytes for array in work.arrays)
    if any(a.settings and a.rounds for a in plan.arrays):  # a mere copy need not be smaller
        warnings += growth_warnings(on_disk, stored, work.metadata_bytes)
    return replace(
        report,
        status=status,
        arrays=tuple(map(finished_array, work.arrays)),
        warnings=(*warnings, *job.runner.workers.warnings),
        not_carried=tuple(not_carried),
        compressed_nbytes=stored,
        source_nbytes_on_disk=on_disk,
        seconds=job.runner.workers.seconds_since(start),
        backends=tuple(sorted({name for array in work.arrays for name in array.backends})),
    )


def kernel_headers(plan: Plan) -> list[Header]:
    """Return one header for each set of kernels that encoding takes."""
    return distinct_headers(
        make_header(a.layout.chunks, a.dtype, a.settings) for a in plan.arrays if a.settings
    )


@dataclass(frozen=True)
class Execution:
    """Says how a job is to run. The fields are the arguments of `compress_store`."""

    device: str | None
    client: Any
    workers: int | None
    dashboard: int | None
    profile: Location | None
    dry_run: bool
    progress: bool

    def run(
        self,
        work: Callable[[Runner], Report],
        sources: Sequence[Source],
        headers: Sequence[Header],
        *others: str,
    ) -> Report:
        """Do the work on workers that suit these sources and kernels, and profile it if asked.

        The profile may lie neither in a source nor in the `others`, which are locations.
        """
        team = Workers(
            sources,
            client=self.client,
            count=self.workers,
            dashboard=self.dashboard,
            device=self.device,
            headers=headers,
            progress=self.progress,
        )
        profiler = None
        if self.profile is not None:
            check_profile_file(self.profile, [*(p for s in sources for p in s.places), *others])
            profiler = DenseProfiler() if any(h.mode != "fast" for h in headers) else Profiler()
        with Runner(team, progress=self.progress, profiler=profiler) as runner:
            if profiler and self.profile and not self.dry_run:
                return _profiled(partial(work, runner), profiler, self.profile)
            return work(runner)


def _profiled(run: Callable[[], Report], profiler: Profiler, file: Location) -> Report:
    """Run a job and save its profile, even if it fails: one that times out needs that most."""
    try:
        report = run()
    except BaseException:
        if profiler.profile().stages:
            with contextlib.suppress(JobError):  # the first failure is the one to report
                profiler.save(file)
        raise
    return replace(report, profile=profiler.save(file))
