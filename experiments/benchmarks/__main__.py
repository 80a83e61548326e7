"""`make benchmark`. Name sections to run only those: ar1, switched, tanh, scaling, latency, again, stages."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib import metadata
from pathlib import Path

import qbjax
from experiments.benchmarks import numba_rivals
from experiments.benchmarks.contest import Entry, disagreement, race
from experiments.benchmarks.plain_rivals import numpy_ar1, numpy_switched, plain_jax
from experiments.benchmarks.release import COMMIT, released_package, released_trials
from experiments.benchmarks.workloads import MODES, STUDIES, Tanh, qbjax_trials
from qbjax.cli.output import print_table

_MOST_DISAGREEMENT = 4.5


def compare(title, name, trials, rivals):
    """qbjax, its last release and the rivals. Stops with an error if their mean risks differ."""
    with released_package() as folder:
        release = [Entry(f"qbjax at {COMMIT}", partial(released_trials, folder, name), trials)] if folder else []
        entries = race([Entry("qbjax", partial(qbjax_trials, name), trials), *release, *rivals])
    ours = entries[0]
    print(f"\n{title}")
    header = ["implementation", "trials/s", "qbjax is", "compile s", "peak MB", "mean risk", "gap in s.e."]
    print_table(
        header,
        [
            [
                entry.name,
                f"{entry.rate:,.0f}",
                f"{ours.rate / entry.rate:.2f}x",
                f"{entry.compile_seconds:.1f}",
                f"{entry.peak_megabytes:,.0f}",
                f"{entry.risks[:, 0].mean():.5g}",
                f"{disagreement(ours, entry):.1f}",
            ]
            for entry in entries
        ],
    )
    if any(disagreement(ours, entry) > _MOST_DISAGREEMENT for entry in entries):
        sys.exit("the implementations disagree on the mean risks")


def ar1():
    compare(
        "AR(1), n = 200,000",
        "ar1",
        4096,
        [
            Entry("qbjax, all six stationary bounds", partial(qbjax_trials, "ar1", bounds=None), 2048),
            Entry("Numba, threaded", numba_rivals.ar1, 2048),
            Entry("plain JAX, batch 64", partial(plain_jax, "ar1", 64), 128),
            Entry("NumPy", numpy_ar1, 128),
        ],
    )


def switched():
    compare(
        "Switched, n = 80,000",
        "switched",
        1024,
        [
            Entry("qbjax, all five stationary bounds", partial(qbjax_trials, "switched", bounds=None), 1024),
            Entry("Numba, restarts on 2,000 points", numba_rivals.switched, 512),
            Entry("plain JAX, batch 32", partial(plain_jax, "switched", 32), 32),
            Entry("NumPy", numpy_switched, 32),
        ],
    )


def tanh():
    plain = [Entry(f"plain JAX, batch {b}", partial(plain_jax, "tanh", b), max(128, b)) for b in (2, 4, 8, 16, 128)]
    compare("A user's Tanh simulator, n = 200,000", "tanh", 8192, plain)


def scaling():
    sizes = [(200_000, 1000), (2_000_000, 1000), (200_000, 10_000)]
    entries = race(
        [Entry(f"{n:,}", partial(qbjax_trials, "ar1", n=n, spacing="auto"), trials) for n, trials in sizes], 3
    )
    print("\nScaling of the AR(1) study")
    rows = [
        [
            e.name,
            e.trials,
            f"{min(e.seconds):.2f}",
            f"{min(e.seconds) / min(entries[0].seconds):.1f}x",
            f"{e.peak_megabytes:,.0f}",
        ]
        for e in entries
    ]
    print_table(["n", "trials", "seconds", "of the first", "peak MB"], rows)


def latency():
    def seconds(*words):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "qbjax", *words], check=True, capture_output=True)
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as folder:
        seconds("init", folder)
        Path(folder, "ar1.toml").write_text("n = 2000")
        Path(folder, "switched.toml").write_text('n = 2000\ntrials = 100\nsystem = "switched-arx"\nmodel = "switched"')
        commands = {
            "--help": ["--help"],
            "bound": ["bound", "iid", "--n=1000", "--bits=8", "--loss-max=1", "--empirical=0.1"],
            "coverage, AR(1), n = 2,000, 1,000 trials": ["coverage", f"{folder}/ar1.toml"],
            "coverage, the study of `qbjax init`": ["coverage", f"{folder}/study.toml"],
            "coverage, switched, n = 2,000, 100 trials": ["coverage", f"{folder}/switched.toml"],
        }
        print("\nFrom typing a command to its answer, the better of two")
        print_table(
            ["command", "seconds"],
            [[name, f"{min(seconds(*words), seconds(*words)):.2f}"] for name, words in commands.items()],
        )


def again():
    def seconds(study):
        start = time.perf_counter()
        qbjax.run({"n": 2000, "trials": 2} | study, progress=False).summary()
        return time.perf_counter() - start

    studies = {
        "AR(1), another θ": lambda value: {"system": {"theta": value / 2}},
        "switched, another SNR": lambda value: {
            "system": {"kind": "switched-arx", "snr_db": 30 * value},
            "model": "switched",
        },
        "switched, other coefficients": lambda value: {
            "system": {"kind": "switched-arx", "coefficients": value * MODES},
            "model": "switched",
        },
        "a user's tanh, another gain": lambda value: {"system": Tanh(value)},
    }
    rows = []
    for name, study in studies.items():
        later = [seconds(study(value)) for value in (1.0, 0.9, 0.92, 0.94, 0.96, 0.98, 1.02, 1.04)][1:]
        rows.append([name, f"{statistics.median(later):.2f}", f"{max(later):.2f}"])
    print("\nSeconds for a later run from Python that differs in floats, with its two trials and summary")
    print_table(["study", "median of 7", "slowest"], rows)


def stages():
    from experiments.benchmarks.stages import accelerator_counts, stage_shares

    found = {name: stage_shares(study, 512 if name == "tanh" else 64) for name, study in STUDIES.items()}
    print("\nShare of each stage")
    print_table(
        ["study", *found["ar1"]],
        [[name, *(f"{share:.0%}" for share in shares.values())] for name, shares in found.items()],
    )
    counts = {name: accelerator_counts(study) for name, study in STUDIES.items()}
    print("\nCounted, not run: one batch laid out for an accelerator")
    print_table(
        ["study", *counts["ar1"]],
        [[name, *(f"{value:,.6g}" for value in row.values())] for name, row in counts.items()],
    )


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the rivals' own threads fill the cores
    sections = {section.__name__: section for section in (ar1, switched, tanh, scaling, latency, again, stages)}
    print(
        f"{os.cpu_count()} cores; "
        + ", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "numba", "numpy"))
    )
    for name in sys.argv[1:] or sections:
        sections[name]()
