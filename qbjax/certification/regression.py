"""The pairs of a record that `certify` fits on and bounds on, and the float64 fit of linear modes to them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from qbjax.certification.outliers import Outlier, holds_outlier, outliers_in, times_without
from qbjax.certification.settings import Settings
from qbjax.errors import InputError
from qbjax.models.least_squares import assign, least_squares, scaled_svd
from qbjax.records.arx import Orders, Signals, ends_of_forecasts, with_intercept
from qbjax.records.reader import MeasuredRecord

MOST_REGRESSOR_VALUES = 2 * 10**8

_CUTOFF = 1e-12
"""A direction counts as not excited if its singular value is at most this share of the largest."""
_CUTOFF_IN_A_MODE = 4e-8
"""The same within one mode, whose regressors hold the rounding errors of having been made orthonormal."""
_SEARCH_POINTS = 2**17
_RESTARTS = 64
_CHOICE_POINTS = 2**18


@dataclass(frozen=True)
class ArxPairs:
    """The pairs (regressors, output) of a record, and their division into a training part and a judged part.

    A pair is named by the row of its output. Every candidate order has the same pairs: in each experiment they start
    where the longest window of lags is full. The *judged* pairs are those that the bounds are on: the held-out ones, or
    all if none is held out. Without a held-out part, all are training pairs too.
    """

    record: MeasuredRecord
    settings: Settings
    _latest: dict[Orders, np.ndarray] = field(default_factory=dict, init=False, repr=False)
    """The last result of `regressors`, under its orders."""

    def __post_init__(self) -> None:
        size = self.settings.modes * len(self.names(self.longest))
        is_short = len(self.y) <= size or self.training <= size
        if len(self.y) * size > MOST_REGRESSOR_VALUES:
            raise InputError(
                f"{len(self.y):,} rows times {size} coefficients is over {MOST_REGRESSOR_VALUES:,}; "
                "lower the orders, or use --rows or --decimate"
            )
        if is_short or not len(self.judged_times) or not len(self.training_times):
            is_split = self.record.experiments > 1
            experiments = f" in {self.record.experiments:,} experiments" if is_split else ""
            horizon = f" and a horizon of {self.settings.horizon:,}" if self.settings.horizon > 1 else ""
            on_breaks = ". If the record has no real breaks, give --no-split-at-breaks" if is_split else ""
            raise InputError(
                f"{len(self.record.y):,} rows{experiments} are too few for {size} coefficients{horizon}; "
                f"lower the orders, or check --rows, --decimate, --delay, --holdout and --horizon{on_breaks}"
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
    def signals(self) -> Signals:
        return self.record.signals

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each pair's output."""
        return np.flatnonzero(self.record.ages >= self.start)

    @cached_property
    def y(self) -> np.ndarray:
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
    def fitted_rows(self) -> np.ndarray:
        """The rows of the training pairs that hold no outlier."""
        rows = self.rows[: self.training]
        return rows[~holds_outlier(self.training_outliers, self.signals, rows, self.longest)]

    @cached_property
    def measured_rows(self) -> np.ndarray:
        """The judged rows that hold no outlier, on which the model's quality is measured."""
        return times_without(self.outliers, self.signals, self.judged_rows, self.longest, self.settings.horizon)

    @property
    def judged_rows(self) -> np.ndarray:
        """The rows of the pairs that the bounds are on, outliers included."""
        return self.rows[self.training if self.settings.holdout else 0 :]

    @cached_property
    def judged_times(self) -> np.ndarray:
        """The judged rows at which a forecast over the whole horizon ends, having begun among the judged rows."""
        return ends_of_forecasts(self.judged_rows, self.settings.horizon)

    @cached_property
    def training_times(self) -> np.ndarray:
        """The rows at which the forecasts end that choices are made on.

        Any rule of choice leaves the bound valid, so of a long record this is a random sample.
        """
        times = ends_of_forecasts(self.fitted_rows, self.settings.horizon)
        if len(times) > _CHOICE_POINTS:
            return times[np.sort(np.random.default_rng(0).integers(len(times), size=_CHOICE_POINTS))]
        return times

    def last_output(self, times: np.ndarray) -> np.ndarray:
        """Return the latest output that a forecast for each of `times` knows: the one a horizon earlier."""
        return self.record.y[times - self.settings.horizon]

    def names(self, orders: Orders) -> list[str]:
        """Return the name of each regressor, such as `y[t-1]`, or `1` for the intercept."""
        names = orders.names(self.settings.columns)
        return [*names, "1"] if self.settings.intercept else names

    def regressors(self, orders: Orders) -> np.ndarray:
        """Return the regressors, of shape (regressors, fitted rows): the y lags, each input's lags, any intercept.

        The last result is cached, since each width of bits asks for it again.
        """
        if orders not in self._latest:
            self._latest.clear()
            lagged = orders.regressors(self.signals, self.fitted_rows)
            self._latest[orders] = with_intercept(lagged) if self.settings.intercept else lagged
        return self._latest[orders]

    def _outliers_among(self, rows: np.ndarray) -> list[Outlier]:
        return [] if self.settings.fit_outliers else outliers_in(self.signals, rows, self.longest, self.settings.modes)


def fit_modes(regressors: np.ndarray, y: np.ndarray, modes: int) -> np.ndarray:
    """Fit `y`, of shape (rows,), to `regressors`, of shape (d, rows), and return coefficients of shape (modes, d)."""
    if modes == 1:
        return least_squares(regressors, y, cutoff=_CUTOFF)[None]
    # The search for modes is in float32, so it gets orthonormal regressors. It also gets only what one shared model
    # leaves over, since the modes may differ by as little as 10⁻⁶ of y.
    whitening = _whitening(regressors)
    white = whitening @ regressors
    shared = least_squares(white, y)
    return (shared + _fit_switched(white, y - shared @ white, modes)) @ whitening


def _whitening(regressors: np.ndarray) -> np.ndarray:
    """Return the (d, d) matrix that makes the regressors orthogonal, each with a mean square of 1.

    A direction that the data do not excite gets a row of zeros.
    """
    norms, singular_values, directions = scaled_svd(regressors)
    is_excited = singular_values > _CUTOFF * singular_values[0]
    gains = is_excited * regressors.shape[1] ** 0.5 / np.where(is_excited, singular_values, 1)
    return gains[:, None] * directions / norms


def _fit_switched(x: np.ndarray, y: np.ndarray, modes: int) -> np.ndarray:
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
        assigned_modes, residuals = map(np.asarray, assign(weights, x, y))
        # Each mode is fitted to its residuals, so a direction that its rows do not excite keeps its weight.
        masks = [assigned_modes == mode for mode in range(modes)]
        change = np.array([least_squares(x[:, mask], residuals[mask], cutoff=_CUTOFF_IN_A_MODE) for mask in masks])
        weights = weights + change
        if abs(change).max() <= 1e-9 * scale:
            break
    return weights
