"""Finds the tables of a snapshot, a halo catalogue or a merger tree, and counts their rows.

A table is a group whose arrays have a row for each particle, halo or tree. When files are joined,
each table's rows follow each other. That keeps the indices of AREPO and Gadget-4 true, as they
count through all files.
"""

from __future__ import annotations

import collections
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.snapshots import counts, layout


class _Table(NamedTuple):
    row: str
    """What a row stands for."""
    counts: tuple[str, ...]
    """The names that codes give to the header's count of one file's rows."""


TREES_IN_FILE = "NtreesPerFile"
_CATALOGUE_TABLES = {
    "Group": _Table("group", ("Ngroups_ThisFile",)),
    "Groups": _Table("group", ("NumGroups_ThisFile",)),
    "Subhalo": _Table("subhalo", ("Nsubgroups_ThisFile", "Nsubhalos_ThisFile")),
    "IDs": _Table("particle", ("Nids_ThisFile",)),
    "TreeTable": _Table("tree", ("Ntrees_ThisFile",)),
    "TreeHalos": _Table("halo", ("Nhalos_ThisFile",)),
    "HealPixHashTable": _Table("pixel", ("Npix_ThisFile",)),
    "Maps": _Table("pixel", ("NpixLocal",)),
    f"{layout.HEADER}/TreeNHalos": _Table("tree", (TREES_IN_FILE,)),
}
COUNTS = (*(name for t in _CATALOGUE_TABLES.values() for name in t.counts), "NhalosPerFile")
"""The attributes of a header that count the rows of its own file."""


def is_catalogue(header: Container[str], groups: Container[str]) -> bool:
    """Return whether a header and the groups beside it are a catalogue's or a tree's."""
    has_tables = any(name in groups for name in _CATALOGUE_TABLES)
    is_numbered = any(name in header for name in counts.FILE_COUNTS)
    return any(name in header for name in COUNTS) or (has_tables and is_numbered)


def table_of(path: str) -> str | None:
    """Return the path of the table that an array belongs to, or None."""
    group, _, name = path.partition("/")
    if name and (group in _CATALOGUE_TABLES or layout.particle_type(group) is not None):
        return group
    return path if name and path in _CATALOGUE_TABLES else None


def row_name(table: str) -> str:
    """Return what a row of the table stands for, such as "particle"."""
    return _CATALOGUE_TABLES[table].row if table in _CATALOGUE_TABLES else "particle"


def rows_of(arrays: Sequence[SourceArray]) -> dict[str, int]:
    """Return each table's number of rows: that of its positions or IDs, or of most arrays."""
    votes: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    for array in arrays:
        if (table := table_of(array.path)) is not None and array.shape:
            is_telling = array.path.partition("/")[2] in (layout.COORDINATES, layout.IDS)
            votes[table][array.shape[0]] += len(arrays) if is_telling else 1
    return {table: lengths.most_common(1)[0][0] for table, lengths in votes.items()}


def stated_rows(header: Mapping[str, Any]) -> dict[str, int]:
    """Return how many rows the header of one file gives each table."""
    numbered = enumerate(counts.whole_numbers(header, counts.IN_FILE))
    return {layout.particle_group(number): count for number, count in numbered} | {
        path: count
        for path, table in _CATALOGUE_TABLES.items()
        for name in table.counts
        for count in counts.whole_numbers(header, name)[:1]
    }


def restate_rows(source: Source, headers: Iterable[Mapping[str, Any]]) -> None:
    """Make a catalogue's header that of one file with all rows, and check its totals."""
    header, headers = source.groups[layout.HEADER], list(headers)
    for name in (name for name in COUNTS if name in header):
        count = sum(n for own in headers for n in counts.whole_numbers(own, name)[:1])
        counts.restate(header, name, count)
        total = name.replace("ThisFile", "Total").replace("Local", "Total")
        if (claims := counts.whole_numbers(header, total)) and claims[0] != count:
            source.warnings.append(
                f"the header of {source.name} gives {total} as {claims[0]:,}, but its files count "
                f"{count:,}. The store holds only those"
            )
    for name in counts.FILE_COUNTS:
        counts.restate(header, name, 1)
