"""Figures of results, drawn on matplotlib's object interface so that no global state changes."""

from typing import TYPE_CHECKING

from qbjax.lazy import lazy_exports

if TYPE_CHECKING:
    from qbjax.plots.certificate import certificate_figure
    from qbjax.plots.coverage import coverage_figure
else:
    __getattr__ = lazy_exports(__name__, {"certificate_figure": "certificate", "coverage_figure": "coverage"})

__all__ = ["certificate_figure", "coverage_figure"]
