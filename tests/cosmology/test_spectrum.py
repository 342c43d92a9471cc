"""The estimator, on fields whose spectrum is known, through `verify_store`."""

import h5py
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.cosmology import measuring, meshes
from gpuzarr.errors import UsageError
from tests.support.snapshots import BOX, write_hdf5

FUNDAMENTAL = 2 * np.pi / BOX


@pytest.fixture
def spectrum_of(tmp_path, target):
    def measure(
        positions=None, masses=None, grid=None, box=BOX, layout=None, name="Masses", **options
    ):
        if grid is None:
            fields = {"PartType1/Coordinates": positions}
            fields |= {} if masses is None else {f"PartType1/{name}": masses}
            [path] = write_hdf5(tmp_path / "snap", fields, BoxSize=box)
        else:
            with h5py.File(path := tmp_path / "grid.h5", "w") as root:
                root["native_fields/baryon_density"] = grid
                root.create_group("domain").attrs["size"] = np.broadcast_to(box, 3)
        gpuzarr.compress_store(path, target, lossless=True, overwrite=True, shards=layout)
        [found] = gpuzarr.verify_store(target, path, power_spectrum=True, **options).spectra
        assert found.max_deviation < 1e-6
        return np.array(found.k), np.array(found.source_power)

    return measure


@pytest.fixture
def small_meshes(monkeypatch):
    monkeypatch.setattr(meshes, "WHOLE_CELLS", 16)
    monkeypatch.setattr(meshes, "PAIRED_CELLS", 16)


def lattice(side):
    return (np.indices((side,) * 3).reshape(3, -1).T + 0.5) * (BOX / side)


def modes_in_shell(number):
    lengths = np.linalg.norm(np.indices((2 * number + 3,) * 3).T - number - 1, axis=-1)
    return np.count_nonzero(np.rint(lengths) == number)


def test_a_wave_on_a_grid_has_its_power_in_its_shell(spectrum_of):
    x, y, _ = np.indices((24,) * 3) * (2 * np.pi / 24)
    k, power = spectrum_of(grid=7 * (1 + 0.2 * np.cos(3 * x + 4 * y)))
    assert np.rint(k / FUNDAMENTAL).tolist() == list(range(1, 13))
    assert power[4] == pytest.approx(BOX**3 * 2 * 0.1**2 / modes_in_shell(5))
    assert np.delete(power, 4).max() < 1e-20


def test_a_wave_of_particles_has_the_power_of_its_bessel_function(spectrum_of):
    positions = lattice(64)
    positions[:, 2] += 0.4 / (3 * FUNDAMENTAL) * np.sin(3 * FUNDAMENTAL * positions[:, 2])
    _, power = spectrum_of(positions, spectrum_mesh=16)
    j1 = 0.196026578  # of 0.4
    assert power[2] == pytest.approx(BOX**3 * 2 * j1**2 / modes_in_shell(3), rel=0.01)


@pytest.mark.parametrize("name", ["Masses", "Mass", "DynamicalMasses"])
def test_particles_count_by_their_masses(name, spectrum_of):
    positions = lattice(64)
    masses = 1 + 0.5 * np.cos(2 * FUNDAMENTAL * positions[:, 0])
    _, power = spectrum_of(positions, masses, layout=(50_000, 1), name=name, spectrum_mesh=16)
    assert power[1] == pytest.approx(BOX**3 * 2 * 0.25**2 / modes_in_shell(2), rel=0.01)


def test_particles_with_no_mass_are_counted(spectrum_of):
    positions = np.random.default_rng(0).random((500, 3)) * BOX
    np.testing.assert_allclose(spectrum_of(positions, np.zeros(500)), spectrum_of(positions))


def test_a_cut_out_that_the_mesh_does_not_resolve_gets_a_warning(tmp_path, target):
    positions = np.random.default_rng(0).normal(51, BOX / 2000, (5000, 3))
    [path] = write_hdf5(tmp_path / "snap", {"PartType1/Coordinates": positions})
    gpuzarr.compress_store(path, target, abs_error=BOX / 4000)
    coarse = gpuzarr.verify_store(target, path, power_spectrum=True)
    assert coarse.ok
    assert "fill only 8 cells" in coarse.warnings[0]
    fine = gpuzarr.verify_store(target, path, power_spectrum=True, spectrum_mesh=16384)
    assert (fine.ok, fine.warnings) == (False, ())


@pytest.mark.parametrize("box", [BOX, [BOX, 2 * BOX, 1.5 * BOX]])
def test_random_particles_have_the_shot_noise(box, spectrum_of):
    positions = np.random.default_rng(0).random((100_000, 3)) * box
    k, power = spectrum_of(positions, box=box, spectrum_mesh=96)
    noise = np.prod(np.broadcast_to(box, 3)) / 100_000
    # Aliases add to it near the Nyquist frequency.
    assert power[(k > 0.25 * k[-1]) & (k < 0.5 * k[-1])].mean() == pytest.approx(noise, rel=0.05)


