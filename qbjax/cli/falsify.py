"""`qbjax falsify`: search for the process on which a bound fails."""

import sys
import textwrap
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import qbjax
from qbjax.cli.cache import NoCache
from qbjax.cli.output import JsonFlag, print_json, print_table, say, tell

if TYPE_CHECKING:
    from qbjax.falsification import Falsification

_BROKEN = 1
"""The exit status when a counterexample is found."""
_BINS, _BAR = 8, 30
"""The number of bins in a text bar chart, and the length of its longest bar in characters."""


def falsify(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="BOUND|STUDY.toml", help="A built-in name or my.py:name; or a study file with a [search] table."
        ),
    ],
    assume: Annotated[
        str | None, typer.Option(metavar="independent", help="Leave out the dependent processes.")
    ] = None,
    delta: Annotated[float | None, typer.Option(help="Try only this δ [default: 0.5 down to 1e-9].")] = None,
    seed: Annotated[int | None, typer.Option(help="For the search [default: 0, or the study's].")] = None,
    max_time: Annotated[str | None, typer.Option(help="Start no case after this long [default: 75s of CPU].")] = None,
    out: Annotated[Path | None, typer.Option(help="Write the counterexample here, as study.toml.")] = None,
    as_json: JsonFlag = False,
    effort: Annotated[float, typer.Option(help="Scale the number of cases, and the default time limit.")] = 1.0,
    no_cache: NoCache = False,
) -> None:
    """Search for a process on which a bound fails more often than δ. Exits 1 if it finds one."""
    with redirect_stdout(sys.stderr):  # a plug-in's prints must not land in the JSON
        falsification = qbjax.falsify(
            subject, assume=assume, delta=delta, seed=seed, max_time=max_time, out=out, effort=effort
        )
    if as_json:
        print_json(falsification.document())
    else:
        _show(falsification)
    if out and falsification.ranges:
        from qbjax.report.search import write_search

        tell(f"wrote {', '.join(map(str, write_search(falsification, out)))}")
    if out:
        tell(f"wrote {out / 'study.toml'}, a study for `qbjax coverage`")
    for note in falsification.notes:
        tell(f"note: {note}")
    if falsification.counterexample:
        raise typer.Exit(_BROKEN)


def _show(falsification: "Falsification") -> None:
    """Print the result of a search as text, ending with the counterexample or else the closest case.

    The table has a row for each family of loss processes. If a study was searched, it has a row for each bound instead,
    and is followed by a bar chart for each searched range.
    """
    from qbjax.falsification.outcome import ratio_text

    first_column = "bound" if falsification.ranges else "family"
    header = [first_column, "losses", "verdict", "cases", "worst rate/δ", "width needed"]
    kinds = {True: "independent", False: "dependent", None: "simulated"}
    rows = [
        [
            family.name,
            kinds[family.independent],
            family.verdict if family.complete or family.counterexample else "unfinished",
            f"{family.cases:,}",
            ("" if family.worst.exact else "≥ " if family.worst.at_least else "≈ ") + ratio_text(family.worst_ratio),
            None if family.needed_share is None else f"{family.needed_share:.1%}",
        ]
        for family in falsification.families
    ]
    print_table(header, rows)
    for key in falsification.ranges:
        _show_profile(falsification, key)
    if falsification.counterexample:
        _say_paragraph(f"BROKEN: {falsification.subject}. {falsification.counterexample.description}")
    elif falsification.closest and not falsification.complete:
        _say_paragraph(
            f"UNFINISHED: time ran out before {falsification.subject} had been tried in full, so it may yet be broken; "
            f"raise --max-time. The closest case so far: {falsification.closest.description}"
        )
    elif falsification.closest:
        closest = falsification.closest.description
        _say_paragraph(f"SURVIVED: {falsification.subject}, which is no proof. The closest case: {closest}")
        share = falsification.needed_share
        if share:
            _say_paragraph(
                f"With {share:.2%} of its width it would be broken, so it could shrink by at most {1 - share:.2%}."
            )
        elif share is None:
            _say_paragraph("No point had the 1/δ trials that show how much of its width it needs.")
        else:
            _say_paragraph("No case broke it even with a thousandth of its width, so it may be vacuous.")


def _show_profile(falsification: "Falsification", key: str) -> None:
    """Print a bar chart of how near the bounds came to failing along the searched range of `key`.

    Each bar is the highest value, over all bounds and all points in its bin, of the violation rate over δ. If no trial
    was violated, it is the share of its width that a bound needed.
    """
    import numpy as np

    from qbjax.falsification.outcome import plotted_quantity
    from qbjax.falsification.region import is_logarithmic

    ends = falsification.ranges[key]
    edges = (np.geomspace if is_logarithmic(*ends) else np.linspace)(*ends, _BINS + 1)
    highest: dict[int, float] = {}
    quantity, values = plotted_quantity(falsification.points)
    for point, height in zip(falsification.points, values, strict=True):
        bin_index = int(np.searchsorted(edges[1:-1], point["condition"][key], "right"))
        highest[bin_index] = max(highest.get(bin_index, 0), height)
    scale = _BAR / (max(highest.values(), default=0) or 1)
    print()
    print_table(
        [key, f"{quantity}, highest of any bound", ""],
        (
            [
                f"{edges[bin_index]:.4g} to {edges[bin_index + 1]:.4g}",
                f"{highest[bin_index]:.3g}" if bin_index in highest else "not measured",
                "█" * round(scale * highest.get(bin_index, 0)),
            ]
            for bin_index in range(_BINS)
        ),
    )


def _say_paragraph(text: str) -> None:
    """Print a wrapped paragraph after a blank line. No word is broken, so paths and numbers stay whole."""
    say("\n" + textwrap.fill(text, 110, break_on_hyphens=False, break_long_words=False))
