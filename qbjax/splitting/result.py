"""`Tail`, through which users read what splitting found."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from qbjax.study.results.labels import as_cells, bound_labels, conditions_of_rows, labels_of_rows
from qbjax.study.results.table import cell
from qbjax.study.store.manifest import Manifest
from qbjax.text import aligned, printable

if TYPE_CHECKING:
    from qbjax.study.replay import Trial

_LOGS = ("log10_rate", "log10_low", "log10_high")


@dataclass(frozen=True, repr=False)
class Tail:
    """The result of `tail`. A terminal or a notebook shows its table and its notes.

    Attributes:
        manifest: the study, its conditions, and the versions and devices that ran it, as `Result.manifest`.
        violations: maps a condition's number and a bound's name to a violating `Trial`, confirmed in float64.
    """

    manifest: Manifest
    violations: dict[tuple[int, str], "Trial"]
    _rows: list[dict[str, Any]]
    _notes: list[str]

    def rows(self) -> list[dict[str, Any]]:
        """Return a plain dict for each condition and bound, as `--json` prints it.

        - `condition`, `bound`, `delta`, `event`, `target`, `spacing`, `mixing`, `precision`: as in `Result.rows`.
        - `verdict`: `holds` if the upper limit is at most δ, `violated` if the lower limit is above it, `inadmissible`,
          or else `inconclusive`. It is never `holds` if the runs disagree.
        - `reached`: whether any record violated.
        - `log10_rate`: log₁₀ of the violation rate; null if no violation was reached, or the rate is withheld.
        - `log10_low`: a proved lower limit, which errs in at most 2.5% of studies; null if it is a rate of zero.
        - `log10_high`: an estimated upper limit, meant to err as seldom. With no violation, it is the last level's.
        - `log10_proved_high`: the upper limit that the 1,000 ordinary trials prove. If it is above δ, `holds` rests on
          the estimate, and the table says `holds (estimated)`.
        - `curve`: a list of [a share of the width, log₁₀ of the chance that a trial needs more]. For a claim, the share
          is its value over its limit.
        - `share_error`: the true risk's standard error, as a share of the width (median). All trials share that error,
          so it shifts the curve. The rate has less of it, since close calls get a larger sample.
        - `trials`: how many trials were run, moves included.
        - `complete`: false if a time limit cut the work short.
        - `violation`: the name of the saved violation's file in the `out` folder, or null. It holds the numbers of
          the condition and the bound, and a CSV file of the same name holds the record.
        """
        return [dict(row) for row in self._rows]

    def summary(self) -> pd.DataFrame:
        """Return the rows as a DataFrame, without their curves. `condition` is a number, and swept keys are columns."""
        rows = [
            {"condition": number, **as_cells(row["condition"])} | row | {"condition": number}
            for number, row in zip(conditions_of_rows(self.manifest), self._rows, strict=True)
        ]
        return pd.DataFrame(rows).drop(columns="curve").astype(dict.fromkeys(_LOGS, float))

    def notes(self) -> list[str]:
        """Return what a reader of the rows should know: what is proved, and why any verdict is withheld."""
        return list(dict.fromkeys(self._notes))

    def table(self) -> str:
        """Return the short table that the command prints. Its `last share` is the one at which the curve ends."""
        names, labels = bound_labels(self.manifest), labels_of_rows(self.manifest)
        lines = [["condition", "bound", "δ", "rate", "95% interval", "verdict", "last share", "trials"]]
        for label, row in zip(labels, self._rows, strict=True):
            rate, low, high = (_as_power(row[key]) for key in _LOGS)
            rate = rate or (f"< {high}" if row["log10_high"] and not row["reached"] else None)
            share = cell(row["curve"][-1][0] if row["curve"] else None, 3)
            share += f" ± {row['share_error']:.1g}" if row["share_error"] else ""
            values = names[row["bound"]], row["delta"], rate, high and f"[{low or 0}, {high}]", _verdict_text(row)
            lines.append([label, *map(cell, values), share, f"{row['trials']:,}"])
        return aligned([line[0 if any(labels) else 1 :] for line in lines])

    def __repr__(self) -> str:
        return "\n".join([self.table(), *(f"note: {printable(note)}" for note in self.notes())])


def _as_power(log10: float | None) -> str | None:
    if log10 is None:
        return None
    return f"{10**log10:.3g}" if log10 > -3 else f"10^{log10:.2f}"


def _verdict_text(row: dict[str, Any]) -> str:
    is_estimated = row["verdict"] == "holds" and 10 ** row["log10_proved_high"] > row["delta"]
    return "holds (estimated)" if is_estimated else row["verdict"]
