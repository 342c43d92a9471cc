"""Measures the pipeline as whole commands: python -m tests.benchmarks.pipeline PART FOLDER

speed   beside dask.array.to_zarr with its default zstd, and with zfpy (pip install zfpy==1.0.1)
memory  the peak of all processes together, from a small source and from a large one
sparse  a 14 TB store of 14 million chunks, a few hundred of them real
kills   kill -9 at random moments, and each resumed store compared with a clean run's
snapshot  a mock snapshot of 8 GiB in 16 files, beside a copy of them, and its verification
"""

import argparse
import contextlib
import hashlib
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import zarr

from gpuzarr.cosmology import write_zeldovich_snapshot
from gpuzarr.cosmology.mock import lognormal_density

SIDE = 1024
BOUND = 0.01
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
PEER = """
import sys, dask.array, numpy
source, target, codec, bound = sys.argv[1:]
if source.endswith(".npy"):
    array = dask.array.from_array(numpy.load(source, mmap_mode="r"), (16, 1024, 1024), name=False)
else:
    array = dask.array.from_zarr(source)
options = {}
if codec == "zfpy":
    import numcodecs
    options = {"zarr_format": 2, "compressors": numcodecs.ZFPY(tolerance=float(bound))}
array.to_zarr(target, **options)
"""


def make_source(folder, gib, kind):
    """Copies of a mock density field, each scaled a little differently. Uncompressed."""
    path, shape = folder / f"{gib}GiB.{kind}", (256 * gib, SIDE, SIDE)
    if not path.exists():
        field = lognormal_density(256)
        slab = np.block(
            [[field * np.float32(1 + (4 * y + x) / 97) for x in range(4)] for y in range(4)]
        )
        if kind == "npy":
            array = np.lib.format.open_memmap(path, "w+", "f4", shape)
        else:
            chunks = (64, 256, 256)
            array = zarr.create_array(
                path, shape=shape, dtype="f4", chunks=chunks, compressors=None
            )
        for index in range(gib):
            array[256 * index : 256 * (index + 1)] = slab * np.float32(1 + index / 100)
        os.sync()
    return path


def compress(source, target, *flags):
    bound = () if flags[0].endswith(("-error", "preset")) else ("--abs-error", str(BOUND))
    return [sys.executable, "-m", "gpuzarr", "compress", source, target, *bound, *flags]


def remove(target):
    shutil.rmtree(target, ignore_errors=True)
    os.sync()
    time.sleep(3)  # a disk goes on discarding for a while


