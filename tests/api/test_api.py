import array as standard_array
import struct
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import gpuzarr
from gpuzarr.format import header, native
from tests.support import awkward
from tests.support.checks import assert_same_bits, assert_within
from tests.support.tampering import reseal

FIELD = awkward.field()
STREAM = gpuzarr.compress(FIELD, abs_error=0.01)
DECODED = gpuzarr.decompress(STREAM)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs an error bound: give abs_error, range_error, pointwise_error or lossless"),
        ({"abs_error": 1, "range_error": 0.1}, "only one bound, not abs_error and range_error"),
        ({"abs_error": 1, "lossless": True}, "only one bound"),
        ({"abs_error": 0}, "positive.*give lossless=True"),
        ({"range_error": 0.0}, "range_error must be a positive"),
        ({"abs_error": -1}, "positive, finite number, not -1"),
        ({"abs_error": np.nan}, "positive, finite number, not nan"),
        ({"range_error": np.inf}, "positive, finite number, not inf"),
        ({"abs_error": "0.1"}, "must be a real number"),
        ({"abs_error": True}, "must be a real number"),
        ({"lossless": "no"}, "True or False"),
        ({"abs_error": 1, "mode": "best"}, "mode must be 'fast' or 'dense' or 'archive', not"),
        ({"range_error": 1, "pointwise_error": 0.1}, "not range_error and pointwise_error"),
        ({"pointwise_error": 0.1, "lossless": True}, "not pointwise_error and lossless"),
        ({"pointwise_error": 0}, "pointwise_error must be a positive.*lossless=True"),
        ({"pointwise_error": -0.1}, "pointwise_error must be a positive, finite number, not -0.1"),
        ({"pointwise_error": np.nan}, "positive, finite number, not nan"),
        ({"pointwise_error": np.inf}, "positive, finite number, not inf"),
        ({"pointwise_error": 1}, "share of each value, so must be under 1, not 1"),
        ({"pointwise_error": 5.0}, "must be under 1, not 5.0"),
        ({"pointwise_error": "1%"}, "pointwise_error must be a real number"),
        ({"pointwise_error": True}, "pointwise_error must be a real number"),
        ({"pointwise_error": 0.1j}, "pointwise_error must be a real number"),
        ({"abs_error": 1, "keep": "-999"}, "keep value must be a real number"),
        ({"abs_error": 1, "keep": range(33)}, "at most 32"),
        ({"abs_error": 1, "limits": 5}, "must be a pair"),
        ({"abs_error": 1, "limits": (1, 1)}, "low < high"),
        ({"abs_error": 1, "limits": (np.nan, 1)}, "low < high"),
        ({"abs_error": 1, "device": "gpu"}, "'cpu' or 'cuda'"),
        ({"abs_error": 1, "threads": 0}, "1 or more"),
        ({"abs_error": 1, "threads": 1.5}, "whole number"),
    ],
)
def test_bad_settings_get_an_error_that_says_what_to_do(settings, message):
    with pytest.raises(gpuzarr.GPUZarrError, match=message) as raised:
        gpuzarr.compress(FIELD, **settings)
    assert isinstance(raised.value, ValueError)


