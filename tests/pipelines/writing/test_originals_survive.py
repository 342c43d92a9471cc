"""Slips of the command line, and other names for a source, that must not cost an original."""

from pathlib import Path

import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from tests.support import awkward
from tests.support.object_servers import Google, Plain, endpoints, serving
from tests.support.series import write_steps
from tests.support.snapshots import particles, write_hdf5
from tests.support.stores import contents, spy_on_writes


@pytest.fixture
def series(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [write_steps(f"ts_{day}.nc", [day]) for day in range(3)]


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_a_pattern_skips_an_earlier_result_but_not_an_original(suffix, series, tmp_path, capsys):
    for name in series if suffix == "zarr" else ():
        xarray.load_dataset(name).to_zarr(Path(name).with_suffix(".zarr"), consolidated=False)
    before, line = contents(tmp_path), "compress ts_*.{0} ts_{1}.{0} --join time --overwrite"
    assert main([*line.format(suffix, 1).split(), "--lossless"]) == 2
    assert "overlaps the source" in capsys.readouterr().err
    assert contents(tmp_path) == before
    for _ in range(2):
        assert main([*line.format(suffix, "all").split(), "--lossless"]) == 0


def test_a_profile_replaces_no_source_that_its_flag_took(series, tmp_path, capsys):
    before, rest = contents(tmp_path), ["out.zarr", "--join", "time", "--lossless"]
    assert main(["compress", "--profile", *series, *rest]) == 2
    assert "ts_0.nc exists, and is no profile" in capsys.readouterr().err
    assert contents(tmp_path) == before
    for _ in range(2):
        assert main(["compress", "--profile", "trace.json", *series, *rest]) == 0


def test_a_target_that_a_web_server_shows_as_the_source_is_kept(target, tmp_path):
    zarr.create_array(target, data=awkward.field((8, 8)))
    before = contents(target)
    with (
        serving(Plain, directory=tmp_path) as server,
        pytest.raises(gpuzarr.GPUZarrError, match="overlaps the source"),
    ):
        gpuzarr.compress_store(f"{server.url}/{target.name}", target, abs_error=1, overwrite=True)
    assert contents(target) == before


def test_a_doubled_slash_is_no_other_name_for_a_bucket_folder():
    with (
        serving(Google) as server,
        endpoints(server.url),
        pytest.raises(gpuzarr.GPUZarrError, match="doubled slash"),
    ):
        gpuzarr.describe_store("gs://bucket//run.zarr")


def test_an_append_to_an_unfinished_store_is_not_told_to_overwrite(series, target, monkeypatch):
    with monkeypatch.context() as patch:
        spy_on_writes(patch, 1)
        with pytest.raises(gpuzarr.GPUZarrError, match="No space"):
            gpuzarr.compress_store(series[0], target, append="time", lossless=True)
    with pytest.raises(gpuzarr.GPUZarrError, match=r"finish the job that began it first"):
        gpuzarr.compress_store(series[1:], target, append="time", lossless=True)


def test_a_finished_set_of_files_loses_the_lock_of_a_killed_job(tmp_path):
    write_hdf5(tmp_path / "snap", particles(), files=2)
    out, settings = tmp_path / "out", {"file_format": "hdf5", "lossless": True}
    gpuzarr.compress_store(tmp_path / "snap", out, **settings)
    (out / ".gpuzarr-unfinished/run-1").mkdir(parents=True)
    assert gpuzarr.compress_store(tmp_path / "snap", out, **settings).status == "already finished"
    assert sorted(path.name for path in out.iterdir()) == ["snap.0.hdf5", "snap.1.hdf5"]
