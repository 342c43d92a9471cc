"""Converts HDF5's types and values to forms that NumPy and JSON can hold, and back."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.format.elements import DType
from gpuzarr.sources.hdf5.files import import_h5py


def dtype_of(kind: Any) -> DType:
    """Return NumPy's type for one of HDF5's. Integers of an odd width, such as 48 bits, widen.

    Raises TypeError or ValueError if there is none.
    """
    h5t = import_h5py().h5t
    if kind.get_class() == h5t.INTEGER and kind.get_size() in (3, 5, 6, 7):
        sign = "u" if kind.get_sign() == h5t.SGN_NONE else "i"
        return np.dtype(f"<{sign}{4 if kind.get_size() == 3 else 8}")
    try:
        dtype: DType = kind.dtype
    except TypeError:
        if kind.get_class() == h5t.ARRAY:
            return np.dtype((dtype_of(kind.get_super()), kind.get_array_dims()))
        if kind.get_class() != h5t.COMPOUND:
            raise
        return np.dtype(
            [
                (kind.get_member_name(n).decode(), dtype_of(kind.get_member_type(n)))
                for n in range(kind.get_nmembers())
            ]
        )
    return dtype


def memory_type(dtype: DType, kind: Any, *, ends_at_nul: bool = False) -> Any:
    """Return the type by which HDF5 moves values between a `dtype` and a file's `kind` unharmed.

    With h5py's own, it would cut the last letter off a string that leaves no room for its NUL, and
    refuse opaque bytes that have a tag. To read with `ends_at_nul` drops what follows the end of a
    C string, which is whatever lay in the writer's memory.
    """
    h5t = import_h5py().h5t
    if kind.get_class() == h5t.COMPOUND and dtype.names:
        record = h5t.create(h5t.COMPOUND, dtype.itemsize)
        for name in dtype.names:
            member = kind.get_member_type(kind.get_member_index(name.encode()))
            part, offset = dtype.fields[name][:2]  # type: ignore[index]
            record.insert(name.encode(), offset, memory_type(part, member, ends_at_nul=ends_at_nul))
        return record
    if kind.get_class() == h5t.ARRAY and dtype.subdtype:
        inner = dtype_of(kind.get_super())
        base = np.dtype((np.empty(0, dtype).dtype, np.empty(0, inner).shape[1:]))
        element = memory_type(base, kind.get_super(), ends_at_nul=ends_at_nul)
        return h5t.array_create(element, kind.get_array_dims())
    if dtype.kind == "S" or kind.get_class() == h5t.OPAQUE:
        same = kind.copy()
        if dtype.kind == "S" and (ends_at_nul or kind.get_strpad() == h5t.STR_SPACEPAD):
            same.set_strpad(h5t.STR_NULLPAD)
        return same
    return h5t.py_create(dtype)


def type_text(kind: Any) -> str:
    """Serialise a type, with a checksum, as HDF5 trusts the bytes that it decodes."""
    content = kind.copy().encode()
    return _text(content + zlib.crc32(content).to_bytes(4))


def type_from(text: str) -> Any:
    """Undo `type_text`. Raises ValueError if the text has been changed."""
    content = base64.b64decode(text)
    if len(content) <= 4 or zlib.crc32(content[:-4]).to_bytes(4) != content[-4:]:
        raise ValueError("the record of a type is damaged")
    return import_h5py().h5t.decode(content[:-4])


def values_json(values: Array) -> Any:
    """Serialise the bytes of an array, as h5py reads it. Raises TypeError for references."""
    if values.dtype.names:
        return [values_json(values[name]) for name in values.dtype.names]
    if not values.dtype.hasobject:
        return _text(values.tobytes())
    if not all(isinstance(item, bytes | np.ndarray) for item in values.flat):
        raise TypeError("Zarr has no type for references")
    return [_text(item) if isinstance(item, bytes) else values_json(item) for item in values.flat]


def fill_from(stored: Any, values: Array) -> None:
    """Undo `values_json`, into an array of the same type and shape."""
    if values.dtype.names:
        for name, part in zip(values.dtype.names, stored, strict=True):
            fill_from(part, values[name])
    elif not values.dtype.hasobject:
        values[...] = np.frombuffer(base64.b64decode(stored), values.dtype).reshape(values.shape)
    else:
        convert: Callable[[bytes], Any] = bytes
        if isinstance(row := import_h5py().check_vlen_dtype(values.dtype), np.dtype):
            convert = lambda content: np.frombuffer(content, row).copy()  # noqa: E731
        for index, item in zip(np.ndindex(values.shape), stored, strict=True):
            values[index] = convert(base64.b64decode(item))


def _text(content: bytes) -> str:
    return base64.b64encode(content).decode()
