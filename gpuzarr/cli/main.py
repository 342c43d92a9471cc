"""Parses the command line, and turns each error into one line and an exit status."""

from __future__ import annotations

import argparse
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator, Sequence

from gpuzarr import __version__
from gpuzarr.cli import bench, compress, decompress, demo, doctor, estimate, info, verify
from gpuzarr.cli.parser import FlagSpelling, Parser
from gpuzarr.errors import GPUZarrError, UsageError
from gpuzarr.messages import reworded
from gpuzarr.text import printable

_COMMANDS = (compress, verify, info, estimate, decompress, demo, bench, doctor)
_FAILED, _WRONG_CALL, _SIGNALLED = 1, 2, 128
_ENDINGS = {
    signal.SIGINT: "interrupted",
    signal.SIGTERM: "terminated",
    signal.SIGHUP: "hung up",
}

_EXAMPLES = """examples:
  gpuzarr estimate run.nc
  gpuzarr compress run.nc run.zarr --range-error 1e-3
  gpuzarr verify run.zarr --against run.nc
  gpuzarr compress --help"""


def _parser() -> Parser:
    parser = Parser(
        prog="gpuzarr",
        description="Compress arrays into Zarr with a guaranteed error bound.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"gpuzarr {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    spell = FlagSpelling()
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.SUMMARY, description=module.__doc__)
        module.add_arguments(command)
        spell.learn(command)
        command.set_defaults(run=module.run, resumes=module is compress, spell=spell)
    return parser


@contextlib.contextmanager
def _signals_as_interrupts(received: list[int]) -> Iterator[None]:
    """Turn the signals that end a job into KeyboardInterrupt, and list them in `received`.

    A queue's time limit comes as SIGTERM. A second signal ends the process at once.
    """

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        for handled in earlier:
            signal.signal(handled, signal.SIG_DFL)
        raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in _ENDINGS if is_main}
    # One that is ignored, as under nohup, stays so.
    earlier = {n: handler for n, handler in handlers.items() if handler != signal.SIG_IGN}
    try:
        for number in earlier:
            signal.signal(number, interrupt)
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status: 1 for a failure, 2 for a wrong call."""
    received: list[int] = []
    arguments = argparse.Namespace(resumes=False, spell=str)
    try:
        with _signals_as_interrupts(received):
            arguments = _parser().parse_args(argv)
            return int(arguments.run(arguments))
    except BrokenPipeError:  # as with `| head`
        sys.stdout = None
        return _FAILED
    except BaseException as error:
        # A library may turn the interrupt into an error of its own.
        if received or isinstance(error, KeyboardInterrupt):
            number = signal.Signals(received[0] if received else signal.SIGINT)
            remedy = "; run the same command again to resume" if arguments.resumes else ""
            return _fail(_ENDINGS[number] + remedy, _SIGNALLED + number)
        if isinstance(error, MemoryError):
            return _fail(f"out of memory: {str(error) or 'give the job more'}", _FAILED)
        if isinstance(error, GPUZarrError | OSError):
            text = error.text if isinstance(error, GPUZarrError) else str(error)
            message = "; ".join(reworded((text, *getattr(error, "__notes__", ())), arguments.spell))
            return _fail(message, _WRONG_CALL if isinstance(error, UsageError) else _FAILED)
        raise


def _fail(message: str, status: int) -> int:
    print("gpuzarr:", printable(" ".join(message.split())), file=sys.stderr)
    return status
