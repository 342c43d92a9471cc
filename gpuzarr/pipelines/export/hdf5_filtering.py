"""Decides which datasets of an HDF5 or NetCDF target get the gpuzarr filter, and in what chunks.

In the plan that comes of it, an array has the filter if it has settings.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from gpuzarr.backends.hdf5_plugin import register_with_h5py
from gpuzarr.codecs.configuration import to_json
from gpuzarr.errors import UsageError
from gpuzarr.format.elements import is_float
from gpuzarr.format.hdf5_filter import FILTER_ID, filter_options
from gpuzarr.format.settings import check_flag
from gpuzarr.format.tiling import Shape
from gpuzarr.messages import Message, Remedy, Setting
from gpuzarr.pipelines.export.bound_attributes import with_bound
from gpuzarr.pipelines.planning.layout import Layout, plan_layout
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.pipelines.planning.planner import make_plan
from gpuzarr.pipelines.planning.rules import Rules
from gpuzarr.sources.core.columns import column_paths
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.hdf5.details import HDF5
from gpuzarr.sources.hdf5.files import import_h5py
from gpuzarr.sources.hdf5.types import dtype_of, type_from
from gpuzarr.sources.snapshots.gadget.swift_cells import CELLS
from gpuzarr.sources.snapshots.layout import particle_group, particle_type

# HDF5 1 caches 1 MiB of each dataset. It decodes a larger chunk again for every read of a part.
_MOST_CHUNK_BYTES = 1 << 20
# Chunks come to at least half of this. With smaller ones, the cost for each would show.
_LEAST_CHUNK_BYTES = 128 << 10
# swiftsimio reads runs of neighbouring cells.
_CELLS_A_CHUNK = 8
# An exact dataset below this size saves too little to be worth the need for the filter.
_LEAST_EXACT_BYTES = 16 << 10
# HDF5 1 counts a chunk's bytes in 32 bits, and noise takes a little more room once it is coded.
_HDF5_CHUNK_BYTES = 3 << 30
LIBRARY_VERSIONS = ("v110", "latest")
"""From the format of HDF5 1.10 on, a dataset's list of chunks has checksums."""


@dataclass(frozen=True)
class Chunking:
    """The rule for the chunks of an array, which also serves for its part in each file of a set."""

    given: Shape | None
    most_bytes: int

    @classmethod
    def of(cls, source: Source, array: ArrayPlan) -> Chunking:
        """Make the rule for an array of a plan. SWIFT's particles get a few cells to a chunk."""
        given = array.layout.chunks if array.layout.has_given_chunks else None
        number = particle_type(array.path)
        index = None if number is None else f"{CELLS}/Counts/{particle_group(number)}"
        cells = next((math.prod(a.shape) for a in source.arrays if index and a.path == index), 0)
        wanted = _CELLS_A_CHUNK * array.source.nbytes // cells if cells else _MOST_CHUNK_BYTES
        return cls(given, min(max(wanted, _LEAST_CHUNK_BYTES), _MOST_CHUNK_BYTES))

    def layout(self, array: SourceArray) -> Layout:
        """Return a dataset's layout. Chunks of a fair size stay, as readers may count on them."""
        chunks, own_bytes = self.given, math.prod(array.chunks or [0]) * array.dtype.itemsize
        if chunks is None and _LEAST_CHUNK_BYTES // 2 <= own_bytes <= self.most_bytes:
            chunks = array.chunks
        if chunks:  # HDF5 refuses a chunk that is longer than its dataset
            chunks = tuple(max(min(pair), 1) for pair in zip(chunks, array.shape, strict=True))
        layout = plan_layout(array, chunks, None, sharded=False, chunk_bytes=self.most_bytes)
        return replace(layout, has_given_chunks=self.given is not None)


def check_keep_compressed(keep_compressed: Any, file_format: str) -> None:
    """Refuse to keep streams in a format that has no filter for them."""
    check_flag("keep_compressed", keep_compressed)
    if keep_compressed and file_format not in ("hdf5", "netcdf"):
        raise UsageError(
            Message(
                "{} is for HDF5 and NetCDF files, not for {}",
                Setting("keep_compressed"),
                file_format,
            ),
            Remedy("name the target *.hdf5 or *.nc, or for a Zarr store use `gpuzarr compress`"),
        )


