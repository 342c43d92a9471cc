"""gs:// and az:// against servers on loopback, with dummy keys and no metadata look-ups."""

import collections
import io
import os
import pickle
import shutil
from datetime import timedelta

import h5py
import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.pipelines.writing.lock import Lock
from gpuzarr.storage.locations import folder_at
from gpuzarr.storage.obstores import folder as obstore_folder
from tests.support import awkward
from tests.support.checks import assert_within
from tests.support.object_servers import Azure, Google, endpoints, serving
from tests.support.stores import contents, is_data, zarr_objects

VALUES = awkward.field((8, 16, 24))
SETTINGS = {"abs_error": 0.01, "shards": (1, 16, 24)}
BRIEF = timedelta(milliseconds=1)
QUICK = {"retry_config": {"max_retries": 3, "backoff": {"init_backoff": BRIEF, "base": 1.1}}}


@pytest.fixture(params=[("gs", Google), ("az", Azure)], ids=["gs", "az"])
def cloud(request, monkeypatch):
    scheme, handler = request.param
    monkeypatch.setattr(obstore_folder, "_RETRY_PAUSES", (0, 0, 0))
    with serving(handler) as server, endpoints(server.url):
        server.root = f"{scheme}://bucket"
        yield server


def test_a_store_goes_from_bucket_to_bucket_on_a_cluster(cloud, client, tmp_path, target):
    zarr.create_array(tmp_path / "in", data=VALUES, chunks=(1, 16, 12))
    cloud.hold("in/", contents(tmp_path / "in") | {"": b"", "c/": b""})  # with marks for folders
    origin, store = f"{cloud.root}/in", f"{cloud.root}/a b%20#é"
    assert not gpuzarr.compress_store(origin, store, client=client, **SETTINGS).not_carried
    gpuzarr.compress_store(tmp_path / "in", target, **SETTINGS)
    stored = cloud.contents("a b%20#é/")
    del stored[".gpuzarr.json"]
    assert stored == zarr_objects(target)
    assert gpuzarr.verify_store(store, origin).ok


def test_files_are_read_by_ranges_and_written_in_parts(cloud, tmp_path, monkeypatch):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("a", data=VALUES, compression="gzip")
    cloud.hold("", contents(tmp_path))
    monkeypatch.setattr(obstore_folder, "_PART_BYTES", 5000)
    monkeypatch.setattr(obstore_folder.ObstoreFolder, "request_bytes", 4096)
    for line in ("compress {0}/in.h5 {0}/out --lossless", "decompress {0}/out/a {0}/a.npy"):
        assert main(line.format(cloud.root).split()) == 0
    np.testing.assert_array_equal(np.load(io.BytesIO(cloud.contents()["a.npy"])), VALUES)


def test_a_zipped_store_is_read_in_its_bucket(cloud, tmp_path, target):
    gpuzarr.compress_store(VALUES, tmp_path / "in", lossless=True)
    shutil.make_archive(tmp_path / "in", "zip", tmp_path / "in")
    cloud.hold("", {"in.zip": (tmp_path / "in.zip").read_bytes()})
    gpuzarr.decompress_store(f"{cloud.root}/in.zip", target)
    np.testing.assert_array_equal(zarr.open_array(target)[...], VALUES)


def test_an_interrupted_job_resumes_and_damage_is_named(cloud, source):
    np.save(source, VALUES)
    url, puts = f"{cloud.root}/out", []

    def refuse_one(request):
        return 403 if request.command == "PUT" and request.key == "out/c/5/0/0" else None

    cloud.fault = refuse_one
    with pytest.raises(gpuzarr.GPUZarrError, match="refused access"):
        gpuzarr.compress_store(source, url, **SETTINGS)
    done = set(cloud.objects)
    assert "out/zarr.json" not in done
    cloud.fault = lambda request: puts.extend([request.key] * (request.command == "PUT"))
    assert gpuzarr.compress_store(source, url, **SETTINGS).status == "resumed"
    assert not done.intersection(filter(is_data, puts))
    assert not any("unfinished" in key for key in cloud.objects)

    del cloud.objects["out/c/3/0/0"]
    cloud.hold("out/", {"c/1/0/0": b"cut"})
    [verdict] = gpuzarr.verify_store(url, source).arrays
    assert (verdict.missing, verdict.damaged) == (("c/3/0/0",), ("c/1/0/0",))


@pytest.mark.parametrize("fault", [503, 429, "drop"])
def test_a_job_finishes_though_each_request_fails_at_first(cloud, fault):
    seen = collections.Counter()

    def at_first(request):
        seen[request.command, request.path] += 1
        return fault if seen[request.command, request.path] == 1 else None

    cloud.fault = at_first
    gpuzarr.compress_store(np.arange(9), f"{cloud.root}/out", storage_options=QUICK)
    assert sorted(cloud.contents("out/")) == [".gpuzarr.json", "c/0", "zarr.json"]


