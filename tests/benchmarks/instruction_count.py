"""Prints the machine instructions a value that the fast mode's kernels issue on sm_90.

    python -m tests.benchmarks.instruction_count [--stages] [CASE ...]

It needs NVRTC and nvdisasm, but no GPU: tests/sass interprets the compiled kernels through the real
launch code, and each result must equal the CPU's. An instruction counts 32 times whenever a warp
issues it, however few lanes it acts on. The index kernels, which run once a chunk, are left out.
"""

import argparse
import sys
from collections import Counter
from functools import cache
from unittest import mock

import numpy as np

import gpuzarr
from gpuzarr.backends.cuda import modules
from gpuzarr.backends.cuda.gpu import Gpu
from gpuzarr.backends.cuda.launch import CudaBackend
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import Settings
from tests.benchmarks.sass import listing, machine
from tests.emulator import cupy, library

# An H100 SXM: 132 multiprocessors, each issuing for 128 lanes a cycle, at 1.755 GHz.
INSTRUCTIONS_A_SECOND = 132 * 128 * 1.755e9
SHARES_OF_PEAK = 0.3, 0.5
_STAGES = {"tiles", "quantise", "exact", "predict", "pack"}


def walk(shape, dtype="f4", step=4):
    """Noise summed along every axis, so that the best predictor is the one with most passes."""
    values = np.random.default_rng(0).normal(0, step, shape).round()
    for axis in range(len(shape)):
        values = values.cumsum(axis)
    return values.astype(dtype)


def with_land(values):
    values[:, 5:10] = np.nan
    return values


# Each is one tile. Under a bound of 0.5, the groups of a `walk` are about 5 bits wide.
CASES = {
    "3-D": walk((8, 16, 32)),
    "2-D": walk((32, 128)),
    "1-D": walk((4096,)),
    "partial": walk((10, 12, 32)),
    "ragged": walk((7, 10, 53)),
    "wide": walk((8, 16, 32), step=500),
    "NaN": with_land(walk((8, 16, 32))),
    "float64": walk((8, 16, 32), "f8"),
    "int32": walk((8, 16, 32), "i4"),
}


def issued_instructions(array, kernels_of):
    """Compress and decompress an array, and return the instructions that each issued.

    Both are lists of (instruction, times). `kernels_of(module)` gives a module's listing.
    """
    settings = {"abs_error": 0.5} if array.dtype.kind == "f" else {}
    header = make_header(array.shape, array.dtype, Settings(**settings))
    expected, issued = gpuzarr.compress(array, **settings), []

    def launch(module, name, blocks, threads, arguments, *_):
        counts = machine.launch(module[name], blocks, threads, arguments)
        if not name.endswith("_index"):
            issued[-1] += [(module[name].instructions[at], n) for at, n in counts.items()]

    with (
        mock.patch.dict(sys.modules, cupy=cupy),
        mock.patch.object(modules, "cached_cubin", lambda module, arch: module.encode()),
        mock.patch.multiple(library, load=kernels_of, launch=launch),
    ):
        backend = CudaBackend(Gpu(0))
        issued.append([])
        [stream] = backend.encode(header, [backend.place(array)])
        assert stream.get().tobytes() == expected
        issued.append([])
        decoded = backend.empty(header)
        backend.decode(header, [stream[len(header.encoded) :]], [decoded])
        assert decoded.get().tobytes() == gpuzarr.decompress(expected).tobytes()
    return issued


def per_value(issued, array):
    return 32 * sum(times for _, times in issued) / array.size


def _by_stage(issued, array):
    """An instruction belongs to the innermost stage whose file it was compiled from."""
    stages = Counter()
    for instruction, times in issued:
        names = (file.removesuffix(".cuh") for file, _ in instruction.lines)
        stages[next(filter(_STAGES.__contains__, names), "other")] += 32 * times / array.size
    return ", ".join(f"{stage} {count:.1f}" for stage, count in stages.most_common())


def _estimate(count, array):
    peak = INSTRUCTIONS_A_SECOND / count * array.itemsize / 1e9
    return " to ".join(f"{round(share * peak, -1):,.0f}" for share in SHARES_OF_PEAK)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(CASES)}")
    parser.add_argument("--stages", action="store_true", help="also count by stage")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    kernels_of = cache(listing.kernels_of)
    print("| Tile | Compress | Decompress | Estimated GB/s |\n|---|---|---|---|")
    for name in arguments.cases or CASES:
        array = CASES[name]
        both = issued_instructions(array, kernels_of)
        counts = [per_value(issued, array) for issued in both]
        speeds = " / ".join(_estimate(count, array) for count in counts)
        print(f"| {name} | {counts[0]:.0f} | {counts[1]:.0f} | {speeds} |", flush=True)
        if arguments.stages:
            print(f"| | {' | '.join(_by_stage(issued, array) for issued in both)} | |")


if __name__ == "__main__":
    main()
