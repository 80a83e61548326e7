"""The simulators that make data: the protocol `System`, and the built-in systems that follow it.

Besides `initial`, `noise` and `step`, the built-in systems have some of the optional members of `System`:

    beta(lag): an upper bound on the mixing coefficient β of the pairs (x, y) that are `lag` steps apart.
    maximal_correlation(lag): an upper bound on the maximal correlation of two states `lag` − 1 steps apart.
    risk(predict, loss): the stationary risk of the model `predict`.
    conditional_risk(state, predict, loss): its expected loss on the step that follows `state`.

The linear systems take `start = "rest"`, which runs them from zero with no burn-in, at any spectral radius. They are
then not stationary, and have no β, maximal correlation or stationary risk. Claims and bounds on the path risk apply. A
study moves to float64 if the signals outgrow float32, and withholds its verdicts if they outgrow float64 too.

`DiffraxSDE`, `GymnaxEnv`, `gymnasium_pairs` and `from_control` make simulators of other libraries' objects.
"""

from qbjax.interfaces import System
from qbjax.systems.ar1 import AR1, Independent
from qbjax.systems.drifting import DriftingAR1
from qbjax.systems.heavy_tails import LaplaceAR1, StudentAR1
from qbjax.systems.libraries.environments import GymnaxEnv, gymnasium_pairs
from qbjax.systems.libraries.linear import from_control
from qbjax.systems.libraries.sde import DiffraxSDE
from qbjax.systems.markov import MarkovChain
from qbjax.systems.nonlinear import NonlinearAR
from qbjax.systems.switched import ARX, SwitchedARX
from qbjax.systems.vector import VAR, StateSpace

__all__ = [
    "AR1",
    "ARX",
    "VAR",
    "DiffraxSDE",
    "DriftingAR1",
    "GymnaxEnv",
    "Independent",
    "LaplaceAR1",
    "MarkovChain",
    "NonlinearAR",
    "StateSpace",
    "StudentAR1",
    "SwitchedARX",
    "System",
    "from_control",
    "gymnasium_pairs",
]
