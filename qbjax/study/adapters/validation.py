"""Validates a setup's plug-ins by tracing them once, which also gives their shapes and a fingerprint of their code.

A plug-in that breaks its protocol is refused here, with a plain message. A user's code may read a global that has
changed since the last run. So each run traces it afresh, which is quick, and compiled programs are cached under a
fingerprint (a hash) of that trace.
"""

import math
import warnings
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.fingerprint import constants_of, fingerprint
from qbjax._xla.precisions import lowered_apart
from qbjax._xla.programs import Cache
from qbjax._xla.sampler import fast_key
from qbjax._xla.settings import trial_settings
from qbjax.arrays import Array, PyTree
from qbjax.bounds import BOUNDS, Bound, Terms
from qbjax.errors import InputError
from qbjax.losses import NoClosedFormError
from qbjax.models.gradient import initial_params
from qbjax.random import BLOCK, Stream, seed_words
from qbjax.study.adapters.affinity import require_affine
from qbjax.study.adapters.bound import ArrayRequested, ArrayShape, BoundAdapter, as_traced
from qbjax.study.adapters.floats import float_bytes, floats_of, is_built_in, key_for, structure, with_floats
from qbjax.study.adapters.function import FunctionSystem
from qbjax.study.adapters.learner import with_host_fit
from qbjax.study.adapters.model import ModelAdapter
from qbjax.study.adapters.model_class import ClassShape
from qbjax.study.adapters.modules import with_array_parameters
from qbjax.study.adapters.parameters import entry, outline
from qbjax.study.adapters.quantizer import apply
from qbjax.study.adapters.setup import Setup
from qbjax.study.adapters.state_types import FLOAT_INTO_INTEGERS
from qbjax.study.adapters.step_traces import FixedFloats, StepTraces
from qbjax.study.adapters.system import SteppedSystem, SystemAdapter
from qbjax.study.adapters.view import TrialData

MOST_RECORD_VALUES = 10**9

_BUILT_IN_CACHE = Cache()
"""What tracing has shown of built-in objects. Their code never changes, so it is kept from run to run."""


@dataclass(frozen=True)
class Usage:
    """How a study will use a setup, which decides the parts of its code that are traced."""

    n: int
    is_uniform: bool = False
    """Whether the whole class of models is enumerated, for the uniform event."""
    needs_states: bool = False
    """Whether some target is computed from the states of the record, as the path risk is."""


class PairShape(NamedTuple):
    """The shape of one pair: x is (d,), and y is () or (q,)."""

    d: int
    y_shape: tuple[int, ...]


class Validated(NamedTuple):
    """A validated setup, with the number of regressors `d` and the shape of its class of models."""

    setup: Setup
    """The setup, with its `identity` filled in."""
    d: int
    shape: ClassShape


class _Traced(NamedTuple):
    fingerprint: Hashable
    shape: ClassShape


