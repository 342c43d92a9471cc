"""Compress a .npy file or a Zarr array into a sharded Zarr store.

Floats need one bound. Integers and booleans need none, and are always exact.
"""

from __future__ import annotations

import argparse
import contextlib
import json

from gpuzarr.backends.choice import DEVICES
from gpuzarr.errors import MissingBoundError, UsageError
from gpuzarr.format.settings import MODES

SUMMARY = "compress an array into a Zarr store"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a .npy file or a Zarr array")
    parser.add_argument("target", metavar="TARGET", help="the folder of the new store")

    errors = parser.add_argument_group("error bound")
    bound = errors.add_mutually_exclusive_group()
    bound.add_argument(
        "--abs-error", type=float, metavar="E", help="no value changes by more than E"
    )
    bound.add_argument(
        "--range-error",
        type=float,
        metavar="E",
        help="no value changes by more than E x (max - min)",
    )
    bound.add_argument("--lossless", action="store_true", help="keep every bit")
    errors.add_argument(
        "--keep",
        type=float,
        action="append",
        default=[],
        metavar="VALUE",
        help="keep this value, such as a fill value, exact and out of the range; may be repeated",
    )
    parser.add_argument("--rel", "--rel-error", nargs="?", const="", help=argparse.SUPPRESS)

    store = parser.add_argument_group("store")
    store.add_argument("--mode", choices=MODES, default="fast", help="the coder (default: fast)")
    store.add_argument(
        "--chunks",
        type=_lengths,
        metavar="A,B,C",
        help="what a reader decodes at once (default: about 4 MiB)",
    )
    store.add_argument(
        "--shards",
        type=_lengths,
        metavar="A,B,C",
        help="what one file holds (default: about 64 MiB)",
    )
    store.add_argument("--overwrite", action="store_true", help="replace a Zarr store at TARGET")

    running = parser.add_argument_group("running")
    running.add_argument("--device", choices=DEVICES, help="where to compress (default: cpu)")
    where = running.add_mutually_exclusive_group()
    where.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="shards to work on at once (default: one for each core)",
    )
    where.add_argument("--scheduler", metavar="ADDRESS|FILE", help="use this running Dask cluster")
    running.add_argument("--json", action="store_true", help="print the summary as JSON")


def run(arguments: argparse.Namespace) -> int:
    if arguments.rel is not None:
        raise UsageError(
            "'relative' has two meanings: for a share of the array's range, as in SZ, use "
            "--range-error; a pointwise share of each value is not offered, so use --abs-error"
        )
    from gpuzarr.cluster.clients import connect
    from gpuzarr.pipelines.compress import compress_store

    with (
        connect(arguments.scheduler) if arguments.scheduler else contextlib.nullcontext() as client
    ):
        try:
            report = compress_store(
                arguments.source,
                arguments.target,
                abs_error=arguments.abs_error,
                range_error=arguments.range_error,
                lossless=arguments.lossless,
                mode=arguments.mode,
                keep=arguments.keep,
                chunks=arguments.chunks,
                shards=arguments.shards,
                device=arguments.device,
                client=client,
                workers=arguments.workers,
                overwrite=arguments.overwrite,
                progress=True,
            )
        except MissingBoundError as error:
            raise UsageError(
                "floats need an error bound: give --abs-error E, --range-error E or --lossless"
            ) from error
    print(json.dumps(report.to_dict(), indent=2) if arguments.json else report)
    return 0


def _lengths(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected whole numbers such as 64,64,64, not {text!r}"
        ) from None