@pytest.mark.parametrize(
    ("array", "remedy"),
    [
        pytest.param(
            np.zeros(3, np.clongdouble),
            r"astype\('complex128'\)",
            marks=pytest.mark.skipif(np.longdouble().itemsize == 8, reason="it is complex128"),
        ),
        (np.zeros(3, "M8[s]"), r"view\('int64'\)"),
        (np.zeros(3, "f4,f4"), "each field"),
        (np.array(["a"]), "convert it to numbers"),
        (None, "convert it to numbers"),
        ([[1.0], [2.0, 3.0]], "no regular array"),
        (np.ma.masked_less(FIELD, 0), "would lose its mask"),
    ],
)
def test_an_unsupported_type_gets_a_remedy(array, remedy):
    with pytest.raises(gpuzarr.GPUZarrError, match=remedy) as raised:
        gpuzarr.compress(array, abs_error=1)
    assert isinstance(raised.value, TypeError)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.zeros((96, 64), "f4"), r"pass an array of shape \(64, 96\) and type float32"),
        (np.zeros((64, 96), "f8"), "type float64: pass an array"),
        (np.zeros((64, 96), "i4"), "type int32: pass an array"),
        (np.broadcast_to(np.float32(0), (64, 96)), "read-only"),
        (np.lib.stride_tricks.as_strided(np.zeros(96, "f4"), (64, 96), (0, 4)), "share memory"),
        (np.zeros((64, 96), "f4").tolist(), "cannot be filled"),
    ],
)
def test_a_wrong_out_is_refused_untouched(out, message):
    with pytest.raises(gpuzarr.GPUZarrError, match=message):
        gpuzarr.decompress(STREAM, out=out)
    assert not np.any(out)


@pytest.mark.parametrize(
    "out",
    [
        np.empty((64, 96), "f4"),
        np.empty((96, 64), "f4").T,
        np.empty((64, 96), ">f4"),
        np.empty((128, 96), "f4")[::-2],
        memoryview(np.empty((64, 96), "f4")),
    ],
    ids=["plain", "fortran", "big-endian", "strided", "buffer"],
)
def test_out_is_filled_and_returned(out):
    assert gpuzarr.decompress(STREAM, out=out) is out
    assert_same_bits(np.asarray(out), DECODED)


def test_out_may_be_any_writable_dlpack_object():
    out = np.empty_like(FIELD)

    class Foreign:
        __dlpack__, __dlpack_device__ = out.__dlpack__, out.__dlpack_device__

    gpuzarr.decompress(STREAM, out=Foreign())
    assert_same_bits(out, DECODED)


def test_out_may_hold_the_stream():
    out = np.empty_like(FIELD)
    inside = out.reshape(-1).view("u1")[-len(STREAM) :]
    inside[:] = np.frombuffer(STREAM, "u1")
    assert_same_bits(gpuzarr.decompress(inside, out=out), DECODED)


@pytest.mark.parametrize(
    "bound",
    [
        Fraction(1, 10),
        Decimal("0.1"),
        np.longdouble(1) / 10,
        np.float32(0.1),
        np.array(0.1),
        2**53 + 3,
    ],
)
def test_a_bound_of_any_numeric_type_is_never_rounded_up(bound):
    used = gpuzarr.inspect(gpuzarr.compress(FIELD, abs_error=bound)).abs_error
    exact = Fraction(*np.asarray(bound).item().as_integer_ratio())
    assert exact * (1 - Fraction(1, 2**51)) < Fraction(used) <= exact


class OnlyDLPack:
    __dlpack__, __dlpack_device__ = FIELD.__dlpack__, FIELD.__dlpack_device__


@pytest.mark.parametrize(
    "array", [memoryview(FIELD), OnlyDLPack(), np.ma.array(FIELD), FIELD.view(np.memmap)]
)
def test_other_kinds_of_array_give_the_same_stream(array):
    assert gpuzarr.compress(array, abs_error=0.01) == STREAM


@pytest.mark.parametrize("values", [[1.0, 2.5], 2.5, standard_array.array("f", [1, 2.5]), range(5)])
def test_plain_python_values_are_taken(values):
    assert_same_bits(
        gpuzarr.decompress(gpuzarr.compress(values, abs_error=0.25)), np.asarray(values)
    )


