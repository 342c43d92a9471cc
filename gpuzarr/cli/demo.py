"""Make a mock cosmological density field, compress it, read it back and measure the error."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import numpy as np

from gpuzarr.errors import JobError, UsageError

SUMMARY = "compress a mock density field and check the result"

_RANGE_ERROR = 1e-4
_CELLS = range(8, 1025)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cells", type=int, default=256, metavar="N", help="cells a side (default: 256)"
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.cells not in _CELLS:
        raise UsageError(f"--cells must be from {_CELLS[0]} to {_CELLS[-1]}, not {arguments.cells}")
    import zarr

    from gpuzarr.cosmology.mock import lognormal_density
    from gpuzarr.pipelines.compress import compress_store

    print(f"Making a synthetic density field of {arguments.cells}^3 cells", flush=True)
    density = lognormal_density(arguments.cells)
    with tempfile.TemporaryDirectory(prefix="gpuzarr-") as folder:
        source, target = Path(folder, "density.npy"), Path(folder, "density.zarr")
        np.save(source, density)
        print(f"Compressing it to within {_RANGE_ERROR:g} of its range", flush=True)
        report = compress_store(source, target, range_error=_RANGE_ERROR, progress=True)
        decoded = np.asarray(zarr.open_array(target, mode="r")[...])

    bound = report.abs_error or 0.0
    error = float(np.abs(decoded.astype(np.float64) - density).max())
    if not error <= bound:
        raise JobError(
            f"the largest error, {error:.6g}, is over the bound {bound:.6g}: run `gpuzarr doctor`"
        )
    print(
        f"\n{report}\n\nRead back through Zarr: the largest error is {error:.6g}, within the bound."
    )
    return 0
