"""Describes what an HDF5 file has and Zarr has no place for, so that `decompress` can restore it.

Under `HDF5`, the details of a node have its `attributes`. A dataset's also have its `type`, `fill`,
`maxshape` and `chunks`, the `label` and `scales` of its `axes`, and its name as a `scale`. A
group's have its `members` in order: each with its `name`, and the `member` of the store that holds
it, or the target of a `soft` or `hard` link, or the `type` of a named type or a dataset that
`is_null`. The root's may have a `userblock`, and any node's a `comment`.
"""

from __future__ import annotations

import base64
import contextlib
import posixpath
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.format.elements import DType
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.hdf5.attributes import Records, name_text
from gpuzarr.sources.hdf5.files import import_h5py
from gpuzarr.sources.hdf5.types import type_text, values_json
from gpuzarr.storage.details import DATA
from gpuzarr.storage.locations import File
from gpuzarr.storage.metadata import check_metadata_size

HDF5 = "hdf5"


def details_of(source: Source, path: str) -> dict[str, Any]:
    """Return a node's details, to be added to."""
    found: dict[str, Any] = source.details.setdefault(path, {}).setdefault(HDF5, {})
    return found


def note_data(source: Source, path: str, what: str, value: Any) -> None:
    """Mark a detail as data, so that `verify` fails on a store without it."""
    source.details.setdefault(path, {}).setdefault(DATA, {})[what] = value


def note_attributes(source: Source, path: str, records: Records) -> None:
    """Record a node's attributes. Those that JSON lacks are data that only the details hold."""
    details_of(source, path)["attributes"] = records
    for record in records:
        if record["seal"] is None and record["name"] != "_FillValue":
            note_data(source, path, f"attribute {record['name']}", record["values"])
            source.warnings.append(
                f"JSON has no form for the attribute {record['name']} of /{path}, "
                "so only `decompress` gives it back"
            )


def note_dataset(source: Source, path: str, dataset: Any, dtype: DType, fill: Array | None) -> None:
    """Record a dataset's type, fill value and room to grow."""
    details = details_of(source, path)
    details["type"] = type_text(dataset.id.get_type())
    if fill is not None:
        details["fill"] = values_json(fill)
    if dataset.chunks and dataset.maxshape != dataset.shape:
        details |= {"maxshape": dataset.maxshape, "chunks": dataset.chunks}
    if names := import_h5py().check_enum_dtype(dtype.base):
        note_data(source, path, "names for the values", {name_text(n): v for n, v in names.items()})


def note_comment(source: Source, path: str, group: Any, name: bytes) -> None:
    """Record the object comment of a member of h5py's group, if it has one."""
    if comment := group.id.get_comment(name):
        details_of(source, path)["comment"] = text = name_text(comment)
        note_data(source, path, "comment", text)
        source.warnings.append(f"only an HDF5 export gives back the comment on /{path}")


def note_axes(source: Source, nodes: Mapping[str, Any]) -> None:
    """Record the labels and all the scales of each dataset. `nodes` are h5py's, by path."""
    h5py, paths = import_h5py(), {node.id: path for path, node in nodes.items()}
    for path, node in nodes.items():
        if not isinstance(node, h5py.Dataset):
            continue
        details = details_of(source, path)
        if node.is_scale:
            details["scale"] = name_text(h5py.h5ds.get_scale_name(node.id) or b"")
        details["axes"] = []
        for axis in range(node.ndim):
            scales: list[Any] = []
            with contextlib.suppress(RuntimeError, KeyError, ValueError):  # stale references
                if h5py.h5ds.get_num_scales(node.id, axis):
                    h5py.h5ds.iterate(node.id, axis, scales.append)
            places = [relative(paths[s], posixpath.dirname(path)) for s in scales if s in paths]
            label = name_text(h5py.h5ds.get_label(node.id, axis))
            details["axes"].append({"label": label, "scales": places})


def relative(path: str, group: str) -> str:
    """Return the way to a node from a group, which holds in any part of a store that has both."""
    return posixpath.relpath(f"/{path}", f"/{group}")


def note_userblock(source: Source, file: File, size: int) -> None:
    """Record the bytes that a program has put before the HDF5 part of its file."""
    check_metadata_size(f"the user block of {source.name}", size)
    with file.open() as stream:
        content = np.bytes_(stream.read(size)).rstrip(b"\0")
    details_of(source, "")["userblock"] = [size, text := base64.b64encode(content).decode()]
    if content:
        note_data(source, "", "user block", text)
