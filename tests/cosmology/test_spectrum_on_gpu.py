"""Power spectra that a GPU deposits and transforms, against the CPU's."""

import json
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.backends.cuda.gpu import Gpu
from gpuzarr.cli.main import main
from gpuzarr.cosmology import devices, meshes
from gpuzarr.cosmology.spectrum import power_spectrum
from gpuzarr.errors import DeviceError
from gpuzarr.indexing.regular_grid import whole
from gpuzarr.pipelines.runtime import overlap
from gpuzarr.sources.snapshots.layout import Box
from tests.support.snapshots import BOX, write_hdf5

CUBE = Box((0.0,) * 3, (1.0,) * 3)


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(devices.GpuArrays, "slab_values", 1000)
    monkeypatch.setattr(overlap, "_resources", overlap._Resources())  # no buffers of other tests


@pytest.fixture(params=["one mesh", "two meshes"])
def mesh_count(request, monkeypatch):
    if request.param == "two meshes":
        monkeypatch.setattr(meshes, "WHOLE_CELLS", 8)
        monkeypatch.setattr(meshes, "PAIRED_CELLS", 8)


@pytest.fixture
def transforms(monkeypatch):
    """The device of each transform."""
    found = []

    def noting(transform, self, values):
        waves = transform(self, values)
        found.append("cuda" if self.is_gpu else "cpu")
        return waves

    for kind in (devices.CpuArrays, devices.GpuArrays):
        noted = partial(noting, kind.transform)
        monkeypatch.setattr(kind, "transform", lambda self, values, f=noted: f(self, values))
    return found


@pytest.fixture
def snapshot(tmp_path, target):
    rng = np.random.default_rng(0)
    positions = rng.uniform(-BOX, 2 * BOX, (3000, 3)).astype("f4")
    positions[7, 1], positions[9] = np.nan, np.inf
    fields = {"PartType1/Coordinates": positions, "PartType1/Masses": rng.random(3000, "f4")}
    [path] = write_hdf5(tmp_path / "snap", fields)
    gpuzarr.compress_store(path, target, abs_error=BOX / 1e4, device="cpu")
    return path


def verify(target, source, device, **options):
    return gpuzarr.verify_store(target, source, power_spectrum=True, device=device, **options)


def assert_alike(found, expected):
    assert (found.ok, found.problems) == (expected.ok, expected.problems)
    [ours], [theirs] = found.spectra, expected.spectra
    for name in ("k", "source_power", "store_power"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9)
    np.testing.assert_allclose(ours.deviation, theirs.deviation, rtol=0, atol=1e-9)


@pytest.mark.usefixtures("cupy", "mesh_count")
@pytest.mark.parametrize(("tolerance", "ok"), [(0.1, True), (1e-6, False)])
def test_particles_have_the_cpus_spectrum(snapshot, target, transforms, tolerance, ok):
    options = {"spectrum_mesh": 20, "spectrum_tolerance": tolerance}
    found = verify(target, snapshot, "cuda", **options)
    assert (found.ok, set(transforms), found.warnings) == (ok, {"cuda"}, ())
    assert_alike(found, verify(target, snapshot, "cpu", **options))


@pytest.mark.usefixtures("cupy")
def test_the_command_takes_the_spectrum_on_the_gpu(snapshot, target, transforms, capsys):
    command = ["verify", str(target), "--against", str(snapshot), "--power-spectrum", "--json"]
    assert main([*command, "--device", "cuda"]) == 0
    [spectrum] = json.loads(capsys.readouterr().out)["spectra"]
    assert transforms == ["cuda", "cuda"]
    [expected] = verify(target, snapshot, "cpu").spectra
    np.testing.assert_allclose(spectrum["store_power"], expected.store_power, rtol=1e-9)


@pytest.mark.usefixtures("cupy")
def test_a_plain_zarr_store_has_its_spectrum_taken_on_the_gpu(target, transforms):
    grid = grid_of("f4")
    zarr.create_array(target, data=grid)
    found = verify(target, grid, "cuda")
    assert (found.ok, transforms) == (True, ["cuda", "cuda"])
    assert_alike(found, verify(target, grid, "cpu"))


