"""The parts that run on synthetic data alone."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.bench import fields, speeds
from gpuzarr.bench.parts import corners, pipeline, plain_zarr, startup
from gpuzarr.bench.request import Request
from gpuzarr.errors import JobError
from tests.support.checks import assert_within

MIB = 1 << 20


@pytest.fixture
def calls(monkeypatch):
    """The shape and the threads of each call to compress."""
    calls = []

    def spy(array, **settings):
        calls.append((array.shape, settings["threads"]))
        return gpuzarr.compress(array, **settings)

    monkeypatch.setattr(speeds, "compress", spy)
    return calls


def test_corners_are_what_they_are_called_and_of_one_size():
    named = {name: (values, bound) for name, values, bound in corners.corners(MIB)}
    plain, double, positions, ragged, land, scattered, pointwise, ordered, shuffled = (
        values for values, _ in named.values()
    )
    for values, _ in named.values():
        assert values.nbytes == pytest.approx(MIB, rel=0.02)
        assert values.flags.c_contiguous
    for values in (plain, positions, ragged, land, scattered, pointwise):
        assert values.dtype == "f4"
    assert (plain.ndim, double.dtype, positions.shape[1:]) == (3, "f8", (3,))
    assert all(length % 2 for length in ragged.shape)
    for values, least, most in ((land, 0, 0.1), (scattered, 0.4, 0.44)):
        assert np.isnan(values).mean() == pytest.approx(0.3, abs=0.01)
        assert least < np.diff(np.isnan(values)).mean() < most
    assert named["pointwise bound"][1] == {"pointwise_error": 1e-3}
    assert np.array_equal(np.sort(shuffled), ordered)
    assert (ordered.dtype, np.mean(shuffled == ordered) < 0.01) == ("i8", True)


def test_each_corner_is_a_share_of_the_plain_array_in_its_mode(bench):
    [table] = bench("--parts corners --size 0.25")["parts"]["corners"]
    for mode in ("fast", "dense"):
        plain, *rows = (row for row in table["rows"] if row["contender"] == f"gpuzarr {mode}")
        assert (plain["case"], len(rows)) == ("float32 64x32x32", 8)
        for row in rows:
            for step in ("encode", "decode"):
                ours, its = (r["nbytes"] / r[f"{step}_seconds"] for r in (row, plain))
                assert row[f"{step}_share"] == pytest.approx(ours / its)


def test_threads_differ_in_nothing_else(bench, calls):
    [table] = bench("--parts threads --size 1 --mode dense --threads 3")["parts"]["threads"]
    assert [row["case"] for row in table["rows"]] == ["1 thread", "2 threads", "3 threads"]
    assert calls == [((64, 64, 64), threads) for threads in (1, 2, 3)] * 3


def test_small_chunks_cover_the_large_one(bench, calls):
    [table] = bench("--parts chunks --size 1 --mode fast")["parts"]["chunks"]
    assert [row["case"] for row in table["rows"]] == ["1 of 1 MiB", "16 of 64 KiB"]
    assert calls == [((64, 64, 64), 1), *[((16, 32, 32), 1)] * 16] * 3


def test_start_up_is_counted_from_numpys(monkeypatch):
    def once(calls, rounds):
        return [call() or seconds for call, seconds in zip(calls, (2, 2.5, 3, 8), strict=True)]

    monkeypatch.setattr(startup, "median_seconds", once)
    [table] = startup.measure(Request())
    assert str(table).splitlines()[-1].split() == ["gpuzarr", "--help", "8000", "+6000", "4.00"]
    monkeypatch.setitem(startup._COMMANDS, "import numpy", ("-c", "import no_such_module"))
    with pytest.raises(JobError, match="failed in a new process: ModuleNotFoundError"):
        startup.measure(Request())


@pytest.mark.parametrize(("copy", "codec", "share"), [(4, 1, 0.5), (1, 3, 0.75)])
def test_the_pipeline_is_a_share_of_the_slower_limit(tmp_path, monkeypatch, copy, codec, share):
    """The file is two slabs, and the codec is timed on one."""
    slab, synced, fsync = fields.rough((64, 64, 64)), [], os.fsync

    def checked(calls, rounds, stopwatch):
        for call in calls * 2:
            stopwatch(call)
        [folder] = tmp_path.iterdir()
        source = np.load(folder / "copy" / "mock.npy")
        assert (folder / "copy" / "mock.npy").stat().st_ino in synced
        assert np.array_equal(source, np.concatenate([slab, slab]))
        assert_within(zarr.open(folder / "mock.zarr")[...], source, fields.bound_of(slab))
        return [copy, codec, 8]

    def compress_store(source, target, real=gpuzarr.compress_store, **settings):
        assert not target.exists(), "a finished store would cost nothing"
        return real(source, target, **settings)

    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_ino) or fsync(fd))
    monkeypatch.setattr(gpuzarr, "compress_store", compress_store)
    monkeypatch.setattr(pipeline, "_MOST_BYTES_HELD", MIB)
    monkeypatch.setattr(pipeline, "median_seconds", checked)
    [table] = pipeline.measure(Request(nbytes=2 * MIB, scratch=str(tmp_path)))
    assert table.rows[-1].share == pytest.approx(share)
    assert table.rows[-1].gb_per_second == pytest.approx(2 * MIB / 8e9)
    assert not any(tmp_path.iterdir())


def test_plain_zarr_writes_both_stores_afresh_and_reads_them(bench, monkeypatch):
    values, found = fields.rough((64, 64, 64)), []

    def race(trials, rounds, stopwatch):
        rows = speeds.race(trials, rounds, stopwatch)
        for trial in trials:
            [store] = Path().glob(f"*/{trial.contender}")
            size = sum(file.stat().st_size for file in (store / "zarr.json", store / "c/0/0/0"))
            found.append((zarr.open(store).metadata.codecs[-1].to_dict()["name"], size))
            assert_within(trial.decode(), values, fields.bound_of(values))
        return rows

    monkeypatch.setattr(plain_zarr, "race", race)
    [table] = bench("--parts zarr --size 1 --scratch .")["parts"]["zarr"]
    sizes = [row["compressed_nbytes"] for row in table["rows"]]
    assert found == list(zip(("zstd", "gpuzarr"), sizes, strict=True))
    assert not any(Path().iterdir())


def test_a_full_disk_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(JobError, match=r"has 1\.00 kB free.*--scratch"):
        pipeline.measure(Request(nbytes=MIB, scratch=str(tmp_path)))
    assert not any(tmp_path.iterdir())


def test_regions_are_timed_against_the_whole_stream(bench):
    [table] = bench("--parts regions --size 0.25 --mode fast")["parts"]["regions"]
    whole, *others = table["rows"]
    assert (whole["what"], len(others)) == ("decompress it all", 5)
    for row in others:
        assert row["speedup"] == pytest.approx(whole["seconds"] / row["seconds"])


def test_memory_is_measured_with_and_without_exact_size(bench):
    [table] = bench("--parts memory --size 1 --mode fast")["parts"]["memory"]
    usual, exact = table["rows"]
    assert (usual["exact_size"], exact["exact_size"], usual["share"]) == (False, True, 1)
    assert exact["share"] == pytest.approx(exact["gb_per_second"] / usual["gb_per_second"])
    assert usual["compressed_nbytes"] == exact["compressed_nbytes"] < MIB / 3
