import numpy as np
import pytest

import gpuzarr
from gpuzarr.cosmology import write_zeldovich_snapshot, zeldovich
from gpuzarr.cosmology.mock import linear_power
from gpuzarr.errors import UsageError
from gpuzarr.sources.opening import open_source
from tests.support.snapshots import assert_same, values_of


@pytest.fixture(params=[128, 12], ids=["one field", "two scales"])
def field_cells(request, monkeypatch):
    monkeypatch.setattr(zeldovich, "_FIELD_CELLS", request.param)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("field_cells")
def test_the_seed_decides_the_particles_however_they_are_cut(tmp_path, monkeypatch):
    import pynbody  # here, as it would add seconds to every collection

    write_zeldovich_snapshot(tmp_path / "one", 19, seed=3)
    write_zeldovich_snapshot(tmp_path / "other", 19, seed=4)
    monkeypatch.setattr(zeldovich, "_STRIP_PARTICLES", 100)
    assert len(write_zeldovich_snapshot(tmp_path / "many", 19, files=13, seed=3)) == 13
    one, other = values_of(tmp_path / "one"), values_of(tmp_path / "other")
    assert_same(values_of(tmp_path / "many"), one)
    positions = one["PartType1/Coordinates"]
    assert not np.array_equal(positions, other["PartType1/Coordinates"])
    assert 0 <= positions.min() < positions.max() < 38
    assert one["PartType1/ParticleIDs"].tolist() == list(range(1, 19**3 + 1))
    np.testing.assert_array_equal(pynbody.load(tmp_path / "many" / "snapshot")["pos"], positions)
    assert "synthetic" in open_source(tmp_path / "many").groups["Header"]["Comment"]


def test_early_on_it_has_the_linear_spectrum_and_the_growing_modes_velocities(tmp_path, target):
    write_zeldovich_snapshot(tmp_path / "in", 48, box=480, redshift=49)
    gpuzarr.compress_store(tmp_path / "in", target, preset="cosmology")
    verdict = gpuzarr.verify_store(target, tmp_path / "in", power_spectrum=True, spectrum_mesh=48)
    k, power = np.array(verdict.spectra[0].k[3:10]), verdict.spectra[0].source_power[3:10]
    assert np.mean(power / linear_power(k)) * 50**2 == pytest.approx(1, abs=0.1)
    found = values_of(tmp_path / "in")
    shifts = found["PartType1/Coordinates"] - (np.indices((48,) * 3).reshape(3, -1).T + 0.5) * 10
    np.testing.assert_allclose(
        found["PartType1/Velocities"], 100 * 0.3**0.5 * 50 * shifts, 1e-3, 0.2
    )


def test_nothing_is_replaced(tmp_path):
    (tmp_path / "snapshot.1").write_text("mine")
    with pytest.raises(UsageError, match=r"snapshot\.1 exists"):
        write_zeldovich_snapshot(tmp_path, 4, files=2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
