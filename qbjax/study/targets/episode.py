"""The episode risk: the expectation of a model's mean loss over one episode.

It is estimated as the stationary risk is, from a reference sample whose stretches hold whole episodes.
"""

from qbjax.study.adapters.setup import Setup
from qbjax.study.targets.stationary import StationaryRisk


class EpisodeRisk(StationaryRisk):
    note = "Each bound sees the mean losses of the episodes, which are independent, and bounds their expectation."

    def obstacle(self, setup: Setup) -> str | None:
        return None if setup.system.episode else "it bounds the risk of an episode; give the study the key episode"


TARGET = EpisodeRisk()
