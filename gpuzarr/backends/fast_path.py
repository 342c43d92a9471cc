"""Speeds up the commonest calls, from a plain array to bytes on the CPU and back.

It remembers their checks. On a chunk of 64 KiB, checking and planning every call takes as long as
the kernel does.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.backends.plan import INTACT
from gpuzarr.format.elements import DType, is_float
from gpuzarr.format.header import Header, make_header, peek_header
from gpuzarr.format.settings import check_count, check_settings
from gpuzarr.format.tiling import Shape

# These cannot change, and are equal only where they mean the same, as long as types are compared.
_PLAIN_TYPES = frozenset({type(None), bool, int, float, str, np.float32, np.float64})


def try_compress(array: Array, *arguments: Any) -> bytes | None:
    """Compress an array, or return None to leave it to the general path.

    `arguments` are those of `_encoder` from `threads` on.
    """
    if not (_PLAIN_TYPES.issuperset(map(type, arguments)) and array.flags.c_contiguous):
        return None
    encode = _encoder(os.environ.get("GPUZARR_CPU"), array.shape, array.dtype, *arguments)
    return encode and encode(array)


def try_decompress(stream: bytes, threads: Any) -> Array | None:
    """Decompress a stream, or return None to leave it to the general path.

    That path also says what is wrong with a stream.
    """
    length = int.from_bytes(stream[6:8], "little")
    if type(threads) not in _PLAIN_TYPES or not 8 <= length <= len(stream):
        return None
    header, decode = _decoder(os.environ.get("GPUZARR_CPU"), stream[:length], threads)
    if decode is None or len(stream) < header.least_stream_bytes:
        return None
    array = np.empty(header.shape, header.dtype)
    return array if decode(stream, array) == INTACT else None


@lru_cache(maxsize=256, typed=True)
def _encoder(
    instruction_set: str | None,
    shape: Shape,
    dtype: DType,
    threads: int | None,
    abs_error: float | None,
    pointwise_error: float | None,
    lossless: bool,
    mode: str,
    *keep: float,
) -> Callable[[Array], bytes] | None:
    settings = check_settings(
        abs_error=abs_error,
        pointwise_error=pointwise_error,
        lossless=lossless,
        mode=mode,
        keep=keep,
    )
    if not dtype.isnative or (is_float(dtype) and not settings.has_bound):
        return None
    backend = CpuBackend(check_count("threads", threads), instruction_set)
    return backend.encoder(make_header(shape, dtype, settings))


@lru_cache(maxsize=256, typed=True)
def _decoder(
    instruction_set: str | None, encoded: bytes, threads: int | None
) -> tuple[Header, Callable[[bytes, Array], int] | None]:
    header = peek_header(lambda count: encoded[:count])
    if header.big_endian or header.transposed or header.coding.has_bricks:
        return header, None
    return header, CpuBackend(check_count("threads", threads), instruction_set).decoder(header)
