"""The element types that a stream can hold."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.errors import UnsupportedTypeError, import_extra
from gpuzarr.format.rounding import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Precision

DType = np.dtype[Any]


class Element(NamedTuple):
    code: int
    """Its number in the header."""
    name: str
    itemsize: int
    kernel: str
    """The C++ type that handles it, or each of its parts, from codecs/common/elements.h."""
    precision: Precision | None = None
    """The precision of a float, or of each part of a complex number."""
    parts: int = 1

    @property
    def dtype(self) -> DType:
        return named_dtype(self.name)

    @property
    def is_float(self) -> bool:
        """Whether it is a type of float. Complex numbers count too."""
        return self.precision is not None

    @property
    def part_size(self) -> int:
        return self.itemsize // self.parts

    @property
    def code_dtype(self) -> DType:
        """The type of the integers that stand for its values, or for their parts."""
        return np.dtype(f"i{max(self.part_size, 4)}")

    @property
    def stored(self) -> Precision:
        assert self.precision
        return self.precision

    @property
    def working(self) -> Precision:
        """The precision of a float's grid arithmetic."""
        return FLOAT64 if self.part_size == 8 else FLOAT32


@cache
def named_dtype(name: str) -> DType:
    if name == "bfloat16":  # NumPy has none of its own
        return np.dtype(import_extra("ml_dtypes", "bfloat16", "bfloat16").bfloat16)  # type: ignore[no-any-return]
    return np.dtype(name)


ELEMENTS = {
    element.code: element
    for element in [
        Element(1, "bool", 1, "U8"),
        Element(2, "int8", 1, "I8"),
        Element(3, "uint8", 1, "U8"),
        Element(4, "int16", 2, "I16"),
        Element(5, "uint16", 2, "U16"),
        Element(6, "int32", 4, "I32"),
        Element(7, "uint32", 4, "I32"),
        Element(8, "int64", 8, "I64"),
        Element(9, "uint64", 8, "I64"),
        Element(10, "float16", 2, "F16", FLOAT16),
        Element(11, "float32", 4, "F32", FLOAT32),
        Element(12, "float64", 8, "F64", FLOAT64),
        Element(13, "bfloat16", 2, "B16", BFLOAT16),
        Element(14, "complex64", 8, "F32", FLOAT32, parts=2),
        Element(15, "complex128", 16, "F64", FLOAT64, parts=2),
    ]
}
_BY_NAME = {element.name: element for element in ELEMENTS.values()}

_REMEDIES = {
    "c": "convert it with .astype('complex128')",
    "f": "convert it with .astype('float64')",
    "m": "compress its .view('int64')",
    "M": "compress its .view('int64')",
    "V": "compress each field apart, as a plain numeric array",
}


@cache
def _find(dtype: DType) -> Element | None:
    return _BY_NAME.get(dtype.name)  # cached, as NumPy is slow to give a name


def is_element(dtype: DType) -> bool:
    return _find(dtype) is not None


def is_float(dtype: DType) -> bool:
    """Whether the codec takes it, and needs a bound for it."""
    return (element := _find(dtype)) is not None and element.is_float


def element_of(dtype: DType) -> Element:
    if (element := _find(dtype)) is None:
        remedy = _REMEDIES.get(dtype.kind, "convert it to numbers, or use a general compressor")
        raise UnsupportedTypeError(
            "gpuzarr takes floats of 16 to 64 bits, complex numbers, integers and bool, "
            f"not {dtype}: {remedy}"
        )
    return element
