"""For each family, the function that turns the choices of one case into its `Probe`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from qbjax.falsification.attempt import Probe
from qbjax.falsification.bound_under_test import BoundUnderTest
from qbjax.falsification.departures import DriftingProcess, HeldProcess
from qbjax.falsification.independent import CoinProcess, SkewedProcess, probe_finite
from qbjax.falsification.markov import ChainProcess, spacing_for
from qbjax.falsification.setting import LONGEST_RECORD, LONGEST_STUDY, Setting
from qbjax.falsification.simulation import confirming_draws
from qbjax.falsification.stopping import probe_stopping


def finite(
    under_test: BoundUnderTest,
    rng: np.random.Generator,
    *,
    values: tuple[float, ...],
    centre: tuple[float, ...],
    **numbers: Any,
) -> Probe | None:
    """Probe independent losses on two or three `values`. Returns None if it would take too long to confirm a rate."""
    setting = Setting.of(under_test.bound, **numbers)
    if setting.points > under_test.most_points * (1 + under_test.reads_array) or setting.n > LONGEST_STUDY:
        return None
    # Confirming sums over every likely count of the higher value, or pair of counts of the two higher values.
    likely_counts = min(setting.points + 1, 15 * math.sqrt(setting.points))
    samples = likely_counts if len(values) == 2 else likely_counts**2 / 2
    if samples > 2 * confirming_draws(under_test, setting):
        return None
    return probe_finite(under_test, setting, rng, values, centre)


def coin(
    kind: type[CoinProcess],
    under_test: BoundUnderTest,
    rng: np.random.Generator,
    *,
    values: tuple[float, float],
    heads: float,
    **numbers: Any,
) -> Probe | None:
    process = kind(values, heads)
    setting = Setting.of(under_test.bound, kappa=process.kappa_at(heads), **numbers)
    is_too_long = setting.n > LONGEST_RECORD or (setting.points > under_test.most_points and not under_test.reads_array)
    return None if is_too_long else process.probe(under_test, setting, rng)


def skewed(
    under_test: BoundUnderTest, rng: np.random.Generator, *, values: tuple[float, float], power: float, **numbers: Any
) -> Probe | None:
    """Probe continuous losses. Returns None if the bound needs a κ, and they have none."""
    process = SkewedProcess(*values, power)
    if "kappa" in under_test.bound.needs and process.kappa == math.inf:
        return None
    return process.simulated_probe(under_test, Setting.of(under_test.bound, kappa=process.kappa, **numbers), rng)


def pareto(
    under_test: BoundUnderTest, rng: np.random.Generator, *, least: float, power: float, rare: float, **numbers: Any
) -> Probe | None:
    """Probe losses with no maximum: `least` + `rare` · (U^power − 1), for a negative power."""
    return skewed(under_test, rng, values=(least - rare, least), power=power, **numbers)


def on_chain(
    make_chain: Callable[..., ChainProcess],
    under_test: BoundUnderTest,
    rng: np.random.Generator,
    *,
    size: int,
    bits: int,
    delta: float,
    loss_max: float,
    mixing_share: float,
    **shape: Any,
) -> Probe | None:
    """Probe the chain `make_chain(**shape)`, giving the bound the chain's true β, ρ, mixing time and κ.

    The spacing is the least at which mixing takes at most `mixing_share` of δ. Returns None if there is no such
    spacing, or if the record would be too long.
    """
    bound = under_test.bound
    chain = replace(make_chain(**shape), has_path_risk=bound.target == "path")
    numbers: dict[str, Any] = {"size": size, "bits": bits, "delta": delta}
    under_test.work += 2e-3 * bound.has_spacing
    spacing = spacing_for(bound, chain, mixing_share=mixing_share, **numbers) if bound.has_spacing else 1
    if spacing is None:
        return None
    setting = Setting.of(bound, loss_max=loss_max, spacing=spacing, **numbers, **chain.true_terms(bound, spacing, bits))
    if setting.n > LONGEST_RECORD or (setting.points > under_test.most_points and not under_test.reads_array):
        return None
    return chain.probe(under_test, setting, rng)


def drifting(
    under_test: BoundUnderTest,
    rng: np.random.Generator,
    *,
    values: tuple[float, float],
    before: float,
    after: float,
    change: float,
    **numbers: Any,
) -> Probe | None:
    """Probe a coin whose bias goes from `before` to `after`, once the share `change` of the record has passed."""
    setting = Setting.of(under_test.bound, **numbers)
    times = range(setting.n)[setting.used]
    process = DriftingProcess(values, (before, after), round(change * times.stop), times)
    return process.probe(under_test, setting, rng)


def held(
    under_test: BoundUnderTest,
    rng: np.random.Generator,
    *,
    values: tuple[float, float],
    heads: float,
    horizon: int,
    size: int,
    **numbers: Any,
) -> Probe | None:
    """Probe `size` tosses of a coin, each of which settles `horizon` losses in a row."""
    setting = Setting.of(under_test.bound, size=size * horizon, horizon=horizon, **numbers)
    return HeldProcess(values, heads, horizon).probe(under_test, setting, rng)


def stopping(
    under_test: BoundUnderTest, rng: np.random.Generator, *, high: float, heads: float, **numbers: Any
) -> Probe:
    return probe_stopping(under_test, Setting.of(under_test.bound, **numbers), rng, high, heads)
