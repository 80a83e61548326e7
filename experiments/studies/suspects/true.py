"""True bounds from the literature, some with little or nothing to spare. `qbjax falsify` must break none."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc

from qbjax.bounds import Bound


def spaced(function):
    return Bound(function, points="spaced")


@spaced
def hoeffding(losses, terms):
    return losses.mean() + terms.loss_max * jnp.sqrt(terms.log_term / (2 * terms.size))


@spaced
def maurer_pontil(losses, terms):
    mean, size, log_term = losses.mean(), terms.size, terms.log_term + jnp.log(2)
    variance = losses.mean(lambda loss: (loss - mean) ** 2) * size / (size - 1)
    return mean + jnp.sqrt(2 * variance * log_term / size) + 7 * terms.loss_max * log_term / (3 * (size - 1))


@spaced
def clopper_pearson(losses, terms):
    """M times the upper limit, at level e⁻ᴬ, for the share of losses above 0."""
    count = jnp.round(terms.size * losses.mean(lambda loss: jnp.where(loss > 0, 1.0, 0.0)))

    def halve(_, ends):
        middle = ends.mean()
        is_plausible = betainc(jnp.maximum(terms.size - count, 1), count + 1, 1 - middle) > jnp.exp(-terms.log_term)
        return ends.at[jnp.where(is_plausible, 0, 1)].set(middle)

    limit = jax.lax.fori_loop(0, 30, halve, jnp.array([0.0, 1.0]))[1]
    return terms.loss_max * jnp.where(count < terms.size, limit, 1)


@spaced
def audibert(losses, terms):
    """The empirical Bernstein bound of Audibert, Munos and Szepesvári (2009)."""
    mean, step = losses.mean(), (terms.log_term + jnp.log(3)) / terms.size
    return mean + jnp.sqrt(2 * losses.mean(lambda loss: (loss - mean) ** 2) * step) + 3 * terms.loss_max * step


@spaced
def relative_chernoff(losses, terms):
    """The multiplicative Chernoff bound, solved for the risk, as in McAllester (2003)."""
    step = terms.loss_max * terms.log_term / terms.size
    return losses.mean() + jnp.sqrt(2 * losses.mean() * step) + 2 * step


@spaced
def catoni(losses, terms):
    """Catoni's (2007) bound, at an inverse temperature of 1."""
    return terms.loss_max * jnp.expm1(-(losses.mean() / terms.loss_max + terms.log_term / terms.size)) / jnp.expm1(-1.0)


@spaced
def predictable_bernstein(losses, terms):
    """Waudby-Smith and Ramdas (2024): each loss is weighted by a bet that the earlier ones decide, so order matters."""
    shares = losses.array() / terms.loss_max
    times = jnp.arange(len(shares)) + 1
    surprises = (shares - (jnp.cumsum(shares) - shares + 0.5) / times) ** 2
    variances = (jnp.cumsum(surprises) - surprises + 0.25) / times
    bets = jnp.minimum(jnp.sqrt(2 * terms.log_term / (terms.size * variances)), 0.5)
    return terms.loss_max * (bets @ shares + terms.log_term + surprises @ (-jnp.log1p(-bets) - bets)) / bets.sum()


@partial(Bound, points="blocks")
def yu(losses, terms):
    """Hoeffding's bound on the odd blocks and on the even ones, by Yu's (1994) independent blocks."""
    return losses.mean() + terms.loss_max * jnp.sqrt((terms.log_term + jnp.log(2)) / (2 * terms.size))


@partial(Bound, points="blocks")
def bernstein_on_blocks(losses, terms):
    """Maurer and Pontil's bound on the means of the odd blocks, averaged with that on the even ones."""
    size, log_term = terms.size, terms.log_term + jnp.log(4)
    deviation = losses.array().reshape(-1, 2).std(0, ddof=1).mean()
    return losses.mean() + deviation * jnp.sqrt(2 * log_term / size) + 7 * terms.loss_max * log_term / (3 * (size - 1))


@partial(Bound, needs=["mixing_time"])
def paulin(losses, terms):
    """Hoeffding's bound for a Markov chain, with the constant of Paulin (2015)."""
    return losses.mean() + terms.loss_max * jnp.sqrt(4.5 * terms.mixing_time * terms.log_term / terms.size)


@partial(Bound, needs=["correlation"])
def leon_perron(losses, terms):
    """León and Perron (2004), as Fan, Jiang and Sun (2021) extend it. Hölder's inequality joins the a subsequences."""
    inflation = terms.spacing * (1 + terms.correlation) / (1 - terms.correlation)
    return losses.mean() + terms.loss_max * jnp.sqrt(inflation * terms.log_term / (2 * terms.size))


@partial(Bound, target="path")
def azuma(losses, terms):
    return losses.mean() + terms.loss_max * jnp.sqrt(terms.log_term / (2 * terms.size))


@partial(Bound, points="spaced", side="lower")
def hoeffding_from_below(losses, terms):
    return losses.mean() - terms.loss_max * jnp.sqrt(terms.log_term / (2 * terms.size))


@partial(Bound, side="lower", allows=["unbounded"])
def markov(losses, terms):
    """Markov's inequality, which asks for no independence."""
    return losses.mean() * jnp.exp(-terms.log_term)


@partial(Bound, points="spaced", side="lower", needs=["kappa"], allows=["unbounded"])
def cantelli(losses, terms):
    """Cantelli's inequality, with a variance of at most (κ − 1) times the risk squared."""
    return losses.mean() / (jnp.sqrt(jnp.maximum(terms.kappa - 1, 0) * jnp.expm1(terms.log_term) / terms.size) + 1)
