"""Sorts the items of a dict of arrays into the members of a group."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpuzarr.errors import UnsupportedTypeError, UsageError
from gpuzarr.sources.core.protocol import Source
from gpuzarr.storage.protocol import join


def members_of(label: str, given: Mapping[Any, Any]) -> dict[str, Any]:
    """Return a group's direct members by name. Keys such as "a/b" are gathered in a dict "a"."""
    members: dict[str, Any] = {}
    gathered: dict[str, dict[str, Any]] = {}
    for key, item in given.items():
        if not isinstance(key, str | int):
            raise UnsupportedTypeError(f"the keys of {label} must be names, not {key!r}")
        name, _, rest = str(key).strip("/").partition("/")
        holder, own = (gathered.setdefault(name, {}), rest) if rest else (members, name)
        if own in holder or (name in members if rest else name in gathered):
            raise UsageError(f"{label} has two keys for {name!r}: the second is {key!r}")
        holder[own] = item
    return members | gathered


def as_dataset(label: str, arrays: Mapping[str, Any]) -> Any:
    """Return xarray's DataArrays as one Dataset. Coordinates that differ are refused."""
    import xarray

    try:
        xarray.align(*arrays.values(), join="exact", copy=False)  # a Dataset would pad with NaN
        return xarray.Dataset(arrays)
    except ValueError as error:
        raise UsageError(
            f"the DataArrays of {label} differ in their coordinates, so give each a dict of its "
            f"own: {error}"
        ) from error


def add_zarr_node(source: Source, path: str, node: Any) -> None:
    """Add an array or a group of Zarr's at `path`, to be read a block at a time."""
    from gpuzarr.sources.zarr.stores import add_store

    inner = Source(str(node.store_path))
    add_store(inner, node.store, node.path)
    source.arrays += [replace(array, path=join(path, array.path)) for array in inner.arrays]
    source.groups |= {join(path, name): own for name, own in inner.groups.items()}
    source.details |= {join(path, name): own for name, own in inner.details.items()}
    source.zarr_nodes += inner.zarr_nodes
    source.lost += [join(path, name) for name in inner.lost]
    for name in ("files", "folders", "not_carried", "not_held", "warnings", "cautions", "faults"):
        getattr(source, name).extend(getattr(inner, name))
