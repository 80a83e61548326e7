"""ARX regressors of a record, and their fit in float64."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from qbjax._xla.products import grams, moments
from qbjax.arrays import Array
from qbjax.certification.outliers import Outlier, outliers_in, touches, without
from qbjax.certification.settings import Settings
from qbjax.deployment.running import Orders, Series, ends_of_forecasts
from qbjax.errors import InputError
from qbjax.models import Linear
from qbjax.models.least_squares import assign, correction, inverted
from qbjax.records.reader import MeasuredRecord

MOST_REGRESSOR_VALUES = 2 * 10**8

_QR_ROWS = 2**16
_SEARCH_POINTS = 2**17
_RESTARTS = 64
_CHOICE_POINTS = 2**18


@dataclass(frozen=True)
class Pairs:
    """The pairs (regressors, output) of a record, and their division into a training part and a judged part.

    A pair is named by the row of its output. Every candidate order has the same pairs: in each experiment they start
    where the longest window of lags is full. The *judged* pairs are those that the bounds are on: the held-out ones, or
    all if none is held out. Without a held-out part, all are training pairs too.
    """

    record: MeasuredRecord
    settings: Settings
    _latest: dict[tuple[int, int], Array] = field(default_factory=dict, init=False, repr=False)
    """The last result of `regressors`, under its (na, nb)."""

    def __post_init__(self) -> None:
        size = self.settings.modes * len(self.names(max(self.settings.na), max(self.settings.nb)))
        is_short = len(self.y) <= size or self.training <= size
        if len(self.y) * size > MOST_REGRESSOR_VALUES:
            raise InputError(
                f"{len(self.y):,} rows times {size} coefficients is over {MOST_REGRESSOR_VALUES:,}; "
                "lower the orders, or use --rows or --decimate"
            )
        if is_short or not len(self.judged_times) or not len(self.training_times):
            parts = f" in {self.record.experiments:,} experiments" * (self.record.experiments > 1)
            raise InputError(
                f"{len(self.record.y):,} rows{parts} are too few for {size} coefficients"
                f"{f' and a horizon of {self.settings.horizon:,}' * (self.settings.horizon > 1)}; "
                "lower the orders, or check --rows, --decimate, --delay, --holdout and --horizon"
                + ". If the record has no real breaks, give --no-split-at-breaks"
                * bool(parts)
            )

    @property
    def start(self) -> int:
        """The number of rows at the start of each experiment that give no pair."""
        return self.longest.start

    @property
    def longest(self) -> Orders:
        """The largest orders that the settings list."""
        return self.orders(max(self.settings.na), max(self.settings.nb))

    def orders(self, na: int, nb: int) -> Orders:
        return Orders(na, nb, self.settings.delay)

    @property
    def series(self) -> Series:
        return Series(self.record.y, self.record.inputs)

    @cached_property
    def rows(self) -> Array:
        """The row of each pair's output."""
        return np.flatnonzero(self.record.ages >= self.start)

    @cached_property
    def y(self) -> Array:
        """The output of each pair."""
        return self.record.y[self.rows]

    @property
    def training(self) -> int:
        """How many pairs, from the first, the fit and the choices may look at."""
        return round(len(self.y) * (1 - (self.settings.holdout or 0)))

    @cached_property
    def training_outliers(self) -> list[Outlier]:
        """The outliers of the training part, found without a look at any held-out part."""
        return self._outliers_among(self.rows[: self.training])

    @cached_property
    def outliers(self) -> list[Outlier]:
        """The outliers of the whole record."""
        return self._outliers_among(self.rows) if self.settings.holdout else self.training_outliers

    @cached_property
    def fitted_rows(self) -> Array:
        """The rows of the training pairs that hold no outlier."""
        rows = self.rows[: self.training]
        return rows[~touches(self.training_outliers, self.series, rows, self.longest)]

    @cached_property
    def measured_rows(self) -> Array:
        """The judged rows that hold no outlier, on which the model's quality is measured."""
        return without(self.outliers, self.series, self.judged_rows, self.longest, self.settings.horizon)

    @property
    def judged_rows(self) -> Array:
        """The rows of the pairs that the bounds are on, outliers included."""
        return self.rows[self.training if self.settings.holdout else 0 :]

    @cached_property
    def judged_times(self) -> Array:
        """The judged rows at which a forecast over the whole horizon ends, having begun among the judged rows."""
        return ends_of_forecasts(self.judged_rows, self.settings.horizon)

    @cached_property
    def training_times(self) -> Array:
        """The rows at which the forecasts end that choices are made on.

        Any rule of choice leaves the bound valid, so of a long record this is a random sample.
        """
        times = ends_of_forecasts(self.fitted_rows, self.settings.horizon)
        if len(times) > _CHOICE_POINTS:
            return times[np.sort(np.random.default_rng(0).integers(len(times), size=_CHOICE_POINTS))]
        return times

    def last_output(self, times: Array) -> Array:
        """Return the latest output that a forecast for each of `times` knows: the one a horizon earlier."""
        return self.record.y[times - self.settings.horizon]

    def names(self, na: int, nb: int) -> list[str]:
        """Return the name of each regressor, such as `y[t-1]`, or `1` for the intercept."""
        return [name for name, _, _ in self._terms(na, nb)]

    def regressors(self, na: int, nb: int) -> Array:
        """Return the regressors, of shape (regressors, fitted rows): the y lags, each input's lags, any intercept.

        The last result is cached, since each width of bits asks for it again.
        """
        if (na, nb) not in self._latest:
            self._latest.clear()
            self._latest[na, nb] = np.stack([series[self.fitted_rows - lag] for _, series, lag in self._terms(na, nb)])
        return self._latest[na, nb]

    def _outliers_among(self, rows: Array) -> list[Outlier]:
        return [] if self.settings.fit_outliers else outliers_in(self.series, rows, self.longest, self.settings.modes)

    def _terms(self, na: int, nb: int) -> list[tuple[str, Array, int]]:
        """Return the name, the signal and the lag of each regressor."""
        settings, record = self.settings, self.record
        lagged = [(settings.output, record.y, range(1, na + 1))]
        lagged += [
            (name, u, range(settings.delay, settings.delay + nb))
            for name, u in zip(settings.input, record.inputs, strict=True)
        ]
        terms = [(f"{name}[t-{lag}]", series, lag) for name, series, lags in lagged for lag in lags]
        return terms + [("1", np.broadcast_to(1.0, record.y.shape), 0)] * settings.intercept


