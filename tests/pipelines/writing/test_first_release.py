"""What the commands say of a finished store of version 0.1.0 that is not what this one makes."""

import json

import h5py
import numpy as np
import pytest

import gpuzarr
from gpuzarr.errors import UsageError
from gpuzarr.storage.details import DETAILS
from tests.support.snapshots import particles, write_hdf5
from tests.support.stores import contents


def aged(store):
    """Take away what that version did not write."""
    for path in list(store.rglob(DETAILS)):
        path.unlink()
    for path in store.rglob(".gpuzarr.json"):
        record = json.loads(path.read_text())
        del record["metadata"]
        path.write_text(json.dumps(record))


def test_the_same_call_is_refused_with_the_times_that_were_rounded(tmp_path, target):
    times = {"PartType4/StellarFormationTime": np.linspace(0.1, 0.4, 7)}
    [path] = write_hdf5(tmp_path / "snap", particles() | times)
    rounded = {"*Time": {"pointwise_error": 1e-3}}
    gpuzarr.compress_store(path, target, preset="cosmology", fields=rounded)
    with pytest.raises(UsageError, match="other settings") as refusal:
        gpuzarr.compress_store(path, target, preset="cosmology")
    assert not hasattr(refusal.value, "__notes__")
    aged(target)
    before = contents(target)
    with pytest.raises(UsageError, match="its preset rounded PartType4/StellarFormationTime"):
        gpuzarr.compress_store(path, target, preset="cosmology")
    assert contents(target) == before


def wide_integers():
    kind = h5py.h5t.STD_U64LE.copy()
    kind.set_size(6)
    return kind


@pytest.mark.parametrize(
    "kind",
    [
        wide_integers(),
        h5py.h5t.py_create(h5py.vlen_dtype("i4"), logical=True),
        h5py.h5t.py_create(np.dtype([("mass", "f4"), ("position", "f4", 3)])),
    ],
    ids=["48 bits", "ragged", "vector column"],
)
def test_it_is_refused_with_the_dataset_that_was_left_out(kind, tmp_path, target):
    with h5py.File(path := tmp_path / "in.h5", "w") as root:
        root["a"] = [1, 2]
    gpuzarr.compress_store(path, target)
    aged(target)
    with h5py.File(path, "a") as root:
        h5py.h5d.create(root.id, b"b", kind, h5py.h5s.create_simple((2,)))
    with pytest.raises(UsageError, match=r"it left out the dataset /b$"):
        gpuzarr.compress_store(path, target, lossless=True)


def test_verify_finds_a_snapshots_links_among_the_roots_attributes(tmp_path, target):
    [path] = write_hdf5(tmp_path / "snap", particles())
    with h5py.File(path, "a") as root:
        root["Gas"] = h5py.SoftLink("/PartType0")
    gpuzarr.compress_store(path, target, lossless=True)
    aged(target)
    assert gpuzarr.verify_store(target, path).not_carried == ()
