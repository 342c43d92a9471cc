"""Against moto's server on loopback, with dummy keys and no metadata look-ups."""

import os
import pickle
import subprocess
import sys
import uuid
from functools import partial
from types import SimpleNamespace

import aiobotocore.client
import h5py
import numpy as np
import pytest
import s3fs
import xarray
import zarr
from botocore.exceptions import ClientError
from moto.server import ThreadedMotoServer

import gpuzarr
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.cli.main import main
from gpuzarr.codecs.batched.chunked_array import ChunkedArray
from gpuzarr.cosmology import read_region
from gpuzarr.pipelines.writing.lock import Lock
from gpuzarr.storage.locations import folder_at
from gpuzarr.storage.s3.folder import S3Folder
from tests.support import awkward
from tests.support.checks import assert_within
from tests.support.lattices import lattice_fields, use_small_runs
from tests.support.snapshots import particles, write_hdf5
from tests.support.stores import contents, is_data, spy_on_writes, zarr_objects

SETTINGS = {"abs_error": 0.01, "shards": (8, 64, 96)}


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        yield s3fs.S3FileSystem(
            endpoint_url=environment["AWS_ENDPOINT_URL"], use_listings_cache=False
        )
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


@pytest.fixture
def bucket(s3):
    name = uuid.uuid4().hex
    s3.call_s3("create_bucket", Bucket=name)
    return f"s3://{name}"


def objects(s3, url):
    keys = s3.find(url)
    return {key.removeprefix(url[5:] + "/"): s3.cat_file(key) for key in keys}


