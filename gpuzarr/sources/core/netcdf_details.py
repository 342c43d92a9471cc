"""Describes what a NetCDF header has and Zarr has no place for, so that an export can restore it.

Each node's description is JSON, under the key `netcdf` of its details:

    attributes   For each in order, its `name` and `type`. Where the store's own copy may not give
                 the value back, also its `bytes`: those of each string, or of all the numbers.
    dimensions   A group's own, each as [name, length, whether it is unlimited].
    members      The names of a group's variables and groups, in order.
    types        A group's named types, each as [name, type].
    classic      At the root: whether the file keeps to the classic data model.
    axes         A variable's dimensions, each as [name, length, whether it is unlimited, how many
                 groups further up it is defined].
    type         A variable's.
    no_fill      Whether a variable was written without filling.

A type is "char", "string", NumPy's code for a number such as "f4", or else "hdf5:" and HDF5's own
serialisation of it. Bytes are in base64.
"""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpuzarr.sources.core.attributes import FILL, MASKS, as_text
from gpuzarr.sources.core.protocol import Source

NETCDF = "netcdf"
FROM_XARRAY = "xarray"
"""The key for what an xarray dataset knows of a header, which `verify` does not ask for."""
CHAR, STRING, USER_TYPE = "char", "string", "hdf5:"
ENCODING = "_Encoding"
"""The attribute by which a char variable says that it holds text, and not mere bytes."""
RESTATED_FOR_TEXT = (*MASKS, ENCODING)
"""The attributes of a text variable that a store holds in another form, or not at all."""


def set_details(source: Source, path: str, **details: Any) -> None:
    """Record the description of a node."""
    source.details.setdefault(path, {})[NETCDF] = details


def details_of(source: Source, path: str) -> Mapping[str, Any]:
    """Return the description of a node, which is empty if it did not come from NetCDF."""
    entry = source.details.get(path, {})
    return dict(entry.get(NETCDF) or entry.get(FROM_XARRAY, {}))


def describe_attribute(name: str, kind: str, value: Any) -> dict[str, Any]:
    """Describe an attribute. `value` is a list of bytes for text, or else an array or None."""
    parts: Sequence[bytes] | None = None
    if kind in (CHAR, STRING):
        is_plain = all(as_text(part).encode() == part and b"\0" not in part for part in value)
        parts = None if is_plain and name not in RESTATED_FOR_TEXT else value
    elif name == FILL and not kind.startswith(USER_TYPE):
        parts = [np.asarray(value, f"<{kind}").tobytes()]
    described = {"name": name, "type": kind}
    return described if parts is None else {**described, "bytes": [_base64(p) for p in parts]}


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
