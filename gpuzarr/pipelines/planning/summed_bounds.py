"""States the bound against the original, for an array that is compressed a second time."""

from __future__ import annotations

from decimal import ROUND_CEILING, Context, Decimal

from gpuzarr.format.settings import Settings
from gpuzarr.messages import Message, Setting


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
