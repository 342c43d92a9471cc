"""Sets gpuzarr beside SZ3, zfp and SPERR on a Gaussian field with a power spectrum of k^-4.

    python -m tests.benchmarks.smooth_cube [--side 512] [--range-error 1e-2 1e-3 1e-4]

The peers are hdf5plugin's, on one chunk in a file in memory. Speeds are in processor time.
"""

import argparse
import io
import time
from functools import partial

import h5py
import hdf5plugin
import numpy as np

import gpuzarr


def gaussian_field(side, index=-4.0):
    """A periodic cube of float32."""
    k, half = np.fft.fftfreq(side).astype("f4"), np.fft.rfftfreq(side).astype("f4")
    squares = k[:, None, None] ** 2 + k[:, None] ** 2 + half**2
    squares[0, 0, 0] = np.inf
    waves = np.fft.rfftn(np.random.default_rng(0).standard_normal((side,) * 3, "f4"))
    waves *= squares ** (index / 4)
    return np.fft.irfftn(waves, (side,) * 3, axes=(0, 1, 2)).astype("f4", copy=False)


def ours(mode, field, bound):
    """Compress, and return the size and a way to decompress."""
    stream = gpuzarr.compress(field, abs_error=bound, mode=mode, threads=1)
    return len(stream), lambda: gpuzarr.decompress(stream, threads=1)


def peer(make_filter, field, bound):
    """The same through an HDF5 filter."""
    memory = io.BytesIO()
    with h5py.File(memory, "w") as file:
        dataset = file.create_dataset("x", data=field, chunks=field.shape, **make_filter(bound))
        file.flush()
        size = dataset.id.get_storage_size()

    def decode():
        with h5py.File(memory) as file:
            return file["x"][...]

    return size, decode


CONTENDERS = {
    **{mode: partial(ours, mode) for mode in ("fast", "dense", "archive")},
    "SZ3": partial(peer, lambda bound: hdf5plugin.SZ3(absolute=bound)),
    "zfp": partial(peer, lambda bound: hdf5plugin.Zfp(accuracy=bound)),
    "SPERR": partial(peer, lambda bound: hdf5plugin.Sperr(absolute=bound)),
}


def main():
    """Print a row for each bound and contender."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument("--range-error", type=float, nargs="+", default=[1e-2, 1e-3, 1e-4])
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    arguments = parser.parse_args()
    field = gaussian_field(arguments.side)
    print("range_error  codec       ratio  error/bound  encode GB/s  decode GB/s")
    for range_error in arguments.range_error:
        bound = range_error * float(np.ptp(field))
        for name in arguments.only:
            start = time.process_time()
            size, decode = CONTENDERS[name](field, bound)
            middle = time.process_time()
            decoded = decode()
            speeds = [
                field.nbytes / 1e9 / s for s in (middle - start, time.process_time() - middle)
            ]
            error = max(
                np.abs(a.astype("f8") - b).max() for a, b in zip(field, decoded, strict=True)
            )
            print(
                f"{range_error:<13g}{name:8}{field.nbytes / size:9.1f}{error / bound:13.3f}"
                f"{speeds[0]:13.3f}{speeds[1]:13.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
