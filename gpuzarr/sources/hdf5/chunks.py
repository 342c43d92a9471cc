"""Reads the chunks of an HDF5 dataset outside h5py's one lock, so that threads work side by side.

Each process asks HDF5 once where the chunks lie. Their bytes are read and decoded here.
"""

from __future__ import annotations

import array
import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple
from uuid import UUID, uuid4

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.regular_grid import (
    Region,
    RegularGrid,
    describe,
    overlap,
    shape_of,
    whole,
    within,
)
from gpuzarr.sources.core import decoders
from gpuzarr.sources.core.decoders import Decoder, decode_part
from gpuzarr.sources.core.protocol import Scratch, carve, fill_of
from gpuzarr.sources.core.strided import StridedReader
from gpuzarr.sources.hdf5.files import import_h5py, opened
from gpuzarr.storage.locations import File

_SHUFFLE, _BLOSC = 2, 32001
_DECODERS: dict[int, Decoder] = {
    1: decoders.inflate,
    3: decoders.check_fletcher32,
    307: decoders.bunzip2,
    _BLOSC: decoders.blosc,
    32004: decoders.lz4_blocks,
    32015: decoders.zstd,
}
_BLOSC_SNAPPY = (3,)  # as the seventh setting. numcodecs is built without it.
# Below this, Python's cost for each chunk outweighs what threads gain.
_SMALLEST_CHUNK_BYTES = 8 << 10
# Chunks that follow each other in the file are read together, up to this much.
_READ_BYTES = 4 << 20
# A list of the chunks takes memory for each.
_MAX_LISTED_CHUNKS = 1 << 22
_INDEX_LOCK = threading.Lock()


class _Chunk(NamedTuple):
    offset: int
    size: int
    skipped: int
    """A bit for each filter that was not applied to it."""
    region: Region
    """Cut short at the dataset's edge."""
    number: int


@dataclass(frozen=True)
class Hdf5ChunkReader:
    """Reads a chunked dataset of plain numbers."""

    file: File
    name: str | bytes
    home: File
    """The file that holds the chunks, which an external link may have led to."""
    pieces: RegularGrid
    dtype: DType
    filters: tuple[Decoder, ...]
    """In the order of encoding."""
    fill_value: Any
    token: UUID = field(default_factory=uuid4)
    """Keeps a later job from using this one's index, as the file may have changed by then."""

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        """Return the values of the region, in `scratch` if they fit."""
        values = carve(scratch, shape_of(region), self.dtype)
        # A NetCDF variable may be shorter than its unlimited dimension.
        stored = overlap(region, whole(self.pieces.shape))
        if stored != region:
            values[...] = fill_of(self.fill_value, self.dtype)
        if 0 in shape_of(stored):
            return values
        chunks = self._locate(list(self.pieces.overlapping(stored)))
        for chunk in (chunk for chunk in chunks if not chunk.size):
            part = overlap(chunk.region, region)
            values[within(part, region)] = fill_of(self.fill_value, self.dtype)
        chunks = sorted(chunk for chunk in chunks if chunk.size)
        for chunk, content in self._contents(chunks):
            part = overlap(chunk.region, region)
            try:
                self._place(chunk, content, part, values[within(part, region)])
            except OSError as error:
                raise OSError(f"the chunk {describe(chunk.region)}: {error}") from error
        return values

    def stored(self, wanted: Sequence[int]) -> Iterator[tuple[int, int, Array]]:
        """Yield the number, the filter mask and the bytes of each of those chunks that exists."""
        for chunk, content in self._read(sorted(c for c in self._locate(wanted) if c.size)):
            yield chunk.number, chunk.skipped, content

    def _locate(self, wanted: Sequence[int]) -> list[_Chunk]:
        """The chunks with those numbers. One that was never written has a size of 0."""
        with _INDEX_LOCK:
            numbers, places = _index(self.file, self.name, self.pieces, self.token)
        rows = np.searchsorted(numbers[:-1], wanted)
        found = np.where((numbers[rows] == wanted)[:, None], places[rows], 0).tolist()
        return [
            _Chunk(offset, size, skipped, self.pieces.region(number), number)
            for (offset, size, skipped), number in zip(found, wanted, strict=True)
        ]

    def _contents(self, chunks: Sequence[_Chunk]) -> Iterator[tuple[_Chunk, Array | None]]:
        """Each chunk's stored bytes, or None if it has no filters and so can be read in parts."""
        return self._read(chunks) if self.filters else ((chunk, None) for chunk in chunks)

    def _read(self, chunks: Sequence[_Chunk]) -> Iterator[tuple[_Chunk, Array]]:
        for run in _runs(chunks, self.home.folder.request_bytes):
            start = run[0].offset
            content = np.empty(max(chunk.offset + chunk.size for chunk in run) - start, np.uint8)
            self.home.folder.read_into(self.home.name, [(start, content.data)])
            yield from ((chunk, content[chunk.offset - start :][: chunk.size]) for chunk in run)

    def _place(self, chunk: _Chunk, content: Array | None, part: Region, out: Array) -> None:
        shape, index = self.pieces.piece, within(part, chunk.region)
        is_full_size = chunk.size == math.prod(shape) * self.dtype.itemsize
        if content is None:
            if not is_full_size:
                raise OSError(f"it has {chunk.size} bytes, which is not the size of a chunk")
            raw = StridedReader.contiguous(self.home, chunk.offset, shape, self.dtype)
            raw.read_into(index[:-1], out)  # type: ignore[arg-type]
        elif is_full_size and not chunk.skipped and shape_of(chunk.region) != shape:
            # A file may leave the chunks at its edges unfiltered, and h5py does not say if it does.
            with opened(self.file) as root:
                out[...] = root[self.name][part]
        else:
            applied = [f for n, f in enumerate(self.filters) if not chunk.skipped >> n & 1]
            decode_part(applied[::-1], content, shape, index, out)


