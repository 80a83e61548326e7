"""What can be shown of GPUs and TPUs without one: the program lowers, in float32, at full precision."""

import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import qbjax
from qbjax.study.design.conditions import resolve_one
from qbjax.study.engine import kernel
from qbjax.study.engine.evaluator import Evaluator
from qbjax.study.engine.layout import choose_layout
from qbjax.xla.settings import trial_settings
from tests.support import Tanh

H100 = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 60 * 2**30})


@pytest.mark.parametrize(
    "study",
    [
        {"bounds": list(qbjax.bounds.BOUNDS), "model": {"norm_bound": 1}},
        {"system": "switched-arx", "model": "switched", "mixing": "ignore"},
        {"system": Tanh(), "model": "network"},
    ],
    ids=["ar1", "switched", "network"],
)
def test_the_kernel_lowers_for_accelerators(study):
    condition = resolve_one(qbjax.load_study({"n": 80_000, **study}), 0)
    layout = choose_layout(H100, values=400_000, members=1, trials=10_000, is_stepwise=False, batch=None)
    evaluator = Evaluator(condition, jax.devices()[0], 1, None)
    inputs = evaluator.program_inputs(np.arange(9), layout)

    def program(numbers, *inputs):
        return kernel.run_batch(condition.setup.with_numbers(numbers), *inputs, plan=evaluator.plan(layout))

    for platform in ("cuda", "tpu"):
        with jax.enable_x64(True), trial_settings():
            text = jax.export.export(jax.jit(program), platforms=[platform])(
                condition.setup.numbers(), *inputs
            ).mlir_module()
        assert not re.search(r"[<x](f64|bf16|f16)>", text)
        products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
        assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
        assert products or "system" not in study


def test_batches_are_sized_by_memory_and_not_by_the_trials():
    def layout(device, values, trials=10**7):
        return choose_layout(device, values=values, members=1, trials=trials, is_stepwise=True, batch=None)

    assert layout(H100, 400_000).batch == 1024 and layout(H100, 2 * 10**7).batch == 32
    assert layout(jax.devices("cpu")[0], 400_000) == layout(jax.devices("cpu")[0], 400_000, 1000)
