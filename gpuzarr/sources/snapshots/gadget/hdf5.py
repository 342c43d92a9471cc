"""Reads HDF5 snapshots and catalogues of Gadget, AREPO, GIZMO and SWIFT, and Nyx's grids."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.errors import JobError
from gpuzarr.indexing.regular_grid import whole
from gpuzarr.sources.core.attributes import HDF5_DETAILS
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.hdf5 import tree as hdf5
from gpuzarr.sources.hdf5.arrays import joined_datasets, with_holders_of
from gpuzarr.sources.hdf5.files import import_h5py
from gpuzarr.sources.snapshots import counts, layout, tables
from gpuzarr.sources.snapshots.gadget import catalogues, swift_cells
from gpuzarr.sources.snapshots.sets import files_of_set, split
from gpuzarr.storage.locations import File
from gpuzarr.storage.protocol import join

_OF_EACH_FILE = "Files"
_SWIFT_COUNTS = ("NumberOfParticles", counts.SWIFT_TOTAL)
_SWIFT_FILTER = "Lossy compression filter"
# Metadata up to this size is compared between files. What is larger is taken to differ.
_MOST_COMPARED_BYTES = 16 << 20


class _Part(NamedTuple):
    """One file of a set, with what it holds."""

    file: File
    content: Source
    arrays: dict[str, SourceArray]
    rows: dict[str, int]
    """How many each of its tables has."""

    @property
    def held(self) -> dict[int, int]:
        """How many particles it has of each type."""
        numbered = ((layout.particle_type(table), rows) for table, rows in self.rows.items())
        return {number: rows for number, rows in numbered if number is not None}

    @property
    def header(self) -> dict[str, Any]:
        return self.content.groups[layout.HEADER]

    def has_rows(self, array: SourceArray) -> bool:
        """Whether the array has as many as its table."""
        return array.shape[:1] == (self.rows.get(tables.table_of(array.path) or ""),)


def is_snapshot(name: str, file: File) -> bool:
    """Return whether an HDF5 file holds a snapshot's particles or grids."""
    with hdf5.opened_source(name, file) as root:
        group = import_h5py().Group
        if isinstance(header := root.get(layout.HEADER), group):
            names = (name for name in root if isinstance(name, str))
            has_groups = any(layout.particle_type(name) is not None for name in names)
            return has_groups or counts.IN_FILE in header.attrs
        return all(isinstance(root.get(name), group) for name in layout.NYX_GROUPS)


def add_gadget_hdf5(source: Source, file: File) -> None:
    """Add the snapshot or the catalogue that the file belongs to, with all its files joined."""
    given = _open(file)
    if layout.HEADER not in given.content.groups:
        _take_metadata(source, [given])
        source.arrays += given.content.arrays
        return
    files = _files(source, given)
    parts = [given if other == file else _open(other) for other in files]
    for part in parts:
        if layout.HEADER not in part.content.groups:
            raise JobError(f"{part.file.location} has no Header, unlike the others of its set")
    counts.check_same_snapshot(files, [part.header for part in parts])
    catalogues.number_trees([part.content for part in parts])
    parts = [_part(part.file, part.content) for part in parts]
    held = {n: sum(p.held.get(n, 0) for p in parts) for part in parts for n in part.held}
    _take_metadata(source, parts)
    if len(parts) == 1:
        source.arrays += given.content.arrays
        source.warnings += _uneven_fields(given)
    else:
        _check_counts(parts)
        for path in sorted({path for part in parts for path in part.arrays}):
            _add_joined(source, parts, path)
        swift_cells.point_into_one_file(source, [part.held for part in parts])
    if held or counts.IN_FILE in given.header:
        counts.restate_counts(source, held)
    if not _is_plain_snapshot(given.header) and not (source.is_for_old_store and len(parts) == 1):
        tables.restate_rows(source, [part.header for part in parts])
    for number, count in held.items():
        for name in _SWIFT_COUNTS:
            counts.restate(source.groups[layout.particle_group(number)], name, count)


def _is_plain_snapshot(header: Mapping[str, Any]) -> bool:
    """Whether only its particles are joined. Its other tables are kept for each file."""
    return counts.FILES in header and counts.IN_FILE in header


def _files(source: Source, given: _Part) -> list[File]:
    count = counts.file_count(given.header)
    was_joined = counts.FILES in given.header and (given.held or counts.IN_FILE in given.header)
    if count > 1 and not was_joined and split(given.file.name)[0]:
        source.corrections.append(f"it stored {given.file.name} alone, though it is one of {count}")
        if source.is_for_old_store:
            reason = f"the store was made from {given.file.name} alone"
            source.leave_out(f"the other {count - 1} of the {count} files", reason)
            return [given.file]
    return files_of_set(source, given.file, count)


def _open(file: File) -> _Part:
    content = Source(file.location, files=[file])
    hdf5.add_hdf5(content, file, with_details=True)
    content.arrays[:] = map(_with_swifts_filter, content.arrays)
    return _part(file, content)


def _part(file: File, content: Source) -> _Part:
    rows = tables.rows_of(content.arrays)
    if _is_plain_snapshot(content.groups.get(layout.HEADER, {})):
        rows = {table: n for table, n in rows.items() if layout.particle_type(table) is not None}
    return _Part(file, content, {array.path: array for array in content.arrays}, rows)


def _with_swifts_filter(array: SourceArray) -> SourceArray:
    """Mark an array as lossy if SWIFT's attribute names a filter that has rounded it.

    Neither a virtual dataset nor a shortened mantissa shows as a lossy filter of HDF5's.
    """
    name = array.attributes.get(_SWIFT_FILTER)
    is_rounded = array.dtype.kind == "f" and name not in (None, "", "None", "off")
    return replace(array, lossy_step=f"SWIFT's {name}") if is_rounded else array


