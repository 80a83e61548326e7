"""`make planted-faults`: would the tests notice a wrong product? Each fault goes into a copy, one at a time."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
BOUNDS, ENGINE, RISK = "tests/bounds", "tests/study/test_engine.py", "tests/study/test_true_risk.py"
STORE, CERTIFY, MIXING = "tests/study/test_store.py", "tests/certification/test_certify.py", "tests/mixing"

# What goes wrong, the file, its right text, the wrong text, and the tests that should notice.
FAULTS = [
    ("Theorem 5 loses its bracket", "bounds/paper.py", "terms.loss_max * (log_term / terms.size)", "(terms.loss_max * terms.complexity + terms.confidence) / terms.size", BOUNDS),
    ("Theorem 4 loses a ln 2", "bounds/paper.py", "_slow_width(terms.log_term + _LN2", "_slow_width(terms.log_term", BOUNDS),
    ("the grid's ln 8 is dropped", "bounds/tight.py", " + math.log(len(_GRID))", "", BOUNDS),
    ("gaussian ignores p", "bounds/tight.py", "terms.size / terms.decoupling", "terms.size", BOUNDS),
    ("mixing takes nothing from δ", "bounds/bound.py", "math.log(delta - cost)", "math.log(delta)", BOUNDS),
    ("β is taken at the wrong lag", "systems/ar1.py", "self.theta, lag - 1", "self.theta, lag", f"{MIXING} -k ar1"),
    ("fixed point reaches +range", "quantizers.py", "-half, half - 1", "-half, half", "tests/test_quantizers.py"),
    ("the seed loses its upper half", "random.py", "divmod(seed, 2**32)", "(0, seed % 2**32)", "tests/test_random.py"),
    ("every block reuses its noise", "study/engine/simulate.py", "fold_in(key, index)", "fold_in(key, 0)", "tests/systems/test_systems.py -k burnt"),
    ("lanes start from zero", "study/engine/lanes.py", "lasts[:, :-1]", "0 * lasts[:, :-1]", "tests/systems/test_systems.py -k lanes"),
    ("the model is left unquantized", "study/engine/kernel.py", "params = model_class.quantize(parts, fitted)", "params = fitted", f"{ENGINE} -k plain_numpy"),
    ("spaced points start one late", "study/engine/kernel.py", "everything.values, record, 0,", "everything.values, record, 1,", f"{ENGINE} -k plain_numpy"),
    ("trials share keys in pairs", "study/engine/kernel.py", "Stream.RECORD, trials)", "Stream.RECORD, trials // 2)", f"{ENGINE} -k number_alone"),
    ("the reference sample is the training data", "study/targets/stationary.py", "stream_keys(seed, Stream.REFERENCE", "stream_keys(seed, Stream.RECORD", f"{RISK} -k no_trials"),
    ("the uniform event looks at one model", "study/trial/verdict.py", "models.outcome.max(0)", "models.outcome[0]", "tests/study/test_summary.py"),
    ("NaN counts as covered", "study/trial/verdict.py", "[FAILED, VIOLATED", "[COVERED, VIOLATED", "tests/study/test_summary.py"),
    ("failed trials leave the interval alone", "study/results/summary.py", "violations + failed + undecided", "violations + undecided", "tests/study/test_summary.py"),
    ("a resumed batch is counted twice", "study/results/store.py", "max(part.trials.start, reached)", "part.trials.start", f"{STORE} -k overlapping"),
    ("products run at default precision", "xla/programs.py", 'precision("highest")', 'precision("default")', "tests/study/test_lowering.py -k network"),
    ("the choice of tolerance is free", "certification/selection.py", "len(TOLERANCES) if", "1 if", f"{CERTIFY} -k charged"),
    ("the fit sees the held-out part", "certification/selection.py", "pairs.settings, pairs.training", "pairs.settings, len(pairs.y)", f"{CERTIFY} -k held_out"),
]  # fmt: skip


def is_caught(file, right, wrong, tests):
    with tempfile.TemporaryDirectory() as copy:
        for folder in ("qbjax", "tests", "experiments", "examples"):
            shutil.copytree(ROOT / folder, Path(copy, folder))
        shutil.copy(ROOT / "pyproject.toml", copy)
        path = Path(copy, "qbjax", file)
        source = path.read_text(encoding="utf-8")
        if source.count(right) != 1:
            sys.exit(f"{file} no longer holds {right!r} exactly once; update this list")
        path.write_text(source.replace(right, wrong), encoding="utf-8")
        words = [sys.executable, "-m", "pytest", "-x", "-q", *tests.split()]
        return (
            subprocess.run(words, cwd=copy, env=os.environ | {"PYTHONPATH": copy}, capture_output=True).returncode == 1
        )


if __name__ == "__main__":
    survivors = 0
    for name, *fault in FAULTS:
        survivors += not (caught := is_caught(*fault))
        print(f"{'caught  ' if caught else 'SURVIVED'}  {name}", flush=True)
    sys.exit(f"{survivors} faults survived" if survivors else 0)
