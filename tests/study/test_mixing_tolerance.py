"""Measured mixing of copies that come within rounding of each other, and never become equal."""

import json
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import qbjax
from qbjax.bounds import BOUNDS
from qbjax.cli.mixing import mixing
from qbjax.study.spec.conditions import setup_to_simulate
from qbjax.study.spec.restarts import Restarts
from qbjax.study.spec.tolerance import tolerance_from
from tests.support import FALSE_ALARM, Offset, disagreements

KL = BOUNDS["kl"]


def rotation(size):
    return np.linalg.qr(np.random.default_rng(0).standard_normal((size, size)))[0]


@dataclass
class Network:
    """s′ = tanh(gain · a rotation of s) + noise, which contracts by `gain` or more.

    The rest of its state forgets at once, until an attribute is changed. They are floats, so they share programs.
    """

    gain: float = 0.7
    scale: float = 1.0
    offset: float = 0.0
    is_linear: float = 0.0
    leaving: float = 1.0
    """The chance that an integer mode is tossed again. It moves y by 10⁻⁹."""
    pole: float = 0.0
    """That of an AR(1) of variance 1."""
    faint: float = 0.0
    """The size of a lasting number that is held only as the difference between two coordinates."""
    bursts: float = 0.0
    """The chance of a step that stretches distances by up to 10¹²."""
    tick: float = 0.0
    nans: float = 0.0
    matrix: np.ndarray = field(default_factory=lambda: rotation(12))
    burn_in = 40

    def initial(self, key):
        first, second, third = jax.random.normal(key, (3,))
        units = jnp.full(len(self.matrix), self.offset)
        shadow = self.offset + self.faint * third
        return {"units": units, "mode": (first > 0).astype(int), "slow": second, "shadow": shadow, "age": 0.0}

    def noise(self, key, steps):
        one, other = jax.random.split(key)
        return qbjax.random.normal(one, (steps, len(self.matrix) + 1)), jax.random.uniform(other, (steps,))

    def step(self, state, noise):
        normal, uniform = noise
        inputs = self.gain * self.matrix @ ((state["units"] - self.offset) / self.scale)
        inputs = jnp.where(uniform < self.bursts, 1e12 * inputs % 1, inputs)
        units = self.offset + self.scale * (jnp.where(self.is_linear, inputs, jnp.tanh(inputs)) + 0.3 * normal[1:])
        following = {
            "units": units,
            "mode": jnp.where(uniform < self.leaving, uniform < self.leaving / 2, state["mode"]),
            "slow": self.pole * state["slow"] + jnp.sqrt(1 - self.pole**2) * normal[0],
            "shadow": units[0] + (state["shadow"] - state["units"][0]),
            "age": state["age"] + self.tick,
        }
        y = jnp.stack([following["shadow"] + 1e-9 * following["mode"], following["slow"]])
        return following, (state["units"], jnp.where(uniform < self.nans, jnp.nan, y))


class OnlyInFloat32(Network):
    def step(self, state, noise):
        jax.lax.add(state["slow"], np.float32(1))  # an error for a float64
        return super().step(state, noise)


def restarts(system, n=400, delta=0.2, is_float64=False):
    setup = setup_to_simulate(system, qbjax.load_study({"n": n})).setup
    return Restarts(replace(setup, is_float64=is_float64), n, delta, 0.999)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("changes", [{}, {"is_linear": 1.0}, {"scale": 1e-6}, {"scale": 1e6}, {"offset": 1e4}], ids=str)
def test_a_contracting_network_gets_a_short_spacing(changes):
    """0.7ᵃ brings a gap of 30 spreads under 2⁻¹⁶ by a = 41, and 0.7²ᵃ⁻¹ brings it under 2⁻⁴⁰ by 45."""
    found = restarts(Network(**changes)).spacing(KL, "auto")
    assert 25 <= found.steps <= 51 and "by over 1.5e-05 of a coordinate's spread" in found.note


@pytest.mark.slow
@pytest.mark.optimised
def test_a_study_in_float64_is_held_to_more_digits():
    """0.7ᵃ is 2⁻⁴⁰ at a = 78."""
    found = restarts(Network(is_linear=1.0), is_float64=True).measure
    assert found(64, 0.1, is_exact=False).failures is None
    assert found(102, 0.1, is_exact=False)[2::2] == (0, 2.0**-40)


@pytest.mark.slow
@pytest.mark.optimised
def test_a_given_spacing_is_admitted_only_if_it_is_wide_enough():
    measured = restarts(Network())
    first = measured.spacing(KL, "auto").steps
    assert measured.spacing(KL, 10).first_admissible == first
    for given in (first, 70, 150):
        found = measured.spacing(KL, given)
        assert (found.steps, found.first_admissible) == (given, None) and found.beta > 0


