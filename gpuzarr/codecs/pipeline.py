"""Defines a codec pipeline for Zarr, which sees a whole read or write and not single chunks.

For an array in GPU memory it puts all chunks in one batch. For one in host memory it only checks
that no shard is cut short. Arrays without a gpuzarr codec get Zarr's own pipeline, untouched.
"""

from __future__ import annotations

import asyncio
import contextvars
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import zarr
from zarr.abc.codec import CodecPipeline
from zarr.abc.store import RangeByteRequest
from zarr.buffer import cpu
from zarr.registry import fully_qualified_name, register_pipeline
from zarr.storage import GpuMemoryStore, StorePath

from gpuzarr.backends.arrays import is_gpu_object
from gpuzarr.codecs.configuration import CODEC_NAME
from gpuzarr.codecs.flattening import judged_together
from gpuzarr.codecs.partial_writes import is_whole_chunk
from gpuzarr.codecs.write_once import check_writable
from gpuzarr.errors import CorruptStreamError


@dataclass(frozen=True)
class GPUZarrPipeline(CodecPipeline):
    """Wraps Zarr's default pipeline, which does all that this one does not."""

    inner: Any
    codecs: tuple[Any, ...]

    @classmethod
    def from_codecs(cls, codecs: Iterable[Any], **options: Any) -> Any:
        codecs = tuple(codecs)
        inner = _default_pipeline().from_codecs(codecs, **options)
        return cls(inner, codecs) if any(map(_has_gpuzarr, codecs)) else inner

    def evolve_from_array_spec(self, array_spec: Any) -> Self:
        return replace(self, inner=self.inner.evolve_from_array_spec(array_spec))

    @property
    def supports_partial_decode(self) -> bool:
        return bool(self.inner.supports_partial_decode)

    @property
    def supports_partial_encode(self) -> bool:
        return bool(self.inner.supports_partial_encode)

    def __iter__(self) -> Iterator[Any]:
        yield from self.inner

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inner":  # as while it is unpickled
            raise AttributeError(name)
        return getattr(self.inner, name)

    def validate(self, **metadata: Any) -> None:
        self.inner.validate(**metadata)

    def compute_encoded_size(self, byte_length: int, array_spec: Any) -> int:
        return int(self.inner.compute_encoded_size(byte_length, array_spec))

    async def decode(self, chunk_bytes_and_specs: Any) -> Any:
        return await self.inner.decode(chunk_bytes_and_specs)

    async def encode(self, chunk_arrays_and_specs: Any) -> Any:
        return await self.inner.encode(chunk_arrays_and_specs)

    async def read(self, batch_info: Any, out: Any, drop_axes: tuple[int, ...] = ()) -> Any:
        items, array = list(batch_info), out.as_ndarray_like()
        layout = self._gpu_layout(items, array)
        # Later versions of Zarr can be asked to fail on a missing chunk, which is left to them.
        if layout is None or not getattr(items[0][1].config, "read_missing_chunks", True):
            return await self.inner.read(self._checked(items, is_write=False), out, drop_axes)

        from gpuzarr.backends.cuda.self_tested import self_tested_backend
        from gpuzarr.codecs.batched.gpu_io import GpuRead
        from gpuzarr.storage.ranges import objects_in_store

        objects = objects_in_store(items[0][0].store, "", asyncio.get_running_loop())
        read = GpuRead(self_tested_backend(array.device.id), objects, layout)
        await _in_own_thread(read.run, _requests(items), array)
        return ({"status": "present"},) * len(items)  # Zarr looks at these only in that case

    async def write(self, batch_info: Any, value: Any, drop_axes: tuple[int, ...] = ()) -> None:
        with judged_together(value.as_ndarray_like()):
            await self._write(batch_info, value, drop_axes)

    async def _write(self, batch_info: Any, value: Any, drop_axes: tuple[int, ...]) -> None:
        items, array = list(batch_info), value.as_ndarray_like()
        if (layout := self._gpu_layout(items, array)) is None:
            await self.inner.write(self._checked(items, is_write=True), value, drop_axes)
            return

        from gpuzarr.backends.cuda.self_tested import self_tested_backend
        from gpuzarr.codecs.batched.chunk_layout import settings_of
        from gpuzarr.codecs.batched.encoding import ChunkEncoder
        from gpuzarr.codecs.batched.gpu_io import GpuWrite
        from gpuzarr.storage.ranges import StoreObjects

        store, spec, [codec] = items[0][0].store, items[0][1], self.codecs
        backend, settings = self_tested_backend(array.device.id), settings_of(codec, layout)
        check_writable(settings, layout.dtype)
        write = GpuWrite(
            ChunkEncoder(backend, layout, settings, spec.config.write_empty_chunks, codec),
            StoreObjects(store, "", asyncio.get_running_loop()),
            layout,
            getattr(codec, "subchunk_write_order", "morton"),
            spec.prototype.buffer if isinstance(store, GpuMemoryStore) else cpu.Buffer,
        )
        # As on the CPU, only format 2 learns that a chunk over the array's edge is replaced whole.
        await _in_own_thread(write.run, _requests(items, hasattr(codec, "compressor")), array)

    def _gpu_layout(self, items: list[Any], array: Any) -> Any:
        """Return the chunks' layout if the array is on a GPU and they can be batched, or None."""
        if not (items and is_gpu_object(array) and isinstance(items[0][0], StorePath)):
            return None

        from gpuzarr.codecs.batched.chunk_layout import ChunkLayout

        spec = items[0][1]
        if any(item[1].shape != spec.shape for item in items):
            return None
        dtype = spec.dtype.to_native_dtype()
        layout = ChunkLayout.of_codecs(self.codecs, spec.shape, dtype, spec.fill_value, spec.order)
        return layout if layout and array.dtype == layout.native_dtype else None

    def _checked(self, items: list[Any], *, is_write: bool) -> list[Any]:
        """Put a check on each shard, unless a write replaces all of it."""
        if not any(hasattr(codec, "index_codecs") for codec in self.codecs):
            return items
        return [
            (place, spec, selection, *rest)
            if type(place) is not StorePath or (is_write and is_whole_chunk(selection, spec))
            else (_CheckedShard(place.store, place.path), spec, selection, *rest)
            for place, spec, selection, *rest in items
        ]


