"""Gives an HDF5 export the types, attributes, links and scales that its source had.

`sources.hdf5.details` describes the records. An edit that was made to the store since wins over
them.
"""

from __future__ import annotations

import base64
import posixpath
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from gpuzarr.format.elements import DType, is_float
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.sources.core.attributes import FILL, MASKS, as_text
from gpuzarr.sources.core.columns import stored_dtype
from gpuzarr.sources.hdf5.attributes import Records, seal
from gpuzarr.sources.hdf5.details import HDF5
from gpuzarr.sources.hdf5.files import import_h5py
from gpuzarr.sources.hdf5.types import dtype_of, fill_from, memory_type, type_from


def recorded(plan: Plan, path: str) -> Mapping[str, Any]:
    """Return the details of a node that came from HDF5, or none."""
    found: Mapping[str, Any] = plan.source.details.get(path, {}).get(HDF5, {})
    return found


def _bytes(name: str) -> bytes:
    return name.encode("latin-1")


def original_type(array: ArrayPlan, details: Mapping[str, Any]) -> Any:
    """Return the type that a dataset had, or None if that may not hold the array's values."""
    if "type" not in details:
        return None
    kind = type_from(details["type"])
    element = np.empty(0, dtype_of(kind))
    further, shape = element.shape[1:], array.layout.shape
    if shape[len(shape) - len(further) :] != further or not _alike(element.dtype, array.dtype):
        return None
    if element.dtype.kind in "iu" and not further and kind.get_size() != element.itemsize:
        # h5py cannot index integers of 48 bits, and so neither can yt or pynbody.
        return import_h5py().h5t.py_create(element.dtype)
    if is_float(array.dtype) and (array.source.lossy_step or array.settings) and not further:
        # A float of fewer bits would round decoded values once more.
        return kind if kind == import_h5py().h5t.py_create(element.dtype) else None
    return kind


def _alike(ours: DType, theirs: DType) -> bool:
    """Whether two types differ in no more than padding, byte order and the form of text."""
    one, other = np.empty(0, ours), np.empty(0, theirs)
    ours, theirs = one.dtype, other.dtype
    if one.shape != other.shape or ours.names != theirs.names:
        return False
    if ours.names:
        return all(_alike(ours[name], theirs[name]) for name in ours.names)
    if ours.hasobject or theirs.hasobject:
        return ours.hasobject and theirs.hasobject
    return stored_dtype(ours) == stored_dtype(theirs)


