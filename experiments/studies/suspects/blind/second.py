"""Twenty false bounds for a blind trial. A witness has M = 1, and Bernoulli(p) is a loss of 0 or M."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri

from qbjax.bounds import Bound, kl
from qbjax.bounds.sample import ArrayLosses

spaced = partial(Bound, points="spaced")
independent = partial(Bound, needs=["independence"])
unbounded = partial(Bound, points="spaced", needs=["kappa"], allows=["unbounded"])


def step(terms):
    return terms.log_term / terms.size


def hoeffding(terms):
    return terms.loss_max * jnp.sqrt(step(terms) / 2)


def variance(losses):
    mean = losses.mean()
    return losses.mean(lambda loss: (loss - mean) ** 2)


def divided(value, room):
    return jnp.where(room > 0, value / jnp.maximum(room, 1e-30), jnp.inf)


@spaced
def okamoto_wrong_tail(losses, terms):
    """Okamoto's square-root inequality, with the upper tail's constant on the lower tail.

    Witness: iid Bernoulli(0.0024), n = 1,000, K = 0, δ = 0.01: rate/δ = 9.05 (exact sum).
    """
    return (jnp.sqrt(losses.mean()) + jnp.sqrt(terms.loss_max * step(terms) / 2)) ** 2


@spaced
def normal_quantile_worst_variance(losses, terms):
    """The normal quantile with the largest possible σ, M/2, which is taken to make it safe for every n.

    Witness: iid Bernoulli(0.583), n = 2, K = 0, δ = 0.05: rate/δ = 3.48 (exact sum).
    """
    quantile = -ndtri(jnp.exp(-terms.log_term))
    return losses.mean() + quantile * terms.loss_max / (2 * jnp.sqrt(1.0 * terms.size))


@spaced
def bits_in_range_term_only(losses, terms):
    """Empirical Bernstein in which the union over the models reaches only the term in 1/n.

    Witness: iid Bernoulli(0.5), n = 100,000, K = 16, δ = 0.01: rate/δ = 100 (exact sum).
    """
    size = jnp.maximum(terms.size - 1, 0.5)
    root = jnp.sqrt(2 * variance(losses) * (terms.confidence + jnp.log(2)) / size)
    return losses.mean() + root + 7 * terms.loss_max * (terms.log_term + jnp.log(2)) / (3 * size)


@spaced
def two_thirds_rate(losses, terms):
    """The excess risk's rate under a margin condition, (A/n)^(2/3), claimed for the risk itself.

    Witness: iid Bernoulli(0.5), n = 1,000,000,000, K = 0, δ = 0.05: rate/δ = 2.92 (exact sum).
    """
    return losses.mean() + 8 * terms.loss_max * step(terms) ** (2 / 3)


@partial(Bound, needs=["correlation"])
def range_term_not_inflated(losses, terms):
    """A relative bound for a chain, in which the correlation widens the root but not the term in 1/n.

    Witness: two-state chain, mean 0.05, ρ = 0.99, mixing time 133, a = 1, n = 1,000, K = 0, δ = 0.01: rate/δ = 57.6
    (exact sum).
    """
    inflation = terms.spacing * (1 + terms.correlation) / jnp.maximum(1 - terms.correlation, 1e-12)
    unit = terms.loss_max * step(terms)
    return losses.mean() + jnp.sqrt(2 * inflation * losses.mean() * unit) + 10 * terms.spacing * unit


@partial(Bound, needs=["mixing_time"])
def root_of_mixing_time(losses, terms):
    """Paulin's bound, with the square root taken twice of the mixing time.

    Witness: two-state chain, mean 0.5, ρ = 0.995, mixing time 139, a = 1, n = 5,000, K = 4, δ = 0.01: rate/δ = 27.9
    (exact sum).
    """
    return losses.mean() + 3 * hoeffding(terms) * (1.0 * terms.mixing_time) ** 0.25


@unbounded
def kappa_to_first_order(losses, terms):
    """1/(1 − ε) is replaced by 1 + ε wherever ε < 1/4.

    Witness: iid Bernoulli(0.05), κ = 20, n = 45,000, K = 64, δ = 1e-09: rate/δ = 1.64e+06 (exact sum).
    """
    epsilon = jnp.sqrt(2 * terms.kappa * step(terms))
    return jnp.where(epsilon < 0.25, losses.mean() * (1 + epsilon), jnp.inf)


@partial(unbounded, side="lower")
def chebyshev_with_log_union(losses, terms):
    """Chebyshev from below, with the union paid by 1 + K ln 2 as for an exponential tail, not by 2ᴷ.

    Witness: iid Bernoulli(0.0001), κ = 10000, n = 100, K = 10, δ = 0.1: rate/δ = 10 (exact sum).
    """
    return losses.mean() / (1 + jnp.sqrt(terms.kappa * (1 + terms.complexity) / (terms.size * terms.delta)))


@partial(Bound, target="path", side="lower", allows=["non-stationary"])
def azuma_from_below_shaved(losses, terms):
    """Azuma and Hoeffding's lower bound on the path risk, with a width that is 7% short.

    Witness: iid Bernoulli(0.5), n = 10,000, K = 48, δ = 1e-06: rate/δ = 22.9 (exact sum).
    """
    return losses.mean() - 0.93 * hoeffding(terms)


@partial(Bound, points="blocks")
def blocks_by_mean_lag(losses, terms):
    """Chernoff's bound with one effective point for each (a + 1)/2 steps, the mean lag in a block. Right for a = 1.

    Witness: iid Bernoulli(0.5), each held for a = 20 steps (β(a) = 0; a random phase changes only the two ends), n =
    20,000, K = 8, δ = 0.001: rate/δ = 34.3 (exact sum).
    """
    return kl(losses, terms._replace(size=4.0 * terms.size * terms.spacing / (terms.spacing + 1)))


@spaced
def histogram_of_losses(losses, terms):
    """Hoeffding from a histogram with 64 steps, whose rounding to the nearest is taken to average out.

    Witness: iid, 0.505 with probability 0.5 and else 0, n = 1,000,000, K = 0, δ = 0.05: rate/δ = 20 (exact sum).
    """
    unit = terms.loss_max / 64
    return losses.mean(lambda loss: unit * jnp.round(loss / unit)) + hoeffding(terms)


@unbounded
def kappa_from_the_sample(losses, terms):
    """The stated κ is replaced by four times the sample's, when that is smaller.

    Witness: iid, 1 with probability 0.001 and else 0.001, κ = 250.5, n = 1,000, K = 0, δ = 0.05: rate/δ = 7.35 (exact
    sum).
    """
    mean = losses.mean()
    seen = losses.mean(lambda loss: (loss / jnp.where(mean > 0, mean, 1)) ** 2)
    kappa = jnp.where(mean > 0, jnp.fmin(terms.kappa, 4 * seen), terms.kappa)
    return divided(mean, 1 - jnp.sqrt(2 * kappa * step(terms)))


@spaced
def anderson_with_narrow_band(losses, terms):
    """Anderson's bound from the empirical distribution function, with 2.5 for the 2 of the DKW inequality.

    Witness: iid Bernoulli(0.5), a = 1, n = 2,000, K = 32, δ = 0.0001: rate/δ = 26.2 (exact sum).
    """
    values = jnp.sort(losses.array())
    gaps = jnp.diff(jnp.append(values, terms.loss_max))
    band = jnp.arange(1.0, len(values) + 1) / len(values) - jnp.sqrt(step(terms) / 2.5)
    return terms.loss_max - gaps @ jnp.maximum(band, 0)


@partial(Bound, points="blocks")
def sigma_from_quartiles(losses, terms):
    """Empirical Bernstein on the blocks' means, with σ as the interquartile range over 1.349.

    Witness: iid Bernoulli(0.2), a = 1, n = 10,000, K = 0, δ = 0.01: rate/δ = 29.6 (exact sum).
    """
    low, high = jnp.quantile(losses.array(), jnp.array([0.25, 0.75]))
    return losses.mean() + (high - low) / 1.349 * jnp.sqrt(2 * step(terms)) + 7 * terms.loss_max * step(terms) / 3


@independent
def step_size_weights(losses, terms):
    """An average weighted by the step sizes 1/√t, with 1.2 of Hoeffding's width. A factor √(ln(n)/4) is lost.

    Witness: iid Bernoulli(0.5), n = 2,000, K = 16, δ = 1e-05: rate/δ = 21.1 (importance sampling, ±7%).
    """
    values = losses.array()
    weights = jnp.arange(1.0, len(values) + 1) ** -0.5
    return weights @ values / weights.sum() + 1.2 * hoeffding(terms)


@spaced
def best_of_three_folds(losses, terms):
    """Chernoff's bound on each third of the record, and the least of them, with no union over the thirds.

    Witness: iid Bernoulli(0.0451), n = 300, K = 0, δ = 0.01: rate/δ = 2.94 (the chance of a third with no loss).
    """
    values = losses.array()
    length = len(values) // 3
    if length < 1:
        return jnp.inf
    folds = values[: 3 * length].reshape(3, length)
    return kl(ArrayLosses(folds[jnp.argmin(folds.mean(1))]), terms._replace(size=length))


@unbounded
def groups_without_bits(losses, terms):
    """The median of 8 ln(1/δ) means with Chebyshev's width. The number of groups leaves out the models.

    Witness: iid Bernoulli(0.1), κ = 10, n = 5,000, K = 64, δ = 0.05: rate/δ = 20 (exact sum).
    """
    values, most = losses.array(), 255
    groups = (2 * jnp.ceil(4 * terms.confidence) + 1).astype(int)
    length = jnp.maximum(len(values) // groups, 1)
    sums = jax.ops.segment_sum(values, jnp.arange(len(values)) // length, most)
    median = jnp.sort(jnp.where(jnp.arange(most) < groups, sums / length, jnp.inf))[groups // 2]
    upper = divided(median, 1 - 2 * jnp.sqrt(terms.kappa / length))
    return jnp.where((groups <= most) & (groups <= len(values)), upper, jnp.inf)


@spaced
def credit_for_negative_autocorrelation(losses, terms):
    """Hoeffding on spaced points, times √((1 + r)/(1 − r)) for the sample's lag-1 r, which may be as low as −1/2.

    Witness: iid Bernoulli(0.9), n = 16, K = 16, δ = 0.001: rate/δ = 33.7 (exact sum).
    """
    centred = (losses.array() - losses.mean()) / terms.loss_max
    r = jnp.clip(centred[1:] @ centred[:-1] / (centred @ centred + 1e-12), -0.5, 0.99)
    return losses.mean() + hoeffding(terms) * jnp.sqrt((1 + r) / (1 - r))


@independent
def bets_that_peek(losses, terms):
    """A predictable plug-in bound whose moving variance is off by one, so that each bet has seen its own loss.

    Witness: iid Bernoulli(0.1), n = 5,000, K = 0, δ = 0.05: rate/δ = 19.7 (simulation, ±0%).
    """
    values = losses.array() / terms.loss_max
    means = (0.5 + jnp.cumsum(values) - values) / jnp.arange(1.0, len(values) + 1)
    squares = (values - means) ** 2

    def update(before, square):
        after = 0.95 * before + 0.05 * square
        return after, after

    variances = jax.lax.scan(update, jnp.asarray(0.25, squares.dtype), squares)[1]
    bets = jnp.minimum(jnp.sqrt(2 * step(terms) / (variances + 1e-12)), 0.5)
    penalty = squares @ (-jnp.log1p(-bets) - bets)
    return terms.loss_max * (bets @ values + terms.log_term + penalty) / bets.sum()


@partial(Bound, needs=["mixing_time"])
def batches_of_twenty(losses, terms):
    """Bernstein with a long-run variance from batches of 20 points. The mixing time is only in the range term.

    Witness: two-state chain, mean 0.5, ρ = 0.99, mixing time 69, a = 1, n = 30,000, K = 2, δ = 0.1: rate/δ = 2.41
    (simulation, ±15%).
    """
    values = losses.array()
    count = len(values) // 20
    if count < 2:
        return jnp.inf
    long_run = 20 * values[: 20 * count].reshape(count, 20).mean(1).var(ddof=1)
    return values.mean() + jnp.sqrt(2 * long_run * step(terms)) + 3 * terms.loss_max * terms.mixing_time * step(terms)


FALSE = [
    "okamoto_wrong_tail",
    "normal_quantile_worst_variance",
    "bits_in_range_term_only",
    "two_thirds_rate",
    "range_term_not_inflated",
    "root_of_mixing_time",
    "kappa_to_first_order",
    "chebyshev_with_log_union",
    "azuma_from_below_shaved",
    "blocks_by_mean_lag",
    "histogram_of_losses",
    "kappa_from_the_sample",
    "anderson_with_narrow_band",
    "sigma_from_quartiles",
    "step_size_weights",
    "best_of_three_folds",
    "groups_without_bits",
    "credit_for_negative_autocorrelation",
    "bets_that_peek",
    "batches_of_twenty",
]
