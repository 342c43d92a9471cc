"""What verifying HDF5 or NetCDF files with the gpuzarr filter needs, beyond what a store does."""

from __future__ import annotations

import itertools
import json
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.format.elements import DType
from gpuzarr.indexing.regular_grid import Region, RegularGrid, describe, overlap
from gpuzarr.pipelines.verification.tasks import Checker, Findings
from gpuzarr.sources.core.attributes import HDF5_DETAILS
from gpuzarr.sources.core.bound_marks import MARKS
from gpuzarr.sources.core.characters import joined_strings
from gpuzarr.sources.core.concat import parts_with
from gpuzarr.sources.core.protocol import Reader, Scratch, Source, SourceArray, fill_of
from gpuzarr.sources.hdf5.arrays import Hdf5Array
from gpuzarr.sources.hdf5.job_record import read_job_record
from gpuzarr.sources.hdf5.types import type_from
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.snapshots.dimensions import added_names
from gpuzarr.sources.snapshots.tipsy.gadget_units import (
    GADGETS_POWERS,
    LENGTH,
    MASS,
    SPEED,
    for_gadgets_powers,
)
from gpuzarr.sources.snapshots.tipsy.parameters import UNITS
from gpuzarr.storage.details import DATA
from gpuzarr.text import counted

_CHECKSUMMED = {"gpuzarr", "fletcher32", "deflate", "bzip2"}


def is_compressed_hdf5(source: Source) -> bool:
    """Return whether a source is HDF5 with the gpuzarr filter, or was written by `compress`."""
    has_filter = any(isinstance(a, Hdf5Array) and a.has_filter for a in source.arrays)
    return has_filter or any(map(read_job_record, source.hdf5_files[:1]))


class _Dataset(NamedTuple):
    name: str
    """With that of its file, if there are several."""
    chunks: RegularGrid


@dataclass(frozen=True)
class ChunkChecker(Checker):
    """Verifies an array of HDF5 files, and names each chunk that has a fault."""

    datasets: tuple[_Dataset, ...] = field(default=(), kw_only=True)
    """Those that make up the array, end to end. Empty if its chunks are not told apart."""

    def _sound_objects(self, region: Region, findings: Findings) -> dict[str, Region]:
        if not self.datasets:
            findings.objects += not any(axis.start for axis in region)
            return super()._sound_objects(region, findings)
        starts = (0, *itertools.accumulate(dataset.chunks.shape[0] for dataset in self.datasets))
        found = {}
        for index, rows, _ in parts_with(starts, region[0]):
            (name, chunks), own = self.datasets[index], (rows, *region[1:])
            for chunk in map(chunks.region, chunks.overlapping(own)):
                part = overlap(chunk, own)
                findings.objects += all(
                    a.start == b.start for a, b in zip(part, chunk, strict=True)
                )
                in_array = slice(starts[index] + part[0].start, starts[index] + part[0].stop)
                found[name + describe(chunk)] = (in_array, *part[1:])
        return found


def datasets_in(array: SourceArray) -> tuple[_Dataset, ...]:
    """Return the datasets for an array's `ChunkChecker`."""
    if not (isinstance(array, Hdf5Array) and array.has_filter):
        return ()
    holders = [holder for holder in array.holders if 0 not in holder.shape]
    if any(h.is_virtual for h in holders) or sum(h.shape[0] for h in holders) != array.shape[0]:
        return ()
    return tuple(
        _Dataset(
            f"{posixpath.basename(holder.id[0])}:" * (len(holders) > 1) + array.path,
            RegularGrid((holder.shape[0], *array.shape[1:]), holder.chunks or holder.shape),
        )
        for holder in holders
    )


def unchecked_datasets(store: Source) -> Iterator[str]:
    """Yield a warning if some datasets have no checksums."""
    paths = [
        array.path
        for array in store.arrays
        if isinstance(array, Hdf5Array)
        and any(h.stored_nbytes and _CHECKSUMMED.isdisjoint(h.filters) for h in array.holders)
    ]
    if paths:
        yield (
            f"there are no checksums in {counted(len(paths), 'dataset')} without the filter, such "
            f"as /{paths[0]}, so only a comparison with the source shows damage there"
        )


@dataclass(frozen=True)
class _ConvertingReader:
    reader: Reader
    dtype: DType

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        return to_host(self.reader.read(region)).astype(self.dtype)


def with_strings_as_in(store: Source, origin: Source) -> Source:
    """Return NetCDF files with their char variables as strings, where the source has strings."""
    shapes = {array.path: array.shape for array in origin.arrays}
    strings = {p: own for p, own in joined_strings(store).items() if own.shape == shapes.get(p)}
    return replace(store, arrays=[strings.get(array.path, array) for array in store.arrays])