@pytest.mark.parametrize(
    "stream",
    [
        bytearray(STREAM),
        memoryview(b"\0" + STREAM)[1:],
        np.frombuffer(STREAM, "i1"),
        np.frombuffer(STREAM, "u1").repeat(2)[::2],
    ],
    ids=["bytearray", "unaligned", "signed", "strided"],
)
def test_a_stream_is_read_from_any_container(stream):
    assert_same_bits(gpuzarr.decompress(stream), DECODED)


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        ("out.zarr", "not str"),
        (None, "not NoneType"),
        (FIELD, "what compress returned"),
        (b"\x93NUMPY....", "no gpuzarr stream"),
    ],
)
def test_what_is_no_stream_is_named(stream, message):
    for function in (gpuzarr.decompress, gpuzarr.inspect):
        with pytest.raises(gpuzarr.GPUZarrError, match=message):
            function(stream)


def test_inspect_describes_the_stream():
    stream = gpuzarr.compress(
        FIELD.astype(">f4"), abs_error=0.01, keep=[np.nan, 1e20, -9], limits=(0, None)
    )
    info = gpuzarr.inspect(stream)
    assert (info.shape, info.dtype, info.mode, info.format_version) == ((64, 96), ">f4", "fast", 1)
    assert (info.abs_error, info.lossless) == (0.01, False)
    assert (info.keep, info.limits) == ((-9, float(np.float32(1e20))), (0, np.inf))
    assert (info.nbytes, info.compressed_nbytes, info.ratio) == (
        24576,
        len(stream),
        24576 / len(stream),
    )
    assert gpuzarr.inspect(gpuzarr.compress([1, 2], abs_error=5)).lossless


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, "c8", ">c16"])
def test_inspect_describes_a_dense_pointwise_stream(dtype):
    array = FIELD.astype(dtype)
    info = gpuzarr.inspect(gpuzarr.compress(array, pointwise_error=0.01, mode="dense"))
    assert (info.shape, info.dtype, info.nbytes) == (array.shape, array.dtype, array.nbytes)
    assert info.mode == "dense"
    assert (info.abs_error, info.pointwise_error, info.lossless) == (None, 0.01, False)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, "c8", "c16"])
def test_bfloat16_and_complex_numbers_need_a_bound(dtype):
    with pytest.raises(gpuzarr.GPUZarrError, match=f"{np.dtype(dtype)} data needs an error bound"):
        gpuzarr.compress(FIELD.astype(dtype))


def test_a_stream_keeps_its_version_though_the_format_has_a_newer_one():
    assert gpuzarr.inspect(STREAM).format_version == 1 < header.FORMAT_VERSION
    later = reseal(STREAM[:4] + bytes([header.FORMAT_VERSION + 1]) + STREAM[5:])
    with pytest.raises(gpuzarr.GPUZarrError, match="upgrade gpuzarr"):
        gpuzarr.inspect(later)
    with pytest.raises(gpuzarr.CorruptStreamError, match="malformed"):
        gpuzarr.inspect(reseal(STREAM[:4] + bytes([header.FORMAT_VERSION]) + STREAM[5:]))


@pytest.mark.parametrize("offset", [4, 8, 9, 10], ids=["version", "mode", "type", "bound"])
def test_a_stream_from_a_later_version_asks_for_an_upgrade(offset):
    with pytest.raises(gpuzarr.GPUZarrError, match="upgrade gpuzarr"):
        gpuzarr.decompress(reseal(STREAM[:offset] + b"\x63" + STREAM[offset + 1 :]))


def test_a_forged_shape_allocates_nothing():
    with pytest.raises(gpuzarr.CorruptStreamError, match="cannot hold"):
        gpuzarr.decompress(reseal(STREAM[:40] + struct.pack("<Q", 2**33) + STREAM[48:]))


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "i8"])
@pytest.mark.parametrize(
    "shape", [(300_000,), (999, 17), (50_000, 3), (41, 43, 47), (900, 5, 5), (7,) * 6]
)
@pytest.mark.parametrize("mode", ["fast", "dense"])
def test_noise_grows_by_one_percent_at_most(dtype, shape, mode):
    noise = np.frombuffer(
        np.random.default_rng(0).bytes(np.prod(shape) * np.dtype(dtype).itemsize), dtype
    )
    stream = gpuzarr.compress(noise.reshape(shape), lossless=True, mode=mode)
    assert len(stream) <= 1.01 * noise.nbytes + 128


