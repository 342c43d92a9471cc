import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
import zarr

import gpuzarr
from tests.support import awkward
from tests.support.cases import AWKWARD
from tests.support.checks import assert_same_bits, assert_within
from tests.support.stores import contents, loopback_client, spy_on_writes, zarr_objects


@pytest.mark.parametrize(("array", "bound"), AWKWARD)
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_awkward_files_keep_the_bound(array, bound, zarr_format, source, target):
    np.save(source, array)
    gpuzarr.compress_store(source, target, abs_error=bound, zarr_format=zarr_format)
    assert_within(zarr.open_array(target)[...], array, bound)
    assert gpuzarr.verify_store(target, source).problems == ()


def test_the_report_describes_the_store(source, target):
    before, array = source.read_bytes(), np.load(source)
    report = gpuzarr.compress_store(
        source, target, range_error=2**-10, chunks=(16, 32, 32), shards=(16, 64, 64)
    )
    assert report.abs_error == (float(array.max()) - float(array.min())) / 1024
    assert report.compressed_nbytes == sum(map(len, contents(target).values()))
    assert report.ratio == array.nbytes / report.compressed_nbytes
    assert report.backends[0].startswith("cpu")
    stored = zarr.open_array(target)
    assert (stored.chunks, stored.shards) == ((16, 32, 32), (16, 64, 64))
    assert_same_bits(stored[...], gpuzarr.decompress(gpuzarr.compress(array, range_error=2**-10)))
    assert source.read_bytes() == before


def test_a_shard_is_what_zarr_itself_would_write(source, target, client, tmp_path):
    # Zarr orders a shard's chunks along a Z curve, which is C order when they lie in one row.
    layout = {"chunks": (16, 64, 40), "shards": (16, 64, 160)}
    gpuzarr.compress_store(source, target, abs_error=0.01, client=client, **layout)
    codec = gpuzarr.GPUZarrCodec(abs_error=0.01)
    zarr.create_array(
        tmp_path / "theirs", data=np.load(source), serializer=codec, compressors=None, **layout
    )
    assert zarr_objects(target) == contents(tmp_path / "theirs")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_small_source_chunks_all_arrive(zarr_format, target, client, tmp_path):
    array = np.arange(1, 17 * 10 + 1).reshape(17, 10)
    stored = zarr.create_array(tmp_path / "in", data=array, chunks=(2, 2), zarr_format=zarr_format)
    gpuzarr.compress_store(stored, target, chunks=(4, 4), shards=(8, 4), client=client)
    assert_same_bits(zarr.open_array(target)[...], array)


def test_each_shard_is_written_once_and_the_metadata_last(source, target, client, monkeypatch):
    array, keys = awkward.field((100, 100, 100)), spy_on_writes(monkeypatch)
    np.save(source, array)
    gpuzarr.compress_store(
        source, target, abs_error=0.01, chunks=(25,) * 3, shards=(50,) * 3, client=client
    )
    shards = [key for key in keys if key.startswith("c/")]
    assert len(shards) == len(set(shards)) == 8
    assert keys[-1] == "zarr.json"
    assert_within(zarr.open_array(target)[...], array, 0.01)


def test_worker_processes_give_the_same_store(source, target, client, tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "in.zarr", data=np.load(source), chunks=(7, 64, 96))
    settings = {"range_error": 1e-3, "chunks": (8, 32, 96), "shards": (8, 64, 96)}
    gpuzarr.compress_store(source, target, client=client, **settings)
    with loopback_client() as processes:
        monkeypatch.chdir(tmp_path)  # the workers stay where they are
        gpuzarr.compress_store(
            zarr.open_array("in.zarr"), "other.zarr", client=processes, **settings
        )
    assert zarr_objects(tmp_path / "other.zarr") == zarr_objects(target)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_variable_written_by_xarray_keeps_its_mask_and_names(zarr_format, tmp_path, client):
    xarray = pytest.importorskip("xarray")
    values = awkward.field()
    values[10:30] = np.nan
    dataset = xarray.Dataset({"t": (("y", "x"), values, {"units": "K"})})
    dataset.to_zarr(
        tmp_path / "in",
        zarr_format=zarr_format,
        consolidated=False,
        encoding={"t": {"_FillValue": -9999}},
    )
    zarr.create_group(tmp_path / "out")
    report = gpuzarr.compress_store(
        tmp_path / "in/t", tmp_path / "out/t", range_error=1e-3, client=client
    )
    assert report.abs_error < 0.021
    read = xarray.open_zarr(tmp_path / "out", consolidated=False).t
    assert (read.dims, read.attrs) == (("y", "x"), {"units": "K"})
    assert_within(read.values, values, report.abs_error)


