"""Calls users' plug-ins as a study will, under a trace: that checks their shapes, and fingerprints their code.

A fingerprint is taken in each precision. Float32 does not show a cast to float32, nor a constant's further digits, and
so would take two pieces of code for one where float64 tells them apart.
"""

import math
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.fingerprint import constants_of, fingerprint
from qbjax._xla.precisions import fingerprint_in_float64
from qbjax._xla.programs import Cache
from qbjax._xla.sampler import fast_key
from qbjax._xla.settings import trial_settings
from qbjax.arrays import Array, PyTree
from qbjax.errors import InputError
from qbjax.models.gradient import initial_params
from qbjax.random import BLOCK, seed_words
from qbjax.study.adapters.floats import is_built_in, key_for, structure
from qbjax.study.adapters.model_class import ClassShape
from qbjax.study.adapters.parameters import entry, outline
from qbjax.study.adapters.quantizer import apply
from qbjax.study.adapters.setup import Setup
from qbjax.study.adapters.state_types import FLOAT_INTO_INTEGERS, widened
from qbjax.study.adapters.step_traces import StepTraces
from qbjax.study.adapters.system import SteppedSystem

_SHAPES_OF_BUILT_IN_FITS = Cache()


@dataclass(frozen=True)
class Usage:
    """How a study will use a setup, which decides the parts of its code that are traced."""

    n: int
    is_uniform: bool = False
    """Whether the whole class of models is enumerated, for the uniform event."""
    needs_states: bool = False
    """Whether some target is computed from the states of the record, as the path risk is."""


class TracedSystem(NamedTuple):
    """What tracing has shown of a simulator. The defaults are for one that is a function, and so is not traced."""

    fingerprint: Hashable = None
    state: PyTree = None
    """The shapes and dtypes of its state."""
    fails_in_float64: bool = False
    """Whether its step raises an error in float64, as when it chooses between the state and a float32 constant."""
    traces_differ: bool = False
    """Whether two traces hold different constants, as they do if it draws from NumPy's generator."""


class TracedModel(NamedTuple):
    """What tracing has shown of the rest of a setup: its model, quantizer and loss, and the system's exact risks."""

    fingerprint: Hashable
    shape: ClassShape


def trace_system(setup: Setup) -> TracedSystem:
    """Trace the system's `initial`, `noise` and `step`, and refuse wrong shapes."""
    system, inputs = setup.stepped, []

    def call_everything(numbers: PyTree, seed: Array) -> PyTree:
        traced, key = setup.with_numbers(numbers).stepped, fast_key(seed)
        inputs.extend(jax.eval_shape(traced.example_inputs, key))
        return _call_system(traced, key, traced.first_state(key))

    def take_a_step(numbers: PyTree, *inputs: PyTree) -> PyTree:
        return setup.with_numbers(numbers).stepped.step(*widened(inputs))

    narrow = fingerprint(call_everything, setup.numbers(), seed_words(0))
    if is_built_in(system.plugin):
        return TracedSystem(narrow, inputs[0])
    kept, fresh = (_constants_with(traces, system) for traces in (system.step_traces, StepTraces()))
    # This comes last, since it may cost JAX its traces in float32.
    wide = fingerprint_in_float64(take_a_step, setup.numbers(), *inputs)
    return TracedSystem((narrow, wide), inputs[0], fails_in_float64=wide is None, traces_differ=kept != fresh)


