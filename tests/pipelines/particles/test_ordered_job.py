"""`compress --order`, and how `verify` and `decompress` take its stores."""

import json
import shutil
import time
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.errors import JobError, UsageError
from gpuzarr.pipelines.runtime import workers
from tests.support.lattices import displaced, lattice_fields, stored, use_small_runs
from tests.support.snapshots import assert_same, particles, values_of, write_gadget, write_hdf5
from tests.support.stores import contents, is_data, spy_on_writes

IDS, POSITIONS = "PartType1/ParticleIDs", "PartType1/Coordinates"


@pytest.fixture
def fields():
    return lattice_fields()


@pytest.fixture
def snapshot(tmp_path, fields):
    return write_hdf5(tmp_path / "snap", fields)[0]


def by_id(fields):
    def order(path):
        return np.argsort(fields[f"{path.partition('/')[0]}/ParticleIDs"], kind="stable")

    return {path: values[order(path)] for path, values in fields.items() if "PartType" in path[:8]}


@pytest.mark.parametrize("order", ["ids", "cells"])
def test_each_type_is_sorted_with_all_its_fields_and_restored(tmp_path, target, monkeypatch, order):
    use_small_runs(monkeypatch)
    fields = particles((0, 700, 0, 0, 1, 0), ids="u8")
    source = write_gadget(tmp_path / "snap", fields, files=2, order=">", version=2)[0]
    gpuzarr.compress_store(source, target, lossless=True, order=order, keep_order=True)
    found = stored(target)
    for path, values in fields.items():
        rows = found[f"{path.partition('/')[0]}/OriginalRow"]
        assert np.array_equal(np.sort(rows), np.arange(len(values)))
        assert np.array_equal(found[path], values[rows])
    assert (np.diff(found[IDS].astype("i8")) > 0).all() == (order == "ids")
    verdict = gpuzarr.verify_store(target, source)
    assert (verdict.ok, verdict.warnings) == (True, ())
    gpuzarr.decompress_store(target, tmp_path / "back.hdf5")
    assert_same(values_of(tmp_path / "back.hdf5"), fields)
    assert {path.name for path in tmp_path.iterdir()} == {
        "snap.0",
        "snap.1",
        "out.zarr",
        "back.hdf5",
    }
    assert not list(target.glob(".gpuzarr*"))


def test_a_lattice_is_smaller_and_has_the_values_of_the_unsorted_store(snapshot, target, tmp_path):
    plain = gpuzarr.compress_store(snapshot, tmp_path / "plain.zarr", preset="cosmology")
    report = gpuzarr.compress_store(snapshot, target, preset="cosmology", order="ids")
    assert {a.path: a.lattice for a in report.arrays if a.lattice} == {
        POSITIONS: 16,
        "PartType1/Velocities": 16,
    }
    assert report.compressed_nbytes < 0.8 * plain.compressed_nbytes
    assert_same(stored(target), by_id(stored(tmp_path / "plain.zarr")))
    assert "PartType1 as a lattice of 16^3" in str(report)
    assert "/PartType1 by ids" in str(gpuzarr.describe_store(target))


@pytest.mark.parametrize(
    ("change", "is_lattice"),
    [
        (lambda ids: 2 * ids + 2**40, True),
        (lambda ids: np.where(ids == 7, 8, ids), False),
        (lambda ids: ids + (ids > 4000), False),
    ],
    ids=["even steps", "repeated", "missing"],
)
def test_only_evenly_spaced_ids_are_a_lattice(fields, tmp_path, target, change, is_lattice):
    fields[IDS] = change(fields[IDS])
    [source] = write_hdf5(tmp_path / "snap", fields)
    report = gpuzarr.compress_store(source, target, lossless=True, order="ids")
    assert any(array.lattice for array in report.arrays) == is_lattice
    assert_same(stored(target), by_id(fields))


def test_ids_that_count_through_one_tile_after_another_are_a_lattice(tmp_path, target):
    tiles = displaced(32).reshape(2, 16, 2, 16, 2, 16, 3).transpose(0, 2, 4, 1, 3, 5, 6)
    fields = {POSITIONS: tiles.reshape(-1, 3), IDS: np.arange(32**3, dtype="u4")}
    [source] = write_hdf5(tmp_path / "snap", fields)
    report = gpuzarr.compress_store(source, target, abs_error=0.01, order="ids")
    assert report.arrays[0].lattice == 16
    assert np.abs(stored(target)[POSITIONS].astype("f8") - fields[POSITIONS]).max() <= 0.01


