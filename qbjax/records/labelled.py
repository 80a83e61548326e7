"""Logs that label each value, such as `u:0.5,y:0.04` or `Drive = 12 %; Force = 3 N`, rewritten as a table."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from qbjax.errors import InputError
from qbjax.records.columns import find_signals, matches
from qbjax.records.options import ReadOptions
from qbjax.records.text_rows import COMMENT, NumberedLine

_STAMP = r"\d+[-/]\d+[-/]\d+(?:[ T]\d+:[\d:.]*\d(?:Z|[+-]\d\d:?\d\d)?)?|\d+:\d\d:\d\d(?:\.\d+)?"
_NUMBER = r"[+-]?(?:\d+(?:[.,]\d+)*\.?|\.\d+)(?:e[+-]?\d+)?|[+-]?(?:nan|inf|ovf|null)\b"
_VALUE = re.compile(rf"""(?<!\s)["'\s]*[:=]["\s]*({_STAMP}|{_NUMBER})""", re.IGNORECASE)
# What stands before a label and is no part of it: a number without a label, or a label without a number.
_BEFORE_A_LABEL = re.compile(r"^(?:.*\s)?\S*(?:\d\.\d|[:=])\S*\s+")
_LEADING_TIME = re.compile(r"\s*\[?\s*(\d[\d.:/-]*(?:[ T]\d+:[\d:.,]*\dZ?)?)\]?[\s,;|]+")
_SEPARATOR = re.compile(r"[,;|\t]")
_BARE_NUMBER = re.compile(r"(?:^|[,;|\t])\s*[+-]?[\d.]+\s*(?:[,;|\t]|$)")
_PUNCTUATION = " \n\"'{}>"
_USUAL = 0.4
"""A kind of line is usual if it comes at least this often, as a share of the commonest kind."""


class _LabelledValue(NamedTuple):
    """A labelled value's number and unit, as they were written."""

    number: str
    unit: str


