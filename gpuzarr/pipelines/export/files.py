"""Restores a store into one file. The workers write their blocks straight into their places."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuzarr.errors import UsageError, os_errors
from gpuzarr.format.elements import DType
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import whole
from gpuzarr.messages import Remedy, Setting
from gpuzarr.pipelines.export.chunked_output import ChunkWriter, Place
from gpuzarr.pipelines.export.hdf5_filtering import versions_for
from gpuzarr.pipelines.export.hdf5_output import lay_out_hdf5
from gpuzarr.pipelines.export.hdf5_streams import Filling, fill_by_workers
from gpuzarr.pipelines.export.netcdf_output import lay_out_netcdf, within_netcdf
from gpuzarr.pipelines.export.tables import with_tables_joined
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.overlap import gpu_for, run_overlapped
from gpuzarr.pipelines.runtime.runner import Assignment, Runner
from gpuzarr.pipelines.runtime.survey import Survey, survey_arrays
from gpuzarr.pipelines.runtime.workspace import Workspace
from gpuzarr.pipelines.writing.report import ArrayReport, Report, planned
from gpuzarr.pipelines.writing.tasks import Written
from gpuzarr.sources.core.protocol import fill_of
from gpuzarr.sources.core.strided import c_strides
from gpuzarr.sources.flat.npy import header_for
from gpuzarr.sources.formats import HDF5, NETCDF3, NPY, outer_format_of
from gpuzarr.sources.hdf5.drafts import opened_draft
from gpuzarr.sources.hdf5.files import import_h5py
from gpuzarr.storage.locations import check_apart, exists, file_at
from gpuzarr.storage.protocol import Folder

FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), "hdf5"),
    **dict.fromkeys((".nc", ".nc4"), "netcdf"),
    **dict.fromkeys((".raw", ".bin", ".dat", ".f32", ".f64", ".d64"), "raw"),
    ".npy": "npy",
}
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
    label: str = "Restoring",
    finish: Callable[[Path, dict[str, Written]], None] | None = None,
) -> Report:
    """Write the plan's arrays into one file, which takes its name once it is whole.

    Just before that, `finish` gets the file and what each array has in it, by the array's path.
    """
    plan = within_netcdf(plan) if file_format == "netcdf" else plan
    source, start = plan.source, time.perf_counter()
    with os_errors(f"cannot write {name}"):
        is_single = file_format in ("npy", "raw")
        joined = with_tables_joined(plan) if is_single else plan
        check_file_target(joined, place, file_format, overwrite)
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
            written = {a.path: Written(1, a.source.nbytes, None, None) for a in plan.arrays}
            written |= _write_streams(plan, runner, label, place, draft, places, surveys)
            backends.update(filter(None, (part.backend for part in written.values())))
            if finish:
                finish(draft, written)
            size = draft.stat().st_size
    report = planned(plan, name)
    return replace(
        report,
        status="written",
        format=file_format,
        arrays=tuple(_as_written(array, written[array.path]) for array in report.arrays),
        warnings=(*report.warnings, *runner.workers.warnings),
        backends=tuple(sorted(backends)),
        compressed_nbytes=size,
        seconds=runner.workers.seconds_since(start),
    )


def _as_written(array: ArrayReport, written: Written) -> ArrayReport:
    array = replace(array, shards=None, objects=written.objects, objects_written=written.objects)
    if array.mode is None:
        return replace(array, chunks=array.shape)
    return replace(array, compressed_nbytes=written.nbytes)


@contextlib.contextmanager
def _reopened(plan: Plan, draft: Path, *, is_shared: bool) -> Iterator[Any]:
    """Open a laid-out HDF5 file. It has no buffer if workers write to other parts meanwhile."""
    with (
        opened_draft(draft, is_buffered=not is_shared) as file,
        import_h5py().File(file, "r+", libver=versions_for(plan)) as root,
    ):
        yield root


def _needed(array: ArrayPlan, survey: Survey, blank: Any) -> RangeSet:
    """Return the blocks to write, if what is not written reads as `blank` and takes no room."""
    fills = {fill_of(f, array.dtype).tobytes() for f in (blank, array.source.fill_value)}
    return survey.occupied if len(fills) == 1 else RangeSet.span(0, array.layout.blocks.count)


def _block_reader(plan: Plan, array: ArrayPlan, survey: Survey) -> BlockReader:
    label = plan.source.label(array.path)
    return BlockReader.of(label, array.source, array.layout.blocks, survey.stored)


def _write_streams(
    plan: Plan,
    runner: Runner,
    label: str,
    place: Folder,
    draft: Path,
    places: Mapping[str, Place],
    surveys: list[Survey],
) -> dict[str, Written]:
    """Fill the datasets that have the gpuzarr filter. Returns what each got, by its path."""
    filtered = [pair for pair in zip(plan.arrays, surveys, strict=True) if pair[0].settings]
    if not filtered:
        return {}
    with _reopened(plan, draft, is_shared=False) as root:
        fillings = []
        for array, survey in filtered:
            dataset, native = root[places[array.path]], array.dtype.newbyteorder("=")
            blocks = _needed(array, survey, dataset.fillvalue)
            block_reader = _block_reader(plan, array, survey)
            fillings.append(Filling(replace(array, dtype=native), dataset, block_reader, blocks))
        results = fill_by_workers(runner, label, place, fillings)
    return {array.path: written for (array, _), written in zip(filtered, results, strict=True)}


def _write_values(
    plan: Plan, runner: Runner, draft: Path, places: Mapping[str, Place], surveys: list[Survey]
) -> set[str]:
    """Decode each unfiltered array into its place. Returns the names of the back ends used."""
    assignments = []
    with contextlib.ExitStack() as stack:
        if any(isinstance(place, bytes) for place in places.values()):
            root = stack.enter_context(_reopened(plan, draft, is_shared=True))
        for array, survey in zip(plan.arrays, surveys, strict=True):
            if (place := places.get(array.path)) is None or array.settings:
                continue
            block_reader = _block_reader(plan, array, survey)
            needed = _needed(
                array, survey, root[place].fillvalue if isinstance(place, bytes) else None
            )
            if isinstance(place, bytes):
                write = ChunkWriter(root[place], array.dtype).write
            else:
                write = _ContiguousWriter(draft, place, array.dtype).write
            # Only this process can add chunks, and a user's cluster may not see the draft.
            if isinstance(place, bytes) or runner.workers.is_users:
                block_reader = replace(block_reader, is_held=True)
            assignments.append(Assignment(None, write, block_reader, needed))
        is_minor = any(array.settings for array in plan.arrays)  # those are the most of it
        results = runner.run_blocks("Restoring", assignments, minor=is_minor)
        return {name for _, names in results for name in names}


def check_file_target(plan: Plan, place: Folder, file_format: str, overwrite: bool) -> None:
    """Refuse a file that cannot hold the plan, or whose writing would destroy something."""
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
