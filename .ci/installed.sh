#!/usr/bin/env bash
# Tries what a wheel must carry besides Python code: the recipes and the HDF5 filter. Run it in an
# empty folder outside the checkout, with an environment that has gpuzarr and h5py on the PATH.
set -euo pipefail

python - <<'PYTHON'
import h5py
import numpy as np

with h5py.File("plain.h5", "w") as file:
    file["TS"] = np.random.default_rng(0).normal(size=(8, 32, 64)).astype("f4").cumsum(axis=2)
PYTHON

for recipe in archive browse climate; do
    gpuzarr compress plain.h5 "$recipe.zarr" --recipe "$recipe"
done
gpuzarr verify climate.zarr --against plain.h5

gpuzarr compress plain.h5 small.h5 --abs-error 0.01
HDF5_PLUGIN_PATH=$(gpuzarr doctor --plugin-path) python - <<'PYTHON'
import sys

import h5py

plain, small = (h5py.File(name)["TS"] for name in ("plain.h5", "small.h5"))
assert 0 < abs(small[...].astype("f8") - plain[...]).max() <= 0.01
assert small.id.get_storage_size() < plain.nbytes / 2
assert "gpuzarr" not in sys.modules
PYTHON
