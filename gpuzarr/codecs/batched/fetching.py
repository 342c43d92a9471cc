"""Fetches the streams of a batch of chunks into one buffer. It works on the host alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.codecs.batched.chunk_layout import ChunkLayout, Part
from gpuzarr.errors import CorruptStreamError
from gpuzarr.format.header import Header, read_header
from gpuzarr.storage.protocol import join
from gpuzarr.storage.ranges import Found, Objects, Span
from gpuzarr.storage.shards import index_bytes

Allocate = Callable[[int], Array]
"""Returns a NumPy array of at least that many bytes."""
Map = Callable[..., Iterable[Any]]
"""The built-in `map`, or a thread pool's."""

ABSENT = 2**64 - 1
_ALIGNMENT = 16
# Neighbouring chunks are read together up to this size, which leaves work for several threads.
_MOST_RUN_BYTES = 16 << 20
_MOST_FILE_BYTES = 2**62


class Stream(NamedTuple):
    """Where a chunk's body, which follows its header, lies in a buffer."""

    header: Header
    start: int
    stop: int


@dataclass(frozen=True)
class Batch:
    """Chunks that have been fetched, and not yet decoded."""

    layout: ChunkLayout
    location: str
    parts: Sequence[Part]
    streams: Sequence[Stream | None]
    """For each part. None for a chunk that is not stored, and so holds the fill value."""
    stored: Array
    """The compressed bytes, in host memory or on a GPU."""
    is_pinned: bool = False


class Run(NamedTuple):
    """Streams that lie back to back in one object."""

    found: Found
    members: list[tuple[int, int]]
    """For each stream, its place among the batch's parts, and its length."""


def fetch_batch(
    objects: Objects,
    layout: ChunkLayout,
    parts: Sequence[Part],
    pinned: Allocate | None = None,
    each: Map = map,
) -> Batch:
    """Read the chunks' streams, and check their headers. Raises CorruptStreamError or OSError."""
    runs, location = locate(objects, layout, parts), objects.location
    sizes = (-(-run.found.size // _ALIGNMENT) * _ALIGNMENT for run in runs)
    *starts, nbytes = 0, *itertools.accumulate(sizes)
    stored = pinned(nbytes)[:nbytes] if pinned and nbytes else np.empty(nbytes, np.uint8)
    list(each(lambda run, at: run.found.read_into(stored[at : at + run.found.size]), runs, starts))
    streams: list[Stream | None] = [None] * len(parts)
    for run, start in zip(runs, starts, strict=True):
        for member, size in run.members:
            stream, extent = stored.data[start : start + size], (start, start + size)
            streams[member] = parse_stream(location, layout, parts[member], stream, extent)
            start += size
    return Batch(layout, location, parts, streams, stored, pinned is not None)


def locate(objects: Objects, layout: ChunkLayout, parts: Sequence[Part]) -> list[Run]:
    """Find the chunks that are stored. Those that follow one another in a shard make one run."""
    spans = chunk_spans(objects, layout, parts)
    requests: list[Span] = []
    members: list[list[tuple[int, int]]] = []
    for span, number in sorted((span, number) for number, span in enumerate(spans) if span):
        if requests and (joined := _joined(requests[-1], span)):
            requests[-1] = joined
        else:
            requests.append(span)
            members.append([])
        members[-1].append((number, span.size or 0))

    runs = []
    for request, streams, found in zip(requests, members, objects.find(requests), strict=True):
        if request.size is not None and (found is None or found.size != request.size):
            raise damaged_shard(objects.location, request.key, "it is shorter than its index says")
        if found is not None:
            runs.append(
                Run(found, streams if layout.shards is not None else [(streams[0][0], found.size)])
            )
    return runs


def chunk_spans(objects: Objects, layout: ChunkLayout, parts: Sequence[Part]) -> list[Span | None]:
    """Return where each part's chunk is stored, or None if no shard has it."""
    if layout.shards is None:
        return [Span(part.key) for part in parts]
    keys, size = list({part.key: None for part in parts}), index_bytes(math.prod(layout.shard_grid))
    ends = objects.find([Span(key, 0 if layout.index_is_first else -size, size) for key in keys])
    indexes = {
        key: parse_index(objects.location, key, end.read(), size)
        for key, end in zip(keys, ends, strict=True)
        if end is not None
    }
    spans: list[Span | None] = []
    for key, number, _, _ in parts:
        start, size = indexes[key][number].tolist() if key in indexes else (ABSENT, ABSENT)
        if start != ABSENT or size != ABSENT:
            if size == 0 or start + size > _MOST_FILE_BYTES:
                fault = f"its index gives chunk {number} {size} bytes at offset {start}"
                raise damaged_shard(objects.location, key, fault)
            spans.append(Span(key, start, size))
        else:
            spans.append(None)
    return spans


def parse_index(location: str, key: str, stored: Array, size: int) -> Array:
    """Return each chunk's offset and length, from a shard's index of `size` bytes."""
    content = stored.tobytes()
    checksum = int.from_bytes(content[-4:], "little")
    if len(content) != size or google_crc32c.value(content[:-4]) != checksum:
        fault = "it is truncated, or its index is damaged" if content else "it is empty"
        raise damaged_shard(location, key, fault)
    return np.frombuffer(content[:-4], "<u8").reshape(-1, 2)


def parse_stream(
    location: str, layout: ChunkLayout, part: Part, first_bytes: Any, extent: tuple[int, int]
) -> Stream:
    """Check the header of the stream that has that start and stop in a buffer."""
    start, stop = extent
    try:
        header = read_header(lambda count: bytes(first_bytes[:count]), stop - start)
        layout.check_header(header)
    except CorruptStreamError as error:
        raise damaged_chunk(location, layout, part, error) from None
    return Stream(header, start + len(header.encoded), stop)


def damaged_shard(location: str, key: str, fault: str) -> CorruptStreamError:
    """Return the error for a damaged shard, with the shard's name in it."""
    return CorruptStreamError(f"the shard {join(location, key)}: {fault}")


def damaged_chunk(
    location: str, layout: ChunkLayout, part: Part, fault: Exception
) -> CorruptStreamError:
    """Return the error for a damaged chunk, with the chunk's name in it."""
    which = "the chunk" if layout.shards is None else f"chunk {part.number} of the shard"
    return CorruptStreamError(f"{which} {join(location, part.key)}: {fault}")


def _joined(run: Span, span: Span) -> Span | None:
    if run.key != span.key or run.size is None or span.size is None:
        return None
    fits = run.start + run.size == span.start and run.size + span.size <= _MOST_RUN_BYTES
    return Span(run.key, run.start, run.size + span.size) if fits else None
