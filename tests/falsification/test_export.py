"""A counterexample as a study: the engine must find the rate that the search did."""

import json
import shutil

import pytest
from scipy import stats

import qbjax
from qbjax.bounds import BOUNDS
from qbjax.cli.falsify import falsify as falsify_command
from qbjax.falsification import chains
from qbjax.falsification.attempt import Attempt, Chance
from qbjax.falsification.reproduction import study_table
from qbjax.falsification.setting import Setting
from qbjax.study.spec.conditions import resolve_one
from tests.support import FALSE_ALARM, SUSPECTS, cli, contents

NARROW = "from helper import SHARE\n\ndef bound(losses, terms):\n    return losses.mean() + SHARE * terms.loss_max\n"
QUICK = {"families": ["two values"], "effort": 0.02}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("false.py:hoeffding_without_bits", "two values"),
        ("further.py:blocks_counted_by_points", "sticky chains"),
        ("further.py:kl_on_the_path", "reacting to the past"),
        pytest.param("false.py:kl_short_of_budget", "two values", marks=pytest.mark.long),
        pytest.param("further.py:observed_range", "three values", marks=pytest.mark.long),
        pytest.param("further.py:observed_range", "continuous", marks=pytest.mark.long),
        pytest.param("further.py:newey_west", "rare bursts", marks=pytest.mark.long),
        pytest.param("false.py:hoeffding_with_n", "periodic chains", marks=pytest.mark.long),
        pytest.param("false.py:hoeffding_with_n", "moving windows", marks=pytest.mark.long),
        pytest.param("false.py:effective_sample_size", "hidden dependence", marks=pytest.mark.long),
    ],
)
def test_coverage_confirms_it(name, family, tmp_path):
    case = qbjax.falsify(f"{SUSPECTS}/{name}", families=[family], max_time="1h", out=tmp_path / "a").counterexample
    (row,) = qbjax.run(shutil.move(tmp_path / "a", tmp_path / "moved") / "study.toml").rows()
    assert (row["verdict"], row["delta"], row["total_bits"]) == ("violated", case.delta, case.total_bits)
    assert (row["spacing"] or 1, row["failed"], row["undecided"]) == (case.spacing, 0, 0)
    slack = 2 * (case.ci_high - case.ci_low)  # eight standard errors of a simulated rate
    low, high = stats.binom.ppf([FALSE_ALARM, 1 - FALSE_ALARM], row["trials"], [case.rate - slack, case.rate + slack])
    assert low <= row["violations"] <= high


@pytest.mark.slow
def test_the_study_pays_for_mixing_as_the_search_did():
    chain = chains.hidden((0.0, 1.0), 0.1, ((0.0, 0.5), 7))
    numbers = {"size": 5, "bits": 2, "delta": 0.05, "loss_max": 36.0, "spacing": 300, "beta": chain.beta(300, bits=2)}
    setting = Setting.of(qbjax.bounds.BOUNDS["kl"], **numbers)
    (planned,) = resolve_one(
        qbjax.Study(**study_table(Attempt(chain, setting, Chance(0.5)), "kl", BOUNDS["kl"])), 0
    ).bounds
    assert numbers["beta"] == pytest.approx(28 * 0.8**43 / 2) and planned.terms[:6] == pytest.approx(setting.terms[:6])


def test_a_rate_too_small_to_measure_is_said_to_be(tmp_path):
    result = qbjax.falsify(f"{SUSPECTS}/false.py:kl_short_of_budget", delta=1e-9, out=tmp_path, **QUICK)
    assert result.verdict == "broken" and "No study" in result.notes[0]
    assert "No study" in (tmp_path / "study.toml").read_text(encoding="utf-8")


def test_the_folder_may_be_used_again_but_nothing_of_a_users_is_lost(tmp_path):
    (tmp_path / "my.py").write_text(NARROW)
    (tmp_path / "helper.py").write_text("SHARE = 0.1\n")
    bound, out = f"{tmp_path}/my.py:bound", tmp_path / "out"
    qbjax.falsify(bound, out=out, **QUICK)
    (tmp_path / "helper.py").write_text("SHARE = 0.2\n")
    qbjax.falsify(bound, out=out, **QUICK)
    assert (out / "helper.py").read_text() == "SHARE = 0.2\n"

    for name in ("helper.py", "study.toml"):
        written = (out / name).read_bytes()
        (out / name).write_bytes(written + b"# mine\n")
        before = contents(out)
        with pytest.raises(qbjax.InputError, match=f"{name} would be overwritten"):
            qbjax.falsify(bound, out=out, **QUICK)
        assert contents(out) == before
        (out / name).write_bytes(written)

    qbjax.falsify(bound, out=tmp_path, **QUICK)
    assert (tmp_path / "my.py").read_text() == NARROW and qbjax.load_study(tmp_path / "study.toml").bounds == [
        "my.py:bound"
    ]


@pytest.mark.slow
def test_the_command(tmp_path):
    (tmp_path / "my.py").write_text("print('loaded')\nbound = lambda losses, terms: losses.mean()\n")
    flags = ["--assume", "independent", "--delta", "0.1", "--effort", "0.02", "--json", "--out", "o"]
    done = cli("falsify", "my.py:bound", *flags, cwd=tmp_path)
    document = json.loads(done.stdout, parse_constant=lambda name: 1 / 0)
    assert (done.returncode, document["verdict"], len(document["families"])) == (1, "broken", 4)
    keys = {"description", "n", "total_bits", "delta", "loss_max", "spacing", "rate", "exact", "ci_low", "ci_high"}
    assert keys <= document["counterexample"].keys() and "wrote o/study.toml" in done.stderr
    assert document["counterexample"]["delta"] == 0.1
    assert cli("falsify", "nothing.py:bound").returncode == 2


def test_the_command_on_a_bound_that_survives(capsys):
    falsify_command("iid", effort=0.02, delta=0.1)  # any exit status but 0 would be raised
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("SURVIVED", "δ = 0.1", "could shrink"))


def test_the_command_does_not_say_that_a_bound_survived_a_search_that_was_cut_short(capsys):
    falsify_command("iid", max_time="0.001s")
    printed = capsys.readouterr().out
    assert "UNFINISHED" in printed and "survived" not in printed.lower() and "could shrink" not in printed
