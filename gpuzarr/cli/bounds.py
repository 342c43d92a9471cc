"""The flags for a job's bounds and layout, which `compress` and `estimate` share."""

from __future__ import annotations

import argparse
import re
from typing import Any

from gpuzarr.cli import options
from gpuzarr.errors import UsageError

_FIELD_BOUNDS = {"range": "range_error", "pointwise": "pointwise_error"}
_RELATIVE = (
    "'relative' has two meanings: for a share of the array's range, as in SZ, use "
    "--range-error; for a share of each value, use --pointwise-error"
)


def add_bounds(parser: argparse.ArgumentParser) -> None:
    """Add the flags that give the arrays their bounds and their mode."""
    errors = parser.add_argument_group("error bound")
    errors.add_argument(
        "--abs-error",
        type=_abs_error,
        metavar="E",
        help="no value changes by more than E; with --pointwise-error, by more than the larger of "
        "the two",
    )
    bound = errors.add_mutually_exclusive_group()
    bound.add_argument(
        "--range-error",
        type=float,
        metavar="E",
        help="no value changes by more than E x its array's (max - min)",
    )
    bound.add_argument(
        "--pointwise-error",
        type=float,
        metavar="E",
        help="no value changes by more than E x its own size",
    )
    bound.add_argument("--lossless", action="store_true", help="keep every bit")
    bound.add_argument(
        "--preset",
        type=str.lower,
        choices=["cosmology", "cosmology-compact"],
        help="for a snapshot: positions within 5e-7 of the box, velocities within 1e-4 of their "
        "range, known physical quantities within 1e-3 of each value, and the rest exact, such as "
        "masses and times; the compact one has the loosest bounds on positions and velocities "
        "that keep halos, and the dense mode",
    )
    bound.add_argument(
        "--target-ratio",
        type=float,
        metavar="R",
        help="pick, from samples, the tightest bound that makes the store R times smaller",
    )
    bound.add_argument(
        "--max-size", metavar="SIZE", help="the same, for a store of at most 2TB or 500GiB, say"
    )
    errors.add_argument(
        "--fit",
        type=str.lower,
        choices=["range", "pointwise"],
        help="make that bound a share of each array's range (the default), or of each value",
    )
    errors.add_argument(
        "--recipe",
        metavar="NAME|FILE",
        help="settings, which flags override: archive, browse, climate, or a TOML file",
    )
    errors.add_argument(
        "--field",
        type=_field,
        action="append",
        default=[],
        metavar="PATTERN:abs=E",
        help="a bound for the arrays that match: abs=E, range=E, pointwise=E, pointwise=E,abs=E or "
        "lossless, then perhaps ,keep=VALUE or ,mode=dense; may be repeated, and later ones win; "
        "in a snapshot, abs may have a unit, as in 1kpc/h, 1km/s, 0.1softening or 0.01spacing",
    )
    options.add_coding(errors)
    parser.add_argument("--rel", "--rel-error", nargs="?", const="", help=argparse.SUPPRESS)


def add_layout(store: Any) -> None:
    """Add the flags for the chunks, the shards and the format of Zarr."""
    store.add_argument(
        "--chunks",
        type=options.named_lengths,
        metavar="A,B,C",
        help="what a reader decodes at once, by axis or as in time=1,lat=96 (default: up to 4 MiB)",
    )
    store.add_argument(
        "--shards",
        type=options.named_lengths,
        metavar="A,B,C",
        help="what one object holds, in the same way (default: about 64 MiB)",
    )
    options.add_zarr_format(store)


def settings_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """Check the flags of `add_bounds` and `add_layout`, and return them as Python's arguments."""
    if arguments.rel is not None:
        raise UsageError(_RELATIVE)
    for flag in ("range-error", "lossless", "preset"):
        other = getattr(arguments, flag.replace("-", "_"))
        if arguments.abs_error is not None and other is not None and other is not False:
            raise UsageError(f"--abs-error is not allowed with --{flag}: give only one of them")
    same_name = (
        "abs_error range_error pointwise_error lossless preset mode keep recipe chunks shards "
        "zarr_format target_ratio max_size fit"
    )
    settings = {name: getattr(arguments, name) for name in same_name.split()}
    return settings | {"fields": arguments.field}


class _NoNumberError(argparse.ArgumentTypeError):
    """A bound is neither a number nor one with a unit."""


def _abs_error(text: str) -> float | str:
    """Parse a number. One with a unit stays text, which the job's rules read."""
    from gpuzarr.pipelines.planning.quantities import has_unit

    try:
        return text if has_unit(text) else float(text)
    except ValueError:
        raise _NoNumberError(f"invalid float value: {text!r}") from None


def _field(text: str) -> tuple[str, dict[str, Any]]:
    """Parse a value of --field, such as T*:abs=0.1,mode=dense, into a pattern and its settings."""
    pattern, _, items = text.rpartition(":")
    settings: dict[str, Any] = {}
    try:
        for item in items.split(","):
            key, _, value = (part.strip() for part in item.partition("="))
            key = re.sub(r"[-_]error$", "", key.lower())
            if key.startswith("rel"):
                raise argparse.ArgumentTypeError(_RELATIVE)
            if key == "abs":
                settings["abs_error"] = _abs_error(value)
            elif key in _FIELD_BOUNDS:
                settings[_FIELD_BOUNDS[key]] = float(value)
            elif key == "keep":
                settings.setdefault("keep", []).append(float(value))
            elif key == "mode":
                settings["mode"] = value
            elif key == "lossless" and not value:
                settings["lossless"] = True
            else:
                raise ValueError(item)
        if not pattern:
            raise ValueError(text)
    except (ValueError, _NoNumberError):
        raise argparse.ArgumentTypeError(
            f"expected PATTERN:abs=E, or range=E, pointwise=E or lossless, not {text!r}"
        ) from None
    return pattern.strip(), settings
