"""Make a synthetic snapshot, compress it, and check every value and the power spectrum."""

from __future__ import annotations

import argparse
import tempfile
from importlib.util import find_spec
from pathlib import Path

from gpuzarr.errors import JobError, UsageError, install_hint
from gpuzarr.messages import reworded
from gpuzarr.text import fitted

SUMMARY = "compress a mock snapshot and check the result"

_CELLS = range(8, 1025)
_FILES = 4
_PLOT = "gpuzarr-demo.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `gpuzarr demo` to its parser."""
    parser.add_argument(
        "--cells", type=int, default=128, metavar="N", help="particles a side (default: 128)"
    )
    parser.add_argument("--plot", metavar="FILE.png", help=f"where to draw (default: {_PLOT})")


def run(arguments: argparse.Namespace) -> int:
    """Run the demo in a temporary folder, and return the exit status."""
    if arguments.cells not in _CELLS:
        raise UsageError(f"--cells must be from {_CELLS[0]} to {_CELLS[-1]}, not {arguments.cells}")
    from gpuzarr.cosmology import write_zeldovich_snapshot
    from gpuzarr.pipelines.verification.plot import check_plot
    from gpuzarr.store_api import compress_store
    from gpuzarr.verify_api import verify_store

    plot = arguments.plot or (_PLOT if find_spec("matplotlib") else None)
    if plot:
        check_plot(plot, [])
    with tempfile.TemporaryDirectory(prefix="gpuzarr-") as folder:
        source, target = Path(folder, "snapdir"), Path(folder, "snap.zarr")
        _say(f"Making a synthetic snapshot: {arguments.cells}^3 particles in {_FILES} files")
        write_zeldovich_snapshot(source, arguments.cells, files=_FILES)
        _say("\n$ gpuzarr compress snapdir snap.zarr --preset cosmology")
        report = compress_store(source, target, preset="cosmology", progress=True)
        _say(reworded(report, arguments.spell))
        flags = "--power-spectrum" + (f" --plot {plot}" if plot else "")
        _say(f"\n$ gpuzarr verify snap.zarr --against snapdir {flags}")
        verdict = verify_store(target, source, power_spectrum=True, plot=plot, progress=True)
    _say(reworded(verdict, arguments.spell))
    if not verdict.ok:
        raise JobError(f"the demo failed, as {verdict.problems[0]}: run `gpuzarr doctor`")
    _say(f"\nThe plot is in {plot}" if plot else f"\nFor a plot, {install_hint('plot')}.")
    return 0


def _say(text: object) -> None:
    print(fitted(text), flush=True)
