"""Zarr's stores, Icechunk sessions and zip files, as targets and as sources."""

import shutil
import uuid
import zipfile

import icechunk
import numpy as np
import pytest
import xarray
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.dirfs import DirFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, ZipStore

import gpuzarr
from gpuzarr.pipelines.writing.block_encoder import BlockEncoder
from gpuzarr.pipelines.writing.zarr_stores.choice import target_in
from gpuzarr.sources.opening import open_source
from gpuzarr.sources.zarr.zipped_folders import with_folder_as_group
from gpuzarr.storage.targets import target_at
from gpuzarr.storage.zarr_stores.icechunk import IcechunkFolder
from tests.support import awkward
from tests.support.checks import assert_within
from tests.support.stores import contents

VALUES = awkward.field((6, 16, 24))
SETTINGS = {"abs_error": 0.01, "shards": (1, 16, 24)}
DATASET = xarray.Dataset({"a": (("z", "y", "c"), VALUES), "b": ((), 3)}, {"c": np.arange(24.0)})
pytestmark = pytest.mark.filterwarnings(
    "ignore:Consolidated metadata", "ignore:.*Icechunk", "ignore:.*no conditional write"
)


class OwnStore(LocalStore):
    """A subclass, which is asked for every object, with Zarr's default for a conditional write."""

    set_if_not_exists = Store.set_if_not_exists


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "in.npy", VALUES)
    return tmp_path / "in.npy"


@pytest.fixture
def repository(tmp_path):
    icechunk.set_logs_filter("error")
    return icechunk.Repository.create(icechunk.local_filesystem_storage(str(tmp_path / "repo")))


@pytest.fixture
def failing(monkeypatch):
    """Makes a job fail at its last block, until `failing.undo()`."""
    encode = BlockEncoder.encode

    def fail(self, workspace, block, strips):
        if block == 5:
            raise gpuzarr.errors.JobError("interrupted")
        return encode(self, workspace, block, strips)

    monkeypatch.setattr(BlockEncoder, "encode", fail)
    return monkeypatch


@pytest.mark.parametrize("kind", ["memory", "path in memory", "fsspec", "local", "own"])
def test_a_job_in_a_store_resumes_verifies_and_is_overwritten(kind, source, target, failing):
    store = {
        "memory": MemoryStore,
        "path in memory": lambda: StorePath(MemoryStore(), "a/b"),
        "fsspec": lambda: FsspecStore.from_url(f"memory://{uuid.uuid4().hex}"),
        "local": lambda: LocalStore(target),
        "own": lambda: OwnStore(target),
    }[kind]()
    with pytest.raises(gpuzarr.GPUZarrError, match="interrupted"):
        gpuzarr.compress_store(source, store, **SETTINGS)
    with pytest.raises(gpuzarr.GPUZarrError, match="unfinished"):
        gpuzarr.verify_store(store)
    failing.undo()
    report = gpuzarr.compress_store(source, store, **SETTINGS)
    assert (report.status, report.arrays[0].objects_written < 6) == ("resumed", True)
    assert_within(gpuzarr.read(store), VALUES, 0.01)
    with pytest.raises(gpuzarr.GPUZarrError, match="overlaps the source"):
        gpuzarr.compress_store(store, store, abs_error=1, overwrite=True)
    gpuzarr.compress_store(DATASET, store, abs_error=1, overwrite=True)
    verdict = gpuzarr.verify_store(store, DATASET)
    assert (verdict.ok, verdict.warnings) == (True, ())


def test_a_weak_lock_is_told_before_anything_is_written(source, target, client):
    with pytest.warns(UserWarning, match="no conditional write"):
        gpuzarr.compress_store(source, OwnStore(target), dry_run=True, **SETTINGS)
    report = gpuzarr.compress_store(source, OwnStore(target), client=client, **SETTINGS)
    assert ["conditional write" in warning for warning in report.warnings] == [True]
    assert gpuzarr.verify_store(target, source).ok


def test_a_store_in_memory_is_written_by_this_process(source, client):
    with pytest.warns(UserWarning, match="this process does the work"):
        gpuzarr.compress_store(source, store := MemoryStore(), client=client, **SETTINGS)
    assert_within(gpuzarr.read(store), VALUES, 0.01)


