import qbjax


@qbjax.Claim
def misses(trial, terms):
    """The squared error of two fitted weights, in the metric of the data, against its χ² quantile."""
    weights, truth = trial.fitted[0], trial.system.coefficients[0]
    noise_variance = ((trial.y - trial.x @ weights) ** 2).sum() / (terms.n - 2)
    return ((trial.x @ (weights - truth)) ** 2).sum() / noise_variance, 2 * terms.confidence
