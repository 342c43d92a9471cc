"""Decodes a batch of fetched chunks into their places, on either device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array, is_on_gpu, to_host
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.backends.protocol import Backend
from gpuzarr.backends.regions import read_region
from gpuzarr.codecs.batched.chunk_layout import ChunkLayout
from gpuzarr.codecs.batched.fetching import Batch, damaged_chunk
from gpuzarr.codecs.lattice import unfolded
from gpuzarr.errors import CorruptStreamError
from gpuzarr.format.elements import DType
from gpuzarr.format.header import Header
from gpuzarr.format.region import Ranges, as_index
from gpuzarr.format.tiling import Shape

# Choosing tiles costs as much as decoding some hundred KiB does.
_LEAST_SAVED_BYTES = 256 << 10


def new_array(backend: Backend, shape: Shape, dtype: DType) -> Array:
    """Allocate an array in the back end's memory. On a GPU its byte order is native."""
    if isinstance(backend, CpuBackend):
        return np.empty(shape, dtype)
    with backend.current():
        return _gpu_of(backend).empty(shape, dtype.newbyteorder("="))


def set_to_fill(backend: Backend, layout: ChunkLayout, targets: Sequence[Array]) -> None:
    """Give every element of the targets the array's fill value."""
    if targets:
        fill = backend.place(layout.fill)
        for target in targets:
            backend.fill(target, fill)


def decode_batch(backend: Backend, batch: Batch, targets: Sequence[Array]) -> None:
    """Fill a target for each of the batch's parts, with an axis for each of the part's ranges.

    A GPU gets the compressed bytes in one copy, and decodes all chunks in one launch, on the
    current CUDA stream, and has finished on return. Raises CorruptStreamError, naming the chunk.
    """
    pairs = zip(batch.streams, targets, strict=True)
    with backend.current():
        set_to_fill(backend, batch.layout, [target for stream, target in pairs if stream is None])
        if isinstance(backend, CpuBackend):
            return _decode_on_cpu(backend, batch, targets)
        try:
            return _decode_on_gpu(backend, batch, targets)
        except CorruptStreamError:
            _name_damage(batch)
            raise


def is_thin(layout: ChunkLayout, ranges: Ranges) -> bool:
    """Return whether so little of a chunk is wanted that it pays to decode only those tiles."""
    wanted = math.prod(map(len, ranges)) * layout.dtype.itemsize
    return layout.chunk_bytes - 2 * wanted >= _LEAST_SAVED_BYTES


def _decode_on_cpu(backend: CpuBackend, batch: Batch, targets: Sequence[Array]) -> None:
    layout, scratch = batch.layout, None
    for part, stream, target in zip(batch.parts, batch.streams, targets, strict=True):
        if stream is None:
            continue
        header, body = stream.header, batch.stored[stream.start : stream.stop]
        ranges, target = (
            (part.ranges[::-1], target.T) if header.transposed else (part.ranges, target)
        )
        try:
            is_whole = part.ranges == layout.whole_chunk
            if layout.is_slab(header):
                _decode_slabs(backend, header, [body], [ranges], [target])
            elif is_whole and target.dtype.isnative and header.can_view(target.strides):
                backend.decode(header, [body], [target])
            elif is_thin(layout, ranges):
                read_region(backend, header, body, ranges, target)
            else:
                if scratch is None:
                    scratch = np.empty(math.prod(layout.chunks), layout.native_dtype)
                chunk = scratch.reshape(header.shape)
                backend.decode(header, [body], [chunk])
                target[...] = chunk[as_index(ranges)]
        except CorruptStreamError as error:
            raise damaged_chunk(batch.location, layout, part, error) from None


def _decode_on_gpu(backend: Any, batch: Batch, targets: Sequence[Array]) -> None:
    """Decode a batch on a GPU, with one launch for each distinct header.

    Headers differ if, for example, the array's settings were edited.
    """
    groups: dict[Header, list[tuple[slice, Ranges, Array]]] = {}
    for part, stream, target in zip(batch.parts, batch.streams, targets, strict=True):
        if stream:
            header, start, stop = stream
            wanted = (part.ranges[::-1], target.T) if header.transposed else (part.ranges, target)
            groups.setdefault(header, []).append((slice(start, stop), *wanted))
    if not groups:
        backend.gpu.mark().synchronize()
        return
    decoders, stored = [backend.tested_for(header) for header in groups], _uploaded(backend, batch)
    try:
        for decoder, (header, chunks) in zip(decoders, groups.items(), strict=True):
            extents, ranges, outs = zip(*chunks, strict=True)
            bodies = [stored[extent] for extent in extents]
            if batch.layout.is_slab(header):
                _decode_slabs(decoder, header, bodies, ranges, outs)
                backend.gpu.mark().synchronize()
            else:
                decoder.decode(header, bodies, outs, ranges)
    except BaseException:
        backend.gpu.mark().synchronize()  # the upload must not outlast its buffer
        raise


def _decode_slabs(
    decoder: Any,
    header: Header,
    bodies: Sequence[Array],
    ranges: Sequence[Ranges],
    targets: Sequence[Array],
) -> None:
    """Decode whole slabs of a lattice, and copy what is wanted of each into its target."""
    slabs = [decoder.empty(header) for _ in bodies]
    decoder.decode(header, bodies, slabs)
    for slab, wanted, target in zip(slabs, ranges, targets, strict=True):
        decoder.fill(target, unfolded(slab, header.bound, header.limits)[as_index(wanted)])


def _uploaded(backend: Backend, batch: Batch) -> Array:
    if is_on_gpu(batch.stored) or not batch.is_pinned:
        return backend.place(batch.stored)
    stored = _gpu_of(backend).empty(batch.stored.size, "u1")
    stored.set(batch.stored)  # the wait for the decoder's verdict covers this copy too
    return stored


def _name_damage(batch: Batch) -> None:
    """Find a batch's damaged chunk on the CPU, and raise an error that names it.

    A GPU gives only one verdict for the whole batch.
    """
    stored, backend = to_host(batch.stored), CpuBackend()
    for part, stream in zip(batch.parts, batch.streams, strict=True):
        if stream:
            header, start, stop = stream
            try:
                backend.decode(header, [stored[start:stop]], [backend.empty(header)])
            except CorruptStreamError as error:
                raise damaged_chunk(batch.location, batch.layout, part, error) from None


def _gpu_of(backend: Any) -> Any:
    return backend.gpu
