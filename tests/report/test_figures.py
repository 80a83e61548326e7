import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.text import Text

import qbjax
from qbjax.plots import certificate_figure, coverage_figure, save_figure, sweep_figure
from qbjax.report import write_figures
from tests.report.support import relabelled
from tests.support import ENVIRONMENT

pytestmark = pytest.mark.filterwarnings("error:constrained_layout not applied")


def line_through(ax, x, y):
    """Whether the axes hold that curve."""
    return any(
        len(line.get_xdata()) == len(x) and np.allclose(np.array(line.get_data(), float), [x, y], equal_nan=True)
        for line in ax.lines
    )


def assert_all_text_is_on_the_page(figure):
    figure.draw_without_rendering()
    ticks = {label for ax in figure.axes for label in (*ax.get_xticklabels(), *ax.get_yticklabels())}
    unused = {text for ax in figure.axes for axis in (ax.xaxis, ax.yaxis) for text in axis.findobj(Text)} - ticks
    drawn = {text for ax in figure.axes for text in (ax.xaxis.label, ax.yaxis.label, *ax.get_yticklabels()[1:-2])}
    for text in set(figure.findobj(Text)) - unused - ticks | drawn:
        if text.get_visible() and text.get_text().strip():
            box = text.get_window_extent()
            assert box.x0 > -1 and box.x1 < figure.bbox.width + 1, text.get_text()


@pytest.mark.slow
def test_curves_show_the_trials_against_the_swept_number(swept):
    figure = sweep_figure(swept, "system.theta")
    assert [ax.get_title() for ax in figure.axes[::2]] == ["quantizer.bits = 8", "quantizer.bits = 2"]
    risks, rates = figure.axes[2:]
    trials = swept.trials().query("`quantizer.bits` == 2").groupby("system.theta")
    thetas, name = [0, 0.5, 0.95], "plus_a_twentieth"
    for column in ("kl.upper", f"{name}.upper", f"{name}.risk", "baseline_risk"):
        assert line_through(risks, thetas, trials[column].mean()), column
    assert line_through(rates, thetas, trials[f"{name}.outcome"].apply(lambda own: (own == "violated").mean()))
    assert line_through(rates, thetas, [0.05] * 3) and rates.get_xlabel() == "system.theta"

    # Of 200 trials, the central 95% run from the sixth lowest to the sixth highest.
    ends = np.sort(trials.get_group(0.5)[f"{name}.upper"])[[5, -6]]
    bands = [np.concatenate([path.vertices for path in band.get_paths()]) for band in risks.collections]
    assert any(np.allclose(np.unique(band[band[:, 0] == 0.5, 1])[[0, -1]], ends) for band in bands)
    legend = {text.get_text() for text in figure.legends[0].texts}
    assert {"kl", name, "true risk", "predicting zero", "inadmissible"} <= legend


@pytest.mark.slow
def test_two_numbers_make_maps_with_each_cell_in_its_place(swept):
    figure = sweep_figure(swept)
    summary = swept.summary().assign(ratio=lambda rows: rows.mean_upper / rows.baseline_risk)
    for place, name in enumerate(["kl", "martingale", "plus_a_twentieth"]):
        rows = summary[summary.bound == name].assign(danger=lambda rows: rows.rate / 0.05)
        for ax, column in zip(figure.axes[2 * place :], ("ratio", "danger"), strict=False):
            expected = rows.pivot(index="quantizer.bits", columns="system.theta", values=column).to_numpy(float)
            assert np.allclose(ax.collections[0].get_array().filled(np.nan), expected, equal_nan=True)
            assert len(ax.lines) == (rows.verdict == "violated").sum()
    assert {"violated", "inadmissible"} < set(summary.verdict)
    assert [label.get_text() for label in figure.axes[4].get_xticklabels()] == ["0", "0.5", "0.95"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"over": "system.thet"}, "did you mean 'system.theta'"),
        ({"over": ["quantizer.bits"] * 2}, "a list of two"),
        ({"over": 3}, "a list of two"),
        ({"width": 3.3}, "in millimetres"),
        ({"width": "colum"}, "did you mean 'column'"),
    ],
)
def test_bad_arguments_are_named(swept, arguments, message):
    with pytest.raises(qbjax.InputError, match=message):
        sweep_figure(swept, **arguments)


