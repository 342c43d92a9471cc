"""gpuzarr reads datasets with its filter by itself, and gets what the filter gives."""

import h5py
import numpy as np
import pytest

import gpuzarr
from gpuzarr.hdf5 import Filter
from gpuzarr.sources.core.coded import CodedReader
from gpuzarr.sources.opening import open_source
from tests.support.awkward import field
from tests.support.checks import assert_same_bits
from tests.support.filtered_files import read

VALUES = field((10, 40, 50))


@pytest.mark.parametrize(
    ("dtype", "of_file", "of_dataset"),
    [
        (">f8", {}, {"fillvalue": -1}),
        ("c8", {"userblock_size": 512}, {"fletcher32": True}),
        ("i2", {"libver": "latest"}, {"maxshape": (10, None, 50)}),
        ("?", {}, {}),
    ],
)
def test_a_region_is_what_h5py_reads(dtype, of_file, of_dataset, tmp_path):
    path, region = tmp_path / "in.h5", np.s_[1:10, 5:39, 0:50]
    with h5py.File(path, "w", **of_file) as root:
        options = {"chunks": (4, 16, 50), **of_dataset, **Filter(abs_error=0.01)}
        root.create_dataset("t", VALUES.shape, dtype, **options)[:7] = VALUES[:7].astype(dtype)
    [array] = open_source(path).arrays
    assert isinstance(array.reader, CodedReader)
    assert_same_bits(array.reader.read(region), read(path, "t")[region])


def test_a_chunk_that_skipped_the_filter_is_read_as_it_lies(tmp_path):
    with h5py.File(path := tmp_path / "in.h5", "w") as root:
        dataset = root.create_dataset("t", data=VALUES, chunks=(5, 40, 50), **Filter(abs_error=0.1))
        dataset.id.write_direct_chunk((5, 0, 0), VALUES[5:].tobytes(), filter_mask=1)
    gpuzarr.decompress_store(path, tmp_path / "out.npy")
    assert_same_bits(np.load(tmp_path / "out.npy"), read(path, "t"))
    assert_same_bits(read(path, "t")[5:], VALUES[5:])
