"""Walks a Zarr hierarchy by its objects, as consolidated metadata may be stale."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import replace
from typing import Any

from gpuzarr.errors import JobError
from gpuzarr.sources.core.protocol import Origin, Source
from gpuzarr.sources.zarr.metadata import describe_array
from gpuzarr.sources.zarr.unlisted import consolidated_members
from gpuzarr.storage.details import DETAILS, read_details
from gpuzarr.storage.metadata import has_metadata, read_metadata
from gpuzarr.storage.protocol import Listing, join
from gpuzarr.storage.record import JOURNAL, METADATA_FILES, NODE_FILES, RECORD, WORK_FOLDER, is_node

# Early format 3 stores leave groups without metadata. Any deeper, and it is some other folder.
_MAX_IMPLIED_DEPTH = 3
_IGNORED_NAMES = (WORK_FOLDER, DETAILS, ".DS_Store", "Thumbs.db")


def add_zarr(source: Source, root: Listing, origin: Origin) -> None:
    """Add every array and group of a Zarr store. An unfinished store raises JobError."""
    if not holds_nodes(root):
        _refuse_unfinished(root)
        raise JobError(
            f"{source.name} has no Zarr metadata and no snapshot, so is unfinished or no store. "
            "If it is a run with many snapshots, use --each, or compress_run and verify_run"
        )
    _add_node(source, root, "", origin, ())
    if any(array.has_named_axes for array in source.arrays):
        # Format 3 does not tell a scalar's empty list of names from none.
        source.arrays[:] = [a if a.shape else replace(a, dimension_names=()) for a in source.arrays]


def holds_nodes(folder: Listing, depth: int = _MAX_IMPLIED_DEPTH) -> bool:
    """Return whether a folder is a Zarr array or group, or has one within `depth` levels."""
    if is_node(folder):
        return True
    if not folder.can_list:
        return False
    # Chunks that have lost their metadata may be millions, and are not searched.
    inner = (name for name, is_folder in folder.children() if is_folder and name != "c")
    return depth > 0 and any(holds_nodes(folder.child(name), depth - 1) for name in inner)


def _refuse_unfinished(folder: Listing) -> None:
    if folder.stat(JOURNAL):
        raise JobError(
            f"{folder.location} is unfinished: run the command that began it again, to resume it"
        )


def _add_node(
    source: Source, folder: Listing, path: str, origin: Origin, above: tuple[str, ...]
) -> None:
    _refuse_unfinished(folder)
    source.zarr_nodes.append(folder)
    if origin is Origin.STAMPED:
        source.folders.append(folder.location)
    try:
        name, document = _document(folder)
        beside = () if name == "zarr.json" else (".zattrs", ".zmetadata")
        entries = map(folder.stat, filter(None, (name, RECORD, *beside)))
        source.metadata_bytes += sum(entry.size or 0 for entry in entries if entry)
        source.details |= read_details(folder, path)
        if name == ".zarray" or document.get("node_type") == "array":
            if name == ".zarray":
                has_metadata(folder, ".zattrs")  # checks its size, as Zarr will read it
            array = describe_array(folder, path, document, origin)
            source.warnings += [f"{source.label(path)} {change}" for change in array.changes]
            sentinel = None if origin is Origin.HELD else (folder, name)
            source.arrays.append(dataclasses.replace(array, sentinel=sentinel))
            return
        attributes = document.get("attributes") if name == "zarr.json" else _load(folder, ".zattrs")
        source.groups[path] = dict(attributes or {})
        source.bare_groups += [] if name else [path]
        promised = _consolidated(folder, document)
    except Exception as error:  # Zarr and its codecs raise many kinds
        if isinstance(error, JobError) and isinstance(error.__cause__, ImportError):
            raise  # a missing extra is no fault of the store's
        source.faults.append(f"{source.label(path)} does not open in Zarr: {error}")
        return

    copies = {join(path, inner): copy for inner, copy in promised.items()}
    source.consolidated = copies | source.consolidated  # the root's copy wins, as xarray reads that
    members = sorted(folder.children()) if folder.can_list else consolidated_members(source, path)
    for member, is_folder in members:
        if member in METADATA_FILES or member in _IGNORED_NAMES:
            continue
        child = folder.child(member)
        if child.location in (*above, folder.location):
            source.not_carried.append(f"the link {join(path, member)}: it leads back up")
        elif is_folder and (holds_nodes(child) or child.stat(JOURNAL)):
            inner = source.path_for(path, member)
            _add_node(source, child, inner, origin, (*above, folder.location))
        else:
            source.leave_out(join(path, member), "it is no Zarr array or group")
    source.lost += [join(path, inner) for inner in promised if not is_node(folder.child(inner))]


def _document(folder: Listing) -> tuple[str, dict[str, Any]]:
    """Return the name and content of a node's metadata. Format 3 wins, as in Zarr itself."""
    for name in NODE_FILES:
        if (document := _load(folder, name)) is not None:
            if name == "zarr.json" and document.get("node_type") not in ("array", "group"):
                raise JobError("its zarr.json is that of no array or group")
            return name, document
    return "", {}


def _load(folder: Listing, name: str) -> dict[str, Any] | None:
    content = read_metadata(folder, name)
    try:
        return None if content is None else dict(json.loads(content))
    except (ValueError, TypeError, RecursionError) as error:
        raise JobError(f"its {name} is damaged: {error}") from error


def _consolidated(folder: Listing, document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The copy of each member's metadata, by its path."""
    copies = (document.get("consolidated_metadata") or {}).get("metadata", {})
    if document.get("zarr_format") == 2:
        files, copies = (_load(folder, ".zmetadata") or {}).get("metadata", {}), {}
        for key in (key for key in files if key.endswith(NODE_FILES)):
            path = key.rpartition("/")[0]
            copies[path] = {**files[key], "attributes": files.get(join(path, ".zattrs"))}
    return {p: dict(copy) for p, copy in copies.items() if p and ".." not in p.split("/")}
