"""Reads regions of a stored gpuzarr array without Zarr's cost for each chunk, in two steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuzarr.backends.arrays import Array
from gpuzarr.backends.protocol import Backend
from gpuzarr.codecs.batched.chunk_layout import ChunkLayout
from gpuzarr.codecs.batched.decoding import decode_batch, new_array
from gpuzarr.codecs.batched.fetching import Allocate, Batch, fetch_batch
from gpuzarr.format.region import check_region, lengths_of
from gpuzarr.format.tiling import Shape
from gpuzarr.storage.protocol import Listing
from gpuzarr.storage.ranges import Objects, objects_in_folder, objects_in_store


@dataclass(frozen=True)
class FetchedRegion:
    """The compressed bytes of a region, ready to be decoded."""

    batch: Batch
    shape: Shape

    @property
    def stored(self) -> Array:
        """The compressed bytes."""
        return self.batch.stored

    def moved_to(self, stored: Array) -> FetchedRegion:
        """Return this region, to be decoded from a copy of `stored`, such as one on a GPU."""
        return replace(self, batch=replace(self.batch, stored=stored))

    def decode(self, backend: Backend, out: Array | None = None) -> Array:
        """Decode the region into `out`, or into a new array in the back end's memory.

        The buffer of `stored` is free for other use when this returns.
        """
        if out is None:
            out = new_array(backend, self.shape, self.batch.layout.dtype)
        decode_batch(backend, self.batch, [out[(*part.place, ...)] for part in self.batch.parts])
        return out


@dataclass(frozen=True)
class ChunkedArray:
    """A Zarr array whose chunks are bare gpuzarr streams. It pickles, and holds nothing open."""

    objects: Objects
    layout: ChunkLayout
    shape: Shape

    @classmethod
    def of(cls, array: Any, folder: Listing | None = None) -> ChunkedArray | None:
        """Wrap a `zarr.Array`, to be read from `folder` if that is given.

        Return None if only Zarr can read it.
        """
        if (layout := ChunkLayout.of(array.metadata)) is None:
            return None
        objects = objects_in_folder(folder) if folder else objects_in_store(array.store, array.path)
        return cls(objects, layout, tuple(array.shape))

    def fetch(self, region: Sequence[slice], pinned: Allocate | None = None) -> FetchedRegion:
        """Read the compressed bytes of the chunks that a region touches. No GPU is involved.

        Args:
            region: A rising slice for each axis.
            pinned: Is called at most once, with a number of bytes, for the buffer to read into.

        Raises:
            CorruptStreamError: A shard's index or a chunk's header is damaged, or cut short.
            OSError: The store failed.
        """
        ranges = check_region(tuple(region), self.shape).ranges
        batch = fetch_batch(self.objects, self.layout, list(self.layout.parts(ranges)), pinned)
        return FetchedRegion(batch, lengths_of(ranges))
