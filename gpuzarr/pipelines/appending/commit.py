"""Makes appended steps visible, by replacing the store's metadata."""

from __future__ import annotations

import copy
import hashlib
import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.pipelines.appending.growth import Growth
from gpuzarr.pipelines.appending.journal import AppendJournal
from gpuzarr.pipelines.writing.target import Target
from gpuzarr.sources.core.protocol import Source
from gpuzarr.sources.joining import details
from gpuzarr.storage.details import DETAILS, details_objects
from gpuzarr.storage.metadata import read_metadata
from gpuzarr.storage.protocol import Folder, join
from gpuzarr.storage.record import APPEND_FOLDER, METADATA_FILES, RECORD, structure_of
from gpuzarr.storage.switching import replace_together


def new_metadata(
    folder: Folder,
    store: Source,
    growths: Sequence[Growth],
    dimension: str,
    parts: Sequence[details.Span],
) -> dict[str, str]:
    """Return the objects that describe the grown store, by key, with consolidated metadata last."""
    objects: dict[str, str] = {}
    edits: dict[str, dict[str, Any]] = {}
    for growth in growths:
        stored, layout = growth.stored, growth.plan.layout
        key = join(stored.path, "zarr.json" if stored.zarr_format == 3 else ".zarray")
        document = _load(folder, key) | {"shape": list(layout.shape)}
        edits[key] = {"shape": document["shape"]}
        if (units := stored.attributes.get("units")) != stored.document["attributes"].get("units"):
            attributes = {**stored.document["attributes"], "units": units}
            if stored.zarr_format == 2:  # which is written before the new shape
                edits = {join(stored.path, ".zattrs"): attributes, **edits}
            else:
                edits[key]["attributes"] = attributes
        if stored.record:
            written = growth.encoder.required | RangeSet.of(growth.objects())
            record = replace(stored.record, grid=layout.objects.counts, objects=written)
            record = replace(record, metadata=structure_of(document))
            objects[join(stored.path, RECORD)] = record.to_bytes().decode()
    objects |= {key: json.dumps(_load(folder, key) | new, indent=2) for key, new in edits.items()}
    for group in sorted(store.groups, reverse=True):
        objects |= _consolidated(folder, group, edits)
    notes = copy.deepcopy(store.details)
    details.resize(notes, dimension, growths[0].plan.layout.shape[growths[0].encoder.axis])
    details.note_join(notes, dimension, parts)
    for key, content in details_objects(notes, (own.path for own in store.arrays)).items():
        objects |= {} if content == read_metadata(folder, key) else {key: content.decode()}
    return objects


def _load(folder: Folder, key: str) -> dict[str, Any]:
    return dict(json.loads(read_metadata(folder, key) or b"{}"))


def _consolidated(
    folder: Folder, group: str, edits: Mapping[str, Mapping[str, Any]]
) -> Iterator[tuple[str, str]]:
    """Yield a group's consolidated metadata, of either format, with the edits to its members'."""
    inner = {posixpath.relpath(f"/{key}", f"/{group}"): new for key, new in edits.items()}
    for name in "zarr.json", ".zmetadata":
        document = _load(folder, join(group, name))
        holder = document.get("consolidated_metadata") if name == "zarr.json" else document
        copies, is_edited = (holder or {}).get("metadata") or {}, False
        for key, new in inner.items():
            if (found := copies.get(key.removesuffix("/zarr.json"))) is not None:
                found |= new
                is_edited = True
        if is_edited:
            yield join(group, name), json.dumps(document, indent=2)


def digest_of(folder: Folder, key: str) -> str | None:
    """Return a hash of a metadata object, or None if it is absent."""
    content = read_metadata(folder, key)
    return None if content is None else hashlib.sha256(content).hexdigest()[:32]


def commit(target: Target, journal: AppendJournal) -> None:
    """Write the journal's metadata, and end the append. The caller holds the lock."""
    folder, permit = target.folder, target.lock.permit
    objects = {key: text.encode() for key, text in journal.new.items()}
    zarrs = {k: v for k, v in objects.items() if posixpath.basename(k) in METADATA_FILES}
    replace_together(folder, zarrs, APPEND_FOLDER, permit)
    notes = [key for key in objects if posixpath.basename(key) in (RECORD, DETAILS)]
    for key in notes:
        folder.write(key, [objects[key]], permit)
    folder.settle(*notes)
    folder.delete(APPEND_FOLDER)


def is_pending(folder: Folder, journal: AppendJournal | None) -> bool:
    """Return whether an append has only its metadata left to write, and no one has edited that."""
    if journal is None or not journal.new:
        return False
    return all(
        digest_of(folder, key) == journal.old.get(key)
        or read_metadata(folder, key) == text.encode()
        for key, text in journal.new.items()
    )
