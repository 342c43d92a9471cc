"""The public function that compresses a source into a store, or into HDF5 or NetCDF files."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from gpuzarr.cosmology.rules import check_bounds, rules_for
from gpuzarr.errors import UsageError, os_errors
from gpuzarr.format.settings import Keep, Limits
from gpuzarr.messages import Message, Remedy, Setting
from gpuzarr.pipelines.appending.beginning import with_room_to_grow
from gpuzarr.pipelines.appending.job import open_store
from gpuzarr.pipelines.appending.running import (
    beginning_a_store,
    check_append,
    prepare_append,
    run_append,
)
from gpuzarr.pipelines.export.hdf5_filtering import with_filters_planned
from gpuzarr.pipelines.hdf5_targets.job import FileJob
from gpuzarr.pipelines.hdf5_targets.naming import check_format, file_target, refuse_zarr_settings
from gpuzarr.pipelines.inspection.fitting import Fitted, fit_size
from gpuzarr.pipelines.particles.ordered_job import Order, OrderedJob, check_order
from gpuzarr.pipelines.planning.named_lengths import Lengths
from gpuzarr.pipelines.planning.plan import Plan
from gpuzarr.pipelines.planning.planner import make_plan
from gpuzarr.pipelines.planning.rules import Rules, folded
from gpuzarr.pipelines.planning.size_goal import SizeGoal
from gpuzarr.pipelines.runtime.devices import require_device
from gpuzarr.pipelines.runtime.inputs import Inputs
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.writing.compress import Execution, kernel_headers, run_job
from gpuzarr.pipelines.writing.first_release import resumable_plan
from gpuzarr.pipelines.writing.job import Job
from gpuzarr.pipelines.writing.report import Report
from gpuzarr.pipelines.writing.target import Target
from gpuzarr.pipelines.writing.zarr_stores.choice import target_in
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.hdf5.job_record import read_job_record
from gpuzarr.sources.opening import open_source
from gpuzarr.sources.views.request import Patterns, Slices, check_selection
from gpuzarr.storage.locations import Location, StorageOptions, file_at
from gpuzarr.storage.protocol import Folder
from gpuzarr.storage.record import JOURNAL, RECORD, is_node
from gpuzarr.storage.targets import target_at
from gpuzarr.verify_api import verify_store as verify_store  # where pickles of 0.1.0 look for it


def compress_store(
    source: Any,
    target: Any,
    *,
    abs_error: float | None = None,
    range_error: float | None = None,
    pointwise_error: float | None = None,
    lossless: bool = False,
    preset: str | None = None,
    target_ratio: float | None = None,
    max_size: int | str | None = None,
    fit: str | None = None,
    mode: str | None = None,
    keep: Keep = (),
    limits: Limits = None,
    fields: Mapping[str, Mapping[str, Any]] | None = None,
    recipe: Location | None = None,
    join: str | None = None,
    append: str | None = None,
    only: Patterns = None,
    drop: Patterns = None,
    slices: Slices = None,
    order: str | None = None,
    keep_order: bool = False,
    scratch: Location | None = None,
    chunks: Lengths = None,
    shards: Lengths = None,
    file_format: str | None = None,
    zarr_format: int = 3,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    blocks: Sequence[str] | str | None = None,
    storage_options: StorageOptions = None,
    device: str | None = None,
    client: Any = None,
    workers: int | None = None,
    dashboard: int | None = None,
    profile: Location | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    progress: bool = False,
) -> Report:
    """Compress an array or a hierarchy of any size into a Zarr store, or HDF5 or NetCDF files.

    Floats need a bound, which an argument, a preset, a recipe or a size to fit can give.
    Coordinates, their bounds, times, integers and text stay exact. The source is never altered, and
    the target does not open until it is whole. The same call resumes a job that was interrupted.

    Args:
        source: The path or URL of a Zarr store, or of an HDF5, NetCDF, .npy or raw file; a
            snapshot's folder, its files' stem or any one of them; a NumPy, CuPy or Dask array; an
            array or group of Zarr's; or a container of xarray's.
        target: A folder, or an s3://, gs:// or az:// URL, that all workers can reach; or a Zarr
            store, a `StorePath` or an Icechunk session, which you then commit.
        abs_error: The most that any value may change. Beside `pointwise_error`, it is the floor of
            that bound.
        range_error: The most that any value may change, as a share of its array's range. It costs
            one more read of the source, and becomes one `abs_error` for each array.
        pointwise_error: The most that each value may change, as a share of that value.
        lossless: Whether to keep every bit.
        preset: "cosmology" gives each field of a snapshot a bound of its own. "cosmology-compact"
            has the loosest bounds that keep the halos, and uses the dense mode.
        target_ratio: A ratio to reach, in place of a bound. Samples decide the tightest bound that
            gives it.
        max_size: A size to stay within, in place of a bound: bytes, or text such as "2TB".
        fit: The kind of bound that those two choose. With "range", the default, it is a share of
            each array's range. With "pointwise", it is a share of each value.
        mode: "fast", "dense" or "archive", as for `gpuzarr.compress`.
        keep: Values, such as a fill value, that come back exactly and do not count towards a range.
        limits: A pair (low, high). A value that lies in [low, high) stays there.
        fields: Settings by pattern, such as `{"T*": {"abs_error": 0.01}}`. Later ones win. For a
            snapshot, an `abs_error` may have a unit, such as "1kpc/h" or "0.1softening".
        recipe: A TOML file of settings, or the name of a ready one: "archive", "browse" or
            "climate". The arguments given here override it.
        join: A dimension along which to join several sources, given as a list or as a pattern such
            as "ts_*.nc". If none has that dimension, they are stacked along a new one.
        append: A dimension along which to add the sources to the store, with its own bounds and
            layout. If there is no store yet, this begins one, as `join` does.
        only: Patterns for the arrays or groups to take. Each brings its coordinates.
        drop: Patterns for the arrays or groups to leave out.
        slices: The indices to take of some dimensions, such as `{"time": slice(0, 120)}`.
        order: Sorts a snapshot's particles: by "ids", which makes the store smaller, or along a
            space-filling curve of "cells", so that `read_region` reads little of it.
        keep_order: Whether to store each particle's original row too, so that `decompress_store`
            can restore the order.
        scratch: A folder for the sort's files, that all workers can reach. By default, the target.
        chunks: What a reader decodes at once: a shape, for arrays of that rank, or lengths by name,
            such as `{"time": 1, "lat": 96}`. By default, up to 4 MiB.
        shards: What is stored as one object, given as `chunks` is. By default, about 64 MiB.
        file_format: "zarr", "hdf5" or "netcdf". By default the target is a Zarr store, whatever its
            name. With the other two, a target named like *.hdf5 or *.nc is one file, whose datasets
            have the gpuzarr filter. Any other is a folder, for a copy of each source file.
        zarr_format: The version of Zarr's format: 3, or 2, which has no shards.
        shape: The shape of a raw file, in C order.
        dtype: The type of a raw file's values, such as "f4", or ">f8" for big-endian.
        blocks: The labels of all blocks of a snapshot in Gadget's format 1, in their order, such as
            "POS,VEL,ID,MASS,U,RHO,NE,NH,HSML". By default, only those that are certain are named.
        storage_options: Options for s3fs or obstore, which apply to both source and target. They
            may also be given for each scheme, as in
            `{"s3": {"anon": True}, "gs": {"service_account": "key.json"}}`.
        device: "cpu" or "cuda". By default, this machine's GPUs take a source of over 64 MiB. On a
            client's cluster, dask-cuda's workers use their GPUs, and others do not.
        client: A `distributed.Client`. By default, a local cluster runs for the length of the job.
        workers: How many processes that cluster has. By default, one for each GPU or core.
        dashboard: The port, on loopback, of that cluster's dashboard. 0 takes any that is free.
        profile: A file for a trace that Perfetto opens. The report then names the limiting stage.
        overwrite: Whether to replace what is at the target. If that is this same job, unfinished,
            it resumes.
        dry_run: Whether to stop after the plan. Nothing is written, and values are read only to fit
            a size.
        progress: Whether to show progress on standard error.
    """
    rules, preset, goal = check_bounds(locals())
    device = folded(device)
    sizes = {"target_ratio": target_ratio, "max_size": max_size}
    check_append(append, join, {"overwrite": overwrite, "preset": preset, "order": order, **sizes})
    selection = check_selection(only, drop, slices)
    new_order = check_order(order, keep_order, scratch, storage_options)
    _refuse_fitting_an_order(goal, new_order)
    output = _output_at(
        target, storage_options, folded(file_format), zarr_format, shards, append, order, overwrite
    )
    execution = Execution(device, client, workers, dashboard, profile, dry_run, progress)
    if not dry_run:
        require_device(device, client)

    open_one = partial(
        open_source, shape=shape, dtype=dtype, blocks=blocks, storage_options=storage_options
    )
    # An original that a pattern matches stays a source, so that it is refused and not replaced.
    unmatched = None if join and overwrite and output.is_foreign else output.folder.location
    inputs = Inputs(source, open_one, storage_options, unmatched, progress)
    if append and (store := open_store(output.store, output.name, append, dry_run)):
        addition = prepare_append(output.store, store, inputs, append, selection, rules)
        return run_append(addition, execution)

    opened = inputs.open(append or join, selection)
    rules = rules_for(opened, rules, preset)
    rules = with_room_to_grow(rules, opened, append) if append else rules
    fitted = goal and _fit(opened, rules, goal, output, execution)
    ordered = OrderedJob(opened, new_order, output.folder) if new_order else None
    plan = _plan(opened, fitted.rules if fitted else rules, ordered, output)
    write = partial(_write, plan, ordered, output, execution)
    with beginning_a_store() if append else contextlib.nullcontext():
        report = execution.run(write, [opened], kernel_headers(plan), output.folder.location)
    return fitted.noted_in(report) if fitted else report


@dataclass(frozen=True)
class _Output:
    """Where `compress_store` writes, and in which format."""

    folder: Folder
    name: str
    file_format: str
    zarr_format: int
    overwrite: bool

    @property
    def is_zarr(self) -> bool:
        return self.file_format == "zarr"

    @property
    def is_foreign(self) -> bool:
        """Whether something lies there that gpuzarr has not written."""
        with os_errors(f"cannot read {self.name}"):
            if file := file_at(self.folder):
                return read_job_record(file) is None
            is_store = is_node(self.folder) and not self.folder.stat(JOURNAL)
            return is_store and not any(entry.key.endswith(RECORD) for entry in self.folder.walk())

    @property
    def store(self) -> Target:
        return target_in(self.folder)


def _output_at(
    target: Any,
    options: StorageOptions,
    file_format: str | None,
    zarr_format: int,
    shards: Lengths,
    append: str | None,
    order: str | None,
    overwrite: bool,
) -> _Output:
    """Find the target and its format, and refuse the settings that this format cannot have."""
    folder, name = target_at(target, options)
    file_format = check_format(file_format, folder)
    if file_format != "zarr":
        refuse_zarr_settings(
            file_format, append=append, order=order, shards=shards, zarr_format=zarr_format != 3
        )
    return _Output(folder, name, file_format, zarr_format, overwrite)


def _refuse_fitting_an_order(goal: SizeGoal | None, order: Order | None) -> None:
    if goal and order:
        template = "samples cannot foresee what {} saves, so give no {}"
        raise UsageError(
            Message(template, Setting("order"), goal.setting),
            Remedy("give a bound, such as one that `gpuzarr estimate` has fitted"),
        )


def _fit(
    source: Source, rules: Rules, goal: SizeGoal, output: _Output, execution: Execution
) -> Fitted:
    """Choose the bounds that meet a goal, from samples in the output's own layout."""
    for_file = partial(with_filters_planned, file_format=output.file_format)
    return fit_size(
        source,
        rules,
        goal,
        output.zarr_format,
        for_file=None if output.is_zarr else for_file,
        device="cpu" if execution.dry_run else execution.device,
        client=execution.client,
        progress=execution.progress,
    )


