"""Files in the layouts of oscilloscopes, LabVIEW, spreadsheets and MATLAB."""

import sys
from datetime import datetime, timedelta
from decimal import Decimal

import h5py
import nptdms
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from scipy.io import savemat

from qbjax import InputError
from tests.records.support import ROWS, U, Y, assert_clean, read, saved, table

SETTINGS = "Range,10,10\nCH1 offset (V),0,0\n"
FIRSTS = {
    "numbers": np.arange(60) / 8,
    "stamps": [f"2024-01-01 10:00:{second:02}" for second in range(60)],
    "nothing": [""] * 60,
    "labels": ["run"] * 60,
}


@pytest.mark.parametrize("options", [{}, {"output": 2, "input": (1,)}], ids=["names", "indices"])
@pytest.mark.parametrize(
    "layout", ["{settings}{names}", "{names}{settings}", "{names}s,V,V\n{settings}", "2,1,1\n{names}"]
)
@pytest.mark.parametrize("firsts", FIRSTS)
def test_settings_are_not_samples(tmp_path, firsts, layout, options):
    body = table("", FIRSTS[firsts]).partition("\n")[2]
    assert_clean(record := read(saved(tmp_path, layout.format(settings=SETTINGS, names="x,u,y\n") + body), **options))
    assert all("was not read as a row" in note for note in record.notes)
    assert len(record.notes) >= 2 * layout.startswith("{names}")


def test_settings_without_a_label_or_names_and_beside_the_samples(tmp_path):
    timed = table("t", FIRSTS["numbers"])
    assert_clean(read(saved(tmp_path, timed.replace("\n", "\n,10,10\n", 1))))
    assert_clean(read(saved(tmp_path, timed.replace("t,u,y\n", SETTINGS)), output=2, input=(1,)))
    margin = ["Record Length,60,", "Sample Interval,0.1,", "Source,CH1,", *[",,"] * 57]
    assert_clean(read(saved(tmp_path, table("", margin).partition("\n")[2]), output=4, input=(3,)))


@pytest.mark.parametrize("place", [30, 61])
def test_settings_among_or_after_the_samples_are_refused(tmp_path, place):
    lines = table("time", FIRSTS["numbers"]).splitlines()
    path = saved(tmp_path, "\n".join([*lines[:place], "Gain,2,2", *lines[place:]]))
    with pytest.raises(InputError, match=f"line {place + 1} .*'Gain' in place of a time"):
        read(path)
    assert read(path, split_at_breaks=True).y.tolist() == Y.tolist()


def lvm(x_columns, segments, restart=False):
    """As LabVIEW's Write to Measurement File does it."""
    text = "LabVIEW Measurement\t\nWriter_Version\t2\nSeparator\tTab\nDecimal_Separator\t.\n"
    text += f"X_Columns\t{x_columns}\nTime\t09:47:02.10\n***End_of_Header***\t\n"
    for rows in np.split(np.arange(60), segments):
        times = (rows - restart * rows[0]) / 1000
        text += f"\t\nChannels\t2\t\t\nSamples\t{len(rows)}\t{len(rows)}\t\nY_Unit_Label\t°C\tV\t\n"
        text += "***Start_Special***\n1\t2\t3\n***End_Special***\n"
        text += f"X0\t{times[0]:E}\t{times[0]:E}\t\nDelta_X\t0.001000\t0.001000\t\n***End_of_Header***\t\t\t\n"
        text += "X_Value\tu\t" + "X_Value\t" * (x_columns == "Multi") + "y\tComment\n"
        for row, time in zip(rows, times, strict=True):
            x = "" if x_columns == "No" else time
            text += (
                f"{x}\t{U[row]}\t"
                + f"{x}\t" * (x_columns == "Multi")
                + f"{Y[row]}"
                + "\tvalve open" * int(row == 4)
                + "\n"
            )
    return text


