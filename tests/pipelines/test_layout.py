import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gpuzarr.pipelines.layout import plan_layout
from gpuzarr.sources.protocol import Source


def planned(shape, shards=None, fortran_order=False):
    return plan_layout(
        Source("test", None, shape, np.dtype("f4"), None, fortran_order), None, shards
    )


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
    for number in range(layout.shard_count):
        covered[layout.shard_region(number)] += 1
    assert (covered == 1).all()


def test_chunks_divide_the_shards_that_were_asked_for():
    layout = planned((999, 999, 999), shards=(243, 625, 343))
    assert math.prod(layout.chunks) * 4 <= 4 << 20
    assert not any(shard % chunk for shard, chunk in zip(layout.shards, layout.chunks, strict=True))


def test_shards_follow_the_sources_memory_order():
    assert planned((2048,) * 3).shards == (64, 128, 2048)
    assert planned((2048,) * 3, fortran_order=True).shards[0] == 1024
