"""The C interface gives Python's bytes and values, and a code with a message for each mistake."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuzarr
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import check_settings
from tests.archive.fields import holed, in_bricks, smooth
from tests.golden import files
from tests.library import binding as c
from tests.support import awkward, rounded
from tests.support.cases import FLOAT_TYPES, INTEGER_TYPES, examples, random_case
from tests.support.checks import assert_same_bits
from tests.support.tampering import reseal

FIELD = awkward.field((9, 40, 50))
STREAM = gpuzarr.compress(FIELD, abs_error=0.01)
BOUNDS = [
    {"abs_error": 0.01},
    {"range_error": 1e-3},
    {"pointwise_error": 0.02},
    {"pointwise_error": 0.02, "abs_error": 0.1},
    {"lossless": True},
]


def assert_as_in_python(array, **settings):
    stream = c.compress(array, **settings)
    assert stream == gpuzarr.compress(array.astype(array.dtype.newbyteorder("=")), **settings)
    assert_same_bits(c.decompress(stream), gpuzarr.decompress(stream))
    return stream


@pytest.mark.parametrize("mode", c.MODES)
def test_every_type_and_bound_gives_the_bytes_of_python(mode):
    for dtype in c.TYPES[10:]:
        array = holed((30, 70), "f4").astype(dtype)
        for bound in BOUNDS:
            assert_as_in_python(array, **bound, mode=mode, keep=[-1000], limits=(-3, 9))
    stream = assert_as_in_python(smooth((300, 300)), range_error=1e-3, mode=mode)
    assert gpuzarr.inspect(stream).mode == mode
    for dtype in FLOAT_TYPES + INTEGER_TYPES:
        for seed in range(examples(4)):
            array, settings = random_case(dtype, seed)
            assert_as_in_python(array, **settings, mode=mode)
    for array in rounded.arrays((4, 12, 24)).values():
        assert_as_in_python(array, lossless=True, mode=mode)


@pytest.mark.parametrize("kind", ["abs_error", "range_error"])
def test_awkward_arrays_give_the_bytes_of_python(kind):
    for _, array, bound in awkward.cases():
        assert_as_in_python(np.asarray(array), **{kind: bound})


def test_the_streams_of_the_first_release_decode_to_their_pinned_values():
    for path in files.STREAMS:
        decoded = c.decompress((files.FOLDER / path).read_bytes())
        assert files.digest(decoded) == files.PINS["values"][path], path


def test_inspect_and_the_version_say_what_python_does():
    settings = {"pointwise_error": 0.1, "abs_error": 0.5, "keep": [7, -2], "limits": (0, 9)}
    info = c.inspect(gpuzarr.compress(FIELD.astype(">c8"), **settings, mode="dense"))
    assert (info.type, info.mode, info.format_version) == (14, 1, 2)
    assert info.shape[: info.rank] == [9, 40, 50]
    assert (info.value_bytes, info.array_bytes) == (8, 8 * FIELD.size)
    assert (info.abs_error, info.pointwise_error) == (0.5, 0.1)
    assert (info.keep[: info.keep_count], info.has_limits, info.limits[:]) == ([-2, 7], 1, [0, 9])
    assert c.library.gpuzarr_version().decode() == gpuzarr.__version__


def stream_of(array, mode, transposed):
    """A transposed stream is what Zarr format 2 stores of a chunk in Fortran order."""
    settings, stored = check_settings(abs_error=0.01, mode=mode), array.T if transposed else array
    header, backend = make_header(stored.shape, stored.dtype, settings, transposed), CpuBackend(1)
    if header.coding.has_bricks:
        return backend.archive_coder(header).encode([stored], [2**62])[0]
    return backend.encode(header, [stored])[0]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("mode", c.MODES)
def test_a_region_is_that_part_of_the_whole(mode, transposed):
    rng = np.random.default_rng(0)
    shapes = [(), (0, 5), (150_000,), (9000, 3), (35, 70, 80), (5, 3, 40, 7, 9), (300, 1, 5, 2, 2)]
    for shape, dtype in zip(shapes, ["f4", "f8", "f2", "c8", "f4", "c16", "i1"], strict=True):
        stream = stream_of(smooth(shape).astype(dtype), mode, transposed)
        whole = gpuzarr.decompress(stream)
        assert_same_bits(c.decompress(stream), whole)
        for number in range(examples(8)):
            ends = [sorted(rng.integers(0, length + 1, 2).tolist()) for length in shape]
            ends = [
                [0, n] if rng.random() < 0.4 else end for n, end in zip(shape, ends, strict=True)
            ]
            start, count = [low for low, _ in ends], [high - low for low, high in ends]
            found = c.decompress_region(stream, start, count, threads=1 + number % 3)
            assert_same_bits(found, whole[(*(slice(*end) for end in ends), ...)])


def test_a_region_may_cross_bricks():
    stream = in_bricks(smooth((3, 800_000)), abs_error=0.1)
    expected = gpuzarr.decompress(stream, region=np.s_[1:, 399_000:401_000])
    assert_same_bits(c.decompress_region(stream, (1, 399_000), (2, 2000)), expected)


def test_a_region_needs_only_the_tiles_that_it_touches():
    damaged = STREAM[:-1] + bytes([STREAM[-1] ^ 1])
    assert c.decompress_region(damaged, (0, 0, 0), (1, 1, 1)) == gpuzarr.decompress(STREAM)[0, 0, 0]
    with pytest.raises(c.LibraryError, match=r"tile \d+ of the stream is damaged"):
        c.decompress_region(damaged, (8, 39, 49), (1, 1, 1))


@pytest.mark.parametrize("mode", c.MODES)
def test_every_truncation_and_flipped_byte_is_reported(mode):
    stream = stream_of(holed((6, 19)), mode, False)
    damaged = [stream[:length] for length in range(len(stream))] + [stream + bytes(4)]
    damaged += [
        stream[:at] + bytes([stream[at] ^ 1 << at % 8]) + stream[at + 1 :]
        for at in range(len(stream))
    ]
    for data in damaged:
        with pytest.raises(c.LibraryError) as whole:
            c.decompress(data, np.empty((6, 19), "f4"))
        with pytest.raises(c.LibraryError) as part:
            c.decompress_region(data, (1, 1), (2, 2))
        assert whole.value.code == part.value.code == c.CORRUPT_STREAM


def test_a_stream_of_a_later_version_asks_for_an_upgrade():
    with pytest.raises(c.LibraryError, match=r"format version 99.*upgrade") as caught:
        c.inspect(reseal(STREAM[:4] + b"\x63" + STREAM[5:]))
    assert caught.value.code == c.NEEDS_UPGRADE


def compressing(**arguments):
    return lambda: c.compress(FIELD, **arguments)


def decoding_over_the_stream():
    memory = np.zeros(FIELD.nbytes, "u1")
    memory[: len(STREAM)] = np.frombuffer(STREAM, "u1")
    c.decompress((ctypes.c_char * len(STREAM)).from_buffer(memory), memory.view("f4"))


def inspecting(stream, count, info):
    return lambda: c.check(c.library.gpuzarr_inspect(stream, ctypes.c_size_t(count), info))


MISTAKES = {
    "float32 data needs an error bound": compressing(),
    "only one bound": compressing(abs_error=1, lossless=True),
    "abs_error must be a positive": compressing(abs_error=-1),
    "abs_error must be a positive, finite": compressing(abs_error=np.nan),
    "range_error must be": compressing(range_error=np.inf),
    "under 1": compressing(pointwise_error=1),
    "low < high": compressing(abs_error=1, limits=(2, 2)),
    "at most 32 values": compressing(abs_error=1, keep=range(33)),
    "mode must be": compressing(abs_error=1, mode=3),
    "threads must be": compressing(abs_error=1, threads=-1),
    "reserved fields": compressing(abs_error=1, reserved=(0, 0, 0, 0, 0, 0, 0, 1)),
    "GPUZARR_FLOAT32, not 0": compressing(abs_error=1, code=0),
    "GPUZARR_FLOAT32, not -1": compressing(abs_error=1, code=-1),
    "limit of 64": compressing(abs_error=1, shape=(1,) * 65),
    "limit of 16 TiB": compressing(abs_error=1, shape=(2**32, 2**32)),
    "holds float32, not int32": lambda: c.decompress(STREAM, np.empty(FIELD.shape, "i4")),
    "take 72000 bytes, but values_bytes is 4": lambda: c.decompress(STREAM, np.empty(1, "f4")),
    "must not overlap": decoding_over_the_stream,
    "has 1 axes, but the array has 3": lambda: c.decompress_region(STREAM, [0], [1]),
    "outside axis 1": lambda: c.decompress_region(STREAM, [0, 39, 0], [1, 2, 1]),
    "outside axis 2": lambda: c.decompress_region(STREAM, [0, 0, 2**64 - 1], [1, 1, 2]),
    "stream must not be NULL": inspecting(None, 100, ctypes.byref(c.Info())),
    "info must not be NULL": inspecting(STREAM, len(STREAM), None),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_gets_a_code_and_a_message(message):
    with pytest.raises(c.LibraryError, match=message) as caught:
        MISTAKES[message]()
    assert caught.value.code == c.BAD_ARGUMENT


def test_each_thread_has_its_own_last_error():
    with pytest.raises(c.LibraryError):
        c.inspect(b"not a stream")
    with ThreadPoolExecutor(1) as pool:
        assert "needs an error bound" in str(pool.submit(compressing()).exception())
    assert b"no gpuzarr stream" in c.library.gpuzarr_last_error()
