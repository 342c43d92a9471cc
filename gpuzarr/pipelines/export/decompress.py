"""The public function that writes a store out again, as plain Zarr or in another format."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from gpuzarr.errors import UsageError
from gpuzarr.messages import Remedy, Setting, must_be
from gpuzarr.pipelines.export.bound_attributes import with_bounds_recorded
from gpuzarr.pipelines.export.chunked_output import check_deflate
from gpuzarr.pipelines.export.copies.plain import gets_copies, write_plain_copies
from gpuzarr.pipelines.export.files import FORMATS_BY_SUFFIX, write_file
from gpuzarr.pipelines.export.hdf5_filtering import check_keep_compressed, with_streams_kept
from gpuzarr.pipelines.export.portable import check_portable, portable_plan
from gpuzarr.pipelines.export.snapshots.export import (
    SNAPSHOT_FORMATS,
    check_single_precision,
    write_snapshot,
)
from gpuzarr.pipelines.particles.cut_out import check_box
from gpuzarr.pipelines.particles.exporting import ParticleExport
from gpuzarr.pipelines.particles.matching import part_warnings
from gpuzarr.pipelines.planning.plan import Plan
from gpuzarr.pipelines.planning.planner import make_plan
from gpuzarr.pipelines.planning.rules import folded, gather_rules
from gpuzarr.pipelines.runtime.devices import decoding_headers, require_device
from gpuzarr.pipelines.runtime.runner import Runner
from gpuzarr.pipelines.runtime.workers import Workers
from gpuzarr.pipelines.writing.compress import run_job
from gpuzarr.pipelines.writing.job import Job
from gpuzarr.pipelines.writing.report import Report
from gpuzarr.pipelines.writing.zarr_stores.choice import target_in
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.hdf5.job_record import JobRecord
from gpuzarr.sources.opening import open_source
from gpuzarr.sources.views.request import Patterns, Slices, check_selection
from gpuzarr.sources.views.selection import select
from gpuzarr.storage.details import selections_in
from gpuzarr.storage.locations import Location, StorageOptions, file_at, folder_at
from gpuzarr.storage.protocol import Folder
from gpuzarr.storage.targets import check_holds_files, is_in_store, target_at


def decompress_store(
    source: Any,
    target: Any,
    *,
    file_format: str | None = None,
    only: Patterns = None,
    drop: Patterns = None,
    slices: Slices = None,
    box: Sequence[Sequence[float]] | None = None,
    scratch: Location | None = None,
    zarr_format: int = 3,
    portable: bool = False,
    deflate: int | None = None,
    keep_compressed: bool = False,
    single_precision: bool = False,
    storage_options: StorageOptions = None,
    device: str | None = None,
    client: Any = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Report:
    """Write a store out as plain Zarr; as HDF5, NetCDF 4, .npy or raw; or as Gadget or Tipsy.

    Each lossy array gets an attribute that gives its bound, if the format has attributes. Particles
    that were sorted with `keep_order` come back in their original order.

    Args:
        source: The path or URL of a store, or of a group or an array in it.
        target: The path or URL of the result.
        file_format: "zarr", "hdf5", "netcdf", "npy", "raw", "gadget2" or "tipsy". By default the
            target's suffix decides, and one that is not known means Zarr. For the last two, the
            target may be a folder, in which the files take their original names. Compressed HDF5
            or NetCDF files, with a target that has no such suffix, give a folder of plain copies.
        only: Patterns for the arrays or groups to take. Each brings its coordinates, except into a
            .npy or raw file.
        drop: As for `compress_store`.
        slices: As for `compress_store`.
        box: Takes only a snapshot's particles in this region, which has a pair (low, high) for each
            of x, y and z. It may cross a face of the periodic box.
        scratch: A folder for the sort that restores an order. By default, beside the target.
        zarr_format: As for `compress_store`.
        portable: For Zarr, store each lossy array as the integers of its grid with a
            `scale_factor`, which any reader opens at close to the lossy size.
        deflate: For HDF5 and NetCDF, a level of compression from 1 to 9, with shuffle.
        keep_compressed: For HDF5 and NetCDF, copy the streams into datasets with the gpuzarr
            filter. No value changes, and the file is as small as the store.
        single_precision: For Gadget and Tipsy, round floats of 64 bits to 32.
        storage_options: As for `compress_store`.
        device: As for `compress_store`.
        client: A `distributed.Client`, for a Zarr target alone.
        workers: As for `compress_store`.
        overwrite: Whether to replace a store, or a file of the same format.
        progress: As for `compress_store`.
    """
    folder, name = target_at(target, storage_options)
    file_format, device = _format_of(folded(file_format), folder, name), folded(device)
    check_portable(portable, file_format)
    level = check_deflate(deflate, file_format)
    check_keep_compressed(keep_compressed, file_format)
    check_single_precision(single_precision, file_format)
    _check_client(client, file_format)
    output = _Output(folder, name, file_format, overwrite, level, single_precision, keep_compressed)
    selection, corners = check_selection(only, drop, slices), check_box(box)
    room = None if scratch is None else folder_at(scratch, "scratch space", storage_options)
    require_device(device, client)
    check_holds_files(folder, file_format)
    store = open_source(source, storage_options=storage_options)
    changes = {"only": only, "drop": drop, "slices": slices, "box": box is not None}
    is_copied = gets_copies(store, name, file_format, keep_compressed=keep_compressed, **changes)
    store.warnings += part_warnings(store)
    part_of = partial(
        select, selection=selection, with_coordinates=file_format not in ("npy", "raw")
    )
    opened = part_of(store)
    team = Workers(
        [opened],
        client=client,
        count=workers,
        device=device,
        headers=decoding_headers(opened),
        progress=progress,
    )
    with Runner(team, progress=progress) as runner:
        particles = ParticleExport(
            store, corners, runner, folder, room, is_file=file_format != "zarr", progress=progress
        )
        opened = opened if particles.source is store else part_of(particles.source)
        plain_plan = partial(
            make_plan,
            rules=gather_rules({}, None, None),
            zarr_format=zarr_format,
            plain=True,
            is_zarr=file_format == "zarr",
        )
        if keep_compressed:
            plan = with_streams_kept(opened, file_format)
        else:
            plan = with_bounds_recorded(plain_plan(opened), file_format)
        if is_copied:
            return write_plain_copies(plan, runner, folder, name, file_format, overwrite, level)
        if portable:
            readable = store if particles.needs_sorting else opened
            plan = portable_plan(plan, readable, runner, plain_plan)
        return output.write(plan, opened, particles, runner)


def _format_of(given: str | None, folder: Folder, name: str) -> str:
    """Return the format that was asked for, or else the one that the target's suffix stands for."""
    suffix = "" if is_in_store(folder) else PurePosixPath(name).suffix.lower()
    file_format = given or FORMATS_BY_SUFFIX.get(suffix, "zarr")
    formats = sorted({"zarr", *FORMATS_BY_SUFFIX.values(), *SNAPSHOT_FORMATS})
    if file_format not in formats:
        raise UsageError(must_be("file_format", f"one of {', '.join(formats)}", file_format))
    return file_format


