"""The float64 least squares that `certify` and deployment share."""

import subprocess
import sys

import numpy as np
import pytest

from qbjax.models.least_squares import least_squares

X, TARGETS = np.split(np.random.default_rng(0).standard_normal((5, 100)), [3])


@pytest.mark.parametrize("block", [7, 1000])
def test_it_solves_the_normal_equations_in_any_units(block, monkeypatch):
    monkeypatch.setattr("qbjax.models.least_squares._BLOCK_POINTS", block)
    expected = np.linalg.solve(X @ X.T, X @ TARGETS.T).T
    units = np.array([1e-200, 1, 1e200])
    assert least_squares(X * units[:, None], TARGETS) * units == pytest.approx(expected, rel=1e-10)
    assert least_squares(X, TARGETS[0]) == pytest.approx(expected[0], rel=1e-10)


def test_a_direction_that_is_not_excited_gets_no_weight():
    assert least_squares(np.array([X[0], X[0], 0 * X[0]]), 4 * X[0]) == pytest.approx([2, 2, 0])
    assert least_squares(X[:, :0], TARGETS[0, :0]).tolist() == [0, 0, 0]
    nearly_equal = np.array([X[0], X[0] + 1e-8 * X[1]])
    assert least_squares(nearly_equal, X[0]) == pytest.approx([1, 0], abs=1e-6)
    assert least_squares(nearly_equal, X[0], cutoff=1e-6) == pytest.approx([0.5, 0.5])


def test_float32_is_solved_in_float64():
    x, y = X.astype(np.float32), TARGETS.astype(np.float32)
    assert least_squares(x, y) == pytest.approx(least_squares(x.astype(float), y.astype(float)), rel=1e-12)


def test_importing_it_does_not_load_jax():
    code = "import sys, qbjax.models.least_squares; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