def test_the_meshes_are_on_the_callers_gpu(emulated, snapshot, target, monkeypatch):
    seen, zeros = set(), emulated.zeros

    def noting(shape):
        seen.add(emulated.cuda.runtime.getDevice())
        return zeros(shape)

    monkeypatch.setattr(emulated, "zeros", noting)
    with emulated.cuda.Device(1):
        verify(target, snapshot, "cuda")
    assert seen == {1}


def grid_of(kind):
    values = np.random.default_rng(0).lognormal(3, 1, (13, 18, 21))
    if kind == "denormals":
        return (values * 1e-42).astype("f4")
    if kind == "masked":
        values[2:4, 5], values[7, :, 3] = np.nan, -999
        return values.astype("f4")
    return values.astype(ml_dtypes.bfloat16 if kind == "bfloat16" else kind)


@pytest.mark.usefixtures("mesh_count")
@pytest.mark.parametrize(
    ("mesh_count", "kind"),
    [
        *(("one mesh", kind) for kind in ("masked", "bfloat16", "i2")),
        *(("two meshes", kind) for kind in ("masked", "denormals", ">f8")),
    ],
    indirect=["mesh_count"],
)
def test_a_grid_has_the_cpus_spectrum(cupy, target, transforms, kind):
    if hasattr(cupy, "machine"):
        cupy.machine.knows_bfloat16 = False
    grid = grid_of(kind)
    options = {"keep": -999} if kind == "masked" else {}
    gpuzarr.compress_store(grid, target, range_error=1e-4, device="cpu", **options)
    found = verify(target, grid, "cuda")
    assert set(transforms) == {"cuda"}
    assert min(found.spectra[0].source_power) > 0
    assert_alike(found, verify(target, grid, "cpu"))


@pytest.mark.usefixtures("cupy")
def test_a_deviation_that_equals_the_tolerance_is_judged_by_the_cpu(snapshot, target):
    edge = verify(target, snapshot, "cpu").spectra[0].max_deviation
    for tolerance, ok in [(edge, True), (np.nextafter(edge, 0), False)]:
        found = verify(target, snapshot, "cuda", spectrum_tolerance=tolerance)
        assert (found.ok, found.spectra[0].max_deviation) == (ok, edge)


@pytest.mark.usefixtures("cupy")
def test_shells_that_hold_only_rounding_errors_are_judged_by_the_cpu(target):
    grid = np.broadcast_to(7 + np.cos(np.arange(12) * np.pi / 3), (12, 12, 12))
    gpuzarr.compress_store(grid, target, lossless=True, device="cpu")
    zarr.open_array(target)[3, 4, 5] += 1e-15
    assert verify(target, grid, "cuda").spectra == verify(target, grid, "cpu").spectra


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ({"largest_allocation": 2_000_000}, "the mesh does not fit"),
        ({"has_cufft": False}, "it lacks cuFFT"),
    ],
)
def test_the_cpu_takes_over_unless_cuda_was_asked_for(emulated, snapshot, target, limit, reason):
    verify(target, snapshot, "cuda")  # the self-tests run with no limit
    vars(emulated.machine).update(limit)
    with pytest.raises(DeviceError, match=reason):
        verify(target, snapshot, "cuda", spectrum_mesh=64)
    found = verify(target, snapshot, None, spectrum_mesh=64, workers=1)
    assert [reason in warning for warning in found.warnings] == [True]
    assert_alike(found, verify(target, snapshot, "cpu", spectrum_mesh=64))


def test_gpu_memory_is_the_meshes_and_a_slab_whatever_the_input(emulated):
    arrays, machine = devices.GpuArrays(Gpu(0)), emulated.machine
    slab_bytes = 200 * arrays.slab_values
    values = np.random.default_rng(0).random((30, 30, 30), "f4")
    particles, grid = meshes.ParticleMeshes(CUBE, 30), meshes.GridMeshes(CUBE, values.shape)
    particles.add(arrays, particles.empty(arrays), values.reshape(-1, 3), values.ravel()[::3])
    grid.add(arrays, grid.empty(arrays), whole(values.shape), values, ())
    assert 8 * 31**3 < machine.most_allocated < 8 * 31**3 + slab_bytes
    power_spectrum(grid.meshes, [values.astype(float)], 1.0, 1.0, arrays)
    assert machine.most_allocated < 3 * 16 * 30 * 30 * 16 + slab_bytes  # with the work area
    assert (machine.allocated, machine.fft_plans) == (0, [])
