"""Writes the chunked datasets of an export: those that can grow, and those that are deflated.

Only one process can add chunks to an HDF5 file. So threads of this one decode and deflate them,
and hand HDF5 the finished bytes.
"""

from __future__ import annotations

import numbers
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import UsageError
from gpuzarr.format.elements import DType
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import cut, whole, within
from gpuzarr.messages import Message, Setting, must_be
from gpuzarr.pipelines.export.hdf5_filtering import room_for_chunks, set_filter
from gpuzarr.pipelines.planning.plan import ArrayPlan
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.runtime.overlap import gpu_for, run_overlapped
from gpuzarr.pipelines.runtime.workspace import Workspace
from gpuzarr.sources.hdf5.files import import_h5py

Place = int | bytes
"""Where an array's values go: their offset in the file, or the name of a dataset with chunks."""


def check_deflate(level: Any, file_format: str) -> int:
    """Return a level of deflate from 1 to 9, or 0 for none, and refuse anything else."""
    if level is None:
        return 0
    if isinstance(level, bool) or not isinstance(level, numbers.Integral) or level not in range(10):
        raise UsageError(must_be("deflate", "a level from 0 to 9", level))
    if level and file_format not in ("hdf5", "netcdf"):
        raise UsageError(
            Message("{} is for HDF5 and NetCDF files, not for {}", Setting("deflate"), file_format)
        )
    return int(level)


def chunk_shape(array: ArrayPlan) -> Shape:
    """Return the shape of chunks that the array's blocks are made of."""
    if array.settings:
        return array.layout.chunks
    return tuple(max(min(n), 1) for n in zip(array.layout.chunks, array.layout.shape, strict=True))


def chunk_options(array: ArrayPlan, unlimited: list[bool], deflate: int) -> dict[str, Any]:
    """Return h5py's options for a dataset that needs chunks, or none for one that does not."""
    shape = array.layout.shape
    if array.settings:
        set_filter(properties := import_h5py().h5p.create(import_h5py().h5p.DATASET_CREATE), array)
        most = zip(unlimited, room_for_chunks(shape, array), strict=True)
        maxshape = tuple(None if grows else n for grows, n in most)
        return {"chunks": chunk_shape(array), "maxshape": maxshape, "dcpl": properties}
    deflate = deflate if shape and not array.dtype.hasobject else 0
    if not any(unlimited) and not (deflate and all(shape)):
        return {}
    options: dict[str, Any] = {
        "chunks": chunk_shape(array),
        "maxshape": tuple(None if grows else n for grows, n in zip(unlimited, shape, strict=True)),
    }
    filters = {"compression": "gzip", "compression_opts": deflate, "shuffle": True}
    return options | filters if deflate else options


def place_of(array: ArrayPlan, dataset: Any) -> Place | None:
    """Return where the job can put an array's bytes, or None if HDF5 has to write them."""
    if not (dataset.shape and dataset.size):
        return None
    if not dataset.chunks:
        offset: int | None = dataset.id.get_offset()
        return offset
    name: bytes = import_h5py().h5i.get_name(dataset.id)
    return name if dataset.chunks == chunk_shape(array) else None


@dataclass(frozen=True)
class ChunkWriter:
    """Fills an open dataset that was made with `chunk_options`. `dtype` is that of its bytes."""

    dataset: Any
    dtype: DType

    def write(self, block_reader: BlockReader, blocks: RangeSet) -> set[str]:
        """Write the chunks of those blocks. Returns the back ends that decoded them."""

        def step(workspace: Workspace, block: int) -> str:
            for strip, values in workspace.decoded_strips(block_reader, block, self.dataset.chunks):
                for region in cut(strip, self.dataset.chunks):
                    content = self._content(values[within(region, strip)])
                    self.dataset.id.write_direct_chunk([axis.start for axis in region], content)
            return workspace.backend_name

        gpu = gpu_for(block_reader) if block_reader.streams else None
        names = run_overlapped(step, blocks, block_reader.block_bytes, gpu)
        return set(names) if block_reader.streams else set()

    def _content(self, values: Array) -> Any:
        """Return the bytes of one chunk, shuffled and deflated if the dataset is.

        What lies beyond the array's edge is fill, as it shows if the dataset grows.
        """
        chunk = np.zeros(self.dataset.chunks, self.dtype)
        if values.shape != chunk.shape and self.dtype.kind in "iuf":
            chunk[...] = self.dataset.fillvalue
        chunk[whole(values.shape)] = values
        content = chunk.reshape(-1).view(np.uint8)
        if not (level := self.dataset.compression_opts):
            return content
        shuffled = np.ascontiguousarray(content.reshape(-1, self.dtype.itemsize).T)
        return zlib.compress(shuffled.data, level)
