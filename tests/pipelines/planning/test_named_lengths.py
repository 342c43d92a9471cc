"""Chunks and shards by the names of dimensions."""

import json

import dask.array
import numpy as np
import pytest
import xarray

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.errors import UsageError


def dataset(shape=(1000, 192, 288)):
    values = dask.array.zeros(shape, dtype="f4", chunks=(10, -1, -1))
    return xarray.Dataset(
        {"TS": (("time", "lat", "lon"), values), "zonal": (("lat", "time"), values[..., 0].T)},
        {"time": np.arange(shape[0])},
    )


def layouts(target, source=None, **settings):
    source = dataset() if source is None else source
    plan = gpuzarr.compress_store(source, target, abs_error=1, dry_run=True, **settings)
    return {array.path: (array.chunks, array.shards) for array in plan.arrays}


def test_each_array_gets_the_lengths_of_its_own_dimensions(target):
    found = layouts(target, chunks={"time": 1, "lat": 96}, shards={"time": 100})
    assert found["TS"] == ((1, 96, 288), (100, 192, 288))
    assert found["zonal"] == ((96, 1), (192, 100))
    assert found["time"][0] == (1000,)


def test_the_other_axes_are_cut_to_the_usual_size_unless_asked_for_whole(target):
    [chunks, shards] = layouts(target, chunks={"time": -1}, shards={"lat": 30})["TS"]
    assert chunks[0] == 1000
    assert 1 << 20 < 4 * np.prod(chunks) <= 4 << 20
    assert shards[1] == 30
    assert not any(np.mod(shards, chunks))
    assert layouts(target, chunks={"time": 500, "lat": -1, "lon": -1})["TS"][0] == (500, 192, 288)


def test_a_recipe_may_have_names(tmp_path, target):
    (tmp_path / "r.toml").write_text("chunks = {time = 5}\n[fields.'z*']\nchunks = {lat = 8}\n")
    found = layouts(target, recipe=tmp_path / "r.toml")
    assert (found["TS"][0], found["zonal"][0]) == ((5, 192, 288), (8, 1000))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"chunks": {"Time": 1}}, "names Time, which is no dimension .* they have time, lat, lon"),
        ({"fields": {"zonal": {"chunks": {"lon": 1}}}}, "they have lat, time"),
        ({"chunks": {"time": 0}}, "a positive whole number for each name"),
        ({"chunks": {"time": 7}, "shards": {"time": 10}}, "whole multiples"),
        ({"source": np.zeros(4), "chunks": {"time": 1}}, "give one length for each axis"),
    ],
)
def test_wrong_names_and_lengths_are_refused(settings, message, target):
    with pytest.raises(UsageError, match=message):
        layouts(target, **settings)


def test_the_flags_take_names(tmp_path, target, capsys):
    dataset((4, 6, 8)).to_netcdf(tmp_path / "in.nc")
    line = ["compress", str(tmp_path / "in.nc"), str(target), "--lossless", "--json", "--chunks"]
    assert main([*line, "time=1,96"]) == main([*line, "lat=2,lat=3"]) == 2
    assert main([*line, "time=1, lat=3", "--shards", "time=2"]) == 0
    first = json.loads(capsys.readouterr().out)["arrays"][0]
    assert (first["chunks"], first["shards"]) == ([1, 3, 8], [2, 6, 8])
