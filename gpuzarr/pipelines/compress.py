"""Compress a source into a Zarr store."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpuzarr.backends.choice import check_device, choose_backend
from gpuzarr.format.settings import Keep, Limits
from gpuzarr.pipelines.job import Job
from gpuzarr.pipelines.plan import field_name, make_plan
from gpuzarr.pipelines.report import Report, finished_array, planned, warnings_from_values
from gpuzarr.pipelines.rules import gather_rules
from gpuzarr.pipelines.run import Runner
from gpuzarr.pipelines.target import Target
from gpuzarr.sources.opening import open_source
from gpuzarr.storage.locations import Location, StorageOptions, folder_at


def compress_store(
    source: Any,
    target: Location,
    *,
    abs_error: float | None = None,
    range_error: float | None = None,
    pointwise_error: float | None = None,
    lossless: bool = False,
    mode: str | None = None,
    keep: Keep = (),
    limits: Limits = None,
    fields: Mapping[str, Mapping[str, Any]] | None = None,
    recipe: Location | None = None,
    chunks: Sequence[int] | None = None,
    shards: Sequence[int] | None = None,
    zarr_format: int = 3,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    storage_options: StorageOptions = None,
    device: str | None = None,
    client: Any = None,
    workers: int | None = None,
    dashboard: int | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    progress: bool = False,
) -> Report:
    """Compress an array or a hierarchy of any size into a Zarr store, a shard at a time.

    The bounds, `mode`, `keep`, `limits` and `device` are as for `gpuzarr.compress`. A `range_error`
    costs one more read of the source, and becomes one `abs_error` for each array. Coordinates,
    their bounds, times, integers and text stay exact. The source is never altered, the target does
    not open until it is whole, and the same call resumes a job that was interrupted.

    Args:
        source: The path or S3 URL of a Zarr store, or of an HDF5, NetCDF, .npy or raw file; a
            NumPy, CuPy or Dask array; an array or group of Zarr's; or a container of xarray's.
        target: A folder or an S3 URL that all workers can reach.
        fields: Settings by pattern, such as `{"T*": {"abs_error": 0.01}}`. Later ones win.
        recipe: A TOML file of settings, which those given here override.
        chunks: What a reader decodes at once, for arrays of that rank. By default, up to 4 MiB.
        shards: What is stored as one object. By default, about 64 MiB.
        zarr_format: 3, or 2, which has no shards.
        shape: With `dtype`, describes a raw file, in C order.
        storage_options: For s3fs, on both sides.
        client: A `distributed.Client`. By default, a local cluster runs for the length of the job.
        workers: How many processes that cluster has. By default, one for each core.
        dashboard: The port, on loopback, of that cluster's dashboard. 0 takes any that is free.
        overwrite: Replace a Zarr store at the target, unless it is this same job, unfinished.
        dry_run: Only plan, which reads no values and writes nothing.
        progress: Show progress on standard error.
    """
    bounds = {
        "abs_error": abs_error,
        "range_error": range_error,
        "pointwise_error": pointwise_error,
        "lossless": lossless,
    }
    others = {"mode": mode, "keep": keep, "limits": limits, "chunks": chunks, "shards": shards}
    rules = gather_rules(bounds | others, recipe, fields)
    folder = folder_at(target, "target", storage_options)
    if check_device(device) == "cuda" and client is None and not dry_run:
        choose_backend(device, None)  # so that a missing GPU is reported before anything is made
    opened = open_source(source, shape=shape, dtype=dtype, storage_options=storage_options)
    plan = make_plan(opened, rules, zarr_format)
    with Runner(
        opened, client=client, workers=workers, dashboard=dashboard, progress=progress
    ) as runner:
        job = Job(plan, Target(folder), runner, device, overwrite)
        return carry_out(job, os.fspath(target), "Compressing", dry_run=dry_run)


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
