"""Opening a NetCDF 4 file takes work in proportion to its number of variables."""

import sys

import h5py

from gpuzarr.sources.opening import open_source
from tests.benchmarks.netcdf import write_many_variables


def calls_to_open(path):
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        open_source(path)
    finally:
        sys.setprofile(None)
    return calls


def test_ten_times_the_variables_take_ten_times_the_calls(tmp_path):
    few, many = (write_many_variables(tmp_path / f"{n}.nc", n) for n in (8, 80))
    open_source(few)  # for its imports
    assert calls_to_open(many) <= 10 * calls_to_open(few)


def test_hdf5_is_never_made_to_search_the_file_for_a_name(tmp_path, monkeypatch):
    """It does so, within one call, for the name of an object that a reference has led to."""
    unnamed, named = [], []
    follow, get_name = h5py.h5ds.iterate, h5py.h5i.get_name

    def iterate(dataset, axis, visit, *start):
        return follow(dataset, axis, lambda scale: unnamed.append(scale) or visit(scale), *start)

    monkeypatch.setattr(h5py.h5ds, "iterate", iterate)
    monkeypatch.setattr(h5py.h5i, "get_name", lambda node: named.append(node) or get_name(node))
    source = open_source(write_many_variables(tmp_path / "in.nc", 5))
    assert {array.dimension_names for array in source.arrays} == {("time", "x")}
    assert len(unnamed) == 10
    assert named
    assert not set(map(id, unnamed)) & set(map(id, named))