def trace_model(setup: Setup, usage: Usage, d: int, state: PyTree) -> TracedModel:
    """Trace all that a study calls besides the system's steps, and refuse wrong shapes. `state` is the system's."""
    shapes: list[ClassShape] = []

    def call_everything(numbers: PyTree, seed: Array, state: PyTree) -> PyTree:
        traced = setup.with_numbers(numbers)
        if is_built_in(setup.model.plugin):  # its fit is slow to trace, and its structure identifies it
            key = structure(setup.model.plugin), d, setup.y_shape
            shape = _SHAPES_OF_BUILT_IN_FITS.get(key, lambda: _shape_of_fit(setup, d, usage.n))
            params, fitted = jax.tree.map(jnp.zeros_like, shape.params), None
        else:
            shape, params, fitted = _call_model(traced, fast_key(seed), d, usage)
        shapes.append(shape)
        return fitted, _call_with_model(traced, params, state, d, usage)

    def call_with_model(numbers: PyTree, *inputs: PyTree) -> PyTree:
        """Leave out the fit, which runs in float32 whatever the trial's precision."""
        params, state = widened(inputs)
        return _call_with_model(setup.with_numbers(numbers), params, state, d, usage)

    narrow = fingerprint(call_everything, setup.numbers(), seed_words(0), state)
    (shape,), system = shapes, setup.system
    has_users_risks = not is_built_in(system.plugin) and (system.has_risk or setup.has_conditional_risk)
    if not has_users_risks and all(map(is_built_in, setup.objects[1:])):
        return TracedModel(narrow, shape)
    return TracedModel((narrow, fingerprint_in_float64(call_with_model, setup.numbers(), shape.params, state)), shape)


def constants_of_system(system: SteppedSystem) -> list[np.ndarray]:
    """Return the constants that the system's `initial`, `noise` and `step` compute with when traced now."""
    afresh = replace(system, step_traces=None)
    with trial_settings():
        return constants_of(lambda: afresh.step(*system.example_inputs(fast_key(seed_words(0)))))


def _constants_with(traces: StepTraces | None, system: SteppedSystem) -> list[bytes]:
    """Return the constants that the system computes with, if its step comes from these `traces`."""
    system = replace(system, step_traces=traces, fixed_floats=None)
    constants = constants_of(lambda: system.step(*system.example_inputs(fast_key(seed_words(0)))))
    return [array.tobytes() for array in constants]


def first_pair(system: SteppedSystem) -> tuple[Array, Array]:
    """Return the (x, y) of one step from the system's `initial` state. It is traced for its shapes."""
    key = fast_key(seed_words(0))
    # The state cannot be cast to its final dtypes until its shapes are validated, so JAX may warn of a cast here.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", FLOAT_INTO_INTEGERS)
        return _call_system(system, key, system.initial(key))[-1][1]


def _call_system(system: SteppedSystem, key: Array, state: PyTree) -> tuple[PyTree, PyTree, PyTree]:
    """Call `noise` and `step`, and refuse wrong shapes. Returns the state, the noise and what `step` gave."""
    name = system.name
    noise = system.noise(key, BLOCK)
    # A second length exposes an array whose leading axis is right by chance.
    for steps, drawn in ((7, jax.eval_shape(lambda: system.noise(key, 7))), (BLOCK, noise)):
        if not jax.tree.leaves(drawn) or any(leaf.shape[:1] != (steps,) for leaf in jax.tree.leaves(drawn)):
            raise InputError(
                f"{name}.noise(key, {steps}) has shapes {_shapes(drawn)}; "
                "every array in it needs a leading axis of length `steps`"
            )
    returned = system.plugin_step(system.plugin, state, entry(noise, 0))
    match jax.eval_shape(lambda: returned):
        case (next_state, (jax.ShapeDtypeStruct(ndim=1) as x, jax.ShapeDtypeStruct(ndim=0 | 1) as y)) if (
            x.size * y.size
        ):
            if _shapes(next_state) != _shapes(state):
                raise InputError(
                    f"{name}.step turns a state of shape {_shapes(state)} into one of shape {_shapes(next_state)}; "
                    "it must keep the structure and shapes that initial gives"
                )
            return state, noise, returned
    raise InputError(
        f"{name}.step returns shapes {_shapes(returned)}; "
        "it must return (state, (x, y)) with x of shape (d,), and y a scalar or of shape (q,)"
    )


