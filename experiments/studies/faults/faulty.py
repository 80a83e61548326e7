"""The tight bounds with one term dropped. A study that cannot convict these says little about the real ones."""

from dataclasses import replace

import jax.numpy as jnp

from qbjax.bounds import BOUNDS


def _with(name, **wrong_terms):
    sound = BOUNDS[name]
    return replace(sound, function=lambda losses, terms: sound(losses, terms._replace(**wrong_terms)))


kl_without_bits = _with("kl", complexity=0.0)
kl_without_delta = _with("kl", confidence=0.0)
betting_without_bits = _with("betting", complexity=0.0)
betting_without_delta = _with("betting", confidence=0.0)
martingale_without_bits = _with("martingale", complexity=0.0)
martingale_without_delta = _with("martingale", confidence=0.0)
gaussian_without_bits = _with("gaussian", complexity=0.0)
gaussian_without_delta = _with("gaussian", confidence=0.0)
gaussian_without_p = _with("gaussian", decoupling=1.0)


class SquareWaves:
    """Model j is far off wherever sin(3jx) > 0. Each has risk ½, and their losses are nearly independent."""

    def __init__(self, count):
        self.count = count

    def members(self):
        return 3.0 * jnp.arange(1, self.count + 1)

    def predict(self, frequency, x):
        return jnp.where(jnp.sin(frequency * x[0]) > 0, 1000.0, 0.0)
