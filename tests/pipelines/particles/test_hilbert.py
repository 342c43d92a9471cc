import numpy as np
import pytest

from gpuzarr.pipelines.particles.hilbert import hilbert_keys


@pytest.mark.parametrize(
    ("corner", "shift"), [((0, 0, 0), 11), ((96, 40000, 1024), 0), ((0, 512, 0), 3)]
)
def test_the_curve_visits_each_cell_of_a_cube_once_and_never_jumps(corner, shift):
    cells = np.indices((32,) * 3).reshape(3, -1)
    keys = (
        hilbert_keys(list(((cells << shift) + np.array(corner)[:, None]).astype("u2"))) >> 3 * shift
    )
    assert np.array_equal(np.sort(keys) - keys.min(), np.arange(32**3))
    assert (np.abs(np.diff(cells[:, np.argsort(keys)])).sum(axis=0) == 1).all()
