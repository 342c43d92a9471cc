"""Reads a compressed Zarr array in the calling thread, so that threads work side by side.

Through Zarr, every thread's chunks are checked and copied into place by its one event loop.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import Region, RegularGrid, overlap, shape_of, within
from gpuzarr.sources.core import decoders
from gpuzarr.sources.core.decoders import Decoder, decode_part
from gpuzarr.sources.core.protocol import Scratch, carve, fill_of
from gpuzarr.sources.zarr.arrays import Keys
from gpuzarr.storage.protocol import Folder
from gpuzarr.storage.shards import index_bytes, index_fault

_ABSENT = 2**64 - 1
_DECODERS: dict[str, Decoder] = {
    "blosc": decoders.blosc,
    "bz2": decoders.bunzip2,
    "crc32c": decoders.check_crc32c,
    "fletcher32": decoders.check_fletcher32,
    "gzip": decoders.gunzip,
    "lz4": decoders.lz4,
    "zlib": decoders.inflate,
    "zstd": decoders.zstd,
}


def decoder_for(name: str, settings: Mapping[str, Any]) -> Decoder | None:
    """Find what undoes a codec of format 2 or 3. None if only Zarr can."""
    name = name.removeprefix("numcodecs.")
    if name == "shuffle" and (width := settings.get("elementsize", 0)) > 0:
        return partial(decoders.unshuffle, width)
    return None if settings.get("location") == "start" else _DECODERS.get(name)


@dataclass(frozen=True)
class ZarrChunkReader:
    """Reads an array of plain numbers on a file system, with or without shards."""

    folder: Folder
    keys: Keys
    chunks: Shape
    index_location: str | None
    """"start" or "end" if its objects are shards."""
    decoders: tuple[Decoder, ...]
    """In the order of decoding."""
    dtype: DType
    """As stored."""
    fortran_order: bool
    fill_value: Any

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        """Return the values of the region, in `scratch` if they fit."""
        values = carve(scratch, shape_of(region), self.dtype)
        for number in self.keys.pieces.overlapping(region) if values.size else ():
            key, outer = self.keys.key(number), self.keys.pieces.region(number)
            try:
                for chunk, content in self._chunks(key, outer, overlap(outer, region)):
                    part = overlap(chunk, region)
                    self._place(content, within(part, chunk)[:-1], values[within(part, region)])
            except OSError as error:
                kind = "shard" if self.index_location else "chunk"
                raise OSError(f"the {kind} {key}: {error}") from error
        return values

    def _place(self, content: Array | None, index: tuple[object, ...], out: Array) -> None:
        if content is None:
            out[...] = fill_of(self.fill_value, self.dtype)
        elif self.fortran_order:
            decode_part(self.decoders, content, self.chunks[::-1], index[::-1], out.T)
        else:
            decode_part(self.decoders, content, self.chunks, index, out)

    def _chunks(
        self, key: str, outer: Region, wanted: Region
    ) -> Iterator[tuple[Region, Array | None]]:
        """The region and the bytes of each wanted chunk of an object, or None if it is absent."""
        entry = self.folder.stat(key)
        if entry is None or self.index_location is None:
            yield outer, entry and self._bytes(key, 0, entry.size or 0)
            return
        places = RegularGrid(self.keys.pieces.piece, self.chunks)
        index = self._index(key, entry.size or 0, places.count)
        for number in places.overlapping(within(wanted, outer)[:-1]):  # type: ignore[arg-type]
            axes = zip(places.region(number), outer, strict=True)
            chunk = tuple(slice(o.start + a.start, o.start + a.stop) for a, o in axes)
            offset, size = index[number].tolist()
            yield chunk, None if offset == _ABSENT else self._bytes(key, offset, size)

    def _index(self, key: str, size: int, count: int) -> Array:
        length, is_first = min(index_bytes(count), size), self.index_location == "start"
        content = self._bytes(key, 0 if is_first else size - length, length)
        if fault := index_fault(content.tobytes(), count, size, is_first):
            raise OSError(fault)
        return content[:-4].view("<u8").reshape(count, 2)

    def _bytes(self, key: str, offset: int, size: int) -> Array:
        content = np.empty(size, np.uint8)
        self.folder.read_into(key, [(offset, content.data)])
        return content
