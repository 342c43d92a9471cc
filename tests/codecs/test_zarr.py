"""Both codec classes, as Zarr, xarray and Dask drive them."""

import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import dask.array
import numcodecs
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr import GPUZarr, GPUZarrCodec
from tests.support import awkward
from tests.support.cases import AWKWARD, INTEGER_TYPES, random_case
from tests.support.checks import assert_same_bits, assert_within

FORMS = ["format 3", "sharded", "format 2", "format 2 in Fortran order"]


def options(form, chunks, **settings):
    if form.startswith("format 2"):
        order = "F" if "Fortran" in form else "C"
        return {
            "zarr_format": 2,
            "chunks": chunks,
            "compressors": GPUZarr(**settings),
            "order": order,
        }
    shards = tuple(2 * n for n in chunks) if form == "sharded" else None
    shards = shards or None  # Zarr 3.1 cannot write a 0-d array in shards, with any codec
    return {
        "chunks": chunks,
        "shards": shards,
        "serializer": GPUZarrCodec(**settings),
        "compressors": None,
    }


def create(store, form, like, chunks=None, fill_value=0, **settings):
    chunks = chunks or tuple(max(n * 2 // 3, 1) for n in like.shape)
    return zarr.create_array(
        store,
        shape=like.shape,
        dtype=like.dtype,
        fill_value=fill_value,
        **options(form, chunks, **settings),
    )


def direct(array, **settings):
    return gpuzarr.decompress(gpuzarr.compress(array, **settings))


def chunk_bytes(folder):
    return sum(p.stat().st_size for p in folder.rglob("*") if p.is_file() and p.name[0].isdigit())


@pytest.fixture(params=FORMS)
def form(request):
    return request.param


@pytest.mark.parametrize(("array", "bound"), AWKWARD)
def test_awkward_arrays_keep_the_bound(form, array, bound, tmp_path):
    before = array.copy()
    create(tmp_path, form, array, abs_error=bound)[...] = array
    decoded = np.asarray(zarr.open_array(tmp_path)[...])
    assert_within(decoded, array, bound)
    assert_same_bits(decoded, direct(array, abs_error=bound))
    assert_same_bits(array, before)


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_integers_need_no_bound(form, dtype):
    array, _ = random_case(dtype, 3)
    stored = create({}, form, array)
    stored[...] = array
    assert_same_bits(stored[...], array)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_64_partial_writes_leave_the_values_of_one(form, dtype):
    array = awkward.field((64, 96), dtype)
    whole, piecewise = (
        create({}, form, array, (64, 96), np.nan, abs_error=0.013) for _ in range(2)
    )
    whole[...] = array
    for row in range(64):
        piecewise[row] = array[row]
    assert_same_bits(piecewise[...], whole[...])
    assert_within(piecewise[...], array, 0.013)


def test_chunks_that_are_views_of_the_callers_array_leave_it_unchanged(form):
    base = awkward.field((128, 192), ">f4")
    before, view = base.copy(), base[::2, ::-2]
    stored = create({}, form, view.astype("<f4"), (32, 48), abs_error=0.01)
    stored[...] = view
    assert_within(stored[...], view, 0.01)
    assert_same_bits(base, before)


def test_a_cube_in_format_2_is_as_small_as_in_format_3(tmp_path):
    cube = awkward.field((64, 64, 64))
    for form in FORMS[0], FORMS[2]:
        create(tmp_path / form, form, cube, cube.shape, abs_error=0.1)[...] = cube
    assert chunk_bytes(tmp_path / FORMS[2]) == chunk_bytes(tmp_path / FORMS[0])
    assert chunk_bytes(tmp_path / FORMS[2]) < 0.9 * len(
        gpuzarr.compress(cube.ravel(), abs_error=0.1)
    )


@pytest.mark.parametrize("form", FORMS[:2])
def test_the_fill_value_is_exact_and_nothing_else_becomes_it(form):
    array = awkward.field((50, 70))
    stored = create({}, form, array, (64, 64), fill_value=3.0, abs_error=0.5)
    stored[:40] = array[:40]
    stored.resize((64, 128))
    written = np.zeros((64, 128), bool)
    written[:40, :70] = True
    np.testing.assert_array_equal(stored[...] != 3, written)


def test_a_fill_value_of_zero_does_not_stop_rounding_to_zero(form):
    array = np.full((40, 40), 1e-3, "f4")
    stored = create({}, form, array, abs_error=0.1)
    stored[...] = array
    assert not stored[...].any()


def test_the_padding_of_an_edge_chunk_is_cheap(tmp_path):
    array = awkward.field((200, 200))
    for name, chunks in ("exact", (200, 200)), ("padded", (256, 256)):
        create(tmp_path / name, "format 3", array, chunks, -9999, abs_error=1e-3)[...] = array
    extra_bits = 8 * (chunk_bytes(tmp_path / "padded") - chunk_bytes(tmp_path / "exact"))
    assert extra_bits / (256**2 - 200**2) < 1.5  # for each padding value; a real one takes 8


def test_a_fresh_process_reads_with_zarr_alone(form, tmp_path):
    array = awkward.field()
    create(tmp_path, form, array, abs_error=0.01)[...] = array
    program = (
        "import sys, zarr; print(float(zarr.open(sys.argv[1], mode='r')[5, 7]), "
        "*{'dask', 'distributed', 'gpuzarr.backends.cuda.launch'} & set(sys.modules))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-W", "error::UserWarning", "-c", program, tmp_path],
        text=True,
        cwd=tmp_path,
    )
    assert float(printed) == direct(array, abs_error=0.01)[5, 7]


def test_xarray_writes_appends_and_reads(form, tmp_path):
    xarray = pytest.importorskip("xarray")
    values = awkward.field((6, 64, 96))
    values[:, 10:20, 30:50] = np.nan
    dataset = xarray.Dataset(
        {"t": (("time", "y", "x"), values, {"units": "K"})}, {"time": np.arange(6.0)}
    )
    encoding = options(form, (4, 32, 48), abs_error=0.013, keep=[-9999])
    version = encoding.pop("zarr_format", 3)
    encoding.pop("order", None)
    common = {"zarr_format": version, "consolidated": False}
    dataset.isel(time=slice(3)).to_zarr(
        tmp_path, encoding={"t": {**encoding, "_FillValue": -9999}}, **common
    )
    dataset.isel(time=slice(3, 6)).to_zarr(tmp_path, append_dim="time", **common)

    read = xarray.open_zarr(tmp_path, **common)
    assert read.t.attrs == {"units": "K"}
    assert_same_bits(read.time.values, dataset.time.values)
    np.testing.assert_array_equal(read.t.values, direct(values, abs_error=0.013))


def test_dask_writes_and_reads(form, tmp_path):
    array = awkward.field((128, 192))
    stored = create(tmp_path, form, array, (32, 48), abs_error=0.01)
    dask.array.from_array(array, (64, 96)).to_zarr(stored)
    assert_same_bits(dask.array.from_zarr(str(tmp_path)).compute(), direct(array, abs_error=0.01))


def test_a_chunk_over_2_gib(tmp_path):
    row = awkward.field((4096,))
    array = np.broadcast_to(row, (2**17 + 8, 4096))
    assert array.nbytes > 2**31
    stored = create(tmp_path, "format 3", array, array.shape, np.nan, abs_error=0.01)
    stored.with_config({"write_empty_chunks": True})[...] = array
    assert_same_bits(stored[-1], direct(row, abs_error=0.01))


@pytest.mark.parametrize("codec_class", [GPUZarr, GPUZarrCodec])
class TestSettings:
    def test_pickle_and_compare_by_value(self, codec_class):
        codec = codec_class(abs_error=np.float32(0.5), keep=np.array([3, 1]), limits=[0, None])
        assert (
            pickle.loads(pickle.dumps(codec))
            == codec
            == codec_class(abs_error=0.5, keep=(1, 3), limits=(0, np.inf))
        )
        assert codec != codec_class(abs_error=0.5)
        assert (codec.abs_error, codec.lossless, codec.mode) == (0.5, False, "fast")
        assert (codec.keep, codec.limits) == ((1, 3), (0, np.inf))

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            ({"range_error": 0.1}, "give abs_error, or use gpuzarr.compress_store"),
            ({"abs_error": -1}, "positive"),
            ({"abs_error": 1, "lossless": True}, "only one bound"),
            ({"abs_error": 1, "level": 3}, "no setting 'level'.*upgrade"),
            ({"abs_error": 1, "mode": "newer"}, "mode must be .* not 'newer'.*upgrade"),
        ],
    )
    def test_bad_ones_are_refused_at_once(self, codec_class, settings, message):
        with pytest.raises(gpuzarr.GPUZarrError, match=message):
            codec_class(**settings)


