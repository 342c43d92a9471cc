"""Reads the values of an HDF5 dataset, and lists its chunks."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.backends.hdf5_plugin import register_with_h5py
from gpuzarr.format.elements import DType, is_element
from gpuzarr.format.hdf5_filter import FILTER_ID
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import Region, RegularGrid, cut, overlap, shape_of, whole, within
from gpuzarr.sources.core.protocol import Reader, Scratch, carve, fill_of
from gpuzarr.sources.core.strided import StridedReader
from gpuzarr.sources.hdf5.arrays import settings_in
from gpuzarr.sources.hdf5.chunks import can_list_chunks, chunk_reader, filters_of
from gpuzarr.sources.hdf5.files import (
    Link,
    home_of,
    import_h5py,
    opened,
    sources_held,
    virtual_sources,
)
from gpuzarr.sources.hdf5.types import dtype_of, memory_type
from gpuzarr.storage.locations import File
from gpuzarr.storage.protocol import Entry

# A virtual dataset keeps each source open that it has read, and a process may open few files.
_MAX_OPEN_SOURCES = 32
# HDF5 crashes on a table with text if two threads have its file open, and the first closes it.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Hdf5Reader:
    """Reads any dataset through h5py, whose lock lets one thread work at a time."""

    file: File
    name: str | bytes
    dtype: DType
    fill_value: Any

    @contextlib.contextmanager
    def _dataset(self, region: Region) -> Iterator[Any]:
        register_with_h5py()
        turn = _ONE_AT_A_TIME if self.dtype.hasobject else contextlib.nullcontext()
        with turn, opened(self.file) as root:
            yield root[self.name]

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        # Filled first: HDF5 may leave alone what was never written, and a NetCDF variable may be
        # shorter than its unlimited dimension.
        values = carve(scratch, shape_of(region), self.dtype)
        values[...] = fill_of(self.fill_value, self.dtype)
        with self._dataset(region) as dataset:
            kind, rank = dataset.id.get_type(), len(dataset.shape)
            dtype = dtype_of(kind)
            stored = overlap(region, whole(dataset.shape + np.empty(0, dtype).shape[1:]))
            index = within(stored, region)
            if values[index].size == 0:
                return values
            # An array type gives further axes, in which HDF5 selects nothing.
            found = values
            if stored != region or dtype.shape:
                found = np.empty(shape_of(stored[:rank]), dtype)
                found[...] = fill_of(self.fill_value, self.dtype)
            in_memory = memory_type(dtype, kind, ends_at_nul=True)
            dataset.id.read(*selection(dataset, stored[:rank]), found, in_memory)
        if found is not values:
            values[index] = found[(..., *stored[rank:])]
        return values


@dataclass(frozen=True)
class _SparseTextReader(Hdf5Reader):
    """Reads only the chunks that exist. To make up text with a fill value, HDF5 has to write."""

    pieces: RegularGrid
    stored: RangeSet

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        numbers = list(self.pieces.overlapping(region))
        if all(number in self.stored for number in numbers):
            return super().read(region, scratch)
        values: Array = np.empty(shape_of(region), self.dtype)
        values[...] = fill_of(self.fill_value, self.dtype)
        for number in filter(self.stored.__contains__, numbers):
            part = overlap(self.pieces.region(number), region)
            values[within(part, region)] = super().read(part)
        return values


def selection(dataset: Any, region: Region) -> tuple[Any, Any]:
    """Return the dataspaces, in memory and in the file, by which a region is read or written."""
    h5s, space = import_h5py().h5s, dataset.id.get_space()
    if not region:
        return h5s.create(h5s.SCALAR), space
    space.select_hyperslab(tuple(axis.start for axis in region), shape_of(region))
    return h5s.create_simple(shape_of(region)), space


@dataclass(frozen=True)
class _VirtualReader(Hdf5Reader):
    """Reads a virtual dataset, and fails if a source is missing, which HDF5 would not."""

    mappings: tuple[tuple[Region, Link], ...]
    """Each source, and a box around the values that it gives."""

    def _links(self, region: Region) -> set[Link]:
        return {
            link
            for box, link in self.mappings
            if all(a.start < b.stop and b.start < a.stop for a, b in zip(box, region, strict=False))
        }

    @contextlib.contextmanager
    def _dataset(self, region: Region) -> Iterator[Any]:
        register_with_h5py()  # its sources may have gpuzarr's filter
        with (
            _ONE_AT_A_TIME,
            opened(self.file) as root,
            sources_held(self.file, root[self.name], sorted(self._links(region))),
        ):
            yield root[self.name]

    def read(self, region: Region, scratch: Scratch = None) -> Array:
        parts = self._halves(region)
        if not parts:
            return super().read(region, scratch)
        values = carve(scratch, shape_of(region), self.dtype)
        for part in parts:
            values[within(part, region)] = self.read(part)
        return values

    def _halves(self, region: Region) -> list[Region]:
        """Cut a region that has too many sources, if that leaves a part with fewer."""
        count, shape = len(self._links(region)), shape_of(region)
        for axis, length in enumerate(shape) if count > _MAX_OPEN_SOURCES else ():
            halves = list(cut(region, (*shape[:axis], -(-length // 2), *shape[axis + 1 :])))
            if any(len(self._links(half)) < count for half in halves):
                return halves
        return []


def _mappings(home: File, dataset: Any) -> Iterator[tuple[Region, Link]]:
    for space, link in virtual_sources(home, dataset):
        try:
            corners = zip(*space.get_select_bounds(), strict=True)
            box = tuple(slice(first, last + 1) for first, last in corners)
        except (TypeError, ValueError, RuntimeError):  # it has no end
            box = whole(dataset.shape)
        yield box, link


@dataclass(frozen=True)
class Hdf5Inventory:
    """Lists the chunks of a dataset that have been written."""

    file: File
    name: str | bytes
    pieces: RegularGrid
    required: RangeSet = RangeSet()  # noqa: RUF009 (it is immutable)

    def parts(self) -> Sequence[str]:
        return [""]

    def listing(self, part: str) -> Iterator[tuple[int | None, Entry]]:
        numbers: list[int] = []

        def note(chunk: Any) -> None:
            axes = zip(chunk.chunk_offset, self.pieces.piece, strict=True)
            numbers.append(self.pieces.number([start // step for start, step in axes]))

        with _ONE_AT_A_TIME, opened(self.file) as root:
            root[self.name].id.chunk_iter(note)
        return ((number, Entry(str(number), None, "")) for number in numbers)


def reader_for(
    file: File, name: str | bytes, dataset: Any, shape: Shape, dtype: DType, fill: Any
) -> Reader:
    """Choose a dataset's reader. Plain numbers are read without HDF5, which has one lock."""
    if dataset.is_virtual:
        return _VirtualReader(
            file, name, dtype, fill, tuple(_mappings(home_of(file, dataset), dataset))
        )
    through_h5py = Hdf5Reader(file, name, dtype, fill)
    if dtype.hasobject and fill is not None and (some := inventory_for(file, name, dataset, shape)):
        stored = RangeSet.of({number for number, _ in some.listing("") if number is not None})
        return _SparseTextReader(file, name, dtype, fill, some.pieces, stored)
    if dataset.size and _holds_streams(dataset):
        from gpuzarr.sources.hdf5.streams import stream_reader  # it imports Zarr

        home, settings = home_of(file, dataset), settings_in(dataset)
        return stream_reader(file, name, home, dataset, shape, fill, settings) or through_h5py
    if not (dataset.size and is_plain(dataset)):
        return through_h5py
    home = home_of(file, dataset)
    if dataset.chunks:
        return chunk_reader(file, name, home, dataset, fill) or through_h5py
    offset = dataset.id.get_offset() if dataset.shape == shape and not dataset.external else None
    if offset is None or dataset.id.get_storage_size() != dataset.nbytes:
        return through_h5py
    return StridedReader.contiguous(home, offset, dataset.shape, dataset.dtype)


