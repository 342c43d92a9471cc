"""Knows a snapshot's format by its content, and finds the snapshot in a folder or by its stem."""

from __future__ import annotations

from collections.abc import Callable

from gpuzarr.errors import JobError, UsageError
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.hdf5 import tree as hdf5
from gpuzarr.sources.snapshots import sets
from gpuzarr.sources.snapshots.gadget import binary as gadget
from gpuzarr.sources.snapshots.gadget import catalogues
from gpuzarr.sources.snapshots.gadget import hdf5 as gadget_hdf5
from gpuzarr.sources.snapshots.gadget import records as gadget_records
from gpuzarr.sources.snapshots.genericio import partitions as genericio
from gpuzarr.sources.snapshots.tipsy import binary as tipsy
from gpuzarr.storage.locations import File
from gpuzarr.storage.protocol import Folder

Adder = Callable[[Source, File], None]

BINARY_FORMATS: dict[str, tuple[Callable[[bytes], bool], Adder]] = {
    "GenericIO": (genericio.is_genericio, genericio.add_genericio),
    "Tipsy": (tipsy.is_tipsy, tipsy.add_tipsy),
    "Gadget": (gadget_records.is_gadget, gadget.add_gadget),
}
START_BYTES = 32
_HDF5_SUFFIXES = ("", ".hdf5", ".h5")
# A folder of very many files of no known kind is something else, such as Zarr's chunks.
_MOST_STRANGERS = 1000


def binary_format(start: bytes) -> str | None:
    return next((name for name, (test, _) in BINARY_FORMATS.items() if test(start)), None)


def add_from_folder(source: Source, folder: Folder, stem: str | None = None) -> bool:
    """Adds the folder's snapshot, or else its catalogue, and says whether it has one.

    Without a stem, the folder must hold only one.
    """
    names = [name for name in sets.file_names(folder) if _is_candidate(name, stem)]
    return any(
        _add_first(source, folder, names, find, is_whole_folder=stem is None)
        for find in (_snapshot_adder, _catalogue_adder)
    )


def add_hdf5_file(source: Source, file: File, named: File) -> None:
    """Adds an HDF5 file, with the others of its set if it is a snapshot's or a catalogue's."""
    if gadget_hdf5.is_snapshot(source.name, file) or catalogues.is_part(source.name, file):
        gadget_hdf5.add_gadget_hdf5(source, named)
        return
    source.files.append(file)
    hdf5.add_hdf5(source, file)
    catalogues.note_other_parts(source, named)


def _add_first(
    source: Source,
    folder: Folder,
    names: list[str],
    find: Callable[[File], Adder | None],
    *,
    is_whole_folder: bool,
) -> bool:
    own: set[str] = set()
    strangers: list[str] = []
    failure: JobError | None = None
    for name in (name for name in names if name not in own):
        file = File(folder, name)
        try:
            add = find(file)
        except JobError as error:  # if it is one of a set, that will fail on it too
            add, failure = None, failure or error
        if add is None:
            strangers.append(name)
            if len(strangers) > _MOST_STRANGERS:
                break
        elif source.files:
            raise UsageError(
                f"{source.name} has more than one snapshot, such as {source.files[0].name} and "
                f"{name}: name a file of the one that you mean"
            )
        else:
            add(source, file)
            own = _claimed(source, name, names)
    if failure and not source.files:
        raise failure
    for name in strangers if source.files and is_whole_folder else ():
        if name not in own:
            sets.note_stranger(source, File(folder, name), "it is no part of the snapshot")
    return bool(source.files)


def _is_candidate(name: str, stem: str | None) -> bool:
    pattern, _ = sets.split(name)
    if stem is None:
        return not name.startswith(".")
    return (pattern and pattern.stem) == stem or name in [stem + s for s in _HDF5_SUFFIXES]


def _snapshot_adder(file: File) -> Adder | None:
    if not file.size:  # nor is it opened if it is a pipe or a broken link
        return None
    with file.open() as stream:
        if name := binary_format(stream.read(START_BYTES)):
            return BINARY_FORMATS[name][1]
        is_hdf5 = hdf5.is_hdf5(stream, file.size)
    is_snapshot = is_hdf5 and gadget_hdf5.is_snapshot(file.location, file)
    return gadget_hdf5.add_gadget_hdf5 if is_snapshot else None


def _catalogue_adder(file: File) -> Adder | None:
    if not file.size:
        return None
    with file.open() as stream:
        is_hdf5 = hdf5.is_hdf5(stream, file.size)
    is_part = is_hdf5 and catalogues.is_part(file.location, file)
    return gadget_hdf5.add_gadget_hdf5 if is_part else None


def _claimed(source: Source, first: str, names: list[str]) -> set[str]:
    """The snapshot's files, those that it has accounted for, and SWIFT's view of them as one."""
    own = {file.name for file in source.files}
    own |= {note.partition(": ")[0] for note in source.not_carried}.intersection(names)
    pattern, _ = sets.split(first)
    if pattern and pattern.suffix and len(source.files) > 1:
        own.add(pattern.stem + pattern.suffix)
    return own
