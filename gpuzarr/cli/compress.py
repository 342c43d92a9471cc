"""Compress an array or a hierarchy into a Zarr store. Run it again to resume it.

Floats need a bound. Coordinates, their bounds, times, integers and text stay exact.
"""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Any

from gpuzarr.cli import options
from gpuzarr.errors import UsageError

SUMMARY = "compress a file or a store into a Zarr store"

_FIELD_BOUNDS = {"abs": "abs_error", "range": "range_error", "pointwise": "pointwise_error"}
_FILE_SUFFIXES = (".nc", ".nc4", ".h5", ".hdf5", ".npy")
_RELATIVE = (
    "'relative' has two meanings: for a share of the array's range, as in SZ, use "
    "--range-error; for a share of each value, use --pointwise-error"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gpuzarr compress` to its parser."""
    parser.add_argument("source", metavar="SOURCE", help=options.SOURCE_HELP)
    parser.add_argument("target", metavar="TARGET", help="the new store: a folder or an s3:// URL")

    errors = parser.add_argument_group("error bound")
    errors.add_argument(
        "--abs-error",
        type=float,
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
        choices=["cosmology"],
        help="for a snapshot: positions within 5e-7 of the box, velocities within 1e-4 of their "
        "range, known physical quantities within 1e-3 of each value, and the rest exact, such as "
        "masses and times",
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
        "lossless, then perhaps ,keep=VALUE or ,mode=dense; may be repeated, and later ones win",
    )
    options.add_coding(errors)
    parser.add_argument("--rel", "--rel-error", nargs="?", const="", help=argparse.SUPPRESS)

    store = parser.add_argument_group("store")
    store.add_argument(
        "--chunks",
        type=options.lengths,
        metavar="A,B,C",
        help="what a reader decodes at once (default: up to 4 MiB)",
    )
    store.add_argument(
        "--shards",
        type=options.lengths,
        metavar="A,B,C",
        help="what one object holds (default: about 64 MiB)",
    )
    options.add_zarr_format(store)
    store.add_argument("--overwrite", action="store_true", help="replace a Zarr store at TARGET")
    options.add_raw(parser)
    options.add_blocks(parser)

    running = parser.add_argument_group("running")
    options.add_device(running)
    options.add_cluster(running)
    running.add_argument(
        "--dashboard",
        type=int,
        nargs="?",
        const=0,
        metavar="PORT",
        help="serve Dask's dashboard on loopback (default: any free port)",
    )
    running.add_argument(
        "--profile", metavar="FILE", help="name the limiting stage, and write a trace for Perfetto"
    )
    running.add_argument("--dry-run", action="store_true", help="print the plan, and write nothing")
    options.add_json(running)


def run(arguments: argparse.Namespace) -> int:
    """Compress the source, print the report, and return the exit status."""
    if arguments.rel is not None:
        raise UsageError(_RELATIVE)
    for flag in ("range-error", "lossless", "preset"):
        other = getattr(arguments, flag.replace("-", "_"))
        if arguments.abs_error is not None and other is not None and other is not False:
            raise UsageError(f"--abs-error is not allowed with --{flag}: give only one of them")
    if arguments.target.lower().endswith(_FILE_SUFFIXES) and not Path(arguments.target).is_dir():
        raise UsageError(
            f"the target {arguments.target} is named like a file, but compress writes a Zarr "
            "store: give the source first and then a name such as out.zarr, or to write a file, "
            "use `gpuzarr decompress`"
        )
    from gpuzarr.store_api import compress_store

    same_name = (
        "abs_error range_error pointwise_error lossless preset mode keep recipe chunks shards "
        "zarr_format shape dtype blocks device workers dashboard profile overwrite dry_run"
    )
    settings = {name: getattr(arguments, name) for name in same_name.split()}
    if arguments.launch is not None:
        settings["dashboard"] = None  # that of the launched scheduler
    with options.client_of(arguments) as client:
        report = compress_store(
            arguments.source,
            arguments.target,
            fields=arguments.field,
            client=client,
            progress=True,
            **settings,
        )
    options.show(report, arguments)
    return 0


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
            if key in _FIELD_BOUNDS:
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
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected PATTERN:abs=E, or range=E, pointwise=E or lossless, not {text!r}"
        ) from None
    return pattern.strip(), settings
