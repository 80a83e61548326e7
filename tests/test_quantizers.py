import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qbjax.quantizers import FLOAT_FORMATS, fixed_point, floating_point

quantizers = st.sampled_from(FLOAT_FORMATS).map(floating_point) | st.builds(
    fixed_point, st.integers(1, 32), st.floats(1e-3, 1e3)
)


@pytest.mark.parametrize("name", FLOAT_FORMATS[1:])
def test_floats_equal_ml_dtypes_on_every_value_and_tie(name):
    quantizer, bits = floating_point(name), 8 * np.dtype(name).itemsize
    with np.errstate(invalid="ignore"):
        every = np.arange(2**bits, dtype=f"uint{bits}").view(name).astype(float)
    grid = np.unique(every[np.isfinite(every)])
    np.testing.assert_array_equal(quantizer.grid(), grid)
    ties = ((grid[1:] + grid[:-1]) / 2).astype(np.float32)
    values = np.concatenate([np.float32(grid), ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    expected = values.astype(name).astype(np.float32)
    np.testing.assert_array_equal(quantizer(values.astype(float)), expected)
    is_normal = abs(values) > 1.2e-38  # XLA flushes float32's subnormals
    np.testing.assert_array_equal(jax.jit(quantizer)(values[is_normal]), expected[is_normal])
    assert quantizer([np.inf, -1e300]).tolist() == [grid[-1], grid[0]]


def test_float32_is_the_cast():
    values = np.random.default_rng(0).standard_normal(1000) * np.geomspace(1e-44, 1e37, 1000)
    np.testing.assert_array_equal(floating_point()(values), values.astype(np.float32))


@pytest.mark.parametrize("bits", [1, 2, 5, 8, 12])
@pytest.mark.parametrize("size", [4, 0.3])
def test_fixed_point_has_exactly_its_values(bits, size):
    quantizer, half = fixed_point(bits, size), 2 ** (bits - 1)
    for function in (quantizer, jax.jit(quantizer)):
        produced = np.unique(function(np.linspace(-2 * size, 2 * size, 100_001)))
        np.testing.assert_allclose(produced, np.arange(-half, half) * size / half, rtol=1e-6)
    np.testing.assert_allclose(quantizer.grid(), produced, rtol=1e-6)


def test_fixed_point_ties_go_to_even_and_saturation_is_seen():
    quantizer = fixed_point(4, 8)
    assert quantizer([0.5, 1.5, 2.5, -0.5, -1.5, 7.5]).tolist() == [0, 2, 2, 0, -2, 7]
    assert quantizer.saturates(np.array([-8.1, -8, 7, 7.1])).tolist() == [True, False, False, True]


def test_wide_fixed_point_saturates_within_its_grid():
    assert fixed_point(32, 4)(9.0) == 4 - 2.0**-29
    assert jax.jit(fixed_point(32, 4))(9.0) == np.nextafter(np.float32(4), 0)


@given(quantizers, st.lists(st.floats(-1e30, 1e30), min_size=2, max_size=8))
def test_rounding_is_idempotent_and_monotone(quantizer, values):
    rounded = quantizer(np.sort(values))
    np.testing.assert_array_equal(quantizer(rounded), rounded)
    assert (np.diff(rounded) >= 0).all()
    assert (abs(quantizer(values, toward_zero=True)) <= abs(np.array(values)) * (1 + 1e-15)).all()


def test_nan_stays_nan():
    assert np.isnan(jax.jit(fixed_point(8, 4))(np.nan))
