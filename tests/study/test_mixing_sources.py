"""β from a Lipschitz constant or a proof, and a cost of dependence that is measured."""

import json
import math
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import qbjax
from qbjax import InputError
from qbjax.cli.mixing import mixing
from qbjax.cli.numbers import plan
from qbjax.study.check import check_system
from qbjax.study.spec.conditions import resolve_one
from qbjax.study.spec.restarts import Restarts
from tests.support import FALSE_ALARM, ROOT, Tanh, disagreements

LEAVING = 0.02


class Sticky:
    """A fair coin that is tossed again with probability LEAVING. Two copies merge at the first such toss."""

    burn_in = 0

    def initial(self, key):
        return jax.random.bernoulli(key).astype(float)

    def noise(self, key, steps):
        return jax.random.uniform(key, (steps,))

    def step(self, state, noise):
        y = jnp.where(noise < LEAVING, noise < LEAVING / 2, state)
        return y, (jnp.ones(1), y)


@dataclass
class Contracting(Tanh):
    lipschitz: float = 0.8


class Coloured(Tanh):
    def noise(self, key, steps):
        return jnp.convolve(jax.random.normal(key, (steps + 1,)), jnp.ones(2), "valid")


def resolved(**study):
    return resolve_one(qbjax.load_study({"n": 2000} | study), 0)


@pytest.mark.slow
@pytest.mark.optimised
def test_the_failures_of_a_sticky_chain_follow_their_exact_law():
    """A copy differs if it starts on the other side, and meets no toss in the a steps up to its first pair."""
    setup = resolved(system=Sticky()).setup
    for n, spacing in ((40, 20), (1000, 200), (1001, 200), (8, 4)):
        found = Restarts(setup, n, 0.005, 0.999).measure(spacing, 1.0)
        chance = 1 - (1 - (1 - LEAVING) ** spacing / 2) ** ((n - 1) // spacing)
        assert stats.binomtest(found.failures, found.records, chance).pvalue > FALSE_ALARM
        assert found.cost > chance


@pytest.mark.slow
@pytest.mark.optimised
def test_a_spacing_that_is_too_short_is_refused():
    frugal = qbjax.bounds.Bound(lambda losses, terms: losses.mean(), points="blocks", couplings=0.5)
    study = {"n": 10_000, "system": Sticky(), "mixing": "measured", "bounds": ["kl", "slow", frugal]}
    for planned in resolved(**study, spacing=100).bounds:
        first = planned.first_admissible_spacing
        assert planned.mixing == "measured" and 10_000 // first * (1 - LEAVING) ** first / 2 < 0.025 and first < 600
    condition = resolved(**study)
    for planned in condition.bounds:
        assert planned.terms.spacing == first and 0.025 < planned.terms.delta < 0.04
    assert np.ptp([planned.terms.delta for planned in condition.bounds]) < 1e-12
    assert f"measured, not proved: at spacing {first}" in condition.notes[-1]


@pytest.mark.long
def test_the_measured_spacing_mends_a_bound_that_dependence_breaks():
    class Zero:
        def members(self):
            return jnp.zeros(1)

        def predict(self, params, x):
            return params

    loss = {"kind": "exceedance", "tolerance": 0.5}
    study = {"n": 10_000, "system": Sticky(), "model": Zero(), "loss": loss, "bounds": ["kl"]}
    rows = qbjax.run(study | {"sweep": {"mixing": ["ignore", "measured"]}}).rows()
    assert [(row["mixing"], row["verdict"]) for row in rows] == [("assumed", "violated"), ("measured", "holds")]


@pytest.mark.slow
@pytest.mark.optimised
def test_a_system_that_never_forgets_is_left_one_point():
    class Seasonal(Tanh):
        """Two copies of the same age would merge. A copy and the record do not."""

        burn_in = 128

        def initial(self, key):
            return 0.0, jax.random.uniform(key, maxval=2 * np.pi)

        def step(self, state, noise):
            y = 0.5 * state[0] + jnp.sin(state[1]) + noise
            return (y, state[1] + 1), (state[0][None], y)

    condition = resolved(system=Seasonal(), mixing="measured")
    assert [planned.terms.size for planned in condition.bounds] == [1] * 4 and "did not merge" in condition.notes[0]


@pytest.mark.slow
@pytest.mark.optimised
def test_independent_pairs_need_no_spacing_though_their_states_differ():
    assert resolved(system="independent", mixing="measured", bounds=["kl"]).bounds[0].terms.spacing == 1


@pytest.mark.slow
@pytest.mark.optimised
def test_the_commands_show_a_measurement(tmp_path, capsys):
    (study := tmp_path / "study.toml").write_text('n = 2000\nmixing = "measured"')
    mixing(study, as_json=True)
    *short, enough = json.loads(capsys.readouterr().out)["measured"]
    assert 20 <= enough["spacing"] <= 64 and enough["cost"] < 0.025 and {row["cost"] for row in short} == {1}
    with pytest.raises(InputError, match="measures its mixing"):
        plan("kl", target=0.1, bits=8, loss_max=1.0, empirical=0.0, study=study)


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        ({"mixing": "measured", "system": lambda rng, n: (np.ones((n, 1)), np.ones(n))}, "write it as a class"),
        ({"mixing": "measured", "system": Coloured()}, "cannot be measured: its noise is correlated"),
        ({"mixing": "measured", "n": 10**8}, "the limit is 1e.11"),
        ({"mixing": {"kind": "measured", "confidence": 1}}, "confidence is 1"),
        ({"mixing": "proved", "system": Tanh()}, "Tanh has no proved β"),
    ],
)
def test_what_cannot_be_had_is_refused(study, cause):
    with pytest.raises(InputError, match=cause):
        resolved(**study)


