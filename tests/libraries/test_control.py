import control
import numpy as np
import pytest
from scipy.linalg import solve_discrete_lyapunov

import qbjax
from qbjax.systems import from_control

LAG = control.tf([1], [1, 1])
# Two outputs and three inputs, with a zero, a constant, a direct term and a repeated pole among the entries.
NUMERATORS = [[[1], [0], [1, 2]], [[3], [2], [1]]]
DENOMINATORS = [[[1, 1], [1], [1, 0.5]], [[1, 1], [1], [1, 0.6, 2]]]


def response(system, inputs):
    """The outputs from rest and with no noise, for inputs of shape (inputs, steps)."""
    state, outputs = np.zeros(len(system.A)), []
    for u in inputs.T:
        outputs.append(system.C @ state + (0 if system.D is None else system.D @ u))
        state = system.A @ state + system.B @ u
    return np.transpose(outputs)


def test_a_continuous_mimo_transfer_function_has_the_step_responses_of_its_entries():
    """A zero-order hold is exact for a step."""
    transfer, times = control.tf(NUMERATORS, DENOMINATORS), 0.3 * np.arange(20)
    system = from_control(transfer, 0.3)
    for row, column in np.ndindex(2, 3):
        expected = control.forced_response(transfer[row, column], times, np.ones(20)).outputs
        assert response(system, np.outer(np.eye(3)[column], np.ones(20)))[row] == pytest.approx(expected, abs=1e-9)
    assert 0 < system.beta(200) < 1e-3


@pytest.mark.parametrize(
    "discrete",
    [
        control.tf([1, 0.3], [1, -0.5, 0.2], True),
        control.ss([[0.5, 0.2], [0, -0.3]], [[1, 0], [2, 1]], [[1, 0], [1, 1]], [[0, 1], [0, 0]], 0.1),
        control.tf(2, 1),
    ],
    ids=["transfer function", "state space", "gain"],
)
def test_a_discrete_system_has_its_forced_response(discrete):
    inputs, system = np.random.default_rng(0).normal(size=(discrete.ninputs, 20)), from_control(discrete)
    expected = control.forced_response(discrete, 0.1 * np.arange(20), inputs, squeeze=False).outputs
    assert response(system, inputs) == pytest.approx(expected) and system.beta(50) < 1e-6


@pytest.mark.slow
def test_a_study_has_a_proved_beta_and_the_risk_of_a_lyapunov_equation():
    plant = control.ss([[0, 1], [-1, -1]], [[0], [1]], [[1, 0]], 0)
    system = from_control(plant, 0.5, noise_std=0.2, process_std=0.1, na=0, nb=1)
    study = {"n": 5000, "trials": 1, "system": system, "loss": "unclipped", "bounds": ["kurtosis"]}
    result, sampled = qbjax.run(study), control.c2d(plant, 0.5)
    state = solve_discrete_lyapunov(sampled.A, sampled.B @ sampled.B.T + 0.1**2 * np.eye(2))
    (row,) = result.rows()
    assert row["baseline_risk"] == pytest.approx(state[0, 0] + 0.2**2, rel=1e-6)
    assert row["mixing"] == "exact" and result.trials()["kurtosis.risk_error"][0] == 0


@pytest.mark.parametrize(
    ("system", "options", "message"),
    [
        (LAG, {}, "continuous; give dt"),
        (LAG, {"dt": -1}, "dt is -1"),
        (LAG, {"dt": 1, "process_std": 1}, "no state for process_std"),
        (LAG.sample(0.1), {"dt": 0.2}, "sampling time of 0.1"),
        (control.tf([1], [1, 0.5], None), {"dt": 1}, "timebase is None"),
        (control.tf([1, 0], [1]), {"dt": 1}, "give a proper one"),
        (control.tf([1], [1, -1]), {"dt": 1}, "not stable"),
        (control.nlsys(lambda t, x, u, params: u - x**3, states=1, inputs=1), {"dt": 1}, r"use control\.linearize"),
        (control.frd(LAG, [1, 2]), {}, r"give a control\.StateSpace"),
    ],
)
def test_bad_input(system, options, message):
    with pytest.raises(qbjax.InputError, match=message):
        from_control(system, **options)
