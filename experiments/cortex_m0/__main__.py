"""`make cortex-m0`: exported models on an emulated Cortex-M0, held bit for bit to what `verify` computes.

With `CERT.json RECORD` it runs that model on that record. Without, it certifies and runs four models of its own.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import qbjax
from experiments.cortex_m0.emulator import run_on_cortex_m0
from qbjax.certification.settings import Settings
from qbjax.cli.output import print_table
from qbjax.deployment.c_code import state_bytes
from qbjax.deployment.integer_model import IntegerModel
from qbjax.deployment.scaling import FULL_SCALE
from qbjax.deployment.sizes import cortex_m0_bytes
from qbjax.records.arx import Signals
from qbjax.records.reader import read_record

ROWS = 2000


def default_cases():
    u, v, noise = np.random.default_rng(0).standard_normal((3, ROWS))
    linear = {"u": u, "y": lfilter([0, 0.5, 0.2], [1, -1.2, 0.5], u + 0.05 * noise)}
    cubic = {"u": u, "v": v, "y": lfilter([0, 0.5], [1, -1.2, 0.5], u - 0.1 * u**3 + 0.2 * u * v + 0.02 * noise)}
    steered = lfilter([0, 1], [1, -0.65], 0.1 * v + 0.01 * noise)  # y⁺ = 1.05 y + 0.1 u, under u = v − 4 y
    cases = {
        "ARX(2, 2), 16 bits": (linear, {"bits": 16}),
        "ARX(6, 6), 32 bits": (linear, {"na": 6, "nb": 6, "bits": 32}),
        "two inputs, degree 3": (cubic, {"input": ["u", "v"], "nb": 1, "degree": 3, "bits": 16}),
        "unstable ARX(1, 1)": ({"u": v - 4 * steered, "y": steered}, {"na": 1, "nb": 1, "bits": 16}),
    }
    for name, (record, options) in cases.items():
        yield name, qbjax.certify(record, **{"output": "y", "input": "u", "deploy": True} | options), record


def steps_and_predictions(model, record):
    """One step ahead along the record; the same with its signals magnified until they saturate; and a free run."""
    columns = zip(model.scalings, record.signals.as_list(), strict=True)
    plain = np.array([scaling.unsaturated(values[:ROWS]) for scaling, values in columns])
    raw = np.hstack([plain, 64 * plain, plain]).clip(-(2**31), 2**31 - 1)
    y, *inputs = (scaling.values(integers) for scaling, integers in zip(model.scalings, raw, strict=True))
    signals, times = Signals(y, np.reshape(inputs, (-1, len(y)))), np.arange(model.orders.start, len(y))
    is_free = np.arange(len(y)) >= 2 * plain.shape[1] + model.orders.start
    parts = model.forecasts(signals, times[~is_free[times]])[0], model.free_run(signals, times[is_free[times]])
    return np.c_[is_free, raw.T].astype(np.int64), model.scalings[0].integers(np.concatenate(parts))


def compare(name, certificate, record):
    """A row of the table, and whether all agreed."""
    document = certificate.document
    model = IntegerModel.from_document(document)
    steps, expected = steps_and_predictions(model, read_record(record, Settings(**document["settings"]).reading()))
    with tempfile.TemporaryDirectory() as folder:
        source = qbjax.export(certificate, Path(folder, "m"))[1]
        size, run = cortex_m0_bytes(source), run_on_cortex_m0(Path(folder), steps)
        # A comparison that cannot fail shows nothing, so C that rounds otherwise must be caught by both.
        source.write_text(source.read_text().replace("sum = 128", "sum = 64"))
        faulty = run_on_cortex_m0(Path(folder), steps)
    differing, differing_if_faulty = (
        (result.predicted[model.orders.start :] != expected).sum() for result in (run, faulty)
    )
    saturated = (abs(expected) == FULL_SCALE - 1).sum()
    counts = [len(model.terms), size, state_bytes(model), round(run.instructions.mean()), run.instructions.max()]
    is_sound = not run.mismatches and not differing and faulty.mismatches and differing_if_faulty
    return [name, *counts, len(expected), saturated, run.mismatches + differing, differing_if_faulty], is_sound


if __name__ == "__main__":
    arguments = sys.argv[1:]
    cases = (
        [(Path(arguments[0]).stem, qbjax.load_certificate(arguments[0]), arguments[1:])]
        if arguments
        else default_cases()
    )
    rows, are_sound = zip(*(compare(*case) for case in cases), strict=True)
    sizes = ["terms", "code bytes", "state bytes", "instructions a step", "at most"]
    print_table(["model", *sizes, "steps", "saturated", "mismatches", "with a planted fault"], rows)
    sys.exit(0 if all(are_sound) else "the Cortex-M0 and the simulator differ, or a planted fault went unseen")