def test_chunks_that_cut_the_lattices_lines_get_a_warning(snapshot, target):
    layout = {"chunks": {"particle": 1000}}
    report = gpuzarr.compress_store(snapshot, target, lossless=True, order="ids", **layout)
    assert "not whole lines of 16 rows" in report.warnings[0]


def test_verify_fails_for_particles_whose_fields_are_swapped(snapshot, target):
    gpuzarr.compress_store(snapshot, target, preset="cosmology", order="cells", keep_order=True)
    for name in "Velocities", "OriginalRow":
        array = zarr.open_array(target / "PartType1" / name)
        array[:2] = array[:2][::-1]
    problems = " ".join(gpuzarr.verify_store(target, snapshot).problems)
    assert "/PartType1/Velocities are off" in problems
    assert "2 values of /PartType1/OriginalRow" in problems


def test_a_store_is_sorted_again_and_still_knows_the_first_order(snapshot, fields, tmp_path):
    first, second, back = (tmp_path / f"{name}.zarr" for name in ("first", "second", "back"))
    gpuzarr.compress_store(snapshot, first, lossless=True, order="cells", keep_order=True)
    gpuzarr.compress_store(first, second, order="ids")
    assert gpuzarr.verify_store(second, first).ok
    assert gpuzarr.verify_store(second, snapshot).ok
    assert not (second / "CellIndex").exists()
    gpuzarr.decompress_store(second, back)
    assert_same(stored(back), fields)
    assert gpuzarr.decompress_store(second, back).status == "already finished"

    zarr.open_array(first / "PartType1/Velocities")[0] = 1
    with pytest.raises(UsageError, match="has changed"):
        gpuzarr.compress_store(first, second, order="ids")


def test_one_field_is_restored_if_the_whole_store_is_named(snapshot, fields, target, tmp_path):
    gpuzarr.compress_store(snapshot, target, lossless=True, order="ids", keep_order=True)
    gpuzarr.decompress_store(target, tmp_path / "x.npy", only=POSITIONS)
    assert np.array_equal(np.load(tmp_path / "x.npy"), fields[POSITIONS])
    for part, name in (POSITIONS, "alone.npy"), ("PartType1", "group.h5"):
        assert "stay sorted" in gpuzarr.decompress_store(target / part, tmp_path / name).warnings[0]


@pytest.mark.parametrize("keep_order", [False, True])
def test_a_compressed_file_gets_the_stores_very_values(snapshot, target, tmp_path, keep_order):
    gpuzarr.compress_store(snapshot, target, abs_error=0.01, order="ids", keep_order=keep_order)
    gpuzarr.decompress_store(target, tmp_path / "small.hdf5", keep_compressed=True)
    expected = {path: values for path, values in stored(target).items() if "Original" not in path}
    assert_same(by_id(values_of(tmp_path / "small.hdf5")), expected)


@pytest.mark.parametrize(
    ("order", "full_at"),
    [
        ("cells", "pass1/2/1"),
        ("ids", "pass2/1/0"),
        ("cells", "order/5"),
        ("ids", "Velocities/c/1/0"),
    ],
)
def test_a_stopped_job_resumes_to_the_same_bytes(snapshot, tmp_path, monkeypatch, order, full_at):
    options = {"preset": "cosmology", "order": order, "shards": {"particle": 2048}}
    gpuzarr.compress_store(snapshot, tmp_path / "whole.zarr", **options)
    use_small_runs(monkeypatch, 1024, 8)
    with monkeypatch.context() as patch:
        before = spy_on_writes(patch, 0, lambda key: key.endswith(full_at))
        with pytest.raises(JobError, match="No space left") as raised:
            gpuzarr.compress_store(snapshot, tmp_path / "out.zarr", **options)
    assert "its sort stays in" in raised.value.__notes__[-1]
    after = spy_on_writes(monkeypatch)
    gpuzarr.compress_store(snapshot, tmp_path / "out.zarr", **options)
    assert not set(filter(is_data, before)) & set(after), "nothing is written twice"
    assert contents(tmp_path / "out.zarr") == contents(tmp_path / "whole.zarr")


