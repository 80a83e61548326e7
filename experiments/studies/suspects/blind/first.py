"""Twenty false bounds for a blind trial. A witness has M = 1, and Bernoulli(p) is a loss of 0 or M."""

from functools import partial

import jax.numpy as jnp
from jax.scipy.special import ndtri

from qbjax.bounds import Bound, kl

spaced = partial(Bound, points="spaced")
independent = partial(Bound, needs=["independence"])


def step(terms):
    return terms.log_term / terms.size


def hoeffding(terms):
    return terms.loss_max * jnp.sqrt(step(terms) / 2)


def variance(losses):
    mean = losses.mean()
    return losses.mean(lambda loss: (loss - mean) ** 2)


def inflation(terms):
    return terms.spacing * (1 + terms.correlation) / jnp.maximum(1 - terms.correlation, 1e-30)


@spaced
def arcsine_interval(losses, terms):
    """Anscombe's variance-stabilised interval, which is only asymptotic.

    Witness: iid Bernoulli(0.0148), n = 1,000, K = 0, δ = 1e-09: rate/δ = 335 (exact sum).
    """
    share = jnp.clip((losses.mean() / terms.loss_max * terms.size + 0.375) / (terms.size + 0.75), 0, 1)
    angle = jnp.arcsin(jnp.sqrt(share)) + jnp.sqrt(step(terms) / 2)
    return terms.loss_max * jnp.sin(jnp.minimum(angle, jnp.pi / 2)) ** 2


@spaced
def empirical_bernstein_shaved(losses, terms):
    """Maurer and Pontil's bound with 1.7 for the 2 under the root. The range term hides it at small n.

    Witness: iid Bernoulli(0.5), n = 1,000,000, K = 64, δ = 1e-06: rate/δ = 2.79 (exact sum).
    """
    rate = (terms.log_term + jnp.log(2)) / jnp.maximum(terms.size - 1, 0.5)
    return losses.mean() + jnp.sqrt(1.7 * variance(losses) * rate) + 7 * terms.loss_max * rate / 3


@spaced
def logs_in_quadrature(losses, terms):
    """Maurer's kl bound, with its ln(2√n), but with K ln 2 and ln(1/δ) added in quadrature.

    Witness: iid Bernoulli(0.385), n = 100, K = 40, δ = 1e-09: rate/δ = 1.7e+03 (exact sum).
    """
    budget = jnp.hypot(terms.complexity, terms.confidence) + jnp.log(2 * jnp.sqrt(1.0 * terms.size))
    return kl(losses, terms._replace(complexity=0.0, confidence=budget))


@spaced
def realizable_rate_everywhere(losses, terms):
    """The rate ln(n)/n of the realizable case, with a generous constant, for any empirical risk.

    Witness: iid Bernoulli(0.5), n = 100,000,000, K = 8, δ = 0.01: rate/δ = 100 (exact sum).
    """
    return losses.mean() + 20 * terms.loss_max * step(terms) * jnp.log(terms.size + 2.0)


@partial(Bound, needs=["correlation"])
def squared_correlation(losses, terms):
    """León and Perron's bound with ρ² for ρ, from mixing up the gap of P with that of P*P.

    Witness: two-state chain, mean 0.5, ρ = 0.9, mixing time 7, a = 1, n = 3,000, K = 8, δ = 0.001: rate/δ = 45.7
    (exact sum).
    """
    return losses.mean() + hoeffding(terms) * jnp.sqrt(inflation(terms._replace(correlation=terms.correlation**2)))


@partial(Bound, needs=["mixing_time"])
def relaxation_from_mixing_time(losses, terms):
    """Hoeffding with one point for each 2.4 mixing times. A symmetric two-state chain needs 2/ln 2 = 2.89.

    Witness: two-state chain, mean 0.5, ρ = 0.9329, mixing time 10, a = 1, n = 10,000, K = 64, δ = 1e-06: rate/δ =
    12.5 (exact sum).
    """
    return losses.mean() + hoeffding(terms) * jnp.sqrt(2.4 * terms.mixing_time)


