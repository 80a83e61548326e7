"""The Dickey-Fuller test as a claim: on a random walk from zero, n(1 − θ̂) exceeds about 8.1 with probability 5%.

A violation is a rejection of the unit root. So the rate is the test's size at θ = 1, and its power below that.
"""

from qbjax import Claim

CRITICAL_VALUE = 8.1
"""For δ = 0.05 and a long record."""


def dickey_fuller(trial, terms):
    x, y = trial.x[:, 0], trial.y
    return terms.n * (x @ (x - y)) / (x @ x), CRITICAL_VALUE


claim = Claim(dickey_fuller)