def as_in_files(origin: Source, store: Source) -> Source:
    """Return a source with the names and types that its arrays got in HDF5 files.

    HDF5 has no array without a name, no times and no UTF-32. NetCDF has no booleans or float16.
    What the files hold although Zarr could not is no longer missed, but is not compared either.
    """
    arrays, stored = origin.arrays, {array.path: array for array in store.arrays}
    if [array.path for array in arrays] == [""] and len(stored) == 1:
        arrays = [replace(arrays[0], path=path) for path in stored]
    added = added_names(origin)
    arrays = [_without_additions(array, added.get(array.path)) for array in arrays]
    groups = {path: dict(attributes) for path, attributes in origin.groups.items()}
    groups.get("", {}).pop(HDF5_DETAILS, None)  # it is no attribute of the files
    if _has_restated_units(origin, store):
        groups[UNITS] |= for_gadgets_powers(groups[layout.HEADER], groups[UNITS])
        arrays = list(map(_with_gadgets_powers, arrays))
    arrays = [
        replace(a, attributes=_as_written(a.attributes, stored.get(a.path, a).attributes))
        for a in arrays
    ]
    copied = set(origin.restated) & set(store.restated)
    unseen = [note.partition(": ")[0] for note in origin.not_held if note in copied]
    return replace(
        origin,
        arrays=[_converted(array, stored.get(array.path, array).dtype) for array in arrays],
        groups={path: _as_written(own, store.groups.get(path, {})) for path, own in groups.items()},
        details={
            path: _respelt(entry, store.details.get(path, {}))
            for path, entry in origin.details.items()
        },
        not_carried=[note for note in origin.not_carried if note not in copied],
        not_held=[note for note in origin.not_held if note not in copied],
        cautions=[*origin.cautions, *(f"{what} is there, but was not compared" for what in unseen)],
    )


def _without_additions(array: SourceArray, added: tuple[str, ...] | None) -> SourceArray:
    """Drop what gpuzarr gave a source of its own making: its bounds, and names for its axes."""
    attributes = {name: value for name, value in array.attributes.items() if name not in MARKS}
    names = (
        None if array.has_added_names or array.dimension_names == added else array.dimension_names
    )
    return replace(array, attributes=attributes, dimension_names=names)


def _has_restated_units(origin: Source, store: Source) -> bool:
    """Return whether a Tipsy source's units have been restated, which adds `Parameters`."""
    known = {**origin.groups.get(layout.HEADER, {}), **origin.groups.get(UNITS, {})}
    needed = {LENGTH, MASS, SPEED, "Time", *["HubbleParam"] * ("Redshift" in known)}
    is_added = "Parameters" in store.groups.keys() - origin.groups.keys()
    return is_added and UNITS in origin.groups and needed <= known.keys()


def _with_gadgets_powers(array: SourceArray) -> SourceArray:
    is_particles = layout.particle_type(array.path) is not None
    powers = GADGETS_POWERS.get(posixpath.basename(array.path), {}) if is_particles else {}
    return replace(array, attributes=array.attributes | powers)


def _as_written(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the source's attributes, each in the file's form if that is one that it can get.

    NetCDF has no booleans, and what is neither numbers nor text is JSON. It does not tell a number
    from a list of one, and HDF5 shows each of its numbers as such a list.
    """

    def in_form(value: Any, found: Any) -> Any:
        return found if found in (value, [value], json.dumps(value)) or [found] == value else value

    return {n: in_form(value, theirs[n]) if n in theirs else value for n, value in ours.items()}


def _respelt(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """Return a node's details with the copy's spelling of its data, if that means the same.

    Each version of HDF5's format has its own bytes for the same type.
    """
    is_same = DATA in ours and _decoded(ours[DATA]) == _decoded(theirs.get(DATA, {}))
    return ours | {DATA: theirs[DATA]} if is_same else ours


def _decoded(data: dict[str, Any]) -> dict[str, Any]:
    """Return data with the types of its named types, null datasets and their attributes decoded."""

    def typed(record: dict[str, Any]) -> dict[str, Any]:
        return record | {"type": type_from(record["type"])}

    return {
        what: typed(value) | {"attributes": {a["name"]: typed(a) for a in value["attributes"]}}
        if what.startswith("member ")
        else value
        for what, value in data.items()
    }


def _converted(array: SourceArray, dtype: DType) -> SourceArray:
    kinds = array.dtype.kind + dtype.kind
    is_widened = array.dtype == np.float16 and dtype == np.float32
    if not (is_widened or kinds in ("bi", "Mi", "mi", "UT")):
        return array
    fill = fill_of(array.fill_value, array.dtype).astype(dtype)[()]
    reader = _ConvertingReader(array.reader, dtype)
    return replace(array, dtype=dtype, reader=reader, fill_value=fill)
