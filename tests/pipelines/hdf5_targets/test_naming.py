"""A target's name asks for a file only where version 0.1.0 made no store of that name."""

import h5py
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.cli.main import main

VALUES = np.arange(12.0).reshape(3, 4)


@pytest.fixture
def run(tmp_path):
    np.save(tmp_path / "in.npy", VALUES)
    words = ["compress", "--lossless", str(tmp_path / "in.npy")]
    return lambda target, *flags: main([*words, str(target), *flags])


@pytest.mark.parametrize(("name", "file_format"), [("out.nc", "netcdf"), ("out.H5", "hdf5")])
def test_python_makes_a_store_of_any_name_and_the_command_knows_it(
    name, file_format, run, tmp_path, capsys
):
    [warning] = gpuzarr.compress_store(tmp_path / "in.npy", tmp_path / name, lossless=True).warnings
    assert warning.endswith(f"or for a file, give file_format='{file_format}'")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / name), VALUES)
    assert run(tmp_path / name) == 0
    assert "already finished" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "flags", "is_file"),
    [
        ("out.nc4", [], True),
        ("out.HDF5", [], True),
        ("out.nc", ["--format", "zarr"], False),
        ("out.he5", [], False),
        ("out.hdf", [], False),
        ("out.he5", ["--format", "hdf5"], True),
    ],
)
def test_the_command_goes_by_the_name(name, flags, is_file, run, tmp_path):
    assert run(tmp_path / name, *flags) == 0
    if is_file:
        with h5py.File(tmp_path / name) as root:
            np.testing.assert_array_equal(root["in"], VALUES)
    else:
        np.testing.assert_array_equal(zarr.open_array(tmp_path / name), VALUES)


def test_the_command_refuses_zarrs_layout_for_a_file(run, tmp_path, capsys):
    assert run(tmp_path / "out.nc", "--zarr-format", "2") == 2
    assert "--zarr-format is for Zarr stores" in capsys.readouterr().err
    assert not (tmp_path / "out.nc").exists()
