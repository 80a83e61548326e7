"""Which coefficients the record does not determine, why, and what experiment would."""

from collections.abc import Iterator

import numpy as np

from qbjax.certification.candidates import Candidate
from qbjax.models.least_squares import scaled_svd

_COLLINEAR = 20
"""The variance inflation factor from which a regressor counts as a combination of the others."""
_UNCERTAIN = 0.2
"""The standard error above which a coefficient is uncertain, with every signal scaled to unit variance.

If the scaled coefficient is above 1, this is a share of it.
"""
_FEWEST_LEVELS = 8
_SINGULAR = 1e-10
_MOST_POINTS = 2**18


def undetermined(candidate: Candidate) -> list[int]:
    """Return the indices of the regressors whose coefficients the record does not determine.

    They are nearly combinations of the others, so that the noise decides their coefficients. Collinearity alone is no
    fault: a quickly sampled, quiet record has much of it, and exact coefficients.
    """
    settings = candidate.pairs.settings
    na, nb, _ = candidate.orders
    rounding = candidate.rounding()
    count = na + nb * len(settings.input)
    spread = rounding.y.std()
    if settings.coefficients is not None or not count or not spread:
        return []
    x = rounding.x[:count] - rounding.x[:count].mean(1, keepdims=True)
    x[np.ptp(x, axis=1) == 0] = 0
    _, singular_values, directions = scaled_svd(x)
    is_singular = singular_values < _SINGULAR
    whitening = directions[~is_singular] / singular_values[~is_singular, None]
    inverse = whitening.T @ whitening  # the pseudo-inverse of the regressors' correlation matrix
    standard_errors = np.sqrt(rounding.mse(rounding.fitted) * inverse.diagonal() / len(rounding.y)) / spread
    scaled = abs(rounding.fitted[:, :count]).max(0) * x.std(1) / spread
    is_uncertain = (inverse.diagonal() > _COLLINEAR) & (standard_errors > _UNCERTAIN * np.maximum(scaled, 1))
    is_arbitrary = (directions[is_singular] ** 2).sum(0) > 1e-8
    is_fed_back = _is_fed_back_but_for_rounding(x, inverse, na) if not is_singular.any() else False
    return np.flatnonzero(is_uncertain | is_arbitrary | is_fed_back).tolist()


def _is_fed_back_but_for_rounding(x: np.ndarray, inverse: np.ndarray, na: int) -> np.ndarray:
    """Return a mask of the regressors in a feedback law that holds to the last digit logged.

    That rounding would pass for excitation, and on a long record give small standard errors to a wrong fit. `x` holds
    the centred regressors, of shape (regressors, rows), and `inverse` the inverse of their correlation matrix.
    """
    is_in_law = np.zeros(len(x), bool)
    # An input's variance inflation among the inputs' lags alone.
    among_inputs = np.linalg.pinv(np.linalg.pinv(inverse)[na:, na:]).diagonal()
    for index in na + np.flatnonzero(inverse.diagonal()[na:] > _COLLINEAR * among_inputs):
        law = inverse[index] / inverse[index, index]
        if 1 / inverse[index, index] <= 2 * law**2 @ list(map(_rounding_share, x)):
            is_in_law |= abs(law) > 0.1
    return is_in_law


def _rounding_share(values: np.ndarray) -> float:
    """Return the share of a signal's variance that is due to rounding, taken as step²/12.

    A signal that switches among a few levels does not count as rounded.
    """
    levels = np.unique(values[:_MOST_POINTS])
    return float(np.diff(levels).min() ** 2 / 12 / values.var()) if len(levels) >= _FEWEST_LEVELS else 0.0


def on_undetermined(candidate: Candidate, regressors: list[int]) -> Iterator[str]:
    """Yield a caution, if `undetermined` gave any `regressors`, that says why they are so and what would mend it.

    The cause is inferred from the signals that they are lags of.
    """
    if not regressors:
        return
    columns = candidate.pairs.settings.columns
    names = candidate.pairs.names(candidate.orders)
    lags = candidate.orders.lags(len(columns) - 1)
    involved = sorted({lags[index][0] for index in regressors})
    inputs = [repr(columns[signal]) for signal in involved if signal > 0]
    if inputs and 0 in involved:
        cause = f"input {' and '.join(inputs)} moves with the output, as under feedback"
        scope = "this loop alone, and not for another controller or an open loop"
        remedy = "add an independent signal, such as a random binary dither, to the input or the set point"
    elif inputs:
        cause = f"inputs {' and '.join(inputs)} move together" if inputs[1:] else f"input {inputs[0]} varies too little"
        scope, remedy = "such inputs alone", "drive each input with a random signal of its own, or lower --nb"
    else:
        cause, scope = "the output's lags repeat one another", "this record's motion alone"
        remedy = "lower --na, or excite the plant at more frequencies"
    yield (
        f"The coefficients of {', '.join(names[index] for index in regressors)} are not determined, because {cause}. "
        f"Others would predict as well here, so the certificate holds for {scope}. To determine them, {remedy}."
    )