def with_streams_kept(store: Source, file_format: str) -> Plan:
    """Return the plan for a file that has the store's own streams wherever they fit."""
    plan = make_plan(store, Rules(), 3, keeps_values=True, is_zarr=False)
    plan = with_filters_planned(plan, file_format)
    return replace(plan, arrays=list(map(with_new_bound, plan.arrays)))


def with_filters_planned(plan: Plan, file_format: str) -> Plan:
    """Return the plan with HDF5's chunks, and with no settings for what is stored unfiltered."""
    plan, columns = replace(plan, warnings=list(plan.warnings)), set(column_paths(plan.source))
    arrays = []
    for array in plan.arrays:
        fits = array.path not in columns and _takes_filter(plan, array, file_format)
        if array.settings and array.settings.is_lossy and array.rounds and not fits:
            plan.warnings.append(
                f"/{array.path} stays exact, as the HDF5 filter takes only arrays of plain numbers"
            )
        if not (fits and is_worth_filtering(array)):
            reason = array.exact_because or (None if fits else "no filter")
            array = replace(array, settings=None, copies_streams=False, exact_because=reason)
        elif array.copies_streams:
            layout = plan_layout(array.source, array.layout.chunks, None, sharded=False)
            array = replace(array, layout=layout)
        else:
            array = replace(array, layout=Chunking.of(plan.source, array).layout(array.source))
        if array.settings:
            _check_chunk_size(array)
        arrays.append(array)
    return replace(plan, arrays=arrays)


def is_worth_filtering(array: ArrayPlan) -> bool:
    """Return whether an array's dataset is to get the filter.

    Coordinates and small exact datasets do not, so that any program can at least list the file.
    """
    part = array.source
    if not (array.settings and part.shape and part.nbytes):
        return False
    is_coordinate = array.exact_because == "coordinate" and len(part.shape) == 1
    return array.settings.is_lossy or not (is_coordinate or part.nbytes < _LEAST_EXACT_BYTES)


def _takes_filter(plan: Plan, array: ArrayPlan, file_format: str) -> bool:
    """Return whether the array's dataset will hold numbers in the bytes that NumPy has for them."""
    if not array.layout.shape or (file_format == "netcdf" and array.dtype in ("?", "f2")):
        return False
    recorded = plan.source.details.get(array.path, {}).get(HDF5, {}).get("type")
    if recorded is None or array.settings is None:
        return True
    h5t, kind = import_h5py().h5t, type_from(recorded)
    if kind.get_class() == h5t.FLOAT:  # one of fewer bits becomes an ordinary float if it is lossy
        return bool(array.settings.is_lossy or is_usual_type(kind))
    return is_usual_type(kind)


def is_usual_type(kind: Any) -> bool:
    """Return whether an HDF5 type is the one that h5py gives to NumPy's numbers or booleans."""
    dtype = dtype_of(kind)
    return dtype.kind in "biufc" and bool(kind == import_h5py().h5t.py_create(dtype.str))


def _check_chunk_size(array: ArrayPlan) -> None:
    if math.prod(array.layout.chunks) * array.dtype.itemsize > _HDF5_CHUNK_BYTES:
        raise UsageError(
            f"the chunks {array.layout.chunks} of /{array.path} are too large for HDF5",
            Remedy("give {} of up to 3 GiB", Setting("chunks")),
        )


def with_new_bound(array: ArrayPlan) -> ArrayPlan:
    """Return an array whose bound is settled, with the bounds of its values as attributes."""
    if not is_float(array.dtype):
        return array
    array = with_bound(array, array.source.codec_settings)
    return with_bound(array, to_json(array.settings)) if array.settings and array.rounds else array


def versions_for(plan: Plan) -> tuple[str, str] | None:
    """Return h5py's `libver` for a plan's file. One without the filter gets the oldest format."""
    return LIBRARY_VERSIONS if any(array.settings for array in plan.arrays) else None


def set_filter(properties: Any, array: ArrayPlan) -> None:
    """Give a dataset's creation properties the array's chunks, and the filter with its settings."""
    assert array.settings
    register_with_h5py()  # which adds its name, the type and the chunk shape to the dataset
    properties.set_chunk(array.layout.chunks)
    properties.set_filter(
        FILTER_ID, import_h5py().h5z.FLAG_MANDATORY, filter_options(array.settings)
    )


def room_for_chunks(most: Shape, array: ArrayPlan) -> Shape:
    """Return a dataset's maximum shape, grown to one chunk where a store's chunks were longer."""
    return tuple(map(max, most, array.layout.chunks))
