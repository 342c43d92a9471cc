"""Verifies a store's metadata, which has no checksums: against its own copy, and its source."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.pipelines.plan import fits
from gpuzarr.sources.attributes import DECODING, DIMENSIONS, FILL, MASKS, numbers_in
from gpuzarr.sources.protocol import Source, SourceArray
from gpuzarr.sources.zarr_metadata import StoredArray


class Change(NamedTuple):
    text: str
    is_problem: bool = False
    """Whether readers get other values or masks. Users edit other attributes on purpose."""


def changes_from_copy(store: Source) -> Iterator[Change]:
    """xarray reads the consolidated copy. Other writers may spell the two differently."""
    for array in store.arrays:
        copy = store.consolidated.get(array.path)
        if not (isinstance(array, StoredArray) and array.has_record) or copy is None:
            continue
        own = dict(array.document)
        attributes = _differing(own.pop("attributes", None) or {}, copy.get("attributes") or {})
        structure = _differing(own, {key: copy.get(key) for key in own})
        if names := [*structure, *attributes]:
            yield Change(
                f"/{array.path} and its consolidated metadata differ in {', '.join(names)}: "
                "if that is an edit of yours, run zarr.consolidate_metadata",
                bool(structure or {*DECODING, DIMENSIONS} & set(attributes)),
            )


def changes_from_source(
    origin: Source, store: Source, originals: Mapping[str, SourceArray]
) -> Iterator[Change]:
    for path, ours in origin.groups.items():
        theirs = store.groups.get(path, ours)
        yield from (_attribute(name, path) for name in _differing(ours, theirs) if name in ours)
    for array in store.arrays:
        if (original := originals.get(array.path)) is None:
            yield Change(f"/{array.path} was not compared, as the source has none like it")
            continue
        names = original.dimension_names
        if any(names or ()) and names != array.dimension_names:
            yield Change(f"the dimension names of /{array.path} differ from the source's")
        yield from _array_attributes(original, array)


def _array_attributes(original: SourceArray, array: SourceArray) -> Iterator[Change]:
    is_mask_lost = bool(_masks(original) - _masks(array))
    for name in _differing(original.attributes, array.attributes):
        if name in DECODING and (name not in MASKS or is_mask_lost):
            yield _attribute(name, array.path, is_problem=True)
        elif name != FILL and name in original.attributes:  # it has another form in each format
            yield _attribute(name, array.path)


def _attribute(name: str, path: str, *, is_problem: bool = False) -> Change:
    return Change(f"the attribute {name} of /{path} differs from the source's", is_problem)


def _masks(array: SourceArray) -> set[Any]:
    """The values that readers take as missing, in the array's own type. NaN always is."""
    if array.dtype.kind not in "iuf":
        return set()
    numbers = (number for key in MASKS for number in numbers_in(array.attributes, key))
    with np.errstate(over="ignore"):
        return {array.dtype.type(n).item() for n in numbers if n == n and fits(n, array.dtype)}


def _differing(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[str]:
    def text(entries: Mapping[str, Any], name: str) -> str | None:
        return json.dumps(entries[name], sort_keys=True) if name in entries else None

    return [name for name in {**ours, **theirs} if text(ours, name) != text(theirs, name)]
