"""β-mixing coefficients, and the spacings that they admit.

β(k) is how far from independent the past and the future of a process are, k steps apart, in total variation. A bound
for dependent data uses points or blocks that lie a spacing a apart, and takes a multiple of β(a) out of its δ. A
spacing is admissible if that leaves some δ. See docs/mixing.md.
"""

from qbjax.mixing.coefficients import Geometric, ar1_beta, chain_beta, chain_correlation, chain_mixing_time
from qbjax.mixing.histogram import BetaEstimate, histogram_beta
from qbjax.mixing.spacing import best_spacing, first_admissible_spacing

__all__ = [
    "BetaEstimate",
    "Geometric",
    "ar1_beta",
    "best_spacing",
    "chain_beta",
    "chain_correlation",
    "chain_mixing_time",
    "first_admissible_spacing",
    "histogram_beta",
]
