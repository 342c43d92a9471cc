"""Plotfiles that AMReX wrote, beside the values that it was given and those that yt reads."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr.errors import JobError, UsageError
from gpuzarr.pipelines.planning.size_goal import SizeGoal
from gpuzarr.sources.opening import open_source
from tests.sources.snapshots.amrex import write
from tests.support.snapshots import values_of

JOB_INFO = """ Nyx Job Information
 Cosmology Information
Omega_m (comoving):      0.31
Omega_lambda (comoving): 0.69
h (comoving):            0.675
"""


@pytest.fixture
def plotfile(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("plt00010"), tmp_path / "plt00010")
    (folder / "comoving_a").write_text("0.25\n")
    (folder / "job_info").write_text(JOB_INFO)
    return folder


def expected_level(number, variable, axes=3, scale=1):
    values = write.cell_values(
        number, variable, np.indices([n * scale << number for n in write.CELLS[:axes]])
    )
    is_covered = np.full(values.shape, not number)
    for low, end in np.array(write.PATCHES.get(number, [])) * scale:
        is_covered[tuple(map(slice, low[:axes], end[:axes]))] = True
    return np.where(is_covered, values, np.nan)


def assert_levels(found, axes=3, scale=1):
    for number in range(3):
        for variable, name in enumerate(write.VARIABLES):
            expected = expected_level(number, variable, axes, scale)
            np.testing.assert_array_equal(found[f"Level_{number}/{name}"][...], expected)


def assert_particles(found):
    numbers = -found["PartType1/tag"][...]
    assert sorted(numbers) == list(range(write.PARTICLES))
    fields = [found[f"PartType1/{name}"][...] for name in ("Coordinates", "Masses", "Velocities")]
    np.testing.assert_array_equal(np.column_stack(fields), write.particle_values(3)[numbers])
    ids = [n // 2 + 1 + (n % 2 << 39) for n in numbers.tolist()]
    assert found["PartType1/ParticleIDs"][...].tolist() == ids


def edit(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new, 1))


@pytest.mark.parametrize("options", [{}, {"zarr_format": 2, "chunks": (5, 7, 13)}])
def test_every_level_and_particle_is_stored(plotfile, target, options):
    report = gpuzarr.compress_store(plotfile, target, lossless=True, **options)
    assert [*open_source(plotfile).warnings, *report.not_carried] == []
    root = zarr.open_group(target)
    assert_levels(root)
    assert_particles(root)
    header = root["Header"].attrs
    assert (header["Redshift"], header["HubbleParam"], header["PlotfileTime"]) == (3, 0.675, 0.5)
    assert (header["BoxSize"], header["NumPart_Total"][1]) == (list(write.SIDES), write.PARTICLES)
    assert root["Notes"].attrs["job_info"] == JOB_INFO
    assert root["Level_2/Boxes"][...].tolist() == [list(map(list, write.PATCHES[2][0]))]
    level = xarray.open_zarr(target, group="Level_1", chunks=None)
    assert level.density.sel(x=12.5, y=4.5, z=9.5) == write.cell_values(1, 0, (12, 4, 9))
    assert gpuzarr.verify_store(target, plotfile / "Header")


def test_yt_reads_the_same(plotfile):
    yt = pytest.importorskip("yt")
    dataset, found = yt.load(plotfile), values_of(plotfile)
    for grid in dataset.index.grids:
        first = grid.get_global_startindex()
        ours = found[f"Level_{grid.Level}/density"]
        region = tuple(map(slice, first, first + grid.ActiveDimensions))
        np.testing.assert_array_equal(ours[region], grid["boxlib", "density"].d)
    masses = dataset.all_data()["DM", "particle_mass"].d
    assert sorted(masses) == sorted(found["PartType1/Masses"])
    assert dataset.current_redshift == open_source(plotfile).groups["Header"]["Redshift"]


def test_the_preset_rounds_grids_beside_particles_and_only_whole_ones_get_spectra(plotfile, target):
    report = gpuzarr.compress_store(plotfile, target, preset="cosmology")
    rules = {array.path: array.rule for array in report.arrays}
    assert rules["Level_2/density"] == "preset: physical quantity"
    assert rules["Level_2/x"] == "convention: coordinate"
    assert rules["PartType1/Coordinates"] == "preset: position"
    verdict = gpuzarr.verify_store(target, plotfile, power_spectrum=True)
    assert {s.path for s in verdict.spectra} == {"Level_0/density", "PartType1/Coordinates"}
    assert all(array.ok for array in verdict.arrays)


def test_a_deep_level_costs_only_the_shards_that_have_grids(plotfile, target):
    edit(plotfile / "Header", b"(31,15,23)", b"(65535,65535,65535)")
    fields = {"Level_2/density": {"chunks": (64,) * 3, "shards": (64,) * 3}}
    options = {"lossless": True, "fields": fields, "only": "Level_2/density"}
    report = gpuzarr.compress_store(plotfile, target, **options)
    assert [a.objects for a in report.arrays if a.path == "Level_2/density"] == [1]
    stored = zarr.open_array(target / "Level_2/density")
    np.testing.assert_array_equal(stored[:32, :16, :24], expected_level(2, 0))
    assert np.isnan(stored[-1, -1, -1])
    edit(plotfile / "Header", b"(65535,65535,65535)", b"(9999999,9999999,9999999)")
    assert open_source(plotfile).groups["Level_2"]["FirstCell"] == [4, 2, 6]
    assert (values_of(plotfile)["Level_2/density"] == expected_level(2, 0)[4:8, 2:6, 6:10]).all()


def test_the_packed_ids_of_a_checkpoint_are_the_same_ids(plotfile):
    edit(plotfile / "DM/Header", b"Dot_Zero", b"Dot_One")
    lines = (plotfile / "DM/Header").read_text().splitlines()
    levels = np.repeat(range(3), np.loadtxt(lines[13:16], int))
    for level, (_, count, offset) in zip(levels, np.loadtxt(lines[16:], int), strict=True):
        if count:
            path = plotfile / f"DM/Level_{level}/DATA_00000"
            rows = np.memmap(path, "<u4", "r+", offset, (count, 3))
            rows[:, 1] |= rows[:, 0] << 24
            rows[:, 0] = 1 << 31
    assert_particles(values_of(plotfile))


def test_the_particles_of_boxlib_have_no_names_and_no_ids(plotfile):
    rows = write.particle_values(3).astype("<f4")
    shutil.rmtree(plotfile / "DM")
    (plotfile / "DM/Level_0").mkdir(parents=True)
    rows.tofile(plotfile / "DM/Level_0/DATA_0000")
    lines = ["Version_One_Dot_One_single", 3, 4, 40, 41, 0, 2, "0 10 0", "0 30 280"]
    (plotfile / "DM/Header").write_text("\n".join(map(str, lines)))
    found = values_of(plotfile)
    assert (found["PartType1/Velocities"] == rows[:, 4:]).all()
    assert "PartType1/ParticleIDs" not in found


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("Level_1/Cell_D_00000", None, None, "Cell_D_00000 is missing"),
        ("Level_2/Cell_H", None, None, "Cell_H is missing"),
        ("DM/Level_0/DATA_00000", None, None, "DATA_00000 is missing"),
        ("Level_0/Cell_D_00000", -1, None, "Cell_D_00000 is truncated"),
        ("DM/Level_0/DATA_00000", -8, None, "DATA_00000 is truncated"),
        ("Header", 150, None, "Header is (truncated|damaged)"),
        ("Level_1/Cell_H", 40, None, "Cell_H is (truncated|damaged)"),
        ("Level_0/Cell_D_00000", b"(3,3,3)", b"(3,3,2)", "not the one that its level's header"),
        ("Level_0/Cell_D_00000", b"8 7 6 5 4 3", b"7 8 5 6 3 4", "no format of IEEE's"),
        ("Level_2/Cell_H", b"Cell_D_00000 0", b"../../secret 0", "secret is missing"),
        ("Level_2/Cell_H", b"1\n1\n2\n", b"1\n1\n3\n", "3 variables, not 2"),
        ("DM/Header", b"\n40\n", b"\n41\n", "do not add up to its 41 particles"),
        ("Header", b"HyperCLaw-V1.1", b"CheckPointVersion_1.0", "a checkpoint of AMReX's"),
    ],
)
def test_damage_is_named_and_nothing_is_published(plotfile, target, name, old, new, message):
    path = plotfile / name
    if new:
        edit(path, old, new)
    elif old:
        path.write_bytes(path.read_bytes()[:old])
    else:
        path.unlink()
    with pytest.raises(JobError, match=message):
        gpuzarr.compress_store(plotfile, target, lossless=True)
    assert not (target / "zarr.json").exists()


def test_data_that_is_not_read_fails_verify_and_a_change_is_noticed(plotfile, target):
    (plotfile / "Level_0/Nu_nd_D_00000").write_bytes(bytes(8))
    gpuzarr.compress_store(plotfile, target, lossless=True)
    [lost] = gpuzarr.verify_store(target, plotfile).not_held
    assert lost.startswith("Level_0/Nu_nd_D_00000")
    (plotfile / "Level_2/Cell_D_00000").touch()
    with pytest.raises(UsageError, match="has changed"):
        gpuzarr.compress_store(plotfile, target, lossless=True)


@pytest.mark.skipif("GPUZARR_TEST_PYAMREX" not in os.environ, reason="set it to a Python with that")
@pytest.mark.parametrize(
    ("axes", "scale", "options"),
    [
        (3, 8, ""),
        (2, 3, "fab.format=NATIVE_32"),
        (1, 2, "fab.format=IEEE32"),
        (3, 1, "vismf.headerversion=2"),
        (3, 2, "vismf.headerversion=3 fab.format=NATIVE_32"),
        (2, 1, "vismf.headerversion=4"),
    ],
)
def test_each_form_that_amrex_writes(tmp_path, target, axes, scale, options):
    command = [os.environ["GPUZARR_TEST_PYAMREX"], write.__file__, "plt", str(axes), str(scale)]
    subprocess.run([*command, *options.split()], cwd=tmp_path, check=True)
    assert not gpuzarr.compress_store(tmp_path / "plt", target, lossless=True).not_carried
    root = zarr.open_group(target)
    assert_levels(root, axes, scale)
    assert root["Level_0/density"].dtype.itemsize == (4 if "32" in options else 8)
    if axes == 3:
        assert_particles(root)


@pytest.mark.parametrize("taken", [slice(None), slice(3, None, 4)])
def test_sizes_count_only_the_cells_that_a_level_has(plotfile, target, taken):
    options = {"only": "Level_2/density", "slices": {"x": taken}, "dry_run": True}
    report = gpuzarr.compress_store(plotfile, target, lossless=True, **options)
    [nbytes] = (array.nbytes for array in report.arrays if array.path == options["only"])
    assert nbytes == 8 * np.isfinite(expected_level(2, 0)[taken]).sum() > 0


def test_a_target_ratio_is_one_over_those_cells(plotfile, target, monkeypatch):
    # The metadata of so small a plotfile allows no ratio above 1.
    monkeypatch.setattr(SizeGoal, "nbytes_for", lambda _, nbytes: 100 * nbytes)
    report = gpuzarr.compress_store(plotfile, target, target_ratio=2, dry_run=True)
    assert report.fit.target_nbytes == 100 * report.nbytes


def test_a_store_and_a_join_count_only_those_cells_too(plotfile, target, tmp_path):
    def size_in(result):
        return next(array.nbytes for array in result.arrays if array.path == "Level_2/density")

    expected = 8 * np.isfinite(expected_level(2, 0)).sum()
    shutil.rmtree(plotfile / "DM")
    gpuzarr.compress_store(plotfile, target, lossless=True, only="Level_2")
    assert size_in(gpuzarr.describe_store(target)) == expected
    both, stack = [plotfile, shutil.copytree(plotfile, tmp_path / "plt00020")], tmp_path / "stack"
    report = gpuzarr.compress_store(both, stack, lossless=True, join="step", only="Level_2")
    assert size_in(report) == size_in(gpuzarr.describe_store(stack)) == 2 * expected


def test_the_export_of_a_plain_plotfile_is_not_taken_for_gadgets(plotfile, target, tmp_path):
    (plotfile / "comoving_a").unlink()
    gpuzarr.compress_store(plotfile, target, lossless=True, only="PartType1")
    assert "Gadget-4" not in str(gpuzarr.decompress_store(target, tmp_path / "a.hdf5").warnings)
