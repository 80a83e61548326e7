"""`falsify` over the ranges of a study's [search] table."""

import json
import shutil
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qbjax
import qbjax.plots
from qbjax.falsification.region import Region
from tests.support import FALSE_ALARM, ROOT, Tanh, cli

STUDIES = ROOT / "experiments/studies"
COINS = """
n = 20
trials = 400
bounds = ["mine.py:bound", "kl"]
spacing = 1
event = "uniform"
system = { kind = "toys.py:Coins", count = 1 }
model = { kind = "toys.py:CoinReaders", count = 1 }
[search]
system.heads = [0.0, 1.0]
"""
# It is far too low on one count alone, so it fails with probability P(count = 7), most where heads = 0.35.
MINE = "import jax.numpy as jnp\nbound = lambda losses, terms: jnp.where(abs(losses.mean() - 12.6) < 0.1, 0.0, 36.0)\n"


class Growing(Tanh):
    def step(self, state, noise):
        y = self.gain * state + noise
        return y, (state[None], y)


@pytest.fixture
def study(tmp_path):
    shutil.copy(STUDIES / "controls/toys.py", tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "coins.toml").write_text(COINS)
    return tmp_path / "coins.toml"


@pytest.mark.long
def test_it_finds_the_worst_point_and_confirms_it_on_fresh_trials(study):
    result = qbjax.falsify(study, max_time="1h", out=study.parent / "out")
    case, heads = result.counterexample, result.counterexample.condition["system.heads"]
    assert {family.name: family.verdict for family in result.families} == {"mine.py:bound": "broken", "kl": "survived"}
    assert stats.binom.pmf(7, 20, heads) > 0.6 * stats.binom.pmf(7, 20, 0.35) and result.study.seed != 0
    count = round(case.rate * result.study.trials)
    assert stats.binomtest(count, result.study.trials, stats.binom.pmf(7, 20, heads)).pvalue > FALSE_ALARM
    row = qbjax.run(study.parent / "out/study.toml").rows()[0]
    assert (row["verdict"], row["rate"]) == ("violated", case.rate)
    assert {0, 1} <= {point["condition"]["system.heads"] for point in result.points}
    assert qbjax.plots.search_figure(result).axes[0].get_xlabel() == "system.heads"


@pytest.mark.long
def test_a_rate_just_at_delta_convicts_nothing_however_the_search_picks(study):
    loaded = replace(qbjax.load_study(study), delta=stats.binom.pmf(7, 20, 0.35))
    result = qbjax.falsify(replace(loaded, search={"system.heads": [0.34, 0.36]}), effort=0.5, max_time="1h")
    assert result.verdict == "survived" and result.closest.condition and result.closest.rate > 0.1


@pytest.mark.slow
def test_refused_points_are_left_out_and_a_sweep_runs_at_each(study):
    loaded = replace(qbjax.load_study(study), sweep={"system.heads": [0.9, 0.35]}, search={"delta": [0.05, 1.0]})
    result = qbjax.falsify(loaded, effort=0.1, max_time="1h")
    assert result.counterexample.condition == {"system.heads": 0.35, "delta": 0.05}
    assert "At delta = 1.0, the study was refused" in result.notes[0] and "delta is 1.0" in result.notes[0]
    assert result.complete and not qbjax.falsify(loaded, effort=0.1, max_time=0.001).complete


def test_coverage_passes_over_the_table_and_a_store_does_not_hold_it(tmp_path):
    small = {"n": 100, "trials": 4, "bounds": ["iid"]}
    first = qbjax.run(small | {"search": {"no such key": 3}}, out=tmp_path)
    assert "search" not in first.manifest["study"] and qbjax.run(small, out=tmp_path).rows() == first.rows()