def test_metadata_is_plain_json_and_names_no_device(tmp_path):
    settings = {"abs_error": 0.5, "keep": [-1, np.nan], "limits": (0, np.inf)}
    expected = {"abs_error": 0.5, "mode": "fast", "keep": [-1], "limits": [0, None]}
    for form in FORMS[0], FORMS[2]:
        create(tmp_path / form, form, awkward.field(), **settings)
    assert json.loads((tmp_path / FORMS[0] / "zarr.json").read_text())["codecs"] == [
        {"name": "gpuzarr", "configuration": expected}
    ]
    assert json.loads((tmp_path / FORMS[2] / ".zarray").read_text())["compressor"] == {
        "id": "gpuzarr",
        **expected,
    }
    assert numcodecs.get_codec({"id": "gpuzarr", **expected}) == GPUZarr(**settings)


@pytest.mark.parametrize(
    ("dtype", "message"),
    [("f4", "needs an error bound"), ("c8", "needs an error bound"), ("M8[s]", "datetime64")],
)
def test_an_array_that_cannot_be_coded_is_refused(form, dtype, message):
    array = np.ones((8, 8), dtype)
    with pytest.raises(gpuzarr.GPUZarrError, match=message):
        create({}, form, array)[...] = array


def test_a_damaged_chunk_is_reported(form, tmp_path):
    array = awkward.field()
    stored = create(tmp_path, form, array, array.shape, abs_error=0.01)
    stored[...] = array
    [chunk] = (p for p in tmp_path.rglob("0*") if p.is_file())
    damaged = bytearray(chunk.read_bytes())
    damaged[500] ^= 4
    chunk.write_bytes(damaged)
    with pytest.raises(gpuzarr.CorruptStreamError, match="tile 0"):
        stored[...]


