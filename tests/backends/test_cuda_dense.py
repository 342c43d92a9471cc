"""The dense mode, pointwise bounds and the further types, on the emulator and on a GPU."""

import numpy as np
import pytest

import gpuzarr
from gpuzarr.backends.choice import choose_backend
from gpuzarr.backends.cuda import launch
from gpuzarr.format.header import make_header
from gpuzarr.format.settings import Settings
from tests.backends.test_cuda import outcome
from tests.emulator.library import SCHEDULES
from tests.format.small_tiles import retiled
from tests.format.test_assembled_spans import ALLOWED, FORBIDDEN
from tests.support import awkward
from tests.support.cases import (
    AWKWARD,
    CORPUS,
    FLOAT_TYPES,
    INTEGER_TYPES,
    corpus_case,
    random_case,
)
from tests.support.tampering import reseal


def assert_matches_cpu(cupy, array, settings):
    expected = gpuzarr.compress(array, **settings)
    assert gpuzarr.compress(array, device="cuda", **settings) == expected
    decoded = gpuzarr.decompress(expected, device="cuda").get()
    assert decoded.tobytes() == gpuzarr.decompress(expected).astype(decoded.dtype).tobytes()
    return len(expected)


def pointwise(settings, seed):
    others = {key: settings[key] for key in ("keep", "limits") if key in settings}
    return others | {"pointwise_error": [2**-10, 0.3, 1e-2, 1e-6, 1e-13][seed % 5]}


@pytest.mark.parametrize(("array", "bound"), AWKWARD)
def test_awkward_arrays_give_the_cpus_bytes(cupy, array, bound):
    for settings in ({"abs_error": bound}, {"pointwise_error": 1e-3}, {"lossless": True}):
        assert_matches_cpu(cupy, array, settings | {"mode": "dense"})
    assert_matches_cpu(cupy, array, {"pointwise_error": 1e-3})


@pytest.mark.parametrize("dtype", FLOAT_TYPES + INTEGER_TYPES)
def test_mixed_cases_give_the_cpus_bytes_under_every_schedule(cupy, dtype):
    shorter = 0
    for seed in range(24 if dtype in FLOAT_TYPES else 14):
        if hasattr(cupy, "machine"):
            cupy.machine.schedule = SCHEDULES[seed % 3]
        array, settings = random_case(dtype, seed)
        if dtype in FLOAT_TYPES and seed % 2:
            assert_matches_cpu(cupy, array, settings := pointwise(settings, seed))
        size = assert_matches_cpu(cupy, array, settings | {"mode": "dense"})
        shorter += size < len(gpuzarr.compress(array, **settings))
    assert shorter >= 2  # so that dense spans were among them


@pytest.mark.small
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_masks_gaps_ragged_edges_and_raw_tiles_in_one_span(cupy, dtype):
    array = awkward.field((11, 37, 45), dtype)
    array[:, 5:19, 20:] = np.nan
    array[:6, :19] = (
        np.random.default_rng(0)
        .integers(0, 256, array[:6, :19].nbytes, "u1")
        .view(dtype)
        .reshape(6, 19, 45)
    )
    for settings in ({"abs_error": 1e-3}, {"lossless": True}, {"pointwise_error": 1e-3}):
        size = assert_matches_cpu(cupy, array, settings | {"mode": "dense"})
        assert size < len(gpuzarr.compress(array, **settings))


@pytest.mark.small
@pytest.mark.parametrize(
    "tile_shape", [(1, 9, 1), (3, 5, 2), (1, 6, 7), (3, 4, 8), (1, 6, 9), (3, 1, 17), (1, 1, 43)]
)
def test_rows_that_end_anywhere_in_a_group_give_the_cpus_bytes(cupy, tile_shape):
    """The last tile along each axis is cut short."""
    array = awkward.field((5, 11, 45))[:, :, : 3 * tile_shape[2] + 1].copy()
    header = make_header(array.shape, array.dtype, Settings(abs_error=1e-3, mode="dense"))
    header = retiled(header, tile_shape, (1, 1, 0))
    gpu, cpu = choose_backend("cuda", None), choose_backend("cpu", None)
    [expected], [stream] = cpu.encode(header, [array]), gpu.encode(header, [gpu.place(array)])
    assert stream.get().tobytes() == expected
    body = np.frombuffer(expected, "u4", offset=len(header.encoded))
    assert body[header.index_words] == 3  # the first span is dense
    decoded = gpuzarr.decompress(stream).get()
    assert decoded.tobytes() == gpuzarr.decompress(expected).tobytes()


