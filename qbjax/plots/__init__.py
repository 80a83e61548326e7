"""Figures of results, drawn on matplotlib's object interface so that no global state changes."""

from typing import TYPE_CHECKING

from qbjax.lazy import lazy_exports

if TYPE_CHECKING:
    from qbjax.plots.certificate import certificate_figure
    from qbjax.plots.coverage import coverage_figure
    from qbjax.plots.saving import save_figure
    from qbjax.plots.search import search_figure
    from qbjax.plots.sweep import sweep_figure
    from qbjax.plots.tail import tail_figure
else:
    _FIGURES = {f"{name}_figure": name for name in ("certificate", "coverage", "search", "sweep", "tail")}
    __getattr__ = lazy_exports(__name__, _FIGURES | {"save_figure": "saving"})

__all__ = ["certificate_figure", "coverage_figure", "save_figure", "search_figure", "sweep_figure", "tail_figure"]
