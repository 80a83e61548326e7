"""Splits one table into its experiments: the runs of rows that follow one another in time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qbjax.arrays import Array
from qbjax.errors import InputError
from qbjax.records.breaks import Pace, pace_of, runs_backwards
from qbjax.records.clock import Clock, find_clock, times_in
from qbjax.records.options import Reading
from qbjax.records.rates import require_same_times
from qbjax.records.table import Interruption, Table, place_of

_LARGEST_VALUE = 1e100
"""A value of this size or more counts as missing."""
_MOST_LISTED = 5
_MOST_CHANGES = 0.2
"""A column that changes in a larger share of the rows counts samples, and not runs."""
_FEW_PAUSES, _MOST_PAUSES = 5, 0.02
"""Rows with no signal count as pauses only if there are at most so many pauses, plus this share of the rows."""


class Experiments(NamedTuple):
    """The usable rows of one table, one experiment after another."""

    values: Array
    """The signals, of shape (signals, rows), with the output first."""
    ages: Array
    """For each row, how many rows of its own experiment come before it."""
    step: float
    """The usual step of the time column, or NaN if there is none."""
    notes: list[str]
    headers: list[str]
    rows: Array
    """For each row here, its index in the table."""
    lines: Array | None
    """For each row of the table, its line number, if the file has lines."""

    def where(self, place: int) -> str:
        """Return the words that locate row `place` of `values` in the file."""
        return place_of(self.rows[place], self.lines)


def experiments_in(table: Table, reading: Reading) -> Experiments:
    """Select the table's rows, put them in order of time, split them at breaks, and decimate each experiment.

    What was done or doubted goes into the notes. Raises if a row that remains lacks a value, since dropping it would
    shift time.
    """
    if table.values.size and (is_empty := np.isnan(table.values).all(1)).any():
        raise InputError(
            f"column {reading.signals[is_empty.argmax()]!r} holds no numbers; choose another, or check --delimiter, "
            "--decimal, and that each cell holds a number alone"
        )
    require_same_times(table.headers, list(map(times_in, table.beside.channel_times)))
    clock, notes = find_clock(table.beside.clocks, reading)
    chosen, splits = reading.row_range(), reading.split_at_breaks is not False
    rows = np.arange(table.values.shape[1])[chosen.start : chosen.stop]
    is_first, step = np.arange(len(rows)) == 0, np.nan
    if clock:
        if is_backwards := runs_backwards(clock.values[rows]):
            notes.append(_on_reversal(table, clock, rows))
            rows = rows[::-1] if clock.is_sure else rows
        pace = pace_of(-clock.values[rows] if is_backwards and not clock.is_sure else clock.values[rows])
        notes += _on_pace(table, clock, rows, pace, reading)
        is_first[pace.breaks], step = splits, pace.step
    elif reading.split_at_breaks:
        notes.append("No time column was found to split at. If there is one, name it by --time.")
    for after, cause, _ in _interruptions(table, clock):
        starts = np.flatnonzero(np.diff(np.searchsorted(after, rows, "right"))) + 1
        if len(starts := starts[~is_first[starts]]):
            more = f", and at {len(starts) - 1:,} more places" * (len(starts) > 1)
            notes.append(f"{cause} before {table.where(rows[starts[0]])}{more}. {_outcome(reading)}")
            is_first[starts] = splits

    is_bad, is_left_out = _unusable_rows(table, clock, reading)
    if (is_gap := is_left_out[rows]).any():
        notes.append(
            f"Rows with a gap or a non-number were left out, and end an experiment: {is_gap.sum():,}, "
            f"the first at {table.where(rows[is_gap][0])}."
        )
        rows, is_first = rows[~is_gap], (is_first | np.roll(is_gap, 1))[~is_gap]
    ages = np.arange(len(rows))
    ages -= np.maximum.accumulate(ages * is_first)
    if reading.decimate > 1:
        is_kept = ages % reading.decimate == 0
        rows, ages = rows[is_kept], ages[is_kept] // reading.decimate
    if is_bad[rows].any():
        raise _gap_error(table, clock, int(rows[is_bad[rows]].min()), reading)
    return Experiments(table.values[:, rows], ages, step, table.notes + notes, table.headers, rows, table.lines)


def _interruptions(table: Table, clock: Clock | None) -> Iterator[Interruption]:
    """Yield the breaks that the time column does not show. A clock that runs on overrules a blank line."""
    yield from (
        interruption
        for interruption in table.interruptions
        if not clock or (interruption.is_timed and not clock.is_sure)
    )
    for labels in table.beside.run_labels:
        # Some write a run's label in its first row alone.
        changes = np.flatnonzero(np.diff(labels.ffill().factorize()[0])) + 1
        if len(changes) < _MOST_CHANGES * len(labels):
            yield Interruption(changes, f"Column {labels.name!r} starts another run")


def _unusable_rows(table: Table, clock: Clock | None, reading: Reading) -> tuple[Array, Array]:
    """Return two masks: the rows that are not a whole sample, and the rows to leave out.

    A row that is in the first and not in the second is an error, if it is used.
    """
    is_missing = ~(abs(table.values) < _LARGEST_VALUE)
    is_bad, is_left_out = is_missing.any(0), np.any(list(map(np.isin, table.values, reading.missing_values())), 0)
    if clock:
        is_bad[clock.labelled_rows()] = True
    if reading.split_at_breaks is not None:
        return is_bad, is_left_out | (is_bad & reading.split_at_breaks)
    # A row with no signal at all is a pause. But a great many pauses are more likely a column that was misread.
    is_pause = is_missing.all(0)
    pauses = np.count_nonzero(is_pause & ~np.roll(is_pause, 1))
    return is_bad, is_left_out | (is_pause & (pauses <= _FEW_PAUSES + _MOST_PAUSES * len(is_pause)))


def _outcome(reading: Reading) -> str:
    """Return the sentence that ends a note about a break: the record was split there, or should be."""
    if reading.split_at_breaks is False:
        return "Pairs across a break are false, and can ruin the fit: leave out --no-split-at-breaks."
    return "The record was split there."


def _gap_error(table: Table, clock: Clock | None, row: int, reading: Reading) -> InputError:
    """Return the error for a row that lacks a value, or has a label in place of its time."""
    remedies = (
        "mend it, choose a stretch without it by --rows START:STOP, or give --split-at-breaks to part the record there"
    )
    is_sound = abs(table.values[:, row]) < _LARGEST_VALUE
    if clock and is_sound.all():
        return InputError(
            f"{table.where(row)} has {clock.shown(row)!r} in place of a time, so it looks like settings and not a "
            f"sample: {remedies}. If it is a sample, give --time none"
        )
    return InputError(
        f"column {reading.signals[is_sound.argmin()]!r} has a gap or a non-number at {table.where(row)}. "
        f"Dropping a row would shift time: {remedies}"
    )


def _on_reversal(table: Table, clock: Clock, rows: Array) -> str:
    """Return the note for a clock that runs backwards."""
    seen = f"runs backwards from {table.where(rows[0])}, from {clock.shown(rows[0])} to {clock.shown(rows[-1])}"
    if clock.is_sure:
        return f"The time in {clock.name} {seen}, so the rows were taken last first. --time none keeps their order."
    return f"The count in {clock.name} {seen}. If that is the time, name it by --time, and the rows are put in order."


def _on_pace(table: Table, clock: Clock, rows: Array, pace: Pace, reading: Reading) -> Iterator[str]:
    """Yield a note for each irregularity of the clock: breaks, rounding, repeats, missing times and uneven steps."""

    def described(row: int, before: int) -> str:
        change = clock.values[row] - clock.values[before]
        kind = "has a gap" if change > 0 else "restarts or steps back" if change else "repeats"
        return f"{kind} at {table.where(row)}, from {clock.shown(before)} to {clock.shown(row)}"

    if count := len(pace.breaks):
        listed = map(described, rows[pace.breaks[:_MOST_LISTED]], rows[pace.before[:_MOST_LISTED]])
        more = f"; and breaks at {count - _MOST_LISTED:,} more places" * (count > _MOST_LISTED)
        yield f"The time in {clock.name} {'; '.join(listed)}{more}. {_outcome(reading)}"
    if pace.is_rounded:
        yield (
            f"The time in {clock.name} skips a tick at regular intervals, which was taken for a rounded clock. "
            "If samples are missing there, the model is fitted across the gaps."
        )
    if pace.rows_a_tick:
        yield (
            f"Each time in {clock.name} stands for about {pace.rows_a_tick:.3g} rows, which were taken as evenly "
            "spaced samples. If they are copies, or belong to different sensors, save one row for each time."
        )
    untimed = np.setdiff1d(rows[np.isnan(clock.values[rows])], clock.labelled_rows())
    if len(untimed := untimed[~np.isnan(table.values[:, untimed]).any(0)]):
        yield (
            f"Rows with no time in {clock.name} were taken as samples: {len(untimed):,}, the first at "
            f"{table.where(untimed[0])}. If they are totals or settings, delete them, or leave them out by --rows."
        )
    if pace.spread:
        yield (
            f"The time in {clock.name} is uneven: a tenth of its steps are {pace.spread[0]:.3g} or less, and a tenth "
            f"{pace.spread[1]:.3g} or more. The model takes them all as equal; resample the record if they are not."
        )
