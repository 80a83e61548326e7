"""`make benchmark`. Sections may be named: ar1, switched, var, tanh, chaotic, scaling, sweeps, host, latency, …"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np

import qbjax
from experiments.benchmarks import numba_lanes, numba_rivals, numba_switched, numba_var
from experiments.benchmarks.contest import Entry, disagreement, race
from experiments.benchmarks.host import host_rate
from experiments.benchmarks.plain_rivals import numpy_ar1, numpy_switched, plain_jax
from experiments.benchmarks.release import COMMIT, released_package, released_trials
from experiments.benchmarks.workloads import MATRIX, MODES, STUDIES, Chaotic, Tanh, qbjax_trials
from qbjax.cli.output import print_table

_MOST_DISAGREEMENT = 4.5


def compare(title, name, trials, rivals, *, is_released=True, **changes):
    """qbjax, its last release and the rivals. Stops with an error if their mean risks differ."""
    with released_package() as folder:
        release = Entry(f"qbjax at {COMMIT}", partial(released_trials, folder, name, **changes), trials)
        ours = Entry("qbjax", partial(qbjax_trials, name, **changes), trials)
        entries = race([ours, *([release] if folder and is_released else []), *rivals])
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
            Entry("Numba, with a generator of its own", numba_lanes.ar1, 4096),
            Entry("Numba, with NumPy's generator", numba_rivals.ar1, 2048),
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
            Entry("Numba, with a generator of its own", numba_switched.switched, 1024),
            Entry("plain JAX, batch 32", partial(plain_jax, "switched", 32), 32),
            Entry("NumPy", numpy_switched, 32),
        ],
    )


def var():
    for radius in (0.58, 0.9):
        matrix = MATRIX * radius / abs(np.linalg.eigvals(MATRIX)).max()
        rivals = [Entry("Numba, with a generator of its own", partial(numba_var.var, matrix), 768)]
        title = f"A vector autoregression of 4 dimensions and spectral radius {radius}, n = 200,000"
        compare(title, "var", 1024, rivals, is_released=False, system={"kind": "var", "matrix": matrix})


def tanh():
    compare(
        "A user's Tanh simulator, n = 200,000",
        "tanh",
        4096,
        [
            Entry("Numba, with a generator of its own", numba_lanes.tanh, 4096),
            Entry("Numba, with NumPy's generator", partial(numba_lanes.tanh, has_own_generator=False), 2048),
            *(Entry(f"plain JAX, batch {b}", partial(plain_jax, "tanh", b), 128) for b in (4, 16, 128)),
        ],
    )


def long_studies():
    """So many trials that the checks which a study makes once, or on its first 4,096 trials, count for little."""
    rivals = {"switched": numba_switched.switched, "var": numba_var.var}
    rows = []
    for name, rival in rivals.items():
        ours, numba = race([Entry(name, run, 16_384) for run in (partial(qbjax_trials, name), rival)], 2)
        rows.append([name, f"{ours.rate:,.0f}", f"{numba.rate:,.0f}", f"{ours.rate / numba.rate:.2f}x"])
    print("\nTrials a second over 16,384 trials")
    print_table(["study", "qbjax", "Numba, with a generator of its own", "qbjax is"], rows)


def chaotic():
    compare("A user's chaotic map, n = 200,000", "tanh", 4096, [], system=Chaotic())


def noise():
    from experiments.benchmarks.stages import noise_seconds

    print("\nMicroseconds on one core for the normal draws of a record alone")
    print_table(["generator", "200,000 draws"], [[name, f"{1e6 * time:.0f}"] for name, time in noise_seconds().items()])


def scaling():
    def entry(name, n, trials):
        return Entry(f"{n:,}", partial(qbjax_trials, name, n=n, spacing="auto" if name == "ar1" else 21), trials)

    # Only the ratios within one race count.
    for name, sizes in (
        ("ar1", [(200_000, 1000), (200_000, 10_000), (2_000_000, 1000)]),
        ("ar1", [(10**7, 32), (10**8, 32)]),
        ("tanh", [(200_000, 2000), (2_000_000, 2000)]),
    ):
        entries = race([entry(name, *size) for size in sizes], 2)
        least = min(entries[0].seconds)
        print(f"\nScaling of the {name} study")
        print_table(
            ["n", "trials", "seconds", "of the first", "peak MB"],
            [
                [
                    e.name,
                    e.trials,
                    f"{min(e.seconds):.2f}",
                    f"{min(e.seconds) / least:.1f}x",
                    f"{e.peak_megabytes:,.0f}",
                ]
                for e in entries
            ],
        )


def sweeps():
    fixed = {"kind": "fixed", "bits": 8, "range": 2}
    changes = {
        "one condition": {},
        "five values of δ": {"sweep": {"delta": [0.001, 0.01, 0.05, 0.1, 0.2]}},
        "five numbers of bits": {"sweep": {"quantizer.bits": [4, 6, 8, 10, 12]}},
    }
    for name, trials in (("ar1", 2048), ("tanh", 2048), ("ar1", 16_384)):
        runs = {label: partial(qbjax_trials, name, quantizer=fixed, **change) for label, change in changes.items()}
        entries = race([Entry(label, run, trials) for label, run in runs.items()], 3)
        print(f"\nSweeps of the {name} study, of {trials:,} trials")
        least = min(entries[0].seconds)
        rows = [[e.name, f"{min(e.seconds):.2f}", f"{min(e.seconds) / least:.2f}x"] for e in entries]
        print_table(["sweep", "seconds", "of one"], rows)


def host():
    print("\nA million trials with the device's work stubbed out")
    found = {"in memory": host_rate(False), "with --out": host_rate(True)}
    print_table(["rows", "trials/s", "files"], [[name, f"{rate:,.0f}", files] for name, (rate, files) in found.items()])


def command_seconds(words, cache):
    """Time a Python command from outside, with this folder for qbjax's cache."""
    start, environment = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": str(cache)}
    subprocess.run([sys.executable, *words], check=True, capture_output=True, env=environment)
    return time.perf_counter() - start


