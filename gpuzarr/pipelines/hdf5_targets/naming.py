"""Decides which format a target has, and from its name which files it will be."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from gpuzarr.errors import UsageError, os_errors
from gpuzarr.messages import Message, Remedy, Setting, must_be
from gpuzarr.pipelines.export.files import FORMATS_BY_SUFFIX
from gpuzarr.pipelines.planning.hdf5_originals import left_out_of, originals_by_name
from gpuzarr.pipelines.planning.plan import Plan
from gpuzarr.sources.core.netcdf_details import NETCDF
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.snapshots import sets
from gpuzarr.sources.snapshots.layout import particle_type
from gpuzarr.storage.details import selections_in
from gpuzarr.storage.locations import File, exists, file_at, folder_at
from gpuzarr.storage.protocol import Folder
from gpuzarr.storage.targets import check_holds_files

SUFFIXES = {"hdf5": ".hdf5", "netcdf": ".nc"}
# Since version 0.1.0, a command makes a Zarr store of any other name, such as *.hdf or *.he5.
_DECIDING_SUFFIXES = (".h5", ".hdf5", ".nc", ".nc4")


@dataclass(frozen=True)
class FileTarget:
    """The files that a job writes."""

    name: str
    """The target as the user gave it."""
    file_format: str
    folder: Folder | None
    """The folder that the user named. None if the target is one file."""
    places: list[Folder]
    originals: list[File]
    """The file that each is a copy of. Empty if the source is laid out anew, in one file."""


def check_format(file_format: Any, place: Folder) -> str:
    """Return "zarr", "hdf5" or "netcdf". With no format given, any target is a Zarr store."""
    if file_format is None:
        return "zarr"
    if file_format not in ("zarr", *SUFFIXES):
        raise UsageError(must_be("file_format", "zarr, hdf5 or netcdf", file_format))
    check_holds_files(place, file_format)
    return str(file_format)


def format_by_name(name: str) -> str | None:
    """Return the format that a target's name asks for on the command line, or None for a store.

    A name like a file's still means a store if a folder of that name is there.
    """
    if not name.lower().endswith(_DECIDING_SUFFIXES):
        return None
    place = folder_at(name, "target")
    with os_errors(f"cannot read {name}"):
        return None if exists(place) and file_at(place) is None else _format_of_suffix(name)


def _format_of_suffix(name: str) -> str | None:
    found = FORMATS_BY_SUFFIX.get(PurePosixPath(name).suffix.lower())
    return found if found in SUFFIXES and not name.endswith("/") else None


def refuse_zarr_settings(file_format: str, **given: Any) -> None:
    """Refuse any of these settings that is given, as only a Zarr store has it."""
    if name := next((name for name, value in given.items() if value), None):
        raise UsageError(
            Message("{} is for Zarr stores, not for {} files", Setting(name), file_format),
            Remedy("leave it out, or write a Zarr store"),
        )


def file_target(plan: Plan, file_format: str, name: str, place: Folder) -> FileTarget:
    """Return the files that a plan is to be written to."""
    source, is_netcdf = plan.source, NETCDF in plan.source.details.get("", {})
    is_copied = _is_unaltered(plan) and (is_netcdf or file_format == "hdf5")
    originals = source.hdf5_files if is_copied else []
    if _format_of_suffix(name):
        return FileTarget(
            name, file_format, None, [place], originals if len(originals) == 1 else []
        )
    if file_at(place):
        raise UsageError(
            f"the target {place.location} is a file, but only a name that ends in "
            f"{SUFFIXES[file_format]} gives one: choose another name"
        )
    if not originals:
        own = _stem(source) + SUFFIXES[file_format]
        return FileTarget(name, file_format, place, [place.child(own)], [])
    files = originals_by_name(source)
    return FileTarget(name, file_format, place, list(map(place.child, files)), list(files.values()))


def _is_unaltered(plan: Plan) -> bool:
    """Return whether the plan's arrays are the source's datasets, as its files have them.

    A snapshot may lack some fields of its particles, as all its counts and indexes still hold.
    """
    source = plan.source
    kinds = {array.path: array.dtype.kind for array in source.arrays}
    is_unpacked = any(kinds[a.path] in "iu" and a.dtype.kind == "f" for a in plan.arrays)
    is_sliced = any(entry["slices"] for entry in selections_in(source.details))
    types = {particle_type(array.path) for array in source.arrays} - {None}
    keeps_counts = all(particle_type(path) in types for path in left_out_of(source))
    return keeps_counts and not (is_unpacked or is_sliced)


def _stem(source: Source) -> str:
    """Return the name for the one file of a source: its own, without a part's number or suffix."""
    names = [file.name for file in source.files]
    patterns = [sets.split(name)[0] for name in names]
    if patterns and patterns[0] and patterns.count(patterns[0]) > 1:
        return patterns[0].stem
    own = PurePosixPath(names[0] if len(names) == 1 else source.name)
    if source.name.startswith("<"):  # values in memory
        return "data"
    return own.stem if own.suffix[1:2].isalpha() else own.name
