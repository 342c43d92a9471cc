"""Cells that netCDF4 masks stay masked and out of the range, and valid cells stay valid."""

import json
from functools import partial

import netCDF4
import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import Settings
from gpuzarr.indexing.regular_grid import RegularGrid, whole
from gpuzarr.pipelines.inspection.estimate import estimate
from gpuzarr.pipelines.measures import outliers
from gpuzarr.pipelines.measures.masks import Mask, unmasked_extremes, with_mask_kept
from gpuzarr.pipelines.planning.planner import make_plan
from gpuzarr.pipelines.runtime.workspace import extremes_of
from gpuzarr.pipelines.writing.job import Job
from gpuzarr.sources.opening import open_source
from tests.support.plans import plan_of

DEFAULT_FILL = netCDF4.default_fillvals["f4"]


def temperatures(shape=(40, 50)):
    return np.random.default_rng(0).normal(280, 5, shape).astype("f4")


def write(path, values, *, fill=None, **attributes):
    with netCDF4.Dataset(path, "w") as root:
        for name, length in zip("yx", values.shape, strict=True):
            root.createDimension(name, length)
        variable = root.createVariable("a", values.dtype, ("y", "x"), fill_value=fill)
        variable[:] = values
        variable.setncatts(attributes)
    return path


def bound_of(report):
    return next(array.abs_error for array in report.arrays if array.path == "a")


@pytest.mark.parametrize("kind", ["file", "xarray", "zarr"])
@pytest.mark.parametrize(
    ("value", "options"),
    [
        (5000, {"valid_max": np.float32(400)}),  # as in netcdf4-python#577
        (-32000, {"valid_range": np.array([150, 400], "f4")}),
        (-np.arange(3), {"valid_min": np.int16(150)}),
        (DEFAULT_FILL, {"fill": False}),
    ],
)
def test_the_range_is_that_of_the_valid_cells(kind, value, options, tmp_path, target):
    values = temperatures()
    values[7, 3:6] = value
    source = write(tmp_path / "in.nc", values, **options)
    with netCDF4.Dataset(source) as root:
        masked = root["a"][:]
    if kind != "file":
        source = xarray.load_dataset(source)
    if kind == "zarr":
        source.to_zarr(source := tmp_path / "in.zarr", consolidated=False)
    report = gpuzarr.compress_store(source, target, range_error=1e-3)
    span = np.ptp(masked.compressed().astype("f8"))
    assert (bound_of(report), report.warnings) == (pytest.approx(1e-3 * span), ())
    assert estimate(open_source(source), {}).arrays[0].sampled_range == span
    verdict = gpuzarr.verify_store(target, source)
    assert (verdict.ok, verdict.warnings, verdict.arrays[0].masked) == (True, (), 3)


@pytest.mark.parametrize("kind", ["file", "xarray"])
def test_the_default_fill_is_exact_under_a_pointwise_bound(kind, tmp_path, target):
    values = temperatures()
    values[0, :2] = DEFAULT_FILL, DEFAULT_FILL * 1.001
    source = write(tmp_path / "in.nc", values, fill=False)
    source = source if kind == "file" else xarray.load_dataset(source)
    gpuzarr.compress_store(source, target, pointwise_error=0.03)
    decoded = zarr.open_array(target / "a")[:]
    assert np.argwhere(decoded == np.float32(DEFAULT_FILL)).tolist() == [[0, 0]]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize(
    "valid", [(0, 1), (-2, 0), (0.25, 0.75), (0, np.inf), (-np.inf, 0.5), (1, 1)]
)
def test_no_bound_rounds_a_value_across_an_end(dtype, valid):
    rng = np.random.default_rng(0)
    ends = np.array([end for end in valid if np.isfinite(end)], dtype)
    near = [ends, np.nextafter(ends, -9), np.nextafter(ends, 9)]
    values = np.concatenate([rng.uniform(-3, 3, 2000).astype(dtype), *near])
    above = float(np.nextafter(np.dtype(dtype).type(valid[1]), np.inf))
    for error in [0.125, 0.25, *10 ** rng.uniform(-4, -0.01, 10)]:
        for key in "abs_error", "pointwise_error":
            given = Settings(**{key: error}, limits=(valid[0], above))
            settings = with_mask_kept(given, Mask(valid=valid), np.dtype(dtype))
            decoded = gpuzarr.decompress(gpuzarr.compress(values, **vars(settings)))
            before, after = ((v < valid[0]) | (v > valid[1]) for v in (values, decoded))
            np.testing.assert_array_equal(after, before, str(settings))


