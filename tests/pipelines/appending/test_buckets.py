"""Where there are no links, as in a bucket, the consolidated metadata changes last."""

import pytest

import gpuzarr
from gpuzarr.errors import JobError
from tests.storage.test_schemes import scheme  # noqa: F401
from tests.support.series import assert_holds, concatenated, loaded, write_steps
from tests.support.stores import spy_on_writes


@pytest.mark.usefixtures("scheme")
def test_the_next_append_first_finishes_one_that_stopped_in_the_metadata(tmp_path, monkeypatch):
    bucket, store = tmp_path / "remote/bucket", "toy://bucket/out"
    files = [write_steps(bucket / f"{n}.nc", [n]) for n in range(4)]
    gpuzarr.compress_store("toy://bucket/[01].nc", store, append="time", abs_error=0.01)
    with monkeypatch.context() as patch:
        spy_on_writes(patch, 0, lambda key: key == "zarr.json")
        with pytest.raises(JobError, match="No space"):
            gpuzarr.compress_store(files[2], store, append="time")
    assert loaded(bucket / "out").sizes["time"] == 2
    gpuzarr.compress_store(files[3], store, append="time")
    assert_holds(bucket / "out", concatenated(files), 0.01)
    assert not list(bucket.glob("out/.gpuzarr-unfinished/*"))
