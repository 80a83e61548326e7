"""Builds an exported model for a Cortex-M0, and runs it on QEMU's micro:bit."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qbjax.deployment.sizes import CORTEX_M0

HERE = Path(__file__).parent
# With -icount, each instruction takes 2¹⁰ ns of the board's time, so its 16 MHz timer counts instructions.
QEMU = "qemu-system-arm -M microbit -display none -serial none -monitor none -semihosting -icount shift=10 -kernel"
TICKS_AN_INSTRUCTION = 1024e-9 * 16e6


class Run(NamedTuple):
    mismatches: int
    """Among the exported test vectors."""
    predicted: np.ndarray
    instructions: np.ndarray
    """For each step: one `predict` and one `push`, with their calls."""


def run_on_cortex_m0(folder, steps):
    """`folder` holds the export named m. Each row of `steps` is whether the run is free, the output and the inputs."""
    if not shutil.which("qemu-system-arm"):
        sys.exit("qemu-system-arm is missing; install Debian's package of that name, or conda-forge's qemu")
    rows = ",\n".join("{" + ", ".join(f"{value}LL" for value in row) + "}" for row in steps.tolist())
    (folder / "steps.h").write_text(f"static const int32_t steps[][{steps.shape[1]}] = {{{rows}}};\n")
    sources = [HERE / "firmware.c", folder / "m.c", folder / "m_test.c", "-Dm_NO_MAIN", "-I", folder]
    linking = ["-T", HERE / "board.ld", "-Wl,--gc-sections", "-Wl,-e,reset", "-o", folder / "m.elf"]
    subprocess.run([sys.executable, "-m", "ziglang", "cc", *CORTEX_M0, *sources, *linking], check=True)
    done = subprocess.run([*QEMU.split(), folder / "m.elf"], capture_output=True, text=True, check=True, timeout=60)
    words = np.array([int(word, 16) for word in done.stderr.split()], np.uint32).view(np.int32)

    def instructions(ticks):
        return np.rint((ticks - words[1]) / TICKS_AN_INSTRUCTION).astype(int)

    if instructions(words[2]) != 100:
        raise RuntimeError(f"the timer took 100 instructions for {instructions(words[2])}")
    return Run(int(words[0]), words[4::2], instructions(words[3::2]))
