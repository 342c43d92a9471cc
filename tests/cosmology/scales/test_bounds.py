"""Bounds with units, and the compact preset, in each code's conventions. Always a is 0.5."""

import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.errors import UsageError
from tests.support.clustered import write_snapshot

KPC, SUN = 3.085678e21, 1.989e33
FIELDS = {
    "PartType1/Coordinates": np.random.default_rng(0).uniform(0, 20, (1000, 3)),
    "PartType1/Velocities": np.random.default_rng(1).normal(0, 200, (1000, 3)),
    "PartType1/Masses": np.full(1000, 2.5),
}
GADGET = {"UnitLength_in_cm": KPC, "UnitVelocity_in_cm_per_s": 1e5, "UnitMass_in_g": 1e10 * SUN}
AREPO = {
    "Parameters": GADGET
    | {"HubbleParam": 0.7, "SofteningTypeOfPartType1": 2, "SofteningComovingType1": 9.0}
    | {"SofteningComovingType2": 0.08, "SofteningMaxPhysType2": 0.02}
}
GADGET4 = {
    "Parameters": {"SofteningClassOfPartType1": 0, "SofteningComovingClass0": 0.03}
    | {"SofteningMaxPhysClass0": 0.03, "HubbleParam": 0.7},
    "PartType1/Coordinates": {"to_cgs": 1e3 * KPC, "a_scaling": 1.0, "h_scaling": -1.0},
}
GIZMO = {
    "Header": {"UnitLength_In_CGS": KPC / 0.7, "HubbleParam": 0.7, "Redshift": 1.0}
    | {"Fixed_ForceSoftening_Keplerian_Kernel_Extent": [0, 0.28, 0, 0, 0, 0]}
}
SWIFT = {
    "Units": {"Unit length in cgs (U_L)": [1e3 * KPC], "Unit time in cgs (U_t)": [1e-2 * KPC]},
    "InternalCodeUnits": {"Unit length in cgs (U_L)": [KPC]},
    "Cosmology": {"h": [0.7], "Cosmological run": [1]},
    "GravityScheme": {
        "Comoving DM softening length [internal units]": [150.0],
        "Comoving DM softening length (Plummer equivalent)  [internal units]": [50.0],
        "Comoving baryon softening length (Plummer equivalent)  [internal units]": [1.0],
        "Maximal physical DM softening length (Plummer equivalent) [internal units]": [30.0],
    },
}


def planned(path, preset="cosmology", **settings):
    report = gpuzarr.compress_store(path, "unused.zarr", preset=preset, dry_run=True, **settings)
    return {array.path.rpartition("/")[2]: array for array in report.arrays}


def bound_of(path, name, text, **settings):
    return planned(path, fields={name: {"abs_error": text}}, **settings)[name].abs_error


@pytest.mark.parametrize(
    ("groups", "name", "text", "expected"),
    [
        (AREPO, "Coordinates", "1kpc/h", 1),
        (AREPO, "Coordinates", " 2e-3 Mpc / h", 2),
        (AREPO, "Coordinates", "1ckpc", 0.7),
        (AREPO, "Coordinates", "100ppc", 0.14),
        (AREPO, "Velocities", "1km/s", 2**0.5),
        (AREPO, "Masses", "1e6Msun", 0.7e-4),
        (AREPO, "Coordinates", "0.1softening", 0.004),
        (GADGET4, "Coordinates", "1kpc/h", 1e-3),
        (GADGET4, "Coordinates", "0.1softening", 0.003),
        (GIZMO, "Coordinates", "1kpc/h", 1),
        (GIZMO, "Coordinates", "0.1softening", 0.01),
        (SWIFT, "Coordinates", "7kpc/h", 0.01),
        (SWIFT, "Velocities", "1km/s", 1),
        (SWIFT, "Coordinates", "0.1softening", 0.005),
        ({}, "Coordinates", "0.01spacing", 0.02),
    ],
)
def test_a_bound_is_converted_to_the_units_of_the_field(groups, name, text, expected, tmp_path):
    path = write_snapshot(tmp_path / "snap.hdf5", FIELDS, groups)
    assert bound_of(path, name, text) == pytest.approx(expected, rel=1e-6)


def test_the_flag_and_a_recipe_take_units_and_later_rules_win(tmp_path, target):
    path = write_snapshot(tmp_path / "snap.hdf5", FIELDS, AREPO)
    (tmp_path / "r.toml").write_text('[fields."PartType1/*"]\nabs_error = "50pc/h"\n')
    flags = ["--recipe", tmp_path / "r.toml", "--field", "Velocities:abs=2km/s,mode=dense"]
    assert main(list(map(str, ["compress", path, target, *flags, "--field", "M*:lossless"]))) == 0
    store = zarr.open_group(target, mode="r")
    for (name, values), bound in zip(FIELDS.items(), (0.05, 8**0.5, 0), strict=True):
        assert 0.9 * bound <= np.abs(store[name][:] - values).max() <= bound


