"""Measures the code size of exported C on a Cortex-M0, with the compiler in the ziglang package."""

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from qbjax.errors import InputError

CORTEX_M0 = ("-target", "thumb-freestanding-eabi", "-mcpu=cortex_m0", "-std=c99", "-Oz", "-fno-unwind-tables")


def cortex_m0_bytes(source: Path) -> int:
    """Return the bytes of code of the three functions in `source`, with the 64-bit routines that they call."""
    if find_spec("ziglang") is None:
        raise InputError("measuring the code needs a compiler: pip install ziglang. The C files were written")
    kept = [f"-Wl,-e,{source.stem}_predict", *(f"-Wl,-u,{source.stem}_{name}" for name in ("reset", "push"))]
    with tempfile.TemporaryDirectory() as folder:
        linked, image = Path(folder, "model.elf"), Path(folder, "model.bin")
        for words in (
            ["cc", *CORTEX_M0, "-Wl,--gc-sections", *kept, source, "-o", linked],
            ["objcopy", "-O", "binary", "--only-section=.text", linked, image],
        ):
            subprocess.run([sys.executable, "-m", "ziglang", *map(str, words)], check=True)
        return image.stat().st_size
