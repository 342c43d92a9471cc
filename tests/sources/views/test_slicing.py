"""A slice of any kind of source reads as NumPy's slice of its values."""

import dask.array
import h5py
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.errors import JobError
from gpuzarr.indexing.regular_grid import RegularGrid, whole
from gpuzarr.pipelines.runtime.block_reader import BlockReader
from gpuzarr.sources.opening import open_source
from gpuzarr.sources.views import slicing
from gpuzarr.sources.views.slicing import sliced
from tests.support.awkward import field

SHAPE, CHUNKS = (11, 14, 9), (3, 4, 9)
VALUES = field(SHAPE)


def npy(folder, order="C"):
    np.save(folder / "in.npy", np.asarray(VALUES, order=order))
    return folder / "in.npy"


def hdf5(folder):
    with h5py.File(folder / "in.h5", "w") as file:
        file.create_dataset("a", data=VALUES, chunks=CHUNKS, compression="gzip")
    return folder / "in.h5"


def own_store(folder):
    gpuzarr.compress_store(VALUES, folder / "in.zarr", lossless=True, chunks=CHUNKS, shards=CHUNKS)
    return folder / "in.zarr"


def random_ranges(chance, shape):
    starts = [chance.integers(length) for length in shape]
    return tuple(
        range(start, chance.integers(start, length) + 1, chance.choice([1, 1, 2, 5]))
        for start, length in zip(starts, shape, strict=True)
    )


@pytest.mark.parametrize(
    "make",
    [
        npy,
        lambda folder: npy(folder, "F"),
        hdf5,
        own_store,
        lambda _: VALUES,
        lambda _: dask.array.from_array(VALUES, CHUNKS),
    ],
)
def test_any_region_of_a_slice_of_a_slice(make, tmp_path, monkeypatch):
    monkeypatch.setattr(slicing, "_BOX_BYTES", 400)
    monkeypatch.setattr(slicing, "_GAP_BYTES", 100)
    [original], chance = open_source(make(tmp_path)).arrays, np.random.default_rng(0)
    for _ in range(8):
        array, expected = original, VALUES
        for _ in range(2):
            ranges = random_ranges(chance, array.shape)
            array, expected = sliced(array, ranges), expected[np.ix_(*ranges)]
            region = tuple(slice(r.start, r.stop) for r in random_ranges(chance, array.shape))
            assert np.array_equal(array.reader.read(region), expected[region])


def test_only_the_stored_pieces_of_a_sparse_slice_are_listed(tmp_path):
    array = zarr.create_array(tmp_path / "in.zarr", shape=SHAPE, chunks=CHUNKS, dtype="f4")
    array[3:6, 4:12], array[9:, :4] = 1, 2
    [original], chance = open_source(tmp_path / "in.zarr").arrays, np.random.default_rng(1)
    for _ in range(30):
        part, expected = original, array[...]
        for _ in range(2):
            ranges = random_ranges(chance, part.shape)
            part, expected = sliced(part, ranges), expected[np.ix_(*ranges)]
            pieces, covered = part.inventory.pieces, np.zeros(part.shape, int)
            for number, _ in part.inventory.listing(""):
                covered[pieces.region(number)] += 1
                assert list(pieces.overlapping(pieces.region(number))) == [number]
            assert np.array_equal(covered, expected != 0)
            reader = BlockReader.of("", part, RegularGrid(part.shape, part.shape))
            assert np.array_equal(reader.read(whole(part.shape)), expected)


def test_a_lost_object_stops_only_a_slice_that_needs_it(tmp_path):
    store = own_store(tmp_path)
    (store / "c/1/0/0").unlink()
    gpuzarr.decompress_store(store, tmp_path / "late.npy", slices={0: slice(7, None)})
    assert np.array_equal(np.load(tmp_path / "late.npy"), VALUES[7:])
    with pytest.raises(JobError, match="has lost 1 of its objects"):
        gpuzarr.decompress_store(store, tmp_path / "early.npy", slices={0: slice(5, None)})


def test_a_gpu_decodes_a_slice(cupy, tmp_path, monkeypatch):
    store = own_store(tmp_path)
    monkeypatch.setattr("gpuzarr.sources.zarr.arrays.ZarrReader.read", None)
    gpuzarr.decompress_store(store, tmp_path / "a.npy", slices="0=2:7,1=3::5", device="cuda")
    assert np.array_equal(np.load(tmp_path / "a.npy"), VALUES[2:7, 3::5])


def test_the_streams_of_a_store_are_not_copied_into_a_slice_of_it(tmp_path):
    store = own_store(tmp_path)
    gpuzarr.decompress_store(store, tmp_path / "a.h5", slices="0=1:10", keep_compressed=True)
    gpuzarr.compress_store(tmp_path / "a.h5", tmp_path / "b.zarr", slices="0=1:7", lossless=True)
    assert np.array_equal(zarr.open_array(tmp_path / "b.zarr/in")[...], VALUES[2:8])