@pytest.mark.parametrize(
    ("groups", "name", "text", "message"),
    [
        ({}, "Coordinates", "1kpc/h", "does not state its unit of length"),
        ({}, "Coordinates", "1softening", "does not state its softening length"),
        ({"Units": GADGET}, "Coordinates", "1kpc", "does not state the Hubble parameter"),
        (AREPO, "Velocities", "1kpc", "is a length, but PartType1/Velocities is a velocity"),
        ({}, "Coordinates", "1Mpc/h", "in which the box's side is 20"),
        (AREPO, "Coordinates", "1Mpc/h", "1000, .* whole box, as .* its lengths in kpc/h"),
        (AREPO, "Coordinates", "1furlong", "is not known. The units are"),
        (AREPO, "Coordinates", "-1kpc", "no positive number"),
    ],
)
def test_what_is_unknown_is_named(groups, name, text, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        bound_of(write_snapshot(tmp_path / "snap.hdf5", FIELDS, groups), name, text)


def test_gadgets_root_of_a_is_not_assumed_for_the_velocities_of_halos(tmp_path):
    fields = FIELDS | {"Subhalo/SubhaloVel": FIELDS["PartType1/Velocities"]}
    with pytest.raises(UsageError, match="does not state that field's power of a"):
        bound_of(write_snapshot(tmp_path / "a.hdf5", fields, AREPO), "SubhaloVel", "1km/s")
    stating = AREPO | {"Subhalo/SubhaloVel": {"a_scaling": 0.0}}
    assert (
        bound_of(write_snapshot(tmp_path / "b.hdf5", fields, stating), "SubhaloVel", "1km/s") == 1
    )


def test_a_general_bound_takes_no_unit(source, target, capsys):
    assert main(["compress", str(source), str(target), "--abs-error", "1kpc/h"]) == 2
    assert "name those that it is for with --field" in capsys.readouterr().err


def test_the_spacing_of_a_zoom_or_a_cut_out_is_that_of_its_fine_particles(tmp_path):
    path = tmp_path / "snap.hdf5"
    coarse = {"PartType2/Coordinates": np.ones((10, 3)), "PartType2/Masses": np.full(10, 1750.0)}
    write_snapshot(path, FIELDS | coarse)
    assert bound_of(path, "Coordinates", "1spacing") == 1
    assert bound_of(path, "Coordinates", "1spacing", only="PartType1/Coordinates") == 1
    write_snapshot(path, FIELDS, NumPart_Total=[0, 64_000, 0, 0, 0, 0])
    assert bound_of(path, "Coordinates", "1spacing") == 0.5
    # The critical density is 27.75e10 Msun/h in a cubic Mpc/h.
    units = GADGET | {"UnitLength_in_cm": 1e3 * KPC, "MassTable": [0, 0.3 * 27.75e-3, 0, 0, 0, 0]}
    write_snapshot(path, FIELDS, Omega0=0.3, **units)
    assert bound_of(path, "Coordinates", "1spacing") == pytest.approx(0.1, rel=1e-3)


def test_real_snapshots_give_their_scales(real_snapshots):
    arepo, tipsy = real_snapshots / "arepo_hdf5", real_snapshots / "tipsy_gas_dm_star"
    assert bound_of(arepo, "Coordinates", "1spacing") == pytest.approx(1e6 / 1024, rel=1e-3)
    assert bound_of(arepo, "Coordinates", "1softening") == pytest.approx(19.53125)
    assert bound_of(tipsy, "Coordinates", "5kpc") == pytest.approx(1e-4)
    assert bound_of(real_snapshots / "hacc_genericio", "Coordinates", "5kpc/h") == 0.005


@pytest.mark.parametrize(
    ("groups", "header", "position", "velocity"),
    [
        ({}, {}, 2e-3, 3e-3),
        (AREPO, {}, 0.04 / 25, 3e-3),
        ({}, {"NumPart_Total": [0, 10**9, 0, 0, 0, 0]}, 2e-5, 2.5e-4),
        ({}, {"Redshift": 99.0}, 5e-7 * 20, 1e-4),
        ({}, {"BoxSize": None}, None, 1e-4),
    ],
)
def test_the_compact_preset_follows_the_resolution(groups, header, position, velocity, tmp_path):
    path = write_snapshot(tmp_path / "snap.hdf5", FIELDS, groups, **header)
    arrays = planned(path, "cosmology-compact")
    assert arrays["Coordinates"].abs_error == pytest.approx(position)
    assert arrays["Velocities"].range_error == velocity
    assert (arrays["Masses"].abs_error, arrays["Masses"].mode) == (None, "dense")
    assert planned(path, "cosmology-compact", mode="fast")["Coordinates"].mode == "fast"
