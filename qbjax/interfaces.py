"""The protocols of systems and models, and the optional members ("hooks") that systems, models and losses may have.

Each hook is declared here once, and `System` and `Model` explain them. A bound has no hooks: it describes itself
through the fields of `qbjax.bounds.Bound`.

Shapes are written as in jaxtyping, and are not checked at run time. d counts the regressors and n the pairs. `*q` is
the shape of one y, which is () or (q,), and `*prediction` is that shape, perhaps after a leading axis for the modes.

A study reads the members of a simulator or a model by these rules, and the result and `qbjax check` give their notes:

- A hook's name that holds something else, such as `self.beta = 8/3`, is taken for your own parameter, with a note. A
  wrong `burn_in`, `total_bits` or `norm_bound` is an error.
- A near miss, such as `burnin = 5000`, is not read, and a note asks "did you mean burn_in?".
- A hook that is `None` is absent.
- If a base class's `step` is abstract, or only raises `NotImplementedError`, its hooks speak for the subclass.
- If a subclass replaces `step` or `noise`, the parent's `beta`, `independent` and `decoupling` count as assumed. Its
  `affine`, `lipschitz`, ρ, kurtosis and exact risks are dropped, and the burn-in is at least 1,000 steps.
- A subclass that replaces `beta` loses the parent's `mixing`. One that replaces `fit` loses `ignores_order` and
  `fit_shuffled`, and one that replaces a loss's `__call__` loses its exact risks.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from qbjax.arrays import Array, PyTree

if TYPE_CHECKING:
    from jaxtyping import Float, Int, PRNGKeyArray

Predict: TypeAlias = Callable[['Float[Array, "d"]'], 'Float[Array, "*prediction"]']
"""A fitted model. It maps x of shape (d,) to a y, or to one y for each mode on a leading axis."""

Position: TypeAlias = Callable[['Int[Array, "*times"]'], 'Int[Array, "*times"]']
"""A function that maps the time indices of pairs to their rows in x and y, for a record stored out of time order."""

DEFAULT_BURN_IN = 1000
"""The steps discarded before each record, for a system that states no `burn_in`."""
MOST_BURN_IN = 10**7
"""The longest burn-in allowed, in steps."""


class System(Protocol):
    """The protocol of a simulator, which produces one pair (x, y) of regressors and output at each step.

    Describe one trajectory: qbjax takes care of vmap, scan, burn-in, keys and devices. The process is taken to be
    stationary unless it says `stationary = False`. No base class is needed. These members are optional:

    - `burn_in`: steps thrown away before each record; 1,000 by default. A study takes more if it sees the need.
    - `beta(k)`: an upper bound on β(k) of the *pairs*, not rising with k; plain Python.
    - `lipschitz`: in place of `beta`, if the step is a contraction plus normal noise, its Lipschitz constant.
    - `proved_beta(k)`: what `[mixing] kind = "proved"` takes, where `beta` is an estimate.
    - `mixing`: `"exact"` or `"estimated"`, to label that β, ρ and κ; `"assumed"` by default.
    - `independent = True`: the pairs are i.i.d., so `iid` applies.
    - `affine = True`: for fixed noise the next state is affine in the state, so time runs in parallel however slowly it
      forgets; this is verified.
    - `risk(predict, loss)`: the exact stationary risk of a model.
    - `conditional_risk(state, predict, loss)`: the exact expected loss of the next step.
    - `forecast_risk(state, predict, loss, steps)`: the same for a forecast so many steps ahead, at a horizon.
    - `decoupling`: p, if `gaussian` holds for the system.
    - `maximal_correlation(k)`: for `gap`, an upper bound on the maximal correlation of two whole *states* k − 1 steps
      apart; plain Python.
    - `mixing_time`: the steps after which a Markov chain that holds the pair is within ¼ of its stationary law in total
      variation, from any start; a whole number, or a method that returns it.
    - `noise_kurtosis`: the system is linear, and its noises are independent and symmetric with at most this kurtosis;
      it gives κ.
    - `stationary = False`: it drifts, and is judged against the time-averaged risk; `beta` must then hold at every
      time. A function may have this attribute too.

    In the hooks, `predict(x)` gives a y, or one for each mode on a leading axis, `loss(y, prediction)` is the study's
    loss, and `loss.gaussian_mean(mean, std, prediction)` is its expectation for a normal y. Your own loss has none, nor
    has a vector's unless it is the squared loss of one mode: the risk is then simulated. The built-in systems use these
    same hooks.

    `noise` is called for 128 steps at a time, with an ordinary JAX key. A state that starts as integers becomes a float
    if `step` returns one.
    """

    def initial(self, key: PRNGKeyArray) -> PyTree:
        """Return the state before the burn-in, as any pytree, given a JAX key."""

    def noise(self, key: PRNGKeyArray, steps: int) -> PyTree:
        """Draw everything random in `steps` steps: any pytree, i.i.d. along a leading axis of length `steps`."""

    def step(self, state: PyTree, noise: PyTree) -> tuple[PyTree, tuple[Float[Array, "d"], Float[Array, "*q"]]]:
        """Advance one step.

        Args:
            state: the current state, as `initial` or the last step gave it.
            noise: one step's slice of what the method `noise` drew.

        Returns:
            The next state and the pair (x, y), where x has shape (d,) and y is a scalar or has shape (q,).
        """


class Model(Protocol):
    """The protocol of a class of predictors, whose parameters are any pytree.

    A model needs `predict`, and one of `fit`, `init` and `members`. The other members are optional.

    - `predict(params, x)`: for x of shape (d,), a y, or one for each mode on a leading axis.
    - `fit(key, x, y)`: the parameters, from x of shape (n, d) and y in time order, in JAX.
    - `fit(rng, x, y)`: the same in NumPy, from a `numpy.random.Generator`.
    - `init(key, d)`: without `fit`, a start for 500 steps of Adam on the squared error; `qbjax.models.gradient_fit`
      takes other settings. A parameter `q` gets the length of a vector y.
    - `members()`: the whole class, stacked on a leading axis; used by the uniform event, and searched if there is no
      `fit` or `init`; K is then log₂ of its length.
    - `total_bits`: K, if you state it yourself.
    - `norm_bound`: keeps the quantized parameters in that ball.
    - `ignores_order = True`: `fit` gives the same for the pairs in any order, which spares sorting them.
    - `fit_shuffled(key, x, y, position)`: spares that for a fit that samples pairs: `position(times)` gives their rows.
    - `modes`, `intercept`: for the terms `modes` and `regressor_energy` of a bound; several predictions with no `modes`
      get a note.

    A `fit` or `fit_shuffled` with a parameter named `quantizer` gets the study's, for quantization-aware training.
    `quantizer(params)` rounds an array or a pytree, which must hold all the float parameters if the table has lists.
    Its derivative is taken to be 1, the *straight-through estimator*, and `straight_through=False` gives the
    quantizer's own. It has `bits`, and the other members of the `Quantizer` or of your own object. The study quantizes
    what the fit returns, so return the parameters before rounding unless a second rounding leaves them as they are.

    Each NumPy fit has its own copy of the object, so a `predict` that reads what `fit` stored there is refused.

    An Equinox module that is passed as an object is every trial's start. `init`, `fit` and `members` may return modules
    too. Their arrays are the parameters, but a module with nothing except arrays and Python floats is a plain pytree,
    floats included.
    """

    def predict(self, params: PyTree, x: Float[Array, "d"]) -> Float[Array, "*prediction"]:
        """Predict from x of shape (d,). Returns a y, or one y for each mode on a leading axis."""


@dataclass(frozen=True)
class Hook:
    """The declaration of one optional member of a plug-in.

    Attributes:
        meaning: what the member is, for messages.
        form: how it must be written, for messages.
        has_form: tests whether a value has that form. Any other value is taken for a parameter of the user's own that
            happens to have the same name.
        rests_on: the methods that it makes a claim about. A subclass that replaces one does not inherit the claim.
        is_required_form: a value of any other form is an error, since ignoring it could flatter a bound.
        is_quiet: the hook matters so little that a misspelt name or a value of another form gets no note.
    """

    meaning: str
    form: str
    has_form: Callable[[Any], bool]
    rests_on: tuple[str, ...] = ()
    is_required_form: bool = False
    is_quiet: bool = False


def as_scalar(value: Any) -> Any:
    """Convert an array of shape () to a Python scalar, and return anything else as it is."""
    return value.item() if getattr(value, "shape", None) == () else value


def _is_flag(value: Any) -> bool:
    return isinstance(as_scalar(value), Integral | np.bool_) and as_scalar(value) in (0, 1)


def _is_number(value: Any) -> bool:
    return isinstance(as_scalar(value), Real) and not isinstance(value, bool)


def _is_number_or_method(value: Any) -> bool:
    return callable(value) or _is_number(value)


def _is_contraction(value: Any) -> bool:
    return _is_number(value) and 0 <= as_scalar(value) < 1


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


_FLAG = "True or False"
_DYNAMICS = ("step", "noise")

SYSTEM_HOOKS = {
    "burn_in": Hook("its burn-in", "a whole number", _is_number, _DYNAMICS, is_required_form=True),
    "beta": Hook("its mixing coefficient", "a method beta(k)", callable, _DYNAMICS),
    "mixing": Hook("the provenance of its β", '"exact" or "estimated"', _is_text, (*_DYNAMICS, "beta")),
    "proved_beta": Hook("a proved β", "a method proved_beta(k)", callable, (*_DYNAMICS, "beta"), is_quiet=True),
    "lipschitz": Hook("the rate at which its step contracts", "a number from 0 to below 1", _is_contraction, _DYNAMICS),
    "mixing_time": Hook("its mixing time", "a whole number", _is_number_or_method, _DYNAMICS, is_quiet=True),
    "maximal_correlation": Hook("its maximal correlation", "a method maximal_correlation(k)", callable, _DYNAMICS),
    "noise_kurtosis": Hook("the kurtosis of a linear system's noise", "a number", _is_number, _DYNAMICS),
    "stationary": Hook("a statement on whether it is stationary", _FLAG, _is_flag),
    "independent": Hook("a claim of independence", _FLAG, _is_flag, _DYNAMICS),
    "affine": Hook("a claim that its step is affine", _FLAG, _is_flag, _DYNAMICS),
    "risk": Hook("its exact risk", "a method risk(predict, loss)", callable, _DYNAMICS),
    "conditional_risk": Hook(
        "its exact one-step risk", "a method conditional_risk(state, predict, loss)", callable, _DYNAMICS
    ),
    "forecast_risk": Hook(
        "its exact risk at a horizon", "a method forecast_risk(state, predict, loss, steps)", callable, _DYNAMICS
    ),
    "decoupling": Hook("its decoupling constant", "a number", _is_number, _DYNAMICS),
}

MODEL_HOOKS = {
    "fit": Hook("its fit", "a method fit(key, x, y)", callable),
    "init": Hook("its start for descent", "a method init(key, d)", callable),
    "members": Hook("the list of its class", "a method members()", callable),
    "total_bits": Hook("its size in bits", "a number", _is_number, is_required_form=True),
    "norm_bound": Hook("the radius of its ball", "a number", _is_number, is_required_form=True),
    "ignores_order": Hook("a claim that its fit ignores order", _FLAG, _is_flag, ("fit",)),
    "fit_shuffled": Hook("its fit in any order", "a method fit_shuffled(key, x, y, position)", callable, ("fit",)),
    "modes": Hook("its number of modes", "a number", _is_number, is_quiet=True),
    "intercept": Hook("a constant regressor", _FLAG, _is_flag, is_quiet=True),
}

LOSS_HOOKS = {
    "gaussian_mean": Hook("its mean for a normal y", "a method", callable, ("__call__", "_mode_loss"), is_quiet=True),
}
