"""Stores of the archive mode: written once, read in every way, and never moved unseen."""

import h5py
import numpy as np
import pytest
import zarr

import gpuzarr
from tests.archive.fields import smooth

BOUND = 0.02
VALUES = smooth((150, 230))
VALUES[:70, :110] += np.random.default_rng(0).normal(size=(70, 110))  # a chunk where dense wins
VALUES[100:104, 50:90] = np.nan
LAYOUTS = [{"shards": (140, 220)}, {"zarr_format": 2}]


def write(path, source=VALUES, **options):
    options = {"abs_error": BOUND, "mode": "archive", "chunks": (70, 110), **options}
    return gpuzarr.compress_store(source, path, **options)


def files_of(path):
    return {p.relative_to(path): p.read_bytes() for p in path.rglob("*") if p.is_file()}


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_a_store_is_read_and_verified_but_not_written_to(tmp_path, layout):
    path = tmp_path / "a.zarr"
    assert write(path, **layout).arrays[0].mode == "archive"
    array = zarr.open_array(path, mode="r+")
    values = array[...]
    np.testing.assert_allclose(values, VALUES, rtol=0, atol=BOUND)
    for region in (..., np.s_[80:83, 120:125]):
        np.testing.assert_array_equal(gpuzarr.read(path, region), values[region])
        np.testing.assert_array_equal(array[region], values[region])
    assert gpuzarr.verify_store(path, VALUES).ok
    before = files_of(path)
    for region in (np.s_[80, 120], ...):
        with pytest.raises(gpuzarr.GPUZarrError, match=r"archive mode.*compress_store"):
            array[region] = 7
    assert files_of(path) == before
    assert write(path, **layout).status == "already finished"


def test_each_chunk_takes_the_smaller_mode_on_both_devices(tmp_path, emulated):
    for device in ("cpu", "cuda"):
        write(tmp_path / device, device=device, zarr_format=2)
    chunks = {
        key: data for key, data in files_of(tmp_path / "cpu").items() if key.name[0].isdigit()
    }
    assert {gpuzarr.inspect(data).mode for data in chunks.values()} == {"archive", "dense"}
    assert chunks.items() <= files_of(tmp_path / "cuda").items()
    on_gpu = gpuzarr.read(tmp_path / "cpu", np.s_[60:, 100:], device="cuda")
    np.testing.assert_array_equal(on_gpu.get(), zarr.open_array(tmp_path / "cpu")[60:, 100:])


@pytest.mark.parametrize(
    ("settings", "total"),
    [
        ({}, "0.04"),
        ({"abs_error": BOUND, "mode": "archive"}, "0.04"),
        ({"abs_error": 0.1}, "0.12"),
        ({"pointwise_error": 0.01}, "0.0202 plus 0.01 of each value"),
    ],
    ids=str,
)
def test_compressing_again_reports_the_summed_bound(tmp_path, settings, total):
    write(tmp_path / "a.zarr")
    report = gpuzarr.compress_store(tmp_path / "a.zarr", tmp_path / "b.zarr", **settings)
    assert f"the summed bound is {total}." in " ".join(report.warnings)


def test_an_export_lists_an_equal_bound_twice(tmp_path):
    write(tmp_path / "a.zarr")
    gpuzarr.decompress_store(tmp_path / "a.zarr", tmp_path / "a.h5")
    gpuzarr.compress_store(tmp_path / "a.h5", tmp_path / "b.zarr", abs_error=BOUND)
    gpuzarr.decompress_store(tmp_path / "b.zarr", tmp_path / "b.h5")
    with h5py.File(tmp_path / "b.h5") as file:
        [dataset] = file.values()
        assert list(dataset.attrs["gpuzarr_abs_error"]) == [BOUND, BOUND]


def test_a_compressed_array_refuses_the_mode():
    with pytest.raises(gpuzarr.GPUZarrError, match="use the dense mode"):
        gpuzarr.CompressedArray(VALUES, abs_error=BOUND, mode="archive")


def test_a_torn_shard_is_found_and_written_again(tmp_path):
    path, source = tmp_path / "a.zarr", tmp_path / "a.npy"
    np.save(source, VALUES)
    write(path, source, shards=(140, 220))
    torn = path / "c" / "0" / "0"
    whole = torn.read_bytes()
    torn.write_bytes(whole[:-8])
    assert not gpuzarr.verify_store(path).ok
    assert write(path, source, shards=(140, 220)).status == "resumed"
    assert torn.read_bytes() == whole


def test_a_write_from_a_gpu_is_refused_too(tmp_path, emulated, monkeypatch):
    monkeypatch.setattr("zarr.core.buffer.gpu.cp", emulated)
    write(tmp_path / "a.zarr")
    before = files_of(tmp_path)
    with zarr.config.enable_gpu(), pytest.raises(gpuzarr.GPUZarrError, match="archive mode"):
        zarr.open_array(tmp_path / "a.zarr", mode="r+")[:5] = emulated.zeros((5, 230), "f4")
    assert files_of(tmp_path) == before
