"""A function of counts gives what it gives on the vector itself, or is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from qbjax._xla.counted import NotCountable, on_counts

VALUES, COUNTS = [0.25, 3.0, 1.0], [11, 2, 7]


@pytest.mark.parametrize(
    "function",
    [
        lambda array: array.std(ddof=1) / len(array),
        lambda array: jnp.ptp(array) + array @ array + (array > 0.5).sum(),
        lambda array: abs(array[:, None] - array).mean(),
        lambda array: jnp.log1p(jnp.linspace(0.1, 0.9, 3)[:, None] * array).sum(1).max(),
        lambda array: (jnp.ones_like(array) + jax.nn.relu(array - 0.5)).sum(),
        lambda array: jax.lax.fori_loop(0, 4, lambda _, mean: mean**2, array.mean()),
    ],
)
def test_counts_stand_in_for_the_vector(function):
    with jax.enable_x64():
        counted = jax.jit(on_counts, static_argnums=(0, 3))(function, jnp.array(VALUES), jnp.array(COUNTS, float), 20)
        assert float(counted) == pytest.approx(float(jax.jit(function)(np.repeat(VALUES, COUNTS))), rel=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda array: array[0],
        lambda array: array[::-1] @ array,
        lambda array: jnp.cumsum(array).sum(),
        lambda array: jnp.arange(20.0) @ array,
        lambda array: np.arange(20.0) @ array,
        lambda array: array.reshape(4, 5).mean(1).max(),
        jnp.argmax,
        jnp.median,
        jnp.prod,
    ],
)
def test_any_other_use_of_the_axis_is_refused(function):
    with pytest.raises(NotCountable):
        on_counts(function, jnp.asarray(VALUES), jnp.asarray(COUNTS), 20)
