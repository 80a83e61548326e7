"""`qbjax mixing`: the β-mixing coefficients β(k) of a study's system, or their estimates from a measured record."""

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
    from qbjax.study.spec.conditions import Condition

_LAGS = (1, 2, 3, 5, 10, 15, 20, 30, 40, 60, 100)
"""The lags that are shown if no `--lag` is given."""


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
        document = _study_document(source, condition, lags)
    elif output is None:
        raise InputError(f"{source} is taken for a record, so give its column by --output; a study file ends in .toml")
    else:
        text_options = {"delimiter": delimiter, "decimal": decimal, "skip_rows": skip_rows, "encoding": encoding}
        selection = {
            "variable": variable,
            "sheet": sheet,
            "rows": rows,
            "time": time,
            "split_at_breaks": split_at_breaks,
        }
        document = _record_document(source, lags, bins, window, output=output, **selection, **text_options)
    if as_json:
        print_json(document)
    else:
        for table in filter(None, map(document.get, ("beta", "measured", "spacings"))):
            print_table(
                list(table[0]),
                [[f"{cell:.4g}" if isinstance(cell, float) else cell for cell in row.values()] for row in table],
            )
            print()
    for warning in document.get("warnings", ()):
        tell(f"warning: {warning}")
    tell(f"note: {document['note']}")


def constants_of_study(path: Path, name: str, bound: "Bound") -> dict[str, Any]:
    """Return the constants that `qbjax plan --study` takes from the first condition of a study file.

    Args:
        path: the study file.
        name, bound: the bound that is being planned for, and its name for error messages.

    Returns:
        β, ρ, κ and H under the names that `evaluate_bound` takes: `beta`, `correlation`, `kappa` and `horizon`. The
        first three are None where the study does not give them.

    Raises:
        InputError: if the bound does not apply to that condition, or needs a β that the study does not give.
    """
    from qbjax.bounds.needs import DEPARTURES

    condition = _load_condition(path, 0, needs_mixing=bound.needs_mixing)
    unsupported = condition.setup.departures - set(bound.allows)
    if unsupported:
        departure = DEPARTURES[min(unsupported)]
        raise InputError(f"{path} has {departure.setting}, and {name} {departure.excuse}")
    if bound.needs_mixing and condition.mixing.beta is None:
        raise InputError(f"{path} measures its mixing, which gives a cost for its own n and δ, and no β; give --beta")
    terms = condition.bounds[0].terms
    constants = {"beta": condition.mixing.beta, "correlation": condition.setup.system.correlation}
    return constants | {"kappa": None if math.isnan(terms.kappa) else terms.kappa, "horizon": terms.horizon}


def _load_condition(path: Path, index: int, *, needs_mixing: bool = True) -> "Condition":
    """Load a study file, and resolve the condition with this index in its sweep.

    Raises `InputError` if the mixing is to be measured on a simulator that fails its tests, or if `needs_mixing` is set
    and nothing is known of the mixing.
    """
    from qbjax.study.spec.conditions import resolve
    from qbjax.study.spec.effort import Effort
    from qbjax.study.spec.mixing_sources import missing_beta
    from qbjax.study.spec.plugins import Plugins

    with redirect_stdout(sys.stderr):
        study = qbjax.load_study(path)
        # `Plugins` stays open until the command ends, since a user's β may import a neighbouring file when called.
        (condition,) = resolve(study, Plugins(study.folder), {index: Effort()})
    if condition.setup.system.episode:
        raise InputError(f"{path} runs in episodes, which are independent: there is no β, and each counts as one point")
    if condition.mixing.measured and (problem := condition.problem):
        raise InputError(f"{problem.headline}, so the mixing cannot be measured: {problem.detail}")
    if needs_mixing and not condition.mixing.is_known:
        raise InputError(" ".join([f"{missing_beta(condition.setup.system)}.", *condition.setup.system.notes]))
    return condition


def _measured_document(condition: "Condition", confidence: float, lags: list[int]) -> dict[str, Any]:
    """Return the command's JSON document for a study that measures its mixing by restarting its simulator.

    It gives the cost of dependence, which is taken from δ, at each spacing in `lags`. If there are none, it goes
    through the spacings that `auto` tries, up to the first that costs less than δ/2.
    """
    from qbjax.study.spec.restarts import Restarts

    restarts = Restarts(condition.setup, condition.n, condition.delta, confidence, closest=condition.mixing.closest)
    rows = [restarts.survey(lag)[0] for lag in lags] or restarts.survey()
    return {
        "n": condition.n,
        "delta": condition.delta,
        "mixing": condition.mixing.provenance,
        "beta": [],
        "measured": [row._asdict() for row in rows],
        "note": f"The cost is taken from δ = {condition.delta:g}, for records of n = {condition.n:,}, and holds with "
        f"confidence {confidence:g}. It is 1 where so many records failed that the measurement stopped. "
        "Copies could differ by `tolerance` times each coordinate's spread.",
    }


def _study_document(path: Path, index: int, lags: list[int]) -> dict[str, Any]:
    """Return the command's JSON document for one condition of a study.

    It gives β at each lag, and the first admissible and the best spacing of each default bound that pays for mixing. A
    study that measures its mixing has no β, and gets a `_measured_document`.
    """
    condition = _load_condition(path, index)
    if condition.mixing.measured:
        return _measured_document(condition, condition.mixing.measured.confidence, lags)
    beta = condition.mixing.beta
    assert beta
    provenance = condition.mixing.provenance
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
    shown_lags = lags or sorted({*_LAGS, *(entry["first_admissible"] for entry in spacings)})
    return {
        **setting,
        "mixing": provenance,
        "beta": [{"lag": lag, "beta": beta(lag)} for lag in shown_lags],
        "spacings": spacings,
        "note": f"β is an upper bound for the pairs ({provenance}); "
        f"the spacings are for n = {condition.n:,} and δ = {condition.delta:g}.",
    }


def _record_document(path: Path, lags: list[int], bins: int, window: int, **reading: Any) -> dict[str, Any]:
    """Return the command's JSON document for a measured record: a histogram estimate of β at each lag.

    `reading` holds the options for reading the file. Beyond lag 1, the default lags stop at a quarter of the longest
    experiment, which is a run of rows with no break in time.
    """
    from qbjax.records.options import ReadOptions
    from qbjax.records.reader import read_record

    record = read_record(path, ReadOptions(**reading))
    estimate = partial(qbjax.mixing.histogram_beta, record.y, bins=bins, window=window, ages=record.ages)
    shown_lags = lags or [lag for lag in _LAGS if lag == 1 or 4 * lag <= record.ages.max(initial=0)]
    return {
        "n": len(record.y),
        "mixing": "estimated",
        "beta": [{"lag": lag, **estimate(lag)._asdict()} for lag in shown_lags],
        "warnings": record.notes,
        "note": "A histogram cannot see below its noise floor, far above the δ/m that a bound needs, so it admits "
        "no spacing. Extrapolating its decay is an assumption.",
    }
