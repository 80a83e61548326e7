"""The further bounds lose a term each. The counterexample must be real, so a study must show it too."""

import re

import pytest
from scipy.stats import binomtest

import qbjax
from tests.support import FALSE_ALARM, SUSPECTS

DROPPED = re.findall(r"^(\w+_without_\w+) =", (SUSPECTS / "dropped.py").read_text(encoding="utf-8"), re.MULTILINE)
FAMILY = {"bits": "two values", "delta": "two values", "kappa": "two values", "horizon": "held coins"}
RERUN = ["holdout_without_mixing", "refit_without_delta", "gap_without_spacing", "kurtosis_without_kappa"]


@pytest.mark.long
@pytest.mark.parametrize("name", DROPPED)
def test_each_is_broken(name):
    family = FAMILY.get(name.rpartition("_")[2], "sticky chains")
    result = qbjax.falsify(f"{SUSPECTS}/dropped.py:{name}", families=[family], effort=0.3)
    assert result.verdict == "broken" and result.counterexample.exact and result.failure is None
    if name in [*RERUN, "martingale_without_horizon"]:
        assert_a_study_shows(result)


@pytest.mark.long
def test_drifting_coins_break_a_bound_that_trusts_the_latest_losses():
    def latest_half(losses, terms):
        values = losses.array()[len(losses.array()) // 2 :]
        return values.mean() + terms.loss_max * (terms.log_term / (2 * len(values))) ** 0.5

    def falsified(**declared):
        return qbjax.falsify(qbjax.bounds.Bound(latest_half, needs="independence", **declared), effort=0.1)

    assert falsified().verdict == "survived"
    result = falsified(allows="non-stationary")
    assert [family.name for family in result.families if family.counterexample] == ["drifting coins"]
    assert qbjax.run(result.study).rows()[0]["verdict"] == "violated"


def assert_a_study_shows(result):
    (row,) = qbjax.run(result.study).rows()
    assert row["verdict"] == "violated" and row["failed"] == row["undecided"] == 0
    assert binomtest(row["violations"], row["trials"], result.counterexample.rate).pvalue > FALSE_ALARM
