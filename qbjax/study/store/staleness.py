"""Marking the report in a store's folder as stale, since it no longer describes the store once that grows."""

from pathlib import Path

from qbjax.files import write_atomically

PAGE, TABLES = "report.html", ("summary.csv", "summary.tex")
FIGURES = tuple(f"{name}.{kind}" for name in ("coverage", "sweep") for kind in ("pdf", "svg"))

_TITLE = b"<h1>"
_BANNER = (
    b'<p role="alert" style="background: #ffe9a8; padding: 0.8rem"><b>This report is stale.</b> The stored results '
    b"have grown since it was written. Run <code>qbjax report</code> on this folder again.</p>\n"
)


def mark_stale(folder: Path) -> list[str]:
    """Mark the report in `folder` as stale, and return a note that says so; or no note if there is no report.

    The page gets a banner. The other files are renamed, so that no paper or script takes them for current.
    """
    page = folder / PAGE
    if not page.is_file():
        return []
    if _BANNER not in (content := page.read_bytes()):
        for path in filter(Path.is_file, map(folder.joinpath, TABLES + FIGURES)):
            path.replace(stale_name(path))
        write_atomically(page, content.replace(_TITLE, _BANNER + _TITLE, 1))
    return [f"The report in {folder} is now marked stale; `qbjax report` on that folder rewrites it."]


def stale_name(path: Path) -> Path:
    return path.with_suffix(f".stale{path.suffix}")
