"""The adapters through which a study runs a simulator, and the rule that derives its noise from a key and a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from qbjax._xla.barriers import as_among_many, materialize
from qbjax._xla.batching import row_at, with_row_at
from qbjax._xla.steps import states_after
from qbjax.arrays import Array, Numeric, PyTree
from qbjax.errors import InputError, choice, integer, number
from qbjax.interfaces import DEFAULT_BURN_IN, MOST_BURN_IN, SYSTEM_HOOKS
from qbjax.mixing.spacing import Beta, Correlation
from qbjax.random import BLOCK
from qbjax.study.adapters.floats import in_float32, is_built_in, key_for
from qbjax.study.adapters.hooks import Hooks, overridden_since, read_hooks, require_arguments
from qbjax.study.adapters.parameters import count_of, entry
from qbjax.study.adapters.state_types import in_type_of, integer_arrays_in, to_float32, widened, with_stable_dtypes
from qbjax.study.adapters.step_traces import FixedFloats, StepTraces
from qbjax.systems.start import starts_at_rest


@dataclass(frozen=True, kw_only=True)
class SystemAdapter:
    """What is known of a simulator of either kind, a class or a function. The defaults claim nothing about it."""

    name: str
    plugin: Any = None
    """The object whose code and floats enter compiled programs, if there is one."""
    burn_in: Any = 0
    """The number of steps that are discarded before each record. Inside a program it is traced."""
    episode: int | None = None
    """The number of steps after which it is started afresh, or None if a record is one run: see episodes.py."""
    beta: Beta | None = None
    """The mixing coefficient β(k) of the pairs."""
    mixing: str = "assumed"
    """Whether `beta` is `exact` (proved), `estimated` or `assumed`."""
    proved_beta: Beta | None = None
    """A proved β, for a system whose `beta` is an estimate."""
    lipschitz: float | None = None
    """The contraction constant that the system states in place of a β. It has not been checked yet."""
    decoupling: float | None = None
    correlation: Correlation | None = None
    """The maximal correlation ρ, as a function of the lag."""
    mixing_time: int | Callable[[], int] | None = None
    """The mixing time, or a function that computes it if a bound needs it."""
    noise_kurtosis: float | None = None
    provenance: str = "assumed"
    """Whether `correlation`, `mixing_time` and `noise_kurtosis` are `exact` (proved) or `assumed`."""
    is_stationary: bool = True
    starts_at_rest: bool = False
    """Whether it is a linear system with `start = "rest"`."""
    provenances: Mapping[str, str] = field(default_factory=dict)
    """Maps each assumption (`Bound.needs`) that the system meets to `exact` or `assumed`."""
    is_affine: bool = False
    keeps_float32: bool = False
    """Whether its step fails in float64. A trial in float64 then takes that step in float32, as it was written."""
    traces_differ: bool = False
    """Whether its code gave other constants when it was traced again, as it does if it draws from NumPy's generator."""
    has_risk: bool = False
    has_conditional_risk: bool = False
    has_forecast_risk: bool = False
    notes: tuple[str, ...] = ()

    has_states: ClassVar[bool] = False
    """Whether the system is run through its `step`, so that the state before each pair is known."""

    @property
    def signature(self) -> tuple[Any, ...]:
        """The settings that change a compiled program, besides the plug-in's code."""
        risks = self.has_risk, self.has_conditional_risk, self.has_forecast_risk
        return type(self), self.episode, self.is_affine, self.keeps_float32, *risks

    @property
    def needs_one_law(self) -> bool:
        """Whether verdicts rest on its reaching one stationary law. They do not if it drifts, or runs in episodes."""
        return self.is_stationary and not self.episode

    @property
    def pairs_of_a_point(self) -> int:
        """The number of pairs behind each loss that a bound sees: those of an episode, or else one."""
        return self.episode or 1

    def without_exact_risks(self) -> Self:
        return replace(self, has_risk=False, has_conditional_risk=False, has_forecast_risk=False)


