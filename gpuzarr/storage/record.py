"""Names the objects that the pipeline adds to a Zarr store, and reads an array's record.

docs/stores.md gives the layout.
"""

from __future__ import annotations

import contextlib
import json
import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpuzarr.errors import JobError
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import RegularGrid
from gpuzarr.storage.boxes import BoundingBoxes
from gpuzarr.storage.metadata import read_metadata
from gpuzarr.storage.protocol import Folder, Listing

NODE_FILES = ("zarr.json", ".zarray", ".zgroup")
"""Any of these makes its folder a Zarr array or group."""
METADATA_FILES = (".zmetadata", *NODE_FILES, ".zattrs")
WORK_FOLDER = ".gpuzarr-unfinished"
JOURNAL = f"{WORK_FOLDER}/job.json"
"""A store is unfinished for as long as it has this object."""
SORT_FOLDER = f"{WORK_FOLDER}/sort"
"""The scratch space of a job that sorts, unless the user names another."""
APPEND_FOLDER = f"{WORK_FOLDER}/append"
"""Holds the journal of an unfinished append, which leaves the store whole."""
# In each array's folder, as Zarr warns of any unknown object in a group's.
RECORD = ".gpuzarr.json"
RECORD_VERSION = 1


@dataclass(frozen=True)
class Record:
    """The pipeline's note beside an array of which objects it wrote, and for which job.

    Zarr reads an absent object as fill. The record tells one that was lost from one that was never
    written. Its attribute names are a stored format.
    """

    grid: Shape
    """How many objects the array had room for along each axis."""
    objects: RangeSet
    abs_error: float | None
    source: str
    settings: str
    """With `source`, the digests by which the same job recognises its own result."""
    metadata: Mapping[str, Any] | None = None
    """The `structure_of` the array's metadata, as it was written. Version 0.1.0 kept none."""
    boxes: BoundingBoxes | None = None
    """For the positions of a snapshot's particles."""

    def to_bytes(self) -> bytes:
        """Return the JSON that is stored."""
        fields = {"version": RECORD_VERSION, **vars(self), "objects": self.objects.edges}
        if boxes := fields.pop("boxes"):
            fields["boxes"] = boxes.to_json()
        return json.dumps(fields).encode()


def read_record(array: Listing) -> Record | None:
    """Return an array's record, or None if it has none. A damaged one raises JobError."""
    content = read_metadata(array, RECORD)
    if content is None:
        return None
    try:
        fields = json.loads(content)
        if fields["version"] > RECORD_VERSION:
            raise JobError(f"{array.location} was written by a later version: upgrade gpuzarr")
        grid, edges = tuple(map(int, fields["grid"])), list(map(int, fields["objects"]))
        if len(edges) % 2 or edges != sorted(set(edges)):
            raise ValueError("its runs of objects do not rise")
        runs = RangeSet(tuple(edges))
        if (metadata := fields.get("metadata")) is not None:
            metadata = {**metadata, "shape": list(map(int, metadata["shape"]))}
        digests = fields["source"], fields["settings"]
        boxes = BoundingBoxes.from_json(fields["boxes"]) if "boxes" in fields else None
        return Record(grid, runs, fields["abs_error"], *digests, metadata, boxes)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise JobError(f"{array.location}/{RECORD} is damaged: {error!r}") from error


def structure_of(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return an array's zarr.json or .zarray without the labels, which users edit on purpose."""
    return {k: v for k, v in document.items() if k not in ("attributes", "dimension_names")}


def renumbered(objects: RangeSet, old: Shape, new: Shape) -> RangeSet:
    """Return the numbers that objects have once their grid is resized, less those cut off."""
    if len(old) != len(new) or 0 in old:
        return RangeSet()
    if old[1:] == new[1:]:
        return objects & RangeSet.span(0, math.prod(new))
    # From the last axis that differs on, objects keep their order: that much of the grid is a row.
    axis = max(axis for axis in range(len(old)) if old[axis] != new[axis])
    old_rows, new_rows = (RegularGrid(grid[:axis], (1,) * axis) for grid in (old, new))
    old_length, new_length = math.prod(old[axis:]), math.prod(new[axis:])
    edges: list[int] = []
    for start, stop in zip(objects.edges[::2], objects.edges[1::2], strict=True):
        for row in range(start // old_length, min(-(-stop // old_length), old_rows.count)):
            position = old_rows.position(row)
            first = max(start - row * old_length, 0)
            last = min(stop - row * old_length, old_length, new_length)
            if first < last and all(map(operator.lt, position, new)):
                offset = new_rows.number(position) * new_length
                if edges and edges[-1] == offset + first:
                    edges[-1] = offset + last
                else:
                    edges += offset + first, offset + last
    return RangeSet(tuple(edges))


def is_node(folder: Listing) -> bool:
    """Return whether a folder has the metadata of a Zarr array or group."""
    return any(folder.stat(name) for name in NODE_FILES)


def unfinished_parent(folder: Folder) -> Folder | None:
    """Return the nearest folder above this one that is an unfinished store, if there is one."""
    with contextlib.suppress(PermissionError):
        return next((parent for parent in folder.parents() if parent.stat(JOURNAL)), None)
    return None