def test_ranges_keep_their_ends_and_wide_ones_are_logarithmic():
    region = Region.of(qbjax.Study(n=2, search={"system.theta": [0.0, 0.99999], "loss": {"clip": [0.01, 100]}}))
    assert region.at(np.array([1.0, 0.0])) == {"system.theta": 0.99999, "loss.clip": 0.01}
    assert region.at(np.array([0.5, 0.5])) == {"system.theta": 0.5, "loss.clip": 1}


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({}, r"needs a \[search\] table"),
        ([0, 1], "table of ranges"),
        ({"sytem.theta": [0, 1]}, "did you mean 'system'"),
        ({"system.teta": [0, 0.5]}, "did you mean 'theta'"),
        ({"n": [10, 100]}, r"go in \[sweep\]"),
        ({"system.theta": [0.9, 0.1]}, "upper end"),
        ({"system.theta": [0, 0.5, 0.9]}, "two ends"),
        ({"system.theta": [0, float("inf")]}, "finite"),
        ({"system.theta": [1.5, 2]}, "theta"),
        ({"quantizer.bits": [2, 8]}, r"whole numbers go in \[sweep\]"),
        ({"system.noise_std": [1, 2]}, "keep one"),
    ],
)
def test_bad_tables(search, message):
    with pytest.raises(qbjax.InputError, match=message):
        qbjax.falsify({"n": 100, "search": search, "sweep": {"system.noise_std": [1.0]}})


@pytest.mark.long
def test_the_command_draws_the_region_and_gaussian_survives_where_its_faulty_twin_does_not(tmp_path):
    done = cli("falsify", STUDIES / "search/gaussian.toml", "--json", "--effort", 0.3, "--out", tmp_path)
    document = json.loads(done.stdout)
    assert done.returncode == 1 and document["condition"] == document["counterexample"]["condition"]
    assert {family["name"]: family["verdict"] for family in document["families"]}["gaussian"] == "survived"
    assert len(pd.read_csv(tmp_path / "search.csv")) == len(document["points"]) and (tmp_path / "search.png").exists()


@pytest.mark.long
def test_rademacher_survives_its_study():
    done = cli("falsify", STUDIES / "search/rademacher.toml", "--effort", 0.2)
    assert done.returncode == 0 and "share of width needed" in done.stdout and "█" in done.stdout


@pytest.mark.slow
def test_a_bound_that_gives_nan_is_broken_and_a_system_that_diverges_is_noted():
    def nan_for_large_delta(losses, terms):
        return losses.mean() + terms.loss_max * jnp.sqrt(terms.confidence - 3)

    small = {"n": 100, "system": Growing, "mixing": "ignore", "reference_points": 640, "precision": "float32"}
    ranges = {"delta": [0.01, 0.2], "system.gain": [0.5, 1.9]}
    result = qbjax.falsify(
        small | {"bounds": ["kl", nan_for_large_delta], "search": ranges}, effort=0.05, max_time="1h"
    )
    assert {f.name: f.verdict for f in result.families} == {"kl": "survived", "nan_for_large_delta": "broken"}
    assert result.counterexample.rate is None and result.failure["condition"] == {"delta": 0.2, "system.gain": 0.5}
    assert any("trials met a value that is not finite" in note for note in result.notes)
    with pytest.raises(qbjax.InputError, match=r"no point .* not finite"):
        qbjax.falsify(
            small | {"bounds": ["kl", nan_for_large_delta], "search": {"system.gain": [1.5, 1.9]}}, effort=0.05
        )


@pytest.mark.slow
def test_out_keeps_a_users_files_and_does_not_mind_a_refused_middle(study):
    (study.parent / "search.csv").write_text("mine")
    with pytest.raises(qbjax.InputError, match=r"search\.csv would be overwritten"):
        qbjax.falsify(study, out=study.parent)
    loaded = replace(qbjax.load_study(study), sweep={"system.heads": [0.35]}, search={"delta": [0.05, 3.0]})
    qbjax.falsify(loaded, effort=0.05, out=study.parent / "out")
    assert {"mine.py", "toys.py", "study.toml"} == {path.name for path in (study.parent / "out").iterdir()}
