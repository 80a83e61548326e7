"""The families of processes, and the choices that the search has in each.

Every loss is M times the square of a short binary fraction, and M is such a square too. A study then gets the same
losses to the last bit, as squared errors in float32.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product
from typing import Any

from qbjax.bounds.needs import HORIZON, NOT_STATIONARY, UNBOUNDED
from qbjax.falsification import chains, probes
from qbjax.falsification.attempt import Probe
from qbjax.falsification.bound_under_test import BoundUnderTest
from qbjax.falsification.evaluator import LONGEST_ARRAY
from qbjax.falsification.independent import CoinProcess
from qbjax.falsification.rare_orders import SplitCoinProcess

SearchAxes = Mapping[str, Sequence[Any]]
"""For each choice that the search makes, or *axis*, its options, with the plainest first."""

USUALLY_PLAIN = ("loss_max", "rare", "spacing", "leftover", "values", "high")
"""Few bounds go wrong along these axes alone, so the search favours their plainer options."""

_ROOTS_IN_128THS = (0, 128, 64, 96, 32, 112, 80, 48, 16, *range(8, 128, 16), 4, 124, 2, 126, 1, 127)
_LEVELS = tuple((root / 128) ** 2 for root in _ROOTS_IN_128THS)
_PAIRS, _TRIPLES = ([tuple(sorted(levels)) for levels in combinations(_LEVELS, count)] for count in (2, 3))
_MAXIMA = (1.0, 36.0, 0.25, 4.0, 10_000.0, 1 / 64, 2.0**-12)
_ARRAY_SIZES = (2, 5, 20, 100, 1000, 10**4, 10**5, 10**6)
"""The only sizes for a bound that needs whole arrays, since it is compiled anew for each length."""

_EXACT: SearchAxes = {
    "bits": (0, 1, 2, 4, 8, 10, 16, 32, 64),
    "delta": (0.05, 0.01, 0.2, 0.5, 1e-3, 1e-6, 1e-9),
    "loss_max": _MAXIMA,
    "spacing": (1, 2, 10, 100),
    "leftover": (False, True),
}
_SIMULATED: SearchAxes = {
    "size": (5, 20, 100, 1000),
    "bits": (0, 2, 10, 64),
    "delta": (0.05, 0.01, 0.2, 1e-3, 1e-9),
    "loss_max": _MAXIMA,
}
_CHAINS: SearchAxes = {
    **_SIMULATED,
    "size": (2, 5, 20, 50, 100, 300, 1000, 10**4, 10**5, 10**6, 10**8),
    "mixing_share": (0.5, 0.1, 0.9),  # the share of δ that mixing may take, which sets the spacing
    "values": [*_PAIRS[:4], (0.25, 1.0), (0.5625, 1.0), (0.25, 0.5625)],
}
_SHARES = (0.5, 0.1, 0.9, 0.01, 0.02, 0.03, 0.05, 0.07, 0.15, 0.2, 0.3, 0.4, 0.6, 0.7, 0.75, 0.79, 0.85, 0.94, 0.98)
_LONG_HEADS = (0.5, 0.3, 0.1, 0.7, 0.9, 0.99, *(10.0**-power * digit for power in range(2, 11) for digit in (3, 1)))
_DEEP_AND_LONG = {"size": 10**6, "bits": 0, "delta": 1e-9}
"""Where a wrong variance or a wrong effective size shows most on a chain, and little is paid for mixing."""
_KAPPAS = (3.0, 1.1, 1.5, 6.0, 10.0, 30.0, 100.0, 1000.0)
_CHANCES = ((0.0, 1.0), (0.0, 0.5), (0.4, 0.6), (0.5, 1.0), (0.05, 0.2))
_DISGUISES = [(chances, 1) for chances in _CHANCES[1:]] + list(product(_CHANCES[:2], (7, 23, 101)))


@dataclass(frozen=True)
class Family:
    """A kind of loss process, with the choices that the search has within it.

    Attributes:
        cases: how many cases are drawn at an effort of 1.
        work: the nominal seconds after which no more are drawn, at an effort of up to 1. A quick bound needs fewer.
        is_independent: whether its losses are independent.
        needs_path: whether it is tried only on bounds on the path risk that assume nothing of the process.
        needs_order: whether it is tried only on bounds that heed the order of the losses.
        longest_array: the largest size for a bound that needs whole arrays.
    """

    name: str
    axes: SearchAxes
    probe: Callable[..., Probe | None]
    """Takes the bound under test, a random generator, and an option for each axis as keywords.

    It returns the `Probe` of that case, or None if the case cannot be tried.
    """
    cases: int
    work: float = 2.5
    fixed_lines: Sequence[tuple[Mapping[str, Any], str]] = ()
    """Lines of cases that are tried first. Each fixes the option on some axes, and names an axis to run along.

    The other axes keep their first option.
    """
    is_independent: bool = False
    needs_path: bool = False
    needs_order: bool = False
    longest_array: int = LONGEST_ARRAY
    departure: str | None = None
    """If set, the family is tried only on a bound that allows this departure from the paper's setting."""

    def cases_for(self, under_test: BoundUnderTest, effort: float) -> int:
        """Return how many cases to draw. On independent losses, a bound that reads the array gets a third as many."""
        return math.ceil(effort * self.cases / (3 if under_test.reads_array and self.is_independent else 1))

    def axes_for(self, under_test: BoundUnderTest, delta: float | None) -> SearchAxes:
        """Return the axes as they apply to this bound, with δ fixed if `delta` is given.

        Sizes that the bound cannot be shown are dropped, and an axis that it does not use keeps its first option. A
        bound for unbounded losses is mostly told that M is infinite.
        """
        axes = dict(self.axes) | ({} if delta is None else {"delta": (delta,)})
        sizes = [size for size in axes["size"] if size in _ARRAY_SIZES or not under_test.reads_array]
        most = under_test.most_points_if(self.longest_array)
        axes["size"] = [size for size in sizes if size <= most and (under_test.heeds_order() or not self.needs_order)]
        if UNBOUNDED in under_test.bound.allows:
            axes["loss_max"] = list(dict.fromkeys([math.inf, *axes["loss_max"]]))
        # One pair of blocks pays nothing for mixing, however slow.
        if under_test.bound.points == "blocks" and not self.is_independent:
            axes["size"] = [*axes["size"], 1]
        if "kappa" in under_test.bound.needs and self.probe is probes.finite:  # the other processes state their true κ
            axes["kappa"] = _KAPPAS
        if "correlation" in under_test.bound.needs and "mixing_share" in axes:  # ρ may be near 1, as at the lag 1
            axes["mixing_share"] = [*axes["mixing_share"], 0.99, 0.9999]
        unused = [] if under_test.bound.has_spacing else ["spacing", "leftover", "mixing_share"]
        if under_test.bound.is_held_out:
            unused.append("bits")
        return {name: options[:1] if name in unused else options for name, options in axes.items()}


