"""Write an array into a Zarr store a slab at a time, and read it back."""

import tempfile

import numpy as np
import zarr

import gpuzarr

y, x = np.mgrid[-1:1:90j, -3:3:180j]
temperature = np.stack([288 + 25 * np.cos(2 * y) * np.sin(x + day / 9) for day in range(30)])
temperature[:, np.hypot(x, y) < 0.4] = np.nan

with tempfile.TemporaryDirectory() as folder:
    store = zarr.create_array(
        folder,
        shape=temperature.shape,
        dtype=temperature.dtype,
        chunks=(10, 90, 90),
        fill_value=np.nan,
        serializer=gpuzarr.GPUZarrCodec(abs_error=0.01),
        compressors=None,
    )
    # Each write rewrites whole chunks, and the days that are already there lose nothing more.
    for day, values in enumerate(temperature):
        store[day] = values

    error = np.nanmax(np.abs(store[:] - temperature))
    print(f"ratio {store.nbytes / store.nbytes_stored():.1f}, largest error {error:.5f}")
    assert error <= 0.01
