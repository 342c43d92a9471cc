"""Carries out a job that writes a Zarr store, and reports on it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

from gpuzarr.errors import JobError
from gpuzarr.format.header import Header, make_header
from gpuzarr.pipelines.planning.plan import Plan, field_name
from gpuzarr.pipelines.runtime.devices import distinct_headers
from gpuzarr.pipelines.runtime.source_size import growth_warnings, size_on_disk
from gpuzarr.pipelines.writing.job import Job
from gpuzarr.pipelines.writing.report import Report, finished_array, planned, warnings_from_values
from gpuzarr.pipelines.writing.target_names import name_warnings
from gpuzarr.profiling.profiler import Profiler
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
        seconds=time.perf_counter() - start - job.runner.workers.starting_seconds,
        backends=tuple(sorted({name for array in work.arrays for name in array.backends})),
    )


def kernel_headers(plan: Plan) -> list[Header]:
    """Return one header for each set of kernels that encoding takes."""
    return distinct_headers(
        make_header(a.layout.chunks, a.dtype, a.settings) for a in plan.arrays if a.settings
    )


def profiled(run: Callable[[], Report], profiler: Profiler, file: Location) -> Report:
    """Run a job and save its profile, even if it fails: one that times out needs that most."""
    try:
        report = run()
    except BaseException:
        if profiler.profile().stages:
            with contextlib.suppress(JobError):  # the first failure is the one to report
                profiler.save(file)
        raise
    return replace(report, profile=profiler.save(file))
