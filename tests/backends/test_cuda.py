"""The CUDA kernels through the real launch code: on the emulator, and on a GPU if there is one."""

import numpy as np
import pytest

import gpuzarr
from gpuzarr.backends.choice import choose_backend
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import Settings
from tests.emulator.library import SCHEDULES
from tests.format.small_tiles import compress_in_tiles, retiled
from tests.support import awkward
from tests.support.cases import (
    AWKWARD,
    CORPUS,
    FLOAT_TYPES,
    INTEGER_TYPES,
    corpus_case,
    random_case,
)
from tests.support.checks import assert_same_bits, assert_within
from tests.support.tampering import reseal


def assert_matches_cpu(cupy, array, settings):
    expected = gpuzarr.compress(array, **settings)
    assert gpuzarr.compress(array, device="cuda", **settings) == expected
    decoded = gpuzarr.decompress(cupy.asarray(np.frombuffer(expected, "u1")))
    assert isinstance(decoded, cupy.ndarray)
    assert_same_bits(decoded.get(), gpuzarr.decompress(expected))


@pytest.mark.small
@pytest.mark.parametrize(("array", "bound"), AWKWARD)
def test_awkward_arrays_give_the_cpus_bytes(cupy, array, bound):
    assert_matches_cpu(cupy, array, {"abs_error": bound})


@pytest.mark.parametrize("schedule", SCHEDULES[:2])
def test_awkward_arrays_give_the_cpus_bytes_whichever_threads_run_ahead(emulated, schedule):
    emulated.machine.schedule = schedule
    for _, array, bound in awkward.cases():
        assert_matches_cpu(emulated, array, {"abs_error": bound})


@pytest.mark.small
@pytest.mark.parametrize("dtype", FLOAT_TYPES + INTEGER_TYPES)
def test_every_type_gives_the_cpus_bytes(cupy, dtype):
    for seed in range(8):
        assert_matches_cpu(cupy, *random_case(dtype, seed))


@pytest.mark.parametrize("dtype", FLOAT_TYPES + INTEGER_TYPES)
def test_mixed_cases_give_the_cpus_bytes_under_every_schedule(cupy, dtype):
    for seed in range(100, 250 if dtype in FLOAT_TYPES else 130):
        if hasattr(cupy, "machine"):
            cupy.machine.schedule = SCHEDULES[seed % 3]
        assert_matches_cpu(cupy, *random_case(dtype, seed))


