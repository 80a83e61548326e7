"""`make compile-devices`: what the real compilers make of some studies, and whether that is within budget.

Nothing is run on a device. Name its extra, and any cases: `python -m experiments.devices cuda13 tanh`.
"""

import os
import re
import sys
import time
from typing import NamedTuple

os.environ["JAX_PLATFORMS"] = "cpu"

import jax

import qbjax
from experiments.benchmarks.workloads import CHECKED, STUDIES, Tanh
from experiments.devices.described import DEVICES
from experiments.devices.traffic import traffic
from qbjax._xla.steps import TURN
from qbjax.cli.output import print_table
from qbjax.random import BLOCK
from qbjax.study.engine.evaluator import Evaluator
from qbjax.study.spec.conditions import resolve_one

TRIALS = 10_000
KERNEL_SECONDS = 4e-6
"""Assumed, for a launch."""
REFINEMENTS = 3
"""Of the switched fit: the most that 300 trials of its study took on a CPU."""
MOST_COMPILE_SECONDS = 120


class Case(NamedTuple):
    study: dict
    most_kernels: int
    most_megabytes: float


CASES = {
    "AR(1)": Case(STUDIES["ar1"], 500, 6),
    "switched": Case(STUDIES["switched"], 2000, 40),
    "tanh": Case(STUDIES["tanh"], 1000, 10),
    "network": Case(STUDIES["tanh"] | {"model": "network"}, 8000, 25),
    "switched, as checked": Case(STUDIES["switched"] | CHECKED, 3000, 40),
    "uniform": Case(
        {"n": 20_000, "event": "uniform", "quantizer": {"kind": "fixed", "bits": 8, "range": 2}, "bounds": ["fast"]},
        500,
        2,
    ),
    "path bound": Case({"n": 200_000, "system": Tanh(), "bounds": ["martingale"]}, 1000, 25),
}


def counted(evaluator, text):
    """Loops of a traced length take the turns that they would in this study."""
    warm_up = int(evaluator.warm_up.steps)
    turns = {
        "warm_up": -(-warm_up // TURN),
        "burn_in": -(-evaluator.condition.setup.system.burn_in // BLOCK),
        "burn_in/while/body": BLOCK // TURN,
        "refine": REFINEMENTS,
        "only_if": 0,  # these data are not collinear
    }

    def turns_of(scope):
        path = re.sub(r"vmap\(|\)|closed_call/", "", scope)
        return next((count for name, count in turns.items() if path.endswith(f"/{name}/while")), 1)

    not_taken = "/chain/" if warm_up else "/warm_up/"
    return traffic(text, turns_of, lambda scope: not_taken not in scope)


def compile_case(described, case):
    """A row of the table, and the budgets that it exceeds."""
    condition, began = resolve_one(qbjax.load_study(case.study), 0), time.perf_counter()
    evaluator = Evaluator(condition, described.device, TRIALS, None, memory=described.memory)
    program, width = evaluator.compiled(evaluator.plan), evaluator.plan.layout.width
    seconds = time.perf_counter() - began
    row = {"group": f"{width:,}", "buffers, GiB": f"{program.buffer_bytes / 2**30:.1f}", "compile, s": f"{seconds:.0f}"}
    spent = {
        "bytes of buffers": (program.buffer_bytes, described.memory // 2),
        "seconds": (seconds, MOST_COMPILE_SECONDS),
    }
    if described.bytes_per_second:
        found = counted(evaluator, program.executable.as_text())
        kernels, moved = found.kernels.total(), found.bytes.total()
        rate = width / (kernels * KERNEL_SECONDS + moved / described.bytes_per_second)
        row |= {
            "kernels": f"{kernels:,}",
            "MB a trial": f"{moved / width / 1e6:.1f}",
            "trials/s, ESTIMATE": f"{float(f'{rate:.1g}'):,.0f}",
        }
        spent |= {"kernels": (kernels, case.most_kernels), "MB a trial": (moved / width / 1e6, case.most_megabytes)}
    return row, [f"{used:,.1f} {what}, for a budget of {most:,}" for what, (used, most) in spent.items() if used > most]


def main(extra, *names):
    described = DEVICES[extra]()
    found = {name: compile_case(described, CASES[name]) for name in names or CASES}
    print(f"{described.name}, JAX {jax.__version__}: compiled, not run. Kernels are those in sequence for one group.")
    print_table(["study", *next(iter(found.values()))[0]], [[name, *row.values()] for name, (row, _) in found.items()])
    if described.bytes_per_second:
        print(f"Estimates assume {KERNEL_SECONDS * 1e6:g} µs a kernel and full bandwidth, with no arithmetic or host.")
    sys.exit("\n".join(f"{name}: {excess}" for name, (_, excesses) in found.items() for excess in excesses) or 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
