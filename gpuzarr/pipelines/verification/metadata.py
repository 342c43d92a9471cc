"""Verifies a store's metadata, which has no checksums: against its copies, and its source."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.api import inspect
from gpuzarr.errors import CorruptStreamError, os_errors
from gpuzarr.sources.core.attributes import DECODING, DIMENSIONS, FILL, MASKS, numbers_in
from gpuzarr.sources.core.fills import fits
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.joining.encodings import FLAGS, VALID, Encoding, conflict
from gpuzarr.sources.joining.times import UnfitError, calendar_of, unit_length
from gpuzarr.sources.snapshots import layout
from gpuzarr.sources.zarr.metadata import StoredArray

_HEADER_VALUES = ("MassTable", layout.BOX_SIZE, "Time", "Redshift")


class Change(NamedTuple):
    """A difference that was found in a store's metadata, which is a problem or a warning."""

    text: str
    is_problem: bool = False
    """Whether readers get other values or masks. Users edit other attributes on purpose."""


def changes_from_copy(store: Source) -> Iterator[Change]:
    """Yield how each array's metadata differs from its consolidated copy.

    xarray reads the consolidated copy. Other writers may spell the two differently.
    """
    for array in store.arrays:
        copy = store.consolidated.get(array.path)
        if not (isinstance(array, StoredArray) and array.has_record) or copy is None:
            continue
        own = dict(array.document)
        attributes = _differing(own.pop("attributes", None) or {}, copy.get("attributes") or {})
        structure = _differing(own, {key: copy.get(key) for key in own})
        if names := [*structure, *attributes]:
            if _lags_behind_an_append(array, copy.get("shape")):
                structure = [name for name in structure if name != "shape"]
            yield Change(
                f"/{array.path} and its consolidated metadata differ in {', '.join(names)}: "
                "if that is an edit of yours, run zarr.consolidate_metadata",
                bool(structure or {*DECODING, DIMENSIONS} & set(attributes)),
            )


def _lags_behind_an_append(array: StoredArray, shape: Any) -> bool:
    """Return whether a copied shape lies between the written one and the present one.

    Zarr appends without renewing the consolidated copy, which then only hides the new part.
    """
    if not (array.has_grown and isinstance(shape, list) and len(shape) == len(array.shape)):
        return False
    axes = zip(array.written_shape, shape, array.shape, strict=True)
    return all(copied in range(before, now + 1) for before, copied, now in axes)


def changes_from_record(store: Source) -> Iterator[Change]:
    """Yield how each array's metadata differs from what its objects were written with."""
    for array in store.arrays:
        if isinstance(array, StoredArray):
            with os_errors(f"cannot read {store.label(array.path)}"):
                changes = [*array.changes, *_changes_from_stream(array)]
            yield from (Change(f"/{array.path} {change}", is_problem=True) for change in changes)


def _changes_from_stream(array: StoredArray) -> Iterator[str]:
    """Yield how a format 2 array's type and chunks differ from those that a stream holds.

    Format 2 tells a codec no type or shape, so Zarr takes any chunk of the right size.

    Where the record has no copy of the metadata, the header of one stream stands in for it.
    """
    inventory, is_plain = array.inventory, [step.name for step in array.steps] == ["gpuzarr"]
    has_copy = array.record and array.record.metadata
    if array.zarr_format != 2 or has_copy or not (inventory and is_plain):
        return
    keys = (entry.key for number, entry in inventory.listing("") if number is not None)
    with contextlib.suppress(CorruptStreamError):  # damage is reported with the rest
        for key in itertools.islice(keys, 1):
            found = inspect(inventory.folder.read(key) or b"")
            if (found.dtype, found.shape) != (array.dtype, array.chunks):
                yield (
                    f"is said to have chunks of {array.dtype} {array.chunks}, "
                    f"but its chunks hold {found.dtype} {found.shape}"
                )