def test_a_chunk_of_another_array_is_reported(tmp_path):
    stored = create(tmp_path, "format 3", np.ones(6, "f4"), (6,), abs_error=0.01)
    stored[...] = 1
    (tmp_path / "c" / "0").write_bytes(gpuzarr.compress(np.ones(6, "i4")))
    with pytest.raises(gpuzarr.CorruptStreamError, match=r"holds int32.*says float32"):
        stored[...]


@pytest.mark.parametrize(
    "filter_",
    [
        numcodecs.FixedScaleOffset(0, 100, "f4", "i2"),
        numcodecs.Shuffle(4),
        numcodecs.BitRound(8),
        numcodecs.Zlib(),
    ],
    ids=lambda codec: codec.codec_id,
)
def test_integers_and_bytes_from_a_format_2_filter_are_exact(filter_):
    array = awkward.field()
    ours, plain = (
        zarr.create_array({}, data=array, zarr_format=2, filters=[filter_], compressors=compressor)
        for compressor in (GPUZarr(abs_error=5), None)
    )
    assert_same_bits(ours[...], plain[...])


@pytest.mark.parametrize("order", "CF")
def test_numcodecs_decodes_into_any_buffer_of_the_right_size(order):
    array, codec = np.asarray(awkward.field(), order=order), GPUZarr(abs_error=0.01)
    out = bytearray(array.nbytes)
    codec.decode(codec.encode(array), out=out)
    assert out == direct(array, abs_error=0.01).tobytes(order)


def test_one_codec_object_gives_the_same_bytes_for_numpy_and_cupy(cupy):
    array, codec = awkward.field(), GPUZarr(abs_error=0.01)
    assert codec.encode(cupy.asarray(array)) == codec.encode(array)
    assert codec.encode(cupy.asarray(array).T) == codec.encode(array.T)


@pytest.mark.parametrize("form", FORMS[:2])
def test_gpu_buffers_stay_on_the_gpu_and_give_the_cpus_store(cupy, form, tmp_path, monkeypatch):
    from zarr.core.buffer import gpu

    monkeypatch.setattr(gpu, "cp", cupy)
    array = awkward.field()
    create(tmp_path / "cpu", form, array, (32, 40), np.nan, abs_error=0.01)[...] = array
    with monkeypatch.context() as patch, zarr.config.enable_gpu():
        patch.setenv("GPUZARR_CPU", "any use of the CPU back end fails")
        stored = create(tmp_path / "gpu", form, array, (32, 40), np.nan, abs_error=0.01)
        stored[...] = cupy.asarray(array)
        decoded = stored[...]
    assert isinstance(decoded, cupy.ndarray)
    assert_same_bits(decoded.get(), direct(array, abs_error=0.01))
    assert_same_bits(zarr.open_array(tmp_path / "gpu")[...], decoded.get())
    assert (tmp_path / "gpu/c/0/0").read_bytes() == (tmp_path / "cpu/c/0/0").read_bytes()


def test_a_reader_imports_nothing_that_zarr_keeps_private():
    for path in Path(gpuzarr.__file__).with_name("codecs").rglob("*.py"):
        assert not re.search(r"^(from|import) zarr\.core", path.read_text(), re.MULTILINE), path
