import os
import tempfile

import pytest
from hypothesis import settings

from qbjax.study.engine.evaluator import Evaluator

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Most of the time goes into compiling, so the processes of one test run share a cache, which ends with it."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ.update(JAX_COMPILATION_CACHE_DIR=folder.name, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.2")


@pytest.fixture
def computed(monkeypatch):
    """The n, the bounds and the number of each trial that was really run."""
    trials_run, rows = [], Evaluator.rows

    def watched(self, trials):
        names = tuple(bound.name for bound in self.condition.bounds)
        trials_run.extend((self.condition.n, names, trial) for trial in trials)
        return rows(self, trials)

    monkeypatch.setattr(Evaluator, "rows", watched)
    return trials_run