def timed(command):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def watched(command):
    """Seconds, and the peak in MiB of the resident memory of all its processes added up."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, **QUIET) as job:
        while job.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [job, *job.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in family))
            time.sleep(0.02)
    assert job.returncode == 0, command
    return time.perf_counter() - start, peak / 2**20


def speed(folder, gib=4, rounds=3):
    target = folder / "out.zarr"
    for kind in ("npy", "zarr"):
        source = make_source(folder, gib, kind)
        peer = [sys.executable, "-c", PEER, source, target]
        commands = {
            "gpuzarr 0.1": compress(source, target, "--abs-error", "0.1"),
            "zfpy 0.1": [*peer, "zfpy", "0.1"],
            "gpuzarr 0.01": compress(source, target, "--abs-error", "0.01"),
            "zfpy 0.01": [*peer, "zfpy", "0.01"],
            "gpuzarr range 1e-3": compress(source, target, "--range-error", "1e-3"),
            "zstd": [*peer, "zstd", "0"],
        }
        times, sizes = {name: [] for name in commands}, {}
        for _ in range(rounds):
            for name, command in commands.items():
                remove(target)
                times[name].append(timed(command))
                sizes[name] = sum(p.stat().st_size for p in target.rglob("*") if p.is_file())
        for name, all_seconds in times.items():
            seconds, nbytes = statistics.median(all_seconds), gib * 2**30
            print(
                f"{source.name:10} {name:22} {seconds:6.2f} s {nbytes / seconds / 1e9:5.2f} GB/s "
                f"ratio {nbytes / sizes[name]:5.2f}",
                flush=True,
            )


def memory(folder):
    for kind in ("npy", "zarr"):
        for gib in (2, 20):
            source, target = make_source(folder, gib, kind), folder / "out.zarr"
            remove(target)
            seconds, peak = watched(compress(source, target, "--workers", "2"))
            print(f"{source.name:11} compress {seconds:6.1f} s {peak:5.0f} MiB", end=", ")
            verify = [sys.executable, "-m", "gpuzarr", "verify", target, "--against", source]
            print("verify {:6.1f} s {:5.0f} MiB".format(*watched(verify)), flush=True)
        shutil.rmtree(source) if source.is_dir() else source.unlink()


def sparse(folder):
    source, target, chance = folder / "sparse.zarr", folder / "out.zarr", random.Random(0)
    field = lognormal_density(64)
    for real in (100, 400):
        shape = (64 * 1400, 6400, 6400)
        array = zarr.create_array(source, shape=shape, dtype="f4", chunks=(64,) * 3, overwrite=True)
        for _ in range(real):
            array.blocks[tuple(map(chance.randrange, array.cdata_shape))] = field
        remove(target)
        planning = timed(compress(source, target, "--dry-run"))
        seconds, peak = watched(compress(source, target, "--workers", "2"))
        timed([sys.executable, "-m", "gpuzarr", "verify", target, "--against", source])
        print(
            f"{array.nbytes / 1e12:.1f} TB, {real} of {array.nchunks} chunks: planned in "
            f"{planning:.2f} s, finished in {seconds:.1f} s and {peak:.0f} MiB, verified",
            flush=True,
        )


def snapshot(folder, rounds=3):
    source, target = folder / "snapdir", folder / "out.zarr"
    if not source.exists():
        write_zeldovich_snapshot(source, 675, files=16)
    nbytes = sum(path.stat().st_size for path in source.iterdir())
    commands = {
        "cp": ["cp", "-r", source, target],
        "cp and sync": ["sh", "-c", 'cp -r "$0" "$1" && sync "$1"/*', source, target],
        "gpuzarr": compress(source, target, "--preset", "cosmology", "--workers", "2"),
    }
    times = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            remove(target)
            times[name].append(timed(command))
    for name, seconds in times.items():
        print(
            f"{name:12} {nbytes / statistics.median(seconds) / 1e9:5.2f} GB/s", np.round(seconds, 1)
        )
    remove(target)
    verify = [sys.executable, "-m", "gpuzarr", "verify", target, "--against", source]
    for name, command in {
        "compress": commands["gpuzarr"],
        "verify with P(k)": [*verify, "--workers", "2", "--power-spectrum"],
    }.items():
        print("{:17} {:6.1f} s {:5.0f} MiB".format(name, *watched(command)), flush=True)


def digests(store):
    files = (path for path in store.rglob("*") if path.is_file())
    return {str(p.relative_to(store)): hashlib.sha256(p.read_bytes()).digest() for p in files}


def kills(folder, count=20):
    source, target, chance = make_source(folder, 2, "zarr"), folder / "out.zarr", random.Random(0)
    command = compress(source, target, "--range-error", "1e-4", "--workers", "2")
    remove(target)
    seconds, clean, killed = timed(command), digests(target), 0
    while killed < count:
        remove(target)
        moment = chance.uniform(0.3, 1) * seconds
        with psutil.Popen(command, start_new_session=True, **QUIET) as job:
            time.sleep(moment)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
        if job.returncode == 0:  # it ended first, which shows nothing
            seconds = moment
            continue
        assert job.returncode == -signal.SIGKILL
        shards, killed = len(list(target.glob("c/*/*/*"))), killed + 1
        timed(command)
        assert digests(target) == clean
        print(f"{killed:2}: killed at {moment:.2f} s with {shards} shards, same bytes", flush=True)

    remove(target)
    with psutil.Popen(command, **QUIET) as job:
        while not any(target.glob("c/*/*/*")):
            assert job.poll() is None
            time.sleep(0.01)
        job.children()[0].children()[0].kill()
    assert job.returncode == 0
    assert digests(target) == clean
    print("killed one worker: the job finished, same bytes")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, memory, sparse, kills, snapshot)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path, help="for up to 30 GiB of scratch files")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    parts[arguments.part](arguments.folder)
