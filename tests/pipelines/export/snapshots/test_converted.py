"""Gadget and Tipsy files of snapshots in other formats, as pynbody and gpuzarr read them."""

import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest

import gpuzarr
from gpuzarr.errors import JobError, UsageError
from gpuzarr.pipelines.export.snapshots import gadget
from gpuzarr.sources.opening import open_source
from tests.sources.snapshots.bigfile import write as bigfile
from tests.support.snapshots import BOX, assert_same, particles, values_of, write_hdf5

COSMOLOGY = {"Omega0": 0.3, "OmegaLambda": 0.7, "HubbleParam": 0.7}
MPC, SUN = 3.0856775814913673e24, 1.98840987e33


def converted(source, file_format, name="out", **options):
    """Any source may stand in for its store."""
    target = Path(source).with_name(name)
    return target, gpuzarr.decompress_store(source, target, file_format=file_format, **options)


def hdf5(folder, fields, **header):
    [path] = write_hdf5(folder / "snap", fields, **COSMOLOGY | header)
    with h5py.File(path, "r+") as root:
        for name in fields:
            del root[name].attrs["to_cgs"]
    return path


def load(path):
    pynbody = pytest.importorskip("pynbody")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pynbody.load(str(path))


@pytest.mark.parametrize(("real", "ids"), [("f4", "u4"), ("f8", "u8")])
def test_gadget_has_the_very_values(tmp_path, target, real, ids):
    fields = particles(real=real, ids=ids)
    gpuzarr.compress_store(hdf5(tmp_path, fields), target, lossless=True)
    path, report = converted(target, "gadget2")
    assert_same(values_of(path), fields)
    assert ["double precision" in warning for warning in report.warnings] == [True] * (real == "f8")
    snapshot = load(path)
    assert (snapshot.dm["pos"] == fields["PartType1/Coordinates"]).all()
    assert (snapshot.star["iord"] == fields["PartType4/ParticleIDs"]).all()
    assert (snapshot.gas["rho"] == fields["PartType0/Density"]).all()
    assert (snapshot.dm["mass"][0], snapshot.properties["a"]) == (2.5, 0.5)


def test_a_snapshot_too_large_for_one_record_is_split(tmp_path, monkeypatch):
    monkeypatch.setattr(gadget, "MOST_BLOCK_BYTES", 500)
    path, report = converted(hdf5(tmp_path, particles()), "gadget2")
    assert len(report.files) == 3
    assert_same(values_of(path), particles())


def test_single_precision_keeps_positions_in_the_box_and_refuses_overflow(tmp_path):
    fields = particles(real="f8")
    fields["PartType1/Coordinates"][0] = BOX - 1e-9
    path, report = converted(hdf5(tmp_path, fields), "gadget2", single_precision=True)
    found = values_of(path)["PartType1/Coordinates"]
    assert (found[0] == np.nextafter(np.float32(BOX), 0)).all()
    assert (found[1:] == fields["PartType1/Coordinates"][1:].astype("f4")).all()
    assert report.warnings == ()
    fields["PartType0/Masses"][0] = 1e43
    with pytest.raises(JobError, match=r"PartType0/Masses .* too large for float32"):
        converted(hdf5(tmp_path, fields), "gadget2", "other", single_precision=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "snap.hdf5"]


def test_swifts_units_become_gadgets(tmp_path):
    fields = particles((5, 0, 0, 0, 0, 0))
    path = hdf5(tmp_path, fields, Time=0.006, **{"Scale-factor": 0.5})
    with h5py.File(path, "r+") as root:
        names = ("Unit length in cgs (U_L)", "Unit time in cgs (U_t)", "Unit mass in cgs (U_M)")
        root.create_group("Units").attrs.update(
            zip(names, (MPC, MPC / 1e5, 1e10 * SUN), strict=True)
        )
        root["PartType0/InternalEnergy"].attrs["a-scale exponent"] = -2.0
    out, _ = converted(path, "gadget2")
    factors = {"Coordinates": 700, "Velocities": 2**0.5, "Masses": 0.7, "InternalEnergy": 4}
    for name, factor in (factors | {"Density": 0.7 / 700**3}).items():
        expected = fields[f"PartType0/{name}"] * factor
        np.testing.assert_allclose(values_of(out)[f"PartType0/{name}"], expected, 1e-6)
    header = open_source(out).groups["Header"]
    assert (header["Time"], header["BoxSize"]) == (0.5, pytest.approx(700 * BOX))


