"""Reads a Zarr array of format 2 or 3, and lists its objects."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.format.elements import DType, is_element
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import Region, RegularGrid, overlap, shape_of, within
from gpuzarr.sources.core.coded import CodedReader
from gpuzarr.sources.core.protocol import Scratch, carve, fill_of
from gpuzarr.sources.core.strided import StridedReader
from gpuzarr.storage.locations import File
from gpuzarr.storage.protocol import Entry, Folder, Listing, join
from gpuzarr.storage.record import METADATA_FILES, RECORD
from gpuzarr.storage.shards import index_bytes, index_fault

if TYPE_CHECKING:
    from gpuzarr.codecs.batched.chunked_array import ChunkedArray

# An array with room for fewer objects than this is listed at once.
_FEW_OBJECTS = 4096


@dataclass(frozen=True)
class Keys:
    """Converts between the numbers and keys of an array's objects: its shards, or else chunks."""

    pieces: RegularGrid
    prefix: str
    """"c", or empty for the names of format 2."""
    separator: str

    def key(self, number: int) -> str:
        """Return the key of the object with that number."""
        parts = [self.prefix, *map(str, self.pieces.position(number))]
        return self.separator.join(filter(None, parts)) or "0"

    def number(self, key: str) -> int | None:
        """Return the number of the object with that key, or None if the array has no such."""
        counts = self.pieces.counts
        if not counts:
            return 0 if key == self.key(0) else None
        parts = key.split(self.separator)
        if (self.prefix and parts.pop(0) != self.prefix) or len(parts) != len(counts):
            return None
        position = [int(p) if p.isdecimal() and p == str(int(p)) else math.inf for p in parts]
        inside = all(index < count for index, count in zip(position, counts, strict=True))
        return self.pieces.number(position) if inside else None  # type: ignore[arg-type]


@dataclass(frozen=True)
class ZarrInventory:
    """Lists the objects of a Zarr array that are stored."""

    folder: Listing
    keys: Keys
    required: RangeSet

    @property
    def pieces(self) -> RegularGrid:
        return self.keys.pieces

    def parts(self) -> Sequence[str]:
        """Return the folders of the first axis, if there are such and nothing lies beside."""
        nested = self.keys.separator == "/" and len(self.pieces.shape) > 1
        if not nested or self.pieces.count < _FEW_OBJECTS:
            return [""]
        top = self.folder.child(self.keys.prefix)
        inside = (child for child in top.children() if not _is_metadata(child[0]))
        children = list(itertools.islice(inside, 1 << 20))
        is_plain = all(
            is_folder and top.child(name).location == join(top.location, name)
            for name, is_folder in children
        ) and top.location == join(self.folder.location, self.keys.prefix)
        if not is_plain or len(children) in (0, 1 << 20):
            return [""]
        return [join(self.keys.prefix, name) for name, _ in children]

    def listing(self, part: str) -> Iterator[tuple[int | None, Entry]]:
        for entry in self.folder.child(part).walk():
            key = join(part, entry.key)
            if not _is_metadata(key):
                yield self.keys.number(key), entry._replace(key=key)


def _is_metadata(key: str) -> bool:
    return key in METADATA_FILES or key == RECORD or key.rpartition("/")[2].startswith(".")


@dataclass(frozen=True)
class ZarrReader:
    """Reads any Zarr array through Zarr itself."""

    array: Any

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        from zarr.buffer import cpu

        dtype, out = self.array.dtype, None
        if region and is_element(dtype):
            out = cpu.NDBuffer.from_numpy_array(carve(scratch, shape_of(region), dtype))
        values = self.array.get_basic_selection(region, out=out, prototype=cpu.buffer_prototype)
        return np.asarray(values, dtype)


@dataclass(frozen=True)
class StreamReader(ZarrReader, CodedReader):
    """Reads an array whose chunks are gpuzarr streams, which a GPU can also fetch and decode."""

    chunked: ChunkedArray
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class IndexFirstReader(ZarrReader):
    """Reads an array whose shards begin with their index, and checks that each is whole.

    Zarr 3.1 reads what is cut off such a shard as fill.
    """

    folder: Listing
    keys: Keys
    shard_chunks: int

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        from zarr.abc.store import RangeByteRequest

        from gpuzarr.storage.zarr_private import run_sync

        start = RangeByteRequest(0, index_bytes(self.shard_chunks))
        for key in map(self.keys.key, self.keys.pieces.overlapping(region)):
            entry = self.folder.stat(key)
            if entry is None or entry.size is None:
                continue
            index = run_sync((self.array.store_path / key).get(byte_range=start)).to_bytes()
            if fault := index_fault(index, self.shard_chunks, entry.size, is_first=True):
                raise OSError(f"the shard {key}: {fault}")
        return super().read(region, scratch)


@dataclass(frozen=True)
class RawChunkReader:
    """Reads uncompressed chunks on a file system, in half of the time that Zarr takes."""

    folder: Folder
    keys: Keys
    dtype: DType
    """As stored."""
    fortran_order: bool
    fill_value: Any

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        values, pieces = carve(scratch, shape_of(region), self.dtype), self.keys.pieces
        needed = math.prod(pieces.piece) * self.dtype.itemsize
        for number in pieces.overlapping(region):
            key, chunk = self.keys.key(number), pieces.region(number)
            wanted = overlap(chunk, region)
            out, entry = values[within(wanted, region)], self.folder.stat(key)
            if entry is None:
                out[...] = fill_of(self.fill_value, self.dtype)
            elif entry.size != needed:
                raise OSError(f"the chunk {key} has {entry.size} bytes, not {needed}")
            else:
                self._chunk(key).read_into(within(wanted, chunk)[:-1], out)  # type: ignore[arg-type]
        return values

    def run_bytes(self, shape: Shape) -> int:
        return self._chunk("").run_bytes(tuple(map(min, shape, self.keys.pieces.piece)))

    def _chunk(self, key: str) -> StridedReader:
        file, shape = File(self.folder, key), self.keys.pieces.piece
        return StridedReader.contiguous(file, 0, shape, self.dtype, self.fortran_order)
