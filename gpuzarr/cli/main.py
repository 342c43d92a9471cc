"""Parses the command line, and turns each error into one line and an exit status."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from gpuzarr import __version__
from gpuzarr.cli import compress, demo, doctor
from gpuzarr.errors import GPUZarrError, UsageError

_FAILED, _WRONG_CALL, _INTERRUPTED = 1, 2, 130


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today could become ambiguous when a flag is added.
        super().__init__(allow_abbrev=False, **options)
        # argparse would take -1e20 for a flag.
        self._negative_number_matcher = re.compile(r"-(\d|\.\d|inf)")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="gpuzarr", description="Compress arrays into Zarr with a guaranteed error bound."
    )
    parser.add_argument("--version", action="version", version=f"gpuzarr {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in (("compress", compress), ("demo", demo), ("doctor", doctor)):
        command = commands.add_parser(name, help=module.SUMMARY, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parser().parse_args(argv)
        return int(arguments.run(arguments))
    except (GPUZarrError, OSError) as error:
        print("gpuzarr:", *str(error).split(), file=sys.stderr)
        return _WRONG_CALL if isinstance(error, UsageError) else _FAILED
    except KeyboardInterrupt:
        print("gpuzarr: interrupted; the source is untouched", file=sys.stderr)
        return _INTERRUPTED