def scripts():
    rows = []
    for study in sorted(Path(__file__).with_name("scripts").glob("*.toml")):
        with tempfile.TemporaryDirectory() as cache:
            script = min(command_seconds([study.with_name(f"{study.stem}_script.py")], cache) for _ in range(2))
            runs = [command_seconds(["-m", "qbjax", "coverage", study], cache) for _ in range(2)]
        rows.append([study.stem, f"{script:.1f}", *(f"{run:.1f} ({run / script:.1f}x)" for run in runs)])
    print("\nSeconds from typing to the answer, beside a plain jax.vmap script that does the same work")
    print_table(["work", "the script", "qbjax, first", "second"], rows)


def latency():
    def seconds(*words, cache="unused"):
        return command_seconds(["-m", "qbjax", *words], f"{folder}/{cache}")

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
        rows = []
        for cache, (name, words) in enumerate(commands.items()):
            first, *later = (seconds(*words, cache=cache) for _ in range(4))
            rows.append([name, f"{first:.2f}", f"{later[0]:.2f}", f"{statistics.median(later):.2f}"])
    print("\nSeconds from typing a command to its answer, beginning with an empty cache")
    print_table(["command", "first", "second", "median of the next 3"], rows)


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
    from experiments.benchmarks.stages import stage_shares

    found = {name: stage_shares(study, 128) for name, study in STUDIES.items()}
    print("\nShare of each stage")
    print_table(
        ["study", *found["ar1"]],
        [[name, *(f"{share:.0%}" for share in shares.values())] for name, shares in found.items()],
    )


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the rivals' own threads fill the cores
    # The last four work in this process, whose peak of memory a later race would inherit.
    races = ar1, switched, var, tanh, long_studies, chaotic, scaling, sweeps
    in_order = *races, latency, scripts, again, stages, noise, host
    sections = {section.__name__: section for section in in_order}
    print(
        f"{os.cpu_count()} cores; "
        + ", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "numba", "numpy"))
    )
    for name in sys.argv[1:] or sections:
        sections[name]()
