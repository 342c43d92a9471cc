"""Where CuPy differs from NumPy, or one version from another: types, streams and pools."""

import ml_dtypes
import numpy as np
import pytest

import gpuzarr
from gpuzarr.backends.choice import choose_backend
from gpuzarr.backends.cuda import gpu
from gpuzarr.backends.cuda.pinned import PinnedRing
from gpuzarr.backends.cuda.self_tested import self_tested_backend
from gpuzarr.backends.outs import may_overlap
from gpuzarr.backends.selftest import find_fault
from gpuzarr.cluster import allreduce
from gpuzarr.format.elements import element_of
from tests.cluster.collectives.threads import on_ranks
from tests.support import awkward
from tests.support.checks import assert_same_bits, assert_within


class Foreign:
    """Another library's array over the same memory."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_bfloat16_needs_no_support_from_cupy(cupy):
    if hasattr(cupy, "machine"):
        cupy.machine.knows_bfloat16 = False
    array = awkward.field((9, 40, 50)).astype(ml_dtypes.bfloat16)
    assert find_fault(choose_backend("cuda", None), element_of(array.dtype)) is None
    stream = gpuzarr.compress(array, lossless=True, device="cuda")
    region = np.s_[::2, ::3, ::49]
    part = gpuzarr.decompress(stream, region=region, device="cuda")
    assert_same_bits(part.get(), array[region])
    back = gpuzarr.decompress(gpuzarr.compress(part[:, ::2], lossless=True, device="cpu").get())
    assert_same_bits(back, array[region][:, ::2])
    held = gpuzarr.CompressedArray(array, lossless=True, device="cuda")
    held[2, ::2] = array[2, ::2] = 1
    assert_same_bits(np.asarray(held), array)


def test_nvrtc_is_loaded_before_cupy_13_looks_for_it(emulated, monkeypatch):
    nvrtc, calls = pytest.importorskip("cuda.bindings.nvrtc"), []
    monkeypatch.setattr(nvrtc, "nvrtcVersion", lambda: calls.append("loaded"))
    monkeypatch.setattr(emulated, "__version__", "13.6.0")
    gpu._load_nvrtc.cache_clear()
    gpu.gpu_count()
    assert calls == ["loaded"]


def test_a_gpu_that_is_not_current_is_read_after_the_work_on_its_stream(emulated):
    array = awkward.field()
    with emulated.cuda.Device(1):
        on_other = emulated.asarray(array)
    with emulated.cuda.Stream(non_blocking=True):
        stream = gpuzarr.compress(on_other, lossless=True)
        assert_same_bits(gpuzarr.decompress(stream, device="cpu"), array)


def test_arrays_leave_a_gpu_only_after_its_work(emulated):
    array = awkward.field()
    with emulated.cuda.Device(1):
        held = gpuzarr.CompressedArray(emulated.asarray(array), lossless=True)
    assert_same_bits(np.asarray(held.to("cuda")), array)
    assert_same_bits(emulated.from_dlpack(held).get(), array)


def test_no_work_on_another_librarys_array_outlasts_the_call(emulated):
    array = awkward.field()
    on_gpu = emulated.asarray(array)
    stream = gpuzarr.compress(Foreign(on_gpu), abs_error=0.01, exact_size=True)
    assert not emulated.machine.busy
    gpuzarr.decompress(stream, region=np.s_[:5], out=Foreign(on_gpu[:5]))
    assert not emulated.machine.busy
    on_ranks(1, lambda comm: allreduce(array, comm, abs_error=0.01, out=Foreign(on_gpu)))
    assert not emulated.machine.busy
    assert_within(on_gpu.get(), array, 0.0101)


@pytest.mark.parametrize("other", [np.s_[:2], np.s_[:3], np.s_[:3:-1], np.s_[:2:-1], np.s_[3:3]])
def test_overlap_is_seen_between_two_imports_of_one_tensor(cupy, other):
    array = np.zeros((8, 6), "f4")
    on_gpu = cupy.asarray(array)
    a, b = (cupy.from_dlpack(Foreign(on_gpu[part])) for part in (np.s_[2:4], other))
    assert may_overlap(a, b) == np.may_share_memory(array[2:4], array[other])


def test_a_large_upload_pins_no_copy_of_the_array(emulated):
    array = np.arange(5 << 20, dtype="i4").reshape(5, -1)[::-1]
    placed = choose_backend("cuda", None).place(array)
    assert (emulated.machine.pinned_pool_bytes, emulated.machine.busy) == (0, set())
    assert_same_bits(placed.get(), array)


def test_dropped_buffers_leave_the_pinned_pool(emulated):
    ring = PinnedRing(self_tested_backend().gpu, 1 << 20)
    ring.give_back(ring.take(1000))
    ring.clear()
    assert emulated.machine.pinned_pool_bytes == 0
