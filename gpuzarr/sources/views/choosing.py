"""Finds the nodes that patterns leave out. A variable that is kept brings its coordinates."""

from __future__ import annotations

import difflib
import fnmatch
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence

from gpuzarr.errors import UsageError
from gpuzarr.messages import Message, Setting
from gpuzarr.sources.core.attributes import named_paths
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.hdf5.details import HDF5
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.snapshots.gadget.swift_cells import CELLS
from gpuzarr.sources.views.request import Selection

# The attributes by which CF names the variables that another cannot be understood without.
_REFERENCES = (
    "coordinates",
    "bounds",
    "climatology",
    "grid_mapping",
    "formula_terms",
    "cell_measures",
    "quantization",
    "geometry",
    "node_coordinates",
    "node_count",
    "part_node_count",
    "interior_ring",
)
_MOST_NAMES = 6


def left_out_nodes(
    source: Source, selection: Selection, others: Collection[str], *, with_coordinates: bool
) -> set[str]:
    """Return the paths of the arrays and groups that are not selected.

    `others` are the paths of further members, which the source could not describe.
    """
    if not (selection.only or selection.drop):
        return set()
    arrays = {array.path: array for array in source.arrays}
    if "" in arrays:
        flag = Setting("only" if selection.only else "drop")
        raise UsageError(Message("{} is one array, so {} has none to choose", source.name, flag))
    nodes = [*arrays, *filter(None, source.groups), *others]
    only, drop = (
        checked_patterns("only", selection.only, nodes),
        checked_patterns("drop", selection.drop, nodes),
    )
    wanted = {
        path
        for path in (*arrays, *others)
        if (not only or matches_any(only, path)) and not matches_any(drop, path)
    }
    waiting = [path for path in wanted if path in arrays]
    if not waiting:
        raise UsageError(f"the selection leaves none of the arrays of {source.name}")
    while waiting and with_coordinates:
        for path in set(_coordinates(source, arrays, arrays[waiting.pop()])) - wanted:
            if not any(_names(pattern, node) for pattern in drop for node in lineage(path)):
                wanted.add(path)
                waiting.append(path)

    # A group that never had arrays holds metadata, such as a snapshot's units.
    needed = {node for path in wanted for node in lineage(path)}
    emptied = {node for path in arrays for node in lineage(path)} - needed - {layout.HEADER}
    return {
        path
        for path in nodes
        if path not in needed
        and (path in others or matches_any(drop, path) or emptied & {*lineage(path)})
    } | (arrays.keys() - wanted)


def lineage(path: str) -> list[str]:
    """Return the paths of a node and of the groups that hold it, but for the root."""
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]


def _names(pattern: str, path: str) -> bool:
    return pattern.strip("/") == path or pattern == posixpath.basename(path)


def matches_any(patterns: Sequence[str], path: str) -> bool:
    """Return whether a pattern matches the node or a group above it, by its path or its name."""
    return any(
        _names(pattern, node)
        or fnmatch.fnmatchcase(node, pattern.strip("/"))
        or fnmatch.fnmatchcase(posixpath.basename(node), pattern)
        for pattern in patterns
        for node in lineage(path)
    )


def checked_patterns(setting: str, patterns: Sequence[str], nodes: Sequence[str]) -> list[str]:
    """Return the patterns, each of which matches a node. Commas part those that do not whole."""

    def is_found(pattern: str) -> bool:
        return any(matches_any([pattern], path) for path in nodes)

    parted = [
        part
        for pattern in patterns
        for part in ([pattern] if is_found(pattern) else map(str.strip, pattern.split(",")))
    ]
    for pattern in parted:
        if not is_found(pattern):
            near = (
                difflib.get_close_matches(pattern, nodes, _MOST_NAMES, 0.4) or nodes[:_MOST_NAMES]
            )
            names = ", ".join(near) + ", and others" * (len(nodes) > len(near))
            template = "the pattern {} of {} matches nothing: the source has {}"
            raise UsageError(Message(template, repr(pattern), Setting(setting), names))
    return parted


def _coordinates(
    source: Source, arrays: Mapping[str, SourceArray], array: SourceArray
) -> Iterator[str]:
    """Yield the paths of the arrays that say where an array's values lie."""
    group, names = posixpath.dirname(array.path), array.dimension_names or ()
    yield from named_paths([name for name in names if name], group, arrays)
    for key in _REFERENCES:
        words = array.attributes.get(key)
        if key == "grid_mapping" and isinstance(words, str):
            words = words.replace(":", " ")  # its long form is "crs: x y"
        yield from named_paths(words, group, arrays)
    # xarray lists with the group those coordinates that no variable names.
    for path in named_paths(source.groups.get(group, {}).get("coordinates"), group, arrays):
        if {*(arrays[path].dimension_names or ())} <= {*names}:
            yield path
    for axis in source.details.get(array.path, {}).get(HDF5, {}).get("axes", ()):
        yield from named_paths(axis["scales"], group, arrays)
    if layout.particle_type(array.path) is not None:
        yield from (path for path in arrays if path.partition("/")[0] in (layout.HEADER, CELLS))
