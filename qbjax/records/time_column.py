"""Which column holds the time, and its values as numbers."""

import re
import warnings
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from qbjax.errors import InputError
from qbjax.records.cells import as_numbers, is_label, is_stamped
from qbjax.records.columns import find_column
from qbjax.records.options import NO_TIME, ReadOptions

_TIME = "t|tout|time|timestamps?|datetime|date|x value|seconds?|secs?|millis|micros|elapsed|zeit|temps|tiempo|tempo"
_UNIT = "stamp|time|in|utc|[mnuµμ]?s(ec)?|(milli|micro|nano)?seconds?|min(utes?)?|h(ours?)?"
_SURE = re.compile(f"({_TIME})( ({_UNIT}))*")
_LIKELY = re.compile(rf"(.* )?({_TIME})( .*)?")
_COUNTER = re.compile(r"(unnamed|index|idx|samples?|steps?|count|seq|frame|scan|row|no|nr|[iknx]|x axis|.* x data)?")
_TIME_OF_DAY = r"^\s*(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)\s*$"
_DATE, _CLOCK_FACE = r"\d+[-/.]\d+[-/.]\d+( 00:00:00)?", r"\d+:\d\d[\d:.,]*( ?[AaPp][Mm])?"
_FEWEST_COUNTED = 10
_MOST_CANDIDATES = 4
_JUDGED_ROWS = 1000


class _TimeLikeness(IntEnum):
    """How strongly a column's name suggests the time: not at all, as a counter of samples, probably, or surely."""

    OTHER, COUNTER, LIKELY, SURE = range(4)


class TimeColumn(NamedTuple):
    """The column that gives each row's time, with its `cells` as they were written."""

    cells: pd.Series
    values: np.ndarray
    """The times as numbers, in any unit, with NaN where a cell gives no time."""
    is_sure: bool
    """Whether it is surely the time, and not something else that runs one way, such as the time left."""

    @property
    def name(self) -> str:
        """The words for this column in a message."""
        return f"column {self.cells.name!r}" if self.cells.name else "the unnamed column of times"

    def format_time(self, row: int) -> str:
        """Return a row's time as a message shows it."""
        cell = self.cells.iloc[row]
        return f"{cell:.15g}" if isinstance(cell, float) else str(cell)[:40]

    def labelled_rows(self) -> list[int]:
        """Return the rows that have a word in place of their time, as a row of settings has."""
        unread = np.flatnonzero(np.isnan(self.values)).tolist()
        return [row for row, cell in zip(unread, self.cells.iloc[unread], strict=True) if is_label(str(cell))]


def find_time_candidates(names: Sequence[str], count: int, signals: Sequence[int], reading: ReadOptions) -> list[int]:
    """Return the indices of the columns that may hold the time, among `count` columns.

    That is the one that `reading.time` names. Without it, they are those whose names suggest a time, the likeliest
    first, and the first column; but none of the `signals`.
    """
    if reading.time is not None:
        return [find_column(reading.time, names, count)]
    named = sorted(
        (index for index, name in enumerate(names) if name and _rank(name)), key=lambda index: -_rank(names[index])
    )
    return [index for index in dict.fromkeys([*named[:_MOST_CANDIDATES], 0]) if index not in signals]


def is_named_as_time(name: str) -> bool:
    return _rank(name) == _TimeLikeness.SURE


def may_name_a_time(name: str) -> bool:
    return _rank(name) > _TimeLikeness.OTHER


def choose_time_column(candidates: Sequence[pd.Series], reading: ReadOptions) -> tuple[TimeColumn | None, list[str]]:
    """Return the candidate column that best serves as the time, or None; and a list of notes.

    There is a note if a column is named as the time, yet cannot be it.
    """
    if reading.time not in (None, NO_TIME):
        values = times_in(candidates[0])
        if not _steps(values).any():
            raise InputError(f"column {reading.time!r} holds no times that move; give another --time, or --time none")
        return TimeColumn(candidates[0], values, is_sure=True), []
    usable = []
    for cells in _with_their_dates(candidates):
        rank = _rank(str(cells.name))
        has_stamps = is_stamped(cells)
        if rank == _TimeLikeness.OTHER and not has_stamps:
            continue
        values = times_in(cells)
        steps = _steps(values)
        moves = steps[steps != 0]
        runs_one_way = len(moves) > 0 and abs(np.sign(moves).mean()) >= 0.5
        is_time = has_stamps or rank > _TimeLikeness.COUNTER
        if runs_one_way and (is_time or _is_even(steps)):
            # Prefer a time to a counter, and then the column that moves most: a time of day to a date.
            merit = is_time, len(moves)
            usable.append((merit, TimeColumn(cells, values, is_sure=has_stamps or rank == _TimeLikeness.SURE)))
    if usable:
        _, best = max(usable, key=lambda entry: entry[0])
        return best, []
    unusable = [column.name for column in candidates if _is_meant_to_run(column)]
    return None, [
        f"{f'Column {name!r}' if name else 'The unnamed column'} does not read as times that run one way, "
        "so breaks were not looked for. If the rows are out of order, sort them."
        for name in unusable[:1]
    ]


