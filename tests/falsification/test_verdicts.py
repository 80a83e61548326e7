"""False bounds are broken, and true ones survive. The quick tests run a fraction of the default search."""

import math
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import betainc
from scipy import stats

import qbjax
from qbjax.bounds import BOUNDS, Bound
from qbjax.falsification.bound_under_test import BoundUnderTest
from qbjax.falsification.families import FAMILIES
from qbjax.falsification.family_search import CONFIRMING_TAIL, MOST_CONFIRMATIONS
from tests.support import SUSPECTS

FALSE = [
    "bernstein_without_range",
    "hoeffding_too_narrow",
    "hoeffding_without_bits",
    "hoeffding_with_n",
    "hoeffding_without_range",
    "kl_short_of_budget",
]
FURTHER = [
    "wilson",
    "bernstein_with_a_third",
    "relative_deviation",
    "too_fast_a_rate",
    "larger_of_the_logs",
    "observed_range",
    "newey_west",
    "blocks_counted_by_points",
    "kl_on_the_path",
    "martingale_without_its_grid",
]
TWO_VALUES = ["two values"]


def falsify(subject, effort=0.1, **options):
    """With no time limit that a slow machine could reach, so that the result is the seed's alone."""
    subject = str(SUSPECTS / subject) if isinstance(subject, str) and ":" in subject else subject
    return qbjax.falsify(subject, effort=effort, max_time="1h", **options)


def verdicts(result):
    return {family.name: family.verdict for family in result.families}


def hoeffding(losses, terms):
    return losses.mean() + terms.loss_max * (terms.log_term / (2 * terms.size)) ** 0.5


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (index > 5)) for index, name in enumerate(BOUNDS)]
)
def test_every_built_in_bound_quickly(name):
    if name in ("gaussian", "rademacher"):
        with pytest.raises(qbjax.InputError, match=r"needs more than losses.*\[search\]"):
            falsify(name)
        return
    result = falsify(name)
    assert result.verdict == ("broken" if name == "fast-as-printed" else "survived")
    counts = {"iid": 5, "martingale": 13} | dict.fromkeys(("slow", "fast", "kl", "drift", "kurtosis"), 11)
    assert len(result.families) == counts.get(name, 10) and result.failure is None


@pytest.mark.parametrize("name", FALSE)
def test_a_false_bound_is_broken_by_coins(name):
    result = falsify(f"false.py:{name}", families=TWO_VALUES)
    assert result.verdict == "broken" and result.counterexample.exact
    assert result.counterexample.rate > result.counterexample.delta and result.closest is None


@pytest.mark.long
@pytest.mark.parametrize(
    "name",
    [
        "false.py:effective_sample_size",
        *(f"further.py:{name}" for name in FURTHER),
    ],
)
def test_the_default_search(name):
    assert falsify(name, effort=1).verdict == "broken"


def test_the_counterexample_to_theorem_5_as_printed_is_simple_and_right():
    result = falsify("fast-as-printed", families=TWO_VALUES, effort=1)
    case, (_, heads), (low, high) = result.counterexample, result.study.system["law"], result.study.system["values"]
    assert (case.total_bits, case.delta, case.spacing, low, high) == (0, 0.05, 1, 0, case.loss_max)
    assert case.n <= 10 and heads == round(heads, 2) and f"{heads:g}" in case.description
    empirical, log = high * np.arange(case.n + 1) / case.n, math.log(20)
    violates = empirical + np.sqrt(log * empirical / case.n) + log / case.n < heads * high
    assert case.rate == pytest.approx(stats.binom.pmf(np.arange(case.n + 1), case.n, heads)[violates].sum())


@pytest.mark.slow
def test_true_for_independent_data_and_false_for_dependent():
    result = falsify(hoeffding)
    assert [family.verdict for family in result.families if family.independent] == ["survived"] * 4
    assert verdicts(result)["sticky chains"] == result.verdict == "broken" and "--assume independent" in result.notes[0]
    assuming = falsify(hoeffding, assume="independent", delta=0.01)
    assert assuming.verdict == "survived" and all(family.independent for family in assuming.families)
    assert {family.worst.delta for family in assuming.families} == {0.01}


def test_paying_too_little_for_mixing_is_found_out():
    result = falsify(Bound(hoeffding, points="spaced", couplings=0), families=["two values", "sticky chains"])
    assert verdicts(result) == {"two values": "survived", "sticky chains": "broken"}