def test_worker_processes_take_a_store_from_s3_to_s3(s3, bucket, source, target):
    zarr.create_array(f"{bucket}/in", data=np.load(source), chunks=(8, 32, 96))
    flags = ["--abs-error", "0.01", "--shards", "8,64,96", "--workers", "2"]
    command = [sys.executable, "-m", "gpuzarr", "compress", f"{bucket}/in", f"{bucket}/out", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (0, 1), done.stderr
    gpuzarr.compress_store(source, target, **SETTINGS)
    stored = objects(s3, f"{bucket}/out")
    del stored[".gpuzarr.json"]
    assert stored == zarr_objects(target)


@pytest.mark.parametrize("kind", ["npy", "hdf5", "gzip", "netcdf3", "object"])
def test_a_file_is_read_by_ranges(kind, s3, bucket, source, target, tmp_path):
    values, file = np.load(source), tmp_path / "file"
    if kind in ("hdf5", "gzip"):
        with h5py.File(file, "w") as root:
            root.create_dataset("a", data=values, compression="gzip" if kind == "gzip" else None)
    elif kind == "netcdf3":
        xarray.Dataset({"a": (("z", "y", "x"), values)}).to_netcdf(file, format="NETCDF3_64BIT")
    if kind == "object":
        given = zarr.create_array(f"{bucket}/in", data=values)
    else:
        s3.put_file(source if kind == "npy" else file, given := f"{bucket}/in")
    report = gpuzarr.compress_store(given, target, abs_error=0.01, shards=(20, 32, 48))
    assert_within(zarr.open_array(target / report.arrays[0].path)[...], values, 0.01)


def test_an_external_link_is_not_read_from_the_file_that_has_it(s3, bucket, target, tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as root:
        root["a"], root["earlier"] = [1, 2], h5py.ExternalLink("other.h5", "a")
    s3.put_file(tmp_path / "in.h5", f"{bucket}/in.h5")
    report = gpuzarr.compress_store(f"{bucket}/in.h5", target)
    assert [array.path for array in report.arrays] == ["a"]
    assert "/earlier" in report.not_carried[0]


def test_a_set_of_hdf5_files_is_mirrored_from_bucket_to_bucket(s3, bucket, tmp_path):
    for path in write_hdf5(tmp_path / "snap", particles(), 2):
        s3.put_file(path, f"{bucket}/in/{path.name}")
    job = partial(gpuzarr.compress_store, f"{bucket}/in", f"{bucket}/out", file_format="hdf5")
    assert [job(preset="cosmology").status for _ in range(2)] == ["written", "already finished"]
    assert sorted(objects(s3, f"{bucket}/out")) == ["snap.0.hdf5", "snap.1.hdf5"]
    verdict = gpuzarr.verify_store(f"{bucket}/out", tmp_path / "snap")
    assert (verdict.problems, verdict.max_error > 0) == ((), True)


def test_an_interrupted_job_resumes(s3, bucket, source, monkeypatch):
    url = f"{bucket}/out"
    with monkeypatch.context() as patch:
        spy_on_writes(patch, room=2, folder_class=S3Folder)
        with pytest.raises(gpuzarr.GPUZarrError, match="No space"):
            gpuzarr.compress_store(source, url, **SETTINGS)
    with pytest.raises(FileNotFoundError):
        zarr.open(url, mode="r")
    keys = spy_on_writes(monkeypatch, folder_class=S3Folder)
    assert gpuzarr.compress_store(source, url, **SETTINGS).status == "resumed"
    assert sum(map(is_data, keys)) == 3
    assert gpuzarr.compress_store(source, url, **SETTINGS).status == "already finished"
    assert not any("unfinished" in key for key in objects(s3, url))
    assert_within(zarr.open_array(url, mode="r")[...], np.load(source), 0.01)


def test_refusals_alter_nothing(s3, bucket, source):
    zarr.create_array(f"{bucket}/in", data=awkward.field())
    s3.pipe_file(f"{bucket}/notes/a.txt", b"mine")
    with Lock(folder_at(f"{bucket}/busy", "target")).held():
        before = objects(s3, bucket)
        for name, message in [
            ("in/c", "overlaps the source"),
            ("", "overlaps the source"),
            ("notes", "no Zarr store"),
            ("notes/a.txt", "is a file"),
            ("busy", "another job"),
        ]:
            with pytest.raises(gpuzarr.GPUZarrError, match=message):
                gpuzarr.compress_store(
                    f"{bucket}/in", f"{bucket}/{name}", abs_error=1, overwrite=True
                )
        assert objects(s3, bucket).keys() == before.keys()


def test_overwriting_spares_a_neighbour_with_the_same_prefix(s3, bucket, source):
    zarr.create_array(f"{bucket}/out", data=np.ones((4, 4)), chunks=(1, 1), zarr_format=2)
    s3.pipe_file(f"{bucket}/out2", b"mine")
    gpuzarr.compress_store(source, f"{bucket}/out", abs_error=1, overwrite=True)
    assert sorted(objects(s3, bucket)) == [
        "out/.gpuzarr.json",
        "out/c/0/0/0",
        "out/zarr.json",
        "out2",
    ]


def test_the_other_commands_take_urls(s3, bucket, source, capsys):
    gpuzarr.compress_store(source, f"{bucket}/out", **SETTINGS)
    for line in ("info {}/out", "estimate {}/out", "decompress {0}/out {0}/back.npy"):
        assert main(line.format(bucket).split()) == 0
    with s3.open(f"{bucket}/back.npy") as file:
        assert_within(np.load(file), np.load(source), 0.01)
    s3.rm_file(f"{bucket}/out/c/3/0/0")
    s3.pipe_file(f"{bucket}/out/c/1/0/0", b"cut")
    [verdict] = gpuzarr.verify_store(f"{bucket}/out", source).arrays
    assert (verdict.missing, verdict.damaged) == (("c/3/0/0",), ("c/1/0/0",))


def test_requests_of_our_own_say_who_pays(bucket, monkeypatch):
    payers = []

    def call(_, method, **request):
        payers.append(request.get("RequestPayer"))
        return {"ContentLength": 0, "ETag": ""}

    monkeypatch.setattr(s3fs.S3FileSystem, "call_s3", call)
    folder = folder_at(bucket, "source", {"requester_pays": True, "skip_instance_cache": True})
    folder.stat("a")
    folder.delete("a")
    assert payers == ["requester"] * 3


def test_a_terabyte_goes_up_in_no_more_parts_than_s3_takes(bucket, tmp_path, monkeypatch):
    sizes = []
    stub = SimpleNamespace(put_file=lambda *_, chunksize: sizes.append(chunksize))
    monkeypatch.setattr(s3fs, "S3FileSystem", lambda **_: stub)
    with (tmp_path / "holey").open("wb") as file:
        file.truncate(1 << 40)
    folder_at(bucket, "target").upload(file.name, "a")
    (tmp_path / "holey").unlink()
    assert sizes[0] * 10_000 >= 1 << 40


def test_a_listing_goes_on_past_its_first_page(s3, bucket, monkeypatch):
    s3.pipe({f"{bucket}/a/{n}": b"x" for n in range(7)})
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "3")
    assert sorted(entry.key for entry in folder_at(f"{bucket}/a", "source").walk()) == list(
        "0123456"
    )


@pytest.mark.parametrize("line", ["info s3://absent/in", "compress {} s3://absent/out --lossless"])
def test_a_missing_bucket_is_one_line(line, s3, source, capsys):
    assert main(line.format(source).split()) == 1
    [message] = [line for line in capsys.readouterr().err.splitlines() if "HTTP/1.1" not in line]
    assert "bucket does not exist" in message


def test_a_writer_that_stalls_with_a_permit_cannot_replace_a_later_jobs_object(bucket, monkeypatch):
    folder, create = folder_at(f"{bucket}/out", "target"), S3Folder.create
    folder.create("run/permit", b"")

    def stalled(self, key, content):
        monkeypatch.setattr(S3Folder, "create", create)
        folder.delete("run")
        folder.create(key, b"the later job's")
        create(self, key, content)

    monkeypatch.setattr(S3Folder, "create", stalled)
    with pytest.raises(FileNotFoundError):
        folder.write("c/0", [b"the late one's"], "run/permit")
    assert folder.read("c/0") == b"the later job's"


def intercept(monkeypatch, answer):
    """`answer(operation, request, send)` stands between the client and the server."""
    call = aiobotocore.client.AioBaseClient._make_api_call

    async def intercepted(client, operation, request):
        return await answer(operation, request, lambda: call(client, operation, request))

    monkeypatch.setattr(aiobotocore.client.AioBaseClient, "_make_api_call", intercepted)


def refuse(monkeypatch, **codes):
    async def answer(operation, request, send):
        if code := codes.get(operation):
            message = "Forbidden" if code == "403" else code
            raise ClientError({"Error": {"Code": code, "Message": message}}, operation)
        return await send()

    intercept(monkeypatch, answer)


@pytest.mark.parametrize("is_first_slow", [False, True])
def test_a_job_whose_every_put_is_sent_twice_finishes(is_first_slow, s3, bucket, monkeypatch):
    seen = set()

    async def twice(operation, request, send):
        if operation == "PutObject" and is_first_slow and "lock" in request["Key"] and not seen:
            seen.add(request["Key"])
            raise ClientError({"Error": {"Code": "ConditionalRequestConflict"}}, operation)
        if operation == "PutObject":
            await send()
        return await send()

    intercept(monkeypatch, twice)
    assert gpuzarr.compress_store(np.arange(9), f"{bucket}/out").status == "written"
    assert sorted(objects(s3, f"{bucket}/out")) == [".gpuzarr.json", "c/0", "zarr.json"]


def test_a_rival_of_the_same_process_does_not_take_the_lock_for_its_own(bucket, monkeypatch):
    folder = folder_at(f"{bucket}/out", "target")
    with Lock(folder).held():
        monkeypatch.setattr(Lock, "_locks", lambda _: [])  # it looked before the first was there
        with pytest.raises(gpuzarr.GPUZarrError, match="another job"), Lock(folder).held():
            pass


def test_a_service_without_batch_deletes_is_written_and_overwritten(s3, bucket, monkeypatch):
    zarr.create_array(f"{bucket}/out", data=np.ones((3, 2)), chunks=(1, 1))
    refuse(monkeypatch, DeleteObjects="NotImplemented")
    gpuzarr.compress_store(np.arange(9), f"{bucket}/out", overwrite=True)
    assert sorted(objects(s3, f"{bucket}/out")) == [".gpuzarr.json", "c/0", "zarr.json"]


def test_credentials_that_may_not_delete_fail_before_any_write(s3, bucket, monkeypatch):
    refuse(monkeypatch, DeleteObjects="AccessDenied", DeleteObject="AccessDenied")
    with pytest.raises(gpuzarr.GPUZarrError, match=f"bucket {bucket[5:]} .*s3:DeleteObject"):
        gpuzarr.compress_store(np.arange(9), f"{bucket}/out")
    assert objects(s3, bucket) == {}


@pytest.mark.parametrize("line", ["info {}/in", "compress {1} {0}/out --lossless"])
@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [
        ("403", None, "lack a permission"),
        ("403", "AccessDenied", "s3:ListBucket"),
        ("403", "InvalidAccessKeyId", "does not know the access key"),
        ("403", "SignatureDoesNotMatch", "secret key is probably wrong"),
        ("400", "ExpiredToken", "has expired"),
    ],
)
def test_forbidden_names_the_bucket_and_the_cause(
    line, status, code, cause, bucket, source, monkeypatch, capsys
):
    refuse(monkeypatch, HeadObject=status, ListObjectsV2=code)
    assert main(line.format(bucket, source).split()) == 1
    [message] = [line for line in capsys.readouterr().err.splitlines() if "HTTP/1.1" not in line]
    assert f"the bucket {bucket[5:]} refused access" in message
    assert cause in message