def test_a_store_of_which_workers_get_copies_is_refused(source, client, monkeypatch):
    # So that it is not known to lie in memory, as a store of the user's own would not be.
    monkeypatch.setattr("gpuzarr.pipelines.writing.zarr_stores.targets.MemoryStore", ZipStore)
    with pytest.raises(gpuzarr.GPUZarrError, match="does not show in this process"):
        gpuzarr.compress_store(source, MemoryStore(), client=client, **SETTINGS)


def test_a_store_that_cannot_be_written_is_refused(source, repository):
    for store in MemoryStore(read_only=True), repository.readonly_session("main"):
        with pytest.raises(gpuzarr.GPUZarrError, match="read-only"):
            gpuzarr.compress_store(source, store, **SETTINGS)
    with pytest.raises(gpuzarr.GPUZarrError, match="format 3 alone"):
        gpuzarr.compress_store(
            source, repository.writable_session("main"), abs_error=1, zarr_format=2
        )
    with pytest.raises(gpuzarr.GPUZarrError, match="or an Icechunk session, not Repository"):
        gpuzarr.compress_store(source, repository, **SETTINGS)
    with pytest.raises(gpuzarr.GPUZarrError, match="one npy file"):
        gpuzarr.decompress_store(source, MemoryStore(), file_format="npy")


def test_a_zip_file_is_written_in_one_run(tmp_path):
    with ZipStore(tmp_path / "out.zip", mode="w") as store:
        with pytest.warns(UserWarning, match="takes no lock, and cannot resume"):
            report = gpuzarr.compress_store(DATASET, store, abs_error=0.01)
        assert len(report.warnings) == 1
        with (
            pytest.raises(gpuzarr.GPUZarrError, match="cannot delete"),
            pytest.warns(UserWarning, match="no lock"),
        ):
            gpuzarr.compress_store(DATASET, store, abs_error=1, overwrite=True)
    names = zipfile.ZipFile(tmp_path / "out.zip").namelist()
    assert (len(names), names[-1]) == (len(set(names)), "zarr.json")
    assert gpuzarr.verify_store(tmp_path / "out.zip", DATASET).ok


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_session_gets_a_store_that_can_be_committed(on_cluster, repository, client, source):
    running = {"client": client} if on_cluster else {}
    session = repository.writable_session("main")
    with pytest.warns(UserWarning, match="cannot resume"):
        report = gpuzarr.compress_store(source, session, **SETTINGS, **running)
    assert not any("this process" in warning for warning in report.warnings)
    session.commit("an array")
    first = repository.readonly_session("main")
    assert gpuzarr.verify_store(first, source, **running).ok

    session = repository.writable_session("main")
    gpuzarr.decompress_store(first, session, overwrite=True, **running)  # to the same path
    session.commit("a plain array")
    assert gpuzarr.verify_store(repository.readonly_session("main"), first).ok

    session = repository.writable_session("main")
    with pytest.raises(gpuzarr.GPUZarrError, match="holds a Zarr store"):
        gpuzarr.compress_store(source, session, **SETTINGS)
    chunked = DATASET.chunk(z=2)
    chunked["a"].attrs["missing_value"] = np.nan
    gpuzarr.compress_store(chunked, session.store, range_error=1e-3, overwrite=True, **running)
    session.commit("a dataset")
    found = xarray.open_zarr(repository.readonly_session("main").store, consolidated=False)
    assert_within(found["a"].values, VALUES, 1e-3 * np.ptp(VALUES))
    xarray.testing.assert_identical(found.drop_vars("a"), DATASET.drop_vars("a"))
    assert gpuzarr.verify_store(repository.readonly_session("main"), DATASET).ok
    assert_within(gpuzarr.read(first.store), VALUES, 0.01)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_failed_job_leaves_a_session_as_it_was(on_cluster, repository, client, source, failing):
    session = repository.writable_session("main")
    zarr.create_array(session.store, data=np.arange(3))
    session.commit("mine")
    session = repository.writable_session("main")
    with pytest.raises(gpuzarr.GPUZarrError, match="interrupted") as caught:
        gpuzarr.compress_store(
            source, session, overwrite=True, client=client if on_cluster else None, **SETTINGS
        )
    assert not any("resumes" in note for note in getattr(caught.value, "__notes__", ()))
    assert not session.has_uncommitted_changes


