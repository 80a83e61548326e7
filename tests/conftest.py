import pytest
from hypothesis import settings

from qbjax.study.engine.evaluator import Evaluator

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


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
