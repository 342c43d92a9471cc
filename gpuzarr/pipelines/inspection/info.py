"""Tabulates a store, or any other source, without reading its values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuzarr import text
from gpuzarr.errors import os_errors
from gpuzarr.format.elements import is_float
from gpuzarr.pipelines.particles.names import ORDER
from gpuzarr.sources.core.protocol import Source, SourceArray
from gpuzarr.sources.hdf5.arrays import Hdf5Array
from gpuzarr.sources.opening import open_source
from gpuzarr.sources.snapshots.amrex.stored_levels import with_stored_grids
from gpuzarr.sources.zarr.metadata import StoredArray
from gpuzarr.storage.locations import StorageOptions

_BOUNDS = ("abs_error", "pointwise_error")
_LONGEST_UNITS = 24
_UNLISTED_CODECS = ("sharding_indexed", "bytes", "vlen-utf8", "vlen-bytes")


@dataclass(frozen=True)
class ArrayInfo:
    """The description of one array.

    The fields from `zarr_format` on describe an array of a Zarr store. Most of them also describe a
    dataset that has the HDF5 filter.
    """

    path: str
    """The array's path. It is empty if the source is one array."""
    shape: tuple[int, ...]
    """The array's length along each axis."""
    dtype: str
    """The name of the type of its values."""
    dimension_names: tuple[str | None, ...] | None
    """The name of each axis, if the source has names."""
    chunks: tuple[int, ...] | None
    """The shape of a chunk, or None if the array has no chunks."""
    nbytes: int
    """The size of the array's values in memory. Of a plotfile's fine level, only grids count."""
    attributes: dict[str, Any]
    """The array's attributes."""
    lossy_step: str | None
    """Words that name the filter or codec that has rounded the values, if one has."""
    zarr_format: int | None = None
    """The version of Zarr's format: 2 or 3."""
    shards: tuple[int, ...] | None = None
    """The shape of a shard, or None if there are no shards."""
    codecs: tuple[str, ...] = ()
    """The names of the array's codecs."""
    mode: str | None = None
    """The mode of gpuzarr's codec, or None if the array does not use that codec."""
    abs_error: float | None = None
    """The absolute bound. Beside a `pointwise_error`, it is that bound's floor."""
    pointwise_error: float | None = None
    """The bound as a share of each value, if it is of that kind."""
    keep: tuple[float, ...] = ()
    """The values that come back exactly."""
    objects: int | None = None
    """How many objects the array is stored in."""
    compressed_nbytes: int | None = None
    """The size of those objects."""

    @property
    def ratio(self) -> float | None:
        """`nbytes` over `compressed_nbytes`, or None if the stored size is not known."""
        return self.nbytes / self.compressed_nbytes if self.compressed_nbytes else None

    def _row(self) -> tuple[str, ...]:
        """Return the cells of the array's row in the printed table."""
        bound = text.bound_text(self.abs_error, self.pointwise_error)
        stored, units = self.compressed_nbytes, str(self.attributes.get("units", "-"))
        return (
            self.path or "/",
            self.dtype,
            *map(text.shape_text, (self.shape, self.chunks, self.shards)),
            "+".join(self.codecs) + (f" {self.mode}" if self.mode else "") or "-",
            "lossy" if self.lossy_step and bound == "exact" else bound,
            units if len(units) <= _LONGEST_UNITS else units[: _LONGEST_UNITS - 3] + "...",
            text.size_text(self.nbytes),
            "-" if stored is None else text.size_text(stored),
            text.ratio_text(self.ratio),
        )


