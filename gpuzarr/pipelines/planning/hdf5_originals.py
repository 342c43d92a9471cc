"""Says which files, and which parts of them, a copy of an HDF5 source in a folder has."""

from __future__ import annotations

from pathlib import Path

from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.formats import HDF5, outer_format_of
from gpuzarr.sources.snapshots.gadget.virtual_file import is_virtual_file, namesake_of
from gpuzarr.storage.details import selections_in
from gpuzarr.storage.locations import File


def originals_by_name(source: Source) -> dict[str, File]:
    """Return the source's HDF5 files and their companions, by the names that their copies get."""
    own = {_name_of(source, file): file for file in source.hdf5_files}
    return {file.name: file for file in companions_of(source)} | own


def _name_of(source: Source, file: File) -> str:
    """Return a file's name as the user knows it, which may be that of a symbolic link."""
    given = Path(source.name).expanduser()
    return given.name if given.is_symlink() and given.resolve() == file.local_path else file.name


def companions_of(source: Source) -> list[File]:
    """Return the HDF5 files beside the source's that it links to, and SWIFT's view of its set."""
    first = source.hdf5_files[0]
    found = [file for file in source.files if file.folder.location == first.folder.location]
    if (namesake := namesake_of(source)) and is_virtual_file(namesake, source):
        found.append(namesake)
    own = {file.location for file in source.hdf5_files}
    return [file for file in found if file.location not in own and outer_format_of(file) is HDF5]


def left_out_of(source: Source) -> frozenset[str]:
    """Return the paths of the arrays and groups that a selection has left out of a source."""
    return frozenset(path for entry in selections_in(source.details) for path in entry["left_out"])
