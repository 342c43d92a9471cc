import json
import subprocess
import sys

import distributed
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.pipelines.target import Target
from tests import awkward
from tests.cases import AWKWARD
from tests.checks import assert_same_bits, assert_within


def loopback_cluster(**options):
    http = {"dashboard_address": "127.0.0.1:0"}
    return distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
        scheduler_kwargs=http,
        **options,
    )


@pytest.fixture(scope="module")
def client():
    with (
        loopback_cluster(processes=False) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "in.npy", awkward.field((40, 64, 96)))
    return tmp_path / "in.npy"


@pytest.fixture
def target(tmp_path):
    return tmp_path / "out.zarr"


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize(("array", "bound"), AWKWARD)
def test_awkward_files_keep_the_bound(array, bound, source, target, client):
    np.save(source, array)
    gpuzarr.compress_store(source, target, abs_error=bound, client=client)
    assert_within(zarr.open_array(target)[...], array, bound)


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
    assert contents(target) == contents(tmp_path / "theirs")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_small_source_chunks_all_arrive(zarr_format, target, client):
    array = np.arange(1, 17 * 10 + 1).reshape(17, 10)
    stored = zarr.create_array({}, data=array, chunks=(2, 2), zarr_format=zarr_format)
    gpuzarr.compress_store(stored, target, chunks=(4, 4), shards=(8, 4), client=client)
    assert_same_bits(zarr.open_array(target)[...], array)


def test_each_shard_is_written_once_and_the_metadata_last(source, target, client, monkeypatch):
    array, keys, write = awkward.field((100, 100, 100)), [], Target.write
    np.save(source, array)
    monkeypatch.setattr(
        Target, "write", lambda self, key, parts: keys.append(key) or write(self, key, parts)
    )
    gpuzarr.compress_store(
        source, target, abs_error=0.01, chunks=(25,) * 3, shards=(50,) * 3, client=client
    )
    assert len(keys) == len(set(keys)) == 9
    assert keys[-1] == "zarr.json"
    assert_within(zarr.open_array(target)[...], array, 0.01)


def test_worker_processes_give_the_same_store(source, target, client, tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "in.zarr", data=np.load(source), chunks=(7, 64, 96))
    settings = {"range_error": 1e-3, "shards": (8, 64, 96)}
    gpuzarr.compress_store(source, target, client=client, **settings)
    with (
        loopback_cluster() as cluster,
        distributed.Client(cluster, set_as_default=False) as processes,
    ):
        monkeypatch.chdir(tmp_path)  # the workers stay where they are
        gpuzarr.compress_store(
            zarr.open_array("in.zarr"), "other.zarr", client=processes, **settings
        )
    assert contents(tmp_path / "other.zarr") == contents(target)


def test_the_gpu_gives_the_same_store(cupy, source, target, client, tmp_path):
    settings = {
        "range_error": 1e-3,
        "chunks": (16, 32, 40),
        "shards": (32, 64, 80),
        "client": client,
    }
    gpuzarr.compress_store(source, target, **settings)
    report = gpuzarr.compress_store(source, tmp_path / "gpu.zarr", device="cuda", **settings)
    assert report.backends[0].startswith("cuda")
    assert contents(tmp_path / "gpu.zarr") == contents(target)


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


def test_a_failed_job_leaves_a_target_that_does_not_open(target, client, tmp_path):
    zarr.create_array(tmp_path / "in", data=awkward.field(), chunks=(16, 96))
    (tmp_path / "in/c/2/0").write_bytes(b"spoilt")
    with pytest.raises(gpuzarr.GPUZarrError, match=r"cannot read \[32:48, 0:96\] of"):
        gpuzarr.compress_store(
            tmp_path / "in", target, abs_error=0.1, shards=(16, 96), client=client
        )
    with pytest.raises(FileNotFoundError):
        zarr.open(target, mode="r")
    with pytest.raises(gpuzarr.GPUZarrError, match="unfinished"):
        gpuzarr.compress_store(tmp_path / "in", target, abs_error=0.1, client=client)


def test_a_failed_job_leaves_the_store_that_it_was_to_replace(target, client, tmp_path):
    for path in (target, tmp_path / "in"):
        zarr.create_array(path, data=awkward.field(), chunks=(16, 96))
    (tmp_path / "in/c/2/0").write_bytes(b"spoilt")
    with pytest.raises(gpuzarr.GPUZarrError, match="cannot read"):
        gpuzarr.compress_store(
            tmp_path / "in",
            target,
            abs_error=1,
            shards=np.array([16, 96]),
            client=client,
            overwrite=True,
        )
    assert_same_bits(zarr.open_array(target)[...], awkward.field())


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
        ("store", "new", {}, "Zarr group: name one array in it, such as .*store/a"),
        ("missing.npy", "new", {}, "does not exist"),
        ("notes", "new", {}, "no Zarr metadata"),
        ("notes/a.txt", "new", {}, "no format that gpuzarr reads"),
        ("cut.npy", "new", {}, "is truncated"),
        ("stub.npy", "new", {}, "damaged .npy header"),
        ("objects.npy", "new", {}, "not object"),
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


def test_a_second_job_on_the_same_target_is_refused(source, target, client):
    with Target(target).claimed(), pytest.raises(gpuzarr.GPUZarrError, match="another job"):
        gpuzarr.compress_store(source, target, abs_error=1, client=client, overwrite=True)


def test_the_local_cluster_uses_loopback_alone(source, target):
    program = """
import json, sys, gpuzarr
hosts = set()
def record(event, arguments):
    if event in ("socket.bind", "socket.connect") and isinstance(arguments[1], tuple):
        hosts.add(arguments[1][0])
        if arguments[1][0] != "127.0.0.1":
            raise OSError("not on loopback")
sys.addaudithook(record)
gpuzarr.compress_store(*sys.argv[1:], abs_error=1)
print(json.dumps(sorted(hosts)))
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", program, source, target])) == [
        "127.0.0.1"
    ]
