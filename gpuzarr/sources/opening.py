"""Knows a source by its content, whatever its name."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import zarr

from gpuzarr.errors import JobError, UnsupportedTypeError, UsageError
from gpuzarr.sources import npy, zarr_array
from gpuzarr.sources.protocol import Source

_KNOWN = "a .npy file or a Zarr array"


def local_path(location: str | os.PathLike[str], role: str) -> Path:
    text = os.fspath(location) if isinstance(location, str | os.PathLike) else ""
    if not text or "://" in text:
        raise UsageError(f"the {role} must be a path on a file system, not {location!r}")
    return Path(text).expanduser()


def open_source(source: Any) -> Source:
    if isinstance(source, zarr.Array | zarr.Group):
        return zarr_array.from_zarr(source, str(source.store_path))
    if not isinstance(source, str | os.PathLike):
        raise UnsupportedTypeError(
            f"the source must be {_KNOWN}, not a {type(source).__name__}: "
            "write an array in memory through zarr.create_array and gpuzarr.GPUZarrCodec"
        )
    path = local_path(source, "source")
    if not path.exists():
        raise UsageError(f"the source {path} does not exist")
    if path.is_dir():
        if not any((path / name).exists() for name in zarr_array.METADATA_FILES):
            raise JobError(
                f"{path} has no Zarr metadata, so is unfinished or no store: give {_KNOWN}"
            )
        return zarr_array.open_zarr_folder(path)
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(npy.MAGIC)) == npy.MAGIC:
                return npy.open_npy(path)
    raise JobError(f"{path} is in no format that gpuzarr reads: give {_KNOWN}")
