"""Sizes of portable stores beside fast ones, and a check that they read without gpuzarr.

    python -m tests.benchmarks.portable CORPUS [--python OTHER]

CORPUS is a folder of .npy files. OTHER is a Python that has zarr and lacks gpuzarr.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import gpuzarr
from tests.benchmarks.corpus import RANGE_ERRORS, fill_values

READER = """
import importlib.util, pathlib, sys, warnings
import numpy as np, zarr
assert importlib.util.find_spec("gpuzarr") is None, "this Python has gpuzarr"
warnings.simplefilter("error")
paths = sorted(pathlib.Path(sys.argv[1]).glob("*/portable"))
for path in paths:
    array, expected = zarr.open_array(path, mode="r"), np.load(path.with_name("expected.npy"))
    values = array[...]
    if "scale_factor" in array.attrs:
        values = (values * array.attrs["scale_factor"]).astype(array.attrs["gpuzarr_dtype"])
    assert (values.dtype, values.tobytes()) == (expected.dtype, expected.tobytes()), path
print(f"{len(paths)} stores read bit for bit by zarr {zarr.__version__}, without gpuzarr")
"""


def sizes(file, bound, folder):
    """Returns the bytes of the fast, the portable and the plain store, and whether it is scaled."""
    keep = fill_values(np.load(file))
    fast = gpuzarr.compress_store(file, folder / "fast", range_error=bound, keep=keep)
    portable = gpuzarr.decompress_store(folder / "fast", folder / "portable", portable=True)
    plain = gpuzarr.decompress_store(folder / "fast", folder / "plain")
    np.save(folder / "expected.npy", gpuzarr.read(folder / "fast"))
    found = [report.compressed_nbytes for report in (fast, portable, plain)]
    return *found, bool(portable.arrays[0].scale_factor)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--python")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for bound in RANGE_ERRORS:
            rows = {
                file.stem: sizes(file, bound, Path(scratch, f"{file.stem}-{bound}"))
                for file in sorted(arguments.corpus.glob("*.npy"))
            }
            print(f"\nrange_error {bound:<12g} portable  plain, over the fast store's size")
            for name, (fast, portable, plain, is_scaled) in rows.items():
                note = "" if is_scaled else "  not scaled"
                print(f"{name:26}{portable / fast:7.2f}{plain / fast:7.2f}{note}")
            fast, *others, _ = map(np.array, zip(*rows.values(), strict=True))
            for name, mean in ("geometric mean", geometric_mean), ("all together", np.sum):
                print(f"{name:26}" + "".join(f"{mean(o) / mean(fast):7.2f}" for o in others))
        if arguments.python:
            subprocess.run([arguments.python, "-I", "-c", READER, scratch], check=True)


if __name__ == "__main__":
    main()
