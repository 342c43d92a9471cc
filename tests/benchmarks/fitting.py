"""Measures how near a fitted store lands to its ratio, and a forecast to its job.

python -m tests.benchmarks.fitting corpus FOLDER   each .npy file in FOLDER, at 10 and 20
python -m tests.benchmarks.fitting large FOLDER    2 GB of uneven noise, which it writes there
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import gpuzarr


def corpus(folder):
    print("| Array | Ratio for 10 | Share | Ratio for 20 | Share |\n|---|---|---|---|---|")
    for path in sorted(folder.glob("*.npy")):
        cells = []
        for ratio in 10, 20:
            with tempfile.TemporaryDirectory() as scratch:
                report = gpuzarr.compress_store(path, Path(scratch, "out"), target_ratio=ratio)
            cells += f"{report.ratio:.2f}", f"{report.fit.range_error:g}"
        print("| " + " | ".join([path.stem, *cells]) + " |")


def large(folder):
    """The noise of each plane has its own size, which varies some thirty times."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        source, chance = Path(scratch, "in.npy"), np.random.default_rng(0)
        values = np.lib.format.open_memmap(source, "w+", "f4", (480, 1024, 1024))
        noise = chance.standard_normal((1024, 1024), "f4").cumsum(axis=1)
        for index in range(len(values)):
            size = np.exp(np.sin(index / 40) + chance.normal(0, 0.3))
            values[index] = np.roll(noise, chance.integers(1024, size=2), (0, 1)) * size
        values.flush()
        del values
        for settings in (
            {"target_ratio": 10},
            {"max_size": "100MB"},
            {"range_error": 1e-4, "mode": "dense"},
        ):
            predicted, start = gpuzarr.estimate_store(source, **settings), time.perf_counter()
            job = gpuzarr.compress_store(source, Path(scratch, "out"), overwrite=True, **settings)
            print(
                f"{settings}: predicted {predicted.compressed_nbytes / 1e6:.1f} MB in "
                f"{predicted.seconds:.1f} s; got {job.compressed_nbytes / 1e6:.1f} MB (ratio "
                f"{job.ratio:.2f}) in {job.seconds:.1f} s, or {time.perf_counter() - start:.1f} s "
                "with the fitting and the cluster's start"
            )


if __name__ == "__main__":
    {"corpus": corpus, "large": large}[sys.argv[1]](Path(sys.argv[2]))
