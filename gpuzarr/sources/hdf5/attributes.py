"""Reads the attributes of an HDF5 node as JSON, and records what it takes to write them again."""

from __future__ import annotations

import contextlib
import json
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuzarr.sources.core.attributes import as_json, as_text, json_attributes
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.hdf5.netcdf4 import Conventions
from gpuzarr.sources.hdf5.types import dtype_of, memory_type, type_text, values_json
from gpuzarr.storage.metadata import check_metadata_size

Records = list[dict[str, Any]]
"""Each attribute's `name`, `type`, `shape` and `values`, and the `seal` of its JSON."""


def name_text(name: str | bytes) -> str:
    """Spell the bytes of a name as Latin-1, which JSON holds whatever they are."""
    content = name if isinstance(name, bytes) else name.encode(errors="surrogateescape")
    return content.decode("latin-1")


def seal(attributes: Mapping[str, Any], name: str) -> int | None:
    """Return a checksum of an attribute's JSON, by which an edit shows. None if it is absent."""
    if name not in attributes:
        return None
    return zlib.crc32(json.dumps(attributes[name], sort_keys=True).encode())


def sealed(records: Records, attributes: Mapping[str, Any]) -> Records:
    """Return the records, each with the seal of the attribute as the store will have it."""
    return [r | {"seal": seal(attributes, as_text(r["name"].encode("latin-1")))} for r in records]


def read_attributes(
    source: Source, path: str, node: Any, conventions: Conventions
) -> tuple[dict[str, Any], Records]:
    """Return those attributes that JSON can hold, and a record of all that can be restored."""
    found, records, hidden = {}, [], conventions.hidden_attributes(node)
    for name in (name for name in node.attrs if name not in hidden):
        try:
            stored = node.attrs.get_id(name)
            kind, shape = stored.get_type(), stored.shape
            nbytes = math.prod(shape or ()) * kind.get_size()
            check_metadata_size(f"the attribute {name} of /{path} in {source.name}", nbytes)
            values = np.zeros(shape or (() if shape == () else 0), dtype := dtype_of(kind))
            if values.size:
                stored.read(values, memory_type(dtype, kind))
            record = {"type": type_text(kind), "shape": shape, "values": values_json(values)}
        except (OSError, TypeError, ValueError) as error:
            source.leave_out(f"the attribute {name} of /{path}", str(error))
            continue
        records.append({"name": name_text(name), **record})
        value: Any = values[()]
        if shape is None:
            value = "" if dtype.kind in "SO" else []
        elif dtype.kind == "S":  # as h5py gives it, without what follows a terminating NUL
            value = node.attrs[name]
        with contextlib.suppress(TypeError):  # the record alone holds it
            as_json(value)
            found[name] = value
    return json_attributes(conventions.unwrapped(found), source, path), records
