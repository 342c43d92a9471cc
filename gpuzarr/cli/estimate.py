"""Compress a sample of a source, and show the ratio and size that each bound would give."""

from __future__ import annotations

import argparse

from gpuzarr.cli import options

SUMMARY = "show the ratio and size for a ladder of bounds"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gpuzarr estimate` to its parser."""
    parser.add_argument("source", metavar="SOURCE", help=options.SOURCE_HELP)
    options.add_coding(parser)
    options.add_device(parser)
    options.add_json(parser)
    options.add_raw(parser)
    options.add_blocks(parser)


def run(arguments: argparse.Namespace) -> int:
    """Print the estimated size at each bound, and return the exit status."""
    from gpuzarr.pipelines.inspection.estimate import estimate
    from gpuzarr.sources.opening import open_source

    source = open_source(
        arguments.source, shape=arguments.shape, dtype=arguments.dtype, blocks=arguments.blocks
    )
    settings = {"keep": arguments.keep, "mode": arguments.mode}
    options.show(estimate(source, settings, arguments.device), arguments)
    return 0