def fit(regressors: Array, y: Array, modes: int) -> Array:
    """Fit `y`, of shape (rows,), to `regressors`, of shape (d, rows), and return coefficients of shape (modes, d).

    It runs the same fits as a study, on regressors that a QR factorisation has made orthonormal.
    """
    whiten = _orthonormaliser(regressors)
    white = whiten @ regressors
    weights = Linear().fit(None, white.T, y)
    if modes > 1:
        # Modes differ in what one shared model leaves over, which may be 10⁻⁶ of y: too little for float32.
        weights = weights + _fit_modes(white, y - weights[0] @ white, modes)
    return weights @ whiten


def _orthonormaliser(regressors: Array) -> Array:
    """Return the (d, d) matrix that makes the regressors orthogonal, each with a mean square of 1.

    A direction that the data do not excite gets a row of zeros.
    """
    size, singular_values, directions = scaled_svd(regressors)
    is_excited, count = singular_values > 1e-12 * singular_values[0], regressors.shape[1]
    return (is_excited * count**0.5 / np.where(is_excited, singular_values, 1))[:, None] * directions / size


def scaled_svd(regressors: Array) -> tuple[Array, Array, Array]:
    """Return each regressor's norm, and the singular values and directions of the regressors divided by those norms.

    `regressors` has shape (d, rows). QR factorisations of blocks of rows keep the memory small, and the digits that a
    Gram matrix would lose.
    """
    size = np.sqrt(np.einsum("in,in->i", regressors, regressors))
    size[size == 0] = 1
    starts = range(0, regressors.shape[1], _QR_ROWS)
    blocks = [np.linalg.qr(regressors[:, start : start + _QR_ROWS].T / size, mode="r") for start in starts]
    _, singular_values, directions = np.linalg.svd(np.concatenate(blocks), full_matrices=False)
    return size, singular_values, directions


def _fit_modes(x: Array, y: Array, modes: int) -> Array:
    """Fit a switched linear model to `x`, of shape (d, rows), and return coefficients of shape (modes, d).

    A search with restarts runs in float32 on a sample of the rows. Its result is refined in float64 on all of them, by
    turns assigning each row to a mode and fitting each mode.
    """
    import jax

    from qbjax.models import Switched

    sample = np.random.default_rng(0).permutation(len(y))[:_SEARCH_POINTS]
    scale = y.std() or 1.0
    with jax.enable_x64(False), jax.default_matmul_precision("highest"):
        search = jax.jit(Switched(modes=modes, restarts=_RESTARTS, steps=150).fit)
        weights = scale * np.asarray(search(jax.random.key(0), x[:, sample].T, y[sample] / scale), float)
    for _ in range(int(np.clip(10**8 // (x.size * modes), 2, 100))):
        assigned_modes, residual = assign(weights, x, y)
        change = correction(inverted(grams(x, assigned_modes, modes)), moments(x, assigned_modes, residual, modes))
        weights = weights + change
        if abs(change).max() <= 1e-9 * scale:
            break
    return weights