def test_the_service_decides_who_gets_the_lock(cloud, monkeypatch):
    folder = folder_at(f"{cloud.root}/out", "target")
    with Lock(folder).held():
        monkeypatch.setattr(Lock, "_locks", lambda _: [])  # it looked before the first was there
        with pytest.raises(gpuzarr.GPUZarrError, match="another job"), Lock(folder).held():
            pass


def test_listings_and_deletions_go_past_pages_and_spare_neighbours(cloud):
    keys = [f"{n}/x" for n in range(7)] + [f"f{n}" for n in range(7)]
    cloud.hold("a/", dict.fromkeys(keys, b"x") | {"empty": b""})
    cloud.hold("", {"a2": b"mine", "a2/b": b"mine"})
    folder = folder_at(cloud.root, "target")
    assert sorted(entry.key for entry in folder.child("a").walk()) == sorted([*keys, "empty"])
    assert sorted(folder.child("a").children()) == sorted(
        (key.partition("/")[0], "/" in key) for key in [*keys, "empty"]
    )
    assert {entry.stamp for entry in folder.walk()} >= {folder.stat("a2").stamp}
    folder.delete("a")
    assert sorted(cloud.objects) == ["a2", "a2/b"]


def test_a_listing_that_fails_is_not_taken_for_an_empty_one(cloud, tmp_path, target):
    zarr.create_array(tmp_path / "in", data=VALUES, chunks=(1, 16, 24))
    cloud.hold("in/", contents(tmp_path / "in"))
    cloud.fault = lambda request: 500 if "empty" in request.path else None  # the second page
    with pytest.raises(gpuzarr.GPUZarrError, match=r"cannot list .*500"):
        gpuzarr.compress_store(f"{cloud.root}/in", target, lossless=True, storage_options=QUICK)


@pytest.mark.parametrize("line", ["info {}/in", "compress {1} {0}/out --lossless"])
def test_a_refusal_or_a_missing_bucket_is_one_line(cloud, line, source, capsys):
    assert main(line.format(f"{cloud.root}s", source).split()) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert "NoSuchBucket" in message
    cloud.fault = lambda request: 403
    assert main(line.format(cloud.root, source).split()) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert "bucket refused access" in message
    assert "_SKIP_SIGNATURE" in message


def test_options_may_be_given_for_each_scheme_and_keys_stay_out_of_tasks(cloud):
    options = {"s3": {"anon": True}, cloud.root[:2]: {"client_options": {"user_agent": "mine"}}}
    agents = set()
    cloud.fault = lambda request: agents.add(request.headers["User-Agent"])
    folder = folder_at(f"{cloud.root}/in", "source", options)
    assert folder.stat("a") is None
    assert agents == {"mine"}
    assert os.environ["AZURE_STORAGE_ACCOUNT_KEY"].encode() not in pickle.dumps(folder.zarr_store())
    with pytest.raises(gpuzarr.GPUZarrError, match="anon"):
        gpuzarr.verify_store(f"{cloud.root}/in", storage_options={"anon": True})


def test_zarrs_own_store_for_a_bucket_is_a_target_and_is_told_from_the_source(cloud):
    from obstore.store import from_url

    options = {"account_name": "account"} if cloud.root.startswith("az") else {}
    store = zarr.storage.ObjectStore(from_url(f"{cloud.root}/out", **options))
    gpuzarr.compress_store(VALUES, store, abs_error=0.01)
    assert_within(gpuzarr.read(store), VALUES, 0.01)
    with pytest.raises(gpuzarr.GPUZarrError, match="overlaps the source"):
        gpuzarr.compress_store(f"{cloud.root}/out", store, abs_error=1, overwrite=True)


def test_a_pattern_is_joined_and_appended_to_in_a_bucket(cloud, tmp_path):
    for n in range(3):
        step = xarray.Dataset({"a": (("t", "y", "x"), VALUES[n : n + 1])}, {"t": [n]})
        step.to_netcdf(tmp_path / ("new.nc" if n == 2 else f"ts_{n}.nc"), format="NETCDF3_64BIT")
    cloud.hold("", contents(tmp_path))
    store = f"{cloud.root}/out"
    gpuzarr.compress_store(f"{cloud.root}/ts_*.nc", store, join="t", abs_error=0.01)
    gpuzarr.compress_store(f"{cloud.root}/new.nc", store, append="t")
    assert_within(gpuzarr.read(folder_at(f"{store}/a", "source").zarr_store()), VALUES[:3], 0.01)