class _CheckedShard(StorePath):
    """A shard that raises an error if it is empty or cut short. Zarr 3.1 reads that as fill."""

    async def get(self, prototype: Any = None, byte_range: Any = None) -> Any:
        found = await super().get(prototype, byte_range)
        is_range = isinstance(byte_range, RangeByteRequest)
        if found is not None and len(found) < (
            byte_range.end - byte_range.start if is_range else 1
        ):
            raise CorruptStreamError(f"the shard {self}: it is empty or truncated")
        return found


@cache
def install() -> None:
    """Make this Zarr's default pipeline. One that the user has configured stays in place."""
    register_pipeline(GPUZarrPipeline)
    _default_pipeline()  # while Zarr's own defaults still come first
    setting = {"codec_pipeline": {"path": fully_qualified_name(GPUZarrPipeline)}}
    zarr.config.update_defaults(setting)
    zarr.config.defaults.insert(0, setting)  # where the first wins, as in zarr.config.reset()


@cache
def _default_pipeline() -> Any:
    return pkgutil.resolve_name(zarr.config.defaults[0]["codec_pipeline"]["path"])


def _has_gpuzarr(codec: Any) -> bool:
    """Whether it is the codec, or shards that hold it, or format 2 with it as the compressor."""
    if hasattr(codec, "index_codecs"):
        return any(map(_has_gpuzarr, codec.codecs))
    own = getattr(codec, "compressor", codec)
    return any(kind.__module__.startswith(f"{CODEC_NAME}.") for kind in type(own).__mro__)


def _requests(items: list[Any], knows_edges: bool = False) -> list[Any]:
    from gpuzarr.codecs.batched.gpu_io import Request

    return [
        Request(place.path, selection, index, knows_edges and is_complete)
        for place, _, selection, index, is_complete in items
    ]


async def _in_own_thread(work: Callable[..., None], *arguments: Any) -> None:
    """Run the work in a new thread.

    The work waits for the store, which needs the threads of the event loop's own pool.
    """
    pool, context = ThreadPoolExecutor(1), contextvars.copy_context()
    try:
        await asyncio.get_running_loop().run_in_executor(pool, context.run, work, *arguments)
    finally:
        pool.shutdown(wait=False)
