"""`qbjax mixing`: β(k) of a study's system, or estimated from a record."""

import math
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import qbjax
from qbjax.cli.cache import NoCache
from qbjax.cli.output import JsonFlag, print_json, print_table, tell
from qbjax.errors import InputError, integer

if TYPE_CHECKING:
    from qbjax.bounds import Bound
    from qbjax.study.design.conditions import Condition

_LAGS = (1, 2, 3, 5, 10, 15, 20, 30, 40, 60, 100)


def mixing(
    source: Annotated[Path, typer.Argument(metavar="STUDY.toml|RECORD", help="A study file, or a measured record.")],
    lag: Annotated[list[int] | None, typer.Option(help="A lag to show; repeat for several.")] = None,
    condition: Annotated[int, typer.Option(help="Which condition of a sweep, from 0.")] = 0,
    output: Annotated[str | None, typer.Option(help="For a record: the column, by name or index from 0.")] = None,
    bins: Annotated[int, typer.Option(help="For a record: bins of the histogram.")] = 8,
    window: Annotated[int, typer.Option(help="For a record: consecutive values in each window.")] = 1,
    delimiter: Annotated[str | None, typer.Option(help="For a record, as in certify.")] = None,
    decimal: Annotated[str | None, typer.Option(help="For a record, as in certify.")] = None,
    skip_rows: Annotated[int | None, typer.Option(help="For a record, as in certify.")] = None,
    encoding: Annotated[str, typer.Option(help="For a record, as in certify.")] = "utf-8-sig",
    variable: Annotated[str | None, typer.Option(help="For a record, as in certify.")] = None,
    rows: Annotated[str | None, typer.Option(help="For a record, as in certify.")] = None,
    as_json: JsonFlag = False,
    no_cache: NoCache = False,
    sheet: Annotated[str | None, typer.Option(help="For a record, as in certify.")] = None,
    time: Annotated[str | None, typer.Option(help="For a record, as in certify.")] = None,
    split_at_breaks: Annotated[bool | None, typer.Option(help="For a record, as in certify.")] = None,
) -> None:
    """Show β(k) and the admissible spacings."""
    lags = [integer("lag", value, least=1) for value in lag or ()]
    if source.suffix.lower() == ".toml":
        document = _of_study(source, condition, lags)
    elif output is None:
        raise InputError(f"{source} is taken for a record, so give its column by --output; a study file ends in .toml")
    else:
        reading = {"delimiter": delimiter, "decimal": decimal, "skip_rows": skip_rows, "encoding": encoding}
        chosen = {"variable": variable, "sheet": sheet, "rows": rows, "time": time, "split_at_breaks": split_at_breaks}
        document = _of_record(source, lags, bins, window, output=output, **chosen, **reading)
    if as_json:
        print_json(document)
    else:
        for table in filter(None, map(document.get, ("beta", "measured", "spacings"))):
            print_table(
                list(table[0]), [[f"{v:.4g}" if isinstance(v, float) else v for v in row.values()] for row in table]
            )
            print()
    for warning in document.get("warnings", ()):
        tell(f"warning: {warning}")
    tell(f"note: {document['note']}")


def constants_of_study(path: Path, name: str, bound: "Bound") -> dict[str, Any]:
    """β, ρ, κ and H of its first condition, named as `evaluate_bound` takes them, if the bound applies there."""
    from qbjax.bounds.needs import DEPARTURES

    condition = _condition(path, 0, needs_mixing=bound.needs_mixing)
    if beyond := condition.setup.departures - set(bound.allows):
        departure = DEPARTURES[min(beyond)]
        raise InputError(f"{path} has {departure.setting}, and {name} {departure.excuse}")
    if bound.needs_mixing and condition.mixing.beta is None:
        raise InputError(f"{path} measures its mixing, which gives a cost for its own n and δ, and no β; give --beta")
    terms = condition.bounds[0].terms
    known = {"beta": condition.mixing.beta, "correlation": condition.setup.system.correlation}
    return known | {"kappa": None if math.isnan(terms.kappa) else terms.kappa, "horizon": terms.horizon}


