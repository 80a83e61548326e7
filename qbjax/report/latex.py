"""The summary as booktabs tables that fit the text of a 10 pt article, 345 by 550 points."""

import math
import string
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from qbjax.plots.panels import SummaryRow
from qbjax.report.tex_text import as_tex, settable
from qbjax.study.results.labels import bound_labels, condition_labels
from qbjax.study.results.result import Result
from qbjax.study.results.table import cell, metrics_text
from qbjax.study.store.manifest import stops_when_decided
from qbjax.study.trial.verdict import verdict_text
from qbjax.text import shortened

_HEADER = ("bound", "a", "violations", "CI, %", "verdict", "tightness", "upper", "risk")
_WIDTH, _GAP = 342, 6
"""The width of the table, and the gap between its columns, in points."""
# The widths of characters in \footnotesize, in points. Any other character is given the width of a W.
_LETTERS = dict.fromkeys(string.ascii_lowercase + "_", 4.8) | dict.fromkeys(string.digits + "acegosz/–", 4.3)
_LETTERS |= dict.fromkeys("frt()-", 3.4) | dict.fromkeys("ijl.,:;' ", 2.9) | dict.fromkeys("mw%=+", 7.1)
_MOST_LINES = 45
"""How many lines the body of one page's table may have."""
_LONGEST_TEXT = 300
"""The number of characters to which text that spans the table is shortened."""


class _TableRows(NamedTuple):
    """The LaTeX of one or two rows of the table, and an estimate of how many printed lines it takes."""

    tex: str
    lines: int


def summary_latex(result: Result) -> str:
    """Return the summary as LaTeX: one `tabular`, or one for each page if it is long.

    A heading above each condition's rows holds what they share.
    """
    manifest = result.manifest
    rows = iter(result.rows())
    groups = [list(islice(rows, len(condition["bounds"]))) for condition in manifest["conditions"]]
    columns = zip(_HEADER[1:], *(_cells(row) for group in groups for row in group), strict=True)
    name_width = _WIDTH - sum(_GAP + max(map(_width, column)) for column in columns)
    names = bound_labels(manifest)
    blocks = [
        (_heading(label, group), [_line(names[row["bound"]], row, group, name_width) for row in group])
        for label, group in zip(condition_labels(manifest), groups, strict=True)
    ]
    interval = "anytime-valid" if stops_when_decided(manifest) else "Clopper-Pearson"
    legend = (
        f"% Needs \\usepackage{{booktabs}}. a is the spacing, and CI the {interval} interval of the violation rate.\n"
        "% upper and risk are the means of the bound and of the true risk over the trials.\n"
        "% That risk is the stationary one, unless another stands beside the bound's name.\n"
    )
    pages = list(_pages(blocks))
    if len(pages) > 1:
        legend += f"% These are {len(pages)} tables, a page each: no one float can hold them.\n"
    footer = _spanning_row(_settings(manifest["conditions"][0]))
    return legend + "\\bigskip\n".join(_tabular(page, footer.tex) for page in pages)


def _cells(row: SummaryRow) -> list[str]:
    """Return a row's cells as plain text, for every column of `_HEADER` but the bound's name."""
    counted = [f"{row['violations']}/{row['trials']}", _interval(row)] if row["trials"] else ["-", "-"]
    means = [cell(row["tightness"], 2), cell(row["mean_upper"]), cell(row["mean_risk"])]
    return [cell(row["spacing"]), *counted, verdict_text(row), *means]


def _interval(row: SummaryRow) -> str:
    """Format the interval of a row's violation rate in per cent, to two significant digits."""
    # Formatting twice gives 100, where `.2g` alone would give 1e+02.
    return "–".join(f"{float(f'{100 * row[end]:.2g}'):g}" for end in ("ci_low", "ci_high"))


def _settings(condition: dict[str, Any]) -> str:
    """Return the table's footer: the settings that are not swept, and so are the same in every condition."""
    texts = {
        "n": f"n = {condition['n']}",
        "delta": f"δ = {condition['delta']:g}",
        "event": f"{condition['event']} event",
    }
    return ", ".join([*(text for key, text in texts.items() if key not in condition["values"]), "95% intervals"])


def _heading(label: str, rows: Sequence[SummaryRow]) -> _TableRows:
    """Return a condition's heading: its label, any inexact mixing, and the risk of predicting zero."""
    shared = [label] if label else []
    mixing = _shared_mixing(rows)
    if mixing != "exact":
        shared.append(f"mixing {mixing}")
    baseline = next((row["baseline_risk"] for row in rows if row["baseline_risk"] is not None), None)
    if baseline is not None:
        shared.append(f"predicting zero has risk {cell(baseline)}")
    return _spanning_row("; ".join(shared), is_heading=True)


