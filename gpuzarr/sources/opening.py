"""Opens a path, a URL or a Python object as a `Source`. A file's content decides its format."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any, NoReturn

from gpuzarr.errors import JobError, UsageError, os_errors
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape
from gpuzarr.messages import Message, Remedy, all_of
from gpuzarr.sources.core.capacity import check_array
from gpuzarr.sources.core.columns import restate_for_zarr
from gpuzarr.sources.core.protocol import Origin, Source
from gpuzarr.sources.core.source_format import Content, first_match
from gpuzarr.sources.flat import raw
from gpuzarr.sources.formats import FORMATS, outer_format_of, outer_formats
from gpuzarr.sources.hdf5.job_record import only_file_of_a_job
from gpuzarr.sources.objects.arrays import add_object
from gpuzarr.sources.snapshots import finding, rereading
from gpuzarr.sources.snapshots.gadget.labels import check_blocks, check_used
from gpuzarr.sources.zarr.zipped_folders import as_read_for
from gpuzarr.storage.locations import File, StorageOptions, exists, file_at, folder_at, name_of
from gpuzarr.storage.protocol import Folder
from gpuzarr.storage.record import JOURNAL, is_node, unfinished_parent

_RAW = all_of(["shape", "dtype"])
# What people often have instead, by its first bytes.
_UNREADABLE_FORMATS = {
    b"\x1f\x8b": "compressed with gzip: unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it first",
    b"GRIB": "a GRIB file: open it with xarray, and pass the dataset to compress_store",
    b"\x0e\x03\x13\x01": "an HDF4 file: convert it with h4toh5 first",
    b"version https://git-lfs": "a Git LFS pointer: run `git lfs pull` first",
}


def open_source(
    given: Any,
    *,
    shape: Any = None,
    dtype: Any = None,
    blocks: Any = None,
    for_store: Source | None = None,
    storage_options: StorageOptions = None,
    tolerate_faults: bool = False,
) -> Source:
    """Describe a path, a URL or a Python object as a `Source`, from its metadata.

    Arrays of text are read too, because their encoding has to be found.

    A `shape` and `dtype` mark a raw file, and `blocks` label those of Gadget's format 1. A snapshot
    is read as it was `for_store`, if that is given.
    """
    layout = raw.check_raw(shape, dtype)
    is_location = isinstance(given, str | os.PathLike)
    source = Source(name_of(given) if is_location else f"<{type(given).__name__}>")
    source.blocks = check_blocks(blocks)
    if for_store is not None:
        rereading.read_as_for(source, for_store)
    with os_errors(f"cannot read {source.name}"):
        place = folder_at(given, "source", storage_options) if is_location else None
        file = place and file_at(place)
        if file and layout:
            _add_raw(source, file, *layout)
        elif file:
            _add_file(source, file)
        elif place and not exists(place):
            _add_stem(source, place)
        elif layout:
            raise UsageError(Message("{} are for a raw file, which {} is not", _RAW, source.name))
        elif place:
            _add_folder(source, place)
        else:
            _add_python_object(source, given)
    if blocks is not None:
        check_used(source)
    for array in source.arrays:
        whole_chunks = None if array.splits_chunks else array.chunks
        check_array(source.label(array.path), array.shape, array.dtype.itemsize, whole_chunks)
    with source.restating():
        restate_for_zarr(source)
    if for_store is not None:
        source = as_read_for(source, for_store)
    if not tolerate_faults:
        if source.faults:
            raise JobError(source.faults[0])
        source.not_carried += [f"{path}: only consolidated metadata has it" for path in source.lost]
    return source


def _as_named(name: str, file: File) -> File:
    """Return the file under the name that the user gave, which may be a symbolic link.

    The other files of a snapshot lie beside the link, not beside what it leads to.
    """
    path = Path(name).expanduser()
    return File(folder_at(path.parent, "source"), path.name) if path.is_symlink() else file


def _add_file(source: Source, file: File) -> None:
    found = first_match(FORMATS, file, source.name)
    if found is None:
        _refuse(source, file)
    named = _as_named(source.name, file)
    if found.content is Content.ARRAYS:
        source.files.append(file)
        found.add(source, file)
    else:
        finding.add_set(source, found, named)
    if found.note_siblings:
        found.note_siblings(source, named)


def _add_raw(source: Source, file: File, shape: Shape, dtype: DType) -> None:
    found = outer_format_of(file)
    # Raw values may begin like a snapshot's header by chance.
    if found and found.content is Content.ARRAYS:
        raise UsageError(f"{source.name} is a {found.name} file", Remedy("give no {}", _RAW))
    source.files.append(file)
    raw.add_raw(source, file, shape, dtype)


def _refuse(source: Source, file: File) -> NoReturn:
    with file.open() as stream:
        start = stream.read(32)
    for magic, verdict in _UNREADABLE_FORMATS.items():
        if start.startswith(magic):
            raise JobError(f"{source.name} is {verdict}")
    if not start:
        raise JobError(f"{source.name} is empty")
    *names, last = "Zarr", *(found.name for found in outer_formats())
    raise JobError(
        f"{source.name} is in no format that gpuzarr knows ({', '.join(names)} or {last})",
        Remedy("if it is raw binary, give its {}", _RAW),
    )


def _add_stem(source: Source, place: Folder) -> None:
    """Add what a name means that is no file or folder: a part of a zip file, or a snapshot."""
    parent, stem = next(place.parents(), None), place.location.rpartition("/")[2]
    for above in place.parents():
        if above.location.lower().endswith(".zip") and (file := file_at(above)):
            from gpuzarr.sources.zarr.zips import add_zip

            source.files.append(file)
            add_zip(source, file, place.location.removeprefix(f"{file.location}/"))
            return
    if not (parent and parent.can_list and finding.add_from_folder(source, parent, FORMATS, stem)):
        raise UsageError(f"the source {source.name} does not exist")


def _add_folder(source: Source, folder: Folder) -> None:
    if parent := unfinished_parent(folder):
        raise JobError(f"{source.name} lies in {parent.location}, which is unfinished")
    is_store = is_node(folder) or folder.stat(JOURNAL)
    if not is_store and finding.add_from_folder(source, folder, FORMATS):
        source.folders.append(folder.location)
        return
    if not is_store and (file := only_file_of_a_job(folder)):
        _add_file(source, file)
        return
    from gpuzarr.sources.zarr.tree import add_zarr

    add_zarr(source, folder, Origin.STAMPED)


def _add_python_object(source: Source, value: Any) -> None:
    if "zarr" in sys.modules:
        from gpuzarr.sources.zarr.stores import add_if_zarr

        if add_if_zarr(source, value):
            return
    add_object(source, value)