def changes_from_source(
    origin: Source, store: Source, originals: Mapping[str, SourceArray]
) -> Iterator[Change]:
    """Yield how the store's attributes and dimension names differ from the source's."""
    for path, ours in origin.groups.items():
        theirs = store.groups.get(path, ours)
        for name in (name for name in _differing(ours, theirs) if name in ours):
            yield _attribute(name, path, is_problem=is_header_value(origin, path, name))
    for array in store.arrays:
        if (original := originals.get(array.path)) is None:
            yield Change(f"/{array.path} was not compared, as the source has none like it")
            continue
        names = original.dimension_names
        if any(names or ()) and names != array.dimension_names:
            yield Change(f"the dimension names of /{array.path} differ from the source's")
        yield from _array_attributes(original, array)


def is_header_value(origin: Source, path: str, name: str) -> bool:
    """Return whether an attribute gives the masses, the box or the time of a snapshot's particles.

    Version 0.1.0 misread some headers, which `verify` names in warnings.
    """
    is_listed = path == layout.HEADER and name in _HEADER_VALUES
    return is_listed and layout.has_particles(origin) and not origin.is_for_old_store


def _array_attributes(original: SourceArray, array: SourceArray) -> Iterator[Change]:
    for name in _differing(original.attributes, array.attributes):
        if _changes_meaning(name, original, array):
            yield _attribute(name, array.path, is_problem=True)
        elif name != FILL and name in original.attributes:  # it has another form in each format
            yield _attribute(name, array.path)


def _changes_meaning(name: str, original: SourceArray, array: SourceArray) -> bool:
    """Return whether an attribute that differs gives readers other values, masks or times."""
    if name == FILL:  # Zarr's format 2 turns any fill value into one
        return bool(_masks(original) - _masks(array))
    if name in MASKS:
        return _masks(original) != _masks(array)
    if name in ("scale_factor", "add_offset"):  # HDF5 shows NetCDF's number as a list of one
        return [*numbers_in(original.attributes, name)] != [*numbers_in(array.attributes, name)]
    if name in VALID:
        return _numbers(original, name) != _numbers(array, name)
    if name in FLAGS:
        return name in original.attributes and original.attributes[name] != array.attributes.get(
            name
        )
    if name in ("units", "calendar"):
        return _has_other_times(_time_encoding(original), _time_encoding(array))
    return name in DECODING


def _time_encoding(array: SourceArray) -> Encoding:
    units = str(array.attributes.get("units", "")).strip()
    calendar = calendar_of(units, array.attributes.get("calendar"))
    return Encoding(array.dtype, units=units, calendar=calendar)


def _has_other_times(ours: Encoding, theirs: Encoding) -> bool:
    """Return whether the source's dates or durations are others in the store."""
    if not (ours.calendar or unit_length(ours.units or "")):
        return False
    try:
        clocks = {(encoding.clock.unit, encoding.clock.epoch) for encoding in (ours, theirs)}
    except UnfitError:
        return (ours.units, ours.calendar) != (theirs.units, theirs.calendar)
    return len(clocks) > 1 or conflict(ours, theirs) is not None


def _numbers(array: SourceArray, name: str) -> list[float]:
    """Return an attribute's numbers, in the array's type if it holds floats, as an export does."""
    numbers = [number for number in numbers_in(array.attributes, name) if number == number]
    with np.errstate(over="ignore"):
        return [float(array.dtype.type(n)) if array.dtype.kind == "f" else n for n in numbers]


def _attribute(name: str, path: str, *, is_problem: bool = False) -> Change:
    return Change(f"the attribute {name} of /{path} differs from the source's", is_problem)


def _masks(array: SourceArray) -> set[Any]:
    """Return the values that readers take as missing, in the array's type. NaN always is."""
    if array.dtype.kind not in "iuf":
        return set()
    numbers = (number for key in MASKS for number in numbers_in(array.attributes, key))
    with np.errstate(over="ignore"):
        return {array.dtype.type(n).item() for n in numbers if n == n and fits(n, array.dtype)}


def _differing(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[str]:
    def text(entries: Mapping[str, Any], name: str) -> str | None:
        return json.dumps(entries[name], sort_keys=True) if name in entries else None

    return [name for name in {**ours, **theirs} if text(ours, name) != text(theirs, name)]
