"""Keeps in a store what its source had and Zarr has no place for, such as an attribute's type.

`decompress` restores these details, and no reader of Zarr needs them. They lie in the folders of
arrays, as Zarr warns of an unknown object in a group's. docs/stores.md gives the layout.
"""

from __future__ import annotations

import json
import posixpath
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

from gpuzarr.errors import JobError
from gpuzarr.storage.metadata import read_metadata
from gpuzarr.storage.protocol import Listing, join

DETAILS = ".gpuzarr-details.json"
_VERSION = 1

Details = dict[str, dict[str, Any]]
"""JSON for each node by its path, under the name of the format that it is for, or under `DATA`."""
DATA = "data"
"""The key of those details that are no mere form: without them, the source is not fully held."""
SELECTIONS = "selections"
"""The key, at the root, of the record of which part of its source a store holds."""


def selections_in(details: Details) -> list[Any]:
    """Return each selection that the arrays have been through, in turn."""
    return list(details.get("", {}).get(SELECTIONS, ()))


def details_objects(details: Details, arrays: Iterable[str]) -> dict[str, bytes]:
    """Make the objects, by key, that hold the details in a store with arrays at those paths.

    A group's go with the first array below it, so that they stay with any part of the store.
    """
    hosts: dict[str, str] = {}
    for path in sorted(arrays):
        for node in _upwards(path):
            hosts.setdefault(node, path)
    held: dict[str, dict[str, Any]] = {}
    for path, entry in sorted(details.items()):
        if entry:
            host = next((hosts[node] for node in _upwards(path) if node in hosts), "")
            held.setdefault(host, {})[posixpath.relpath(f"/{path}", f"/{host}")] = entry
    return {
        join(host, DETAILS): json.dumps({"version": _VERSION, "nodes": nodes}).encode()
        for host, nodes in held.items()
    }


def _upwards(path: str) -> list[str]:
    return [path, *(str(parent)[1:] for parent in PurePosixPath("/", path).parents)]


def read_details(folder: Listing, path: str) -> Details:
    """Read the details that the node at `path` holds, but for those of nodes above the root."""
    if (content := read_metadata(folder, DETAILS)) is None:
        return {}
    try:
        fields = json.loads(content)
        if fields["version"] > _VERSION:
            raise JobError(f"{folder.location} was written by a later version: upgrade gpuzarr")
        nodes: Mapping[str, Any] = fields["nodes"]
        found = {posixpath.normpath(join(path, key)): dict(entry) for key, entry in nodes.items()}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise JobError(f"{folder.location}/{DETAILS} is damaged: {error!r}") from error
    return {"" if p == "." else p: entry for p, entry in found.items() if p.split("/")[0] != ".."}