def test_a_region_is_read_from_shards_and_an_empty_one_is_an_error(s3, bucket):
    values, codec = awkward.field((40, 64)), gpuzarr.GPUZarrCodec(lossless=True)
    layout = {"chunks": (8, 32), "shards": (16, 64), "serializer": codec, "compressors": None}
    stored = zarr.create_array(f"{bucket}/a", shape=values.shape, dtype="f4", **layout)
    stored[:32], values[32:] = values[:32], 0
    np.testing.assert_array_equal(gpuzarr.read(f"{bucket}/a", np.s_[3:, 40:]), values[3:, 40:])

    array = pickle.loads(pickle.dumps(ChunkedArray.of(stored, folder_at(f"{bucket}/a", "source"))))
    np.testing.assert_array_equal(array.fetch(np.s_[0:40, 0:64]).decode(CpuBackend()), values)

    s3.pipe_file(f"{bucket}/a/c/0/0", b"")
    with pytest.raises((gpuzarr.CorruptStreamError, OSError)):  # S3 may refuse any range of it
        gpuzarr.read(stored)


@pytest.mark.parametrize(("order", "has_scratch"), [("cells", False), ("ids", True)])
def test_a_snapshot_is_sorted_into_a_bucket(s3, bucket, tmp_path, monkeypatch, order, has_scratch):
    use_small_runs(monkeypatch, 1 << 14)  # which makes two buckets of rows
    fields, url = lattice_fields(), f"{bucket}/out.zarr"
    [source] = write_hdf5(tmp_path / "snap", fields)
    options = {"lossless": True, "order": order, "only": ["Coordinates", "ParticleIDs"]}
    gpuzarr.compress_store(source, tmp_path / "local.zarr", **options)
    scratch = f"{bucket}/scratch" if has_scratch else None
    gpuzarr.compress_store(source, url, scratch=scratch, **options)
    assert objects(s3, bucket) == {
        f"out.zarr/{key}": content for key, content in contents(tmp_path / "local.zarr").items()
    }
    positions = fields["PartType1/Coordinates"]
    found = read_region(url, 0, 30, "ParticleIDs")["PartType1/ParticleIDs"]
    assert sorted(found) == sorted(fields["PartType1/ParticleIDs"][(positions < 30).all(axis=1)])
