"""Adds a zipped Zarr store to a source, or a group or an array in one."""

from __future__ import annotations

from gpuzarr.errors import JobError, UsageError
from gpuzarr.sources.core.protocol import Origin, Source
from gpuzarr.sources.zarr.tree import add_zarr
from gpuzarr.storage.locations import File
from gpuzarr.storage.record import JOURNAL, is_node
from gpuzarr.storage.zarr_stores.zips import ZipListing


def add_zip(source: Source, file: File, path: str = "") -> None:
    """Add what lies under a path in a zip file.

    `zip -r` puts the store's own folder at the top. If nothing else is there, that is the root,
    and the path may leave it out.
    """
    root = ZipListing(file, file.stamp)
    names = [name for name, is_folder in root.children() if is_folder or name[:1] != "."]
    if names and all(name.endswith(".npy") for name in names):
        raise JobError(f"{source.name} is a .npz file: pass dict(numpy.load(...)), or unpack it")
    if len(names) == 1 and not is_node(root) and path.partition("/")[0] != names[0]:
        inner = root.child(names[0])
        if is_node(inner) or inner.stat(JOURNAL):
            root, source.zipped_folder = inner, "" if path else names[0]
    if path and not any(root.child(path).walk()):
        raise UsageError(f"the source {source.name} does not exist: {file.name} has no {path}")
    add_zarr(source, root.child(path), Origin.STAMPED)
    source.folders.clear()  # they are places in the zip file
