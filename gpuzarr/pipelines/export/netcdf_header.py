"""Works out the header of a NetCDF export, from a store's metadata and its recorded details.

Users edit stores, and xarray appends to them. So the store decides the attributes and the lengths
of dimensions. The details add the types, the order, and what is unlimited.
"""

from __future__ import annotations

import base64
import contextlib
import json
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.format.elements import DType
from gpuzarr.pipelines.planning.plan import ArrayPlan, Plan
from gpuzarr.sources.core.attributes import FILL, as_text, mask_value
from gpuzarr.sources.core.fills import with_usable_fill
from gpuzarr.sources.core.netcdf_details import (
    CHAR,
    RESTATED_FOR_TEXT,
    STRING,
    USER_TYPE,
    details_of,
)
from gpuzarr.sources.hdf5.types import type_from

# CF wants these in the variable's own type, which JSON has forgotten.
IN_VARIABLES_TYPE = (FILL, "missing_value", "valid_min", "valid_max", "valid_range", "flag_values")


class Attribute(NamedTuple):
    """An attribute as it is written. The value is a list of bytes for text, or else an array."""

    kind: str
    value: Any


@dataclass(frozen=True)
class Dimension:
    """A dimension, with the path of the group that defines it."""

    group: str
    name: str
    length: int
    is_unlimited: bool

    @property
    def path(self) -> str:
        return posixpath.join(self.group, self.name)


def user_type(kind: str) -> Any:
    """Return the HDF5 type that the details describe."""
    return type_from(kind.removeprefix(USER_TYPE))


def find_dimensions(plan: Plan) -> tuple[list[Dimension], dict[str, list[Dimension | None]]]:
    """Return all dimensions in the order of their definition, and each array's by its path.

    An axis gets None if it has no name, or if its name stands for another length in that group.
    """
    found: dict[str, Dimension] = {}
    axes = {}
    # Coordinates and outer groups go first, so that inner arrays find their dimensions.
    for array in sorted(plan.arrays, key=lambda a: (a.path.count("/"), not _is_coordinate(a))):
        axes[array.path] = list(_axes(plan, array, found))
    ordered = {}
    for group in plan.source.groups:
        for name, length, is_unlimited in details_of(plan.source, group).get("dimensions", ()):
            recorded = Dimension(group, name, 0 if is_unlimited else length, is_unlimited)
            ordered[recorded.path] = found.get(recorded.path, recorded)
    return list((ordered | found).values()), axes


def _is_coordinate(array: ArrayPlan) -> bool:
    return array.source.dimension_names == (posixpath.basename(array.path),)


def _axes(plan: Plan, array: ArrayPlan, found: dict[str, Dimension]) -> Iterator[Dimension | None]:
    shape = array.layout.shape
    names = array.source.dimension_names or (None,) * len(shape)
    recorded = details_of(plan.source, array.path).get("axes", [])
    if tuple(axis[0] for axis in recorded) != names:
        recorded = [None] * len(shape)
    groups = [str(group)[1:] for group in PurePosixPath("/", array.path).parents] or [""]
    for name, length, axis in zip(names, shape, recorded, strict=True):
        if not name or "/" in name:
            yield None
            continue
        places = [groups[min(axis[3], len(groups) - 1)]] if axis else groups
        known = (found.get(posixpath.join(place, name)) for place in places)
        dimension = next((d for d in known if d and d.length == length), None)
        for place in (places[0], groups[0]):
            # To NetCDF, a length of zero means unlimited.
            new = Dimension(place, name, length, bool(axis and axis[2]) or not length)
            if dimension is None and not (new.path in found or new.path in plan.source.groups):
                dimension = found[new.path] = new
        yield dimension


def typed_attributes(
    plan: Plan, path: str, attributes: Mapping[str, Any], dtype: DType | None = None
) -> dict[str, Attribute]:
    """Return a node's attributes in their types and order. `dtype` is None for a group."""
    recorded = {e["name"]: e for e in details_of(plan.source, path).get("attributes", ())}
    values, typed = dict(attributes), {}
    is_text = dtype is not None and dtype.kind in "SUTO"
    if is_text and FILL in recorded and "missing_value" not in recorded:
        values.pop("missing_value", None)  # the store's form of that `_FillValue`
    own = details_of(plan.source, path).get("type")
    if dtype is not None and dtype.kind == "f" and own and own[0] in "iu":  # it was unpacked
        recorded |= {name: {} for name in IN_VARIABLES_TYPE if name in recorded}
        own = None
    if dtype is not None and dtype.kind in "iuf":
        values = with_usable_fill(values, dtype)
        values |= {FILL: mask_value(values)} if FILL in values else {}
    for name in {**recorded, **values}:
        entry = recorded.get(name, {})
        if "bytes" in entry:
            original = _from_bytes(entry)
            if (is_text and name in RESTATED_FOR_TEXT) or _is_same(name, original, values, dtype):
                typed[name] = original
                continue
        if name in values:
            kind = entry.get("type")
            if dtype is not None and name in IN_VARIABLES_TYPE and (name == FILL or not kind):
                kind = own or (dtype.str[1:] if dtype.kind in "iuf" else None)
            rounds = not entry.get("type") or name == FILL
            found = _in_type(values[name], kind, rounds=rounds) if kind else None
            typed[name] = found or _in_own_type(plan, path, name, values[name])
    return typed


