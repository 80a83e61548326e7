"""Check on the accelerator at hand what a CPU cannot show, and time the studies there.

From a checkout, with no installation and no network:  python experiments/check_device.py [RESULTS.txt]

The most telling checks come first, and each line is written as soon as it is known. Whatever has not finished after
`MOST_SECONDS` is listed as not run.
"""

import importlib.util
import os
import sys
import threading
import time
from functools import partial
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

import jax
import numpy as np
from scipy.stats import norm

import qbjax
from experiments.benchmarks.plain_rivals import plain_jax
from experiments.benchmarks.workloads import CHECKED, STUDIES, qbjax_trials
from experiments.controls import CONTROLS, agrees_with_exact
from qbjax._xla.platform import tracing_for
from qbjax._xla.programs import on_host
from qbjax.quantizers import FLOAT_FORMATS, fixed_point, floating_point
from qbjax.random import BLOCK, Stream, seed_words, stream_keys

TOLERANCE = 1e-4
MOST_SECONDS = 460
BEGAN = time.monotonic()
H100_TARGET_SECONDS = {"ar1": 0.5, "switched": 5.0}


def quantizers_round():
    rng = np.random.default_rng(0)
    values = (rng.standard_normal(200_000) * 2.0 ** rng.integers(-26, 18, 200_000)).astype(np.float32)
    for name in FLOAT_FORMATS:
        quantizer = floating_point(name)
        expected = values.clip(quantizer.lowest, quantizer.highest).astype(name).astype(np.float32)
        yield f"{name} rounds as ml_dtypes does", np.array_equal(jax.jit(quantizer)(values), expected)
    expected = np.round(values.astype(float) * 32).clip(-128, 127) / 32
    yield "8-bit fixed point rounds and saturates", np.array_equal(jax.jit(fixed_point(8, 4))(values), expected)


def draws_agree():
    def drawn(seed):
        keys = stream_keys(seed, Stream.RECORD, np.arange(4096))
        samplers = jax.random.bits, jax.random.uniform, qbjax.random.normal
        return [jax.vmap(partial(sampler, shape=(BLOCK,)))(keys) for sampler in samplers]

    def drawn_on(device):
        with tracing_for(device.platform):
            return jax.device_get(jax.jit(drawn)(jax.device_put(seed_words(0), device)))

    if on_host().device.platform != "cpu":
        yield "the draws were not compared, since JAX_PLATFORMS leaves the CPU out", None
        return
    (words, uniforms, normals), expected = drawn_on(jax.devices()[0]), drawn_on(on_host().device)
    yield f"{words.size:,} random words are the CPU's", np.array_equal(words, expected[0])
    yield "so are the uniform draws", np.array_equal(uniforms, expected[1])
    gap = abs(normals - expected[2]).max()
    yield f"normal draws agree with the CPU's (gap {gap:.1e})", gap < TOLERANCE


def results_agree(name):
    def numbers(result):
        return result.trials().filter(regex=r"\.(empirical|upper|risk)$").to_numpy()

    run = partial(qbjax.run, STUDIES[name] | CHECKED, trials=24, progress=False)
    result = run()
    audit = result.audit()
    yield f"{name} agrees with the plain trial in float64", len(audit) > 0 and audit.agrees.all()
    # The switched fit stops within 10⁻⁴ of its weights, and its small risks magnify that.
    tolerance = 10 * TOLERANCE if name == "switched" else TOLERANCE

    def agreement(what, other):
        gap = abs(numbers(result) / numbers(other) - 1).max()
        return f"{name} agrees with {what} (gap {gap:.1e})", gap <= tolerance

    if on_host().device.platform == "cpu":
        with jax.default_device(on_host().device):
            on_cpu = run()
        yield agreement("the CPU", on_cpu)
    if name == "ar1":  # each size of batch is another compilation
        yield agreement("batches of 5", run(batch=5))


def fits_are_quantized():
    study = {"n": 500, "trials": 64, "bounds": ["fast"], "quantizer": "bfloat16"}
    weights = qbjax.run(study, progress=False).trials()["parameter.0"].to_numpy()
    yield "a study's fits are really bfloat16", np.array_equal(weights, weights.astype("bfloat16").astype(np.float32))


