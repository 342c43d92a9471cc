import fcntl
import json
import os
import threading

import dask.array
import h5py
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.pipelines.writing import lock, state, tasks
from gpuzarr.storage.local import LocalFolder
from tests.support import awkward
from tests.support.checks import assert_within
from tests.support.stores import contents, is_data, spy_on_writes, zarr_objects

SETTINGS = {"range_error": 1e-3, "shards": (4, 64, 96)}
VALUES = awkward.field((40, 64, 96))


@pytest.fixture
def interrupted(target, monkeypatch):
    def run(source, room=4, counted=is_data, **settings):
        with monkeypatch.context() as patch:
            keys = spy_on_writes(patch, room, counted)
            with pytest.raises(gpuzarr.GPUZarrError, match=r"cannot write .*No space left"):
                gpuzarr.compress_store(source, target, **SETTINGS | settings)
        return keys

    return run


@pytest.fixture
def store(tmp_path):
    zarr.create_array(tmp_path / "in", data=VALUES, chunks=(4, 64, 96))
    return tmp_path / "in"


def assert_as_a_clean_run(source, target, **settings):
    gpuzarr.compress_store(source, target.with_name("clean"), **SETTINGS | settings)
    assert contents(target) == contents(target.with_name("clean"))


def assert_refused(source, target, message, **settings):
    before = contents(target)
    with pytest.raises(gpuzarr.GPUZarrError, match=message):
        gpuzarr.compress_store(source, target, **SETTINGS | settings)
    assert contents(target) == before


@pytest.mark.parametrize(
    "settings", [{}, {"overwrite": True}, {"zarr_format": 2, "shards": None, "chunks": (4, 64, 96)}]
)
def test_only_the_missing_objects_are_written(settings, source, target, interrupted, monkeypatch):
    first = set(filter(is_data, interrupted(source, **settings)))
    with pytest.raises(FileNotFoundError):
        zarr.open(target, mode="r")
    monkeypatch.setattr(tasks, "measure", None)  # the range is not measured again
    keys = spy_on_writes(monkeypatch)
    report = gpuzarr.compress_store(source, target, **SETTINGS | settings)
    second = set(filter(is_data, keys))
    assert (len(first), len(second), first & second) == (4, 6, set())
    assert "resumed: 4 of 10 objects were there" in str(report)
    assert report.compressed_nbytes == sum(map(len, contents(target).values()))
    monkeypatch.undo()
    assert_as_a_clean_run(source, target, **settings)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_failure_at_any_write_leaves_nothing_that_opens_unwhole(
    zarr_format, tmp_path, monkeypatch
):
    group = zarr.create_group(tmp_path / "in", attributes={"a": 1})
    for path in ("a", "g/b"):
        group.create_array(path, data=VALUES[0], attributes={"b": 2})
    settings = {"range_error": 1e-3, "zarr_format": zarr_format, "overwrite": True}
    with monkeypatch.context() as patch:
        keys = spy_on_writes(patch)
        gpuzarr.compress_store(group, tmp_path / "clean", **settings)
    for room in range(len(keys) + 1):  # one more, as there is an old store to clear
        target = tmp_path / str(room)
        zarr.create_group(target).create_array(
            "g/b", data=VALUES[0], chunks=(8, 96), attributes={"b": 2}
        )
        with monkeypatch.context() as patch:
            spy_on_writes(patch, room, lambda key: "lock" not in key)
            with pytest.raises(gpuzarr.GPUZarrError, match="No space"):
                gpuzarr.compress_store(group, target, **settings)
        for path in ("a", "g/b"):
            if (target / path / "zarr.json").exists() or (target / path / ".zarray").exists():
                assert_within(zarr.open_array(target / path)[...], VALUES[0], 0.03)
                assert zarr.open_array(target / path).attrs["b"] == 2
        assert room == 0 or not any((target / name).exists() for name in ("zarr.json", ".zgroup"))
        gpuzarr.compress_store(group, target, **settings)
        assert contents(target) == contents(tmp_path / "clean")


def test_a_finished_job_says_so_and_touches_nothing(source, target):
    first = gpuzarr.compress_store(source, target, **SETTINGS)
    times = {path: path.stat().st_mtime_ns for path in (target, *target.rglob("*"))}
    again = gpuzarr.compress_store(source, target, **SETTINGS)
    assert (again.status, again.abs_error, again.ratio) == (
        "already finished",
        first.abs_error,
        first.ratio,
    )
    assert {path: path.stat().st_mtime_ns for path in (target, *target.rglob("*"))} == times