def test_rain_that_is_valid_from_zero_up_costs_no_more(tmp_path, target):
    rain = np.random.default_rng(0).exponential(0.02, (100, 200)).astype("f4")
    sizes = [
        gpuzarr.compress_store(write(tmp_path / name, rain, **given), target / name, abs_error=0.01)
        .arrays[0]
        .compressed_nbytes
        for name, given in {"plain": {}, "valid": {"valid_min": np.float32(0)}}.items()
    ]
    assert sizes[1] <= sizes[0] + 16  # the limits, in the header


@pytest.mark.parametrize(("valid", "usual"), [((0, 100), 50), ((150, 400), 280), ((-9, -2), -5)])
@pytest.mark.parametrize("error", [0.125, 0.3, 0.7])
def test_usual_values_stay_on_the_encoders_fast_path(valid, usual, error):
    dtype = np.dtype("f4")
    limits = valid[0], float(np.nextafter(np.float32(valid[1]), np.inf))
    settings = with_mask_kept(Settings(abs_error=error, limits=limits), Mask(valid=valid), dtype)
    header = make_header((9,), dtype, settings)
    low, high = plan_of(header).clear
    assert low < usual < high


def test_a_partial_write_through_zarr_moves_no_cell_into_the_range(tmp_path, target):
    values = np.linspace(399, 401, 2000, dtype="f4").reshape(40, 50)
    source = write(tmp_path / "in.nc", values, valid_max=np.float32(400.25))
    gpuzarr.compress_store(source, target, abs_error=0.5)
    array = zarr.open_array(target / "a", mode="r+")
    array[0, 0] = 399
    np.testing.assert_array_equal(array[:] > 400.25, values > 400.25)


@pytest.mark.parametrize(("before", "after"), [(400.2, 400), (399.9, 400.1), (5000, 5002)])
def test_verify_fails_a_changed_mask_and_a_masked_cell_off_its_bound(before, after, tmp_path):
    values = temperatures()
    values[3, 3] = after
    stored = write(tmp_path / "other.nc", values, valid_max=np.float32(400))
    gpuzarr.compress_store(stored, tmp_path / "out.zarr", abs_error=0.5)
    values[3, 3] = before
    source = write(tmp_path / "in.nc", values, valid_max=np.float32(400))
    [verdict] = gpuzarr.verify_store(tmp_path / "out.zarr", source).arrays
    assert (verdict.mask_changes, verdict.over_bound) == ((0, 1) if before > 999 else (1, 0))


@pytest.mark.parametrize("invalid", [[5000], [-1, 5000, 6000], np.arange(401, 440)])
def test_a_gpu_finds_the_same_range(invalid, cupy):
    values = temperatures()
    valid = values.ravel()[len(invalid) :].copy()
    values.flat[: len(invalid)] = invalid
    for placed in values, cupy.asarray(values):
        found = unmasked_extremes(extremes_of, placed, Settings(), Mask(valid=(150, 400)))
        assert found == (valid.min(), valid.max())


@pytest.mark.parametrize(
    ("cells", "value"), [(3, 1e6), (3, 5000), (1, -1e30), (600, -32000), (20, np.arange(20) * 1e5)]
)
def test_outliers_that_flatten_the_rest_are_named(cells, value, tmp_path, target):
    values = temperatures()
    values.flat[100 : 100 + cells] = value
    source = write(tmp_path / "in.nc", values)
    report = gpuzarr.compress_store(source, target, range_error=1e-3)
    verdict = gpuzarr.verify_store(target, source)
    for warnings in report.warnings, verdict.warnings:
        assert sum("outliers stretch the range of a " in text for text in warnings) == 1