_FAMILIES = (
    Family(
        "two values",
        {
            "size": (2, 3, 5, 10, 20, 50, 100, 200, 1000, 10**4, 10**5, 10**6),
            **_EXACT,
            "values": _PAIRS,
            "centre": [(share,) for share in (0, *_SHARES, 1)],
        },
        probes.finite,
        cases=2400,
        work=8,
        # The longest records, where a wrong constant, rate in n or rounding of the losses has least slack.
        fixed_lines=(
            ({"size": 10**6, "bits": 64, "delta": 1e-9}, "centre"),
            ({"size": 10**6}, "centre"),
            ({"size": 10**6, "centre": (1,)}, "values"),
        ),
        is_independent=True,
    ),
    Family(
        "three values",
        {
            "size": (2, 5, 10, 20, 50, 100, 200),
            **_EXACT,
            "values": _TRIPLES,
            "centre": ((0, 0), (0.5, 0), (1, 0), (0.2, 0.1), (0.7, 0.1), (0.3, 0.3), (0.1, 0.7)),
        },
        probes.finite,
        cases=1200,
        work=4,
        is_independent=True,
    ),
    Family(
        "continuous",
        {
            **_SIMULATED,
            "values": ((0.0, 1.0), (1.0, 0.0), (0.25, 1.0), (0.0, 0.25), (0.5625, 0.0)),
            "power": (1, 3, 10, 30, 100, 1000),
        },
        probes.skewed,
        cases=100,
        is_independent=True,
    ),
    Family(
        "long records",
        {
            "size": (10**5, 10**6, 10**7, 10**8, 10**9, 10**10, 10**11, 5 * 10**11, 10**12),
            **_EXACT,
            "values": _PAIRS,
            "heads": _LONG_HEADS,
        },
        partial(probes.coin, CoinProcess),
        cases=400,
        fixed_lines=(
            ({"bits": 64, "delta": 1e-9}, "size"),
            ({}, "size"),
            ({"size": 10**10, "bits": 64, "delta": 1e-9}, "heads"),
        ),
        is_independent=True,
        longest_array=10**6,
    ),
    Family(
        "heavy tails",
        {
            **_SIMULATED,
            "loss_max": (math.inf,),
            "least": (0.0, 1.0),
            "rare": (1.0, 1 / 64, 36.0, 10_000.0),
            "power": (-0.4, -0.25, -0.1, -0.48, -0.6, -0.9),
        },
        probes.pareto,
        cases=100,
        is_independent=True,
        departure=UNBOUNDED,
    ),
    Family(
        "sticky chains",
        {**_CHAINS, "speed": (0.02, 0.2, 0.002, 0.5, 0.0002), "share": (*_SHARES, 0.999, 0.001, 0.9999, 0.0001)},
        partial(probes.on_chain, chains.sticky),
        fixed_lines=(
            ({"size": 1, "speed": 0.0002, "delta": 0.2}, "share"),  # these two are all but frozen
            ({"size": 1000, "speed": 0.0002, "delta": 0.2}, "share"),
            (_DEEP_AND_LONG, "speed"),
            (_DEEP_AND_LONG | {"size": 10**8}, "speed"),
            ({"delta": 1e-9, "share": 0.9999}, "size"),  # a rare value that lasts costs less than its length suggests
            ({"delta": 1e-9, "share": 0.0001}, "size"),
        ),
        cases=150,
        work=4,
        longest_array=10**5,
    ),
    Family(
        "rare bursts",
        {**_CHAINS, "length": (100, 10, 1000), "rarity": (10, 2, 100), "background": (0, 0.5, 0.1, 0.01)},
        partial(probes.on_chain, chains.bursts),
        cases=120,
    ),
    Family(
        "periodic chains",
        {**_CHAINS, "period": (2, 3, 4, 8), "slip": (0.01, 0.1, 0.001), "chances": (*_CHANCES, (1.0, 0.0))},
        partial(probes.on_chain, chains.periodic),
        cases=150,
    ),
    Family(
        "moving windows",
        {**_CHAINS, "mixing_share": (0.001,), "width": (2, 3, 5, 8, 16), "heads": _SHARES[:12]},
        partial(probes.on_chain, chains.windows),
        fixed_lines=(
            (_DEEP_AND_LONG | {"width": 8}, "heads"),
            (_DEEP_AND_LONG | {"size": 10**8, "heads": 0.1}, "width"),
        ),
        cases=80,
    ),
    Family(
        "random walks",
        {
            **_CHAINS,
            "rungs": (4, 8, 16, 32),
            "pace": (0.5, 0.1, 0.9),
            "bias": (0, -2, 2, -6),
            "top": (0.5, 0.25, 0.0, 0.75),
        },
        partial(probes.on_chain, chains.ladder),
        fixed_lines=((_DEEP_AND_LONG, "rungs"),),
        cases=60,
    ),
    Family(
        "hidden dependence",
        {**_CHAINS, "flip": (0.01, 0.1, 0.001, 0.0001), "disguise": _DISGUISES},
        partial(probes.on_chain, chains.hidden),
        fixed_lines=((_DEEP_AND_LONG, "disguise"),),
        cases=150,
        longest_array=10**5,
    ),
    Family(
        "reacting to the past",
        {
            "size": (5, 20, 100, 1000),
            **{name: _EXACT[name] for name in ("bits", "delta", "loss_max")},
            "high": _LEVELS[1:5],
            "heads": (0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.9),
        },
        probes.stopping,
        cases=300,
        needs_path=True,
    ),
    Family(
        "drifting coins",
        {
            "size": (5, 20, 100, 1000),
            **{name: _EXACT[name] for name in ("bits", "delta", "loss_max", "spacing")},
            "values": _CHAINS["values"],
            "before": (0.0, 1.0, *_SHARES),
            "after": _SHARES,
            "change": (0.5, 0.1, 0.9),
        },
        probes.drifting,
        fixed_lines=(
            ({"size": 1000}, "after"),
            ({"size": 1000, "before": 1.0}, "after"),
        ),  # the largest rise, and the largest fall
        cases=200,
        is_independent=True,
        departure=NOT_STATIONARY,
    ),
    Family(
        "held coins",
        {
            "size": (5, 20, 100, 200),
            **{name: _EXACT[name] for name in ("bits", "delta", "loss_max")},
            "values": _CHAINS["values"],
            "heads": _SHARES,
            "horizon": (2, 5, 10),
        },
        probes.held,
        cases=200,
        needs_path=True,
        departure=HORIZON,
    ),
    Family(
        "rare orders",
        {**_SIMULATED, "size": (20, 100, 1000), "values": _CHAINS["values"], "heads": _LONG_HEADS[:9]},
        partial(probes.coin, SplitCoinProcess),
        fixed_lines=(({"size": 1000, "bits": 64, "delta": 1e-9}, "heads"), ({"bits": 10, "delta": 1e-9}, "size")),
        cases=180,
        work=20,
        is_independent=True,
        needs_order=True,
    ),
)
FAMILIES = {family.name: family for family in _FAMILIES}
