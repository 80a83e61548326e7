"""False bounds that fail only at scale, or are of a kind beyond the paper's. `qbjax falsify` must break each."""

from functools import partial

import jax.numpy as jnp

from qbjax.bounds import Bound


@partial(Bound, points="spaced")
def wrong_rate(losses, terms):
    """Wider than Hoeffding's up to 10¹⁰ points."""
    return losses.mean() + 10**0.5 * terms.loss_max * jnp.sqrt(terms.log_term / 2) * terms.size**-0.55


@partial(Bound, needs=["correlation"])
def dependence_of_one_model(losses, terms):
    """León and Perron's bound, with the union over the models counted as if the losses were independent."""
    inflation = terms.spacing * (1 + terms.correlation) / (1 - terms.correlation)
    return losses.mean() + terms.loss_max * jnp.sqrt(
        (terms.complexity + inflation * terms.confidence) / (2 * terms.size)
    )


@partial(Bound, points="blocks")
def bernstein_by_points(losses, terms):
    """Its variance term counts the points of a block as independent, which a wide second term long hides."""
    mean = losses.mean()
    variance = losses.mean(lambda loss: (loss - mean) ** 2)
    return mean + jnp.sqrt(2 * variance * terms.log_term / terms.n) + 50 * terms.loss_max * terms.log_term / terms.size


@partial(Bound, points="blocks")
def blocks_without_range(losses, terms):
    """The central limit theorem on the means of the blocks."""
    return losses.mean() + losses.array().std() * jnp.sqrt(2 * terms.log_term / terms.size)


@partial(Bound, needs=["mixing_time"])
def one_point_for_each_mixing_time(losses, terms):
    return losses.mean() + terms.loss_max * jnp.sqrt(terms.mixing_time * terms.log_term / (2 * terms.size))


@partial(Bound, points="spaced", side="lower")
def mirrored_chernoff(losses, terms):
    """The lower tail's constant, on the upper tail, which is heavier."""
    step = terms.loss_max * terms.log_term / terms.size
    return losses.mean() - jnp.sqrt(losses.mean() * step)


@partial(Bound, points="spaced", side="lower", needs=["kappa"], allows=["unbounded"])
def kurtosis_from_below(losses, terms):
    """`kurtosis` turned over, although a second moment gives the upper tail no exponential bound."""
    return losses.mean() / (1 + jnp.sqrt(2 * terms.kappa * terms.log_term / terms.size))


@partial(Bound, points="spaced")
def wrong_rate_on_the_array(losses, terms):
    """Maurer and Pontil's bound, written on the array, with a variance term that is too small beyond 10⁸ points."""
    array, log_term = losses.array(), terms.log_term + jnp.log(2)
    deviation = 3 * len(array) ** -0.56 * jnp.sqrt(2 * array.var(ddof=1) * log_term)
    return array.mean() + deviation + 7 * terms.loss_max * log_term / (3 * (len(array) - 1))


@partial(Bound, needs=["independence"])
def trimmed_mean(losses, terms):
    """Drops the largest hundredth of the losses, a bias that its width hides up to 10⁴ points."""
    kept = jnp.sort(losses.array())[: len(losses.array()) - len(losses.array()) // 100]
    return kept.mean() + terms.loss_max * jnp.sqrt(terms.log_term / len(kept))


@partial(Bound, needs=["independence"])
def recent_losses_count_more(losses, terms):
    """Hoeffding's bound on a weighted mean, 8% too narrow. It fails only if the late losses are the low ones."""
    weights = jnp.arange(1.0, len(losses.array()) + 1)
    weights /= weights.sum()
    return weights @ losses.array() + 0.92 * terms.loss_max * jnp.sqrt(weights @ weights * terms.log_term / 2)
