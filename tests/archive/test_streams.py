"""The archive mode through `compress`, `decompress` and `inspect`."""

import struct
import zlib

import ml_dtypes
import numpy as np
import pytest

import gpuzarr
from gpuzarr.backends.cpu import instruction_sets
from tests.archive.fields import holed, in_bricks, smooth
from tests.reference import archive as reference
from tests.support.cases import AWKWARD

FLOATS = ["f2", ml_dtypes.bfloat16, "f4", "f8"]
BOUNDS = [{"abs_error": 0.25}, {"abs_error": 0.003}, {"pointwise_error": 0.02}]


def assert_in_bound(original, decoded, abs_error=None, pointwise_error=None, keep=(), limits=None):
    assert (decoded.shape, decoded.dtype) == (original.shape, original.dtype)
    with np.errstate(all="ignore"):
        x, y = (a.astype("f8").astype(np.longdouble) for a in (original, decoded))
        is_close = abs(x - y) <= (abs_error or pointwise_error * abs(x))
    exact = ~np.isfinite(x) | np.isin(x, keep) | (x == 0) & bool(pointwise_error)
    assert decoded[exact].tobytes() == original[exact].tobytes()
    assert (is_close | exact).all()
    assert not np.isin(y[~exact], keep).any()
    if limits:
        inside = y[(limits[0] <= x) & (x < limits[1])]
        assert ((limits[0] <= inside) & (inside < limits[1])).all()


@pytest.mark.parametrize(("array", "bound"), AWKWARD)
def test_awkward_arrays_keep_their_bound_and_are_never_longer_than_dense(array, bound):
    stream = gpuzarr.compress(array, abs_error=bound, mode="archive")
    assert_in_bound(array, gpuzarr.decompress(stream), bound)
    assert len(stream) <= len(gpuzarr.compress(array, abs_error=bound, mode="dense"))
    assert gpuzarr.compress(array, abs_error=bound, mode="archive", exact_size=True) == stream
    if array.size and array.dtype.isnative:
        for settings in ({"abs_error": bound}, {"pointwise_error": 0.01}):
            assert_in_bound(array, gpuzarr.decompress(in_bricks(array, **settings)), **settings)


@pytest.mark.parametrize("bound", BOUNDS, ids=str)
@pytest.mark.parametrize("dtype", FLOATS)
def test_every_class_of_value_decodes_as_the_format_says(dtype, bound, monkeypatch):
    array, settings = holed((5, 14, 33), dtype), {**bound, "keep": [-1000, 2], "limits": (-3, 9)}
    stream = in_bricks(array, **settings)
    decoded = gpuzarr.decompress(stream)
    assert_in_bound(array, decoded, **settings)
    assert decoded.tobytes() == reference.decode(stream).tobytes()
    for name in instruction_sets():
        monkeypatch.setenv("GPUZARR_CPU", name)
        assert in_bricks(array, **settings) == stream
        assert gpuzarr.decompress(stream).tobytes() == decoded.tobytes()


def test_a_smooth_field_is_far_smaller_and_says_that_it_is_of_format_2():
    array = smooth((300, 400))
    stream = gpuzarr.compress(array, range_error=1e-3, mode="archive")
    info = gpuzarr.inspect(stream)
    assert (info.mode, info.format_version, info.shape) == ("archive", 2, array.shape)
    assert 2 * len(stream) < len(gpuzarr.compress(array, range_error=1e-3, mode="dense"))
    assert_in_bound(array, gpuzarr.decompress(stream), info.abs_error)


@pytest.mark.parametrize(
    ("array", "settings"),
    [
        (np.random.default_rng(0).normal(size=9000), {"abs_error": 1e-3}),
        (smooth((64, 64)), {"lossless": True}),
        (smooth((64, 64), "i2"), {}),
    ],
    ids=["noise", "lossless", "integers"],
)
def test_what_bricks_cannot_shrink_is_the_dense_stream(array, settings):
    dense = gpuzarr.compress(array, mode="dense", **settings)
    assert gpuzarr.compress(array, mode="archive", **settings) == dense


def test_memory_order_byte_order_and_complex_parts_make_no_difference():
    array = smooth((90, 130))
    stream = gpuzarr.compress(array, abs_error=0.02, mode="archive")
    assert gpuzarr.inspect(stream).mode == "archive"
    assert gpuzarr.compress(np.asfortranarray(array), abs_error=0.02, mode="archive") == stream
    expected = gpuzarr.decompress(stream)
    swapped = gpuzarr.compress(array.astype(">f4"), abs_error=0.02, mode="archive")
    assert gpuzarr.decompress(swapped).tobytes() == expected.astype(">f4").tobytes()
    assert np.array_equal(gpuzarr.decompress(stream, out=np.empty((130, 90), "f4").T), expected)
    pairs = gpuzarr.compress(array * np.complex64(1 + 1j), abs_error=0.02, mode="archive")
    for decode in (gpuzarr.decompress, reference.decode):
        assert np.array_equal(decode(pairs), expected * np.complex64(1 + 1j))


