"""What `info` prints."""

import numpy as np

import gpuzarr


def test_a_stores_size_is_said_to_leave_the_metadata_out(target, tmp_path):
    np.save(source := tmp_path / "in.npy", np.arange(99.0))
    report = gpuzarr.compress_store(source, target, abs_error=0.1)
    info = gpuzarr.describe_store(target)
    assert info.ratio > report.ratio
    assert "not counting metadata" in " ".join(str(info).split())
    assert "metadata" not in str(gpuzarr.describe_store(source)).split()  # a file counts whole