@pytest.mark.parametrize("fill", [9.96921e36, -1e34, 1e20, -999])
def test_a_range_that_reaches_a_usual_fill_value_is_pointed_out(source, target, client, fill):
    np.save(source, np.array([1, 2, fill], "f4"))
    settings = {"range_error": 1e-3, "client": client, "overwrite": True}
    assert "looks like a fill value" in str(gpuzarr.compress_store(source, target, **settings))
    report = gpuzarr.compress_store(source, target, keep=fill, **settings)
    assert (report.abs_error, report.warnings) == (1e-3, ())


def test_a_bound_on_scaled_values_is_pointed_out(target, client):
    stored = zarr.create_array({}, data=awkward.field(), attributes={"scale_factor": 100})
    assert "multiply by 100" in str(
        gpuzarr.compress_store(stored, target, abs_error=1, client=client)
    )


def test_a_zip_is_read_unless_it_is_open_for_writing(target, client, tmp_path):
    store = zarr.storage.ZipStore(tmp_path / "in.zip", mode="w")
    writable = zarr.create_array(store, data=awkward.field())
    store.close()
    before = (tmp_path / "in.zip").read_bytes()
    with pytest.raises(gpuzarr.GPUZarrError, match="open it with mode='r'"):
        gpuzarr.compress_store(writable, target, abs_error=0.1, client=client)
    readable = zarr.open_array(zarr.storage.ZipStore(tmp_path / "in.zip", mode="r"), mode="r")
    gpuzarr.compress_store(readable, target, abs_error=0.1, client=client)
    assert_within(zarr.open_array(target)[...], awkward.field(), 0.1)
    assert (tmp_path / "in.zip").read_bytes() == before


@pytest.mark.parametrize("disguise", ["url", "wrapper", "link"])
def test_a_source_in_disguise_is_not_overwritten(disguise, target, client, tmp_path):
    zarr.create_array(target, data=awkward.field())
    before = contents(target)
    if disguise == "link":
        source = tmp_path / "alias"
        source.mkdir()
        (source / "zarr.json").write_bytes(before["zarr.json"])
        (source / "c").symlink_to(target / "c")
    else:
        wrapped = zarr.storage.WrapperStore(zarr.storage.LocalStore(target, read_only=True))
        source = zarr.open_array(target.as_uri() if disguise == "url" else wrapped, mode="r")
    with pytest.raises(gpuzarr.GPUZarrError, match="overlaps the source"):
        gpuzarr.compress_store(source, target, abs_error=0.1, client=client, overwrite=True)
    assert contents(target) == before


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_group_that_would_misdescribe_the_array_is_refused(zarr_format, source, target):
    zarr.create_group(target, zarr_format=zarr_format).create_array("deep/a", data=np.ones(4))
    zarr.consolidate_metadata(target)
    with pytest.raises(gpuzarr.GPUZarrError, match="would no longer be true"):
        gpuzarr.compress_store(source, target / "deep/a", abs_error=1, overwrite=True)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_finished_store_opens_with_no_warning(zarr_format, target):
    group = zarr.create_group({}, attributes={"title": "test"})
    group.create_array("deep/a", data=awkward.field())
    group.create_array("names", shape=2, dtype=str)[:] = ["one", "two"]
    gpuzarr.compress_store(group, target, abs_error=0.1, zarr_format=zarr_format)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for consolidated in (True, False):
            opened = zarr.open_group(target, mode="r", use_consolidated=consolidated)
            assert sorted(dict(opened.members(max_depth=None))) == ["deep", "deep/a", "names"]
            assert opened["deep/a"].nchunks_initialized == 1


def test_a_dry_run_plans_and_writes_nothing(source, target):
    report = gpuzarr.compress_store(
        source, target, range_error=1e-3, shards=(8, 64, 96), dry_run=True
    )
    assert (report.status, report.arrays[0].objects) == ("planned", 5)
    assert "0.001 of the range" in str(report)
    assert not target.exists()


def test_a_bound_as_large_as_the_range_is_pointed_out(source, target):
    values = np.zeros((64, 64), "f4")
    values[-1, -1] = 2  # far from where the search begins
    np.save(source, values)
    settings = {"chunks": (8, 8), "shards": (16, 64), "overwrite": True}
    assert gpuzarr.compress_store(source, target, abs_error=1.9, **settings).warnings == ()
    for bound in ({"abs_error": 2}, {"range_error": 1}):
        [warning] = gpuzarr.compress_store(source, target, **bound, **settings).warnings
        assert "as large as its range" in warning


def test_a_lossy_source_is_pointed_out(source, target, tmp_path):
    gpuzarr.compress_store(source, target, abs_error=0.1)
    assert "already lossy (gpuzarr)" in str(
        gpuzarr.compress_store(target, tmp_path / "a", abs_error=1)
    )
    [warning] = gpuzarr.compress_store(target, tmp_path / "b", lossless=True).warnings
    assert "is larger than the source" in warning
    assert gpuzarr.compress_store(tmp_path / "b", tmp_path / "c", abs_error=1).warnings == ()