def is_labelled(head: Sequence[NumberedLine]) -> bool:
    """Whether the file is a labelled log: most later lines of `head` hold labelled values, and no others.

    A table with a column of notes holds both labelled and bare values.
    """
    lines = [line for _, line in head if any(map(str.isdigit, line)) and not COMMENT.match(line)]
    later = lines[len(lines) // 2 :]

    def holds_only_labelled(line: str) -> bool:
        lead = _LEADING_TIME.match(line)
        texts = _VALUE.split(line[lead.end() :] if lead else line)[::2]
        is_enough = len(texts) > 1 + bool(lead and not re.search("[:[]", lead[0]))
        return is_enough and not any(_BARE_NUMBER.search(text) for text in texts) and "" not in _labels(texts)

    return 2 * sum(map(holds_only_labelled, later)) > len(later)


def labelled_table(
    head: Sequence[NumberedLine], rest: Iterator[NumberedLine], reading: ReadOptions, notes: list[str]
) -> Iterator[NumberedLine]:
    """Rewrite a labelled log as tab-separated rows, one for each sample, under a header whose line number is 0.

    The labels are learnt from `head`, the first lines, and `rest` holds the others. A line with no value becomes a
    blank one. Any warning is added to `notes`.
    """
    parsed = [_values_in(line) for _, line in head]
    # A message or a blank line shows where a sample starts, so the lines are taken in their order from there.
    start = next((index + 1 for index, values in enumerate(parsed[: len(parsed) // 2]) if not values), 0)
    kinds = Counter(tuple(values) for values in parsed[start:] + parsed[:start] if values)
    usual = [kind for kind, count in kinds.items() if count >= _USUAL * max(kinds.values())]
    # A sample may take several lines. This is the turn of each label's line within it.
    turns = {label: turn for turn, kind in reversed(list(enumerate(usual))) for label in kind if label}
    labels = list(dict.fromkeys(chain(*usual)))
    names = [_name_of(label, labels, reading) for label in labels]
    chosen = [labels[index] for index in find_signals(reading.signals, names, len(names))]
    units = {label: Counter(row[label].unit for row in parsed if label in row).most_common(1)[0][0] for label in chosen}
    is_start_in_doubt = len({turns.get(label) for label in chosen}) > 1 and not start and reading.skip_rows is None
    doubt = f"takes several lines, and the log starts with {usual[0][-1]!r}"
    if is_start_in_doubt:
        notes.append(f"Each sample {doubt}. If it starts in the middle of one, pass over those lines by --skip-rows.")
    # A message that comes with every sample is no break.
    routine = {
        line for line, count in Counter(line for _, line in head).items() if count >= _USUAL * max(kinds.values())
    }
    rows = (row for row in chain(head, rest) if row[1] not in routine or _values_in(row[1]))
    yield 0, "\t".join(names) + "\n"
    is_first = True
    for number, sample, is_ended in _samples(rows, turns):
        if is_start_in_doubt and not is_ended:
            raise InputError(
                f"each sample {doubt} but ends in mid-cycle, so which lines belong together is unclear; "
                "give --skip-rows with the number of lines before the first whole sample, which may be 0"
            )
        for label, value in sample.items():
            if is_ended and not is_first and value.unit != units.get(label, value.unit):
                raise InputError(
                    f"line {number:,} gives {label!r} in {value.unit!r}, and other lines in {units[label]!r}; "
                    "convert the values to one unit"
                )
        if not sample:
            yield number, "\n"
        elif sample.keys() >= set(chosen) or (sample.keys() & chosen and not is_first):
            cells = (sample[label].number if label in sample else "" for label in labels)
            yield number, "\t".join(cells) + ("\n" if is_ended else "")
            is_first = False


def _samples(
    rows: Iterator[NumberedLine], turns: dict[str, int]
) -> Iterator[tuple[int, dict[str, _LabelledValue], bool]]:
    """Group lines into samples, and yield each with its first line's number and whether it is known to be whole.

    `turns` gives the position of each label's line within a sample, and a new sample starts when that fails to rise. A
    line with no value yields an empty sample.
    """
    sample: dict[str, _LabelledValue] = {}
    first, last_turn, is_ended = 0, -1, True
    for number, line in rows:
        values = _values_in(line)
        turn = min((turns[label] for label in values if label in turns), default=None)
        if COMMENT.match(line) or (turn is None and values):
            continue
        if turn is None or turn <= last_turn:
            if sample:
                yield first, sample, True
            sample = {}
        if turn is None:
            yield number, {}, True
        if not sample:
            first = number
        last_turn = -1 if turn is None else turn
        sample = values | sample
        is_ended = line.endswith("\n")
    if sample:
        yield first, sample, is_ended and sample.keys() >= turns.keys()


def _values_in(line: str) -> dict[str, _LabelledValue]:
    """Return the values in a line, by label. A time at the start of the line has the empty label.

    >>> {label: tuple(value) for label, value in _values_in("Drive: -0.69%, Top speed = 3 m/s").items()}
    {'Drive': ('-0.69', '%'), 'Top speed': ('3', 'm/s')}
    """
    lead = _LEADING_TIME.match(line)
    parts = _VALUE.split(line[lead.end() :] if lead else line)
    texts = parts[::2]
    numbers = parts[1::2]
    units = [_unit_and_label(text)[0] for text in texts[1:-1]] + [_unit_and_label(texts[-1] + ",")[0]]
    values = {"": _LabelledValue(lead[1], "")} if lead and numbers else {}
    for label, number, unit in zip(_labels(texts), numbers, units, strict=False):
        while label in values:  # a repeated label must not hide the first value
            label += "'"
        values[label] = _LabelledValue(number, unit)
    return values


def _labels(texts: list[str]) -> list[str]:
    """Return the label of each value, from the texts before, between and after the values."""
    return [_unit_and_label(text)[1] for text in ["," + texts[0], *texts[1:-1]]]


def _unit_and_label(between: str) -> tuple[str, str]:
    """Split the text between two values into the first one's unit and the second one's label.

    Without a separator, the unit is whatever touches the first value.
    """
    pieces = _SEPARATOR.split(between) if _SEPARATOR.search(between) else between.split(" ", 1)
    unit = pieces[0].strip(_PUNCTUATION).partition(" ")[0]
    return "" if re.search("[:=]", unit) else unit, _BEFORE_A_LABEL.sub("", pieces[-1].rstrip()).strip(_PUNCTUATION)


def _name_of(label: str, labels: list[str], reading: ReadOptions) -> str:
    """Return a label's column name: its last word if only that matches a signal that was asked for, or else itself.

    A label may carry words that are not its own, as in `INFO u: 1 V y: 2`.
    """
    last_word = label.split()[-1:]
    is_asked_for = any(matches(column, last_word) and not matches(column, labels) for column in reading.signals)
    return last_word[0] if is_asked_for else label
