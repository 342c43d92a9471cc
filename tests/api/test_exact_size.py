"""`compress(exact_size=True)`: the same bytes, in less memory."""

import sys

import numpy as np
import pytest

import gpuzarr
from gpuzarr.backends.cuda import launch
from gpuzarr.format.modes import GRID_MODES
from tests.format.small_tiles import compress_in_tiles
from tests.support import awkward
from tests.support.cases import AWKWARD
from tests.support.indices import holed_field

pytestmark = pytest.mark.parametrize("mode", GRID_MODES)
MIB = 1 << 20


@pytest.mark.parametrize(("array", "bound"), AWKWARD)
def test_awkward_arrays_give_the_same_bytes(mode, array, bound):
    expected = gpuzarr.compress(array, abs_error=bound, mode=mode)
    assert gpuzarr.compress(array, abs_error=bound, mode=mode, exact_size=True) == expected


@pytest.mark.parametrize("threads", [1, 5])
def test_a_stream_of_several_slabs_gives_the_same_bytes(mode, threads):
    array = np.random.default_rng(0).normal(size=(30, 256, 256))
    expected = gpuzarr.compress(array, lossless=True, mode=mode)
    stream = gpuzarr.compress(array, lossless=True, mode=mode, exact_size=True, threads=threads)
    assert stream == expected
    assert len(stream) > 12 * MIB


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_the_stream_is_in_memory_only_once(mode):
    """It has about 30 MiB."""
    from gpuzarr.bench.parts import memory

    assert memory._in_new_process(48 * MIB, mode, True, 2) < 16 * MIB


@pytest.mark.small
@pytest.mark.parametrize("shape", [(7, 21, 43), (4, 16, 64), (0, 5, 5)], ids=str)
def test_a_gpu_gives_the_same_bytes_a_span_at_a_time(mode, cupy, shape, monkeypatch):
    monkeypatch.setattr(launch, "_EXACT_SIZE_SCRATCH", 1)
    array, tile = holed_field(shape, "f4", 1), (2, 4, 16)
    expected = compress_in_tiles(array, tile, abs_error=1, mode=mode)
    on_gpu = compress_in_tiles(cupy.asarray(array), tile, abs_error=1, mode=mode, exact_size=True)
    assert on_gpu.get().tobytes() == expected


def test_a_gpu_takes_no_more_than_the_stream_and_its_scratch(mode, emulated, monkeypatch):
    scratch = (1 if mode == "fast" else 3) * MIB
    monkeypatch.setattr(launch, "_EXACT_SIZE_SCRATCH", scratch)
    array, machine = emulated.asarray(awkward.field((24, 128, 128))), emulated.machine
    extra = {}
    for exact_size in (False, True):
        machine.most_allocated = held = machine.allocated
        stream = gpuzarr.compress(array, abs_error=0.1, mode=mode, exact_size=exact_size)
        extra[exact_size] = machine.most_allocated - held - stream.size
    assert extra[True] <= scratch < extra[False]


def test_the_flag_is_true_or_false(mode):
    with pytest.raises(TypeError, match="exact_size must be True or False, not 'no'"):
        gpuzarr.compress(awkward.field(), abs_error=1, mode=mode, exact_size="no")
