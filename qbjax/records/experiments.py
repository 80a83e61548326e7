"""Splits one table into its experiments: the runs of rows that follow one another in time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qbjax.errors import InputError
from qbjax.records.breaks import TimeSteps, analyse_steps, runs_backwards
from qbjax.records.options import ReadOptions
from qbjax.records.rates import require_same_times
from qbjax.records.table import Interruption, Table, place_of
from qbjax.records.time_column import TimeColumn, choose_time_column, times_in

_LARGEST_VALUE = 1e100
"""A value of this size or more counts as missing."""
_MOST_LISTED = 5
_MOST_CHANGES = 0.2
"""A column that changes in a larger share of the rows counts samples, and not runs."""
_FEW_PAUSES, _MOST_PAUSES = 5, 0.02
"""Rows with no signal count as pauses only if there are at most so many pauses, plus this share of the rows."""


class Experiments(NamedTuple):
    """The usable rows of one table, one experiment after another."""

    values: np.ndarray
    """The signals, of shape (signals, rows), with the output first."""
    ages: np.ndarray
    """For each row, how many rows of its own experiment come before it."""
    step: float
    """The usual step of the time column, or NaN if there is none."""
    notes: list[str]
    headers: list[str]
    rows: np.ndarray
    """For each row here, its index in the table."""
    lines: np.ndarray | None
    """For each row of the table, its line number, if the file has lines."""

    def where(self, place: int) -> str:
        """Return the words that locate row `place` of `values` in the file."""
        return place_of(self.rows[place], self.lines)


def experiments_in(table: Table, reading: ReadOptions) -> Experiments:
    """Select the table's rows, put them in order of time, split them at breaks, and decimate each experiment.

    What was done or doubted goes into the notes. Raises if a row that remains lacks a value, since dropping it would
    shift time.
    """
    is_empty = np.isnan(table.values).all(1)
    if table.values.size and is_empty.any():
        raise InputError(
            f"column {reading.signals[is_empty.argmax()]!r} holds no numbers; choose another, or check --delimiter, "
            "--decimal, and that each cell holds a number alone"
        )
    require_same_times(table.headers, list(map(times_in, table.beside.channel_times)))
    time_column, notes = choose_time_column(table.beside.time_candidates, reading)
    chosen = reading.row_range()
    splits = reading.split_at_breaks is not False
    rows = np.arange(table.values.shape[1])[chosen.start : chosen.stop]
    is_first = np.arange(len(rows)) == 0
    step = np.nan
    if time_column:
        is_backwards = runs_backwards(time_column.values[rows])
        if is_backwards:
            notes.append(_on_reversal(table, time_column, rows))
            rows = rows[::-1] if time_column.is_sure else rows
        steps = analyse_steps(
            -time_column.values[rows] if is_backwards and not time_column.is_sure else time_column.values[rows]
        )
        notes += _on_steps(table, time_column, rows, steps, reading)
        is_first[steps.breaks] = splits
        step = steps.step
    elif reading.split_at_breaks:
        notes.append("No time column was found to split at. If there is one, name it by --time.")
    for after, cause, _ in _interruptions(table, time_column):
        starts = np.flatnonzero(np.diff(np.searchsorted(after, rows, "right"))) + 1
        starts = starts[~is_first[starts]]
        if len(starts):
            more = f", and at {len(starts) - 1:,} more places" if len(starts) > 1 else ""
            notes.append(f"{cause} before {table.where(rows[starts[0]])}{more}. {_outcome(reading)}")
            is_first[starts] = splits

    is_bad, is_left_out = _unusable_rows(table, time_column, reading)
    is_gap = is_left_out[rows]
    if is_gap.any():
        notes.append(
            f"Rows with a gap or a non-number were left out, and end an experiment: {is_gap.sum():,}, "
            f"the first at {table.where(rows[is_gap][0])}."
        )
        rows = rows[~is_gap]
        is_first = (is_first | np.roll(is_gap, 1))[~is_gap]
    ages = np.arange(len(rows))
    ages -= np.maximum.accumulate(ages * is_first)
    if reading.decimate > 1:
        is_kept = ages % reading.decimate == 0
        rows = rows[is_kept]
        ages = ages[is_kept] // reading.decimate
    if is_bad[rows].any():
        raise _gap_error(table, time_column, int(rows[is_bad[rows]].min()), reading)
    return Experiments(table.values[:, rows], ages, step, table.notes + notes, table.headers, rows, table.lines)


def _interruptions(table: Table, time_column: TimeColumn | None) -> Iterator[Interruption]:
    """Yield the breaks that the time column does not show. A clock that runs on overrules a blank line."""
    yield from (
        interruption
        for interruption in table.interruptions
        if not time_column or (interruption.is_timed and not time_column.is_sure)
    )
    for labels in table.beside.run_labels:
        # Some write a run's label in its first row alone.
        changes = np.flatnonzero(np.diff(labels.ffill().factorize()[0])) + 1
        if len(changes) < _MOST_CHANGES * len(labels):
            yield Interruption(changes, f"Column {labels.name!r} starts another run")


def _unusable_rows(table: Table, time_column: TimeColumn | None, reading: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks: the rows that are not a whole sample, and the rows to leave out.

    A row that is in the first and not in the second is an error, if it is used.
    """
    is_missing = ~(abs(table.values) < _LARGEST_VALUE)
    is_bad = np.asarray(is_missing.any(0))
    is_left_out = np.any(list(map(np.isin, table.values, reading.missing_values())), 0)
    if time_column:
        is_bad[time_column.labelled_rows()] = True
    if reading.split_at_breaks is not None:
        return is_bad, is_left_out | (is_bad & reading.split_at_breaks)
    # A row with no signal at all is a pause. But a great many pauses are more likely a column that was misread.
    is_pause = np.asarray(is_missing.all(0))
    pauses = np.count_nonzero(is_pause & ~np.roll(is_pause, 1))
    return is_bad, is_left_out | (is_pause & (pauses <= _FEW_PAUSES + _MOST_PAUSES * len(is_pause)))