def test_one_pair_of_blocks_may_be_frozen_and_a_moving_window_costs_nothing():
    def theorem_4(losses, terms):
        """With c = 0.26 it holds for independent losses. A frozen record needs (1 − δ)²/ln(2/δ), up to 0.279."""
        return losses.mean() + terms.loss_max * (0.26 * (terms.log_term + math.log(2)) / terms.size) ** 0.5

    result = falsify(Bound(theorem_4, points="blocks"), families=["two values", "sticky chains"])
    assert verdicts(result) == {"two values": "survived", "sticky chains": "broken"} and result.counterexample.n == 2

    def two_from_each_block(losses, terms):
        return qbjax.bounds.kl(losses, terms._replace(size=2 * terms.size * jnp.minimum(terms.spacing, 2)))

    assert (
        falsify(Bound(two_from_each_block, points="blocks"), families=["moving windows"], effort=1).verdict == "broken"
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda losses, terms: hoeffding(losses, terms._replace(size=terms.size / 0.92)),
        lambda losses, terms: (
            hoeffding(losses, terms)
            + losses.mean(lambda x: jnp.round(x / terms.loss_max * 255) * terms.loss_max / 255 - x)
        ),
    ],
    ids=["a constant", "losses in 8 bits"],
)
def test_the_longest_records_are_tried_at_any_effort(function):
    """At A = 65 a fair coin needs z²/2A = 0.949 of Hoeffding's constant, or 0.931 beyond the margin at n = 10⁶."""
    assert falsify(function, families=TWO_VALUES, effort=0.001).verdict == "broken"


def test_points_that_fill_no_spacing_do_not_count():
    def unfloored(losses, terms):
        return qbjax.bounds.kl(losses, terms._replace(size=terms.n / terms.spacing))

    case = falsify(Bound(unfloored, points="spaced"), families=TWO_VALUES).counterexample
    assert case.n % case.spacing


@pytest.mark.long
def test_only_losses_that_react_break_kl_on_the_path_and_none_break_azuma():
    families = ["two values", "reacting to the past"]
    result = falsify("further.py:kl_on_the_path", families=families, effort=0.3)
    assert verdicts(result) == {"two values": "survived", "reacting to the past": "broken"}
    assert falsify(Bound(hoeffding, target="path"), families=families, effort=0.3).verdict == "survived"


@pytest.mark.long
def test_a_survivor_says_how_close_it_came_and_how_far_it_could_shrink():
    tight = falsify("kl", families=TWO_VALUES)
    assert 0.999 < tight.closest.rate / tight.closest.delta <= 1 and tight.counterexample is None
    share = falsify("iid", families=TWO_VALUES, effort=0.3).needed_share
    assert 0.66 < share < 0.5**0.5  # Hoeffding's inequality proves the upper end

    def shrunk(losses, terms):
        return losses.mean() + 0.99 * share * terms.loss_max * (terms.log_term / terms.size) ** 0.5

    assert falsify(shrunk, families=TWO_VALUES, effort=0.3).verdict == "broken"


def test_a_vacuous_bound_survives_with_no_share():
    result = falsify(lambda losses, terms: jnp.inf, families=TWO_VALUES, effort=0.02)
    assert (result.verdict, result.needed_share, result.failure) == ("survived", 0, None)


@pytest.mark.long
def test_clopper_pearson_survives_in_float32_and_in_scipy():
    def in_float32(losses, terms):
        size, level = jnp.float32(terms.size), jnp.exp(-terms.log_term).astype(jnp.float32)
        count = jnp.round(size * losses.mean(lambda loss: loss > 0)).astype(jnp.float32)

        def halve(_, ends):
            is_plausible = betainc(jnp.maximum(size - count, 1), count + 1, 1 - ends.mean()) > level
            return ends.at[1 - is_plausible].set(ends.mean())

        limit = jax.lax.fori_loop(0, 25, halve, jnp.array([0, 1], jnp.float32))[1]
        return terms.loss_max * jnp.where(count < size, limit, 1)

    def in_scipy(losses, terms):
        count = round(terms.size * losses.mean(lambda loss: loss > 0))
        limit = stats.beta.isf(math.exp(-terms.log_term), count + 1, terms.size - count) if count < terms.size else 1
        return terms.loss_max * limit

    for function, note in ((in_float32, "computes in float32"), (in_scipy, "cannot trace")):
        result = falsify(Bound(function, points="spaced"), families=TWO_VALUES, effort=0.05)
        assert result.verdict == "survived" and result.families[0].worst_ratio > 0.99 and note in result.notes[0]


def test_luck_in_the_search_convicts_no_bound():
    """It fails on a hash of the sample, with probability δ exactly. So half of all estimates are over δ."""

    def by_lot(losses, terms):
        lot = (losses.array() / terms.loss_max * 1e7 * jnp.arange(1, len(losses.array()) + 1)).sum() % 1
        is_spread = losses.array().std() > 0.02 * terms.loss_max
        return jnp.where(
            is_spread & (lot < -jnp.expm1(jnp.log1p(-jnp.exp(-terms.confidence)) / jnp.exp(terms.complexity))),
            0,
            jnp.inf,
        )

    result = falsify(by_lot, families=["continuous"], effort=3)
    assert result.verdict == "survived" and result.families[0].worst_ratio > 0.5
    assert len(FAMILIES) * MOST_CONFIRMATIONS * CONFIRMING_TAIL < 1e-6