def _holds_streams(dataset: Any) -> bool:
    """Return whether the filter was given the values themselves, in the bytes that NumPy has.

    Only HDF5 can convert any others, such as bfloat16 or integers of 12 bits.
    """
    if [code for code, *_ in filters_of(dataset)[:1]] != [FILTER_ID]:
        return False
    usual = is_element(dataset.dtype) and import_h5py().h5t.py_create(dataset.dtype, logical=True)
    return bool(usual and usual == dataset.id.get_type())


def is_plain(dataset: Any) -> bool:
    """Return whether a dataset holds numbers in the very bytes that NumPy has for them."""
    try:
        dtype = dataset.dtype
    except (TypeError, ValueError):
        return False
    return dtype.kind in "iufc" and bool(
        dataset.id.get_type() == import_h5py().h5t.py_create(dtype)
    )


def inventory_for(
    file: File, name: str | bytes, dataset: Any, shape: Shape
) -> Hdf5Inventory | None:
    """Return a dataset's inventory if it lacks some chunks and HDF5 can list them, or else None."""
    if not dataset.chunks or dtype_of(dataset.id.get_type()).shape or not can_list_chunks(dataset):
        return None
    pieces = RegularGrid(shape, dataset.chunks)
    is_sparse = dataset.id.get_num_chunks() < pieces.count
    return Hdf5Inventory(file, name, pieces) if is_sparse else None
