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
PLAIN, AWKWARD, AUDIT = (f"tests/study/test_{name}.py" for name in ("plain_trial", "awkward_systems", "audit"))
LANES, LONG, LOWERING = (f"tests/study/test_{name}.py" for name in ("lanes", "long_records", "lowering"))
LAW = "tests/study/test_stationary_law.py"
RATES, VERDICTS = (f"tests/falsification/test_{name}.py" for name in ("rates", "verdicts"))

# What goes wrong, the file, its right text, the wrong text, and the tests that should notice.
FAULTS = [
    ("pairs span a break in time", "certification/regression.py", "self.record.ages >= self.start", "np.arange(len(self.record.y)) >= self.start", "tests/certification/test_experiments.py -k spans"),
    ("a range for each input is free", "certification/candidates.py", "for group in _groups(self.pairs, self.orders))", "for group in _groups(self.pairs, self.orders)[:1])", f"{CERTIFY} -k charged"),
    ("outliers are left out of the bound", "certification/regression.py", "ends_of_forecasts(self.judged_rows,", "ends_of_forecasts(self.measured_rows,", "tests/certification/test_defaults.py -k counts_them"),
    ("one missing row is no gap", "records/breaks.py", "_GAP = 1.5", "_GAP = 2.5", "tests/records/test_time.py"),
    ("a masked value is a sample", "records/array_reader.py", ".mask(np.ma.getmaskarray(column))", "", "tests/records/test_instruments.py -k mask"),
    ("a formula starts after a blank", "report/spreadsheet.py", '[\\s"]*', "", "tests/report/test_tables.py -k formula"),
    ("a name earns the theorem's credit", "study/results/labels.py", "name: kind if isinstance(kind, str) and kind in BOUNDS else None", "name: name if name in BOUNDS else None", "tests/report/test_tables.py -k credited"),
    ("more trials leave a report current", "study/run/writers.py", "mark_stale(self._folder)  # each", "[]  # each", "tests/report/test_tables.py -k stale"),
    ("the simulator truncates where the C rounds", "deployment/integer_model.py", "(total + 2 ** (GUARD_BITS - 1)) >>", "total >>", "tests/deployment/test_c.py -k cubic"),
    ("scales see the held-out part", "certification/deployed.py", "pairs.rows[pairs.training - 1] + 1", "len(pairs.record.y)", "tests/deployment/test_fit.py -k before"),
    ("a certified horizon counts as one step", "certification/guarantees.py", "horizon=settings.horizon", "horizon=1", "tests/certification/test_questions.py -k loop"),
    ("refining is scored on the rows it saw", "deployment/fitting.py", "data.y)[is_unseen]", "data.y)[~is_unseen]", "tests/deployment/test_fit.py -k seldom"),
    ("holdout's first point touches its training part", "study/engine/windows.py", "terms.training + terms.spacing - 1", "terms.training", "tests/study/test_held_out.py -k numpy_on"),
    ("refit sees its centre's losses alone", "study/adapters/fitted_model.py", "reach = self.box.epsilon *", "reach = 0 *", "tests/study/test_held_out.py -k numpy_on"),
    ("a forecast sees the outputs on its way", "study/adapters/horizon.py", "step >= source.lag", "step > source.lag", "tests/study/test_horizon.py -k loop"),
    ("drift is averaged over the first times alone", "study/targets/time_averaged.py", "self._times.step * positions", "positions", "tests/study/test_drift.py -k own_times"),
    ("Theorem 5 loses its bracket", "bounds/paper.py", "terms.loss_max * (log_term / terms.size)", "(terms.loss_max * terms.complexity + terms.confidence) / terms.size", BOUNDS),
    ("falsify forgets the other models", "falsification/attempt.py", "2.0**bits * math.log1p", "math.log1p", f"{RATES} -k coins"),
    ("falsify gives half of β", "falsification/markov.py", "self.lag * 2.0**bits * chain_beta", "0.5 * chain_beta", f"{RATES} -k true_beta"),
    ("falsify convicts on an estimate", "falsification/family_search.py", "attempt.limits(tail)[0] >", "attempt.rate >", f"{VERDICTS} -k luck"),
    ("falsify trusts one order", "falsification/independent.py", "if not under_test.reads_array:", "if True:", f"{RATES} -k heeds"),
    ("a region's worst point meets the same trials", "falsification/region_search.py", "(visit.study.seed + 1)", "visit.study.seed", "tests/falsification/test_region.py -k fresh"),
    ("Theorem 4 loses a ln 2", "bounds/paper.py", "_slow_width(terms.log_term + _LN2", "_slow_width(terms.log_term", BOUNDS),
    ("the grid's ln 8 is dropped", "bounds/tight.py", " + math.log(len(_GRID))", "", BOUNDS),
    ("gaussian ignores p", "bounds/tight.py", "terms.size / terms.decoupling", "terms.size", BOUNDS),
    ("mixing takes nothing from δ", "bounds/bound.py", "math.log(delta - cost)", "math.log(delta)", BOUNDS),
    ("β is taken at the wrong lag", "systems/ar1.py", "self.theta, lag - 1", "self.theta, lag", f"{MIXING} -k ar1"),
    ("fixed point reaches +range", "quantizers.py", "-half, half - 1", "-half, half", "tests/test_quantizers.py"),
    ("the seed loses its upper half", "random.py", "divmod(seed, 2**32)", "(0, seed % 2**32)", "tests/test_random.py"),
    ("every block reuses its noise", "study/adapters/system.py", "jnp.asarray(index, jnp.int32)", "jnp.asarray(0 * index, jnp.int32)", "tests/systems/test_systems.py -k burnt"),
    ("the burn-in runs a whole block", "study/adapters/system.py", "jnp.maximum(-self.burn_in - index * BLOCK, 0)", "0", "tests/study/test_draws.py -k exact"),
    ("lanes start from zero", "study/engine/affine.py", "lasts[:, :-1]", "0 * lasts[:, :-1]", "tests/systems/test_systems.py -k lanes"),
    ("any join of lanes passes", "study/engine/affine.py", "_JOIN_TOLERANCE * abs", "10 * abs", f"{AWKWARD} -k both_sides"),
    ("a wrong guess is never run again", "study/engine/lanes.py", "<= slack[:, None]", "<= 1 + slack[:, None]", f"{LANES} -k wrong_guesses"),
    ("every segment begins at the first state", "study/engine/segments.py", "(piece.last_state, piece.buffer)", "(carry[0], piece.buffer)", f"{LONG} -k lanes"),
    ("each segment begins its spacing anew", "study/engine/windows.py", "(first - self._origin) % stride", "0 * stride", f"{LONG} -k further"),
    ("an accelerator counts points past the last", "study/engine/windows.py", " & (strides < self._count)", "", f"{LOWERING}::test_an_accelerators_program_equals_the_plain_trial[ar1]"),
    ("collinear regressors stay so", "models/collinearity.py", "is_weak.any() & (rounds < most_rounds)", "is_weak.any() & (rounds < 0)", f"{AWKWARD} -k large_offset"),
    ("a narrow interval takes the closed form", "normal_law.py", "width < self.std", "width < 0", "tests/test_float32.py -k normal_law"),
    ("the audit passes over violations", "study/trial/audit.py", "outcomes.T == VIOLATED", "outcomes.T == FAILED", f"{AUDIT} -k false_convictions"),
    ("a disagreement leaves the verdict", "study/results/summary.py", 'if bound["bound"] not in doubt.bounds:', "if True:", f"{AUDIT} -k two_percent"),
    ("the model is left unquantized", "study/engine/kernel.py", "materialize(setup.quantize(params))", "params", f"{ENGINE} -k plain_numpy"),
    ("spaced points start one late", "study/engine/windows.py", "(first - self._origin) % stride", "(first + 1 - self._origin) % stride", f"{PLAIN} -k markov"),
    ("a fit's minibatches follow the lanes", "study/adapters/model.py", "x, y, record.position, **", "x, y, lambda times: times, **", "tests/study/test_draws.py -k retuning"),
    ("trials share keys in pairs", "study/engine/kernel.py", "Stream.RECORD, trials)", "Stream.RECORD, trials // 2)", f"{ENGINE} -k number_alone"),
    ("the reference sample is the training data", "study/targets/stationary.py", "records(Stream.REFERENCE", "records(Stream.RECORD", f"{RISK} -k no_trials"),
    ("a subclass inherits its parent's proofs", "study/adapters/hooks.py", "inherited if overridden_since(plugin, name, hook.rests_on) else trusted", "trusted", "tests/study/test_hooks.py -k doubted"),
    ("a fingerprint ignores constants", "_xla/fingerprint.py", "np.asarray(variable.val).tobytes()", 'b""', "tests/study/test_reuse.py -k global"),
    ("an edited constant is no new study", "study/spec/source.py", "len(kept) == len(earlier) and ", "", "tests/study/test_extension.py -k edit"),
    ("a store of other draws grows", "study/run/writers.py", "if stored and not has_same_draws(", "if False and not has_same_draws(", "tests/test_released_stores.py -k other_draws"),
    ("a store forgets the files that were read", "study/run/writers.py", '"files": self._reads.digests()}', '"files": {}}', "tests/study/test_store_inputs.py -k data_file"),
    ("a slow system keeps its burn-in", "study/truth/diagnosis.py", "diagnosis.burn_in > 1.1 *", "diagnosis.burn_in > 1e9 *", f"{LAW} -k slow_system"),
    ("the rare states are not used", "study/truth/copies.py", "starts.draw == RARE", "starts.draw < RARE", f"{LAW} -k whatever_draw"),
    ("the records never contradict a risk", "study/results/second_estimate.py", "if abs(loss - risk) <= slack:", "if True:", f"{LAW} -k records"),
    ("opposite sides of a bound agree", "study/trial/comparison.py", "np.sign(plain_margin) else 0.0", "np.sign(plain_margin) else 1.0", "tests/study/test_float64.py -k opposite"),
    ("the uniform event looks at one model", "study/trial/verdict.py", "models.outcome.max(0)", "models.outcome[0]", "tests/study/test_summary.py"),
    ("NaN counts as covered", "study/trial/verdict.py", "[FAILED, COVERED, VIOLATED", "[COVERED, COVERED, VIOLATED", "tests/study/test_summary.py"),
    ("failed trials leave the interval alone", "study/results/summary.py", "failed + undecided, trials", "undecided, trials", "tests/study/test_summary.py"),
    ("a resumed batch is counted twice", "study/store/parts.py", "max(part.trials.start, reached)", "part.trials.start", f"{STORE} -k overlapping"),
    ("products run at default precision", "_xla/settings.py", 'precision("highest")', 'precision("default")', "tests/study/test_lowering.py -k network"),
    ("compiled code takes every map", "_xla/programs.py", "_CODE_SPACE.free_if_full()", "pass", "tests/xla/test_code_space.py"),
    ("a vector's M forgets its coordinates", "losses.py", "(self._outputs or 1) * ", "", "tests/study/test_vectors.py -k losses_of"),
    ("two chains of modes meet for free", "mixing/jumps.py", "float(apart + (", "float(0 * apart + (", f"{MIXING}/test_proved.py -k chain"),
    ("every restarted copy is the same one", "study/spec/restarts.py", "(time - 1) // spacing + 1", "0", "tests/study/test_mixing_sources.py -k exact_law"),
    ("a claim sees the lanes' order", "study/adapters/view.py", ".ordered()", "", "tests/study/test_claims.py -k time_order"),
    ("a user's loss may exceed its maximum", "study/adapters/loss.py", "maximum), jnp.nan)", "maximum), 0)", "tests/study/test_own_parts.py -k outside"),
    ("the choice of tolerance is free", "certification/selection.py", "len(TOLERANCES) if", "1 if", f"{CERTIFY} -k charged"),
    ("the fit sees the held-out part", "certification/regression.py", "rows = self.rows[: self.training]", "rows = self.rows", f"{CERTIFY} -k held_out"),
]  # fmt: skip


