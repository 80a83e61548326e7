"""`Result`, through which users read what a study found."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cached_property, partial
from html import escape
from os import PathLike
from typing import Any, NamedTuple

import pandas as pd

from qbjax.errors import integer, path_of
from qbjax.study.results.decided import until_decided
from qbjax.study.results.differences import differences
from qbjax.study.results.doubts import Doubt, doubts_on, notes_on_unaudited
from qbjax.study.results.labels import as_cells
from qbjax.study.results.notes import notes_on, prefix_for
from qbjax.study.results.samples import Samples
from qbjax.study.results.slopes import slopes
from qbjax.study.results.summary import summary_row
from qbjax.study.results.table import at_a_prompt, short_table
from qbjax.study.store.manifest import Manifest, measured_bounds, stops_when_decided
from qbjax.study.store.parts import Part, numbered, open_store, read_findings, read_rows
from qbjax.study.trial.findings import WITNESS_FIELDS, Finding

_COUNTS = (
    "spacing",
    "trials",
    "failed",
    "undecided",
    "violations",
    "saturated",
    "first_admissible_spacing",
    "burn_in",
    "reference_points",
)


class Result:
    """The result of a study, as `run` and `load_result` return it.

    A terminal or a notebook shows its short table and its notes. `summary` and `rows` give a verdict for each condition
    and bound, and `trials` gives the numbers behind them. A condition is one combination of swept values. A pickle of a
    result holds all its rows.

    Attributes:
        manifest: the study, its conditions, and the versions and devices that ran it.
    """

    def __init__(
        self,
        manifest: Manifest,
        rows_of: Callable[[int], pd.DataFrame],
        notes: list[str],
        findings_of: Callable[[int], list[Finding]] = lambda condition: [],
    ) -> None:
        self.manifest, self._rows_of, self._notes, self._findings_of = manifest, rows_of, notes, findings_of

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the rows themselves, so that the pickle opens on a machine that lacks the store's folder."""
        conditions = range(len(self.manifest["conditions"]))
        rows, findings = (list(map(source, conditions)) for source in (self._rows_of, self._findings_of))
        return Result, (self.manifest, partial(_copy_of, rows), self._notes, partial(_copy_of, findings))

    def __repr__(self) -> str:
        table, remarks = at_a_prompt(short_table(self.manifest, self.rows()), self.notes())
        return "\n".join([table.as_text(), *remarks])

    def _repr_html_(self) -> str:
        table, remarks = at_a_prompt(short_table(self.manifest, self.rows()), self.notes())
        content = table.as_html() + "".join(f"<p>{escape(remark)}</p>" for remark in remarks)
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'  # else $…$ in a name is typeset

    def rows(self) -> list[dict[str, Any]]:
        """Return the summary as `--json` prints it: a plain dict for each condition and bound.

        The keys are the fields of `summary`, but `condition` is a dict of the swept keys and their values.
        """
        return deepcopy([row for rows in self._summarised.rows for row in rows])

    def summary(self) -> pd.DataFrame:
        """Return a DataFrame with a row for each condition and bound.

        The columns are also the fields of `--json` and of summary.csv:

        - `condition`: the swept keys and values; in a DataFrame, its number, with a column for each key.
        - `bound`, `event`, `spacing`, `delta`, `total_bits`: what was measured; `spacing` is null for a bound on all
          points, but for `gap` it is the lag of its correlation.
        - `target`: `stationary`, `time_averaged`, `episode`, `path` for `martingale`, or `claim`.
        - `side`: `upper`, or `lower` for a lower bound, whose value is in the columns named `upper` all the same.
        - `mixing`: what the bound rests on, such as β or independence, was `exact` (proved), `estimated`, `measured`,
          `assumed`, or `none` was needed.
        - `trials`, `violations`, `rate`: `rate` is violations / trials.
        - `failed`: trials that met a value that is not finite, a bound of +∞ aside, or a loss or a risk outside [0, M];
          never counted as covered, never redrawn.
        - `undecided`: trials too close to call.
        - `ci_low`, `ci_high`: Clopper-Pearson at 95%, or with `stop = "decided"` a 95% interval that is valid at any
          stopping time; failed and undecided trials count as violations for `ci_high` alone.
        - `verdict`: `holds` (`ci_high` ≤ δ), `violated` (`ci_low` > δ), `inconclusive`, or `inadmissible`; always
          `inconclusive` if something that it rests on fails a test, and figures in doubt are then null.
        - `first_admissible_spacing`: in an `inadmissible` row, whose measurements are null.
        - `tightness`: the share of its width (the bound less the empirical risk) that the bound needed: the 1 − δ
          quantile of (true − empirical risk) / width. Above 1 it fails. Null with fewer than 1/δ trials.
        - `informative`: false if the tightness is under 0.5, so that a bound of half the width would have passed too;
          null with the tightness.
        - `tightness_error`, `risk_error`: the true risk's standard error, as a share of the width (median) and as it is
          (mean).
        - `mean_empirical`, `mean_upper`, `mean_risk`: over the trials; for the uniform event, of each trial's worst
          model.
        - `baseline_risk`: the risk of predicting zero; `risk of 0` in the short table.
        - `saturated`: trials in which a parameter lay outside the quantizer's range.
        - `precision`, `burn_in`, `reference_points`: as they were used, which may be more than was asked for; the last
          is null where no reference sample serves.
        - `metrics`: for each metric of a claim, its `mean` over the trials that did not fail, and the standard `error`
          of that. A DataFrame has this column only if a claim has metrics, and then also `metrics.NAME.mean` and
          `metrics.NAME.error`.

        A bound of +∞ covers, and a note calls it vacuous. Stored trials keep their outcome, so a store of format 1
        counts it as failed.
        """
        rows = [
            {"condition": index, **as_cells(row["condition"])} | row | {"condition": index}
            for index, rows in enumerate(self._summarised.rows)
            for row in rows
        ]
        summary = pd.DataFrame(rows).astype(dict.fromkeys(_COUNTS, "Int64") | {"informative": "boolean"})
        metrics = pd.json_normalize([row["metrics"] for row in rows]).astype(float).add_prefix("metrics.")
        return summary.join(metrics) if len(metrics.columns) else summary.drop(columns="metrics")

    def trials(self, condition: int | None = None) -> pd.DataFrame:
        """Return a DataFrame with a row for each trial.

        Besides the columns below, a row has `baseline_risk` and `lost_reference_stretches`. For the fitted event it
        also has `saturated` and, for up to 32 parameters, their quantized values as `parameter.0` and so on.

        Args:
            condition: the number of one condition, counted from 0; by default, all of them.

        Returns:
            The columns `condition` and `trial`, one for each swept key, and for each bound `NAME.empirical`,
            `NAME.upper`, `NAME.risk`, `NAME.risk_error`, `NAME.outcome` and `NAME.status`. The status is `ok`, or says
            why the trial failed: `invalid_fit`, `invalid_loss`, `invalid_bound`, `invalid_risk` or
            `risk_out_of_range`. Stores of formats 1 and 2 do not say why. A claim has a column `NAME.KEY` for each
            of its metrics too.
        """
        conditions = dict(enumerate(self.manifest["conditions"]))
        wanted = conditions if condition is None else [integer("condition", condition, least=0, most=max(conditions))]
        frames = [self._counted(index)[0].assign(**as_cells(conditions[index]["values"])) for index in wanted]
        trials = pd.concat([frame for frame in frames if len(frame)] or frames, ignore_index=True)
        return trials.drop(columns=[name for name in trials if name.rpartition(".")[2] in WITNESS_FIELDS])

    def difference(
        self,
        column: str,
        minus: str | None = None,
        *,
        over: str | None = None,
        conditions: Sequence[int] | None = None,
    ) -> pd.DataFrame:
        """Compare two bounds or two models on the same trials: the mean of their difference, with its paired error.

        `difference("kl.upper", "fast.upper")` compares two bounds in each condition, and
        `difference("kl.risk", over="model.kind")` compares models. Trials are paired by their numbers. Conditions meet
        the same draws, so much of their noise cancels. With different seeds none does, and the interval still holds.

        The 95% interval is Student's, which takes the mean to be about normal. For two rates, or any columns of zeros
        and ones, it is Tango's score interval, corrected for continuity. Failed and undecided trials then count against
        each end in turn.

        The error of a reference sample is common to all trials, so it is added to that of a risk, at the most that it
        can be. A row has no figures if a side is infinite, inadmissible or has its verdict withheld. With
        `stop = "decided"` it has no interval unless every trial was covered.

        Args:
            column: a column of `trials`, such as "kl.upper" or "kl.risk". "kl.outcome" stands for the violation rate.
            minus: the column to subtract; by default, the same one.
            over: a swept key. Each of its values is compared with its first, at the same values of the other keys.
            conditions: in place of `over`, the numbers of two conditions: that of `column`, and that of `minus`.

        Returns:
            A DataFrame with a row for each comparison, and these columns:

            - `condition`, one for each swept key, and `column`: the first side.
            - `minus`, `minus_condition`, `against`: the second side, and the swept values in which it differs.
            - `trials`, `failed`: how many trials were paired, and how many were left out since a side failed.
            - `mean`, `minus_mean`, `difference`: over the paired trials.
            - `error`, `ci_low`, `ci_high`: the difference's standard error, and its interval.
            - `note`: why a figure is null, and whatever else a reader should know.
        """
        return differences(self._samples(), column, minus, over, conditions)

    def slope(self, column: str | None = None, minus: str | None = None, *, over: str = "n") -> pd.DataFrame:
        """Fit a line to the logarithm of a column's mean against that of a swept number, by least squares.

        The error is the Monte Carlo error of that fitted slope, and allows for the draws that conditions share. It
        says nothing of whether the rate goes on beyond the swept values. A reference sample's error, and
        `stop = "decided"`, count as in `difference`.

        Failed trials are left out. So is a point whose mean is not positive, is infinite, is inadmissible or has its
        verdict withheld. There is no interval if a mean's error is over a quarter of it.

        Args:
            column: a column of `trials`, such as "mine.risk", the value of the claim `mine`. "kl.outcome" stands for
                the violation rate. By default: each bound's width and risk, and each claim's limit and value.
            minus: a column to subtract first, as in `slope("kl.upper", "kl.empirical")`, which is the bound's width.
            over: the swept number. Keys that move together with it change along the same line.

        Returns:
            A DataFrame with a row for each quantity and each combination of the other swept keys, and these columns:

            - one for each of those keys, and `column`, `minus`, `over`: what was fitted.
            - `from`, `to`, `points`: the range of the swept values that were used, and their number.
            - `slope`, `error`, `ci_low`, `ci_high`: the slope, its standard error and its 95% interval.
            - `intercept`: the line is ln mean = intercept + slope · ln n.
            - `misfit`: how far the furthest point is from the line, in natural logarithms, so 0.05 is about 5%.
            - `straight`: false if a point is off the line by 1% more than its error explains, which happens to a true
              line in under 1% of studies. The slope is then only an average over the range. Null with two points.
            - `note`: which points were left out, why a figure is null, and how the slope changes if it does.
        """
        return slopes(self._samples(), column, minus, over)

    def audit(self) -> pd.DataFrame:
        """Return a DataFrame with a row for each number that was computed again by a plain trial in float64.

        `condition`, `trial`, `bound` and `quantity` say which number it is. `engine` is its value in the study, and
        `plain` its value in the audit. `agrees` says whether they are within `tolerance` of each other.
        """
        rows = [
            (index, *finding, not finding.disagrees)
            for index, findings in enumerate(self._summarised.findings)
            for finding in findings
            if finding.tolerance is not None and finding.is_of_audit
        ]
        return pd.DataFrame(rows, columns=["condition", *Finding._fields, "agrees"])

    def notes(self) -> list[str]:
        """Return what a reader of the summary should know: assumptions, failures, saturation and missing trials."""
        return list(dict.fromkeys(self._notes + self._summarised.notes))

    def _samples(self) -> Samples:
        return Samples(self.manifest, self.trials, self._summarised.doubts)

    def _counted(self, index: int) -> tuple[pd.DataFrame, bool]:
        """Return the trials of a condition that count, and whether they end because every bound has its verdict."""
        trials = self._rows_of(index)
        if not stops_when_decided(self.manifest):
            return trials, False
        return until_decided(self.manifest["conditions"][index], trials)

    def _findings_on(self, index: int, trials: int) -> list[Finding]:
        """Return the findings on a condition's first trials and its wanted bounds. A store may hold more."""
        bounds = {None, *measured_bounds(self.manifest["conditions"][index])}
        relevant = (
            finding for finding in self._findings_of(index) if finding.bound in bounds and finding.trial < trials
        )
        return sorted(dict.fromkeys(relevant), key=lambda finding: finding.trial)

    @cached_property
    def _summarised(self) -> "_Summaries":
        summaries, is_sequential = _Summaries([], [], [], []), stops_when_decided(self.manifest)
        for index, condition in enumerate(self.manifest["conditions"]):
            trials, is_decided = self._counted(index)
            findings = self._findings_on(index, len(trials) if is_decided else self.manifest["study"]["trials"])
            doubts = doubts_on(condition, index, trials, findings)
            rows = [
                summary_row(condition, bound, trials, doubts, stops_when_decided=is_sequential)
                for bound in condition["bounds"]
            ]
            on_checks = notes_on_unaudited(findings) + [doubt.note for doubt in doubts]
            summaries.rows.append(rows)
            summaries.doubts.append(doubts)
            summaries.findings.append(findings)
            summaries.notes.extend(condition["notes"])
            summaries.notes.extend(notes_on(rows, trials, self.manifest, condition, doubts, is_decided))
            summaries.notes.extend(prefix_for(condition["values"]) + note for note in on_checks)
        return summaries