def test_a_session_in_memory_with_changes_keeps_those(client, source, failing):
    session = icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main")
    mine = zarr.create_array(session.store, name="mine", data=np.arange(3))
    place = StorePath(session.store, "g/new")
    with pytest.raises(gpuzarr.GPUZarrError, match="interrupted"):
        gpuzarr.compress_store(source, place, **SETTINGS)
    assert "g/new" not in zarr.open_group(session.store)
    failing.undo()
    with pytest.warns(UserWarning, match="this process does the work"):
        gpuzarr.compress_store(source, place, client=client, **SETTINGS)
    assert mine[:].tolist() == [0, 1, 2]
    gpuzarr.decompress_store(place, plain := MemoryStore())
    assert_within(zarr.open_array(plain)[...], VALUES, 0.01)
    with pytest.raises(gpuzarr.GPUZarrError, match="overlaps the source"):
        gpuzarr.compress_store(place, session, abs_error=1, overwrite=True)


def test_a_new_session_in_memory_is_not_forked(client, source):
    session = icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main")
    with pytest.warns(UserWarning, match="this process does the work"):
        gpuzarr.compress_store(source, session, client=client, **SETTINGS)
    assert_within(gpuzarr.read(session.store), VALUES, 0.01)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip_file_with_the_stores_folder_at_its_top_reads_as_the_store(method, tmp_path, client):
    store, packed = tmp_path / "run.zarr", tmp_path / "run.zip"
    gpuzarr.compress_store(DATASET, store, lossless=True)
    with zipfile.ZipFile(packed, "w", method) as archive:
        for path in store.rglob("*"):
            archive.write(path, path.relative_to(tmp_path))
        archive.writestr("__MACOSX/run.zarr/._zarr.json", b"\0")
    assert gpuzarr.verify_store(packed, DATASET, client=client).ok
    for inner in "a", "run.zarr/a":
        gpuzarr.decompress_store(packed / inner, tmp_path / "a.npy", overwrite=True)
        np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), VALUES)
    with pytest.raises(gpuzarr.GPUZarrError, match=r"run\.zip has no absent"):
        gpuzarr.verify_store(packed / "absent")


@pytest.mark.parametrize(("prefix", "separator"), [("", "\\"), ("run\\", "\\"), ("/", "/")])
def test_names_in_a_zip_file_are_read_as_other_systems_write_them(prefix, separator, tmp_path):
    objects, packed, out = {}, tmp_path / "in.zip", MemoryStore()
    zarr.create_array(MemoryStore(objects), name="a@@", data=VALUES, chunks=(3, 16, 24))
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(f"{prefix}a@@{separator}", b"")
        for key, content in objects.items():
            archive.writestr(prefix + key.replace("/", separator), content.to_bytes())
    packed.write_bytes(packed.read_bytes().replace(b"a@@", "aé".encode()))  # with no flag for UTF-8
    assert not gpuzarr.compress_store(packed, out, lossless=True).not_carried
    np.testing.assert_array_equal(zarr.open_array(out, path="aé"), VALUES)


@pytest.mark.parametrize("name", ["c/0/0", "c/0", "c"])
def test_a_link_in_a_zip_file_is_not_read_as_values(name, tmp_path, target):
    objects, link = {}, zipfile.ZipInfo(name)
    zarr.create_array(MemoryStore(objects), shape=(1, 2), dtype="f4", compressors=None)
    link.external_attr = 0o120777 << 16
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        archive.writestr("zarr.json", objects["zarr.json"].to_bytes())
        archive.writestr(link, "../other")
    with pytest.raises(gpuzarr.GPUZarrError, match="is a link"):
        gpuzarr.compress_store(tmp_path / "in.zip", target, lossless=True)


@pytest.mark.parametrize("job", [gpuzarr.compress_store, gpuzarr.decompress_store])
def test_a_zip_store_as_the_target_does_not_empty_its_file(job, tmp_path):
    packed = tmp_path / "in.zip"
    with ZipStore(packed, mode="w") as store:
        zarr.create_array(store, data=VALUES)
    before = packed.read_bytes()
    with pytest.raises(gpuzarr.GPUZarrError, match="would empty it"):
        job(packed, ZipStore(packed, mode="w"), overwrite=True)
    assert packed.read_bytes() == before