def run_tests(tests, file=None, right=None, wrong=None):
    """pytest's outcome on a copy of the project, with one text replaced if a file is named."""
    with tempfile.TemporaryDirectory() as copy:
        for folder in ("qbjax", "tests", "experiments", "examples"):
            shutil.copytree(ROOT / folder, Path(copy, folder))
        shutil.copy(ROOT / "pyproject.toml", copy)
        if file:
            path = Path(copy, "qbjax", file)
            path.write_text(path.read_text(encoding="utf-8").replace(right, wrong), encoding="utf-8")
        words = [sys.executable, "-m", "pytest", "-x", "-q", *tests.split()]
        return subprocess.run(words, cwd=copy, env=os.environ | {"PYTHONPATH": copy}, capture_output=True, text=True)


def main():
    for _, file, right, _, _ in FAULTS:
        if (ROOT / "qbjax" / file).read_text(encoding="utf-8").count(right) != 1:
            sys.exit(f"{file} no longer holds {right!r} exactly once; update this list")
    # A test that fails anyway would seem to catch every fault.
    for tests in dict.fromkeys(fault[-1] for fault in FAULTS):
        if (done := run_tests(tests)).returncode:
            sys.exit(f"{done.stdout}{done.stderr}\n{tests} does not pass with no fault planted")
        print(f"passes unplanted  {tests}", flush=True)
    survivors = 0
    for name, *change, tests in FAULTS:
        survivors += not (is_caught := run_tests(tests, *change).returncode == 1)
        print(f"{'caught  ' if is_caught else 'SURVIVED'}  {name}", flush=True)
    sys.exit(f"{survivors} faults survived" if survivors else 0)


if __name__ == "__main__":
    main()