@pytest.mark.parametrize("finished", [False, True])
def test_lost_and_torn_objects_are_written_again(finished, source, target, interrupted):
    gpuzarr.compress_store(source, target, **SETTINGS) if finished else interrupted(source)
    lost, torn, empty = sorted(target.glob("c/*/0/0"))[:3]
    lost.unlink()
    torn.write_bytes(torn.read_bytes()[:-9])
    empty.write_bytes(b"")
    assert gpuzarr.compress_store(source, target, **SETTINGS).status == "resumed"
    assert_as_a_clean_run(source, target)


def test_the_group_that_zarr_open_leaves_does_not_count(source, target, interrupted):
    interrupted(source)
    zarr.open(target)
    with pytest.raises(gpuzarr.GPUZarrError, match="unfinished"):
        gpuzarr.verify_store(target)
    gpuzarr.compress_store(source, target, **SETTINGS)
    assert_as_a_clean_run(source, target)


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("other", [{"range_error": 1e-2}, {"keep": 1}, {"chunks": (2, 64, 96)}])
def test_other_settings_are_refused(other, finished, source, target, interrupted):
    gpuzarr.compress_store(source, target, **SETTINGS) if finished else interrupted(source)
    assert_refused(source, target, "other settings", **other)
    assert_refused(source, target, "other settings", dry_run=True, **other)
    gpuzarr.compress_store(source, target, overwrite=True, **SETTINGS | other)
    assert_as_a_clean_run(source, target, **other)


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("change", ["value", "chunk gone", "attribute", "file", "same stamp"])
def test_a_changed_source_is_refused(change, finished, source, store, target, interrupted):
    given = source if change in ("file", "same stamp") else store
    gpuzarr.compress_store(given, target, **SETTINGS) if finished else interrupted(given)
    if change == "value":
        zarr.open_array(store)[22, 0, 0] = 1
    elif change == "chunk gone":
        (store / "c/5/0/0").unlink()
    elif change == "attribute":
        zarr.open_array(store).attrs["units"] = "K"
    else:
        before = source.stat()
        np.save(source, VALUES if change == "file" else -VALUES)
        os.utime(source, ns=(0, before.st_mtime_ns + (change == "file") * 10**9))
    assert_refused(given, target, "changed")
    gpuzarr.compress_store(given, target, overwrite=True, **SETTINGS)
    assert_as_a_clean_run(given, target)


@pytest.mark.parametrize("wrap", [np.asarray, dask.array.from_array])
def test_an_array_with_no_stamps_is_known_by_its_values(wrap, target, interrupted):
    interrupted(wrap(VALUES))
    assert_refused(wrap(-VALUES), target, "changed")
    assert gpuzarr.compress_store(wrap(VALUES.copy()), target, **SETTINGS).status == "resumed"
    assert gpuzarr.compress_store(wrap(VALUES), target, **SETTINGS).status == "already finished"
    assert_as_a_clean_run(wrap(VALUES), target)


def test_one_changed_value_in_memory_is_found(target):
    gpuzarr.compress_store(VALUES, target, **SETTINGS)
    changed = VALUES.copy()
    changed[21, 3, 3] = 0
    assert_refused(changed, target, "c/5/0/0 is not what it now gives")


@pytest.mark.parametrize("bound", [{}, {"range_error": None, "abs_error": 0.01}])
def test_a_job_resumes_once_an_unreadable_chunk_is_repaired(bound, store, target):
    good = (store / "c/8/0/0").read_bytes()
    (store / "c/8/0/0").write_bytes(b"spoilt")
    for _ in range(2):
        with pytest.raises(gpuzarr.GPUZarrError, match=r"cannot read \[32:36, 0:64, 0:96\] of"):
            gpuzarr.compress_store(store, target, **SETTINGS | bound)
    (store / "c/8/0/0").write_bytes(good)
    report = gpuzarr.compress_store(store, target, **SETTINGS | bound)
    assert report.status == "resumed"
    assert not bound or report.arrays[0].objects_written <= 4
    assert_as_a_clean_run(store, target, **bound)


def test_a_repair_does_not_excuse_a_change_to_what_is_done(tmp_path, target):
    bound = {"range_error": None, "abs_error": 0.01}

    def save(values):
        with h5py.File(tmp_path / "in.h5", "w") as root:
            root.create_dataset("a", data=values, chunks=(4, 64, 96), compression="gzip")

    save(VALUES)
    with h5py.File(tmp_path / "in.h5", "r+") as root:
        root["a"].id.write_direct_chunk((36, 0, 0), b"spoilt")
    with pytest.raises(gpuzarr.GPUZarrError, match="cannot read"):
        gpuzarr.compress_store(tmp_path / "in.h5", target, **SETTINGS | bound)
    save(np.concatenate([VALUES[:12], -VALUES[12:16], VALUES[16:]]))
    assert_refused(tmp_path / "in.h5", target, "a/c/3/0/0 is not what it now gives", **bound)
    save(VALUES)
    assert (
        gpuzarr.compress_store(tmp_path / "in.h5", target, **SETTINGS | bound).status == "resumed"
    )
    assert_as_a_clean_run(tmp_path / "in.h5", target, **bound)


