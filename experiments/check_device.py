"""Check on the accelerator at hand what a CPU cannot show, and time the studies there.

From a checkout, with no installation and no network:  python experiments/check_device.py
"""

import importlib.util
import sys
import time
from functools import partial
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

import jax
import numpy as np

import qbjax
from experiments.benchmarks.plain_rivals import plain_jax
from experiments.benchmarks.workloads import STUDIES, qbjax_trials
from experiments.controls import CONTROLS, agrees_with_exact
from qbjax._xla.platform import tracing_for
from qbjax.quantizers import FLOAT_FORMATS, fixed_point, floating_point
from qbjax.random import BLOCK, Stream, seed_words, stream_keys

TOLERANCE = 1e-4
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

    (words, uniforms, normals), expected = drawn_on(jax.devices()[0]), drawn_on(jax.devices("cpu")[0])
    yield f"{words.size:,} random words are the CPU's", np.array_equal(words, expected[0])
    yield "so are the uniform draws", np.array_equal(uniforms, expected[1])
    gap = abs(normals - expected[2]).max()
    yield f"normal draws agree with the CPU's (gap {gap:.1e})", gap < TOLERANCE


def results_agree():
    def numbers(study, **options):
        table = qbjax.run(study, trials=24, progress=False, **options).trials()
        return table.filter(regex=r"\.(empirical|upper|risk)$").to_numpy()

    for name, study in STUDIES.items():
        study = study | {"n": 20_000, "bounds": ["slow", "betting", "martingale"]}
        found = numbers(study)
        audit = qbjax.run(study, trials=24, progress=False).audit()
        yield f"{name} agrees with the plain trial in float64", len(audit) > 0 and audit.agrees.all()
        with jax.default_device(jax.devices("cpu")[0]):
            on_cpu = numbers(study)
        # The switched fit stops within 10⁻⁴ of its weights, and its small risks magnify that.
        tolerance = 10 * TOLERANCE if name == "switched" else TOLERANCE
        for what, other in (("the CPU", on_cpu), ("batches of 5", numbers(study, batch=5))):
            yield (
                f"{name} agrees with {what} (gap {abs(found / other - 1).max():.1e})",
                np.allclose(found, other, tolerance, 0),
            )
    weights = (
        qbjax.run({"n": 5000, "trials": 64, "bounds": ["fast"], "quantizer": "bfloat16"})
        .trials()["parameter.0"]
        .to_numpy()
    )
    yield "a study's fits are really bfloat16", np.array_equal(weights, weights.astype("bfloat16").astype(np.float32))


def controls_agree():
    for path, exact in CONTROLS.items():
        row = qbjax.run(path, progress=False).rows()[0]
        yield f"control {path.stem}: {row['rate']:.4f} against {exact:.4g}", agrees_with_exact(row, exact)


def time_studies(is_accelerator):
    def rate(run, trials):
        run(trials)
        start = time.perf_counter()
        run(trials)
        return trials / (time.perf_counter() - start)

    trials, plain_batch = (10_000, 1024) if is_accelerator else (1000, 32)
    for name in STUDIES:
        ours = rate(qbjax_trials(name), trials)
        rivals = {} if name == "var" else {"plain JAX": rate(plain_jax(name, plain_batch), plain_batch)}
        if importlib.util.find_spec("numba"):
            from experiments.benchmarks import numba_lanes, numba_rivals, numba_var

            rival = getattr({"switched": numba_rivals, "var": numba_var}.get(name, numba_lanes), name)
            rivals["Numba on this machine's cores"] = rate(rival(), 512)
        target = (
            f" (the aim on an H100 is {H100_TARGET_SECONDS[name]} s)"
            if is_accelerator and name in H100_TARGET_SECONDS
            else ""
        )
        print(f"time    {name}: {trials:,} trials in {trials / ours:.2f} s{target}; ", end="")
        print(", ".join(f"{ours / theirs:.1f}x {rival}" for rival, theirs in rivals.items()), flush=True)


def main():
    device, failures = jax.devices()[0], 0
    print(f"{device.device_kind}, JAX {jax.__version__}")
    if device.platform == "cpu":
        print("No accelerator was found: this runs on the CPU, and says nothing of a GPU or TPU.")
    for check in (quantizers_round, draws_agree, results_agree, controls_agree):
        for what, passed in check():
            print(f"{'ok    ' if passed else 'FAILED'}  {what}", flush=True)
            failures += not passed
    time_studies(device.platform != "cpu")
    sys.exit(f"{failures} checks failed" if failures else 0)


if __name__ == "__main__":
    main()
