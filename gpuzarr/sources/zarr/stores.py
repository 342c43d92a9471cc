"""Adds open Zarr arrays, groups and stores to a source, and zipped stores too."""

from __future__ import annotations

import zipfile
from typing import Any

from zarr.storage import FsspecStore, LocalStore, MemoryStore, ZipStore

from gpuzarr.errors import JobError, UsageError
from gpuzarr.sources.core.protocol import Origin, Source
from gpuzarr.sources.zarr.tree import add_zarr
from gpuzarr.storage.locations import File, file_at, folder_at, fsspec_location
from gpuzarr.storage.protocol import join
from gpuzarr.storage.record import NODE_FILES, is_node
from gpuzarr.storage.stores import StoreListing
from gpuzarr.storage.zarr_private import run_sync, unwrapped


def place_of(node: Any) -> str | None:
    """Return the location of a Zarr array or group, or None if its store does not tell."""
    return _place(unwrapped(node.store), node.path)


def _place(store: Any, path: str) -> str | None:
    if isinstance(store, ZipStore):
        return folder_at(store.path, "source").location
    if isinstance(store, LocalStore):
        return folder_at(store.root / path, "source").location
    if isinstance(store, FsspecStore):
        return fsspec_location(store.fs.protocol, join(store.path, path))
    return None


def add_store(source: Source, store: Any, path: str) -> None:
    """Add what lies under a path in an open Zarr store, reading its files directly if possible."""
    inner = unwrapped(store)
    place = _place(inner, path)
    if isinstance(inner, ZipStore) and not inner.read_only:
        # A worker would open the file again in the same mode, and so empty it.
        raise UsageError(f"{source.name} is open for writing: close it, and open it with mode='r'")
    if place and type(store) is ZipStore and (file := file_at(folder_at(place, "source"))):
        source.files.append(file)
        add_zip(source, file, path)
    elif place and type(store) in (LocalStore, FsspecStore):
        options = dict(store.fs.storage_options) if type(store) is FsspecStore else {}
        options.pop("asynchronous", None)
        add_zarr(source, folder_at(place, "source", options), Origin.STAMPED)
    else:
        if not _can_be_listed(listing := StoreListing(store, path)):
            raise UsageError(
                f"{source.name} cannot be listed: give it as dask.array.from_zarr(...)"
            )
        source.folders += [place] if place else []
        origin = Origin.HELD if isinstance(inner, MemoryStore) else Origin.UNSTAMPED
        add_zarr(source, listing, origin)


def _can_be_listed(root: StoreListing) -> bool:
    """Return whether a store's listing can be trusted to be complete.

    Chunks that are not listed count as fill, and fsspec takes a failed listing for an empty one.

    Over HTTP it lists the links of a page, which need not be all that is there.
    """
    inner = unwrapped(root.store)
    is_http = isinstance(inner, FsspecStore) and "http" in inner.fs.protocol
    if is_http or not root.store.supports_listing:
        return False
    return not is_node(root) or any(name in NODE_FILES for name in root.names())


def add_zip(source: Source, file: File, path: str = "") -> None:
    """Add what lies under a path in a zipped Zarr store, which must be on a file system."""
    if file.local_path is None:
        raise JobError(f"{source.name} is a zip file, which is read from a file system alone")
    try:
        store = run_sync(ZipStore.open(file.local_path, mode="r"))
    except zipfile.BadZipFile as error:
        raise JobError(f"{source.name} is a truncated or damaged zip file: {error}") from error
    add_zarr(source, StoreListing(store, path), Origin.STAMPED)
    source.folders.clear()  # they are places in the zip file
