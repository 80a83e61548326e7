"""Finds the regressors that repeat past outputs, which a forecast must feed back.

They are found by comparing x with y in simulated records, so a simulator need not declare them.
"""

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.programs import on_host
from qbjax.arrays import Array
from qbjax.errors import InputError
from qbjax.random import Stream, seed_words, stream_keys
from qbjax.study.adapters.horizon import Horizon, PastOutput
from qbjax.study.adapters.setup import Setup

_MOST_LAG = 64

_RECORDS, _STEPS = 64, 256
_ROUNDING = 1e-6


def horizon_of(setup: Setup, steps: int) -> Horizon:
    """Return the `Horizon` for forecasts of `steps` steps. Only the setup's system is used."""
    if not setup.system.has_states:
        raise InputError(f"horizon = {steps} restarts a simulator, so write it as a class, not a function")
    x, y = map(np.asarray, on_host().call(_records, setup))
    is_finite = np.isfinite(x).all((1, 2)) & np.isfinite(y).all((1, 2))
    if setup.system.starts_at_rest and not is_finite.any():
        raise InputError(
            f"horizon = {steps} looks for past outputs in {_STEPS} steps of x, and this system overflows sooner; "
            "lower its spectral radius, or drop the horizon"
        )
    x, y = x[is_finite, _MOST_LAG:], y[is_finite]

    def source(regressor: np.ndarray) -> PastOutput | None:
        """Return the past output that a regressor, of shape (records, times), equals up to rounding, or None."""
        earlier = (y[:, _MOST_LAG - lag : _STEPS - lag] for lag in range(1, _MOST_LAG + 1))
        gaps = np.array([abs(lagged_y - regressor[..., None]).max((0, 1), initial=0) for lagged_y in earlier])
        lag, coordinate = np.unravel_index(gaps.argmin(), gaps.shape)
        is_same = gaps.min() <= _ROUNDING * abs(regressor).max(initial=0)
        return PastOutput(int(lag) + 1, int(coordinate)) if is_same else None

    return Horizon(steps, tuple(map(source, np.moveaxis(x, -1, 0))))


def note_on_horizon(horizon: Horizon) -> str:
    """Return the note that tells a user which regressors a forecast feeds back, and which it takes as known."""
    fed_back = ", ".join(f"x{index}" for index, source in enumerate(horizon.sources) if source)
    inputs = ", ".join(f"x{index}" for index, source in enumerate(horizon.sources) if not source)
    note = f"Each loss is that of a forecast {horizon.steps} steps ahead, which "
    if fed_back:
        note += f"predicts the past outputs in {fed_back}."
    else:
        note += "feeds nothing back, as no regressor is a past output."
    if inputs:
        note += f" It takes {inputs} as known at each step, which flatters it if that is made from outputs."
    return note


def _records(setup: Setup) -> tuple[Array, Array]:
    """Simulate short records after a burn-in. Returns x, of shape (records, steps, d), and y, (records, steps, q)."""
    system = setup.stepped
    states, noise_keys = jax.vmap(system.start)(stream_keys(seed_words(0), Stream.RECORD, jnp.arange(_RECORDS)))
    noise = jax.vmap(lambda noise_key: system.noise_between(noise_key, 0, _STEPS))(noise_keys)
    _, (x, y, _) = jax.vmap(system.rollout)(system.burnt_in(states, noise_keys), noise)
    return x, y.reshape(_RECORDS, _STEPS, -1)
