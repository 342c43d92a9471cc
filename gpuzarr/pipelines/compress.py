"""Carries out a job that writes a Zarr store, and reports on it."""

from __future__ import annotations

import time
from dataclasses import replace

from gpuzarr.pipelines.job import Job
from gpuzarr.pipelines.plan import field_name
from gpuzarr.pipelines.report import Report, finished_array, planned, warnings_from_values


def carry_out(job: Job, target: str, label: str, *, dry_run: bool = False) -> Report:
    plan = job.plan
    report = planned(plan, target)
    if dry_run:
        job.earlier_run()  # which refuses what the real run would
        return report

    start = time.perf_counter()
    status = job.run(label)
    warnings, not_carried = list(plan.warnings), list(plan.not_carried)
    for array in job.arrays:
        name = field_name(plan.source, array.plan.source)
        warnings += warnings_from_values(name, array)
        not_carried += array.survey.not_carried(name)
    return replace(
        report,
        status=status,
        arrays=tuple(map(finished_array, job.arrays)),
        warnings=tuple(warnings),
        not_carried=tuple(not_carried),
        compressed_nbytes=job.metadata_bytes + sum(array.nbytes for array in job.arrays),
        seconds=time.perf_counter() - start - job.runner.starting_seconds,
        backends=tuple(sorted({name for array in job.arrays for name in array.backends})),
    )