@pytest.mark.parametrize(("key", "values"), [("seed", [1, 2]), ("spacing", ["auto", 3]), ("n", [500, 500])])
def test_only_a_number_that_varies_is_an_axis(swept, key, values):
    with pytest.raises(qbjax.InputError, match="sweeps no number"):
        sweep_figure(relabelled(swept, key, values))


@pytest.mark.slow
@pytest.mark.parametrize(("width", "millimetres"), [("column", 84), ("page", 174), (120, 120)])
def test_files_have_the_width_that_was_asked_for(swept, tmp_path, width, millimetres):
    paths = write_figures(swept, tmp_path, width=width)
    assert [path.name for path in paths] == ["coverage.pdf", "coverage.svg", "sweep.pdf", "sweep.svg"]
    for pdf, svg in (paths[:2], paths[2:]):
        points = (
            re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf.read_bytes())[1],
            ElementTree.parse(svg).getroot().get("width")[:-2],
        )
        assert list(map(float, points)) == pytest.approx([millimetres * 72 / 25.4] * 2)
        assert b"/Type3" not in pdf.read_bytes()  # which journals refuse


@pytest.mark.parametrize("width", [None, "column"])
def test_no_label_blows_a_figure_up(swept, tmp_path, width):
    values = ["W" * 30_000 + middle + "$\\x{\x00" * 5000 for middle in "ab"]
    figure = coverage_figure(relabelled(swept, "k" * 5000, values), "t" * 5000, width=width)
    assert figure.get_figwidth() < 14
    assert_all_text_is_on_the_page(figure)
    texts = "".join(text.get_text() for text in figure.findobj(Text))
    assert "#0" in texts and "#1" in texts
    assert ElementTree.parse(save_figure(figure, tmp_path / "a.svg"))


def test_a_long_sweep_with_a_long_key_keeps_its_size(swept):
    figure = sweep_figure(relabelled(swept, "system." + "W" * 5000, np.geomspace(1e-9, 1, 40).tolist()))
    assert figure.get_figheight() < 5 and figure.axes[1].get_xscale() == "log"
    assert_all_text_is_on_the_page(figure)


def test_a_certificate_fits_a_column():
    name, y = "W$" * 500, np.random.default_rng(0).normal(size=400)
    figure = certificate_figure(qbjax.certify({name: y}, output=name), width="column")
    assert figure.get_figwidth() == pytest.approx(84 / 25.4)
    assert_all_text_is_on_the_page(figure)


def test_a_wrong_ending_writes_nothing(swept, tmp_path):
    with pytest.raises(qbjax.InputError, match=r"\.pdf"):
        save_figure(coverage_figure(swept), tmp_path / "figure.doc")
    assert not list(tmp_path.iterdir())


def test_plots_and_report_need_no_import_of_their_own():
    code = "import qbjax; qbjax.plots.sweep_figure, qbjax.report.write_report"
    subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT, check=True)


def test_labels_that_differ_only_where_they_are_cut_stay_apart(swept):
    result = relabelled(swept, "name", [f"{25 * 'w'}{middle}{25 * 'w'}" for middle in "abc"])
    texts = [own.get_text() for own in coverage_figure(result, width="column").findobj(Text)]
    assert sorted(text[:9] for text in texts if "www" in text) == [f"#{number}: name " for number in range(3)]


def test_panels_fit_a_page(swept):
    assert sweep_figure(swept, over="quantizer.bits").get_figheight() * 25.4 < 220


@pytest.mark.slow
def test_a_swept_delta_is_drawn_where_it_is_and_few_trials_get_no_band():
    deltas = [0.01, 0.05, 0.2]
    figure = sweep_figure(qbjax.run({"n": 500, "trials": 30, "spacing": 15, "sweep": {"delta": deltas}}))
    risks, rates = figure.axes
    figure.draw_without_rendering()
    marked = [line for line in rates.lines if line.get_marker() != "None" and len(line.get_xdata()) == 3]
    for line in marked:
        drawn = line.get_transform().transform(np.array(line.get_data(), float).T)
        assert rates.transData.inverted().transform(drawn)[:, 0] == pytest.approx(deltas)
    (level,) = (line for line in rates.lines if line.get_linestyle() == "--")
    assert len(marked) >= 4 and len(level.get_xdata()) > 50 and np.array_equal(*level.get_data())
    assert not any(band.get_paths() for band in risks.collections)
