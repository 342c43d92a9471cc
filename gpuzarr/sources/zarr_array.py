"""Zarr arrays, of format 2 or 3."""

from __future__ import annotations

import base64
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore, WrapperStore, ZipStore

from gpuzarr.backends.arrays import Array
from gpuzarr.errors import JobError, UsageError
from gpuzarr.format.elements import element_of
from gpuzarr.sources.protocol import Region, Source

METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")


@dataclass(frozen=True)
class ZarrReader:
    array: Any

    def read(self, region: Region) -> Array:
        values = self.array[region]
        return np.asarray(values) if np.isscalar(values) else values


def open_zarr_folder(path: Path) -> Source:
    try:
        node = zarr.open(store=LocalStore(path.resolve(), read_only=True), mode="r")
    except Exception as error:
        raise JobError(f"{path} does not open as a Zarr store: {error}") from error
    return from_zarr(node, str(path))


def from_zarr(node: Any, name: str) -> Source:
    if isinstance(node, zarr.Group):
        arrays = [
            path for path, member in node.members(max_depth=None) if isinstance(member, zarr.Array)
        ]
        example = f", such as {name}/{min(arrays)}" if arrays else ""
        raise UsageError(f"{name} is a Zarr group: name one array in it{example}")

    dtype = np.dtype(node.dtype)
    is_float = element_of(dtype).is_float
    node, path = _safe_to_share(node, name)
    attributes = dict(node.attrs)
    names = getattr(node.metadata, "dimension_names", None)
    if node.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes:
        # xarray's format 2 conventions, in their format 3 form.
        names = attributes.pop("_ARRAY_DIMENSIONS")
        if not isinstance(names, list) or len(names) != node.ndim:
            raise JobError(f"{name} has {node.ndim} axes, but its _ARRAY_DIMENSIONS is {names!r}")
        names = tuple(names)
        if node.fill_value is not None:
            attributes.setdefault("_FillValue", _encoded_fill(node.fill_value, is_float))
    return Source(
        name=name,
        path=path,
        shape=node.shape,
        dtype=dtype,
        reader=ZarrReader(node),
        fill_value=0 if node.fill_value is None else node.fill_value,
        missing_values=tuple(_missing_values(attributes)) if is_float else (),
        attributes=attributes,
        dimension_names=names,
    )


def _safe_to_share(node: Any, name: str) -> tuple[Any, Path | None]:
    """The array in a form that workers can unpickle, and where it lies on this file system."""
    store = node.store
    while isinstance(store, WrapperStore):
        store = store._store
    if isinstance(store, ZipStore):
        if not store.read_only:  # unpickling opens the file again in the same mode, and empties it
            raise UsageError(f"{name} is open for writing: close it, and open it with mode='r'")
        return node, Path(store.path).resolve()
    if isinstance(store, FsspecStore) and "file" in store.fs.protocol:
        return node, Path(store.path, node.path).resolve()
    if not isinstance(store, LocalStore):
        return node, None
    path = (store.root / node.path).resolve()
    if store is node.store:  # by its absolute path, as a worker may have another working folder
        version = node.metadata.zarr_format
        node = zarr.open_array(LocalStore(path, read_only=True), mode="r", zarr_format=version)
    return node, path


def _encoded_fill(value: Any, is_float: bool) -> Any:
    return base64.b64encode(struct.pack("<d", value)).decode() if is_float else value.item()


def _missing_values(attributes: Mapping[str, Any]) -> Iterator[float]:
    for key in ("_FillValue", "missing_value"):
        entry = attributes.get(key, [])
        for value in entry if isinstance(entry, list) else [entry]:
            try:
                yield float(value)
            except (TypeError, ValueError):
                yield from _decoded_fill(value)


def _decoded_fill(value: Any) -> tuple[float, ...]:
    """xarray writes a float as its eight bytes in base64. Anything else is no number."""
    try:
        return struct.unpack("<d", base64.b64decode(value, validate=True))
    except (TypeError, ValueError, struct.error):
        return ()
