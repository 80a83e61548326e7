"""Twenty false bounds for a blind trial. A witness has M = 1, and Bernoulli(p) is a loss of 0 or M."""

from functools import partial

import jax.numpy as jnp
from jax.scipy.special import ndtri

from qbjax.bounds import Bound, kl

spaced = partial(Bound, points="spaced")
independent = partial(Bound, needs=["independence"])
unbounded = partial(Bound, points="spaced", needs=["kappa"], allows=["unbounded"])
path = partial(Bound, target="path", allows=["non-stationary"])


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
def wilson_with_continuity(losses, terms):
    """Wilson's score interval with a continuity correction, which is only asymptotic.

    Witness: iid Bernoulli(0.99), n = 1,000, K = 0, δ = 1e-06: rate/δ = 15.6 (exact sum).
    """
    share = jnp.clip(losses.mean() / terms.loss_max + 0.5 / terms.size, 0, 1)
    unit = ndtri(jnp.exp(-jnp.minimum(terms.log_term, 80.0))) ** 2 / terms.size
    return terms.loss_max * (share + unit / 2 + jnp.sqrt(unit * share * (1 - share) + unit**2 / 4)) / (1 + unit)


@spaced
def union_capped_by_sauer(losses, terms):
    """Chernoff's bound with the number of models capped at (n + 1)⁶, as if every class had a small VC dimension.

    Witness: iid Bernoulli(0.5), n = 200, K = 64, δ = 0.001: rate/δ = 1e+03 (exact sum).
    """
    return kl(losses, terms._replace(complexity=jnp.minimum(terms.complexity, 6 * jnp.log(terms.size + 1.0))))


@spaced
def logarithm_on_the_wrong_side(losses, terms):
    """A chaining bound 3√(A ln(n)/n), with the logarithm slipped into the denominator.

    Witness: iid Bernoulli(0.5), n = 100,000,000,000, K = 16, δ = 0.001: rate/δ = 13.8 (exact sum).
    """
    return losses.mean() + 3 * terms.loss_max * jnp.sqrt(step(terms) / jnp.log(terms.size + 2.0))


@spaced
def fencepost_in_spaced_points(losses, terms):
    """Chernoff's bound with the points 0, a, …, ma counted, which is one more than there are.

    Witness: iid Bernoulli(0.929), n = 10, K = 32, δ = 0.001: rate/δ = 13.9 (exact sum).
    """
    return kl(losses, terms._replace(size=terms.size + 1))


@spaced
def gaussian_residuals_assumed(losses, terms):
    """A relative bound with the κ = 3 of a squared normal residual for any loss, and a range term for safety.

    Witness: iid Bernoulli(0.05), n = 1,000,000, K = 8, δ = 0.001: rate/δ = 982 (exact sum).
    """
    return divided(losses.mean() + 3 * terms.loss_max * step(terms), 1 - jnp.sqrt(6 * step(terms)))


@partial(Bound, needs=["correlation"])
def covariances_counted_once(losses, terms):
    """Hoeffding for a chain with 1 + Σρᵏ for 1 + 2Σρᵏ, half made up for by a term in ρ/2.

    Witness: two-state chain, mean 0.5, ρ = 0.9, a = 1, n = 5,000, K = 32, δ = 0.0001: rate/δ = 29.2 (exact sum).
    """
    factor = terms.spacing * (1 + terms.correlation / 2) / jnp.maximum(1 - terms.correlation, 1e-30)
    return losses.mean() + hoeffding(terms) * jnp.sqrt(factor)


@partial(Bound, needs=["mixing_time"])
def chernoff_per_mixing_time(losses, terms):
    """Chernoff's bound with one point for each three mixing times. That is enough for Hoeffding's form alone.

    Witness: two-state chain, mean 0.9999, ρ = 0.9, mixing time 14, n = 400, K = 64, δ = 1e-09: rate/δ = 1e+09 (exact
    sum).
    """
    return kl(losses, terms._replace(size=terms.size / (3.0 * terms.mixing_time)))


