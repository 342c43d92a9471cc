"""Measures the figures of docs/particle-order.md, with the command line, on a synthetic snapshot.

    python -m tests.benchmarks.particle_order sort FOLDER --side 630
    python -m tests.benchmarks.particle_order region FOLDER --side 256
    python -m tests.benchmarks.particle_order sizes FOLDER --snapshot FILE

Unless one is given, the snapshot is a displaced lattice whose rows are scattered over the whole
box, which is the worst order to start from. It has 32 bytes a particle, and is kept in FOLDER for
the next run.
"""

import argparse
import contextlib
import hashlib
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import psutil

import gpuzarr
from gpuzarr.cosmology import read_region

BOX = 100.0
ROWS = 1 << 18


def write_snapshot(path, side):
    count, chance = side**3, np.random.default_rng(0)
    stride = next(n for n in range(int(count * 0.618), count) if math.gcd(n, count) == 1)
    lattice = np.arange(side) * BOX / side
    waves = (0.03 * BOX * np.sin(2 * np.pi * np.outer([1, 2, 3], lattice) / BOX)).astype("f4")
    noise = chance.standard_normal((2 * ROWS, 3), "f4")
    with h5py.File(path, "w") as file:
        counts = np.array([0, count, 0, 0, 0, 0], "u8")
        file.create_group("Header").attrs.update(
            NumPart_ThisFile=counts, NumPart_Total=counts, BoxSize=BOX, NumFilesPerSnapshot=1
        )
        group = file.create_group("PartType1")
        positions = group.create_dataset("Coordinates", (count, 3), "f4")
        velocities = group.create_dataset("Velocities", (count, 3), "f4")
        ids = group.create_dataset("ParticleIDs", (count,), "u8")
        for start in range(0, count, ROWS):
            stop = min(start + ROWS, count)
            numbers = (start * stride % count + np.arange(stop - start) * stride) % count
            places = np.unravel_index(numbers, (side,) * 3)
            shift = np.stack([waves[n][places[n - 1]] for n in range(3)], axis=1)
            jitter = [noise[n : n + stop - start] for n in chance.integers(ROWS, size=2)]
            home = np.stack([lattice[place] for place in places], axis=1).astype("f4")
            moved = home + shift + jitter[0] * np.float32(0.3 * BOX / side)
            positions[start:stop] = moved - np.floor(moved / np.float32(BOX)) * np.float32(BOX)
            velocities[start:stop] = 100 * shift + 50 * jitter[1]
            ids[start:stop] = numbers + 1


def forget(path):
    """Drop a file from the page cache, as one of terabytes would not be in it."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def compress(source, target, flags, kill_when=lambda: False):
    """Run the command, and return its seconds, its CPU seconds and any process's peak memory."""
    command = [sys.executable, "-m", "gpuzarr", "compress", source, target, "--preset", "cosmology"]
    start, peak, used = time.perf_counter(), 0, {}
    job = psutil.Popen([*command, *flags], stdout=subprocess.DEVNULL)
    while job.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, StopIteration):
            family = [job, *job.children(recursive=True)]
            for process in family:
                status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
                most = next(line for line in status if line.startswith("VmHWM"))
                peak = max(peak, int(most.split()[1]) << 10)
                used[process.pid] = sum(process.cpu_times()[:2])
            if kill_when():
                for process in family:
                    process.send_signal(signal.SIGKILL)
        time.sleep(0.1)
    return job.returncode, time.perf_counter() - start, sum(used.values()), peak


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def digest(store):
    total = hashlib.sha1()
    for path in files_in(store):
        total.update(str(path.relative_to(store)).encode() + path.read_bytes())
    return total.hexdigest()


