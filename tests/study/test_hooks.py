"""What a plug-in's members are taken for."""

import jax
import jax.numpy as jnp
import pytest

import qbjax
from qbjax.losses import Squared
from qbjax.models import Linear, Switched
from qbjax.study.spec.conditions import resolve_one
from qbjax.systems import AR1, Independent, SwitchedARX
from tests.support import Tanh, assert_mean, cli_json, trajectories

LORENZ = """
import jax, jax.numpy as jnp

class Lorenz:
    burnin = 5000

    def __init__(self):
        self.sigma, self.rho, self.beta = 10.0, 28.0, 8 / 3

    def initial(self, key):
        return jax.random.normal(key, (3,))

    def noise(self, key, steps):
        return jax.random.normal(key, (steps, 3))

    def step(self, state, noise):
        x, y, z = state
        drift = jnp.array([self.sigma * (y - x), x * (self.rho - z) - y, x * y - self.beta * z])
        following = state + 0.01 * drift + 0.1 * noise
        return following, (state, following[0])
"""


def resolved(**changes):
    return resolve_one(qbjax.load_study({"n": 1000} | changes), 0)


def tanh_with(**members):
    return type("Mine", (Tanh,), members)()


class Slower(AR1):
    def step(self, state, noise):
        y = 0.9 * state + noise
        return y, (state[None], y)


@pytest.mark.slow
@pytest.mark.optimised
def test_lorenz_runs_and_its_beta_is_a_parameter(tmp_path):
    (tmp_path / "sim.py").write_text(LORENZ)
    (tmp_path / "study.toml").write_text('n = 500\ntrials = 4\nsystem = "sim.py:Lorenz"')
    found = cli_json("coverage", tmp_path / "study.toml")
    assert [(row["bound"], row["failed"], row["mixing"]) for row in found["rows"]] == [("martingale", 0, "none")]
    notes = " ".join(found["notes"])
    assert "Lorenz.beta is 2.66" in notes and "not its mixing coefficient" in notes and "did you mean burn_in?" in notes
    with pytest.raises(qbjax.InputError, match=r"says nothing of its mixing.*not its mixing coefficient"):
        qbjax.run(qbjax.Study(n=500, system="sim.py:Lorenz", bounds=["fast"], folder=tmp_path))


@pytest.mark.parametrize(
    ("name", "value"), [("beta", 0.5), ("risk", 0.1), ("independent", 0.5), ("affine", [1.0]), ("mixing", 0.3)]
)
def test_a_parameter_that_shares_a_hooks_name_is_left_alone(name, value):
    condition = resolved(system=tanh_with(**{name: value}))
    system = condition.setup.system
    assert f"Mine.{name} is {value}, so it is taken for a parameter" in condition.notes[0]
    assert not (system.beta or system.has_risk or system.provenances or system.is_affine)


@pytest.mark.parametrize(
    ("typed", "value", "meant"),
    [
        ("burnin", 5000, "burn_in"),
        ("BURN_IN", 5000, "burn_in"),
        ("is_affine", True, "affine"),
        ("independant", True, "independent"),
        ("conditional_risks", lambda *_: 0, "conditional_risk"),
    ],
)
def test_a_near_miss_is_named(typed, value, meant):
    assert (
        f"`{typed}`, which qbjax does not read; did you mean {meant}?"
        in resolved(system=tanh_with(**{typed: value})).notes[0]
    )


def test_ordinary_names_get_no_note():
    system = tanh_with(theta=0.5, eta=0.1, zeta=0.2, betas=[1.0], mixing_rate=0.3, beta=lambda self, k: 0.5**k)
    assert (
        resolved(system=system).notes == resolved(system="switched-arx", model="switched", mixing="ignore").notes == ()
    )


def test_a_models_hooks_are_checked_too():
    def model(**members):
        return type(
            "Mine", (), {"predict": lambda self, w, x: w @ x, "init": lambda self, key, d: jnp.ones(d)} | members
        )()

    assert "did you mean total_bits?" in resolved(model=model(totalbits=3)).notes[0]
    assert "not its fit" in resolved(model=model(fit=True)).notes[0]
    with pytest.raises(qbjax.InputError, match="total_bits is 'many'; give a number"):
        resolved(model=model(total_bits="many"))
    with pytest.raises(qbjax.InputError, match=r"is no model.*did you mean members\?"):
        resolved(model=model(init=None, member=lambda self: jnp.ones((2, 1))))


