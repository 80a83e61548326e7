import sys
from importlib.util import find_spec

import pytest

# gymnax would hold JAX back, so the extra `dev` has it on Python 3.11 alone, where its absence is a failure.
# These tests must be slow, since those are the ones that CI runs on that Python.
NEEDS_GYMNAX = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.version_info >= (3, 12) and not find_spec("gymnax"), reason="gymnax is not installed"),
]
