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

MOST_LAG = 64

_RECORDS, _STEPS = 64, 256
_ROUNDING = 1e-6


def horizon_of(probed: Setup, steps: int) -> Horizon:
    """Return the `Horizon` for forecasts of `steps` steps, where `probed` is a setup that simulates the system."""
    if not probed.system.has_states:
        raise InputError(f"horizon = {steps} restarts a simulator, so write it as a class, not a function")
    x, y = map(np.asarray, on_host().call(_records, probed))
    is_finite = np.isfinite(x).all((1, 2)) & np.isfinite(y).all((1, 2))
    x, y = x[is_finite, MOST_LAG:], y[is_finite]

    def source(regressor: Array) -> PastOutput | None:
        """Return the past output that a regressor, of shape (records, times), equals up to rounding, or None."""
        earlier = (y[:, MOST_LAG - lag : _STEPS - lag] for lag in range(1, MOST_LAG + 1))
        gaps = np.array([abs(lagged_y - regressor[..., None]).max((0, 1), initial=0) for lagged_y in earlier])
        lag, coordinate = np.unravel_index(gaps.argmin(), gaps.shape)
        is_same = gaps.min() <= _ROUNDING * abs(regressor).max(initial=0)
        return PastOutput(int(lag) + 1, int(coordinate)) if is_same else None

    return Horizon(steps, tuple(map(source, np.moveaxis(x, -1, 0))))


def note_on(horizon: Horizon) -> str:
    """Return the note that tells a user which regressors a forecast feeds back, and which it takes as known."""
    fed_back, known = (
        ", ".join(f"x{index}" for index, source in enumerate(horizon.sources) if (source is None) == is_input)
        for is_input in (False, True)
    )
    inputs = f" It takes {known} as known at each step, which flatters it if that is made from outputs." * bool(known)
    predicted = (
        f"predicts the past outputs in {fed_back}"
        if fed_back
        else "feeds nothing back, as no regressor is a past output"
    )
    return f"Each loss is that of a forecast {horizon.steps} steps ahead, which {predicted}.{inputs}"


def _records(setup: Setup) -> tuple[Array, Array]:
    """Simulate short records after a burn-in. Returns x, of shape (records, steps, d), and y, (records, steps, q)."""
    system = setup.stepped
    states, noise_keys = jax.vmap(system.start)(stream_keys(seed_words(0), Stream.RECORD, jnp.arange(_RECORDS)))

    def run(state: Array, noise_key: Array) -> tuple[Array, Array]:
        x, y, _ = jax.lax.scan(system.step, state, system.noise_between(noise_key, 0, _STEPS))[1]
        return x, y.reshape(_STEPS, -1)

    return jax.vmap(run)(system.burnt_in(states, noise_keys), noise_keys)
