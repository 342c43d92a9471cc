"""Compress an array or a hierarchy into Zarr, HDF5 or NetCDF. Run it again to resume it.

Floats need a bound. Coordinates, their bounds, times, integers and text stay exact.
"""

from __future__ import annotations

import argparse
import contextlib
import re
from pathlib import Path

from gpuzarr.cli import bounds, options
from gpuzarr.errors import UsageError
from gpuzarr.pipelines.runtime.progress import progress_of

SUMMARY = "compress a file or a store into Zarr, HDF5 or NetCDF"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gpuzarr compress` to its parser."""
    parser.add_argument("source", metavar="SOURCE", nargs="+", help=options.SOURCES_HELP)
    parser.add_argument("target", metavar="TARGET", help="the new store or file: a path or a URL")

    parser.add_argument(
        "--each",
        action="store_true",
        help="SOURCE is the folder of a simulation's run: give each snapshot and catalogue in it a "
        "store of its own, in the folder TARGET",
    )

    bounds.add_bounds(parser)
    series = parser.add_argument_group("many sources")
    options.add_join(series)
    series.add_argument(
        "--append",
        metavar="DIMENSION",
        help="add the sources to the end of the store, with its bounds and layout; begin the "
        "store if there is none",
    )
    options.add_selection(parser)
    particles = parser.add_argument_group("the order of a snapshot's particles")
    particles.add_argument(
        "--order",
        type=str.lower,
        choices=("ids", "cells"),
        metavar="ids|cells",
        help="sort by ID, for a smaller store, or along a space-filling curve, to read regions "
        "(default: keep the source's order, which halo catalogues point into)",
    )
    particles.add_argument(
        "--keep-order",
        action="store_true",
        help="also store each particle's original row, so that decompress restores the order",
    )
    options.add_scratch(particles, "sort", "inside TARGET")

    store = parser.add_argument_group("store")
    store.add_argument(
        "--format",
        dest="file_format",
        type=str.lower,
        choices=("zarr", "hdf5", "netcdf"),
        help="by default, that of TARGET's suffix, such as .hdf5 or .nc; or else zarr. With hdf5, "
        "the folder TARGET gets a compressed copy of each file of the source",
    )
    bounds.add_layout(store)
    store.add_argument(
        "--overwrite", action="store_true", help="replace a Zarr store or HDF5 files at TARGET"
    )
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
    settings = bounds.settings_of(arguments) | options.selection_of(arguments)
    if arguments.target.lower().endswith(".npy") and not Path(arguments.target).is_dir():
        raise UsageError(
            f"the target {arguments.target} is named like a file, but compress writes no .npy "
            "file: give the source first and then a name such as out.zarr, or to write one, "
            "use `gpuzarr decompress`"
        )
    _check_target_is_named(arguments.source, arguments.target)
    # These imports take most of a second, and a join has its bar from the start.
    with progress_of("Opening", 1, minor=True) if arguments.join else contextlib.nullcontext():
        from gpuzarr.pipelines.hdf5_targets.naming import format_by_name
        from gpuzarr.runs.api import compress_run
        from gpuzarr.store_api import compress_store

    source = options.sources_of(arguments.source, arguments)
    same_name = "file_format shape dtype blocks device workers dashboard profile overwrite dry_run"
    same_name += " order keep_order scratch"
    settings |= {name: getattr(arguments, name) for name in same_name.split()}
    settings |= {"join": arguments.join, "append": arguments.append}
    if not (arguments.file_format or arguments.each):
        settings["file_format"] = format_by_name(arguments.target)
    if arguments.launch is not None:
        settings["dashboard"] = None  # that of the launched scheduler
    with options.client_of(arguments) as client:
        report = (compress_run if arguments.each else compress_store)(
            source,
            arguments.target,
            client=client,
            progress=True,
            **settings,
        )
    options.show(report, arguments)
    return int(not report)


def _check_target_is_named(sources: list[str], target: str) -> None:
    """Refuse a target that is the last of the shell's matches, as when none was given."""
    forms = {re.sub("[0-9]+", "0", name) for name in (*sources, target)}
    if len(sources) > 1 and len(forms) == 1 and Path(target).exists():
        raise UsageError(f"the target {target} is named like the sources: give a target after them")
