"""Warns of a store whose name promises a file of some other kind."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import PurePosixPath

from gpuzarr.messages import Message, Setting

_FORMATS = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), "hdf5"),
    **dict.fromkeys((".nc", ".nc4"), "netcdf"),
}
_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z")
_DATA_FILES = (
    *(*_FORMATS, ".cdf", ".npy", ".npz", ".raw", ".bin"),
    *(".gpz", ".fits", ".grib", ".grib2", ".grb", ".tif", ".tiff", ".mat", ".csv", ".parquet"),
)


def name_warnings(target: str) -> Iterator[str]:
    """Yield a warning if the target, which will be a folder, ends like a file's name."""
    suffix = PurePosixPath(target).suffix.lower()
    if suffix in (*_ARCHIVES, *_DATA_FILES):
        advice = ", and pack the folder afterwards" * (suffix in _ARCHIVES)
        if suffix in _FORMATS:
            advice = Message(", or for a file, give {}", Setting("file_format", _FORMATS[suffix]))
        yield Message(
            "the target {} is a folder with a Zarr store in it, and no {} file, "
            "which may mislead readers: name it *.zarr{}",
            target,
            suffix,
            advice,
        )