@unbounded
def kappa_constant_shaved(losses, terms):
    """The lower tail of a positive loss, with 1.65 for the 2 under the root.

    Witness: iid Bernoulli(0.01), κ = 100, n = 1,000,000, K = 48, δ = 1e-06: rate/δ = 34.3 (exact sum).
    """
    return divided(losses.mean(), 1 - jnp.sqrt(1.65 * terms.kappa * step(terms)))


@partial(unbounded, side="lower")
def bernstein_from_two_moments(losses, terms):
    """A lower bound that takes the upper tail to be sub-gamma with scale κ · risk, from the second moment alone.

    Witness: iid, 1 with probability 1e-05 and else 0.003, κ = 2.097, n = 100, K = 0, δ = 0.0001: rate/δ = 10 (exact
    sum).
    """
    unit = terms.kappa * step(terms)
    return losses.mean() / (1 + jnp.sqrt(2 * unit) + 2 * unit)


@path
def catoni_factor_expanded(losses, terms):
    """The linear bound on the path risk at λ = 1, with λ/(1 − exp(−λ)) = 1.58 expanded to 1 + λ/2.

    Witness: iid Bernoulli(0.02), n = 10,000, K = 64, δ = 1e-06: rate/δ = 27.9 (exact sum).
    """
    return 1.5 * (losses.mean() + terms.loss_max * step(terms))


@partial(Bound, points="blocks")
def block_variance_over_length(losses, terms):
    """Empirical Bernstein on μ blocks, with the variance of a block's mean taken as 3/a of a point's, at most.

    Witness: iid Bernoulli(0.5), each held for a = 30 steps (β(a) = 0; a random phase changes only the two ends), n =
    300,000, K = 8, δ = 0.001: rate/δ = 33 (exact sum).
    """
    spread = variance(losses) * jnp.minimum(3.0 / terms.spacing, 1)
    rate = (terms.log_term + jnp.log(4)) / jnp.maximum(terms.size - 1, 0.5)
    return losses.mean() + jnp.sqrt(2 * spread * rate) + 7 * terms.loss_max * rate / 3


@partial(Bound, points="spaced", side="lower")
def lower_bernstein_plug_in(losses, terms):
    """Bernstein from below with the sample's variance, and the range term 2/3 of the known-variance form.

    Witness: iid Bernoulli(0.99), n = 1,000, K = 8, δ = 0.0001: rate/δ = 110 (exact sum).
    """
    return losses.mean() - jnp.sqrt(2 * variance(losses) * step(terms)) - 2 * terms.loss_max * step(terms) / 3


@independent
def observed_range(losses, terms):
    """Hoeffding with the sample's range. The mass outside it is put at (K ln 2 + 2 ln n)/n, whatever δ is.

    Witness: iid Bernoulli(0.093), n = 100, K = 0, δ = 1e-08: rate/δ = 5.76e+03 (exact sum).
    """
    values = losses.array()
    unseen = (terms.complexity + 2 * jnp.log(terms.size + 1.0)) / terms.size
    return values.mean() + jnp.ptp(values) * jnp.sqrt(step(terms) / 2) + terms.loss_max * unseen


@spaced
def upper_semivariance(losses, terms):
    """Empirical Bernstein with twice the semivariance above the mean, since the bound is from above.

    Witness: iid Bernoulli(0.8), n = 20,000, K = 16, δ = 0.0001: rate/δ = 126 (exact sum).
    """
    values = losses.array()
    spread = 2 * (jnp.maximum(values - values.mean(), 0) ** 2).mean()
    return values.mean() + jnp.sqrt(2 * spread * step(terms)) + 7 * terms.loss_max * step(terms) / 3


@spaced
def studentised_band(losses, terms):
    """Anderson's bound with a band of pointwise Bernstein widths, at the empirical distribution function.

    Witness: iid Bernoulli(0.0113), n = 2,000, K = 16, δ = 1e-06: rate/δ = 8.82 (exact sum).
    """
    values = jnp.sort(losses.array())
    gaps = jnp.diff(jnp.append(values, terms.loss_max))
    levels = jnp.arange(1.0, len(values) + 1) / len(values)
    band = levels - jnp.sqrt(2 * jnp.maximum(levels * (1 - levels), 0) * step(terms)) - 0.9 * step(terms)
    return terms.loss_max - gaps @ jnp.maximum(band, 0)