@pytest.mark.parametrize("kind", ["path", "array", "dict", "graph", "join"])
def test_the_source_under_another_name_is_not_overwritten(kind, tmp_path):
    path = tmp_path / "run.zarr"
    DATASET.to_zarr(path)
    files = DirFileSystem(str(tmp_path), target_options={"auto_mkdir": True})
    alias = FsspecStore(AsyncFileSystemWrapper(files, asynchronous=True), path="run.zarr")
    source, target = {
        "path": lambda: (path, alias),
        "array": lambda: (StorePath(alias, "a"), path),
        "dict": lambda: ({"x": zarr.open_array(alias, path="a")}, path),
        "graph": lambda: (xarray.open_zarr(alias), path),
        "join": lambda: ([DATASET, alias], path),
    }[kind]()
    join = "run" if kind == "join" else None
    with pytest.raises(gpuzarr.GPUZarrError, match="overlaps the source"):
        gpuzarr.compress_store(source, target, abs_error=0.1, join=join, overwrite=True)
    assert xarray.open_zarr(path).identical(DATASET)


@pytest.mark.parametrize(("inner", "is_target_a_path"), [("g/h", True), ("g/h/a", False)])
def test_a_source_inside_the_target_under_another_name_is_kept(inner, is_target_a_path, tmp_path):
    def rooted_at(folder):
        files = DirFileSystem(str(folder), target_options={"auto_mkdir": True})
        return FsspecStore(AsyncFileSystemWrapper(files, asynchronous=True), path="")

    path = tmp_path / "run.zarr"
    zarr.create_array(path, name="g/h/a", data=VALUES)
    before = sorted((path / "g").rglob("*")), contents(path)
    target = path if is_target_a_path else rooted_at(path)
    with pytest.raises(gpuzarr.GPUZarrError, match="overlaps the source"):
        gpuzarr.compress_store(rooted_at(path / inner), target, abs_error=1, overwrite=True)
    assert (sorted((path / "g").rglob("*")), contents(path)) == before


def test_a_cache_serves_a_source_and_is_refused_for_a_target(tmp_path, target):
    zarr.create_array(tmp_path / "in.zarr", data=VALUES)
    options = {"simplecache": {"cache_storage": str(tmp_path / "cache")}}
    cached = FsspecStore.from_url(f"simplecache::file://{tmp_path}/in.zarr", options)
    gpuzarr.compress_store(cached, target, **SETTINGS)
    assert_within(gpuzarr.read(target), VALUES, 0.01)
    with pytest.raises(gpuzarr.GPUZarrError, match="open it without the cache"):
        gpuzarr.compress_store(VALUES, cached, overwrite=True, **SETTINGS)
    with pytest.raises(gpuzarr.GPUZarrError, match=r"simplecache: name .*out\.zarr"):
        gpuzarr.compress_store(VALUES, f"simplecache::{tmp_path}/out.zarr", **SETTINGS)


def test_the_sessions_of_two_new_repositories_are_apart():
    first, second = (
        icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main")
        for _ in range(2)
    )
    zarr.create_array(first.store, data=VALUES)
    gpuzarr.compress_store(first, second, **SETTINGS)
    assert gpuzarr.verify_store(second, first).ok
    with pytest.raises(gpuzarr.GPUZarrError, match="the store itself"):
        gpuzarr.verify_store(second, second.store)


def test_a_session_with_the_jobs_result_is_left_as_it_is(repository, source):
    settings = {"range_error": 1e-3, "shards": (2, 16, 24)}
    gpuzarr.compress_store(source, session := repository.writable_session("main"), **settings)
    session.commit("an array")
    session = repository.writable_session("main")
    assert gpuzarr.compress_store(source, session, **settings).status == "already finished"
    with pytest.raises(gpuzarr.GPUZarrError, match="range is not what it was"):
        gpuzarr.compress_store(source, session, **settings | {"range_error": 0.02})
    for shard in range(3):  # a change that keeps the range, in each shard
        changed = VALUES.copy()
        changed[2 * shard] = VALUES[2 * shard, ::-1]
        np.save(source, changed)
        with pytest.raises(gpuzarr.GPUZarrError, match=f"c/{shard}/0/0 is not what it now gives"):
            gpuzarr.compress_store(source, session, **settings)
    assert not session.has_uncommitted_changes
    target_at(session)[0].delete("c/2/0/0")
    with pytest.raises(gpuzarr.GPUZarrError, match="lacks some of the objects"):
        gpuzarr.compress_store(source, session, **settings)


