"""The work that a worker does on one shard. Each shard has one task, and so one writer."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from gpuzarr.api import compress_batch, find_extremes
from gpuzarr.backends.arrays import Array, to_host
from gpuzarr.backends.choice import choose_backend
from gpuzarr.codecs.zarr3 import chunk_header
from gpuzarr.errors import JobError
from gpuzarr.format.settings import Settings
from gpuzarr.pipelines.layout import Layout
from gpuzarr.pipelines.target import Target
from gpuzarr.sources.protocol import Reader

_ABSENT = 2**64 - 1


class Written(NamedTuple):
    nbytes: int
    backend: str


@dataclass(frozen=True)
class ShardJob:
    """Everything that a task needs besides its shard's number. No array data is in it."""

    source_name: str
    reader: Reader
    layout: Layout
    settings: Settings
    fill_value: Any
    target: Target
    device: str | None

    def measure(self, number: int) -> tuple[float, float] | None:
        settings = self.settings.with_fill_value(self.fill_value)
        return find_extremes(self._read(number), settings, choose_backend(self.device, 1))

    def write(self, number: int) -> Written:
        values, backend = self._read(number), choose_backend(self.device, 1)
        pieces = [values[(*region, ...)] for region in self.layout.chunk_regions()]
        header = chunk_header(self.layout.chunks, values.dtype, self.settings, self.fill_value)
        streams = iter(compress_batch(header, [self._padded(p) for p in pieces if p.size], backend))
        parts = list(_shard_parts([next(streams) if piece.size else None for piece in pieces]))
        self.target.write("/".join(["c", *map(str, self.layout.shard_position(number))]), parts)
        return Written(sum(map(len, parts)), backend.name)

    def _read(self, number: int) -> Array:
        region = self.layout.shard_region(number)
        try:
            return to_host(self.reader.read(region))
        except Exception as error:
            where = ", ".join(f"{axis.start}:{axis.stop}" for axis in region)
            cause = str(error) or type(error).__name__
            raise JobError(f"cannot read [{where}] of {self.source_name}: {cause}") from error

    def _padded(self, piece: Array) -> Array:
        if piece.shape == self.layout.chunks:
            return piece
        chunk = np.full(self.layout.chunks, self.fill_value, piece.dtype)
        chunk[tuple(map(slice, piece.shape))] = piece
        return chunk


def _shard_parts(streams: Sequence[bytes | None]) -> Iterator[bytes]:
    """As Zarr's sharding codec lays it out: chunks, their offsets and sizes, and a CRC-32C."""
    entries, offset = [], 0
    for stream in streams:
        if stream is None:
            entries += [_ABSENT, _ABSENT]
        else:
            entries += [offset, len(stream)]
            offset += len(stream)
            yield stream
    index = struct.pack(f"<{len(entries)}Q", *entries)
    yield index + struct.pack("<I", google_crc32c.value(index))
