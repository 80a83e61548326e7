"""A record of which only the signals are stored holds the points that one step after another gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from qbjax._xla.platform import tracing_for
from qbjax._xla.programs import on_host
from qbjax.random import Stream, seed_words, stream_key
from qbjax.study.adapters.system import adapt_stepped
from qbjax.study.engine.forgetting import Forgetting
from qbjax.study.engine.lanes import Lanes
from qbjax.study.engine.long_lanes import LongLanes
from qbjax.study.engine.shared_lags import LaggedPairs, SharedLags, lags_of, unfolded
from qbjax.study.spec.conditions import setup_to_simulate
from qbjax.study.spec.study_file import Study
from qbjax.systems import VAR, StateSpace, SwitchedARX
from tests.support import Tanh


def system_of(state, step):
    """Whole numbers, whose sums float32 holds exactly however it orders them."""
    methods = {
        "initial": lambda *_: jax.tree.map(jnp.float32, state, is_leaf=lambda node: isinstance(node, list)),
        "noise": lambda _, key, steps: jax.random.randint(key, (steps,), -9, 10).astype(float),
        "step": staticmethod(step),
    }
    return type("Given", (Tanh,), methods)()


def halved(value):
    return jnp.trunc(value / 2)


def delay_line(s, e):
    y = halved(s[2]) + e
    return (y, s[0], s[1]), (jnp.stack([s[2], s[0]]), y)


def vector_state(s, e):
    y = halved(s[1]) + e
    return jnp.concatenate([y[None], s[:-1]]), (s, y)


def with_an_input(s, e):
    y = halved(s[0]) + s[2]
    return (y, e, s[1]), (jnp.stack([*s, e]), jnp.stack([s[0] + e, y]))


def forked(s, e):
    """Two places get the same number, but start with others."""
    return (e, s[0], s[0]), (jnp.stack(s[1:]), e)


def swapped(s, e):
    return (s[1], s[0]), (jnp.stack(s), e)


@pytest.mark.parametrize(
    ("system", "signals"),
    [
        (system_of(0, lambda s, e: (y := s / 2 + e, (s[None], y))), 1),
        (system_of([0], lambda s, e: ((y := s[0] / 2 + e)[None], (s, y))), 1),
        (system_of(0, lambda s, e: (y := s / 2 + e, (2 * s[None], y))), 2),
        (system_of(0, lambda s, e: (y := s / 2 + e, (s[None], y + e))), 2),
        (system_of(0, lambda s, e: (y := s / 2 + e, (s.astype(jnp.bfloat16).astype(float)[None], y))), 2),
        (system_of([0, 0, 0], vector_state), 1),
        (system_of((1, 2, 3), forked), 3),
        (system_of((1, 2), swapped), None),
        (system_of([0] * 9, vector_state), None),
        (SwitchedARX(), 2),
        (VAR(np.eye(3) / 2), 3),
        (StateSpace([[0.5]], [[1.0]], [[1.0]], na=3, nb=1), 2),
    ],
)
def test_a_signal_is_stored_once_only_where_the_step_copies_it(system, signals):
    system = adapt_stepped(system)
    lags = lags_of(system, *jax.eval_shape(system.example_inputs, jax.random.key(0)), keep_states=False)
    assert (lags and len(lags.sources)) == signals


def in_lanes_and_in_turn(setup, *, kind, n, platform):
    system, warm_up = setup.stepped, Forgetting(jnp.int32(128), jnp.zeros(1))
    state, noise_key = system.start(stream_key(seed_words(0), Stream.RECORD, 0))
    with tracing_for(platform):
        piece = kind(system, 128, warm_up, keep_states=True).run(state, noise_key, 0, n)
        assert isinstance(piece.written, SharedLags)
        record, pairs = unfolded(piece.written).ordered(), LaggedPairs(piece.written)
        read = pairs.sample(jnp.arange(n))[:2], pairs.sum(lambda x, y: (x * y.reshape(-1, n)[-1]).sum(1))
    plain = system.rollout(state, system.noise_between(noise_key, 0, n), keep_states=True)[1]
    return piece.is_joined, (record.x, record.y, record.states), read, jax.tree.map(jnp.transpose, plain)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize(
    ("state", "step", "kind", "n", "platform"),
    [
        ((5, 6, 7), delay_line, LongLanes, 641, "cpu"),  # the last lane is shorter than the longest lag
        ((5, 6, 7), delay_line, Lanes, 767, "cpu"),  # and here it lacks a single step
        ([5, 6, 7], vector_state, Lanes, 700, "cpu"),
        ((5, 6, 7), with_an_input, LongLanes, 767, "cpu"),
        ((5, 6, 7), with_an_input, Lanes, 640, "gpu"),
        ((5, 6, 7), forked, LongLanes, 640, "cpu"),
        (5, lambda s, e: (y := halved(s) + e, (jnp.stack([s, e]), y)), Lanes, 640, "gpu"),
    ],
)
def test_every_way_of_reading_it_gives_the_plain_record(state, step, kind, n, platform):
    setup = setup_to_simulate(system_of(state, step), Study(n=n)).setup
    results = on_host().call(in_lanes_and_in_turn, setup, kind=kind, n=n, platform=platform)
    is_joined, whole, (sampled, sums), plain = jax.device_get(results)
    assert is_joined
    jax.tree.map(np.testing.assert_array_equal, (whole, sampled), (plain, plain[:2]))
    np.testing.assert_array_equal(sums, plain[0] @ plain[1].reshape(-1, n)[-1])