@pytest.mark.parametrize("name", CORPUS)
def test_real_data_gives_the_cpus_bytes(cupy, corpus, name):
    for range_error in (1e-2, 1e-4, 1e-7):
        array, settings = corpus_case(corpus, name, range_error)
        rows = max(9, 60_000 * len(array) // array.size)
        assert_matches_cpu(cupy, array[len(array) // 3 :][:rows], settings)


@pytest.mark.small
@pytest.mark.parametrize("length", [1, 31, 33, 4095, 4097])
def test_no_length_is_read_or_written_out_of_bounds(cupy, length):
    array = awkward.field((length,))
    assert_matches_cpu(cupy, array, {"abs_error": 1e-3})
    fenced = cupy.asarray(np.full(length + 16, 777, "f4"))
    gpuzarr.decompress(gpuzarr.compress(array, abs_error=1e-3), out=fenced[8:-8])
    assert set(fenced.get()[:8]) == set(fenced.get()[-8:]) == {777}
    assert_within(fenced.get()[8:-8], array, 1e-3)


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
@pytest.mark.parametrize(
    "tile",
    [(16, 8, 32), (8, 16, 32), (4, 32, 32), (1, 64, 64), (1, 8, 512), (1, 2, 2048), (1, 1, 4096)],
)
def test_full_tiles_of_any_shape_give_the_cpus_bytes(cupy, dtype, tile):
    array = (awkward.field((tile[0], tile[1] + 1, tile[2] + 8)) + 10).astype(dtype)
    expected = compress_in_tiles(array, tile, abs_error=0.01)
    assert compress_in_tiles(array, tile, abs_error=0.01, device="cuda") == expected
    assert_same_bits(
        gpuzarr.decompress(expected, device="cuda").get(), gpuzarr.decompress(expected)
    )


@pytest.mark.small
@pytest.mark.parametrize("columns", [8, 16, 21, 32, 40, 96])
def test_every_predictor_at_every_width_gives_the_cpus_bytes(cupy, columns):
    # A thread's four groups span several rows, one row, or a part of one.
    shape, rng, tiles = (3, 11, columns), np.random.default_rng(columns), []
    orders = [(0, y, x) for y in range(3) for x in range(3)]
    orders += [(1, y, x) for y in range(2) for x in range(2)]
    for number, order in enumerate(orders * 2):
        # Sparse groups, each of the three ways to pack, and residuals that cannot be doubled.
        size = (0.3, 3, 40, 3e3, 3e5, 2e8)[(number + columns // 8) % 6]
        tile = rng.normal(0, size, shape).round().astype("i8")
        for axis in np.repeat(range(3), order):
            tile = tile.cumsum(axis)
        tiles.append(tile.astype("i4"))
    array = np.concatenate(tiles)
    expected = compress_in_tiles(array, shape)
    assert compress_in_tiles(array, shape, device="cuda") == expected
    assert_same_bits(gpuzarr.decompress(expected, device="cuda").get(), array)


def test_an_index_longer_than_one_sweep_of_its_kernel(cupy):
    # 16,500 tiles of 8 values: the index kernels take 16,384 at a time.
    array = np.arange(16_500 * 8, dtype="i4") // 8
    header = make_header(array.shape, array.dtype, Settings())
    header = retiled(header, (1, 1, 8))
    gpu = choose_backend("cuda", None)
    [stream] = gpu.encode(header, [gpu.place(array)])
    assert stream.get().tobytes() == choose_backend("cpu", None).encode(header, [array])[0]
    assert_same_bits(gpuzarr.decompress(stream).get(), array)


@pytest.mark.small
@pytest.mark.parametrize(
    "view",
    [np.s_[::2, ::-3], np.s_[:, 1:65], np.s_[::-1, 8:], np.s_[5], np.s_[:, 7]],
    ids=["strided", "misaligned", "reversed", "row", "column"],
)
def test_views_of_gpu_arrays_are_read_and_filled_in_place(cupy, view):
    array = awkward.field()
    expected = gpuzarr.compress(array[view], abs_error=0.01)
    on_gpu = cupy.asarray(array)
    stream = gpuzarr.compress(on_gpu[view], abs_error=0.01)
    assert stream.get().tobytes() == expected
    assert_same_bits(on_gpu.get(), array)

    gpuzarr.decompress(stream, out=on_gpu[view])
    array[view] = gpuzarr.decompress(expected)
    assert_same_bits(on_gpu.get(), array)


@pytest.mark.small
def test_big_endian_input_gives_the_values_of_little_endian(cupy):
    little = awkward.field()
    big = little.astype(">f4")
    expected = gpuzarr.decompress(gpuzarr.compress(little, abs_error=0.01))
    # CuPy swaps what it uploads, so big-endian device memory is made by a view.
    on_gpu = cupy.asarray(big.view("u4")).view(">f4")
    for stream in (
        gpuzarr.compress(big, abs_error=0.01, device="cuda"),
        gpuzarr.compress(on_gpu, abs_error=0.01),
    ):
        assert_same_bits(gpuzarr.decompress(stream, device="cuda").get(), expected)
    for device in ("cpu", "cuda"):
        out = cupy.empty(big.shape, "u4").view(">f4")
        gpuzarr.decompress(stream, out=out, device=device)
        assert_same_bits(out.view("u4").get().view(">f4"), expected)


def test_a_lone_negative_zero_keeps_its_sign(cupy):
    assert_matches_cpu(cupy, np.array(-0.0), {"lossless": True})


@pytest.mark.small
@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_range_error_comes_to_the_same_bound(cupy, dtype):
    array = awkward.field((40, 333), dtype)
    array[3], array[7, 9], array[20:] = np.nan, -np.inf, 999
    for values in (array, array[20:], (np.arange(99, dtype=f"u{array.itemsize}") + 5).view(dtype)):
        stream = gpuzarr.compress(cupy.asarray(values), range_error=0.05, keep=999)
        assert stream.get().tobytes() == gpuzarr.compress(values, range_error=0.05, keep=999)


def test_results_land_where_the_arguments_say(cupy):
    array = awkward.field()
    stream = gpuzarr.compress(array, abs_error=0.01)
    expected = gpuzarr.decompress(stream)
    on_gpu = gpuzarr.compress(cupy.asarray(array), abs_error=0.01, device="cpu")
    assert isinstance(on_gpu, cupy.ndarray)
    assert on_gpu.get().tobytes() == stream
    assert gpuzarr.inspect(on_gpu) == gpuzarr.inspect(stream)
    assert_same_bits(gpuzarr.decompress(on_gpu, device="cpu"), expected)
    for device in (None, "cpu", "cuda"):
        host_out, gpu_out = np.empty_like(array), cupy.empty(array.shape, "f4")
        assert gpuzarr.decompress(on_gpu, out=host_out, device=device) is host_out
        assert gpuzarr.decompress(stream, out=gpu_out, device=device) is gpu_out
        assert_same_bits(host_out, expected)
        assert_same_bits(gpu_out.get(), expected)


def test_any_object_with_the_cuda_array_interface_is_taken(cupy):
    array = awkward.field()
    on_gpu = cupy.asarray(array)

    class Foreign:
        __cuda_array_interface__ = on_gpu.__cuda_array_interface__

    assert gpuzarr.compress(Foreign(), abs_error=0.01).get().tobytes() == gpuzarr.compress(
        array, abs_error=0.01
    )


@pytest.mark.small
def test_a_stream_at_an_odd_address_is_read(cupy):
    stream = gpuzarr.compress(awkward.field(), abs_error=0.01)
    shifted = cupy.asarray(np.frombuffer(b"\0" + stream, "u1"))[1:]
    assert_same_bits(gpuzarr.decompress(shifted).get(), gpuzarr.decompress(stream))


@pytest.mark.small
def test_a_batch_gives_each_chunk_its_own_stream(cupy):
    chunks = [awkward.field((70, 90), seed=seed) for seed in range(5)]
    chunks[2][:] = np.nan
    header = make_header((70, 90), np.dtype("f4"), Settings(abs_error=0.01))
    gpu = choose_backend("cuda", None)
    streams = gpu.encode(header, [gpu.place(chunk) for chunk in chunks])
    outs = [gpu.empty(header) for _ in chunks]
    gpu.decode(header, [stream[len(header.encoded) :] for stream in streams], outs)
    for chunk, stream, out in zip(chunks, streams, outs, strict=True):
        assert stream.get().tobytes() == gpuzarr.compress(chunk, abs_error=0.01)
        assert_within(out.get(), chunk, 0.01)


def test_a_batch_takes_no_more_launches_than_one_chunk(emulated):
    header = make_header((70, 90), np.dtype("f4"), Settings(abs_error=0.01))
    gpu = choose_backend("cuda", None)
    gpu.tested_for(header)
    emulated.machine.launches.clear()
    gpu.encode(header, [gpu.place(awkward.field((70, 90))) for _ in range(6)])
    assert [(kernel, blocks[1]) for kernel, blocks, _ in emulated.machine.launches] == [
        ("encode_tiles", 6),
        ("measure_index", 6),
        ("gather_tiles", 6),
    ]


def test_a_gpu_array_never_leaves_the_device(emulated):
    array = emulated.asarray(awkward.field((40, 64, 96)))
    gpuzarr.compress(array[:1], abs_error=1)  # the self-test
    machine = emulated.machine
    machine.bytes_to_host = machine.bytes_to_device = 0
    stream = gpuzarr.compress(array, range_error=1e-4)
    decoded = gpuzarr.decompress(stream)
    assert machine.bytes_to_host + machine.bytes_to_device < 2048 < stream.size // 50
    assert_within(decoded.get(), array.get(), gpuzarr.inspect(stream).abs_error)


def test_work_runs_on_the_gpu_that_has_the_array(emulated):
    with emulated.cuda.Device(1):
        array = emulated.asarray(awkward.field())
    stream = gpuzarr.compress(array, abs_error=0.01)
    assert stream.device.id == gpuzarr.decompress(stream).device.id == 1


def outcome(stream, device):
    try:
        decoded = gpuzarr.decompress(stream, device=device)
    except gpuzarr.GPUZarrError as error:
        return type(error), str(error)
    return (decoded if device == "cpu" else decoded.get()).tobytes()


@pytest.mark.small
@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
def test_damaged_and_forged_streams_fare_as_on_the_cpu(cupy, dtype):
    rng, outcomes = np.random.default_rng(5), set()
    for seed in range(12):
        array, settings = random_case(dtype, seed)
        stream = gpuzarr.compress(array[(slice(24),) * array.ndim][..., :300], **settings)
        for _ in range(12):
            damaged = bytearray(stream)
            position = min(int(rng.exponential(60)) + stream[6], len(stream) - 1)
            damaged[position] ^= 1 << rng.integers(8)
            for variant in (bytes(damaged), reseal(bytes(damaged)), stream[: position // 4 * 4]):
                expected = outcome(variant, "cpu")
                assert outcome(variant, "cuda") == expected
                outcomes.add(type(expected))
    assert outcomes == {bytes, tuple}