def coloured_noise(shape, side):
    """A contrast whose waves have random phases, and a power of exactly 1 / (1 + k^2)."""
    waves = np.fft.fftn(np.random.default_rng(0).normal(size=shape))
    k = np.meshgrid(*(2 * np.pi * np.fft.fftfreq(n, side) for n in shape), indexing="ij")
    waves *= (1 + sum(axis**2 for axis in k)) ** -0.5 / np.abs(waves)
    return np.fft.ifftn(waves).real * np.sqrt(np.prod(shape) / side**3)


def test_a_grid_of_known_power_gives_it(spectrum_of):
    shape = (20, 31, 25)
    k, power = spectrum_of(grid=coloured_noise(shape, 2.0), box=np.multiply(shape, 2.0))
    np.testing.assert_allclose(power, 1 / (1 + k**2), rtol=0.01)
    assert 0.9 < k[-1] / (np.pi / 2) <= 1


@pytest.mark.usefixtures("small_meshes")
@pytest.mark.parametrize(("side", "tolerance"), [(64, 0.01), (61, 0.25)])
def test_a_grid_too_large_for_one_mesh_is_measured_up_to_its_own_nyquist_frequency(
    side, tolerance, spectrum_of
):
    grid = 5 + coloured_noise((side,) * 3, 2.0)
    k, power = spectrum_of(grid=grid, box=2.0 * side, layout=(10, 64, 21))
    expected, is_folded = 1 / (1 + k**2) / grid.mean() ** 2, k > k[-1] / 7
    np.testing.assert_allclose(power[is_folded], expected[is_folded], rtol=tolerance)
    np.testing.assert_allclose(power[~is_folded], expected[~is_folded], rtol=0.3)
    assert k[0] < 1.5 * np.pi / side
    assert 0.9 < k[-1] / (np.pi / 2) <= 1


@pytest.mark.usefixtures("small_meshes")
def test_folded_particles_show_a_wave_beyond_the_coarse_mesh(spectrum_of):
    positions = np.random.default_rng(0).random((400_000, 3)) * BOX
    masses = 1 + 0.5 * np.cos(12 * FUNDAMENTAL * positions[:, 1])
    k, power = spectrum_of(positions, masses, spectrum_mesh=64)
    assert k[power.argmax()] == pytest.approx(12 * FUNDAMENTAL, rel=0.06)
    assert power.max() == pytest.approx(BOX**3 * 2 * 0.25**2 / modes_in_shell(3), rel=0.03)


def test_workers_give_the_spectrum_that_one_task_does(spectrum_of, client, monkeypatch):
    positions = np.random.default_rng(0).random((5000, 3)) * 3 * BOX - BOX
    positions[7] = np.nan
    alone = spectrum_of(positions)
    monkeypatch.setattr(measuring, "_TASK_BYTES", 20_000)
    np.testing.assert_allclose(spectrum_of(positions, layout=(500, 3), client=client), alone)
    np.testing.assert_allclose(spectrum_of(np.delete(positions, 7, 0) % BOX), alone)


def test_a_lattice_with_no_power_passes_under_the_preset(tmp_path, target):
    [path] = write_hdf5(tmp_path / "snap", {"PartType1/Coordinates": lattice(32)})
    gpuzarr.compress_store(path, target, preset="cosmology")
    assert gpuzarr.verify_store(target, path, power_spectrum=True, plot=tmp_path / "p.png").ok


def test_the_deviation_is_that_of_the_stored_values(source, target):
    gpuzarr.compress_store(source, target, lossless=True)
    zarr.open_array(target)[...] *= 1.5
    [spectrum] = gpuzarr.verify_store(target, source, power_spectrum=True).spectra
    assert spectrum.max_deviation == pytest.approx(1.25, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"power_spectrum": True}, "nothing to take a power spectrum of"),
        ({"power_spectrum": True, "source": None}, "spectrum needs a source"),
        ({"spectrum_mesh": 64}, "give power_spectrum=True too"),
        ({"power_spectrum": True, "spectrum_mesh": 1}, "from 4 to"),
        ({"power_spectrum": True, "spectrum_tolerance": np.nan}, "positive share"),
    ],
)
def test_a_wrong_call_is_refused(options, message, target):
    gpuzarr.compress_store(np.ones((8, 8)), target, lossless=True)
    with pytest.raises(UsageError, match=message):
        gpuzarr.verify_store(target, **{"source": np.ones((8, 8))} | options)