def test_the_papers_switched_system_has_a_proved_beta_too():
    study = {"n": 80_000, "system": "switched-arx", "mixing": "proved", "bounds": ["kl"], "spacing": 60}
    (planned,) = resolved(**study).bounds
    # With six steps of noise, β is 5.6e-4 at 60 and 3.9e-5 at 80, where 999 couplings cost less than δ.
    assert planned.mixing == "exact" and 70 < planned.first_admissible_spacing <= 80
    assert resolved(mixing="proved").mixing.beta(6) == pytest.approx(0.0101301, rel=1e-5)


@pytest.mark.slow
@pytest.mark.optimised
def test_a_lipschitz_constant_gives_beta():
    condition = resolved(system=Contracting())
    assert condition.mixing.beta(11) == pytest.approx(0.0608725, rel=1e-5)
    assert condition.mixing.provenance == "assumed" and len(condition.bounds) == 4
    assert "stretches some distances by 0.8" in resolved(system=Contracting(lipschitz=0.7)).notes[0]
    assert "taken for a parameter" in resolved(system=Contracting(lipschitz=2.0)).notes[0]


@dataclass
class Changed:
    """s′ = s/2 + N(0, 1), as it states, until an attribute is changed. They are floats, so they share programs."""

    slope: float = 0.5
    wobble: float = 0.0
    offset: float = 0.0
    jump: float = 0.0
    edge: float = 0.0
    echo: float = 0.0
    is_uniform: float = 0.0
    lipschitz = 0.5

    def initial(self, key):
        return jnp.zeros(())

    def noise(self, key, steps):
        draws = jax.random.normal(key, (steps + 1,))
        return jnp.where(self.is_uniform, jax.scipy.special.ndtr(draws[1:]), draws[1:] + self.echo * draws[:-1])

    def step(self, state, noise):
        moved = self.slope * state + self.offset + self.jump * (state < self.edge)
        y = moved + noise * (1 + self.wobble * jnp.tanh(state))
        return y, (state[None], y)


class InThePlane:
    lipschitz = 0.5

    def __init__(self, matrix, scales):
        self.matrix, self.scales = np.array(matrix, float), np.array(scales, float)

    def initial(self, key):
        return jnp.zeros(2)

    def noise(self, key, steps):
        return jax.random.normal(key, (steps, 2))

    def step(self, state, noise):
        y = self.matrix @ state + self.scales * noise
        return y, (state, y)


class InIntegers(Tanh):
    lipschitz = 0.5

    def initial(self, key):
        return jnp.asarray(0)

    def step(self, state, noise):
        y = state // 2 + (noise > 0)
        return y, (state[None], y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "cause"),
    [
        (Changed(wobble=0.1), "not simply added"),
        (Changed(slope=0.1, offset=1.0, jump=-2.0), "stretches"),
        (InThePlane([[0.4, 0.4], [0, 0.4]], [1, 1]), "by 0.647"),
        (InThePlane([[0.5, 0], [0, 0.5]], [1, 0.5]), "of one size"),
        (Changed(is_uniform=1.0), "not normal"),
        (Changed(offset=5e4, jump=3.0, edge=1e5), "stretches"),
        (Changed(echo=1.0), "correlated"),
        (InIntegers(), "floats"),
    ],
)
def test_a_false_lipschitz_statement_gives_no_beta(system, cause):
    with pytest.raises(InputError, match=cause):
        resolved(system=system, bounds=["kl"])


@pytest.mark.slow
@pytest.mark.optimised
def test_check_tries_the_constant():
    problems = [[f.check for f in check_system(Contracting(lipschitz=own)) if f.problem] for own in (0.8, 0.7)]
    assert problems == [[], ["Lipschitz constant"]]


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({"n": 4000, "bounds": ["kl"]}, marks=pytest.mark.slow, id="short"),
        pytest.param({}, marks=pytest.mark.long, id="as written"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_the_worked_plug_ins(changes):
    studies = (qbjax.load_study(ROOT / f"examples/{name}.toml") for name in ("piecewise", "feedback"))
    piecewise, loop = (qbjax.run(replace(study, **changes), trials=80) for study in studies)
    for result, provenance in ((piecewise, "exact"), (loop, "measured")):
        assert {(row["mixing"], row["verdict"]) for row in result.rows()} == {(provenance, "holds")}
        assert not disagreements(result)
    # The plant is linear, so it is identified, and its error is the disturbance of 0.2.
    assert loop.rows()[0]["mean_risk"] == pytest.approx(2 * stats.norm.sf(2.5), rel=0.15)
    left = np.linalg.norm([[0.7, 0.2], [-0.2, 0.6]], 2) ** 19
    beta = resolve_one(qbjax.load_study(ROOT / "examples/piecewise.toml"), 0).mixing.beta
    assert beta(20) == pytest.approx(math.erf(left / (2 * (1 - left**2)) ** 0.5))