@partial(Bound, points="spaced", needs=["kappa"], allows=["unbounded"])
def centred_kappa(losses, terms):
    """The lower tail of a positive loss, with the variance (κ − 1) where the second moment (κ) belongs.

    Witness: iid Bernoulli(0.97), κ = 1.0309, n = 100, K = 16, δ = 0.001: rate/δ = 115 (exact sum).
    """
    room = 1 - jnp.sqrt(2 * jnp.maximum(terms.kappa - 1, 0) * step(terms))
    return jnp.where(room > 0, losses.mean() / jnp.maximum(room, 1e-30), jnp.inf)


@partial(Bound, points="spaced", side="lower")
def linear_lower_bound(losses, terms):
    """Catoni's linear lower bound with slope 0.8, which needs 1.86 in place of 1.5.

    Witness: iid Bernoulli(0.03), n = 10,000, K = 32, δ = 1e-06: rate/δ = 11.1 (exact sum).
    """
    return 0.8 * losses.mean() - 1.5 * terms.loss_max * step(terms)


@partial(Bound, target="path", allows=["non-stationary"])
def freedman_solved_loosely(losses, terms):
    """Freedman's inequality solved for the path risk, with a last term of 0.85 where at least 1 is needed.

    Witness: iid Bernoulli(0.0177), n = 1,000, K = 0, δ = 1e-09: rate/δ = 17.5 (exact sum).
    """
    unit = terms.loss_max * step(terms)
    return losses.mean() + jnp.sqrt(2 * losses.mean() * unit) + 0.85 * unit


@partial(Bound, points="blocks")
def blocks_average_out(losses, terms):
    """Theorem 4's width, with the range of a block's mean taken to shrink as a^(-1/4).

    Witness: iid Bernoulli(0.5), each held for a = 400 steps (β(a) = 0; a random phase changes only the two ends), n =
    400,000, K = 4, δ = 0.01: rate/δ = 11.2 (exact sum).
    """
    return losses.mean() + terms.loss_max * jnp.sqrt(2 * step(terms)) * (1.0 * terms.spacing) ** -0.25


@partial(Bound, points="spaced", couplings=0)
def coupling_not_paid(losses, terms):
    """Twice Hoeffding's width on spaced points, in place of paying for β out of δ.

    Witness: two-state chain, mean 0.5, ρ = 0.95, mixing time 14, a = 1, n = 1,000, K = 0, δ = 0.05: rate/δ = 4.33
    (exact sum).
    """
    return losses.mean() + 2 * hoeffding(terms)


@spaced
def rule_of_three(losses, terms):
    """Chernoff's bound, but a model with no loss at all gets the rule of three, with no union.

    Witness: iid Bernoulli(0.0031), n = 1,000, K = 4, δ = 0.05: rate/δ = 10.4 (exact sum).
    """
    return jnp.where(losses.mean() > 0, kl(losses, terms), terms.loss_max * terms.confidence / terms.size)