@pytest.mark.parametrize("dtype", ["bfloat16", "c8", ">c16"])
def test_bfloat16_and_complex_give_the_cpus_bytes(cupy, dtype):
    if dtype == "bfloat16":
        dtype = pytest.importorskip("ml_dtypes").bfloat16
    for seed in range(6):
        array, settings = random_case("f4", seed)
        if np.dtype(dtype).kind == "c":
            array = np.stack([array, array[::-1]], -1).copy().view("c8")[..., 0]
        settings = pointwise(settings, seed) if seed % 2 else settings
        assert_matches_cpu(
            cupy, array.astype(dtype), settings | {"mode": ["fast", "dense"][seed // 3]}
        )


def test_a_view_of_a_complex_gpu_array_is_read_and_filled_in_place(cupy):
    array = (awkward.field() + 1j * awkward.field(seed=1)).astype("c8")
    on_gpu, view = cupy.asarray(array), np.s_[::2, 1::3]
    stream = gpuzarr.compress(on_gpu[view], range_error=0.01)
    assert stream.get().tobytes() == gpuzarr.compress(array[view], range_error=0.01)
    gpuzarr.decompress(stream, out=on_gpu[view])
    array[view] = gpuzarr.decompress(stream, device="cpu")
    assert on_gpu.get().tobytes() == array.tobytes()


@pytest.mark.parametrize("name", CORPUS)
def test_real_data_gives_the_cpus_bytes(cupy, corpus, name):
    array, settings = corpus_case(corpus, name, 1e-3)
    rows = max(9, 140_000 * len(array) // array.size)
    assert_matches_cpu(cupy, array[-rows:], settings | {"mode": "dense"})


@pytest.mark.small
def test_a_batch_goes_in_waves_that_cut_across_its_chunks(cupy, monkeypatch):
    monkeypatch.setattr(launch, "_WAVE_SPANS", 4)
    chunks = [awkward.field((70, 90), seed=seed) for seed in range(3)]
    chunks[1][:20] = np.random.default_rng(0).normal(size=(20, 90)) * 1e30
    header = make_header((70, 90), np.dtype("f4"), Settings(abs_error=0.01, mode="dense"))
    header = retiled(header, (1, 6, 16))
    gpu, cpu = choose_backend("cuda", None), choose_backend("cpu", None)
    streams = gpu.encode(header, [gpu.place(chunk) for chunk in chunks])
    outs = [gpu.empty(header) for _ in chunks]
    gpu.decode(header, [stream[len(header.encoded) :] for stream in streams], outs)
    assert header.span_count == 3
    for expected, stream, out in zip(cpu.encode(header, chunks), streams, outs, strict=True):
        assert stream.get().tobytes() == expected
        assert out.get().tobytes() == gpuzarr.decompress(expected).tobytes()


@pytest.mark.small
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_damaged_and_forged_streams_fare_as_on_the_cpu(cupy, dtype):
    array = awkward.field((36, 40), dtype)
    array[3:9, :20] = np.nan
    header = make_header(array.shape, array.dtype, Settings(abs_error=0.01, mode="dense"))
    header = retiled(header, (1, 12, 16))
    [stream], outcomes = choose_backend("cpu", None).encode(header, [array]), set()
    for position in [*range(len(header.encoded), 130), *range(130, 480, 5)]:
        damaged = bytearray(stream)
        damaged[position] ^= 1 << position % 8
        for variant in (bytes(damaged), reseal(bytes(damaged))):
            expected = outcome(variant, "cpu")
            assert outcome(variant, "cuda") == expected
            outcomes.add(expected[1].split()[-1] if isinstance(expected, tuple) else "decoded")
    assert {"malformed", "match", "decoded"} <= outcomes


@pytest.mark.parametrize("name", [*ALLOWED, *FORBIDDEN])
def test_spans_at_the_edge_of_the_rules_fare_as_on_the_cpu(cupy, name):
    stream = (ALLOWED | FORBIDDEN)[name]
    assert outcome(stream, "cuda") == outcome(stream, "cpu")
    assert isinstance(outcome(stream, "cuda"), bytes) == (name in ALLOWED)
