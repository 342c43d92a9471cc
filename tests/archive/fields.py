"""Fields for the archive mode's tests, and a way to get its bricks even where dense is smaller."""

import sys

import numpy as np

from gpuzarr.backends.arrays import as_array
from gpuzarr.backends.choice import choose_backend
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import check_settings


def smooth(shape, dtype="f4"):
    """A sum of waves about 20, which is far smaller in bricks than in the dense mode."""
    axes = np.indices(shape, sparse=True)
    waves = (
        np.sin(sum(a / (13 + 9 * k + 5 * n) for n, a in enumerate(axes)) + k) for k in range(3)
    )
    return np.asarray(20 + 5 * sum(waves)).astype(dtype)


def holed(shape, dtype="f4"):
    """The same about zero, with a value of every class. -1000 is to be kept."""
    array = (smooth(shape, "f8") - 20).astype(dtype)
    flat = array.reshape(-1)
    flat[:3], flat[40:90], flat[100:106] = np.nan, -1000, [np.inf, -np.inf, 0, -0.0, -np.nan, 6e4]
    flat.view(f"u{array.itemsize}")[110:112] = 1, 2 ** (8 * array.itemsize - 1) - 2
    return array


def in_bricks(array, device="cpu", **settings):
    """The stream of bricks, for an array in native byte order."""
    backend = choose_backend(device, None, as_array(array))
    header = make_header(array.shape, array.dtype, check_settings(mode="archive", **settings))
    assert header.mode == "archive"
    with backend.current():
        return backend.archive_coder(header).encode([backend.place(array)], [sys.maxsize])[0]
