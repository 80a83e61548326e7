"""LabVIEW's measurement files: a text table with a block of settings above it, and often above each segment.

lvm_read is not used: it gives no line numbers, and drops the rows that follow a blank line.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from qbjax.errors import InputError
from qbjax.records.columns import find_signals
from qbjax.records.options import ReadOptions
from qbjax.records.rates import Timing, require_one_timing
from qbjax.records.text_rows import NumberedLine

SIGNATURE = "LabVIEW Measurement"

_HEADER_LINES = 100
_SETTING = re.compile(r"(?!(?:nan|inf)\b)[^\W\d]|\*\*\*", re.IGNORECASE)


def lvm_table(lines: Iterator[NumberedLine], reading: ReadOptions) -> tuple[Iterator[NumberedLine], ReadOptions]:
    """Return an .lvm file's row of names and its samples, and `reading` with the file's delimiter and decimal mark."""
    head = list(islice(lines, _HEADER_LINES))
    text = "".join(line for _, line in head)
    separator, decimal = (
        re.search(pattern, text, re.MULTILINE) for pattern in ("^Separator([\t,;])", "^Decimal_Separator.([.,])")
    )
    delimiter = separator[1] if separator else "\t"
    stated = replace(reading, delimiter=delimiter, decimal=reading.decimal or (decimal[1] if decimal else None))
    return _without_settings(chain(head, lines), delimiter, stated), stated


def _without_settings(lines: Iterator[NumberedLine], delimiter: str, reading: ReadOptions) -> Iterator[NumberedLine]:
    """Yield the first row of names and the samples of every segment, dropping the blocks of settings.

    If the file has no column of times, each sample is given the time that its segment's header implies.
    """
    names, timing = None, None
    blanks: list[NumberedLine] = []
    settings: dict[str, list[str]] = {}
    is_special = False  # whether the line lies between Start_Special and End_Special
    count = 0  # the samples since the last stated start
    for number, line in lines:
        first, _, rest = line.partition(delimiter)
        if not line.strip(delimiter + " \n"):
            blanks.append((number, "\n"))
        elif first == "X_Value":
            if names is None:
                names = line
                yield number, line
            elif line.rstrip() != names.rstrip():
                raise InputError(
                    f"the segment at line {number:,} has other channels than the first; save it on its own"
                )
            timing = _shared_timing(line.rstrip().split(delimiter), settings, reading)
            blanks.clear()
        elif is_special or _SETTING.match(first):
            is_special = (is_special or "Start_Special" in first) and "End_Special" not in first
            settings[first] = rest.replace(delimiter, " ").split()
            if first == "X0":
                count = 0
            blanks.clear()
        else:
            yield from blanks
            blanks.clear()
            if timing and not first and settings.get("X_Columns") == ["No"]:
                line = repr(timing.start + count * timing.step).replace(".", reading.decimal or ".") + line
            yield number, line
            count += 1


def _shared_timing(names: list[str], settings: dict[str, list[str]], reading: ReadOptions) -> Timing | None:
    """Return the start and step that a segment's header states for the chosen channels, or None if it states none.

    Raises if the channels disagree.
    """
    channels = [index for index, name in enumerate(names) if name != "X_Value"]
    try:
        starts, steps = ([float(text.replace(",", ".")) for text in settings[key]] for key in ("X0", "Delta_X"))
    except (KeyError, ValueError):
        return None
    stated = dict(zip(channels, map(Timing, starts, steps), strict=False))
    chosen = find_signals(reading.signals, names, len(names))
    require_one_timing({names[index]: stated[index] for index in chosen if index in stated})
    return next((stated[index] for index in chosen if index in stated), None)