@lru_cache(maxsize=16)
def _index(file: File, name: str | bytes, pieces: RegularGrid, token: UUID) -> tuple[Array, Array]:
    """The rising numbers of the stored chunks, and the offset, size and filter mask of each.

    A last row stands for no chunk. HDF5's look-up of one chunk's place would walk them all.
    """
    entries = array.array("q")
    with opened(file) as root:
        root[name].id.chunk_iter(
            lambda c: entries.extend((*c.chunk_offset, c.byte_offset, c.size, c.filter_mask))
        )
    rows = np.array(entries, np.int64).reshape(-1, len(pieces.shape) + 3)
    rows = rows[(rows[:, :-3] < pieces.shape).all(axis=1)]
    numbers = np.ravel_multi_index(tuple((rows[:, :-3] // pieces.piece).T), pieces.counts)
    order = np.argsort(numbers)
    return np.append(numbers[order], -1), np.vstack([rows[order, -3:], [0, 0, 0]])


def _runs(chunks: Sequence[_Chunk], gap: int) -> Iterator[list[_Chunk]]:
    """Group chunks, which are in the order of the file, so that each group is one read."""
    run: list[_Chunk] = []
    for chunk in chunks:
        if run and (
            chunk.offset > run[-1].offset + run[-1].size + gap
            or chunk.offset + chunk.size - run[0].offset > max(_READ_BYTES, 16 * gap)
        ):
            yield run
            run = []
        run.append(chunk)
    if run:
        yield run


def filters_of(dataset: Any) -> list[tuple[int, int, Shape, bytes]]:
    """List each filter's number, flags, settings and name, in the order of encoding."""
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(index) for index in range(properties.get_nfilters())]


def chunk_reader(
    file: File, name: str | bytes, home: File, dataset: Any, fill: Any
) -> Hdf5ChunkReader | None:
    """Make the reader for a chunked dataset of plain numbers. None if h5py has to read it."""
    filters = filters_of(dataset)
    steps = decoders_for(filters)
    is_small = math.prod(dataset.chunks) * dataset.dtype.itemsize < _SMALLEST_CHUNK_BYTES
    if steps is None or not has_true_offsets(dataset):
        return None
    if is_small and all(import_h5py().h5z.filter_avail(code) for code, *_ in filters):
        return None
    pieces, dtype = RegularGrid(dataset.shape, dataset.chunks), np.dtype(dataset.dtype.str)
    return Hdf5ChunkReader(file, name, home, pieces, dtype, steps, fill)


def decoders_for(filters: Sequence[tuple[int, int, Shape, bytes]]) -> tuple[Decoder, ...] | None:
    """Return what undoes each of the filters that `filters_of` lists, or None if h5py has to."""
    steps = tuple(step for code, _, settings, _ in filters if (step := _decoder(code, settings)))
    return steps if len(steps) == len(filters) else None


def _decoder(code: int, settings: Shape) -> Decoder | None:
    if code == _SHUFFLE:
        return partial(decoders.unshuffle, settings[0]) if settings and settings[0] else None
    if code == _BLOSC and settings[6:7] == _BLOSC_SNAPPY:
        return None
    return _DECODERS.get(code)


def can_list_chunks(dataset: Any) -> bool:
    """Tell whether HDF5 lists a dataset's chunks rightly, and they are few enough.

    With one unlimited axis that is not the first, it may list them in the wrong places.
    """
    if dataset.maxshape.count(None) == 1 and dataset.maxshape[0] is not None:
        return False
    return hasattr(dataset.id, "chunk_iter") and dataset.id.get_num_chunks() <= _MAX_LISTED_CHUNKS


def has_true_offsets(dataset: Any) -> bool:
    """Tell whether a dataset's chunks can be read from the places that HDF5 lists.

    HDF5 1 may leave a user block out of the offset that it gives for a chunk.
    """
    is_new = import_h5py().version.hdf5_version_tuple >= (2,)
    return (is_new or not dataset.file.userblock_size) and can_list_chunks(dataset)
