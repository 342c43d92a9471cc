"""Turns what a user gives as a target into a folder: a path, a URL, or one of Zarr's stores.

Zarr is slow to import, so that is done only if the user has done it already.
"""

from __future__ import annotations

import os
import sys
from typing import Any

from gpuzarr.errors import UsageError
from gpuzarr.storage.locations import StorageOptions, folder_at
from gpuzarr.storage.protocol import Folder, Listing


def target_at(target: Any, options: StorageOptions = None) -> tuple[Folder, str]:
    """Return the folder of a path, a URL, a store or an Icechunk session, and what to call it."""
    if isinstance(target, str | os.PathLike):
        return folder_at(target, "target", options), os.fspath(target)
    if "zarr" in sys.modules:
        from gpuzarr.storage.zarr_stores.places import target_folder

        if folder := target_folder(target):
            return folder, folder.location
    raise UsageError(
        "the target must be a path, a URL, a Zarr store, a StorePath or an Icechunk session, "
        f"not {type(target).__name__}"
    )


def is_in_store(folder: Listing) -> bool:
    """Return whether a folder lies in one of Zarr's stores."""
    module = sys.modules.get("gpuzarr.storage.zarr_stores.folder")
    return module is not None and isinstance(folder, module.StoreFolder)


def check_holds_files(target: Listing, file_format: str) -> None:
    """Refuse to write a file of some other format than Zarr into one of Zarr's stores."""
    if file_format != "zarr" and is_in_store(target):
        raise UsageError(f"a Zarr store cannot become one {file_format} file: give a path or URL")
