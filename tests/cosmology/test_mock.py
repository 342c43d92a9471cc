import numpy as np
import pytest

from gpuzarr.cosmology.mock import lognormal_density


@pytest.mark.parametrize("cells", [32, 45])
def test_the_density_is_lognormal_with_mean_one_and_is_clustered(cells):
    density = lognormal_density(cells)
    assert (density.shape, density.dtype) == ((cells,) * 3, np.float32)
    assert density.mean() == pytest.approx(1, abs=1e-4)
    logarithm = np.log(density)
    assert logarithm.std() == pytest.approx(1, abs=1e-3)
    assert np.corrcoef(logarithm.ravel(), np.roll(logarithm, 1, 0).ravel())[0, 1] > 0.6


def test_the_seed_decides_the_field():
    assert np.array_equal(lognormal_density(16, seed=1), lognormal_density(16, seed=1))
    assert not np.array_equal(lognormal_density(16, seed=1), lognormal_density(16, seed=2))