@pytest.mark.parametrize("segments", [1, 3, 60])
@pytest.mark.parametrize("x_columns", ["No", "One", "Multi"])
@pytest.mark.parametrize("change", [("\n", "\r\n"), (".", ","), ("\t", ","), ("\n", "\t\t\n")], ids=repr)
def test_labview(tmp_path, x_columns, segments, change):
    assert_clean(record := read(saved(tmp_path, lvm(x_columns, segments).replace(*change), "cp1252", "run.lvm")))
    assert record.notes == []


@pytest.mark.parametrize("x_columns", ["No", "One"])
def test_labview_segments_that_start_again(tmp_path, x_columns):
    text = lvm(x_columns, 2, restart=True)
    record = read(saved(tmp_path, text, name="run.txt"), split_at_breaks=True)
    line = next(number for number, line in enumerate(text.splitlines(), 1) if line.endswith(f"\t{Y[30]}"))
    assert record.experiments == 2 and f"line {line} " in record.notes[0]
    with pytest.raises(InputError, match="other channels"):
        read(saved(tmp_path, text.replace("\tu\ty", "\ty\tu", 1)))


@pytest.mark.parametrize("x_columns", ["No", "One", "Multi"])
def test_labview_channels_of_different_rates_are_not_paired(tmp_path, x_columns):
    path = saved(tmp_path, lvm(x_columns, 1).replace("0.001000\t0.001000", "0.001000\t0.010000"), name="run.lvm")
    with pytest.raises(InputError, match=r"'y' and 'u' have different rates, with steps of 0\.01 and 0\.001"):
        read(path)
    assert read(path, input=()).y.tolist() == Y.tolist()


def test_hdf5(tmp_path):
    with h5py.File(path := tmp_path / "runs.h5", "w") as file:
        file["first/time"], file["first/u"], file["first/y"] = np.arange(60), U, Y[:, None]
        file["second/time"], file["second/y"] = np.r_[0:40, 0:20], -Y
        file["table"], file["matrix"] = np.rec.fromarrays([U, Y], names="drive,force"), np.c_[U, Y]
        file["camera"], file["operator"], file["rate"] = np.zeros((60, 4, 4)), "A. N. Other", 512
    assert_clean(record := read(path, output="first/y"))
    assert record.notes == []
    assert read(path, output="/second/y", input=()).ages.tolist() == [*range(40), *range(20)]
    assert_clean(read(path, output="force", input=("table/drive",)))
    assert_clean(read(path, variable="matrix", output=1, input=(0,)))
    with pytest.raises(InputError, match="'y' may be '/first/y' or '/second/y'"):
        read(path)
    with h5py.File(path, "r+") as file:
        file["first/u"].attrs["sample_rate"], file["first/y"].attrs["dt"] = 10, 0.01
    with pytest.raises(InputError, match="different rates"):
        read(path, output="first/y")
    with h5py.File(tmp_path / "vast.h5", "w") as file:
        file.create_dataset("y", (10**12,), float, chunks=(1000,))
    with pytest.raises(InputError, match="unpack to over"):
        read(tmp_path / "vast.h5")
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(InputError, match=r"no sound \.h5"):
        read(path)


def test_tdms(tmp_path, monkeypatch):
    def channel(name, values, step=0.001, late=0):
        start = np.datetime64("2024-01-01T10:00:00") + np.timedelta64(late, "ms")
        return nptdms.ChannelObject("Rig", name, values, {"wf_increment": step, "wf_start_time": start})

    with nptdms.TdmsWriter(path := tmp_path / "run.tdms") as writer:
        for part in np.split(np.arange(60), 3):
            writer.write_segment([channel("u", U[part]), channel("y", Y[part])])
        writer.write_segment([channel("slow", U, step=0.01), channel("late", U, late=50)])
    assert_clean(read(path, input=("Rig/u",)))
    for name, message in (("slow", "different rates"), ("late", r"start 0\.05 apart")):
        with pytest.raises(InputError, match=message):
            read(path, input=(name,))
    with pytest.raises(InputError, match=r"no sound \.tdms"):
        read(saved(tmp_path, table("t", U), name="text.tdms"))
    monkeypatch.setitem(sys.modules, "nptdms", None)
    with pytest.raises(InputError, match=r"needs nptdms; install qbjax with its extra \[tdms\]"):
        read(path)


