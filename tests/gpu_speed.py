"""Prints the GB/s of float32 data that stays on the GPU, beside a device copy.

    python -m tests.gpu_speed

Times are medians of whole calls, so they include Python, allocation and the wait for the result.
"""

import statistics
import time

import numpy as np

import gpuzarr
from gpuzarr.backends.choice import choose_backend
from gpuzarr.cosmology.mock import lognormal_density
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import Settings


def main(cupy, cells=256, copies=64, rounds=9):
    for mode in ("fast", "dense"):
        measure(cupy, mode, cells, copies, rounds)


def measure(cupy, mode, cells, copies, rounds):
    field = np.log(lognormal_density(cells))
    bound = 1e-3 * float(np.ptp(field))
    array = cupy.concatenate([cupy.asarray(field)] * copies)
    out = cupy.empty(array.shape, array.dtype)
    stream = gpuzarr.compress(array, abs_error=bound, mode=mode)

    backend, depth = choose_backend("cuda", None), cells // 16
    chunks, outs = ([a[z : z + depth] for z in range(0, len(a), depth)] for a in (array, out))
    header = make_header(chunks[0].shape, array.dtype, Settings(abs_error=bound, mode=mode))
    bodies = [each[len(header.encoded) :] for each in backend.encode(header, chunks)]

    batch = f"{len(chunks)} chunks of {chunks[0].nbytes / 2**20:.3g} MiB"
    calls = {
        "device copy": lambda: out.__setitem__(..., array),
        "compress, one array": lambda: gpuzarr.compress(array, abs_error=bound, mode=mode),
        "decompress, one array": lambda: gpuzarr.decompress(stream, out=out),
        f"compress, {batch}": lambda: backend.encode(header, chunks),
        f"decompress, {batch}": lambda: backend.decode(header, bodies, outs),
    }
    seconds = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            cupy.cuda.runtime.deviceSynchronize()
            seconds[name].append(time.perf_counter() - start)

    out.fill(np.nan)
    backend.decode(header, bodies, outs)
    error = np.abs(out[-cells:].get().astype("f8") - field).max()
    assert error <= bound, f"the error {error} is over the bound {bound}"
    size, ratio = array.nbytes / 2**30, array.nbytes / stream.size
    print(f"{backend.name}, {mode}: {size:.3g} GiB at 1e-3 of its range, ratio {ratio:.2f}")
    for name, times in seconds.items():
        print(f"{name:40}{array.nbytes / statistics.median(times) / 1e9:8.0f} GB/s")


if __name__ == "__main__":
    import cupy

    main(cupy)
