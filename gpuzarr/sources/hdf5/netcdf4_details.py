"""Describes the header of a NetCDF 4 file, in the form that `netcdf_details` gives."""

from __future__ import annotations

import contextlib
import math
import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpuzarr.sources.core.attributes import FILL, as_text
from gpuzarr.sources.core.netcdf_details import (
    CHAR,
    STRING,
    USER_TYPE,
    describe_attribute,
    set_details,
)
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.hdf5.files import import_h5py
from gpuzarr.sources.hdf5.netcdf4 import CLASSIC_MODEL, DIMENSION_ID, Conventions
from gpuzarr.sources.hdf5.types import type_text


def add_netcdf_details(source: Source, nodes: Mapping[str, Any], conventions: Conventions) -> None:
    """Describe each group and variable. `nodes` are h5py's, by their paths in the source."""
    for path, node in nodes.items():
        is_group = isinstance(node, import_h5py().Group)
        own = _group(node, conventions) if is_group else _variable(node, conventions)
        set_details(source, path, attributes=list(_attributes(node, conventions)), **own)


def _group(group: Any, conventions: Conventions) -> dict[str, Any]:
    h5py, members, scales, types = import_h5py(), [], [], []
    for stored_name in group["."]:  # a file lists its members by name, and its root in order
        name, node = as_text(stored_name), group.get(stored_name)
        if isinstance(node, h5py.Datatype):
            types.append([name, _user_type(node.id)])
            continue
        members.append(conventions.name(name))
        if isinstance(node, h5py.Dataset) and node.is_scale and node.shape:
            scales.append(node)
            if not conventions.is_variable(node):
                members.pop()
    scales.sort(key=lambda scale: int(scale.attrs.get(DIMENSION_ID, 0)))
    dimensions = [_dimension(scale, conventions) for scale in scales]
    classic = {"classic": True} if CLASSIC_MODEL in group.attrs else {}
    return {"dimensions": dimensions, "members": members, "types": types, **classic}


def _dimension(scale: Any, conventions: Conventions) -> list[Any]:
    name = posixpath.basename(as_text(scale.name))
    return [name, conventions.length(scale), scale.maxshape[0] is None]


def _variable(dataset: Any, conventions: Conventions) -> dict[str, Any]:
    kind, scales = dataset.id.get_type(), conventions.scales(dataset)
    details: dict[str, Any] = {"type": _type(kind, is_list=False)}
    if details["type"] == CHAR and kind.get_size() > 1:
        details["type"] = STRING
    if not any(scale is None for scale in scales):
        depth = as_text(dataset.name).count("/")
        details["axes"] = [
            [*_dimension(scale, conventions), max(depth - as_text(scale.name).count("/"), 0)]
            for scale in scales
        ]
    if dataset.id.get_create_plist().get_fill_time() == import_h5py().h5d.FILL_TIME_NEVER:
        details["no_fill"] = True
    return details


def _attributes(node: Any, conventions: Conventions) -> Iterator[dict[str, Any]]:
    hidden = conventions.hidden_attributes(node)
    for name in (name for name in node.attrs if name not in hidden):
        with contextlib.suppress(OSError, TypeError):  # the source's notes name it
            stored, value = node.attrs.get_id(name), None
            kind = _type(stored.get_type(), is_list=bool(stored.shape))
            if kind in (CHAR, STRING):
                value = _strings(node, name, stored, kind)
            elif name == FILL:
                value = [] if stored.shape is None else node.attrs[name]
            yield describe_attribute(as_text(name), kind, value)


def _strings(node: Any, name: str, stored: Any, kind: str) -> list[bytes]:
    if stored.shape is None or not math.prod(stored.shape):
        return [b""] * (kind == CHAR)
    if kind == CHAR:  # h5py's own reading stops at the first NUL
        content = np.empty((), stored.dtype)
        stored.read(content, stored.get_type())
        return [content.tobytes()]
    items = np.ravel(np.asarray(node.attrs[name], object))
    return [i if isinstance(i, bytes) else i.encode(errors="surrogateescape") for i in items]


def _type(kind: Any, *, is_list: bool) -> str:
    """Return NetCDF's type for one of HDF5's. A list of fixed-length strings has type string."""
    h5t = import_h5py().h5t
    if kind.get_class() == h5t.STRING:
        return STRING if is_list or kind.is_variable_str() else CHAR
    if kind.get_class() in (h5t.INTEGER, h5t.FLOAT) and kind.get_size() in (1, 2, 4, 8):
        return str(kind.dtype.str[1:])
    return _user_type(kind)


def _user_type(kind: Any) -> str:
    return USER_TYPE + type_text(kind)