def test_a_bound_may_use_what_only_jax_arrays_have():
    def with_updates(losses, terms):
        return hoeffding(losses, terms) + losses.mean(lambda loss: loss.at[...].set(0))

    def reading_the_array(losses, terms):
        return terms.loss_max.at[...].set(0) + hoeffding(losses, terms) + 0 * losses.array()[0]

    for function, reads_array in ((with_updates, False), (reading_the_array, True)):
        under_test = BoundUnderTest(Bound(function), "mine")
        assert under_test.is_compiled and not under_test.rounds_to_float32 and under_test.reads_array == reads_array
    with pytest.raises(qbjax.InputError, match="another value each time"):
        falsify(lambda losses, terms: with_updates(losses, terms) + np.random.default_rng().random())


def nan_without_losses(losses, terms):
    return hoeffding(losses, terms) + 0 * jnp.log(losses.mean())


def raises_without_losses(losses, terms):
    return hoeffding(losses, terms) + 0 * math.log(losses.mean())


def folds_in_tens(losses, terms):
    return hoeffding(losses, terms) + 0 * losses.array().reshape(10, -1).sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "problem"),
    [(nan_without_losses, "returns NaN"), (raises_without_losses, "ValueError"), (folds_in_tens, "cannot reshape")],
)
def test_a_bound_that_gives_no_number_is_reported_with_the_sample(function, problem):
    result = falsify(function, families=TWO_VALUES, effort=0.05)
    assert result.verdict == "broken" and result.counterexample.rate is None
    assert problem in result.failure["problem"] and problem in result.counterexample.description
    assert len(result.failure["sample"]) == result.failure["n"] <= 5
    assert function is folds_in_tens or not any(result.failure["sample"])
    assert result.families[0].verdict == "survived"


def test_a_violation_comes_before_a_nan_and_rounding_convicts_nothing():
    result = falsify(
        lambda losses, terms: nan_without_losses(losses, terms._replace(size=9 * terms.size)), families=TWO_VALUES
    )
    assert result.counterexample.rate > result.counterexample.delta and "returns NaN" in result.notes[-1]

    def careless_variance(losses, terms):
        variance = losses.mean(lambda loss: loss**2) - losses.mean() ** 2
        return hoeffding(losses, terms) + 0 * jnp.sqrt(variance)

    result = falsify(careless_variance, assume="independent", families=["continuous"], effort=2)
    assert result.verdict == "survived" and result.failure and "Rounding" in result.notes[0]


def test_a_seed_gives_one_result_and_a_time_limit_is_admitted():
    first, again, other = (falsify("fast", families=["three values"], effort=0.05, seed=seed) for seed in (1, 1, 2))
    assert first.document() == again.document() != other.document()
    hurried = qbjax.falsify("fast", max_time=0.001)
    assert [family.cases for family in hurried.families] == [1] * 11 and "time limit" in hurried.notes[0]
    assert first.document()["complete"] is True and hurried.document()["complete"] is False


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        ("fsat", {}, "did you mean 'fast'"),
        (3, {}, "give a name"),
        ("kl", {"assume": "iid"}, "independent"),
        ("kl", {"delta": 1}, "delta is 1"),
        ("kl", {"seed": -1}, "seed is -1"),
        ("kl", {"families": ["two"]}, "two values"),
        ("iid", {"families": ["sticky chains"]}, "within the assumptions"),
        (replace(BOUNDS["kl"], target="paths"), {}, "did you mean 'path'"),
        (lambda losses, terms: losses.meen(), {}, r"ordinary sample, 100 losses.*test_verdicts.py, line \d+"),
        (lambda losses, terms: losses.array().max(), {"families": ["rare orders"]}, "how .* reads its losses"),
        (lambda losses, terms: losses.mean() + terms.mixing_time, {}, "list that in its `needs`"),
        (lambda losses, terms: jnp.ones(2), {}, "must return one number"),
        (lambda losses, terms: losses.mean() + np.random.default_rng().random(), {}, "another value each time"),
        (lambda losses, terms: losses.mean() + terms.regressor_energy, {}, "needs more than losses"),
        ("my.py", {}, "my.py:name or STUDY.toml"),
        (hoeffding, {"out": "anywhere"}, "my.py:name"),
        ({"n": 100}, {"delta": 0.1}, "delta is for a bound"),
    ],
)
def test_bad_input(subject, options, message):
    with pytest.raises(qbjax.InputError, match=message):
        falsify(subject, **options)
