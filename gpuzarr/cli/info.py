"""Tabulate the arrays of a store, or of any other source, without reading their values."""

from __future__ import annotations

import argparse

from gpuzarr.cli import options

SUMMARY = "list the arrays of a store or a file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gpuzarr info` to its parser."""
    parser.add_argument("source", metavar="SOURCE", help=options.SOURCE_HELP)
    options.add_json(parser)
    options.add_raw(parser)
    options.add_blocks(parser)


def run(arguments: argparse.Namespace) -> int:
    """Print the table of the source's arrays, and return the exit status."""
    from gpuzarr.pipelines.inspection.info import describe_store

    info = describe_store(
        arguments.source, shape=arguments.shape, dtype=arguments.dtype, blocks=arguments.blocks
    )
    options.show(info, arguments)
    return 0
