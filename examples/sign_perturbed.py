"""Sign-perturbed sums: a confidence interval for the slope θ whose coverage is exact, for any symmetric noise.

The method is that of Csáji, Campi and Weyer (IEEE Transactions on Signal Processing 63, 2015). It keeps θ if at least
q of m − 1 sums with random signs, Σ ±x(y − θx), are larger in size than the sum with none. If the noise is independent
of the regressors, the true θ is then left out with probability exactly q/m.
"""

import jax
import jax.numpy as jnp

from qbjax import Claim


def sign_perturbed_sums(trial, terms, m=100):
    x, y = trial.x[:, 0], trial.y
    is_plus = jax.random.bernoulli(trial.key, shape=(m - 1, len(y)))
    # A perturbed sum is the larger one just where θ lies between least squares on its plus and on its minus signs.
    slopes = jnp.stack([(group * x) @ y / ((group * x) @ x) for group in (is_plus, ~is_plus)])
    q = jnp.floor(terms.delta * m + 1e-3).astype(int)  # δ·m may be rounded to just under a whole number
    low, high = jnp.sort(slopes.min(0))[q - 1], jnp.sort(slopes.max(0))[-q]
    width = jnp.where(q > 0, high - low, jnp.inf)
    return abs(trial.system.theta - (low + high) / 2), width / 2, {"width": width}


claim = Claim(sign_perturbed_sums)
