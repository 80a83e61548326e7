"""The stationary risk of a linear model on a built-in linear system, in closed form.

Such a system has `_pair_root()`: a matrix L with LLᵀ the second moments of the pair (x, y), whose mean is zero. Let L_x
and L_y be its rows for x and y, and W the model's weights. The second moments of the error y − Wx then have the root
L_y − W L_x. That gives its mean square for any noise, and its whole law for normal noise. Working with the root keeps
the digits that the moments themselves would lose when a pole is near the unit circle.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qbjax.arrays import Array, PyTree
from qbjax.losses import Exceedance, Truncated, Unclipped
from qbjax.study.adapters.floats import is_built_in
from qbjax.study.adapters.setup import Setup

_MOST_VALUES = 2**22


def has_linear_risks(setup: Setup) -> bool:
    """Whether `LinearRisks` applies to this system, model and loss."""
    system, model = setup.system, setup.model
    if not (system.needs_one_law and is_built_in(system.plugin) and hasattr(system.plugin, "_pair_root")):
        return False
    # `Squared` is left out: it clips y and the prediction, so it does not depend on the error alone.
    has_normal_error = system.noise_kurtosis == 3 and not setup.y_shape
    losses = (Unclipped, Truncated, Exceedance) if has_normal_error else (Unclipped,)
    return model.linearity == "exact" and model.modes == 1 and type(setup.loss) in losses


@dataclass(frozen=True)
class LinearRisks:
    """The estimator of the stationary risk that uses the closed form."""

    setup: Setup
    lost_stretches: int = 0
    """Always 0, as there is no reference sample to lose a part of."""

    def of(self, models: PyTree, enlargements: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the risk of each stacked model, and its standard error, which is zero. Both have shape (models,)."""
        weights = np.asarray(models, float).reshape(len(models), self._outputs, -1)
        pieces = np.array_split(weights, 1 + len(weights) * self._outputs * self._root.shape[1] // _MOST_VALUES)
        risks = np.concatenate([self._risks(piece) for piece in pieces])
        return risks, np.zeros_like(risks)

    @cached_property
    def baseline(self) -> float:
        """The risk of predicting zero."""
        return float(self._risks(np.zeros((1, self._outputs, len(self._root) - self._outputs)))[0])

    def _risks(self, weights: np.ndarray) -> Array:
        """Return the risks for weights of shape (models, q, d), or (models, q, d + 1) with the intercept last."""
        d = len(self._root) - self._outputs
        with np.errstate(all="ignore"):  # a model that is not finite fails its trial
            variances = ((self._root[d:] - weights[..., :d] @ self._root[:d]) ** 2).sum(-1)
            intercepts = weights[..., d:].sum(-1)
            if type(self.setup.loss) is Unclipped:
                return (variances + intercepts**2).sum(1)
            return self.setup.loss.gaussian_mean(np.zeros(len(weights)), np.sqrt(variances[:, 0]), intercepts[:, 0])

    @cached_property
    def _root(self) -> np.ndarray:
        return self.setup.system.plugin._pair_root()

    @property
    def _outputs(self) -> int:
        return self.setup.y_shape[0] if self.setup.y_shape else 1