def test_peculiar_velocities_become_gadgets_and_what_is_lacking_is_named(tmp_path):
    source = Path(bigfile.__file__).with_name("PART_007")
    report = gpuzarr.decompress_store(source, tmp_path / "out", file_format="gadget2")
    found = values_of(tmp_path / "out")
    assert (found["PartType1/Velocities"] == 2 * bigfile.columns()["1/Velocity"]).all()
    assert (found["PartType1/Coordinates"] == bigfile.columns()["1/Position"]).all()
    assert found["PartType0/ParticleIDs"].tolist() == list(range(6))
    assert "zeros for Velocities (type 0); row numbers for IDs (type 0)" in report.warnings[0]
    assert report.not_carried[0].startswith("PartType0/Metals, FOFGroups/Mass: ")


@pytest.mark.parametrize(
    ("real", "header", "kpc"), [("f4", {}, 1000), ("f8", {"UnitLength_in_cm": MPC / 1000}, 1)]
)
def test_tipsy_is_the_same_physically(tmp_path, real, header, kpc):
    fields = particles((4, 50, 3, 0, 7, 2), real, f"u{real[1]}")
    path, report = converted(hdf5(tmp_path, fields, **header), "tipsy", "run.1")
    assert any("and, to suit the particles' masses, Mpc/h" in w for w in report.warnings) != bool(
        header
    )
    snapshot, a, h = load(path), 0.5, 0.7

    def joined(name):
        return np.concatenate([fields[f"PartType{number}/{name}"] for number in (0, 1, 2, 4, 5)])

    expected = (joined("Coordinates") - BOX / 2) * kpc * a / h
    np.testing.assert_allclose(snapshot["pos"].in_units("kpc"), expected, 1e-4, 1e-4 * kpc)
    np.testing.assert_allclose(
        snapshot["vel"].in_units("km s^-1"), joined("Velocities") * a**0.5, 1e-3
    )
    np.testing.assert_allclose(snapshot.dm["mass"].in_units("Msol")[0], 2.5e10 / h, 1e-3)
    assert snapshot.properties["h"] == pytest.approx(h, 1e-3)
    assert snapshot.star["tform"].tolist() == [0] * 7 + [-1] * 2
    assert path.with_name("run.1.iord").read_bytes().startswith(b"66\n") == (real == "f8")
    ids = values_of(path)["PartType4/ParticleIDs"]
    assert ids.tolist() == joined("ParticleIDs")[-9:].tolist()


def test_a_part_of_tipsy_keeps_its_values_and_parameters(real_snapshots, tmp_path):
    source = real_snapshots / "tipsy_gas_dm_star"
    gpuzarr.decompress_store(source, tmp_path / "gas", file_format="tipsy", only="PartType0")
    expected = {p: v.astype(v.dtype.name) for p, v in values_of(source).items() if "Type0" in p}
    assert_same(values_of(tmp_path / "gas"), expected)
    assert open_source(tmp_path / "gas").groups["Units"] == open_source(source).groups["Units"]


def test_what_is_no_snapshot_is_refused(source, tmp_path):
    with pytest.raises(UsageError, match="has no particles for a tipsy file"):
        converted(source, "tipsy")
    with pytest.raises(UsageError, match="single_precision is for Gadget and Tipsy"):
        converted(source, "hdf5", single_precision=True)
