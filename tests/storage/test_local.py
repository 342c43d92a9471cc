"""What an object costs a file system, and the order that makes it safe from a power cut."""

import errno
import os
import stat
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import gpuzarr
from gpuzarr.storage.local import LocalFolder
from tests.support.stores import contents, spy_on_writes

pytestmark = pytest.mark.usefixtures("real_fsync")

PERMIT = "run/permit"


@pytest.fixture
def folder(tmp_path):
    LocalFolder(tmp_path).create(PERMIT, b"")
    return LocalFolder(tmp_path)


class FolderInode(int):
    """The inode of a folder, which may have been that of a file that has since been deleted."""


@pytest.fixture
def events(monkeypatch):
    """Each sync as the inode that it was given, and each link or rename as (call, old, new)."""
    found, fsync = [], os.fsync

    def watch(name):
        call = getattr(os, name)

        def spy(old, new):
            call(old, new)
            found.append((name, Path(old), Path(new)))

        monkeypatch.setattr(os, name, spy)

    def sync(descriptor):
        fsync(descriptor)
        status = os.fstat(descriptor)
        found.append(FolderInode(status.st_ino) if stat.S_ISDIR(status.st_mode) else status.st_ino)

    for name in ("link", "replace", "rename"):
        watch(name)
    monkeypatch.setattr(os, "fsync", sync)
    return found


def naming(events, path):
    [index] = [i for i, e in enumerate(events) if isinstance(e, tuple) and e[2] == path]
    return index


def shards_of(target):
    return list(target.glob("c/*/*/*"))


@pytest.mark.parametrize("shards", [(4, 64, 96), (20, 16, 12)])
def test_an_object_and_a_folder_cost_one_sync_each_and_no_rename(shards, source, target, events):
    gpuzarr.compress_store(source, target, abs_error=0.01, chunks=shards, shards=shards)
    published, objects = naming(events, target / "zarr.json"), shards_of(target)
    for shard in objects:
        named = naming(events, shard)
        assert events[named][0] == "link"
        assert shard.stat().st_ino in events[:named]
        assert {p.stat().st_ino for p in shard.parents[:4]} <= set(events[named:published])
    folders = {folder for shard in objects for folder in shard.parents[:3]}
    of_folders = [event for event in events if isinstance(event, FolderInode)]
    assert [of_folders.count(folder.stat().st_ino) for folder in folders] == [1] * len(folders)
    syncs = sum(isinstance(event, int) for event in events)
    assert syncs <= len(objects) + len(folders) + 20  # for the journal, the lock and the metadata
    assert {shard.stat().st_nlink for shard in objects} == {1}


def test_a_resumed_job_syncs_the_folders_of_the_run_before(source, target, events, monkeypatch):
    settings = {"abs_error": 0.01, "shards": (4, 64, 96)}
    with monkeypatch.context() as patch:
        spy_on_writes(patch, room=4)
        with pytest.raises(gpuzarr.GPUZarrError, match="No space"):
            gpuzarr.compress_store(source, target, **settings)
    events.clear()
    assert gpuzarr.compress_store(source, target, **settings).status == "resumed"
    before = set(events[: naming(events, target / "zarr.json")])
    assert {p.stat().st_ino for shard in shards_of(target) for p in shard.parents[:4]} <= before


def test_a_file_system_without_hard_links_gets_the_same_store(source, target, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    gpuzarr.compress_store(source, target.with_name("linked"), abs_error=0.01)
    monkeypatch.setattr(os, "link", refuse)
    gpuzarr.compress_store(source, target, abs_error=0.01)
    assert contents(target) == contents(target.with_name("linked"))


@pytest.mark.parametrize("later", [None, b"the later job's"])
def test_a_writer_that_stalls_with_its_draft_synced_cannot_name_it(later, folder, monkeypatch):
    def stall(_):
        monkeypatch.undo()
        folder.delete("run")
        if later:
            folder.create("c/0", later)

    monkeypatch.setattr(os, "fsync", stall)
    with pytest.raises(FileNotFoundError):
        folder.write("c/0", [b"the late one's"], PERMIT)
    assert folder.read("c/0") == later


def test_parts_are_neither_copied_nor_kept(folder):
    memory = np.random.default_rng(0).integers(256, size=4 << 20, dtype="u1")
    references = sys.getrefcount(memory)
    tracemalloc.start()
    folder.write("a", [memory[:9], memoryview(memory)[9:-5], b"", memory[-5:].tobytes()], PERMIT)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20
    assert sys.getrefcount(memory) == references
    assert folder.read("a") == memory.tobytes()


def test_short_writes_and_thousands_of_parts_give_every_byte(folder, monkeypatch):
    parts = [bytes([n % 251]) * (n % 7) for n in range(3000)]
    folder.write("many", parts, PERMIT)
    monkeypatch.setattr(os, "writev", lambda fd, views: os.write(fd, b"".join(views[:9])[:11]))
    folder.write("short", parts, PERMIT)
    assert folder.read("many") == folder.read("short") == b"".join(parts)
