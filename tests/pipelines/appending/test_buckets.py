"""Joins from a bucket and appends in it, against moto's server on loopback."""

import pytest

import gpuzarr
from gpuzarr.errors import JobError
from gpuzarr.storage.s3 import S3Folder
from tests.storage.test_s3 import bucket, s3  # noqa: F401
from tests.support.series import assert_holds, concatenated, loaded, write_steps
from tests.support.stores import spy_on_writes


def test_consolidated_metadata_changes_last_and_the_next_append_finishes_it(
    s3,  # noqa: F811
    bucket,  # noqa: F811
    tmp_path,
    monkeypatch,
):
    files, store = [write_steps(tmp_path / f"{n}.nc", [n]) for n in range(4)], f"{bucket}/out"
    for number in 0, 1:
        s3.put_file(files[number], f"{bucket}/in/{number}.nc")
    gpuzarr.compress_store(f"{bucket}/in/*.nc", store, append="time", abs_error=0.01)
    with monkeypatch.context() as patch:
        spy_on_writes(patch, 0, lambda key: key == "zarr.json", S3Folder)
        with pytest.raises(JobError, match="No space"):
            gpuzarr.compress_store(files[2], store, append="time")
    assert loaded(store).sizes["time"] == 2
    gpuzarr.compress_store(files[3], store, append="time")
    assert_holds(store, concatenated(files), 0.01)
    assert not s3.find(f"{store}/.gpuzarr-unfinished")
