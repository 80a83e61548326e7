"""The adapter through which a study fits a model and predicts with it."""

import inspect
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp

from qbjax.arrays import Array, PyTree
from qbjax.errors import InputError, number
from qbjax.interfaces import MODEL_HOOKS, Predict
from qbjax.models.gradient import fit_by_descent, gradient_fit
from qbjax.models.linear import Linear, LinearModes
from qbjax.models.modules import Rebuild
from qbjax.models.pairs import Pairs
from qbjax.models.switched import Switched
from qbjax.quantizers import Quantizer
from qbjax.study.adapters.floats import is_built_in, key_for
from qbjax.study.adapters.hooks import read_hooks, require_arguments
from qbjax.study.adapters.quantizer import QuantizerOfFit, UserQuantizer
from qbjax.study.record import Record

_WAYS_TO_FIT = ("fit_shuffled", "fit", "init", "members")


@dataclass(frozen=True, kw_only=True)
class ModelAdapter:
    """A model's plug-in, with its checked hooks. `qbjax.interfaces.MODEL_HOOKS` declares them."""

    name: str
    plugin: Any
    fits_by: str
    """The first of `_WAYS_TO_FIT` that the model offers, or `numpy` for a fit that runs on the host."""
    takes_quantizer: bool
    """Whether the fit has a parameter named `quantizer`."""
    has_members: bool
    ignores_order: bool
    total_bits: float | None
    norm_bound: Any
    """The radius of a ball that holds the parameters, or None. Inside a program it is traced."""
    modes: float | None
    has_intercept: bool
    linearity: str | None
    """`exact` for linear modes, `assumed` for a subclass of them that overrides `predict`, and else None."""
    notes: tuple[str, ...]
    outline: PyTree = None
    """For a fit in NumPy, the shapes and dtypes of the parameters that it returns."""
    rebuild: Rebuild | None = None
    """Where the user's parameters are Equinox modules, this rebuilds them from the engine's list of arrays."""

    @property
    def signature(self) -> tuple[Any, ...]:
        """The settings that change a compiled program, besides the plug-in's code."""
        return type(self), self.fits_by, self.ignores_order, self.norm_bound is None, self.has_intercept, self.linearity

    @property
    def is_least_squares(self) -> bool:
        """Whether the fit is the built-in least squares, which draws no random numbers and runs in NumPy too."""
        return type(self.plugin) is Linear

    @property
    def fits_in_passes(self) -> bool:
        """Whether the fit can read a record piece by piece, through `Pairs`. A user's own fit needs all of it."""
        return is_built_in(self.plugin) or self.fits_by in ("init", "members")

    @property
    def refits_from_a_start(self) -> bool:
        """Whether a refit starts from the training part's model. Any other model's refit is its ordinary fit."""
        return type(self.plugin) is Switched

    def refit(self, start: PyTree, pairs: Pairs) -> PyTree:
        """Fit again, starting from the parameters `start`. Only a model that `refits_from_a_start` can."""
        return self.plugin._refit_in_passes(start, pairs)

    def predictor(self, params: PyTree) -> Predict:
        return partial(self.plugin.predict, params)

    def members(self) -> PyTree:
        """Return the models that the plug-in lists, stacked on a leading axis."""
        return jax.tree.map(jnp.asarray, self.plugin.members())

    def fit_options(self, quantizer: Quantizer | UserQuantizer, *, is_on_host: bool = False) -> dict[str, Any]:
        """Return the keyword arguments of the plug-in's fit: the study's quantizer, if it asks for that."""
        return {"quantizer": QuantizerOfFit(quantizer, is_on_host=is_on_host)} if self.takes_quantizer else {}

    def fit(self, key: Array, record: Record, quantizer: Quantizer | UserQuantizer) -> PyTree:
        """Return the unquantized parameters, from the model's own fit or by gradient descent from its `init`."""
        # `init` and `fit_shuffled` need no sorted record: they are told where each time is stored.
        if self.fits_by == "fit" and not self.ignores_order:
            record = record.ordered()
        key = key_for(self.plugin, key)
        x, y = record.x.T, record.y.T
        if self.fits_by == "init":
            return gradient_fit(self.plugin, cast(jax.Array, key), x, y, position=record.position)
        options = self.fit_options(quantizer)
        if self.fits_by == "fit_shuffled":
            return jax.tree.map(jnp.asarray, self.plugin.fit_shuffled(key, x, y, record.position, **options))
        return jax.tree.map(jnp.asarray, self.plugin.fit(key, x, y, **options))

    def fit_in_passes(self, key: Array, pairs: Pairs) -> PyTree:
        """Return the unquantized parameters, reading the record only through the sums and samples of `pairs`."""
        key = key_for(self.plugin, key)
        return (
            fit_by_descent(self.plugin, key, pairs)
            if self.fits_by == "init"
            else self.plugin._fit_in_passes(key, pairs)
        )


def adapt_model(plugin: Any) -> ModelAdapter:
    """Check that a plug-in follows the `Model` protocol, read its hooks, and wrap it."""
    name = type(plugin).__name__
    hooks = read_hooks(plugin, MODEL_HOOKS)
    trusted = hooks.trusted
    fits_by = next((way for way in _WAYS_TO_FIT if way in trusted), None)
    if fits_by is None or not callable(getattr(plugin, "predict", None)):
        problem = f"{name} is no model: it needs predict(params, x), and one of fit, init and members."
        raise InputError(" ".join([problem, *hooks.notes]))
    require_arguments(plugin, "predict", "params", "x")
    if fits_by in ("fit", "init"):
        require_arguments(plugin, fits_by, *(("key", "x", "y") if fits_by == "fit" else ("key", "d")))

    def checked(hook: str, **limits: float) -> float | None:
        return number(f"the model's {hook}", trusted[hook], **limits) if hook in trusted else None

    linearity = None
    if isinstance(plugin, LinearModes):
        linearity = "exact" if inspect.getattr_static(plugin, "predict") is LinearModes.predict else "assumed"
    return ModelAdapter(
        name=name,
        plugin=plugin,
        fits_by=fits_by,
        takes_quantizer=fits_by.startswith("fit") and "quantizer" in inspect.signature(trusted[fits_by]).parameters,
        has_members="members" in trusted,
        ignores_order=bool(trusted.get("ignores_order")),
        total_bits=checked("total_bits", least=0),
        norm_bound=None if trusted.get("norm_bound") == float("inf") else checked("norm_bound", least=0),
        modes=trusted.get("modes"),
        has_intercept=bool(trusted.get("intercept")),
        linearity=linearity,
        notes=hooks.notes,
    )
