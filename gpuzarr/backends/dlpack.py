"""DLPack, also for bfloat16, which NumPy neither takes nor gives: it travels as uint16."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from gpuzarr.errors import UnsupportedTypeError
from gpuzarr.format.elements import named_dtype

# As in dlpack.h: two type codes, and the offset of a tensor's type in each kind of capsule.
_UNSIGNED, _BFLOAT = 1, 4
_TYPE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def import_tensor(tensor: Any, from_dlpack: Callable[[Any], Any]) -> Any:
    """Return an array over a tensor's memory, made by NumPy's or CuPy's `from_dlpack`."""
    disguised = _Disguised(tensor)
    try:
        array = from_dlpack(disguised)
    except (BufferError, RuntimeError) as error:
        raise UnsupportedTypeError(
            f"this {type(tensor).__name__} cannot be shared through DLPack: {error}"
        ) from error
    return array.view(named_dtype("bfloat16")) if disguised.is_bfloat16 else array


def export_array(array: Any, **options: Any) -> Any:
    """Return an array's DLPack capsule, as `__dlpack__` does, also for bfloat16."""
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    capsule = array.view("u2").__dlpack__(**options)
    _retype(capsule, _UNSIGNED, _BFLOAT)
    return capsule


class _Disguised:
    is_bfloat16 = False

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        self.is_bfloat16 = _retype(capsule, _BFLOAT, _UNSIGNED)
        return capsule


def _retype(capsule: Any, old: int, new: int) -> bool:
    """Change a capsule's 16-bit type from `old` to `new`, and return whether it was `old`.

    A capsule's description belongs to whoever takes it, so no one else sees the change.
    """
    name = _name_of(capsule)
    address = _pointer_of(capsule, name) + _TYPE_OFFSETS[name]
    code_and_bits = (ctypes.c_uint8 * 2).from_address(address)
    if tuple(code_and_bits) != (old, 16):
        return False
    code_and_bits[0] = new
    return True