@pytest.mark.slow
def test_a_subclass_with_another_step_inherits_nothing_as_proved():
    condition = resolved(n=5000, system=Slower(), loss={"clip": 100})
    assert {(bound.name, bound.mixing) for bound in condition.bounds} == {
        (name, "assumed") for name in ("slow", "fast", "kl", "betting")
    }
    assert not condition.setup.system.is_affine
    result = qbjax.run({"n": 2000, "trials": 8, "system": Slower(), "loss": {"clip": 100}, "bounds": ["fast"]})
    (row,) = result.rows()
    assert row["mixing"] == "assumed"
    assert abs(row["mean_risk"] - 1) < 5 * row["risk_error"]  # the parent's formula would give 1.21
    assert "Slower replaces step" in result.notes()[0] and "`affine`, `risk`" in result.notes()[0]
    assert resolved(system=Slower(), bounds=["gaussian"]).bounds[0].mixing == "assumed"
    first_states = trajectories(Slower(), 1000, 2)[0][:, 0, 0]
    assert_mean(first_states**2, 1 / 0.19)


@pytest.mark.slow
def test_what_a_subclass_states_again_or_leaves_alone_stands():
    class Restated(Slower):
        affine, mixing = True, "exact"

        def beta(self, k):
            return 0.9 ** (k - 1)

    class Renamed(AR1):
        pass

    class Abstract(Tanh):
        burn_in = 77

        def step(self, state, noise):
            raise NotImplementedError

    restated, renamed = resolved(system=Restated()), resolved(system=Renamed())
    assert (restated.mixing.provenance, restated.setup.system.is_affine, restated.setup.system.has_risk) == (
        "exact",
        1,
        0,
    )
    assert (renamed.mixing.provenance, renamed.setup.system.has_risk, renamed.notes) == ("exact", True, ())
    assert resolved(system=type("Mine", (Abstract,), {"step": Tanh.step})()).setup.system.burn_in == 77


@pytest.mark.slow
def test_every_kind_of_inherited_claim_is_doubted():
    def child(parent, **members):
        return type("Child", (parent,), members)()

    def laplace(self, key, steps):
        return tuple(jax.random.laplace(key, (2, steps)))

    assert resolved(system=child(AR1, beta=lambda self, k: 0.0)).mixing.provenance == "assumed"
    assert "iid" not in [bound.name for bound in resolved(system=child(Independent, noise=laplace)).bounds]
    stepped = child(SwitchedARX, step=lambda self, *given: SwitchedARX.step(self, *given))
    assert resolved(system=stepped, mixing="ignore").setup.system.burn_in == 1000
    for parent in (Linear, Switched):
        model = resolved(model=child(parent, fit=lambda self, key, x, y: y[-1:, None])).setup.model
        assert (model.fits_by, model.ignores_order) == ("fit", False)
    halved = child(Squared, __call__=lambda self, y, prediction: Squared.__call__(self, y, prediction) / 2)
    assert not resolved(loss=halved).setup.system.has_risk


@pytest.mark.parametrize(("method", "wanted"), [("initial", "key"), ("noise", "key, steps"), ("step", "state, noise")])
def test_a_simulators_method_that_lacks_a_parameter_is_named(method, wanted):
    with pytest.raises(qbjax.InputError, match=rf"Mine\.{method} must take \(self, {wanted}\)"):
        resolved(system=type("Mine", (Tanh,), {method: lambda self: None})())


@pytest.mark.parametrize(("method", "wanted"), [("predict", "params, x"), ("fit", "key, x, y"), ("init", "key, d")])
def test_a_models_method_that_lacks_a_parameter_is_named(method, wanted):
    members = {"predict": lambda self, w, x: w @ x, "init": lambda self, key, d: jnp.ones(d)}
    with pytest.raises(qbjax.InputError, match=rf"Mine\.{method} must take \(self, {wanted}\)"):
        resolved(model=type("Mine", (), members | {method: lambda self, one: None})())
