"""What can be shown of GPUs and TPUs without one: their programs lower, give the right numbers and fit."""

import re

import jax
import numpy as np
import pytest

import qbjax
from qbjax._xla.platform import tracing_for
from qbjax._xla.settings import trial_settings
from qbjax.random import Stream, seed_words, stream_key, stream_keys
from qbjax.study.engine import kernel
from qbjax.study.engine.evaluator import Evaluator
from qbjax.study.engine.layout import Load, accelerator_layout, cpu_layout
from qbjax.study.spec.conditions import resolve_one
from tests.support import Tanh, assert_engine_equals_plain

GIB = 2**30


@pytest.mark.slow
@pytest.mark.parametrize(
    "study",
    [
        {"bounds": list(qbjax.bounds.BOUNDS), "model": {"norm_bound": 1}, "kappa": 3},
        {"system": "switched-arx", "model": "switched", "mixing": "ignore"},
        {"system": Tanh(), "model": "network"},
    ],
    ids=["ar1", "switched", "network"],
)
def test_the_kernel_lowers_for_accelerators(study, as_on_an_accelerator):
    condition = resolve_one(qbjax.load_study({"n": 80_000, **study}), 0)
    evaluator = Evaluator(condition, jax.devices()[0], 1, None)
    inputs = evaluator.program_inputs(np.arange(3), evaluator.plan)

    def program(numbers, *inputs):
        return kernel.run_batch(condition.setup.with_numbers(numbers), *inputs, plan=evaluator.plan)

    for platform in ("cuda", "tpu"):
        with jax.enable_x64(True), trial_settings(), tracing_for(platform):
            text = jax.export.export(jax.jit(program), platforms=[platform])(
                condition.setup.numbers(), *inputs
            ).mlir_module()
        assert not re.search(r"[<x](f64|bf16|f16)>", text)
        products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
        assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
        assert products or "system" not in study


@pytest.mark.slow
@pytest.mark.parametrize(
    "study",
    [
        {"bounds": list(qbjax.bounds.BOUNDS), "model": {"norm_bound": 0.45}, "kappa": 3},
        {"system": Tanh(), "n": 300, "horizon": 3, "bounds": ["martingale"]},
        {"system": "switched-arx", "model": "switched", "n": 5120, "bounds": ["slow", "martingale"]},
        {"system": Tanh(), "mixing": "ignore", "model": {"intercept": True}, "reference_points": 300_000},
        {"event": "uniform", "quantizer": {"kind": "fixed", "bits": 3, "range": 1}, "bounds": ["betting"]},
    ],
    ids=["ar1", "a short record, with a horizon", "switched", "tanh", "uniform"],
)
def test_an_accelerators_program_equals_the_plain_trial(study, as_on_an_accelerator):
    assert_engine_equals_plain({"bounds": ["fast", "martingale"]} | study)


@pytest.mark.parametrize("shape", [(), (2,), (7,), (4, 32)])
def test_an_accelerator_draws_what_a_cpu_does(shape):
    def drawn():
        keys = stream_keys(seed_words(3), Stream.RECORD, np.arange(5))
        return jax.vmap(lambda key: (jax.random.bits(key, shape), qbjax.random.normal(key, shape)))(keys)

    words, normals = drawn()
    with tracing_for("gpu"):
        their_words, their_normals = drawn()
    np.testing.assert_array_equal(their_words, words)
    np.testing.assert_allclose(their_normals, normals, atol=1e-6)


@pytest.mark.parametrize("platform", ["cpu", "tpu"])
def test_random_words_never_travel_as_floats(platform):
    """A TPU joins arrays of floats by a maximum, which would change the words that spell a NaN or a denormal."""
    bits = jax.jit(lambda seed: jax.random.bits(stream_key(seed, Stream.RECORD, 0), (128,)))
    with tracing_for(platform):
        text = jax.export.export(bits, platforms=[platform])(seed_words(0)).mlir_module()
    assert "xui32>" in text and "f32>" not in text


def batch_on(memory, bytes_per_value, *, values=400_000, is_stepwise=False, compiled=None):
    def buffer_bytes(layout):
        needed = layout.width * values * bytes_per_value
        if compiled is not None:
            compiled.append(layout.width)
        if needed > memory:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: it does not fit")
        return needed

    return accelerator_layout(Load(values, 1, 10**7, None), memory, buffer_bytes, is_stepwise=is_stepwise).width


def test_batches_are_sized_by_the_programs_own_buffers():
    """Each is the largest power of two whose buffers take at most 35% of the memory."""
    assert [batch_on(60 * GIB, size, is_stepwise=True) for size in (4, 12, 34, 500)] == [8192, 4096, 1024, 64]
    assert batch_on(15 * GIB, 34) == 256
    assert batch_on(GIB, 34, values=10**9) == 1


def test_lanes_that_fit_are_compiled_once():
    compiled = []
    assert [batch_on(60 * GIB, 4, compiled=compiled)] == compiled == [2048]


def test_a_cpus_batch_does_not_grow_with_the_trials():
    few, many = (cpu_layout(Load(400_000, 1, trials, None), is_stepwise=True) for trials in (1000, 10**7))
    assert few == many
