"""A result as one self-contained HTML page, and its summary as CSV and LaTeX."""

from qbjax.report.page import write_report

__all__ = ["write_report"]