class Validator:
    """Validates setups and bounds, and caches what it learns.

    One instance serves one run, during which users' code is assumed not to change.
    """

    def __init__(self) -> None:
        self._cache = Cache(most=None)
        self._step_traces = StepTraces()

    def shaped(self, setup: Setup, n: int) -> Setup:
        """Return the setup with the shape of its y filled in, and with a user's model adapted to its way of fitting.

        The largest loss M and the choice of bounds depend on that shape, so this comes before `validate`. A record of n
        pairs that would hold too many numbers is refused.
        """
        if setup.system.has_states and not is_built_in(setup.system.plugin):
            setup = replace(setup, system=replace(setup.stepped, step_traces=self._step_traces))
        d, y_shape = self._pair_shape(setup.system, n)
        setup = setup.with_y_shape(y_shape)
        if n * setup.pair_size(d) > MOST_RECORD_VALUES:
            raise InputError(
                f"n = {n:,} with {d} regressors makes a record of over {MOST_RECORD_VALUES:,} numbers; lower n"
            )

        def adapted() -> tuple[ModelAdapter, Any]:
            """Return the adapted model, and the plug-in, which the cache keeps alive so that its id is not reused."""
            with trial_settings():
                model = with_host_fit(setup, d, n)
                return with_array_parameters(replace(setup, model=model), d, n), setup.model.plugin

        if is_built_in(setup.model.plugin):
            return setup
        return replace(setup, model=self._cache.get(("model", id(setup.model.plugin), d, y_shape, n), adapted)[0])

    def validate(self, setup: Setup, usage: Usage) -> Validated:
        """Validate a setup that `shaped` has returned, and give it its `identity`.

        If the system's exact risks need a closed form that the loss lacks, they are dropped, and risks are simulated.
        """
        try:
            return self._validated(setup, usage)
        except NoClosedFormError:
            return self._validated(replace(setup, system=setup.system.without_exact_risks()), usage)

    def _validated(self, setup: Setup, usage: Usage) -> Validated:
        with trial_settings():
            if setup.system.has_states and not is_built_in(setup.system.plugin):
                setup = replace(setup, system=replace(setup.stepped, fixed_floats=self._deciding_floats(setup)))
            system, signatures = setup.system, setup.signature
            d = self._pair_shape(system, usage.n).d
            structures = tuple(map(structure, setup.objects))
            key = usage, d, signatures, structures
            if all(map(is_built_in, setup.objects)):
                traced = _BUILT_IN_CACHE.get(key, lambda: _trace(setup, usage, d))
                return Validated(replace(setup, identity=(signatures, structures)), d, traced.shape)

            setup, traced = self._trace_plugins(setup, usage, d, key)
            built_in_structures = tuple(
                structure(component) if is_built_in(component) else None for component in setup.objects
            )
            setup = replace(setup, identity=(signatures, built_in_structures, traced.fingerprint))
            if system.has_states and not is_built_in(system.plugin):
                float32_key = "float32", structures[0], setup.traces_plugins
                if self._cache.get(float32_key, lambda: _fails_in_float64(setup)):
                    float32_system = replace(system, keeps_float32=True)
                    setup = replace(setup, system=float32_system, identity=(setup.identity, "float32"))
            if system.is_affine and not is_built_in(system.plugin):
                self._cache.get(("affine", id(system.plugin)), lambda: require_affine(setup))
            return Validated(setup, d, traced.shape)

    def validate_bound(self, bound: Bound, validated: Validated, terms: Terms) -> BoundAdapter:
        """Wrap a bound or a claim. A user's is traced, which validates it and gives the fingerprint of its code."""
        for name, listed in BOUNDS.items():
            if bound is listed:
                return BoundAdapter(bound, name, is_built_in=True)
        setup, d, shape = validated
        n = int(terms.n)
        pairs = n * setup.system.pairs_of_a_point

        def traced_adapter(array_shape: ArrayShape | None) -> BoundAdapter | None:
            """Trace the bound. Returns None if it needs an `array_shape`, and has none."""
            adapter, all_ends = BoundAdapter(bound, None, is_built_in=False, array_shape=array_shape), []

            def evaluate(numbers: PyTree, values: Array, terms: Terms, trial: TrialData | None) -> Array:
                traced = setup.with_numbers(numbers)
                terms = terms._replace(loss_max=traced.loss.maximum)
                all_ends.append(adapter.ends_from_mask(traced, values, values > 0, terms, trial))
                return all_ends[0].stacked()

            record = jax.eval_shape(lambda: setup.blank_record(d, pairs))
            trial = TrialData(record, shape.params, shape.params, seed_words(0), np.uint32(0))
            values = jax.ShapeDtypeStruct((n + int(terms.training),), np.float32)
            inputs = setup.numbers(), values, as_traced(terms), trial if bound.sees_trial else None
            try:
                identity = bound.points, bound.side, fingerprint(evaluate, *inputs)
            except ArrayRequested:
                return None
            (ends,) = all_ends
            return replace(adapter, identity=identity, metrics=tuple(ends.metrics), is_randomised=ends.is_randomised)

        # A claim may read any attribute of the system, so the system is part of its key. The objects whose ids are in
        # the key are cached with the result, or Python could give those ids to other objects.
        referents = bound.function, type(bound), setup.system if bound.is_claim else None
        key = "bound", *map(id, referents), bound.points, bound.side, bound.is_claim, n, setup.identity

        def cached(array_shape: ArrayShape | None) -> BoundAdapter | None:
            return self._cache.get((key, array_shape), lambda: (traced_adapter(array_shape), referents))[0]

        with trial_settings():
            return replace(cast(BoundAdapter, cached(None) or cached(ArrayShape.of(bound, terms))), bound=bound)

    def _pair_shape(self, system: SystemAdapter, n: int) -> PairShape:
        """Return the shape of a pair: by tracing one step, or by a short run of a simulator that is a function."""

        def measure() -> PairShape:
            with trial_settings():
                if isinstance(system, FunctionSystem):
                    record = system.record(0, Stream.RECORD, 0, min(n, 1000))
                    return PairShape(len(record.x), record.y.shape[:-1])
                x, y = jax.eval_shape(partial(_first_pair, cast(SteppedSystem, system)))
                return PairShape(len(x), y.shape)

        key = "pair", structure(system.plugin) if system.has_states else id(system)
        cache = _BUILT_IN_CACHE if system.has_states and is_built_in(system.plugin) else self._cache
        return cache.get(key, measure)

    def _deciding_floats(self, setup: Setup) -> FixedFloats | None:
        """Return `StepTraces.deciding_floats` for a user's simulator."""
        plugin = setup.system.plugin
        answers = []

        def look(floats: list[Array]) -> None:
            system = replace(setup.stepped, plugin=with_floats(plugin, floats), fixed_floats=None)
            key = fast_key(seed_words(0))
            inputs = system.first_state(key), entry(system.noise(key, BLOCK), 0)
            answers.append(self._step_traces.deciding_floats(system.plugin, *inputs, floats_of(plugin)))

        def answer() -> FixedFloats | None:
            # The code may need its floats as Python numbers. Any other error is raised again when it is validated.
            for floats in (floats_of(plugin), []):
                with suppress(Exception):
                    jax.eval_shape(look, floats)
                    return answers[0]
            return None

        # Other values are looked at only if the first have shown that the step has such checks.
        key = "deciding", structure(plugin)
        return None if self._cache.get(key, answer) is None else self._cache.get((key, float_bytes(plugin)), answer)

    def _trace_plugins(self, setup: Setup, usage: Usage, d: int, key: Hashable) -> tuple[Setup, _Traced]:
        """Trace a setup that holds users' code. Returns the setup to use, and what the trace showed.

        If the code runs with its float attributes traced, one trace serves any values of them. If not, they are
        compiled in as constants: the setup comes back with `traces_plugins=False`, and each set of values is traced
        anew.
        """

        def with_any_floats() -> _Traced | None:
            # The code may branch on a traced float. Any other error is raised again below, and more plainly.
            with suppress(Exception):
                return _trace(setup, usage, d)
            return None

        if traced := self._cache.get(key, with_any_floats):
            return setup, traced
        frozen = replace(setup, traces_plugins=False)
        floats = tuple(float_bytes(component) for component in setup.objects if setup.is_read_by_users(component))
        return frozen, self._cache.get((key, floats), lambda: _trace(frozen, usage, d))


