"""Independent losses: two or three values, whose rates are exact, long records of a coin, and continuous laws."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit, gammaln, logit, logsumexp, softmax, xlogy

from qbjax.falsification.attempt import Attempt, Chance, Probe, Process, any_model
from qbjax.falsification.bound_under_test import BoundUnderTest, Values
from qbjax.falsification.count_laws import CountLaw, binomial_law, tilt_toward_failure
from qbjax.falsification.evaluator import BATCH
from qbjax.falsification.setting import Setting
from qbjax.falsification.simulation import (
    CountableProcess,
    Drawn,
    SimulatedProcess,
    confirming_draws,
    samples_of_a_case,
)

_LIKELIEST, _EVENLY_SPREAD = 8, 16
_ORDERS = 4
"""How many random orders of each sample stand for all its orders, if the bound depends on the order."""
_NEGLIGIBLE = 1e-13
"""A sample this much rarer than δ/2ᴷ is left out of a sum. A million such samples add up to 10⁻⁷ of δ."""
_HALF_OF_THE_EDGES = np.concatenate([[0], np.geomspace(2.0**-20, 0.5, 39)])
_EDGES = np.concatenate([_HALF_OF_THE_EDGES, 1 - _HALF_OF_THE_EDGES[-2::-1]])
"""The bins of a uniform draw, whose probabilities a tilt changes. They narrow toward 0 and 1, where rare losses lie."""


@dataclass(frozen=True)
class FiniteProcess(Process):
    """Independent losses that take the ascending `values` with the probabilities `law`.

    A sample is given by its *counts*: how often each value occurs in it. Their law is multinomial.
    """

    values: tuple[float, ...]
    law: tuple[float, ...]

    def chance(
        self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator, draws_factor: int = 1
    ) -> Chance:
        """Sum the probabilities of the samples that violate. If the bound reads the array, test fresh orders too."""
        counts, values = self._likely_samples(under_test, setting, rng)
        masses = self._masses(counts)
        violates = values.violated_by(self._risk)
        computed = Chance(min(1.0, float(masses[violates].sum())), is_exact=True)
        if not under_test.reads_array:
            return computed

        # That sum saw each sample in one order. Fresh orders are drawn: of any sample, or of the few that matter.
        draws = draws_factor * confirming_draws(under_test, setting)
        is_rare = 0 < computed.value < 1e-3
        heeds_order = under_test.heeds_order(setting.block_length)
        if computed.value and (is_rare or not heeds_order):
            drawn = rng.choice(counts[violates], draws, p=masses[violates] / masses[violates].sum())
            scope = computed.value
        else:
            drawn = rng.multinomial(setting.points, self.law, draws)
            scope = 1.0
        estimate = (
            scope * under_test.on_counts(np.array(self.values), drawn, setting, rng).violated_by(self._risk).mean()
        )
        return Chance(estimate, draws, scope, is_exact=not heeds_order and estimate == computed.value)

    def rounded(self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator) -> Self:
        """Round the probabilities to the fewest decimals that keep 60% of the rate's excess over δ."""
        counts, values = self._likely_samples(under_test, setting, rng)

        def excess(process: FiniteProcess) -> float:
            chance = process._masses(counts)[values.violated_by(process._risk)].sum()
            return any_model(chance, setting.bits) - setting.delta

        for scale in 10.0 ** np.arange(1, 9):
            # The higher values are rounded in the direction in which the risk still violates.
            upper_part = abs(np.ceil(setting.sign * np.array(self.law[1:]) * scale - 1e-6))
            law = np.array([scale - upper_part.sum(), *upper_part]) / scale
            shorter = replace(self, law=tuple(law.tolist()))
            is_lawful = law[0] >= 0 and _moment_slack(law, np.array(self.values), under_test, setting) >= 0
            if is_lawful and excess(shorter) >= 0.6 * excess(self):
                return shorter
        return self

    def describe(self, loss_max: float) -> str:
        (lowest, _), *others = [(value * loss_max, p) for value, p in zip(self.values, self.law, strict=True) if p]
        if not others:
            return f"every loss is {lowest:g}"
        listed = ", or ".join(f"{value:g} with probability {p:.8g}" for value, p in reversed(others))
        return f"the losses are independent, each {listed}, and else {lowest:g}"

    def system_table(self, loss_max: float) -> dict[str, Any]:
        return {"kind": "Finite", "values": [value * loss_max for value in self.values], "law": list(self.law)}

    @property
    def _risk(self) -> float:
        return float(np.dot(self.law, self.values))

    def _masses(self, counts: np.ndarray) -> np.ndarray:
        """Return the multinomial probability of each row of `counts`, which has the shape (samples, values)."""
        return np.exp(_log_orderings(counts) + xlogy(counts, self.law).sum(1))

    def _likely_samples(
        self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator
    ) -> tuple[np.ndarray, Values]:
        """Return the counts, (samples, values), of each sample likely enough to matter, and the bound on each."""
        counts = _all_counts(setting.points, [np.arange(setting.points + 1)] * (len(self.values) - 1))
        counts = counts[self._masses(counts) > _NEGLIGIBLE * setting.delta / 2.0**setting.bits]
        return counts, under_test.on_counts(np.array(self.values), counts, setting, rng)