def _plan(source: Source, rules: Rules, ordered: OrderedJob | None, output: _Output) -> Plan:
    """Plan each array. An unfinished job of the first release keeps the plan that it had."""
    if ordered:
        return ordered.arranged(make_plan(ordered.source, rules, output.zarr_format), rules)
    keeps_values = not output.is_zarr and any(array.codec_settings for array in source.arrays)
    plan = make_plan(
        source, rules, output.zarr_format, keeps_values=keeps_values, is_zarr=output.is_zarr
    )
    may_resume = output.is_zarr and not output.overwrite
    return resumable_plan(plan, rules, output.store) if may_resume else plan


def _write(
    plan: Plan, ordered: OrderedJob | None, output: _Output, execution: Execution, runner: Runner
) -> Report:
    """Carry out a plan: into HDF5 or NetCDF files, or into a Zarr store, after any sort."""
    dry_run = execution.dry_run
    if not output.is_zarr:
        files = file_target(plan, output.file_format, output.name, output.folder)
        return FileJob(plan, files, runner, output.overwrite).run(dry_run=dry_run)
    job = Job(plan, output.store, runner, output.overwrite)
    write = partial(run_job, target=output.name, label="Compressing", dry_run=dry_run)
    if ordered:
        return ordered.run(job, write, dry_run=dry_run, progress=execution.progress)
    return write(job)
