"""Restores a store into one file. The workers write their blocks straight into their places."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpuzarr.errors import UsageError, os_errors
from gpuzarr.format.elements import DType
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import whole
from gpuzarr.messages import Remedy, Setting
from gpuzarr.pipelines.export.chunked_output import ChunkWriter, Place
from gpuzarr.pipelines.export.hdf5_output import lay_out_hdf5
from gpuzarr.pipelines.export.netcdf_output import lay_out_netcdf, within_netcdf
from gpuzarr.pipelines.export.tables import with_tables_joined
from gpuzarr.pipelines.planning.plan import Plan
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.overlap import gpu_for, run_overlapped
from gpuzarr.pipelines.runtime.runner import Assignment, Runner
from gpuzarr.pipelines.runtime.survey import Survey, survey_arrays
from gpuzarr.pipelines.runtime.workspace import Workspace
from gpuzarr.pipelines.writing.report import Report, planned
from gpuzarr.sources.core.protocol import fill_of
from gpuzarr.sources.core.strided import c_strides
from gpuzarr.sources.flat.npy import header_for
from gpuzarr.sources.formats import HDF5, NETCDF3, NPY, outer_format_of
from gpuzarr.sources.hdf5.files import import_h5py
from gpuzarr.storage.locations import check_apart, exists, file_at
from gpuzarr.storage.protocol import Folder

# What a file may be, if one of each format is to replace it. None stands for no known format.
_REPLACEABLE = {"raw": (None,), "npy": (NPY,), "hdf5": (HDF5,), "netcdf": (HDF5, NETCDF3)}


@dataclass(frozen=True)
class _ContiguousWriter:
    """Writes an array that lies in the file as one run of bytes, in C order, from `offset` on."""

    path: Path
    offset: int
    dtype: DType

    def write(self, block_reader: BlockReader, blocks: RangeSet) -> set[str]:
        """Write blocks into their places. Returns the names of the back ends that decoded them."""
        shape = block_reader.blocks.shape
        strides = c_strides(shape, self.dtype.itemsize)

        def step(workspace: Workspace, block: int) -> str:
            for region, values in workspace.decoded_strips(
                block_reader, block, block_reader.blocks.piece
            ):
                start = self.offset + sum(a.start * s for a, s in zip(region, strides, strict=True))
                cut = [axis for axis, full in enumerate(whole(shape)) if region[axis] != full]
                with self.path.open("r+b") as file:
                    for index in np.ndindex(values.shape[: max(cut, default=0)]):
                        run = np.ascontiguousarray(values[(*index, ...)], self.dtype)
                        file.seek(start + sum(map(int.__mul__, index, strides)))
                        file.write(run.reshape(-1).view(np.uint8).data)
            return workspace.backend_name

        with os_errors(f"cannot write {self.path}"):
            gpu = gpu_for(block_reader) if block_reader.streams else None
            names = run_overlapped(step, blocks, block_reader.block_bytes, gpu)
        return set(names) if block_reader.streams else set()


def write_file(
    plan: Plan,
    runner: Runner,
    place: Folder,
    name: str,
    file_format: str,
    overwrite: bool,
    deflate: int = 0,
) -> Report:
    """Writes the plan's arrays into one file, which takes its name once it is whole."""
    plan = within_netcdf(plan) if file_format == "netcdf" else plan
    source, start = plan.source, time.perf_counter()
    with os_errors(f"cannot write {name}"):
        is_single = file_format in ("npy", "raw")
        joined = with_tables_joined(plan) if is_single else plan
        _check_target(joined, place, file_format, overwrite)
        blocks = [(array.source, array.layout.blocks) for array in plan.arrays]
        surveys = survey_arrays(runner, source, blocks, strict=True)
        check_apart(place.location, (link for survey in surveys for link in survey.links))
        if len(joined.source.groups) < len(source.groups):  # its one array is a table
            plan, surveys = (
                joined,
                [Survey(RangeSet.span(0, joined.arrays[0].layout.blocks.count), None)],
            )
        with place.staged_file("") as draft:
            lay_out = lay_out_netcdf if file_format == "netcdf" else lay_out_hdf5
            places = (
                _lay_out_single(plan, draft, file_format)
                if is_single
                else lay_out(plan, draft, deflate)
            )
            backends = _write_values(plan, runner, draft, places, surveys)
            size = draft.stat().st_size
    report = planned(plan, name)
    return replace(
        report,
        status="written",
        format=file_format,
        arrays=tuple(
            replace(a, chunks=a.shape, shards=None, objects=1, objects_written=1)
            for a in report.arrays
        ),
        warnings=(*report.warnings, *runner.workers.warnings),
        backends=tuple(sorted(backends)),
        compressed_nbytes=size,
        seconds=time.perf_counter() - start - runner.workers.starting_seconds,
    )


