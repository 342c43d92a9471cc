"""The files that the manual's pages take for granted. A tutorial makes its own."""

from pathlib import Path

import h5py
import numpy as np
import xarray

from gpuzarr.cosmology import write_zeldovich_snapshot
from tests.support.awkward import field
from tests.support.series import write_steps
from tests.support.toolchain import ROOT


def write_samples(folder):
    values, axes = field((4, 30, 40)), ("time", "lat", "lon")
    run = xarray.Dataset({"TS": (axes, values), "PRECT": (axes, np.abs(values))})
    run.to_netcdf(folder / "run.nc")
    run[["TS"]].to_netcdf(folder / "plain.nc", encoding={"TS": {"_FillValue": -999.0}})
    with h5py.File(folder / "plain.h5", "w") as file:
        file["field"] = field((32, 64, 64))
    for number, name in enumerate(["ts_1.nc", "ts_2.nc", "new.nc"]):
        write_steps(folder / name, range(3 * number, 3 * number + 3))
    write_zeldovich_snapshot(folder / "snapdir_099", 16, files=2)
    for number in range(2):
        write_zeldovich_snapshot(folder / "output" / f"snapdir_00{number}", 16, seed=number)
    (folder / "pipelines").symlink_to(ROOT / "pipelines")


if __name__ == "__main__":
    write_samples(Path.cwd())