@pytest.mark.parametrize("error", [0.1, 1e-3])
@pytest.mark.parametrize("kind", ["normal", "sparse", "two levels", "constant", "skewed"])
def test_ordinary_fields_have_no_outliers(kind, error, tmp_path, target):
    noise = np.random.default_rng(0).normal(size=(40, 50)).astype("f4")
    values = {
        "normal": noise,
        "sparse": np.maximum(noise - 2, 0),
        "two levels": np.sign(noise),
        "constant": noise * 0 + 3,
        "skewed": noise**2,
    }[kind]
    source = write(tmp_path / "in.nc", values)
    assert gpuzarr.compress_store(source, target, range_error=error).warnings == ()
    assert gpuzarr.verify_store(target, source).warnings == ()


@pytest.mark.parametrize("shape", [(), (5,), (100_003,), (40_000, 3), (7, 190, 300)])
def test_the_sample_is_small_however_the_array_is_cut(shape):
    values = np.arange(np.prod(shape, dtype=int), dtype="f4").reshape(shape)
    [sample] = outliers.sample_of(values, whole(shape), shape)
    regions = RegularGrid(shape, tuple(n // 3 + 1 for n in shape)).regions()
    parts = [part for r in regions for part in outliers.sample_of(values[(*r, ...)], r, shape)]
    np.testing.assert_array_equal(np.sort(np.concatenate(parts)), sample)
    assert min(values.size, 2000) <= sample.size <= 8192


def test_a_job_that_the_first_release_began_is_resumed(tmp_path, target, monkeypatch):
    source = write(tmp_path / "in.nc", temperatures(), fill=False, valid_min=np.float32(0))

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("gpuzarr.store_api.make_plan", partial(make_plan, as_first_release=True))
        patch.setattr(Job, "_confirm_source", stop)
        with pytest.raises(KeyboardInterrupt):
            gpuzarr.compress_store(source, target, abs_error=0.1)
    report = gpuzarr.compress_store(source, target, abs_error=0.1)
    assert (report.status, "0.1.0 began" in report.warnings[0]) == ("resumed", True)
    [shards] = json.loads((target / "a/zarr.json").read_text())["codecs"]
    assert shards["configuration"]["codecs"][0]["configuration"]["limits"] == [0, None]


@pytest.mark.parametrize("bound", [{"range_error": 1e-3}, {"pointwise_error": 0.01}])
def test_the_archive_mode_gives_way_where_it_could_unmask_a_value(bound, tmp_path, target):
    values = (np.sin(np.indices((200, 240)) / 19).sum(axis=0) * 20).astype("f4")
    source = write(tmp_path / "in.nc", values, valid_range=np.array([0, 30], "f4"))
    report = gpuzarr.compress_store(source, target, mode="archive", **bound)
    assert any("takes the dense mode" in warning for warning in report.warnings)
    [(_, stored)] = zarr.open_group(target).arrays()
    before, after = ((v < 0) | (v > 30) for v in (values, stored[...]))
    np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize(
    ("masked", "attributes"), [(DEFAULT_FILL, {}), (-32000, {"valid_min": np.float32(150)})]
)
def test_verify_warns_of_a_store_that_the_first_release_flattened(
    masked, attributes, tmp_path, target, monkeypatch
):
    values = temperatures()
    values[:3] = masked
    source = write(tmp_path / "in.nc", values, fill=False, **attributes)
    with monkeypatch.context() as patch:
        patch.setattr("gpuzarr.store_api.make_plan", partial(make_plan, as_first_release=True))
        gpuzarr.compress_store(source, target, range_error=1e-3)
    assert len(np.unique(zarr.open_array(target / "a")[3:])) <= 2
    assert any("flattens" in warning for warning in gpuzarr.verify_store(target, source).warnings)


@pytest.mark.parametrize(("bound", "count"), [(1, 0), (1e34, 1)])
def test_verify_warns_of_a_bound_that_spans_all_values(bound, count, target):
    gpuzarr.compress_store(temperatures(), target, abs_error=bound)
    verdict = gpuzarr.verify_store(target, temperatures())
    assert (verdict.ok, sum("flattens" in warning for warning in verdict.warnings)) == (True, count)
