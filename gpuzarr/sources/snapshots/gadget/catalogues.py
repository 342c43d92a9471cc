"""Recognises a halo catalogue or a merger tree that is written as several HDF5 files."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuzarr.indexing.regular_grid import whole
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.hdf5 import tree as hdf5
from gpuzarr.sources.hdf5.files import import_h5py
from gpuzarr.sources.snapshots import counts, layout, sets, tables
from gpuzarr.storage.locations import File

_TREE = re.compile(r"Tree(\d+)(?=/|$)")
_SUBLINK_FIELDS = {"SubhaloID", "DescendantID"}
_VELOCIRAPTOR_FILES = "Num_of_files"
_ONE = ((), (1,))


def is_part(name: str, file: File) -> bool:
    """Return whether a file's header says that it is one of several of a catalogue or tree."""
    with hdf5.opened_source(name, file) as root:
        header = root.get(layout.HEADER)
        if not isinstance(header, import_h5py().Group):
            return False
        names = (name for name in counts.FILE_COUNTS if name in header.attrs)
        stated = {name: np.ravel(header.attrs[name]).tolist() for name in names}
        return counts.file_count(stated) > 1 and tables.is_catalogue(header.attrs, root)


def number_trees(files: Sequence[Source]) -> None:
    """Number L-HaloTree's groups `Tree0` and on through all files, as each begins with 0."""
    first = 0
    for file in files:
        if tables.TREES_IN_FILE not in file.groups[layout.HEADER]:
            return
        numbers = [int(found[1]) for found in map(_TREE.fullmatch, file.groups) if found]
        file.groups = {_renumbered(path, first): own for path, own in file.groups.items()}
        file.arrays = [replace(a, path=_renumbered(a.path, first)) for a in file.arrays]
        first += max(numbers, default=-1) + 1


def _renumbered(path: str, first: int) -> str:
    found = _TREE.match(path)
    return f"Tree{int(found[1]) + first}{path[found.end() :]}" if found else path


def note_other_parts(source: Source, file: File) -> None:
    """Say so if a file is one of several that gpuzarr does not join, such as VELOCIraptor's."""
    count = _stated_files(source)
    pattern, _ = sets.split(file.name)
    if pattern and {array.path for array in source.arrays} >= _SUBLINK_FIELDS:
        count = len(pattern.files_in(file.folder))  # SubLink's trees have no header
    if count > 1:
        warning = (
            f"{file.name} is one of {count} files, which gpuzarr cannot join. The store holds only "
            "this part: compress each of the others too"
        )
        source.warnings.append(warning)
        source.cautions.append(warning)
        source.not_carried.append(f"the other files of its set: {file.name} is one of {count}")


def _stated_files(source: Source) -> int:
    for array in source.arrays:
        if array.path == _VELOCIRAPTOR_FILES and array.dtype.kind in "iu" and array.shape in _ONE:
            return int(array.reader.read(whole(array.shape)).item())
    stated = [
        *counts.whole_numbers(source.groups.get("FOF", {}), "NTask"),
        counts.file_count(source.groups.get(layout.HEADER, {})),
    ]
    return max(stated)
