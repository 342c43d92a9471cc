"""Programs that know nothing of gpuzarr find the filter through HDF5_PLUGIN_PATH alone."""

import os
import re
import shlex
import subprocess
import sys

import h5py
import netCDF4
import numpy as np
import pytest

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.format.hdf5_filter import FILTER_NAME
from gpuzarr.hdf5 import PLUGIN_PATH, Filter
from tests.archive.fields import smooth
from tests.support.checks import assert_same_bits, assert_within
from tests.support.toolchain import ROOT, need_programs

FIELD = smooth((32, 64, 64))
MODES = ["fast", "dense", "archive"]

READER = """
import sys, h5py, netCDF4, numpy
with h5py.File("small.h5") as file:
    first = [file[mode][:] for mode in sys.argv[1:]]
with netCDF4.Dataset("small.h5") as file:
    numpy.save("read.npy", [first, [file[mode][:].data for mode in sys.argv[1:]]])
assert "gpuzarr" not in sys.modules
"""


def run(*command, folder=PLUGIN_PATH):
    variables = os.environ | {"HDF5_PLUGIN_PATH": str(folder)}
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def output_of(*command):
    done = run(*command)
    assert done.returncode == 0, done.stderr
    return done.stdout


def command_in_the_manual(program):
    page = (ROOT / "docs" / "hdf5-filter.md").read_text()
    return shlex.split(re.search(rf"^{program} .*", page, re.MULTILINE)[0])


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Writes small.h5, with a dataset for each mode, and returns what each decodes to."""
    monkeypatch.chdir(tmp_path)
    values = FIELD[0]
    with h5py.File("small.h5", "w") as file:
        for mode in MODES:
            compression = Filter(abs_error=0.01, mode=mode)
            file.create_dataset(mode, data=values, chunks=values.shape, **compression)
    streams = [gpuzarr.compress(values, abs_error=0.01, mode=mode) for mode in MODES]
    assert [gpuzarr.inspect(stream).mode for stream in streams] == MODES
    return np.stack(list(map(gpuzarr.decompress, streams)))


def test_doctor_prints_the_folder_and_nothing_else(capsys):
    assert main(["doctor", "--plugin-path"]) == 0
    assert capsys.readouterr() == (f"{PLUGIN_PATH}\n", "")
    assert os.listdir(PLUGIN_PATH) == ["libh5gpuzarr.so"]  # noqa: PTH208


def test_h5py_and_netcdf4_read_without_gpuzarr(expected):
    output_of(sys.executable, "-c", READER, *MODES)
    assert_same_bits(np.load("read.npy"), np.stack([expected, expected]))


def test_h5dump_and_ncdump_read(expected):
    need_programs("h5dump", "ncdump")
    for mode, values in zip(MODES, expected, strict=True):
        output_of("h5dump", "-d", mode, "-b", "LE", "-o", "dump.bin", "small.h5")
        assert_same_bits(np.fromfile("dump.bin", "f4"), values.ravel())
        text = output_of("ncdump", "-p", "9", "-v", mode, "small.h5").rpartition(f"{mode} =")[2]
        assert_same_bits(np.array(text.partition(";")[0].split(","), "f4"), values.ravel())


@pytest.mark.usefixtures("expected")
def test_without_the_filter_the_remedy_shows(tmp_path):
    need_programs("h5dump")
    assert FILTER_NAME in run("h5dump", "-pH", "small.h5", folder=tmp_path).stdout
    done = run("h5dump", "--enable-error-stack", "small.h5", folder=tmp_path)
    assert done.returncode
    assert FILTER_NAME in done.stderr


def test_h5repack_writes_and_takes_the_filter_off_again(tmp_path, monkeypatch):
    need_programs("h5repack")
    monkeypatch.chdir(tmp_path)
    with h5py.File("plain.h5", "w") as file:
        file["field"] = FIELD
    output_of(*command_in_the_manual("h5repack"))
    output_of("h5repack", "-f", "NONE", "small.h5", "again.h5")
    stream = gpuzarr.compress(FIELD, abs_error=0.01)
    with h5py.File("small.h5") as small, h5py.File("again.h5") as again:
        assert small["field"].id.read_direct_chunk((0, 0, 0)) == (0, stream)
        assert again["field"].id.get_create_plist().get_nfilters() == 0
        assert_same_bits(again["field"][:], gpuzarr.decompress(stream))


def test_nccopy_keeps_the_mask_or_is_warned(tmp_path, monkeypatch):
    need_programs("nccopy")
    monkeypatch.chdir(tmp_path)
    values = np.ma.masked_where(FIELD[0] > 25, FIELD[0])
    with netCDF4.Dataset("plain.nc", "w") as file:
        axes = [file.createDimension(name, 64) for name in "yx"]
        file.createVariable("TS", "f4", axes, fill_value=-999, chunksizes=(40, 64))[:] = values
    assert "_FillValue" in run("nccopy", "-F", "TS,51024,0,0.01d", "plain.nc", "other.nc").stderr
    done = run(*command_in_the_manual("nccopy"))
    assert (done.returncode, done.stderr) == (0, "")
    with netCDF4.Dataset("small.nc") as file:
        found = file["TS"][:]
    assert np.array_equal(found.mask, values.mask)
    assert_within(found.compressed(), values.compressed(), 0.01)
    assert not np.array_equal(found.compressed(), values.compressed())


CARELESS_WRITER = """
import ctypes, h5py, numpy
file = h5py.File("open.h5", "w")
options = {"compression": 51024, "compression_opts": (1,), "chunks": (4096,)}
file.create_dataset("closed", data=numpy.arange(4096), **options)
left_open = file.create_dataset("left open", data=numpy.arange(4096), **options)
ctypes.CDLL(None).exit(0)
"""


def test_a_chunk_that_hdf5_flushes_while_the_program_exits_is_stored(tmp_path, monkeypatch):
    """By then, the C++ runtime has destroyed the filter's static and thread-local objects."""
    monkeypatch.chdir(tmp_path)
    output_of(sys.executable, "-c", CARELESS_WRITER)
    with h5py.File("open.h5") as file:
        assert file["left open"].id.get_storage_size() < 4096
        assert_same_bits(file["left open"][:], np.arange(4096))