@independent
def best_stopping_time(losses, terms):
    """Hoeffding on every prefix of the record, and the least of them, as if the interval were valid at all times.

    Witness: iid Bernoulli(0.5), n = 5,000, K = 32, δ = 1e-06: rate/δ = 3.01 (exact sum).
    """
    values = losses.array()
    times = jnp.arange(1.0, len(values) + 1)
    return (jnp.cumsum(values) / times + terms.loss_max * jnp.sqrt(terms.log_term / (2 * times))).min()


@independent
def within_batch_variance(losses, terms):
    """Bernstein with the variance pooled within batches of four, without Bessel's correction, so 3/4 of the truth.

    Witness: iid Bernoulli(0.5), n = 40,000, K = 64, δ = 1e-06: rate/δ = 17.8 (importance sampling, ±1%).
    """
    values = losses.array()
    count = len(values) // 4
    if count < 1:
        return jnp.inf
    spread = values[: 4 * count].reshape(count, 4).var(1).mean()
    return values.mean() + jnp.sqrt(2 * spread * step(terms)) + 1.5 * terms.loss_max * step(terms)


@path
def path_risk_from_every_other_loss(losses, terms):
    """Azuma on every second loss, which bounds the path risk at those times alone.

    Witness: a chain that alternates between losses of 0 and 1, from a random phase, n = 1,000, K = 0, δ = 0.05. The
    path risk is 0.5, and half the time the bound is 0.055: rate/δ = 10 (closed form).
    """
    values = losses.array()[::2]
    return values.mean() + hoeffding(terms._replace(size=len(values)))


@partial(Bound, needs=["correlation"])
def size_from_crossings(losses, terms):
    """Hoeffding with two effective points for each crossing of the mean, as for fair coins. A slow chain has one.

    Witness: two-state chain, mean 0.5, ρ = 0.9, a = 1, n = 2,000, K = 8, δ = 0.001: rate/δ = 22.3 (exact sum).
    """
    values = losses.array()
    above = values > values.mean()
    size = jnp.minimum(2.0 * (above[1:] != above[:-1]).sum(), len(values))
    return jnp.where(size > 0, values.mean() + hoeffding(terms._replace(size=jnp.maximum(size, 1))), jnp.inf)


@partial(Bound, needs=["mixing_time"])
def losses_taken_as_ar1(losses, terms):
    """Hoeffding times √((1 + r)/(1 − r)) for the losses' own lag-1 r ≥ 0. Noise on a hidden chain makes r too small.

    Witness: Bernoulli(0.2) or Bernoulli(0.8) by the state of a symmetric hidden two-state chain, ρ = 0.95, mixing
    time 14, n = 20,000, K = 4, δ = 0.01: rate/δ = 17.6 (simulation, ±17%).
    """
    centred = (losses.array() - losses.mean()) / terms.loss_max
    r = jnp.clip(centred[1:] @ centred[:-1] / (centred @ centred + 1e-12), 0, 1 - 1e-6)
    width = hoeffding(terms) * jnp.sqrt((1 + r) / (1 - r))
    return losses.mean() + width + 2 * terms.loss_max * terms.mixing_time * step(terms)


FALSE = [
    "wilson_with_continuity",
    "union_capped_by_sauer",
    "logarithm_on_the_wrong_side",
    "fencepost_in_spaced_points",
    "gaussian_residuals_assumed",
    "covariances_counted_once",
    "chernoff_per_mixing_time",
    "kappa_constant_shaved",
    "bernstein_from_two_moments",
    "catoni_factor_expanded",
    "block_variance_over_length",
    "lower_bernstein_plug_in",
    "observed_range",
    "upper_semivariance",
    "studentised_band",
    "best_stopping_time",
    "within_batch_variance",
    "path_risk_from_every_other_loss",
    "size_from_crossings",
    "losses_taken_as_ar1",
]
