"""A scheme that is added with one entry in `SCHEMES` serves as a source and as a target."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest

import gpuzarr
from gpuzarr.storage.local import LocalFolder
from gpuzarr.storage.locations import SCHEMES, folder_at, fsspec_location
from gpuzarr.storage.protocol import join

VALUES = np.arange(600, dtype="f4").reshape(20, 30)


@dataclass(frozen=True)
class ToyFolder:
    """Keeps its objects beside the working folder, and gives away no path."""

    name: str
    options: dict

    @property
    def location(self):
        return f"toy://{self.name}"

    def local_path(self, key=""):
        return None

    def child(self, key):
        return ToyFolder(join(self.name, key), self.options)

    def parents(self):
        return (ToyFolder(str(p), self.options) for p in Path(self.name).parents[:-1])

    def __getattr__(self, name):
        if name.startswith("_") or name == "path":
            raise AttributeError(name)
        return getattr(LocalFolder(Path.cwd().with_name("remote") / self.name), name)


@pytest.fixture
def scheme(monkeypatch, tmp_path):
    monkeypatch.setitem(SCHEMES, "toy", ToyFolder)
    for name in ("remote/bucket", "here"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "here")


def test_a_new_scheme_holds_sources_stores_and_restored_files(scheme, tmp_path):
    bucket = tmp_path / "remote/bucket"
    with h5py.File(bucket / "in.h5", "w") as file:
        file.create_dataset("a", data=VALUES, compression="gzip")
    source, store = "toy://bucket/in.h5", "toy://bucket/store"
    gpuzarr.compress_store(source, store, lossless=True)
    assert gpuzarr.verify_store(store, source).ok
    gpuzarr.decompress_store(f"{store}/a", "toy://bucket/out.npy")
    np.testing.assert_array_equal(np.load(bucket / "out.npy"), VALUES)
    assert not list(Path.cwd().iterdir()), "a URL was taken for a local path"


def test_a_new_scheme_is_known_in_messages_and_in_fsspec_stores(scheme):
    with pytest.raises(gpuzarr.GPUZarrError, match=r"s3://, .*, toy://"):
        folder_at("other://bucket/key", "source")
    assert fsspec_location(("toy", "toys"), "bucket/a/") == "toy://bucket/a"
    assert fsspec_location("toyish", "bucket/a") is None


@pytest.mark.parametrize("fails", [False, True])
def test_a_staged_file_replaces_the_old_one_only_when_it_is_whole(tmp_path, fails):
    (tmp_path / "a").write_bytes(b"old")
    with contextlib.suppress(KeyError), LocalFolder(tmp_path).staged_file("a") as draft:
        draft.write_bytes(b"new")
        assert (tmp_path / "a").read_bytes() == b"old"
        if fails:
            raise KeyError
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {
        "a": b"old" if fails else b"new"
    }
