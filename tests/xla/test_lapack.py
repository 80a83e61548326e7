"""No compiled program gives LAPACK a batch of matrices, on which a CPU's thread pool can deadlock."""

import re
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from qbjax._xla.programs import on_host


@dataclass(frozen=True)
class Nothing:
    identity = None

    def numbers(self):
        return ()

    def with_numbers(self, numbers):
        return self


def factorise(xp, x):
    gram = x.T @ x
    return {
        "fit": xp.linalg.lstsq(x[:, 1:], x[:, 0], rcond=None)[0],
        "solution": xp.linalg.solve(gram, x[0]),
        "eigenvalues": xp.linalg.eigvalsh(gram),
        "factor": xp.linalg.cholesky(gram),
        "diagonal": abs(xp.diag(xp.linalg.qr(x)[1])),
    }


def factorise_all(_, matrices):
    """Two batch axes, inside a branch, inside a loop."""
    batched = jax.vmap(jax.vmap(lambda x: factorise(jnp, x)))
    return jax.lax.map(lambda xs: jax.lax.cond(xs.sum() < 1e9, batched, lambda xs: batched(-xs), xs), matrices)


def batch_axes_in(text):
    calls = re.findall(r"= \((\S+?)\[([\d,]*)\].*custom_call_target=\"lapack_", text)
    assert calls
    return max(shape.count(",") - 1 for _, shape in calls)


@pytest.mark.parametrize("is_float64", [False, True])
def test_batches_become_loops_that_give_numpys_numbers(is_float64):
    matrices = np.random.default_rng(0).normal(size=(2, 3, 2, 20, 4))
    programs = on_host(is_float64=is_float64)
    assert batch_axes_in(programs.compile(factorise_all, Nothing(), matrices).executable.as_text()) == 0
    results = programs.call(factorise_all, Nothing(), matrices)
    for index in np.ndindex(2, 3, 2):
        for name, expected in factorise(np, matrices[index]).items():
            np.testing.assert_allclose(np.asarray(results[name])[index], expected, atol=1e-10 if is_float64 else 1e-4)


def test_plain_jax_would_give_it_the_batch():
    assert batch_axes_in(jax.jit(jnp.linalg.eigh).lower(jnp.ones((3, 2, 4, 4))).compile().as_text()) == 2
