"""The element types that a stream can hold."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuzarr.errors import UnsupportedTypeError

DType = np.dtype[Any]


class Element(NamedTuple):
    code: int
    """Its number in the header."""
    dtype: DType
    kernel: str
    """The C++ type that handles it, from codecs/common/elements.h."""

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def working_dtype(self) -> DType:
        """The precision of a float's grid arithmetic."""
        return np.dtype("f8" if self.dtype.itemsize == 8 else "f4")


ELEMENTS = {
    code: Element(code, np.dtype(name), kernel)
    for code, name, kernel in [
        (1, "bool", "U8"),
        (2, "int8", "I8"),
        (3, "uint8", "U8"),
        (4, "int16", "I16"),
        (5, "uint16", "U16"),
        (6, "int32", "I32"),
        (7, "uint32", "I32"),
        (8, "int64", "I64"),
        (9, "uint64", "I64"),
        (10, "float16", "F16"),
        (11, "float32", "F32"),
        (12, "float64", "F64"),
    ]
}
_BY_KIND_AND_SIZE = {(e.dtype.kind, e.dtype.itemsize): e for e in ELEMENTS.values()}

_REMEDIES = {
    "c": "compress its .real and .imag apart",
    "f": "convert it with .astype('float64')",
    "m": "compress its .view('int64')",
    "M": "compress its .view('int64')",
    "V": "compress each field apart, as a plain numeric array",
}


def is_element(dtype: DType) -> bool:
    return (dtype.kind, dtype.itemsize) in _BY_KIND_AND_SIZE


def element_of(dtype: DType) -> Element:
    element = _BY_KIND_AND_SIZE.get((dtype.kind, dtype.itemsize))
    if element is None:
        remedy = _REMEDIES.get(dtype.kind, "convert it to numbers, or use a general compressor")
        raise UnsupportedTypeError(
            f"gpuzarr takes float16, float32, float64, integers and bool, not {dtype}: {remedy}"
        )
    return element
