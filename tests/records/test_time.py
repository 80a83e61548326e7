"""The time column: finding it, its breaks, and the experiments between them."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from qbjax import InputError
from tests.records.support import ROWS, U, Y, assert_clean, read, saved, table
from tests.support import cli_json

STEPS = np.arange(60)
EVENING = pd.Timestamp("2024-01-31 23:59:40")


def stamps(layout, unit="s", start=EVENING):
    return lambda steps: (start + pd.to_timedelta(steps, unit)).strftime(layout)


CLOCKS = {
    "Time (s)": lambda steps: steps / 10,
    "t": lambda steps: 1e-7 * steps - 2e-6,
    "timeMs": lambda steps: 1000 + 20 * steps + steps % 3,
    "timestamp [ns]": lambda steps: 1_700_000_000 * 10**9 + 10**6 * steps,
    "sampling_time": lambda steps: steps * 1e-5,
    "": lambda steps: steps,
    "Sample": lambda steps: steps + 1,
    "Channel": stamps("%Y-%m-%d %H:%M:%S"),
    "utc": stamps("%Y-%m-%dT%H:%M:%S.%fZ", "ms"),
    "Uhrzeit": stamps("%H:%M:%S"),
    "lap": stamps("%M:%S.0"),
    "day first": stamps("%d/%m/%Y %H:%M", "h", pd.Timestamp("2024-02-01")),
    "month first": stamps("%m/%d/%Y %I:%M %p", "h", pd.Timestamp("2024-02-01")),
    "dots": stamps("%d.%m.%Y %H:%M:%S"),
}
BREAKS = {
    "restarts": np.r_[0:35, 0:25],
    "has a gap": np.r_[0:35, 36:61],
    "repeats": np.r_[0:35, 34:59],
}


@pytest.mark.parametrize("name", CLOCKS)
def test_a_steady_clock_is_passed_in_silence(tmp_path, name):
    record = read(saved(tmp_path, table(name, CLOCKS[name](STEPS))), split_at_breaks=True)
    assert_clean(record)
    assert (record.notes, record.experiments) == ([], 1)


@pytest.mark.parametrize("kind", BREAKS)
@pytest.mark.parametrize("name", CLOCKS)
def test_a_break_is_named_with_its_line_and_splits_the_record(tmp_path, name, kind):
    path = saved(tmp_path, table(name, CLOCKS[name](BREAKS[kind])))
    (note,) = read(path).notes
    assert kind in note and "line 37 " in note and "was split" in note
    assert read(path).ages.tolist() == [*range(35), *range(25)]
    assert read(path, split_at_breaks=False).ages.tolist() == list(range(60))
    assert read(path, time="none").notes == read(path, rows="36:").notes == []


@pytest.mark.parametrize("name", ["Time (s)", "t", "Channel", "Uhrzeit", "day first"])
def test_newest_first_is_put_in_order(tmp_path, name):
    path = saved(tmp_path, table(name, CLOCKS[name](STEPS)[::-1], ROWS[::-1]))
    assert_clean(record := read(path))
    assert len(record.notes) == 1 and "runs backwards from line 2" in record.notes[0]
    assert read(path, time="none").y.tolist() == Y[::-1].tolist()


def test_a_countdown_turns_nothing_round_unless_it_is_named(tmp_path):
    path = saved(tmp_path, table("time_left", STEPS[::-1]))
    assert_clean(record := read(path))
    assert len(record.notes) == 1 and "--time" in record.notes[0]
    assert read(path, time="time_left").y.tolist() == read(path, time=0).y.tolist() == Y[::-1].tolist()


@pytest.mark.parametrize(("name", "values"), [("T", 80 * 0.9**STEPS), ("loop_time", 5 + U), ("setpoint", STEPS % 20)])
def test_a_signal_is_not_taken_for_the_time(tmp_path, name, values):
    assert_clean(record := read(saved(tmp_path, table(name, values))))
    assert record.notes == []


def test_a_date_and_a_time_of_day_in_two_columns(tmp_path):
    firsts = stamps("%d.%m.%Y,%H:%M:%S")(BREAKS["has a gap"])
    (note,) = read(saved(tmp_path, table("Date,Time", firsts).replace(",", ";"))).notes
    assert "'Time' has a gap at line 37" in note


@pytest.mark.parametrize("rate", [1.3, 2.5, 7])
def test_a_clock_slower_than_the_sampling(rate):
    steps = np.r_[3:35, 35 + int(4 * rate) : 63 + int(4 * rate)]
    (note,) = read({"time": (STEPS + 3) // rate, "u": U, "y": Y}).notes
    assert float(re.search(r"about (\S+) rows.*different sensors", note)[1]) == pytest.approx(rate, rel=0.1)
    assert read({"time": steps // rate, "u": U, "y": Y}, split_at_breaks=True).ages.tolist() == [*range(32), *range(28)]


def test_jitter_is_no_break_and_an_uneven_or_shuffled_clock_is_named():
    def notes(times):
        return " ".join(read({"time": times, "u": U, "y": Y}).notes)

    assert notes(STEPS + 0.05 * U) == ""
    assert "uneven" in notes(np.cumsum(np.where(STEPS < 30, 1, 2)))
    assert "sort them" in notes(np.random.default_rng(0).permutation(60))


def test_the_time_of_tables_and_matrices(tmp_path):
    times, frame = BREAKS["has a gap"], pd.DataFrame({"u": U, "y": Y})
    savemat(tmp_path / "beside.mat", {"tout": times, "data": np.c_[U, Y], "time": np.arange(7)})
    by_index = {"output": 1, "input": (0,)}
    for source, options in (
        (frame.set_index(times), {}),
        (frame.set_index(pd.to_datetime(times, unit="s", utc=True)), {}),
        (frame.assign(clock=pd.to_timedelta(times, "ms")), {"time": "clock"}),
        (np.c_[times, U, Y], {"output": 2, "input": (1,)}),
        (np.c_[U, Y, times], by_index | {"time": 2}),
        (tmp_path / "beside.mat", by_index),
    ):
        (note,) = read(source, **options).notes
        assert "has a gap at row 35 from 0" in note
    with pytest.raises(InputError, match="7 values for 60"):
        read(tmp_path / "beside.mat", time="time", **by_index)
    with pytest.raises(InputError, match="no times that move"):
        read(frame.assign(clock="x"), time="clock")


def test_gaps_and_repeated_names_split_and_each_experiment_is_decimated(tmp_path):
    path = saved(tmp_path, "\n".join(["u,y", *ROWS[:7], "0.5,", *ROWS[7:40], "u,y", *ROWS[40:]]))
    with pytest.raises(InputError, match="--split-at-breaks"):
        read(path)
    record = read(path, split_at_breaks=True, decimate=3)
    assert record.y.tolist() == [*Y[:7:3], *Y[7:40:3], *Y[40::3]]
    assert record.ages.tolist() == [*range(3), *range(11), *range(7)]
    assert "2, the first at line 9" in record.notes[-1]


def test_a_list_is_several_experiments_unless_it_is_a_matrix(tmp_path):
    first, second = {"time": STEPS[:20], "u": U[:20], "y": Y[:20]}, {"time": 2 * STEPS[20:], "u": U[20:], "y": Y[20:]}
    pd.DataFrame(first).to_csv(tmp_path / "first.csv", index=False)
    assert_clean(record := read([tmp_path / "first.csv", pd.DataFrame(second)]))
    assert record.ages.tolist() == [*range(20), *range(40)] and "two rates" in record.notes[0]
    for matrix in ([U, Y], np.c_[U, Y].tolist(), [np.c_[U, Y][:20], np.c_[U, Y][20:]]):
        assert_clean(read(matrix, output=1, input=(0,)))
    with pytest.raises(InputError, match="the same samples"):
        read([tmp_path / "first.csv", first])
    with pytest.raises(InputError, match="table 1 from 0: there is no column 'u'"):
        read([first, {"y": Y}])


def test_the_mixing_of_a_record_is_estimated_within_its_runs(tmp_path):
    """Experiments of 0, 0, 1, 1: two steps apart, a 1 follows every 0, so the earlier value tells nothing."""
    pd.DataFrame({"time": [0, 1, 2, 3] * 50, "y": [0, 0, 1, 1] * 50}).to_csv(path := tmp_path / "runs.csv", index=False)
    whole, split = (
        cli_json("mixing", path, "--output=y", "--lag=2", *flags) for flags in (["--no-split-at-breaks"], [])
    )
    assert "restarts or steps back at line 6" in whole["warnings"][0] and "--no-split-at-breaks" in whole["warnings"][0]
    assert [result["beta"][0]["beta"] for result in (whole, split)] == pytest.approx([0.5, 0], abs=1e-3)


@pytest.mark.parametrize("layout", ["%Y-%m-%d", "%d/%m/%Y"])
def test_a_date_beside_the_time_of_day_shows_a_gap_of_whole_days(tmp_path, layout):
    when = pd.Timestamp("2024-03-12 23:00") + pd.to_timedelta(10 * STEPS + 1440 * (STEPS >= 35), "min")
    path = saved(tmp_path, table("Date,Time", when.strftime(f"{layout},%H:%M")))
    assert read(path, split_at_breaks=True).ages.tolist() == [*range(35), *range(25)]


def test_a_shuffled_index_a_row_with_no_time_and_an_oscilloscopes_axis(tmp_path):
    frame = pd.DataFrame({"u": U, "y": Y})
    assert read(frame).notes == [] and "sort them" in read(frame.sample(frac=1, random_state=0)).notes[0]
    assert "name it by --time" in read(frame[::-1]).notes[0]
    assert_clean(read(frame[::-1], time="index"))
    assert "no time" in read(saved(tmp_path, table("time", [*STEPS[:-1], ""]))).notes[0]
    assert "has a gap at line 37" in read(saved(tmp_path, table("x-axis", BREAKS["has a gap"]))).notes[0]


def test_samples_that_two_experiments_share_are_refused(tmp_path):
    frame = pd.DataFrame({"time": STEPS, "u": U, "y": Y})
    for first, second in ((frame[:40], frame[25:]), (frame[25:], frame[:40]), (frame, frame[25:40])):
        with pytest.raises(InputError, match=r"the 15 samples from row \d+ from 0 of table 0"):
            read([first, second])
    pd.concat([frame[:40], frame[25:]]).to_csv(tmp_path / "twice.csv", index=False)
    with pytest.raises(InputError, match=r"from line 27 .* again from line 42"):
        read(tmp_path / "twice.csv", split_at_breaks=True)
    rest = np.zeros(30)
    ending_at_rest, starting_at_rest = np.r_[Y[:30], rest], np.r_[rest, Y[30:]]
    assert read([{"u": 0 * y, "y": y} for y in (ending_at_rest, starting_at_rest)]).experiments == 2


def test_files_with_other_columns_or_units_are_named():
    frame = pd.DataFrame({"u": U, "y": Y})
    swapped = read([frame[:30], frame[30:][["y", "u"]]], output=1, input=(0,))
    assert "The output is the column 'y' in table 0 from 0, but 'u' in table 1" in swapped.notes[0]
    (note,) = read([frame[:30], frame[30:] * [1000, 1]]).notes
    assert note.startswith("Input 1") and "units" in note


def test_a_column_that_labels_the_runs_splits_them(tmp_path):
    for labels in (STEPS // 35 + 1, np.where(STEPS < 35, "cold", "warm"), np.where(STEPS % 35, "", STEPS.astype(str))):
        record = read(saved(tmp_path, table("Run no", labels)))
        assert record.ages.tolist() == [*range(35), *range(25)] and "another run before line 37" in record.notes[0]
    assert read({"trial": STEPS // 20, "time": STEPS, "u": U, "y": Y}).experiments == 3
    assert read({"trial": STEPS, "u": U, "y": Y}).experiments == 1


def test_a_steady_time_overrules_a_blank_line(tmp_path):
    assert_clean(record := read(saved(tmp_path, table("time", STEPS).replace("\n7,", "\n\n7,"))))
    assert (record.notes, record.experiments) == ([], 1)


def test_channels_with_times_of_their_own_are_paired_only_if_those_agree():
    channels = {"t1": STEPS / 3, "slow": U, "t2": STEPS / 10, "u": U, "t3": STEPS / 10 + 0.02, "y": Y}
    assert_clean(record := read(channels))
    assert record.notes == []
    for other in (channels | {"t3": STEPS / 9}, channels | {"t3": STEPS / 10 + 0.3}):
        with pytest.raises(InputError, match="'y' and 'u' have different rates or starts"):
            read(other)
    for u_time, u, y_time, y in (
        ("time_u", "u", "time_y", "y"),
        ("/a/t", "/a/u", "/b/t", "/b/y"),
        ("u.t", "u.v", "y.t", "y.v"),
    ):
        with pytest.raises(InputError, match="different rates or starts"):
            read({u_time: STEPS, y_time: STEPS / 10, u: U, y: Y}, output=y, input=(u,))


def test_a_rounded_clock_is_not_split_but_samples_lost_at_random_are():
    y = np.random.default_rng(0).standard_normal(400)
    for times in (np.floor(1.1 * np.arange(400)), 15.625 * (18 * np.arange(400) // 15.625)):
        record = read({"time": times, "y": y}, input=())
        assert record.experiments == 1 and "rounded clock" in record.notes[0]
    steps = 1 + (y > 1.2)
    assert read({"time": np.cumsum(steps), "y": y}, input=()).experiments == 1 + (steps[1:] > 1).sum()
