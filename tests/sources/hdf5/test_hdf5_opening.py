"""Sound HDF5 files that are awkward to open are not called damaged."""

import errno
import os

import h5py
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from tests.support.hdf5_files import describe


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_an_empty_virtual_dataset_beside_an_ordinary_one(libver, tmp_path, target):
    """h5py#1660."""
    with h5py.File(tmp_path / "in.h5", "w", libver=libver) as root:
        root["a"], root["none"] = [1, 2], np.zeros(0, "i8")
        empty, partly = h5py.VirtualLayout((0,), "i8"), h5py.VirtualLayout((3,), "i8")
        empty[:] = partly[:0] = h5py.VirtualSource(root["none"])
        partly[1:] = h5py.VirtualSource(root["a"])
        root.create_virtual_dataset("empty", empty)
        root.create_virtual_dataset("partly", partly, fillvalue=9)
        root.create_virtual_dataset("unmapped", h5py.VirtualLayout((2,), "i8"), fillvalue=7)
    gpuzarr.compress_store(tmp_path / "in.h5", target)
    stored = {name: array[...].tolist() for name, array in zarr.open_group(target).arrays()}
    assert stored == {"a": [1, 2], "none": [], "empty": [], "partly": [9, 1, 2], "unmapped": [7, 7]}
    assert gpuzarr.verify_store(target, tmp_path / "in.h5").ok


def test_a_virtual_dataset_may_number_its_sources(tmp_path, target):
    for number in range(3):
        with h5py.File(tmp_path / f"5%_{number}.h5", "w") as part:
            part["a"] = [number, -number]
    space = h5py.h5s.create_simple((0,), (h5py.h5s.UNLIMITED,))
    space.select_hyperslab((0,), (h5py.h5s.UNLIMITED,), (2,), (2,))
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_virtual(space, b"5%%_%b.h5", b"a", h5py.h5s.create_simple((2,)))
    with h5py.File(tmp_path / "in.h5", "w") as root:
        h5py.h5d.create(root.id, b"a", h5py.h5t.STD_I64LE, space, properties)
    gpuzarr.compress_store(tmp_path / "in.h5", target)
    assert zarr.open_array(target / "a")[...].tolist() == [0, 0, 1, -1, 2, -2]


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as root:
        root.create_dataset("a", data=[1, 2], compression="gzip")
    return tmp_path / "in.h5"


def fail_to_open(monkeypatch, number, cause, unless_unlocked):
    real = h5py.File.__init__

    def open_file(self, name, *arguments, locking=None, **options):
        if isinstance(name, str) and not (unless_unlocked and locking is False):
            details = f"{cause}, errno = {number}, error message = '{os.strerror(number)}'"
            raise OSError(number, f"Unable to synchronously open file ({details})")
        real(self, name, *arguments, locking=locking, **options)

    monkeypatch.setattr(h5py.File, "__init__", open_file)


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524])
def test_a_file_system_without_locks_is_read(number, file, target, monkeypatch):
    fail_to_open(monkeypatch, number, "unable to lock file", unless_unlocked=True)
    gpuzarr.compress_store(file, target)
    assert gpuzarr.verify_store(target, file).ok


@pytest.mark.parametrize(
    ("number", "cause", "message"),
    [
        (errno.ENOLCK, "unable to lock file", "HDF5_USE_FILE_LOCKING=FALSE"),
        (errno.EAGAIN, "unable to lock file", "is open for writing"),
        (errno.EMFILE, "unable to open file", "cannot read .*: Too many open files"),
    ],
)
def test_a_failure_of_the_system_is_named(number, cause, message, file, target, monkeypatch):
    fail_to_open(monkeypatch, number, cause, unless_unlocked=number == errno.EAGAIN)
    with pytest.raises(gpuzarr.GPUZarrError, match=message):
        gpuzarr.compress_store(file, target)


def test_a_file_that_the_caller_has_open_without_a_lock_is_read(file, target):
    with h5py.File(file, locking=False):
        gpuzarr.compress_store(file, target)
    assert zarr.open_array(target / "a")[...].tolist() == [1, 2]


@pytest.mark.parametrize("zarr_format", ["2", "3"])
def test_a_file_of_attributes_alone_goes_through_every_command(zarr_format, tmp_path, target):
    source, back = tmp_path / "in.h5", tmp_path / "back.h5"
    with h5py.File(source, "w") as root:
        root.attrs["title"], root.create_group("run").attrs["steps"] = "notes", np.int16(3)

    def run(*arguments):
        return main(list(map(str, arguments)))

    compress = "compress", source, target, "--zarr-format", zarr_format
    assert run(*compress) == run("info", target) == run("verify", target, "--against", source) == 0
    assert gpuzarr.compress_store(source, target, zarr_format=int(zarr_format)).status == (
        "already finished"
    )
    assert run("decompress", target, back) == 0
    assert describe(back) == describe(source)
    assert run("decompress", target, tmp_path / "back.npy") == run("estimate", source) == 2

    with h5py.File(source, "a") as root:
        root.attrs["title"] = "other notes"
    assert (run(*compress), run(*compress, "--overwrite")) == (2, 0)
    assert zarr.open_group(target).attrs["title"] == "other notes"
