"""Describes a Zarr array from its metadata."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import zarr

from gpuzarr.codecs import bfloat16
from gpuzarr.codecs.batched.chunked_array import ChunkedArray
from gpuzarr.errors import JobError
from gpuzarr.format.elements import is_element
from gpuzarr.format.tiling import Shape
from gpuzarr.indexing.range_set import RangeSet
from gpuzarr.indexing.regular_grid import RegularGrid
from gpuzarr.sources.core.attributes import (
    DIMENSIONS,
    FILL,
    as_text,
    rounding_mark,
    with_encoded_fill,
)
from gpuzarr.sources.core.protocol import Origin, Reader, SourceArray
from gpuzarr.sources.zarr.arrays import (
    IndexFirstReader,
    Keys,
    RawChunkReader,
    StreamReader,
    ZarrInventory,
    ZarrReader,
)
from gpuzarr.sources.zarr.changes import changes_since
from gpuzarr.sources.zarr.chunks import ZarrChunkReader, decoder_for
from gpuzarr.sources.zarr.unlisted import ProbedInventory
from gpuzarr.storage.locations import as_local_folder
from gpuzarr.storage.protocol import Folder, Listing
from gpuzarr.storage.record import Record, read_record, renumbered

_CHECKSUMMED = ("gpuzarr", "crc32c", "crc32", "adler32", "fletcher32", "gzip", "zlib", "bz2")
_LOSSY = ("bitround", "fixedscaleoffset", "jpeg", "lerc", "quantize", "sperr", "sz", "zfp")


@dataclass(frozen=True)
class Step:
    """A codec, filter or compressor."""

    name: str
    settings: Mapping[str, Any]

    @property
    def has_checksum(self) -> bool:
        """Whether decoding notices damage to a chunk."""
        return bool(self.settings.get("checksum")) or self.name.endswith(_CHECKSUMMED)

    @property
    def is_lossy(self) -> bool:
        if self.name == "gpuzarr":
            return any(key.endswith("_error") for key in self.settings)
        return self.name.removeprefix("numcodecs.").removeprefix("imagecodecs_").startswith(_LOSSY)


@dataclass(frozen=True)
class StoredArray(SourceArray):
    """An array of a Zarr store, with what `verify` and `info` need to know of how it is stored."""

    zarr_format: int = 3
    steps: tuple[Step, ...] = ()
    """In the order of encoding, those inside shards too."""
    shards: Shape | None = None
    record: Record | None = None
    is_bound_from_range: bool = False
    """Whether its record says that a `range_error` gave it its bound."""
    document: Mapping[str, Any] = field(default_factory=dict)
    """Its metadata as stored, with its attributes."""
    inventory: ZarrInventory | None = None

    @property
    def is_in_zarr(self) -> bool:
        return True

    @property
    def has_record(self) -> bool:
        return self.record is not None

    @property
    def written_shape(self) -> Shape:
        """Its shape when the pipeline wrote it. A record of 0.1.0's gives that in whole objects."""
        if self.record and self.record.metadata:
            return tuple(self.record.metadata["shape"])
        if not (self.record and self.inventory) or len(self.record.grid) != len(self.shape):
            return self.shape
        pieces = self.inventory.pieces
        axes = zip(self.record.grid, pieces.counts, pieces.piece, self.shape, strict=True)
        return tuple(length if old == new else old * step for old, new, step, length in axes)

    @cached_property
    def changes(self) -> tuple[str, ...]:
        """Each change to its metadata that alters or hides values that the pipeline wrote."""
        if self.record is None:
            return ()
        if self.record.metadata:
            return tuple(changes_since(self.record, self.document))
        grid, counts = self.record.grid, self.inventory.pieces.counts if self.inventory else None
        if counts is None or (len(grid) == len(counts) and all(map(operator.le, grid, counts))):
            return ()
        return (f"has a grid of {counts} objects, but was written with {grid}",)

    @property
    def has_grown(self) -> bool:
        """Whether it is larger than the pipeline wrote it, and otherwise the same."""
        return self.written_shape != self.shape and not self.changes

    @property
    def shard_chunks(self) -> int | None:
        """How many chunks a shard has, if it ends in an index of the usual kind."""
        if not (self.shards and self.chunks) or _index_location(self.steps) != "end":
            return None
        return RegularGrid(self.shards, self.chunks).count

    @property
    def codec_settings(self) -> Mapping[str, Any]:
        return next((step.settings for step in self.steps if step.name == "gpuzarr"), {})


def describe_array(
    folder: Listing, path: str, document: dict[str, Any], origin: Origin
) -> StoredArray:
    """Describe the Zarr array in a folder, and pick its reader. `document` is its metadata."""
    version = document["zarr_format"]
    bfloat16.register()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the store's portability, which is not ours to mend
        array = zarr.open_array(folder.zarr_store(), zarr_format=version, mode=None)
    dtype, shape = np.dtype(array.dtype), tuple(array.shape)
    steps = tuple(_steps(document))
    attributes, names = _attributes(array)
    keys, record, inventory = _keys(array, document), read_record(folder), None
    is_bound_from_range = bool(record and record.abs_error)
    if keys is not None:
        written = (
            renumbered(record.objects, record.grid, keys.pieces.counts) if record else RangeSet()
        )
        inventory = (ZarrInventory if folder.can_list else ProbedInventory)(folder, keys, written)
    lossy = (step.name for step in steps if step.is_lossy)
    reader = _reader(folder, array, document, keys, steps)
    return StoredArray(
        path,
        shape,
        dtype,
        reader,
        origin=origin if keys or origin is Origin.HELD else Origin.UNSTAMPED,
        chunks=tuple(array.chunks) if keys else None,
        splits_chunks=isinstance(reader, RawChunkReader),
        inventory=inventory,
        fill_value=array.fill_value,
        attributes=attributes,
        dimension_names=names,
        lossy_step=next(lossy, None) or rounding_mark(attributes),
        zarr_format=version,
        steps=steps,
        shards=array.shards if keys else None,
        record=record,
        is_bound_from_range=is_bound_from_range,
        document={**document, "attributes": dict(array.attrs)},
    )