def test_measuring_resumes_too(source, target, monkeypatch):
    starts, read = [], BlockReader.read

    def spy(self, region, scratch=None):
        if region[0].start == 36 and 36 not in starts:
            starts.append(36)
            raise KeyboardInterrupt
        starts.append(region[0].start)
        return read(self, region, scratch)

    monkeypatch.setattr(BlockReader, "read", spy)
    with pytest.raises(KeyboardInterrupt):
        gpuzarr.compress_store(source, target, **SETTINGS)
    gpuzarr.compress_store(source, target, **SETTINGS)
    assert len(starts) < 30  # a measure begun anew would make it 30
    assert_as_a_clean_run(source, target)


def test_a_source_that_changes_under_the_job_is_not_published(store, target, monkeypatch):
    write_blocks = state.write_blocks

    def write_then_change(*arguments):
        write_blocks(*arguments)
        zarr.open_array(store)[0, 0, 0] = 5

    monkeypatch.setattr("gpuzarr.pipelines.writing.job.write_blocks", write_then_change)
    with pytest.raises(gpuzarr.GPUZarrError, match="changed while it was read"):
        gpuzarr.compress_store(store, target, **SETTINGS)
    assert "zarr.json" not in zarr_objects(target)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_second_job_is_refused(elsewhere, source, target, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.3)
    if elsewhere:
        monkeypatch.setattr(lock, "_machine", lambda: str(np.random.default_rng().random()))
    holder = lock.Lock(LocalFolder(target))
    with holder.held():
        with pytest.raises(gpuzarr.GPUZarrError, match="another job"):
            gpuzarr.compress_store(source, target, abs_error=1, overwrite=True)
        assert (target / holder.permit).exists()


def test_a_target_that_another_job_holds_exits_with_2(source, target, tmp_path, capsys):
    with lock.Lock(LocalFolder(target)).held():
        assert main(["compress", str(source), str(target), "--lossless"]) == 2
        assert main(["decompress", str(source), str(target)]) == 2
    with (tmp_path / ".back.npy.gpuzarr-unfinished").open("wb") as draft:
        fcntl.flock(draft, fcntl.LOCK_EX)
        assert main(["decompress", str(source), str(tmp_path / "back.npy")]) == 2
    assert capsys.readouterr().err.count("gpuzarr: another job is writing") == 3


def test_the_lock_of_a_job_that_died_elsewhere_is_taken_over(
    source, target, interrupted, monkeypatch
):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.05)
    interrupted(source)
    work, permit = target / ".gpuzarr-unfinished", ".gpuzarr-unfinished/run-0/permit"
    (work / "lock-7").write_text(
        json.dumps({"machine": "node17", "pid": 1, "started": 0, "beat": 3})
    )
    LocalFolder(target).create(permit, b"")
    gpuzarr.compress_store(source, target, **SETTINGS)
    with pytest.raises(FileNotFoundError):  # its worker, come back late
        LocalFolder(target).write("c/0/0/0", [b"stale"], permit)
    assert_as_a_clean_run(source, target)


def test_of_jobs_that_start_together_one_holds_the_lock(target):
    gate, outcomes = threading.Barrier(8), []

    def contend():
        gate.wait()
        try:
            with lock.Lock(LocalFolder(target)).held():
                outcomes.append("held")
                gate.wait()
        except gpuzarr.GPUZarrError:
            outcomes.append("refused")
            gate.wait()

    threads = [threading.Thread(target=contend) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(outcomes) == ["held", *["refused"] * 7]


@pytest.mark.parametrize("name", ["notes.txt", "c/1/notes.txt"])
def test_a_file_put_into_an_unfinished_target_is_not_deleted(name, interrupted, source, target):
    interrupted(source)
    (target / name).parent.mkdir(exist_ok=True)
    (target / name).write_text("mine")
    assert_refused(source, target, f"such as {name}", range_error=0.1, overwrite=True)
    np.save(source, VALUES + 1)
    assert_refused(source, target, f"such as {name}", overwrite=True)


def test_a_target_inside_an_unfinished_store_is_refused(interrupted, source, target):
    interrupted(source)
    assert_refused(source, target / "inner", "lies in the unfinished store")
