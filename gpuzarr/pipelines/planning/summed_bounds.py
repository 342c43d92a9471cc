"""States the bound against the original, for an array that is compressed a second time."""

from __future__ import annotations

from decimal import ROUND_CEILING, Context, Decimal

from gpuzarr.codecs.configuration import codec_settings
from gpuzarr.codecs.write_once import is_write_once
from gpuzarr.format.settings import Settings
from gpuzarr.messages import Message, Setting
from gpuzarr.sources.core.protocol import SourceArray


def added_error_warnings(name: str, array: SourceArray, settings: Settings) -> list[str]:
    """Return a warning if these settings add an error to one that the array has already."""
    if not settings.is_lossy:
        return []
    earlier = codec_settings(array.codec_settings)
    if earlier.is_lossy and (is_write_once(earlier) or is_write_once(settings)):
        return [summed_bound_warning(name, earlier, settings)]
    bounds = settings.abs_error, settings.pointwise_error
    is_same_grid = earlier.is_lossy and bounds == (earlier.abs_error, earlier.pointwise_error)
    if array.lossy_step and not is_same_grid:
        return [f"{name} is already lossy ({array.lossy_step}), and the new error adds to the old"]
    return []


def summed_bound_warning(name: str, earlier: Settings, settings: Settings) -> str:
    """The warning for two lossy steps that share no grid, as with the archive mode."""
    first, second = (Decimal(repr(s.abs_error or 0.0)) for s in (earlier, settings))
    share, new_share = (Decimal(repr(s.pointwise_error or 0.0)) for s in (earlier, settings))
    # The second share is of a value that has moved already.
    terms = [
        (first + second + first * new_share, ""),
        (share + new_share + share * new_share, " of each value"),
        (Decimal(repr(settings.range_error or 0.0)), " of the range"),
    ]
    upwards = Context(prec=6, rounding=ROUND_CEILING)
    total = " plus ".join(f"{float(upwards.plus(size)):g}{of}" for size, of in terms if size)
    return Message(
        "{} is already lossy, and with the archive mode the new error adds to the old: "
        "the summed bound is {}. To add none, give {}",
        name,
        total,
        Setting("lossless", True),
    )
