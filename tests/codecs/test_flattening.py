"""The warning for a write whose bound leaves nothing of the values' variation."""

import warnings

import numpy as np
import pytest
import xarray
import zarr

import gpuzarr
from gpuzarr.codecs import flattening
from tests.support import awkward

NOISE = np.random.default_rng(0).uniform(-1, 1, (64, 128)).astype("f4")


def create(version, chunks=(16, 128), dtype="f4", shards=None, **settings):
    codec = (
        {"serializer": gpuzarr.GPUZarrCodec(**settings), "compressors": None, "shards": shards}
        if version == 3
        else {"compressors": gpuzarr.GPUZarr(**settings)}
    )
    return zarr.create_array(
        {}, shape=NOISE.shape, dtype=dtype, chunks=chunks, zarr_format=version, **codec
    )


def count_warnings(write):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        write()
    return sum("flattens" in str(warning.message) for warning in caught)


def warnings_from(array, values):
    return count_warnings(lambda: array.__setitem__(..., values))


@pytest.mark.parametrize("version", [2, 3])
def test_a_derived_variable_that_inherits_its_parents_bound_warns_once(version, target, tmp_path):
    parent = xarray.Dataset({"a": (("y", "x"), 280 + awkward.field((64, 96)))})
    gpuzarr.compress_store(parent, target, abs_error=0.5, chunks=(8, 96), zarr_format=version)
    stored = xarray.open_zarr(target)["a"].load()
    anomaly = stored.copy(data=(stored / stored.mean() - 1).values)
    options = {"zarr_format": version, "consolidated": False}
    assert count_warnings(lambda: anomaly.to_zarr(tmp_path / "anomaly", **options)) == 1
    assert count_warnings(lambda: anomaly.drop_encoding().to_zarr(tmp_path / "b", **options)) == 0


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("values", "settings", "count"),
    [
        (0.01 * NOISE, {"abs_error": 0.5}, 1),
        (0.01 * NOISE, {"abs_error": 0.5, "mode": "dense"}, 1),
        (280.5 + 0.4 * NOISE, {"abs_error": 0.5}, 1),
        (np.where(NOISE > 0, np.nan, 0.5 + 0.4 * NOISE[::-1]), {"abs_error": 0.5}, 1),
        (np.where(NOISE > 0, -999, 0.01 * NOISE), {"abs_error": 0.5, "keep": -999}, 1),
        (np.where(NOISE > 0.99, 7.01, 7), {"abs_error": 0.5}, 1),
        (1000 + NOISE, {"pointwise_error": 0.01}, 1),
        (0.01 * NOISE * 1j, {"abs_error": 0.5, "dtype": "c8"}, 1),
        (1e-9 * NOISE, {"pointwise_error": 0.01}, 0),
        (1e-9 * NOISE, {"lossless": True}, 0),
        (NOISE > 0, {"abs_error": 5, "dtype": "i4"}, 0),
        (2 * NOISE, {"abs_error": 0.5}, 0),
        (np.full_like(NOISE, 0.3), {"abs_error": 0.5}, 0),
        (np.where(NOISE > 0, np.nan, 0.3), {"abs_error": 0.5}, 0),
        (np.where(NOISE > 0.99, 90, 0.01 * NOISE), {"abs_error": 0.5}, 0),
    ],
)
def test_only_varying_values_that_are_flattened_warn(version, values, settings, count):
    assert warnings_from(create(version, (64, 128), **settings), values) == count


def test_a_codec_that_first_wrote_a_wide_variable_still_warns_of_a_narrow_one():
    array = create(3, (1, 128), shards=(32, 128), abs_error=0.5)
    assert [warnings_from(array, scale * NOISE) for scale in (3, 0.1, 0.1)] == [0, 1, 0]


@pytest.mark.parametrize(("values", "most"), [(3 * NOISE, 0), (np.ones_like(NOISE), 10)])
def test_few_chunks_of_an_ordinary_write_are_read_again(values, most, monkeypatch):
    sizes, find = [], flattening.find_extremes
    monkeypatch.setattr(
        flattening, "find_extremes", lambda a, *rest: sizes.append(a.size) or find(a, *rest)
    )
    assert warnings_from(create(3, (1, 128), abs_error=0.5), values) == 0
    assert sizes.count(128) <= most


@pytest.mark.parametrize(("scale", "count"), [(0.01, 1), (3, 0)])
def test_values_on_a_gpu_warn_alike(scale, count, cupy):
    codec = gpuzarr.GPUZarr(abs_error=0.5)
    chunks = [cupy.asarray(scale * half) for half in np.split(NOISE, 2)]
    assert count_warnings(lambda: list(map(codec.encode, chunks))) == count


@pytest.mark.parametrize("version", [2, 3])
def test_batched_writes_from_a_gpu_warn_once(version, cupy, monkeypatch):
    monkeypatch.setattr("zarr.core.buffer.gpu.cp", cupy)
    array = create(version, (32, 128), abs_error=0.5)
    with zarr.config.enable_gpu():
        counts = [warnings_from(array, cupy.asarray(s * NOISE)) for s in (3, 0.1, 0.1)]
    assert counts == [0, 1, 0]


@pytest.mark.parametrize(("version", "shards"), [(2, None), (3, None), (3, (32, 128))])
def test_a_quiet_corner_of_a_varied_field_does_not_warn(version, shards):
    values = np.concatenate([0.01 * NOISE[:48], 9 * NOISE[48:]])
    assert warnings_from(create(version, shards=shards, abs_error=0.5), values) == 0


def test_a_quiet_corner_on_a_gpu_does_not_warn(cupy, monkeypatch):
    monkeypatch.setattr("zarr.core.buffer.gpu.cp", cupy)
    values = np.concatenate([0.01 * NOISE[:32], 9 * NOISE[32:]])
    array = create(3, (32, 128), abs_error=0.5)
    with zarr.config.enable_gpu():
        assert warnings_from(array, cupy.asarray(values)) == 0
