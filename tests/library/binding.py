"""Calls the installed libgpuzarr through ctypes, with gpuzarr.h's declarations written again."""

import ctypes
import sys
from ctypes import POINTER, byref, c_char_p, c_double, c_int32, c_size_t, c_uint64, c_void_p
from pathlib import Path

import ml_dtypes
import numpy as np

from gpuzarr.format.native import source_folder

PREFIX = Path(source_folder())
BAD_ARGUMENT, CORRUPT_STREAM, NEEDS_UPGRADE = 1, 2, 3
MODES = ["fast", "dense", "archive"]
_NAMES = "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8"
TYPES = [None, *map(np.dtype, [*_NAMES.split(), ml_dtypes.bfloat16, "c8", "c16"])]

library = ctypes.CDLL(
    PREFIX / "lib" / f"libgpuzarr.{'dylib' if sys.platform == 'darwin' else 'so'}"
)
library.gpuzarr_last_error.restype = library.gpuzarr_version.restype = c_char_p


class Settings(ctypes.Structure):
    _fields_ = (
        *((name, c_double) for name in ("abs_error", "range_error", "pointwise_error")),
        *((name, c_int32) for name in ("lossless", "mode")),
        ("keep", POINTER(c_double)),
        ("keep_count", c_size_t),
        ("limits", POINTER(c_double)),
        ("reserved", c_uint64 * 8),
    )


class Info(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in ("type", "mode", "format_version", "has_limits")),
        ("rank", c_size_t),
        ("shape", c_size_t * 64),
        *((name, c_size_t) for name in ("value_bytes", "array_bytes")),
        *((name, c_double) for name in ("abs_error", "pointwise_error")),
        ("keep_count", c_size_t),
        ("keep", c_double * 32),
        ("limits", c_double * 2),
        ("reserved", c_uint64 * 8),
    )


class LibraryError(Exception):
    def __init__(self, code):
        super().__init__(library.gpuzarr_last_error().decode())
        self.code = code


def check(code):
    if code:
        raise LibraryError(code)


def sizes(numbers):
    return (c_size_t * len(numbers))(*numbers)


def room(array):
    """A type, an address and a size, as the functions that decode take them."""
    return TYPES.index(array.dtype, 1), c_void_p(array.ctypes.data), c_size_t(array.nbytes)


def compress(array, *, mode="fast", keep=(), limits=None, threads=0, shape=None, code=None, **rest):
    array = np.array(array, array.dtype.newbyteorder("="), order="C")
    settings = Settings(mode=MODES.index(mode) if mode in MODES else mode, **rest)
    settings.keep, settings.keep_count = (c_double * len(keep))(*keep), len(keep)
    settings.limits = limits and (c_double * 2)(*limits)
    shape, (kind, values, _) = shape or array.shape, room(array)
    stream, count = c_void_p(1), c_size_t()
    layout = kind if code is None else code, c_size_t(len(shape)), sizes(shape)
    status = library.gpuzarr_compress(
        values, *layout, byref(settings), threads, byref(stream), byref(count)
    )
    assert (status == 0) == bool(stream)
    check(status)
    try:
        return ctypes.string_at(stream, count.value)
    finally:
        library.gpuzarr_free(stream)


def inspect(stream):
    info = Info()
    check(library.gpuzarr_inspect(stream, c_size_t(len(stream)), byref(info)))
    return info


def decompress(stream, out=None, threads=0):
    if out is None:
        info = inspect(stream)
        out = np.empty(info.shape[: info.rank], TYPES[info.type])
    check(library.gpuzarr_decompress(stream, c_size_t(len(stream)), threads, *room(out)))
    return out


def decompress_region(stream, start, count, threads=0, out=None):
    out = np.empty(count, TYPES[inspect(stream).type]) if out is None else out
    box = c_size_t(len(start)), sizes(start), sizes(count)
    check(
        library.gpuzarr_decompress_region(stream, c_size_t(len(stream)), *box, threads, *room(out))
    )
    return out
