"""Wherever an append stops, the store opens with its old length or its new, and can be finished."""

import os
import shutil
import threading

import pytest
import zarr

import gpuzarr
from gpuzarr.errors import JobError, TargetHeldError
from gpuzarr.pipelines.writing.lock import Lock
from gpuzarr.storage.locations import folder_at
from tests.support.series import write_steps
from tests.support.stores import contents, is_data, spy_on_writes, zarr_objects


@pytest.fixture
def store(tmp_path, request):
    version = getattr(request, "param", 3)
    layout = {"shards": (4, 6, 8)} if version == 3 else {"zarr_format": 2}
    first = write_steps(tmp_path / "first.nc", range(3))
    gpuzarr.compress_store(first, tmp_path / "out.zarr", abs_error=0.01, chunks=(2, 6, 8), **layout)
    return tmp_path / "out.zarr"


def lengths_in(store):
    """As readers find them with the consolidated metadata, and without."""
    group = zarr.open_group(store, mode="r", use_consolidated=True)
    names = "time", "time_bnds", "TS"
    arrays = [*(group[n] for n in names), *(zarr.open_array(store / n, mode="r") for n in names)]
    return {array.shape[0] for array in arrays}


@pytest.mark.parametrize("store", [2, 3], indirect=True)
def test_a_copy_from_after_any_step_opens_whole_and_is_finished(store, tmp_path, monkeypatch):
    """Every change that readers can see is a rename or a link, so a copy after each is a kill."""
    file, copies, turn = write_steps(tmp_path / "next.nc", range(3, 7)), [], threading.Lock()

    def copying(change):
        def changed(old, new, **options):
            with turn:
                change(old, new, **options)
                if not is_data(os.fspath(new)) or not copies:
                    copies.append(tmp_path / f"copy{len(copies)}.zarr")
                    gone = shutil.ignore_patterns("lock-*", "run-*")
                    shutil.copytree(store, copies[-1], symlinks=True, ignore=gone)

        return changed

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copying(os.replace))
        gpuzarr.compress_store(file, store, append="time")
    found = [lengths_in(copy) for copy in copies]
    switch = found.index({7})
    assert switch > 4
    assert found == [{3}] * switch + [{7}] * (len(found) - switch)
    for copy in copies[0], copies[switch - 2], copies[switch], copies[-1]:
        gpuzarr.compress_store(file, copy, append="time")
        assert contents(copy) == contents(store)
        assert not any(path.is_symlink() for path in copy.rglob("*"))


def test_a_full_disk_leaves_the_old_store_and_the_same_call_resumes(store, tmp_path, monkeypatch):
    file = write_steps(tmp_path / "next.nc", range(3, 12))
    with monkeypatch.context() as patch:
        spy_on_writes(patch, room=0, counted=lambda key: key.startswith("time/c"))
        with pytest.raises(JobError, match="No space"):
            gpuzarr.compress_store(file, store, append="time")
    assert lengths_in(store) == {3}
    assert gpuzarr.verify_store(store, tmp_path / "first.nc").ok
    keys = spy_on_writes(monkeypatch)
    gpuzarr.compress_store(file, store, append="time")
    assert [key for key in keys if key.startswith("TS/c")] == ["TS/c/0/0/0"]  # which has old steps
    assert gpuzarr.verify_store(store, tmp_path / "*.nc").ok


def test_another_file_leaves_no_trace_of_an_append_that_failed(store, tmp_path, monkeypatch):
    clean = shutil.copytree(store, tmp_path / "clean.zarr")
    with monkeypatch.context() as patch:
        spy_on_writes(patch, room=6)
        with pytest.raises(JobError, match="No space"):
            gpuzarr.compress_store(
                write_steps(tmp_path / "a.nc", range(9, 20)), store, append="time"
            )
    for target in store, clean:
        gpuzarr.compress_store(write_steps(tmp_path / "b.nc", [3]), target, append="time")
    assert zarr_objects(store) == zarr_objects(clean)


def test_an_append_is_refused_while_another_job_holds_the_store(store, tmp_path):
    with Lock(folder_at(store, "target")).held(), pytest.raises(TargetHeldError):
        gpuzarr.compress_store(write_steps(tmp_path / "next.nc", [3]), store, append="time")