def probe_finite(
    under_test: BoundUnderTest,
    setting: Setting,
    rng: np.random.Generator,
    values: tuple[float, ...],
    centre: tuple[float, ...],
) -> Probe:
    """Return a probe that finds the law on `values` under which the bound fails most often.

    The bound is evaluated once, on a window of samples in which the values above the lowest have about the shares
    `centre`. Samples outside that window count as covered, so the rate can only be too low. For a lower bound, the
    values are signed and so taken from the highest down.
    """
    points, sign = setting.points, setting.sign
    losses = np.array(values)[::sign]
    levels = sign * losses
    orders = _ORDERS if under_test.heeds_order(setting.block_length) else 1
    samples = samples_of_a_case(under_test, setting)
    window_size = samples // (_ORDERS if under_test.reads_array and points > 100 else orders)
    widths = [window_size] if len(values) == 2 else [max(window_size // 8, 2), 8]
    starts = [
        np.clip(round(share * points) - width // 2, 0, max(0, points + 1 - width))
        for share, width in zip(centre, widths, strict=True)
    ]
    counts = _all_counts(points, [start + np.arange(width) for start, width in zip(starts, widths, strict=True)])
    if orders > 1 and len(values) == 2 and points <= 20:  # short samples are cheap, and their order matters most
        orders = max(orders, min(8 * BATCH, under_test.affordable(setting, 0.02)) // len(counts))
    counts = np.repeat(counts, orders, 0)
    on_counts = under_test.on_counts(losses, counts, setting, rng)
    log_orderings = _log_orderings(counts) - np.log(orders)

    def probe(width_share: float) -> Attempt:
        under_test.work += 3e-4 * len(values) - 2e-4
        covered = on_counts.covered(width_share)
        # The worst risk lies just past the bound on some sample.
        risks = np.clip(covered + 1e-9 * abs(covered), on_counts.empirical, levels[-1])
        laws = _likeliest_laws(levels, counts / points, risks)
        if "kappa" in under_test.bound.needs:
            laws = _within_kappa(laws, losses, float(setting.terms.kappa))
        log_likelihoods = np.where(laws @ levels > covered, log_orderings + xlogy(counts, laws).sum(1), -np.inf)
        spread = np.linspace(0, np.flatnonzero(np.isfinite(log_likelihoods)).max(initial=0), _EVENLY_SPREAD, dtype=int)
        # Each sample proposes one law. Only the likeliest proposals, and an even spread of others, are summed in full.
        laws = laws[np.union1d(np.argsort(log_likelihoods)[-_LIKELIEST:], spread)]
        masses = np.exp(log_orderings + np.einsum("lv,sv->ls", np.log(np.maximum(laws, 1e-300)), counts))
        chances = (masses * ((laws @ levels)[:, None] > covered)).sum(1)
        worst = chances.argmax()
        process = FiniteProcess(values, tuple(laws[worst, ::sign].tolist()))
        return Attempt(process, setting, Chance(min(1.0, float(chances[worst]))))

    return probe


@dataclass(frozen=True)
class CoinProcess(CountableProcess):
    """Independent losses that are high with probability `heads`, in records too long to sum over every count."""

    values: tuple[float, float]
    heads: float

    can_tilt = True

    @property
    def risk(self) -> float:
        return float(self.mean_loss(self.heads))

    def count_law(self, under_test: BoundUnderTest, setting: Setting, cells: int) -> CountLaw:
        under_test.work += 1e-6 * cells
        return binomial_law(setting, self.heads, cells)

    def draw(self, rng: np.random.Generator, count: int, setting: Setting, *, is_tilted: bool = False) -> Drawn:
        def log_generating(tilts: np.ndarray | float) -> np.ndarray:
            return setting.points * np.log1p(self.heads * np.expm1(tilts))

        tilt = tilt_toward_failure(log_generating, setting) if is_tilted else 0.0
        heads, shape, block = expit(logit(self.heads) + tilt), (count, setting.entries), setting.block_length
        highs = rng.random(shape) < heads if block == 1 else rng.binomial(block, heads, shape)
        return Drawn(np.asarray(self.mean_loss(highs / block)), self.risk, log_generating(tilt) - tilt * highs.sum(1))

    def can_simulate(self, under_test: BoundUnderTest, setting: Setting) -> bool:
        return True

    def describe(self, loss_max: float) -> str:
        return FiniteProcess(self.values, (1 - self.heads, self.heads)).describe(loss_max)

    def system_table(self, loss_max: float) -> dict[str, Any]:
        return FiniteProcess(self.values, (1 - self.heads, self.heads)).system_table(loss_max)


@dataclass(frozen=True)
class SkewedProcess(SimulatedProcess):
    """Independent continuous losses, each usual + (rare − usual) · U^power for a U that is uniform on (0, 1].

    With a power between −1 and 0 they have no maximum, and Pareto's tail with the index −1/power.
    """

    usual: float
    rare: float
    power: float

    can_tilt = True

    def draw(self, rng: np.random.Generator, count: int, setting: Setting, *, is_tilted: bool = False) -> Drawn:
        uniforms, log_weights = 1 - rng.random((count, setting.points)), np.zeros(count)
        if is_tilted:
            widths, typical = np.diff(_EDGES), self._losses((_EDGES[1:] + _EDGES[:-1]) / 2)
            typical = (typical - self.risk) / math.sqrt(widths @ (typical - self.risk) ** 2)
            tilt = tilt_toward_failure(
                lambda tilts: setting.points * logsumexp(tilts[:, None] * typical, 1, widths), setting
            )
            chances = softmax(np.log(widths) + tilt * typical)
            bins = rng.choice(len(widths), uniforms.shape, p=chances)
            uniforms = _EDGES[bins] + widths[bins] * uniforms
            log_weights = np.log(widths / np.maximum(chances, 1e-300))[bins].sum(1)
        return Drawn(self._losses(uniforms), self.risk, log_weights)

    def evaluate(self, under_test: BoundUnderTest, arrays: np.ndarray, setting: Setting) -> Values:
        under_test.work += 6e-8 * arrays.size
        return super().evaluate(under_test, arrays, setting)

    def _losses(self, uniforms: np.ndarray) -> np.ndarray:
        return self.usual + (self.rare - self.usual) * uniforms**self.power

    @property
    def risk(self) -> float:
        return self.usual + (self.rare - self.usual) / (self.power + 1)

    @property
    def kappa(self) -> float:
        """κ = E[loss²] / E[loss]², which is infinite under a tail that is heavy enough."""
        if self.power <= -0.5:
            return math.inf
        variance = (self.rare - self.usual) ** 2 * (1 / (2 * self.power + 1) - 1 / (self.power + 1) ** 2)
        return 1 + variance / self.risk**2

    def describe(self, loss_max: float) -> str:
        start, slope = self.usual * loss_max, (self.rare - self.usual) * loss_max
        offset = f"{start:g} {'+' if slope > 0 else '−'} " if start else ""
        return f"the losses are independent, each {offset}{abs(slope):g}·U^{self.power:g} for a U uniform on [0, 1]"

    def system_table(self, loss_max: float) -> dict[str, Any]:
        return {"kind": "Skewed", "usual": self.usual * loss_max, "rare": self.rare * loss_max, "power": self.power}


def _moment_slack(laws: np.ndarray, values: np.ndarray, under_test: BoundUnderTest, setting: Setting) -> Any:
    """Return κ · risk² − E loss² for each law, which the bound assumes is not negative; or 0 if it needs no κ."""
    return setting.terms.kappa * (laws @ values) ** 2 - laws @ values**2 if "kappa" in under_test.bound.needs else 0


def _within_kappa(laws: np.ndarray, values: np.ndarray, kappa: float) -> np.ndarray:
    """Return the laws, each with just enough of its probability moved to the highest value that E loss² ≤ κ · risk².

    The shortfall is a quadratic in the share that is moved, and it is negative once all is.
    """
    top, means, squares = values.max(), laws @ values, laws @ values**2
    a, c = kappa * (top - means) ** 2, np.minimum(kappa * means**2 - squares, 0)
    b = 2 * kappa * means * (top - means) - (top**2 - squares)
    root = (np.sqrt(b**2 - 4 * a * c) - b) / np.maximum(2 * a, 1e-300)
    moved = np.where(c < 0, np.minimum(root + 1e-9, 1), 0)[:, None]
    return (1 - moved) * laws + moved * (values == top)


def _all_counts(points: int, higher_counts: list[np.ndarray]) -> np.ndarray:
    """Return the counts, of shape (samples, values), for each way to combine these counts of the higher values.

    The lowest value, in column 0, takes the rest of the `points`. Combinations of more than `points` are dropped.
    """
    higher = np.stack(np.meshgrid(*higher_counts, indexing="ij"), -1).reshape(-1, len(higher_counts))
    counts = np.column_stack([points - higher.sum(1), higher])
    return counts[counts[:, 0] >= 0]


def _log_orderings(counts: np.ndarray) -> np.ndarray:
    """Return the log of the multinomial coefficient of each row of `counts`: the number of its orders."""
    return gammaln(counts.sum(1) + 1) - gammaln(counts + 1).sum(1)


def _likeliest_laws(values: np.ndarray, shares: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """For each sample, return the law on `values` that has the given risk and makes the sample likeliest.

    That law is pᵢ = shareᵢ / (1 − λ(vᵢ − risk)). With two values the risk alone fixes it, and with three λ is found by
    bisection. `shares` and the result have the shape (samples, values), and `risks` has the shape (samples,).
    """
    above_lowest = values - values[0]
    middle = np.zeros((len(risks), 0))  # the probability of the middle value, if there is one
    if len(values) == 3:
        gaps = values - risks[:, None]
        gaps /= np.maximum(gaps[:, -1:], 1e-12)  # so that λ lies in [0, 1)
        tilt = np.full((len(risks), 1), 0.5)
        for step in 0.5 ** np.arange(2, 16):
            tilt -= step * np.sign((shares * gaps / (1 - tilt * gaps)).sum(1, keepdims=True))
        middle = (shares / (1 - tilt * gaps))[:, 1:2]
    highest = np.maximum(risks - values[0] - middle @ above_lowest[1:-1], 0) / above_lowest[-1]
    laws = np.maximum(np.column_stack([1 - middle.sum(1) - highest, middle, highest]), 0)
    return laws / laws.sum(1, keepdims=True)
