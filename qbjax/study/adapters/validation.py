"""Validates a setup's plug-ins by tracing them, which also gives their shapes and a fingerprint of their code.

A plug-in that breaks its protocol is refused here, with a plain message. A user's code may read a global that has
changed since the last run. So each run traces it afresh, which is quick, and compiled programs are cached under a
fingerprint (a hash) of that trace.
"""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from qbjax._xla.fingerprint import fingerprint
from qbjax._xla.precisions import fingerprint_in_float64
from qbjax._xla.programs import Cache
from qbjax._xla.sampler import fast_key
from qbjax._xla.settings import trial_settings
from qbjax.arrays import Array, PyTree
from qbjax.bounds import BOUNDS, Bound, Terms
from qbjax.errors import InputError
from qbjax.losses import NoClosedFormError
from qbjax.random import BLOCK, Stream, seed_words
from qbjax.study.adapters.affinity import require_affine
from qbjax.study.adapters.bound import ArrayRequested, ArrayShape, BoundAdapter, as_traced
from qbjax.study.adapters.floats import float_bytes, floats_of, is_built_in, structure, with_floats
from qbjax.study.adapters.function import FunctionSystem
from qbjax.study.adapters.learner import with_host_fit
from qbjax.study.adapters.model import ModelAdapter
from qbjax.study.adapters.model_class import ClassShape
from qbjax.study.adapters.modules import with_array_parameters
from qbjax.study.adapters.parameters import entry
from qbjax.study.adapters.setup import Setup
from qbjax.study.adapters.state_types import widened
from qbjax.study.adapters.step_traces import FixedFloats, StepTraces
from qbjax.study.adapters.system import SteppedSystem, SystemAdapter
from qbjax.study.adapters.tracing import TracedModel, TracedSystem, Usage, first_pair, trace_model, trace_system
from qbjax.study.adapters.view import TrialData

MOST_RECORD_VALUES = 10**9

_BUILT_IN_CACHE = Cache()
"""What tracing has shown of built-in objects. Their code never changes, so it is kept from run to run."""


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


_Traced = tuple[TracedSystem, TracedModel]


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
                shape = _BUILT_IN_CACHE.get(key, lambda: self._trace(setup, usage, d)[1].shape)
                return Validated(replace(setup, identity=(signatures, structures)), d, shape)

            setup, (steps, rest) = self._trace_plugins(setup, usage, d, key)
            built_in_structures = tuple(
                structure(component) if is_built_in(component) else None for component in setup.objects
            )
            identity = signatures, built_in_structures, steps.fingerprint, rest.fingerprint
            system = replace(system, keeps_float32=steps.fails_in_float64, traces_differ=steps.traces_differ)
            setup = replace(setup, system=system, identity=identity)
            if system.is_affine and not is_built_in(system.plugin):
                self._cache.get(("affine", id(system.plugin)), lambda: require_affine(setup))
            return Validated(setup, d, rest.shape)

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
                return all_ends[-1].stacked()

            record = jax.eval_shape(lambda: setup.blank_record(d, pairs))
            trial = TrialData(record, shape.params, shape.params, seed_words(0), np.uint32(0))
            values = jax.ShapeDtypeStruct((n + int(terms.training),), np.float32)
            inputs = setup.numbers(), values, as_traced(terms), trial if bound.sees_trial else None
            try:
                narrow = fingerprint(evaluate, *inputs)
            except ArrayRequested:
                return None
            (ends,) = all_ends
            wide = fingerprint_in_float64(lambda *inputs: evaluate(*widened(inputs)), *inputs)
            identity = bound.points, bound.side, narrow, wide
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
                x, y = jax.eval_shape(partial(first_pair, cast(SteppedSystem, system)))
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
                return self._trace(setup, usage, d)
            return None

        if traced := self._cache.get(key, with_any_floats):
            return setup, traced
        frozen = replace(setup, traces_plugins=False)
        floats = tuple(float_bytes(component) for component in setup.objects if setup.is_read_by_users(component))
        return frozen, self._cache.get((key, floats), lambda: self._trace(frozen, usage, d))

    def _trace(self, setup: Setup, usage: Usage, d: int) -> _Traced:
        """Trace the system, once for all the setups that have it, and then the rest."""
        system, steps = setup.system, TracedSystem()
        if system.has_states:
            floats = None if setup.traces_plugins else float_bytes(system.plugin)
            key = "system", structure(system.plugin), system.episode, setup.stepped.fixed_floats, floats
            steps = self._cache.get(key, lambda: trace_system(setup))
        return steps, trace_model(setup, usage, d, steps.state)
