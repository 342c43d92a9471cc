"""Tables, text and odd types reach the store, and come back from it."""

import shutil

import h5py
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.pipelines.export.decompress import decompress_store
from gpuzarr.storage.details import DETAILS
from tests.support.hdf5_files import describe

COLUMNS = [
    ("id", ">i4"),
    ("name", h5py.string_dtype()),
    ("position", "f8", (3,)),
    ("star", [("class", "S2"), ("mass", "f4")]),
]
ROWS = [(1, "Véga", (0.1, 0.2, 0.3), (b"A0", 2.135)), (2, "", (4, 5, 6), (b"G", 1.0))]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "in.h5"


@pytest.fixture
def back(tmp_path):
    return tmp_path / "back.h5"


@pytest.fixture
def table(file):
    with h5py.File(file, "w") as root:
        root["stars"] = np.array(ROWS, COLUMNS)
        root["stars"].attrs["epoch"] = np.float32(2000)
    return file


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_table_with_text_and_vectors_is_stored_exactly_and_given_back(
    zarr_format, table, target, back
):
    """kerchunk#167."""
    report = gpuzarr.compress_store(table, target, abs_error=1, zarr_format=zarr_format)
    stars = zarr.open_group(target / "stars", mode="r")
    assert stars["name"][:].tolist() == ["Véga", ""]
    assert stars["position"][:].tolist() == [[0.1, 0.2, 0.3], [4, 5, 6]]
    assert (stars["star/mass"][0], stars.attrs["epoch"]) == (np.float32(2.135), 2000)
    assert report.warnings == report.not_carried == ()
    assert gpuzarr.verify_store(target, table).ok
    decompress_store(target, back)
    assert describe(back) == describe(table)


def test_a_column_takes_a_bound_by_its_name_and_a_table_can_be_exported_alone(table, target, back):
    fields = {"stars/position": {"abs_error": 0.25}}
    report = gpuzarr.compress_store(table, target, fields=fields)
    assert [array.path for array in report.arrays if array.abs_error] == ["stars/position"]
    decompress_store(target / "stars", back)
    with h5py.File(back) as root:
        assert 0 < np.abs(root["stars"]["position"] - [row[2] for row in ROWS]).max() <= 0.25


def test_a_table_that_has_lost_a_column_gets_no_invented_one(table, target, back):
    gpuzarr.compress_store(table, target)
    shutil.rmtree(target / "stars/position")
    zarr.consolidate_metadata(target)
    assert "its columns have changed" in decompress_store(target, back).warnings[0]
    with h5py.File(back) as root:
        assert sorted(root["stars"]) == ["id", "name", "star"]


def test_a_numpy_table_of_vectors_survives_npy_both_ways(target, tmp_path):
    values = np.array([(1, (0.1, 0.2)), (2, (3, 4))], [("id", "i2"), ("xy", "f4", (2,))])
    np.save(tmp_path / "in.npy", values)
    gpuzarr.compress_store(tmp_path / "in.npy", target)
    assert gpuzarr.verify_store(target, values).ok
    decompress_store(target, tmp_path / "back.npy")
    restored = np.load(tmp_path / "back.npy")
    assert (restored.dtype, restored.tobytes()) == (values.dtype, values.tobytes())


@pytest.mark.parametrize(("base", "size"), [("STD_U64LE", 6), ("STD_I64BE", 5), ("STD_I32LE", 3)])
def test_integers_of_an_odd_width_keep_their_values(base, size, file, target, back):
    kind = getattr(h5py.h5t, base).copy()
    kind.set_precision(8 * size), kind.set_size(size)
    values = np.array([2 ** (8 * size - 1) - 1, 5, -7 * ("I" in base)])
    with h5py.File(file, "w") as root:
        dataset = h5py.h5d.create(root.id, b"ids", kind, h5py.h5s.create_simple((3,)))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, values)
    gpuzarr.compress_store(file, target)
    assert zarr.open_array(target / "ids")[:].tolist() == values.tolist()
    decompress_store(target, back)
    with h5py.File(back) as root:
        assert root["ids"][:].tolist() == values.tolist()


def test_text_that_is_not_utf8_is_reported_and_keeps_its_bytes(file, target, back):
    with h5py.File(file, "w") as root:
        root[b"n\xe4me"] = np.array([b"caf\xe9", "café".encode()], h5py.string_dtype("ascii"))
        root.attrs["place"] = np.bytes_(b"Z\xfcrich")
    warnings = gpuzarr.compress_store(file, target).warnings
    assert [note.split()[1] for note in warnings if "Latin-1" in note] == [
        "attribute",
        "name",
        "text",
    ]
    decompress_store(target, back)
    assert describe(back) == describe(file)


@pytest.mark.parametrize("padding", ["STR_NULLTERM", "STR_SPACEPAD"])
def test_a_string_that_fills_its_width_keeps_its_last_letter(padding, file, target, back):
    kind, space = h5py.h5t.C_S1.copy(), h5py.h5s.create_simple((2,))
    kind.set_size(4), kind.set_strpad(getattr(h5py.h5t, padding))
    values = np.array([b"full", b"ab  " if "SPACE" in padding else b"ab"])
    with h5py.File(file, "w") as root:
        h5py.h5d.create(root.id, b"a", kind, space).write(space, space, values, kind)
        h5py.h5a.create(root.id, b"b", kind, space).write(values, kind)
    gpuzarr.compress_store(file, target)
    assert zarr.open_array(target / "a")[:].tolist() == [b"full", b"ab"]
    decompress_store(target, back)
    assert describe(back) == describe(file)


def test_an_edited_attribute_wins_over_its_record(file, target, back):
    with h5py.File(file, "w") as root:
        root["a"] = [1]
        root.attrs.update(edited=np.int8(1), deleted=np.int8(2), kept=np.int8(3))
    gpuzarr.compress_store(file, target)
    attributes = zarr.open_group(target).attrs
    attributes.put({"edited": 1000, "kept": 3})
    decompress_store(target, back)
    with h5py.File(back) as root:
        assert (dict(root.attrs), root.attrs["kept"].dtype) == ({"edited": 1000, "kept": 3}, "i1")


def test_a_store_that_has_lost_data_among_its_details_fails(file, target):
    with h5py.File(file, "w") as root:
        root.create_dataset("colour", (2,), h5py.enum_dtype({"RED": 0, "BLUE": 1}))
    gpuzarr.compress_store(file, target)
    assert gpuzarr.verify_store(target, file).ok
    (target / "colour" / DETAILS).unlink()
    assert "names for the values of /colour" in gpuzarr.verify_store(target, file).not_held[0]