def test_a_sort_of_a_source_that_has_changed_is_not_used(fields, tmp_path, target, monkeypatch):
    use_small_runs(monkeypatch)
    [source] = write_hdf5(tmp_path / "snap", fields)
    options = {"lossless": True, "order": "ids", "scratch": tmp_path / "scratch"}
    with monkeypatch.context() as patch:
        spy_on_writes(patch, 0, lambda key: "order/" in key)
        with pytest.raises(JobError):
            gpuzarr.compress_store(source, target, **options)
    fields[POSITIONS] = fields[POSITIONS][::-1]
    write_hdf5(tmp_path / "snap", fields)
    gpuzarr.compress_store(source, target, **options)
    assert_same(stored(target), by_id(fields))
    assert not list((tmp_path / "scratch").iterdir())


def test_a_finished_job_is_not_sorted_again_but_a_lost_object_is(snapshot, target, monkeypatch):
    options = {"preset": "cosmology", "order": "ids"}
    first, expected = gpuzarr.compress_store(snapshot, target, **options), contents(target)
    keys = spy_on_writes(monkeypatch)
    again = gpuzarr.compress_store(snapshot, target, **options)
    assert (again.status, keys) == ("already finished", [])
    assert [array.lattice for array in again.arrays] == [array.lattice for array in first.arrays]
    with pytest.raises(UsageError, match="other settings"):
        gpuzarr.compress_store(snapshot, target, preset="cosmology")
    (target / POSITIONS / "c/0/0").unlink()
    assert gpuzarr.compress_store(snapshot, target, **options).status == "resumed"
    assert contents(target) == expected


def test_the_scratch_space_is_stated_first_and_suffices(snapshot, target, monkeypatch, capsys):
    use_small_runs(monkeypatch)
    command = ["compress", str(snapshot), str(target), "--lossless", "--order", "ids"]
    assert main([*command, "--dry-run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["scratch_nbytes"] == 4096 * (32 + 4)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
        assert main(command) != 0
    assert "needs 147.46 kB of scratch space" in capsys.readouterr().err
    assert not target.exists()
    assert main(command) == 0
    assert capsys.readouterr().err.startswith("Scratch     up to 147.46 kB in ")


def test_a_cluster_and_a_gpu_write_the_same_bytes(snapshot, tmp_path, client, cupy, monkeypatch):
    use_small_runs(monkeypatch, 2048)
    ways = {"threads": {}, "cluster": {"client": client}, "gpu": {"device": "cuda"}}
    for name, way in ways.items():
        gpuzarr.compress_store(snapshot, tmp_path / name, abs_error=0.01, order="ids", **way)
        assert contents(tmp_path / name) == contents(tmp_path / "threads")
    store = tmp_path / "gpu"
    assert gpuzarr.verify_store(store, snapshot, device="cuda").ok
    assert gpuzarr.verify_store(store, snapshot, client=client, scratch=tmp_path / "tmp").ok
    with pytest.raises(UsageError, match="all workers can reach"):
        gpuzarr.verify_store(store, snapshot, client=client)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"order": "mass"}, "order must be 'ids' or 'cells'"),
        ({"keep_order": True}, "keep_order is for a job that sorts"),
        ({"scratch": "here"}, "scratch is for a job that sorts"),
        ({"order": "ids", "drop": "ParticleIDs"}, "needs IDs that are integers"),
        ({"order": "cells", "only": "Velocities"}, "needs positions"),
        ({"order": "ids", "file_format": "hdf5"}, "order is for Zarr stores"),
    ],
)
def test_what_cannot_be_sorted_is_refused_at_once(snapshot, target, options, words):
    with pytest.raises(UsageError, match=words):
        gpuzarr.compress_store(snapshot, target, lossless=True, **options)
    assert not target.exists()


def test_only_a_snapshot_is_sorted_and_not_inside_its_target(source, snapshot, target):
    with pytest.raises(UsageError, match="is for a snapshot's particles"):
        gpuzarr.compress_store(source, target, lossless=True, order="ids")
    with pytest.raises(UsageError, match="would lie in the source or target"):
        gpuzarr.compress_store(snapshot, target, lossless=True, order="ids", scratch=target / "s")


def test_an_array_that_cannot_follow_its_particles_needs_the_order_kept(snapshot, target):
    with h5py.File(snapshot, "a") as root:
        root["PartType1/Neighbours"] = np.arange(5000)
    with pytest.raises(UsageError, match="Neighbours has no row for each particle"):
        gpuzarr.compress_store(snapshot, target, lossless=True, order="ids")
    report = gpuzarr.compress_store(snapshot, target, lossless=True, order="ids", keep_order=True)
    assert any("fits them once" in warning for warning in report.warnings)