def constants_of_system(system: SteppedSystem) -> list[np.ndarray]:
    """Return the constants that the system's `initial`, `noise` and `step` compute with when traced now."""
    afresh = replace(system, step_traces=None)
    with trial_settings():
        return constants_of(lambda: afresh.step(*system.example_inputs(fast_key(seed_words(0)))))


def _fails_in_float64(setup: Setup) -> bool:
    """Whether the system's step raises an error when it is lowered in float64.

    Code that was written for float32 may, for instance, choose between the state and a float32 constant.
    """

    def take_a_step(numbers: PyTree, seed: Array) -> PyTree:
        system = setup.with_numbers(numbers).stepped
        return system.step(*system.example_inputs(fast_key(seed)))

    inputs = setup.numbers(), seed_words(0)
    with suppress(Exception), trial_settings(is_float64=True):
        lowered_apart(take_a_step, inputs, lambda jitted: jitted.lower(*inputs))
        return False
    return True


def _trace(setup: Setup, usage: Usage, d: int) -> _Traced:
    """Trace the setup's code as a study will call it, and return its fingerprint and the shape of the class."""
    shapes: list[Any] = []

    def call_everything(numbers: PyTree, seed: Array) -> PyTree:
        traced, key = setup.with_numbers(numbers), fast_key(seed)
        step_results = state = None
        if setup.system.has_states:
            state = traced.stepped.first_state(key)
            step_results = _call_system(traced.stepped, key, state)
        if is_built_in(setup.model.plugin):  # its fit is slow to trace, and its structure identifies it
            shape_key = structure(setup.model.plugin), d, setup.y_shape
            shape = _BUILT_IN_CACHE.get(shape_key, lambda: _shape_of_fit(setup, d, usage.n))
            params, fitted = jax.tree.map(jnp.zeros_like, shape.params), None
        else:
            shape, params, fitted = _call_model(traced, key, d, usage)
        shapes.append(shape)
        return state, step_results, fitted, _call_with_model(traced, params, state, d, usage)

    return _Traced(fingerprint(call_everything, setup.numbers(), seed_words(0)), *shapes)


def _first_pair(system: SteppedSystem) -> tuple[Array, Array]:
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
