"""Does one read or write of Zarr's on a GPU, with its chunks in as few batches as fit."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array, wait_for
from gpuzarr.backends.cuda.gpu import as_movable
from gpuzarr.backends.cuda.self_tested import SelfTestedBackend
from gpuzarr.codecs.batched import reads as batched_reads
from gpuzarr.codecs.batched.chunk_layout import ChunkLayout, Part
from gpuzarr.codecs.batched.decoding import decode_batch, new_array
from gpuzarr.codecs.batched.encoding import ChunkEncoder
from gpuzarr.codecs.batched.fetching import fetch_batch
from gpuzarr.codecs.batched.reads import BatchReader, Job
from gpuzarr.codecs.batched.selections import Box, basic_region, box_bytes, box_of
from gpuzarr.codecs.batched.shard_writes import build_shard, stored_chunks
from gpuzarr.storage.ranges import HeldObjects, Objects, Span, StoreObjects


class Request(NamedTuple):
    """What a read or write wants of one object, which is a shard or else a chunk."""

    key: str
    selection: tuple[Any, ...]
    """In the object."""
    place: Any
    """The index of its values in the array that is read into, or written from."""
    replaces_all: bool = False
    """Whether a write keeps nothing of the old object, not even beyond the array's edge."""


@dataclass(frozen=True)
class GpuRead:
    """One of Zarr's reads into an array on a GPU."""

    backend: SelfTestedBackend
    objects: Objects
    layout: ChunkLayout

    def run(self, requests: Sequence[Request], out: Array) -> None:
        """Fetch and decode what the requests ask for. The GPU has finished on return."""
        reader = BatchReader(self.objects, self.layout)
        with self.backend.current():
            if all(_is_basic(request) for request in requests):
                jobs = (job for request in requests for job in self._jobs(request, out))
                return reader.read_on_gpu(self.backend, jobs)
            for group in _boxed(self.layout, requests):
                arrays = [new_array(self.backend, box.shape, out.dtype) for _, box in group]
                pairs = zip(group, arrays, strict=True)
                reader.read_on_gpu(
                    self.backend, (job for (_, box), a in pairs for job in _jobs_in(box.parts, a))
                )
                for (request, box), array in zip(group, arrays, strict=True):
                    values = as_movable(array)[box.selection]
                    shape = _shape_at(request.place, out.shape)
                    as_movable(out)[request.place] = values.reshape(shape)
            return wait_for(out)

    def _jobs(self, request: Request, out: Array) -> list[Job]:
        region = basic_region(self.layout, request.selection)
        assert region
        target = out[(*request.place, ...)][region.alignment]
        return _jobs_in(self.layout.parts_of_object(request.key, region.ranges), target)


@dataclass(frozen=True)
class GpuWrite:
    """One of Zarr's writes from an array on a GPU. It leaves the objects that Zarr would."""

    encoder: ChunkEncoder
    objects: StoreObjects
    layout: ChunkLayout
    shard_order: str
    buffer: Any
    """The class of Zarr's buffers that the store keeps."""

    def run(self, requests: Sequence[Request], values: Array) -> None:
        """Encode and store the values as requested. A scalar goes to every position."""
        # They come from another thread, whose CUDA stream may still be making them.
        wait_for(values)
        with self.encoder.backend.current():
            for group in _boxed(self.layout, requests):
                self._write(group, values)

    def _write(self, group: Sequence[tuple[Request, Box]], values: Array) -> None:
        layout, backend = self.layout, self.encoder.backend
        covered = [self._covered(request) for request, _ in group]
        count = math.prod(layout.shard_grid)
        keys = [
            request.key
            for (request, _), whole in zip(group, covered, strict=True)
            if len(whole) < count and not request.replaces_all
        ]
        found = zip(keys, self.objects.find([Span(key) for key in keys]), strict=True)
        old = HeldObjects(self.objects.location, {key: f.read() for key, f in found if f})

        jobs: list[Job] = []
        to_decode: list[Job] = []
        to_merge = []
        for (request, box), whole in zip(group, covered, strict=True):
            given = _given(values, request)
            region = basic_region(layout, request.selection)
            if region and given.shape == region.shape and given.size == math.prod(box.shape):
                jobs += _jobs_in(box.parts, given[region.alignment])
                continue
            array = new_array(backend, box.shape, values.dtype)
            jobs += (added := _jobs_in(box.parts, array))
            to_decode += [job for job in added if job[0].number not in whole]
            to_merge.append((array, box.selection, given))
        if to_decode:
            batch = fetch_batch(old, layout, [part for part, _ in to_decode], backend.gpu.pinned)
            decode_batch(backend, batch, [chunk for _, chunk in to_decode])
        for array, selection, given in to_merge:
            _assign(array, selection, given)

        streams = self.encoder.encode([chunk for _, chunk in jobs])
        pairs = zip((part for part, _ in jobs), streams, strict=True)
        self.objects.replace(
            [
                (key, self._object(old, key, {part.number: stream for part, stream in chunks}))
                for key, chunks in itertools.groupby(pairs, lambda pair: pair[0].key)
            ]
        )

    def _covered(self, request: Request) -> set[int]:
        """Return the numbers of the chunks whose old values a request replaces entirely."""
        if (region := basic_region(self.layout, request.selection)) is None:
            return set()
        parts = self.layout.parts_of_object(request.key, region.ranges)
        return {part.number for part in parts if part.ranges == self.layout.whole_chunk}

    def _object(self, old: HeldObjects, key: str, streams: dict[int, Array | None]) -> Any:
        if self.layout.shards is None:
            content = None if streams[0] is None else streams[0].tobytes()
        else:
            chunks = stored_chunks(old, self.layout, key) | streams
            content = build_shard(self.layout, chunks, self.shard_order)
        return None if content is None else self.buffer.from_bytes(content)


def _is_basic(request: Request) -> bool:
    items = (*request.selection, *request.place) if isinstance(request.place, tuple) else [None]
    return all(isinstance(item, slice | int | np.integer) for item in items)


def _jobs_in(parts: Iterable[Part], array: Array) -> list[Job]:
    return [(part, array[(*part.place, ...)]) for part in parts]


def _boxed(layout: ChunkLayout, requests: Sequence[Request]) -> Iterator[list[tuple[Request, Box]]]:
    """Group the requests, each with its box, so that a group's boxes fit in one batch."""
    group: list[tuple[Request, Box]] = []
    nbytes = 0
    for request in requests:
        box = box_of(layout, request.key, request.selection)
        if group and nbytes + box_bytes(layout, box) > batched_reads.GPU_BATCH_BYTES:
            yield group
            group, nbytes = [], 0
        group.append((request, box))
        nbytes += box_bytes(layout, box)
    if group:
        yield group


def _shape_at(index: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape that an index selects from an array of that shape."""
    return tuple(np.broadcast_to(False, shape)[index].shape)


def _given(values: Array, request: Request) -> Array:
    if values.ndim == 0:
        return values
    return as_movable(values)[request.place].view(values.dtype)


def _assign(array: Array, selection: tuple[Any, ...], values: Array) -> None:
    """Write values into a selection of an array.

    An orthogonal selection keeps the axes that its integers took from the values.
    """
    shape = _shape_at(selection, array.shape)
    is_squeezed = values.ndim and [n for n in values.shape if n != 1] == [
        n for n in shape if n != 1
    ]
    values = as_movable(values)
    as_movable(array)[selection or ...] = values.reshape(shape) if is_squeezed else values
