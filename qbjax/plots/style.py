"""The look that all figures share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib

# Paul Tol's colour-blind-safe schemes. A bound keeps its colour in every figure.
COLOURS = {
    "iid": "#999933",
    "slow": "#332288",
    "fast": "#0077BB",
    "fast-as-printed": "#CC3311",
    "rademacher": "#882255",
    "kl": "#009988",
    "betting": "#EE7733",
    "gaussian": "#AA4499",
    "martingale": "#117733",
}
GREY = "#555555"

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E4E4E4",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 170,
    "pdf.fonttype": 42,
    "svg.hashsalt": "qbjax",
}


@contextmanager
def house_style() -> Iterator[None]:
    """Draw and save inside this."""
    with matplotlib.rc_context(_STYLE):
        yield


def colour(bound: str) -> str:
    return COLOURS.get(bound, GREY)


def literal(text: object) -> str:
    """Users' text, safe from being read as mathematics."""
    return str(text).replace("$", r"\$")