def _shared_mixing(rows: Sequence[SummaryRow]) -> str:
    """Return the provenance of the mixing, such as "measured", if all rows that have one share it.

    Otherwise return "exact", which the table never prints.
    """
    provenances = {row["mixing"] for row in rows} - {"none"}
    return str(provenances.pop()) if len(provenances) == 1 else "exact"


def _line(name: str, row: SummaryRow, group: Sequence[SummaryRow], name_width: float) -> _TableRows:
    """Return one bound's row, with remarks on its target, mixing, and failed or undecided trials beside its name.

    `group` holds all rows of the same condition. A name wider than `name_width`, in points, gets a line to itself,
    as do any metrics.
    """
    remarks = ["lower bound"] if row["side"] == "lower" else []
    if row["target"] != "stationary":
        remarks.append(row["target"].replace("_", "-"))
    if row["mixing"] not in ("exact", "none", _shared_mixing(group)):
        remarks.append(f"mixing {row['mixing']}")
    remarks += [f"{row[key]} {key}" for key in ("failed", "undecided") if row[key]]
    label = f"{name} ({', '.join(remarks)})" if remarks else name
    numbers = " & ".join(map(_number_as_tex, _cells(row))) + r" \\"
    if _width(label) <= name_width:
        lines = [_TableRows(f"{as_tex(label)} & {numbers}", 1)]
    else:
        lines = [_spanning_row(label), _TableRows(f" & {numbers}", 1)]
    if row["metrics"]:
        lines.append(_spanning_row(f"with {metrics_text(row)}"))
    return _TableRows("\n".join(line.tex for line in lines), sum(line.lines for line in lines))


def _number_as_tex(text: str) -> str:
    """Return a cell as LaTeX, with true minus signs, an en dash for a range or a missing value, and ∞ for inf."""
    plain = as_tex(text).replace("-", "$-$").replace(as_tex("–"), "--")
    return {"-": "--", "inf": r"$\infty$"}.get(text, plain)


def _spanning_row(text: str, is_heading: bool = False) -> _TableRows:
    """Return a row whose text spans all columns, and wraps if it is too wide. A heading is set in italics."""
    text = shortened(settable(text), _LONGEST_TEXT)
    content, width = as_tex(text), _width(text)
    if is_heading:
        content = rf"\itshape {content}"
        width *= 1.15
    lines = 1
    if width > _WIDTH:
        content = rf"\parbox[t]{{{_WIDTH}pt}}{{\raggedright {content}\strut}}"
        lines = math.ceil(1.25 * width / _WIDTH)  # ragged lines are not full, so allow a quarter more
    return _TableRows(rf"\multicolumn{{{len(_HEADER)}}}{{@{{}}l@{{}}}}{{{content}}} \\", lines)


def _width(text: str) -> float:
    """Estimate the printed width of the text in points, erring on the wide side."""
    return sum(_LETTERS.get(char, 8.8) for char in settable(text))


def _pages(blocks: Sequence[tuple[_TableRows, Sequence[_TableRows]]]) -> Iterator[list[str]]:
    """Split the conditions, each a heading and its rows, into pages, and yield the LaTeX lines of each page.

    A condition that does not fit the rest of a page starts a new one. If it is longer than a whole page, it is split,
    and its heading is repeated.
    """
    page: list[str] = []
    used = 0
    for heading, lines in blocks:
        for index, line in enumerate(lines):
            needed = line.lines if index else 1 + heading.lines + sum(piece.lines for piece in lines)
            if page and used + needed > _MOST_LINES:
                yield page
                page, used = [], 0
            if index == 0 or not page:
                page += [r"\midrule", heading.tex]
                used += 1 + heading.lines
            page.append(line.tex)
            used += line.lines
    yield page


def _tabular(body: Sequence[str], footer: str) -> str:
    """Wrap one page's lines in a booktabs `tabular`, with the header above them and the footer below."""
    return "\n".join(
        [
            rf"\noindent{{\footnotesize\setlength{{\tabcolsep}}{{{_GAP / 2:g}pt}}%",
            r"\begin{tabular}{@{}lrrllrrr@{}}",
            r"\toprule",
            " & ".join(map(as_tex, _HEADER)) + r" \\",
            *body,
            r"\bottomrule\addlinespace[2pt]",
            footer,
            r"\end{tabular}}\par",
            "",
        ]
    )
