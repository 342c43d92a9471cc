"""Adds open Zarr arrays, groups and stores to a source, and Icechunk sessions too."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import cloudpickle
import zarr
from zarr.storage import FsspecStore, MemoryStore, ZipStore

from gpuzarr.errors import UsageError
from gpuzarr.sources.core.protocol import Origin, Source
from gpuzarr.sources.zarr.tree import add_zarr
from gpuzarr.sources.zarr.zips import add_zip
from gpuzarr.storage.locations import file_at, folder_at
from gpuzarr.storage.record import NODE_FILES, is_node
from gpuzarr.storage.zarr_private import unwrapped
from gpuzarr.storage.zarr_stores.folder import StoreFolder
from gpuzarr.storage.zarr_stores.places import (
    direct_folder,
    known_place,
    location_in,
    store_and_path,
    store_folder,
)


def place_of(node: Any) -> str:
    """Return the location of a Zarr array or group, which no target may overlap."""
    return location_in(node.store, node.path)


def add_if_zarr(source: Source, value: Any) -> bool:
    """Add an array, a group, a store or a session, and return whether the value is one of those."""
    found = store_and_path(
        value.store_path if isinstance(value, zarr.Array | zarr.Group) else value
    )
    if found:
        add_store(source, *found)
    return found is not None


def add_store(source: Source, store: Any, path: str) -> None:
    """Add what lies under a path in an open Zarr store, reading its files directly if possible."""
    inner, place = unwrapped(store), known_place(store, path)
    source.name = str(zarr.storage.StorePath(store, path))
    if isinstance(inner, ZipStore) and not inner.read_only:
        # A worker would open the file again in the same mode, and so empty it.
        raise UsageError(f"{source.name} is open for writing: close it, and open it with mode='r'")
    if place and type(store) is ZipStore and (file := file_at(folder_at(place, "source"))):
        source.files.append(file)
        add_zip(source, file, path)
    elif folder := direct_folder(store, path):
        add_zarr(source, folder, Origin.STAMPED)
    else:
        listing = store_folder(store, path)
        source.name = source.name if "://" in source.name else listing.location
        source.folders.append(location_in(store, path))
        origin = Origin.UNSTAMPED if _can_be_sent(store) else Origin.HELD
        add_zarr(source, replace(listing, is_listed=_can_be_listed(listing)), origin)


def _can_be_sent(store: Any) -> bool:
    """Return whether a worker can have the store. Icechunk sends no session that can be written."""
    if isinstance(unwrapped(store), MemoryStore):
        return False
    try:
        cloudpickle.dumps(store)
    except Exception:  # a store's own `__getstate__` may raise any kind
        return False
    return True


def _can_be_listed(root: StoreFolder) -> bool:
    """Return whether a store's listing can be trusted to be complete.

    Chunks that are not listed count as fill, and fsspec takes a failed listing for an empty one.

    Over HTTP it lists the links of a page, which need not be all that is there.
    """
    inner = unwrapped(root.store)
    is_fsspec_http = isinstance(inner, FsspecStore) and "http" in inner.fs.protocol
    is_obstore_http = type(getattr(inner, "store", None)).__name__ == "HTTPStore"
    if is_fsspec_http or is_obstore_http or not root.store.supports_listing:
        return False
    return not is_node(root) or any(name in NODE_FILES for name in root.names())