def _call_model(setup: Setup, key: Array, d: int, usage: Usage) -> tuple[ClassShape, PyTree, PyTree]:
    """Call a user's model as the study will, and refuse wrong shapes.

    Returns the shape of the class, the parameters of one model, and all that was computed, for the fingerprint.
    """
    model = setup.model
    listed = computed = None
    if model.has_members and (usage.is_uniform or model.fits_by == "members"):
        computed = model.members()
        counts = {leaf.shape[:1] for leaf in jax.tree.leaves(computed)}
        if len(counts) != 1 or counts & {(), (0,)}:
            raise InputError(
                f"{model.name}.members() must give arrays that share a leading axis, one entry for each model"
            )
        (listed,) = counts.pop()
        params = entry(computed, 0)
    elif model.fits_by == "numpy":
        params = jax.tree.map(jnp.zeros_like, model.outline)
    elif model.fits_by == "init":
        start = initial_params(model.plugin, key_for(model.plugin, key), d, setup.y_shape)
        params = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), start)
    else:
        params = model.fit(key, setup.blank_record(d, usage.n), setup.quantizer)
    if not jax.tree.leaves(params):
        raise InputError(f"{model.name}'s fit gave no parameters; it must return them")
    predicted = jax.eval_shape(model.predictor(params), jnp.zeros(d))
    y_shape = setup.y_shape
    if not isinstance(predicted, jax.ShapeDtypeStruct) or y_shape not in (predicted.shape, predicted.shape[1:]):
        wanted = "a scalar, or a vector with one value a mode"
        if y_shape:
            wanted = f"the shape of y, {y_shape}, or that with a leading axis for the modes"
        raise InputError(f"{model.name}.predict gives {predicted}; it must give {wanted}")
    if model.fits_by == "init" and not listed:  # descent also runs any rule that the user gives for a derivative
        computed = jax.grad(lambda params: jnp.sum(model.predictor(params)(jnp.zeros(d))))(params)
    modes = predicted.size // math.prod(y_shape)
    return ClassShape(outline(params), listed, modes), params, (params, computed)


def _call_with_model(setup: Setup, params: PyTree, state: PyTree, d: int, usage: Usage) -> PyTree:
    """Call and validate the rest of what users may have written: `predict`, the loss, the quantizer and exact risks.

    Returns all that was computed, for the fingerprint.
    """
    system = setup.system
    computed: list[PyTree] = [setup.losses(params, setup.blank_record(d, 7)), setup.loss.maximum]
    if jnp.shape(computed[0]) != (7,):
        raise InputError(f"the loss must give one number for each pair; for 7 it gave the shape {_shapes(computed[0])}")
    if setup.is_read_by_users(setup.quantizer):
        computed.append(apply(setup.quantizer, params))
    if is_built_in(system.plugin) and is_built_in(setup.loss):
        return computed
    hooks: dict[str, Callable[[], Array]] = {}
    if system.has_risk:
        hooks["risk"] = lambda: setup.exact_risk(params)
    if setup.has_conditional_risk and usage.needs_states:
        hooks["forecast_risk" if setup.horizon else "conditional_risk"] = lambda: setup.conditional_risk(params, state)
    for name, hook in hooks.items():
        risk = hook()
        computed.append(risk)
        if risk is None or np.shape(risk) != ():
            raise InputError(f"{system.name}.{name} must return one number; it returned {_shapes(risk)}")
    return computed


def _shape_of_fit(setup: Setup, d: int, n: int) -> ClassShape:
    """Return the shape of a built-in model's parameters. For linear modes it is known without tracing the fit."""
    model = setup.model
    if model.linearity:
        rows = setup.y_shape if model.is_least_squares and setup.y_shape else (model.modes, *setup.y_shape)
        return ClassShape(jax.ShapeDtypeStruct((*rows, d + model.has_intercept), np.float32))
    params = jax.eval_shape(lambda: setup.fit(fast_key(seed_words(0)), setup.blank_record(d, n)))
    return ClassShape(outline(params))


def _shapes(tree: PyTree) -> str:
    return str(jax.tree.map(np.shape, tree))
