"""A CompressedArray beside a NumPy array that holds what the codec would give back."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuzarr
from gpuzarr import CompressedArray
from gpuzarr.backends.arrays import to_host
from gpuzarr.backends.cpu import CpuBackend
from gpuzarr.compressed_array.chunking import choose_chunks
from gpuzarr.format.modes import GRID_MODES
from tests.support import awkward
from tests.support.cases import AWKWARD
from tests.support.checks import assert_same_bits, assert_within
from tests.support.indices import SHAPES, holed_field, random_index

BOUNDS = [
    {"abs_error": 0.01},
    {"abs_error": 0.3, "keep": [60], "limits": (20, 100)},
    {"pointwise_error": 0.01},
    {"lossless": True},
]


def direct(array, **settings):
    return gpuzarr.decompress(gpuzarr.compress(array, **settings)).astype(array.dtype.name)


def follow_numpy(shape, dtype, seed, steps, place=np.asarray, **options):
    """Reads, writes and appends at random."""
    rng, settings = np.random.default_rng(seed), BOUNDS[seed % 4]
    chunks = tuple(int(rng.integers(length // 3, length + 3)) + 1 for length in shape)
    array = holed_field(shape, dtype, seed)
    held = CompressedArray(place(array), **settings, chunks=chunks, **options)
    expected = direct(array, **settings)
    for step in range(steps):
        index = random_index(rng, expected.shape)
        wanted = np.shape(expected[index])
        part = held[index]
        part = part if np.isscalar(part) else to_host(part)
        assert_same_bits(np.asarray(part), np.asarray(expected[index]))

        values = holed_field(wanted[rng.integers(len(wanted) + 1) * (step % 2) :], dtype, step)
        held[index] = place(values) if step % 3 else values
        expected[index] = direct(values, **settings)
        if shape and step % 4 == 0:
            values = holed_field((rng.integers(shape[0] // 2 + 2), *shape[1:]), dtype, step)
            held.append(place(values))
            expected = np.concatenate([expected, direct(values, **settings)])
        assert_same_bits(np.asarray(held), expected)
    return held


@pytest.mark.parametrize("mode", GRID_MODES)
@pytest.mark.parametrize("dtype", ["f4", ">f8", "f2", "c8", "i2"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_it_follows_a_numpy_array(shape, dtype, mode):
    seed = SHAPES.index(shape) + np.dtype(dtype).num
    follow_numpy(shape, dtype, seed, 9, mode=mode, threads=1 + seed % 3)


@pytest.mark.parametrize(
    ("shape", "dtype", "mode"),
    [
        ((), "f8", "fast"),
        ((900, 3), "f4", "fast"),
        ((9, 17, 25), "c8", "fast"),
        ((50, 60), "f4", "dense"),
    ],
    ids=str,
)
def test_it_does_so_on_a_gpu_with_the_cpus_bytes(cupy, shape, dtype, mode):
    on_gpu = follow_numpy(shape, dtype, 1, 5, cupy.asarray, mode=mode)
    on_cpu = follow_numpy(shape, dtype, 1, 5, mode=mode)
    assert (on_gpu.device, type(on_gpu[...])) == ("cuda", cupy.ndarray)
    assert on_gpu.__getstate__()["streams"] == on_cpu.__getstate__()["streams"]


@pytest.mark.parametrize(("array", "bound"), AWKWARD)
def test_awkward_arrays_keep_the_bound(array, bound):
    assert_within(CompressedArray(array, abs_error=bound), array, bound)


def test_it_describes_itself():
    array = awkward.field((70, 90, 110))
    held = CompressedArray(array, range_error=1e-3, mode="dense")
    info = gpuzarr.inspect(gpuzarr.compress(array, range_error=1e-3, mode="dense"))
    for name in ("shape", "dtype", "nbytes", "abs_error", "pointwise_error", "mode"):
        assert getattr(held, name) == getattr(info, name)
    assert (held.ndim, held.size, len(held), held.device) == (3, array.size, 70, "cpu")
    assert held.ratio == held.nbytes / held.compressed_nbytes == pytest.approx(info.ratio, rel=0.05)
    assert 0 < sys.getsizeof(held) - held.compressed_nbytes < 1000
    assert repr(held).startswith("<CompressedArray float32 (70, 90, 110), abs_error=0.0")
    assert type(held[1, 2, 3]) is np.float32
    assert type(held[1, 2, 3, ...]) is np.ndarray
    assert_same_bits(np.stack(list(reversed(held))), np.asarray(held)[::-1])


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [
        ((512, 512, 512), (64, 64, 64)),
        ((0, 256, 256), (1, 256, 256)),
        ((0, 3), (21846, 3)),
        ((2**20, 3), (65536, 3)),
        ((1, 1000, 1000), (1, 504, 504)),
        ((0, 0), (65536, 1)),
    ],
    ids=str,
)
def test_chunks_are_near_cubes_and_leave_room_to_append(shape, chunks):
    assert choose_chunks(shape) == chunks


def test_writes_encode_only_the_chunks_that_they_touch(monkeypatch):
    held = CompressedArray(awkward.field((25, 100, 100)), abs_error=0.01, chunks=(10, 50, 50))
    shapes, encode = [], CpuBackend.encode
    monkeypatch.setattr(
        CpuBackend,
        "encode",
        lambda cpu, header, a: shapes.append(header.shape) or encode(cpu, header, a),
    )
    held[12, 45:55, 7] = 1
    assert shapes == [(10, 50, 50)] * 2
    held.append(np.ones((100, 100)))
    assert shapes[2:] == [(6, 50, 50)] * 4


def test_many_small_writes_lose_nothing_more():
    array = awkward.field((64, 96))
    held = CompressedArray(np.zeros_like(array), abs_error=0.1)
    for row in range(64):
        held[row] = array[row]
    assert_same_bits(held[...], direct(array, abs_error=0.1))


def test_threads_that_write_to_one_chunk_lose_nothing():
    array = awkward.field((200, 300))
    held = CompressedArray(np.zeros_like(array), lossless=True)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(held.__setitem__, range(200), array))
    assert_same_bits(held[...], array)


def test_it_can_be_assigned_to_itself():
    held = CompressedArray(np.arange(50), chunks=(7,))
    held[::-1] = held
    held.append(held)
    assert held[...].tolist() == [*range(49, -1, -1)] * 2


@pytest.mark.parametrize("duplicate", [CompressedArray.copy, copy.copy, copy.deepcopy])
def test_a_copy_has_its_own_values(duplicate):
    held = CompressedArray([1, 2, 3])
    other = duplicate(held)
    other[0], held[1] = 7, 8
    assert (held[...].tolist(), other[...].tolist()) == ([1, 8, 3], [7, 2, 3])


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("i1", 300, "int8 cannot hold 300"),
        ("u8", [1, -1, 1], "uint64 cannot hold -1"),
        ("i4", 0.5, "int32 cannot hold 0.5"),
        ("i4", np.nan, "int32 cannot hold nan"),
        ("i4", np.float16("-inf"), "int32 cannot hold -inf"),
        ("i8", 2.0**63, "int64 cannot hold 9.2"),
        ("i8", [1, 0.5, 1], "int64 cannot hold 0.5"),
        ("i8", [1, np.nan, 1], "int64 cannot hold nan"),
        ("i8", [2**63, -1, 1], f"int64 cannot hold {2**63}"),
        ("f2", 1e6, "float16 cannot hold 1000000"),
        ("f4", 1j, "float32 cannot hold complex128"),
        ("f4", "text", "not <U4"),
        ("f4", [1, 2], r"values of shape \(2,\)"),
        ("f4", np.ma.masked_equal([1, 2, 3], 2), "would lose its mask"),
        ("f4", [np.ma.masked_equal([1, 2, 3], 2)] * 2, "would lose its mask"),
    ],
)
def test_a_write_that_would_lose_a_value_is_refused_and_alters_nothing(dtype, value, message):
    held = CompressedArray(np.ones((4, 3), dtype), lossless=True)
    with pytest.raises(gpuzarr.GPUZarrError, match=message):
        held[1:3] = value
    with pytest.raises(gpuzarr.GPUZarrError, match=message):
        held.append(value)
    assert held[...].tolist() == [[1] * 3] * 4


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        ([1.5], {}, "needs an error bound"),
        (np.empty((0, 4)), {"range_error": 0.1}, "has no range: give abs_error"),
        ([1], {"chunks": (2, 2)}, "a length for each of 1 axes"),
        ([1], {"chunks": (0,)}, "1 or more, not 0"),
        ([1], {"device": "gpu"}, "'cpu' or 'cuda'"),
    ],
)
def test_wrong_settings_are_clear_errors(array, options, message):
    with pytest.raises(gpuzarr.GPUZarrError, match=message):
        CompressedArray(array, **options)


@pytest.mark.parametrize(
    ("dtype", "values"), [("u8", [2**63 + 1, 1]), ("u8", [2**64 - 1, 0]), ("i8", [2**53 + 1, 1.0])]
)
def test_large_integers_in_a_list_are_written_exactly(dtype, values):
    held = CompressedArray(np.zeros((1, 2), dtype))
    held[0] = values
    held.append([values])
    assert held[...].tolist() == [values] * 2


def test_it_iterates_over_its_first_axis_if_it_has_one():
    assert [step.tolist() for step in CompressedArray([[1, 2], [3, 4]])] == [[1, 2], [3, 4]]
    with pytest.raises(TypeError, match="no axes"):
        sum(CompressedArray(3))


def test_it_is_no_out_as_it_has_no_decoded_memory_to_fill():
    held = CompressedArray([1, 2, 3])
    with pytest.raises(TypeError, match="CompressedArray, which cannot be filled"):
        gpuzarr.decompress(gpuzarr.compress([4, 5, 6]), out=held)


def test_only_compressed_bytes_move_between_devices(emulated):
    held, machine = CompressedArray(awkward.field((40, 64, 96)), abs_error=0.1), emulated.machine
    with emulated.cuda.Device(1):
        on_gpu = held.to("cuda")
    back = on_gpu.to("cpu")
    assert machine.bytes_to_device == machine.bytes_to_host == held.compressed_nbytes
    assert (held.device, on_gpu.device, back.device) == ("cpu", "cuda", "cpu")
    assert_same_bits(back[...], held[...])
    on_gpu[3, ::40] = 5
    assert on_gpu[3, ::40].device.id == 1
    assert_within(on_gpu[3, ::40].get(), np.full((2, 96), 5, "f4"), 0.1)


def test_a_gpu_frees_the_streams_that_a_write_replaces(emulated):
    array = emulated.asarray(awkward.field((8, 64, 64)))
    held = CompressedArray(array, abs_error=1e-3, chunks=(1, 64, 64))
    held[1:] = 0
    assert emulated.machine.allocated <= held.compressed_nbytes


class TestPickle:
    def test_it_is_compressed_and_goes_on_working(self):
        array = awkward.field((40, 64, 96))
        held = CompressedArray(array, abs_error=0.1, keep=3, mode="dense")
        pickled = pickle.dumps(held)
        assert len(pickled) < held.compressed_nbytes + 1000
        back = pickle.loads(pickled)
        for each in (held, back):
            each[0, 0, :2] = 3, 3.01
            each.append(array[0])
        assert back.__getstate__() == held.__getstate__()
        assert back[0, 0, 0] == 3 != back[0, 0, 1]

    def test_one_from_a_gpu_returns_to_one_if_there_is_any(self, emulated):
        pickled = pickle.dumps(CompressedArray([1, 2, 3], device="cuda"))
        assert pickle.loads(pickled).device == "cuda"
        emulated.machine.gpus = 0
        assert pickle.loads(pickled)[...].tolist() == [1, 2, 3]

    def test_damage_is_reported(self):
        held = CompressedArray(awkward.field(), abs_error=0.01)
        pickled = bytearray(pickle.dumps(held))
        pickled[len(pickled) // 2] ^= 1
        with pytest.raises(gpuzarr.CorruptStreamError):
            pickle.loads(pickled)[...]

    def test_a_later_version_asks_for_an_upgrade(self):
        held = CompressedArray([1])
        with pytest.raises(gpuzarr.GPUZarrError, match="upgrade gpuzarr"):
            held.__setstate__(held.__getstate__() | {"version": 2})