def _steps(document: Mapping[str, Any]) -> Iterator[Step]:
    for entry in filter(None, [*(document.get("filters") or ()), document.get("compressor")]):
        yield Step(entry["id"], {key: value for key, value in entry.items() if key != "id"})
    for entry in document.get("codecs", ()):
        named: Any = {"name": entry} if isinstance(entry, str) else entry
        yield Step(named["name"], named.get("configuration", {}))
        if named["name"] == "sharding_indexed":
            yield from _steps(named["configuration"])


def _index_location(steps: tuple[Step, ...]) -> str | None:
    """Which end of an object has its index, if it is a shard with one of the usual kind."""
    if not steps or steps[0].name != "sharding_indexed":
        return None
    settings = steps[0].settings
    index = [
        (s.name, s.settings.get("endian")) for s in _steps({"codecs": settings["index_codecs"]})
    ]
    is_usual = index == [("bytes", "little"), ("crc32c", None)]
    is_outermost = len(steps) == 1 + len(settings["codecs"])
    return settings.get("index_location", "end") if is_usual and is_outermost else None


def _attributes(array: Any) -> tuple[dict[str, Any], tuple[str | None, ...] | None]:
    """Return an array's attributes and dimension names, as xarray has them in format 3."""
    attributes = dict(array.attrs)
    if array.metadata.zarr_format == 3 or DIMENSIONS not in attributes:
        return attributes, getattr(array.metadata, "dimension_names", None)
    names = attributes.pop(DIMENSIONS)
    if not isinstance(names, list) or len(names) != array.ndim:
        raise JobError(f"it has {array.ndim} axes, but its {DIMENSIONS} is {names!r}")
    if array.fill_value is not None and array.dtype.kind == "c":
        attributes[FILL] = [float(array.fill_value.real), float(array.fill_value.imag)]
    elif array.fill_value is not None and is_element(array.dtype):
        attributes[FILL] = array.fill_value.item()
    elif isinstance(array.fill_value, str | bytes):
        attributes[FILL] = as_text(array.fill_value)
    return with_encoded_fill(attributes, array.dtype), tuple(map(str, names))


def _keys(array: Any, document: Mapping[str, Any]) -> Keys | None:
    """Return how an array's objects are named, or None for an unusual grid or unusual names."""
    if document["zarr_format"] == 2:
        pieces = RegularGrid(array.shape, array.chunks)
        return Keys(pieces, "", document.get("dimension_separator") or ".")
    encoding = array.metadata.chunk_key_encoding
    if document["chunk_grid"]["name"] != "regular" or encoding.name not in ("default", "v2"):
        return None
    pieces = RegularGrid(array.shape, tuple(document["chunk_grid"]["configuration"]["chunk_shape"]))
    return Keys(pieces, "c" if encoding.name == "default" else "", encoding.separator)


def _reader(
    folder: Listing,
    array: Any,
    document: Mapping[str, Any],
    keys: Keys | None,
    steps: tuple[Step, ...],
) -> Reader:
    location = _index_location(steps)
    if keys and (local := as_local_folder(folder)) and np.dtype(array.dtype).kind in "iufc":
        inner = steps[1:] if location else steps
        if reader := _direct_reader(local, array, document, keys, inner, location):
            return reader
    if keys and location == "start":
        return IndexFirstReader(array, folder, keys, RegularGrid(array.shards, array.chunks).count)
    settings = next((step.settings for step in steps if step.name == "gpuzarr"), None)
    if keys and settings is not None and (chunked := ChunkedArray.of(array, folder)):
        return StreamReader(array, chunked, settings)
    return ZarrReader(array)


def _direct_reader(
    folder: Folder,
    array: Any,
    document: Mapping[str, Any],
    keys: Keys,
    steps: tuple[Step, ...],
    index_location: str | None,
) -> Reader | None:
    """Make a reader that does without Zarr, if it knows all the steps of a chunk."""
    dtype = np.dtype(array.dtype)
    if steps and steps[0].name == "bytes":
        dtype = dtype.newbyteorder(">" if steps[0].settings.get("endian") == "big" else "<")
        steps = steps[1:]
    decoders = tuple(filter(None, (decoder_for(s.name, s.settings) for s in reversed(steps))))
    values = dtype, document.get("order") == "F", array.fill_value
    if len(decoders) < len(steps):
        return None
    if not (steps or index_location):
        return RawChunkReader(folder, keys, *values)
    return ZarrChunkReader(folder, keys, tuple(array.chunks), index_location, decoders, *values)
