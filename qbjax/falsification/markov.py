"""Dependent losses with known mixing: a hidden Markov chain sets the chance that the loss is high."""

import bisect
import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import log_softmax, logsumexp

from qbjax.bounds import Bound
from qbjax.falsification.bound_under_test import BoundUnderTest, Values
from qbjax.falsification.count_laws import CountLaw, inverted_law, tilt_toward_failure
from qbjax.falsification.evaluator import batch_of_arrays
from qbjax.falsification.setting import Setting, record_length
from qbjax.falsification.simulation import CountableProcess, Drawn
from qbjax.mixing.coefficients import chain_beta, chain_correlation, chain_mixing_time, stationary_law

_WIDEST_SPACING, _SHORTEST_IN_LANES = 10**6, 10**5
_MOST_COUNTED = 10**10
"""A power of a matrix loses a digit for each tenfold in the points, and this many leave five."""
_MOST_PRODUCTS = 2**22
"""The most multiplications in one product of matrices at every frequency: the frequencies times the states cubed."""
_WORK_OF_A_PRODUCT, _WORK_OF_A_STEP = 3e-8, 7e-8
"""The nominal seconds of one multiplication there, over all the squarings; and of one simulated step of one record."""


@dataclass(frozen=True)
class ChainProcess(CountableProcess):
    """Losses of two values, whose probabilities depend on the state of a Markov chain in its stationary law.

    With a `lag` above 1, that many independent chains take turns, so a loss depends only on those a multiple of `lag`
    steps away.
    """

    transition: tuple[tuple[float, ...], ...]
    """The transition matrix: row i is the law of the state that follows state i."""
    heads: tuple[float, ...]
    """For each state, the probability of the higher value."""
    values: tuple[float, float]
    template: str
    """The text of `describe`, in which {low} and {high} stand for the two values."""
    lag: int = 1
    has_path_risk: bool = False
    """Whether `draw` must give the path risk, and so take every step, where it could leap to the points in use."""

    can_tilt = True

    @cached_property
    def matrix(self) -> np.ndarray:
        return np.array(self.transition)

    @cached_property
    def law(self) -> np.ndarray:
        """The stationary law of the state, of shape (states,)."""
        return np.asarray(stationary_law(self.matrix))

    @property
    def risk(self) -> float:
        return float(self.mean_loss(self.law @ self.heads))

    def beta(self, lag: int, bits: int) -> float:
        """Return the mixing coefficient β at this lag, for the states of all 2ᴷ models together, with K = `bits`.

        It is exact for one chain. For several it is the sum over the chains, which is an upper bound.
        """
        return min(1.0, self.lag * 2.0**bits * chain_beta(self.matrix, -(-lag // self.lag)))

    def correlation(self, lag: int) -> float:
        """Return the maximal correlation ρ at this lag. For several independent chains it is the largest of theirs."""
        return chain_correlation(self.matrix, lag // self.lag)

    def mixing_time(self, bits: int) -> int:
        """Return the mixing time of the states of all 2ᴷ models: exact for one chain, and else an upper bound."""
        return self.lag * chain_mixing_time(self.matrix, 0.25 / (self.lag * 2.0**bits))

    def true_terms(self, bound: Bound, spacing: int, bits: int) -> dict[str, Any]:
        """Return β, and the constants that the bound needs, as `Setting.of` takes them."""
        constants: dict[str, Callable[[], float]] = {
            "correlation": partial(self.correlation, spacing),
            "mixing_time": partial(self.mixing_time, bits),
            "kappa": partial(self.kappa_at, float(self.law @ self.heads)),
        }
        needed = {name: constant() for name, constant in constants.items() if name in bound.needs}
        return needed | {"beta": self.beta(spacing, bits)}

    def is_countable(self, under_test: BoundUnderTest) -> bool:
        """Whether the rate can be exact. A path risk depends on the states visited, so it must be simulated."""
        return super().is_countable(under_test) and not self.has_path_risk

    def count_law(self, under_test: BoundUnderTest, setting: Setting, cells: int) -> CountLaw | None:
        if setting.points > _MOST_COUNTED:
            return None
        products = max(len(self.heads), 4) ** 3
        most_exact = min(4096, _MOST_PRODUCTS // products)
        cells = min(cells, max(2 * _MOST_PRODUCTS // products, 256))
        log_generating = partial(self.log_generating, points=setting.points, stride=setting.used.step or 1)

        def counting_work(exponents: np.ndarray) -> np.ndarray:
            under_test.work += 5e-4 + _WORK_OF_A_PRODUCT * products * len(exponents) / math.sqrt(len(self.heads))
            return log_generating(exponents)

        return inverted_law(counting_work, setting, cells, most_exact)

    def log_generating(self, exponents: np.ndarray, points: int, stride: int) -> np.ndarray:
        """Return ln E exp(s · count) for each s of `exponents`. The count is of highs at `points` times `stride` apart.

        It is a sum over the independent chains that those times meet, some of which get one point more than the rest.
        """
        chains, leap = self._leap(stride)
        length, longer = divmod(points, chains)
        step = leap * (1 + np.expm1(exponents)[:, None, None] * self.heads)
        weights, log_scale = _times_power(self.law, step, length)
        ends = [(chains - longer, weights.sum(1)), (longer, np.einsum("ei,eij->e", weights, step))]
        with np.errstate(divide="ignore"):
            return chains * log_scale + sum(count * np.log(np.where(end == 0, 1e-300, end)) for count, end in ends)

    def can_simulate(self, under_test: BoundUnderTest, setting: Setting) -> bool:
        if not self._can_leap(setting):
            return super().can_simulate(under_test, setting)
        return setting.block_length * max(len(self.heads), 4) ** 3 <= _MOST_PRODUCTS // 16

    def evaluate(self, under_test: BoundUnderTest, arrays: np.ndarray, setting: Setting) -> Values:
        steps = setting.entries if self._can_leap(setting) else setting.n
        under_test.work += 3e-3 + _WORK_OF_A_STEP * steps * max(len(arrays), batch_of_arrays(steps))
        under_test.work += _WORK_OF_A_PRODUCT * len(self.heads) ** 2.5 * (setting.block_length + 100)
        return super().evaluate(under_test, arrays, setting)

    def draw(self, rng: np.random.Generator, count: int, setting: Setting, *, is_tilted: bool = False) -> Drawn:
        can_leap = self._can_leap(setting)
        steps, stride, block = (
            (setting.entries, setting.used.step or 1, setting.block_length) if can_leap else (setting.n, 1, 1)
        )
        log_generating = partial(self.log_generating, points=steps * block, stride=stride)
        tilt = tilt_toward_failure(log_generating, setting) if is_tilted else 0.0
        states, highs, log_weights = self._walk(rng, count, steps, stride, block, tilt)
        if can_leap:
            return Drawn(np.asarray(self.mean_loss(highs / block)), math.nan, log_weights)
        path_risks = self.mean_loss((self.matrix @ self.heads)[states].mean(1))
        return Drawn(self.arrays_of(highs > 0, setting), path_risks, log_weights)

    def describe(self, loss_max: float) -> str:
        return self.template.format(low=f"{self.values[0] * loss_max:g}", high=f"{self.values[1] * loss_max:g}")

    def system_table(self, loss_max: float) -> dict[str, Any]:
        chain = {"transition": list(map(list, self.transition)), "law": self.law.tolist(), "lag": self.lag}
        return {"kind": "Chain", "values": [v * loss_max for v in self.values], "heads": list(self.heads), **chain}

    def _can_leap(self, setting: Setting) -> bool:
        """Whether a record can be drawn an entry of its array at a time, each a point or a block of one chain."""
        return not self.has_path_risk and 1 in (self.lag, setting.block_length)

    def _leap(self, stride: int) -> tuple[int, np.ndarray]:
        """Return how many chains take turns at times that are `stride` apart, and the matrix of each between turns."""
        common = math.gcd(stride, self.lag)
        power = np.linalg.matrix_power(self.matrix, stride // common)
        return self.lag // common, power / power.sum(1, keepdims=True)

    def _walk(
        self, rng: np.random.Generator, count: int, steps: int, stride: int, block: int, tilt: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draw `count` records of so many `steps`, each of which holds `block` points that are `stride` apart.

        Returns the state before each step and the number of highs in it, both of shape (count, steps), and each
        record's log weight. The draws favour a high by the factor e^tilt, and the states that lead to highs likewise.
        """
        chains, leap = self._leap(stride)
        turns, states = -(-steps // chains), len(self.heads)
        # log_kernel[i, j, c] is the log probability of going from state i to j in one step, with c highs on the way.
        roots = np.exp(-2j * np.pi * np.arange((block + 1) // 2 + 1) / (block + 1))
        powers = np.linalg.matrix_power(leap * (1 + (roots[:, None, None] - 1) * self.heads), block)
        kernel = np.fft.irfft(powers, block + 1, axis=0).transpose(1, 2, 0)
        log_kernel = np.where(kernel > 1e-14, np.log(np.maximum(kernel, 1e-14)), -1e6)
        tilted = log_kernel + tilt * np.arange(block + 1)
        ahead = logsumexp(tilted, 2)
        for _ in range(turns.bit_length() if tilt else 0):
            ahead = logsumexp(ahead[:, :, None] + ahead, 1)
        promise = logsumexp(ahead, 1)
        log_law = np.log(np.maximum(self.law, 1e-300))
        log_start = log_softmax(log_law + promise)
        log_moves = log_softmax((tilted + promise[:, None]).reshape(states, -1), 1)

        # One sorted table serves every state: the moves from state i share out the interval from i to i + 1.
        edges = (np.minimum(np.exp(log_moves).cumsum(1), 1) + np.arange(states)[:, None]).ravel()
        targets = np.arange(len(edges)) // (block + 1) % states
        first = rng.choice(states, (count, chains), p=np.exp(log_start))
        moves = _moves(edges, targets, first, (1 - 1e-9) * rng.random((turns, count, chains)))
        moves = moves.transpose(1, 0, 2).reshape(count, -1)[:, :steps]
        log_weights = np.zeros(count)
        if tilt:
            log_ratios = log_kernel.ravel() - log_moves.ravel()
            log_weights = (log_law - log_start)[first[:, :steps]].sum(1) + log_ratios[moves].sum(1)
        return moves // (states * (block + 1)), moves % (block + 1), log_weights


def _moves(edges: np.ndarray, targets: np.ndarray, first: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Return the moves that `uniforms`, of shape (turns, …), pick from the table `edges`, from the states `first` on.

    Move m leads to the state `targets[m]`. A long walk is cut into lanes, which run side by side. Each is first run
    from every state, to learn where the next one starts.
    """

    def run(state: np.ndarray, uniforms: np.ndarray) -> Iterator[np.ndarray]:
        for row in uniforms:
            yield (move := np.searchsorted(edges, state + row, "right"))
            state = targets[move]

    if len(uniforms) < _SHORTEST_IN_LANES:
        return np.array(list(run(first, uniforms)))
    lanes = math.gcd(len(uniforms), 100)
    rows = uniforms.reshape(lanes, -1, *first.shape).swapaxes(0, 1)
    ends = targets[deque(run(np.unique(targets).reshape(-1, *[1] * (rows.ndim - 1)), rows), maxlen=1)[0]]
    firsts = [first]
    for lane in range(lanes - 1):
        firsts.append(np.take_along_axis(ends[:, lane], firsts[-1][None], 0)[0])
    return np.array(list(run(np.array(firsts), rows))).swapaxes(0, 1).reshape(uniforms.shape)


def _times_power(vector: np.ndarray, matrices: np.ndarray, power: int) -> tuple[np.ndarray, np.ndarray]:
    """Return vector · matrix^power for each of a stack of matrices, as a vector of size 1 and the log of its scale."""
    result = np.tile(vector, (len(matrices), 1, 1))
    log_scale, log_matrix_scale = np.zeros((2, len(matrices)))

    def rescaled(stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scale = np.maximum(abs(stack).max((1, 2)), 1e-300)
        return stack / scale[:, None, None], np.log(scale)

    while power:
        if power & 1:
            result, gained = rescaled(result @ matrices)
            log_scale = log_scale + log_matrix_scale + gained
        power >>= 1
        if power:
            matrices, gained = rescaled(matrices @ matrices)
            log_matrix_scale = 2 * log_matrix_scale + gained
    return result[:, 0], log_scale


def spacing_for(
    bound: Bound, chain: ChainProcess, *, size: int, bits: int, delta: float, mixing_share: float
) -> int | None:
    """Return the least spacing at which mixing costs no more than `mixing_share` of δ.

    If the bound needs the maximal correlation ρ, that must be at most `mixing_share` too. Returns None if no spacing
    below `_WIDEST_SPACING` will do.
    """

    def is_enough(spacing: int) -> bool:
        if "correlation" in bound.needs and chain.correlation(spacing) > mixing_share:
            return False
        beta = chain.beta(spacing, bits) if bound.needs_mixing else 0
        return bound.mixing_cost(record_length(bound, size, spacing), spacing, beta) <= mixing_share * delta

    spacing = bisect.bisect_left(range(_WIDEST_SPACING), True, lo=1, key=is_enough)
    return spacing if spacing < _WIDEST_SPACING else None
