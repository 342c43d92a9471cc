"""Converts the settings of both codec classes to and from the JSON in a store's metadata."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from gpuzarr.errors import UsageError
from gpuzarr.format.settings import MODES, Settings, check_count, check_settings
from gpuzarr.messages import must_be

CODEC_NAME = "gpuzarr"
CODEC_BOUNDS = "the codec abs_error, pointwise_error or lossless=True"
_KEYS = ("abs_error", "pointwise_error", "lossless", "mode", "keep", "limits")
_UPGRADE = "if it comes from a store's metadata, upgrade gpuzarr"
LATTICE = "lattice"
"""The one setting that is no stream's: the side of the lattice that an array's rows number."""


def codec_settings(given: Mapping[str, Any]) -> Settings:
    """Check the arguments of a codec class, and return those for a stream as `Settings`."""
    if "range_error" in given:
        raise UsageError(
            "a codec takes no range_error, as each chunk would get a bound of its own: give "
            "abs_error, or use gpuzarr.compress_store, which measures the whole array's range"
        )
    if unknown := sorted(set(given) - {*_KEYS, LATTICE}):
        raise UsageError(
            f"the codec has no setting {unknown[0]!r}, only {', '.join(_KEYS)}; {_UPGRADE}"
        )
    if isinstance(mode := given.get("mode"), str) and mode not in MODES:
        raise UsageError(f"{must_be('mode', ' or '.join(map(repr, MODES)), mode)}; {_UPGRADE}")
    return check_settings(**{key: value for key, value in given.items() if key != LATTICE})


def lattice_side(given: Mapping[str, Any]) -> int | None:
    """Check the setting `lattice` among a codec's, and return it, or None if it is not set."""
    return check_count(LATTICE, given.get(LATTICE))


def to_json(settings: Settings, lattice: int | None = None) -> dict[str, Any]:
    """Return the settings as a store's metadata holds them, without those that are not set.

    JSON has no infinity, so an open limit is null.
    """
    limits = settings.limits and [x if math.isfinite(x) else None for x in settings.limits]
    values = {key: getattr(settings, key) for key in _KEYS} | {
        "keep": list(settings.keep),
        "limits": limits,
        LATTICE: lattice,
    }
    return {key: value for key, value in values.items() if value}
