"""Real snapshots, beside readers that share no code with gpuzarr's."""

import h5py
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.pipelines.export.decompress import decompress_store
from tests.support.snapshots import values_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")

BINARY = {
    "gadget1_dm": "snapshot_001",
    "gadget1_multifile_ic": "ic1",
    "gadget2_multifile": "test_g2_snap",
    "tipsy_gas_dm_star": "tiny.000640",
}
HDF5 = {
    "arepo_hdf5": "reduced_snap_247.hdf5",
    "swift_hdf5": "g32_randB_withVP.hdf5",
    "nyx_hdf5": "z255_32.h5",
}
FAMILIES = {"PartType0": "gas", "PartType1": "dm", "PartType4": "star"}
PYNBODY_NAMES = {
    "Coordinates": "pos",
    "Velocities": "vel",
    "ParticleIDs": "iord",
    "Masses": "mass",
    "InternalEnergy": "u",
    "Density": "rho",
    "SmoothingLength": "smooth",
    "StarFormationRate": "sfr",
    "NeutralHydrogenAbundance": "nh",
    "Temperature": "temp",
    "Softening": "eps",
    "Metallicity": "metals",
    "Potential": "phi",
    "FormationTime": "tform",
}


@pytest.mark.parametrize("name", [*BINARY, *HDF5, "hacc_genericio"])
def test_the_preset_alone_converts_it_and_the_spectrum_stays(
    name, real_snapshots, target, tmp_path
):
    import pynbody  # here, as it would add seconds to every collection

    report = gpuzarr.compress_store(real_snapshots / name, target, preset="cosmology")
    assert report.warnings == report.not_carried == ()
    verdict = gpuzarr.verify_store(target, real_snapshots / name, power_spectrum=True)
    assert verdict.problems == ()
    assert len(verdict.warnings) == (name == "arepo_hdf5")  # a halo in one cell of the mesh
    assert 0 < max(spectrum.max_deviation for spectrum in verdict.spectra) < 1e-3
    if name != "nyx_hdf5":
        decompress_store(target, tmp_path / "back.hdf5")
        store = zarr.open_group(target, mode="r")
        stored = [store[group]["Coordinates"][:] for group in FAMILIES if group in store]
        restored = pynbody.load(tmp_path / "back.hdf5")
        np.testing.assert_array_equal(restored["pos"], np.concatenate(stored))


@pytest.mark.parametrize("name", BINARY)
def test_every_field_is_what_pynbody_reads(name, real_snapshots):
    import pynbody  # here, as it would add seconds to every collection

    theirs = pynbody.load(real_snapshots / name / BINARY[name])
    found = values_of(real_snapshots / name)
    assert sum(len(values) for path, values in found.items() if "Coord" in path) == len(theirs)
    for path, values in found.items():
        group, field = path.split("/")
        family = getattr(theirs, FAMILIES[group])
        np.testing.assert_array_equal(values, family[PYNBODY_NAMES.get(field, field.lower())], path)


@pytest.mark.parametrize("name", BINARY)
def test_pynbody_gives_the_restored_file_the_same_units(name, real_snapshots, target, tmp_path):
    import pynbody  # here, as it would add seconds to every collection

    gpuzarr.compress_store(real_snapshots / name, target, lossless=True)
    decompress_store(target, tmp_path / "back.hdf5")
    ours, theirs = map(pynbody.load, (tmp_path / "back.hdf5", real_snapshots / name / BINARY[name]))
    for field, unit in {"pos": "kpc", "vel": "km s^-1", "mass": "Msol"}.items():
        np.testing.assert_allclose(ours[field].in_units(unit), theirs[field].in_units(unit), 1e-3)


@pytest.mark.parametrize("name", HDF5)
def test_an_hdf5_snapshot_comes_back_as_it_was(name, real_snapshots, target, tmp_path):
    gpuzarr.compress_store(real_snapshots / name, target, lossless=True)
    decompress_store(target, tmp_path / "back.hdf5")
    with (
        h5py.File(real_snapshots / name / HDF5[name]) as theirs,
        h5py.File(tmp_path / "back.hdf5") as ours,
    ):
        paths = ["/"]
        theirs.visit_links(paths.append)
        for path in paths:
            expected = repr(sorted(theirs[path].attrs.items()))
            assert repr(sorted(ours[path].attrs.items())) == expected, path
            if isinstance(theirs[path], h5py.Dataset):
                np.testing.assert_array_equal(ours[path], theirs[path], path, strict=True)


def test_haccs_ranks_hold_the_particles_of_their_own_part_of_the_box(real_snapshots):
    found = values_of(real_snapshots / "hacc_genericio")
    assert sorted(found["PartType1/ParticleIDs"]) == list(range(32**3))
    places = np.repeat(found["Ranks/Place"], found["Ranks/Count"], axis=0)
    np.testing.assert_array_equal(found["PartType1/Coordinates"] // [64, 64, 128], places)


def test_swiftsimio_finds_the_same_particles_by_cell(real_snapshots, target, tmp_path):
    import swiftsimio  # here, as it would add seconds to every collection

    original = real_snapshots / "swift_hdf5" / HDF5["swift_hdf5"]
    gpuzarr.compress_store(original, target, preset="cosmology")
    decompress_store(target, tmp_path / "back.hdf5")
    with h5py.File(original) as root:
        positions, side = root["PartType0/Coordinates"][:], root["Cells/Meta-data"].attrs["size"]
        on_an_edge = np.abs(positions / side - np.rint(positions / side)).min(axis=1).argmin()
        its_id = root["PartType0/ParticleIDs"][on_an_edge]
    regions = []
    for path in (original, tmp_path / "back.hdf5"):
        mask = swiftsimio.mask(path)
        box, centre = mask.metadata.boxsize, (positions[on_an_edge] // side + 0.5) / 9
        mask.constrain_spatial([[(c - 0.01) * box[0], (c + 0.01) * box[0]] for c in centre])
        regions.append(swiftsimio.load(path, mask).gas)
    assert its_id in regions[1].particle_ids.value
    assert len(regions[1].particle_ids) < 1000
    np.testing.assert_array_equal(*(region.particle_ids.value for region in regions))
    np.testing.assert_allclose(*(r.coordinates.value for r in regions), 0, 5e-7 * 2 * np.pi)
    assert regions[0].velocities.units == regions[1].velocities.units


def test_dense_chunks_of_dark_matter_take_under_1_in_3_6(real_snapshots, target):
    report = gpuzarr.compress_store(
        real_snapshots / "gadget1_dm", target, abs_error=1, mode="dense"
    )
    shards = [path for path in target.glob("*/*/c/**/*") if path.is_file()]
    assert len(shards) == 3
    assert sum(path.stat().st_size for path in shards) <= report.nbytes / 3.6


def test_a_bound_of_a_tenth_of_the_box_fails_the_check(real_snapshots, target):
    source, fields = real_snapshots / "gadget1_dm", {"Coordinates": {"abs_error": 1500}}
    gpuzarr.compress_store(source, target, preset="cosmology", fields=fields)
    assert gpuzarr.verify_store(target, source).ok
    [problem] = gpuzarr.verify_store(target, source, power_spectrum=True).problems
    assert problem.startswith("the power spectrum of /PartType1/Coordinates moves by")