class _Summaries(NamedTuple):
    """All that is computed from a result's trials, once."""

    rows: list[list[dict[str, Any]]]
    """The summary's rows, in a list for each condition. The next two are grouped in the same way."""
    doubts: list[list[Doubt]]
    findings: list[list[Finding]]
    notes: list[str]


def doubts_of(result: Result) -> list[list[Doubt]]:
    """Return, for each condition, the reasons for which verdicts were withheld."""
    return result._summarised.doubts


def is_decided(result: Result, condition: int) -> bool:
    """Whether this condition of a study that stops when decided has all the trials that it needs."""
    return result._counted(condition)[1]


def load_result(folder: str | PathLike[str]) -> Result:
    """Open what `run(out=folder)` stored, finished or not. It runs no plug-in and changes no file.

    The folder holds:

    - `manifest.json`: `format_version` (3), the study, seed, hashes of each plug-in's source, statements and inputs,
      resolved `conditions`, `series`, and the versions and devices of each run.
    - `trials/*.parquet`: a row for each trial; a file's name holds its series, its trial numbers and a checksum, and
      its metadata the audit of its trials, as JSON under `qbjax.audit`.
    - `damaged/`: parts that failed their checksum, moved here when their trials were recomputed.
    - `report.html`, `summary.*`, `coverage.*`, `sweep.*`: a report.

    A series is one condition with the bounds that were measured together. The files' `condition` column is the series'
    number, which is the condition's own until the store is extended. `load_result(DIR).trials()` joins them for you,
    and `trials(condition)` reads one condition's.

    A condition that moves to float64, or to a larger sample, starts a new series, and the parts of its first run stay
    in the folder unread.

    Args:
        folder: the folder that holds `manifest.json` and `trials/`.

    Returns:
        The `Result` of the stored trials. A damaged file of trials is left out, and a note names it.
    """
    store = open_store(path_of("folder", folder))
    parts, damaged = store.parts()
    notes = [f"{path} is damaged and was left out; run the study again to recompute it." for path in damaged]
    return stored_result(
        store.manifest, store.of_conditions(parts, list(enumerate(store.manifest["conditions"]))), notes
    )


def stored_result(manifest: Manifest, parts: list[list[Part]], notes: list[str]) -> Result:
    """Return a `Result` that reads its rows on demand. `parts` has a list for each of the manifest's conditions."""

    def rows_of(condition: int) -> pd.DataFrame:
        bounds = measured_bounds(manifest["conditions"][condition])
        return numbered(read_rows(parts[condition], bounds, manifest["study"]["trials"]), condition)

    return Result(manifest, rows_of, notes, lambda condition: read_findings(parts[condition]))


def _copy_of(items: list[Any], index: int) -> Any:
    return items[index].copy()
