"""Tells whether a snapshot's particles lie halo by halo, as a catalogue's offsets assume."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator

import numpy as np

from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.indexing.regular_grid import RegularGrid
from gpuzarr.pipelines.particles import names
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import layout

# AREPO and Gadget-4 write their particles in group order if they were built with these.
_FINDERS = ("SUBFIND", "FOF")
# MP-Gadget, AREPO and Gadget-4 name their tables of halos so.
_GROUP_TABLES = ("FOFGroups", "Group", "Subhalo")
_NUMBER = re.compile(r"_(\d{3,})(?:\.|$)")
_CATALOGUE = r"(groups|fof_subhalo_tab|fof_tab|subhalo_tab)_{}(\.|$)"
_WINDOWS, _WINDOW_ROWS = 16, 1 << 14
_SMALLEST_GROUP, _GROUPS_IN_A_ROW = 8, 10
_JUMP_SPACINGS = 2


def group_order_evidence(source: Source, *, reads_values: bool) -> str | None:
    """Return a clause that says why a snapshot seems to be in group order, or None."""
    if any(names.orders_of(source, group) for group in source.groups):
        return None
    signs = itertools.chain(_in_metadata(source), _beside(source))
    return next(itertools.chain(signs, _in_positions(source) if reads_values else ()), None)


def _in_metadata(source: Source) -> Iterator[str]:
    options = source.groups.get("Config", {})
    yield from (f"its code was built with {name}" for name in _FINDERS if name in options)
    for array in source.arrays:
        if array.path.rpartition("/")[2].startswith("Subfind"):
            yield f"it has {array.path}"
    yield from (f"it has the table {name}" for name in _GROUP_TABLES if name in source.groups)


def _beside(source: Source) -> Iterator[str]:
    """Look for a catalogue of the snapshot's number, beside its files or beside their folder."""
    for file in source.files[:1]:
        if not (number := _NUMBER.search(file.name)):
            return
        pattern = re.compile(_CATALOGUE.format(number[1]))
        for folder in (file.folder, *itertools.islice(file.folder.parents(), 1)):
            with contextlib.suppress(OSError):
                found = (name for name, _ in folder.children() if pattern.match(name))
                yield from (f"the catalogue {name} lies beside it" for name in found)


def _in_positions(source: Source) -> Iterator[str]:
    box = layout.box_of(source)
    for group in names.particle_rows(source):
        positions = names.positions_of(source, group)
        if (
            box
            and positions
            and any(_has_groups(w, box, positions) for w in _windows(source, positions))
        ):
            yield f"the particles of {group} come in clumps of falling size"


def _windows(source: Source, positions: SourceArray) -> Iterator[Array]:
    grid = RegularGrid(positions.shape, (_WINDOW_ROWS, 3))
    reader = BlockReader.of(source.label(positions.path), positions, grid)
    for number in range(0, grid.count, max(grid.count // _WINDOWS, 1)):
        yield to_host(reader.read(grid.region(number))).astype(np.float64)


def _has_groups(window: Array, box: layout.Box, positions: SourceArray) -> bool:
    """Return whether many compact clumps follow each other, none larger than the one before."""

    def is_far(starts: Array, ends: Array) -> Array:
        with np.errstate(invalid="ignore"):
            steps = (ends - starts) / box.sides
            lengths = np.abs(steps - np.rint(steps)).max(axis=1)
        return lengths > _JUMP_SPACINGS * positions.shape[0] ** (-1 / 3)

    lasts = np.flatnonzero(is_far(window[:-1], window[1:]))
    sizes = np.diff(lasts)
    is_clump = (sizes >= _SMALLEST_GROUP) & ~is_far(window[lasts[:-1] + 1], window[lasts[1:]])
    follows = is_clump[:-1] & is_clump[1:] & (sizes[1:] <= sizes[:-1])
    return any(
        key and len(list(run)) >= _GROUPS_IN_A_ROW for key, run in itertools.groupby(follows)
    )
