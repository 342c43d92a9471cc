"""Warns of a store whose name promises a file of some other kind."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import PurePosixPath

_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z")
_DATA_FILES = (
    *(".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".cdf", ".npy", ".npz", ".raw", ".bin"),
    *(".gpz", ".fits", ".grib", ".grib2", ".grb", ".tif", ".tiff", ".mat", ".csv", ".parquet"),
)


def name_warnings(target: str) -> Iterator[str]:
    """Yield a warning if the target, which will be a folder, ends like a file's name."""
    suffix = PurePosixPath(target).suffix.lower()
    if suffix in (*_ARCHIVES, *_DATA_FILES):
        pack = ", and pack the folder afterwards" * (suffix in _ARCHIVES)
        yield (
            f"the target {target} is a folder with a Zarr store in it, and no {suffix} file, "
            f"which may mislead readers: name it *.zarr{pack}"
        )
