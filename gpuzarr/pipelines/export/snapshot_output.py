"""Gives a snapshot's HDF5 file what its readers rely on, and Zarr had no place for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpuzarr.pipelines.export.snapshot_units import state_units
from gpuzarr.pipelines.planning.plan import Plan
from gpuzarr.sources.core.attributes import HDF5_DETAILS
from gpuzarr.sources.hdf5.files import import_h5py
from gpuzarr.sources.snapshots import counts, layout
from gpuzarr.sources.snapshots.dimensions import added_names

_ROWS_AT_ONCE = 1 << 22


def without_details(groups: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return the groups' attributes, without the root's record of HDF5 types and links."""
    return {
        path: {name: value for name, value in attributes.items() if path or name != HDF5_DETAILS}
        for path, attributes in groups.items()
    }


def complete_snapshot(plan: Plan, root: Any) -> None:
    """Add IDs and units where readers need them, and restore links and types of attributes."""
    _number_particles(plan, root)
    _drop_added_names(plan, root)
    state_units(plan, root)
    details = dict(_items(plan.source.groups.get("", {}).get(HDF5_DETAILS)))
    for path, types in _items(details.get("types")):
        node = root.get(path or "/")
        for name, kind in _items(types) if node is not None else ():
            if name in node.attrs and (typed := _in_type(node.attrs[name], kind)) is not None:
                node.attrs[name] = typed
    for link, target in _items(details.get("links")):
        if isinstance(target, str) and link not in root:
            root[link] = import_h5py().SoftLink(target)


def _drop_added_names(plan: Plan, root: Any) -> None:
    """Remove the names of axes that the store added for xarray, and the snapshot lacked."""
    names = added_names(plan.source)
    for array in plan.arrays:
        if array.path in names and names[array.path] == array.source.dimension_names:
            root[array.path].attrs.pop("DIMENSION_LABELS", None)


def _items(entries: Any) -> Iterator[tuple[str, Any]]:
    """Return a dict's items, or none of anything else, as users may edit a store's attributes."""
    return iter(entries.items() if isinstance(entries, dict) else ())


def _in_type(value: Any, kind: str) -> Any:
    """Return the value in that type, or None if that would change it.

    A count may no longer fit its type once files are joined.
    """
    given = np.asarray(value)
    if kind == "S":
        is_text = given.dtype.kind in "UO" or not given.size
        return np.char.encode(given.astype(str), "utf-8") if is_text else None
    try:
        with np.errstate(all="ignore"):
            typed = given.astype(kind)
        return typed if np.array_equal(typed, given, equal_nan=True) else None
    except (TypeError, ValueError):
        return None


def _number_particles(plan: Plan, root: Any) -> None:
    """Give the particles row numbers as IDs, if the snapshot has no IDs.

    pynbody counts particles by their IDs. swiftsimio does not, and wants units on each field.
    """
    header, first = plan.source.groups.get(layout.HEADER, {}), 0
    has_ids = any(array.path.endswith(f"/{layout.IDS}") for array in plan.arrays)
    if has_ids or counts.IN_FILE not in header or header.get("Code") == "SWIFT":
        return
    for number in range(len(counts.whole_numbers(header, counts.IN_FILE))):
        group = root.get(layout.particle_group(number), {})
        if layout.COORDINATES in group:
            count = len(group[layout.COORDINATES])
            ids = group.create_dataset(layout.IDS, (count,), "<u8")
            ids.attrs["Description"] = "row numbers, as the snapshot had no IDs"
            for start in range(0, count, _ROWS_AT_ONCE):
                stop = min(start + _ROWS_AT_ONCE, count)
                ids[start:stop] = np.arange(first + start, first + stop, dtype="<u8")
            plan.warnings.append(f"{ids.name} holds row numbers, as the snapshot had no IDs")
            first += count
