"""Records what an xarray dataset knows of a NetCDF header, as `netcdf_details` describes it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuzarr.sources.core.attributes import FILL
from gpuzarr.sources.core.netcdf_details import FROM_XARRAY
from gpuzarr.sources.core.protocol import Source


def add_xarray_details(
    source: Source,
    path: str,
    attributes: Mapping[Any, Any],
    sizes: Mapping[Any, int],
    encoding: Mapping[str, Any],
) -> None:
    """Record a node's attribute types and unlimited dimensions, where JSON would lose some.

    `sizes` are those of a variable's dimensions, and `encoding` is its dataset's.
    """
    details: dict[str, Any] = {}
    types = {str(name): _type(value) for name, value in attributes.items()}
    if any(kind for name, kind in types.items() if name != FILL):
        details["attributes"] = [{"name": name, "type": kind} for name, kind in types.items()]
    unlimited = encoding.get("unlimited_dims") or ()
    unlimited = {unlimited} if isinstance(unlimited, str) else set(unlimited)
    if not unlimited.isdisjoint(sizes):
        details["axes"] = [[str(name), n, name in unlimited, 0] for name, n in sizes.items()]
    if details:
        source.details.setdefault(path, {})[FROM_XARRAY] = details


def _type(value: Any) -> str | None:
    """Return an attribute's NetCDF type, or None if JSON keeps its type or NetCDF has none."""
    if not isinstance(value, np.ndarray | np.generic) or value.ndim > 1:
        return None
    code = str(value.dtype.str[1:])
    return code if (value.dtype.kind in "iu" and code != "i8") or code == "f4" else None