def _outcome(reading: ReadOptions) -> str:
    """Return the sentence that ends a note about a break: the record was split there, or should be."""
    if reading.split_at_breaks is False:
        return "Pairs across a break are false, and can ruin the fit: leave out --no-split-at-breaks."
    return "The record was split there."


def _gap_error(table: Table, time_column: TimeColumn | None, row: int, reading: ReadOptions) -> InputError:
    """Return the error for a row that lacks a value, or has a label in place of its time."""
    remedies = (
        "mend it, choose a range without it by --rows START:STOP, or give --split-at-breaks to part the record there"
    )
    is_sound = abs(table.values[:, row]) < _LARGEST_VALUE
    if time_column and is_sound.all():
        return InputError(
            f"{table.where(row)} has {time_column.format_time(row)!r} in place of a time, "
            f"so it looks like settings and not a sample: {remedies}. If it is a sample, give --time none"
        )
    return InputError(
        f"column {reading.signals[is_sound.argmin()]!r} has a gap or a non-number at {table.where(row)}. "
        f"Dropping a row would shift time: {remedies}"
    )


def _on_reversal(table: Table, time_column: TimeColumn, rows: np.ndarray) -> str:
    """Return the note for a clock that runs backwards."""
    first, last = time_column.format_time(rows[0]), time_column.format_time(rows[-1])
    reversal = f"in {time_column.name} runs backwards from {table.where(rows[0])}, from {first} to {last}"
    if time_column.is_sure:
        return f"The time {reversal}, so the rows were taken last first. --time none keeps their order."
    return f"The count {reversal}. If that is the time, name it by --time, and the rows are put in order."


def _on_steps(
    table: Table, time_column: TimeColumn, rows: np.ndarray, steps: TimeSteps, reading: ReadOptions
) -> Iterator[str]:
    """Yield a note for each irregularity of the clock: breaks, rounding, repeats, missing times and uneven steps."""

    def describe_break(row: int, before: int) -> str:
        change = time_column.values[row] - time_column.values[before]
        kind = "has a gap" if change > 0 else "restarts or steps back" if change else "repeats"
        return f"{kind} at {table.where(row)}, from {time_column.format_time(before)} to {time_column.format_time(row)}"

    if count := len(steps.breaks):
        listed = map(describe_break, rows[steps.breaks[:_MOST_LISTED]], rows[steps.before[:_MOST_LISTED]])
        more = f"; and breaks at {count - _MOST_LISTED:,} more places" if count > _MOST_LISTED else ""
        yield f"The time in {time_column.name} {'; '.join(listed)}{more}. {_outcome(reading)}"
    if steps.is_rounded:
        yield (
            f"The time in {time_column.name} skips a tick at regular intervals, which was taken for a rounded clock. "
            "If samples are missing there, the model is fitted across the gaps."
        )
    if steps.rows_a_tick:
        yield (
            f"Each time in {time_column.name} stands for about {steps.rows_a_tick:.3g} rows, which were taken as "
            "evenly spaced samples. If they are copies, or belong to different sensors, save one row for each time."
        )
    untimed = np.setdiff1d(rows[np.isnan(time_column.values[rows])], time_column.labelled_rows())
    untimed = untimed[~np.isnan(table.values[:, untimed]).any(0)]
    if len(untimed):
        yield (
            f"Rows with no time in {time_column.name} were taken as samples: {len(untimed):,}, the first at "
            f"{table.where(untimed[0])}. If they are totals or settings, delete them, or leave them out by --rows."
        )
    if steps.spread:
        yield (
            f"The time in {time_column.name} is uneven: a tenth of its steps are {steps.spread[0]:.3g} or less, "
            f"and a tenth {steps.spread[1]:.3g} or more. The model takes them all as equal; "
            "resample the record if they are not."
        )