def test_a_store_that_has_the_zipped_folder_as_a_group_still_resumes(tmp_path, target, failing):
    """Version 0.1.0 made that group."""
    zarr.create_array(tmp_path / "top/run.zarr", data=VALUES, chunks=(1, 16, 24))
    packed = shutil.make_archive(tmp_path / "run", "zip", tmp_path / "top")
    nested = with_folder_as_group(open_source(packed))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpuzarr.store_api.open_source", lambda *_, **__: nested)
        with pytest.raises(gpuzarr.GPUZarrError, match="interrupted"):
            gpuzarr.compress_store(packed, target, **SETTINGS)
    failing.undo()
    assert gpuzarr.compress_store(packed, target, **SETTINGS).status == "resumed"
    assert_within(gpuzarr.read(target / "run.zarr"), VALUES, 0.01)
    assert gpuzarr.verify_store(target, packed).ok


def test_a_flipped_bit_in_a_zip_file_is_reported(tmp_path, target):
    with ZipStore(tmp_path / "in.zip", mode="w") as store:
        zarr.create_array(store, data=VALUES, compressors=None)
    content = bytearray((tmp_path / "in.zip").read_bytes())
    content[content.index(VALUES.tobytes()[:16])] ^= 1
    (tmp_path / "in.zip").write_bytes(content)
    with pytest.raises(gpuzarr.GPUZarrError, match=r"checksum .* does not match"):
        gpuzarr.compress_store(tmp_path / "in.zip", target, lossless=True)


def steps(start, stop):
    return xarray.Dataset({"a": (("t", "y", "x"), VALUES[start:stop])}, {"t": range(start, stop)})


@pytest.mark.parametrize("kind", ["memory", "session"])
def test_a_store_is_appended_to_whatever_the_workers(kind, repository, client, tmp_path):
    session = repository.writable_session("main")
    store = session.store if kind == "session" else MemoryStore()
    gpuzarr.compress_store(steps(0, 3), store, abs_error=0.01, chunks={"t": 2}, shards={"t": 2})
    steps(3, 5).to_netcdf(tmp_path / "more.nc")
    gpuzarr.compress_store(tmp_path / "more.nc", store, append="t", workers=2)
    with pytest.warns(UserWarning, match="this process does the work"):
        gpuzarr.compress_store(steps(5, 6), store, append="t", client=client)
    assert gpuzarr.compress_store(steps(5, 6), store, append="t").status == "already appended"
    if kind == "session":
        session.commit("six steps")
        store = repository.readonly_session("main").store
    found = xarray.open_zarr(store, consolidated=kind == "memory")
    assert found["t"].values.tolist() == list(range(6))
    assert_within(found["a"].values, VALUES, 0.01)


def test_a_failed_append_leaves_a_sessions_earlier_changes(repository, monkeypatch):
    session, write = repository.writable_session("main"), IcechunkFolder.write
    gpuzarr.compress_store(steps(0, 3), session, abs_error=0.01, shards={"t": 1})

    def fail(self, key, parts, permit):
        if key == "a/c/5/0/0":
            raise OSError("the disk is full")
        write(self, key, parts, permit)

    monkeypatch.setattr(IcechunkFolder, "write", fail)
    with pytest.raises(gpuzarr.GPUZarrError, match="disk is full"):
        gpuzarr.compress_store(steps(3, 6), session, append="t")
    session.commit("three steps")
    assert gpuzarr.verify_store(repository.readonly_session("main"), steps(0, 3)).ok


def test_a_thread_that_outlives_its_job_cannot_write_to_the_session(repository):
    session = repository.writable_session("main")
    zarr.create_array(session.store, data=np.arange(3), compressors=None)
    session.commit("mine")
    session = repository.writable_session("main")
    target = target_in(target_at(session)[0])
    with pytest.raises(KeyboardInterrupt), target.locked():
        raise KeyboardInterrupt
    with pytest.raises(FileNotFoundError):
        target.folder.write("c/0", [bytes(24)], target.lock.permit)
    assert not session.has_uncommitted_changes


@pytest.mark.parametrize("kind", ["memory", "fsspec", "session"])
def test_a_store_that_a_dataset_is_read_from_is_not_overwritten(kind, repository):
    store = {
        "memory": MemoryStore(),
        "fsspec": FsspecStore.from_url(f"memory://{uuid.uuid4().hex}"),
        "session": repository.writable_session("main").store,
    }[kind]
    steps(0, 2).to_zarr(store, consolidated=False)
    with pytest.raises(gpuzarr.GPUZarrError, match="overlaps the source"):
        gpuzarr.compress_store(
            xarray.open_zarr(store, consolidated=False), store, abs_error=1, overwrite=True
        )
