"""How many trials a second the host can feed an accelerator: a study is run with the device's work stubbed out.

Each float32 program runs once, and later calls get that result again. Everything around the calls is real.
"""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import qbjax
from qbjax._xla import programs
from qbjax.study.engine import evaluator
from qbjax.study.engine.layout import accelerator_layout
from qbjax.study.targets import TargetContext

STUDY = {"n": 16, "bounds": ["slow", "fast"], "spacing": 2, "mixing": "ignore", "precision": "float32"}
TRIALS = 10**6
H100_WIDTH = 2048
"""The trials that an H100 takes side by side at the paper's n."""


@contextmanager
def device_stubbed_out():
    results, real, model_values = {}, programs.Programs._program, TargetContext.model_values

    def stubbed(self, *arguments):
        program = real(self, *arguments)

        def first_result(*inputs):
            if program not in results:
                results[program] = program.executable(*inputs)
            return results[program]

        return program if self.is_float64 else program._replace(executable=first_result)

    def as_on_an_h100(load, **options):
        memory = int(H100_WIDTH * 16 * load.values / 0.35) + 16
        return accelerator_layout(load, memory, lambda layout: 16 * load.values * layout.width, is_stepwise=False)

    def computed_afresh(context, *arguments, **options):  # every batch has the same models here, unlike a real one
        context._latest_values.clear()
        return model_values(context, *arguments, **options)

    with (
        patch.object(programs.Programs, "_program", stubbed),
        patch.object(evaluator, "cpu_layout", as_on_an_h100),
        patch.object(TargetContext, "model_values", computed_afresh),
    ):
        yield


def host_rate(is_stored):
    """Return the trials in a second, summary included, at the best of three warm runs; and the files of one."""
    rates, files = [], 0
    with device_stubbed_out():
        for _ in range(4):
            with tempfile.TemporaryDirectory() as folder:
                start = time.perf_counter()
                qbjax.run(STUDY, trials=TRIALS, out=folder if is_stored else None, progress=False).summary()
                rates.append(TRIALS / (time.perf_counter() - start))
                files = len(list(Path(folder).glob("trials/*")))
    return max(rates[1:]), files
