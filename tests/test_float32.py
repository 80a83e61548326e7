"""Seeded properties: float32 is held to float64 on random stable systems, at any scale and offset, for every loss."""

import math
from itertools import pairwise

import jax
import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from scipy import integrate, signal, stats

import qbjax
from qbjax.losses import Exceedance, Squared, Truncated
from qbjax.models import Linear, Switched
from qbjax.systems import AR1, ARX
from tests.shortcuts import trust_simulators
from tests.support import disagreements

LOSSES = [Squared, Truncated, Exceedance]
LAGS = 4


def powers_of_ten(low, high):
    return st.floats(low, high).map(lambda exponent: 10.0**exponent)


scales = powers_of_ten(-6, 6)
offsets = st.just(0.0) | powers_of_ten(0, 7)
"""In standard deviations of the noise."""


@st.composite
def stable_systems(draw):
    """The coefficients of up to four poles, of radius up to 0.999: real or complex, and perhaps repeated."""
    poles = []
    while len(poles) < LAGS - 1 and (not poles or draw(st.booleans())):
        radius, angle = 1 - draw(powers_of_ten(-3, 0)), draw(st.sampled_from([0, math.pi]) | st.floats(0.003, 3.1))
        group = list(radius * np.exp([1j * angle, -1j * angle])) if angle % math.pi else [radius * math.cos(angle)]
        poles += group * draw(st.integers(1, (LAGS - len(poles)) // len(group)))
    return np.pad(-np.poly(poles).real[1:], (0, LAGS - len(poles)))


def strain(coefficients, offset):
    """About the rounding of one step in float32, in standard deviations of the noise."""
    response = signal.lfilter([1], np.r_[1, -coefficients], np.eye(1, 30_000)[0])
    return 2.0**-24 * (1 + abs(coefficients).sum()) * (np.linalg.norm(response) + offset)


class Shifted(ARX):
    """Observed around an offset. Its programs are the same for any coefficients."""

    affine = True
    burn_in = 4096

    def __init__(self, coefficients, noise_std, offset):
        super().__init__(coefficients, noise_std=noise_std)
        self.offset, self.burn_in = offset, Shifted.burn_in
        self._remainders = self.coefficients - self.coefficients.astype(np.float32)

    def step(self, state, noise):
        following, (x, y) = super().step(state, noise)
        return following, (x + self.offset, y + self.offset)


@pytest.fixture(scope="module")
def with_the_stated_burn_in():
    """Rounding is the subject here. The tests of a simulator would give close poles up to two million steps."""
    with pytest.MonkeyPatch.context() as patch:
        trust_simulators(patch)
        yield


@pytest.mark.long
@pytest.mark.usefixtures("with_the_stated_burn_in")
@pytest.mark.parametrize("loss", LOSSES)
@settings(max_examples=25, phases=[Phase.generate])
@given(stable_systems(), scales, offsets, powers_of_ten(-3, 0.3))
def test_any_study_equals_the_plain_trial_or_says_that_it_cannot(loss, coefficients, scale, offset, level):
    assert_equals_plain_or_says_so(loss, coefficients, scale, offset, level)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.usefixtures("with_the_stated_burn_in")
@pytest.mark.parametrize(("scale", "offset"), [(1e-5, 100.0), (1e5, 1e7)])
def test_a_study_beside_an_offset_equals_the_plain_trial_or_says_that_it_cannot(scale, offset):
    assert_equals_plain_or_says_so(Truncated, np.array([1.8, -0.81, 0, 0]), scale, offset, level=1.0)


def assert_equals_plain_or_says_so(loss, coefficients, scale, offset, level):
    rounding = strain(coefficients, offset)
    if rounding > 100:  # such a system may not even be stable in float64
        return
    level = min(level * (2.0**24 * rounding if loss is Squared else 1), 1e12 / scale)
    system = Shifted(coefficients, scale, offset * scale)
    study = {"n": 8192, "trials": 4, "system": system, "loss": loss(level * scale), "model": {"intercept": True}}
    study |= {"bounds": ["kl"], "mixing": "ignore", "spacing": 1, "reference_points": 6400, "precision": "float32"}
    result = qbjax.run(study)
    if disagreements(result) or result.rows()[0]["failed"]:
        assert rounding > 0.01 * min(1, level) and any("float32" in note for note in result.notes())
        return
    # Not a trial that the audit saw. Where a few points decide a mean, they may be other points in float64.
    row, (plain,) = result.trials().iloc[3], qbjax.replay(study, 3, plain=True).bounds.itertuples()
    few_points = 8 * min(study["loss"].maximum, 10 * scale**2 if loss is not Exceedance else 1) / 8192
    for name in ("empirical", "upper", "risk"):
        expected = getattr(plain, name)
        allowed = (1e-4 + min(rounding, 0.05)) * expected + few_points + 5 * plain.risk_error * (rounding > 1e-4)
        assert abs(row[f"kl.{name}"] - expected) <= allowed


fit_linear = jax.jit(Linear(intercept=True).fit)


@pytest.mark.slow
@settings(max_examples=100)
@given(stable_systems(), scales, offsets)
@example(np.array([1.98, -0.9801, 0, 0]), 1e6, 0.0)
def test_least_squares_reaches_the_error_of_lstsq(coefficients, scale, offset):
    if (rounding := strain(coefficients, offset)) > 0.1:
        return
    noise = np.random.default_rng(0).standard_normal(20_000)
    series = (scale * (offset + signal.lfilter([1], np.r_[1, -coefficients], noise))).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(series, LAGS + 1)
    x, y = windows[:, :-1], windows[:, -1]
    regressors = np.c_[x, np.ones(len(x))]
    least = np.linalg.lstsq(regressors[:, :-1] - regressors[:, :-1].mean(0), y - y.mean(dtype=float), 1e-15)[1]
    assert ((y - regressors @ np.asarray(fit_linear(None, x, y))[0]) ** 2).sum() <= least * (1 + 1e-4 + 4 * rounding**2)


fit_switched = jax.jit(Switched(modes=2, intercept=True).fit)


@settings(max_examples=30)
@given(scales, powers_of_ten(0, 4), powers_of_ten(0, 4))
@pytest.mark.slow
def test_modes_are_found_beside_an_offset_and_a_common_signal(scale, offset, common):
    rng, modes = np.random.default_rng(0), np.array([[1.0, -0.5, 0.3], [-0.8, 0.6, 1.0]])
    sources, noise = rng.standard_normal((5000, 3)), 0.05 * rng.standard_normal(5000)
    y = (modes[rng.integers(2, size=5000)] * sources).sum(1) + noise
    least = ((y - modes @ sources.T) ** 2).min(0).mean()
    x, y = scale * (sources + common * sources[:, :1] + offset), scale * (y + offset)
    weights = np.asarray(fit_switched(jax.random.key(0), x, y), float)
    assert ((y - weights[:, :3] @ x.T - weights[:, 3:]) ** 2).min(0).mean() < 1.02 * least * scale**2


def by_quadrature(loss, mean, std, modes):
    """The mean of the loss itself, in float64, piece by piece between its kinks."""
    level = getattr(loss, "clip", None)
    centres = np.clip(modes, -level, level) if level else modes
    kinks = [centres.mean(), *([-level, level] if level else np.r_[modes - loss.tolerance, modes + loss.tolerance])]
    edges = np.unique(np.clip([-9, 0, 9, *(np.array(kinks) - mean) / std], -9, 9))

    def integrand(z):
        return loss(mean + std * z, modes[:, None]) * stats.norm.pdf(z)

    return sum(integrate.fixed_quad(integrand, low, high, n=60)[0] for low, high in pairwise(edges))


@jax.jit(static_argnums=0)
def in_float32(kind, level, mean, std, modes):
    loss = kind(1.0)
    vars(loss).update(dict.fromkeys(vars(loss), level))
    return loss.gaussian_mean(mean, std, modes)


@pytest.mark.parametrize("kind", LOSSES)
@given(scales, powers_of_ten(-5, 5), offsets, st.floats(-4, 4), st.floats(-1, 1), powers_of_ten(-5, 1))
def test_the_mean_loss_under_a_normal_law(kind, std, level, offset, first, second, apart):
    in_stds = [offset, 1, level, offset + first, offset + first + second * apart]
    mean, std, level, *modes = np.float32(std * np.array(in_stds))
    expected = by_quadrature(kind(float(level)), float(mean), float(std), np.array(modes, float))
    size = 1 if kind is Exceedance else float(min(level, std)) ** 2
    assert in_float32(kind, level, mean, std, np.array(modes)) == pytest.approx(expected, rel=2e-5, abs=2e-6 * size)


@pytest.mark.parametrize(
    ("system", "loss", "slope", "intercept"),
    [
        (AR1(0.999999), Squared(500), 0.9999, 0),
        (AR1(0.999999), Exceedance(2), 0.9, 30),
        (AR1(0.5, 1e6), Squared(3), 0.5, 2e4),
        (AR1(0.5), Truncated(1), 448, 0),
        (AR1(-0.99, 1e-6), Truncated(1e-6), 0, 0),
    ],
)
def test_the_exact_risk_resolves_narrow_features(system, loss, slope, intercept):
    z = np.linspace(-7, 7, 400_001)
    x = z * system.noise_std / math.sqrt(1 - system.theta**2)
    given_x = loss.gaussian_mean(system.theta * x, system.noise_std, slope * x + intercept)
    found = jax.jit(lambda: system.risk(lambda x: slope * x[0] + intercept, loss))()
    assert found == pytest.approx(np.average(given_x, weights=np.exp(-(z**2) / 2)), rel=2e-5)


def test_the_exact_risk_has_its_gradient():
    gradient = jax.jit(jax.grad(lambda slope: AR1().risk(lambda x: slope * x[0], Squared(100))))(0.7)
    assert gradient == pytest.approx(2 * (0.7 - 0.5) * 4 / 3, rel=1e-5)
