"""Independent losses: two or three values, whose rates are exact, and skewed continuous laws."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import gammaln, xlogy

from qbjax.falsification.attempt import Attempt, Chance, Probe, Process, any_model, largest_covered_risk
from qbjax.falsification.bound_under_test import BATCH, BoundUnderTest
from qbjax.falsification.setting import Setting
from qbjax.falsification.simulation import SimulatedProcess, confirming_draws

_LIKELIEST, _EVENLY_SPREAD = 8, 16
_ORDERS = 4
"""How many random orders of each sample stand for all its orders, if the bound depends on the order."""
_NEGLIGIBLE = 1e-13
"""A sample this much rarer than δ/2ᴷ is left out of a sum. A million such samples add up to 10⁻⁷ of δ."""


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
        counts, covered = self._likely_samples(under_test, setting, rng)
        masses = self._masses(counts)
        violates = self._risk > covered
        computed = Chance(min(1.0, float(masses[violates].sum())), is_exact=True)
        if not under_test.reads_array:
            return computed

        # That sum saw each sample in one order. Fresh orders are drawn: of any sample, or of the few that matter.
        draws = draws_factor * confirming_draws(under_test, setting)
        is_rare = 0 < computed.value < 1e-3
        if computed.value and (is_rare or under_test.ignores_order):
            drawn = rng.choice(counts[violates], draws, p=masses[violates] / masses[violates].sum())
            scope = computed.value
        else:
            drawn = rng.multinomial(setting.points, self.law, draws)
            scope = 1.0
        upper = under_test.on_counts(np.array(self.values), drawn, setting, rng)
        estimate = scope * (self._risk > largest_covered_risk(upper)).mean()
        return Chance(estimate, draws, scope, is_exact=under_test.ignores_order and estimate == computed.value)

    def rounded(self, under_test: BoundUnderTest, setting: Setting, rng: np.random.Generator) -> Self:
        """Round the probabilities to the fewest decimals that keep 60% of the rate's excess over δ."""
        counts, covered = self._likely_samples(under_test, setting, rng)

        def excess(process: FiniteProcess) -> float:
            chance = process._masses(counts)[process._risk > covered].sum()
            return any_model(chance, setting.bits) - setting.delta

        for scale in 10.0 ** np.arange(1, 9):
            upper_part = np.ceil(np.array(self.law[1:]) * scale - 1e-6)  # up, so that the risk still violates
            law = np.array([scale - upper_part.sum(), *upper_part]) / scale
            shorter = replace(self, law=tuple(law.tolist()))
            if law[0] >= 0 and excess(shorter) >= 0.6 * excess(self):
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
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return every sample that is likely enough to matter, and the largest risk that the bound covers on each.

        The shapes are (samples, values), of counts, and (samples,).
        """
        counts = _all_counts(setting.points, [np.arange(setting.points + 1)] * (len(self.values) - 1))
        counts = counts[self._masses(counts) > _NEGLIGIBLE * setting.delta / 2.0**setting.bits]
        return counts, largest_covered_risk(under_test.on_counts(np.array(self.values), counts, setting, rng))


def probe_finite(
    under_test: BoundUnderTest,
    setting: Setting,
    rng: np.random.Generator,
    values: tuple[float, ...],
    centre: tuple[float, ...],
) -> Probe:
    """Return a probe that finds the law on `values` under which the bound fails most often.

    The bound is evaluated once, on a window of samples in which the values above the lowest have about the shares
    `centre`. Samples outside that window count as covered, so the rate can only be too low.
    """
    points, levels = setting.points, np.array(values)
    orders = 1 if under_test.ignores_order else _ORDERS
    window_size = BATCH // (_ORDERS if under_test.reads_array and points > 100 else orders)
    widths = [window_size] if len(values) == 2 else [window_size // 8, 8]
    starts = [
        np.clip(round(share * points) - width // 2, 0, max(0, points + 1 - width))
        for share, width in zip(centre, widths, strict=True)
    ]
    counts = _all_counts(points, [start + np.arange(width) for start, width in zip(starts, widths, strict=True)])
    if orders > 1 and len(values) == 2 and points <= 20:  # short samples are cheap, and their order matters most
        orders = 8 * BATCH // len(counts)
    counts = np.repeat(counts, orders, 0)
    upper = under_test.on_counts(levels, counts, setting, rng)
    empirical = counts @ levels / points
    log_orderings = _log_orderings(counts) - np.log(orders)
    # E loss² is at most the highest value times the risk, so from this risk up the bound's κ is true.
    least_risk = levels[-1] / setting.terms.kappa if "kappa" in under_test.bound.needs else 0

    def probe(width_share: float) -> Attempt:
        """Return the case on which the bound, narrowed to this share of its width, fails most often."""
        covered = largest_covered_risk(upper, empirical, width_share)
        # The worst risk lies just above the bound on some sample.
        risks = np.clip(covered * (1 + 1e-9), np.maximum(empirical, least_risk * (1 + 1e-9)), levels[-1])
        laws = _likeliest_laws(levels, counts / points, risks)
        laws[laws @ levels < least_risk] = levels == levels[-1]
        log_likelihoods = np.where(risks > covered, log_orderings + xlogy(counts, laws).sum(1), -np.inf)
        spread = np.linspace(0, np.flatnonzero(np.isfinite(log_likelihoods)).max(initial=0), _EVENLY_SPREAD, dtype=int)
        # Each sample proposes one law. Only the likeliest proposals, and an even spread of others, are summed in full.
        laws = laws[np.union1d(np.argsort(log_likelihoods)[-_LIKELIEST:], spread)]
        masses = np.exp(log_orderings + np.einsum("lv,sv->ls", np.log(np.maximum(laws, 1e-300)), counts))
        chances = (masses * ((laws @ levels)[:, None] > covered)).sum(1)
        worst = chances.argmax()
        process = FiniteProcess(values, tuple(laws[worst].tolist()))
        return Attempt(process, setting, Chance(min(1.0, float(chances[worst]))))

    return probe


@dataclass(frozen=True)
class SkewedProcess(SimulatedProcess):
    """Independent continuous losses, each usual + (rare − usual) · U^power for a U that is uniform on [0, 1]."""

    usual: float
    rare: float
    power: float

    def draw(self, rng: np.random.Generator, count: int, n: int) -> tuple[np.ndarray, float]:
        return self.usual + (self.rare - self.usual) * rng.random((count, n)) ** self.power, self.risk

    @property
    def risk(self) -> float:
        return self.usual + (self.rare - self.usual) / (self.power + 1)

    @property
    def kappa(self) -> float:
        """κ = E[loss²] / E[loss]²."""
        variance = (self.rare - self.usual) ** 2 * (1 / (2 * self.power + 1) - 1 / (self.power + 1) ** 2)
        return 1 + variance / self.risk**2

    def describe(self, loss_max: float) -> str:
        start, slope = self.usual * loss_max, (self.rare - self.usual) * loss_max
        offset = f"{start:g} {'+' if slope > 0 else '−'} " if start else ""
        return f"the losses are independent, each {offset}{abs(slope):g}·U^{self.power:g} for a U uniform on [0, 1]"

    def system_table(self, loss_max: float) -> dict[str, Any]:
        return {"kind": "Skewed", "usual": self.usual * loss_max, "rare": self.rare * loss_max, "power": self.power}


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
