"""Converts attributes to JSON, and follows the conventions by which xarray keeps a mask in them."""

from __future__ import annotations

import base64
import posixpath
import struct
from collections.abc import Container, Iterator, Mapping
from typing import Any

import numpy as np

from gpuzarr.format.elements import DType, is_element
from gpuzarr.sources.core.protocol import Source

DIMENSIONS = "_ARRAY_DIMENSIONS"
FILL = "_FillValue"
MASKS = (FILL, "missing_value")
DECODING = (*MASKS, "scale_factor", "add_offset", "_Unsigned")
"""By these, a reader makes values of what is stored."""
HDF5_DETAILS = "_HDF5"
"""At a snapshot's root: the `types` of its attributes by path and name, and its `links`."""
BOUND_ATTRIBUTES = {key: f"gpuzarr_{key}" for key in ("abs_error", "pointwise_error")}
"""The attributes by which an export records its bounds, by the codec's names for those."""
_ROUNDING_MARKS = (
    "_Quantize",
    "least_significant_digit",
    "quantization",
    *BOUND_ATTRIBUTES.values(),
)


def as_text(value: str | bytes) -> str:
    """Decode text as UTF-8, or else as Latin-1, which old files hold in its place."""
    encoded = value if isinstance(value, bytes) else value.encode(errors="surrogateescape")
    try:
        return encoded.decode()
    except UnicodeDecodeError:
        return encoded.decode("latin-1")


def json_attributes(attributes: Mapping[Any, Any], source: Source, path: str) -> dict[str, Any]:
    """Return the attributes that JSON can hold, and note the others in the source."""
    converted = {}
    for key, value in attributes.items():
        try:
            name = as_text(key if isinstance(key, bytes) else str(key))
            if name in converted:
                raise TypeError("another has the same name in JSON")
            converted[name] = as_json(value)
        except (TypeError, UnicodeError) as error:
            source.leave_out(f"the attribute {key} of /{path}", str(error))
            continue
        if not is_utf8([key, value]):
            source.warnings.append(
                f"the attribute {name} of /{path} is not UTF-8, so it is read as Latin-1"
            )
    return converted


def is_utf8(value: Any) -> bool:
    """Tell whether all the text in a name or an attribute's value is UTF-8."""
    if isinstance(value, str | bytes):
        content = value if isinstance(value, bytes) else value.encode(errors="surrogateescape")
        return as_text(content).encode() == content
    if isinstance(value, np.ndarray | np.void):
        return value.dtype.kind not in "OSUV" or is_utf8(value.tolist())
    if isinstance(value, Mapping):
        value = list(value.values())
    return not isinstance(value, list | tuple) or all(map(is_utf8, value))


def as_json(value: Any) -> Any:
    """Convert the value of an attribute. Raises TypeError if JSON cannot hold it."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.names and value.ndim == 0:
            return {name: as_json(value[name]) for name in value.dtype.names}  # type: ignore[index]
        if value.ndim:
            return [as_json(item) for item in np.asarray(value)]
        if value.dtype.kind in "mM":
            return str(value)
        if value.dtype.kind == "V":
            raise TypeError("JSON has no opaque bytes")
        value = value.item()
    if isinstance(value, str | bytes):
        return as_text(value)
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, complex):
        return [value.real, value.imag]
    if value is None or isinstance(value, int | float):
        return value
    raise TypeError(f"JSON has no {type(value).__name__}")


def with_encoded_fill(attributes: dict[str, Any], dtype: DType) -> dict[str, Any]:
    """Return the attributes with `_FillValue` as xarray wants it in Zarr format 3.

    For a float, that is its eight bytes in base64.
    """
    if FILL not in attributes:
        return attributes
    encoded = dict(attributes)
    if dtype.kind == "c":
        if (mask := mask_for(attributes, dtype)) is not None:
            encoded[FILL] = [_encoded(mask.real), _encoded(mask.imag)]
    elif not is_element(dtype):
        # xarray fails on a `_FillValue` of text there, but masks by this synonym.
        value = encoded.pop(FILL)
        others = encoded.setdefault("missing_value", value)
        others = others if isinstance(others, list) else [others]
        if encoded["missing_value"] != value and value not in others:
            encoded["missing_value"] = [*others, value]
    elif dtype.kind == "f" and (value := mask_value(attributes)) is not None:
        encoded[FILL] = _encoded(value)
    return encoded


def _encoded(value: float) -> str:
    return base64.b64encode(struct.pack("<d", value)).decode()


def mask_for(attributes: Mapping[str, Any], dtype: DType) -> complex | None:
    """Return `_FillValue` for any type of number, or None. A complex one is stored as two parts."""
    parts = list(numbers_in(attributes, FILL))[:2] if is_element(dtype) else []
    return None if not parts else complex(*parts) if dtype.kind == "c" else parts[0]


def mask_value(attributes: Mapping[str, Any]) -> float | None:
    """Return `_FillValue` as a number, in whichever form it is stored, or None."""
    return next(numbers_in(attributes, FILL), None)


def numbers_in(attributes: Mapping[str, Any], name: str) -> Iterator[float]:
    """Yield an attribute's numbers, be it one, a list, text or base64. Integers stay integers."""
    entry = attributes.get(name, [])
    for value in entry if isinstance(entry, list) else [entry]:
        try:
            yield value if isinstance(value, int) else float(value)
        except (TypeError, ValueError):
            yield from _decoded(value)


def _decoded(value: Any) -> tuple[float, ...]:
    try:
        return struct.unpack("<d", base64.b64decode(value, validate=True))
    except (TypeError, ValueError, struct.error):
        return ()


def named_paths(names: Any, group: str, arrays: Container[str]) -> Iterator[str]:
    """Yield the paths of the arrays that an attribute names, in its group or else one above it."""
    words = names if isinstance(names, list) else str(names or "").replace(",", " ").split()
    parts = group.split("/")
    for word in map(str, words):
        places = (posixpath.join("/", *parts[:n], word) for n in range(len(parts), -1, -1))
        paths = (posixpath.normpath(place).lstrip("/") for place in places)
        if found := next((path for path in paths if path in arrays), None):
            yield found


def rounding_mark(attributes: Mapping[str, Any]) -> str | None:
    """Return the name of the attribute that says that a variable was rounded, if it has one."""
    return next((name for name in attributes if name.startswith(_ROUNDING_MARKS)), None)