def measure_sort(source, folder, arguments):
    store, order, seconds = folder / "store.zarr", ["--order", arguments.order], []
    for flags in [], order:
        shutil.rmtree(store, ignore_errors=True)
        forget(source)
        status, wall, cpu, peak = compress(source, store, flags)
        assert status == 0
        size = sum(path.stat().st_size for path in files_in(store))
        seconds.append(wall)
        print(f"{flags}: {wall:.1f} s, {cpu:.1f} CPU-s, {peak >> 20} MiB at most, {size:,} bytes")
    print(f"the sorted job takes {seconds[1] / seconds[0]:.2f} times as long", flush=True)
    if arguments.kill:
        expected, runs = digest(store), max(arguments.side**3 >> 23, 1)
        shutil.rmtree(store)
        for moment in f".gpuzarr-unfinished/sort/*/pass1/{runs}/0", "*/Coordinates/c/1/0":
            status, *_ = compress(source, store, order, lambda m=moment: any(store.glob(m)))
            assert status == -signal.SIGKILL
        assert compress(source, store, order)[0] == 0
        print("the same bytes after two kills:", digest(store) == expected)
    shutil.rmtree(store)


def measure_region(source, folder, arguments):
    store, chance = folder / "cells.zarr", np.random.default_rng(1)
    gpuzarr.compress_store(source, store, preset="cosmology", order="cells", overwrite=True)
    size = sum(path.stat().st_size for path in files_in(store))
    whole = {n: gpuzarr.read(store / "PartType1" / n) for n in ("Coordinates", "ParticleIDs")}
    read_region(store, 0, 1)  # which imports what it needs
    corners = [np.full(3, 0.45 * BOX), np.full(3, -0.05 * BOX), *chance.uniform(0, BOX, (10, 3))]
    for lower in corners:
        before, start = psutil.Process().io_counters().read_chars, time.perf_counter()
        found = read_region(store, lower, lower + BOX / 10)["PartType1/ParticleIDs"]
        seconds, read = time.perf_counter() - start, psutil.Process().io_counters().read_chars
        rows = np.arange(len(whole["Coordinates"]))
        for axis in range(3):
            rows = rows[(whole["Coordinates"][rows, axis] - lower[axis]) % BOX < BOX / 10]
        is_same = np.array_equal(found, whole["ParticleIDs"][rows])
        share = 100 * (read - before) / size
        print(f"{lower.round(1)}: {share:.2f}% read in {seconds:.3f} s, as a full read: {is_same}")
    shutil.rmtree(store)


def measure_sizes(source, folder, _):
    store = folder / "store.zarr"
    loose = {"Coordinates": {"abs_error": "0.01spacing"}, "Velocities": {"range_error": 1e-3}}
    orders = {}, {"order": "ids"}, {"order": "ids", "keep_order": True}, {"order": "cells"}
    for name, fields in ("the preset", None), ("looser bounds", loose):
        settings, bits = {"preset": "cosmology", "mode": "dense", "fields": fields}, []
        for order in orders:
            report = gpuzarr.compress_store(source, store, overwrite=True, **settings, **order)
            count = sum(a.shape[0] for a in report.arrays if a.path.endswith("/Coordinates"))
            bits.append(8 * report.compressed_nbytes / count)
            print(f"{name}, {order}: {bits[-1]:.1f} bits, {bits[0] / bits[-1]:.2f} times smaller")
    shutil.rmtree(store)


PARTS = {"sort": measure_sort, "region": measure_region, "sizes": measure_sizes}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--side", type=int, default=256, help="particles a side")
    parser.add_argument("--snapshot", type=Path, help="for sizes, in place of the synthetic one")
    parser.add_argument("--order", default="ids")
    parser.add_argument("--kill", action="store_true", help="also kill the job twice, and resume")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    source = arguments.snapshot or arguments.folder / f"snapshot-{arguments.side}.hdf5"
    if not (arguments.snapshot or source.exists()):
        write_snapshot(source, arguments.side)
    PARTS[arguments.part](source, arguments.folder, arguments)


if __name__ == "__main__":
    main()
