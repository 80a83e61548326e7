"""`qbjax difference` and `qbjax slope`: two figures that papers report, from stored results."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import qbjax
from qbjax.cli.output import JsonFlag, print_json, tell

if TYPE_CHECKING:
    import pandas as pd

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="What --out named.")]
Minus = Annotated[str | None, typer.Option(metavar="COLUMN", help="A column to subtract, trial by trial.")]
_COLUMN = "A column of the trials, such as kl.upper or kl.risk; kl.outcome is the violation rate."


def difference(
    folder: Folder,
    column: Annotated[str, typer.Argument(metavar="COLUMN", help=_COLUMN)],
    minus: Minus = None,
    over: Annotated[
        str | None, typer.Option(metavar="KEY", help="Compare a swept key's values with its first.")
    ] = None,
    conditions: Annotated[
        tuple[int, int] | None, typer.Option(metavar="I J", help="Compare condition I with condition J, from 0.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare two bounds or models on the same trials, with the paired error."""
    _show(qbjax.load_result(folder).difference(column, minus, over=over, conditions=conditions), as_json)


def slope(
    folder: Folder,
    column: Annotated[
        str | None, typer.Argument(metavar="[COLUMN]", help=f"{_COLUMN} [default: each bound's width and risk]")
    ] = None,
    minus: Minus = None,
    over: Annotated[str, typer.Option(metavar="KEY", help="The swept number.")] = "n",
    as_json: JsonFlag = False,
) -> None:
    """Fit the slope of a mean against n on log scales, with its Monte Carlo error."""
    _show(qbjax.load_result(folder).slope(column, minus, over=over), as_json)


def _show(frame: "pd.DataFrame", as_json: bool) -> None:
    """Print the rows as one JSON document, or as a table with its notes on standard error."""
    from qbjax.study.results.footnoted import footnoted

    if as_json:
        print_json({"rows": frame.to_dict("records")})
        return
    table, notes = footnoted(frame)
    print(table.as_text())
    for note in notes:
        tell(note)
