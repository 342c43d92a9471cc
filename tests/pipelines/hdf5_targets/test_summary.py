"""What a job's summary tells the reader of a file that has the filter."""

import numpy as np

import gpuzarr


def test_only_a_file_with_the_filter_comes_with_the_way_to_read_it(tmp_path):
    store, source = tmp_path / "a.zarr", {"a": np.linspace(0, 1, 5000, dtype="f4")}
    plain = [
        gpuzarr.compress_store(source, store, abs_error=0.01),
        gpuzarr.decompress_store(store, tmp_path / "plain.h5"),
    ]
    filtered = [
        gpuzarr.compress_store(source, tmp_path / "exact.h5", lossless=True, file_format="hdf5"),
        gpuzarr.decompress_store(store, tmp_path / "kept.h5", keep_compressed=True),
    ]
    plain.append(gpuzarr.decompress_store(tmp_path / "kept.h5", tmp_path / "again.h5"))
    assert not any("gpuzarr.hdf5" in str(report) for report in plain)
    for report in filtered:
        assert "import gpuzarr.hdf5" in str(report)
        assert "pynbody shows zeros" in str(report)
