"""Compress a source into a sharded Zarr store."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from gpuzarr.backends.choice import check_device, choose_backend
from gpuzarr.cluster.clients import client_for
from gpuzarr.errors import UsageError
from gpuzarr.format.elements import element_of
from gpuzarr.format.settings import Keep, Limits, Settings, check_count, check_settings
from gpuzarr.pipelines.layout import plan_layout
from gpuzarr.pipelines.metadata import array_metadata
from gpuzarr.pipelines.report import Report
from gpuzarr.pipelines.run import run_tasks
from gpuzarr.pipelines.shards import ShardJob
from gpuzarr.pipelines.target import Target
from gpuzarr.sources.opening import local_path, open_source

_USUAL_FILL_VALUES = (999.0, 9999.0, 99999.0, 999999.0, 9.96921e36, 3.4028235e38)


def compress_store(
    source: Any,
    target: str | os.PathLike[str],
    *,
    abs_error: float | None = None,
    range_error: float | None = None,
    lossless: bool = False,
    mode: str = "fast",
    keep: Keep = (),
    limits: Limits = None,
    chunks: Sequence[int] | None = None,
    shards: Sequence[int] | None = None,
    device: str | None = None,
    client: Any = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Report:
    """Compress an array of any size into a sharded Zarr store, a shard at a time.

    The bounds, `mode`, `keep`, `limits` and `device` are as for `gpuzarr.compress`. A `range_error`
    costs one more read of the source, and becomes one `abs_error` for the whole array. The source
    is never altered, and the target does not open until it is whole.

    Args:
        source: The path of a .npy file or a Zarr array, or a `zarr.Array`. Its attributes,
            dimension names and fill value carry over. `_FillValue` and `missing_value` are kept.
        target: A folder that does not exist or is empty, and that all workers can see.
        chunks: The shape of what a reader decodes at once. By default, about 4 MiB.
        shards: The shape of what is stored as one file. By default, about 64 MiB.
        client: A `distributed.Client`. By default, a cluster runs in this process for the job.
        workers: How many shards that cluster works on at once. By default, one for each core.
        overwrite: Replace a Zarr store, finished or not, at the target.
        progress: Show a bar on standard error.
    """
    settings = check_settings(
        abs_error=abs_error,
        range_error=range_error,
        lossless=lossless,
        mode=mode,
        keep=keep,
        limits=limits,
    )
    if check_count("workers", workers) and client is not None:
        raise UsageError(
            "workers sizes a local cluster, so it cannot go with a client or scheduler"
        )
    check_device(device)
    opened = open_source(source)
    element = element_of(opened.dtype)
    settings.require_bound(element, "abs_error, range_error or lossless=True")
    if element.is_float:
        settings = replace(
            settings, keep=check_settings(keep=settings.keep + opened.missing_values).keep
        )
    else:
        settings = Settings(mode=settings.mode)
    layout = plan_layout(opened, chunks, shards)
    folder = Target(local_path(target, "target").resolve())
    folder.check(opened.path, overwrite)
    job = ShardJob(opened.name, opened.reader, layout, settings, opened.fill_value, folder, device)
    if client is None:  # so that a missing GPU is reported before anything is made
        choose_backend(device, None)

    warnings: list[str] = []
    if (scale := opened.attributes.get("scale_factor", 1)) != 1 and settings.abs_error:
        warnings.append(f"the bound is on stored values, which readers multiply by {scale}")
    with client_for(client, workers) as client:
        start = time.perf_counter()
        if settings.range_error is not None:
            extremes = _widest(
                run_tasks(client, job.measure, layout.shard_count, "Measuring  ", progress)
            )
            warnings += _fill_value_warnings(extremes)
            job = replace(job, settings=settings.for_range(extremes))
        metadata = array_metadata(opened, layout, job.settings)
        stored, backends = len(metadata), set()
        folder.check(opened.path, overwrite)  # again, as measuring may have taken hours
        with folder.claimed():
            for written in run_tasks(
                client, job.write, layout.shard_count, "Compressing", progress
            ):
                stored += written.nbytes
                backends.add(written.backend)
            folder.publish(metadata)
        seconds = time.perf_counter() - start

    return Report(
        source=opened.name,
        target=os.fspath(target),
        shape=opened.shape,
        dtype=element.dtype.name,
        chunks=layout.chunks,
        shards=layout.shards,
        abs_error=job.settings.abs_error,
        nbytes=math.prod(opened.shape) * opened.dtype.itemsize,
        compressed_nbytes=stored,
        seconds=seconds,
        backends=tuple(sorted(backends)),
        warnings=tuple(warnings),
    )


def _widest(ranges: Iterable[tuple[float, float] | None]) -> tuple[float, float] | None:
    least, most = math.inf, -math.inf
    for low, high in filter(None, ranges):
        least, most = min(least, low), max(most, high)
    return (least, most) if least <= most else None


def _fill_value_warnings(extremes: tuple[float, float] | None) -> list[str]:
    return [
        f"the range reaches {value:.9g}, which looks like a fill value; if it is one, "
        "the bound is too loose: run again and keep that value"
        for value in extremes or ()
        if _looks_like_fill(abs(value))
    ]


def _looks_like_fill(size: float) -> bool:
    """A usual sentinel, or a huge number of one or two digits. Real data can be huge too."""
    candidates = (*_USUAL_FILL_VALUES, float(f"{size:.1e}")) if size > 1e9 else _USUAL_FILL_VALUES
    return any(math.isclose(size, candidate, rel_tol=1e-6) for candidate in candidates)