@dataclass(frozen=True)
class StoreInfo(text.Tabular):
    """The result of `describe_store`. `str(info)` is a table."""

    store: str
    """The path or URL of the store or other source."""
    groups: dict[str, dict[str, Any]]
    """The attributes of each group, by its path."""
    arrays: tuple[ArrayInfo, ...]
    """A description of each array."""
    compressed_nbytes: int
    """The size of the arrays' objects, or of the files if the source is not a Zarr store."""

    @property
    def nbytes(self) -> int:
        """The size of all arrays' values in memory."""
        return sum(array.nbytes for array in self.arrays)

    @property
    def ratio(self) -> float | None:
        """`nbytes` over `compressed_nbytes`, or None if nothing is stored."""
        return self.nbytes / self.compressed_nbytes if self.compressed_nbytes else None

    def to_dict(self) -> dict[str, Any]:
        """Return the description as `--json` prints it."""
        return dict(text.json_of(self))

    def __str__(self) -> str:
        heads = "array type shape chunks shards codec bound units size stored ratio"
        formats = sorted({f"Zarr format {a.zarr_format}" for a in self.arrays if a.zarr_format})
        sizes = " stored in ".join(map(text.size_text, (self.nbytes, self.compressed_nbytes)))
        counted = ", not counting metadata" * bool(formats)
        rows = [
            ("store" if formats else "source", ", ".join([self.store, *formats])),
            ("size", f"{sizes}, a ratio of {text.ratio_text(self.ratio)}{counted}"),
        ]
        orders = {path: own[ORDER] for path, own in self.groups.items() if ORDER in own}
        rows += text.listed("order", [f"/{path} by {order}" for path, order in orders.items()])
        spare = ("shards", "codec", "chunks", "units", "stored", "type", "size", "shape")
        table = text.table(heads.split(), (array._row() for array in self.arrays), spare)
        return f"{table}\n\n{text.facts(rows)}"


def describe_store(
    source: Any,
    *,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    blocks: Sequence[str] | str | None = None,
    storage_options: StorageOptions = None,
) -> StoreInfo:
    """Describe each array's shape, layout, bound and size, as `gpuzarr info` does.

    It reads metadata and the sizes of objects. The only values that it reads are the boxes of a
    plotfile's grids.

    Args:
        source: A store, or anything else that `compress_store` takes.
        shape: As for `compress_store`.
        dtype: As for `compress_store`.
        blocks: As for `compress_store`.
        storage_options: As for `compress_store`.
    """
    opened = open_source(
        source, shape=shape, dtype=dtype, blocks=blocks, storage_options=storage_options
    )
    return _store_info(opened)


def _store_info(source: Source) -> StoreInfo:
    with os_errors(f"cannot list {source.name}"):
        arrays = tuple(map(_array_info, with_stored_grids(source)))
        files = sum(file.size for file in source.files)
    stored = files or sum(array.compressed_nbytes or 0 for array in arrays)
    return StoreInfo(source.name, source.groups, arrays, stored)


def _coding(array: SourceArray) -> dict[str, Any]:
    settings = array.codec_settings
    return {
        "mode": settings.get("mode"),
        **{key: settings.get(key) for key in _BOUNDS if is_float(array.dtype)},
        "keep": tuple(settings.get("keep", ())),
    }


def _array_info(array: SourceArray) -> ArrayInfo:
    of_a_store: dict[str, Any] = {}
    if isinstance(array, Hdf5Array) and array.has_filter:
        of_a_store = _coding(array) | {
            "codecs": tuple(dict.fromkeys(name for h in array.holders for name in h.filters)),
            "objects": sum(holder.stored_chunks for holder in array.holders),
            "compressed_nbytes": sum(holder.stored_nbytes for holder in array.holders),
        }
    elif isinstance(array, StoredArray):
        of_a_store = _coding(array) | {
            "zarr_format": array.zarr_format,
            "shards": array.shards,
            "codecs": tuple(step.name for step in array.steps if step.name not in _UNLISTED_CODECS),
        }
        if array.inventory:
            count = nbytes = 0
            for number, entry in array.inventory.listing(""):
                count += number is not None
                nbytes += (number is not None and entry.size) or 0
            of_a_store |= {"objects": count, "compressed_nbytes": nbytes}
    return ArrayInfo(
        path=array.path,
        shape=array.shape,
        dtype=text.type_text(array.dtype),
        dimension_names=array.dimension_names,
        chunks=array.chunks,
        nbytes=array.data_nbytes,
        attributes=array.attributes,
        lossy_step=array.lossy_step,
        **of_a_store,
    )
