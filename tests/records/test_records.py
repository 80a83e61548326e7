import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from qbjax import InputError
from tests.records.support import ROWS, U, Y, assert_clean, read, saved

BODY = "\n".join(ROWS) + "\n"
CLEAN = "u,y\n" + BODY


def with_row(index, row):
    return "u,y\n" + "\n".join([*ROWS[:index], row, *ROWS[index + 1 :]]) + "\n"


FORMS = {
    "clean": CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "blanks": CLEAN.replace(",", "   ").replace("\n", "\n  "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and blanks": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": ('"' + CLEAN.strip().replace(",", '"|"').replace("\n", '"\n"') + '"')
    .replace(".", ",")
    .replace("|", ","),
    "trailing commas": CLEAN.replace("\n", ",\n") + "\n,,\n",
    "mostly empty column": '"u","y","fs",\n' + BODY.replace("\n", ",,\n").replace(",,", ",512,", 1),
    "title": "Rig 4, run 2\nrate,512\n\n" + CLEAN,
    "comments": "% rig\n# u,y\n" + BODY.replace("\n", "\n# checked\n", 2),
    "units": "u,y\nV,m/s\n" + BODY,
    "typeset minus signs": CLEAN.replace("-", "−"),
    "letter case": " U , Y \n" + BODY,
    "timestamps": "time,u,y\n" + "".join(f"2026-01-01 00:00:{i:02},{row}\n" for i, row in enumerate(ROWS)),
    "pandas index": pd.DataFrame({"u": U, "y": Y}).to_csv(),
}


@pytest.mark.parametrize("form", FORMS)
def test_text_as_people_save_it(tmp_path, form):
    assert_clean(read(saved(tmp_path, FORMS[form])))


@pytest.mark.parametrize("text", [BODY, CLEAN, "A title\n" + BODY.replace(",", " ")])
def test_columns_by_index(tmp_path, text):
    assert_clean(read(saved(tmp_path, text), output="1", input=(0,)))


@pytest.mark.parametrize("index", [0, 7, 59])
@pytest.mark.parametrize("row", ["0.5,", "0.5,oops", "0.5,NaN", "#N/A,0.5", "0.5,inf"])
def test_a_gap_is_reported_with_its_row(tmp_path, index, row):
    with pytest.raises(InputError, match=rf"line {index + 2} \(data row {index} from 0\)"):
        read(saved(tmp_path, with_row(index, row)))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (with_row(7, ","), {"split_at_breaks": False}, "line 9"),
        ("y\n" + "1.5\n2.5\n3.5 V\n" * 20, {"input": ()}, "line 4"),
        (with_row(7, "0,5,0,7"), {}, "line 9.*4 fields"),
        (with_row(7, "0.5").replace(",", " "), {}, "line 9.*1 fields"),
        ("1,5\n2,25\n3,75\n", {"output": 0, "input": ()}, "--delimiter.*--decimal"),
        ("u\ty\n1,250\t2,500\n3,750\t1,125\n", {}, "thousands"),
        ("0,1\n" + "5,8\n7,3\n" * 30, {"output": 1, "input": (0,)}, "--skip-rows 1"),
        ("1,2,3\n" + "5,8,4\n7,3,9\n" * 30, {"output": 2, "input": (1,)}, "may be a header of numbers, or data"),
        ("note,u,y\n" + "".join(f"x,{row}\n" for row in ROWS) + "Total,1.5,2.5", {}, "line 62 looks like a total"),
        ("y,y\n" + BODY, {}, "all named 'y'"),
        (CLEAN, {"output": "yy"}, "did you mean 'y'"),
        (CLEAN, {"output": "u"}, "named twice"),
        (BODY, {}, "no header"),
        ("", {}, "no rows of numbers"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, text), **options)


def test_flags_settle_it(tmp_path):
    assert read(saved(tmp_path, "1,5\n2,25\n"), output=0, input=(), decimal=",").y.tolist() == [1.5, 2.25]
    assert read(saved(tmp_path, "1,5\n2,25\n"), output=1, input=(0,), delimiter=",").y.tolist() == [5, 25]
    assert_clean(read(saved(tmp_path, "0,1\n" + BODY), output=1, input=(0,), skip_rows=1))
    with pytest.raises(InputError, match="--encoding"):
        read(saved(tmp_path, CLEAN, "utf-16"))
    assert_clean(read(saved(tmp_path, CLEAN, "utf-16"), encoding="utf-16"))
    assert read(saved(tmp_path, with_row(7, "0.5,")), rows="8:20", decimate=3).y.tolist() == pytest.approx(Y[8:20:3])


@pytest.mark.parametrize("row", ["", ",", "#N/A,#N/A", "NaN,NaN", "u,y", "Rebooting"])
@pytest.mark.parametrize("inputs", [(), ("u",)])
def test_a_line_without_a_sample_is_a_break(tmp_path, row, inputs):
    record = read(saved(tmp_path, with_row(7, row)), input=inputs)
    assert record.y.tolist() == np.delete(Y, 7).tolist() and record.ages.tolist() == [*range(7), *range(52)]
    assert ("before line 10" if not row else "at line 9") in record.notes[0]


def test_binary_files_and_memory(tmp_path):
    matrix = np.c_[U, Y]
    savemat(tmp_path / "vectors.mat", {"u": U[:, None], "Y": Y, "rate": 512})
    savemat(tmp_path / "matrix.mat", {"data": matrix.T, "rate": 512})
    np.save(tmp_path / "matrix.npy", matrix)
    np.savez(tmp_path / "vectors.npz", u=U, y=Y)
    np.savez(tmp_path / "two.npz", a=matrix, b=2 * matrix)
    for source in (
        tmp_path / "vectors.mat",
        tmp_path / "vectors.npz",
        pd.DataFrame({"u": U, "y": Y}),
        {"u": list(U), "y": Y},
    ):
        assert_clean(read(source))
    for source in (tmp_path / "matrix.mat", tmp_path / "matrix.npy", matrix):
        assert_clean(read(source, output=1, input=(0,)))
    assert_clean(read(tmp_path / "two.npz", output=1, input=(0,), variable="a"))
    with pytest.raises(InputError, match="--variable"):
        read(tmp_path / "two.npz", output=1, input=(0,))
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    (tmp_path / "text.mat").write_text(CLEAN)
    for name in ("pickled.npy", "text.mat"):
        with pytest.raises(InputError, match="no sound"):
            read(tmp_path / name)


def test_the_name_of_the_output_settles_what_a_comma_between_integers_is(tmp_path):
    path = saved(tmp_path, "u,y\n1,5\n2,25\n4,75\n")
    assert read(path).y.tolist() == [5, 25, 75]
    assert read(path, output="u,y", input=()).y.tolist() == [1.5, 2.25, 4.75]


def test_a_subtotal_far_from_the_end_is_refused_and_a_note_is_not(tmp_path):
    def with_note(note):
        return saved(tmp_path, "u,y,note\n" + BODY + f"12.5,77.25,{note}\n" + BODY * 20)

    with pytest.raises(InputError, match="line 62 looks like a total"):
        read(with_note("Subtotal"))
    assert read(with_note("mean load reached")).y[60] == 77.25
