"""Defines the codec for Zarr format 3."""

from __future__ import annotations

import asyncio
import contextlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from zarr.abc.codec import (
    ArrayBytesCodec,
    ArrayBytesCodecPartialDecodeMixin,
    ArrayBytesCodecPartialEncodeMixin,
)
from zarr.buffer import cpu

from gpuzarr.api import as_bytes, compress_chunk, decompress, inspect
from gpuzarr.backends.arrays import wait_for
from gpuzarr.codecs import bfloat16, pipeline
from gpuzarr.codecs.configuration import (
    CODEC_BOUNDS,
    CODEC_NAME,
    codec_settings,
    lattice_side,
    to_json,
)
from gpuzarr.codecs.flattening import warn_if_flattened
from gpuzarr.codecs.lattice import unfolded, unfolded_shape
from gpuzarr.codecs.partial_reads import read_part, small_region
from gpuzarr.codecs.partial_writes import is_left_out, is_whole_chunk, merged
from gpuzarr.codecs.write_once import check_writable
from gpuzarr.errors import CorruptStreamError, UsageError
from gpuzarr.format.elements import element_of
from gpuzarr.format.header import Header, make_header
from gpuzarr.format.settings import Keep, Limits, Settings

if TYPE_CHECKING:
    from zarr.abc.buffer import Buffer, NDBuffer
    from zarr.abc.store import ByteGetter, ByteSetter
    from zarr.core.array_spec import ArraySpec
    from zarr.core.indexing import SelectorTuple


