"""`falsify` on every built-in bound, and the smallest constants that survive it in the paper's theorems."""

import bisect
import math
import textwrap
from dataclasses import asdict
from functools import partial

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

import qbjax
from experiments.controls import STUDIES
from experiments.figures.common import markdown, save_figure, save_table
from qbjax.bounds import BOUNDS, Bound
from qbjax.falsification.families import FAMILIES
from qbjax.falsification.outcome import ratio_text
from qbjax.plots import search_figure
from qbjax.plots.style import colour

THROUGH_A_STUDY = "through a study"
# Long enough that no machine cuts a search short, so every run gives the same numbers.
UNHURRIED = "10m"


def main():
    outcomes, searches = {}, {}
    for name in BOUNDS:
        study = STUDIES / "search" / f"{name}.toml"
        searches[name] = found = qbjax.falsify(study if study.exists() else name, max_time=UNHURRIED)
        own = [family for family in found.families if family.name == name]
        outcomes[name] = {THROUGH_A_STUDY: own[0]} if own else {family.name: family for family in found.families}
    numbers = [
        {"bound": name, "family": column} | summary(outcome)
        for name, row in outcomes.items()
        for column, outcome in row.items()
    ]
    save_figure("falsify", overview(outcomes), numbers)
    points = [point["condition"] | point for point in searches["gaussian"].points]
    numbers = [{key: value for key, value in point.items() if key != "condition"} for point in points]
    save_figure("falsify_region", search_figure(searches["gaussian"]), numbers)
    constants({name: found.needed_share for name, found in searches.items()})


def summary(outcome):
    shown = {key: value for key, value in asdict(outcome).items() if key not in ("name", "worst", "counterexample")}
    return shown | {"case": (outcome.counterexample or outcome.worst).description}


def overview(outcomes):
    columns = [*FAMILIES, THROUGH_A_STUDY]
    figure = Figure(figsize=(14, 5.6))
    grid, bars = figure.subplots(1, 2, sharey=True, width_ratios=(4, 1))
    shades = np.full((len(outcomes), len(columns)), np.nan)
    for row, (name, tried) in enumerate(outcomes.items()):
        for column, outcome in tried.items():
            place, ratio = columns.index(column), outcome.worst_ratio
            shades[row, place] = 2 if outcome.counterexample else ratio > 0.5
            text = f"{ratio:.0e}" if ratio >= 1000 else "< 0.001" if ratio < 0.001 else ratio_text(ratio)
            text = f"≥ {text}" if outcome.worst.at_least and ratio >= 0.001 else text
            text = text if ratio or outcome.worst.exact else "none\nseen"
            grid.text(place, row, text, ha="center", va="center", fontsize=8, color="w" if ratio > 1 else "k")
        if any(outcome.counterexample for outcome in tried.values()):
            bars.text(0.02, row, "broken", va="center", color=colour(name), fontweight="bold")
        else:
            share = max(outcome.needed_share for outcome in tried.values())
            bars.bar_label(bars.barh(row, share, 0.6, color=colour(name)), [f"{share:.1%}"], padding=3, fontsize=8)
    grid.imshow(shades, cmap=ListedColormap(["#DCEAF5", "#8FBFE0", "#CC3311"]), vmin=0, vmax=2, aspect="auto")
    grid.set_xticks(range(len(columns)), [textwrap.fill(column, 10) for column in columns], fontsize=8)
    grid.set_yticks(range(len(outcomes)), outcomes)
    grid.set_title("Worst violation rate / δ. Red: broken. Dark blue: over ½. Blank: not tried")
    bars.set(xlim=(0, 1.3), xticks=(0, 0.5, 1), title="Share of its width needed")
    bars.xaxis.set_major_formatter(lambda value, _: f"{value:.0%}")
    bars.tick_params(left=False)
    return figure


def theorem_5(root=2, linear=4):
    def upper(losses, terms):
        step = terms.loss_max * terms.log_term / terms.size
        return losses.mean() + (root * step * losses.mean()) ** 0.5 + linear * step

    return Bound(upper, points="spaced")


def least_surviving(name, printed):
    """To two decimals. A quick search of the family that binds finds it, and then the whole search must let it pass."""

    def survives(hundredths, **options):
        bound = theorem_5(**{name: hundredths / 100})
        return qbjax.falsify(bound, max_time=UNHURRIED, **options).verdict == "survived"

    quickly = partial(survives, families=["two values"], effort=0.3)
    least = bisect.bisect_left(range(100 * printed), True, key=quickly)
    return next(value for value in range(least, 100 * printed + 1) if survives(value)) / 100


def constants(shares):
    rows = [
        ("Theorem 3", "M √(c·A/n)", 1, math.ceil(100 * shares["iid"] ** 2) / 100, 0.5),
        ("Theorem 4", "M √(c·(A + ln 2)/μ)", 2, math.ceil(200 * shares["slow"] ** 2) / 100, 0.5),
        ("Theorem 5", "√(c·MA·L̂/m) + 4MA/m", 2, least_surviving("root", 2), 2),
        ("Theorem 5", "√(2MA·L̂/m) + c·MA/m", 4, least_surviving("linear", 4), 1),
    ]
    header = ("bound", "width", "c in the paper", "least c that survives", "least c that is proved")
    text = f"# The constants of Theorems 3, 4 and 5\n\n{markdown(header, rows)}\n"
    save_table("constants", text, [dict(zip(header, row, strict=True)) for row in rows])
