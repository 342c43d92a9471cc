"""Indexing by arrays of integers and booleans, beside NumPy's."""

import numpy as np
import pytest

import gpuzarr
from gpuzarr import CompressedArray
from gpuzarr.backends.arrays import to_host
from gpuzarr.backends.cpu import CpuBackend
from tests.compressed_array.test_array import direct
from tests.support.checks import assert_same_bits
from tests.support.indices import holed_field

SHAPE, CHUNKS = (5, 7, 6), (2, 4, 4)
MASK = np.random.default_rng(0).random(SHAPE) < 0.3
S = np.s_
INDICES = [
    S[[4, 0, -1, 2]],
    S[:, [6, 1, 1]],
    S[..., np.array([[5, 0], [1, 1]], "u1")],
    S[[0, 4], [1, 6], [5, 2]],
    S[[0, 4], ::-2, [5, 2]],
    S[::-1, [1, 2], 3],
    S[2, :, [0, 5]],
    S[:, [0, 1], ..., [0, 5]],
    S[:, [0, 1], None, [0, 5]],
    S[None, 1:, (0, 1), None],
    S[range(1, 4), None, 3:],
    np.ix_([3, 0], MASK[0, :, 0], [5, 5, 0]),
    S[MASK],
    S[MASK[:, :, 0]],
    S[1:4, MASK[0]],
    S[MASK[:, 0, 0].tolist(), 1::3, -1],
    S[np.zeros(SHAPE, bool)],
    S[[]],
    S[2:2, [1]],
    S[True],
    S[:, np.False_],
    S[1, True, [2, 3]],
    S[np.arange(MASK.size).reshape(SHAPE) % 100 == 7],
    S[MASK & (np.arange(5) != 2)[:, None, None] & (np.arange(5) != 3)[:, None, None]],
]


def follow_numpy(indices, dtype, place=np.asarray, **settings):
    array = holed_field(SHAPE, dtype, 0)
    held = CompressedArray(place(array), chunks=CHUNKS, **settings)
    expected = direct(array, **settings)
    for step, index in enumerate(indices):
        assert_same_bits(to_host(held[index]), expected[index])
        wanted = expected[index].shape
        values = holed_field(wanted[step % (len(wanted) + 1) :], dtype, step + 1)
        held[index] = place(values) if step % 2 else values
        expected[index] = direct(values, **settings)
        assert_same_bits(np.asarray(held), expected)
    return held


@pytest.mark.parametrize(
    ("dtype", "settings"),
    [("f4", {"abs_error": 0.01}), ("c8", {"pointwise_error": 0.01}), (">i2", {"mode": "dense"})],
)
def test_it_reads_and_writes_as_numpy_does(dtype, settings):
    follow_numpy(INDICES, dtype, **settings)


def test_it_does_so_on_a_gpu_with_the_cpus_bytes(cupy):
    indices = [INDICES[n] for n in (1, 4, 11, 12, 14, 17)]
    on_gpu = follow_numpy(indices, "f4", cupy.asarray, abs_error=0.01)
    on_cpu = follow_numpy(indices, "f4", abs_error=0.01)
    assert on_gpu.__getstate__()["streams"] == on_cpu.__getstate__()["streams"]
    picked = on_gpu[cupy.asarray(MASK)]
    assert type(picked) is cupy.ndarray
    assert_same_bits(picked.get(), on_cpu[MASK])


def test_only_the_chunks_with_points_are_encoded_again(monkeypatch):
    held = CompressedArray(np.zeros((40, 40), "i4"), chunks=(10, 10))
    shapes, encode = [], CpuBackend.encode
    monkeypatch.setattr(
        CpuBackend, "encode", lambda cpu, h, a: shapes.append(h.shape) or encode(cpu, h, a)
    )
    held[[0, 39, 1, 0], [0, 39, 1, 0]] = [1, 2, 3, 4]
    assert len(shapes) == 2
    assert held[[0, 1, 39], [0, 1, 39]].tolist() == [4, 3, 2]


def test_what_is_written_to_a_sum_is_rounded_as_by_a_slice():
    term = CompressedArray(holed_field((50,), "f4", 0), abs_error=0.1)
    ours, theirs = term + term, term + term
    ours[[3, 4]] = theirs[3:5] = [0.123, 7.77]
    ours[np.arange(50) > 40] = theirs[41:] = 0.33
    assert_same_bits(ours[...], theirs[...])


def test_an_array_may_index_itself_and_one_with_no_axes_takes_a_boolean():
    flags = CompressedArray([True, False, True])
    flags[flags] = False
    assert not flags[...].any()
    single = CompressedArray(3)
    single[True] = 4
    assert (single[True].tolist(), single[False].tolist()) == ([4], [])


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (S[[5]], "index 5 is outside axis 0"),
        (S[:, [-8]], "index -8 is outside axis 1"),
        (S[np.array([2**64 - 1], "u8")], f"index {2**64 - 1} is outside"),
        (S[[0.0]], "not float64"),
        (S[[0], 1.5], "not float64"),
        (S[[[0], [1, 2]]], "no regular array"),
        (S[[0, 1], [0, 1, 2]], "do not broadcast"),
        (S[MASK[0]], r"mask of shape \(7, 6\)"),
        (S[MASK, 0], "names 4 axes"),
        (S[..., [0], ...], "only one ellipsis"),
    ],
)
def test_a_wrong_index_is_an_index_error_that_alters_nothing(index, message):
    held = CompressedArray(np.ones(SHAPE, "i1"))
    with pytest.raises(IndexError, match=message):
        held[index]
    with pytest.raises(gpuzarr.GPUZarrError, match=message):
        held[index] = 0
    assert held[...].all()


def test_values_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match=r"values of shape \(3,\)"):
        CompressedArray([1, 2, 3])[[0, 1]] = [4, 5, 6]
