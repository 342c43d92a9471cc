"""The HDF5 filter, through h5py and netCDF4 in this process."""

import io
import re

import h5py
import ml_dtypes
import netCDF4
import numpy as np
import pytest

import gpuzarr
from gpuzarr.format.hdf5_filter import FILTER_NAME, filter_settings
from gpuzarr.format.settings import check_settings
from gpuzarr.hdf5 import FILTER_ID, Filter
from tests.archive.fields import holed, smooth
from tests.support import awkward
from tests.support.checks import assert_in_bound, assert_same_bits, assert_within

MODES = ["fast", "dense", "archive"]
FIELD = smooth((50, 70))
BOUNDS = [
    {"abs_error": 0.05},
    {"pointwise_error": 0.02},
    {"pointwise_error": 0.02, "abs_error": 0.1},
    {"lossless": True},
]


@pytest.fixture
def file():
    """With no chunk cache, so that every access runs the filter."""
    with h5py.File(io.BytesIO(), "w", rdcc_nbytes=0) as file:
        yield file


def first_stream(dataset):
    skipped, stream = dataset.id.read_direct_chunk((0,) * dataset.ndim)
    assert not skipped
    return stream


def filter_of(dataset):
    return dataset.id.get_create_plist().get_filter(0)


@pytest.mark.parametrize("mode", MODES)
def test_each_chunk_is_the_stream_of_python_for_every_type_and_bound(file, mode):
    floats = [order + name for order in "<>" for name in ("f2", "f4", "f8", "c8", "c16")]
    integers = ["?", "i1", "u1", "<i2", ">u2", ">i4", "<u4", "<i8", ">u8"]
    cases = [(holed((50, 70)).astype(dtype), bound) for dtype in floats for bound in BOUNDS]
    cases += [(FIELD, {"abs_error": 0.01})]
    cases += [((FIELD * 5 % 7 // 1).astype(dtype), {}) for dtype in integers]
    modes = set()
    for array, bound in cases:
        settings = {**bound, "mode": mode, "keep": [-1000], "limits": (-3, 9)}
        dataset = file.create_dataset(None, data=array, chunks=(32, 64), **Filter(**settings))
        chunk = array[:32, :64].astype(array.dtype.newbyteorder("="))
        assert first_stream(dataset) == gpuzarr.compress(chunk, **settings)
        assert dataset.dtype == array.dtype
        assert_in_bound(dataset[:], array, bound)
        assert filter_settings(filter_of(dataset)[2]) == check_settings(
            **settings | {"lossless": not bound or "lossless" in bound}
        )
        modes.add(gpuzarr.inspect(first_stream(dataset)).mode)
    assert mode in modes


def test_awkward_arrays_keep_their_bound(file):
    for _, array, bound in awkward.cases():
        if array.ndim and array.size:
            dataset = file.create_dataset(None, data=array, compression=Filter(abs_error=bound))
            assert_within(dataset[:], np.asarray(array), bound)


def bfloat16_type():
    kind = h5py.h5t.IEEE_F32LE.copy()
    kind.set_fields(15, 7, 8, 0, 7)
    kind.set_size(2)
    return kind


@pytest.mark.parametrize(
    ("make_type", "dtype"),
    [
        (bfloat16_type, ml_dtypes.bfloat16),
        (lambda: getattr(h5py.h5t, "COMPLEX_IEEE_F32LE", None), "c8"),
        (lambda: h5py.h5t.STD_B16LE, "u2"),
        (lambda: h5py.h5t.py_create(h5py.enum_dtype({"a": 1}, "i2"), logical=True), "i2"),
    ],
)
def test_types_that_numpy_does_not_ask_for(file, make_type, dtype):
    if (kind := make_type()) is None:
        pytest.skip("needs HDF5 2")
    array, options = FIELD.astype(dtype), Filter(abs_error=0.5).filter_options
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_chunk(array.shape)
    creation.set_filter(FILTER_ID, h5py.h5z.FLAG_MANDATORY, options)
    dataset = h5py.h5d.create(file.id, b"a", kind, h5py.h5s.create_simple(array.shape), creation)
    dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, array.view(f"V{array.itemsize}"), mtype=kind)
    assert dataset.read_direct_chunk((0, 0))[1] == gpuzarr.compress(array, abs_error=0.5)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("dtype", "fill"), [("f4", -0.3), (">f8", 0.0), (">f2", 1.1), ("c8", 0.7 - 1.3j)]
)
def test_the_fill_value_is_exact_and_nothing_else_becomes_it(file, mode, dtype, fill):
    array, fill = (FIELD - 20).astype(dtype), np.dtype(dtype).type(fill)
    array[5:9] = fill
    compression = Filter(abs_error=0.5, mode=mode)
    dataset = file.create_dataset(
        "a", (60, 70), dtype, chunks=(64, 64), maxshape=(None, 70), fillvalue=fill, **compression
    )
    dataset[:50] = array
    assert np.array_equal(dataset[:50].real == fill.real, array.real == fill.real)
    assert (dataset[50:] == fill).all()
    assert_within(dataset[:50], array, 0.5)


@pytest.mark.parametrize("mode", MODES)
def test_writing_parts_of_a_chunk_moves_no_other_value(file, mode, capfd):
    compression = Filter(abs_error=0.05, mode=mode)
    dataset = file.create_dataset("a", FIELD.shape, "f4", chunks=FIELD.shape, **compression)
    dataset[:10] = FIELD[:10]
    first = dataset[:10]
    for row in range(10, 50, 4):
        dataset[row : row + 4] = FIELD[row : row + 4]
    assert_same_bits(dataset[:10], first)
    assert_within(dataset[:], FIELD, 0.05)
    assert capfd.readouterr().err.count("stored exactly") == (mode == "archive")
    other = file.create_dataset("b", data=FIELD, chunks=FIELD.shape, **compression)
    assert gpuzarr.inspect(first_stream(other)).abs_error == 0.05


def test_a_dataset_like_another_takes_its_settings_and_its_own_type_chunks_and_fill(file):
    first = file.create_dataset("a", data=FIELD, fillvalue=3, **Filter(abs_error=0.1, keep=5))
    options = {"compression": FILTER_ID, "compression_opts": filter_of(first)[2]}
    line = FIELD.astype("f8").ravel()
    second = file.create_dataset("b", data=line, chunks=(999,), fillvalue=4, **options)
    assert first_stream(second) == gpuzarr.compress(line[:999], abs_error=0.1, keep=[4, 5])


def test_a_copy_in_other_chunks_keeps_the_bound_of_the_archive_mode(file):
    compression = Filter(abs_error=0.5, mode="archive")
    values = np.random.default_rng(0).normal(size=(30, 30, 30)).cumsum(0).cumsum(1).astype("f4")
    first = file.create_dataset("a", data=values, chunks=values.shape, **compression)
    options = {"compression": FILTER_ID, "compression_opts": filter_of(first)[2]}
    second = file.create_dataset("b", data=first[:], chunks=(23, 29, 19), **options)
    assert_within(second[:], values, 0.5)


def test_the_file_holds_the_name_with_its_remedy(file):
    code, _, _, name = filter_of(file.create_dataset("a", data=FIELD, **Filter()))
    assert (code, name.decode()) == (FILTER_ID, FILTER_NAME)
    assert 32768 <= code <= 65535
    assert_same_bits(file["a"][:], FIELD)


def options(*words):
    return {"compression": FILTER_ID, "compression_opts": words}


@pytest.mark.parametrize(
    ("dtype", "arguments", "message"),
    [
        ("f4", {**Filter(abs_error=1), "shuffle": True}, "must be the dataset's first"),
        ("f4", {**Filter(abs_error=1), "scaleoffset": 2}, "must be the dataset's first"),
        ("S4", Filter(), "general compressor"),
        ([("a", "f4"), ("b", "i4")], Filter(), "general compressor"),
        ([("a", "f4"), ("b", "f4"), ("c", "f4")], Filter(), "general compressor"),
        ([("x", "f4"), ("y", "f4")], Filter(abs_error=1), "general"),
        (np.dtype({"names": ["r", "i"], "formats": ["f4", "f4"], "itemsize": 12}), Filter(), "gen"),
        ("f4", {**Filter(abs_error=1, keep=range(32)), "fillvalue": -1}, "counting the fill value"),
        ("f4", options(3), "mode 3.*upgrade gpuzarr"),
        ("f4", options(0, 0, 0xBFF00000), "abs_error must be a positive"),
        ("f4", options(0, 0, 0, 0, 0, 2, 0, 0), "too few"),
    ],
)
def test_what_it_cannot_store_is_refused_at_creation(file, dtype, arguments, message):
    with pytest.raises(ValueError, match=f"gpuzarr: .*{message}"):
        file.create_dataset("a", (40,), dtype, chunks=(20,), **arguments)


def test_range_error_is_refused_with_the_reason():
    with pytest.raises(gpuzarr.GPUZarrError, match="each chunk would get a bound of its own"):
        Filter(range_error=1e-3)


@pytest.mark.parametrize("mode", MODES)
def test_damage_is_an_error_of_hdf5(file, mode, capfd):
    compression = Filter(abs_error=0.05, mode=mode)
    dataset = file.create_dataset("a", data=FIELD, chunks=FIELD.shape, **compression)
    stream = first_stream(dataset)
    places = range(0, len(stream), 13)
    damaged = [stream[:at] + bytes([stream[at] ^ 4]) + stream[at + 1 :] for at in places]
    damaged += [stream[: at + 1] for at in places[:-1]]
    strangers = FIELD[:49], FIELD.T, FIELD.view("i4"), FIELD.astype("f8")
    for data in damaged + [gpuzarr.compress(array, lossless=True) for array in strangers]:
        dataset.id.write_direct_chunk((0, 0), data)
        with pytest.raises(OSError, match="read data"):
            dataset[:]
        assert re.match(r"gpuzarr: .*(stream|a chunk holds)", capfd.readouterr().err)


def test_netcdf4_reads_with_its_own_hdf5_beside_that_of_h5py(tmp_path):
    with h5py.File(tmp_path / "a.nc", "w") as file:
        expected = file.create_dataset("a", data=FIELD, **Filter(abs_error=0.05)).shape
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        assert file["a"].shape == expected
        assert_within(file["a"][:].data, FIELD, 0.05)
