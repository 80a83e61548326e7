import csv
import io
import re
import shutil
import subprocess
import tomllib
import unicodedata

import pandas as pd
import pytest

import qbjax
from qbjax.cli.output import print_table, tell
from qbjax.plots import coverage_figure
from qbjax.plots.style import colour
from qbjax.report import write_figures, write_report
from qbjax.report.latex import summary_latex
from qbjax.report.spreadsheet import inert_csv
from qbjax.study.spec.study_file import as_toml
from tests.report.support import relabelled
from tests.support import SMALL

AWKWARD = [
    *("a\r=1+1", "a\n@x", "\t=1", " =1", "a;=1", 'a;"=1', "\x00\x07\x1b[2J\x7f\x85", "a\u2028b\u202ec"),
    *("\\end{tabular} ^^M %#&_~ $ [1] *", "θ Zoë ą 熱 🙂", "W" * 5000, "m@ " * 2000, "!` a--b"),
]


def acts_on_its_reader(text):
    return [char for char in text if char != "\n" and (unicodedata.category(char) == "Cc" or char in "\u2028\u202e")]


@pytest.mark.parametrize("delimiter", ",;")
def test_no_text_splits_a_row_or_starts_a_formula(delimiter):
    text = inert_csv(pd.DataFrame({"=key": AWKWARD, "number": -1.5}))
    rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
    assert len(rows) == len(text.splitlines()) == len(AWKWARD) + 1
    assert not [cell for row in rows for cell in row if cell.strip(' \t"').startswith(tuple("=+@"))]
    assert rows[1] in (["a\\r=1+1", "-1.5"], ["a\\r=1+1,-1.5"])


@pytest.mark.slow
def test_control_characters_reach_no_file_and_no_terminal(swept, tmp_path, capsys):
    result = relabelled(swept, "system.label\x1b", AWKWARD[:10])
    print_table(["name"], zip(AWKWARD))
    tell("".join(AWKWARD))
    files = [path.read_bytes().decode() for path in write_report(result, tmp_path)]
    for text in [*files, repr(result), result._repr_html_(), *capsys.readouterr()]:
        assert acts_on_its_reader(text) == [] and "a\\r=1+1" in text.replace("\\textbackslash{}", "\\")
    assert tomllib.loads(as_toml({"values": AWKWARD})) == {"values": AWKWARD}


def test_the_latex_holds_every_row_under_its_condition(swept):
    latex = summary_latex(swept)
    assert [latex.count(rule) for rule in (r"\toprule", r"\midrule", r"\bottomrule", r"\hline")] == [1, 6, 1, 0]
    blocks = latex.split(r"\midrule")[1:]
    for block, (values, rows) in zip(blocks, swept.summary().groupby("condition"), strict=True):
        assert (
            f"system.theta = {rows['system.theta'].iloc[0]}, quantizer.bits = {rows['quantizer.bits'].iloc[0]}" in block
        ), values
        cells = [line.removesuffix(r" \\").split(" & ") for line in block.splitlines() if " & " in line]
        assert [line[4].split()[0] for line in cells] == rows.verdict.tolist()
        uppers = [float(line[6].replace("--", "nan")) for line in cells]
        assert uppers == pytest.approx(rows.mean_upper.tolist(), rel=1e-3, nan_ok=True)


def test_a_long_table_is_split_into_pages_and_loses_no_row(swept):
    pages = summary_latex(relabelled(swept, "n", range(100, 150))).split(r"\begin{tabular}")[1:]
    assert len(pages) > 1 and max(page.count("\\\\\n") for page in pages) <= 47
    assert sum(page.count("/200") for page in pages) == 150


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
def test_the_latex_compiles_and_fits_the_page(swept, tmp_path):
    tables = [summary_latex(own) for own in (swept, relabelled(swept, "system.a_b", AWKWARD * 3))]
    body = r"\begin{table}" + tables[0] + r"\caption{A}\end{table}" + tables[1]
    (tmp_path / "a.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}" + body + r"\end{document}"
    )
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "a.tex"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0 and not re.search("Overfull|too large", done.stdout), done.stdout


def test_a_result_shows_its_short_table(swept):
    header, *lines = repr(swept).splitlines()
    assert header.split()[:2] == ["condition", "bound"] and len(re.split(r"\s{2,}", header)) < 15
    for line, row in zip(lines, swept.rows(), strict=False):
        assert row["bound"] in line and row["verdict"] in line
    assert lines[18] == "In every row: δ = 0.05, event = fitted, burn-in = 0, precision = float32."
    assert lines[19].startswith("note: ")
    assert swept._repr_html_().count("<tr>") == 19
    long = relabelled(swept, "<b>", range(30))
    assert "The first 60 of 90 rows" in repr(long) and "<b>" not in long._repr_html_()


def test_a_users_bound_is_not_credited_to_the_theorem_whose_name_it_has(tmp_path):
    kind = "slow"

    def fast(losses, terms):
        return losses.mean() + len(kind)

    qbjax.run(SMALL | {"bounds": [fast, {"kind": "slow", "name": "renamed"}]}, out=tmp_path)
    result = qbjax.load_result(tmp_path)
    page, _, latex = (path.read_text(encoding="utf-8") for path in write_report(result, tmp_path))
    assert "<code>fast</code>, the user&#39;s own; <code>renamed</code>, Theorem 4" in page and "Theorem 5" not in page
    assert "fast (user's)" in latex and "fast (user's)" in repr(result)
    assert colour("fast") not in [line.get_color() for line in coverage_figure(result).axes[1].lines]


REPORTED = SMALL | {"spacing": 20}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The files of a report that lies in its store, with the page first."""
    result = qbjax.run(REPORTED, out=(folder := tmp_path_factory.mktemp("reported")))
    return write_report(result, folder) + write_figures(result, folder)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize(
    "growth",
    [{"trials": 70}, {"bounds": ["slow", "fast", "kl"]}, {"sweep": {"spacing": [20, 1]}}],
    ids=["trials", "a bound", "an inadmissible condition"],
)
def test_a_report_is_marked_stale_when_its_store_grows(report, tmp_path, growth):
    shutil.copytree(report[0].parent, tmp_path, dirs_exist_ok=True)
    paths, written = [tmp_path / path.name for path in report], [path.read_bytes() for path in report]
    for same_or_less in (REPORTED, REPORTED | {"trials": 10, "bounds": ["fast"]}):
        assert "stale" not in "".join(qbjax.run(same_or_less, out=tmp_path).notes())
    assert [path.read_bytes() for path in paths] == written

    grown = qbjax.run(REPORTED | growth, out=tmp_path)
    assert any("is now marked stale" in note for note in grown.notes())
    assert paths[0].read_text(encoding="utf-8").count("This report is stale") == 1
    assert not any(path.exists() for path in paths[1:])
    assert [path.with_suffix(f".stale{path.suffix}").read_bytes() for path in paths[1:]] == written[1:]

    stored = qbjax.load_result(tmp_path)
    write_report(stored, tmp_path), write_figures(stored, tmp_path)
    assert not list(tmp_path.glob("*.stale.*")) and "This report is stale" not in paths[0].read_text(encoding="utf-8")