def tail_agrees():
    """With θ = 0 the outputs are independent normals, so their scaled sum exceeds 5 with a known probability."""
    claim = qbjax.Claim(lambda trial, terms: (trial.y.sum() / 32**0.5, 5.0))
    (row,) = qbjax.tail({"n": 32, "system": {"theta": 0.0}, "bounds": [claim]}, progress=False).rows()
    low, exact, high = row["log10_low"], np.log10(norm.sf(5)), row["log10_high"]
    yield f"tail puts a log10 rate of {exact:.2f} between {low:.2f} and {high:.2f}", low < exact < high < exact + 2


def controls_agree():
    for path, exact in CONTROLS.items():
        row = qbjax.run(path, progress=False).rows()[0]
        yield f"control {path.stem}: {row['rate']:.4f} against {exact:.4g}", agrees_with_exact(row, exact)


def timed(name):
    def rate(run, trials):
        run(trials)
        start = time.perf_counter()
        run(trials)
        return trials / (time.perf_counter() - start)

    is_accelerator = jax.devices()[0].platform != "cpu"
    trials, plain_batch = (10_000, 1024) if is_accelerator else (1000, 32)
    ours = rate(qbjax_trials(name), trials)
    aim = f" (the aim on an H100 is {H100_TARGET_SECONDS[name]} s)" if name in H100_TARGET_SECONDS else ""
    yield f"{name}: {trials:,} trials in {trials / ours:.2f} s{aim}", None
    if name == "ar1" and is_accelerator:
        yield f"ar1: a million trials in {10**6 / rate(qbjax_trials(name), 10**6):.1f} s (the aim is 5 s)", None
    if name != "var":
        yield f"{name}: {ours / rate(plain_jax(name, plain_batch), plain_batch):.1f}x plain JAX", None
    if importlib.util.find_spec("numba"):
        from experiments.benchmarks import numba_lanes, numba_switched, numba_var

        rival = getattr({"switched": numba_switched, "var": numba_var}.get(name, numba_lanes), name)
        yield f"{name}: {ours / rate(rival(), 512):.1f}x Numba on this machine's cores", None


CHECKS = {
    "ar1": partial(results_agree, "ar1"),
    "draws": draws_agree,
    "quantizers": quantizers_round,
    "quantized fits": fits_are_quantized,
    "tanh": partial(results_agree, "tanh"),
    "the speed of ar1": partial(timed, "ar1"),
    "controls": controls_agree,
    "tail": tail_agrees,
    "var": partial(results_agree, "var"),
    "switched": partial(results_agree, "switched"),
} | {f"the speed of {name}": partial(timed, name) for name in ("tanh", "switched", "var")}
"""Each yields some lines, with whether that check passed, or None if the line only informs."""


def main(path=os.devnull):
    def write(mark, text):
        line = f"{time.monotonic() - BEGAN:4.0f} s  {mark:7} {text}"
        print(line, flush=True)
        with open(path, "a", encoding="utf-8") as file:
            print(line, file=file)

    left, failures = list(CHECKS), []

    def check_all():
        for name, check in CHECKS.items():
            try:
                for what, passed in check():
                    write("" if passed is None else "ok" if passed else "FAILED", what)
                    failures.extend([name] * (passed is not None and not passed))
            except Exception as error:  # the other checks may still show why
                write("FAILED", f"{name} raised {error!r}")
                failures.append(name)
            left.remove(name)

    device = jax.devices()[0]
    write("", f"{device.device_kind}, JAX {jax.__version__}")
    if device.platform == "cpu":
        write("", "No accelerator was found: this runs on the CPU, and says nothing of a GPU or TPU.")
    # A compilation cannot be interrupted, so the checks run on a thread that the process need not wait for.
    checking = threading.Thread(target=check_all, daemon=True)
    checking.start()
    checking.join(MOST_SECONDS)
    if left:
        write("NOT RUN", ", ".join(left))
    write("", f"{len(failures)} checks failed")
    os._exit(1 if failures or any("speed" not in name for name in left) else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
