"""Stamps a Zarr store that is one of many sources, so that a change to any of its objects shows."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from gpuzarr.errors import JobError, os_errors
from gpuzarr.sources.core.protocol import Origin, Source
from gpuzarr.sources.zarr.arrays import ZarrInventory
from gpuzarr.storage.locations import File


@dataclass(frozen=True, eq=False)
class _ArrayFolder(File):
    """An array's metadata object, whose size and stamp are those of all the array's objects."""

    @property
    def size(self) -> int:
        return sum(entry.size or 0 for entry in self.folder.walk())

    @property
    def stamp(self) -> str:
        texts = (f"{entry.key} {entry.stamp}".encode() for entry in self.folder.walk())
        return str(sum(int.from_bytes(hashlib.blake2b(t, digest_size=8).digest()) for t in texts))


def stamped_files(source: Source) -> list[File]:
    """Return what has the stamps of a source. A store that has lost objects raises JobError."""
    files = list(source.files)
    for array in source.arrays:
        if not isinstance(inventory := array.inventory, ZarrInventory):
            continue
        label, found, strays = source.label(array.path), 0, []
        with os_errors(f"cannot list {label}"):
            for number, entry in inventory.listing(""):
                if number is None:
                    strays = [entry.key]
                elif entry.size == 0:  # Zarr may take it for one that was never written
                    raise JobError(f"cannot read {label}: its object {entry.key} is empty")
                else:
                    found += number in inventory.required
        if missing := inventory.required.count - found:
            raise JobError(
                f"{label} has lost {missing} of its objects, which would read as fill: "
                "`gpuzarr verify` names them"
            )
        for key in strays:
            source.leave_out(f"objects of {label} such as {key}", "they are none of its chunks")
        if array.sentinel and array.origin is Origin.STAMPED and not source.files:
            files.append(_ArrayFolder(*array.sentinel))  # type: ignore[arg-type]
    return files
