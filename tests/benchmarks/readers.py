"""Times the reading of compressed sources by one thread of a process, and by several.

    python -m tests.benchmarks.readers [--threads 2] [--megabytes 256] [--folder DIR]

Each source is read through gpuzarr's reader and through its own library, a block at a time, from
the page cache. The figures are GB/s of decoded values, the best of three runs.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import zarr
from zarr.codecs import BloscCodec, GzipCodec, ZstdCodec

from gpuzarr import text
from gpuzarr.sources.opening import open_source

CHUNK, BLOCK = (1, 512, 512), 16
HDF5 = {
    "deflate, shuffle": {"compression": "gzip", "compression_opts": 1, "shuffle": True},
    "the same, Fletcher-32": {
        "compression": "gzip",
        "compression_opts": 1,
        "shuffle": True,
        "fletcher32": True,
    },
    "Blosc LZ4": hdf5plugin.Blosc("lz4"),
    "zstd": hdf5plugin.Zstd(1),
}
ZARR = {
    "Blosc LZ4": {"compressors": BloscCodec(cname="lz4", shuffle="shuffle")},
    "gzip": {"compressors": GzipCodec(level=1)},
    "zstd": {"compressors": ZstdCodec(level=1)},
    "zstd, in shards": {"compressors": ZstdCodec(level=1), "shards": (BLOCK, *CHUNK[1:])},
}


def sources(folder, values):
    """Writes each, and gives its name, its path and the array as its library opens it."""
    for number, (name, options) in enumerate(HDF5.items()):
        with h5py.File(path := folder / f"{number}.h5", "w") as root:
            root.create_dataset("a", data=values, chunks=CHUNK, **options)
        with h5py.File(path) as root:
            yield f"HDF5, {name}", path, root["a"]
    for number, (name, options) in enumerate(ZARR.items()):
        path = folder / f"{number}.zarr"
        yield f"Zarr, {name}", path, zarr.create_array(path, data=values, chunks=CHUNK, **options)


def speed(read, values, threads):
    def work(first):
        scratch = np.empty(values[:BLOCK].nbytes, np.uint8)
        for start in range(first * BLOCK, len(values), threads * BLOCK):
            read((slice(start, start + BLOCK), *(slice(0, n) for n in CHUNK[1:])), scratch)

    def seconds():
        start = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, range(threads)))
        return time.perf_counter() - start

    return f"{values.nbytes / min(seconds() for _ in range(3)) / 1e9:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--megabytes", type=int, default=256)
    parser.add_argument("--folder", help="where the sources are written")
    options = parser.parse_args()
    steps = np.random.default_rng(0).standard_normal(
        (max(options.megabytes // BLOCK, 1) * BLOCK, *CHUNK[1:]), "f4"
    )
    values, rows, counts = (280 + steps.cumsum(axis=-1)).round(2), [], (1, options.threads)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        for name, path, array in sources(Path(folder), values):
            ours = open_source(path).arrays[0].reader.read
            readers = ours, lambda region, _, array=array: array[region]
            rows.append([name, *(speed(read, values, n) for read in readers for n in counts)])
    heads = [f"{who}, {text.counted(n, 'thread')}" for who in ("ours", "library") for n in counts]
    print(text.table(["source", *heads], rows))


if __name__ == "__main__":
    main()
