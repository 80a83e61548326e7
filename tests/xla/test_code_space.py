"""A process can compile any number of studies, though Linux limits its memory maps."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.shortcuts import UNOPTIMISED

LIMIT = Path("/proc/sys/vm/max_map_count")

# Each number makes a study with programs of its own. Their text is the same, so all but the first are loaded from the
# cache on disk, which takes as many maps as compiling them does.
CROWDED = """
import mmap, pathlib, sys
import qbjax

def upper(number):
    system = qbjax.systems.AR1()
    vars(system)["number"] = number
    return qbjax.run({"n": 100, "trials": 2, "system": system, "bounds": ["iid"]}).rows()[0]["mean_upper"]

def in_use():
    return pathlib.Path("/proc/self/maps").read_bytes().count(b"\\n")

first, before = upper(0), in_use()
upper(1)
of_a_study = in_use() - before
assert of_a_study > 100, of_a_study
# This leaves room for two more studies, and for four once the first two are dropped.
taken = [mmap.mmap(-1, 1) for _ in range(int(sys.argv[1]) - in_use() - 2 * of_a_study)]
for number in (2, 3, 4, 5, 0):
    assert upper(number) == first
"""


@pytest.mark.slow
@pytest.mark.skipif(not LIMIT.exists() or int(LIMIT.read_text()) > 2**20, reason="there is no limit within reach")
def test_studies_go_on_where_their_code_would_use_up_the_maps():
    words = [sys.executable, "-c", CROWDED, LIMIT.read_text()]
    done = subprocess.run(words, env=UNOPTIMISED, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
