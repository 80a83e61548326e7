"""Ways for a test to spare itself compiling that is not its subject."""

from tests.support import ENVIRONMENT

UNOPTIMISED = ENVIRONMENT | {"XLA_FLAGS": f"{ENVIRONMENT.get('XLA_FLAGS', '')} --xla_backend_optimization_level=0"}
"""The environment of a subprocess that simulates little: it compiles without LLVM's optimiser, as slow tests do."""


def trust_simulators(monkeypatch):
    """Studies skip their tests of a user's simulator, which compile anew after each change to its code."""
    monkeypatch.setattr("qbjax.study.spec.conditions.needs_runs", lambda system: False)
