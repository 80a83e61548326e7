"""Dependent losses with a known mixing coefficient β: a hidden Markov chain sets the chance that the loss is high."""

import bisect
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import gcd
from typing import Any

import numpy as np

from qbjax.bounds import Bound
from qbjax.falsification.bound_under_test import BoundUnderTest
from qbjax.falsification.setting import Setting, record_length
from qbjax.falsification.simulation import CountableProcess
from qbjax.mixing.coefficients import chain_beta, chain_correlation, stationary_law

_WIDEST_SPACING = 10**4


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

    @cached_property
    def law(self) -> np.ndarray:
        """The stationary law of the state, of shape (states,)."""
        return np.asarray(stationary_law(np.array(self.transition)))

    @property
    def risk(self) -> float:
        return float(self.mean_loss(self.law @ self.heads))

    def beta(self, lag: int, bits: int) -> float:
        """Return the mixing coefficient β at this lag, for the states of all 2ᴷ models together, with K = `bits`.

        It is exact for one chain. For several it is the sum over the chains, which is an upper bound.
        """
        return min(1.0, self.lag * 2.0**bits * chain_beta(np.array(self.transition), -(-lag // self.lag)))

    def correlation(self, lag: int) -> float:
        """Return the maximal correlation ρ at this lag. For several independent chains it is the largest of theirs."""
        return chain_correlation(np.array(self.transition), lag // self.lag)

    @property
    def kappa(self) -> float:
        """κ = E[loss²] / E[loss]², in the stationary law."""
        share = self.law @ self.heads
        return float(np.dot([1 - share, share], np.square(self.values))) / self.risk**2

    def draw(self, rng: np.random.Generator, count: int, n: int) -> tuple[np.ndarray, np.ndarray | float]:
        heads = np.array(self.heads)
        edges = np.cumsum(self.transition, 1)[:, :-1]
        steps = -(-n // self.lag)
        states = [rng.choice(len(heads), (count, self.lag), p=self.law)]
        for uniform in rng.random((steps, count, self.lag, 1)):
            states.append((uniform >= edges[states[-1]]).sum(-1))
        path = np.stack(states, 1).reshape(count, -1)
        is_high = rng.random((count, n)) < heads[path[:, self.lag : self.lag + n]]
        expected = (np.array(self.transition) @ heads)[path[:, :n]].mean(1)
        return np.where(is_high, self.values[1], self.values[0]), self.mean_loss(expected)

    def is_countable(self, under_test: BoundUnderTest) -> bool:
        """Whether the rate can be exact. A path risk depends on the states visited, so it must be simulated."""
        return super().is_countable(under_test) and under_test.bound.target == "stationary"

    def masses(self, setting: Setting) -> np.ndarray:
        return self.count_law(setting.points, setting.used.step or 1)

    def count_law(self, points: int, stride: int) -> np.ndarray:
        """Return the law of the number of high losses at the `points` times 0, stride, 2·stride, ….

        The result has the shape (points + 1,). The count's generating function is evaluated at the roots of unity, as a
        product over the independent chains that those times meet, and is then inverted by an FFT.
        """
        common = gcd(stride, self.lag)
        lengths = Counter(np.bincount(np.arange(points) % (self.lag // common)).tolist())
        roots = np.exp(-2j * np.pi * np.arange((points + 1) // 2 + 1) / (points + 1))
        step = np.linalg.matrix_power(self.transition, stride // common) * (1 + (roots[:, None, None] - 1) * self.heads)
        factors = [(self.law @ np.linalg.matrix_power(step, length)).sum(1) ** k for length, k in lengths.items()]
        return np.fft.irfft(np.prod(factors, 0), points + 1)

    def describe(self, loss_max: float) -> str:
        return self.template.format(low=f"{self.values[0] * loss_max:g}", high=f"{self.values[1] * loss_max:g}")

    def system_table(self, loss_max: float) -> dict[str, Any]:
        chain = {"transition": list(map(list, self.transition)), "law": self.law.tolist(), "lag": self.lag}
        return {"kind": "Chain", "values": [v * loss_max for v in self.values], "heads": list(self.heads), **chain}


def spacing_for(
    bound: Bound, chain: ChainProcess, *, size: int, bits: int, delta: float, mixing_share: float
) -> int | None:
    """Return the least spacing at which mixing costs no more than `mixing_share` of δ.

    If the bound needs the maximal correlation ρ, that must be at most `mixing_share` too. Returns None if no spacing
    below `_WIDEST_SPACING` will do.
    """

    def is_enough(spacing: int) -> bool:
        cost = bound.mixing_cost(record_length(bound, size, spacing), spacing, chain.beta(spacing, bits))
        if not cost <= mixing_share * delta:
            return False
        return "correlation" not in bound.needs or chain.correlation(spacing) <= mixing_share

    spacing = bisect.bisect_left(range(_WIDEST_SPACING), True, lo=1, key=is_enough)
    return spacing if spacing < _WIDEST_SPACING else None


def sticky(values: tuple[float, float], speed: float, share: float) -> ChainProcess:
    """Return a chain whose loss is redrawn with probability `speed` at each step, and is otherwise kept.

    A redrawn loss is high with probability `share`.
    """
    up, down = round(speed * share, 12), round(speed * (1 - share), 12)
    template = (
        f"the loss switches from {{low}} to {{high}} with probability {up:g} at each step, and back with {down:g}"
    )
    return ChainProcess(_two_states(up, down), (0.0, 1.0), values, template)


def bursts(values: tuple[float, float], length: int, rarity: int, background: float) -> ChainProcess:
    """Return a chain with bursts of high losses that last `length` steps on average.

    The calm spells between them are `rarity` times as long, and in those a loss is high with probability `background`.
    """
    template = (
        f"the loss is {_coin(background)}, except in bursts of {{high}} that last {length:,} steps on average "
        f"and start with probability {1 / (length * rarity):g} at each step"
    )
    return ChainProcess(_two_states(1 / (length * rarity), 1 / length), (background, 1.0), values, template)


def periodic(values: tuple[float, float], period: int, slip: float, chances: tuple[float, float]) -> ChainProcess:
    """Return a chain that cycles through `period` phases, and misses a tick with probability `slip`.

    The loss is high with probability chances[1] in the first phase, and chances[0] in the others.
    """
    transition = slip * np.eye(period) + (1 - slip) * np.roll(np.eye(period), 1, 1)
    template = (
        f"the loss is {_coin(chances[1])} in the first phase of a clock of period {period} and {_coin(chances[0])} "
        f"in any other, and the clock misses a tick with probability {slip:g}"
    )
    return ChainProcess(
        tuple(map(tuple, transition.tolist())), (chances[1],) + (chances[0],) * (period - 1), values, template
    )


def hidden(values: tuple[float, float], flip: float, disguise: tuple[tuple[float, float], int]) -> ChainProcess:
    """Return a chain of two slow regimes, whose correlation is masked by coin tosses or moved out to a long lag.

    `flip` is the probability that the regime changes. `disguise` holds each regime's probability of a high loss, and
    then the chain's `lag`.
    """
    chances, lag = disguise
    regime = f"repeats that of {lag} steps before, but flips" if lag > 1 else "flips at each step"
    template = (
        f"the loss is {_coin(chances[0])} in one regime and {_coin(chances[1])} in the other, "
        f"and the regime {regime} with probability {flip:g}"
    )
    return ChainProcess(_two_states(flip, flip), chances, values, template, lag)


def windows(values: tuple[float, float], width: int, heads: float) -> ChainProcess:
    """Return a chain whose loss is high if any of the last `width` tosses of a coin showed heads.

    β is 0 from the lag `width` on. The state is the age of the last head, up to `width`.
    """
    transition = (1 - heads) * np.eye(width + 1, k=1)
    transition[-1, -1] = 1 - heads
    transition[:, 0] = heads
    template = (
        f"a coin shows heads with probability {heads:g} at each step, and the loss is {{high}} if any of its last "
        f"{width} tosses did, and else {{low}}"
    )
    return ChainProcess(tuple(map(tuple, transition.tolist())), (1.0,) * width + (0.0,), values, template)


def _coin(heads: float) -> str:
    """Describe a loss that is high with probability `heads`, as a piece of a chain's `template`."""
    return {0.0: "{low}", 1.0: "{high}"}.get(heads, f"a coin ({{high}} with probability {heads:g}, and else {{low}})")


def _two_states(up: float, down: float) -> tuple[tuple[float, ...], ...]:
    return (1 - up, up), (down, 1 - down)