def original_properties(array: ArrayPlan, kind: Any, details: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return the dataspace and the creation properties of a dataset of its original type."""
    h5py, dtype = import_h5py(), dtype_of(kind)
    shape = array.layout.shape[: len(array.layout.shape) - np.empty(0, dtype).ndim + 1]
    properties, most = h5py.h5p.create(h5py.h5p.DATASET_CREATE), details.get("maxshape", ())
    if "fill" in details:
        fill_from(details["fill"], fill := np.zeros((), dtype))
        if text := h5py.check_string_dtype(dtype):  # as h5py sets one
            fill = np.array(fill.item(), h5py.string_dtype(text.encoding))
        properties.set_fill_value(fill)
    if not shape:
        return h5py.h5s.create(h5py.h5s.SCALAR), properties
    if len(most) != len(shape):
        return h5py.h5s.create_simple(shape), properties
    properties.set_chunk(tuple(details["chunks"]))
    most = (
        h5py.h5s.UNLIMITED if m is None else max(m, n) for m, n in zip(most, shape, strict=True)
    )
    return h5py.h5s.create_simple(shape, tuple(most)), properties


def own_attributes(array: ArrayPlan, details: Mapping[str, Any]) -> dict[str, Any]:
    """Return an array's attributes, without a mask that only stands for format 2's fill value."""
    from gpuzarr.sources.zarr.metadata import StoredArray  # it imports Zarr

    source = array.source
    if not (details and isinstance(source, StoredArray) and source.zarr_format == 2):
        return source.attributes
    own = {*source.document["attributes"], *(record["name"] for record in details["attributes"])}
    added = set() if FILL in own else set(MASKS) - own
    return {name: value for name, value in source.attributes.items() if name not in added}


def restore_attributes(node: Any, records: Records, attributes: Mapping[str, Any]) -> set[str]:
    """Write each recorded attribute that has not been edited, and return their names in JSON."""
    done, names = set(), [as_text(_bytes(record["name"])) for record in records]
    for name, record in zip(names, records, strict=True):
        if seal(attributes, name) == record["seal"]:
            _write_attribute(node, record)
            done.add(name)
    if FILL in done and FILL not in attributes and "missing_value" not in names:
        done.add("missing_value")  # the name that the store gave it
    return done


def _write_attribute(node: Any, record: Mapping[str, Any]) -> None:
    h5py, kind, shape = import_h5py(), type_from(record["type"]), record["shape"]
    if shape:
        space = h5py.h5s.create_simple(tuple(shape))
    else:
        space = h5py.h5s.create(h5py.h5s.NULL if shape is None else h5py.h5s.SCALAR)
    attribute = h5py.h5a.create(node.id, _bytes(record["name"]), kind, space)
    values = np.zeros(0 if shape is None else shape, dtype := dtype_of(kind))
    if values.size:
        fill_from(record["values"], values)
        attribute.write(values, memory_type(dtype, kind))


def restore_axes(plan: Plan, nodes: Mapping[str, Any]) -> None:
    """Restore the scales and labels of those datasets, which are h5py's, by path."""
    h5ds = import_h5py().h5ds
    for path, node in nodes.items():
        if "scale" in (details := recorded(plan, path)):
            h5ds.set_scale(node.id, _bytes(details["scale"]))
    for path, node in nodes.items():
        for axis, entry in enumerate(recorded(plan, path)["axes"][: node.ndim]):
            if entry["label"]:
                h5ds.set_label(node.id, axis, _bytes(entry["label"]))
            for place in entry["scales"]:
                if (scale := nodes.get(_resolved(posixpath.dirname(path), place))) is not None:
                    h5ds.attach_scale(node.id, scale.id, axis)


def _resolved(group: str, place: str) -> str:
    path = posixpath.normpath(posixpath.join(group, place))
    return "" if path == "." else path


def restore_comments(plan: Plan, root: Any) -> None:
    """Give each group and dataset the object comment that it had."""
    for path in plan.source.details:
        if (comment := recorded(plan, path).get("comment")) and f"/{path}" in root:
            root.id.set_comment(f"/{path}".encode(), _bytes(comment))


def restore_members(plan: Plan, root: Any) -> None:
    """Add links, named types and null datasets, and give all members their names and order."""
    groups = {path: root[path or "/"] for path in plan.source.groups}
    members = {path: list(_add_members(plan, root, path, group)) for path, group in groups.items()}
    for path, group in groups.items():
        wanted = [(now, name) for _, now, name in sorted(members[path])]
        renamed = dict(wanted)
        if wanted == [(name, name) for name in group.id if name in renamed]:
            continue
        spare = uuid.uuid4().hex.encode()
        for now, _ in wanted:
            group.id.links.move(now, group.id, spare + now)
        for now, name in wanted:  # which makes it the newest member
            is_free = not group.id.links.exists(name)
            group.id.links.move(spare + now, group.id, name if is_free else now)


def _add_members(
    plan: Plan, root: Any, path: str, group: Any
) -> Iterator[tuple[int, bytes, bytes]]:
    """Give the position, the present name and the original name of each recorded member."""
    h5py, links = import_h5py(), group.id.links
    for entry in recorded(plan, path).get("members", ()):
        name = _bytes(entry["name"])
        if "member" in entry:
            if links.exists(now := entry["member"].encode()):
                yield entry["place"], now, name
            continue
        if links.exists(name):
            pass  # a snapshot's links are there, and so may be a member that was added since
        elif "soft" in entry:
            links.create_soft(name, _bytes(entry["soft"]))
        elif "hard" in entry:
            target = _resolved(path, entry["hard"])
            if target.split("/")[0] == ".." or f"/{target}" not in root:
                plan.not_carried.append(f"the link {as_text(name)}: the store lacks its target")
                continue
            links.create_hard(name, root.id, f"/{target}".encode())
        else:
            kind = type_from(entry["type"])
            if entry["is_null"]:
                h5py.h5d.create(group.id, name, kind, h5py.h5s.create(h5py.h5s.NULL))
            else:
                kind.commit(group.id, name)
            restore_attributes(group[name], entry["attributes"], {})
        yield entry["place"], name, name


def userblock_size(plan: Plan) -> int:
    """Return how many bytes came before the HDF5 part of the source."""
    return int(recorded(plan, "").get("userblock", [0])[0])


def restore_userblock(plan: Plan, file: BinaryIO) -> None:
    """Write those bytes, once HDF5 has closed the file."""
    if size := userblock_size(plan):
        file.seek(0)
        file.write(base64.b64decode(recorded(plan, "")["userblock"][1])[:size])
