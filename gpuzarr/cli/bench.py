"""Measure ratio and speed on this machine."""

from __future__ import annotations

import argparse
import json
from importlib import import_module

from gpuzarr.cli import options

SUMMARY = "measure ratio and speed beside other compressors"

_PARTS = ("corners", "threads", "chunks", "startup")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--parts", type=lambda text: text.split(","), default=_PARTS)
    parser.add_argument("--size", type=float, metavar="MIB")
    parser.add_argument("--rounds", type=int, default=5, metavar="N")
    parser.add_argument("--threads", type=int, default=1, metavar="N")
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from gpuzarr.bench.machine import this_machine
    from gpuzarr.bench.request import Request
    from gpuzarr.pipelines.text import json_of

    nbytes = int(arguments.size * 2**20) if arguments.size else None
    request = Request(arguments.rounds, arguments.threads, nbytes)
    parts = {p: import_module(f"gpuzarr.bench.{p}").measure(request) for p in arguments.parts}
    if arguments.json:
        print(json.dumps(json_of({"machine": this_machine(), "parts": parts}), indent=2))
    else:
        print(this_machine(), *(table for part in parts.values() for table in part), sep="\n\n")
    return 0
