"""Measures a join of many small files, and kills appends. docs/joining.md has the figures.

python -m tests.benchmarks.series files FOLDER [COUNT]
python -m tests.benchmarks.series kills FOLDER [COUNT]
"""

import contextlib
import os
import pty
import random
import select
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import xarray

import gpuzarr
from tests.support.series import values_at, write_steps

COMMAND = [sys.executable, "-m", "gpuzarr", "compress"]


def watched(arguments):
    """Runs a command on a terminal, and returns a line on its time, memory, files and first bar."""
    reader, writer = pty.openpty()
    start, shown, bar, memory, files = time.perf_counter(), b"", None, 0, 0
    terminal = {"stderr": writer, "env": os.environ | {"TERM": "xterm"}}
    process = psutil.Popen(arguments, stdout=subprocess.DEVNULL, **terminal)
    while process.poll() is None:
        if select.select([reader], [], [], 0.02)[0]:
            shown = shown[-100:] + os.read(reader, 1 << 16)
            bar = bar or (b"Opening" in shown and time.perf_counter() - start)
        with contextlib.suppress(psutil.Error):
            memory, files = max(memory, process.memory_info().rss), max(files, process.num_fds())
            used = sum(process.cpu_times()[:2])
    assert process.returncode == 0, shown
    return (
        f"{time.perf_counter() - start:.1f} s ({used:.1f} s of CPU), {memory / 1e6:.0f} MB, "
        f"{files} open files, a bar after {bar:.2f} s"
    )


def join_files(folder, most=2000):
    """Joins a tenth of the files and then all, in NetCDF 4, with times that differ in units."""
    names = random.Random(0).sample(range(most), most)
    for day, name in enumerate(names):
        path = folder / f"{'few' if day < most // 10 else 'rest'}_{name}.nc"
        units = {"times": [24.0 * day], "units": "hours since 2000-01-01"} if day % 2 else {}
        write_steps(path, [day], shape=(24, 36), format="NETCDF4", **units)
    for count, pattern in (most // 10, "few_*.nc"), (most, "*.nc"):
        store = folder / f"{count}.zarr"
        flags = ["--join", "time", "--abs-error", "0.01"]
        print(f"{count} files:", watched([*COMMAND, folder / pattern, store, *flags]))
        found = xarray.open_zarr(store, decode_times=False)
        assert (found.time == np.arange(count)).all()
        assert abs(found.TS.values.astype("f8") - values_at(range(count), (24, 36))).max() <= 0.01


def kill_appends(folder, count=20):
    """Kills an append at times spread from its taking the lock to its end, and runs it again."""
    shape, old, new = (96, 144), 5, 45
    first = write_steps(folder / "first.nc", range(old), shape=shape)
    later = write_steps(folder / "later.nc", range(old, new), shape=shape)
    begun, store, expected = (
        folder / "begun.zarr",
        folder / "out.zarr",
        values_at(range(new), shape),
    )
    gpuzarr.compress_store(first, begun, abs_error=0.01, chunks=(2, 48, 72), shards=(4, 48, 144))
    earlier, lock = xarray.open_zarr(begun).TS.values, store / ".gpuzarr-unfinished" / "lock-1"

    def started():
        shutil.rmtree(store, ignore_errors=True)
        shutil.copytree(begun, store)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen([*COMMAND, later, store, "--append", "time"], **quiet)
        while not lock.exists() and process.poll() is None:
            time.sleep(0.001)
        return process, time.perf_counter()

    def length():
        views = [xarray.open_zarr(store, consolidated=flag).load() for flag in (True, False)]
        assert views[0].identical(views[1])
        values = views[0].TS.values
        assert (values[:old] == earlier).all()
        assert abs(values.astype("f8") - expected[: len(values)]).max() <= 0.01
        return len(values)

    process, start = started()
    while lock.exists():
        time.sleep(0.001)
    seconds, lengths = time.perf_counter() - start, []
    process.wait()
    for share in np.linspace(0, 1, count):
        process, _ = started()
        time.sleep(share * seconds)
        process.kill()
        process.wait()
        lengths.append(length())
        gpuzarr.compress_store(later, store, append="time")
        assert (lengths[-1], length()) in ((old, new), (new, new))
        assert gpuzarr.verify_store(store, [first, later]).ok
    print(
        f"{count} kills: {lengths.count(old)} left the old length and {lengths.count(new)} the new"
    )


if __name__ == "__main__":
    part, place, *number = sys.argv[1:]
    Path(place).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=place) as folder:
        {"files": join_files, "kills": kill_appends}[part](Path(folder), *map(int, number))
