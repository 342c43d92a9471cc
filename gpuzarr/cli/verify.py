"""Decode every object of a store, and name each that is missing or damaged.

With --against, also measure every value against the source. The exit status is 1 on any problem.
"""

from __future__ import annotations

import argparse
from typing import Any

from gpuzarr.cli import options

SUMMARY = "check a store, and measure it against its source"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gpuzarr verify` to its parser."""
    store = parser.add_argument(
        "store", metavar="STORE", help="a Zarr store, or compressed HDF5 or NetCDF files"
    )

    class Sources(argparse.Action):
        """Takes all names after --against. If the store is not named apart, it is their last."""

        def __call__(self, _: Any, arguments: Any, names: Any, flag: Any = None) -> None:
            arguments.against = [*(arguments.against or ()), *names]
            store.required = len(arguments.against) < 2

    parser.add_argument(
        "--against", metavar="SOURCE", nargs="+", action=Sources, help=options.SOURCES_HELP
    )
    parser.add_argument(
        "--join",
        metavar="DIMENSION",
        help="join the sources along this dimension (default: as the store was joined or appended)",
    )
    parser.add_argument(
        "--each",
        action="store_true",
        help="STORE is the folder that `compress --each` wrote, and SOURCE is the run's",
    )
    parser.add_argument(
        "--plot", metavar="FILE.png", help="draw a slice of both, the error and its histogram"
    )
    spectrum = parser.add_argument_group("power spectrum")
    spectrum.add_argument(
        "--power-spectrum",
        action="store_true",
        help="compare P(k) of each type of particle and each density grid with the source's",
    )
    spectrum.add_argument(
        "--spectrum-tolerance",
        type=float,
        metavar="SHARE",
        help="fail if it moves by more than this (default: 0.01)",
    )
    spectrum.add_argument(
        "--spectrum-mesh",
        type=int,
        metavar="N",
        help="cells a side, for particles (default: a cell or more for each particle)",
    )
    halos = parser.add_argument_group("halos")
    halos.add_argument(
        "--halos",
        action="store_true",
        help="compare friends-of-friends halos, and pair counts down to the softening length",
    )
    halos.add_argument(
        "--halo-tolerance",
        type=float,
        metavar="SHARE",
        help="fail if the median halo changes by more than this, or pair counts by twice that "
        "(default: 0.01)",
    )
    halos.add_argument(
        "--halo-boxes",
        type=int,
        metavar="N",
        help="compare up to N sub-boxes, of about a million particles each (default: 8)",
    )
    halos.add_argument(
        "--softening",
        metavar="LENGTH",
        help="such as 0.01 or 5kpc/h (default: the snapshot's, or 1/40 of the mean spacing)",
    )
    options.add_raw(parser)
    options.add_blocks(parser)
    running = parser.add_argument_group("running")
    options.add_scratch(running, "sort the source as the store is", "the temporary folder")
    options.add_device(running)
    options.add_cluster(running)
    options.add_json(running)


def run(arguments: argparse.Namespace) -> int:
    """Verify the store, print the verdict, and return 1 if it has any problem."""
    from gpuzarr.runs.api import verify_run
    from gpuzarr.verify_api import verify_store

    arguments.store = arguments.against.pop() if arguments.store is None else arguments.store
    source = options.sources_of(arguments.against, arguments)
    with options.client_of(arguments) as client:
        verdict = (verify_run if arguments.each else verify_store)(
            arguments.store,
            source,
            join=arguments.join,
            plot=arguments.plot,
            power_spectrum=arguments.power_spectrum,
            spectrum_tolerance=arguments.spectrum_tolerance,
            spectrum_mesh=arguments.spectrum_mesh,
            halos=arguments.halos,
            halo_tolerance=arguments.halo_tolerance,
            halo_boxes=arguments.halo_boxes,
            softening=arguments.softening,
            scratch=arguments.scratch,
            shape=arguments.shape,
            dtype=arguments.dtype,
            blocks=arguments.blocks,
            device=arguments.device,
            client=client,
            workers=arguments.workers,
            progress=True,
        )
    options.show(verdict, arguments)
    return int(not verdict.ok)
