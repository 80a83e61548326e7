import gc
import os
import tempfile
from contextvars import ContextVar
from types import SimpleNamespace

import jax
import pytest
from hypothesis import settings

from qbjax._xla import programs
from qbjax._xla.code_space import CodeSpace
from qbjax._xla.platform import tracing_for
from qbjax.study.engine import evaluator, samples, sharing
from qbjax.study.engine.evaluator import Evaluator
from qbjax.study.engine.stepping import choose_stepping

QUICK_COMPILING = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):  # XLA's former emitters of fused loops, which are quicker still
    QUICK_COMPILING["xla_cpu_use_fusion_emitters"] = False
RUN_LONG = ("copies", "noise_sample", "rare_states", "restarts")
"""The modules whose small programs take millions of steps, which would cost more unoptimised than compiling saves."""

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Most of the time goes into compiling, so the processes of one test run share a cache, which ends with it."""
    gc.set_threshold(50_000)  # as the command does: tracing makes many objects that live on
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ.update(JAX_COMPILATION_CACHE_DIR=folder.name, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.1")
        os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"  # lowering is quicker without the source of each operation
        # Every core has a test of its own, so more threads, or compiling in pieces, would only add work.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_parallel_codegen_split_count=1"


@pytest.fixture(autouse=True)
def quickly_compiled(request, monkeypatch):
    """A slow test skips LLVM's optimiser, which halves the time to compile, unless it is marked `optimised`.

    XLA's own passes, fusion included, run as ever. The code is slower, and may round differently in the last bit.
    """
    marks = {mark.name for mark in request.node.iter_markers()}
    if "slow" not in marks or marks & {"optimised", "long"}:
        return
    get, compiled, extra_options = programs._PROGRAMS.get, programs.compiled, ContextVar("extra_options")

    def get_program(key, make):
        _, (_, function, *_) = key
        is_quick = function.__module__.rpartition(".")[2] not in RUN_LONG
        extra_options.set(QUICK_COMPILING if is_quick else {})
        return get((key, "quickly compiled") if is_quick else key, make)  # other tests must not get quick programs

    def compile_with_options(lowered, device):
        extra = extra_options.get({})
        altered = SimpleNamespace(as_text=lowered.as_text, compile=lambda options: lowered.compile(options | extra))
        return compiled(altered, device)

    monkeypatch.setattr(programs._PROGRAMS, "get", get_program)
    monkeypatch.setattr(programs, "compiled", compile_with_options)


@pytest.fixture
def computed(monkeypatch):
    """The n, the bounds and the number of each trial that was really run."""
    trials_run, rows = [], Evaluator.rows

    def watched(self, trials, *rest):
        names = tuple(bound.name for bound in self.condition.bounds)
        trials_run.extend((self.condition.n, names, trial) for trial in trials)
        return rows(self, trials, *rest)

    monkeypatch.setattr(Evaluator, "rows", watched)
    return trials_run


@pytest.fixture
def no_program_dropped(monkeypatch):
    """For counting traces and compilations: when programs are dropped for room depends on the tests that ran before."""
    monkeypatch.setattr(CodeSpace, "free_if_full", lambda self: None)


@pytest.fixture
def as_on_an_accelerator(monkeypatch):
    """The engine traces what it would give a GPU, with its trials side by side, and the CPU runs that."""
    call = programs.Programs.call

    def traced_for_a_gpu(self, function, *arguments, **static):
        if function not in (evaluator.kernel.run_batch, sharing.run_siblings, samples._records_in_order):
            return call(self, function, *arguments, **static)
        return call(self, _for_a_gpu, *arguments, of=function, **static)

    monkeypatch.setattr(programs.Programs, "call", traced_for_a_gpu)
    monkeypatch.setattr(evaluator, "choose_stepping", lambda *given: choose_stepping(*given[:-1], "gpu"))
    monkeypatch.setattr(evaluator, "cpu_layout", lambda load, **_: evaluator.Layout(1, 4, 4, min(load.members, 4)))


def _for_a_gpu(*arguments, of, **static):
    with tracing_for("gpu"):
        return of(*arguments, **static)