def _from_bytes(entry: Mapping[str, Any]) -> Attribute:
    kind, parts = entry["type"], [base64.b64decode(part) for part in entry["bytes"]]
    return Attribute(kind, parts if kind in (CHAR, STRING) else np.frombuffer(parts[0], f"<{kind}"))


def _is_same(
    name: str, original: Attribute, values: Mapping[str, Any], dtype: DType | None
) -> bool:
    """Return whether the store still has what was made of the recorded value, if anything."""
    if original.kind == CHAR:
        [text] = original.value
        forms = (text.replace(b"\0", b""), text.partition(b"\0")[0])
        return values.get(name) in [*map(as_text, forms)] if name in values else name == FILL
    if original.kind == STRING:
        texts = list(map(as_text, original.value))
        return values.get(name) in (texts, *texts[: len(texts) == 1])
    if dtype is None or dtype.kind not in "iuf":
        return False
    expected = with_usable_fill({**values, FILL: original.value.tolist()}, dtype)
    if FILL not in expected or FILL not in values:
        return FILL not in expected and FILL not in values
    with np.errstate(over="ignore"):
        ours, theirs = (np.array(mask_value(found), dtype) for found in (expected, values))
    return bool(np.array_equal(ours, theirs, equal_nan=True))


def _in_type(value: Any, kind: str, *, rounds: bool) -> Attribute | None:
    """Return the value as an attribute of that type, or None if that would change it.

    With `rounds`, a float may take the nearest value.
    """
    items = value if isinstance(value, list) else [value]
    if kind in (CHAR, STRING):
        fits = all(isinstance(item, str) for item in items) and (kind == STRING or len(items) == 1)
        return Attribute(kind, [_utf8(item) for item in items]) if fits else None
    with contextlib.suppress(TypeError, ValueError, OverflowError, KeyError):
        if kind.startswith(USER_TYPE):
            dtype = user_type(kind).dtype
            return Attribute(kind, np.array([_record(item, dtype) for item in items], dtype))
        # A plain Zarr copy has these as text.
        numbers = [float(n) if n in ("NaN", "Infinity", "-Infinity") else n for n in items]
        if all(isinstance(number, int | float) for number in numbers):
            with np.errstate(all="ignore"):
                typed = np.array(numbers, kind)
            pairs = zip(typed.tolist(), numbers, strict=True)
            if (rounds and kind[0] == "f") or all(a == b or a != a for a, b in pairs):
                return Attribute(kind, typed)
    return None


def _record(item: Any, dtype: DType) -> Any:
    """Return the value of a compound or an enumeration, as NumPy takes it."""
    if dtype.subdtype:
        return [_record(part, dtype.base) for part in item] if isinstance(item, list) else item
    if dtype.names:
        return tuple(_record(item[name], dtype[name]) for name in dtype.names)
    if dtype.hasobject:
        raise TypeError("it has a varying length")
    return _utf8(item) if isinstance(item, str) else item


def _in_own_type(plan: Plan, path: str, name: str, value: Any) -> Attribute:
    """Return an attribute in the type that its JSON suggests.

    NetCDF has no booleans, and no tables.
    """
    items = value if isinstance(value, list) else [value]
    if items and all(isinstance(item, str) for item in items):
        return Attribute(CHAR if isinstance(value, str) else STRING, list(map(_utf8, items)))
    if all(isinstance(item, int | float) for item in items):
        numbers = np.array(items)
        if numbers.dtype.kind in "biuf":
            numbers = numbers.astype("i1") if numbers.dtype.kind == "b" else numbers
            return Attribute(numbers.dtype.str[1:], numbers)
    plan.warnings.append(f"the attribute {name} of /{path} is written as JSON text")
    return Attribute(CHAR, [json.dumps(value).encode()])


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
