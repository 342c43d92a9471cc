"""A format that is added as the manual says, with one entry in one list, works everywhere."""

import threading

import h5py
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.sources.core.protocol import SourceArray
from gpuzarr.sources.core.source_format import Content, SourceFormat, starts_with
from gpuzarr.sources.core.strided import StridedReader
from gpuzarr.sources.formats import FORMATS, HDF5
from gpuzarr.sources.hdf5.tree import add_hdf5, opened_source
from gpuzarr.sources.opening import open_source

VALUES = np.arange(30, dtype="<f4").reshape(10, 3)
PATH = "PartType1/Coordinates"


def add_toy(source, file):
    shape = ((file.size - 4) // 12, 3)
    reader = StridedReader.contiguous(file, 4, shape, VALUES.dtype)
    source.groups |= {"": {}, "PartType1": {}}
    source.arrays.append(SourceArray(PATH, shape, VALUES.dtype, reader))


@pytest.fixture
def register():
    before = list(FORMATS)
    yield lambda entry: FORMATS.insert(0, entry)
    FORMATS[:] = before


@pytest.fixture
def toy(tmp_path):
    (tmp_path / "run").mkdir()
    path = tmp_path / "run" / "snap.0"
    path.write_bytes(b"TOY!" + VALUES.tobytes())
    return path


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (Content.ARRAYS, "run/snap.0"),
        (Content.SNAPSHOT, "run/snap.0"),
        (Content.SNAPSHOT, "run/snap"),
        (Content.SNAPSHOT, "run"),
    ],
)
def test_a_new_format_is_stored_verified_and_guarded(register, toy, tmp_path, content, name):
    source, store = tmp_path / name, tmp_path / "out"
    with pytest.raises(gpuzarr.GPUZarrError, match=r"no format that|not exist|no snapshot"):
        open_source(source)
    register(SourceFormat("Toy", starts_with(b"TOY!"), add_toy, content))
    gpuzarr.compress_store(source, store, lossless=True)
    np.testing.assert_array_equal(zarr.open_group(store)[PATH][...], VALUES)
    assert gpuzarr.verify_store(store, source).ok
    with pytest.raises(gpuzarr.GPUZarrError, match="overlaps the source"):
        gpuzarr.compress_store(source, toy.parent, lossless=True, overwrite=True)


def test_a_new_format_is_named_to_those_who_give_an_unknown_file(register, toy):
    register(SourceFormat("Toy", starts_with(b"else"), add_toy))
    with pytest.raises(gpuzarr.GPUZarrError, match=r"knows \(Zarr, Toy, \.npy, "):
        open_source(toy)


def test_a_format_inside_hdf5_is_asked_about_hdf5_files_alone(register, toy):
    def matches(probe):
        with opened_source(probe.label, probe.file) as root:
            return "toy" in root.attrs

    register(SourceFormat("Toy", matches, add_hdf5, Content.SNAPSHOT, container=HDF5))
    with h5py.File(toy.with_name("z.h5"), "w") as file:
        file.attrs["toy"], file["values"] = 1, VALUES
    source = open_source(toy.parent)
    assert [array.path for array in source.arrays] == ["values"]
    assert [file.name for file in source.files] == ["z.h5"]
    assert source.not_held == ["snap.0: it is no part of the snapshot"]


def test_only_the_callers_thread_parses_the_headers_of_npy_files(tmp_path, target, monkeypatch):
    threads, parse = set(), np.lib.format.read_array_header_2_0

    def noted(*arguments):
        threads.add(threading.current_thread())
        return parse(*arguments)

    monkeypatch.setattr(np.lib.format, "read_array_header_2_0", noted)
    for number in range(4):
        np.save(tmp_path / f"step{number}.npy", VALUES + number)
    gpuzarr.compress_store(tmp_path / "step*.npy", target, join="step", lossless=True)
    assert gpuzarr.verify_store(target, tmp_path / "step*.npy").ok
    assert threads == {threading.current_thread()}
