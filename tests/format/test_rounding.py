import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuzarr.format.rounding import round_down, round_nearest, round_up, value_of_rank


@pytest.mark.parametrize("dtype", [np.dtype(name) for name in ("f2", "f4", "f8")], ids=str)
class TestAgainstNumPy:
    @given(value=st.floats(allow_nan=False) | st.floats(-1e5, 1e5) | st.floats(-1e-37, 1e-37))
    def test_rounding_gives_the_neighbours_on_each_side(self, dtype, value):
        with np.errstate(all="ignore"):
            nearest = dtype.type(value)
            below, above = (float(np.nextafter(nearest, dtype.type(x))) for x in (-np.inf, np.inf))
        nearest = float(nearest)
        assert round_nearest(value, dtype) == nearest
        assert round_down(value, dtype) == (nearest if nearest <= value else below)
        assert round_up(value, dtype) == (nearest if nearest >= value else above)

    @given(data=st.data())
    def test_a_rank_is_the_bits_of_a_positive_float(self, dtype, data):
        value = data.draw(st.floats(0, allow_infinity=False, width=8 * dtype.itemsize))
        rank = int(np.array(value, dtype).view(f"i{dtype.itemsize}"))
        assert (value_of_rank(rank, dtype), value_of_rank(~rank, dtype)) == (value, -value)
