"""Files that invite a silent misread: headers of numbers, R's row names, and marks for thousands."""

import numpy as np
import pandas as pd
import pytest

from qbjax import InputError
from tests.records.support import ROWS, U, Y, assert_clean, read, saved, table

SCOPE = "".join(f"{step / 1000:+.4E},{row},0.25\n" for step, row in enumerate(ROWS))
UNTIMED = "".join(f"{row},0.25\n" for row in ROWS)


@pytest.mark.parametrize(
    ("text", "output", "input"),
    [
        ("x-axis,1,3,4\nsecond,Volt,Volt,Volt\n" + SCOPE, "3", "1"),
        ("x-axis,1,4,2\nsecond,Volt,Ampere,Watt\n" + SCOPE, "4", "1"),
        ("Time,2,3,Math\n" + SCOPE, 3, 2),
        ("Channel,2,3,4\nRange,1,2,5\n" + SCOPE, "3", "2"),
        ("x-axis,1,3,4\ns,V,V,V\n" + "".join(f",{row},0.25\n" for row in ROWS), "3", "1"),
        (",0,1,2\n" + SCOPE, "1", "0"),
        ("1,2,3\n" + UNTIMED, "2", "1"),
        ("1,2,4\n" + UNTIMED.replace(",0.25\n", ",1\n"), "2", "1"),
        ('"3","1","4"\n' + UNTIMED, "1", "3"),
        ("2,5,6\nV,V,V\n" + UNTIMED.replace(",0.25\n", ",7\n"), "5", "2"),
    ],
    ids=lambda value: str(value).partition("\n")[0],
)
def test_a_header_of_numbers_names_channels(tmp_path, text, output, input):
    assert_clean(read(saved(tmp_path, text), output=output, input=(input,)))


@pytest.mark.parametrize("text", ["1,2,4\n" + "5,8,4\n7,3,9\n" * 30, "2,1,3\n" + UNTIMED, "1.0,2.0,3.0\n" + UNTIMED])
def test_a_first_row_that_may_name_the_channels_asked_for_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="line 1 may be a header of numbers"):
        read(saved(tmp_path, text), output=2, input=(1,))


def test_a_channel_that_is_absent_is_not_taken_for_an_index(tmp_path):
    path = saved(tmp_path, "x-axis,1,3,4\nsecond,Volt,Ampere,Watt\n" + SCOPE)
    frame = pd.DataFrame({1: U, 3: Y, 4: -Y})
    for source in (path, frame, dict(frame)):
        assert_clean(read(source, output=3, input=(1,)))
        with pytest.raises(InputError, match=r"no column 2; the header numbers them.*1, 3, 4|give vectors by name"):
            read(source, output=2, input=(1,))
    assert_clean(read(path, skip_rows=2, output=2, input=(1,)))


def test_small_integers_in_a_setting_or_a_first_sample_are_no_header(tmp_path):
    assert_clean(read(saved(tmp_path, "Gain,2,1,5\n" + SCOPE), output=2, input=(1,)))
    assert_clean(read(saved(tmp_path, "t,u,y,z\nVdiv,2,1,5\n" + SCOPE), output=2, input=(1,)))
    for text, options in (("u,y,z\n1,2,3\n" + UNTIMED, {}), ("1,2,3\n" + UNTIMED, {"skip_rows": 0})):
        assert read(saved(tmp_path, text), output=1, input=(0,), **options).y.tolist() == [2, *Y]


@pytest.mark.parametrize("marks", [",.", ";,", " .", "\t."])
@pytest.mark.parametrize("row_name", ['"{}"', "{}", '"row{}"'])
def test_a_header_without_a_name_for_the_row_names(tmp_path, marks, row_name):
    text = '"u","y"\n' + "".join(f"{row_name.format(step + 1)},{row}\n" for step, row in enumerate(ROWS))
    assert_clean(record := read(saved(tmp_path, text.translate(str.maketrans(",.", marks)))))
    assert record.notes == []


def test_row_names_beside_a_last_column_that_is_empty(tmp_path):
    assert_clean(read(saved(tmp_path, '"u","y","z"\n' + "".join(f'"{n}",{row},\n' for n, row in enumerate(ROWS, 1)))))


@pytest.mark.parametrize(("names", "firsts"), [("u,y", U[::-1]), ("time,y", range(60))])
def test_a_short_header_whose_missing_name_may_be_the_last_is_refused(tmp_path, names, firsts):
    with pytest.raises(InputError, match="2 names for 3 columns"):
        read(saved(tmp_path, table("", firsts).replace(",u,y", names)), input=())


COUNTS = np.rint(1000 + 400 * Y).astype(int)


def with_thousands(values, delimiter, marks, layout=",d"):
    """`marks` are those of thousands and of decimals."""
    cells = (f"{value:{layout}}".translate(str.maketrans(",.", marks)) for value in values)
    return f"u{delimiter}y\n" + "".join(f"{step}{delimiter}{cell}\n" for step, cell in enumerate(cells))


@pytest.mark.parametrize("delimiter", ";\t")
@pytest.mark.parametrize("marks", [".,", ",."])
@pytest.mark.parametrize("quiet_rows", [0, 1500])
def test_one_mark_before_three_digits_is_refused_until_the_decimal_mark_is_given(
    tmp_path, delimiter, marks, quiet_rows
):
    values = [*[900] * quiet_rows, *COUNTS.tolist()]
    path = saved(tmp_path, with_thousands(values, delimiter, marks))
    with pytest.raises(InputError, match=rf"is ambiguous.*give --decimal \{marks[1]} if it is 1\d\d\d,"):
        read(path)
    assert read(path, decimal=marks[1]).y.tolist() == values


@pytest.mark.parametrize("marks", [".,", ",.", "'.", "\u00a0,"])
@pytest.mark.parametrize(("scale", "layout"), [(1000, ",d"), (1.25, ",.2f")])
def test_thousands_that_the_file_settles_are_read(tmp_path, marks, scale, layout):
    values = (scale * COUNTS).tolist()
    assert read(saved(tmp_path, with_thousands(values, ";", marks, layout))).y.tolist() == values


@pytest.mark.parametrize("other", ["FW 1.2", "0.5"])
def test_a_point_in_another_column_does_not_settle_dots_beside_bare_integers(tmp_path, other):
    with pytest.raises(InputError, match="is ambiguous"):
        read(
            saved(
                tmp_path, with_thousands(COUNTS.tolist(), ";", ".,").replace("\n", f";{other}\n").replace(other, "z", 1)
            )
        )


def test_three_decimals_and_columns_of_three_digits_stay_what_they_are(tmp_path):
    warm = (20 + Y).round(3)
    assert read(saved(tmp_path, with_thousands(warm, ",", ",.", ".3f"))).y.tolist() == warm.tolist()
    with pytest.raises(InputError, match="is ambiguous"):
        read(saved(tmp_path, with_thousands(warm, ";", ",.", ".3f")))
    assert read(saved(tmp_path, with_thousands([*warm, 0.5], ";", ",.", ".3f"))).y.tolist() == [*warm, 0.5]
    assert read(saved(tmp_path, "512,498,503\n515,490,507\n"), output=2, input=(0,)).y.tolist() == [503, 507]
