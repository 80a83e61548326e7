import jax
import numpy as np
import pytest
from scipy import stats

from qbjax.losses import Exceedance, Squared, Truncated

LOSSES = [Squared(1.5), Truncated(0.7), Exceedance(0.7)]


def test_values_and_maxima():
    y, modes = np.array([5.0, 0.0, 1.0]), np.array([[-5.0, 0.5, 9.0], [-4.0, 2.0, 0.0]])
    assert Squared(3)(y, modes).tolist() == [36, 0.25, 1]
    assert Truncated(0.75)(y, modes).tolist() == [0.5625, 0.25, 0.5625]
    assert Exceedance(1)(y, modes).tolist() == [1, 0, 0]
    assert [Squared(3).maximum, Truncated(0.5).maximum, Exceedance(9).maximum] == [36, 0.25, 1]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_finite_is_not_hidden(loss, bad):
    assert np.isnan(jax.jit(loss)(np.array([bad, 0.0]), np.array([[0.0, 0.0], [0.0, bad]]))).all()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("modes", [[0.2], [40.0], [0.9, -2.0, 0.5], [0.3, 0.3]])
def test_gaussian_mean_equals_brute_force(loss, modes):
    y = stats.norm.ppf((np.arange(400_000) + 0.5) / 400_000, 0.4, 1.2)
    expected = loss(y, np.array(modes)[:, None] + 0 * y).mean()
    for function in (loss.gaussian_mean, jax.jit(loss.gaussian_mean)):
        assert function(0.4, 1.2, np.array(modes)) == pytest.approx(expected, abs=1e-5)
