"""Adds a bigfile to a source, with MP-Gadget's names turned into those of Gadget's HDF5 files."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from typing import Any

from gpuzarr.sources.core.attributes import numbers_in
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.core.source_format import Probe
from gpuzarr.sources.snapshots import counts, layout, tables
from gpuzarr.sources.snapshots.bigfile import blocks
from gpuzarr.sources.snapshots.folders import SnapshotFolder
from gpuzarr.storage.locations import File
from gpuzarr.storage.protocol import join

_TYPE = re.compile(r"0|[1-9][0-9]?")
_NAMES = {
    "Position": layout.COORDINATES,
    "Velocity": layout.VELOCITIES,
    "ID": layout.IDS,
    "Mass": layout.MASSES,
}
_VALUES = "Values"
"""The name for the rows of a block that has other blocks inside it."""
_TOTALS = ("TotNumPart", "NumPartInGroupTotal")


def is_block_header(probe: Probe) -> bool:
    """Return whether a file is the header of one block."""
    is_named = posixpath.basename(probe.file.name) == blocks.HEADER
    return is_named and probe.start.startswith(blocks.MAGIC)


def add_bigfile(source: Source, file: File) -> None:
    """Add every block in the file's folder. The block `Header` stands for the folder above it."""
    root = file.folder
    if file.name == blocks.HEADER and posixpath.basename(root.location) == layout.HEADER:
        root = next(root.parents(), root)
    folder = SnapshotFolder(source, root)
    keys = [posixpath.split(key) for key in folder.sizes]
    arrays = {path: blocks.read_block(folder, path) for path, n in keys if n == blocks.HEADER}
    paths = sorted({*arrays, *(path for path, name in keys if name in blocks.ATTRIBUTE_FILES)})
    parents = {path[:end] for path in paths for end in range(len(path)) if path[end] == "/"}
    parents |= {""} if any(paths) else set()
    # MP-Gadget writes empty blocks for each type of particle that it has none of.
    occupied = {path.partition("/")[0] for path, a in arrays.items() if a and a.shape[0]}

    places = {"": ""}
    for path in sorted({*paths, *parents}):
        top, attributes = path.partition("/")[0], blocks.read_attributes(folder, path)
        if _TYPE.fullmatch(top) and top not in occupied and not attributes and path not in parents:
            continue
        if (array := arrays.get(path)) is None or path in parents:
            if attributes or array or not _TYPE.fullmatch(top):
                source.groups[_place(source, places, path, paths)] = attributes
            if array:
                source.arrays.append(replace(array, path=source.path_for(places[path], _VALUES)))
        else:
            place = _place(source, places, path, paths)
            source.arrays.append(replace(array, path=place, attributes=attributes))
    if layout.has_particles(source):
        _complete_header(source)
    folder.note_unused()


def _place(source: Source, places: dict[str, str], path: str, paths: list[str]) -> str:
    """Return where a block or folder goes in the store, after adding the groups above it."""
    if path not in places:
        parent, name = posixpath.split(path)
        group = _place(source, places, parent, paths)
        source.groups.setdefault(group, {})
        if not parent and _TYPE.fullmatch(name):
            name = layout.particle_group(int(name))
        elif _TYPE.fullmatch(parent) and name in _NAMES and join(parent, _NAMES[name]) not in paths:
            name = _NAMES[name]
        places[path] = source.path_for(group, name)
    return places[path]


def _complete_header(source: Source) -> None:
    """Add what readers of Gadget's layout expect: the counts, the redshift and the scalings."""
    header = source.groups.setdefault(layout.HEADER, {})
    rows = tables.rows_of(source.arrays)
    held = {n: count for t, count in rows.items() if (n := layout.particle_type(t)) is not None}
    for array in source.arrays:
        if (count := rows.get(array.path.partition("/")[0], array.shape[0])) != array.shape[0]:
            source.warnings.append(
                f"{source.label(array.path)} has {array.shape[0]:,} rows, but there are {count:,} "
                "such particles"
            )
    total = next((name for name in _TOTALS if name in header), None)
    if total:
        claimed = counts.whole_numbers(header, total)
        header |= {counts.TOTAL: claimed, counts.HIGH_WORD: [0] * len(claimed)}
    counts.restate_counts(source, held)
    header.setdefault("MassTable", [0.0] * len(header[counts.IN_FILE]))
    if total and "Omega0" in header and (scale := next(numbers_in(header, "Time"), 0)) > 0:
        header.setdefault("Redshift", 1 / scale - 1)
        source.arrays[:] = [_with_scaling(array, header) for array in source.arrays]


def _with_scaling(array: SourceArray, header: dict[str, Any]) -> SourceArray:
    """Return velocities with their powers of a and h, and any other array as it is.

    MP-Gadget writes the peculiar velocity, or else a times that. Gadget has it over a^0.5.
    """
    if layout.particle_type(array.path) is None or not array.path.endswith(layout.VELOCITIES):
        return array
    power = 0.0 if header.get("UsePeculiarVelocity") else -1.0
    return replace(array, attributes={"a_scaling": power, "h_scaling": 0.0} | array.attributes)
