"""The coupling bound on β for several i.i.d. modes, by simulation. `qbjax.mixing.coupling` gives the formula.

Automatic spacings depend on these numbers, and stored results on those spacings. So the random draws and their order
must stay as they are.
"""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from qbjax._xla.barriers import materialize
from qbjax._xla.chunked import CHUNK, ChunkedSample
from qbjax.arrays import Array, PyTree

_GRAMIAN_STEPS = 12
"""Σ holds the noise of this many last steps, or of twice the size of the state if that is more."""
_MOST_STEPS = 1024
_STANDARD_ERRORS = 3.09
"""The normal quantile for a one-sided 99.9% limit."""
_MOST_RELATIVE_ERROR = 0.1
"""The simulation ends at the first lag whose standard error is above this share of its mean."""

Rows = list[Array]
"""A vector or a matrix for each sample, as a list of its rows, with the samples on the last axis."""


@dataclass(frozen=True)
class _SparseDynamics:
    """The matrices and noise of a `LinearDynamics`, with their sparsity, in the form that `ChunkedSample` compiles.

    `identity` is the structure that a compiled program depends on, and `numbers` are that program's arguments.
    """

    matrices: Array
    noise: Array
    sources: tuple[int | None, ...]
    """For each row of the state: the row that it merely copies, −1 if it gets noise alone, or otherwise None."""
    driven: tuple[int, ...]
    """The rows of the state that get noise."""

    @property
    def identity(self) -> tuple[object, ...]:
        return self.sources, self.driven

    def numbers(self) -> PyTree:
        return self.matrices, self.noise

    def with_numbers(self, numbers: PyTree) -> Self:
        return replace(self, matrices=numbers[0], noise=numbers[1])

    def advance(self, rows: Rows, modes: Array) -> Rows:
        """Multiply each sample by the matrix of its own mode, with no noise. `modes` has shape (CHUNK,)."""

        def next_row(index: int, source: int | None) -> Array:
            if source is not None:
                return rows[source] if source >= 0 else jnp.zeros_like(rows[0])
            weights = (
                jax.lax.select_n(modes, *(jnp.full(CHUNK, weight) for weight in column))
                for column in self.matrices[:, index].T
            )
            return cast(Array, sum(weight * row for weight, row in zip(weights, rows, strict=True)))

        return [next_row(index, source) for index, source in enumerate(self.sources)]


class SimulatedLimits:
    """Upper 99.9% confidence limits on the coupling bound at lags 1, 2, …, simulated only as far as they are asked for.

    `matrices` and `noise` are those of a `LinearDynamics`, and `radius` is its mean-square spectral radius.
    """

    def __init__(self, matrices: np.ndarray, noise: np.ndarray, radius: float) -> None:
        sources = tuple(map(_copied_row, matrices.swapaxes(0, 1)))
        self._start = partial(_limits, _SparseDynamics(matrices, noise, sources, tuple(np.flatnonzero(noise))), radius)
        self._progress: tuple[list[float], Iterator[float]] | None = None
        self._lock = threading.Lock()

    def up_to(self, lag: int) -> list[float]:
        """Return the limits at lags 1 to `lag`.

        There are fewer if the sample stops resolving the mean before that lag, and never more than `_MOST_STEPS`.
        """
        with self._lock:
            # The progress is cleared while the generator runs, so that an interrupt makes the next call start afresh.
            # An interrupted generator would look as if it had ended.
            known, rest = self._progress or ([], self._start())
            self._progress = None
            known += islice(rest, max(0, min(lag, _MOST_STEPS) - len(known)))
            self._progress = known, rest
            return known[:lag]


