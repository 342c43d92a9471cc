"""Works out where the chunks of a Zarr array lie, if they are bare gpuzarr streams."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuzarr.backends.arrays import Array
from gpuzarr.codecs.configuration import CODEC_BOUNDS, CODEC_NAME, LATTICE, codec_settings
from gpuzarr.codecs.lattice import unfolded_shape
from gpuzarr.errors import CorruptStreamError
from gpuzarr.format.elements import DType, element_of, is_element
from gpuzarr.format.header import Header
from gpuzarr.format.region import Ranges
from gpuzarr.format.settings import Settings
from gpuzarr.format.tiling import Shape

_USUAL_INDEX = [("bytes", "little"), ("crc32c", None)]


class Part(NamedTuple):
    """What a read or write takes of one chunk."""

    key: str
    """The key of the object that holds the chunk: its shard, or else the chunk itself."""
    number: int
    """The number of the chunk in its shard, in C order."""
    ranges: Ranges
    """The positions in the chunk."""
    place: tuple[slice, ...]
    """Where they are in the region."""


class _Cut(NamedTuple):
    """A part, along one axis."""

    chunk: int
    positions: range
    place: slice


@dataclass(frozen=True)
class ChunkLayout:
    """The chunks, shards and keys of an array. It holds for any shape that the array takes."""

    dtype: DType
    chunks: Shape
    shards: Shape | None
    index_is_first: bool
    """Whether a shard's index is at its start."""
    transposed: bool
    """Whether chunks are stored in Fortran order, as format 2 allows."""
    fill_bytes: bytes
    """The fill value, in native byte order."""
    prefix: str = ""
    separator: str = "/"
    has_slabs: bool = False
    """Whether a chunk may be stored as a slab of a lattice, in a stream of another shape."""

    @classmethod
    def of(cls, metadata: Any) -> ChunkLayout | None:
        """Return the layout in a Zarr array's `metadata`, or None if only Zarr can read it.

        That is so if it has any other codec or filter, or an unusual grid, keys or shard index.
        """
        dtype, fill = metadata.dtype.to_native_dtype(), metadata.fill_value
        if metadata.zarr_format == 2:
            layout = cls.of_codecs([metadata], metadata.chunks, dtype, fill, metadata.order)
            return layout and replace(layout, separator=metadata.dimension_separator)
        grid, keys = metadata.chunk_grid.to_dict(), metadata.chunk_key_encoding
        is_usual = grid["name"] == "regular" and keys.name in ("default", "v2")
        if not is_usual or metadata.storage_transformers:
            return None
        layout = cls.of_codecs(metadata.codecs, grid["configuration"]["chunk_shape"], dtype, fill)
        prefix = "c" if keys.name == "default" else ""
        return layout and replace(layout, prefix=prefix, separator=keys.separator)

    @classmethod
    def of_codecs(
        cls, codecs: Sequence[Any], objects: Shape, dtype: DType, fill_value: Any, order: str = "C"
    ) -> ChunkLayout | None:
        """Return a layout without keys, from Zarr's codecs and the shape of an object.

        For format 2, the one codec is anything with its `compressor` and `filters`.
        """
        given = _configuration(codecs[0]) if len(codecs) == 1 and is_element(dtype) else None
        if given is None:
            return None
        [codec], fill = codecs, np.zeros((), dtype.newbyteorder("="))
        if fill_value is not None:
            fill[()] = fill_value
        plain = cls(dtype, tuple(objects), None, False, False, fill.tobytes())
        plain = replace(plain, has_slabs=LATTICE in given)
        if _is_format_2(codec):
            transposed = order == "F" and sum(length > 1 for length in objects) > 1
            return replace(plain, transposed=transposed)
        if (sharding := _sharding(codec)) is None:
            return plain
        chunks, is_first = tuple(sharding["chunk_shape"]), sharding["index_location"] == "start"
        return replace(plain, chunks=chunks, shards=tuple(objects), index_is_first=is_first)

    @cached_property
    def native_dtype(self) -> DType:
        return self.dtype.newbyteorder("=")

    @property
    def fill(self) -> Array:
        """The fill value, as an array of no axes."""
        return np.frombuffer(self.fill_bytes, self.native_dtype).reshape(())

    @cached_property
    def chunk_bytes(self) -> int:
        """The size of one chunk when it is decoded."""
        return math.prod(self.chunks) * self.dtype.itemsize

    @cached_property
    def whole_chunk(self) -> Ranges:
        return tuple(map(range, self.chunks))

    @cached_property
    def shard_grid(self) -> Shape:
        """How many chunks an object has along each axis."""
        objects = self.chunks if self.shards is None else self.shards
        return tuple(size // step for size, step in zip(objects, self.chunks, strict=True))

    def key(self, position: Iterable[int]) -> str:
        """Return the key of the object at that position in the grid of objects."""
        return self.separator.join(filter(None, [self.prefix, *map(str, position)])) or "0"

    def number(self, position: Sequence[int]) -> int:
        """Return the number of the chunk at that position in its object."""
        number = 0
        for index, count in zip(position, self.shard_grid, strict=True):
            number = number * count + index
        return number

    def count_parts(self, ranges: Ranges) -> int:
        """Return how many chunks a region touches. The region must not be empty."""
        axes = zip(ranges, self.chunks, strict=True)
        return math.prod(min(axis[-1] // n - axis[0] // n + 1, len(axis)) for axis, n in axes)

    def parts(self, ranges: Ranges) -> Iterator[Part]:
        """Give the part of each chunk that a region of the array touches, object by object."""
        axes = []
        for positions, step, count in zip(ranges, self.chunks, self.shard_grid, strict=True):
            by_object: dict[int, list[_Cut]] = {}
            for cut in _cuts(positions, step):
                index, inner = divmod(cut.chunk, count)
                by_object.setdefault(index, []).append(cut._replace(chunk=inner))
            axes.append(by_object)
        for position in itertools.product(*axes):
            cuts = [axis[index] for axis, index in zip(axes, position, strict=True)]
            yield from self._combined(self.key(position), cuts)

    def parts_of_object(self, key: str, ranges: Ranges) -> Iterator[Part]:
        """Give the part of each chunk that a region of one object touches."""
        axes = zip(ranges, self.chunks, strict=True)
        return self._combined(key, [list(_cuts(positions, step)) for positions, step in axes])

    def is_slab(self, header: Header) -> bool:
        """Return whether a chunk's stream has the shape of a slab of a lattice, not the chunk's."""
        return self.has_slabs and len(header.shape) > len(self.chunks) and not header.transposed

    def check_header(self, header: Header) -> None:
        """Raise CorruptStreamError unless the stream is one of this array's chunks."""
        shape = unfolded_shape(header.shape) if self.is_slab(header) else header.array_shape
        if shape != self.chunks or header.element.dtype != self.native_dtype:
            raise CorruptStreamError(
                f"it holds {header.dtype} of shape {header.array_shape}, but the array's metadata "
                f"says {self.dtype} of shape {self.chunks}"
            )
        # Format 3 takes a stream's values by position, and format 2 as they lie in memory.
        if self.transposed and not header.transposed:
            raise CorruptStreamError("it is in C order, but the array's metadata says Fortran")

    def _combined(self, key: str, axes: Sequence[Sequence[_Cut]]) -> Iterator[Part]:
        for cuts in itertools.product(*axes):
            chunks, ranges, place = zip(*cuts, strict=True) if cuts else ((), (), ())
            yield Part(key, self.number(chunks), ranges, place)


def settings_of(codec: Any, layout: ChunkLayout) -> Settings:
    """Return the settings that chunks are encoded with, for the codec that gave the layout."""
    settings = codec_settings(_configuration(codec) or {})
    settings.require_bound(element_of(layout.dtype), CODEC_BOUNDS)
    return settings if _is_format_2(codec) else settings.with_fill_value(layout.fill[()])


def _cuts(positions: range, length: int) -> Iterator[_Cut]:
    """Split rising positions among chunks of that length. Those that a step skips are left out."""
    done = 0
    while done < len(positions):
        chunk, first = divmod(positions[done], length)
        inside = range(first, length, positions.step)[: len(positions) - done]
        if len(inside) == 1:
            inside = range(first, first + 1)
        yield _Cut(chunk, inside, slice(done, done + len(inside)))
        done += len(inside)


def _is_format_2(codec: Any) -> bool:
    return hasattr(codec, "compressor")


def _sharding(codec: Any) -> Mapping[str, Any] | None:
    described = codec.to_dict()
    return described["configuration"] if described["name"] == "sharding_indexed" else None


def _configuration(codec: Any) -> Mapping[str, Any] | None:
    """Return the gpuzarr codec's settings if it alone makes the chunks, or else None.

    The chunks may lie in shards, if those have the usual kind of index.
    """
    if _is_format_2(codec):
        if codec.filters or getattr(codec.compressor, "codec_id", None) != CODEC_NAME:
            return None
        return {key: value for key, value in codec.compressor.get_config().items() if key != "id"}
    sharding = _sharding(codec)
    if sharding and not _has_usual_index(sharding):
        return None
    steps = sharding["codecs"] if sharding else [codec.to_dict()]
    return steps[0]["configuration"] if [step["name"] for step in steps] == [CODEC_NAME] else None


def _has_usual_index(sharding: Mapping[str, Any]) -> bool:
    steps = sharding["index_codecs"]
    return [(s["name"], s.get("configuration", {}).get("endian")) for s in steps] == _USUAL_INDEX