@pytest.mark.parametrize("limits", [None, (None, 0)])
def test_a_field_with_no_negative_value_gets_none(limits):
    array = np.maximum(smooth((90, 130)) - 20, 0)
    array[0, 0] = -5 if limits else 0
    decoded = gpuzarr.decompress(in_bricks(array, abs_error=0.05, limits=limits))
    assert np.array_equal(decoded < 0, array < 0)


def test_large_passes_have_parts_of_their_own_as_the_format_says():
    array = smooth((40, 900)) + np.random.default_rng(0).normal(0, 0.1, (40, 900)).astype("f4")
    stream = in_bricks(array, abs_error=0.1)
    assert stream[60 + 8 + 12] == 1
    assert gpuzarr.decompress(stream).tobytes() == reference.decode(stream).tobytes()


@pytest.mark.parametrize(
    ("shape", "dtype"), [((21, 334, 300), "f4"), ((21, 37, 45), "c16"), ((21, 37, 45, 3), "f4")]
)
def test_regions_and_threads_give_the_same_values(shape, dtype):
    """Each has several bricks: the first for its size, and the others for their components."""
    array = smooth(shape).astype(dtype)
    stream = in_bricks(array, abs_error=0.1)
    whole = gpuzarr.decompress(stream, threads=3)
    assert abs(array.real.astype("f8") - whole.real).max() <= 0.1
    for region in [(20, 36, 44), np.s_[3:15, ::-7, 20:], np.s_[..., 1::40], np.s_[:0]]:
        assert np.array_equal(gpuzarr.decompress(stream, region=region), whole[region])
    streams = {gpuzarr.compress(array, abs_error=0.1, mode="archive", threads=n) for n in (1, 3)}
    assert len(streams) == 1
    damaged, first = stream[:-1] + bytes([stream[-1] ^ 1]), (0,) * array.ndim
    if dtype == "f4":  # a complex value needs both of its bricks
        assert gpuzarr.decompress(damaged, region=first) == whole[first]
    with pytest.raises(gpuzarr.CorruptStreamError, match=r"brick \d+ of the stream is damaged"):
        gpuzarr.decompress(damaged, region=(-1,) * array.ndim)


def test_every_truncation_and_flipped_bit_is_reported():
    stream = in_bricks(holed((6, 19)), abs_error=0.5, keep=-1000)
    damaged = [stream[:length] for length in range(len(stream))] + [stream + bytes(4)]
    for bit in range(8 * len(stream)):
        flipped = bytearray(stream)
        flipped[bit // 8] ^= 1 << bit % 8
        damaged.append(bytes(flipped))
    for data in damaged:
        with pytest.raises(gpuzarr.CorruptStreamError):
            gpuzarr.decompress(data)


def test_a_forged_head_is_refused_or_decoded_as_the_format_says():
    stream = in_bricks(holed((6, 19)), abs_error=0.5)
    start, outcomes = 60 + 8, set()
    end = start + 16 + 4 * (3 + 5) + 3 * 12
    for place in range(start, end):
        for byte in (0, 2, 5, 64, 255):
            forged = bytearray(stream)
            forged[place] = byte
            struct.pack_into("<I", forged, end, zlib.crc32(forged[start:end]))
            try:
                decoded = gpuzarr.decompress(forged)
            except gpuzarr.CorruptStreamError:
                outcomes.add("refused")
            else:
                outcomes.add("decoded")
                if byte == 5:
                    assert decoded.tobytes() == reference.decode(bytes(forged)).tobytes()
    assert outcomes == {"refused", "decoded"}


def test_a_forged_shape_allocates_nothing():
    stream = bytearray(in_bricks(smooth((20, 30)), abs_error=0.5))
    struct.pack_into("<Q", stream, 40, 2**16)
    struct.pack_into("<I", stream, 56, zlib.crc32(stream[:56]))
    with pytest.raises(gpuzarr.CorruptStreamError, match="cannot hold"):
        gpuzarr.decompress(stream)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_gpu_gives_the_same_bytes_and_values(cupy, dtype):
    array = holed((5, 14, 33), dtype)
    stream = in_bricks(array, abs_error=0.01, keep=-1000)
    assert in_bricks(array, "cuda", abs_error=0.01, keep=-1000) == stream
    decoded = gpuzarr.decompress(stream, device="cuda")
    assert decoded.get().tobytes() == gpuzarr.decompress(stream).tobytes()


def test_a_gpu_makes_the_same_choice_and_reads_regions(cupy):
    modes = []
    for array in (smooth((40, 90, 2)), np.random.default_rng(0).normal(size=900).astype("f4")):
        settings = {"abs_error": 0.01, "mode": "archive"}
        stream = gpuzarr.compress(array, **settings)
        for exact_size in (False, True):
            on_gpu = gpuzarr.compress(cupy.asarray(array), **settings, exact_size=exact_size)
            assert on_gpu.get().tobytes() == stream
        part = gpuzarr.decompress(on_gpu, region=np.s_[30:35])
        assert np.array_equal(part.get(), gpuzarr.decompress(stream)[30:35])
        modes.append(gpuzarr.inspect(stream).mode)
    assert modes == ["archive", "dense"]
