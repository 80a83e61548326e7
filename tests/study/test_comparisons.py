"""Paired differences and slopes: on rows with a known truth, on old stores, and on a study whose slope is known."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qbjax
from qbjax.study.results.differences import _paired, paired_rate_interval
from qbjax.study.results.samples import Sample
from qbjax.study.results.slopes import _fitted
from qbjax.study.spec.sweep import combinations
from qbjax.study.trial.verdict import OUTCOME_NAMES, STATUS_NAMES
from tests.support import FALSE_ALARM, ROOT, cli, cli_json

TRIALS, NS = 40, [100, 400, 1600]
NOISE = np.random.default_rng(0).uniform(0.5, 1.5, (3, TRIALS))
OTHER = "a.py:b"  # its columns begin as those of the bound `a` do
PROBLEM = {"check": "drift", "headline": "The system drifts", "detail": "stop it"}


def made_up(sweep=None, change=lambda number, condition, trials: trials, stop="trials"):
    """A result of two bounds whose widths fall as n^−½ and 1/n. `change` may edit each condition and its trials."""
    sweep = sweep or {"n": NS}
    conditions, frames = [], []
    for number, values in enumerate(combinations(sweep)):
        bound = {"target": "stationary", "spacing": None, "mixing": "none", "first_admissible_spacing": None}
        condition = {"values": values, "delta": 0.1, "event": "fitted", "total_bits": 8, "loss_max": 9, "notes": []}
        condition |= {"precision": "float32", "burn_in": 0, "reference_points": None, "problem": None}
        condition["bounds"] = [bound | {"bound": name} for name in ("a", OTHER)]
        columns = {"condition": number, "trial": range(TRIALS), "baseline_risk": 4.0, "lost_reference_stretches": 0}
        for name, width in (("a", NOISE[1] / values["n"] ** 0.5), (OTHER, NOISE[2] / values["n"])):
            fields = {"empirical": NOISE[0], "upper": NOISE[0] + width, "risk": NOISE[0] + width / 2, "risk_error": 0.0}
            fields["outcome"] = pd.Categorical(["covered"] * TRIALS, OUTCOME_NAMES)
            fields["status"] = pd.Categorical(["ok"] * TRIALS, STATUS_NAMES)
            columns |= {f"{name}.{field}": cells for field, cells in fields.items()}
        frames.append(change(number, condition, pd.DataFrame(columns)))
        conditions.append(condition)
    manifest = {"study": {"sweep": sweep, "trials": TRIALS, "stop": stop, "bounds": None}, "conditions": conditions}
    return qbjax.Result(manifest, frames.__getitem__, [])


def with_cells(column, value, trials=(0, 1, 2), condition=0):
    def change(number, _, frame):
        frame.loc[list(trials) if number == condition else [], column] = value
        return frame

    return change


def first(frame):
    return frame.to_dict("records")[0]


def sample(values):
    return Sample(pd.DataFrame({"value": values, "is_unjudged": False}))


def assert_covers(rows, truth):
    """The misses are binomial at 5%, and the stated errors are the scatter of the estimates."""
    misses = sum(not row["ci_low"] <= truth <= row["ci_high"] for row in rows)
    assert stats.binomtest(misses, len(rows), 0.05).pvalue > FALSE_ALARM
    scores = np.array([(row.get("slope", row.get("difference")) - truth) / row["error"] for row in rows])
    assert abs(scores.std() - 1) < 5 / math.sqrt(2 * len(rows))


def test_a_difference_is_scipys_paired_test():
    result = made_up({"n": NS[:2], "delta": [0.1, 0.2]})
    for arguments, sides in [
        ({"minus": f"{OTHER}.upper"}, [(number, number) for number in range(4)]),
        ({"over": "n"}, [(2, 0), (3, 1)]),
        ({"minus": f"{OTHER}.risk", "conditions": (0, 3)}, [(0, 3)]),
    ]:
        rows = result.difference("a.upper", **arguments)
        assert list(zip(rows.condition, rows.minus_condition, strict=True)) == sides
        for row in rows.itertuples():
            left, right = result.trials(row.condition)["a.upper"], result.trials(row.minus_condition)[row.minus]
            test = stats.ttest_rel(left, right)
            assert (row.ci_low, row.ci_high) == pytest.approx(test.confidence_interval())
            assert (row.mean, row.minus_mean) == pytest.approx((left.mean(), right.mean()))
            assert row.difference / row.error == pytest.approx(test.statistic) and not row.note
    assert rows.against[0] == "n = 400, delta = 0.2"


def test_the_interval_of_two_rates_is_where_the_score_is_critical():
    for gains, losses, trials in [(1, 7, 21), (10, 0, 500), (0, 0, 100), (3, 3, 6)]:
        for end in paired_rate_interval(gains, losses, trials):
            loss = np.linspace(max(0, -end), (1 - end) / 2, 200_001)
            cells = np.clip([loss + end, loss, 1 - 2 * loss - end], 1e-300, 1)
            likeliest = loss[(np.array([gains, losses, trials - gains - losses]) @ np.log(cells)).argmax()]
            score = (abs(gains - losses - trials * end) - 0.5) / math.sqrt(trials * (2 * likeliest + end - end**2))
            assert score == pytest.approx(1.96, abs=1e-3)
    assert paired_rate_interval(5, 0, 5)[1] == 1 and paired_rate_interval(0, 5, 5)[0] == -1


def test_the_exact_coverage_of_the_interval_of_two_rates():
    counts = np.array([(gains, losses, 100 - gains - losses) for gains in range(36) for losses in range(36)])
    low, high = np.array([paired_rate_interval(gains, losses, 100) for gains, losses, _ in counts]).T
    for gain in (0.001, 0.01, 0.03, 0.05, 0.15):
        for loss in (0, 0.01, 0.05, 0.15):
            chances = stats.multinomial.pmf(counts, 100, [gain, loss, 1 - gain - loss])
            assert chances[(low <= gain - loss) & (gain - loss <= high)].sum() >= 0.95


def test_rates_with_no_differing_trial_and_with_unjudged_ones():
    def rates(change):
        return first(made_up(change=change).difference("a.outcome", f"{OTHER}.outcome"))

    same = rates(with_cells("a.outcome", "covered"))
    wilson = stats.binomtest(0, TRIALS).proportion_ci(method="wilsoncc").high
    assert (same["difference"], same["ci_low"], same["ci_high"]) == pytest.approx((0, -wilson, wilson), abs=1e-5)
    violated = rates(with_cells("a.outcome", "violated"))
    assert violated["difference"] == 3 / TRIALS and violated["ci_low"] > same["ci_low"]
    for outcome in ("failed", "undecided"):
        row = rates(with_cells("a.outcome", outcome))
        assert (row["difference"], row["ci_low"], row["ci_high"]) == (0, same["ci_low"], violated["ci_high"])


def test_only_trials_that_both_sides_have_and_that_did_not_fail_are_paired():
    def change(number, condition, frame):
        return with_cells("a.outcome", "failed")(number, condition, frame).iloc[: 30 if number else None]

    result = made_up(change=change)
    row = first(result.difference("a.upper", over="n"))
    assert (row["trials"], row["failed"]) == (27, 3) and "30 and 40 trials" in row["note"]
    assert row["difference"] == pytest.approx(NOISE[1, 3:30].mean() * (1 / 20 - 1 / 10))
    means = result.summary().query("bound == 'a'").mean_upper
    assert first(result.slope("a.upper"))["slope"] == pytest.approx(np.polyfit(np.log(NS), np.log(means), 1)[0])
    assert (
        first(made_up(change=with_cells("a.outcome", "failed")).difference(f"{OTHER}.upper", over="n"))["failed"] == 0
    )


def drifting(number, condition, frame):
    condition["problem"] = None if number else PROBLEM
    return frame


def inadmissible(number, condition, frame):
    condition["bounds"][0]["first_admissible_spacing"] = None if number else 9
    return frame if number else frame.drop(columns="a.outcome")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (with_cells("a.upper", np.inf), "With n = 100: `a.upper` is infinite in 3 trials"),
        (with_cells("a.outcome", "failed", range(TRIALS)), "No trial gave"),
        (lambda number, _, frame: frame if number else pd.DataFrame(), "No trial of `a.upper` has been run"),
        (drifting, "The system drifts, so `a.upper` is withheld"),
        (inadmissible, "`a` is inadmissible"),
    ],
)
def test_a_row_with_no_mean_has_no_difference_and_no_place_on_a_line(change, reason):
    result = made_up(change=change)
    rows = result.difference("a.upper", f"{OTHER}.upper")
    assert rows[["difference", "ci_low"]].isna().all(axis=1).tolist() == [True, False, False] and reason in rows.note[0]
    row = first(result.slope("a.upper", "a.empirical"))
    assert (row["from"], row["points"], row["slope"]) == (400, 2, pytest.approx(-0.5)) and reason in row["note"]


def test_slopes_of_known_lines_and_of_means_with_no_logarithm():
    rows = made_up({"n, seed": [[1600, 1], [100, 2], [400, 3]], "delta": [0.1, 0.2]}).slope().query("minus != ''")
    assert rows.delta.tolist() == [0.1, 0.1, 0.2, 0.2] and rows.slope.tolist() == pytest.approx([-0.5, -1] * 2)
    assert rows.intercept[0] == pytest.approx(math.log(NOISE[1].mean())) and rows.straight.all()
    assert rows.error.max() < 1e-10  # every point has the same noise, which moves the line and does not tilt it
    for row in (first(made_up().slope("a.empirical", "a.upper")), first(made_up().slope("a.outcome"))):
        assert math.isnan(row["slope"]) and "has no logarithm" in row["note"]
    row = first(made_up({"n": [100], "epsilon": [0, 1, 2]}).slope("a.upper", over="epsilon"))
    assert row["slope"] == pytest.approx(0) and "epsilon = 0 is left out" in row["note"]


def test_a_bend_is_shown_and_a_vague_mean_has_no_interval():
    row = _fitted({n: sample(NOISE[0] * (1 / n + 0.001)) for n in (10, 100, 10**4, 10**5)}, "n")
    local = math.log10(0.011 / 0.101), math.log10(0.00101 / 0.0011)
    assert row["straight"] is False and f"from {local[0]:.3g} to {local[1]:.3g}" in row["note"]
    row = _fitted({n: sample((np.arange(1000) < 800 / n) * 1.0) for n in (10, 100)}, "n")
    assert row["slope"] == pytest.approx(-1) and row["ci_low"] is None and "run more trials" in row["note"]


def test_the_error_of_a_reference_sample_does_not_average_out():
    def sampled(number, condition, frame):
        return frame.assign(**{"a.risk_error": 0.01, "a.risk": 1.0 + (number > 0)})

    result = made_up({"n": [100, 1000, 2000]}, sampled)
    assert result.difference("a.risk", over="n").error.tolist() == pytest.approx([0.02, 0.02])
    assert first(result.difference("a.risk", conditions=(1, 2)))["error"] == 0
    row = first(made_up({"n": [100, 1000]}, sampled).slope("a.risk"))
    assert row["error"] == pytest.approx((0.01 / 1 + 0.01 / 2) / math.log(10))


def test_stopping_on_the_outcomes_withholds_the_interval():
    result = made_up(change=with_cells("a.outcome", "violated"), stop="decided")
    rows = result.difference("a.upper", f"{OTHER}.upper")
    assert rows.difference.notna().all() and rows.ci_low.isna().tolist() == [True, False, False]
    row = first(result.slope("a.upper"))
    assert math.isnan(row["ci_low"]) and 'set stop = "trials"' in row["note"]


@pytest.mark.parametrize("repeats", [300, pytest.param(4000, marks=pytest.mark.long)])
@pytest.mark.parametrize("shared", [0, 0.9])
def test_the_intervals_cover_the_truth(repeats, shared):
    """Skewed values, of which the points share this part of the variance. One point has fewer trials."""
    rng, slopes, differences = np.random.default_rng(1), [], []
    for _ in range(repeats):
        normals = math.sqrt(shared) * rng.standard_normal(400) + math.sqrt(1 - shared) * rng.standard_normal((3, 400))
        points = {n: sample(abs(z[: 340 if n == 100 else None]) / n**0.5) for n, z in zip(NS, normals, strict=True)}
        slopes.append(_fitted(points, "n"))
        differences.append(_paired(points[400], sample(0.05 + normals[2] / 20)))
    assert_covers(slopes, -0.5)
    assert_covers(differences, math.sqrt(2 / math.pi) / 20 - 0.05)
    assert sum(not row["straight"] for row in slopes) <= stats.binom.isf(FALSE_ALARM, repeats, 0.01)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda result: result.difference("a.uper", "a.risk"), "did you mean 'a.upper'"),
        (lambda result: result.difference("a.status", "a.risk"), "no column of numbers"),
        (lambda result: result.difference(3, "a.risk"), "give the name of a column"),
        (lambda result: result.difference("a.upper"), "nothing to compare"),
        (lambda result: result.difference("a.upper", over="m"), "choose from n, delta"),
        (lambda result: result.difference("a.upper", over="delta"), "no two conditions differ in delta alone"),
        (lambda result: result.difference("a.upper", conditions=(0, 3)), "from 0 to 2"),
        (lambda result: result.difference("a.upper", conditions=1), "the numbers of two"),
        (lambda result: result.difference("a.upper", over="n", conditions=(0, 1)), "give one"),
        (lambda result: result.slope("a.upper", over="delta"), "choose from n"),
        (lambda result: result.slope(minus="a.risk"), "no column to subtract it from"),
        (lambda _: made_up({"n": [100]}).slope(), "sweeps a number"),
    ],
)
def test_mistakes_name_the_remedy(ask, message):
    with pytest.raises(qbjax.InputError, match=message):
        ask(made_up({"n": NS, "delta": [0.1]}))


@pytest.mark.parametrize("store", ["released/stores/ar1", "released_2/stores/ar1"])
def test_the_commands_read_the_stores_of_earlier_releases(store):
    folder = ROOT / "tests/fixtures" / store
    summary = qbjax.load_result(folder).summary().query("condition == 0 and trials > 0")
    upper, empirical = (f"{summary.bound[0]}.{column}" for column in ("upper", "empirical"))
    words = "difference", folder, upper, f"--minus={empirical}", "--conditions", 0, 0
    (row,) = cli_json(*words)["rows"]
    assert row["difference"] == pytest.approx(summary.mean_upper[0] - summary.mean_empirical[0])
    assert f"{upper} − {empirical}" in cli(*words).stdout and cli(*words[:3]).returncode == 2


def estimation_error(trial, terms):
    x, y = trial.x[:, 0], trial.y
    return abs(x @ y / (x @ x) - trial.system.theta), 2 / terms.n**0.5


@pytest.mark.slow
def test_the_error_of_least_squares_falls_as_the_root_of_n(tmp_path):
    """Its mean is √(2(1 − θ²)/(πn)) but for a share of order 1/n, which is far below the error of these trials."""
    claim = {"kind": qbjax.Claim(estimation_error), "name": "ls"}
    result = qbjax.run({"trials": 2000, "bounds": [claim], "sweep": {"n": [200, 400, 3200]}}, out=tmp_path, batch=250)
    limit, value = cli_json("slope", tmp_path)["rows"]
    assert limit["slope"] == pytest.approx(-0.5) and limit["straight"] and value == first(result.slope("ls.risk"))
    assert abs(value["slope"] + 0.5) < 5 * value["error"] < 0.05
    row = first(result.difference("ls.risk", over="n"))
    assert abs(row["difference"] - math.sqrt(1.5 / math.pi) * (400**-0.5 - 200**-0.5)) < 5 * row["error"] < 0.004
    assert "ls.risk" in cli("slope", tmp_path, "ls.risk").stdout