def test_overwriting_follows_no_link(source, target, tmp_path):
    zarr.create_array(tmp_path / "elsewhere", data=np.ones(4))
    zarr.create_group(target)
    (target / "linked").symlink_to(tmp_path / "elsewhere")
    before = contents(tmp_path / "elsewhere")
    gpuzarr.compress_store(source, target, abs_error=0.1, overwrite=True)
    assert contents(tmp_path / "elsewhere") == before
    assert not (target / "linked").exists()


def test_overwriting_leaves_nothing_of_the_old_store(source, target, client, tmp_path):
    zarr.create_array(target, data=np.ones((9, 9)), chunks=(2, 2), zarr_format=2)
    gpuzarr.compress_store(source, target, abs_error=0.1, client=client, overwrite=True)
    gpuzarr.compress_store(source, tmp_path / "fresh", abs_error=0.1, client=client)
    assert contents(target) == contents(tmp_path / "fresh")


@pytest.mark.parametrize(
    ("source_name", "target_name", "settings", "message"),
    [
        ("in.npy", "store", {}, "holds a Zarr store"),
        ("in.npy", "notes", {"overwrite": True}, "no Zarr store"),
        ("in.npy", "notes/a.txt", {"overwrite": True}, "is a file"),
        ("in.npy", "in.npy", {"overwrite": True}, "overlaps the source"),
        ("store/a", "store", {"overwrite": True}, "overlaps the source"),
        ("store/a", "link/a", {"overwrite": True}, "overlaps the source"),
        ("store/a", "store/a/c/new", {}, "overlaps the source"),
        ("in.npy", "opened", {"overwrite": True}, "no Zarr store, such as thesis.tex"),
        ("in.npy", "new", {"zarr_format": 2, "shards": (8, 8, 8)}, "format 2 has no shards"),
        ("in.npy", "new", {"zarr_format": 4}, "2 or 3"),
        ("in.npy", "new", {"client": "tcp://127.0.0.1:1"}, "must be a distributed.Client"),
        ("missing.npy", "new", {}, "does not exist"),
        ("notes", "new", {}, "no Zarr metadata"),
        ("notes/a.txt", "new", {}, "no format that gpuzarr knows"),
        ("cut.npy", "new", {}, "is truncated"),
        ("stub.npy", "new", {}, "damaged .npy header"),
        ("objects.npy", "new", {}, "pickled Python objects"),
        ("in.npy", "new", {"abs_error": None}, "needs an error bound"),
        ("in.npy", "new", {"chunks": (8, 8)}, "one positive whole number for each axis"),
        ("in.npy", "new", {"chunks": (8, 8, 8), "shards": (12, 8, 8)}, "whole multiples"),
        ("in.npy", "new", {"chunks": (10**10,) * 3}, "too large"),
        ("in.npy", "new", {"workers": 0}, "1 or more"),
        ("in.npy", "store", {"overwrite": True, "device": "cuda"}, "needs CuPy"),
    ],
)
def test_a_refused_job_alters_nothing(
    source, tmp_path, monkeypatch, source_name, target_name, settings, message
):
    monkeypatch.setitem(sys.modules, "cupy", None)
    zarr.create_group(tmp_path / "store").create_array("a", data=np.ones(4))
    (tmp_path / "link").symlink_to("store")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text("mine")
    (tmp_path / "opened").mkdir()
    (tmp_path / "opened/thesis.tex").write_text("mine")
    zarr.open_group(tmp_path / "opened")
    (tmp_path / "cut.npy").write_bytes(source.read_bytes()[:-1])
    (tmp_path / "stub.npy").write_bytes(source.read_bytes()[:30])
    np.save(tmp_path / "objects.npy", np.array([None]))
    before = contents(tmp_path)
    with pytest.raises(gpuzarr.GPUZarrError, match=message):
        gpuzarr.compress_store(
            tmp_path / source_name, tmp_path / target_name, **{"abs_error": 1, **settings}
        )
    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()


def test_the_local_cluster_uses_loopback_alone_and_needs_no_main_guard(source, target, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"""
import os, sys
def record(event, arguments):
    if event in ("socket.bind", "socket.connect") and isinstance(arguments[1], tuple):
        with open({str(tmp_path / "hosts")!r}, "a") as log:
            print(os.getpid(), arguments[1][0], file=log)
        if arguments[1][0] != "127.0.0.1":
            raise OSError("not on loopback")
sys.addaudithook(record)
""")
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, gpuzarr\nprint('once')\n"
        "gpuzarr.compress_store(*sys.argv[1:], abs_error=1, workers=2)"
    )
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, script, source, target], env=environment, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"once\n", b"")
    processes, hosts = zip(
        *map(str.split, (tmp_path / "hosts").read_text().splitlines()), strict=True
    )
    assert (len(set(processes)), set(hosts)) == (3, {"127.0.0.1"})
