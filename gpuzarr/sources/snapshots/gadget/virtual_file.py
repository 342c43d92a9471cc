"""Finds SWIFT's virtual file, `stem.hdf5`, which shows the files `stem.N.hdf5` as one.

A file of that name may as well be another snapshot, or have fields that the set lacks.
"""

from __future__ import annotations

from gpuzarr.errors import JobError
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.hdf5.files import import_h5py
from gpuzarr.sources.hdf5.tree import opened_source
from gpuzarr.sources.snapshots import sets, tables
from gpuzarr.storage.locations import File

NO_VIEW = "it is named like the set's virtual file, but does not only link to the set's values"
"""The reason for leaving out a namesake that is no virtual file."""


def namesake_of(source: Source) -> File | None:
    """Return the file that has the name of a set's virtual file, if there is one."""
    if len(source.hdf5_files) < 2:
        return None
    first = source.hdf5_files[0]
    pattern, _ = sets.split(first.name)
    if not (pattern and pattern.suffix and first.folder.stat(pattern.stem + pattern.suffix)):
        return None
    return File(first.folder, pattern.stem + pattern.suffix)


def is_virtual_file(file: File, source: Source) -> bool:
    """Return whether a file stores no particles, and no other dataset that the set lacks."""
    try:
        own = _stored_datasets(file)
    except JobError:  # it is damaged, or is not HDF5
        return False
    return not any(map(tables.table_of, own)) and own <= _stored_datasets(source.hdf5_files[0])


def _stored_datasets(file: File) -> set[str]:
    """Return the paths of the datasets whose values lie in the file itself."""
    found, dataset = set[str](), import_h5py().Dataset
    with opened_source(file.location, file) as root:
        root.visititems(
            lambda path, node: (
                found.add(str(path))
                if isinstance(node, dataset) and node.size and not node.is_virtual
                else None
            )
        )
    return found
