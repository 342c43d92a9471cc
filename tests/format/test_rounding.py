import math
import sys
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuzarr.format import rounding
from gpuzarr.format.native import cpu_module
from gpuzarr.format.rounding import BFLOAT16, round_nearest, value_of_rank
from gpuzarr.format.settings import Settings

round_down, round_up = cpu_module().round_down, cpu_module().round_up


@pytest.mark.parametrize(
    ("dtype", "precision"),
    [(np.dtype(f"float{n}"), getattr(rounding, f"FLOAT{n}")) for n in (16, 32, 64)],
    ids=["float16", "float32", "float64"],
)
class TestAgainstNumPy:
    @given(value=st.floats(allow_nan=False) | st.floats(-1e5, 1e5) | st.floats(-1e-37, 1e-37))
    def test_rounding_gives_the_neighbours_on_each_side(self, dtype, precision, value):
        with np.errstate(all="ignore"):
            nearest = dtype.type(value)
            below, above = (float(np.nextafter(nearest, dtype.type(x))) for x in (-np.inf, np.inf))
        nearest = float(nearest)
        assert round_nearest(value, precision) == nearest
        assert round_down(value, precision) == (nearest if nearest <= value else below)
        assert round_up(value, precision) == (nearest if nearest >= value else above)

    @given(data=st.data())
    def test_a_rank_is_the_bits_of_a_positive_float(self, dtype, precision, data):
        value = data.draw(st.floats(0, allow_infinity=False, width=8 * dtype.itemsize))
        rank = int(np.array(value, dtype).view(f"i{dtype.itemsize}"))
        assert (value_of_rank(rank, precision), value_of_rank(~rank, precision)) == (value, -value)


def test_bfloat16_rounds_to_its_neighbours_and_ties_to_even():
    """Against a list of its values, as ml_dtypes rounds a double twice."""
    values = np.arange(0x7F81, dtype="u2").view(ml_dtypes.bfloat16).astype("f8").tolist()
    for rank in range(0x7F80):
        below, above = values[rank : rank + 2]
        tie = (below + min(above, 2.0**128)) / 2
        assert value_of_rank(rank, BFLOAT16) == -value_of_rank(~rank, BFLOAT16) == below
        assert (round_down(tie, BFLOAT16), round_up(tie, BFLOAT16)) == (below, above)
        near = below, math.nextafter(tie, 0), tie, math.nextafter(tie, math.inf)
        expected = [below, below, above if rank % 2 else below, above]
        assert [round_nearest(value, BFLOAT16) for value in near] == expected


FINITE = st.floats(allow_nan=False, allow_infinity=False) | st.floats(-1e3, 1e3)


@given(share=st.floats(0, allow_infinity=False) | st.floats(0, 1), ends=st.tuples(FINITE, FINITE))
def test_a_share_of_a_range_is_the_greatest_double_that_is_not_above_it(share, ends):
    least, most = sorted(ends)
    exact = Fraction(share) * (Fraction(most) - Fraction(least))
    bound = Settings(range_error=share).for_range((least, most)).abs_error or 0.0
    assert bound <= exact
    assert bound == sys.float_info.max or exact < math.nextafter(bound, math.inf)
