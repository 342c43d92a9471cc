"""Picks the kind of `Target` that suits a folder. Zarr is imported only for one of its stores."""

from __future__ import annotations

from gpuzarr.pipelines.writing.target import Target
from gpuzarr.storage.protocol import Folder
from gpuzarr.storage.targets import is_in_store


def target_in(folder: Folder) -> Target:
    """Return the target for a job that writes a store into the folder."""
    if not is_in_store(folder):
        return Target(folder)
    from gpuzarr.pipelines.writing.zarr_stores.targets import OneRunTarget, StoreTarget
    from gpuzarr.storage.zarr_stores.folder import StoreFolder
    from gpuzarr.storage.zarr_stores.icechunk import IcechunkFolder

    if isinstance(folder, IcechunkFolder):
        from gpuzarr.pipelines.writing.zarr_stores.sessions import SessionTarget

        return SessionTarget(folder)
    assert isinstance(folder, StoreFolder)
    return StoreTarget(folder) if folder.store.supports_deletes else OneRunTarget(folder)
