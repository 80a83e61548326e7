"""The models of one trial that bounds cover, and the losses that a bound is shown for each.

A bound covers the ordinary fit, the fit on the training part of the record, or a refit that stays near the latter.

The stored parameters stay those of the ordinary fit. The refit uses all n pairs, from the training part's modes if it
is `switched`, and is then moved to within ε of the training part's model, and quantized there. If the quantizer's step
is over ε, it cannot move. The `empirical` risk of `refit` is the mean of the *envelope*, the largest loss of any model
that near, so it is above the true risk.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp

from qbjax._xla.barriers import materialize, total
from qbjax.arrays import Array, Numeric, PyTree
from qbjax.bounds.bound import ENVELOPE, HELD_OUT
from qbjax.study.adapters.floats import is_built_in
from qbjax.study.adapters.parameters import norm
from qbjax.study.adapters.quantizer import AnyQuantizer, map_formats
from qbjax.study.adapters.setup import Setup
from qbjax.study.record import Record


class Box(NamedTuple):
    """The models whose every float parameter is within `epsilon` of that of `centre`, a quantized model."""

    centre: PyTree
    epsilon: Numeric


class FittedModel(NamedTuple):
    """A model whose true risk some bound is judged against."""

    fitted: PyTree
    """The parameters before quantization."""
    params: PyTree
    """The quantized parameters."""
    box: Box | None = None
    """Set if the bound covers every model in this box. It then sees the largest loss of any of them at each point."""

    def losses(self, setup: Setup, record: Record) -> Array:
        """Return the losses that the bound sees, of shape (n,).

        There are n − H + 1 for forecasts H steps ahead, and n/T means for episodes of T steps. For either, the record
        must be in time order.
        """
        losses, episode = self._pair_losses(setup, record), setup.system.episode
        if not episode:
            return losses
        # Rounding could take a mean above the largest loss, on which every bound rests.
        return jnp.minimum(total(materialize(losses).reshape(-1, episode)) / episode, setup.loss.maximum)

    def _pair_losses(self, setup: Setup, record: Record) -> Array:
        if setup.horizon:
            return setup.loss_of(*setup.horizon.on_record(setup.model.predictor(self.params), record))
        if self.box is None:
            return setup.losses(self.params, record)
        if not has_envelope(setup):  # then ε is 0
            return setup.losses(self.box.centre, record)
        predicted = jax.vmap(setup.model.predictor(self.box.centre), -1, -1)(record.x)
        # Within the box, a linear prediction moves by at most ε‖x‖₁, with the constant regressor counted in x.
        reach = self.box.epsilon * (sum(abs(row) for row in record.x) + setup.model.has_intercept)
        return setup.loss._worst_within(record.y, predicted, cast(Array, reach))


def has_envelope(setup: Setup) -> bool:
    """Whether the largest loss within a `Box` has a closed form, as for linear modes under a built-in loss."""
    return setup.model.linearity == "exact" and is_built_in(setup.loss)


def held_out_models(
    kinds: Collection[str], trained: FittedModel, refitted: Callable[[Box], FittedModel], epsilon: Numeric
) -> dict[str, FittedModel]:
    """Return the models that held-out bounds cover, by their kind (`Bound.covers`).

    Args:
        kinds: the kinds that the study's bounds cover. The refit is made only if `ENVELOPE` is among them.
        trained: the model that was fitted on the training part.
        refitted: fits a model on the whole record, within a given box.
        epsilon: the half-width of that box, whose centre is the quantized `trained` model.
    """
    models = {HELD_OUT: trained}
    if ENVELOPE in kinds:
        models[ENVELOPE] = refitted(Box(trained.params, epsilon))
    return models


def in_box(setup: Setup, refitted: PyTree, box: Box) -> FittedModel:
    """Project the refitted parameters into the box and quantize them, so that rounding leaves them inside it.

    Parameters that are not floats take the centre's values. If the result exceeds the model's `norm_bound`, the centre
    is used in its place.
    """

    def inside(rounding: AnyQuantizer, centre: jax.Array, leaf: jax.Array) -> jax.Array:
        chosen = centre
        # The centre is a value of the format, so rounding to the nearest at most doubles a distance from it. Clipping
        # to ε/2 is then safe, and clipping to ε is preferred wherever the rounded value stays in the box. A user's
        # quantizer may leave the box both times, and the parameter then stays at the centre.
        for reach in (box.epsilon / 2, box.epsilon):
            rounded = rounding(jnp.clip(leaf, centre - reach, centre + reach))
            chosen = jnp.where(jnp.abs(rounded - centre) <= box.epsilon, rounded, chosen)
        return chosen

    params = map_formats(inside, setup.rounding, box.centre, refitted)
    if setup.model.norm_bound is not None:
        params = jax.tree.map(partial(jnp.where, norm(params) <= setup.model.norm_bound), params, box.centre)
    return FittedModel(refitted, params, box)