def _write_values(
    plan: Plan, runner: Runner, draft: Path, places: Mapping[str, Place], surveys: list[Survey]
) -> set[str]:
    """Decode every array into its place in the file. Returns the names of the back ends used."""
    assignments = []
    with contextlib.ExitStack() as stack:
        if any(isinstance(place, bytes) for place in places.values()):
            # Unbuffered, as workers write to other parts of the file meanwhile.
            file = stack.enter_context(draft.open("r+b", buffering=0))
            root = stack.enter_context(import_h5py().File(file, "r+"))
        for array, survey in zip(plan.arrays, surveys, strict=True):
            if (place := places.get(array.path)) is None:
                continue
            label = plan.source.label(array.path)
            block_reader = BlockReader.of(label, array.source, array.layout.blocks, survey.stored)
            # What is not written reads as this, and takes no room.
            blank = root[place].fillvalue if isinstance(place, bytes) else None
            fills = {fill_of(f, array.dtype).tobytes() for f in (blank, array.source.fill_value)}
            needed = (
                survey.occupied if len(fills) == 1 else RangeSet.span(0, block_reader.blocks.count)
            )
            if isinstance(place, bytes):
                write = ChunkWriter(root[place], array.dtype).write
                block_reader = replace(
                    block_reader, is_held=True
                )  # so that this process does the work
            else:
                write = _ContiguousWriter(draft, place, array.dtype).write
            assignments.append(Assignment(None, write, block_reader, needed))
        return {name for _, names in runner.run_blocks("Restoring", assignments) for name in names}


def _check_target(plan: Plan, place: Folder, file_format: str, overwrite: bool) -> None:
    check_apart(place.location, plan.source.places)
    if file_format in ("npy", "raw"):
        if not plan.arrays:
            raise UsageError(f"{plan.source.name} has no array for a {file_format} file: use HDF5")
        first = plan.arrays[0]
        if len(plan.arrays) > 1:
            example = max(plan.arrays, key=lambda array: array.source.nbytes).path
            raise UsageError(
                f"{file_format} files hold one array, not {len(plan.arrays)}: "
                f"name one, such as {plan.source.name}/{example}"
            )
        if file_format == "npy" and first.dtype.name == "bfloat16":
            raise UsageError("npy files have no bfloat16: write raw or Zarr")
        if first.dtype.hasobject:
            raise UsageError(f"{file_format} files cannot hold text of varying length: use HDF5")
    file = file_at(place)
    if file is None and exists(place):
        raise UsageError(f"the target {place.location} is no plain file: choose another name")
    if file and not overwrite:
        raise UsageError(
            f"the target {place.location} exists",
            Remedy("choose another, or give {}", Setting("overwrite", True)),
        )
    if file and file.size and outer_format_of(file) not in _REPLACEABLE[file_format]:
        raise UsageError(
            f"the target {place.location} is no {file_format} file: choose another name"
        )


def _lay_out_single(plan: Plan, draft: Path, file_format: str) -> dict[str, int]:
    """Size a .npy or raw file and write its header. Returns the offset of its array, by path."""
    [array] = plan.arrays
    header = header_for(array.layout.shape, array.dtype) if file_format == "npy" else b""
    with draft.open("r+b") as file:
        file.write(header)
        file.truncate(len(header) + math.prod(array.layout.shape) * array.dtype.itemsize)
    if array.attributes or array.source.dimension_names or any(plan.source.groups.values()):
        plan.not_carried.append(f"attributes and dimension names: {file_format} files have none")
    return {array.path: len(header)}