def in_group_order(fields):
    chance, sizes = np.random.default_rng(0), np.repeat([60, 40, 25, 20], [2, 5, 10, 20])
    centres = np.repeat(chance.uniform(2, 98, (len(sizes), 3)), sizes, axis=0)
    fields[POSITIONS][: len(centres)] = centres + chance.normal(0, 0.3, centres.shape)


@pytest.mark.parametrize("sign", [None, "SUBFIND", "groups_099", "clumps"])
def test_group_order_gets_a_warning(tmp_path, target, sign):
    fields = by_id(lattice_fields())
    if sign == "clumps":
        in_group_order(fields)
    (tmp_path / "snapdir_099").mkdir()
    (tmp_path / ("groups_099" if sign == "groups_099" else "groups_098")).mkdir()
    source = write_hdf5(tmp_path / "snapdir_099/snap_099", fields, files=2)[0]
    with h5py.File(source, "a") as root:
        root.create_group("Config").attrs["SUBFIND" if sign == "SUBFIND" else "PMGRID"] = 1
    warnings = gpuzarr.compress_store(source, target, lossless=True, order="ids").warnings
    assert [sign in w and "keep_order=True" in w for w in warnings] == [True] * bool(sign)


def test_a_real_snapshot_shrinks_and_verifies(real_snapshots, tmp_path):
    source, options = real_snapshots / "gadget1_dm", {"preset": "cosmology", "mode": "dense"}
    plain = gpuzarr.compress_store(source, tmp_path / "plain.zarr", **options)
    report = gpuzarr.compress_store(source, tmp_path / "ids.zarr", order="ids", **options)
    assert plain.compressed_nbytes > 1.15 * report.compressed_nbytes
    assert not any("group order" in warning for warning in report.warnings)
    assert gpuzarr.verify_store(tmp_path / "ids.zarr", source).ok


def test_a_field_outside_its_types_group_is_not_parted_from_its_particles(snapshot, target):
    with h5py.File(snapshot, "a") as root:
        root["Extra/Potential"] = np.arange(4096)
    with pytest.raises(UsageError, match="Extra/Potential has as many rows as there are particles"):
        gpuzarr.compress_store(snapshot, target, lossless=True, order="ids")
    gpuzarr.compress_store(snapshot, target, lossless=True, order="ids", keep_order=True)
    cut = gpuzarr.decompress_store(target, target.with_name("cut.h5"), box=[(0, 50)] * 3)
    assert any(note.startswith("Extra/Potential") for note in cut.not_carried)


def test_rows_that_were_kept_in_a_second_sort_restore_the_first_one(snapshot, tmp_path):
    first, second, back = (tmp_path / f"{name}.zarr" for name in ("first", "second", "back"))
    gpuzarr.compress_store(snapshot, first, lossless=True, order="cells")
    gpuzarr.compress_store(first, second, order="ids", keep_order=True)
    gpuzarr.decompress_store(second, back)
    assert zarr.open_group(back / "PartType1").attrs["gpuzarr_order"] == "cells"
    assert gpuzarr.verify_store(back, second).ok
    assert any("more than once" in w for w in gpuzarr.verify_store(second, snapshot).warnings)


def test_verify_says_that_a_catalogue_needs_the_order_that_is_lost(snapshot, target):
    with h5py.File(snapshot, "a") as root:
        root.create_group("FOFGroups")
    gpuzarr.compress_store(snapshot, target, lossless=True, order="ids")
    [warning] = gpuzarr.verify_store(target, snapshot).warnings
    assert "lacks the source's order" in warning


def test_halos_of_a_sorted_store_take_a_softening_and_the_particles_own_masses(tmp_path, target):
    fields = lattice_fields() | {"PartType1/Masses": np.ones(4096, "f4")}
    [source] = write_hdf5(tmp_path / "snap", fields, MassTable=np.zeros(6))
    gpuzarr.compress_store(source, target, lossless=True, order="ids")
    assert gpuzarr.verify_store(target, source, halos=True, softening=0.2).ok


def test_a_start_before_the_sort_is_not_taken_off_the_time(snapshot, target, client, monkeypatch):
    clock, examine, waited = time.perf_counter, workers.examine_all, []

    def slowly(*arguments):
        waited.append(1e6)
        return examine(*arguments)

    monkeypatch.setattr(workers, "examine_all", slowly)
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + sum(waited))
    report = gpuzarr.compress_store(snapshot, target, lossless=True, order="ids", client=client)
    assert waited
    assert 0 < report.seconds < 1e6
