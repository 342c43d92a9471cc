"""Tabulate the arrays of a store, or of any other source, without reading their values."""

from __future__ import annotations

import argparse

from gpuzarr.cli import options

SUMMARY = "tabulate a store"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a path or an s3:// URL")
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from gpuzarr.pipelines.info import describe_store
    from gpuzarr.sources.opening import open_source

    options.show(describe_store(open_source(arguments.store)), arguments)
    return 0