@pytest.mark.parametrize("value", [0, 273.15, np.nan, 1e20])
def test_a_constant_tile_costs_fourteen_bytes(value):
    few, many = (
        len(gpuzarr.compress(np.full(4096 * n, value, "f4"), abs_error=0.01)) for n in (2, 102)
    )
    assert many - few == 14 * 100


def test_short_axes_cost_no_ratio():
    def size(array):
        return len(gpuzarr.compress(array, abs_error=0.01))

    cube = awkward.field((17, 96, 192))
    assert size(cube[None, :, None]) - size(cube) == 16  # two more lengths in the header
    series = [awkward.field((20_000,), seed=seed) + 100 * seed for seed in range(3)]
    assert size(np.stack(series, axis=1)) <= sum(map(size, series))


@pytest.mark.parametrize("length", [1, 31, 33, 89_999_991])
def test_no_length_is_accessed_out_of_bounds(length):
    array = np.resize(awkward.field((1009,)), length)
    fenced = np.full(length + 2, 777, "f4")
    gpuzarr.decompress(gpuzarr.compress(array, abs_error=0.01), out=fenced[1:-1])
    assert fenced[0] == fenced[-1] == 777
    assert_within(fenced[1:-1][-5000:], array[-5000:], 0.01)
    fenced[1:-1] -= array
    assert np.abs(fenced[1:-1]).max() <= 0.01


def test_cuda_without_cupy_is_a_clear_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(gpuzarr.GPUZarrError, match=r"needs CuPy and a GPU.*pip install.*'cpu'"):
        gpuzarr.compress(FIELD, abs_error=1, device="cuda")


def test_cuda_without_a_gpu_is_a_clear_error(emulated):
    emulated.machine.gpus = 0
    with pytest.raises(gpuzarr.GPUZarrError, match=r"no CUDA GPU was found.*'cpu'"):
        gpuzarr.decompress(STREAM, device="cuda")


def test_an_unknown_instruction_set_is_a_clear_error(monkeypatch):
    monkeypatch.setenv("GPUZARR_CPU", "mmx")
    with pytest.raises(gpuzarr.GPUZarrError, match=r"'mmx'.*choose from.*portable"):
        gpuzarr.decompress(STREAM)


def test_kernels_built_for_another_version_are_refused(monkeypatch):
    monkeypatch.setattr(native, "INTERFACE_VERSION", 0)
    with pytest.raises(gpuzarr.GPUZarrError, match=r"another version.*pip install"):
        native.cpu_module.__wrapped__()


def test_the_codec_imports_numpy_alone():
    program = (
        "import sys, gpuzarr; gpuzarr.decompress(gpuzarr.compress([1.5], abs_error=1)); "
        "print(*{'zarr', 'numcodecs', 'dask', 'cupy', 'cuda', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ({"abs_error": 1}, {"abs_error": True}),
        ({"lossless": True}, {"lossless": 1}),
        ({"abs_error": 1, "keep": [1]}, {"abs_error": 1, "keep": [True]}),
        ({"abs_error": 1, "threads": 1}, {"abs_error": 1, "threads": 1.0}),
    ],
)
def test_a_call_that_passed_does_not_vouch_for_an_equal_one_of_another_type(right, wrong):
    gpuzarr.compress(FIELD, **right)
    with pytest.raises(gpuzarr.GPUZarrError, match="must be"):
        gpuzarr.compress(FIELD, **wrong)


def test_settings_that_are_altered_between_calls_are_read_again():
    bound, keep = np.array(1.0), [2.0]
    for _ in range(2):
        bound *= 0.5
        keep[0] += 1
        assert gpuzarr.inspect(gpuzarr.compress(FIELD, abs_error=bound)).abs_error == bound
        assert gpuzarr.inspect(gpuzarr.compress(FIELD, abs_error=1, keep=keep)).keep == (*keep,)