def _with_their_dates(candidates: Sequence[pd.Series]) -> Sequence[pd.Series]:
    """If the candidates have a date and a time of day, put in front of them a column that joins the two.

    A time of day, alone, would hide a gap of whole days.
    """
    stamped = [column for column in candidates if is_stamped(column) and column.dtype.kind != "m"]
    texts = [column.astype(str).str.strip() for column in stamped] if len(stamped) > 1 else []
    dates, times = (
        [column for column in texts if column.iloc[:_JUDGED_ROWS].str.fullmatch(layout).mean() > 0.5]
        for layout in (_DATE, _CLOCK_FACE)
    )
    if not (dates and times):
        return candidates
    return [(dates[0].str.removesuffix(" 00:00:00") + " " + times[0]).rename(times[0].name), *candidates]


def _is_meant_to_run(cells: pd.Series) -> bool:
    """Whether a column should run one way: it is named as the time, or is a counter that runs evenly once sorted."""
    rank = _rank(str(cells.name))
    if rank == _TimeLikeness.COUNTER:
        steps = _steps(np.sort(as_numbers(cells)))
        return len(steps) > _FEWEST_COUNTED and bool(steps.all()) and _is_even(steps)
    return rank == _TimeLikeness.SURE and "time" in cells.name.lower()


def _rank(name: str) -> _TimeLikeness:
    """Return how strongly a column's name suggests that it holds the time.

    >>> [_rank(name).name for name in ("Time (ms)", "out.time", "rise_time", "run.X.Data", "T", "Temps[s]", "torque")]
    ['SURE', 'SURE', 'LIKELY', 'COUNTER', 'COUNTER', 'SURE', 'OTHER']
    """

    def words(text: str) -> str:
        return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))).lower()

    bare = re.sub(r"\(.*?\)|\[.*?\]|^/.*/", "", name)
    if words(bare) == "t" and "T" in bare and not re.search(r"\bm?s\b", name):  # as often a temperature
        return _TimeLikeness.COUNTER
    if _SURE.fullmatch(words(bare.rstrip(". ").rpartition(".")[2])):
        return _TimeLikeness.SURE
    if _LIKELY.fullmatch(re.sub(r"\bt\b", "", words(bare))):
        return _TimeLikeness.LIKELY
    return _TimeLikeness.COUNTER if _COUNTER.fullmatch(words(bare)) else _TimeLikeness.OTHER


def _steps(values: np.ndarray) -> np.ndarray:
    """Return the differences between successive finite values, or none unless most values are finite."""
    known = values[np.isfinite(values)]
    return np.diff(known if 2 * len(known) > len(values) else known[:0])


def _is_even(steps: np.ndarray) -> bool:
    """Whether at least 80% of the steps are within 2% of their median, which must not be 0."""
    usual = np.median(steps)
    return bool(usual and np.isclose(steps, usual, rtol=0.02, atol=0).mean() >= 0.8)


def times_in(cells: pd.Series) -> np.ndarray:
    """Convert a column of numbers, dates or times of day to numbers in any unit, with NaN where a cell gives none."""
    if cells.dtype.kind in "mM":
        return _seconds(cells)
    if not is_stamped(cells):
        return as_numbers(cells)
    texts = cells.astype(str).str.replace(r"(?<=:\d\d)[,:](?=\d{3,}\b)|(?<=:\d\d),(?=\d)", ".", regex=True).str.strip()
    if texts.iloc[:_JUDGED_ROWS].str.match(_TIME_OF_DAY).mean() > 0.5:
        return _unwrapped(*texts.str.extract(_TIME_OF_DAY).to_numpy(float, na_value=np.nan).T)
    # 01/02 may be either month. The right order of day and month makes the shortest way through the record.
    return min(_as_dates(texts), key=lambda seconds: (np.isnan(seconds).sum(), abs(_steps(seconds)).sum()))


def _as_dates(texts: pd.Series) -> Iterator[np.ndarray]:
    """Yield readings of the texts as seconds: by ISO 8601 and, if that mostly fails, month first and day first."""
    iso = _seconds(pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True))
    yield iso
    if np.isnan(iso).mean() > 0.5:
        for is_day_first in (False, True):
            with warnings.catch_warnings(action="ignore"):
                layout = guess_datetime_format(str(texts.iloc[len(texts) // 2]), is_day_first) or "mixed"
                yield _seconds(pd.to_datetime(texts, format=layout, dayfirst=is_day_first, errors="coerce", utc=True))


def _seconds(times: pd.Series) -> np.ndarray:
    """Return the seconds since the earliest of these times."""
    return ((times - times.min()) / pd.Timedelta(seconds=1)).to_numpy(float, na_value=np.nan)


def _unwrapped(hours: np.ndarray, middle: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Convert the fields of hh:mm:ss, mm:ss or hh:mm to a count that runs on where the clock wraps round.

    A time of day starts again at midnight, and mm:ss on the hour. `hours` is NaN where there are only two fields.
    """
    values = 3600 * np.nan_to_num(hours) + 60 * middle + last
    is_known = np.isfinite(values)
    known = values[is_known]
    cycle = 86400 if np.isfinite(hours).any() else 1440 if known.max() < 1440 else 3600
    values[is_known] = np.unwrap(known, discont=0.9 * cycle, period=cycle)
    return values