def workbook(path, sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_workbooks(tmp_path):
    times = [datetime(2024, 1, 1) + timedelta(seconds=row + 9 * (row > 19)) for row in range(60)]
    rows = [[None, time, u, y, 'a\n"b"\t' * (time.second == 3)] for time, u, y in zip(times, U, Y, strict=True)]
    log = [[], [None, "Rig 4"], [None, "time", "u", "y", "note"], *rows]
    path = workbook(tmp_path / "log.xlsx", {"About": [["made in", 2024]], "Log": log})
    assert_clean(record := read(path))
    assert "has a gap at line 24" in record.notes[0]
    assert_clean(read(path, output=3, input=(2,), sheet="Log"))
    with pytest.raises(InputError, match="'About', 'Log'; give --sheet"):
        read(path, output=3, input=(2,))
    with pytest.raises(InputError, match="did you mean 'Log'"):
        read(path, sheet="Logs")
    channels = [["time", 2, 1], *(row[1:4] for row in rows)]
    assert_clean(read(workbook(tmp_path / "scope.xlsx", {"Log": channels}), output=1, input=(2,)))
    rows[7][3] = "#DIV/0!"
    with pytest.raises(InputError, match="gap or a non-number at line 11"):
        read(workbook(path, {"Log": log}))
    with pytest.raises(InputError, match="no sound workbook"):
        read(saved(tmp_path, table("t", U), name="text.xlsx"))


def save_v73(path, variables):
    """MATLAB's HDF5 layout: transposed arrays, and a struct array's fields as references."""

    def write(group, name, value):
        if isinstance(value, np.ndarray):
            group.create_dataset(name, data=np.atleast_2d(value).T).attrs["MATLAB_class"] = np.bytes_("double")
            return
        struct = group.create_group(name)
        struct.attrs["MATLAB_class"] = np.bytes_("struct")
        for field in value if isinstance(value, dict) else value[0]:
            if isinstance(value, dict):
                write(struct, field, value[field])
                continue
            for place, element in enumerate(value):
                write(kept, f"{field}{place}", element[field])
            struct[field] = np.array([[kept[f"{field}{place}"].ref] for place in range(len(value))], h5py.ref_dtype)

    with h5py.File(path, "w", userblock_size=512) as file:
        kept = file.create_group("#refs#")
        for name, value in variables.items():
            write(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize("version", ["7", "7.3"])
def test_matlab(tmp_path, version):
    path, times, signals = tmp_path / "run.mat", np.r_[0:40, 0:20] / 8, [{"Data": U}, {"Data": Y}]
    if version == "7":
        signals = np.array([(U,), (Y,)], [("Data", object)])
    (savemat if version == "7" else save_v73)(path, {"run": {"X": {"Data": times}, "Y": signals}, "m": np.c_[U, Y]})
    assert_clean(record := read(path, output="run.Y(2).Data", input=("run.Y(1).Data",)))
    assert "'run.X.Data' restarts or steps back at row 40" in record.notes[0]
    assert_clean(read(path, output=1, input=(0,)))
    with pytest.raises(InputError, match=r"run\.Y\(1\)\.Data, run\.Y\(2\)\.Data"):
        read(path)
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(InputError, match="no sound"):
        read(path)


def test_matlab_cells_and_a_struct_for_each_sample(tmp_path):
    cells = np.array([U, Y, "notes"], object)
    savemat(tmp_path / "a.mat", {"c": cells, "s": np.array(list(zip(U, Y, strict=True)), [("u", "O"), ("y", "O")])})
    assert_clean(read(tmp_path / "a.mat", output="c{2}", input=("s.u",)))


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_quoted_cell_of_several_lines(tmp_path, is_first, ending):
    frame = pd.DataFrame(
        {"a\nnote": ['"oil",\n\n# 5" pipe\n1,2 turns' * (row % 25 == 0) for row in range(60)], "u": U, "y": Y}
    )
    frame = frame if is_first else frame[["u", "y", "a\nnote"]]
    assert_clean(record := read(saved(tmp_path, frame.to_csv(index=False, lineterminator=ending))))
    assert record.notes == []
    with pytest.raises(InputError, match=r"line 39 \(data row 30 from 0\)"):
        read(saved(tmp_path, frame.assign(y=frame.y.mask(frame.index == 30)).to_csv(index=False)))


@pytest.mark.parametrize("marked", [(10, 20), (10,), (10, 11)])
def test_stray_quotation_marks_swallow_no_samples(tmp_path, marked):
    text = "u,y,note\n" + "".join(row + "," + '"' * (place in marked) + "\n" for place, row in enumerate(ROWS))
    with pytest.raises(InputError, match="quotation mark in line 12"):
        read(saved(tmp_path, text))


def test_a_mask_or_a_null_is_a_gap(tmp_path):
    def forms(mask):
        nulls = pa.array(Y, mask=mask)
        frame = pa.table({"u": U, "y": nulls}).to_pandas()
        frame.to_parquet(tmp_path / "record.parquet")
        decimals = pa.array([Decimal(str(y)) for y in Y], mask=mask)
        for y in (np.ma.array(Y, mask=mask), nulls, pa.chunked_array([nulls]), decimals, pd.array(frame.y, "Float64")):
            yield {"u": U, "y": y}, {}
        for kind in ("Float64", "double[pyarrow]", "string", "category"):
            yield frame.astype(kind), {}
            yield dict(frame.astype(kind)), {}
        yield pa.table({"u": U, "y": nulls}), {}
        yield tmp_path / "record.parquet", {}
        yield np.ma.array(np.c_[U, Y], mask=np.c_[0 * mask, mask]), {"output": 1, "input": (0,)}
        yield [U, np.ma.array(Y, mask=mask)], {"output": 1, "input": (0,)}
        yield (
            np.ma.array(frame.to_records(index=False).view(np.ndarray), mask=[(0, is_masked) for is_masked in mask]),
            {},
        )

    for source, options in forms(np.zeros(60, bool)):
        assert_clean(read(source, **options))
    for source, options in forms(np.arange(60) == 7):
        with pytest.raises(InputError, match="gap or a non-number at row 7"):
            read(source, **options)


@pytest.mark.parametrize("marks", [",.", ";,"])
@pytest.mark.parametrize("last", ["", "end"])
def test_long_decimals_are_exact(tmp_path, marks, last):
    cells = [f"{value:.40f}" for value in np.random.default_rng(1).random(60) * 10.0 ** -(np.arange(60) % 22)]
    text = "u,y\n" + "".join(f"1,{cell}\n" for cell in [*cells, last or "0"])
    path = saved(tmp_path, text.translate(str.maketrans(",.", marks)))
    assert read(path, rows=":60").y.tolist() == list(map(float, cells))
    assert read({"u": U, "y": cells}).y.tolist() == list(map(float, cells))


def test_a_refusal_names_the_matrix_or_the_column_of_text(tmp_path):
    with pytest.raises(InputError, match=r"no vector 'y'.*\['values'\] as --variable"):
        read({"time": np.arange(60), "values": np.c_[U, Y]})
    with pytest.raises(InputError, match="column 0 holds no numbers"):
        read(saved(tmp_path, "".join(f"sample {row}\n" for row in ROWS)), output=1, input=(0,))
