"""A pointwise bound with a floor: `pointwise_error` and `abs_error` together."""

import json
import math
import pickle
import struct

import ml_dtypes
import numpy as np
import pytest
import zarr

import gpuzarr
from gpuzarr.cli.main import main
from gpuzarr.codecs.zarr2 import GPUZarr
from gpuzarr.codecs.zarr3 import GPUZarrCodec
from gpuzarr.errors import UsageError
from gpuzarr.pipelines.measures.comparison import ErrorStats
from tests.reference import decoder as reference
from tests.reference.floor import seam
from tests.support.checks import assert_in_bound, assert_same_bits, bits
from tests.support.tampering import reseal

BOTH = {"pointwise_error": 1e-2, "abs_error": 1e-3}


def wind(shape=(9, 20, 44), dtype="f4"):
    """It crosses zero, and spans the floor's part of the grid and the pointwise one."""
    return (np.random.default_rng(0).normal(size=shape) ** 5).astype(dtype)


def round_trip(array, **settings):
    """Check the bound, and that rewriting changes no bit."""
    stream = gpuzarr.compress(array, **settings)
    decoded = gpuzarr.decompress(stream)
    assert_in_bound(decoded, array, settings)
    assert_same_bits(gpuzarr.decompress(gpuzarr.compress(decoded, **settings)), decoded)
    return stream, decoded


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_value_of_16_bits_is_in_bound_and_stays_put(dtype, instruction_set):
    every = np.arange(2**16, dtype="u2").view(dtype)
    for share in (1e-5, 2**-9, 0.013, 2**-4, 0.9):
        for floor in (1e-40, 3e-8, 1e-5, 2**-6, 0.7, 900.0, 1e300):
            round_trip(every, pointwise_error=share, abs_error=floor)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_values_at_the_seam_and_of_any_size_are_in_bound_and_stay_put(dtype, instruction_set):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    unsigned, info = f"u{dtype.itemsize}", np.finfo(dtype)
    noise = rng.integers(0, 256, 800 * dtype.itemsize, np.uint8).view(dtype)
    for share in (1e-20, float(info.eps), 3e-7, 1e-5, 2**-10, 0.013, 0.999):
        for floor in (5e-324, float(info.tiny), 1e-29, 2**-6, 0.7, 1e30, float(info.max)):
            settings = {"pointwise_error": share, "abs_error": floor}
            step = int(reference.layout(gpuzarr.compress(noise[:1], **settings)).header.step)
            size = seam(floor, step, dtype)[2] * step
            beside = np.array([max(size + n, 0) for n in range(-50, 50)], unsigned).view(dtype)
            with np.errstate(over="ignore"):
                around = (float(beside[50]) * rng.uniform(-1.5, 1.5, 1500)).astype(dtype)
            array = np.concatenate([beside, -beside, around, noise])
            stream, decoded = round_trip(array, **settings)
        assert_same_bits(reference.decode(stream), decoded)


@pytest.mark.parametrize("mode", ["fast", "dense"])
@pytest.mark.parametrize("dtype", ["f2", ml_dtypes.bfloat16, "f4", "f8", "c8"])
def test_the_format_page_describes_the_streams(dtype, mode):
    array = wind((3, 20, 44), dtype)
    stream, decoded = round_trip(array, **BOTH, mode=mode, limits=(-50, 50), keep=[7.0])
    assert_same_bits(reference.decode(stream), decoded)
    assert_same_bits(gpuzarr.decompress(stream, region=np.s_[2, 3:9]), decoded[2, 3:9])
    assert_same_bits(round_trip(array, **BOTH, limits=(-50, 50), keep=[7.0])[1], decoded)
    info = gpuzarr.inspect(stream)
    assert (info.pointwise_error, info.abs_error, info.format_version) == (1e-2, 1e-3, 2)
    assert (info.limits, info.keep) == ((-50, 50), (7.0,))


def test_it_is_smaller_than_under_either_bound_alone():
    floored = len(gpuzarr.compress(wind(), **BOTH))
    assert all(floored < 0.9 * len(gpuzarr.compress(wind(), **{k: v})) for k, v in BOTH.items())


def test_special_values_kept_values_and_limits_hold():
    array = wind()
    array[0, :5], array[1, 2, 3], array[2, :, 7], array[3, 0, 0] = np.nan, -np.inf, 0.5, -0.0
    array[4, 0] = np.linspace(0.49, 0.51, 44)
    array[4, 1] = np.linspace(0.0001, 0.0012, 44)
    _, decoded = round_trip(array, **BOTH, keep=[0.5, 0], limits=(0.0007, 2.01))
    for kept in (0.5, 0):
        np.testing.assert_array_equal(decoded == kept, array == kept)
    assert bits(decoded)[3, 0, 0] == bits(array)[3, 0, 0]
    inside = decoded[(array >= 0.0007) & (array < 2.01)].astype(float)
    assert 0.0007 <= inside.min() < inside.max() < 2.01


