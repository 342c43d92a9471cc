"""Finds where a Zarr store lies, and picks the class of `Folder` that serves it."""

from __future__ import annotations

from typing import Any

from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, ObjectStore, StorePath, ZipStore

from gpuzarr.errors import UsageError, os_errors
from gpuzarr.storage.locations import folder_at, fsspec_location
from gpuzarr.storage.protocol import Folder, join
from gpuzarr.storage.zarr_private import empties_on_opening, unwrapped
from gpuzarr.storage.zarr_stores.folder import StoreFolder, is_cached, request
from gpuzarr.storage.zarr_stores.icechunk import (
    IcechunkFolder,
    is_icechunk,
    session_location,
    store_of_session,
)

_OBSTORE_SCHEMES = {"S3Store": "s3", "GCSStore": "gs", "AzureStore": "az"}
_EMPTY_ZIP_BYTES = 22


def store_and_path(value: Any) -> tuple[Any, str] | None:
    """Return the store and the path that a store, a `StorePath` or a session means, or None."""
    value = store_of_session(value)
    if isinstance(value, StorePath):
        return value.store, value.path
    return (value, "") if isinstance(value, Store) else None


def known_place(store: Any, path: str) -> str | None:
    """Return the path or URL of what lies under a path in a store, or None if it does not tell."""
    store = unwrapped(store)
    if isinstance(store, ZipStore):
        return folder_at(store.path, "source").location
    if isinstance(store, LocalStore):
        return folder_at(store.root / path, "source").location
    if isinstance(store, FsspecStore):
        return fsspec_location(store.fs.protocol, join(store.path, path))
    if isinstance(store, ObjectStore):
        inner, kind = store.store, type(store.store).__name__
        if kind == "LocalStore":
            return folder_at(f"{inner.prefix or ''}/{path}", "source").location
        if scheme := _OBSTORE_SCHEMES.get(kind):
            bucket = inner.config.get("bucket") or inner.config.get("container_name") or ""
            return f"{scheme}://{join(bucket, inner.prefix or '', path)}"
    return None


def direct_folder(store: Any, path: str) -> Folder | None:
    """Return a folder that reaches a store's objects without the store, if there is one.

    That is so for Zarr's own stores on a file system and on S3. A subclass may act otherwise.
    """
    place = known_place(store, path)
    if place and type(store) is LocalStore:
        return folder_at(place, "source")
    if place and type(store) is FsspecStore and place.startswith(("/", "s3://")):
        options = {k: v for k, v in store.fs.storage_options.items() if k != "asynchronous"}
        return folder_at(place, "source", options)
    return None


def location_in(store: Any, path: str) -> str:
    """Return a location by which to tell whether two places in stores overlap."""
    return known_place(store, path) or join(_root(store), path)


def _root(store: Any) -> str:
    inner = unwrapped(store)
    if place := known_place(inner, ""):
        return place
    if is_icechunk(inner):
        return session_location(inner)
    name = inner.fs.unstrip_protocol(inner.path) if isinstance(inner, FsspecStore) else str(inner)
    return name if "://" in name else f"{type(inner).__name__}://{id(inner)}"


def store_folder(store: Any, path: str) -> StoreFolder:
    """Return a folder that makes all its requests to the store."""
    request(StorePath.open(store, ""))  # which opens the store, if it is not open yet
    kind = IcechunkFolder if is_icechunk(unwrapped(store)) else StoreFolder
    return kind(path, store, _root(store))


def target_folder(value: Any) -> Folder | None:
    """Return the folder of a store that a job is to write, or None if the value is no store."""
    if (found := store_and_path(value)) is None:
        return None
    store, path = found
    name = f"<{type(value).__name__}>"
    if store.read_only or not store.supports_writes or _is_read_only_session(store):
        raise UsageError(f"the target {name} is read-only: open it for writing")
    if not store.supports_listing:
        raise UsageError(
            f"the target {name} cannot be listed, so there is no telling what it holds: "
            "write to a folder, and copy that"
        )
    if is_cached(store):
        raise UsageError(
            f"the target {name} goes through a cache of fsspec's, which would show the job old "
            "copies of its lock and its objects: open it without the cache"
        )
    with os_errors(f"cannot open the target {name}"):
        _refuse_emptying(unwrapped(store))
        return direct_folder(store, path) or store_folder(store, path)


def _refuse_emptying(store: Any) -> None:
    """Refuse a zip store whose first use would empty a file, which may even be the source."""
    if isinstance(store, ZipStore) and empties_on_opening(store):
        size = store.path.stat().st_size if store.path.is_file() else 0
        if size > _EMPTY_ZIP_BYTES:
            raise UsageError(
                f"the target {store.path} exists, and a ZipStore with mode='w' would empty it: "
                "choose another name, or delete it first"
            )


def _is_read_only_session(store: Any) -> bool:
    return is_icechunk(inner := unwrapped(store)) and bool(inner.session.read_only)