@dataclass(frozen=True, kw_only=True)
class SteppedSystem(SystemAdapter):
    """The adapter of an object that follows the `System` protocol.

    Noise is drawn in blocks of steps. Under a trial's key, block b holds the noise of times b · BLOCK to (b + 1) ·
    BLOCK − 1. The record starts at time 0, and the burn-in runs up to it through the negative blocks. So the noise at a
    given time depends neither on the length of the record nor on that of the burn-in.
    """

    step_traces: StepTraces | None = field(default=None, compare=False)
    """Keeps the traces of a user's step. `Validator` fills it in; without it, each call traces the step anew."""

    fixed_floats: FixedFloats | None = None
    """The floats that are compiled into the step because they settle its run-time checks: see `_xla/folding.py`."""

    has_states = True

    @property
    def signature(self) -> tuple[Any, ...]:
        return *super().signature, self.fixed_floats

    def start(self, key: Array) -> tuple[PyTree, Array]:
        """Return the state before the burn-in and the key of the noise, both from a trial's key."""
        state_key, noise_key = jax.random.split(key)
        return self.first_state(state_key), noise_key

    def block(self, noise_key: Array, index: Numeric) -> PyTree:
        """Return the noise of block `index`, which may be negative, with leaves of shape (BLOCK, …)."""
        index = jnp.asarray(index, jnp.int32)
        return self.noise_from(jax.random.fold_in(noise_key, index.astype(jnp.uint32)), index * BLOCK, BLOCK)

    def noise_from(self, key: Array, time: Numeric, steps: int) -> PyTree:
        """Draw the noise that `step` takes in so many steps from this time on. Only episodes depend on the time."""
        return self.noise(key, steps)

    def block_of_each(self, noise_keys: Array, index: Array) -> PyTree:
        """Return one block of noise for each trial's key, with leaves of shape (BLOCK, trials, …)."""
        return materialize(jax.vmap(self.block, (0, None), 1)(noise_keys, index))

    def block_of_lanes(self, noise_key: Array, indices: Array) -> PyTree:
        """Return one trial's noise in the block of each index, with leaves of shape (BLOCK, indices, …)."""
        return materialize(jax.vmap(self.block, (None, 0), 1)(noise_key, indices))

    def burnt_in(self, states: PyTree, noise_keys: Array, last_block: Array | int = 0) -> PyTree:
        """Step many trials through the burn-in, and return their states at the start of block `last_block`.

        `states` and `noise_keys` are what `start` gives, with the trials on the leading axis.
        """

        def run_block(index: Array, states: PyTree) -> PyTree:
            noise = self.block_of_each(noise_keys, index)
            # The burn-in may begin inside its first block, whose earlier steps are then skipped.
            return states_after(jax.vmap(self.step), states, noise, jnp.maximum(-self.burn_in - index * BLOCK, 0))

        return lax.fori_loop(-self.burn_in // BLOCK, last_block, run_block, states)

    def noise_between(self, noise_key: Array, start: int, stop: int, origin: Numeric = 0) -> PyTree:
        """Return the noise of times `origin + start` to `origin + stop − 1` in order, on the leading axis.

        `origin` may be traced, and must be a multiple of `BLOCK`.
        """
        first, skipped = divmod(start, BLOCK)
        blocks = jax.vmap(self.block, (None, 0))(noise_key, origin // BLOCK + jnp.arange(first, -(-stop // BLOCK)))
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[skipped : skipped + stop - start], blocks)

    def randomness(self, key: Array, burn_in: int, n: int) -> tuple[PyTree, PyTree, PyTree]:
        """Return all that a trial's key decides: the first state, the noise of the burn-in, and that of the record."""
        state, noise_key = self.start(key)
        noise = self.noise_between(noise_key, -burn_in, n)
        return state, entry(noise, slice(burn_in)), entry(noise, slice(burn_in, None))

    def rollout(
        self,
        state: PyTree,
        noise: PyTree,
        burn_in_noise: PyTree = None,
        skipped: Array | int = 0,
        *,
        keep_states: bool = False,
    ) -> tuple[PyTree, PyTree]:
        """Simulate one trajectory from `state`, one step after another.

        This is the plain counterpart of the engine's loops. For several trajectories, call it under `jax.vmap`.

        Args:
            state: the first state.
            noise: the noise of the recorded steps, with time on the leading axis.
            burn_in_noise: the noise of steps that come before those, and are not recorded.
            skipped: how many leading rows of `burn_in_noise` to leave out. It may be traced.
            keep_states: whether to record the state before each step.

        Returns:
            The last state, and the points (x, y, states or None), with time on the leading axis.
        """
        step: Callable[..., PyTree] = partial(self.step, keep_state=keep_states)
        # Without this, a user's step may round otherwise than in the engine, and a chaotic system then takes another
        # course. It is far quicker without: built-in systems forget their rounding, and the engine has no float64.
        if not is_built_in(self.plugin) and (self.keeps_float32 or not jax.enable_x64.value):
            step = as_among_many(step)
        if burn_in_noise is None or not count_of(burn_in_noise):
            return lax.scan(step, state, noise)
        burn_in = count_of(burn_in_noise)
        all_noise = jax.tree.map(lambda *parts: jnp.concatenate(parts), burn_in_noise, noise)

        def take_step(index: Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
            # One loop compiles the step once. The burn-in writes to the first row, which the record then writes over.
            state, point = step(carry[0], row_at(all_noise, index))
            return state, with_row_at(carry[1], point, jnp.maximum(index - burn_in, 0))

        points = jax.tree.map(jnp.zeros_like, jax.eval_shape(partial(lax.scan, step), state, noise)[1])
        return lax.fori_loop(skipped, count_of(all_noise), take_step, (state, points))

    def example_inputs(self, key: Array) -> tuple[PyTree, PyTree]:
        """Return a first state and one row of noise, with which `step` can be traced."""
        return self.first_state(key), entry(self.noise_from(key, 0, BLOCK), 0)

    def flattened(self, state: PyTree) -> tuple[jax.Array, Callable[[jax.Array, PyTree], jax.Array]]:
        """Return `state` as one vector, and the map from such a vector and a row of noise to the next vector."""
        vector, unravel = ravel_pytree(state)
        return vector, lambda vector, noise: ravel_pytree(self.step(unravel(vector), noise)[0])[0]

    def initial(self, key: Array) -> PyTree:
        return self._in_float32(lambda plugin: plugin.initial(key_for(plugin, key)))

    def noise(self, key: Array, steps: int) -> PyTree:
        return self._in_float32(lambda plugin: plugin.noise(key_for(plugin, key), steps))

    def first_state(self, key: Array) -> PyTree:
        """Return `initial`, cast to the dtypes that the state has once stepped, as a scan needs one type throughout."""

        def typed(plugin: Any) -> PyTree:
            noise = jax.eval_shape(lambda: entry(self.noise(key, BLOCK), 0))
            start = self.initial(key)
            # Only a fresh trace warns of a float that is written into an array of integers.
            step = plugin.step if integer_arrays_in(start) else partial(self.plugin_step, plugin)
            return with_stable_dtypes(start, lambda state: jax.eval_shape(step, state, noise)[0])

        return self._in_float32(typed)

    def step(self, state: PyTree, noise: PyTree, keep_state: bool = False) -> tuple[PyTree, PyTree]:
        """Take one step. Returns the next state, and one point of a `Record`: (x, y, the state before the step).

        That last entry is None unless `keep_state` is set.
        """
        if self.keeps_float32:
            next_state, (x, y) = self._in_float32(lambda plugin: self.plugin_step(plugin, *to_float32((state, noise))))
        else:
            next_state, (x, y) = self.plugin_step(self.plugin, state, noise)
        point = jnp.asarray(x, float), jnp.asarray(y, float), state if keep_state else None
        return jax.tree.map(in_type_of, next_state, state), point

    def plugin_step(self, plugin: Any, state: PyTree, noise: PyTree) -> PyTree:
        """Return `plugin.step(state, noise)`, from a kept trace if there is one."""
        if self.step_traces is None:
            return plugin.step(state, noise)
        return self.step_traces(plugin, state, noise, self.fixed_floats)

    def _in_float32(self, call: Callable[[Any], PyTree]) -> PyTree:
        """Run `call(plugin)` with 64-bit types off, and cast its float32 results to the trial's precision.

        JAX draws other random numbers in float64, so without this a trial would not have the same noise in both
        precisions.
        """
        plugin = in_float32(self.plugin)
        with jax.enable_x64(False):
            result = jax.tree.map(jnp.asarray, call(plugin))
        return widened(result)


def _stated_burn_in(hooks: Hooks) -> int:
    return integer("burn_in", hooks.stated.get("burn_in", DEFAULT_BURN_IN), least=0, most=MOST_BURN_IN)


def adapt_stepped(plugin: Any) -> SteppedSystem:
    """Check that a plug-in follows the `System` protocol, read its hooks, and wrap it.

    A hook that a parent class stated about methods which the plug-in overrides is dropped, or counted as assumed.
    """
    name = type(plugin).__name__
    for method, arguments in {"initial": ("key",), "noise": ("key", "steps"), "step": ("state", "noise")}.items():
        if not callable(getattr(plugin, method, None)):
            raise InputError(f"{name} has no method {method}; a simulator needs initial, noise and step")
        require_arguments(plugin, method, *arguments)
    hooks = read_hooks(plugin, SYSTEM_HOOKS)
    trusted, stated = hooks.trusted, hooks.stated
    needs = {"independence": "independent", "decoupling": "decoupling"}
    lipschitz = None if "beta" in stated else trusted.get("lipschitz")
    provenance = trusted.get("mixing", "assumed")
    mixing = provenance if "beta" in trusted or lipschitz is not None else "assumed"
    is_stationary = bool(stated.get("stationary", True))
    return SteppedSystem(
        name=name,
        plugin=plugin,
        burn_in=max(_stated_burn_in(hooks), DEFAULT_BURN_IN if "burn_in" in hooks.inherited else 0),
        beta=stated.get("beta"),
        mixing=choice("the system's mixing", mixing, ("exact", "estimated", "assumed")),
        proved_beta=trusted.get("proved_beta") if "beta" in trusted else None,
        lipschitz=lipschitz,
        decoupling=number("decoupling", stated["decoupling"]) if "decoupling" in stated else None,
        correlation=trusted.get("maximal_correlation", uncorrelated if trusted.get("independent") else None),
        mixing_time=trusted.get("mixing_time", 1 if trusted.get("independent") else None),
        noise_kurtosis=number("noise_kurtosis", trusted["noise_kurtosis"]) if "noise_kurtosis" in trusted else None,
        provenance="exact" if provenance == "exact" else "assumed",
        is_stationary=is_stationary,
        starts_at_rest=starts_at_rest(plugin),
        provenances={
            need: "exact" if hook in trusted else "assumed" for need, hook in needs.items() if stated.get(hook)
        },
        is_affine=bool(trusted.get("affine")),
        has_risk="risk" in trusted and is_stationary,
        has_conditional_risk="conditional_risk" in trusted,
        has_forecast_risk="forecast_risk" in trusted,
        notes=hooks.notes + _inheritance_note(plugin, hooks),
    )


def uncorrelated(lag: int) -> float:
    return 0.0


def _inheritance_note(plugin: Any, hooks: Hooks) -> tuple[str, ...]:
    """Return a note on what became of the hooks that the plug-in inherits but cannot rely on, or no note."""
    outcomes = {
        "counted as assumed": ("beta", "independent", "decoupling"),
        "not used": ("affine", "lipschitz", "risk", "conditional_risk"),
        f"raised to {DEFAULT_BURN_IN:,} steps": ("burn_in",) if _stated_burn_in(hooks) < DEFAULT_BURN_IN else (),
    }
    doubted = [name for name, value in hooks.inherited.items() if value or name == "burn_in"]
    affected = {outcome: [name for name in names if name in doubted] for outcome, names in outcomes.items()}
    effects = [f"{', '.join(f'`{name}`' for name in names)} {outcome}" for outcome, names in affected.items() if names]
    if not effects:
        return ()
    replaced = {method for name in doubted for method in overridden_since(plugin, name, ("step", "noise"))}
    return (
        f"{type(plugin).__name__} replaces {' and '.join(sorted(replaced))}, so what its parent states is not proved "
        f"of it: {'; '.join(effects)}. State again in the class whatever still holds.",
    )
