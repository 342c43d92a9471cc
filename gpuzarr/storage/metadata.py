"""Reads a small object that describes a store, once its size is known to be sane."""

from __future__ import annotations

from gpuzarr.errors import JobError
from gpuzarr.format.capacity import MAX_METADATA_BYTES, over_limit
from gpuzarr.storage.protocol import Listing, join


def check_metadata_size(what: str, nbytes: int) -> None:
    """Raise JobError if metadata of that size is over gpuzarr's limit."""
    if nbytes > MAX_METADATA_BYTES:
        raise JobError(f"{what} has {over_limit(nbytes, MAX_METADATA_BYTES)} for metadata")


def has_metadata(folder: Listing, key: str) -> bool:
    """Return whether the object exists. One that is too large for metadata raises JobError."""
    if entry := folder.stat(key):
        check_metadata_size(join(folder.location, key), entry.size or 0)
    return entry is not None


def read_metadata(folder: Listing, key: str) -> bytes | None:
    """Return the object's content after checking its size, or None if it is absent."""
    return folder.read(key) if has_metadata(folder, key) else None
