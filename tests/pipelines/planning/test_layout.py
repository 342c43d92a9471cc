import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuzarr.indexing.regular_grid import RegularGrid
from gpuzarr.pipelines.planning.layout import plan_layout, rereads
from gpuzarr.sources.core.protocol import SourceArray


def array_of(shape, **options):
    return SourceArray("", shape, np.dtype("f4"), None, **options)


def planned(shape, shards=None, **options):
    return plan_layout(array_of(shape, **options), None, shards, sharded=True)


@given(st.lists(st.integers(0, 50_000), max_size=4).map(tuple))
def test_default_pieces_have_a_bounded_size_and_nest(shape):
    layout = planned(shape)
    assert math.prod(layout.chunks) * 4 <= 4 << 20
    assert math.prod(layout.shards) * 4 <= 64 << 20
    assert not any(shard % chunk for shard, chunk in zip(layout.shards, layout.chunks, strict=True))


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(1, 5)), max_size=3))
def test_shards_cover_each_value_once(axes):
    layout = planned(tuple(n for n, _ in axes), tuple(n for _, n in axes))
    covered = np.zeros(layout.shape, int)
    for block in layout.blocks.regions():
        for number in layout.objects.overlapping(block):
            covered[layout.objects.region(number)] += 1
    assert (covered == 1).all()


def test_chunks_divide_the_shards_that_were_asked_for():
    layout = planned((999, 999, 999), shards=(243, 625, 343))
    assert math.prod(layout.chunks) * 4 <= 4 << 20
    assert not any(shard % chunk for shard, chunk in zip(layout.shards, layout.chunks, strict=True))


def test_shards_follow_the_sources_memory_order():
    assert planned((2048,) * 3).shards == (16, 512, 2048)
    assert planned((2048,) * 3, fortran_order=True).shards[0] == 256


@pytest.mark.parametrize("sharded", [True, False])
@pytest.mark.parametrize(
    ("shape", "native"),
    [
        ((8760, 721, 1440), (1, 721, 1440)),
        ((8760, 721, 1440), (8760, 5, 5)),
        ((8760, 37, 721, 1440), (24, 1, 100, 100)),
        ((5000,) * 3, (500,) * 3),
        ((5000,) * 3, (100, 1009, 1009)),
        ((10**9, 3), (10_000, 1)),
        ((10**6,), (2,)),
    ],
)
def test_each_chunk_of_the_source_is_decoded_once(shape, native, sharded):
    layout = plan_layout(array_of(shape, chunks=native), None, None, sharded=sharded)
    assert all(b >= n or b % c == 0 for b, c, n in zip(layout.block, native, shape, strict=True))
    assert math.prod(layout.chunks) * 4 <= 8 << 20
    assert math.prod(layout.objects.piece) * 4 <= 128 << 20
    assert math.prod(layout.block) * 4 <= max(128 << 20, math.prod(native) * 4.5)


def test_small_shards_are_read_together_from_a_large_chunk():
    array = array_of((4000, 4000), chunks=(1000, 1000))
    assert plan_layout(array, None, (100, 100), sharded=True).block == (1000, 1000)


@given(st.lists(st.tuples(*[st.integers(1, 12)] * 3), min_size=1, max_size=3))
def test_rereads_are_counted_right(axes):
    shape, native, block = map(tuple, zip(*axes, strict=True))
    chunks = RegularGrid(shape, native)
    reads = sum(len(list(chunks.overlapping(r))) for r in RegularGrid(shape, block).regions())
    assert rereads(array_of(shape, chunks=native), block) == pytest.approx(reads / chunks.count)
