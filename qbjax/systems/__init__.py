"""What makes data: the protocol, and the built-in systems that follow it."""

from qbjax.interfaces import System
from qbjax.systems.ar1 import AR1, Independent
from qbjax.systems.markov import MarkovChain
from qbjax.systems.nonlinear import NonlinearAR
from qbjax.systems.switched import ARX, SwitchedARX

__all__ = ["AR1", "ARX", "Independent", "MarkovChain", "NonlinearAR", "SwitchedARX", "System"]