def _check_client(client: Any, file_format: str) -> None:
    if file_format != "zarr" and client is not None:
        raise UsageError(
            "one file cannot safely be written from several machines",
            Remedy("give no {}", Setting("client")),
        )


@dataclass(frozen=True)
class _Output:
    """Where `decompress_store` writes, and in which format."""

    folder: Folder
    name: str
    file_format: str
    overwrite: bool
    deflate_level: int
    single_precision: bool
    keep_compressed: bool

    def write(
        self, plan: Plan, source: Source, particles: ParticleExport, runner: Runner
    ) -> Report:
        """Carry out a plan for `source`: into a Zarr store, a snapshot's files or one file."""
        folder, overwrite = self.folder, self.overwrite
        if self.file_format == "zarr":
            job = Job(_with_strict_json(plan), target_in(folder), runner, overwrite)
            return particles.write_store(job, partial(run_job, target=self.name, label="Restoring"))
        arguments = plan, runner, folder, self.name, self.file_format
        if self.file_format in SNAPSHOT_FORMATS:
            write = partial(
                write_snapshot,
                *arguments,
                overwrite=overwrite,
                single_precision=self.single_precision,
            )
            return particles.write_file(source, write, overwrite=overwrite or not file_at(folder))
        finish = partial(_record_selections, source) if self.keep_compressed else None
        write = partial(write_file, *arguments, overwrite, self.deflate_level, finish=finish)
        return particles.write_file(source, write, overwrite=overwrite)


def _record_selections(source: Source, draft: Path, _written: object) -> None:
    """End a file in a record of what was selected, if anything was, for `verify` to read.

    The record has no digests, so no job takes the file for one that it has finished.
    """
    if selections := selections_in(source.details):
        JobRecord("", "", {}, {}, selections).append_to(draft)


def _with_strict_json(plan: Plan) -> Plan:
    """Return the plan with each NaN or infinity in an attribute turned into text.

    Python's JSON has a bare NaN, for which other readers refuse the whole array.
    """
    warnings = list(plan.warnings)

    def strict(value: Any, where: str) -> Any:
        if isinstance(value, dict):
            return {key: strict(item, f"{where}/{key}") for key, item in value.items()}
        if isinstance(value, list):
            return [strict(item, where) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            warnings.append(f"the attribute {where} has {value} as text, as JSON lacks that number")
            return json.dumps(value)
        return value

    groups = {path: strict(attributes, path) for path, attributes in plan.source.groups.items()}
    arrays = [replace(a, attributes=strict(a.attributes, a.path)) for a in plan.arrays]
    source = replace(plan.source, groups=groups)
    return replace(plan, source=source, arrays=arrays, warnings=list(dict.fromkeys(warnings)))
