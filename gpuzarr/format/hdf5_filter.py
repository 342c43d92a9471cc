"""How an HDF5 dataset names the gpuzarr filter and its settings. See docs/hdf5-filter.md.

Each chunk of such a dataset is one stream of the whole chunk shape, also at the dataset's edges.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

from gpuzarr.errors import CorruptStreamError, GPUZarrError, UsageError
from gpuzarr.format.modes import MODE_BY_CODE, MODE_BY_NAME
from gpuzarr.format.settings import Settings, check_settings

FILTER_ID = 51024
"""HDF5's number for the filter. It lies in 32768 to 65535, the range for private use."""
FILTER_NAME = (
    "gpuzarr: install gpuzarr, then export HDF5_PLUGIN_PATH=$(gpuzarr doctor --plugin-path)"
)
"""HDF5 stores this in the file, and shows it to a user who lacks the filter."""

_START = struct.Struct("<I2dI")
_HAS_LIMITS = 256


def filter_options(settings: Settings) -> tuple[int, ...]:
    """Return the `cd_values` that ask the filter for these settings.

    When a dataset is created, the filter adds its fill value to the kept values, and then appends
    its type and chunk shape.
    """
    if settings.range_error is not None:
        raise UsageError(
            "the HDF5 filter takes no range_error, as each chunk would get a bound of its own: "
            "give abs_error, or use gpuzarr.compress_store, which measures the whole array's range"
        )
    reals = (*(settings.limits or ()), *settings.keep)
    packed = _START.pack(
        MODE_BY_NAME[settings.mode].code,
        settings.abs_error or 0.0,
        settings.pointwise_error or 0.0,
        len(settings.keep) + _HAS_LIMITS * (settings.limits is not None),
    ) + struct.pack(f"<{len(reals)}d", *reals)
    return struct.unpack(f"<{len(packed) // 4}I", packed)


def filter_settings(options: Sequence[int]) -> Settings:
    """Return the settings that a dataset's `cd_values` hold. With no bound, they are lossless."""
    packed = struct.pack(f"<{len(options)}I", *options).ljust(_START.size, b"\0")
    mode, abs_error, pointwise_error, counts = _START.unpack_from(packed)
    has_limits, kept = divmod(counts, _HAS_LIMITS)
    if mode not in MODE_BY_CODE or has_limits > 1:
        raise GPUZarrError("the HDF5 filter has settings that this version lacks: upgrade gpuzarr")
    try:
        reals = struct.unpack_from(f"<{2 * has_limits + kept}d", packed, _START.size)
        return check_settings(
            abs_error=abs_error or None,
            pointwise_error=pointwise_error or None,
            lossless=not (abs_error or pointwise_error),
            mode=MODE_BY_CODE[mode].name,
            keep=reals[2 * has_limits :],
            limits=reals[:2] if has_limits else None,
        )
    except (struct.error, UsageError) as error:
        raise CorruptStreamError(f"the HDF5 filter's settings are malformed: {error}") from None
