"""Defines the data type "bfloat16", which Zarr's extensions specify and zarr-python lacks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import zarr.dtype
import zarr.errors
from zarr.dtype import Float32, ZDType, data_type_registry

from gpuzarr.format.elements import ELEMENTS, DType

_ELEMENT = next(element for element in ELEMENTS.values() if element.name == "bfloat16")
# Later versions of Zarr moved this error, and warn whoever takes it from its first place.
_OtherType: type[Exception] = (
    getattr(zarr.errors, "DataTypeValidationError", None) or zarr.dtype.DataTypeValidationError
)
# Zarr exports no name for these, and could open no array at all if this module failed to import.
_TRAITS = [base for base in Float32.__mro__ if base.__name__ in ("HasEndianness", "HasItemSize")]


@dataclass(frozen=True, kw_only=True)
class BFloat16(ZDType[Any, Any], *_TRAITS):  # type: ignore[misc]
    """The bfloat16 data type for zarr-python.

    Zarr asks it about every array, so it imports ml_dtypes only for an array of this type.
    """

    dtype_cls = np.dtype  # its own class is not to be had without that import
    _zarr_v3_name = _ELEMENT.name  # tensorstore has the same name in format 2

    @classmethod
    def _named(cls, name: object) -> Self:
        if name != _ELEMENT.name:
            raise _OtherType(f"{name} is not {_ELEMENT.name}")
        return cls()

    @classmethod
    def from_native_dtype(cls, dtype: DType) -> Self:
        return cls._named(dtype.name)

    @classmethod
    def _from_json_v2(cls, data: Any) -> Self:
        return cls._named(data.get("name") if isinstance(data, dict) else None)

    @classmethod
    def _from_json_v3(cls, data: Any) -> Self:
        return cls._named(data)

    @property
    def item_size(self) -> int:
        return _ELEMENT.itemsize

    def to_native_dtype(self) -> DType:
        return _ELEMENT.dtype

    def to_json(self, zarr_format: int) -> Any:
        return (
            _ELEMENT.name if zarr_format == 3 else {"name": _ELEMENT.name, "object_codec_id": None}
        )

    def _check_scalar(self, data: object) -> bool:
        return isinstance(data, int | float | np.floating | np.integer | _ELEMENT.dtype.type)

    def cast_scalar(self, data: Any) -> Any:
        return _ELEMENT.dtype.type(float(data))

    def default_scalar(self) -> Any:
        return self.cast_scalar(0)

    def from_json_scalar(self, data: Any, *, zarr_format: Any) -> Any:
        if isinstance(data, str) and data.startswith("0x"):
            return np.uint16(int(data, 16)).view(_ELEMENT.dtype)
        return self.cast_scalar(Float32().from_json_scalar(data, zarr_format=zarr_format))

    def to_json_scalar(self, data: Any, *, zarr_format: Any) -> Any:
        return Float32().to_json_scalar(float(self.cast_scalar(data)), zarr_format=zarr_format)


def register() -> None:
    """Register the data type with Zarr, unless Zarr or another package has one of that name.

    Zarr 3.1 does not load the entry point.
    """
    if _ELEMENT.name not in data_type_registry.contents:
        data_type_registry.register(_ELEMENT.name, BFloat16)
