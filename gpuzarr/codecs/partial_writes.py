"""Merges the values of a write through Zarr into their chunk.

Zarr would do this on its one event loop, where it copies every chunk and compares all of it with
the fill value. That takes longer than encoding does.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zarr.abc.buffer import NDBuffer
    from zarr.core.array_spec import ArraySpec


def is_whole_chunk(selection: Any, spec: ArraySpec) -> bool:
    """Return whether a selection covers all of a chunk.

    Zarr does not say where the array ends, so a chunk over its edge is never covered.
    """
    if not isinstance(selection, tuple) or len(selection) != len(spec.shape):
        return False
    return all(
        range(length)[item] == range(length)
        if isinstance(item, slice)
        else isinstance(item, int) and length == 1
        for item, length in zip(selection, spec.shape, strict=True)
    )


def merged(old: NDBuffer | None, values: NDBuffer, selection: Any, spec: ArraySpec) -> NDBuffer:
    """Return the chunk as a write leaves it: `old` changed, a view of the values, or a new one."""
    if is_whole_chunk(selection, spec) and _long_axes(values.shape) == _long_axes(spec.shape):
        return values if values.shape == spec.shape else values.reshape(spec.shape)
    chunk = old
    if chunk is None:
        dtype = spec.dtype.to_native_dtype()
        chunk = spec.prototype.nd_buffer.create(
            shape=spec.shape, dtype=dtype, fill_value=spec.fill_value
        )
    # An orthogonal selection keeps the axes that its integers took from the values.
    shape = chunk[selection].shape
    is_squeezed = values.shape != shape and _long_axes(values.shape) == _long_axes(shape)
    chunk[selection] = values.reshape(shape) if is_squeezed and values.shape else values
    return chunk


def is_left_out(chunk: NDBuffer, spec: ArraySpec) -> bool:
    """Return whether Zarr would not store the chunk, because it holds only the fill value.

    Its first value is nearly always enough to tell.
    """
    if spec.config.write_empty_chunks:
        return False
    corner = (slice(0, 1),) * len(spec.shape)
    starts_empty = math.prod(spec.shape) < 2 or chunk[corner].all_equal(spec.fill_value)
    return starts_empty and chunk.all_equal(spec.fill_value)


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]