@pytest.mark.parametrize("floor", [0.0, -1.0, math.inf, math.nan])
def test_a_header_with_no_sound_floor_is_refused(floor):
    stream = bytearray(gpuzarr.compress(wind((40,)), **BOTH))
    struct.pack_into("<d", stream, int.from_bytes(stream[6:8], "little") - 12, floor)
    with pytest.raises(gpuzarr.CorruptStreamError, match="malformed"):
        gpuzarr.decompress(reseal(bytes(stream)))


def test_a_gpu_writes_and_reads_the_same_bytes(cupy):
    array = wind()
    array[0, :5] = np.nan
    stream = gpuzarr.compress(cupy.asarray(array), **BOTH)
    assert stream.get().tobytes() == gpuzarr.compress(array, **BOTH)
    assert_same_bits(gpuzarr.decompress(stream).get(), round_trip(array, **BOTH)[1])


def test_the_comparison_is_exact_on_both_devices(cupy):
    up = math.nextafter
    pairs = {
        (0.0, 0.5): 0, (0.0, up(0.5, 1)): 1, (0.25, -0.25): 0, (-1e-300, 0.5): 1, (-0.0, 0.0): 0,
        (4.0, 5.0): 0, (4.0, up(5, 6)): 1, (4.0, up(3, 2)): 1, (2.0, 2.5): 0, (1.0, 1.6): 1,
    }  # fmt: skip
    for pair, over in pairs.items():
        for place in (np.array, cupy.asarray):
            stats = ErrorStats(0.25, is_pointwise=True, floor=0.5)
            stats.add(*(place(np.array([value])) for value in pair), ())
            assert stats.over_bound == over, pair
            assert stats.max_share == abs(pair[1] - pair[0]) / max(abs(pair[0]), 2)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_both_zarr_codecs_take_it_and_a_partial_write_moves_nothing_else(zarr_format, tmp_path):
    codecs = {"serializer": GPUZarrCodec(**BOTH), "compressors": None}
    codecs = codecs if zarr_format == 3 else {"compressors": GPUZarr(**BOTH)}
    array = wind()
    zarr.create_array(tmp_path, data=array, zarr_format=zarr_format, **codecs)
    stored = zarr.open_array(tmp_path, mode="r+")
    stored[3, 4] = array[3, 4] = 0.123
    assert_same_bits(stored[...], round_trip(array, **BOTH)[1])


def test_a_compressed_array_takes_it_but_has_no_sum():
    held = pickle.loads(pickle.dumps(gpuzarr.CompressedArray(wind(), **BOTH)))
    assert (held.pointwise_error, held.abs_error) == (1e-2, 1e-3)
    assert_same_bits(held[...], round_trip(wind(), **BOTH)[1])
    even = gpuzarr.CompressedArray(wind(), abs_error=1e-3)
    for a, b in [(held, held), (held, even), (even, held)]:
        with pytest.raises(UsageError, match="no even grid"):
            a + b


@pytest.mark.parametrize(
    "flags",
    [
        "--pointwise-error 1e-2 --abs-error 1e-3",
        "--field *:pointwise=1e-2,abs=1e-3",
        "--recipe r.toml",
    ],
)
def test_the_command_takes_it_and_verifies_it(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", wind())
    (tmp_path / "r.toml").write_text("pointwise_error = 1e-2\nabs_error = 1e-3\n")
    assert main(["compress", "in.npy", "out", *flags.split()]) == 0
    assert "0.01 of each value, at least 0.001" in capsys.readouterr().out
    assert_same_bits(zarr.open_array("out")[...], round_trip(wind(), **BOTH)[1])
    assert main(["verify", "out", "--against", "in.npy", "--json"]) == 0
    [verdict] = json.loads(capsys.readouterr().out)["arrays"]
    assert (verdict["pointwise_error"], verdict["abs_error"]) == (1e-2, 1e-3)
    assert 0.9e-2 < verdict["max_pointwise_error"] <= 1e-2


def test_verify_counts_the_values_that_are_over_both_bounds():
    array = wind()
    array[0, 0, :4] = 0, 0, 64, 64
    store = zarr.storage.MemoryStore()
    zarr.create_array(store, data=array, serializer=GPUZarrCodec(**BOTH), compressors=None)
    array[0, 0, :4] = 0.0009, 0.0011, 64.3, 66
    [problem] = gpuzarr.verify_store(store, array).problems
    assert problem.startswith(
        "2 values of / are off by more than 0.01 of their size, and more than 0.001"
    )