def _condition(path: Path, index: int, *, needs_mixing: bool = True) -> "Condition":
    from qbjax.study.design.conditions import resolve
    from qbjax.study.design.effort import Effort
    from qbjax.study.design.mixing_sources import missing_beta
    from qbjax.study.design.plugins import Plugins

    with redirect_stdout(sys.stderr):
        study = qbjax.load_study(path)
        # Left open until the command ends, since a β may import a neighbour when it is called.
        (condition,) = resolve(study, Plugins(study.folder), {index: Effort()})
    if condition.mixing.measured and (problem := condition.problem):
        raise InputError(f"{problem.headline}, so the mixing cannot be measured: {problem.detail}")
    if needs_mixing and not condition.mixing.is_known:
        raise InputError(" ".join([f"{missing_beta(condition.setup.system)}.", *condition.setup.system.notes]))
    return condition


def _measured(condition: "Condition", confidence: float, lags: list[int]) -> dict[str, Any]:
    """At these spacings, or else at each that `auto` tries."""
    from qbjax.study.design.restarts import Restarts

    restarts, rows = (
        Restarts(condition.setup, condition.n, condition.delta, confidence, closest=condition.mixing.closest),
        [],
    )
    for spacing in lags or restarts.rungs():
        rows.append(restarts.measure(spacing, condition.delta if lags else condition.delta / 2))
        if not lags and rows[-1].failures is not None:
            break
    return {
        "n": condition.n,
        "delta": condition.delta,
        "mixing": condition.mixing.standing,
        "beta": [],
        "measured": [row._asdict() for row in rows],
        "note": f"The cost is taken from δ = {condition.delta:g}, for records of n = {condition.n:,}, and holds with "
        f"confidence {confidence:g}. It is 1 where so many records failed that the measurement stopped.",
    }


def _of_study(path: Path, index: int, lags: list[int]) -> dict[str, Any]:
    condition = _condition(path, index)
    if condition.mixing.measured:
        return _measured(condition, condition.mixing.measured.confidence, lags)
    beta = condition.mixing.beta
    assert beta
    standing = condition.mixing.standing
    setting: dict[str, Any] = {"n": condition.n, "delta": condition.delta}
    spacings: list[dict[str, Any]] = [
        {
            "bound": name,
            "first_admissible": qbjax.mixing.first_admissible_spacing(bound, beta, **setting),
            "best": qbjax.mixing.best_spacing(bound, beta, bits=condition.total_bits, **setting),
        }
        for name, bound in qbjax.bounds.BOUNDS.items()
        if bound.needs_mixing and bound.by_default
    ]
    shown = lags or sorted({*_LAGS, *(entry["first_admissible"] for entry in spacings)})
    return {
        **setting,
        "mixing": standing,
        "beta": [{"lag": lag, "beta": beta(lag)} for lag in shown],
        "spacings": spacings,
        "note": f"β is an upper bound for the pairs ({standing}); "
        f"the spacings are for n = {condition.n:,} and δ = {condition.delta:g}.",
    }


def _of_record(path: Path, lags: list[int], bins: int, window: int, **reading: Any) -> dict[str, Any]:
    from qbjax.records.options import Reading
    from qbjax.records.reader import read_record

    record = read_record(path, Reading(**reading))
    estimate = partial(qbjax.mixing.histogram_beta, record.y, bins=bins, window=window, ages=record.ages)
    shown = lags or [lag for lag in _LAGS if lag == 1 or 4 * lag <= record.ages.max(initial=0)]
    return {
        "n": len(record.y),
        "mixing": "estimated",
        "beta": [{"lag": lag, **estimate(lag)._asdict()} for lag in shown],
        "warnings": record.notes,
        "note": "A histogram cannot see below its noise floor, far above the δ/m that a bound needs, so it admits "
        "no spacing. Extrapolating its decay is an assumption.",
    }
