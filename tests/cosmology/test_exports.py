"""What xarray finds in a snapshot's store, and what yt finds in its export to HDF5."""

import h5py
import numpy as np
import pytest
import xarray as xr

import gpuzarr
from gpuzarr.pipelines.export.decompress import decompress_store
from gpuzarr.sources.opening import open_source
from tests.support.snapshots import (
    BOX,
    hacc_variables,
    particles,
    values_of,
    write_gadget,
    write_genericio,
    write_hdf5,
    write_tipsy,
)

KPC, SUN = 3.0856776e21, 1.98841e33
# The unit of mass is that of the box at the critical density, for h = 0.7.
COMOVING = """bComove = 1\nbPeriodic = 1\ndKpcUnit = 5e4\ndMsolUnit = 1.69991e16
dHubble0 = 2.894405\ndOmega0 = 0.3\ndLambda = 0.7"""
SPEED = 0.7 * 100 * 50 / 2.894405  # km/s


@pytest.fixture
def export(tmp_path, target):
    def run(path):
        gpuzarr.compress_store(path, target, lossless=True)
        report = decompress_store(target, tmp_path / "back.hdf5")
        return tmp_path / "back.hdf5", " ".join(report.warnings)

    return run


@pytest.fixture
def tipsy(tmp_path):
    def write(parameters):
        (tmp_path / "run.param").write_text(parameters)
        return tmp_path / "run.00128", write_tipsy(tmp_path / "run.00128", gas=70)

    return write


@pytest.fixture
def hacc(tmp_path):
    variables = hacc_variables(40) | {"mass": np.full(40, 3e9, "f4")}
    write_genericio(tmp_path / "m000", variables, [40])
    return tmp_path / "m000"


@pytest.fixture
def yt(monkeypatch):
    module = pytest.importorskip("yt")
    module.set_log_level(50)
    owls = pytest.importorskip("yt.frontends.owls.fields")
    monkeypatch.setattr(owls, "download_file", pytest.fail)  # it fetches tables for OWLS's ions
    return module


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarray_opens_every_group(zarr_format, tmp_path, target):
    odd = {"PartType0/Metals": np.ones((30, 11)), "PartType0/Tensor": np.ones((30, 3, 3))}
    odd |= {"PartType0/Elements/Carbon": np.ones(30), "PartType0/Names": np.arange(4)}
    [path] = write_hdf5(tmp_path / "snap", particles() | odd | {"Cells/Centres": np.ones((8, 3))})
    gpuzarr.compress_store(path, target, lossless=True, zarr_format=zarr_format)
    tree = xr.open_datatree(target, engine="zarr")
    assert tree["PartType1/Coordinates"].dims == ("particle", "component")
    for name, values in (particles() | odd).items():
        np.testing.assert_array_equal(tree[name].values, values, strict=True)
    assert gpuzarr.verify_store(target, path).warnings == ()


def test_tipsys_units_are_restated_for_gadgets_powers_of_a_and_h(tipsy, export):
    back, warnings = export(tipsy(COMOVING)[0])
    assert "bounding_box=[[-0.5, 0.5], [-0.5, 0.5], [-0.5, 0.5]]" in warnings
    with h5py.File(back) as root:
        units, parameters = root["Units"].attrs, root["Parameters"].attrs
        assert units["UnitLength_in_cm"] == pytest.approx(5e4 * KPC * 0.7, 1e-4)
        assert units["UnitMass_in_g"] == pytest.approx(1.69991e16 * SUN * 0.7, 1e-4)
        assert units["UnitVelocity_in_cm_per_s"] == pytest.approx(SPEED * 1e5 * 0.25**0.5, 1e-4)
        assert (parameters["Redshift"], parameters["BoxSize"]) == (3, 1)
        age = 2 / 3 / 0.7**0.5 * np.arcsinh((0.7 / 0.3 / 4**3) ** 0.5) * 9.77792 / 0.7
        assert parameters["Time_GYR"] == pytest.approx(age, 1e-4)
        assert root["PartType1/Masses"].attrs["h_scaling"] == -1


def test_haccs_header_has_units_and_marks_its_placeholders(hacc, export):
    back, warnings = export(hacc)
    assert "no time or cosmology" in warnings
    with h5py.File(back) as root:
        assert root["Units"].attrs["UnitLength_in_cm"] == pytest.approx(1e3 * KPC)
        assert root["Parameters"].attrs["BoxSize"] == BOX
        assert "Redshift" in root["Parameters"].attrs["Placeholders"]


@pytest.mark.parametrize("file_format", ["tipsy", "gadget2"])
@pytest.mark.parametrize("code", ["tipsy", "hacc"])
def test_the_hdf5_file_exports_as_its_store_does(code, file_format, tipsy, hacc, export, target):
    back, _ = export(tipsy(COMOVING)[0] if code == "tipsy" else hacc)
    direct, through = (
        decompress_store(source, f"{back.parent}/{name}/", file_format=file_format).files[0]
        for name, source in (("direct", target), ("through", back))
    )
    expected, found = values_of(direct), values_of(through)
    for path, values in expected.items():
        np.testing.assert_allclose(found[path], values, 1e-3, err_msg=path)
    ours, theirs = (open_source(path).groups["Header"] for path in (direct, through))
    for name in ("Time", "BoxSize", "Omega0", "HubbleParam"):
        assert theirs.get(name) == pytest.approx(ours.get(name))


@pytest.mark.filterwarnings("ignore")
class TestInYt:
    @staticmethod
    def totals(dataset, kind="PartType1"):
        data = dataset.all_data()
        units = {"particle_mass": "Msun", "particle_position": "kpc", "particle_velocity": "km/s"}
        return [np.abs(data[kind, name].to_value(unit)).sum() for name, unit in units.items()]

    @pytest.mark.parametrize(
        ("parameters", "factors"),
        [
            (COMOVING, (1.69991e16, 5e4 * 0.25, SPEED * 0.25)),
            ("dKpcUnit = 1\ndMsolUnit = 2.325e5", (2.325e5, 1, 1)),
        ],
    )
    def test_tipsy(self, parameters, factors, tipsy, export, yt):
        path, fields = tipsy(parameters)
        names = ("Masses", "Coordinates", "Velocities")
        sums = [np.abs(fields[f"PartType1/{name}"]).sum() for name in names]
        dataset = yt.load(export(path)[0], bounding_box=[[-0.5, 0.5]] * 3)
        np.testing.assert_allclose(self.totals(dataset), np.multiply(sums, factors), 1e-3)

    def test_hacc(self, hacc, export, yt):
        dataset = yt.load(export(hacc)[0])
        assert dataset.domain_width.to_value("Mpccm/h") == pytest.approx([BOX] * 3)
        assert self.totals(dataset)[0] == pytest.approx(40 * 3e9, 1e-3)

    def test_gadget_reads_as_its_original_does(self, tmp_path, export, yt):
        [path] = write_gadget(tmp_path / "snap", particles((0, 50, 0, 0, 0, 0)))
        ours, theirs = yt.load(export(path)[0]), yt.load(path)
        np.testing.assert_allclose(self.totals(ours), self.totals(theirs, "Halo"), 1e-6)
        assert self.totals(ours)[0] == pytest.approx(50 * 2.5e10 / 0.7)
        assert ours.domain_width.to_value("kpccm/h") == pytest.approx([BOX] * 3)
