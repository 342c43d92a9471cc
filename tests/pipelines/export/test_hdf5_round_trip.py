"""h5py sees the same in a random HDF5 file before and after `compress` and `decompress`.

GPUZARR_TEST_EXAMPLES sets how many files are tried.
"""

import pytest

import gpuzarr
from gpuzarr.pipelines.export.decompress import decompress_store
from tests.support.cases import examples
from tests.support.hdf5_files import describe, write_random_file


@pytest.mark.parametrize("seed", range(examples(12)))
def test_a_random_file_comes_back_as_it_was(seed, tmp_path, target):
    write_random_file(source := tmp_path / "in.h5", seed)
    gpuzarr.compress_store(source, target, lossless=True, zarr_format=3 - (seed % 4 == 3))
    verdict = gpuzarr.verify_store(target, source)
    assert verdict.problems == verdict.not_carried == ()
    decompress_store(target, tmp_path / "back.h5")
    assert describe(tmp_path / "back.h5") == describe(source)
