import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from diffrax import ControlTerm, MultiTerm, ODETerm

import qbjax
from qbjax.systems import DiffraxSDE
from tests.support import assert_mean

THETA, SIGMA, DT = 0.8, 0.6, 0.5
DECAY, VARIANCE = np.exp(-THETA * DT), SIGMA**2 / (2 * THETA)


def ornstein_uhlenbeck(brownian):
    return MultiTerm(ODETerm(lambda t, y, args: -THETA * y), ControlTerm(lambda t, y, args: SIGMA, brownian))


def transition_law(sde, state):
    """For a linear equation: the matrix that multiplies the state, and the covariance that one sample adds."""
    noise = jnp.zeros(jax.eval_shape(lambda: sde.noise(jax.random.key(0), 1)).shape[1:])
    by_state, by_noise = jax.jit(jax.jacrev(lambda *given: sde.step(*given)[1][1], (0, 1)))(state, noise)
    root = np.reshape(by_noise, (-1, noise.size))
    return by_state, root @ root.T


def test_an_ornstein_uhlenbeck_process_has_its_transition_law():
    decay, added = transition_law(DiffraxSDE(ornstein_uhlenbeck, diffrax.ShARK(), 0, DT, substeps=16), 0.0)
    assert [decay, added.item()] == pytest.approx([DECAY, VARIANCE * (1 - DECAY**2)], rel=1e-3)


def test_the_levy_area_gives_the_integral_of_a_brownian_motion_its_variance():
    """The increment alone would give dt³/4."""

    def terms(brownian):
        drift = ODETerm(lambda t, y, args: jnp.stack([y[1], 0.0]))
        return MultiTerm(drift, ControlTerm(lambda t, y, args: jnp.array([0.0, 1.0]), brownian))

    _, added = transition_law(DiffraxSDE(terms, diffrax.ShARK(), jnp.zeros(2), DT), jnp.zeros(2))
    assert added == pytest.approx(np.array([[DT**3 / 3, DT**2 / 2], [DT**2 / 2, DT]]), rel=1e-5)


def test_both_levy_areas_have_the_law_of_diffraxs_own():
    def parts(brownian):
        drawn = brownian.evaluate(0.0, DT, use_levy=True)
        return jnp.stack([drawn.W, drawn.H, drawn.K])

    sde, keys = DiffraxSDE(ornstein_uhlenbeck, diffrax.QUICSORT(), 0, DT), jax.random.split(jax.random.key(0), 20_000)
    ours = jax.jit(jax.vmap(lambda key: parts(sde._brownian(sde.noise(key, 1)[0, 0]))))(keys)
    area = diffrax.SpaceTimeTimeLevyArea
    theirs = jax.jit(jax.vmap(lambda key: parts(diffrax.UnsafeBrownianPath((), key, area))))(keys)
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    for i, j in zip(*np.triu_indices(3), strict=True):
        assert_mean(ours[:, i] * ours[:, j] - theirs[:, i] * theirs[:, j], 0)


@pytest.mark.slow
def test_a_sample_is_what_diffeqsolve_reaches_on_the_same_path():
    def terms(brownian):
        def diffusion(t, y, args):
            return jnp.array([[y[0], 0.3], [0.0, jnp.cos(y[1])]])

        return MultiTerm(ODETerm(lambda t, y, args: args * jnp.sin(y[::-1])), ControlTerm(diffusion, brownian))

    path, start, solver = diffrax.VirtualBrownianTree(0, 1, 0.1, (2,), jax.random.key(0)), jnp.ones(2), diffrax.Heun()
    expected = diffrax.diffeqsolve(terms(path), solver, 0, 1, 0.25, start, 0.7).ys[0]
    increments = jax.vmap(lambda t: path.evaluate(t, t + 0.25))(jnp.arange(4) / 4)
    options = {"args": 0.7, "brownian_shape": (2,), "substeps": 4, "pair": lambda y, after: ({"y": y}, after[1])}
    after, (x, y) = jax.jit(DiffraxSDE(terms, solver, start, 1, **options).step)(start, increments[:, None] / 0.25**0.5)
    assert np.allclose(after, expected, rtol=1e-5) and x.tolist() == [1, 1] and y == after[1] and y.shape == ()


@pytest.mark.slow
def test_a_study_has_the_closed_form_risk_and_the_same_noise_in_float64():
    def start(key):
        assert jax.random.key_impl(key) == "threefry2x32"
        return jax.random.normal(key)

    sde = DiffraxSDE(ornstein_uhlenbeck, diffrax.Euler(), start, DT, substeps=4)
    decay = (1 - THETA * DT / 4) ** 4  # the closed form of Euler's scheme
    variance = SIGMA**2 * DT / 4 / (1 - (1 - THETA * DT / 4) ** 2)
    study = {"n": 500, "system": sde, "mixing": "ignore", "bounds": ["kl"], "loss": {"clip": 10}}
    study["reference_points"] = 2_000_000
    trial = qbjax.replay(study, 0, plain=True)
    expected = variance * (1 - 2 * decay * trial.quantized.item() + trial.quantized.item() ** 2)
    assert abs(trial.bounds.risk[0] - expected) < 5 * trial.bounds.risk_error[0] < 0.05 * expected
    in_float32 = qbjax.simulate(study)
    assert (in_float32.y.dtype, trial.record.y.dtype) == (np.float32, float)
    assert 0 < abs(in_float32.y - trial.record.y).max() < 1e-5


def forced(brownian):
    return MultiTerm(ODETerm(lambda t, y, args: jnp.where(t > 100, y, -y)), ControlTerm(lambda *_: 1.0, brownian))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"terms": forced}, "depends on t"),
        ({"terms": lambda _: ornstein_uhlenbeck(diffrax.UnsafeBrownianPath((), jax.random.key(0)))}, "would repeat"),
        ({"terms": ODETerm(lambda t, y, args: -y)}, "give a function from a Brownian motion"),
        ({"solver": diffrax.Tsit5()}, "give an Itô or a Stratonovich solver"),
        ({"solver": diffrax.HalfSolver(diffrax.Heun())}, "wraps no other"),
        ({"brownian_shape": 2}, "give a tuple"),
        ({"dt": 0}, "dt is 0"),
    ],
)
def test_what_would_be_simulated_wrongly_is_refused(changes, message):
    with pytest.raises(qbjax.InputError, match=message):
        DiffraxSDE(**{"terms": ornstein_uhlenbeck, "solver": diffrax.Euler(), "y0": 0.0, "dt": DT} | changes)
