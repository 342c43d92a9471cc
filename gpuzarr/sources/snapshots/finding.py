"""Finds the snapshot or the catalogue that a folder holds, or that a stem of file names means."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from gpuzarr.errors import JobError, UsageError
from gpuzarr.messages import Remedy
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.core.source_format import Content, SourceFormat, first_match
from gpuzarr.sources.snapshots import layout, sets
from gpuzarr.sources.snapshots.gadget import virtual_file
from gpuzarr.storage.locations import File
from gpuzarr.storage.protocol import Folder

_HDF5_SUFFIXES = ("", ".hdf5", ".h5")
# A folder of very many files of no known kind is something else, such as Zarr's chunks.
_MOST_UNKNOWN_FILES = 1000
_MOST_SUBFOLDERS = 16


def add_from_folder(
    source: Source, folder: Folder, formats: Sequence[SourceFormat], stem: str | None = None
) -> bool:
    """Add the folder's snapshot, or else its catalogue, and return whether it has one.

    Without a stem, the folder must hold only one.
    """
    names = [name for name in sets.file_names(folder) if _is_candidate(name, stem)]
    for content in (Content.SNAPSHOT, Content.CATALOGUE):
        wanted = [found for found in formats if found.content is content]
        if _add_first(source, folder, names, wanted, is_whole_folder=stem is None):
            return True
    return stem is None and _add_from_subfolders(source, folder, formats)


def _add_from_subfolders(source: Source, folder: Folder, formats: Sequence[SourceFormat]) -> bool:
    """Add a snapshot whose folder has only folders, such as `Header`, or `1` with `1/Position`."""
    names = _subfolders(folder)
    inner = (f"{n}/{sub}" for n in names[:6] if n.isdigit() for sub in _subfolders(folder.child(n)))
    for name in itertools.chain(names, inner):
        for found in (found for found in formats if found.subfolder_file):
            file = File(folder, f"{name}/{found.subfolder_file}")
            if first_match([found], file, file.location):
                add_set(source, found, file)
                return True
    return False


def _subfolders(folder: Folder) -> list[str]:
    """Return the names of the first few, with `Header` first."""
    children = itertools.islice(folder.children(), _MOST_UNKNOWN_FILES)
    names = [name for name, is_folder in children if is_folder and not name.startswith(".")]
    return sorted(names, key=lambda name: (name != layout.HEADER, name))[:_MOST_SUBFOLDERS]


def add_set(source: Source, found: SourceFormat, file: File) -> None:
    """Add the snapshot or the catalogue that a file of that format belongs to."""
    found.add(source, file)
    if not source.files:  # a reader of one file need not list it
        source.files.append(file)


def _add_first(
    source: Source,
    folder: Folder,
    names: list[str],
    formats: Sequence[SourceFormat],
    *,
    is_whole_folder: bool,
) -> bool:
    own: set[str] = set()
    unknown: list[str] = []
    failure: JobError | None = None
    for name in (name for name in names if name not in own):
        file = File(folder, name)
        try:
            found = first_match(formats, file, file.location)
        except JobError as error:  # if it is one of a set, that will fail on it too
            found, failure = None, failure or error
        if found is None:
            unknown.append(name)
            if len(unknown) > _MOST_UNKNOWN_FILES:
                break
        elif source.files:
            raise UsageError(
                f"{source.name} has more than one snapshot, such as {source.files[0].name} and "
                f"{name}",
                Remedy(
                    "name a file of the one that you mean, or for all, use "
                    "`gpuzarr compress --each` or compress_run"
                ),
            )
        else:
            add_set(source, found, file)
            own = _files_accounted_for(source, names, is_whole_folder=is_whole_folder)
    if failure and not source.files:
        raise failure
    if source.files and is_whole_folder:
        _note_others(source, folder, [name for name in unknown if name not in own])
    return bool(source.files)


def _note_others(source: Source, folder: Folder, names: list[str]) -> None:
    """Record those files, and the subfolders, as what lies with the snapshot and is not stored."""
    reason = "it is no part of the snapshot"
    for name in names:
        sets.note_stranger(source, File(folder, name), reason)
    if folder.location not in source.folders:  # a snapshot that is a folder keeps its own account
        for name, is_folder in sorted(folder.children()):
            if is_folder and not name.startswith("."):
                source.leave_out(f"{name}/", reason)


def _is_candidate(name: str, stem: str | None) -> bool:
    pattern, _ = sets.split(name)
    if stem is None:
        return not name.startswith(".")
    return (pattern and pattern.stem) == stem or name in [stem + s for s in _HDF5_SUFFIXES]


def _files_accounted_for(source: Source, names: list[str], *, is_whole_folder: bool) -> set[str]:
    """The snapshot's files, those that it has accounted for, and SWIFT's view of them as one."""
    own = {file.name for file in source.files}
    own |= {note.partition(": ")[0] for note in source.not_carried}.intersection(names)
    if namesake := virtual_file.namesake_of(source):
        own.add(namesake.name)
        if is_whole_folder and not virtual_file.is_virtual_file(namesake, source):
            source.leave_out(namesake.name, virtual_file.NO_VIEW)
    return own