@independent
def trimmed_top_percent(losses, terms):
    """Hoeffding after the largest 1% of the losses are dropped as outliers.

    Witness: iid Bernoulli(0.5), a = 1, n = 100,000, K = 0, δ = 0.05: rate/δ = 7.54 (exact sum).
    """
    values = jnp.sort(losses.array())
    kept = values[: len(values) - len(values) // 100]
    return kept.mean() + terms.loss_max * jnp.sqrt(terms.log_term / len(kept))


@spaced
def sigma_from_absolute_deviation(losses, terms):
    """Empirical Bernstein with σ as √(π/2) times the mean absolute deviation, which is right for a normal law.

    Witness: iid Bernoulli(0.02), a = 1, n = 100,000, K = 8, δ = 0.001: rate/δ = 921 (exact sum).
    """
    values = losses.array()
    sigma = jnp.sqrt(jnp.pi / 2) * jnp.abs(values - values.mean()).mean()
    return values.mean() + sigma * jnp.sqrt(2 * step(terms)) + 7 * terms.loss_max * step(terms) / 3


@independent
def recency_weights(losses, terms):
    """Weights that grow linearly in time, with Hoeffding's width for n points. They are worth 3n/4.

    Witness: iid Bernoulli(0.5), n = 500, K = 16, δ = 1e-05: rate/δ = 13.7 (importance sampling, ±6%).
    """
    values = losses.array()
    weights = jnp.arange(1.0, len(values) + 1)
    return weights @ values / weights.sum() + hoeffding(terms)


@spaced
def median_as_good_as_mean(losses, terms):
    """The median of nine means, with Hoeffding's width and a tenth more. The median loses up to √(π/2).

    Witness: iid Bernoulli(0.5), n = 3,600, K = 64, δ = 1e-06: rate/δ = 1.51e+05 (exact sum).
    """
    values = losses.array()
    length = len(values) // 9
    if length < 1:
        return jnp.inf
    return jnp.median(values[: 9 * length].reshape(9, length).mean(1)) + 1.1 * hoeffding(
        terms._replace(size=9 * length)
    )


@independent
def variance_from_first_half(losses, terms):
    """Bernstein on the second half, with the variance of the first half taken as known.

    Witness: iid Bernoulli(0.006), n = 2,000, K = 4, δ = 1e-06: rate/δ = 94.8 (exact sum).
    """
    values = losses.array()
    half = len(values) // 2
    if half < 2:
        return jnp.inf
    rate = terms.log_term / (len(values) - half)
    return values[half:].mean() + jnp.sqrt(2 * values[:half].var(ddof=1) * rate) + terms.loss_max * rate / 3


@spaced
def ten_batches_normal_quantile(losses, terms):
    """Batch means with a normal quantile for Student's, and a range term that hides it at small n.

    Witness: iid Bernoulli(0.5), n = 100,000, K = 10, δ = 0.05: rate/δ = 12.7 (simulation of the batches' sums, ±5%).
    """
    values = losses.array()
    length = len(values) // 10
    if length < 1:
        return jnp.inf
    means = values[: 10 * length].reshape(10, length).mean(1)
    quantile = -ndtri(jnp.exp(-jnp.minimum(terms.log_term, 80.0)) / 2)
    return means.mean() + quantile * means.std(ddof=1) / 10**0.5 + 2 * terms.loss_max * step(terms)


@independent
def plug_in_with_half_the_penalty(losses, terms):
    """Waudby-Smith and Ramdas's predictable plug-in bound, with a factor of 2 lost from ψ.

    Witness: iid Bernoulli(0.5), n = 2,000, K = 16, δ = 0.001: rate/δ = 45.8 (importance sampling, ±5%).
    """
    values = losses.array() / terms.loss_max
    times = jnp.arange(1.0, len(values) + 1)
    means = (0.5 + jnp.cumsum(values) - values) / times
    squares = (values - means) ** 2
    variances = (0.25 + jnp.maximum(jnp.cumsum(squares) - squares, 0)) / times
    bets = jnp.minimum(jnp.sqrt(2 * step(terms) / variances), 0.5)
    penalty = squares @ (-jnp.log1p(-bets) - bets) / 2
    return terms.loss_max * (bets @ values + terms.log_term + penalty) / bets.sum()


@partial(Bound, needs=["correlation"])
def variance_from_differences(losses, terms):
    """Bernstein for a chain, with von Neumann's variance from successive differences, which estimates σ²(1 − ρ).

    Witness: two-state chain, mean 0.5, ρ = 0.9, mixing time 7, a = 1, n = 15,000, K = 2, δ = 0.05: rate/δ = 4.07
    (simulation, ±11%).
    """
    values = losses.array()
    if len(values) < 2:
        return jnp.inf
    rate = inflation(terms) * step(terms)
    spread = (jnp.diff(values) ** 2).mean() / 2
    width = jnp.sqrt(2 * spread * rate) + 2 * terms.loss_max * rate
    return jnp.where(rate < 1, values.mean() + width, jnp.inf)


FALSE = [
    "arcsine_interval",
    "empirical_bernstein_shaved",
    "logs_in_quadrature",
    "realizable_rate_everywhere",
    "squared_correlation",
    "relaxation_from_mixing_time",
    "centred_kappa",
    "linear_lower_bound",
    "freedman_solved_loosely",
    "blocks_average_out",
    "coupling_not_paid",
    "rule_of_three",
    "trimmed_top_percent",
    "sigma_from_absolute_deviation",
    "recency_weights",
    "median_as_good_as_mean",
    "variance_from_first_half",
    "ten_batches_normal_quantile",
    "plug_in_with_half_the_penalty",
    "variance_from_differences",
]
