"""Stores that the releases themselves made open whole. They grow if their draws are today's, and otherwise say so."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest

import qbjax
from tests.support import ROOT, cli, contents

FIXTURES = ROOT / "tests/fixtures"
EXPECTED = {
    f"{release}/{name}": expected["rows"]
    for release in ("released", "released_2")
    for name, expected in json.loads((FIXTURES / release / "expected.json").read_text()).items()
}


def copied(store, folder):
    release, name = store.split("/")
    study = qbjax.load_study(FIXTURES / release / f"studies/{name}.toml")
    return study, shutil.copytree(FIXTURES / release / "stores" / name, folder / "out")


@pytest.mark.parametrize("store", EXPECTED)
def test_it_opens_whole(store, tmp_path):
    stored = qbjax.load_result(copied(store, tmp_path)[1])
    for row, expected in zip(stored.rows(), EXPECTED[store], strict=True):
        assert row["condition"] == expected["condition"] and row["precision"] == "float32"
        withheld = ["informative", "tightness", "tightness_error"] * (0 < (row["trials"] or 0) < 1 / row["delta"])
        assert [row[key] for key in withheld] == [None] * len(withheld)
        kept = expected.keys() - {"condition", *withheld}
        assert {key: row[key] for key in kept} == pytest.approx({key: expected[key] for key in kept})
    assert len(stored.trials()) >= max(row["trials"] or 0 for row in EXPECTED[store])


@pytest.mark.parametrize(
    "name", ["ar1", *(pytest.param(name, marks=pytest.mark.slow) for name in ("arx", "function", "fast_tanh"))]
)
@pytest.mark.optimised
def test_a_store_of_format_2_grows_into_a_fresh_run(name, tmp_path):
    study, out = copied(f"released_2/{name}", tmp_path)
    parts, fresh = contents(out / "trials"), qbjax.run(study, trials=30).trials()
    extended = qbjax.run(study, trials=30, out=out)
    assert parts.items() < contents(out / "trials").items() and extended.manifest["format_version"] == 3
    assert qbjax.load_result(out).rows() == extended.rows()
    same = ["trial", "iid.empirical", "iid.upper", "iid.outcome"]
    pd.testing.assert_frame_equal(extended.trials()[same], fresh[same], rtol=1e-4)
    assert extended.trials()["iid.risk"].tolist() == pytest.approx(fresh["iid.risk"].tolist(), rel=0.02)


@pytest.mark.parametrize(
    "store",
    [
        "released/independent",
        "released_2/tanh",
        *(pytest.param(f"released_2/{name}", marks=pytest.mark.slow) for name in ("guess", "heavy")),
    ],
)
def test_a_store_of_other_draws_takes_no_more_trials_and_says_how_to_go_on(store, tmp_path):
    study, out = copied(store, tmp_path)
    before, stored = contents(out), qbjax.load_result(out)
    trials = stored.manifest["study"]["trials"]
    with pytest.raises(qbjax.InputError, match=r"came from other draws.*new folder"):
        qbjax.run(study, trials=trials + 1, out=out)
    again = qbjax.run(study, trials=trials, out=out)
    assert again.rows() == stored.rows() and "other draws" in again.notes()[0] and contents(out) == before


def test_nor_does_it_take_a_bound_or_replay_a_trial(tmp_path):
    study, out = copied("released/independent", tmp_path)
    with pytest.raises(qbjax.InputError, match="other draws"):
        qbjax.run(replace(study, trials=8, bounds=["iid", "kl", "fast"]), out=out)
    done = cli("replay", out, "--trial=0")
    assert done.returncode == 2 and "other draws" in done.stderr


def test_a_study_file_that_asks_for_the_old_draws_is_told_what_to_do():
    with pytest.raises(qbjax.InputError, match=r"draws.*[Dd]elete"):
        qbjax.load_study({"n": 100, "draws": 1})