@pytest.mark.slow
@pytest.mark.optimised
def test_the_failures_of_a_hidden_mode_follow_their_exact_law():
    """A copy differs if it starts in the other mode, and meets no toss in the a steps up to its first pair."""
    for n, spacing in ((400, 30), (400, 40), (81, 40)):
        found = restarts(Network(gain=0.3, leaving=0.1), n, 0.02).measure(spacing, 1.0, is_exact=False)
        chance = 1 - (1 - 0.9**spacing / 2) ** ((n - 1) // spacing)
        assert stats.binomtest(found.failures, found.records, chance).pvalue > FALSE_ALARM
        assert found.cost > chance


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize(
    "changes",
    [
        {"leaving": 0.0},
        {"pole": 0.999},
        {"faint": 1e-7},
        {"faint": 1e-3, "offset": 1e4},
        {"bursts": 0.002},
        {"gain": 6.0},
        {"tick": 1.0},
        {"nans": 0.002},
    ],
    ids=str,
)
def test_what_lasts_or_comes_back_is_not_taken_for_rounding(changes):
    assert restarts(Network()).measure(64, 0.1, is_exact=False).failures == 0
    assert restarts(Network(**changes)).measure(64, 0.1, is_exact=False).failures is None


@pytest.mark.slow
@pytest.mark.optimised
def test_the_slowest_coordinate_sets_the_spacing():
    """The gap in an AR(1) is 0.9ᵃ · N(0, 2). That is over 2⁻⁴⁰ of its spread at 2a = 256, and 10⁻³ of that at 324."""
    assert restarts(Network(pole=0.9)).spacing(KL, "auto").steps == 161
    assert "did not merge" in restarts(Network(pole=0.999)).spacing(KL, "auto").note


@pytest.mark.slow
@pytest.mark.optimised
def test_the_confidence_is_split_over_every_spacing_and_both_comparisons():
    """Up to n/2 = 200 there are 20 spacings. With no failure, a Clopper-Pearson limit η is wrong by (1 − η)^records."""
    exact = restarts(Network(gain=0.0)).measure(10, 0.1)
    close = restarts(Network()).measure(64, 0.1, is_exact=False)
    assert exact.failures == close.failures == 0
    assert (1 - exact.cost) ** exact.records == pytest.approx(0.001 / 21)
    assert 20 * sum((1 - found.cost) ** found.records for found in (exact, close)) == pytest.approx(0.001)


@pytest.mark.slow
@pytest.mark.optimised
def test_a_small_state_whose_copies_become_equal_needs_no_tolerance():
    measured = restarts(Offset(), n=1000)
    *_, found = measured.survey()
    assert found.tolerance == 0 and found.spacing > 161 and measured.spacing(KL, 161).first_admissible == found.spacing


@pytest.mark.slow
def test_a_step_in_float32_is_allowed_its_rounding():
    measured = restarts(OnlyInFloat32())
    found = measured.measure(51, 0.1, is_exact=False)
    assert measured.setup.system.keeps_float32 and found.failures == 0 and found.tolerance <= 2.0**-14
    assert restarts(OnlyInFloat32(pole=0.999)).measure(51, 0.1, is_exact=False).failures is None


def test_a_spread_ignores_offsets_spikes_and_nan():
    """The distance between two normals has the lower quartile 0.4506, which 10⁵ draws give within 5% at 10 errors."""
    normal = np.random.default_rng(0).standard_normal(10**5)
    is_rare = np.arange(10**5) % 200 == 0
    columns = np.stack([normal + 1e12, normal + 1e9 * is_rare, np.where(is_rare, np.nan, normal), 0 * normal], 1)
    tolerance = tolerance_from((columns, is_rare), 2.0**-52, is_float64=False)
    assert tolerance.spreads[0] == pytest.approx([0.4506] * 3 + [0], rel=0.05) and tolerance.spreads[1] is None
    assert tolerance.share == tolerance.last_share == 2.0**-14


@pytest.mark.long
def test_a_wide_network_is_measured_stored_and_not_mixed_with_rows_of_another_spacing(tmp_path, monkeypatch, capsys):
    (path := tmp_path / "study.toml").write_text(
        'n = 400\ndelta = 0.2\ntrials = 32\nmixing = "measured"\nbounds = ["kl"]\n'
        'system = "tests.study.test_mixing_tolerance:Network"'
    )
    mixing(path, as_json=True)
    *short, enough = json.loads(capsys.readouterr().out)["measured"]
    assert enough["spacing"] <= 51 and enough["tolerance"] == 2.0**-16 and {row["cost"] for row in short} == {1}

    result = qbjax.run(path, out=tmp_path / "new")
    assert [(row["spacing"], row["verdict"]) for row in result.rows()] == [(enough["spacing"], "holds")]
    assert not disagreements(result) and any("not that they are independent" in note for note in result.notes())
    assert qbjax.run(path, out=tmp_path / "new", trials=40).rows()[0]["trials"] == 40

    attempts = Restarts._attempts
    with monkeypatch.context() as only_exact:
        only_exact.setattr(Restarts, "_attempts", lambda *given: [pair for pair in attempts(*given) if pair[1]])
        qbjax.run(path, out=tmp_path / "old")
    with pytest.raises(qbjax.InputError, match="spacings that it resolves to"):
        qbjax.run(path, out=tmp_path / "old", trials=40)
