"""Files whose char variables have different widths are joined, as xarray joins them."""

import numpy as np
import pytest
import xarray

import gpuzarr


@pytest.mark.parametrize(("kind", "form"), [("S", "NETCDF4"), ("U", "NETCDF3_CLASSIC")])
def test_text_gets_the_greatest_width(kind, form, tmp_path):
    words = np.array(["ab", "cdefg", "h"], kind)
    files = [tmp_path / f"{n}.nc" for n in range(3)]
    for n, file in enumerate(files):
        part = xarray.Dataset({"site": ("time", np.array([words[n].item()]))}, {"time": [n]})
        part.to_netcdf(file, format=form, engine="netcdf4")
    store, back = tmp_path / "out.zarr", tmp_path / "back.nc"
    gpuzarr.compress_store(files[:2], store, join="time", lossless=True)
    gpuzarr.compress_store(files[2], store, append="time")
    assert xarray.open_zarr(store).site.values.tolist() == words.tolist()
    for given in files, files[0], files[2]:
        assert gpuzarr.verify_store(store, given).problems == ()
    gpuzarr.decompress_store(store, back)
    assert xarray.load_dataset(back).site.values.tolist() == words.tolist()
