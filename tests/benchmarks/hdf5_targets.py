"""Times `compress` of one snapshot into Zarr and into HDF5, as a set of files and as one file.

python -m tests.benchmarks.hdf5_targets FOLDER [MILLIONS OF PARTICLES]
"""

import sys
import tempfile
from pathlib import Path

import gpuzarr
from tests.support.snapshots import particles, write_hdf5


def main(parent, millions=32):
    with tempfile.TemporaryDirectory(dir=parent) as name:
        folder, fields = Path(name), particles((0, int(millions) * 10**6, 0, 0, 0, 0))
        for files in (8, 1):
            source = write_hdf5(folder / f"snap_{files}", fields, files)[0]
            for file_format in ("zarr", "hdf5"):
                target = folder / f"{file_format}_{files}"
                options = {"preset": "cosmology", "file_format": file_format}
                report = gpuzarr.compress_store(source, target, **options)
                print(
                    f"{report.nbytes / 1e9:.2f} GB in {files} files to {file_format}: "
                    f"{report.gb_per_second:.2f} GB/s, ratio {report.ratio:.3f}"
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