@dataclass(frozen=True)
class GPUZarrCodec(
    ArrayBytesCodec, ArrayBytesCodecPartialDecodeMixin, ArrayBytesCodecPartialEncodeMixin
):
    """Error-bounded compression for Zarr format 3: use as `serializer`, with `compressors=None`.

    The settings are those of `gpuzarr.compress`, without `range_error`. The array's fill value
    always comes back exactly. Chunks are coded on the device where Zarr keeps them. An array of
    the archive mode can only be read.
    """

    is_fixed_size = False

    abs_error: float | None
    pointwise_error: float | None
    lossless: bool
    mode: str
    keep: tuple[float, ...]
    limits: tuple[float, float] | None
    _lattice: int | None = field(default=None, repr=False)
    """Set in the metadata of particles that the pipeline has stored as slabs of a lattice."""

    def __init__(
        self,
        *,
        abs_error: float | None = None,
        pointwise_error: float | None = None,
        lossless: bool = False,
        mode: str = "fast",
        keep: Keep = (),
        limits: Limits = None,
        **unknown: Any,
    ) -> None:
        known = {
            "abs_error": abs_error,
            "pointwise_error": pointwise_error,
            "lossless": lossless,
            "mode": mode,
            "keep": keep,
            "limits": limits,
        }
        settings = codec_settings(known | unknown)
        for name in known:
            object.__setattr__(self, name, getattr(settings, name))
        object.__setattr__(self, "_lattice", lattice_side(unknown))

    @property
    def _settings(self) -> Settings:
        return Settings(**{name: value for name, value in vars(self).items() if name != "_lattice"})

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        if data.get("name") != CODEC_NAME:
            raise UsageError(f"expected the codec {CODEC_NAME!r}, not {data.get('name')!r}")
        return cls(**data.get("configuration", {}))

    def to_dict(self) -> dict[str, Any]:
        return {"name": CODEC_NAME, "configuration": to_json(self._settings, self._lattice)}

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Self:
        # Zarr 3.1 does not call `validate` on a codec inside shards, so the check is here.
        self._settings.require_bound(element_of(array_spec.dtype.to_native_dtype()), CODEC_BOUNDS)
        return self

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError("the size of a gpuzarr stream depends on the values")

    def _header(self, shape: tuple[int, ...], dtype: Any, fill_value: Any) -> Header:
        """Return a chunk's header. It has no byte order, as the array's metadata gives that."""
        settings = self._settings.with_fill_value(fill_value)
        return make_header(shape, element_of(dtype).dtype, settings)

    def _encode_sync(self, chunk_array: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        array: Any = chunk_array.as_ndarray_like()
        self._settings.require_bound(element_of(array.dtype), CODEC_BOUNDS)
        check_writable(self._settings, array.dtype)
        header = self._header(tuple(array.shape), array.dtype, chunk_spec.fill_value)
        # Zarr passes buffers between threads, each of which may have a CUDA stream of its own.
        wait_for(array)
        stream, buffer = compress_chunk(array, header), chunk_spec.prototype.buffer
        wait_for(stream)
        settings = self._settings.with_fill_value(chunk_spec.fill_value)
        warn_if_flattened(self, settings, array, stream)
        if isinstance(stream, bytes) or issubclass(buffer, cpu.Buffer):
            return buffer.from_bytes(as_bytes(stream))
        return buffer.from_array_like(stream)

    def _decode_sync(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        stream, dtype = chunk_bytes.as_array_like(), chunk_spec.dtype.to_native_dtype()
        wait_for(stream)
        # The metadata's shape is safe to allocate only once a stream has vouched for it.
        found = inspect(stream)
        shape = unfolded_shape(found.shape) if self._lattice else found.shape
        if shape != tuple(chunk_spec.shape) or found.dtype.name != dtype.name:
            raise CorruptStreamError(
                f"a chunk holds {found.dtype} of shape {found.shape}, but the array's metadata "
                f"says {dtype} of shape {chunk_spec.shape}"
            )
        chunk = chunk_spec.prototype.nd_buffer.empty(shape=chunk_spec.shape, dtype=dtype)
        values: Any = chunk.as_ndarray_like()
        if found.shape == shape:
            decompress(stream, out=values)
        else:
            unfolded(
                decompress(stream, out=values.reshape(found.shape)), found.abs_error, found.limits
            )
        return chunk

    async def _encode_single(self, chunk_array: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        return await asyncio.to_thread(self._encode_sync, chunk_array, chunk_spec)

    async def _decode_single(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        return await asyncio.to_thread(self._decode_sync, chunk_bytes, chunk_spec)

    async def _decode_partial_single(
        self, byte_getter: ByteGetter, selection: SelectorTuple, chunk_spec: ArraySpec
    ) -> NDBuffer | None:
        dtype = chunk_spec.dtype.to_native_dtype()
        header = self._header(chunk_spec.shape, dtype, chunk_spec.fill_value)
        if not self._lattice and (region := small_region(selection, header)):
            # One request for the whole chunk tells damage from a change, and names it.
            with contextlib.suppress(CorruptStreamError):
                return await read_part(byte_getter, region, header, chunk_spec.prototype)
        stream = await byte_getter.get(chunk_spec.prototype)
        return (
            None if stream is None else (await self._decode_single(stream, chunk_spec))[selection]
        )

    async def _encode_partial_single(
        self,
        byte_setter: ByteSetter,
        chunk_array: NDBuffer,
        selection: SelectorTuple,
        chunk_spec: ArraySpec,
    ) -> None:
        check_writable(self._settings, chunk_spec.dtype.to_native_dtype())
        is_whole = is_whole_chunk(selection, chunk_spec)
        stored = None if is_whole else await byte_setter.get(chunk_spec.prototype)

        def encode() -> Buffer | None:
            wait_for(chunk_array.as_ndarray_like())
            old = None if stored is None else self._decode_sync(stored, chunk_spec)
            chunk = merged(old, chunk_array, selection, chunk_spec)
            return None if is_left_out(chunk, chunk_spec) else self._encode_sync(chunk, chunk_spec)

        stream = await asyncio.to_thread(encode)
        await (byte_setter.delete() if stream is None else byte_setter.set(stream))


bfloat16.register()
pipeline.install()