def _uneven_fields(part: _Part) -> list[str]:
    return [
        f"{path} has {array.shape[0]:,} rows, but its type has {part.held[number]:,} particles"
        for path, array in part.arrays.items()
        if (number := layout.particle_type(path)) in part.held
        and array.shape
        and not part.has_rows(array)
    ]


def _check_counts(parts: Sequence[_Part]) -> None:
    """Raise JobError if a file holds fewer rows of a table than its header counts.

    A table that no file has was left out on purpose. One that some files lack was lost.
    """
    present = {table for part in parts for table, rows in part.rows.items() if rows}
    for part in parts:
        for table, count in tables.stated_rows(part.header).items():
            if table in present and count > part.rows.get(table, 0):
                raise JobError(
                    f"{part.file.location} is incomplete: its header counts {count:,} "
                    f"{tables.row_name(table)}s of {table}, but it holds "
                    f"{part.rows.get(table, 0):,}"
                )


def _take_metadata(source: Source, parts: Sequence[_Part]) -> None:
    """Add each node of metadata from the first file that has it.

    A file's own version is kept apart if it differs.
    """
    details: dict[str, dict[str, Any]] = {"types": {}, "links": {}}
    firsts: dict[str, dict[str, Any]] = {}
    for part in parts:
        content = part.content
        for kind, entries in content.groups[""].pop(HDF5_DETAILS).items():
            details[kind] = entries | details[kind]
        source.files += content.files
        source.hdf5_files += content.hdf5_files
        source.warnings += content.warnings
        source.not_carried += content.not_carried
        source.not_held += content.not_held
        source.restated += content.restated
        source.details = content.details | source.details
        source.groups |= {p: dict(a) for p, a in content.groups.items() if p not in source.groups}
    for index, part in enumerate(parts):
        used = {path: a.attributes for path, a in part.arrays.items() if 0 not in a.shape}
        for path, attributes in (part.content.groups | used).items():
            first = firsts.setdefault(path, attributes)
            if own := _own_attributes(attributes, first):
                _group_of_file(source, index, path).update(own)
    source.groups[""][HDF5_DETAILS] = details
    source.files[:] = {file.location: file for file in source.files}.values()
    source.warnings[:] = dict.fromkeys(source.warnings)
    source.not_carried[:] = dict.fromkeys(source.not_carried)


def _own_attributes(attributes: dict[str, Any], first: dict[str, Any]) -> dict[str, Any]:
    if attributes == first:
        return {}
    return {
        name: value
        for name, value in attributes.items()
        if name not in (*counts.OF_ONE_FILE, *_SWIFT_COUNTS, *tables.COUNTS)
        and json.dumps(value) != json.dumps(first.get(name))
    }


def _group_of_file(source: Source, index: int, path: str) -> dict[str, Any]:
    names = join(_OF_EACH_FILE, str(index), path).split("/")
    groups = [source.groups.setdefault(join(*names[: n + 1]), {}) for n in range(len(names))]
    return groups[-1]


def _add_joined(source: Source, parts: Sequence[_Part], path: str) -> None:
    found = {index: part.arrays[path] for index, part in enumerate(parts) if path in part.arrays}
    table, first = tables.table_of(path) or "", next(iter(found.values()))
    holders = [part for part in parts if part.rows.get(table)]
    with_rows = [p for p in holders if path in p.arrays and p.has_rows(p.arrays[path])]
    is_field = with_rows and (len(with_rows) == len(holders) or not _is_shared(found))
    if is_field or (with_rows and len(found) < len(holders)):
        for part in holders:
            _check_like(part, with_rows[0], path)
        source.arrays.append(joined_datasets([part.arrays[path] for part in holders]))
    elif path.startswith(f"{swift_cells.CELLS}/") or _is_shared(found):
        source.arrays.append(with_holders_of(first, list(found.values())))
    else:
        for index, array in found.items():
            _group_of_file(source, index, path.rpartition("/")[0])
            own_path = join(_OF_EACH_FILE, str(index), path)
            source.groups.pop(own_path, None)
            source.arrays.append(replace(array, path=own_path))


def _check_like(part: _Part, model: _Part, path: str) -> None:
    ours, theirs = part.arrays.get(path), model.arrays[path]
    if ours is None:
        fault = f"lacks {path}, which {model.file.name} has"
    elif not part.has_rows(ours):
        row = tables.row_name(tables.table_of(path) or "")
        fault = f"has a {path} of shape {ours.shape}, which is not one row for each {row}"
    elif ours.shape[1:] != theirs.shape[1:] or not np.can_cast(ours.dtype, theirs.dtype, "equiv"):
        fault = (
            f"has {path} as {ours.dtype} {ours.shape}, "
            f"and {model.file.name} as {theirs.dtype} {theirs.shape}"
        )
    else:
        return
    raise JobError(f"{part.file.location} {fault}, so the files cannot be joined")


def _is_shared(found: Mapping[int, SourceArray]) -> bool:
    """Whether all files that have an array have the same one."""
    first, *others = found.values()
    if not others:
        return True
    if first.nbytes > _MOST_COMPARED_BYTES or any(
        (other.shape, other.dtype) != (first.shape, first.dtype) for other in others
    ):
        return False
    ours = _content(first)
    return all(_content(other) == ours for other in others)


def _content(array: SourceArray) -> object:
    values = array.reader.read(whole(array.shape))
    return values.tolist() if values.dtype.hasobject else values.tobytes()
