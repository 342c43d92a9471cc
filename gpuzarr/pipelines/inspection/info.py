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
from gpuzarr.sources.zarr.metadata import StoredArray
from gpuzarr.storage.locations import StorageOptions

_BOUNDS = ("abs_error", "pointwise_error")
_LONGEST_UNITS = 24
_UNLISTED_CODECS = ("sharding_indexed", "bytes", "vlen-utf8", "vlen-bytes")


@dataclass(frozen=True)
class ArrayInfo:
    """The description of one array.

    The fields from `zarr_format` on are for Zarr stores, and most for the HDF5 filter too.
    """

    path: str
    shape: tuple[int, ...]
    dtype: str
    dimension_names: tuple[str | None, ...] | None
    chunks: tuple[int, ...] | None
    nbytes: int
    attributes: dict[str, Any]
    lossy_step: str | None
    zarr_format: int | None = None
    shards: tuple[int, ...] | None = None
    codecs: tuple[str, ...] = ()
    mode: str | None = None
    abs_error: float | None = None
    pointwise_error: float | None = None
    keep: tuple[float, ...] = ()
    objects: int | None = None
    compressed_nbytes: int | None = None

    @property
    def ratio(self) -> float | None:
        return self.nbytes / self.compressed_nbytes if self.compressed_nbytes else None

    def row(self) -> tuple[str, ...]:
        """Return the cells of the array's row in the table."""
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
    """The description of a store or another source. `str(info)` is a table for people."""

    store: str
    groups: dict[str, dict[str, Any]]
    """The attributes of each."""
    arrays: tuple[ArrayInfo, ...]
    compressed_nbytes: int
    """Of the arrays' objects, or of the files if it is no Zarr store."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    @property
    def ratio(self) -> float | None:
        return self.nbytes / self.compressed_nbytes if self.compressed_nbytes else None

    def to_dict(self) -> dict[str, Any]:
        """Return the description as `--json` prints it."""
        return dict(text.json_of(self))

    def __str__(self) -> str:
        heads = "array type shape chunks shards codec bound units size stored ratio"
        formats = sorted({f"Zarr format {a.zarr_format}" for a in self.arrays if a.zarr_format})
        sizes = f"{text.size_text(self.nbytes)} in {text.size_text(self.compressed_nbytes)}"
        rows = [
            ("store" if formats else "source", ", ".join([self.store, *formats])),
            ("size", f"{sizes}, a ratio of {text.ratio_text(self.ratio)}"),
        ]
        orders = {path: own[ORDER] for path, own in self.groups.items() if ORDER in own}
        rows += text.listed("order", [f"/{path} by {order}" for path, order in orders.items()])
        spare = ("shards", "codec", "chunks", "units", "stored", "type", "size", "shape")
        table = text.table(heads.split(), (array.row() for array in self.arrays), spare)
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

    It reads metadata and the sizes of objects, and no values.

    Args:
        source: A store, or anything else that `compress_store` takes. The rest are as for that.
    """
    opened = open_source(
        source, shape=shape, dtype=dtype, blocks=blocks, storage_options=storage_options
    )
    return _store_info(opened)


def _store_info(source: Source) -> StoreInfo:
    with os_errors(f"cannot list {source.name}"):
        arrays = tuple(map(_array_info, source.arrays))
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
        nbytes=array.nbytes,
        attributes=array.attributes,
        lossy_step=array.lossy_step,
        **of_a_store,
    )
