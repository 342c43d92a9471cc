"""Runs the jobs that `0.2.0-jobs.json` lists, and reads what they wrote with Zarr or h5py."""

import h5py
import numpy as np
import zarr

import gpuzarr
import gpuzarr.hdf5


def run(job, target):
    settings = dict(job["settings"])
    if slices := settings.get("slices"):
        settings["slices"] = {k: slice(*map(int, v.split(":"))) for k, v in slices.items()}
    return getattr(gpuzarr, job["function"])(job["source"], target, **settings)


def arrays_of(path):
    """Every array of numbers in a store, an HDF5 file or a folder of such files, by its path."""
    if files := sorted(path.glob("*.hdf5")):
        return {f"{f.name}/{key}": array for f in files for key, array in arrays_of(f).items()}
    if path.is_file():
        with h5py.File(path) as file:
            names = []
            file.visit(names.append)
            found = {n: file[n][...] for n in names if isinstance(file[n], h5py.Dataset)}
    else:
        root = zarr.open(path, mode="r")
        nodes = root.members(max_depth=None) if isinstance(root, zarr.Group) else [("", root)]
        found = {name: node[...] for name, node in nodes if isinstance(node, zarr.Array)}
    return {
        name: np.asarray(found[name]) for name in sorted(found) if found[name].dtype.kind in "iuf"
    }
