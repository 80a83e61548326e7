"""`make reproduce-figures`. Name scripts to run only those."""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from experiments.figures.common import run_script

# The longest first.
SCRIPTS = (
    "falsify",
    "systems",
    "controls",
    "tail",
    "every_bound",
    "coverage",
    "calibration",
    "admissible",
    "bits",
    "tutorial",
    "mixing",
    "table2",
    "table1",
    "figure3",
    "sampling",
)


if __name__ == "__main__":
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:  # much of the time is compiling, on one core
        list(pool.map(run_script, sys.argv[1:] or SCRIPTS))
