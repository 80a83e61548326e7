"""A second run that differs in floats compiles nothing, and one that differs in code is never given the old program."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qbjax
from qbjax._xla.fingerprint import fingerprint
from tests.shortcuts import trust_simulators
from tests.support import ROOT, Tanh

PLUGINS = ROOT / "tests/fixtures/released/studies/plugins.py"


@pytest.fixture
def compilations(no_program_dropped):
    names = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


class Leaky:
    def __init__(self, leak):
        self.leak = leak

    def init(self, key, d):
        return jnp.ones(d)

    def predict(self, weights, x):
        return jax.nn.relu(weights @ x) + self.leak * weights @ x


def switched(value):
    modes = value * np.array(qbjax.systems.switched.PAPER_MODES)
    return {"system": {"kind": "switched-arx", "coefficients": modes, "snr_db": 20 * value}, "model": "switched"}


def from_a_file(value):
    return {"system": {"kind": f"{PLUGINS}:Tanh", "gain": value}, "bounds": ["martingale", f"{PLUGINS}:narrow"]}


def affine_with_a_model(value):
    return {"system": f"{PLUGINS}:Driven", "model": Leaky(value), "loss": {"clip": value}, "mixing": "ignore"}


@pytest.mark.slow
@pytest.mark.parametrize("study", [switched, from_a_file, affine_with_a_model])
def test_other_floats_compile_nothing(study, compilations):
    def risk(value):
        changes = {"n": 700, "trials": 4, "bounds": ["fast"], "delta": value / 20, "reference_points": 6400}
        return qbjax.run(changes | study(value)).rows()[0]["mean_risk"]

    first = risk(0.7)
    assert compilations
    compilations.clear()
    assert risk(1.1) != first and not compilations  # the switched system's burn-in doubles too
    assert risk(0.7) == first


@pytest.mark.slow
def test_a_changed_global_in_a_simulator_or_a_hook_is_seen(monkeypatch):
    trust_simulators(monkeypatch)
    level = {"noise": np.ones(3), "risk": 1.0}

    class Reading(Tanh):
        def step(self, state, noise):
            return state, (state[None], jnp.asarray(level["noise"])[state.astype(int) + 1])

        def risk(self, predict, loss):
            return level["risk"]

    def risks():
        (row,) = qbjax.run({"n": 100, "trials": 2, "system": Reading(), "bounds": ["iid"]}).rows()
        return row["mean_empirical"], row["mean_risk"]

    assert risks() == (1, 1)
    level["noise"] = np.array([1.0, 2.0, 1.0])
    assert risks() == (4, 1)
    level["risk"] = 3.0
    assert risks() == (4, 3)


@pytest.mark.slow
def test_a_study_traces_a_step_a_few_times_however_many_programs_call_it():
    traces = []

    class Counted(Tanh):
        def step(self, state, noise):
            traces.append(None)
            return super().step(0.37 * state, noise)

    qbjax.run({"n": 300, "trials": 4, "system": Counted(), "reference_points": 640})
    assert len(traces) <= 14  # it calls the step in some forty places


def test_a_reduction_is_known_by_its_trace():
    def print_of(operation):
        return fingerprint(lambda x: jax.lax.reduce(x, 0.0, lambda a, b: operation(a, b), (0,)), np.ones(3, np.float32))

    assert print_of(jnp.add) == print_of(jnp.add) != print_of(jnp.maximum)


def test_fingerprints_tell_code_apart_by_what_it_computes():
    def scanned(scale):
        return lambda x: jax.lax.scan(lambda total, value: (total + scale * value, None), 0.0, x)[0]

    def table(last):
        return jax.jit(lambda x: x + np.r_[np.zeros(1999), last].astype(np.float32))

    functions = [scanned(1.0), scanned(1.0000001), table(0), table(1), lambda x: {"a": x}, lambda x: {"b": x}]
    functions += [lambda x: (x, -x), lambda x: (-x, x), lambda x: x[:5], lambda x: x[1:6]]
    prints = [fingerprint(function, np.ones(2000, np.float32)) for function in [*functions, scanned(1.0), table(1)]]
    assert len(set(prints)) == len(functions) and prints[-2:] == [prints[0], prints[3]]
