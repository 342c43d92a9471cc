"""Keeps a joined source's details true, and notes in them how it was joined."""

from __future__ import annotations

import hashlib
import posixpath
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gpuzarr.sources.core.attributes import MASKS
from gpuzarr.sources.core.columns import TABLE
from gpuzarr.sources.core.netcdf_details import FROM_XARRAY, NETCDF
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.hdf5.details import HDF5
from gpuzarr.sources.joining.encodings import VALID
from gpuzarr.storage.details import Details

JOIN = "join"
"""At the root: the `dimension`, and if that has no coordinate, the `parts`. Each of those is a
`Span` in which the name is the `name_digest`. docs/joining.md gives the layout."""


class Span(NamedTuple):
    """The steps that one source has along the joined dimension."""

    name: str
    start: int
    stop: int


def joined_dimension(store: Source) -> str | None:
    """Return the dimension along which a store was joined or appended to, if it still has it."""
    dimension = store.details.get("", {}).get(JOIN, {}).get("dimension")
    is_there = any(dimension in (array.dimension_names or ()) for array in store.arrays)
    return dimension if isinstance(dimension, str) and is_there else None


def recorded_parts(store: Source, dimension: str) -> list[Span]:
    """Return where each source lies in a store that has no coordinate, by its `name_digest`."""
    note = store.details.get("", {}).get(JOIN, {})
    return [Span(*part) for part in note.get("parts", ()) if note.get("dimension") == dimension]


def note_join(details: Details, dimension: str, parts: Iterable[Span]) -> None:
    """Record the dimension, and the parts of a store that has no coordinate."""
    note: dict[str, Any] = {"dimension": dimension, "parts": [list(part) for part in parts]}
    details.setdefault("", {})[JOIN] = {key: value for key, value in note.items() if value}


def name_digest(name: str) -> str:
    """Return a hash of a file's last name, "/", and a hash of its whole path or URL."""
    place = name.partition("?")[0].rstrip("/") if "://" in name else str(Path(name).absolute())
    texts = (text.encode(errors="surrogateescape") for text in (posixpath.basename(place), place))
    return "/".join(hashlib.sha256(text).hexdigest()[:12] for text in texts)


def resize(details: Details, dimension: str, length: int) -> None:
    """Give the dimension its new length in the details of NetCDF's groups and variables."""
    for header in (
        entry.get(key, {}) for entry in details.values() for key in (NETCDF, FROM_XARRAY)
    ):
        for axis in (*header.get("dimensions", ()), *header.get("axes", ())):
            axis[1] = length if axis[0] == dimension else axis[1]


def merge(details: Details, other: Details, paths: Iterable[str]) -> None:
    """Add the details of another source's nodes at these paths, and the dimensions it defines."""
    for path in paths:
        details |= {path: other[path]} if path in other else {}
    for path, entry in other.items():
        ours, theirs = details.get(path, {}).get(NETCDF, {}), entry.get(NETCDF, {})
        for key in (key for key in ("dimensions", "types") if key in ours):
            known = {item[0] for item in ours[key]}
            ours[key] = ours[key] + [item for item in theirs.get(key, ()) if item[0] not in known]
        if "members" in ours:
            ours["members"] = list(dict.fromkeys([*ours["members"], *theirs.get("members", ())]))
        if not theirs.get("classic"):
            ours.pop("classic", None)


def restate(source: Source, old: SourceArray, new: SourceArray) -> None:
    """Mend the details of an array that has gained an axis, or has another encoding now."""
    entry, is_stacked = source.details.get(new.path, {}), len(new.shape) > len(old.shape)
    is_retyped = (old.dtype.kind, old.dtype.itemsize) != (new.dtype.kind, new.dtype.itemsize)
    stale = {
        name
        for name in old.attributes
        if _text(old.attributes, name) != _text(new.attributes, name)
    }
    stale |= {*MASKS, *VALID} if is_retyped else set()
    for header in (entry[key] for key in (NETCDF, FROM_XARRAY) if key in entry):
        if "attributes" in header:
            header["attributes"] = [a for a in header["attributes"] if a["name"] not in stale]
        if is_retyped and "type" in header and new.dtype.kind in "iuf":
            header["type"] = new.dtype.str[1:]
        if is_stacked and "axes" in header:
            name = (new.dimension_names or ())[0]
            header["axes"] = [[name, new.shape[0], True, new.path.count("/")], *header["axes"]]
    hdf5 = entry.get(HDF5, {})
    if is_retyped or stale & set(MASKS):
        hdf5.pop("fill", None)
    if is_stacked and "axes" in hdf5:
        hdf5["axes"] = [{"label": "", "scales": []}, *hdf5["axes"]]


def restate_tables(source: Source) -> None:
    """Give each table one more axis, once all its columns are stacked."""
    for table in (entry[TABLE] for entry in source.details.values() if TABLE in entry):
        table["rank"] += 1


def _text(attributes: Mapping[str, Any], name: str) -> str:
    return repr(attributes.get(name))
