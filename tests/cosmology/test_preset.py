import json

import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.errors import UsageError
from tests.support.snapshots import BOX, particles, write_hdf5


def bounds_of(source, target, **settings):
    report = gpuzarr.compress_store(source, target, preset="cosmology", dry_run=True, **settings)
    return {
        a.path.split("/")[-1]: (a.abs_error, a.range_error, a.pointwise_error)
        for a in report.arrays
    }


def test_each_field_keeps_its_bound(tmp_path, target):
    fields = particles((3000, 5000, 0, 0, 7, 0))
    write_hdf5(tmp_path / "snap", fields, 3)
    gpuzarr.compress_store(tmp_path / "snap", target, preset="cosmology")
    store = zarr.open_group(target, mode="r")
    for path, values in fields.items():
        exact = values.astype(float)
        allowed = {
            "Coordinates": 5e-7 * BOX,
            "Velocities": 1e-4 * np.ptp(exact),
            "Density": 1e-3 * exact,
            "InternalEnergy": 1e-3 * exact,
        }.get(path.split("/")[1], 0)
        errors = np.abs(store[path][:] - exact)
        assert (errors <= allowed).all(), path
        assert (errors >= np.multiply(allowed, 0.5)).any(), path


def test_fields_are_known_by_their_names(tmp_path, target):
    position, velocity = (5e-7 * BOX, None, None), (None, 1e-4, None)
    other, exact = (None, None, 1e-3), (None, None, None)
    vectors = {"Coordinates": position, "CenterOfMass": position, "BirthPos": position}
    vectors |= {"Velocity": velocity, "BirthVel": velocity, "MagneticField": other}
    scalars = dict.fromkeys(["BH_Mass", "SubgridMasses", "GFM_InitialMass", "Fluid"], exact)
    scalars |= dict.fromkeys(["MetalMassFractions", "VelocityDivergences"], other)
    scalars |= {"particle_mass_density": other, "particle_vx": velocity}
    fields = {f"PartType0/{name}": np.ones((5, 3)) for name in vectors}
    fields |= {f"PartType0/{name}": np.ones(5) for name in scalars}
    [path] = write_hdf5(tmp_path / "snap", fields | {"Cells/MinPositions": np.ones((5, 3))})
    assert bounds_of(path, target) == vectors | scalars | {"MinPositions": exact}


def test_a_field_overrides_the_preset(tmp_path, target):
    [path] = write_hdf5(tmp_path / "snap", particles((5, 0, 0, 0, 0, 0)))
    fields = {"*/Mass*": {"pointwise_error": 0.1}, "Coordinates": {"lossless": True}}
    bounds = bounds_of(path, target, fields=fields)
    assert (bounds["Masses"], bounds["Coordinates"]) == ((None, None, 0.1), (None,) * 3)
    assert bounds["Velocities"] == (None, 1e-4, None)


@pytest.mark.parametrize("mode", ["fast", "dense"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("sides", [[100.0] * 3, [67.77] * 3, [25.0, 10.0, 33.3], [1.0, 2.0, 8.0]])
def test_particles_at_the_faces_stay_inside_the_box(mode, dtype, sides, tmp_path, target):
    steps = np.r_[0, np.geomspace(1e-17, 1e-4, 400)][:, None]
    positions = np.concatenate([sides * steps, sides * (1 - steps)]).astype(dtype)
    positions = np.where(positions < sides, positions, np.nextafter(positions, 0))
    [path] = write_hdf5(tmp_path / "snap", {"PartType1/Coordinates": positions}, BoxSize=sides)
    report = gpuzarr.compress_store(path, target, preset="cosmology", mode=mode)
    decoded = zarr.open_group(target)["PartType1/Coordinates"][:].astype(float)
    assert ((decoded >= 0) & (decoded < sides)).all()
    assert np.abs(decoded - positions).max() <= report.abs_error <= 5e-7 * min(sides)
    assert report.abs_error > 4e-7 * min(sides)


def test_they_stay_inside_under_any_bound(tmp_path, target):
    [path] = write_hdf5(tmp_path / "snap", particles((0, 4000, 0, 0, 0, 0)))
    gpuzarr.compress_store(path, target, abs_error=13)
    assert zarr.open_group(target)["PartType1/Coordinates"][:].max() < BOX


@pytest.mark.parametrize("size", [0.0, np.nan, "none"])
def test_without_a_box_the_range_is_used_and_that_is_said(size, tmp_path, target):
    fields = particles((0, 40, 0, 0, 0, 0))
    [path] = write_hdf5(tmp_path / "snap", fields, BoxSize=size)
    report = gpuzarr.compress_store(path, target, preset="cosmology")
    assert "no box size" in report.warnings[0]
    expected = 5e-7 * np.ptp(fields["PartType1/Coordinates"])
    assert report.arrays[0].abs_error == pytest.approx(expected)
    assert gpuzarr.verify_store(target, path, power_spectrum=True).ok


def test_a_lone_grid_is_bounded_pointwise(source, target):
    assert bounds_of(source, target) == {"": (None, None, 1e-3)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "climate"}, "must be 'cosmology'"),
        ({"preset": "cosmology", "abs_error": 1}, "no abs_error"),
    ],
)
def test_a_wrong_call_is_refused(settings, message, source, target):
    with pytest.raises(UsageError, match=message):
        gpuzarr.compress_store(source, target, **settings)


def test_the_two_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "snapdir").mkdir()
    write_hdf5(tmp_path / "snapdir" / "snap", particles((300, 500, 0, 0, 0, 0)), 2)
    flags = ["--preset", "cosmology", "--field", "Coordinates:abs=2"]
    assert main(["compress", "snapdir/", "snap.zarr", *flags]) == 0
    assert "0.001 of each value" in capsys.readouterr().out
    verify = ["verify", "snap.zarr", "--against", "snapdir/", "--power-spectrum"]
    assert main([*verify, "--plot", "check.png"]) == 1
    assert "FAILED" in capsys.readouterr().out
    assert (tmp_path / "check.png").read_bytes().startswith(b"\x89PNG")
    assert main([*verify, "--spectrum-tolerance", "0.9", "--spectrum-mesh", "8", "--json"]) == 0
    spectra = json.loads(capsys.readouterr().out)["spectra"]
    assert [(s["nyquist"], len(s["k"])) for s in spectra] == [(np.pi * 8 / BOX, 4)] * 2
