"""Verifies that a store has the details of its source, which `decompress` would restore."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Iterator

from gpuzarr.sources.core.attributes import HDF5_DETAILS
from gpuzarr.sources.core.netcdf_details import FROM_XARRAY
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.hdf5.details import HDF5
from gpuzarr.sources.joining.details import joined_dimension
from gpuzarr.storage.details import DATA, SELECTIONS


def compare_details(origin: Source, store: Source) -> list[str]:
    """Return a warning if details of form differ. Data that differs is noted in the source."""
    origin.not_carried += _lost_links(origin, store)
    differing = []
    for path, entry in origin.details.items():
        stored = store.details.get(path, {})
        for key in (
            key
            for key in entry
            if key not in (FROM_XARRAY, SELECTIONS) and _text(entry[key]) != _text(stored.get(key))
        ):
            if key == DATA:
                origin.leave_out(f"the {', '.join(entry[key])} of /{path}", "no record has them")
            else:
                differing.append(path)
    if not differing:
        return []
    others = f" and {len(differing) - 1} more" * (len(differing) > 1)
    record = "no true record"
    if joined_dimension(store):
        record = "its first source's record, and not this one's,"
    return [
        f"the store has {record} of the types and layout of /{differing[0]}{others}, "
        "so `decompress` cannot restore those"
    ]


def _lost_links(origin: Source, store: Source) -> Iterator[str]:
    """Yield a note on each link that the store has no record of, as in one that 0.1.0 wrote.

    That version did record a snapshot's links, among the root's attributes.
    """
    noted = store.groups.get("", {}).get(HDF5_DETAILS)
    links = noted.get("links") if isinstance(noted, dict) else None
    for path, entry in origin.details.items():
        stored = store.details.get(path, {}).get(HDF5, {}).get("members", ())
        names = {member["name"] for member in stored}
        for member in entry.get(HDF5, {}).get("members", ()):
            target = member.get("soft") or member.get("hard")
            link = posixpath.join("/", path, member["name"])
            is_held = member["name"] in names or (isinstance(links, dict) and link in links)
            if target and not is_held:
                yield f"the link {link} to {target}: no record has it"


def _text(entry: object) -> str:
    return json.dumps(entry, sort_keys=True)
