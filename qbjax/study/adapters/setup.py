"""The `Setup` of a trial, and the operations that need several of its parts, such as quantizing and taking losses."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from qbjax.arrays import Array, PyTree, namespace
from qbjax.bounds.needs import HORIZON, NOT_STATIONARY, UNBOUNDED
from qbjax.interfaces import LOSS_HOOKS
from qbjax.losses import Loss, Squared, Unclipped, for_outputs
from qbjax.models.pairs import HeldPairs, Pairs
from qbjax.quantizers import Quantizer
from qbjax.study.adapters.floats import floats_of, is_built_in, with_floats
from qbjax.study.adapters.hooks import read_hooks
from qbjax.study.adapters.horizon import Horizon
from qbjax.study.adapters.loss import nan_outside_range
from qbjax.study.adapters.model import ModelAdapter, adapt_model
from qbjax.study.adapters.parameters import entry, float_leaves, map_floats, norm
from qbjax.study.adapters.quantizer import CheckedQuantizer, Levels, UserQuantizer, apply, map_formats
from qbjax.study.adapters.system import SteppedSystem, SystemAdapter, adapt_stepped
from qbjax.study.record import Record


@dataclass(frozen=True)
class Setup:
    """A system, a model, a quantizer and a loss: the four things that a trial is made of.

    Their float attributes are arguments of the compiled programs, so changing one compiles nothing.
    """

    system: SystemAdapter
    model: ModelAdapter
    quantizer: Quantizer | UserQuantizer
    loss: Loss
    identity: Hashable = None
    """A key that is equal for setups that give the same compiled programs. `Validator` fills it in."""
    traces_plugins: bool = True
    """False if a user's code needs its floats as Python numbers. They are then compiled in."""
    y_shape: tuple[int, ...] = ()
    """The shape of one output: () for a scalar, or (q,)."""
    is_bounded: bool = True
    """Whether the loss has a finite maximum M."""
    horizon: Horizon | None = None
    """How to forecast several steps ahead, or None for forecasts of one step."""
    is_float64: bool = False
    """Whether the trials run in float64, and not in float32."""
    levels: Levels | None = None
    """The values to which a user's quantizer is held. `with_checked_quantizer` fills it in."""

    @property
    def signature(self) -> tuple[Any, ...]:
        """The settings that change a compiled program, besides the code of the four objects."""
        return self.system.signature, self.model.signature, self.is_bounded, self.horizon

    @property
    def departures(self) -> set[str]:
        """The ways in which the setup departs from the paper's setting: drift, a horizon or an unbounded loss."""
        conditions = {
            NOT_STATIONARY: not self.system.is_stationary,
            HORIZON: self.horizon,
            UNBOUNDED: not self.is_bounded,
        }
        return {name for name, applies in conditions.items() if applies}

    @property
    def finite_maximum(self) -> float:
        """The largest loss M, or 0 if the loss is unbounded.

        It sizes the allowances for rounding and for a loss that a sample missed, so with no M there are none.
        """
        return self.loss.maximum if self.is_bounded else 0.0

    @property
    def loss_unit(self) -> float:
        """The scale by which losses are divided before they are squared, to stay within float32's range."""
        return self.loss.maximum if self.is_bounded else 1.0

    @property
    def kappa(self) -> float | None:
        """An upper bound κ on the kurtosis of the model's error, or None if none is known.

        It is known for a linear model under the unclipped loss, on a linear system. The error is then a weighted sum of
        the system's noises, so its kurtosis is at most theirs, or a normal law's 3 if that is larger.
        """
        is_linear = self.model.linearity == "exact" and self.model.modes == 1 and type(self.loss) is Unclipped
        return max(3.0, self.system.noise_kurtosis) if is_linear and self.system.noise_kurtosis else None

    @property
    def objects(self) -> tuple[Any, ...]:
        return self.system.plugin, self.model.plugin, self.quantizer, self.loss

    def is_read_by_users(self, component: Any) -> bool:
        """Whether users' code may read the floats of this one of the `objects`, and so may need them as numbers."""
        return not is_built_in(component) or (component is self.quantizer and self.model.takes_quantizer)

    @property
    def rounding(self) -> Any:
        """The quantizer that trials use: a user's own is held to its `levels`."""
        quantizer, levels = self.quantizer, self.levels
        return CheckedQuantizer(quantizer, levels) if levels and isinstance(quantizer, UserQuantizer) else quantizer

    @property
    def finest_step(self) -> float:
        """The least distance between two values that the quantizer gives one parameter."""
        if isinstance(self.quantizer, Quantizer):
            return float(np.min(self.quantizer.unit) * 2**self.quantizer.finest_exponent)
        steps = np.diff(self.levels.table) if self.levels else np.zeros(0)
        return float(steps[steps > 0].min(initial=np.inf))

    @property
    def stepped(self) -> SteppedSystem:
        """The system as a `SteppedSystem`, for callers that know it to have states."""
        return cast(SteppedSystem, self.system)

    @property
    def has_tuned_records(self) -> bool:
        """Whether the optimised engine simulates the records.

        Those of a simulator that is a function, and those in float64, come from the plain simulation.
        """
        return self.system.has_states and not self.is_float64

    @property
    def is_tuned(self) -> bool:
        """Whether the optimised engine runs whole trials. If not, the host makes each record, and hands it over."""
        return self.has_tuned_records and self.model.fits_by != "numpy"

    @property
    def provenances(self) -> dict[str, str]:
        """Maps each assumption (`Bound.needs`) that the setup meets to `exact` if it is proved, or else `assumed`."""
        met = dict(self.system.provenances)
        if self.model.linearity and isinstance(self.loss, Squared) and not (self.y_shape or self.system.episode):
            met["linear_squared"] = self.model.linearity if _has_closed_form(self.loss) else "assumed"
        known = {"correlation": self.system.correlation, "mixing_time": self.system.mixing_time, "kappa": self.kappa}
        met |= {need: self.system.provenance for need, value in known.items() if value}
        return met if self.model.norm_bound is None else met | {"norm_bound": "exact"}

    def pair_size(self, d: int) -> int:
        """Return how many numbers one pair (x, y) holds, with d regressors."""
        return d + math.prod(self.y_shape)

    def blank_record(self, d: int, n: int) -> Record:
        return Record(jnp.zeros((d, n)), jnp.zeros((*self.y_shape, n)))

    def with_y_shape(self, shape: tuple[int, ...]) -> Self:
        """Return the setup for outputs of this shape, with its loss adapted if they are vectors."""
        return replace(self, y_shape=shape, loss=for_outputs(self.loss, *shape)) if shape else self

    def numbers(self) -> PyTree:
        """Return what a compiled program takes as arguments: objects' floats, the burn-in, norm bound and levels."""
        floats = [
            floats_of(component) if self.traces_plugins or not self.is_read_by_users(component) else []
            for component in self.objects
        ]
        radius = self.model.norm_bound
        return floats, np.int32(self.system.burn_in), None if radius is None else np.float64(radius), self.levels

    def with_numbers(self, numbers: PyTree) -> Self:
        """Return a copy that holds these numbers, which may be traced, in place of its `numbers()`."""
        floats, burn_in, radius, levels = numbers
        system, model, quantizer, loss = map(with_floats, self.objects, floats)
        return replace(
            self,
            system=replace(self.system, plugin=system, burn_in=burn_in),
            model=replace(self.model, plugin=model, norm_bound=radius),
            quantizer=quantizer,
            loss=loss,
            levels=levels,
        )

    def fit(self, key: Array, record: Record) -> PyTree:
        """Fit the model to a record, and return the unquantized parameters."""
        if self.model.fits_by == "members":
            return self._best_member(HeldPairs(record.x, record.y))
        return self.model.fit(key, record, self.quantizer)

    def fit_in_passes(self, key: Array, pairs: Pairs) -> PyTree:
        """Fit as `fit` does, but read the record only through `pairs`, so that it need not be held whole."""
        return self._best_member(pairs) if self.model.fits_by == "members" else self.model.fit_in_passes(key, pairs)

    def _best_member(self, pairs: Pairs) -> PyTree:
        """Return the listed model that has the least mean loss on the pairs once it is quantized."""
        members = self.model.members()

        def sums(x: Array, y: Array) -> Array:
            return jax.lax.map(lambda params: self.losses(self.quantize(params), Record(x, y)).sum(), members)

        return entry(members, jnp.argmin(pairs.sum(sums) / pairs.shape[1]))

    def quantize(self, params: PyTree) -> PyTree:
        """Round every float parameter.

        If the result exceeds the model's `norm_bound`, the parameters are instead shrunk into that ball and rounded
        toward zero.
        """
        rounded = apply(self.rounding, params)
        radius = self.model.norm_bound
        if radius is None:
            return rounded
        xp = namespace(*jax.tree.leaves(params))
        # Aim just inside the ball, or rounding in this product could leave the norm above the radius.
        shrink = xp.minimum(1, (1 - 2.0**-20) * radius / norm(params))
        inside = apply(self.rounding, map_floats(lambda leaf: shrink * leaf, params), toward_zero=True)
        # A NaN compares false, so it is kept, and fails its trial.
        return jax.tree.map(partial(xp.where, norm(rounded) > radius), inside, rounded)

    def saturated(self, params: PyTree) -> Array:
        """Count the parameters that lie outside the quantizer's range."""
        counts = map_formats(lambda rounding, leaf: rounding.saturates(leaf).sum(), self.rounding, float_leaves(params))
        return sum(counts, jnp.int32(0))

    def losses(self, params: PyTree, record: Record) -> Array:
        """Return a model's one-step loss at each point of the record, of shape (n,)."""
        return self.loss_of(record.y, jax.vmap(self.model.predictor(params), -1, -1)(record.x))

    def loss_of(self, y: Array, predicted: Array) -> Array:
        """Return the loss of each prediction. Where a user's loss is outside [0, M], it becomes NaN."""
        losses = self.loss(y, predicted)
        return losses if is_built_in(self.loss) else nan_outside_range(losses, self.loss.maximum)

    def squared_norms(self, record: Record) -> Array:
        """Return ‖x‖² at each point, of shape (n,), counting the constant regressor if there is one."""
        first, *others = (row**2 for row in record.x)
        return sum(others, first) + self.model.has_intercept

    def exact_risk(self, params: PyTree, predicts_zero: Array | bool = False) -> Array:
        """Return a model's stationary risk, from the system's `risk` hook.

        With `predicts_zero` it is the risk of predicting zero. That flag may be traced, so one program gives both.
        """

        def predict(x: Array) -> Array:
            return jnp.where(predicts_zero, 0, self.model.predictor(params)(x))

        return jnp.asarray(self.system.plugin.risk(predict, self.loss), float)

    @property
    def has_conditional_risk(self) -> bool:
        """Whether the system has the hook that `conditional_risk` needs at this horizon."""
        return self.system.has_forecast_risk if self.horizon else self.system.has_conditional_risk

    def conditional_risk(self, params: PyTree, state: PyTree) -> Array:
        """Return the exact expected loss of the forecast that the model makes from this state."""
        arguments = state, self.model.predictor(params), self.loss
        if self.horizon:
            return self.system.plugin.forecast_risk(*arguments, self.horizon.steps)
        return self.system.plugin.conditional_risk(*arguments)


def adapt(system: Any, model: Any, quantizer: Quantizer | UserQuantizer, loss: Loss) -> Setup:
    """Check and wrap the four objects of a study as a `Setup`. Nothing is traced yet."""
    adapted = adapt_system(system)
    if not _has_closed_form(loss) and (adapted.has_risk or adapted.has_conditional_risk or adapted.has_forecast_risk):
        note = f"{type(loss).__name__} changes its parent's loss but not `gaussian_mean`, so true risks are simulated."
        adapted = replace(adapted.without_exact_risks(), notes=(*adapted.notes, note))
    return Setup(adapted, adapt_model(model), quantizer, loss, is_bounded=loss.maximum != math.inf)


def adapt_system(system: Any) -> SystemAdapter:
    return system if isinstance(system, SystemAdapter) else adapt_stepped(system)


def _has_closed_form(loss: Loss) -> bool:
    """Whether the loss has a `gaussian_mean` that is its own, and not that of a parent whose loss it overrides."""
    return "gaussian_mean" in read_hooks(loss, LOSS_HOOKS).trusted
