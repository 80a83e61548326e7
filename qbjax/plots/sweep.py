"""The figure of a sweep: choosing its axes and panels, and between curves and maps."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from qbjax.errors import InputError, choice, instance
from qbjax.plots.curves import draw_curves
from qbjax.plots.maps import draw_maps
from qbjax.plots.panels import panels_of, swept_numbers
from qbjax.plots.style import Width, house_style, inches_of
from qbjax.study.results.axes import followers
from qbjax.study.results.result import Result


@house_style()
def sweep_figure(result: Result, over: str | Sequence[str] | None = None, *, width: Width = "column") -> Figure:
    """Draw a sweep as curves against one swept number, or as heat maps over two.

    Curves show the mean bounds, the true risk, claims' metrics and the violation rates. Maps show each bound's mean
    over the risk of predicting zero, and its violation rate over δ, or its tightness if no trial was violated. Each
    combination of values of the other swept keys gets a panel. Keys that move together share one axis.

    Curves have bands that hold 95% of the trials, if there are 40 or more, and a cross marks a spacing that leaves no
    δ. A figure holds up to 6 panels (3 in a column), 14 bounds or 8 pairs of maps, and says what it left out. The seed
    is never an axis, nor is a list with a word in it, such as `"auto"`. A kind that passes over the swept key gives a
    flat line.

    Args:
        result: what `run` or `load_result` returned, for a study that sweeps at least one number.
        over: one swept key, or two; by default, the two numbers that take the most values and do not move
            together, or the only one.
        width: "column" (84 mm), "page" (174 mm), or a number of millimetres from 75 to 500.

    Returns:
        A matplotlib `Figure`, which `save_figure` can write.
    """
    numeric_keys = swept_numbers(instance("result", result, Result, "what run or load_result returned"))
    if not numeric_keys:
        raise InputError("the study sweeps no numbers alone, such as n = [2_000, 20_000]; coverage_figure draws any")
    keys = [over] if isinstance(over, str) else over
    if keys is None:
        following = followers(result.manifest, numeric_keys[:1])
        keys = [key for key in numeric_keys if key not in following][:2]
    if not isinstance(keys, list | tuple) or len(keys) not in (1, 2) or keys[:1] == keys[1:]:
        raise InputError(f"over is {over!r}; give one swept number, or a list of two, from {', '.join(numeric_keys)}")
    keys = [choice("over", key, numeric_keys) for key in keys]
    if keys[-1] in followers(result.manifest, keys[:1]):
        raise InputError(f"{keys[0]} and {keys[1]} move together, so they span no map; give one of them as over")
    draw = draw_curves if len(keys) == 1 else draw_maps
    return draw(result, panels_of(result, keys), keys, inches_of(width))
