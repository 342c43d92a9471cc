"""Compares a Zarr array's metadata with the copy in the pipeline's record of it."""

from __future__ import annotations

import json
import operator
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import zarr
from zarr.buffer import cpu
from zarr.storage import MemoryStore

from gpuzarr.storage.record import Record, structure_of

_MAX_SHOWN = 40


def changes_since(record: Record, document: Mapping[str, Any]) -> Iterator[str]:
    """Yield each change that alters or hides values that the pipeline wrote. Growth does neither.

    `document` is the array's zarr.json or .zarray. Each change is the end of a sentence about it.
    """
    if record.metadata is None:
        return
    old, new = dict(record.metadata), structure_of(document)
    if _differing(old, new):  # which may only be another writer's spelling
        old, new = _as_zarr_spells(old), _as_zarr_spells(new)
    before, now = record.metadata["shape"], document["shape"]
    if len(before) != len(now) or any(map(operator.gt, before, now)):
        yield f"has the shape {tuple(now)}, but was written with {tuple(before)}"
    for name in _differing(old, new):
        was, text = json.dumps(old.get(name)), json.dumps(new.get(name))
        if max(len(was), len(text)) > _MAX_SHOWN:
            yield f"differs in its {name} from what was written"
        else:
            yield f"has the {name} {text}, but was written with {was}"


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    def text(document: Mapping[str, Any], name: str) -> str:
        return json.dumps(document.get(name), sort_keys=True)

    return [n for n in {**old, **new} if n != "shape" and text(old, n) != text(new, n)]


def _as_zarr_spells(document: dict[str, Any]) -> dict[str, Any]:
    """Return the metadata as Zarr would save it, with its defaults, or as it is if unsound."""
    version: Any = document.get("zarr_format")
    name = ".zarray" if version == 2 else "zarr.json"
    store = MemoryStore({name: cpu.Buffer.from_bytes(json.dumps(document).encode())})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            metadata = zarr.open_array(store, zarr_format=version, mode=None).metadata
        except (ValueError, TypeError, KeyError):
            return document
        return structure_of(
            json.loads(metadata.to_buffer_dict(cpu.buffer_prototype)[name].to_bytes())
        )
