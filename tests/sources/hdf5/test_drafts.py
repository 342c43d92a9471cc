"""A limit on a file's size stands in for a full disk: a write takes what fits, and then fails."""

import contextlib
import errno
import resource

import numpy as np
import pytest

import gpuzarr
from gpuzarr.sources.hdf5.drafts import opened_draft


@contextlib.contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.dont_write_bytecode", True)  # an import would cache half a module
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_write_that_only_partly_fits_fails_even_if_its_error_is_swallowed(tmp_path):
    (path := tmp_path / "draft").touch()
    with (
        pytest.raises(OSError, match=str(errno.EFBIG)),
        room_for(100),
        opened_draft(path, is_buffered=False) as file,
        contextlib.suppress(OSError),
    ):
        file.write(bytes(101))


@pytest.mark.parametrize("name", ["out.h5", "out.nc"])
def test_an_export_that_fills_the_disk_says_so_and_leaves_no_file(name, target, tmp_path):
    values = np.random.default_rng(0).random((4, 64, 64), "f4")
    gpuzarr.compress_store(values, target, abs_error=1e-4)
    with pytest.raises(gpuzarr.GPUZarrError, match="File too large"), room_for(20_000):
        gpuzarr.decompress_store(target, tmp_path / name, deflate=1)
    assert list(tmp_path.iterdir()) == [target]
