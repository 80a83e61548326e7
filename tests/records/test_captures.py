"""What comes out of a serial port: labelled values, the monitor's time stamps, and lines cut off at either end."""

import numpy as np
import pandas as pd
import pytest

from qbjax import InputError
from tests.records.support import ROWS, U, Y, assert_clean, read, saved

LAYOUTS = [
    "u:{u},y:{y}",
    "u:{u}\ty:{y}",
    "u={u} y={y}",
    "u = {u} V; y = {y} m/s",
    "U: {u}%, Y: {y}N, Supply voltage: 12.0V",
    "u: {u} V y: {y} m",
    "u: {u} | state: OK | y: {y}",
    '{{"t": {step}, "u": {u}, "y": {y}}}',
    "2024-03-01 10:00:{step:02} INFO u: {u} y: {y}",
    '{{"time": "2024-03-01T10:00:{step:02}Z", "u": {u}, "y": {y}}}',
    "Time: 10:00:{step:02}, u: {u}, y: {y}",
    "u: {u}°C {step}.5°F  y: {y}% heater:ON",
    "I ({step}) main: u={u} y={y}",
    "Requesting...DONE\nu: {u} y: {y}",
    "[{step}] u={u} y={y}",
    "u: {u}\ny: {y}",
    ">u:{u}\n>y:{y}",
]


def log(layout):
    return [layout.format(u=u, y=y, step=step) + "\n" for step, (u, y) in enumerate(zip(U, Y, strict=True))]


def stamped(lines, seconds=None):
    seconds = np.arange(len(lines)) / 10 if seconds is None else seconds
    stamps = (pd.Timestamp("23:59:58") + pd.to_timedelta(seconds, "s")).strftime("%H:%M:%S.%f")
    return [f"{stamp[:-3]} -> {line}" for stamp, line in zip(stamps, lines, strict=True)]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("has_stamps", [False, True])
def test_labelled_values(tmp_path, layout, has_stamps):
    lines = ["Starting\n", "Baud: 9600\n", *"".join(log(layout)).splitlines(True)]
    assert_clean(record := read(saved(tmp_path, "".join(stamped(lines) if has_stamps else lines))))
    assert record.experiments == 1 and record.notes == []


def test_labelled_values_with_decimal_commas_or_chosen_by_index(tmp_path):
    assert_clean(read(saved(tmp_path, "".join(log("u: {u}; y: {y}")).replace(".", ","))))
    assert_clean(read(saved(tmp_path, "".join(log("a:{u},b:{y}"))), output=1, input=(0,)))


def test_a_table_with_a_column_of_notes_is_no_labelled_log(tmp_path):
    assert_clean(read(saved(tmp_path, "u,y,note\n" + "".join(log("{u},{y},mode=3 gain=2")))))


@pytest.mark.parametrize(
    ("layout", "line", "message"),
    [
        ("u:{u},y:{y}", "u:0.5\n", "'y' has a gap or a non-number at line 8"),
        ("u:{u},y:{y}", "u:0.5,y:ovf\n", "'y' has a gap or a non-number at line 8"),
        ("u: {u}\ny: {y}", "y: 0.5\n", "'u' has a gap or a non-number at line 15"),
        ("u: {u} V, y: {y} V", "u: 0.5 V, y: 12 mV\n", "line 8 gives 'y' in 'mV', and other lines in 'V'"),
    ],
)
def test_a_labelled_value_that_is_missing_or_in_other_units_is_named(tmp_path, layout, line, message):
    lines = log(layout)
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, "".join([*lines[:7], line, *lines[7:]])))


def test_a_message_among_labelled_values_is_a_break_and_other_values_are_not(tmp_path):
    lines = log("u:{u},y:{y}")
    assert_clean(
        record := read(saved(tmp_path, "".join([*lines[:7], "heap: 512\n", *lines[7:40], "Boot\n", *lines[40:]])))
    )
    assert record.ages.tolist() == [*range(40), *range(20)]


@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
def test_the_monitors_stamps_are_no_column_and_show_pauses_through_their_jitter(tmp_path, delimiter):
    lines = [f"{row}\n".replace(",", delimiter) for row in ["u,y", *ROWS]]
    in_bursts = np.arange(61) // 3 * 0.1
    assert_clean(record := read(saved(tmp_path, "".join(stamped(lines, in_bursts)))))
    assert record.notes == []
    paused = stamped(lines, in_bursts + 5 * (np.arange(61) > 40))[1:]
    assert_clean(record := read(saved(tmp_path, "".join(paused)), output=1, input=(0,)))
    assert record.ages.tolist() == [*range(40), *range(20)] and "pause before line 41" in record.notes[0]


@pytest.mark.parametrize(
    "layout", ["{u:.4f} {y:.4f}", "{u:.4e},{y:.4e}", "u:{u:.4f},y:{y:.4f}", "u={u:.4f}V y={y:.4f}V"]
)
def test_a_capture_cut_at_any_character_gives_its_whole_lines(tmp_path, layout):
    lines = log(layout)
    whole, last = "".join(lines), lines[5].rstrip("V\n")
    for length in range(1, len(last)):
        assert_clean(read(saved(tmp_path, whole + last[:length]), output=1, input=(0,)))
    assert read(saved(tmp_path, whole + last), output=1, input=(0,)).y.tolist() == [*Y, Y[5]]
    for start in (len(last) - 3, *[last.index(".") + shift for shift in (0, 2)] * ("e" not in last)):
        assert_clean(read(saved(tmp_path, last[start:] + "\n" + whole), output=1, input=(0,)))


@pytest.mark.parametrize("ending", ["En", "End\n", "0.5\n", "0.5 -"])
def test_an_incomplete_last_line_is_named(tmp_path, ending):
    assert_clean(record := read(saved(tmp_path, "".join(log("{u} {y}")) + ending), output=1, input=(0,)))
    assert len(record.notes) == 1 and record.notes[0].startswith("Line 61,")


def test_a_count_of_the_samples_does_not_hide_a_pause(tmp_path):
    lines = stamped(log("sample:{step} u:{u} y:{y}"), np.arange(60) / 10 + 30 * (np.arange(60) >= 40))
    assert read(saved(tmp_path, "".join(lines))).ages.tolist() == [*range(40), *range(20)]


def test_samples_of_several_lines_are_not_paired_out_of_turn(tmp_path):
    lines = "".join(log("u: {u}\ny: {y}"))
    assert_clean(record := read(saved(tmp_path, lines)))
    assert "starts with 'u'" in record.notes[0]
    with pytest.raises(InputError, match="which lines belong together is unclear"):
        read(path := saved(tmp_path, "y: 0.5\n" + lines))
    assert_clean(read(path, skip_rows=1))
    assert_clean(read(saved(tmp_path, "y: 0.5\n" + "".join(log("---\nu: {u}\ny: {y}")))))
