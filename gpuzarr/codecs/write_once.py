"""Refuses writes through Zarr into an array of the archive mode.

Zarr codes a whole chunk again on every partial write, and cannot tell a codec which values are new.
In the archive mode that would move the untouched ones, a little further each time.
"""

from __future__ import annotations

from gpuzarr.errors import UsageError
from gpuzarr.format.elements import DType, is_float
from gpuzarr.format.modes import GRID_MODES
from gpuzarr.format.settings import Settings


def is_write_once(settings: Settings) -> bool:
    """Whether floats may decode off the fixed grid, so that coding them again adds error."""
    return settings.is_lossy and settings.mode not in GRID_MODES


def check_writable(settings: Settings, dtype: DType) -> None:
    """Raise UsageError if coding values of that type again could move them."""
    if is_write_once(settings) and is_float(dtype):
        raise UsageError(
            "Zarr cannot write into an array of the archive mode, as coding a chunk again would "
            "add error to its other values: write the whole array with gpuzarr.compress_store, "
            "or use the dense mode for an array that changes"
        )
