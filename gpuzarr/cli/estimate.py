"""Compress a sample of a source, and show the ratio and size that each bound would give.

Given a bound, a preset, a recipe or a size to fit, predict the size and the time of that job.
"""

from __future__ import annotations

import argparse

from gpuzarr.cli import bounds, options

SUMMARY = "predict the size for a ladder of bounds, or a job's size and time"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gpuzarr estimate` to its parser."""
    parser.add_argument("source", metavar="SOURCE", nargs="+", help=options.SOURCES_HELP)
    options.add_join(parser)
    bounds.add_bounds(parser)
    options.add_selection(parser)
    bounds.add_layout(parser.add_argument_group("store"))
    options.add_raw(parser)
    options.add_blocks(parser)
    running = parser.add_argument_group("running")
    options.add_device(running)
    running.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="predict the time for this many (default: this machine's cores, or one GPU)",
    )
    options.add_json(running)


def run(arguments: argparse.Namespace) -> int:
    """Print the estimate, and return the exit status."""
    settings = bounds.settings_of(arguments) | options.selection_of(arguments)
    from gpuzarr.estimate_api import estimate_store

    same_name = "join shape dtype blocks device workers"
    settings |= {name: getattr(arguments, name) for name in same_name.split()}
    source = options.sources_of(arguments.source, arguments)
    options.show(estimate_store(source, progress=True, **settings), arguments)
    return 0