def _limits(dynamics: _SparseDynamics, radius: float) -> Iterator[float]:
    """Yield the confidence limit at each lag, never rising, until the relative standard error grows too large."""
    size = len(dynamics.noise)
    burn_in = size + math.ceil(math.log(1e-5) / math.log(max(radius, 0.1)))
    count = int(np.clip(2**27 // (burn_in * size**2), 2**10, 2**16))
    sample = ChunkedSample(dynamics, count, size=size, modes=len(dynamics.matrices), normals=len(dynamics.driven))
    least = 1.0
    for lag, (mean, square) in enumerate(_moments(sample, burn_in, max(_GRAMIAN_STEPS, 2 * size)), 1):
        error = math.sqrt(max(square - mean**2, 0) / count)
        if lag > 1 and error > _MOST_RELATIVE_ERROR * mean:
            return
        least = min(least, mean + _STANDARD_ERRORS * error)
        yield least


def _moments(sample: ChunkedSample, burn_in: int, window: int) -> Iterator[np.ndarray]:
    """Yield the sample's mean and mean square of the total variation between the two copies, lag by lag.

    Keeping only the noise of the last `window` steps shrinks Σ_k, so the bound stays valid. Those steps' map Σ^(−1/2) Φ
    is independent of the earlier ones: it is drawn once and serves every longer lag.
    """
    # Two burn-ins give each sample its two independent stationary states, s and s′.
    ends = []
    for _ in range(2):
        sample.carries = [None] * sample.groups
        list(sample.run(_burn_in_step, burn_in, begin=_at_rest))
        ends.append(sample.carries)
    sample.carries = list(zip(*ends, strict=True))
    sample.leave_normals_out()
    yield from sample.run(_widen_window, window, begin=_start_coupling)
    sample.carries = [(carry.gap, carry.reach) for carry in sample.carries]
    yield from sample.run(_lengthen_lag, _MOST_STEPS - window)


class _Coupling(NamedTuple):
    """What each sample carries while the window of steps grows."""

    gap: Rows
    """s − s′, the difference between the two copies' starting states."""
    product: Rows
    """Φ, the product of the modes' matrices so far."""
    root: Rows
    """The lower triangular L with L·Lᵀ = Σ, the covariance of the noise so far."""
    reach: Rows
    """L⁻¹ Φ, which maps the gap to the difference of the copies' means, in units of that noise."""


def _at_rest(dynamics: _SparseDynamics, _: None) -> Rows:
    """Return the zero state, from which a burn-in starts."""
    return list(jnp.zeros((len(dynamics.sources), CHUNK)))


def _start_coupling(dynamics: _SparseDynamics, ends: tuple[Rows, Rows]) -> _Coupling:
    """Start the coupling of two stationary states, with Φ = I and Σ = 0."""
    size = len(dynamics.sources)
    zeros = jnp.zeros((size, size, CHUNK))
    identity = zeros + jnp.eye(size)[..., None]
    return _Coupling(jax.tree.map(jnp.subtract, *ends), list(identity), list(zeros), list(zeros))


def _burn_in_step(dynamics: _SparseDynamics, state: Rows, modes: Array, normals: Array) -> tuple[Rows, None]:
    """Take one step of the burn-in, with noise."""
    state = dynamics.advance(state, modes)
    for row, values in zip(dynamics.driven, normals, strict=True):
        state[row] += dynamics.noise[row] * values
    return state, None


def _widen_window(dynamics: _SparseDynamics, old: _Coupling, modes: Array, _: Array) -> tuple[_Coupling, Array]:
    """Add one step to Φ and Σ, and return the new coupling and each sample's total variation.

    Gram-Schmidt on the rows of [A·L, fresh noise] gives the next L, and the same row operations turn Φ into L⁻¹Φ. While
    Σ is singular that is huge, so the total variation is 1.

    Without the calls of `materialize`, XLA would compute each intermediate row again wherever it is read.
    """
    size = len(old.gap)
    product = dynamics.advance(old.product, modes)
    fresh = jnp.diag(dynamics.noise)[:, np.array(dynamics.driven), None] + jnp.zeros(CHUNK)
    rows = materialize([jnp.concatenate(pair) for pair in zip(dynamics.advance(old.root, modes), fresh, strict=True)])
    product = materialize(product)
    reach = list(product)
    root = [[jnp.zeros(CHUNK)] * size for _ in range(size)]
    for i in range(size):
        root[i][i] = materialize(jnp.maximum(jnp.sqrt(sum(rows[i] ** 2)), 1e-100))
        scale = materialize(1 / root[i][i])
        direction = rows[i] * scale
        reach[i] = materialize(reach[i] * scale)
        for j in range(i + 1, size):
            root[j][i] = materialize(sum(rows[j] * direction))
            rows[j] = materialize(rows[j] - root[j][i] * direction)
            reach[j] = reach[j] - root[j][i] * reach[i]
    return _Coupling(old.gap, product, list(map(jnp.stack, root)), reach), _total_variation(reach, old.gap)


def _lengthen_lag(dynamics: _SparseDynamics, old: tuple[Rows, Rows], modes: Array, _: Array) -> tuple[PyTree, Array]:
    """Add one step before the window, which moves only the gap. Returns (gap, reach) and the total variations."""
    gap, reach = old
    gap = materialize(dynamics.advance(gap, modes))
    return (gap, reach), _total_variation(reach, gap)


def _total_variation(reach: Rows, gap: Rows) -> Array:
    """Return erf(‖reach · gap‖ / 2√2) for each sample: the total variation between the two copies' normal laws."""
    distance = jnp.sqrt(sum(sum(a * b for a, b in zip(row, gap, strict=True)) ** 2 for row in reach) / 8)
    # erf in float32 is far quicker, and precise enough. Near zero, where float32 would underflow, it is a line.
    return jnp.where(distance < 1e-4, distance * 2 / math.sqrt(math.pi), jax.lax.erf(distance.astype(np.float32)))


def _copied_row(row: np.ndarray) -> int | None:
    """Return a row's entry of `_SparseDynamics.sources`, from that row in every mode, of shape (modes, size)."""
    is_copy = (row == row[0]).all() and np.isin(row, (0, 1)).all() and row[0].sum() <= 1
    if not is_copy:
        return None
    return int(row[0].argmax()) if row.any() else -1
