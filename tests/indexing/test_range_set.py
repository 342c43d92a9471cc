from hypothesis import given
from hypothesis import strategies as st

from gpuzarr.indexing.range_set import RangeSet

SETS = st.sets(st.integers(0, 24))


@given(SETS, SETS)
def test_runs_behave_as_sets_do(a, b):
    x, y = RangeSet.of(a), RangeSet.of(b)
    assert (x | y, x - y, x & y) == (RangeSet.of(a | b), RangeSet.of(a - b), RangeSet.of(a & b))
    assert (list(x), x.count, bool(x)) == (sorted(a), len(a), bool(a))
    assert {n for n in range(-1, 26) if n in x} == a
    assert list(x.at(range(len(a)))) == sorted(a)


def test_a_spread_takes_both_ends():
    assert list((RangeSet.span(10, 13) | RangeSet.span(10**15, 10**15 + 2)).spread(3)) == [
        10,
        12,
        10**15 + 1,
    ]
    assert not RangeSet.span(0, 5).spread(0)
