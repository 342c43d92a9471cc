"""Times the opening of NetCDF 4 files of 1,000 and 10,000 variables.

python -m tests.benchmarks.netcdf
"""

import tempfile
import time
from pathlib import Path

import netCDF4

from gpuzarr.sources.opening import open_source


def write_many_variables(path, count):
    with netCDF4.Dataset(path, "w") as root:
        root.createDimension("time", None)
        root.createDimension("x", 4)
        for number in range(count):
            root.createVariable(f"v{number}", "f4", ("time", "x")).units = "K"
    return path


def main():
    with tempfile.TemporaryDirectory() as folder:
        open_source(write_many_variables(Path(folder, "imports.nc"), 1))
        for count in (1000, 10_000):
            path = write_many_variables(Path(folder, f"{count}.nc"), count)
            start = time.process_time()
            open_source(path)
            print(f"{count:,} variables open in {time.process_time() - start:.2f} s of CPU time")


if __name__ == "__main__":
    main()
