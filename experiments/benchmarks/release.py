"""The last release as a rival, taken from this checkout's history."""

import subprocess
import sys
import tempfile
import zipfile
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

from experiments.benchmarks.workloads import qbjax_trials

COMMIT = "ae8aff8"


@contextmanager
def released_package():
    """A folder that holds that release's qbjax, or None in a copy without the history."""
    words = ["git", "archive", "--format=zip", COMMIT, "qbjax"]
    archive = subprocess.run(words, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        print(f"The release is left out: {archive.stderr.decode().strip()}")
        yield None
        return
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(BytesIO(archive.stdout)).extractall(folder)
        yield folder


def released_trials(folder, name, **changes):
    """As `qbjax_trials`, for a process that has not imported qbjax yet."""
    sys.path.insert(0, folder)
    import qbjax

    if not qbjax.__file__.startswith(folder):
        raise RuntimeError(f"{qbjax.__file__} was imported in place of the release")
    return qbjax_trials(name, **changes)
