"""Decode every object of a store, and name each that is missing or damaged.

With --against, also measure every value against the source. The exit status is 1 on any problem.
"""

from __future__ import annotations

import argparse

from gpuzarr.cli import options

SUMMARY = "check a store, and measure it against its source"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gpuzarr verify` to its parser."""
    parser.add_argument("store", metavar="STORE", help="a Zarr store")
    parser.add_argument("--against", metavar="SOURCE", help=options.SOURCE_HELP)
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
    options.add_raw(parser)
    options.add_blocks(parser)
    running = parser.add_argument_group("running")
    options.add_device(running)
    options.add_cluster(running)
    options.add_json(running)


def run(arguments: argparse.Namespace) -> int:
    """Verify the store, print the verdict, and return 1 if it has any problem."""
    from gpuzarr.store_api import verify_store

    with options.client_of(arguments) as client:
        verdict = verify_store(
            arguments.store,
            arguments.against,
            plot=arguments.plot,
            power_spectrum=arguments.power_spectrum,
            spectrum_tolerance=arguments.spectrum_tolerance,
            spectrum_mesh=arguments.spectrum_mesh,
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
