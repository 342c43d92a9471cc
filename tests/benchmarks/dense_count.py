"""Prints the instructions a value of the dense mode's kernels on sm_90, and their cycles a step.

    python -m tests.benchmarks.dense_count FILE.npy [--shape 16 64 128]

It takes a corner of the array, by default one span, at 1e-3 of the whole array's range. As in
instruction_count.py, the kernels are interpreted and must give the CPU's bytes. A step is one
value in each of a warp's 32 lanes. A span takes some minutes.
"""

import argparse
import sys
from functools import cache
from unittest import mock

import numpy as np

import gpuzarr
from gpuzarr.backends.cuda import modules
from gpuzarr.backends.cuda.gpu import Gpu
from gpuzarr.backends.cuda.launch import CudaBackend
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import Settings
from tests.benchmarks.sass import listing, machine, timing
from tests.emulator import cupy, library

# Roughly those of a hit in L2, and of a miss.
GLOBAL_LATENCIES = 270, 600


def print_counts(array, bound):
    """Compress and decompress an array, and print a table row for each kernel that runs."""
    header = make_header(array.shape, array.dtype, Settings(abs_error=bound, mode="dense"))
    expected = gpuzarr.compress(array, abs_error=bound, mode="dense")

    def launch(module, name, blocks, threads, arguments, *_):
        positions, steps = machine.trace(module[name], blocks, threads, arguments), array.size / 32
        latencies = GLOBAL_LATENCIES if (*blocks, threads) == (1, 1, 32) else ()
        cycles = [f"{timing.cycles(module[name], positions, n) / steps:.0f}" for n in latencies]
        print(f"| `{name}` | {len(positions) / steps:.0f} | {' to '.join(cycles)} |", flush=True)

    print("| Kernel | Instructions a value | Cycles a step |\n|---|---|---|")
    with (
        mock.patch.dict(sys.modules, cupy=cupy),
        mock.patch.object(modules, "cached_cubin", lambda module, arch: module.encode()),
        mock.patch.multiple(library, load=cache(listing.kernels_of), launch=launch),
    ):
        backend = CudaBackend(Gpu(0))
        [stream] = backend.encode(header, [backend.place(array)])
        assert stream.get().tobytes() == expected
        decoded = backend.empty(header)
        backend.decode(header, [stream[len(header.encoded) :]], [decoded])
        assert decoded.get().tobytes() == gpuzarr.decompress(expected).tobytes()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", help="a .npy file of floats")
    parser.add_argument("--shape", type=int, nargs="+", default=[16, 64, 128])
    arguments = parser.parse_args()
    whole = np.load(arguments.file)
    corner = whole[tuple(map(slice, arguments.shape))].copy()
    print_counts(corner, 1e-3 * float(np.nanmax(whole) - np.nanmin(whole)))


if __name__ == "__main__":
    main()
